//! CSV files and workbooks as features: their values, positions and datums.

use rust_xlsxwriter::{Chart, ChartType, Format, Workbook};
use serde_json::{Value, json};
use tochi_geo::Datum;
use tochi_sample::pack;

use super::encodings::LOTS_RECIPE;
use crate::query::portfolio::build_formatted_workbook;
use crate::support::harness::{Sandbox, build_rectangle, is_within_10_cm};

/// 139.76°E 35.68°N in the Tokyo datum is about this position in JGD.
const SHIFTED_POSITION: [f64; 2] = [139.756_77, 35.683_24];

/// Converts `file` to GeoJSON lines, and returns the features and stderr.
fn convert_file(sandbox: &Sandbox, file: &str) -> (Vec<Value>, String) {
    let output = sandbox.run(&["convert", file, "-o", "-"]);
    assert_eq!(output.code, 0, "{}", output.stderr);
    (output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect(), output.stderr)
}

fn convert_csv(sandbox: &Sandbox, text: &str) -> (Vec<Value>, String) {
    sandbox.write("in.csv", text);
    convert_file(sandbox, "in.csv")
}

fn list_members(features: &[Value], pointer: &str) -> Value {
    features.iter().map(|feature| feature.pointer(pointer).cloned()).collect()
}

fn is_shifted_from_tokyo_datum(feature: &Value) -> bool {
    let coordinates = feature["geometry"]["coordinates"].as_array().unwrap();
    let mut pairs = coordinates.iter().zip(SHIFTED_POSITION);
    pairs.all(|(actual, expected)| (actual.as_f64().unwrap() - expected).abs() < 0.000_05)
}

#[test]
fn a_column_is_text_if_any_value_would_not_survive_as_a_number() {
    let sandbox = Sandbox::new();
    for (cells, expected) in [
        (["1.10", "1.1"], json!(["1.10", "1.1"])),
        (["5", "007"], json!(["5", "007"])),
        (["1E5", "2"], json!(["1E5", "2"])),
        (["12345678901234567890", "2"], json!(["12345678901234567890", "2"])),
        (["9007199254740993", "0.5"], json!(["9007199254740993", "0.5"])),
        (["0.12345678901234567891", "2"], json!(["0.12345678901234567891", "2"])),
        (["1.1", "12.0"], json!([1.1, 12.0])),
        (["-3", ""], json!([-3, null])),
    ] {
        let [first, second] = cells;
        let text = format!("lon,lat,lot\n139.70,35.60,{first}\n139.7,35.6,{second}\n");
        let (features, _) = convert_csv(&sandbox, &text);
        assert_eq!(list_members(&features, "/properties/lot"), expected);
    }
}

#[test]
fn an_exported_csv_file_reads_back_unchanged_and_has_no_formula() {
    let sandbox = Sandbox::new();
    let texts = [
        "+81-3-1234-5678",
        "@tochi",
        "-",
        "-1F",
        "=1+1",
        "'=1+1",
        "''-1F",
        "'quoted'",
        "-inf",
        "\t=1",
        " padded ",
        "line\r\n",
        "a,\nb 12\"",
        "\"a\",\r\n\"",
        "1.10",
        "007",
    ];
    let point = json!({ "type": "Point", "coordinates": [139.7, 35.6, 12.5] });
    let build_feature = |geometry: &Value, datum: Option<&str>, text: Option<&str>| json!({ "type": "Feature", "geometry": geometry, "properties": { "測地系": datum, "=note": text } });
    let mut features =
        texts.map(|text| build_feature(&point, Some("日本測地系"), Some(text))).to_vec();
    features.push(build_feature(&Value::Null, None, None));
    sandbox
        .write("in.json", json!({ "type": "FeatureCollection", "features": features }).to_string());
    sandbox.run_ok(&["convert", "in.json", "-o", "out.csv"]);
    assert_eq!(convert_file(&sandbox, "out.csv").0, convert_file(&sandbox, "in.json").0);

    assert!(!convert_file(&sandbox, "out.csv").1.contains("name no coordinate system"));

    let bytes = sandbox.read("out.csv");
    for row in csv::ReaderBuilder::new().has_headers(false).from_reader(&bytes[..]).records() {
        let cell = &row.unwrap()[2];
        assert!(cell == "-" || !cell.starts_with(['=', '+', '-', '@', '\t']), "{cell}");
    }

    // Without its `.csvt`, the datum column may describe the geometry or only the original data.
    std::fs::remove_file(sandbox.path("out.csvt")).unwrap();
    sandbox.assert_failure(&["convert", "out.csv", "-o", "-"], &["out.csv", "--crs"]);
}

