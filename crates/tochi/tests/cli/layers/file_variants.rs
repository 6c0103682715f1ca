//! The less common names, codes and formats of the publishers' files for the built-in layers.

use serde_json::{Value, json};
use tochi_geo::{Cell, CellSize};
use tochi_sample::ksj::{self, OPEN_TERMS, build_zip_archive, build_zone_shapefile};
use tochi_sample::landuse;
use tochi_sample::pack::{self, File};

use crate::layers::hazards::build_zone;
use crate::layers::landuse::build_cell_block;
use crate::support::harness::{Sandbox, build_rectangle};
use crate::support::mirror::Mirror;

/// Formats a collection with one polygon for each of `features`, which is a ring and its properties.
fn format_geojson(features: impl IntoIterator<Item = (Vec<[f64; 2]>, Value)>) -> Vec<u8> {
    let to_feature = |(mut ring, properties): (Vec<[f64; 2]>, Value)| {
        ring.push(ring[0]);
        let geometry = json!({ "type": "Polygon", "coordinates": [ring] });
        json!({ "type": "Feature", "properties": properties, "geometry": geometry })
    };
    let features: Vec<_> = features.into_iter().map(to_feature).collect();
    json!({ "type": "FeatureCollection", "features": features }).to_string().into_bytes()
}

fn format_zone_geojson(properties: Value) -> Vec<u8> {
    format_geojson([(build_rectangle(0.0, 100.0, 100.0, 100.0), properties)])
}

#[test]
fn floods_of_2012_keep_their_own_depth_ranges_until_meshes_cover_them() {
    let sandbox = Sandbox::new();
    let codes = ["11", "12", "13", "14", "15", "21", "22", "23", "24", "25", "26", "27"];
    let rows = codes.map(|code| build_zone(0.0, 100.0, &[code]));
    let member = pack::build_shapefile("A31-12_11", None, &[("A31_001", 2)], rows);
    sandbox.write_all([build_zip_archive("A31-12_11_GML", [member]).unwrap()]);
    sandbox.run_ok(&["ingest", "A31-12_11_GML.zip"]);
    assert_eq!(
        sandbox.export_table("flood", "code depth_min_m depth_max_m class"),
        json!([
            [11, 0.0, 0.5, "depth_1"],
            [12, 0.5, 1.0, "depth_2"],
            [13, 1.0, 2.0, "depth_2"],
            [14, 2.0, 5.0, "depth_2_to_5m"],
            [15, 5.0, null, "depth_from_5m"],
            [21, 0.0, 0.5, "depth_1"],
            [22, 0.5, 1.0, "depth_2"],
            [23, 1.0, 2.0, "depth_2"],
            [24, 2.0, 3.0, "depth_2"],
            [25, 3.0, 4.0, "depth_3"],
            [26, 4.0, 5.0, "depth_3"],
            [27, 5.0, null, "depth_from_5m"],
        ])
    );
    assert_eq!(sandbox.get_coverage("flood"), json!([["planned", "2012", []]]));

    let stem = "A31b-10-24_10_5439";
    sandbox.write_all(
        build_zone_shapefile(stem, "A31b_101", [build_zone(0.0, 100.0, &["2"])]).unwrap(),
    );
    sandbox.run_ok(&["ingest", &format!("{stem}.shp")]);
    assert_eq!(sandbox.export_table("flood", "edition"), json!([[2024]]));
}

#[test]
fn rivers_of_2019_are_told_apart_by_their_numbers_and_names() {
    let sandbox = Sandbox::new();
    for (river, rank) in [("305-架空川", 2), ("305-仮川", 3), ("306-架空川", 4)] {
        let name = format!("in/A31-20-19_83-{river}.geojson");
        sandbox.write(&name, format_zone_geojson(json!({ "A31_201": rank })));
    }
    sandbox.run_ok(&["ingest", "in"]);
    assert_eq!(
        sandbox.export_table("flood", "kind code edition"),
        json!([["largest", 2, 2019], ["largest", 3, 2019], ["largest", 4, 2019]])
    );
}

