//! `tochi tiles` as a replacement for tippecanoe, and `tochi audit` on tile archives.

use std::collections::BTreeSet;
use std::fs::File;

use serde_json::{Value, json};
use tochi_sample::features;

use crate::formats::convert::{build_sample_features, to_geojson_lines};
use crate::support::archive::{Archive, locate_tile};
use crate::support::harness::{Sandbox, build_house};

fn create_sandbox_with_buildings(count: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    features::write_buildings(
        1,
        count,
        std::io::BufWriter::new(File::create(sandbox.path("houses.geojsonl")).unwrap()),
    )
    .unwrap();
    sandbox
}

#[test]
fn tiles_preserve_every_geometry_and_value_type_worldwide() {
    let sandbox = Sandbox::new();
    sandbox.write("zoo.geojsonl", to_geojson_lines(&build_sample_features()));
    let pole = json!({ "type": "Feature", "id": "south", "properties": { "tags": [1] }, "geometry": { "type": "Polygon",
        "coordinates": [[[-180, -90], [180, -90], [180, -70], [-180, -70], [-180, -90]]] } });
    sandbox.write("ice.json", pole.to_string());
    let args = [
        "tiles",
        "-qfP",
        "-Z2",
        "-z",
        "5",
        "-n",
        "Name",
        "-A",
        "<b>Us</b>",
        "-x",
        "big",
        "-o",
        "out.pmtiles",
        "zoo.geojsonl",
        "-L",
        "pole:ice.json",
    ];
    let report = sandbox.run_json(&args);
    assert!(
        report["features"] == 8
            && report["notes"][0]
                .as_str()
                .unwrap()
                .contains("no geometry: 1 (zoo.geojsonl, line 8)"),
        "{report}"
    );

    let archive = Archive::open(&sandbox.path("out.pmtiles"));
    assert_eq!(
        (archive.zoom_range(), archive.query_point(5, [179.9, -84.0])),
        ([2, 5], vec![json!({ "tags": "[1]", "id": "south" })])
    );
    let tile_features = archive.read_tile(5, locate_tile(5, [139.5, 35.5]).0);
    assert_eq!(
        tile_features
            .iter()
            .map(|feature| feature.properties["n"].as_i64().unwrap())
            .collect::<BTreeSet<_>>(),
        (-3..=3).collect()
    );
    let point = tile_features.iter().find(|feature| feature.properties["n"] == -3).unwrap();
    assert_eq!(
        (point.layer.as_str(), &point.properties["ratio"], &point.properties["even"]),
        ("zoo", &json!(0.1), &json!(true))
    );
    let is_polygon_at =
        |position| archive.query_point(5, position).iter().any(|properties| properties["n"] == 1);
    assert!(
        is_polygon_at([139.9, 35.3]) && !is_polygon_at([139.7, 35.2]),
        "the polygon must keep its hole"
    );

    let metadata = archive.read_metadata();
    assert_eq!(
        [&metadata["name"], &metadata["attribution"], &metadata["vector_layers"][1]["id"]],
        ["Name", "<b>Us</b>", "pole"]
    );
    let fields = json!({ "code": "String", "even": "Boolean", "n": "Number", "ratio": "Number", "名称": "String" });
    assert_eq!(metadata["vector_layers"][0]["fields"], fields);
    sandbox.run_ok(&["audit", "out.pmtiles", "--against", "zoo.geojsonl", "ice.json"]);
}

#[test]
fn an_unsupported_tippecanoe_flag_suggests_an_alternative() {
    let sandbox = Sandbox::new();
    for (flag, expected_hint) in [
        ("--drop-densest-as-needed", "thins"),
        ("-r1", "thins"),
        ("--projection=EPSG:3857", "--crs"),
        ("-t", "--scratch"),
        ("-ps", "-pk"),
    ] {
        let output = sandbox.run(&["tiles", flag, "-o", "out.pmtiles"]);
        assert!(output.code == 2 && output.stderr.contains(expected_hint), "{}", output.stderr);
    }
    assert_eq!(sandbox.run(&["tiles", "-Z9", "-z8", "-o", "out.pmtiles"]).code, 2);
}

