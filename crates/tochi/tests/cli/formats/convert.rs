//! `tochi convert`: round trips of the general-purpose formats, and comparisons with GDAL.

use std::io::Write;

use serde_json::{Value, json};
use tochi_sample::pack;

use crate::support::harness::{Sandbox, build_house, run_tool};

const EXTENSIONS: [&str; 6] = ["geojson", "geojsonl", "fgb", "gpkg", "parquet", "csv"];

/// Builds features that cover every geometry type and value type.
pub fn build_sample_features() -> Vec<Value> {
    let build_ring = |x: f64, side: f64| {
        json!([[x, x - 104.0], [x + side, x - 104.0], [x + side, x - 104.0 + side], [x, x - 104.0]])
    };
    let line = json!([[139.123_456_789_012_34, 35.5], [-73.5, -40.25]]);
    let geometries = [
        json!({ "type": "Point", "coordinates": [139.5, 35.5] }),
        json!({ "type": "MultiPoint", "coordinates": line }),
        json!({ "type": "LineString", "coordinates": line }),
        json!({ "type": "MultiLineString", "coordinates": [line, build_ring(139.0, 0.5)] }),
        json!({ "type": "Polygon", "coordinates": [build_ring(139.0, 1.0), [[139.5, 35.125], [139.75, 35.5], [139.75, 35.125], [139.5, 35.125]]] }),
        json!({ "type": "MultiPolygon", "coordinates": [[build_ring(139.0, 0.25)], [build_ring(140.0, 0.25)]] }),
        json!({ "type": "GeometryCollection", "geometries": [{ "type": "Point", "coordinates": [1.5, 2.5] }, { "type": "LineString", "coordinates": line }] }),
        Value::Null,
    ];
    let build_feature = |(geometry, index): (Value, i64)| {
        let name = (index != 2).then(|| format!("館林, \"{index}\"\n}}{{"));
        let properties = json!({ "n": index - 3, "名称": name, "code": format!("0{index}"), "ratio": index as f64 / 4.0 + 0.1, "even": index % 2 == 0, "big": 1i64 << 60 });
        json!({ "type": "Feature", "properties": properties, "geometry": geometry })
    };
    geometries.into_iter().zip(0..).map(build_feature).collect()
}

/// Serializes `features` as newline-delimited GeoJSON.
pub fn to_geojson_lines(features: &[Value]) -> String {
    features.iter().flat_map(|feature| [feature.to_string(), "\n".into()]).collect()
}

/// Parses GeoJSON lines into `[properties, geometry]` pairs sorted by `n`, without null properties.
fn normalize_features(lines: &str) -> Vec<Value> {
    let features = lines
        .lines()
        .map(|line| serde_json::from_str::<Value>(line.trim_start_matches('\u{1e}')).unwrap());
    let mut features: Vec<_> =
        features.map(|feature| json!([feature["properties"], feature["geometry"]])).collect();
    for feature in &mut features {
        feature[0].as_object_mut().unwrap().retain(|_, value| !value.is_null());
    }
    features.sort_by_key(|feature| feature[0]["n"].as_i64());
    features
}

fn read_with_tochi(sandbox: &Sandbox, args: &[&str]) -> Vec<Value> {
    normalize_features(&sandbox.run_ok(&[&["convert", "-o", "-"], args].concat()))
}

fn read_with_gdal(sandbox: &Sandbox, file: &str) -> Vec<Value> {
    let mut args = vec![
        "-f",
        "GeoJSONSeq",
        "-lco",
        "COORDINATE_PRECISION=15",
        "-a_srs",
        "EPSG:4326",
        "/vsistdout/",
        file,
    ];
    if file.contains(".csv") {
        args.extend(["-oo", "KEEP_GEOM_COLUMNS=NO", "-oo", "EMPTY_STRING_AS_NULL=YES"]);
    }
    normalize_features(&run_tool("ogr2ogr", &args, sandbox))
}

#[test]
fn each_format_round_trips_features() {
    let sandbox = Sandbox::new();
    sandbox.write("in.geojsonl", to_geojson_lines(&build_sample_features()));
    for extension in EXTENSIONS {
        let file = format!("out.{extension}");
        assert_eq!(sandbox.run_json(&["convert", "in.geojsonl", "-o", &file])["features"], 8);
        assert_eq!(
            read_with_tochi(&sandbox, &[&file]),
            normalize_features(&to_geojson_lines(&build_sample_features())),
            "{extension}"
        );

        let bytes = sandbox.read(&file);
        sandbox.write(&file, &bytes[..bytes.len() - 40]);
        if !["gpkg", "csv"].contains(&extension) {
            sandbox.assert_failure(&["convert", &file, "-o", "cut.geojson"], &[&file]);
        }
    }
    assert!(!sandbox.path("cut.geojson").exists());
}

