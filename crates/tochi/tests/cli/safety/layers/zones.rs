//! A site report returns the most severe zone in the newest data.

use serde_json::{Value, json};
use tochi_sample::ksj::{build_zip_archive, build_zone_shapefile};
use tochi_sample::reinfolib::{self, Sale};
use tochi_sample::{estat, pack};

use crate::layers::hazards::build_zone;
use crate::layers::sales::build_sale;
use crate::support::harness::{Sandbox, build_house, build_rectangle};

/// Returns the report of a house that spans 95 to 105 metres east.
fn get_report(sandbox: &Sandbox) -> Value {
    sandbox.ingest_plateau("2020", &[build_house(1, 95.0, 150.0)]);
    sandbox.run_json(&["at", "plateau:11999-bldg-1"])
}

fn list_min_depths(sandbox: &Sandbox, layer: &str) -> Value {
    let report = get_report(sandbox);
    let findings =
        report["hazards"].as_array().unwrap().iter().filter(|finding| finding["layer"] == layer);
    let features = findings.flat_map(|finding| finding["features"].as_array().unwrap());
    features.map(|feature| feature["values"]["depth_min_m"].clone()).collect()
}

fn ingest_zip(sandbox: &Sandbox, stem: &str, members: anyhow::Result<Vec<pack::File>>) {
    let file = build_zip_archive(stem, [members]).unwrap();
    sandbox.write_all([file.clone()]);
    sandbox.run_ok(&["ingest", &file.0]);
}

#[test]
fn the_deepest_zone_of_a_class_is_listed_first_regardless_of_overlap() {
    let sandbox = Sandbox::new();
    let rows = [
        build_zone(0.0, 103.0, &["11", "3m以上4m未満"]),
        build_zone(103.0, 100.0, &["11", "4m以上5m未満"]),
    ];
    ingest_zip(
        &sandbox,
        "A40-23_11_GML",
        build_zone_shapefile("A40-23_11", "A40_002 A40_003", rows),
    );
    assert_eq!(list_min_depths(&sandbox, "tsunami"), json!([4.0, 3.0]));
}

#[test]
fn files_of_one_year_do_not_clip_each_other() {
    let sandbox = Sandbox::new();
    for (stem, depth) in [("A40-16_11a", "5.0～10.0m"), ("A40-16_11b", "0.3m未満")] {
        sandbox.write_all(
            build_zone_shapefile(stem, "A40_002 A40_003", [build_zone(0.0, 200.0, &["11", depth])])
                .unwrap(),
        );
        sandbox.run_ok(&["ingest", &format!("{stem}.shp")]);
    }
    assert_eq!(list_min_depths(&sandbox, "tsunami"), json!([5.0, 0.0]));
    sandbox.run_ok(&["audit"]);
}

#[test]
fn an_older_mesh_file_does_not_supersede_a_newer_river_file() {
    let sandbox = Sandbox::new();
    let river = "A31a-20-25_10_8303040032_10";
    sandbox.write_all(
        build_zone_shapefile(
            river,
            "A31a_202 A31a_205",
            [build_zone(0.0, 200.0, &["架空川", "4"])],
        )
        .unwrap(),
    );
    sandbox.run_ok(&["ingest", &format!("{river}.shp")]);
    let mesh = build_zone_shapefile(
        "20_架空/A31b-20-22_10_5439",
        "A31b_201",
        [build_zone(500.0, 100.0, &["1"])],
    );
    ingest_zip(&sandbox, "A31b-22_10_5439_SHP", mesh);
    assert_eq!(list_min_depths(&sandbox, "flood"), json!([5.0]));
}

#[test]
fn sales_with_english_district_names_leave_coverage_unknown_and_replace_no_others() {
    let sandbox = Sandbox::new();
    let area = estat::Area {
        code: "11999001001".into(),
        city: "架空市".into(),
        name: "本町".into(),
        boundary: build_rectangle(0.0, 0.0, 400.0, 400.0),
    };
    sandbox.write_all(estat::build_shapefile("r2ka11999", &[area]).unwrap());
    sandbox.run_ok(&["ingest", "r2ka11999.shp"]);
    let ingest_sales = |name: &str, sales: &[Sale]| {
        sandbox.write(name, reinfolib::build_sales_csv(sales));
        sandbox.run_ok(&["ingest", name]);
        get_report(&sandbox)["transactions"]["status"].take()
    };
    let english = [build_sale("Honcho", 2024, 10), build_sale("Honcho", 2024, 20)];
    assert_eq!(ingest_sales("english.csv", &english), "coverage_unknown");
    assert_eq!(ingest_sales("japanese.csv", &[build_sale("本町", 2024, 10)]), "found");
}

#[test]
fn a_new_land_price_site_shows_no_change() {
    let sandbox = Sandbox::new();
    let [lon, lat] = build_rectangle(100.0, 100.0, 1.0, 1.0)[0];
    let ingest_site = |prices: [u32; 2]| {
        let values = [
            (1, json!("11999")),
            (2, json!("000")),
            (3, json!("001")),
            (7, json!(2024)),
            (8, json!(prices[1])),
            (9, json!(0.0)),
            (102, json!(prices[0])),
            (103, json!(prices[1])),
        ];
        let columns =
            (1..104).map(|number| (number, if number < 62 { json!("_") } else { json!(0) }));
        let properties: serde_json::Map<_, _> = columns
            .chain(values)
            .map(|(number, value)| (format!("L01_{number:03}"), value))
            .collect();
        let site = json!({ "type": "Feature", "properties": properties, "geometry": { "type": "Point", "coordinates": [lon, lat] } });
        sandbox.write(
            "L01-24_11.geojson",
            json!({ "type": "FeatureCollection", "features": [site] }).to_string(),
        );
        sandbox.run_ok(&["ingest", "L01-24_11.geojson"]);
        sandbox.run_ok(&["at", &format!("{lat},{lon}")])
    };
    assert!(ingest_site([50_000, 50_000]).contains("+0%"));
    assert!(!ingest_site([0, 50_000]).contains("+0%"));
}
