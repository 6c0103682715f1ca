//! `tochi ingest`: what a run stores, and what happens when it fails, is killed or is repeated.

use std::process::Stdio;

use sha2::{Digest, Sha256};
use tochi_geo::MeshCode;
use tochi_pipeline::job::Job;
use tochi_registry::db::tasks;
use tochi_sample::town::Town;
use tochi_sample::{citygml, osm, pack};
use tochi_store::Tx;

use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_house, build_rectangle, build_way, gunzip, run_tool};

/// Creates a sandbox with the source files of a small town in `in`, and returns it with their paths.
fn create_town_sandbox() -> (Sandbox, Vec<String>) {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("in")).unwrap();
    let files = Town::new(1, 600.0).unwrap().write_registry_files(&sandbox.path("in")).unwrap();
    (sandbox, files.iter().map(|path| path.display().to_string()).collect())
}

#[test]
fn repeating_an_ingest_changes_no_stored_byte() {
    let (sandbox, _) = create_town_sandbox();
    Town::new(1, 100.0).unwrap().write_land_use(&sandbox.path("in"), 2021).unwrap();
    assert!(sandbox.run_json(&["ingest", "in"])["buildings"]["created"].as_u64().unwrap() > 1000);
    let before = sandbox.read_stored_files();
    let report = sandbox.run_json(&["ingest", "in"]);
    assert!(
        report["units"].as_array().unwrap().iter().all(|unit| unit["state"] == "unchanged"),
        "{report}"
    );
    assert_eq!(sandbox.read_stored_files(), before);
}

fn buildings_are_independent_of_ingest_order_work_tiles_and_crashes(sandbox: &Sandbox) {
    let (_inputs, files) = create_town_sandbox();
    assert_order_independent(sandbox, &files);
}

/// Asserts that the three `files` give the same buildings as a single-threaded run on SQLite, with
/// concurrent workers, other work tiles, other ingest orders and killed processes.
pub fn assert_order_independent(sandbox: &Sandbox, files: &[String]) {
    let ingest_args: Vec<_> =
        ["ingest", "-q"].into_iter().chain(files.iter().map(String::as_str)).collect();
    let reference = Sandbox::new();
    let started = std::time::Instant::now();
    reference.run_ok(&[&ingest_args[..], &["--threads", "1"]].concat());
    let expected = reference.export_buildings_without_ids();
    let duration = started.elapsed();
    let spawn = |sandbox: &Sandbox, args: &[&str]| {
        sandbox.command(args).stdout(Stdio::null()).spawn().unwrap()
    };

    sandbox.run_ok(&[&ingest_args[..], &["--enqueue-only"]].concat());
    let mut workers =
        [(); 4].map(|()| spawn(sandbox, &["worker", "-q", "--until-idle", "--threads", "1"]));
    assert!(workers.iter_mut().all(|worker| worker.wait().unwrap().success()));
    assert!(sandbox.export_buildings_without_ids() == expected, "four workers");

    // The work tiles were machi-aza. Consolidating again by mesh must change no page.
    assert!(sandbox.query_int("SELECT COUNT(*) FROM revisions WHERE work_tile LIKE 'estat:%'") > 0);
    let entry_count = sandbox.query_int("SELECT COUNT(*) FROM feed");
    let enqueue_by_mesh = |tx: &dyn Tx| {
        for key in tx.query_values::<i64>("SELECT DISTINCT mesh FROM sightings", &[])? {
            let mesh = MeshCode::from_key(key)?;
            let revision =
                tasks::create_task(tx, tochi_model::RunId(1), &format!("mesh:{mesh}"), &[mesh])?;
            Job::Consolidate { revision }.enqueue(tx, 1)?;
        }
        Ok(())
    };
    sandbox.open_store().db.write(enqueue_by_mesh).unwrap();
    sandbox.run_ok(&["worker", "--until-idle"]);
    assert_eq!(sandbox.query_int("SELECT COUNT(*) FROM feed"), entry_count);

    for order in [[1, 0, 2], [2, 0, 1]] {
        let reordered = sandbox.create_sibling();
        for index in order {
            reordered.run_ok(&["ingest", &files[index], "--threads", "4"]);
        }
        assert!(reordered.export_buildings_without_ids() == expected, "{order:?}");
    }

    let interrupted = sandbox.create_sibling();
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..9 {
        let mut run = spawn(&interrupted, &ingest_args);
        std::thread::sleep(duration.mul_f64(rng.f64() / 3.0));
        run.kill().unwrap();
        run.wait().unwrap();
    }
    let mut runs = [spawn(&interrupted, &ingest_args), spawn(&interrupted, &ingest_args)];
    assert!(runs.iter_mut().all(|run| run.wait().unwrap().success()));
    assert!(interrupted.export_buildings_without_ids() == expected, "after kills");
    interrupted.run_ok(&["audit"]);
}

