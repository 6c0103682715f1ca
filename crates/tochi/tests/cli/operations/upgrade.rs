//! Data that release 0.1.0 stored (format version 1) opens, gives the same answers and accepts
//! further writes. `tests/fixtures/v1/README.md` describes the fixtures.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tochi_sample::ksj;

use crate::layers::hazards::build_zone;
use crate::support::engine::{self, TestDatabase, on_both_engines};
use crate::support::harness::{Sandbox, gunzip, run_tool};
use crate::support::mirror::Mirror;

on_both_engines! {
    commands_give_the_recorded_output,
    the_server_gives_the_recorded_responses,
    stored_data_passes_the_audit,
    reparsing_keeps_asset_ids_values_and_provenance,
    queued_jobs_run_to_completion,
    a_dead_job_can_be_retried_and_dropped,
    a_corrected_file_replaces_its_dead_job,
    accepting_open_holds_publishes_their_units,
    a_staged_release_can_be_promoted_and_rolled_back,
    an_open_finding_can_be_rejected,
    stored_watches_find_new_files,
    a_third_edition_keeps_asset_ids_cursors_and_decisions,
    new_files_extend_existing_layers,
    layers_whose_recipe_has_changed_keep_their_partitions,
    pruning_keeps_the_files_of_live_and_staged_releases,
}

const BOUNDARIES_FILE: &str = "N03-20250101_11_GML.zip";
const THIRD_EDITION_FILE: &str = "11999_kaku-shi_city_2025_citygml_1_op.zip";
/// The last feed cursor in the fixture of each engine.
const LAST_CURSOR: usize = 42;

fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1").join(name)
}

fn get_engine_name(sandbox: &Sandbox) -> &'static str {
    if sandbox.database.is_some() { "postgres" } else { "sqlite" }
}

fn extract_archive(sandbox: &Sandbox, name: &str) {
    let path = get_fixture_path(&format!("{name}.tar.gz"));
    run_tool("tar", &["-xzf", path.to_str().unwrap()], sandbox);
}

/// Returns a new sandbox with the fixture of the engine that `template` uses.
///
/// On PostgreSQL, `template` has already created the server's logins under the harness's lock, so
/// concurrent calls do not race in `db bootstrap`.
fn restore_fixture(template: &Sandbox) -> Sandbox {
    if template.database.is_none() {
        let sandbox = Sandbox::new();
        extract_archive(&sandbox, "sqlite");
        return sandbox;
    }
    let database = TestDatabase::create(&engine::server_url());
    let migrator_url = database.url_for_role("tochi_migrator");
    let sandbox = Sandbox::with_database(database);
    extract_archive(&sandbox, "postgres");
    sandbox.run_ok(&["db", "bootstrap"]);
    let options =
        ["--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1", "--file=dump.sql"];
    run_tool("psql", &[&options[..], &[migrator_url.as_str()]].concat(), &sandbox);
    sandbox.run_ok(&["db", "migrate"]);
    sandbox
}

/// Returns the same as [`restore_fixture`], after the fixture's queued jobs have run.
fn restore_and_drain_queue(template: &Sandbox) -> Sandbox {
    let sandbox = restore_fixture(template);
    sandbox.run_ok(&["worker", "--until-idle"]);
    sandbox
}

fn read_input(name: &str) -> Vec<u8> {
    std::fs::read(get_fixture_path("inputs").join(name)).unwrap()
}

fn ingest_input(sandbox: &Sandbox, name: &str) {
    sandbox.write(name, read_input(name));
    sandbox.run_ok(&["ingest", name]);
}

/// Points every endpoint of `sandbox` at a mirror that offers the boundaries of 2025.
fn start_mirror(sandbox: &Sandbox) -> Mirror {
    let mirror = Mirror::start_empty(sandbox);
    let file = (BOUNDARIES_FILE.to_owned(), read_input(BOUNDARIES_FILE));
    mirror.put_layer("N03-2024", ksj::OPEN_TERMS, &[(2025, &file)]);
    mirror
}

/// Returns the entries of `section` in the expected answers of the engine that `sandbox` uses.
fn read_expected(sandbox: &Sandbox, section: &str) -> Vec<Value> {
    let path = get_fixture_path(&format!("{}.expected.json", get_engine_name(sandbox)));
    let expected: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let entries = expected[section].as_array().unwrap().clone();
    assert!(!entries.is_empty(), "the section {section} has no entries");
    entries
}