#[test]
#[ignore = "needs GDAL"]
fn each_format_round_trips_through_gdal() {
    let sandbox = Sandbox::new();
    // GDAL would split a line that crosses the antimeridian when it writes GeoJSON.
    let text = to_geojson_lines(&build_sample_features()).replace("-73.5", "73.5");
    sandbox.write("in.geojsonl", &text);
    for extension in EXTENSIONS {
        let tochi_file = format!("ours.{extension}");
        let gdal_file = format!("theirs.{extension}");
        sandbox.run_ok(&["convert", "in.geojsonl", "-o", &tochi_file]);
        assert_eq!(
            read_with_gdal(&sandbox, &tochi_file),
            read_with_gdal(&sandbox, "in.geojsonl"),
            "{extension}"
        );
        if ["fgb", "gpkg", "parquet"].contains(&extension) {
            run_tool("ogr2ogr", &[&gdal_file, "in.geojsonl", "-lco", "SPATIAL_INDEX=NO"], &sandbox);
            assert_eq!(
                read_with_tochi(&sandbox, &[&gdal_file]),
                normalize_features(&text),
                "{extension}"
            );
        }
    }
}

#[test]
#[ignore = "needs GDAL"]
fn projected_input_is_converted_to_degrees() {
    let sandbox = Sandbox::new();
    sandbox.write("in.geojsonl", to_geojson_lines(&build_sample_features()[4..6]));
    let collect_coordinates = |features: Vec<Value>| {
        let text: String =
            features.iter().map(|feature| feature[1]["coordinates"].to_string()).collect();
        let numbers = text.split(['[', ']', ',']).filter_map(|number| number.parse::<f64>().ok());
        numbers
            .map(|number| (number * 1e7).round() as i64)
            .collect::<std::collections::BTreeSet<_>>()
    };
    for extension in ["shp", "fgb", "gpkg", "parquet", "geojson"] {
        // The last system has no code, so each format stores its definition.
        let custom = "+proj=tmerc +lat_0=35 +lon_0=139 +x_0=1000 +datum=WGS84";
        for (crs, stem) in [("EPSG:6677", "zone"), ("EPSG:32654", "utm"), (custom, "custom")] {
            // GeoJSON can only name a system by its code.
            if (extension, crs) == ("geojson", custom) {
                continue;
            }
            let file = format!("{stem}.{extension}");
            run_tool("ogr2ogr", &[&file, "in.geojsonl", "-t_srs", crs, "-select", "n"], &sandbox);
            assert_eq!(
                collect_coordinates(read_with_tochi(&sandbox, &[&file])),
                collect_coordinates(read_with_tochi(&sandbox, &["in.geojsonl"])),
                "{file}"
            );
        }
    }
}

#[test]
#[ignore = "needs GDAL"]
fn gdal_reads_exported_buildings_in_each_format() {
    let sandbox = Sandbox::new();
    sandbox.ingest_plateau(
        "2020",
        &[tochi_sample::citygml::Building {
            height_m: Some(7.5),
            floors: Some(2),
            ..build_house(1, 0.0, 0.0)
        }],
    );
    let expected = normalize_features(&sandbox.run_ok(&["export", "buildings", "-o", "-"]));
    for extension in EXTENSIONS {
        let file = format!("out.{extension}");
        sandbox.run_ok(&["export", "buildings", "-o", &file]);
        let [actual] = &read_with_gdal(&sandbox, &file)[..] else { panic!("{extension}") };
        for key in ["id", "height_m", "floors_above", "municipality_code", "records"] {
            assert_eq!(actual[0][key], expected[0][0][key], "{key} in {extension}");
        }
    }
}

#[test]
fn geojson_parsing_is_independent_of_layout() {
    let sandbox = Sandbox::new();
    // Enough features to fill several parser chunks.
    let features: Vec<_> = build_sample_features().into_iter().cycle().take(6000).collect();
    let collection = json!({ "bbox": [0, 0, 1, 1], "about": { "features": [1] }, "features": features, "type": "FeatureCollection" });
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(collection.to_string().as_bytes()).unwrap();
    let expected = normalize_features(&to_geojson_lines(&features));
    for (name, bytes) in [
        ("a.geojson", collection.to_string().into_bytes()),
        ("b.JSON", format!("\u{feff}{collection:#}").replace('\n', "\r\n").into_bytes()),
        ("c.geojson.gz", gzip.finish().unwrap()),
        (
            "d.geojsons",
            features
                .iter()
                .flat_map(|feature| format!("\u{1e}{feature:#}\n\n").into_bytes())
                .collect(),
        ),
        ("e.geojson", to_geojson_lines(&features).into_bytes()),
    ] {
        sandbox.write(name, bytes);
        assert!(read_with_tochi(&sandbox, &[name]) == expected, "{name}");
        let piped = sandbox
            .command(&["convert", "-", "-o", "-"])
            .stdin(std::fs::File::open(sandbox.path(name)).unwrap())
            .output();
        assert!(
            normalize_features(str::from_utf8(&piped.unwrap().stdout).unwrap()) == expected,
            "{name}"
        );
    }
}

