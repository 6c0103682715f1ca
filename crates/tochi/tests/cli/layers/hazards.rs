//! The hazard layers: floods, tsunamis, storm surges, landslides and liquefaction.

use serde_json::{Value, json};
use tochi_geo::Cell;
use tochi_sample::ksj::{self, OPEN_TERMS, Zone, build_zip_archive, build_zone_shapefile};
use tochi_sample::pack::File;
use tochi_sample::reinfolib;
use tochi_sample::town::Town;
use tochi_sources::RecipeCatalog;
use tochi_sources::layers::fetch::Selection;
use tochi_sources::layers::fetch::ksj::DatasetPage;

use crate::support::engine::on_both_engines;
use crate::support::harness::{
    Sandbox, build_rectangle, get_shared_path, gzip, is_within_10_cm, run_tool,
};
use crate::support::mirror::Mirror;

on_both_engines! {
    partial_tsunami_files_merge_in_any_order_until_a_complete_file_replaces_them,
}

/// Builds a zone in mesh 5439 that starts at `x` and measures `width` by 100 metres.
pub fn build_zone(x: f64, width: f64, texts: &[&str]) -> Zone {
    (build_rectangle(x, 100.0, width, 100.0), texts.iter().map(|&text| text.into()).collect())
}

fn build_inland_flood_zip(year: u16, members: &[(u16, &str, &[&str])]) -> File {
    let build_member = |&(year, city, depths): &(u16, &str, &[&str])| {
        let rows = depths.iter().zip(0..).map(|(depth, index)| {
            build_zone(f64::from(index) * 50.0, 100.0, &["架空市", city, depth])
        });
        build_zone_shapefile(&format!("{city}\\A51-{year}_{city}"), "A51_003 A51_004 A51_005", rows)
    };
    build_zip_archive(&format!("A51-{year}_11_GML"), members.iter().map(build_member)).unwrap()
}

#[test]
fn inland_flood_depths_become_ranges_and_coverage_lists_municipalities() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    let kawagoe = (24, "11201", &["0.3m未満", "20m以上"][..]);
    let old = build_inland_flood_zip(24, &[kawagoe, (24, "11203", &["1m以上3m未満"])]);
    mirror.put_layer("A51-2024", OPEN_TERMS, &[(2024, &old)]);
    sandbox.run_ok(&["gather", "11", "--source", "inland-flood"]);
    assert_eq!(sandbox.get_coverage("inland-flood"), json!([[null, "2024", ["11201", "11203"]]]));

    // The next download repeats one municipality under its old file name, and omits the other.
    let new = build_inland_flood_zip(25, &[kawagoe, (25, "11202", &["0.3m以上0.5m未満"])]);
    mirror.put_layer("A51-2025", OPEN_TERMS, &[(2024, &old), (2025, &new)]);
    assert_eq!(sandbox.run_json(&["watch", "check"])["findings"].as_array().unwrap().len(), 1);
    sandbox.run_ok(&["watch", "approve", "1", "--by", "a test"]);
    assert_eq!(
        sandbox.export_table("inland-flood", "area_code depth_min_m depth_max_m class edition"),
        json!([
            ["11201", 0.0, 0.3, "from_0m", 2024],
            ["11201", 20.0, null, "from_20m", 2024],
            ["11202", 0.3, 0.5, "from_0_3m", 2025],
        ])
    );
    let coverage = json!([[null, "2024", ["11201"]], [null, "2025", ["11202"]]]);
    assert_eq!(sandbox.get_coverage("inland-flood"), coverage);
    let server = sandbox.start_server("serve");
    assert!(
        server.get_text("/").contains("Covers 11201, 11202. Elsewhere, blank ground has no data.")
    );
    for (area, edition) in [("11201", "2024"), ("11202", "2025"), ("11", "2025")] {
        let page = server.get_json(&format!("/api/areas/{area}"));
        assert_eq!(page["layers"][0]["edition"], edition, "{area}");
    }
    sandbox.run_ok(&["audit"]);

    sandbox.write_all([build_inland_flood_zip(26, &[kawagoe, (26, "11202", &["深い"])])]);
    sandbox.assert_partial_failure(
        &["ingest", "A51-26_11_GML.zip"],
        &["A51_005 has \"深い\", which is not a range in metres"],
    );
    assert_eq!(sandbox.get_coverage("inland-flood"), coverage);
}