#[test]
fn low_zooms_are_thinned_by_default_and_reported() {
    let sandbox = create_sandbox_with_buildings(60_000);
    let report = sandbox.run_json(&["tiles", "houses.geojsonl", "-zg", "-o", "out.pmtiles"]);
    assert!((14..=16).contains(&report["archive"]["max_zoom"].as_u64().unwrap()), "{report}");
    assert!(report["archive"]["largest_tile_bytes"].as_u64().unwrap() <= 500_000);
    assert!(
        report["thinned"]["10"]["polygons"].as_u64().unwrap() > 10_000
            && report["thinned"]["14"].is_null(),
        "{report}"
    );
    assert_eq!(
        sandbox.run_json(&["audit", "out.pmtiles", "--against", "houses.geojsonl"])["against"]["input_features"],
        60_000
    );

    let unlimited_report = sandbox.run_json(&[
        "tiles",
        "houses.geojsonl",
        "-Z10",
        "-z11",
        "-pk",
        "--no-feature-limit",
        "-fo",
        "out.pmtiles",
    ]);
    assert!(
        unlimited_report["archive"]["largest_tile_bytes"].as_u64().unwrap() > 500_000
            && unlimited_report["thinned"]["10"]["tiles"] == 0
    );
}

#[test]
fn a_build_spills_only_to_the_scratch_directory_and_checks_free_space_first() {
    let sandbox = create_sandbox_with_buildings(40_000);
    let build_tiles = |output: &str, extra_args: &[&str]| {
        let mut command = sandbox
            .command(&[&["tiles", "houses.geojsonl", "-Z13", "-o", output], extra_args].concat());
        command.env("TMPDIR", sandbox.path("absent")).output().unwrap().status.success()
    };
    assert!(build_tiles("a.pmtiles", &[]) && !build_tiles("b.pmtiles", &["--memory", "16MB"]));
    assert!(build_tiles(
        "b.pmtiles",
        &["--memory", "16MB", "--scratch", "scratch", "--threads", "3"]
    ));
    assert!(
        sandbox.read("a.pmtiles") == sandbox.read("b.pmtiles")
            && sandbox.path("scratch").read_dir().unwrap().count() == 0
    );

    // The file is sparse, so it uses no disk space.
    File::create(sandbox.path("huge.geojsonl")).unwrap().set_len(15 << 40).unwrap();
    sandbox.assert_failure(
        &["tiles", "huge.geojsonl", "--scratch", "scratch", "-o", "c.pmtiles"],
        &["scratch", "needs about", "MB are free"],
    );
}

#[test]
fn audit_detects_a_truncated_archive_and_a_corrupt_or_missing_tile() {
    let sandbox = create_sandbox_with_buildings(5000);
    sandbox.run_ok(&["tiles", "houses.geojsonl", "-Z14", "-z16", "-o", "good.pmtiles"]);
    let valid_bytes = sandbox.read("good.pmtiles");
    sandbox.write("cut.pmtiles", &valid_bytes[..valid_bytes.len() - 9]);
    sandbox.assert_failure(&["audit", "cut.pmtiles"], &["cut.pmtiles", "is truncated"]);
    let mut damaged = valid_bytes.clone();
    damaged[17_000] ^= 4;
    sandbox.write("damaged.pmtiles", damaged);
    sandbox.assert_failure(&["audit", "damaged.pmtiles"], &["tile 14/"]);

    // An independent writer copies the archive with one tile omitted and a consistent header.
    let source = Archive::open(&sandbox.path("good.pmtiles"));
    let mut metadata = source.read_metadata();
    source.copy_without_a_tile(&metadata, &sandbox.path("less.pmtiles"));
    sandbox.assert_failure(&["audit", "less.pmtiles"], &["zoom 16 was built with"]);
    metadata.as_object_mut().unwrap().remove("tochi:tiles_by_zoom");
    source.copy_without_a_tile(&metadata, &sandbox.path("less.pmtiles"));
    sandbox.assert_failure(
        &["audit", "less.pmtiles", "--against", "houses.geojsonl"],
        &["is missing", "houses.geojsonl, line"],
    );
}

#[test]
fn audit_against_different_input_detects_wrong_values_and_extra_features() {
    let sandbox = create_sandbox_with_buildings(1000);
    sandbox.run_ok(&["tiles", "houses.geojsonl", "-Z15", "-z15", "-o", "out.pmtiles"]);
    let text = String::from_utf8(sandbox.read("houses.geojsonl")).unwrap();
    sandbox.write("other.geojsonl", text.replacen("\"osm\"", "\"gsi\"", 1));
    sandbox.assert_failure(
        &["audit", "out.pmtiles", "--against", "other.geojsonl"],
        &["is not in tile 15/", "with its values"],
    );
    sandbox.write("half.geojsonl", text.lines().take(500).collect::<Vec<_>>().join("\n"));
    sandbox.assert_failure(
        &["audit", "out.pmtiles", "--against", "half.geojsonl"],
        &["where the input has none"],
    );
}

