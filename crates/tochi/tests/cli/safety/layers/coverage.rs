//! A layer reports `outside` only where its coverage is known to be complete.

use serde_json::{Value, json};
use tochi_sample::ksj::{self, OPEN_TERMS, build_zip_archive, build_zone_shapefile};
use tochi_sample::pack::{self, File};
use tochi_sample::{cadastre, citygml};

use crate::layers::hazards::build_zone;
use crate::query::report::to_lon_lat;
use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_house, build_rectangle};
use crate::support::mirror::Mirror;

on_both_engines! {
    partial_tsunami_coverage_is_unknown_until_declared_complete,
    downloaded_tsunami_coverage_is_complete_only_with_every_listed_file,
    flood_coverage_is_unknown_without_the_small_river_file,
    an_unpackaged_shapefile_or_an_extract_has_unknown_coverage,
    a_zip_with_an_unreadable_member_is_not_ingested,
    a_footprint_that_reaches_an_uncovered_municipality_is_not_outside,
    a_user_layer_reports_outside_only_for_its_newest_complete_edition,
    a_position_without_a_parcel_has_unknown_coverage,
    a_zone_one_millimetre_from_a_footprint_does_not_overlap_it,
}

const LANDSLIDE_COLUMNS: &str = "A33_001 A33_002 A33_003 A33_004 A33_005 A33_006 A33_007 A33_008";
const LANDSLIDE_VALUES: [&str; 8] = ["1", "1", "11", "1", "斜面", "架空市", "2020-04-01", "0"];

/// Ingests the municipalities 11999 and 11998, which share a border at x = 1000.
fn ingest_boundaries(sandbox: &Sandbox) {
    let areas = [
        ("11999", build_rectangle(-1000.0, 0.0, 2000.0, 1000.0)),
        ("11998", build_rectangle(1000.0, 0.0, 1000.0, 1000.0)),
    ];
    ingest(sandbox, ksj::build_boundaries(2024, &areas).unwrap(), &[]);
}

fn ingest(sandbox: &Sandbox, (name, bytes): File, options: &[&str]) {
    sandbox.write(&name, bytes);
    sandbox.run_ok(&[&["ingest", &name], options].concat());
}

/// Returns the first finding of `layer` at `x`, on the line that [`build_zone`] crosses.
fn get_finding(sandbox: &Sandbox, layer: &str, x: f64) -> Value {
    let [lon, lat] = to_lon_lat(x, 155.0);
    let report = sandbox.run_json(&["at", &format!("{lat},{lon}")]);
    let lists = ["hazards", "others"].map(|key| report[key].as_array().unwrap());
    let mut findings = lists.into_iter().flatten().chain([&report["parcels"]]);
    findings.find(|finding| finding["layer"] == layer).unwrap().clone()
}

/// Returns the status of `layer` at a position that no test feature covers.
fn get_status(sandbox: &Sandbox, layer: &str) -> Value {
    get_finding(sandbox, layer, 800.0)["status"].take()
}

fn build_tsunami_zip(year: u16, x: f64, depth: &str) -> File {
    let member = build_zone_shapefile(
        &format!("A40-{year}_11"),
        "A40_002 A40_003",
        [build_zone(x, 100.0, &["11", depth])],
    );
    build_zip_archive(&format!("A40-{year}_11_GML"), [member]).unwrap()
}

fn partial_tsunami_coverage_is_unknown_until_declared_complete(sandbox: &Sandbox) {
    ingest_boundaries(sandbox);
    ingest(sandbox, build_tsunami_zip(16, 0.0, "1.0～2.0m"), &[]);
    assert_eq!(get_status(sandbox, "tsunami"), "coverage_unknown");
    let coverage = sandbox.run_json(&["layer", "coverage", "tsunami"])["coverage"][0].take();
    assert_eq!(json!([coverage["areas"], coverage["partial_areas"]]), json!([[], ["11"]]));
    assert!(
        !sandbox
            .start_server("serve")
            .get_text("/")
            .contains("Covers 11 埼玉県. Elsewhere, blank ground has no data. A real tsunami")
    );

    let [lon, lat] = to_lon_lat(800.0, 155.0);
    sandbox.write("in.csv", format!("lat,lon\n{lat},{lon}\n"));
    let hints = sandbox.run_json(&["match", "in.csv", "-o", "out.csv"])["gather"].to_string();
    assert!(hints.contains("tsunami"), "{hints}");
    assert!(!String::from_utf8(sandbox.read("out.csv")).unwrap().contains("Outside"));

    ingest(sandbox, build_tsunami_zip(20, 200.0, "1.0～2.0m"), &[]);
    assert_eq!(get_status(sandbox, "tsunami"), "coverage_unknown");
    sandbox.run_ok(&["ingest", "A40-16_11_GML.zip", "A40-20_11_GML.zip", "--complete"]);
    assert_eq!(get_status(sandbox, "tsunami"), "outside");
    assert!(
        sandbox
            .start_server("serve")
            .get_text("/")
            .contains("Covers 11 埼玉県. Elsewhere, blank ground has no data. A real tsunami")
    );
    sandbox.run_ok(&["audit"]);

    let other = sandbox.create_sibling();
    ingest_boundaries(&other);
    ingest(&other, build_tsunami_zip(23, 0.0, "1.0～2.0m"), &[]);
    assert_eq!(get_status(&other, "tsunami"), "outside");
}

