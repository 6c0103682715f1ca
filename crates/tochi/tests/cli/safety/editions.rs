//! An incorrect `--edition` is held, and can be corrected.

use serde_json::{Value, json};
use tochi_sample::ksj::{build_zip_archive, build_zone_shapefile};

use super::replacing::write_extract;
use crate::layers::hazards::build_zone;
use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_house};

on_both_engines! {
    an_edition_that_contradicts_the_content_is_held_and_can_be_corrected,
    correcting_an_edition_restores_the_records_that_it_withdrew,
    an_edition_that_contradicts_the_file_name_or_is_in_the_future_is_held,
    an_incorrect_layer_edition_is_held_and_can_be_corrected,
}

fn get_name(sandbox: &Sandbox) -> Value {
    sandbox.show_building("osm:way/1")["fields"]["name"]["value"].take()
}

fn an_edition_that_contradicts_the_content_is_held_and_can_be_corrected(sandbox: &Sandbox) {
    write_extract(sandbox, "old.osm", "2019-01-01", &[1], "Old name");
    write_extract(sandbox, "new.osm", "2022-01-01", &[1], "New name");
    sandbox.assert_partial_failure(
        &["ingest", "old.osm", "--edition", "2024"],
        &["old.osm", "2024", "2019-01-01"],
    );
    assert_eq!(sandbox.list_holds()[0]["gate"], "edition");
    assert_eq!(sandbox.run_json(&["status"])["buildings"], 0);

    sandbox.accept_holds();
    let summary = sandbox.run_ok(&["ingest", "new.osm"]);
    assert!(summary.contains("outranked") && summary.contains("old.osm of 2024"), "{summary}");
    let id = sandbox.get_asset_id("osm:way/1");
    let correction = ["ingest", "old.osm", "--edition", "2019"];
    let dry_run = sandbox.run_json(&[&correction[..], &["--dry-run"]].concat());
    assert_eq!(get_name(sandbox), "Old name");

    assert_eq!(sandbox.run_json(&correction)["diff"], dry_run["diff"]);
    assert_eq!(get_name(sandbox), "New name");
    assert_eq!(sandbox.get_asset_id("osm:way/1"), id);
    assert!(sandbox.run_ok(&correction).contains("unchanged"));
    sandbox.run_ok(&["audit"]);
}

fn correcting_an_edition_restores_the_records_that_it_withdrew(sandbox: &Sandbox) {
    write_extract(sandbox, "old.osm", "2019-01-01", &[1, 3], "Old name");
    write_extract(sandbox, "new.osm", "2022-01-01", &[1, 2, 3], "New name");
    sandbox.run_ok(&["ingest", "old.osm", "--edition", "2019", "--complete"]);
    sandbox.run_ok(&["ingest", "new.osm"]);
    sandbox.assert_partial_failure(
        &["ingest", "old.osm", "--edition", "2024", "--complete"],
        &["contradicts"],
    );
    sandbox.accept_holds();
    assert_eq!(sandbox.show_building("osm:way/2")["gone"], true);

    let report = sandbox.run_json(&["ingest", "old.osm", "--edition", "2019", "--complete"]);
    let counts = &report["diff"][0]["areas"]["mesh 5439"];
    assert_eq!(json!([counts["before"], counts["after"], counts["changed"]]), json!([2, 3, 2]));
    assert_eq!(sandbox.show_building("osm:way/2")["gone"], false);
    assert_eq!(get_name(sandbox), "New name");
    sandbox.run_ok(&["audit"]);
}

fn an_edition_that_contradicts_the_file_name_or_is_in_the_future_is_held(sandbox: &Sandbox) {
    let dataset = sandbox.write_dataset(2020, &[build_house(1, 20.0, 20.0)]);
    sandbox
        .assert_partial_failure(&["ingest", &dataset, "--edition", "2024"], &["which gives 2020"]);
    sandbox.run_ok(&["ingest", &dataset, "--edition", "2020-06"]);

    sandbox.write("city.gml", tochi_sample::citygml::build_document([build_house(2, 50.0, 20.0)]));
    let next_year = tochi_model::Instant::now().as_edition().year().unwrap() + 1;
    sandbox.assert_partial_failure(
        &["ingest", "city.gml", "--edition", &next_year.to_string()],
        &["in the future"],
    );
    assert_eq!(sandbox.run_json(&["status"])["buildings"], 1);
}

fn an_incorrect_layer_edition_is_held_and_can_be_corrected(sandbox: &Sandbox) {
    for (year, depth) in [(18, "1m以上3m未満"), (22, "3m以上5m未満")] {
        let member = build_zone_shapefile(
            &format!("A51-{year}_11201"),
            "A51_003 A51_004 A51_005",
            [build_zone(0.0, 100.0, &["架空市", "11201", depth])],
        );
        sandbox.write_all([build_zip_archive(&format!("A51-{year}_11_GML"), [member]).unwrap()]);
    }
    sandbox.assert_partial_failure(
        &["ingest", "A51-18_11_GML.zip", "--edition", "2024"],
        &["which gives 2018"],
    );
    sandbox.accept_holds();
    assert!(sandbox.run_ok(&["ingest", "A51-22_11_GML.zip"]).contains("a newer partition exists"));

    sandbox.run_ok(&["ingest", "A51-18_11_GML.zip", "--edition", "2018"]);
    sandbox.run_ok(&["ingest", "A51-22_11_GML.zip"]);
    assert_eq!(sandbox.export_table("inland-flood", "edition depth_min_m"), json!([[2022, 3.0]]));
    sandbox.run_ok(&["audit"]);
}

#[test]
fn an_edition_must_match_every_file_of_a_unit() {
    let sandbox = Sandbox::new();
    write_extract(&sandbox, "west.osm", "2019-01-01", &[1], "West");
    write_extract(&sandbox, "east.osm", "2024-01-01", &[2], "East");
    let ingest = ["ingest", "west.osm", "east.osm", "--complete", "--edition", "2024"];
    sandbox.assert_partial_failure(&ingest, &["2019-01-01"]);
}