#[test]
fn a_value_cites_the_publishers_bytes_and_never_the_users_directory() {
    let sandbox = Sandbox::new();
    let text = citygml::build_document([build_house(1, 0.0, 0.0)]);
    let zip = pack::build_zip([("udx/bldg/a.gml".into(), text.clone().into())]).unwrap();
    sandbox.write("client-name/11999_x_2020.zip", zip);
    sandbox.run_ok(&["ingest", "client-name"]);

    let page = sandbox.show_building("plateau:11999-bldg-1");
    let footprint = &page["fields"]["footprint"];
    let hash = hex::encode(Sha256::digest(&text));
    assert_eq!(
        [&footprint["payload"], &footprint["url"], &footprint["edition"]],
        [&*hash, "file:11999_x_2020.zip/udx/bldg/a.gml", "2020"]
    );
    let object = page["records"][0]["payloads"][0]["object"].as_str().unwrap();
    assert_eq!(gunzip(&sandbox.read(&format!("tochi-data/payloads/{object}"))), text.as_bytes());
    assert!(
        !String::from_utf8_lossy(&sandbox.read("tochi-data/tochi.sqlite")).contains("client-name")
    );
}

#[test]
fn one_invalid_file_fails_its_whole_dataset_and_no_other() {
    let sandbox = Sandbox::new();
    let second = citygml::build_document([build_house(2, 2000.0, 0.0)]);
    sandbox.write("city/udx/bldg/a.gml", citygml::build_document([build_house(1, 0.0, 0.0)]));
    sandbox.write("city/udx/bldg/b.gml", &second.as_bytes()[..second.len() / 2]);
    sandbox.write(
        "map.osm",
        osm::encode_xml(&[build_way(7, build_rectangle(90.0, 0.0, 9.0, 9.0), &[])], "").unwrap(),
    );
    let output = sandbox.run(&["ingest", "city", "map.osm"]);
    assert!(
        output.code == 3 && output.stderr.contains("city/udx/bldg/b.gml, line"),
        "{}",
        output.stderr
    );
    assert_eq!(sandbox.export_buildings().len(), 1);

    sandbox.write("city/udx/bldg/b.gml", second);
    sandbox.run_ok(&["ingest", "city", "map.osm"]);
    assert_eq!(sandbox.export_buildings().len(), 3);
}

#[test]
fn files_with_the_same_name_in_two_datasets_are_both_read_and_not_reingested() {
    let sandbox = Sandbox::new();
    for (number, directory) in
        (1..).zip(["11999_a_2020/udx/bldg", "11998_b_2020/udx/bldg", "11998_b_2020/udx/bldg/more"])
    {
        sandbox.write(
            &format!("{directory}/5339_bldg_1.gml"),
            citygml::build_document([build_house(number, f64::from(number) * 20.0, 0.0)]),
        );
    }
    sandbox.run_ok(&["ingest", "11999_a_2020"]);
    assert_eq!(sandbox.run_json(&["ingest", "."])["buildings"]["total"], 3);
    let before = sandbox.read_stored_files();
    assert_eq!(sandbox.run_json(&["ingest", "."])["notes"], serde_json::json!([]));
    assert_eq!(sandbox.read_stored_files(), before);
}

#[test]
fn skipped_files_are_reported_and_a_damaged_zip_blocks_no_other_file() {
    let sandbox = Sandbox::new();
    let build_file = |x| citygml::build_document([build_house(1, x, 0.0)]);
    sandbox.write_all(
        [("a.gml", 0.0), ("b.xml", 3.0), ("c.gml.part", 0.0)]
            .map(|(name, x)| (format!("10207_old_2025/in/udx/bldg/{name}"), build_file(x).into())),
    );
    sandbox.write("10207_old_2025/in/cut.zip", "PK");
    let output = sandbox.run(&["ingest", "10207_old_2025/in"]);
    assert!(output.code == 3 && output.stderr.contains("in/cut.zip"), "{}", output.stderr);
    for expected in [
        "undated",
        "c.gml.part",
        "occurs in several files, of which one is published: 1 (plateau:11999-bldg-1)",
    ] {
        assert!(output.stdout.contains(expected), "{}", output.stdout);
    }
}