#[test]
#[ignore = "needs GDAL"]
fn each_export_includes_the_caveat() {
    let sandbox = Sandbox::new();
    sandbox.write_all([build_inland_flood_zip(24, &[(24, "11201", &["0.3m未満"])])]);
    sandbox.run_ok(&["ingest", "A51-24_11_GML.zip"]);
    let caveat = "Few municipalities have this data";
    for extension in ["geojson", "fgb", "gpkg", "parquet", "pmtiles", "csv", "geojsonl"] {
        let name = format!("out.{extension}");
        sandbox.run_ok(&["export", "inland-flood", "-o", &name]);
        let metadata = match extension {
            "csv" | "geojsonl" => {
                String::from_utf8(sandbox.read(&format!("{name}.notice.txt"))).unwrap()
            }
            "parquet" => String::from_utf8_lossy(&sandbox.read(&name)).into_owned(),
            _ => run_tool("ogrinfo", &["-al", "-so", "-mdd", "all", &name], &sandbox),
        };
        assert!(metadata.contains(caveat), "{extension}: {metadata}");
    }
    assert!(sandbox.run(&["export", "inland-flood", "-o", "-"]).stderr.contains(caveat));
}

fn build_flood_mesh_zip(year: u16, rivers: u8, members: &[(u8, &[&str])]) -> File {
    let build_member = |&(kind, codes): &(u8, &[&str])| {
        build_zone_shapefile(
            &format!("{kind}_架空/A31b-{kind}-{year}_{rivers}_5439"),
            &format!("A31b_{}01", kind / 10),
            codes.iter().map(|code| build_zone(0.0, 100.0, &[code])),
        )
    };
    build_zip_archive(&format!("A31b-{year}_{rivers}_5439_SHP"), members.iter().map(build_member))
        .unwrap()
}

