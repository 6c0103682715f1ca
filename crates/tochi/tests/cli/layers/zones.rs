//! The layers `area-division`, `large-fills`, `disaster-zones` and `flood-history`.

use serde_json::{Value, json};
use tochi_sample::ksj::{self, OPEN_TERMS, build_zip_archive, build_zone_shapefile};
use tochi_sample::pack::File;
use tochi_sample::reinfolib::build_disaster_history_response;

use crate::layers::hazards::build_zone;
use crate::support::harness::{Sandbox, build_rectangle, gzip};
use crate::support::mirror::Mirror;

fn get_prefecture(city: &str) -> &str {
    city.get(..2).unwrap()
}

/// Builds the A55 download of the prefecture of `city`, with a use zone and with `divisions`, which are
/// 100 m wide and start at x = 0.
pub fn build_a55_zip(city: &str, divisions: &[&str]) -> File {
    let use_zone = build_zone(0.0, 100.0, &[city, "10", "商業地域", "80", "600"]);
    let columns = "Citycode YoutoCode YoutoName BCR FAR";
    let mut members = vec![build_zone_shapefile(&format!("{city}_youto"), columns, [use_zone])];
    if !divisions.is_empty() {
        let rows = divisions
            .iter()
            .zip(0..)
            .map(|(name, index)| build_zone(f64::from(index) * 100.0, 100.0, &[city, name]));
        members.push(build_zone_shapefile(&format!("{city}_senbiki"), "Citycode AreaType", rows));
    }
    build_zip_archive(&format!("A55-24_{}000_SHP", get_prefecture(city)), members).unwrap()
}

/// Builds an A09 download with one zone for each municipality and code in `zones`, as a Shapefile and
/// again as GeoJSON.
pub fn build_a09_zip(year: u8, zones: &[[&str; 2]]) -> File {
    let members = zones.iter().flat_map(|&[city, code]| {
        let zone = build_zone(1000.0, 100.0, &[get_prefecture(city), city, code]);
        let columns = "prefec_cd area_cd layer_no";
        [
            build_zone_shapefile(&format!("shp_file/{city}_架空市"), columns, [zone]),
            Ok(vec![(format!("GeoJSON/{city}_架空市.geojson"), b"never parsed".to_vec())]),
        ]
    });
    build_zip_archive(&format!("A09-{year}_{}_GML", get_prefecture(zones[0][0])), members).unwrap()
}

/// Ingests the boundary of 11201, which contains x = 0 to 500.
fn ingest_boundary(sandbox: &Sandbox) {
    let boundary = build_rectangle(-100.0, 0.0, 600.0, 400.0);
    let (name, bytes) = ksj::build_boundaries(2024, &[("11201", boundary)]).unwrap();
    sandbox.write(&name, bytes);
    sandbox.run_ok(&["ingest", &name]);
}

/// Returns the position at `x` in the middle of the zones of [`build_zone`], as `at` takes it.
fn format_position(x: f64) -> String {
    let [lon, lat] = build_rectangle(x, 150.0, 1.0, 1.0)[0];
    format!("{lat},{lon}")
}

/// Returns the status of `layer` in `section` of the report at `x`, and the value at the JSON
/// `pointer` of each feature.
fn summarize_finding(sandbox: &Sandbox, x: f64, [section, layer, pointer]: [&str; 3]) -> Value {
    let report = sandbox.run_json(&["at", &format_position(x)]);
    let mut findings = report[section].as_array().unwrap().iter();
    let finding = findings.find(|finding| finding["layer"] == layer).unwrap();
    let features = finding["features"].as_array().unwrap().iter();
    let values: Value =
        features.map(|feature| feature.pointer(pointer).unwrap_or(&Value::Null).clone()).collect();
    json!([finding["status"], values])
}

#[test]
fn the_area_division_is_from_a55_and_otherwise_from_a09() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    let divided = build_a55_zip("11201", &["市街化区域", "市街化調整区域"]);
    let undivided = build_a55_zip("12202", &[]);
    mirror.put_layer("A55-2024", OPEN_TERMS, &[(2024, &divided), (2024, &undivided)]);
    mirror.put_layer(
        "A09-2018",
        "2018年度（架空）：自由 上記以外：非商用",
        &[
            (2011, &build_a09_zip(11, &[["11201", "2"]])),
            (2018, &build_a09_zip(18, &[["11201", "1"], ["11202", "2"], ["11203", "3"]])),
            (2018, &build_a09_zip(18, &[["12202", "4"]])),
        ],
    );
    mirror.put_code_lists();
    sandbox.run_ok(&["gather", "11", "12", "--source", "area-division"]);
    assert_eq!(
        sandbox.export_table("area-division", "area_code class edition"),
        json!([
            ["11201", "urbanization_control", 2024],
            ["11201", "urbanization_promotion", 2024],
            ["11202", "urbanization_control", 2018],
            ["11203", "undivided_with_use_zone", 2018],
            ["12202", "undivided", 2018],
        ])
    );
    sandbox.run_ok(&["audit"]);
    assert_eq!(sandbox.run_json(&["watch", "check"])["findings"], json!([]));

    ingest_boundary(&sandbox);
    let query = ["zoning", "area-division", "/class"];
    assert_eq!(
        summarize_finding(&sandbox, 150.0, query),
        json!(["found", ["urbanization_control"]])
    );
    assert_eq!(summarize_finding(&sandbox, 300.0, query), json!(["outside", []]));
    let report = sandbox.run_ok(&["at", &format_position(300.0)]);
    assert!(report.contains("does not mean that one may build"), "{report}");
}

