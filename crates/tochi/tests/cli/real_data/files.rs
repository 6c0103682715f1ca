//! Tests on publishers' files and with the independent tile checker, both in `../shared`.

use std::collections::BTreeSet;

use geo::{Centroid, Closest, Contains, Distance, Haversine, HaversineClosestPoint, Validation};
use serde_json::{Value, json};
use tochi_geo::Datum;
use tochi_sample::landuse::YEARS;

use super::plateau_attributes::assert_tatebayashi_depths;
use crate::support::archive::Archive;
use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, get_shared_path, parse_polygons, run_tool};

/// Returns the paths of Tatebayashi's PLATEAU, OSM and e-Stat files.
pub fn get_tatebayashi_paths() -> [String; 3] {
    [
        "plateau/10207_tatebayashi-shi_2020_citygml_repacked.zip",
        "osm/tatebayashi_buildings_2022-05.osm.pbf",
        "estat/tatebayashi_2015_repacked.zip",
    ]
    .map(|file| get_shared_path(&format!("data/{file}")))
}

fn tatebayashi_results_are_independent_of_order_tiling_and_crashes(sandbox: &Sandbox) {
    crate::registry::ingest::assert_order_independent(sandbox, &get_tatebayashi_paths());
}

fn real_releases_keep_their_ids_in_either_order(sandbox: &Sandbox) {
    let ota = [("13111_ota-ku_2020", "2020"), ("13100_tokyo23-ku_2022", "2022")];
    let osaka = [("27100_osaka-shi_iur3.0", "2022"), ("27100_osaka-shi_city_2024", "2024")];
    // The newer Ota release omits one of the ten buildings in its mesh. That building lies mostly in
    // an adjacent mesh for which the release has no file, so it stays active.
    for (pair, shared_count, active_count) in [(ota, 9, 35), (osaka, 63, 154)] {
        let results = [[0, 1], [1, 0]].map(|order| {
            let sandbox = sandbox.create_sibling();
            let [first, second] = order.map(|index| {
                let (directory, edition) = pair[index];
                sandbox.run_ok(&[
                    "ingest",
                    &get_shared_path(&format!("data/plateau/{directory}")),
                    "--edition",
                    edition,
                ]);
                let ids = sandbox.export_buildings().into_iter().map(|feature| {
                    json!([feature["properties"]["records"], feature["properties"]["id"]])
                        .to_string()
                });
                ids.collect::<BTreeSet<_>>()
            });
            assert_eq!(
                first.intersection(&second).count(),
                if order[0] == 0 { active_count } else { shared_count }
            );
            assert_eq!(second.len(), active_count);

            assert_eq!(sandbox.query_int("SELECT COUNT(*) FROM buildings") as usize, active_count);
            sandbox.run_ok(&["audit"]);
            sandbox.export_buildings_without_ids()
        });
        assert!(results[0] == results[1], "the ingest order changed the result");
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn tatebayashi_has_each_building_once_with_its_machi_aza_and_its_flood_depths() {
    let sandbox = Sandbox::new();
    let files = get_tatebayashi_paths();
    let ingest_args = ["ingest", &files[0], &files[1], &files[2]];
    sandbox.run_ok(&ingest_args);
    let stored = sandbox.read_stored_files();
    sandbox.run_ok(&ingest_args);
    assert!(sandbox.read_stored_files() == stored, "a repeated ingest changed the stored files");
    assert_eq!(
        sandbox.show_building("plateau:10207-bldg-25813")["fields"]["name"]["value"],
        "館林駅"
    );
    assert_tatebayashi_depths(&sandbox, &files[0]);

    let buildings = sandbox.export_buildings();
    let list_keys = |list: &str, source: &str| -> Vec<_> {
        let keys =
            buildings.iter().flat_map(|feature| feature["properties"][list].as_array().unwrap());
        keys.map(|key| key.as_str().unwrap()).filter(|key| key.starts_with(source)).collect()
    };
    let plateau = list_keys("records", "plateau:");
    assert_eq!([plateau.len(), BTreeSet::from_iter(&plateau).len()], [63_927; 2]);
    assert_eq!(
        list_keys("records", "osm:").len()
            + BTreeSet::from_iter(list_keys("related", "osm:")).len(),
        8837
    );

    // Load the same areas from the GeoJSON file that the Shapefile was generated from.
    let geojson: Value = serde_json::from_slice(
        &std::fs::read(get_shared_path("data/estat/tatebayashi_2015_derived.geojson")).unwrap(),
    )
    .unwrap();
    let areas = geojson["features"].as_array().unwrap().iter().map(|area| {
        let id = area["id"].as_str().or(area["properties"]["id"].as_str()).unwrap();
        (id.rsplit_once("/S").unwrap().1, parse_polygons(&area["geometry"]))
    });
    let mut areas: Vec<_> = areas.filter(|(code, _)| code.starts_with("10207")).collect();
    areas.sort_by_key(|&(code, _)| code);
    for feature in &buildings {
        let footprint = parse_polygons(&feature["geometry"]);
        let properties = &feature["properties"];
        assert!(footprint.is_valid(), "{properties}");
        let centroid = footprint.centroid().unwrap();
        let measure_distance =
            |area: &geo::MultiPolygon| match area.haversine_closest_point(&centroid) {
                Closest::SinglePoint(point) => Haversine.distance(point, centroid),
                _ => 0.0,
            };
        let iter_distances = || areas.iter().map(|(code, area)| (*code, measure_distance(area)));
        let containing =
            areas.iter().find(|(_, area)| area.contains(&centroid)).map(|(code, _)| *code);
        let find_nearest = || {
            iter_distances()
                .filter(|&(_, metres)| metres <= 100.0)
                .min_by(|a, b| a.1.total_cmp(&b.1))
        };
        let actual_code = properties["machi_aza_code"].as_str();
        let expected_code = containing.or_else(|| Some(find_nearest()?.0));
        // Two areas can be equidistant, and spherical distances differ slightly from ellipsoidal ones.
        let get_distance = |code| {
            iter_distances()
                .find(|&(area_code, _)| Some(area_code) == code)
                .map_or(100.0, |(_, metres)| metres)
        };
        let tolerance = if containing.is_some() { 0.01 } else { 0.3 };
        assert!(
            actual_code == expected_code
                || (get_distance(actual_code) - get_distance(expected_code)).abs() < tolerance,
            "{expected_code:?}: {properties}"
        );
        let estimated = properties["estimated"].as_array().unwrap().contains(&"machi_aza".into());
        assert!(
            actual_code.is_none()
                || estimated == containing.is_none()
                || get_distance(actual_code) < 0.01,
            "{properties}"
        );
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn small_areas_of_each_census_load_and_locate_a_building() {
    let sandbox = Sandbox::new();
    let small_areas = ["2000-31.zip", "h27ka27111.shp", "tatebayashi_2015_repacked.zip"]
        .into_iter()
        .chain(["r2ka13101.shp", "r2ka13103.shp", "r2ka13104.shp", "r2ka13105.shp"]);
    let mut paths: Vec<_> =
        small_areas.map(|name| get_shared_path(&format!("data/estat/{name}"))).collect();
    paths.push(get_shared_path("data/plateau/13101_chiyoda-ku_2020"));
    let args: Vec<_> = ["ingest"].into_iter().chain(paths.iter().map(String::as_str)).collect();
    let report = sandbox.run_json(&args);
    let editions: BTreeSet<_> = report["units"]
        .as_array()
        .unwrap()
        .iter()
        .map(|unit| unit["edition"].as_str().unwrap())
        .collect();
    assert_eq!(editions, ["2000", "2015", "2020"].into());
    let census_units =
        report["units"].as_array().unwrap().iter().filter(|unit| unit["source"] == "estat");
    let row_counts: BTreeSet<_> =
        census_units.map(|unit| unit["rows"]["read"].as_u64().unwrap()).collect();
    assert_eq!(row_counts, [2481, 63, 77, 116, 140, 154, 68].into());
    // The address comes from PLATEAU and the area from e-Stat, so this cross-checks the two.
    let properties = &sandbox.export_buildings()[0]["properties"];
    assert_eq!(
        [&properties["machi_aza"], &properties["address"]],
        ["有楽町一丁目", "東京都千代田区有楽町一丁目"]
    );
}

#[test]
#[ignore = "needs ../shared/data"]
fn the_real_kilometre_mesh_has_the_expected_classes_at_known_positions() {
    let sandbox = Sandbox::new();
    let input = get_shared_path("data/landuse/L03-a_6642");
    sandbox.assert_failure(&["ingest", &input], &["--edition"]);
    assert_eq!(
        sandbox.run_json(&["tiles", &input, "--edition", "2021", "-o", "out.pmtiles"])["features"],
        6400
    );
    let archive = Archive::open(&sandbox.path("out.pmtiles"));
    // The Sea of Okhotsk, Lake Shumarinai and central Nayoro.
    for (position, class) in [
        ([142.97, 44.64], "sea"),
        ([142.205, 44.32], "inland_water"),
        ([142.46, 44.352], "buildings"),
    ] {
        assert_eq!(archive.query_point(10, position)[0]["class"], class);
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn the_tokyo_shift_agrees_with_the_reference_points() {
    let table =
        std::fs::read_to_string(get_shared_path("data/geodesy/tokyo_to_jgd2000.csv")).unwrap();
    for row in table.lines().skip(1) {
        // The expected position is from the grid or, in the open sea, the three-parameter transformation.
        let numbers: Vec<f64> = row.split(',').filter_map(|cell| cell.parse().ok()).collect();
        let [lon, lat] = Datum::Tokyo.to_jgd([numbers[1], numbers[0]]);
        assert!((lat - numbers[2]).hypot(lon - numbers[3]) < 1e-8, "{row}");
    }
}

#[test]
#[ignore = "needs ../shared/tools and their Python packages"]
fn the_independent_checker_accepts_each_land_use_year() {
    let [workloads, checker] = ["workloads.py", "check_tiles.py"]
        .map(|script| get_shared_path(&format!("tools/{script}")));
    for (year, mesh) in YEARS
        .into_iter()
        .zip(["3624", "6441", "3927", "5133", "4930", "5740", "5235", "6544", "5438"])
    {
        let sandbox = Sandbox::new();
        run_tool(
            "python3",
            &[&workloads, "in", &format!("landuse-{year}"), "--seed", "4077", "--mesh", mesh],
            &sandbox,
        );
        let points = format!("L03-b-{:02}_{mesh}.points.csv", year % 100);
        std::fs::rename(sandbox.path("in").join(&points), sandbox.path(&points)).unwrap();
        sandbox.run_ok(&["tiles", "in", "-o", "out.pmtiles"]);
        for zoom in ["14", "10"] {
            run_tool(
                "python3",
                &[&checker, "out.pmtiles", "--points", &points, "--key", "code", "--zoom", zoom],
                &sandbox,
            );
        }
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn each_plane_zone_agrees_with_the_reference_points() {
    let table =
        std::fs::read_to_string(get_shared_path("data/geodesy/plane_rectangular.csv")).unwrap();
    for row in table.lines().skip(1) {
        let cells: Vec<_> = row.split(',').collect();
        let [north, east, lat, lon] =
            [2, 3, 4, 5].map(|index| cells[index].parse::<f64>().unwrap());
        let actual =
            cells[1].parse::<tochi_geo::Crs>().unwrap().build_degree_converter()([east, north])
                .unwrap();
        assert!((actual[0] - lon).hypot(actual[1] - lat) < 1e-9, "{row}");
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn third_party_archives_and_tiles_pass_the_audit() {
    let sandbox = Sandbox::new();
    for (name, tiles, distinct) in
        [("test_fixture_1", 1, 1), ("test_fixture_2", 1, 1), ("stamen_toner_z3", 85, 80)]
    {
        let archive = get_shared_path(&format!("data/tiles/{name}.pmtiles"));
        let summary = &sandbox.run_json(&["audit", &archive])["archive"];
        assert_eq!(
            [
                &summary["tiles"],
                &summary["distinct_tiles"],
                &sandbox.run_json(&["inspect", &archive])["tiles"]
            ],
            [tiles, distinct, tiles]
        );
    }
    for file in std::fs::read_dir(get_shared_path("data/tiles/mvt"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().unwrap() == "mvt")
    {
        let tile = std::fs::read(&file).unwrap();
        let expected = std::fs::read(file.with_extension("json")).map_or_else(
            |_| crate::support::archive::decode_tile(tile.clone()).len(),
            |json| {
                serde_json::from_slice::<Value>(&json).unwrap()["layers"][0]["features"]
                    .as_array()
                    .unwrap()
                    .len()
            },
        );
        assert_eq!(
            tochi_tiles::audit::summarize_tile(&tile).unwrap().1,
            expected as u64,
            "{}",
            file.display()
        );
        assert!(tochi_tiles::audit::summarize_tile(&tile[..tile.len() - 1]).is_err());
    }
}

#[test]
#[ignore = "needs ../shared/data, ../shared/tools and their Python packages"]
fn real_files_of_each_kind_produce_complete_and_valid_tiles() {
    // This file has coordinates in arc seconds.
    Sandbox::new().assert_failure(
        &["inspect", &get_shared_path("data/ksj/L01-2024P-2K_26.csv")],
        &["line 2", "cannot be degrees"],
    );
    for (file, features, has_polygons) in [
        ("N03-20230101_08_GML.zip", 220, true),
        ("boundaries/municipalities_2021_1pct.geojson", 1906, true),
        ("A31-20-21_8303040032.geojson", 75, true),
        ("N02-22_Station.geojson", 10_220, false),
        ("L01-21_08_GML.zip", 687, false),
    ] {
        let sandbox = Sandbox::new();
        let input = get_shared_path(&format!("data/ksj/{file}"));
        assert_eq!(
            sandbox.run_json(&["tiles", &input, "-z11", "-o", "out.pmtiles"])["features"],
            features,
            "{file}"
        );
        sandbox.run_ok(&["audit", "out.pmtiles", "--against", &input]);
        if has_polygons {
            run_tool(
                "python3",
                &[&get_shared_path("tools/check_tiles.py"), "out.pmtiles"],
                &sandbox,
            );
        }
    }
}

on_both_engines! {
    #[ignore = "needs ../shared/data"]
    tatebayashi_results_are_independent_of_order_tiling_and_crashes,
    #[ignore = "needs ../shared/data"]
    real_releases_keep_their_ids_in_either_order,
}