#[test]
fn flood_kinds_are_separate_and_mesh_files_take_precedence_over_river_files() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    let build_river_shapefile = |kind: u8| {
        build_zone_shapefile(
            &format!("A31a-{kind}-24_83_8303040001_10"),
            &format!("A31a_{0}02 A31a_{0}05", kind / 10),
            [build_zone(0.0, 100.0, &["架空川", "1"])],
        )
    };
    sandbox.write_all([build_zip_archive(
        "A31a-24_83_10_SHP",
        [build_river_shapefile(10), build_river_shapefile(20)],
    )
    .unwrap()]);
    sandbox.run_ok(&["ingest", "A31a-24_83_10_SHP.zip"]);
    assert_eq!(
        sandbox.get_coverage("flood"),
        json!([["largest", "2024", []], ["planned", "2024", []]])
    );

    let large_rivers = build_flood_mesh_zip(
        24,
        10,
        &[(20, &["2", "6"]), (30, &["3"]), (41, &["1"]), (42, &["2"])],
    );
    let small_rivers = build_flood_mesh_zip(24, 20, &[(20, &["1"]), (30, &[])]);
    let unused_file = ("A31b-24_10_5439_GML.zip".to_owned(), Vec::new());
    mirror.put_layer(
        "A31b-2024",
        OPEN_TERMS,
        &[
            (2023, &build_flood_mesh_zip(23, 10, &[(20, &["5"])])),
            (2024, &unused_file),
            (2024, &large_rivers),
            (2024, &small_rivers),
        ],
    );
    sandbox.run_ok(&["gather", "54390400", "--source", "flood"]);
    assert_eq!(
        sandbox
            .export_table("flood", "kind class depth_min_m depth_max_m hours_min hours_max river"),
        json!([
            ["collapse", "erosion", null, null, null, null, null],
            ["collapse", "flow", null, null, null, null, null],
            ["duration", "duration_3", null, null, 24.0, 72.0, null],
            ["largest", "depth_1", 0.0, 0.5, null, null, null],
            ["largest", "depth_2", 0.5, 3.0, null, null, null],
            ["largest", "depth_6", 20.0, null, null, null, null],
            ["planned", "depth_1", 0.0, 0.5, null, null, "架空川"],
        ])
    );
    assert_eq!(sandbox.get_coverage("flood")[2], json!(["largest", "2024", ["mesh 5439"]]));
    sandbox.run_ok(&["audit"]);

    let style = sandbox.start_server("serve").get_json("/style.json");
    let largest = style["layers"]
        .as_array()
        .unwrap()
        .iter()
        .find(|layer| layer["id"] == "flood/largest")
        .unwrap();
    let order = largest["layout"]["fill-sort-key"].as_array().unwrap();
    assert_eq!(
        json!([largest["filter"][2], order[2..4], order[12..14]]),
        json!([["==", "kind", "largest"], ["depth_1", 1], ["depth_6", 6]])
    );

    sandbox.write_all([
        build_flood_mesh_zip(25, 10, &[(20, &["7"])]),
        build_flood_mesh_zip(26, 10, &[(20, &["1"]), (50, &["1"])]),
    ]);
    sandbox.assert_partial_failure(
        &["ingest", "A31b-25_10_5439_SHP.zip"],
        &["\"7\" is not in the official list flood/depths"],
    );
    sandbox.assert_partial_failure(
        &["ingest", "A31b-26_10_5439_SHP.zip"],
        &["A31b-50-26_10_5439.shp", "unknown layout"],
    );
}

#[test]
#[ignore = "needs ../shared/data"]
fn the_real_river_file_has_the_expected_classes_and_matches_gdal() {
    let sandbox = Sandbox::new();
    let file = get_shared_path("data/ksj/A31-20-21_8303040032.geojson");
    sandbox.run_ok(&["ingest", &file]);
    assert_eq!(
        sandbox.export_table("flood", "kind code river edition"),
        json!(vec![json!(["largest", 1, "石神井川", 2021]); 75])
    );
    let gdal_collection: Value = serde_json::from_str(&run_tool(
        "ogr2ogr",
        &["-f", "GeoJSON", "-t_srs", "EPSG:4326", "/vsistdout/", &file],
        &sandbox,
    ))
    .unwrap();
    let exported_features = sandbox.export_features("flood");
    for feature in gdal_collection["features"].as_array().unwrap() {
        assert!(
            exported_features
                .iter()
                .any(|exported| is_within_10_cm(&exported["geometry"], &feature["geometry"])),
            "{feature}"
        );
    }
    sandbox.run_ok(&["audit"]);
}

fn build_tsunami_zip(year: u16, x: f64, depth: &str) -> File {
    let build_member = |directory| {
        build_zone_shapefile(
            &format!("{directory}/A40-{year}_11"),
            "A40_002 A40_003",
            [build_zone(x, 200.0, &["11", depth])],
        )
    };
    build_zip_archive(&format!("A40-{year}_11_GML"), ["Shift_JIS", "UTF-8"].map(build_member))
        .unwrap()
}

