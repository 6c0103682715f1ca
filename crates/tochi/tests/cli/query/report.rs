//! The site report of `tochi at` and `/api/at`.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tochi_geo::Point;
use tochi_sample::citygml::Building;
use tochi_sample::ksj::{self, build_zip_archive, build_zone_shapefile};
use tochi_sample::reinfolib::{self, Sale};
use tochi_sample::{abr, borings};

use crate::layers::hazards::build_zone;
use crate::support::engine::on_both_engines;
use crate::support::harness::{
    Sandbox, build_house, build_rectangle, get_shared_path, parse_polygons,
};

on_both_engines! {
    hazards_are_evaluated_over_the_footprint_and_missing_data_statuses_are_distinct,
}

/// Converts metres from the origin of [`build_rectangle`] to longitude and latitude.
pub fn to_lon_lat(x: f64, y: f64) -> [f64; 2] {
    build_rectangle(x, y, 1.0, 1.0)[0]
}

pub fn get_report(sandbox: &Sandbox, [lon, lat]: [f64; 2]) -> Value {
    sandbox.run_json(&["at", &format!("{lat},{lon}")])
}

/// Returns the finding of `layer` and `kind` in the array `findings`.
pub fn find_finding<'a>(findings: &'a Value, layer: &str, kind: impl Into<Value>) -> &'a Value {
    let kind = kind.into();
    let mut candidates = findings.as_array().unwrap().iter();
    let finding = candidates.find(|finding| finding["layer"] == layer && finding["kind"] == kind);
    finding.unwrap_or_else(|| panic!("no finding of {layer} and {kind} is in {findings}"))
}

/// Returns the values at `pointers` for each element of the array `list`.
pub fn select_fields(list: &Value, pointers: &[&str]) -> Value {
    let select = |item: &Value| -> Value {
        pointers.iter().map(|pointer| item.pointer(pointer).unwrap().clone()).collect()
    };
    list.as_array().unwrap().iter().map(select).collect()
}

fn find_hazard<'a>(report: &'a Value, layer: &str) -> &'a Value {
    report["hazards"].as_array().unwrap().iter().find(|hazard| hazard["layer"] == layer).unwrap()
}

/// Ingests 本町一丁目 with the house numbers 1-1 to 1-4, of which 1-3 lies in no building, and flood
/// zones. Zones of two depths each cover a part of the first building.
pub fn ingest_street(sandbox: &Sandbox) {
    let with_name = |name: &str, building| Building {
        name: Some(name.into()),
        height_m: Some(9.0),
        ..building
    };
    let buildings = [
        with_name("甲ビル", build_house(1, 96.0, 150.0)),
        with_name("=乙ビル", build_house(2, 400.0, 150.0)),
        with_name("丙荘", build_house(3, 500.0, 150.0)),
        with_name("丙荘", build_house(4, 600.0, 150.0)),
    ];
    sandbox.write("in/city.gml", tochi_sample::citygml::build_document(&buildings));
    let build_town = |code: &str, city: &str, houses| abr::Town {
        code: code.into(),
        city: ["", city, ""].map(Into::into),
        id: 1001,
        parts: ["本町", "1丁目", ""].map(Into::into),
        point: Some(to_lon_lat(100.0, 155.0)),
        houses,
        ..abr::Town::default()
    };
    let houses = [101.0, 405.0, 20.0, 505.0]
        .into_iter()
        .zip(1..)
        .map(|(x, number)| ([1, number], to_lon_lat(x, 155.0)))
        .collect();
    let tables = abr::build_tables(&[
        build_town("11999", "架空市", houses),
        build_town("11998", "隣市", vec![([1, 1], to_lon_lat(9000.0, 0.0))]),
    ]);
    let flood = [build_zone_shapefile(
        "A31b-20-24_10_5439",
        "A31b_201",
        [build_zone(0.0, 100.0, &["1"]), build_zone(104.0, 50.0, &["3"])],
    )];
    let inland = [build_zone_shapefile(
        "A51-24_11201",
        "A51_003 A51_004 A51_005",
        [build_zone(5000.0, 100.0, &["川越市", "11201", "0.3m未満"])],
    )];
    let small_rivers = [build_zone_shapefile(
        "A31b-20-24_20_5439",
        "A31b_201",
        [build_zone(7000.0, 100.0, &["1"])],
    )];
    let layers = [
        build_zip_archive("A31b-24_10_5439_SHP", flood),
        build_zip_archive("A31b-24_20_5439_SHP", small_rivers),
        build_zip_archive("A51-24_11_GML", inland),
    ]
    .map(Result::unwrap);
    sandbox.write_all(
        tables.into_iter().chain(layers).map(|(name, bytes)| (format!("in/{name}"), bytes)),
    );
    sandbox.run_ok(&["ingest", "in/city.gml", "--edition", "2020"]);
    std::fs::remove_file(sandbox.path("in/city.gml")).unwrap();
    sandbox.run_ok(&["ingest", "in"]);
}