#[test]
fn storm_surge_coasts_add_up_before_2023_under_either_download_name() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    let build_zip = |year, separator, x| {
        let rows = [build_zone(x, 100.0, &["28", "3m以上5m未満"])];
        let member = build_zone_shapefile(&format!("A49-{year}_28"), "A49_002 A49_003", rows);
        build_zip_archive(&format!("A49-{year}_28{separator}GML"), [member]).unwrap()
    };
    let files = [build_zip(20, '.', 0.0), build_zip(22, '_', 200.0), build_zip(24, '_', 400.0)];
    mirror.put_layer(
        "A49-2024",
        OPEN_TERMS,
        &[(2020, &files[0]), (2022, &files[1]), (2024, &files[2])],
    );
    sandbox.run_ok(&["gather", "28", "--source", "storm-surge", "--edition", "2020..2022"]);
    assert_eq!(sandbox.export_table("storm-surge", "edition"), json!([[2020], [2022]]));

    let renamed = build_zip(20, '_', 0.0);
    sandbox.write(&renamed.0, renamed.1);
    sandbox.run_ok(&["ingest", &renamed.0]);
    assert_eq!(sandbox.export_table("storm-surge", "edition"), json!([[2020], [2022]]));

    sandbox.run_ok(&["gather", "28", "--source", "storm-surge"]);
    assert_eq!(sandbox.export_table("storm-surge", "edition"), json!([[2024]]));
}

/// Builds the use zones of the municipality `city` in A55, with one zone of `code` and `name`.
fn build_use_zones(directory: &str, city: &str, [code, name]: [&str; 2]) -> Vec<File> {
    let rows = [build_zone(0.0, 100.0, &[city, code, name, "80", "400"])];
    let stem = format!("{directory}/{city}_youto");
    build_zone_shapefile(&stem, "Citycode YoutoCode YoutoName BCR FAR", rows).unwrap()
}

#[test]
fn each_a55_download_gives_its_year_whether_zipped_or_not() {
    let sandbox = Sandbox::new();
    let build_geojson = |directory: &str, city: &str| {
        let properties = json!({ "Citycode": city, "YoutoCode": 10, "YoutoName": "商業地域", "BCR": 80, "FAR": 400 });
        vec![(format!("{directory}/{city}_youto.geojson"), format_zone_geojson(properties))]
    };
    sandbox.write_all([
        build_zip_archive("A55-24_11000_GEOJSON", [Ok(build_geojson("a", "11201"))]).unwrap(),
        build_zip_archive("A55-24_11202_SHP", [Ok(build_use_zones("a", "11202", ["0", "調整"]))])
            .unwrap(),
    ]);
    sandbox.write_all(build_geojson("A55-22_12000_GEOJSON/a", "12203"));
    sandbox.write_all(build_use_zones("A55-22_12204_SHP", "12204", ["10", "商業地域"]));
    sandbox.run_ok(&[
        "ingest",
        "A55-24_11000_GEOJSON.zip",
        "A55-24_11202_SHP.zip",
        "A55-22_12000_GEOJSON",
        "A55-22_12204_SHP/12204_youto.shp",
    ]);
    assert_eq!(
        sandbox.export_table("zoning", "area_code edition class zone"),
        json!([
            ["11201", 2024, "commercial", "商業地域"],
            ["11202", 2024, "unknown", "調整"],
            ["12203", 2022, "commercial", "商業地域"],
            ["12204", 2022, "commercial", "商業地域"],
        ])
    );
}