fn partial_tsunami_files_merge_in_any_order_until_a_complete_file_replaces_them(sandbox: &Sandbox) {
    let old = build_tsunami_zip(16, 0.0, "5.0～10.0m");
    let new = build_tsunami_zip(20, 150.0, "1.0～2.0m");
    let complete = build_tsunami_zip(23, 900.0, "0.3m未満");
    let mirror = Mirror::start_empty(sandbox);
    mirror.put_layer("A40-2024", OPEN_TERMS, &[(2016, &old), (2020, &new)]);
    sandbox.run_ok(&["gather", "11", "--source", "tsunami"]);
    let merged_rows = sandbox.export_table("tsunami", "edition depth_min_m m2");
    let areas = [0, 1].map(|row| (merged_rows[row][2].as_f64().unwrap() / 100.0).round());
    assert_eq!(
        json!([merged_rows.as_array().unwrap().len(), merged_rows[0][1], areas]),
        json!([2, 5.0, [150.0, 200.0]])
    );
    sandbox.run_ok(&["audit"]);

    let other = sandbox.create_sibling();
    other.write_all([old.clone(), new.clone(), complete.clone()]);
    other.run_ok(&["ingest", &new.0]);
    other.run_ok(&["ingest", &old.0]);
    assert_eq!(other.export_table("tsunami", "edition depth_min_m m2"), merged_rows);
    assert_eq!(other.run_ok(&["ingest", &old.0, &new.0]).matches("unchanged").count(), 2);
    other.run_ok(&["ingest", &complete.0]);
    assert_eq!(other.export_table("tsunami", "edition"), json!([[2023]]));
    other.run_ok(&["layer", "prune", "--keep", "0"]);
    other.run_ok(&["audit"]);
}

#[test]
fn terms_apply_per_prefecture_and_are_stored_per_partition() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    let build_landslide_zip = |year, code: &str, format| {
        let columns = "A33_001 A33_002 A33_003 A33_004 A33_005 A33_006 A33_007 A33_008";
        let rows = ["1", "2"].map(|class| {
            build_zone(0.0, 100.0, &["2", class, code, "1", "架空沢", "架空市", "2020-04-01", "0"])
        });
        build_zip_archive(
            &format!("A33-{year}_{code}_{format}"),
            [build_zone_shapefile(&format!("A33-{year}_{code}Polygon"), columns, rows)],
        )
        .unwrap()
    };
    let terms = "オープンデータ（CC_BY_4.0（一部制限）） ・オープンデータとしての利用可（商用利用可・再配信可） 埼玉県、東京都 ・条件付公開 京都府";
    let unused_file = ("A33-24_11_GML.zip".to_owned(), Vec::new());
    mirror.put_layer(
        "A33-2024",
        terms,
        &[
            (2024, &unused_file),
            (2024, &build_landslide_zip(24, "11", "SHP")),
            (2023, &build_landslide_zip(23, "26", "GML")),
        ],
    );
    sandbox.assert_partial_failure(
        &["gather", "japan", "--source", "landslide"],
        &["may restrict redistribution: 京都府"],
    );
    assert_eq!(
        sandbox.export_table("landslide", "area_code phenomenon class"),
        json!([["11000", "debris_flow", "special_warning"], ["11000", "debris_flow", "warning"]])
    );
    sandbox.accept_holds();
    let exported = sandbox.run_ok(&["export", "landslide", "-o", "out.gpkg"]);
    assert!(
        exported.contains("Terms of 26/polygon: 京都府") && !exported.contains("11/polygon"),
        "{exported}"
    );
    sandbox.run_ok(&["audit"]);
    mirror.put_code_lists();
    assert_eq!(sandbox.run_json(&["watch", "check"])["findings"], json!([]));

    sandbox.write_all([build_landslide_zip(24, "14", "SHP")]);
    sandbox.assert_partial_failure(&["ingest", "A33-24_14_SHP.zip"], &["conditions of its own"]);
}

#[test]
fn storm_surge_uses_the_newest_edition_of_each_prefecture() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    let build_storm_surge_zip = |year, code: &str| {
        build_zip_archive(
            &format!("A49-{year}_{code}_GML"),
            [build_zone_shapefile(
                &format!("A49-{year}_{code}"),
                "A49_002 A49_003",
                [build_zone(0.0, 100.0, &[code, "3m以上5m未満"])],
            )],
        )
        .unwrap()
    };
    mirror.put_layer(
        "A49-2024",
        ksj::OPEN_TERMS,
        &[
            (2020, &build_storm_surge_zip(20, "12")),
            (2021, &build_storm_surge_zip(21, "13")),
            (2024, &build_storm_surge_zip(24, "13")),
        ],
    );
    sandbox.run_ok(&["gather", "japan", "--source", "storm-surge"]);
    assert_eq!(
        sandbox.export_table("storm-surge", "area_code edition depth_max_m"),
        json!([["12000", 2020, 5.0], ["13000", 2024, 5.0]])
    );
    sandbox.run_ok(&["audit"]);
}