#[test]
fn ingest_builds_building_tiles_that_can_be_exported_and_audited_by_url() {
    let sandbox = Sandbox::new();
    let build_named_house = |name: &str| tochi_sample::citygml::Building {
        name: Some(name.into()),
        height_m: Some(7.5),
        ..build_house(1, 0.0, 0.0)
    };
    let query_exported_tile = || {
        sandbox.run_ok(&["export", "buildings", "-fo", "map.pmtiles"]);
        let archive = Archive::open(&sandbox.path("map.pmtiles"));
        assert_eq!(archive.zoom_range(), [13, 16]);
        Value::from(archive.query_point(16, [139.500_05, 36.000_05]))
    };
    for name in ["旧名", "新名"] {
        assert_eq!(
            sandbox
                .ingest_plateau("2020", &[build_named_house(name), build_house(2, 30_000.0, 0.0)])
                ["releases"][0]["partitions"],
            2
        );
        assert_eq!(
            query_exported_tile(),
            json!([{ "id": sandbox.get_asset_id("plateau:11999-bldg-1"), "name": name, "height_m": 7.5 }])
        );
    }
    sandbox.assert_failure(
        &["export", "landuse", "-o", "other.pmtiles"],
        &["no layer landuse", "buildings"],
    );

    let server = sandbox.start_server("serve");
    assert_eq!(server.get_json("/style.json")["layers"][1]["type"], "fill-extrusion");
    sandbox.run_ok(&["export", "buildings", "-o", "all.fgb"]);
    assert_eq!(
        sandbox.run_json(&[
            "audit",
            &format!("{}/tiles/buildings.pmtiles", server.url),
            "--against",
            "all.fgb"
        ])["against"]["features_sampled"],
        2
    );
    let output = sandbox.run(&["audit", &format!("{}/tiles/none.pmtiles?key=secret", server.url)]);
    assert!(
        output.code == 1 && output.stderr.contains("404") && !output.stderr.contains("secret"),
        "{}",
        output.stderr
    );

    sandbox.run_ok(&["tiles", "city.gml", "-Z16", "-z16", "-o", "source.pmtiles"]);
    assert_eq!(
        Archive::open(&sandbox.path("source.pmtiles")).query_point(16, [139.500_05, 36.000_05])[0]
            ["record"],
        "plateau:11999-bldg-1"
    );
}

fn build_feature(properties: &Value, geometry_type: &str, coordinates: &Value) -> Value {
    json!({ "type": "Feature", "properties": properties, "geometry": { "type": geometry_type, "coordinates": coordinates } })
}

#[test]
fn a_long_shared_value_does_not_cause_thinning() {
    let sandbox = Sandbox::new();
    let note = "土".repeat(300);
    let build_point = |n| {
        build_feature(
            &json!({ "note": note }),
            "Point",
            &json!([139.0 + f64::from(n) * 1e-5, 35.0]),
        )
    };
    sandbox
        .write("in.geojsonl", to_geojson_lines(&(0..10_000).map(build_point).collect::<Vec<_>>()));
    sandbox.run_ok(&["tiles", "in.geojsonl", "-Z5", "-z6", "-o", "limited.pmtiles"]);
    sandbox.run_ok(&["tiles", "in.geojsonl", "-Z5", "-z6", "-pk", "-o", "whole.pmtiles"]);
    assert!(sandbox.read("limited.pmtiles") == sandbox.read("whole.pmtiles"));
}

#[test]
fn audit_ignores_degenerate_geometries_but_does_not_match_a_point_to_a_polygon() {
    let sandbox = Sandbox::new();
    let build_ring = |x: f64| json!([[x, 35.0], [x + 0.1, 35.0], [x + 0.1, 35.1], [x, 35.0]]);
    let mut features = vec![
        build_feature(&json!({}), "Polygon", &json!([build_ring(139.0)])),
        build_feature(&json!({}), "Polygon", &json!([build_ring(100.0), build_ring(100.0)])),
        build_feature(&json!({}), "LineString", &json!([[50.0, 35.0], [50.000_000_001, 35.0]])),
    ];
    sandbox.write("in.geojsonl", to_geojson_lines(&features));
    sandbox.run_ok(&["tiles", "in.geojsonl", "-z8", "-o", "out.pmtiles"]);
    let audit = ["audit", "out.pmtiles", "--against", "in.geojsonl"];
    sandbox.run_ok(&audit);
    features.push(build_feature(&json!({}), "Point", &json!([139.09, 35.01])));
    sandbox.write("in.geojsonl", to_geojson_lines(&features));
    sandbox.assert_failure(&audit, &["line 4 is not in tile"]);
}
