//! After any stored file is corrupted or deleted, each query returns the correct result or an error,
//! and the command that the error names repairs the file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use tochi_sample::ksj;
use tochi_sample::town::Town;
use tochi_tiles::Tile;

use crate::layers::hazards::build_zone;
use crate::layers::releases::list_files;
use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, Server, build_house, build_rectangle};

on_both_engines! {
    every_kind_of_damage_gives_an_error_whose_command_repairs_it,
    lost_merge_inputs_are_recovered_without_rolled_back_or_staged_files,
    status_names_the_layer_whose_archive_is_missing,
}

/// The directory and file name suffix of each kind of stored object.
const OBJECT_KINDS: [(&str, &str); 13] = [
    ("payloads", ".gz"),
    ("payloads", ""),
    ("photos", ""),
    ("layers/flood", ".fgb"),
    ("layers/boundaries", ".fgb"),
    ("layers/buildings", ".fgb"),
    ("layers/population", ".fgb"),
    ("layers/landuse", ".pgm.gz"),
    ("layers/population/makings", ".json"),
    ("layers/transactions/makings", ".json"),
    ("layers/transactions/digests", ".json"),
    ("layers/flood", ".pmtiles"),
    ("layers/buildings", ".pmtiles"),
];

#[derive(Debug, Clone, Copy)]
enum Damage {
    FlipBit,
    ZeroSector,
    Truncate,
    Delete,
}

impl Damage {
    fn apply(self, path: &Path, random: &mut Rng) {
        let original = std::fs::read(path).unwrap();
        let mut bytes = original.clone();
        // Repeat until the bytes differ. Skip the 10-byte gzip header, parts of which are ignored.
        while bytes == original {
            let offset = random.usize(10..bytes.len() - 1);
            match self {
                Self::FlipBit => bytes[offset] ^= 1 << random.u8(..8),
                Self::ZeroSector => bytes[offset..original.len().min(offset + 512)].fill(0),
                Self::Truncate => bytes.truncate(offset),
                Self::Delete => return std::fs::remove_file(path).unwrap(),
            }
        }
        std::fs::write(path, bytes).unwrap();
    }
}

/// A small town with every kind of layer, and the commands and routes that read each kind of file.
struct Scenario<'a> {
    sandbox: &'a Sandbox,
    commands: Vec<Vec<String>>,
    routes: Vec<String>,
}

/// The output or error message of each command and route. Routes have no message, as it is logged.
type Responses = BTreeMap<String, Result<Vec<u8>, Option<String>>>;

impl<'a> Scenario<'a> {
    fn create(sandbox: &'a Sandbox) -> Self {
        let directory = sandbox.path("in");
        std::fs::create_dir(&directory).unwrap();
        let town = Town::new(3, 350.0).unwrap();
        town.write_registry_files(&directory).unwrap();
        town.write_layers(&directory).unwrap();
        town.write_enrichment_files(&directory).unwrap();
        for year in [1976, 2021] {
            town.write_land_use(&directory, year).unwrap();
        }
        sandbox.accept_terms();
        sandbox.run_ok(&["ingest", "in"]);
        sandbox.run_ok(&["layer", "prune", "--keep", "0"]);

        let page = sandbox.show_building("wikidata:Q0");
        let id = page["id"].as_str().unwrap();
        let [lat, lon] = ["lat", "lon"].map(|axis| page["site"][axis].as_f64().unwrap());
        let mut commands =
            vec![format!("at {id} --json"), format!("at {},{lon} --json", lat + 0.01)];
        let layers = ["flood", "population", "boundaries", "transactions"];
        commands.extend(layers.map(|layer| format!("export {layer} -o -")));
        let tile = Tile::containing(13, [lon, lat]);
        let mut routes = vec![
            format!("/photos/{}", page["photos"][0]["sha256"].as_str().unwrap()),
            format!("/assets/{id}.json"),
            "/ogc/collections/flood/items?limit=1000&f=json".into(),
        ];
        for layer in ["buildings", "flood"] {
            routes.push(format!("/tiles/{layer}/13/{}/{}", tile.x, tile.y));
            routes.push(format!("/tiles/{layer}.pmtiles"));
        }
        let split = |command: &String| command.split(' ').map(String::from).collect();
        Self { sandbox, commands: commands.iter().map(split).collect(), routes }
    }