/// Describes each value of `expected` that `actual` lacks or changes. Objects in `actual` may have
/// additional keys, and its arrays may end with findings of layers that are not loaded. `path` is the location of both values, for the messages.
fn find_differences(path: &str, expected: &Value, actual: &Value) -> Vec<String> {
    match (expected, actual) {
        (Value::Object(expected), Value::Object(actual)) => expected
            .iter()
            .flat_map(|(key, expected)| match actual.get(key) {
                Some(actual) => find_differences(&format!("{path}/{key}"), expected, actual),
                None => vec![format!("{path}/{key}: the key is missing")],
            })
            .collect(),
        (Value::Array(expected), Value::Array(actual))
            if actual
                .get(expected.len()..)
                .is_some_and(|added| added.iter().all(|entry| entry["status"] == "not_loaded")) =>
        {
            let pairs = expected.iter().zip(actual).enumerate();
            pairs
                .flat_map(|(index, (expected, actual))| {
                    find_differences(&format!("{path}/{index}"), expected, actual)
                })
                .collect()
        }
        _ if expected == actual => Vec::new(),
        _ => vec![format!("{path}: expected {expected}, got {actual}")],
    }
}

/// Runs the command of `entry`, and returns the differences from its recorded output.
fn compare_command(sandbox: &Sandbox, entry: &Value) -> Vec<String> {
    let args: Vec<&str> =
        entry["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()).collect();
    let label = format!("`tochi {}` ", args.join(" "));
    let output = sandbox.run(&args);
    if output.code != 0 {
        return vec![format!("{label}exited with {}: {}", output.code, output.stderr)];
    }
    let actual: Value = if args[0] == "export" {
        output.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
    } else {
        serde_json::from_str(&output.stdout).unwrap()
    };
    find_differences(&label, &entry["output"], &actual)
}

fn assert_no_differences(differences: &[String]) {
    assert!(differences.is_empty(), "\n{}", differences.join("\n"));
}

/// Returns the value of `key` in each element of the array `list`.
fn collect_values(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|element| element[key].clone()).collect()
}

fn list_jobs(sandbox: &Sandbox) -> Value {
    sandbox.run_json(&["job", "list"])["jobs"].take()
}

fn get_field(sandbox: &Sandbox, reference: &str, field: &str) -> Value {
    sandbox.show_building(reference)["fields"][field]["value"].take()
}

/// Returns the land-use code of the only cells that differ between the releases of `landuse@2021`.
fn get_varying_landuse_code(sandbox: &Sandbox) -> Value {
    let rows = sandbox.export_table("landuse@2021", "code");
    let rows = rows.as_array().unwrap();
    rows.iter().find(|row| row[0] != "0700").unwrap()[0].clone()
}

/// Asserts that the feed still starts with the recorded entries, and that `created_count` buildings
/// were created after them, each with an asset ID that no earlier entry has.
fn assert_feed_extends_fixture(sandbox: &Sandbox, created_count: usize) {
    let commands = read_expected(sandbox, "commands");
    let recorded = commands.iter().find(|entry| entry["args"] == json!(["changes", "--json"]));
    let expected = &recorded.unwrap()["output"]["changes"];
    let feed = sandbox.read_feed(0);
    let (old_entries, new_entries) = feed.split_at(LAST_CURSOR);
    assert_no_differences(&find_differences("feed", expected, &json!(old_entries)));
    assert_eq!(sandbox.read_feed(LAST_CURSOR), new_entries);
    assert!(feed.iter().map(|entry| entry["cursor"].as_u64().unwrap()).is_sorted_by(|a, b| a < b));

    let mut asset_ids: BTreeSet<_> =
        old_entries.iter().map(|entry| entry["id"].to_string()).collect();
    let created: Vec<_> = new_entries.iter().filter(|entry| entry["kind"] == "created").collect();
    assert_eq!(created.len(), created_count);
    for entry in created {
        let is_new = asset_ids.insert(entry["id"].to_string());
        assert!(is_new, "the asset ID {} was allocated twice", entry["id"]);
    }
}

fn commands_give_the_recorded_output(template: &Sandbox) {
    let sandbox = restore_fixture(template);
    let entries = read_expected(&sandbox, "commands");
    let differences: Vec<_> =
        entries.iter().flat_map(|entry| compare_command(&sandbox, entry)).collect();
    assert_no_differences(&differences);
}