#[test]
fn a_file_that_repeatedly_crashes_the_process_does_not_block_later_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("bad.osm", "<osm>");
    sandbox.assert_failure(&["ingest", "bad.osm"], &["bad.osm"]);
    // Simulate a fifth crash while this job is leased.
    sandbox.execute_sql("UPDATE jobs SET state = 'leased', worker = 1, failures = 4").unwrap();
    sandbox.write("city.gml", citygml::build_document([build_house(1, 0.0, 0.0)]));
    let stdout = sandbox.assert_partial_failure(&["ingest", "city.gml"], &["bad.osm"]);
    assert!(stdout.contains("1 new"), "{stdout}");
    assert!(sandbox.run_ok(&["status"]).contains("5 failures: bad.osm: tochi was stopped"));
    sandbox.run_ok(&["ingest", "city.gml"]);
}

#[test]
fn errors_name_the_unknown_or_damaged_file() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "other.zip",
        pack::build_zip([("readme.txt".into(), vec![]), ("a.csv".into(), vec![])]).unwrap(),
    );
    sandbox.assert_failure(&["ingest", "other.zip"], &["other.zip", "a.csv, readme.txt"]);
    sandbox.assert_failure(&["ingest", "absent.gml"], &["absent.gml", "No such file"]);
    let mut zip = citygml::build_dataset(&[build_house(1, 0.0, 0.0)]).unwrap();
    sandbox.write("cut.zip", &zip[..zip.len() - 30]);
    sandbox.assert_failure(&["ingest", "cut.zip"], &["cut.zip", "not a valid ZIP"]);
    assert!(!sandbox.path("tochi-data").exists());
    sandbox.assert_failure(&["show", "osm:way/1"], &["tochi-data", "no data"]);

    zip[300] ^= 1;
    sandbox.write("flipped.zip", zip);
    sandbox.assert_failure(&["ingest", "flipped.zip"], &["flipped.zip/udx/bldg/", "damaged"]);
    assert_eq!(sandbox.run(&["ingest"]).code, 2);
}

#[test]
fn a_data_directory_from_a_newer_release_or_with_an_invalid_setting_is_rejected() {
    let sandbox = Sandbox::new();
    sandbox.ingest_plateau("2020", &[build_house(1, 0.0, 0.0)]);
    sandbox.execute_sql("INSERT INTO migrations VALUES (99)").unwrap();
    let before = sandbox.read_stored_files();
    sandbox.assert_failure(&["ingest", "city.gml"], &["newer tochi"]);
    assert_eq!(sandbox.read_stored_files(), before);
    sandbox.write("tochi-data/tochi.toml", "threds = 2");
    sandbox.assert_failure(&["serve"], &["tochi.toml", "line 1", "threds"]);
}

#[test]
fn inspect_describes_a_dataset_and_stores_nothing() {
    let (sandbox, files) = create_town_sandbox();
    let dataset = &sandbox.run_json(&["inspect", &files[0]])["datasets"][0];
    assert_eq!([&dataset["source"], &dataset["edition"]], ["plateau", "2023"]);
    assert_eq!(dataset["records"], Town::new(1, 600.0).unwrap().buildings.len());
    assert!(!sandbox.path("tochi-data").exists());
}

#[test]
#[ignore = "needs GDAL"]
fn gdal_reads_an_export_as_valid_shapes() {
    let (sandbox, _) = create_town_sandbox();
    let total = &sandbox.run_json(&["ingest", "in"])["buildings"]["total"];
    sandbox.run_ok(&["export", "buildings", "-o", "out.geojsonl"]);
    sandbox.assert_failure(&["export", "buildings", "-o", "out.geojsonl"], &["add -f"]);
    let sql = "SELECT COUNT(DISTINCT id) AS n FROM out WHERE ST_IsValid(geometry)";
    let stdout =
        run_tool("ogrinfo", &["-q", "-dialect", "sqlite", "-sql", sql, "out.geojsonl"], &sandbox);
    assert!(stdout.contains(&format!("= {total}\n")), "{stdout}");
}

on_both_engines! {
    buildings_are_independent_of_ingest_order_work_tiles_and_crashes,
}