    fn run_queries(&self) -> Responses {
        let mut responses = Responses::new();
        for command in &self.commands {
            let output = self.sandbox.run(&Vec::from_iter(command.iter().map(String::as_str)));
            let response =
                if output.code == 0 { Ok(output.stdout.into()) } else { Err(Some(output.stderr)) };
            responses.insert(command.join(" "), response);
        }
        let server = self.sandbox.start_server("serve");
        for route in &self.routes {
            responses.insert(route.clone(), fetch_normalized_body(&server, route).ok_or(None));
        }
        responses
    }

    fn assert_correct_or_error(
        &self,
        expected: &Responses,
        repair_command: &str,
        context: &str,
    ) -> usize {
        let mut error_count = 0;
        for (query, response) in self.run_queries() {
            if let Err(message) = &response {
                let names_repair_command =
                    message.as_ref().is_none_or(|text| text.contains(repair_command));
                assert!(names_repair_command, "{context}: {query}: {message:?}");
                error_count += 1;
            } else {
                assert!(response == expected[&query], "{context}: {query} returned a wrong result");
            }
        }
        error_count
    }
}

/// Returns the body of `route` without volatile values, or `None` for a server error or an aborted
/// response.
fn fetch_normalized_body(server: &Server, route: &str) -> Option<Vec<u8>> {
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let body = match agent.get(format!("{}{route}", server.url)).call() {
        // The server cannot tell a deleted photo from one that never existed.
        Err(ureq::Error::StatusCode(404)) if route.starts_with("/photos/") => return None,
        Err(ureq::Error::StatusCode(status)) if status < 500 => {
            panic!("{route} returned unexpected status {status}")
        }
        response => response.ok()?.body_mut().read_to_vec().ok()?,
    };
    // Links contain the server's port, and a feature ID contains its release ID.
    let volatile = regex::bytes::Regex::new(r#"127\.0\.0\.1:\d+|"id":"\d+\.|"timeStamp":"[^"]*""#);
    Some(volatile.unwrap().replace_all(&body, b"").into_owned())
}

fn choose_file(sandbox: &Sandbox, (directory, suffix): (&str, &str), random: &mut Rng) -> PathBuf {
    let mut paths = list_files(sandbox.path("tochi-data").join(directory), suffix);
    paths.retain(|path| {
        path.is_file()
            && !path.ends_with("registry")
            && suffix.is_empty() == path.extension().is_none()
    });
    paths.sort();
    random.choice(paths).unwrap_or_else(|| panic!("{directory} has no file matching *{suffix}"))
}

fn every_kind_of_damage_gives_an_error_whose_command_repairs_it(sandbox: &Sandbox) {
    let scenario = Scenario::create(sandbox);
    let expected = scenario.run_queries();
    assert!(expected.values().all(Result::is_ok));
    let mut random = Rng::with_seed(if sandbox.database.is_some() { 18 } else { 81 });
    let command_pattern = regex::Regex::new("run `(tochi [^`]+)`").unwrap();
    let mut error_count = 0;
    for kind in OBJECT_KINDS {
        let corruption = random.choice([Damage::FlipBit, Damage::ZeroSector, Damage::Truncate]);
        for damage in [corruption.unwrap(), Damage::Delete] {
            let path = choose_file(sandbox, kind, &mut random);
            let context = format!("{damage:?} {}", path.display());
            let original = std::fs::read(&path).unwrap();
            damage.apply(&path, &mut random);

            let backup = sandbox.run(&["db", "copy", "--to", "backup"]);
            assert_eq!(backup.code, 1, "{context}");
            std::fs::remove_dir_all(sandbox.path("backup")).unwrap();
            let repair_command = &command_pattern.captures(&backup.stderr).expect(&context)[1];
            sandbox.assert_failure(&["audit"], &[repair_command]);
            error_count += scenario.assert_correct_or_error(&expected, repair_command, &context);

            let mut args: Vec<_> = repair_command.split(' ').skip(1).collect();
            args.extend((args == ["ingest"]).then_some("in"));
            sandbox.run_ok(&args);
            assert!(std::fs::read(&path).is_ok_and(|bytes| bytes == original), "{context}");
        }
    }
    assert!(error_count > OBJECT_KINDS.len());

    // Block checksums are recomputed from the object.
    for damage in [Damage::FlipBit, Damage::Delete] {
        let path = choose_file(sandbox, ("layers/_checksums/liquefaction", ".xxh3"), &mut random);
        let original = std::fs::read(&path).unwrap();
        damage.apply(&path, &mut random);
        assert_eq!(scenario.assert_correct_or_error(&expected, "", "checksums"), 0);
        sandbox.run_ok(&["layer", "mend", "liquefaction"]);
        assert_eq!(std::fs::read(&path).unwrap(), original);
    }
    sandbox.run_ok(&["db", "copy", "--to", "backup"]);
    sandbox.run_ok(&["audit"]);
}

#[test]
fn a_damaged_or_deleted_database_gives_an_error_that_names_the_restore() {
    const PAGE_BYTES: usize = 16384;
    let sandbox = Sandbox::new();
    let houses: Vec<_> =
        (0..200).map(|number| build_house(number, f64::from(number) * 20.0, 50.0)).collect();
    sandbox.ingest_plateau("2020", &houses);
    sandbox.run_ok(&["db", "copy", "--to", "backup"]);
    let commands =
        [&["export", "buildings", "-o", "-"][..], &["show", "plateau:11999-bldg-7"], &["changes"]];
    let expected = commands.map(|command| sandbox.run_ok(command));
    let path = "tochi-data/tochi.sqlite";
    let original = sandbox.read(path);

    let mut error_count = 0;
    let mut random = Rng::with_seed(18);
    for page_index in random.choose_multiple(0..original.len() / PAGE_BYTES, 40) {
        let mut damaged = original.clone();
        damaged[page_index * PAGE_BYTES..][..PAGE_BYTES].fill(0);
        sandbox.write(path, damaged);
        for (command, expected) in commands.iter().zip(&expected) {
            let output = sandbox.run(command);
            if output.code == 0 {
                assert_eq!(output.stdout, *expected, "page {page_index}");
            } else {
                assert!(output.stderr.contains("tochi db copy --from"), "{}", output.stderr);
                error_count += 1;
            }
        }
    }
    assert!(error_count > 0);

    std::fs::remove_file(sandbox.path(path)).unwrap();
    sandbox.assert_failure(&["ingest", "city.gml"], &["is missing", "tochi db copy --from"]);
    sandbox.run_ok(&["db", "copy", "--from", "backup", "--data", "restored"]);
    assert_eq!(
        sandbox.run_ok(&["show", "plateau:11999-bldg-7", "--data", "restored"]),
        expected[1]
    );
}

/// Writes a tsunami file with one zone that starts `x` metres east, and returns its name.
fn write_tsunami(sandbox: &Sandbox, year: u16, x: f64) -> String {
    let member = ksj::build_zone_shapefile(
        &format!("A40-{year}_11"),
        "A40_002 A40_003",
        [build_zone(x, 100.0, &["11", "5.0～10.0m"])],
    );
    let file = ksj::build_zip_archive(&format!("A40-{year}_11_GML"), [member]).unwrap();
    sandbox.write_all([file.clone()]);
    file.0
}

fn delete_files(sandbox: &Sandbox, suffix: &str) {
    for path in list_files(sandbox.path("tochi-data/layers/tsunami"), suffix) {
        std::fs::remove_file(path).unwrap();
    }
}

fn lost_merge_inputs_are_recovered_without_rolled_back_or_staged_files(sandbox: &Sandbox) {
    sandbox.run_ok(&["ingest", &write_tsunami(sandbox, 16, 0.0)]);
    sandbox.run_ok(&["ingest", &write_tsunami(sandbox, 17, 200.0)]);
    sandbox.run_ok(&["layer", "rollback", "tsunami"]);
    sandbox.run_ok(&["ingest", &write_tsunami(sandbox, 18, 400.0)]);
    sandbox.run_ok(&["ingest", &write_tsunami(sandbox, 19, 600.0), "--stage"]);
    let get_editions = || sandbox.export_table("tsunami", "edition").to_string();
    for suffix in [".json", ".fgb"] {
        delete_files(sandbox, suffix);
    }
    sandbox.assert_failure(&["export", "tsunami", "-o", "-"], &["tochi layer mend tsunami"]);

    sandbox.run_ok(&["layer", "mend", "tsunami"]);
    assert_eq!(get_editions(), "[[2016],[2018]]");
    sandbox.run_ok(&["audit"]);
    sandbox.run_ok(&["layer", "rollback", "tsunami"]);
    assert_eq!(get_editions(), "[[2016]]");
    sandbox.run_ok(&["layer", "promote", "tsunami"]);
    assert_eq!(get_editions(), "[[2016],[2019]]");
}

fn status_names_the_layer_whose_archive_is_missing(sandbox: &Sandbox) {
    sandbox.ingest_plateau("2020", &[build_house(1, 0.0, 0.0)]);
    sandbox.run_ok(&["ingest", &write_tsunami(sandbox, 16, 0.0)]);
    let get_damaged = || sandbox.run_json(&["status"])["damaged_layers"].take();
    assert_eq!(get_damaged(), serde_json::json!([]));
    delete_files(sandbox, ".pmtiles");
    assert_eq!(get_damaged().as_array().unwrap().len(), 1);
    let status = sandbox.run_ok(&["status"]);
    assert!(
        status.contains("tsunami is damaged") && status.contains("layer mend tsunami"),
        "{status}"
    );
    sandbox.run_ok(&["layer", "mend", "tsunami"]);
    assert_eq!(get_damaged(), serde_json::json!([]));
}

#[test]
fn a_running_server_detects_damage_and_its_repair() {
    let sandbox = Sandbox::new();
    sandbox.run_ok(&["ingest", &write_tsunami(&sandbox, 16, 0.0)]);
    let [lon, lat] = build_rectangle(50.0, 150.0, 1.0, 1.0)[0];
    let route = format!("/api/at/{lat},{lon}");
    let server = sandbox.start_server("serve");
    assert!(server.get_text(&route).contains("5.0～10.0m"));

    let partition = list_files(sandbox.path("tochi-data/layers"), ".fgb").remove(0);
    std::fs::write(&partition, vec![0; partition.metadata().unwrap().len() as usize]).unwrap();
    assert_eq!(server.get(&route, &[]).status(), 500);
    sandbox.run_ok(&["layer", "mend", "tsunami"]);
    assert!(server.get_text(&route).contains("5.0～10.0m"));
}

#[test]
fn a_partition_deleted_before_promotion_is_rebuilt() {
    let sandbox = Sandbox::new();
    let file = crate::layers::landuse::build_landuse_zip(
        2021,
        &crate::layers::landuse::build_cell_block(2021, "5339", 0),
    );
    sandbox.write_all([file.clone()]);
    sandbox.run_ok(&["ingest", &file.0, "--stage"]);
    std::fs::remove_file(&list_files(sandbox.path("tochi-data/layers"), ".pgm.gz")[0]).unwrap();
    sandbox.run_ok(&["layer", "promote", "landuse"]);
    assert_eq!(sandbox.run_json(&["audit"])["layers"][0]["partitions"], 1);
}