fn downloaded_tsunami_coverage_is_complete_only_with_every_listed_file(sandbox: &Sandbox) {
    let mirror = Mirror::start_empty(sandbox);
    ingest_boundaries(sandbox);
    let old = build_tsunami_zip(16, 0.0, "1.0～2.0m");
    mirror.put_layer(
        "A40-2024",
        OPEN_TERMS,
        &[(2016, &old), (2020, &build_tsunami_zip(20, 200.0, "深い"))],
    );
    sandbox.run_ok(&["gather", "11", "--source", "tsunami", "--edition", "2016"]);
    assert_eq!(get_status(sandbox, "tsunami"), "coverage_unknown");
    sandbox.assert_partial_failure(&["gather", "11", "--source", "tsunami"], &["深い"]);
    assert_eq!(get_status(sandbox, "tsunami"), "coverage_unknown");
    ingest(sandbox, build_tsunami_zip(20, 200.0, "1.0～2.0m"), &[]);
    assert_eq!(get_status(sandbox, "tsunami"), "outside");
}

fn flood_coverage_is_unknown_without_the_small_river_file(sandbox: &Sandbox) {
    let build_flood_zip = |set: u8| {
        let member = build_zone_shapefile(
            &format!("A31b-20-24_{set}_5439"),
            "A31b_201",
            [build_zone(0.0, 100.0, &["1"])],
        );
        build_zip_archive(&format!("A31b-24_{set}_5439_SHP"), [member]).unwrap()
    };
    ingest(sandbox, build_flood_zip(10), &[]);
    assert_eq!(get_status(sandbox, "flood"), "coverage_unknown");
    ingest(sandbox, build_flood_zip(20), &[]);
    assert_eq!(get_status(sandbox, "flood"), "outside");

    // Only the publisher's list shows that a mesh has no small rivers.
    let other = sandbox.create_sibling();
    let mirror = Mirror::start_empty(&other);
    mirror.put_layer("A31b-2024", OPEN_TERMS, &[(2024, &build_flood_zip(10))]);
    other.run_ok(&["gather", "54390400", "--source", "flood"]);
    assert_eq!(get_status(&other, "flood"), "outside");
}

fn an_unpackaged_shapefile_or_an_extract_has_unknown_coverage(sandbox: &Sandbox) {
    ingest_boundaries(sandbox);
    let build_landslide_shapefile = |stem| {
        build_zone_shapefile(stem, LANDSLIDE_COLUMNS, [build_zone(0.0, 100.0, &LANDSLIDE_VALUES)])
    };
    sandbox.write_all(build_landslide_shapefile("A33-24_11Polygon").unwrap());
    sandbox.run_ok(&["ingest", "A33-24_11Polygon.shp"]);
    assert_eq!(get_status(sandbox, "landslide"), "coverage_unknown");
    ingest(
        sandbox,
        build_zip_archive("A33-24_11_SHP", [build_landslide_shapefile("A33-24_11Polygon")])
            .unwrap(),
        &[],
    );
    assert_eq!(get_status(sandbox, "landslide"), "outside");

    sandbox.write_all(
        build_zone_shapefile(
            "town",
            "A49_002 A49_003",
            [build_zone(0.0, 100.0, &["11", "0.3m未満"])],
        )
        .unwrap(),
    );
    let command = ["ingest", "town.shp", "--as", "storm-surge", "--edition", "2024"];
    sandbox.run_ok(&command);
    assert_eq!(get_status(sandbox, "storm-surge"), "coverage_unknown");
    sandbox.run_ok(&[&command[..], &["--complete"]].concat());
    assert_eq!(get_status(sandbox, "storm-surge"), "outside");
}

fn a_zip_with_an_unreadable_member_is_not_ingested(sandbox: &Sandbox) {
    ingest_boundaries(sandbox);
    let mut members = ["A33-24_11_1", "A33-24_11_2"]
        .map(|stem| {
            build_zone_shapefile(
                stem,
                LANDSLIDE_COLUMNS,
                [build_zone(0.0, 100.0, &LANDSLIDE_VALUES)],
            )
            .unwrap()
        })
        .concat();
    members.retain(|(name, _)| name != "A33-24_11_2.dbf");
    sandbox.write("A33-24_11_SHP.zip", pack::build_zip(members).unwrap());
    sandbox.assert_failure(
        &["ingest", "A33-24_11_SHP.zip"],
        &["the matching .dbf is missing", "another member"],
    );
    assert_eq!(get_status(sandbox, "landslide"), "not_loaded");
}