#[test]
#[ignore = "needs ../shared/data"]
fn real_pages_select_each_download_once_with_its_terms() {
    let select_downloads = |layer: &str, page: &str, years| {
        let recipe = &RecipeCatalog::default().get_by_name(layer).unwrap();
        let page = DatasetPage::parse(
            &std::fs::read_to_string(get_shared_path(&format!(
                "data/listings/KsjTmplt-{page}.html"
            )))
            .unwrap(),
        )
        .unwrap();
        page.select_downloads(
            recipe,
            recipe.downloads.last().unwrap(),
            &Selection { years, ..Selection::default() },
        )
        .unwrap()
    };
    let list_restricted_prefectures = |downloads: &[tochi_sources::DownloadSpec]| {
        let mut codes: Vec<_> = downloads
            .iter()
            .filter(|file| file.restriction.is_some())
            .map(|file| file.municipality.unwrap().prefecture_number())
            .collect();
        codes.dedup();
        codes
    };
    let tsunami = select_downloads("tsunami", "A40-2024", None);
    let landslide = select_downloads("landslide", "A33-2024", None);
    let flood = select_downloads("flood", "A31b-2024", None);
    let list_editions = |code| {
        tsunami
            .iter()
            .filter(|file| file.request.name.contains(code))
            .map(|file| file.edition.as_str())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        [list_editions("_01_"), list_editions("_14_"), list_editions("_32_")],
        [vec!["2023"], vec!["2016", "2020"], vec!["2024"]]
    );
    assert_eq!(
        [list_restricted_prefectures(&tsunami), list_restricted_prefectures(&landslide)],
        [vec![4, 12, 24, 26, 32, 42, 44], vec![14, 26, 30, 31, 34, 42]]
    );
    assert!(
        landslide.len() == 47
            && landslide.iter().all(|file| file.request.name.starts_with("A33-24")
                && file.request.name.ends_with("_SHP.zip"))
    );
    assert_eq!(
        flood.iter().filter(|file| file.request.name.starts_with("A31b-24")).count(),
        104 + 64
    );
    assert_eq!(select_downloads("inland-flood", "A51-2024", None).len(), 9);
    let terms = [2011, 2019].map(|year| {
        select_downloads("zoning", "A29-2019", Some(year..=year)).remove(0).restriction.unwrap()
    });
    assert!(
        terms[0].ends_with("非商用")
            && terms[1].contains("各市区町村")
            && !terms[1].contains("非商用"),
        "{terms:?}"
    );
}

#[test]
#[ignore = "needs ../shared/data"]
fn real_code_lists_match_the_built_in_lists() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    std::fs::create_dir(sandbox.path("town")).unwrap();
    Town::new(1, 400.0).unwrap().write_layers(&sandbox.path("town")).unwrap();
    sandbox.run_ok(&["ingest", "town"]);
    mirror.put_code_lists();
    let names = [
        "water_depth_code",
        "flood_duration_code",
        "hazardous_area_classification_code",
        "CodeOfPhenomenon",
        "CodeOfUnSpecification",
        "UseDistrictCd",
    ];
    for name in names {
        mirror.put(
            &format!("gml/codelist/{name}.html"),
            std::fs::read(get_shared_path(&format!("data/ksj/codelist/{name}.html"))).unwrap(),
        );
    }
    assert_eq!(sandbox.run_json(&["watch", "check"])["findings"], json!([]));
    assert_eq!(
        mirror
            .take_requests("/codelist/")
            .iter()
            .filter(|request| names.iter().any(|name| request.target.contains(name)))
            .count(),
        names.len()
    );
}