#[test]
fn one_ingested_a55_zip_gives_the_zoning_and_the_area_division() {
    let sandbox = Sandbox::new();
    sandbox.write_all([build_a55_zip("11201", &["市街化区域"])]);
    sandbox.run_ok(&["ingest", "A55-24_11000_SHP.zip"]);
    assert_eq!(sandbox.export_table("zoning", "class"), json!([["commercial"]]));
    assert_eq!(sandbox.export_table("area-division", "class"), json!([["urbanization_promotion"]]));
    sandbox.run_ok(&["audit"]);
}

#[test]
fn a09_of_2011_is_never_read_with_the_codes_of_2018() {
    let sandbox = Sandbox::new();
    sandbox.write_all([build_a09_zip(11, &[["11201", "2"]])]);
    let args = ["ingest", "A09-11_11_GML.zip", "--as", "area-division", "--edition", "2011"];
    let output = sandbox.run(&args);
    let text = output.stdout + &output.stderr;
    assert!(output.code != 0 && text.contains("has no columns for 2011"), "{text}");
}

#[test]
fn large_fills_cover_their_prefecture_and_disaster_zones_are_never_an_all_clear() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    let outlines = [0.0, 100.0].map(|x| build_rectangle(x, 100.0, 100.0, 100.0));
    let assign_codes = |codes: [u8; 2]| Vec::from_iter(outlines.iter().cloned().zip(codes));
    let fills = ksj::build_large_fills("11201", &assign_codes([1, 9])).unwrap();
    let gml_only = ("A54-23_11_GML.zip".into(), Vec::new());
    mirror.put_layer("A54-2023", OPEN_TERMS, &[(2023, &gml_only), (2023, &fills)]);
    let zones = ksj::build_disaster_zones("11201", &assign_codes([1, 4])).unwrap();
    mirror.put_layer("A48-2021", "一部制限", &[(2021, &zones)]);
    sandbox.assert_partial_failure(
        &["gather", "11", "--source", "large-fills,disaster-zones"],
        &["the terms of disaster-zones may restrict redistribution"],
    );
    sandbox.accept_holds();
    assert_eq!(
        sandbox.export_table("large-fills", "class number"),
        json!([["unclassified", "2"], ["valley", "1"]])
    );
    assert_eq!(
        sandbox.export_table("disaster-zones", "class designated_by name"),
        json!([["river", "municipality", "第1地区"], ["steep_slope", "municipality", "第2地区"]])
    );
    sandbox.run_ok(&["audit"]);

    ingest_boundary(&sandbox);
    for (x, layer, expected) in [
        (50.0, "large-fills", json!(["found", ["valley"]])),
        (300.0, "large-fills", json!(["outside", []])),
        (150.0, "disaster-zones", json!(["found", ["steep_slope"]])),
        (300.0, "disaster-zones", json!(["not_covered", []])),
    ] {
        assert_eq!(summarize_finding(&sandbox, x, ["hazards", layer, "/class"]), expected);
    }

    let other = Sandbox::new();
    other.write_all([zones]);
    other.assert_partial_failure(&["ingest", "A48-21_11_GML.zip"], &["forbid commercial use"]);
}

#[test]
fn past_floods_are_listed_newest_first_and_no_record_is_no_all_clear() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    // The three meshes are in three tiles: one with features, an empty one, and one with status 404.
    let args = ["gather", "54390400", "54390500", "54390700", "--source", "flood-history"];
    sandbox.assert_failure(&args, &["needs the setting reinfolib_key"]);
    mirror.configure(&sandbox, "reinfolib_key = 'secret-key'");
    mirror.put("/XIT002", r#"{"data":[]}"#);
    let disasters =
        [("11", "19470900"), ("13", "19590926"), ("11", "00000000"), ("21", "19820000")]
            .map(|(code, date)| (build_rectangle(0.0, 100.0, 100.0, 100.0), code, date));
    mirror.put("z=11&x=1817&y=804", gzip(build_disaster_history_response(&disasters)));
    mirror.put("z=11&x=1818&y=804", build_disaster_history_response(&[]));
    sandbox.run_ok(&[&args[..], &["--check"]].concat());
    assert!(sandbox.run_ok(&args).contains("disastertype_code is 21: 1"));
    let requests = mirror.take_requests("/XST001?");
    for status in [200, 404] {
        assert!(requests.iter().any(|request| request.status == status), "{requests:?}");
    }
    for request in requests {
        assert!(request.target.ends_with("&disastertype_code=11%2C12%2C13%2C14%2C38"));
        assert_eq!(request.headers["ocp-apim-subscription-key"], "secret-key");
    }
    sandbox.run_ok(&["audit"]);

    let query = ["hazards", "flood-history", "/values/date"];
    assert_eq!(
        summarize_finding(&sandbox, 50.0, query),
        json!(["found", ["1959-09-26", "1947-09", null]])
    );
    assert_eq!(summarize_finding(&sandbox, 300.0, query), json!(["not_covered", []]));
}