#[test]
fn a_quote_at_the_end_of_a_multiline_cell_is_text_only_if_it_is_escaped() {
    let sandbox = Sandbox::new();
    // Empty lines, quotes in another cell, and each way to end the row.
    for (start, end) in [("\n\n139.7", "\n"), ("\r\n\"139.7\"", "\r\n"), ("139.7", "")] {
        let text = format!("lon,lat,note\n{start},35.6,\"a,\n12\"\"\"{end}");
        let (features, _) = convert_csv(&sandbox, &text);
        assert_eq!(list_members(&features, "/properties/note"), json!(["a,\n12\""]));

        sandbox.write("in.csv", format!("lon,lat,note\n{start},35.6,\"a\n139.8,35.7,\"b\"{end}"));
        sandbox.assert_failure(&["convert", "in.csv", "-o", "-"], &["unclosed quote"]);
        sandbox.write("in.csv", format!("lon,lat,note\n{start},35.6,\"a\n139.8,35.7,b{end}"));
        sandbox.assert_failure(&["convert", "in.csv", "-o", "-"], &["unclosed quote"]);
    }
}

#[test]
fn nested_empty_points_read_back_unchanged() {
    let sandbox = Sandbox::new();
    let text = "\u{feff}WKT\n\"MULTIPOINT(EMPTY,(139.7 35.6))\"\n\
        \"GEOMETRYCOLLECTION Z(POINT Z EMPTY,POINT Z(139.7 35.6 5))\"\n";
    sandbox.write("in.csv", text);
    sandbox.run_ok(&["convert", "in.csv", "-o", "out.csv"]);
    assert_eq!(String::from_utf8(sandbox.read("out.csv")).unwrap(), text);
}

#[test]
fn a_decimal_comma_in_metres_is_read_unless_it_could_separate_thousands() {
    let sandbox = Sandbox::new();
    let convert = ["convert", "in.csv", "--crs", "6677", "-o", "-"];
    let write_row = |separator: &str, cells: [&str; 2]| {
        let text = format!("easting{separator}northing\n{}\n", cells.join(separator));
        sandbox.write("in.csv", text);
    };
    for (separator, cells) in [
        ("\t", ["-7958,25", "-37874,5"]),
        ("\t", ["-958,125", "-37874,125"]),
        ("|", ["0,125", "874"]),
        (";", ["-958,125", "874,125"]),
    ] {
        write_row(separator, cells);
        let actual = sandbox.run_ok(&convert);
        write_row(
            separator,
            cells.map(|cell| cell.replace(',', ".")).each_ref().map(String::as_str),
        );
        assert_eq!(actual, sandbox.run_ok(&convert), "{cells:?}");
    }
    write_row("\t", ["-7,958", "-37,874"]);
    sandbox.assert_failure(&convert, &["line 2", "\"-7,958\" may separate decimals or thousands"]);
}

