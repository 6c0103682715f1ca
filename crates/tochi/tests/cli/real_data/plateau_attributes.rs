//! Compares the hazards, zoning and survey details of the real PLATEAU samples with those that
//! `read_plateau.py` reads from the same files.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::harness::{Sandbox, get_shared_path, run_tool};

/// The depths and the duration, which have the same column names in `export` and in `match`.
const MEASURE_COLUMNS: [&str; 11] = [
    "flood_depth_min_m",
    "flood_depth_max_m",
    "flood_planned_depth_min_m",
    "flood_planned_depth_max_m",
    "flood_duration_min_h",
    "tsunami_depth_min_m",
    "tsunami_depth_max_m",
    "storm_surge_depth_min_m",
    "storm_surge_depth_max_m",
    "inland_flood_depth_min_m",
    "inland_flood_depth_max_m",
];

const OTHER_EXPORT_COLUMNS: [&str; 11] = [
    "reservoir_flood_depth_min_m",
    "landslide",
    "use_zone",
    "area_division",
    "coverage_percent",
    "floor_area_percent",
    "fire_zone",
    "fireproof_class",
    "detailed_use",
    "site_area_m2",
    "building_area_m2",
];

/// The values of each building by column name, under its record key.
type ValuesByKey = BTreeMap<String, Value>;

fn read_expected_values(sandbox: &Sandbox, args: &[&str]) -> ValuesByKey {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/real_data/read_plateau.py");
    serde_json::from_str(&run_tool("python3", &[&[script], args].concat(), sandbox)).unwrap()
}

/// Returns the `columns` of the site report of each building in `expected`, as `tochi match` writes them.
fn match_buildings(
    sandbox: &Sandbox,
    expected: &ValuesByKey,
    columns: &[&str],
) -> Vec<Vec<String>> {
    let lines: Vec<_> =
        ["asset_id"].into_iter().chain(expected.keys().map(String::as_str)).collect();
    sandbox.write("in.csv", lines.join("\n"));
    sandbox.run_ok(&["match", "in.csv", "-fo", "out.csv"]);
    // Selecting cells by index is much faster than deserializing every column of a city's rows.
    let mut reader = csv::Reader::from_path(sandbox.path("out.csv")).unwrap();
    let headings = reader.headers().unwrap().clone();
    let find_index =
        |column: &&str| headings.iter().position(|heading| heading == *column).unwrap();
    let indexes: Vec<_> = columns.iter().map(find_index).collect();
    let rows = reader.records().map(Result::unwrap);
    let rows: Vec<Vec<_>> =
        rows.map(|row| indexes.iter().map(|&index| row[index].to_owned()).collect()).collect();
    assert_eq!(rows.len(), expected.len());
    rows
}

/// Asserts that each site report has the `expected` depths and river. Returns the depths of the largest
/// rainfall.
fn assert_reported_depths(sandbox: &Sandbox, expected: &ValuesByKey) -> Vec<f64> {
    let rows =
        match_buildings(sandbox, expected, &[&MEASURE_COLUMNS[..], &["flood_river"]].concat());
    for ((key, values), row) in expected.iter().zip(&rows) {
        for (column, cell) in MEASURE_COLUMNS.iter().zip(row) {
            assert_eq!(cell.parse().ok(), values[column].as_f64(), "{column} of {key}: {cell:?}");
        }
        let depth_m = &values["flood_depth_min_m"];
        let is_deepest_river = |entry: &Value| {
            let name = entry[1].as_str().unwrap_or_default();
            entry[0] == "flood" && entry[2] == false && entry[3] == *depth_m && name == row[11]
        };
        let entries = values["inundations"].as_array().unwrap();
        assert!(depth_m.is_null() || entries.iter().any(is_deepest_river), "{key}: {row:?}");
    }
    rows.iter().filter_map(|row| row[0].parse().ok()).collect()
}

/// Checks the site report of every building, in a `sandbox` that has ingested the ZIP at `dataset_path`.
pub fn assert_tatebayashi_depths(sandbox: &Sandbox, dataset_path: &str) {
    let expected = read_expected_values(sandbox, &[dataset_path, "--no-geometry"]);
    assert_eq!(expected.len(), 63_927);
    assert_eq!(expected["plateau:10207-bldg-54196"]["flood_depth_min_m"], 5.062);
    let depths = assert_reported_depths(sandbox, &expected);
    let counts = [0.0, 3.0, 5.0].map(|min| depths.iter().filter(|&&depth| depth >= min).count());
    assert_eq!(counts, [51_723, 14_463, 1313]);
}

fn assert_exported_values(sandbox: &Sandbox, expected: &ValuesByKey) {
    let features = sandbox.export_buildings();
    assert_eq!(features.len(), expected.len());
    for actual in features.iter().map(|feature| &feature["properties"]) {
        let key = actual["records"][0].as_str().unwrap();
        let values = &expected[key];
        for column in MEASURE_COLUMNS.iter().chain(&OTHER_EXPORT_COLUMNS) {
            let [actual, expected] =
                [actual, values].map(|row| (row[column].as_f64(), row[column].as_str()));
            assert_eq!(actual, expected, "{column} of {key}");
        }
        let [actual_m, expected_m] = [actual, values].map(|row| row["ground_elevation_m"].as_f64());
        assert!((actual_m.unwrap() - expected_m.unwrap()).abs() < 0.000_51, "{key}: {actual_m:?}");
    }
}