fn a_footprint_that_reaches_an_uncovered_municipality_is_not_outside(sandbox: &Sandbox) {
    ingest_boundaries(sandbox);
    sandbox.ingest_plateau("2020", &[build_house(1, 900.0, 150.0), build_house(2, 993.0, 150.0)]);
    let member = build_zone_shapefile(
        "A51-24_11999",
        "A51_003 A51_004 A51_005",
        [build_zone(0.0, 100.0, &["架空市", "11999", "0.3m未満"])],
    );
    ingest(sandbox, build_zip_archive("A51-24_11_GML", [member]).unwrap(), &[]);
    let statuses = [905.0, 995.0].map(|x| get_finding(sandbox, "inland-flood", x)["status"].take());
    assert_eq!(statuses, ["outside", "coverage_unknown"]);
}

fn a_user_layer_reports_outside_only_for_its_newest_complete_edition(sandbox: &Sandbox) {
    ingest_boundaries(sandbox);
    sandbox.write(
        "tochi-data/recipes/ponds.toml",
        r#"name = "ponds"
           zooms = [8, 10]
           names = ['^ponds_(?<year>\d{4})\.']
           features = { area = ["code"], fields = [{ name = "code", name_ja = "コード", columns = ["code"] }] }
           about = { title = "Ponds", title_ja = "池", credit = "ours", licence = "ours", caveat = "none" }"#,
    );
    sandbox.write_all(
        build_zone_shapefile("ponds_2020", "code", [build_zone(0.0, 100.0, &["11999"])]).unwrap(),
    );
    sandbox.run_ok(&["ingest", "ponds_2020.shp"]);
    assert_eq!(get_status(sandbox, "ponds"), "coverage_unknown");
    sandbox.run_ok(&["ingest", "ponds_2020.shp", "--complete"]);
    assert_eq!(get_status(sandbox, "ponds"), "outside");

    sandbox.write_all(
        build_zone_shapefile("ponds_2024", "code", [build_zone(5000.0, 100.0, &["10207"])])
            .unwrap(),
    );
    sandbox.run_ok(&["ingest", "ponds_2024.shp", "--complete"]);
    assert_eq!(get_status(sandbox, "ponds"), "not_covered");
    assert_eq!(get_finding(sandbox, "ponds", 50.0)["edition"], "2020");
}

fn a_position_without_a_parcel_has_unknown_coverage(sandbox: &Sandbox) {
    ingest_boundaries(sandbox);
    let parcels = [("1-1".to_owned(), build_rectangle(0.0, 100.0, 20.0, 20.0))];
    let sheet = cadastre::build_sheet("11999", cadastre::PUBLIC, &parcels).unwrap();
    ingest(sandbox, cadastre::build_package("11999", 2024, vec![sheet]).unwrap(), &["--complete"]);
    assert_eq!(get_status(sandbox, "cadastre"), "coverage_unknown");
}

fn a_zone_one_millimetre_from_a_footprint_does_not_overlap_it(sandbox: &Sandbox) {
    // Each house's western wall runs along the zone's slanting edge, so rounding moves it to either side.
    let build_adjacent_house = |number: u32, gap_m: f64| {
        let y = 100.0 + 20.0 * f64::from(number);
        let x = |y: f64| 100.0 + 0.37 * (y - 100.0) + gap_m;
        let vertices =
            [[x(y), y], [x(y) + 20.0, y], [x(y) + 20.0, y + 10.0], [x(y + 10.0), y + 10.0]];
        citygml::Building {
            footprint: vertices.map(|[x, y]| to_lon_lat(x, y)).into(),
            ..build_house(number, 0.0, 0.0)
        }
    };
    let houses: Vec<_> = (1..=6)
        .map(|number| build_adjacent_house(number, 0.001))
        .chain([build_adjacent_house(7, -0.05)])
        .collect();
    sandbox.ingest_plateau("2020", &houses);
    let outline =
        [[0.0, 100.0], [100.0, 100.0], [174.0, 300.0], [0.0, 300.0]].map(|[x, y]| to_lon_lat(x, y));
    sandbox.write_all(
        build_zone_shapefile(
            "A31b-20-24_10_5439",
            "A31b_201",
            [(outline.into(), vec!["1".into()])],
        )
        .unwrap(),
    );
    sandbox.run_ok(&["ingest", "A31b-20-24_10_5439.shp", "--complete"]);
    for number in 1..=7 {
        let page = sandbox.show_building(&format!("plateau:11999-bldg-{number}"));
        let expected = if number == 7 { "found" } else { "outside" };
        assert_eq!(page["site"]["hazards"][0]["status"], expected, "house {number}");
    }
}