#[test]
fn a_row_with_no_usable_position_is_kept_counted_and_named() {
    let sandbox = Sandbox::new();
    for (header, valid, unusable) in [
        (
            "lon,lat",
            "139.76,35.68",
            &["#N/A,#N/A", ",", "139.76,", "0,0", "35.68,139.76", "NaN,35"][..],
        ),
        ("WKT", "POINT(139.76 35.68)", &["", "POINT(139.76", "POINT(35.68 139.76)"]),
    ] {
        for cells in unusable {
            let (features, stderr) =
                convert_csv(&sandbox, &format!("name,{header}\nA,{valid}\nB,{cells}\n"));
            assert_eq!(list_members(&features, "/properties/name"), json!(["A", "B"]));
            assert_eq!(
                list_members(&features, "/geometry/type"),
                json!(["Point", null]),
                "{cells}"
            );
            assert!(stderr.contains("without a geometry: 1 (in.csv, line 3"), "{stderr}");
        }
    }
    // The count covers all batches and one pass, and the first rows do not decide for the file.
    let rows = "#N/A,#N/A\n".repeat(30_000) + "139.76,35.68\n";
    sandbox.write("in.csv", format!("lon,lat\n{rows}"));
    let summary = sandbox.run_ok(&["convert", "in.csv", "-o", "out.parquet"]);
    assert!(summary.contains("geometry: 30000 (in.csv, line 2: "), "{summary}");
    assert_eq!(sandbox.run_json(&["tiles", "in.csv", "-o", "out.pmtiles"])["features"], 1);
}

#[test]
fn a_table_whose_positions_are_unusable_as_a_whole_is_rejected() {
    let sandbox = Sandbox::new();
    for (text, cause) in [
        ("lon,lat\n35.6,139.7\n35.7,139.8\n", "swapped"),
        ("lon,lat\n-8000,-35000\n12,34\n9000,100\n", "cannot be degrees"),
        ("lon,lat\n139°45′,35°40′\n", "\"139°45′\" is not a number"),
    ] {
        sandbox.write("in.csv", text);
        sandbox.assert_failure(&["convert", "in.csv", "-o", "out.fgb"], &["in.csv, line 2", cause]);
    }
}

#[test]
fn a_file_of_zero_bytes_is_rejected() {
    let sandbox = Sandbox::new();
    for name in ["a.csv", "a.xlsx", "a.geojson"] {
        sandbox.write(name, "");
        sandbox.assert_failure(&["convert", name, "-o", "-"], &[name, "the file is empty"]);
    }
}

