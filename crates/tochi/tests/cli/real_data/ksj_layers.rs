//! The built-in layers on the real files of 国土数値情報 and 不動産情報ライブラリ in `../shared/data`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tochi_sources::RecipeCatalog;

use crate::layers::land_price_years::{format_geojson, format_history, get_price, read_site};
use crate::support::harness::{Sandbox, get_shared_path};

fn ingest_file(path: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let report = sandbox.run_ok(&["ingest", &get_shared_path(&format!("data/{path}"))]);
    assert!(!report.contains("history"), "{report}");
    sandbox
}

/// Returns the number of features of `layer` with each value of the text `field`.
fn count_by_field(sandbox: &Sandbox, layer: &str, field: &str) -> Value {
    let mut counts = BTreeMap::<String, usize>::new();
    for feature in sandbox.export_features(layer) {
        *counts.entry(feature["properties"][field].as_str().unwrap().into()).or_default() += 1;
    }
    json!(counts)
}

/// Returns the finding for `layer` that has a feature, in `section` of the report at `position`.
fn find_at(sandbox: &Sandbox, position: &str, section: &str, layer: &str) -> Value {
    let report = sandbox.run_json(&["at", position]);
    let mut findings = report[section].as_array().unwrap().iter();
    findings
        .find(|finding| finding["layer"] == layer && finding["status"] == "found")
        .unwrap()
        .clone()
}

#[test]
#[ignore = "needs ../shared/data"]
fn the_survey_of_tokyo_has_its_sites_and_prices_forest_by_the_square_metre() {
    let sandbox = ingest_file("ksj/L02-24_13_GML.zip");
    let rows = sandbox.export_table("land-price@2024", "use_code price_yen_m2");
    let rows = rows.as_array().unwrap();
    let is_forest = |row: &Value| row[0] == "020";
    let get_published_price = |row: &Value| {
        (row[1].as_f64().unwrap() * if is_forest(row) { 1000.0 } else { 1.0 }).round() as u64
    };
    assert_eq!((rows.len(), rows.iter().filter(|row| is_forest(row)).count()), (1288, 11));
    assert_eq!(rows.iter().map(get_published_price).sum::<u64>(), 1_507_144_300);
    let finding = find_at(&sandbox, "35.673418,139.767040", "land_prices", "land-price");
    assert_eq!(finding["features"][0]["values"]["price_yen_m2"].as_f64(), Some(42_100_000.0));
}

#[test]
#[ignore = "needs ../shared/data"]
fn the_csv_of_2022_has_its_sites_under_the_older_headings() {
    let sandbox = ingest_file("ksj/L01-2022P-2K_13.csv");
    assert_eq!(
        sandbox.count_and_sum_field("land-price@2022", "price_yen_m2"),
        (2602, 2_938_611_070)
    );
    let finding = find_at(&sandbox, "35.69014,139.744815", "land_prices", "land-price");
    let nearest = &finding["features"][0];
    let site = &nearest["values"];
    assert_eq!(
        json!([
            nearest["distance_m"],
            site["lot"],
            site["current_use"],
            site["use_zone"],
            site["change_percent"]
        ]),
        json!([0.0, "東京都\u{3000}千代田区三番町６番２５", "住宅,その他", "2住居", 2.5])
    );
    let history = &site["price_history"];
    assert_eq!(
        [&history["1995"], &history["2019"], &history["2022"]],
        [3_200_000, 3_050_000, 3_240_000]
    );
}

/// The table gives the order of the columns for these years only.
#[test]
#[ignore = "needs ../shared/data"]
fn the_land_price_columns_agree_with_the_table_of_attribute_names() {
    let table = std::fs::read_to_string(get_shared_path("data/ksj/attribute_names.csv")).unwrap();
    let sandbox = Sandbox::new();
    let recipes = RecipeCatalog::default();
    for (dataset, years) in [("L01", 2018..=2021), ("L02", 2017..=2020)] {
        let prefix = format!("{dataset},NA,");
        let names = table.lines().filter_map(|line| line.strip_prefix(&prefix)?.split(',').next());
        for year in years {
            // A cell that may have any text holds its attribute's name.
            let cells = names.clone().map(|name| match name {
                "年度" => year.to_string(),
                "地積" => "150".into(),
                "公示価格" | "調査価格" => get_price(year).to_string(),
                _ if name.ends_with("行政区域コード") => "11201".into(),
                _ => name.into(),
            });
            let prices = (1983..=year).map(|past| get_price(past).to_string());
            let row = (1..).map(|number| format!("{dataset}_{number:03}")).zip(cells.chain(prices));
            let name = format!("{dataset}-{}_11.geojson", year % 100);
            sandbox.write(&name, format_geojson(&[row.collect()]));
            let site = if dataset == "L01" { "標準地" } else { "基準地" };
            let fields = "use_code serial lot area_m2 current_use use_zone price_history";
            assert_eq!(
                read_site(&recipes, &sandbox.path(&name), fields).join(" "),
                format!(
                    "{site}コード_見出し番号 {site}コード_一連番号 住居表示 150 利用現況 用途区分 {}",
                    format_history(year)
                ),
                "{name}"
            );
        }
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn the_flood_mesh_of_nakatsu_has_the_expected_ranks() {
    let sandbox = ingest_file("ksj/A31-10-22_10_5031.geojson");
    assert_eq!(
        count_by_field(&sandbox, "flood", "class"),
        json!({ "depth_1": 13_087, "depth_2": 7010, "depth_3": 993, "depth_4": 83 })
    );
    let finding = find_at(&sandbox, "33.73558,131.0063268", "hazards", "flood");
    assert_eq!([&finding["kind"], &finding["features"][0]["class"]], ["planned", "depth_2"]);
}

#[test]
#[ignore = "needs ../shared/data"]
fn a_repeated_inland_flood_file_has_its_own_year_in_the_report_the_coverage_and_the_export() {
    let sandbox = ingest_file("ksj/A51-25_13_GML.zip");
    assert_eq!(
        count_by_field(&sandbox, "inland-flood", "class"),
        json!({ "from_0m": 107, "from_0_3m": 63, "from_0_5m": 18, "from_1m": 6 })
    );
    assert_eq!(sandbox.export_table("inland-flood", "edition"), json!(vec![[2024]; 194]));
    assert_eq!(sandbox.get_coverage("inland-flood"), json!([[null, "2024", ["13218"]]]));
    let finding = find_at(&sandbox, "35.7340238,139.3328826", "hazards", "inland-flood");
    assert_eq!(
        [&finding["features"][0]["class"], &finding["edition"], &finding["sources"][0]["edition"]],
        ["from_0m", "2024", "2024"]
    );
}

#[test]
#[ignore = "needs ../shared/data"]
fn the_zoning_tile_needs_no_edition() {
    let sandbox = ingest_file("transactions/XKT002.geojson");
    assert_eq!(
        count_by_field(&sandbox, "zoning", "class"),
        json!({ "commercial": 17, "residential_1": 2, "residential_2": 1 })
    );
    let rows = sandbox.export_table("zoning", "area_code coverage_percent floor_area_percent");
    assert!(rows.as_array().unwrap().contains(&json!(["13102", 80.0, 800.0])), "{rows}");
    sandbox.run_ok(&["audit"]);
}