#[test]
fn a_missing_script_passes_unless_the_page_offers_its_year() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    let members = [Ok(build_use_zones("a", "11201", ["10", "商業地域"]))];
    let file = build_zip_archive("A55-24_11000_SHP", members).unwrap();
    mirror.put_layer("A55-2024", OPEN_TERMS, &[(2024, &file)]);
    let [page, script] = ksj::build_scripted_page(2024, &[&file]);
    mirror.put("/ksj/js/tokei_data2024.js", script);
    let put_page = |option: &str| {
        let extra = format!(r#"<script src="/ksj/js/tokei_data2025.js"></script>{option}</body>"#);
        mirror.put("/KsjTmplt-A55-2024.html", page.replace("</body>", &extra));
    };
    let gather_args = ["gather", "11", "--source", "zoning"];
    put_page(r#"<input name="year" value="2025年度">"#);
    sandbox.assert_failure(&gather_args, &["tokei_data2025.js"]);
    put_page(r#"<!-- <input name="year" value="2025年度"> -->"#);
    sandbox.run_ok(&gather_args);
    assert_eq!(sandbox.export_table("zoning", "area_code"), json!([["11201"]]));
}

#[test]
fn a_zoning_tile_covers_no_municipality_and_gives_way_to_its_file() {
    let sandbox = Sandbox::new();
    let properties = json!({
        "city_code": "11201",
        "youto_id": 5,
        "use_area_ja": "第１種住居地域",
        "u_building_coverage_ratio_ja": "60%",
        "u_floor_area_ratio_ja": "200%",
    });
    sandbox.write("XKT002_a.geojson", format_zone_geojson(properties));
    sandbox.run_ok(&["ingest", "XKT002_a.geojson", "--edition", "2025"]);
    let fields = "class coverage_percent floor_area_percent";
    assert_eq!(sandbox.export_table("zoning", fields), json!([["residential_1", 60.0, 200.0]]));
    let coverage = &sandbox.run_json(&["layer", "coverage", "zoning"])["coverage"][0];
    assert_eq!([&coverage["areas"], &coverage["partial_areas"]], [&json!([]), &json!(["11201"])]);

    sandbox.write_all(build_use_zones("A55-24_11201_SHP", "11201", ["10", "商業地域"]));
    sandbox.run_ok(&["ingest", "A55-24_11201_SHP"]);
    assert_eq!(sandbox.export_table("zoning", fields), json!([["commercial", 80.0, 400.0]]));
}

/// Formats `cells` as the GeoJSON of 2021, with each shape moved east by `shift` degrees.
fn format_landuse_geojson(cells: &[(Cell, &str)], shift: f64) -> Vec<u8> {
    let size = CellSize::HundredMetres;
    format_geojson(cells.iter().map(|&(cell, code)| {
        let ring = cell.vertices(size).map(|[lon, lat]| [lon + shift, lat]).into();
        (ring, json!({ "細分メッシュコード": cell.code(size).to_string(), "土地利用種別": code }))
    }))
}

#[test]
fn land_use_geojson_gives_the_cells_of_the_shapefile() {
    let cells = &build_cell_block(2021, "5339", 590)[..200];
    let export_cells = |name: &str, bytes: Vec<u8>| {
        let sandbox = Sandbox::new();
        sandbox.write(name, bytes);
        sandbox.run_ok(&["ingest", name]);
        sandbox.run_ok(&["audit"]);
        sandbox.export_features("landuse@2021")
    };
    let (zip_name, zip) = landuse::build_zip_archive(2021, cells[0].0.mesh, cells).unwrap();
    let expected = export_cells(&zip_name, zip);
    assert_eq!(expected.len(), 200);
    assert_eq!(export_cells("L03-b-21_5339.geojson", format_landuse_geojson(cells, 0.0)), expected);

    let sandbox = Sandbox::new();
    sandbox.write("L03-b-21_5339.geojson", format_landuse_geojson(cells, -0.003));
    sandbox
        .assert_partial_failure(&["ingest", "L03-b-21_5339.geojson"], &["is not at cell", "-tky"]);
}
