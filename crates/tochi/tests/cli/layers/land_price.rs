//! The `land-price` layer: official land prices and prefectural surveys.

use serde_json::{Value, json};
use tochi_sample::ksj;

use crate::support::harness::{Sandbox, get_shared_path, run_tool};
use crate::support::mirror::Mirror;

#[test]
#[ignore = "needs ../shared/data"]
fn each_real_year_has_the_expected_totals_and_history_and_matches_gdal() {
    let sandbox = Sandbox::new();
    for (year, count, sum) in [
        (2021, 687, 23_977_320),
        (2022, 687, 24_993_470),
        (2023, 687, 25_184_350),
        (2024, 687, 25_622_590),
        (2026, 676, 26_926_680),
    ] {
        let stem = format!("L01-{}_08", year % 100);
        let file = get_shared_path(&format!("data/ksj/{stem}_GML.zip"));
        sandbox.run_ok(&["ingest", &file]);
        let features = sandbox.export_features(&format!("land-price@{year}"));
        let iter_sites = || features.iter().map(|feature| &feature["properties"]);
        assert_eq!(
            (features.len(), iter_sites().map(|site| site["price_yen_m2"].as_u64().unwrap()).sum()),
            (count, sum)
        );
        assert!(
            iter_sites()
                .all(|site| site["price_history"][year.to_string()] == site["price_yen_m2"]),
            "{year}"
        );
        let site =
            iter_sites().find(|site| site["lot"] == "茨城県\u{3000}水戸市東赤塚２１８３番５");
        if year < 2024 {
            let site = site.unwrap();
            assert_eq!(
                json!([
                    site["price_history"]["1983"],
                    site["area_m2"],
                    site["current_use"],
                    site["use_zone"],
                    site["municipality_code"],
                    site["class"]
                ]),
                json!([63000, 274, "空地", "2中専", "08201", "under_50k"])
            );
        }

        let directory = if year == 2022 { String::new() } else { format!("{stem}_GML/") };
        let gdal_output = run_tool(
            "ogr2ogr",
            &[
                "-f",
                "GeoJSON",
                "/vsistdout/",
                "-select",
                "L01_002",
                &format!("/vsizip/{file}/{directory}{stem}.shp"),
            ],
            &sandbox,
        );
        let gdal_output: Value = serde_json::from_str(&gdal_output).unwrap();
        let get_position = |feature: &Value| {
            [0, 1].map(|axis| feature["geometry"]["coordinates"][axis].as_f64().unwrap())
        };
        for [lon, lat] in gdal_output["features"].as_array().unwrap().iter().map(get_position) {
            assert!(
                features.iter().map(get_position).any(|[x, y]| (x - lon).hypot(y - lat) < 5e-7),
                "{year}: {lon} {lat}"
            );
        }
    }
    sandbox.run_ok(&["audit"]);
}

#[test]
fn land_prices_are_downloaded_per_prefecture_and_unknown_columns_are_held() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    mirror.configure(&sandbox, "");
    let build_price_zip = |year, code| {
        ksj::build_land_prices(
            year,
            &[(code, [139.5, 35.8], 50_000), (code, [139.6, 35.8], 49_999)],
        )
        .unwrap()
    };
    let nationwide_file = ("L01-25_GML.zip".to_owned(), b"never asked for".to_vec());
    mirror.put_layer(
        "L01-2025",
        ksj::OPEN_TERMS,
        &[
            (2024, &build_price_zip(2024, "11201")),
            (2025, &nationwide_file),
            (2025, &build_price_zip(2025, "11201")),
            (2025, &build_price_zip(2025, "13101")),
        ],
    );
    let build_survey_site = |(code, price, lon): (&str, u32, f64)| {
        let values = [
            (1, json!(code)),
            (5, json!(2025)),
            (6, json!(price)),
            (20, json!("11201")),
            (97, json!(price)),
        ];
        let columns = (1..=97)
            .map(|number| (number, json!(if number < 55 { "_" } else { "0" })))
            .chain(values);
        let properties: serde_json::Map<_, _> =
            columns.map(|(number, value)| (format!("L02_{number:03}"), value)).collect();
        json!({ "type": "Feature", "properties": properties, "geometry": { "type": "Point", "coordinates": [lon, 35.8] } })
    };
    let survey = json!({ "type": "FeatureCollection", "features": ([("000", 400_000, 139.1), ("020", 53_500, 139.2)].map(build_survey_site)) });
    let survey = ksj::build_zip_archive(
        "L02-25_11_GML",
        [Ok(vec![("L02-25_11.geojson".into(), survey.to_string().into_bytes())])],
    )
    .unwrap();
    mirror.put_layer("L02-2025", ksj::OPEN_TERMS, &[(2025, &survey)]);
    sandbox.run_ok(&["gather", "11", "--source", "land-price"]);
    let build_history = |price| json!({ "2023": price, "2024": price, "2025": price });
    assert_eq!(
        sandbox.export_table("land-price", "kind class price_yen_m2 price_history use_zone"),
        json!([
            ["official", "under_100k", 50000, build_history(50000), null],
            ["official", "under_50k", 49999, build_history(49999), null],
            ["survey", "under_1m", 400_000.0, { "2025": 400_000 }, null],
            ["survey", "under_20k", 53.5, { "2025": 53.5 }, null],
        ])
    );
    let tile_json = sandbox.start_server("serve").get_text("/tiles/land-price");
    assert!(
        tile_json.contains("price_yen_m2") && !tile_json.contains("price_history"),
        "{tile_json}"
    );
    sandbox.run_ok(&["audit"]);

    sandbox.write_all([build_price_zip(1982, "11201"), build_price_zip(2026, "11201")]);
    sandbox.assert_partial_failure(&["ingest", "L01-82_11_GML.zip"], &["no columns for 1982"]);
    sandbox.assert_partial_failure(
        &["ingest", "L01-26_11_GML.zip", "--edition", "2025"],
        &["year is \"2026\", expected the edition 2025"],
    );
}

#[test]
#[ignore = "needs ../shared/data"]
fn the_real_table_in_arc_seconds_is_converted_to_degrees() {
    let sandbox = Sandbox::new();
    sandbox.run_ok(&[
        "ingest",
        &get_shared_path("data/ksj/L01-2024P-2K_26.csv"),
        &get_shared_path("data/ksj/L01-24_08_GML.zip"),
    ]);
    let mut sites = sandbox.export_features("land-price@2024");
    sites.retain(|site| site["properties"]["area_code"].as_str().unwrap().starts_with("26"));
    let site = sites
        .iter()
        .find(|site| site["properties"]["lot"].as_str().unwrap().ends_with("紫野石龍町２９番７"))
        .unwrap();
    assert_eq!(
        site["geometry"]["coordinates"],
        json!([488_702.556 / 3600.0, 126_157.277 / 3600.0])
    );
    let site = &site["properties"];
    assert_eq!(
        json!([
            sites.len(),
            site["price_yen_m2"],
            site["price_history"]["1995"],
            site["price_history"]["1994"]
        ]),
        json!([632, 325_000, 430_000, null])
    );
    sandbox.run_ok(&["audit"]);
}