fn hazards_are_evaluated_over_the_footprint_and_missing_data_statuses_are_distinct(
    sandbox: &Sandbox,
) {
    ingest_street(sandbox);
    // The point itself is between the two zones.
    let report = get_report(sandbox, to_lon_lat(102.0, 155.0));
    let flood = find_hazard(&report, "flood");
    let shares: Vec<_> = flood["features"]
        .as_array()
        .unwrap()
        .iter()
        .map(|feature| {
            (
                feature["class"].as_str().unwrap(),
                (feature["share"].as_f64().unwrap() * 100.0).round() as u8,
            )
        })
        .collect();
    assert_eq!(
        (&flood["kind"], shares),
        (&json!("largest"), vec![("depth_3", 20), ("depth_1", 40)])
    );
    let payload = hex::encode(Sha256::digest(sandbox.read("in/A31b-24_10_5439_SHP.zip")));
    assert_eq!(
        json!([flood["edition"], flood["features"][0]["payloads"], flood["sources"][0]["payload"]]),
        json!(["2024", [payload], payload])
    );
    assert!(
        flood["caveat"].as_str().unwrap().contains("Tributaries")
            && report["not_assessed"][0] == "earthquake shaking"
    );
    assert_eq!(sandbox.run_json(&["at", "架空市本町１－１－１"])["hazards"], report["hazards"]);
    assert_eq!(sandbox.show_building("plateau:11999-bldg-1")["site"]["hazards"], report["hazards"]);
    assert_eq!(
        sandbox.run_json(&["show", "plateau:11999-bldg-1", "--as-of", "2021"])["site"],
        Value::Null
    );

    let get_statuses = |report: &Value| {
        ["flood", "inland-flood", "tsunami"]
            .map(|layer| find_hazard(report, layer)["status"].clone())
    };
    assert_eq!(
        get_statuses(&get_report(sandbox, to_lon_lat(405.0, 155.0))),
        ["outside", "not_covered", "not_loaded"]
    );
    // This point is south of the mesh, and has no municipality until boundaries are ingested.
    assert_eq!(
        get_statuses(&get_report(sandbox, to_lon_lat(0.0, -500.0))),
        ["not_covered", "coverage_unknown", "not_loaded"]
    );
    sandbox.write_all([ksj::build_boundaries(
        2024,
        &[("11201", build_rectangle(-900.0, -900.0, 1800.0, 800.0))],
    )
    .unwrap()]);
    sandbox.run_ok(&["ingest", "N03-20240101_11_GML.zip"]);
    assert_eq!(
        get_statuses(&get_report(sandbox, to_lon_lat(0.0, -500.0))),
        ["not_covered", "outside", "not_loaded"]
    );

    let text = sandbox.run_ok(&["at", "架空市本町1-1-2"]);
    assert!(
        [
            "Outside every zone",
            "Not covered by this dataset",
            "are not loaded: Storm surge; Tsunami"
        ]
        .iter()
        .all(|expected| text.contains(expected)),
        "{text}"
    );
    sandbox.assert_failure(&["at", "架空市本町一丁目"], &["only to the town"]);
    sandbox.assert_failure(&["at", "本町1-1-1"], &["架空市本町", "隣市本町"]);
    sandbox.assert_failure(&["at", "48.85,2.35"], &["in Japan"]);

    let server = sandbox.start_server("serve");
    let [lon, lat] = to_lon_lat(102.0, 155.0);
    assert_eq!(server.get_json(&format!("/api/at?lat={lat}&lon={lon}")), report);
    assert!(server.get_text(&format!("/at?lat={lat}&lon={lon}&lang=ja")).contains("3～5m"));
}