fn the_server_gives_the_recorded_responses(template: &Sandbox) {
    let sandbox = restore_fixture(template);
    let server = sandbox.start_server("serve");
    let mut differences = Vec::new();
    for entry in read_expected(&sandbox, "requests") {
        let path = entry["path"].as_str().unwrap();
        let response = server.get(path, &[]);
        let is_gzip = response.body().starts_with(&[0x1f, 0x8b]);
        let body = if is_gzip { gunzip(response.body()) } else { response.body().clone() };
        let actual = json!({
            "status": response.status().as_u16(),
            "location": response.headers().get("location").map(|value| value.to_str().unwrap()),
            "sha256": tochi_store::sha256(&body),
            "json": serde_json::from_slice::<Value>(&body).ok(),
        });
        differences.extend(find_differences(&format!("GET {path} "), &entry["response"], &actual));
    }
    assert_no_differences(&differences);
}

fn stored_data_passes_the_audit(template: &Sandbox) {
    let sandbox = restore_fixture(template);
    let report = sandbox.run_ok(&["audit"]);
    for name in ["The registry", "buildings", "landuse@1997", "shelters", "tsunami"] {
        assert!(report.contains(&format!("{name} passes")), "{report}");
    }
}

fn reparsing_keeps_asset_ids_values_and_provenance(template: &Sandbox) {
    let sandbox = restore_and_drain_queue(template);
    let list_outdated_sources =
        || collect_values(&sandbox.run_json(&["status"])["outdated_sources"], "source");
    let outdated_sources = list_outdated_sources();
    for source in ["plateau", "own", "commons"] {
        assert!(outdated_sources.as_array().unwrap().contains(&json!(source)), "{source}");
    }
    // The first was gathered and ingested, and the second is in the user's sheet.
    let show_pages = || {
        ["plateau:11999-bldg-1", "plateau:11999-bldg-7"].map(|record| {
            let page = sandbox.show_building(record);
            let keys = ["fields", "records", "photos", "missing_sources"];
            keys.iter().map(|&key| page[key].clone()).collect::<Value>()
        })
    };
    let expected_pages = show_pages();
    let expected_buildings = sandbox.export_buildings();
    let expected_holds = sandbox.list_holds();

    let report = sandbox.run_json(&["reparse"]);
    assert!(report["units"].as_array().unwrap().iter().all(|unit| unit["state"] == "admitted"));
    assert_eq!(list_outdated_sources(), json!([]));
    assert_eq!(sandbox.export_buildings(), expected_buildings);
    assert_no_differences(&find_differences("", &json!(expected_pages), &json!(show_pages())));
    assert_eq!(sandbox.list_holds(), expected_holds);
    assert_feed_extends_fixture(&sandbox, 1);
    sandbox.run_ok(&["audit"]);
}

fn queued_jobs_run_to_completion(template: &Sandbox) {
    let sandbox = restore_and_drain_queue(template);
    assert_eq!(collect_values(&list_jobs(&sandbox), "state"), json!(["dead"]));
    assert_eq!(get_field(&sandbox, "osm:way/8", "name"), "待機ビル");
    assert_eq!(sandbox.count_and_sum_field("shelters", "capacity"), (3, 1420));
    assert_feed_extends_fixture(&sandbox, 1);
    sandbox.run_ok(&["audit"]);
}

fn a_dead_job_can_be_retried_and_dropped(template: &Sandbox) {
    let sandbox = restore_and_drain_queue(template);
    let job_id = list_jobs(&sandbox)[0]["job"].to_string();
    // The stored payload is truncated, so the retry fails again.
    sandbox.assert_partial_failure(&["job", "retry", &job_id], &["truncated.osm"]);
    let jobs = list_jobs(&sandbox);
    assert_eq!(collect_values(&jobs, "state"), json!(["dead"]));
    sandbox.run_ok(&["job", "drop", &jobs[0]["job"].to_string()]);
    assert_eq!(list_jobs(&sandbox), json!([]));
    sandbox.run_ok(&["audit"]);
}

fn a_corrected_file_replaces_its_dead_job(template: &Sandbox) {
    let sandbox = restore_and_drain_queue(template);
    ingest_input(&sandbox, "truncated.osm");
    assert_eq!(list_jobs(&sandbox), json!([]));
    assert_feed_extends_fixture(&sandbox, 2);
    sandbox.run_ok(&["audit"]);
}

