//! An export of an area includes every zone that site reports return for that area.

use serde_json::json;
use tochi_sample::ksj;

use crate::layers::hazards::build_zone;
use crate::support::harness::{Sandbox, build_rectangle};

#[test]
fn an_area_export_includes_zones_that_cross_its_border() {
    let sandbox = Sandbox::new();
    let cities = [
        ("11998", build_rectangle(0.0, 10.0, 1000.0, 900.0)),
        ("11999", build_rectangle(1000.0, 10.0, 1000.0, 900.0)),
    ];
    // One zone lies in each city, and the third has its centre in the first.
    let zones = [
        build_zone(100.0, 100.0, &["1"]),
        build_zone(1500.0, 100.0, &["2"]),
        build_zone(500.0, 600.0, &["4"]),
    ];
    let flood = ksj::build_zone_shapefile("20_架空/A31b-20-24_10_5439", "A31b_201", zones);
    let files = [
        ksj::build_boundaries(2024, &cities),
        ksj::build_zip_archive("A31b-24_10_5439_SHP", [flood]),
    ];
    for file in files.map(Result::unwrap) {
        sandbox.write_all([file.clone()]);
        sandbox.run_ok(&["ingest", &file.0]);
    }
    let list_depths = |area| {
        let lines = sandbox.run_ok(&["export", "flood", "-o", "-", "--area", area]);
        let features =
            lines.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        let mut depths: Vec<_> = features
            .map(|feature| feature["properties"]["depth_min_m"].as_f64().unwrap())
            .collect();
        depths.sort_by(f64::total_cmp);
        json!(depths)
    };
    assert_eq!(list_depths("11998"), json!([0.0, 5.0]));
    assert_eq!(list_depths("11999"), json!([0.5, 5.0]));
}