#[test]
fn nearest_features_have_distances_and_sales_are_grouped_by_district_and_year() {
    let sandbox = Sandbox::new();
    ingest_street(&sandbox);
    let sites = [(700.0, 300_000), (-199.0, 100_000), (2101.0, 50_000), (3101.0, 1000)]
        .map(|(x, yen)| ("11999", to_lon_lat(x, 155.0), yen));
    let mut rng = fastrand::Rng::with_seed(1);
    let mut build_sale = |district, year, price| Sale {
        kind: reinfolib::TYPES[1],
        category: reinfolib::CATEGORIES[0],
        price,
        ..Sale::random("11999", district, (year, 1), 1000, &mut rng)
    };
    let sales = [
        build_sale("本町", 2022, 10_000_000),
        build_sale("本町", 2022, 30_000_000),
        build_sale("本町", 2023, 5_000_000),
        build_sale("東町", 2023, 99_000_000),
    ];
    let files = [
        ksj::build_land_prices(2024, &sites).unwrap(),
        ("BED0001.XML".into(), borings::build_log("No.1", to_lon_lat(101.0, 555.0), 12)),
        ("Sales_20221_20231.csv".into(), reinfolib::build_sales_csv(&sales)),
    ];
    sandbox.write_all(files.map(|(name, bytes)| (format!("more/{name}"), bytes)));
    sandbox.run_ok(&["ingest", "more"]);

    let report = sandbox.run_json(&["at", "甲ビル"]);
    assert_eq!(
        select_fields(
            &report["land_prices"][0]["features"],
            &["/distance_m", "/values/price_yen_m2"]
        ),
        json!([[300.0, 100_000], [599.0, 300_000], [2000.0, 50_000]])
    );
    assert_eq!(
        select_fields(&report["borings"]["features"], &["/distance_m", "/values/name"]),
        json!([[400.0, "No.1"]])
    );
    let transactions = &report["transactions"];
    assert_eq!(
        select_fields(&transactions["years"], &["/kind", "/year", "/sales", "/median_price_yen"]),
        json!([["land", 2022, 2, 20_000_000], ["land", 2023, 1, 5_000_000]])
    );
    assert_eq!(
        (&transactions["district"], &transactions["sources"][0]["name"]),
        (&json!("本町"), &json!("Sales_20221_20231.csv"))
    );
    sandbox.run_ok(&["layer", "prune"]);
    assert_eq!(sandbox.run_json(&["at", "甲ビル"]), report);
}

#[test]
fn a_report_agrees_with_the_exported_layers_at_any_point() {
    let sandbox = Sandbox::new();
    sandbox.run_ok(&["demo", "--no-serve", "--data", "tochi-data"]);
    assert_report_matches_export(
        &sandbox,
        &["tsunami", "landslide", "zoning", "cadastre", "population", "landuse@1976"],
    );
}

#[test]
#[ignore = "needs the real files"]
fn a_report_agrees_with_real_exported_layers() {
    let sandbox = Sandbox::new();
    sandbox.run(&["ingest", &get_shared_path("data/ksj/A31-20-21_8303040032.geojson")]);
    sandbox.run(&["ingest", &get_shared_path("data/cadastre/14103-0200.zip")]);
    assert_report_matches_export(&sandbox, &["flood", "cadastre"]);
}

/// Asserts that reports at seeded random points list the classes of exactly those exported
/// features that contain the point, according to the `geo` crate.
fn assert_report_matches_export(sandbox: &Sandbox, layers: &[&str]) {
    use geo::{BoundingRect, Contains};
    let server = sandbox.start_server_with_env("serve", &[("TOCHI_RATE_LIMIT", "0")]);
    let mut rng = fastrand::Rng::with_seed(7);
    for &name in layers {
        let features: Vec<_> = sandbox
            .export_features(name)
            .iter()
            .map(|feature| {
                (parse_polygons(&feature["geometry"]), feature["properties"]["class"].to_string())
            })
            .collect();
        let (layer, edition) = name.split_once('@').unwrap_or((name, ""));
        let mut hit_count = 0;
        for _ in 0..40 {
            let bounds = features[rng.usize(..features.len())].0.bounding_rect().unwrap();
            let point = Point::from_degrees(
                bounds.min().x + bounds.width() * rng.f64(),
                bounds.min().y + bounds.height() * rng.f64(),
            )
            .unwrap();
            let report =
                server.get_json(&format!("/api/at?lat={}&lon={}", point.lat(), point.lon()));
            if !report["building"].is_null() {
                continue;
            }
            let findings = report.as_object().unwrap().values().flat_map(|value| {
                value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
            });
            let layer_findings = findings.filter(|finding| {
                finding["layer"] == layer && (edition.is_empty() || finding["edition"] == edition)
            });
            let reported: std::collections::BTreeSet<_> = layer_findings
                .flat_map(|finding| finding["features"].as_array().unwrap())
                .map(|feature| feature["class"].to_string())
                .collect();
            let expected = features
                .iter()
                .filter(|(shape, _)| shape.contains(&geo::Point::new(point.lon(), point.lat())))
                .map(|(_, class)| class.clone())
                .collect();
            assert_eq!(reported, expected, "{name} at {point:?}");
            hit_count += usize::from(!reported.is_empty());
        }
        assert!(hit_count > 3, "{name}");
    }
}

#[test]
fn small_river_data_alone_does_not_establish_flood_coverage() {
    let sandbox = Sandbox::new();
    for (class, status) in [(20, "not_covered"), (10, "outside")] {
        sandbox.write_all(
            build_zone_shapefile(
                &format!("A31b-20-24_{class}_5439"),
                "A31b_201",
                [build_zone(0.0, 100.0, &["1"])],
            )
            .unwrap(),
        );
        sandbox.run_ok(&["ingest", &format!("A31b-20-24_{class}_5439.shp")]);
        assert_eq!(
            find_hazard(&get_report(&sandbox, to_lon_lat(500.0, 500.0)), "flood")["status"],
            status
        );
        assert_eq!(sandbox.get_coverage("flood").to_string().contains("5439"), class == 10);
    }
}