#[test]
fn the_datum_that_a_table_states_is_applied() {
    let sandbox = Sandbox::new();
    let rows = ["日本測地系", "旧", "Tokyo", "世界測地系", "日本測地系2011", "不明", ""]
        .map(|datum| format!("35.68,139.76,{datum}\n"));
    let (features, stderr) = convert_csv(&sandbox, &format!("緯度,経度,測地系\n{}", rows.concat()));
    assert!(features[..3].iter().all(is_shifted_from_tokyo_datum), "{features:?}");
    assert_eq!(
        list_members(&features[3..], "/geometry/coordinates"),
        json!([[139.76, 35.68], [139.76, 35.68], null, null])
    );
    assert!(stderr.contains("2 (in.csv, line 7: 測地系 is \"不明\""), "{stderr}");
    let overridden = sandbox.run_ok(&["convert", "in.csv", "--crs", "6668", "-o", "-"]);
    assert_eq!(overridden.matches("[139.76,35.68]").count(), rows.len());

    let (features, _) =
        convert_csv(&sandbox, "緯度（日本測地系）,経度（日本測地系）\n35.68,139.76\n");
    assert!(is_shifted_from_tokyo_datum(&features[0]), "{features:?}");

    // The origin of plane zone IX.
    let (features, _) = convert_csv(&sandbox, "easting,northing,srid\n0,0,6677\n");
    let origin = json!({ "coordinates": [139.0 + 50.0 / 60.0, 36.0] });
    assert!(is_within_10_cm(&features[0]["geometry"], &origin), "{features:?}");

    sandbox.write("in.prj", r#"GEOGCS["GCS_Tokyo",DATUM["D_Tokyo",SPHEROID["Bessel_1841",6377397.155,299.1528128]],PRIMEM["Greenwich",0.0],UNIT["Degree",0.0174532925199433]]"#);
    let (features, _) = convert_csv(&sandbox, "X,Y\n139.76,35.68\n");
    assert!(is_shifted_from_tokyo_datum(&features[0]), "{features:?}");
    sandbox.run_ok(&["convert", "in.csv", "-o", "out.fgb"]);
    sandbox.assert_failure(&["convert", "out.fgb", "-fo", "in.csv"], &["in.prj", "remove it"]);
}

#[test]
fn a_projected_system_does_not_apply_to_longitude_and_latitude() {
    let sandbox = Sandbox::new();
    let (features, _) =
        convert_csv(&sandbox, "lon,lat,easting,northing,epsg\n8.54,47.37,465271,5246386,25832\n");
    assert_eq!(list_members(&features, "/geometry/coordinates"), json!([[8.54, 47.37]]));

    sandbox.write("plane.csv", "X,Y,経度,緯度\n-7958,-37874,139.7454,35.6586\n");
    sandbox.write("plane.prj", "EPSG:6677");
    let (features, _) = convert_file(&sandbox, "plane.csv");
    assert_eq!(list_members(&features, "/geometry/coordinates"), json!([[139.7454, 35.6586]]));
}

#[test]
fn a_prj_applies_to_its_csv_file_in_a_zip() {
    let sandbox = Sandbox::new();
    let files = [("a.csv", "lon,lat\n139.7,35.6\n"), ("a.prj", "EPSG:4301")];
    let files = files.map(|(name, text)| (name.to_owned(), text.as_bytes().to_vec()));
    sandbox.write("a.zip", pack::build_zip(files).unwrap());
    let (features, _) = convert_file(&sandbox, "a.zip");
    // The Tokyo datum is about 0.0032 degrees east of JGD there.
    let longitude = features[0]["geometry"]["coordinates"][0].as_f64().unwrap();
    assert!((longitude - 139.6968).abs() < 1e-4, "{longitude}");
}

#[test]
fn ingest_stores_the_prj_of_a_csv_file() {
    let files = [("a.csv", "lon,lat,name\n139.76,35.68,A\n"), ("a.prj", "EPSG:4301")];
    let files = files.map(|(name, text)| (name.to_owned(), text.as_bytes().to_vec()));
    for path in ["a.csv", "a.zip"] {
        let sandbox = Sandbox::new();
        sandbox.write("tochi-data/recipes/lots.toml", LOTS_RECIPE);
        sandbox.write("a.zip", pack::build_zip(files.clone()).unwrap());
        sandbox.write_all(files.clone());
        sandbox.run_ok(&["ingest", path, "--as", "lots", "--edition", "2020"]);
        std::fs::remove_file(sandbox.path("a.prj")).unwrap();
        let features = sandbox.export_features("lots");
        assert!(is_shifted_from_tokyo_datum(&features[0]), "{path}: {features:?}");
        assert_eq!(sandbox.run_json(&["audit"])["layers"][0]["reread"], 1);
    }
}

#[test]
fn the_prj_of_a_shapefile_applies_only_to_a_csv_copy_by_gdal() {
    let rows = [(build_rectangle(0.0, 0.0, 9.0, 9.0), vec!["1".into()])];
    let mut files = pack::build_shapefile("a", Some(Datum::Tokyo), &[("code", 2)], rows).unwrap();
    for (name, text, expected) in
        [("a.csv", "lon,lat\n139.76,35.68\n", false), ("a.csvt", "CoordX,CoordY", true)]
    {
        let sandbox = Sandbox::new();
        files.push((name.into(), text.into()));
        sandbox.write("a.zip", pack::build_zip(files.clone()).unwrap());
        sandbox.write_all(files.clone());
        for path in ["a.csv", "a.zip"] {
            let (features, _) = convert_file(&sandbox, path);
            let point = features.last().unwrap();
            assert_eq!(is_shifted_from_tokyo_datum(point), expected, "{path}: {point}");
        }
    }
}

#[test]
fn a_damaged_workbook_beside_other_data_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.csv", "lon,lat\n139.7,35.6\n");
    sandbox.write("in/b.xlsx", "not a workbook");
    sandbox.assert_failure(&["convert", "in", "-o", "out.gpkg"], &["b.xlsx", "not a valid ZIP"]);
}

