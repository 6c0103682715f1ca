//! The `earthquake` layer: the hazard map and the surface ground data of J-SHIS.

use serde_json::{Value, json};
use tochi_sample::cells::{build_hazard_map, build_surface_ground};
use tochi_sample::pack::File;

use super::{get_report, parse_cell};
use crate::support::harness::Sandbox;
use crate::support::mirror::Mirror;

const MARSH: &str = "5339000011";
const HILL: &str = "5339000012";
const SEA: &str = "5339000013";
const MAP_HEADER: &str = "# CODE, T30_I45_PS, T30_I50_PS, T30_I55_PS, T30_I60_PS";

fn build_map(year: u16, marsh_probability: f64) -> File {
    let cells = [(parse_cell(MARSH), marsh_probability), (parse_cell(HILL), 0.000_261)];
    build_hazard_map(year, &cells).unwrap()
}

fn build_ground() -> File {
    let cells = [(MARSH, 13, 200.0), (HILL, 3, 400.0), (SEA, 0, 0.0)];
    build_surface_ground(&cells.map(|(code, landform, avs30)| (parse_cell(code), landform, avs30)))
        .unwrap()
}

fn serve_map(mirror: &Mirror, year: u16, marsh_probability: f64) {
    let (name, bytes) = build_map(year, marsh_probability);
    mirror.put(&format!("/jshis/P/Y{year}/MAP/AVR/TTL_MTTL/{name}"), bytes);
}

/// Returns the finding for the cell `code`, and whether the report says that shaking is not assessed.
fn find_earthquake(sandbox: &Sandbox, code: &str) -> (Value, bool) {
    let report = get_report(sandbox, code);
    let mut hazards = report["hazards"].as_array().unwrap().iter();
    let finding = hazards.find(|hazard| hazard["layer"] == "earthquake").unwrap();
    (finding.clone(), report["not_assessed"].to_string().to_lowercase().contains("shaking"))
}

#[test]
fn both_datasets_are_gathered_after_the_terms_are_accepted_and_joined_by_cell() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    serve_map(&mirror, 2024, 0.25);
    let (name, bytes) = build_ground();
    mirror.put(&format!("/jshis/Z/V4/JAPAN/AMP/VS400_M250/{name}"), bytes);
    let check = sandbox.run_ok(&["gather", "53390000", "--check", "--source", "earthquake"]);
    assert!(check.contains("2 of 2 publishers answer as expected"), "{check}");

    // The mirror has no file of the mesh 5439.
    let gather = ["gather", "53390000", "54390400", "--source", "earthquake"];
    sandbox.assert_partial_failure(&gather, &["may restrict redistribution"]);
    sandbox.accept_holds();
    let fields = "mesh_code probability_5_upper probability_6_lower probability_6_upper \
                  amplification avs30 landform class";
    assert_eq!(
        sandbox.export_table("earthquake", fields),
        json!([
            [MARSH, 0.5, 0.25, 0.0625, 1.805, 200.0, "back_marsh", "from_6_percent"],
            [HILL, 0.016_155_49, 0.000_261, 6.8121e-8, 1.0, 400.0, "hill", "under_0_1_percent"],
            [SEA, null, null, null, null, null, "coastal_water", "not_assessed"],
        ])
    );
    sandbox.run_ok(&["audit"]);

    let (marsh, is_unassessed) = find_earthquake(&sandbox, MARSH);
    assert_eq!(marsh["features"][0]["values"]["probability_6_lower"], 0.25);
    assert_eq!(marsh["sources"].as_array().unwrap().len(), 2);
    assert!(!is_unassessed);
    let (_, is_unassessed) = find_earthquake(&sandbox, SEA);
    assert!(is_unassessed);
    let (absent, is_unassessed) = find_earthquake(&sandbox, "5339000014");
    assert!(absent["status"] == "not_covered" && is_unassessed, "{absent}");

    assert_eq!(sandbox.run_json(&["watch", "check"])["findings"], json!([]));
    serve_map(&mirror, 2025, 0.5);
    let findings = sandbox.run_json(&["watch", "check"])["findings"].to_string();
    assert!(findings.contains("P-Y2025-MAP-AVR-TTL_MTTL-5339.zip"), "{findings}");
    sandbox.run_ok(&gather);
    assert_eq!(
        sandbox.export_table("earthquake", "mesh_code probability_6_lower avs30")[0],
        json!([MARSH, 0.5, 200.0])
    );
}

#[test]
fn the_newest_map_is_used_whatever_its_extent_and_the_order_of_ingests() {
    let sandbox = Sandbox::new();
    sandbox.write_all([build_map(2020, 0.01), build_ground()]);
    let ingest_ground = ["ingest", "Z-V4-JAPAN-AMP-VS400_M250-5339.zip"];
    sandbox.assert_partial_failure(&ingest_ground, &["may restrict redistribution"]);
    sandbox.accept_holds();
    assert_eq!(sandbox.export_features("earthquake").len(), 3);
    let rows = format!("{MARSH},1,1,0.3,0.1\n{HILL},1,1,0.03,0\n5439000011,1,1,0.001,0\n");
    sandbox.write("P-Y2024-MAP-AVR-TTL_MTTL.csv", format!("{MAP_HEADER}\n{rows}"));
    sandbox.run_ok(&["ingest", "P-Y2024-MAP-AVR-TTL_MTTL.csv"]);
    sandbox.run_ok(&["ingest", "P-Y2020-MAP-AVR-TTL_MTTL-5339.zip"]);
    assert_eq!(
        sandbox.export_table("earthquake", "mesh_code class landform"),
        json!([
            [MARSH, "from_26_percent", "back_marsh"],
            [HILL, "from_3_percent", "hill"],
            [SEA, "not_assessed", "coastal_water"],
            ["5439000011", "from_0_1_percent", null],
        ])
    );
    let sources = find_earthquake(&sandbox, MARSH).0["sources"].to_string();
    assert!(sources.contains("Y2024") && !sources.contains("Y2020"), "{sources}");
    sandbox.run_ok(&["audit"]);
}

#[test]
fn an_invalid_row_holds_its_file() {
    let sandbox = Sandbox::new();
    let name = "P-Y2024-MAP-AVR-TTL_MTTL-5339.csv";
    for (row, expected) in [
        ("5339000012N,1,1,1,1", "\"5339000012N\" is not the code of a cell"),
        ("5339000011,1,1,1,1", "the cell 5339000011 occurs twice"),
        ("53390001,1,1,1,1", "differs in size"),
        ("5439000011,1,1,1,1", "is not in 5339"),
        ("5339000012,1,1,26.5,1", "probability_6_lower is 26.5, expected at most 1"),
    ] {
        sandbox.write(name, format!("#\n{MAP_HEADER}\n{MARSH},1,1,1,1\n{row}\n"));
        sandbox.assert_partial_failure(&["ingest", name], &["line 4", expected]);
    }
    sandbox.write(name, format!("# CODE, T30_I45_PS\n{MARSH},1\n"));
    sandbox.assert_partial_failure(&["ingest", name], &["no column T30_I50_PS"]);
}