#[test]
fn liquefaction_cells_are_deduplicated_across_tiles() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    let gather_args = ["gather", "54390400", "--source", "liquefaction"];
    sandbox.assert_failure(&gather_args, &["needs the setting reinfolib_key"]);
    mirror.configure(&sandbox, "reinfolib_key = 'secret-key'");
    let build_cell = |code: &str, level| (Cell::from_census_code(code).unwrap().0, level);
    mirror.put(
        "/XKT025",
        gzip(reinfolib::build_liquefaction_response(&[
            build_cell("5439040011", 1),
            build_cell("5439040012", 6),
        ])),
    );
    mirror.put("x=7271&y=3216", reinfolib::build_liquefaction_response(&[]));
    sandbox.run_ok(&["gather", "54390400", "54390404", "54390409", "--source", "liquefaction"]);
    let requests = mirror.take_requests("/XKT025");
    assert!(
        requests.len() >= 3
            && requests
                .iter()
                .all(|request| request.headers["ocp-apim-subscription-key"] == "secret-key")
    );
    assert_eq!(
        sandbox.export_table("liquefaction", "mesh_code class m2"),
        json!([["5439040011", "very_likely", 65132], ["5439040012", "not_assessed", 65132]])
    );
    assert!(sandbox.run_json(&["audit"])["layers"][0]["samples"].as_u64() > Some(0));
    sandbox.run_ok(&gather_args);
    assert!(mirror.take_requests("/XKT025").is_empty());
}

#[test]
fn a_small_river_is_superseded_by_its_newer_edition_but_not_by_a_large_river_mesh() {
    let sandbox = Sandbox::new();
    for (stem, columns, code) in [
        ("A31-41-21_8303040001", "A31_402 A31_405", "1"),
        ("A31a-41-24_83_8303040001_20", "A31a_402 A31a_405", "3"),
    ] {
        sandbox.write_all(
            build_zone_shapefile(stem, columns, [build_zone(0.0, 100.0, &["架空川", code])])
                .unwrap(),
        );
        sandbox.run_ok(&["ingest", &format!("{stem}.shp")]);
    }
    let (name, bytes) = build_flood_mesh_zip(24, 10, &[(41, &["1"])]);
    sandbox.write(&name.replace(".zip", " (1).zip"), bytes);
    sandbox.run_ok(&["ingest", "A31b-24_10_5439_SHP (1).zip"]);
    assert_eq!(
        sandbox.export_table("flood", "class river"),
        json!([["flow", null], ["flow_and_erosion", "架空川"]])
    );
}

#[test]
fn an_extract_that_would_replace_a_prefectures_files_is_held() {
    let slope = ["1", "1", "11", "1", "斜面", "架空市", "2020-04-01", "0"];
    for (layer, stem, columns, texts) in [
        (
            "landslide",
            "A33-20_11Polygon",
            "A33_001 A33_002 A33_003 A33_004 A33_005 A33_006 A33_007 A33_008",
            &slope[..],
        ),
        ("tsunami", "A40-20_11", "A40_002 A40_003", &["11", "1.0～2.0m"]),
    ] {
        let sandbox = Sandbox::new();
        let build_rows =
            |count| (0..count).map(|index| build_zone(f64::from(index) * 20.0, 10.0, texts));
        sandbox.write_all(
            [
                build_zone_shapefile(stem, columns, build_rows(30)),
                build_zone_shapefile("town", columns, build_rows(2)),
            ]
            .into_iter()
            .flat_map(Result::unwrap),
        );
        sandbox.run_ok(&["ingest", &format!("{stem}.shp")]);
        sandbox.assert_partial_failure(
            &["ingest", "town.shp", "--as", layer, "--edition", "2024"],
            &["has 30 records in 11, and this has 2"],
        );
        assert_eq!(sandbox.export_features(layer).len(), 30);
    }
}
