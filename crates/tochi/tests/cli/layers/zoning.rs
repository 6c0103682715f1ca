//! The `zoning` layer: use zones and fire zones.

use serde_json::json;
use tochi_sample::ksj::{self, OPEN_TERMS, build_zip_archive, build_zone_shapefile};
use tochi_sample::pack::File;

use crate::layers::hazards::build_zone;
use crate::support::harness::Sandbox;
use crate::support::mirror::Mirror;

/// Builds an A29 download with one Shapefile per municipality and one for the whole prefecture.
fn build_a29_zip(prefecture: &str, cities: &[&str]) -> File {
    let build_member = |code: &str, cities: &[&str]| {
        let rows = cities
            .iter()
            .map(|city| build_zone(0.0, 100.0, &[city, "8", "近隣商業地域", "80", "9999"]));
        build_zone_shapefile(
            &format!("A29-19_{code}"),
            "A29_001 A29_004 A29_005 A29_006 A29_007",
            rows,
        )
    };
    let members = cities
        .iter()
        .map(|city| build_member(city, &[city]))
        .chain([build_member(&format!("{prefecture}000"), cities)]);
    build_zip_archive(&format!("A29-19_{prefecture}_GML"), members).unwrap()
}

#[test]
fn a55_takes_precedence_and_a29_fills_gaps_without_duplicates() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    let use_zones = ["", "廃止"].map(|validity| {
        build_zone(0.0, 100.0, &["11100", "8", "田園住居地域", "50.0", "100.0", validity])
    });
    let members = [
        build_zone_shapefile(
            "A55-24_11100_SHP/11100_youto",
            "Citycode YoutoCode YoutoName BCR FAR ValidType",
            use_zones,
        ),
        build_zone_shapefile(
            "A55-24_11100_SHP/11100_bouka",
            "Citycode AreaType",
            [build_zone(0.0, 50.0, &["11100", "準防火地域"])],
        ),
        build_zone_shapefile(
            "A55-24_11100_SHP/11100_kouen",
            "Citycode",
            [build_zone(0.0, 10.0, &["11100"])],
        ),
    ];
    let a55_zip = build_zip_archive("A55-24_11000_SHP", members).unwrap();
    mirror.put_layer(
        "A29-2019",
        "2019年度（令和元年度）：オープンデータ（一部制限）",
        &[
            (2019, &build_a29_zip("11", &["11101", "11201"])),
            (2019, &build_a29_zip("12", &["12202"])),
        ],
    );
    mirror.put_layer("A55-2024", OPEN_TERMS, &[(2024, &a55_zip)]);
    let [page, script] =
        ksj::build_scripted_page(2024, &[&a55_zip, &("A55-24_11100_SHP.zip".into(), Vec::new())]);
    mirror.put("/KsjTmplt-A55-2024.html", page);
    mirror.put("/ksj/js/tokei_data2024.js", script);

    assert!(
        sandbox
            .run_ok(&["gather", "11", "--source", "zoning"])
            .contains("features left out: ValidType is 廃止: 1")
    );
    assert!(mirror.take_requests("A29").is_empty());
    sandbox.assert_partial_failure(
        &["gather", "11", "12", "--source", "zoning"],
        &["A29-19_12_GML.zip", "一部制限"],
    );
    sandbox.accept_holds();
    assert!(
        sandbox
            .run_ok(&["gather", "11", "--source", "zoning", "--edition", "2019"])
            .contains("another dataset covers their extent: 1 (use/11101)")
    );
    let expected = json!([
        ["11100", "fire", "quasi_fire", null, null, 2024],
        ["11100", "use", "rural_residential", 50.0, 100.0, 2024],
        ["11201", "use", "neighbourhood_commercial", 80.0, null, 2019],
        ["12202", "use", "neighbourhood_commercial", 80.0, null, 2019],
    ]);
    let fields = "area_code kind class coverage_percent floor_area_percent edition";
    assert_eq!(sandbox.export_table("zoning", fields), expected);
    assert_eq!(
        sandbox.get_coverage("zoning"),
        json!([
            ["fire", "2024", ["11100"]],
            ["use", "2019", ["11201", "12202"]],
            ["use", "2024", ["11100"]]
        ])
    );
    sandbox.run_ok(&["audit"]);

    let other = Sandbox::new();
    other.write_all([
        build_a29_zip("11", &["11101", "11201"]),
        build_a29_zip("12", &["12202"]),
        a55_zip,
    ]);
    other.assert_partial_failure(
        &["ingest", "A29-19_11_GML.zip", "A29-19_12_GML.zip"],
        &["some forbid redistribution"],
    );
    other.accept_holds();
    other.run_ok(&["ingest", "A55-24_11000_SHP.zip"]);
    assert_eq!(other.export_table("zoning", fields), expected);
}