fn accepting_open_holds_publishes_their_units(template: &Sandbox) {
    let sandbox = restore_and_drain_queue(template);
    let decision = ["--by", "a test", "--why", "it is synthetic"];
    // Hold 4 is for the terms of a landslide file, and hold 5 for an unlisted structure code.
    sandbox.run_ok(&[&["hold", "accept", "4"][..], &decision[..]].concat());
    sandbox.run_ok(&[&["hold", "accept", "5", "--meaning", "masonry"][..], &decision[..]].concat());
    sandbox.run_ok(&["hold", "recheck"]);
    assert_eq!(json!(sandbox.list_holds()), json!([]));
    assert_eq!(get_field(&sandbox, "plateau:11998-bldg-1", "structure"), "masonry");
    assert_eq!(sandbox.export_table("landslide", "prefecture_code"), json!([["11"], ["14"]]));
    assert_feed_extends_fixture(&sandbox, 2);
    sandbox.run_ok(&["audit"]);
}

fn a_staged_release_can_be_promoted_and_rolled_back(template: &Sandbox) {
    let sandbox = restore_and_drain_queue(template);
    assert_eq!(get_varying_landuse_code(&sandbox), "0500");
    for (command, expected_code) in
        [("promote", "1100"), ("rollback", "0500"), ("rollback", "0100")]
    {
        sandbox.run_ok(&["layer", command, "landuse@2021"]);
        assert_eq!(get_varying_landuse_code(&sandbox), expected_code, "after {command}");
        sandbox.run_ok(&["audit"]);
    }
}

fn an_open_finding_can_be_rejected(template: &Sandbox) {
    let sandbox = restore_fixture(template);
    sandbox.run_ok(&["watch", "reject", "3", "--by", "a test", "--why", "it is synthetic"]);
    let findings = sandbox.run_json(&["watch", "list", "--all"])["findings"].take();
    assert_eq!(collect_values(&findings, "state"), json!(["done", "alert", "rejected"]));
}

fn stored_watches_find_new_files(template: &Sandbox) {
    let sandbox = restore_and_drain_queue(template);
    let mirror = start_mirror(&sandbox);
    mirror.configure(&sandbox, "edinet_key = 'synthetic'");
    // The mirror has only the boundaries, so every other topic is an alert.
    let output = sandbox.assert_partial_failure(&["watch", "check", "--json"], &[]);
    // A watch that cannot be deserialized is an alert too, but makes no request.
    for url_part in ["package_search", "code=11999", "documents.json", "Building_usage"] {
        assert!(mirror.count_requests(url_part) > 0, "no request has {url_part}: {output}");
    }
    let report: Value = serde_json::from_str(&output).unwrap();
    let findings = report["findings"].as_array().unwrap();
    let finding = findings.iter().find(|finding| finding["state"] == "open").unwrap();
    sandbox.run_ok(&["watch", "approve", &finding["finding"].to_string(), "--by", "a test"]);
    assert_eq!(sandbox.get_coverage("boundaries"), json!([[null, "2025", ["11"]]]));
    sandbox.run_ok(&["audit"]);
}

fn a_third_edition_keeps_asset_ids_cursors_and_decisions(template: &Sandbox) {
    let sandbox = restore_and_drain_queue(template);
    let mut records: Vec<_> =
        [1, 2, 3, 4, 5, 7, 8, 9, 16].map(|number| format!("plateau:11999-bldg-{number}")).into();
    records.extend((1..=8).map(|number| format!("osm:way/{number}")));
    let get_asset_ids =
        || records.iter().map(|record| sandbox.get_asset_id(record)).collect::<Vec<_>>();
    let expected_ids = get_asset_ids();

    ingest_input(&sandbox, THIRD_EDITION_FILE);
    assert_eq!(get_asset_ids(), expected_ids);
    assert_eq!(get_field(&sandbox, "plateau:11999-bldg-1", "height_m"), 52.0);
    assert_eq!(get_field(&sandbox, "plateau:11999-bldg-10", "name"), "第三版の家");
    assert_eq!(sandbox.show_building("plateau:11999-bldg-9")["gone"], true);
    // The accepted code 607, the user's sheet and both review decisions still apply.
    assert_eq!(get_field(&sandbox, "plateau:11999-bldg-7", "structure"), "steel");
    assert_eq!(get_field(&sandbox, "plateau:11999-bldg-7", "floor_area_m2"), 400.0);
    assert_eq!(sandbox.get_asset_id("plateau:11999-bldg-4"), sandbox.get_asset_id("osm:way/3"));
    assert_ne!(sandbox.get_asset_id("plateau:11999-bldg-5"), sandbox.get_asset_id("osm:way/4"));
    assert_feed_extends_fixture(&sandbox, 2);
    sandbox.run_ok(&["audit"]);
}