#[test]
fn a_workbook_is_read_with_the_text_that_its_number_formats_display() {
    let sandbox = Sandbox::new();
    let mut workbook = build_formatted_workbook(&[
        ("id", 123.0, "000000"),
        ("postcode", 600_001.0, "000-0000"),
        ("yield", 0.045, "0.0%"),
        ("price", 1200.0, "#,##0"),
        ("area", 12.345, "0.00"),
        ("day", 43_891.0, "yyyy/m/d"),
        ("time", 43_891.5, "yyyy/m/d h:mm"),
        ("緯度", 35.7211, r#"0.0"度""#),
        ("経度", 139.7531, "0"),
    ]);
    workbook.save(sandbox.path("in.xlsx")).unwrap();
    let (features, _) = convert_file(&sandbox, "in.xlsx");
    let expected = json!([{
        "id": "000123", "postcode": "060-0001", "yield": "4.5%", "price": 1200, "area": 12.345,
        "day": "2020-03-01", "time": "2020-03-01 12:00:00",
    }]);
    assert_eq!(list_members(&features, "/properties"), expected);
    assert_eq!(features[0]["geometry"]["coordinates"], json!([139.7531, 35.7211]));
    assert_eq!(sandbox.run_json(&["inspect", "in.xlsx"])["layers"][0]["name"], "in");
    assert_eq!(sandbox.run_json(&["tiles", "in.xlsx", "-o", "out.pmtiles"])["features"], 1);
}

#[test]
fn each_worksheet_with_positions_is_a_layer() {
    let sandbox = Sandbox::new();
    let mut workbook = Workbook::new();
    workbook.add_worksheet().set_name("cover").unwrap().write(0, 0, "一覧").unwrap();
    for name in ["shops", "depots"] {
        let sheet = workbook.add_worksheet().set_name(name).unwrap();
        sheet.write(0, 1, "所在地一覧").unwrap();
        for (heading, column) in ["code", "lat", "lon", "datum"].into_iter().zip(1..) {
            sheet.merge_range(2, column, 3, column, heading, &Format::new()).unwrap();
        }
        sheet.write(4, 1, 7).unwrap().write_row(4, 2, ["35.68", "139.76", "日本測地系"]).unwrap();
        sheet.write_row(5, 1, ["007", "#N/A"]).unwrap();
    }
    let mut chart = Chart::new(ChartType::Line);
    chart.add_series().set_values("shops!$B$5:$B$6");
    workbook.add_chartsheet().insert_chart(0, 0, &chart).unwrap();
    workbook.save(sandbox.path("in.xlsx")).unwrap();

    let summary = sandbox.run_json(&["inspect", "in.xlsx"]);
    let layers = summary["layers"].as_array().unwrap();
    assert_eq!(list_members(layers, "/name"), json!(["shops", "depots"]));
    let (features, stderr) = convert_file(&sandbox, "in.xlsx");
    assert_eq!(list_members(&features, "/properties/code"), json!(["7", "007", "7", "007"]));
    assert!(is_shifted_from_tokyo_datum(&features[0]), "{features:?}");
    assert!(stderr.contains("sheet cover") && stderr.contains("sheet depots, line 6"), "{stderr}");
}

#[test]
fn a_table_without_positions_is_skipped_beside_other_data_and_rejected_alone() {
    let sandbox = Sandbox::new();
    let rows = [(build_rectangle(0.0, 0.0, 9.0, 9.0), vec!["1".into()])];
    let shapefile = pack::build_shapefile("lots", Some(Datum::Jgd), &[("code", 2)], rows).unwrap();
    let workbook = build_formatted_workbook(&[("code", 1.0, "0")]).save_to_buffer().unwrap();
    let tables =
        [("codes.csv".into(), b"code,label\n1,a\n".to_vec()), ("notes.xlsx".into(), workbook)];
    sandbox.write("in.zip", pack::build_zip(shapefile.into_iter().chain(tables.clone())).unwrap());
    let summary = sandbox.run_json(&["inspect", "in.zip"]);
    assert_eq!(list_members(summary["layers"].as_array().unwrap(), "/name"), json!(["lots"]));
    let summary = sandbox.run_json(&["tiles", "in.zip", "-o", "out.pmtiles"]);
    assert_eq!(summary["features"], 1);

    sandbox.write_all(tables);
    for name in ["codes.csv", "notes.xlsx"] {
        assert!(summary["notes"].to_string().contains(name), "{summary}");
        sandbox.assert_failure(&["inspect", name], &[name, "no columns lon and lat", "found code"]);
    }
}
