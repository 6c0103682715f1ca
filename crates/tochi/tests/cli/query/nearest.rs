//! What a site report says of the nearest features at the edge of the loaded data.

use serde_json::{Value, json};
use tochi_sample::ksj;
use tochi_sample::neighbourhood::{School, Station, build_schools, build_stations};

use crate::query::portfolio::match_portfolio;
use crate::query::report::{find_finding, get_report, select_fields, to_lon_lat};
use crate::support::harness::{Sandbox, build_rectangle};

fn ingest_file(sandbox: &Sandbox, (name, bytes): (String, Vec<u8>)) {
    sandbox.write(&name, bytes);
    sandbox.run_ok(&["ingest", &name]);
}

#[test]
fn the_nearest_school_is_certain_only_within_the_loaded_prefecture() {
    let sandbox = Sandbox::new();
    let schools = [("西小", -5700.0), ("東小", 500.0)].map(|(name, x)| School {
        name,
        class_code: 16001,
        status_code: 1,
        position: to_lon_lat(x, 100.0),
    });
    ingest_file(&sandbox, build_schools(2023, "11999", &schools).unwrap());
    let get_answers = |x| {
        let report = get_report(&sandbox, to_lon_lat(x, 100.0));
        let find_schools = |kind| find_finding(&report["neighbourhood"], "schools", kind);
        let nearest = &find_schools("elementary")["features"][0];
        json!([nearest["distance_m"], nearest["may_lack_nearer"], find_schools("high")["status"]])
    };
    // Without boundaries, the prefecture's border could be anywhere.
    assert_eq!(get_answers(-6000.0), json!([300.0, true, "coverage_unknown"]));

    // The prefecture ends 1,000 m east of the origin.
    let area = ("11999", build_rectangle(-12_000.0, -6000.0, 13_000.0, 12_000.0));
    ingest_file(&sandbox, ksj::build_boundaries(2024, &[area]).unwrap());
    assert_eq!(get_answers(-6000.0), json!([300.0, null, "outside"]));
    assert_eq!(get_answers(700.0), json!([200.0, null, "coverage_unknown"]));
    assert_eq!(get_answers(800.0), json!([300.0, true, "coverage_unknown"]));
    assert_eq!(get_answers(1200.0), json!([700.0, true, "coverage_unknown"]));

    let rows = [-6000.0, 800.0].map(|x| to_lon_lat(x, 100.0)).map(|[x, y]| format!("{y},{x}\n"));
    let input = format!("lat,lon\n{}", rows.concat());
    let columns = "school_elementary school_elementary_distance_m";
    assert_eq!(
        match_portfolio(&sandbox, input, columns),
        json!([["西小", "300"], ["東小 (a nearer one may lie outside the loaded data)", "300"]])
    );
}

#[test]
fn a_station_is_one_entry_and_nationwide_data_needs_no_boundaries() {
    let sandbox = Sandbox::new();
    // The platforms run from west to east, so their distances are those to the north.
    let platforms = [
        ("本町", "000001", "甲線", 100.0, 1000),
        ("本町", "000001", "乙線", 700.0, 200),
        ("北", "000002", "甲線", 200.0, 30),
        ("奥", "000003", "甲線", 400.0, 4),
        ("果", "000004", "甲線", 450.0, 5),
    ];
    let stations = platforms.map(|(name, group_code, line, y, passengers)| Station {
        name,
        group_code,
        line,
        operator: "架空鉄道",
        position: to_lon_lat(100.0, y),
        codes: [1, 1],
        passengers,
    });
    ingest_file(&sandbox, build_stations(2022, &stations).unwrap());
    let find_stations = |x| {
        let report = get_report(&sandbox, to_lon_lat(x, 0.0));
        find_finding(&report["neighbourhood"], "stations", Value::Null).clone()
    };
    let near = find_stations(100.0);
    let pointers = ["/values/station", "/distance_m", "/values/line", "/values/passengers"];
    assert_eq!(
        select_fields(&near["features"], &pointers),
        json!([
            ["本町", 100.0, "甲線, 乙線", 1200],
            ["北", 200.0, "甲線", 30],
            ["奥", 400.0, "甲線", 4]
        ])
    );
    let first = &near["features"][0];
    assert_eq!(select_fields(&first["members"], &["/passengers"]), json!([[1000], [200]]));
    assert_eq!(first["may_lack_nearer"], Value::Null);
    let far = find_stations(6000.0);
    assert_eq!(json!([far["status"], far["edition"]]), json!(["outside", "2022"]));
}