fn new_files_extend_existing_layers(template: &Sandbox) {
    let sandbox = restore_and_drain_queue(template);
    for name in ["A40-22_11_GML.zip", "sales-2024q3.csv", "shelters-2024_10.geojson"] {
        ingest_input(&sandbox, name);
    }
    assert_eq!(
        sandbox.export_table("tsunami", "depth"),
        json!([["0.01～0.3m"], ["1.0～2.0m"], ["3.0～5.0m"]])
    );
    assert_eq!(sandbox.count_and_sum_field("transactions", "price_yen"), (6, 147_000_000));
    assert_eq!(sandbox.count_and_sum_field("shelters", "capacity"), (4, 1920));
    sandbox.run_ok(&["audit"]);
}

fn layers_whose_recipe_has_changed_keep_their_partitions(template: &Sandbox) {
    let sandbox = restore_and_drain_queue(template);
    let layers = ["flood", "land-price@2024", "storm-surge", "zoning"];
    let count_features = || layers.map(|layer| sandbox.export_features(layer).len());
    let expected_counts = count_features().map(|count| count + 2);
    // The second run no longer finds the earlier recipes in the live releases.
    for prefecture in ["12", "13"] {
        let city = format!("{prefecture}101");
        let build_zip = |zip: String, stem: String, columns, texts: &[&str]| {
            let member = ksj::build_zone_shapefile(&stem, columns, [build_zone(0.0, 100.0, texts)]);
            ksj::build_zip_archive(&zip, [member]).unwrap()
        };
        let files = [
            build_zip(
                format!("A31a-24_{prefecture}_20_SHP"),
                format!("A31a-20-24_{prefecture}_{prefecture}00010001_20"),
                "A31a_202 A31a_205",
                &["架空川", "1"],
            ),
            ksj::build_land_prices(2024, &[(&city, [139.5, 36.0], 50_000)]).unwrap(),
            build_zip(
                format!("A49-24_{prefecture}_GML"),
                format!("A49-24_{prefecture}"),
                "A49_002 A49_003",
                &[prefecture, "0.3m未満"],
            ),
            build_zip(
                format!("A55-24_{city}_SHP"),
                format!("{city}_bouka"),
                "Citycode AreaType",
                &[&city, "防火地域"],
            ),
        ];
        sandbox.write_all(files.clone());
        let names = files.each_ref().map(|(name, _)| name.as_str());
        sandbox.run_ok(&[&["ingest"], &names[..]].concat());
    }
    assert_eq!(count_features(), expected_counts);
    assert_eq!(sandbox.get_coverage("storm-surge")[0][2], json!(["11", "12", "13"]));
    sandbox.run_ok(&["audit"]);
}

fn pruning_keeps_the_files_of_live_and_staged_releases(template: &Sandbox) {
    let sandbox = restore_and_drain_queue(template);
    let count_archives = || {
        let files = sandbox.read_stored_files();
        files
            .iter()
            .filter(|(path, _)| path.extension().is_some_and(|extension| extension == "pmtiles"))
            .count()
    };
    if sandbox.database.is_some() {
        // The marks of format version 1 name no owner.
        sandbox.assert_failure(&["layer", "prune"], &["tochi db adopt"]);
        sandbox.run_ok(&["db", "adopt"]);
    }
    sandbox.run_ok(&["layer", "prune", "--keep", "0"]);
    // There are 18 live releases and one staged release.
    assert_eq!(count_archives(), 19);
    sandbox.run_ok(&["layer", "promote", "landuse@2021"]);
    assert_eq!(get_varying_landuse_code(&sandbox), "1100");
    sandbox.run_ok(&["audit"]);
}

#[test]
fn a_worker_finishes_a_run_that_was_interrupted_at_any_stage() {
    for stage in ["admit", "consolidate", "publish", "release"] {
        let sandbox = Sandbox::new();
        extract_archive(&sandbox, &format!("interrupted-{stage}"));
        let _mirror = start_mirror(&sandbox);
        let job_kinds = collect_values(&list_jobs(&sandbox), "kind");
        assert!(job_kinds.as_array().unwrap().contains(&json!(stage)), "{stage}: {job_kinds}");

        sandbox.run_ok(&["worker", "--until-idle"]);
        assert_eq!(list_jobs(&sandbox), json!([]), "{stage}");
        let layers = ["buildings", "boundaries", "landuse@2021", "transactions", "tsunami"];
        let feature_counts = layers.map(|layer| sandbox.export_features(layer).len());
        assert_eq!(feature_counts, [10, 2, 6, 5, 2], "{stage}");
        sandbox.run_ok(&["audit"]);
    }
}