#[test]
fn invalid_features_are_rejected_with_their_location() {
    let sandbox = Sandbox::new();
    let build_point = |coordinates: &str| {
        format!(
            r#"{{"type":"Feature","properties":null,"geometry":{{"type":"Point","coordinates":{coordinates}}}}}"#
        )
    };
    let build_collection = |second: &str, rest: &str| {
        format!(
            "{{\"type\":\"FeatureCollection\",\"features\":[\n{},\n{second}\n]{rest}}}",
            build_point("[1,2]")
        )
    };
    for (text, expected_messages) in [
        (
            format!("{}\n\n{}", build_point("[1,2]"), build_point("[35.6,139.7]")),
            &["line 3", "swapped"][..],
        ),
        (
            build_collection(&build_point("[-7000,-35000]"), ""),
            &["feature 2", "cannot be degrees", "--crs"],
        ),
        (build_collection(&build_point("[[1,2]]"), ""), &["feature 2", "not those of a Point"]),
        (build_collection(&build_point("[1,2,]"), ""), &["line 3", "not GeoJSON"]),
        (
            build_collection(
                &build_point("[1,2]"),
                r#","crs":{"properties":{"name":"EPSG:4301"}}"#,
            ),
            &["after its features"],
        ),
        (build_collection("", "").replace("\n]}", ""), &["truncated"]),
        (r#"{"type":"Topology"}"#.into(), &["line 1", "Topology"]),
        (
            r#"{"type":"GeometryCollection","geometries":["#.repeat(9000) + &"]}".repeat(9000),
            &["recursion limit"],
        ),
    ] {
        sandbox.write("in.geojson", text);
        sandbox.assert_failure(
            &["tiles", "in.geojson", "-o", "out.pmtiles"],
            &[expected_messages, &["in.geojson"]].concat(),
        );
    }
}

#[test]
fn csv_parsing_is_independent_of_encoding_and_delimiter() {
    let sandbox = Sandbox::new();
    let clean = "n,名称,code,lon,lat\n1,館林駅,01101,139.528,36.246\n2,,13101,139.5,36\n";
    let utf16: Vec<_> = format!("\u{feff}{}", clean.replace(',', "\t"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let build_point = |lon: f64, lat: f64| json!({ "type": "Point", "coordinates": [lon, lat] });
    let expected = [
        json!([{ "n": 1, "名称": "館林駅", "code": "01101" }, build_point(139.528, 36.246)]),
        json!([{ "n": 2, "code": "13101" }, build_point(139.5, 36.0)]),
    ];
    for encoded in [
        clean.into(),
        pack::encode_cp932(&format!(
            "駅の一覧,,,,\r\n\r\n{},,,,\r\n",
            clean.replace("lon,lat", "経度,緯度").replace('\n', "\r\n")
        )),
        format!(
            "\u{feff}{}",
            clean.replace(',', ";").replace('.', ",").replace("lon;lat", " Longitude;LAT")
        )
        .into_bytes(),
        clean.replace("139.528", "１３９．５２８").into_bytes(),
        utf16,
    ] {
        sandbox.write("in.csv", encoded);
        assert_eq!(read_with_tochi(&sandbox, &["in.csv"]), expected);
    }
    for (text, expected_message) in [
        ("a,b\n1,2\n", "no columns lon and lat"),
        ("lon,lat\r\n,\r\n\r\n\n東,3", "line 5"),
        ("lon,lat\n1,2,3\n", "3 cells"),
    ] {
        sandbox.write("in.csv", text);
        sandbox.assert_failure(&["convert", "in.csv", "-o", "-"], &["in.csv", expected_message]);
    }
    sandbox.write("in.csv", "X,Y\n1,2\n");
    sandbox.assert_failure(
        &["convert", "in.csv", "--crs", "6677", "-o", "-"],
        &["easting and northing"],
    );
}

#[test]
fn csv_export_escapes_formulas() {
    let sandbox = Sandbox::new();
    sandbox.write("in.geojson", json!({ "type": "Feature", "properties": { "a": "=1+1", "b": -5, "@c": "x" }, "geometry": null }).to_string());
    sandbox.run_ok(&["convert", "in.geojson", "-o", "out.csv"]);
    assert_eq!(sandbox.read("out.csv"), "\u{feff}WKT,a,b,'@c\n,'=1+1,-5,x\n".as_bytes());
}

#[test]
fn a_zip_with_one_dataset_in_several_formats_is_read_once() {
    let sandbox = Sandbox::new();
    let build_shapefile = |stem| {
        pack::build_shapefile(
            stem,
            Some(tochi_geo::Datum::Jgd),
            &[("名称", 20)],
            [(crate::support::harness::build_rectangle(0.0, 0.0, 9.0, 9.0), vec!["館林".into()])],
        )
        .unwrap()
    };
    let geojson_copy =
        ("UTF-8/N03.geojson".into(), to_geojson_lines(&build_sample_features()).into_bytes());
    sandbox.write(
        "in.zip",
        pack::build_zip(
            build_shapefile("Shift-JIS\\N03")
                .into_iter()
                .chain(build_shapefile("UTF-8/N03"))
                .chain([geojson_copy]),
        )
        .unwrap(),
    );
    let [feature] = &read_with_tochi(&sandbox, &["in.zip"])[..] else { panic!() };
    assert_eq!(feature[0], json!({ "名称": "館林" }));
    assert_eq!(
        sandbox.run_json(&["inspect", "in.zip"])["layers"][0]["geometries"],
        json!({ "Polygon": 1 })
    );
    let years = build_shapefile("2020/N03").into_iter().chain(build_shapefile("2021/N03"));
    sandbox.write("years.zip", pack::build_zip(years).unwrap());
    assert_eq!(read_with_tochi(&sandbox, &["years.zip"]).len(), 2);
}

#[test]
fn conflicting_column_names_large_integers_and_ids_survive_conversion() {
    let sandbox = Sandbox::new();
    let build_feature = |id: i64, number: Value| {
        json!({
            "type": "Feature", "id": id, "geometry": { "type": "Point", "coordinates": [id as f64 + 0.5, 35.5] },
            "properties": { "n": id, "wkt": "POINT(1 2)", "name": "a", "NAME": "b", "number": number },
        })
    };
    let features = [build_feature(1, json!((1i64 << 53) + 1)), build_feature(2, json!(0.5))];
    sandbox
        .write("in.json", json!({ "type": "FeatureCollection", "features": features }).to_string());
    for (output_name, key, value) in [
        ("a.fgb", "id", json!(1)),
        ("a.gpkg", "NAME_", json!("b")),
        ("a.csv", "wkt_", json!("POINT(1 2)")),
    ] {
        sandbox.run_ok(&["convert", "in.json", "-o", output_name]);
        let first = &normalize_features(&sandbox.run_ok(&["convert", output_name, "-o", "-"]))[0];
        assert_eq!(
            [&first[0][key], &first[0]["number"], &first[1]],
            [&value, &json!("9007199254740993"), &features[0]["geometry"]]
        );
    }
}

#[test]
fn a_crs_declared_inside_a_geometry_is_detected() {
    let sandbox = Sandbox::new();
    let crs = json!({ "type": "name", "properties": { "name": "EPSG:4301" } });
    let feature = json!({ "type": "Feature", "geometry": { "type": "Point", "crs": crs, "coordinates": [139, 35] } });
    for text in [json!({ "type": "FeatureCollection", "features": [feature] }), feature] {
        sandbox.write("in.json", text.to_string());
        sandbox.assert_failure(&["convert", "in.json", "-o", "-"], &["EPSG:4301", "--crs"]);
    }
}

#[test]
fn a_geometry_column_that_contains_text_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "lon,lat,name\n139.5,36,a\n");
    sandbox.run_ok(&["convert", "a.csv", "-o", "a.gpkg"]);
    let connection = rusqlite::Connection::open(sandbox.path("a.gpkg")).unwrap();
    connection.execute("UPDATE gpkg_geometry_columns SET column_name = 'name'", []).unwrap();
    drop(connection);
    sandbox
        .assert_failure(&["convert", "a.gpkg", "-o", "-"], &["feature 1", "geometry is damaged"]);

    sandbox.write("b.csv", "lon,lat,nickname\n139.5,36,a\n");
    sandbox.run_ok(&["convert", "b.csv", "-o", "b.parquet"]);
    let mut bytes = sandbox.read("b.parquet");
    // The GeoParquet metadata follows the schema, and names the geometry column twice.
    let start = bytes.windows(14).position(|window| window == b"primary_column").unwrap();
    for offset in start..bytes.len() - 10 {
        if bytes[offset..].starts_with(br#""geometry""#) {
            bytes[offset + 1..offset + 9].copy_from_slice(b"nickname");
        }
    }
    sandbox.write("b.parquet", bytes);
    sandbox.assert_failure(&["convert", "b.parquet", "-o", "-"], &["feature 1", "not WKB"]);
}
