//! Ingests the publishers' files that no other test counts, and compares the counts with those that
//! each directory's `SOURCES.md` gives.

use serde_json::Value;

use crate::support::harness::{Sandbox, get_shared_path};

const INCOMPLETE_BUILDINGS: &str = "buildings left out: the file lacks some of their nodes or ways";

/// Ingests `path` below `data`, and returns the report of its only unit.
fn ingest_file(sandbox: &Sandbox, path: &str, extra_args: &[&str]) -> Value {
    let path = get_shared_path(&format!("data/{path}"));
    let mut report = sandbox.run_json(&[&["ingest", &path], extra_args].concat());
    assert_eq!(report["units"].as_array().unwrap().len(), 1, "{report}");
    report["units"][0].take()
}

#[test]
#[ignore = "needs ../shared/data"]
fn each_osm_file_has_the_expected_building_count() {
    // The counts are of ways and relations.
    for (file, expected_count) in [
        ("tatebayashi_54392482.osm", 285),
        ("tatebayashi_54392492.osm", 2143),
        ("tatebayashi_54392493.osm", 486 + 1),
        ("tatebayashi_54393415.osm", 933 + 1),
        ("niiza_53395437.osm", 35),
        ("niiza_53395486.osm", 100),
        ("ota_53392547.osm", 33),
        ("odaiba_fujitv.osm", 17 + 2),
        ("shibuya_roads.osm.pbf", 2),
    ] {
        let unit = ingest_file(&Sandbox::new(), &format!("osm/{file}"), &[]);
        // Odaiba's file lacks the members of its two relations.
        let incomplete_count = if file.starts_with("odaiba") { 2 } else { 0 };
        let skipped = &unit["rows"]["left_out"];
        assert_eq!(unit["records"], expected_count - incomplete_count, "{unit}");
        assert_eq!(skipped[INCOMPLETE_BUILDINGS].as_i64().unwrap_or(0), incomplete_count, "{unit}");
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn census_blocks_are_dissolved_into_their_small_areas() {
    let unit = ingest_file(&Sandbox::new(), "estat/B002005212020DDSWC12217.zip", &[]);
    assert_eq!([&unit["rows"]["read"], &unit["rows"]["stored"]], [6178, 329], "{unit}");
}

#[test]
#[ignore = "needs ../shared/data"]
fn the_kilometre_mesh_has_the_expected_cell_count() {
    let unit = ingest_file(&Sandbox::new(), "landuse/L03-a_6642", &["--edition", "2021"]);
    assert_eq!(unit["records"], 6400, "{unit}");
}