/// Asserts that each site report has a zone exactly if `expected` has one, and has its limits.
fn assert_reported_zones(sandbox: &Sandbox, expected: &ValuesByKey) {
    let columns = [
        "use_zone_coverage_percent",
        "use_zone_floor_area_percent",
        "use_zone_source",
        "fire_zone_source",
        "landslide_source",
    ];
    for ((key, values), row) in expected.iter().zip(match_buildings(sandbox, expected, &columns)) {
        let limits = ["coverage_percent", "floor_area_percent"].map(|name| values[name].as_f64());
        assert_eq!([row[0].parse().ok(), row[1].parse().ok()], limits, "{key}");
        let has_use_zone = values["use_zone"].is_string() || limits != [None; 2];
        let has_zones =
            [has_use_zone, values["fire_zone"].is_string(), values["landslide"].is_string()];
        assert_eq!([2, 3, 4].map(|index| !row[index].is_empty()), has_zones, "{key}: {row:?}");
    }
}

/// Asserts that the page of the building with the most inundations lists exactly those.
fn assert_listed_inundations(sandbox: &Sandbox, expected: &ValuesByKey) {
    let entries_by_key =
        expected.iter().map(|(key, values)| (key, values["inundations"].as_array().unwrap()));
    let (key, expected_entries) = entries_by_key.max_by_key(|(_, entries)| entries.len()).unwrap();
    let page = sandbox.show_building(key);
    let mut actual = BTreeSet::new();
    for hazard in ["flood", "tsunami", "storm_surge", "inland_flood", "reservoir_flood"] {
        for entry in page["fields"][hazard]["value"].as_array().into_iter().flatten() {
            let [name, min, max, duration] =
                ["name", "depth_min_m", "depth_max_m", "duration_h"].map(|name| &entry[name]);
            let is_planned = entry["rainfall"] == "planned";
            actual.insert(json!([hazard, name, is_planned, min, max, duration]).to_string());
        }
    }
    assert_eq!(actual, expected_entries.iter().map(Value::to_string).collect(), "{key}");
}

#[test]
#[ignore = "needs ../shared/data"]
fn each_plateau_sample_has_the_buildings_and_attributes_that_a_script_reads() {
    for (dataset, building_count) in [
        ("11222_koshigaya-shi_pref_2023", 5),
        ("11230_niiza-shi_2020", 238),
        ("13100_tokyo23-ku_2022", 9),
        ("13101_chiyoda-ku_2020", 1),
        ("13104_shinjuku-ku_pref_2025", 1),
        ("13111_ota-ku_2020", 35),
        ("13421_ogasawara-mura_pref_2025", 8),
        ("14201_yokosuka-shi", 13),
        ("22100_shizuoka-shi_city_2023", 4),
        ("27100_osaka-shi_city_2024", 63),
        ("27100_osaka-shi_citygml3_test", 63),
        ("27100_osaka-shi_iur3.0", 154),
        ("35215_shunan-shi_2024", 109),
    ] {
        let sandbox = Sandbox::new();
        let path = get_shared_path(&format!("data/plateau/{dataset}"));
        let expected = read_expected_values(&sandbox, &[&path]);
        assert_eq!(expected.len(), building_count, "{dataset}");
        sandbox.run_ok(&["ingest", &path]);
        assert_exported_values(&sandbox, &expected);
        assert_reported_depths(&sandbox, &expected);
        assert_reported_zones(&sandbox, &expected);
        assert_listed_inundations(&sandbox, &expected);
        sandbox.run_ok(&["audit"]);
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn the_citygml_3_sample_has_the_values_of_its_citygml_2_twin() {
    const MESH_FILE: &str = "udx/bldg/51357309_bldg_6697_op.gml";
    let get_path = |dataset: &str, name: &str| {
        get_shared_path(&format!("data/plateau/27100_osaka-shi_{dataset}/{name}"))
    };
    let [version_2, version_3] = ["city_2024", "citygml3_test"].map(|dataset| {
        let sandbox = Sandbox::new();
        sandbox.write(
            &format!("osaka/{MESH_FILE}"),
            std::fs::read(get_path(dataset, MESH_FILE)).unwrap(),
        );
        // The converted sample has no code lists of its own.
        for entry in std::fs::read_dir(get_path("city_2024", "codelists")).unwrap() {
            let entry = entry.unwrap();
            let name = format!("osaka/codelists/{}", entry.file_name().display());
            sandbox.write(&name, std::fs::read(entry.path()).unwrap());
        }
        sandbox.run_ok(&["convert", "osaka", "-o", "-"])
    });
    assert_eq!(version_2.lines().count(), 63);
    assert!(version_2.contains("大和川水系大和川") && version_2.contains("survey_year"));
    assert_eq!(version_3, version_2);
}
