//! `tochi match`: matching the rows of a portfolio spreadsheet to buildings.

use calamine::{Data, Reader, Xlsx};
use rust_xlsxwriter::{ExcelDateTime, Format, Workbook};
use serde_json::{Value, json};
use tochi_geo::Datum;
use tochi_sample::pack::encode_cp932;

use crate::query::report::{ingest_street, to_lon_lat};
use crate::support::engine::on_both_engines;
use crate::support::harness::Sandbox;
use crate::support::mirror::Mirror;

on_both_engines! {
    each_row_gets_a_building_or_a_reason_and_ambiguous_rows_stay_unmatched,
}

/// Runs `tochi match` on the CSV `input`, and returns the space-separated `columns` of each row.
pub fn match_portfolio(sandbox: &Sandbox, input: impl AsRef<[u8]>, columns: &str) -> Value {
    sandbox.write("in.csv", input);
    sandbox.run_ok(&["match", "in.csv", "-fo", "out.csv"]);
    let bytes = sandbox.read("out.csv");
    let mut rows = csv::Reader::from_reader(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap());
    let rows = rows.deserialize::<std::collections::HashMap<String, String>>().map(Result::unwrap);
    rows.map(|row| columns.split(' ').map(|name| row[name].clone()).collect::<Value>()).collect()
}

fn each_row_gets_a_building_or_a_reason_and_ambiguous_rows_stay_unmatched(sandbox: &Sandbox) {
    ingest_street(sandbox);
    let [first, second, third, fourth] =
        [1, 2, 3, 4].map(|number| sandbox.get_asset_id(&format!("plateau:11999-bldg-{number}")));
    let [on_second, on_no_building] =
        [405.0, 300.0].map(|x| to_lon_lat(x, 155.0)).map(|[lon, lat]| format!("{lat},{lon}"));
    let deep = "3 to 5 m";
    let dry = "Outside every zone";
    let cases = [
        ("埼玉県架空市本町一丁目1番1号 301,,,,", [&*first, "high", deep]),
        ("架空市本町1-1-3,,,,", ["", "position", "Under 0.5 m"]),
        // The town's representative point lies in the first building, which must not match.
        ("架空市本町一丁目,,,,", ["", "area", ""]),
        ("架空市本町1-1,,,,", ["", "area", ""]),
        ("架空市本町1-1-9,,,,", ["", "area", ""]),
        ("本町1-1-1,,,,", ["", "ambiguous", ""]),
        ("架空市本町一丁目,甲ビル,,,", [&first, "medium", deep]),
        ("隣市本町一丁目,甲ビル,,,", ["", "area", ""]),
        (",甲びる,,,", [&first, "low", deep]),
        (",丙荘,,,", ["", "ambiguous", ""]),
        ("架空市本町1-1-4,丙荘,,,", [&third, "high", dry]),
        ("架空市本町1-1-2,甲ビル,,,", ["", "ambiguous", ""]),
        (&format!(",,{on_second},"), [&second, "high", dry]),
        (&format!(",,{on_no_building},"), ["", "position", dry]),
        (&format!("架空市本町1-1-1,,{on_second},"), ["", "ambiguous", ""]),
        (&format!("架空市本町1-1-3,,{on_second},"), ["", "ambiguous", ""]),
        (&format!("大阪府大阪市北区梅田1-1,,{on_second},"), ["", "ambiguous", ""]),
        ("大阪府大阪市架空市本町1-1,甲ビル,,,", ["", "area", ""]),
        ("架空市本町1-7-7,甲ビル,,,", ["", "ambiguous", ""]),
        ("架空市本町1-1-1,,,,A-001", [&first, "high", deep]),
        ("架空市本町1-1-1,,#N/A,#N/A,", [&first, "high", deep]),
        ("架空市本町1-1-1・2,,,,", [&first, "low", deep]),
        (&format!(",甲ビル,{on_second},"), ["", "ambiguous", ""]),
        (",,36.001,139.501,", ["", "area", ""]),
        (",,48.8566,2.3522,", ["", "none", ""]),
        (&format!(",,,,{}", fourth.to_lowercase()), [&fourth, "exact", dry]),
        (",,,,DNK-0000-0000-0001", ["", "none", ""]),
    ];
    let input = cases
        .iter()
        .fold("住所,建物名,緯度,経度,資産ID\n".to_owned(), |text, (row, _)| {
            text + row + "\n"
        });
    let rows = match_portfolio(sandbox, &input, "asset_id match flood_largest");
    for ((row, expected), actual) in cases.iter().zip(rows.as_array().unwrap()) {
        assert_eq!(*actual, json!(expected), "{row}");
    }
    let details = match_portfolio(
        sandbox,
        &input,
        "candidates building_name height_m_source flood_largest_source tsunami",
    );
    assert!([&third, &fourth].iter().all(|id| details[9][0].as_str().unwrap().contains(*id)));
    assert_eq!(
        json!([details[12][1], details[0][2], details[0][4]]),
        json!(["'=乙ビル", "PLATEAU 2020", "Layer not loaded"])
    );
    assert!(details[0][3].as_str().unwrap().starts_with("River flooding 2024, A31b"), "{details}");
    assert!(String::from_utf8(sandbox.read("out.csv.notice.txt")).unwrap().contains("Tributaries"));
}

#[test]
fn spreadsheet_encodings_and_layouts_give_the_same_result() {
    let sandbox = Sandbox::new();
    ingest_street(&sandbox);
    let clean = "番号,所在地\n001,架空市本町1-1-1\n002,架空市本町1-1-2\n";
    let expected = match_portfolio(&sandbox, clean, "番号 asset_id match flood_largest");
    assert_eq!(expected[1][1], sandbox.get_asset_id("plateau:11999-bldg-2"));
    for variant in [
        encode_cp932(&clean.replace('\n', "\r\n")),
        format!("\u{feff}{clean}").into(),
        format!("保有物件一覧,\n,\n{clean}").into(),
        format!("所在地（2026年4月現在）\n{clean}").into(),
        "番号,市区町村,町名,丁目,番地,号\n001,架空市,本町,1,1,1\n002,架空市,本町,1丁目,1,2\n".into(),
        "番号,住居表示,所在地,地番\n001,架空市本町1-1-1,隣市本町,77\n002,,架空市本町1-1-2,78\n".into(),
        clean.replace('\n', "\n,\n\n").into(),
        clean.replace("1-1-", "１－１－").into(),
        clean.replace(',', "\t").replace("所在地", " ADDRESS ").into(),
        "番号;都道府県;市区町村;所在地（住居表示）\n001;埼玉県;架空市;本町1-1-1\n002;埼玉県;架空市;架空市本町1-1-2\n".into(),
    ] {
        assert_eq!(match_portfolio(&sandbox, &variant, "番号 asset_id match flood_largest"), expected, "{}", String::from_utf8_lossy(&variant));
    }
    // Excel's "Unicode Text" format: tab-separated UTF-16 with a BOM.
    let unicode_text = format!("\u{feff}{}", clean.replace(',', "\t"));
    sandbox.write(
        "in.txt",
        unicode_text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    sandbox.run_ok(&["match", "in.txt", "-fo", "out.csv"]);
    assert!(
        String::from_utf8(sandbox.read("out.csv"))
            .unwrap()
            .contains(expected[1][1].as_str().unwrap())
    );
    for (text, cause) in [
        ("住所,所在地\n隣市,架空市\n", "could be the same"),
        ("住所,備考\n隣市,\"12 inch\n架空市,\n", "line 2: the row has an unclosed quote"),
    ] {
        sandbox.write("odd.csv", text);
        sandbox.assert_failure(&["match", "odd.csv", "-o", "odd.xlsx"], &[cause]);
    }
    sandbox.write("odd.csv", "番号,場所の説明\n1,架空市本町1-1-1\n");
    sandbox.assert_failure(&["match", "odd.csv", "-o", "odd.xlsx"], &["odd.csv", "--address"]);
    assert_eq!(
        sandbox.run_json(&["match", "odd.csv", "-o", "odd.xlsx", "--address", "場所の説明"])["matches"],
        json!({ "high": 1 })
    );
    sandbox.assert_failure(&["match", "in.csv", "-o", "odd.xlsx"], &["exists"]);
}

#[test]
fn a_workbook_keeps_its_numbers_and_dates_and_gains_no_formula() {
    let sandbox = Sandbox::new();
    ingest_street(&sandbox);
    let mut workbook = Workbook::new();
    workbook.add_worksheet().write(0, 0, "表紙").unwrap();
    let sheet = workbook.add_worksheet();
    sheet
        .write(0, 0, "保有物件")
        .unwrap()
        .write_row(2, 0, ["住所", "簿価", "取得日", "備考", "match"])
        .unwrap();
    sheet
        .write(4, 0, "架空市本町1-1-2")
        .unwrap()
        .write(4, 1, 1250.5)
        .unwrap()
        .write_row(4, 3, ["=1+1", "007"])
        .unwrap();
    sheet
        .write_with_format(
            4,
            2,
            ExcelDateTime::from_ymd(2019, 4, 1).unwrap(),
            &Format::new().set_num_format("yyyy/m/d"),
        )
        .unwrap();
    workbook.save(sandbox.path("in.xlsx")).unwrap();
    sandbox.run_ok(&["match", "in.xlsx", "-o", "out.xlsx", "--lang", "ja"]);

    let mut workbook: Xlsx<_> = calamine::open_workbook(sandbox.path("out.xlsx")).unwrap();
    assert!(workbook.worksheet_formula("Sheet1").unwrap().is_empty());
    let cells = workbook.worksheet_range("Sheet1").unwrap();
    let [header, row] = cells.rows().collect::<Vec<_>>()[..] else { panic!("{cells:?}") };
    let get_cell =
        |name: &str| row[header.iter().position(|heading| heading == name).unwrap()].clone();
    assert!(
        matches!(get_cell("取得日"), Data::DateTime(day) if day.to_ymd_hms_milli() == (2019, 4, 1, 0, 0, 0, 0))
    );
    assert_eq!(["簿価", "height_m"].map(get_cell), [1250.5, 9.0].map(Data::Float));
    assert_eq!(
        ["備考", "match", "tochi_match", "building_name", "flood_largest"].map(get_cell),
        ["=1+1", "007", "high", "=乙ビル", "区域外"].map(|text| Data::String(text.into()))
    );
}

/// Builds a workbook with one row, from the heading, the number and the number format of each column.
pub fn build_formatted_workbook(columns: &[(&str, f64, &str)]) -> Workbook {
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet();
    for (&(heading, number, code), column) in columns.iter().zip(0..) {
        sheet.write(0, column, heading).unwrap();
        sheet.write_with_format(1, column, number, &Format::new().set_num_format(code)).unwrap();
    }
    workbook
}

#[test]
fn number_formats_survive_in_both_output_formats() {
    let sandbox = Sandbox::new();
    ingest_street(&sandbox);
    let [lon, lat] = to_lon_lat(405.0, 155.0);
    let mut workbook = build_formatted_workbook(&[
        ("物件番号", 123.0, "000000"),
        ("郵便番号", 600_001.0, "000-0000"),
        ("利回り", 0.045, "0.0%"),
        ("簿価", 1250.5, "#,##0"),
        ("緯度", lat, r#"0.0"度""#),
        ("経度", lon, r#"0.0"度""#),
    ]);
    workbook.save(sandbox.path("in.xlsx")).unwrap();
    sandbox.run_ok(&["match", "in.xlsx", "-o", "matched.xlsx"]);
    for input in ["in.xlsx", "matched.xlsx"] {
        sandbox.run_ok(&["match", input, "-fo", "out.csv"]);
        let text = String::from_utf8(sandbox.read("out.csv")).unwrap();
        assert!(text.contains("\n000123,060-0001,4.5%,1250.5,"), "{text}");
        assert!(text.contains(&sandbox.get_asset_id("plateau:11999-bldg-2")), "{text}");
    }
    let mut matched: Xlsx<_> = calamine::open_workbook(sandbox.path("matched.xlsx")).unwrap();
    assert_eq!(matched.worksheet_range("Sheet1").unwrap()[(1, 2)], Data::Float(0.045));

    // Excel turns the lot 11-13 into a date, whose ISO text would also be a valid lot.
    let mut workbook = build_formatted_workbook(&[("地番", 46_339.0, r#"m"月"d"日""#)]);
    workbook.save(sandbox.path("lot.xlsx")).unwrap();
    sandbox.run_ok(&["match", "lot.xlsx", "-fo", "out.csv"]);
    assert!(String::from_utf8(sandbox.read("out.csv")).unwrap().contains("has become a date"));
}

#[test]
fn matching_its_own_csv_output_again_changes_no_cell() {
    let sandbox = Sandbox::new();
    ingest_street(&sandbox);
    let expected = json!([["'=1+1", "''-1F", "'a"]]);
    assert_eq!(
        match_portfolio(&sandbox, "建物名,a,b,c\n甲ビル,=1+1,''-1F,'a\n", "a b c"),
        expected
    );
    assert_eq!(match_portfolio(&sandbox, sandbox.read("out.csv"), "a b c"), expected);
}

#[test]
fn coordinates_are_converted_from_the_datum_that_the_table_states() {
    let sandbox = Sandbox::new();
    ingest_street(&sandbox);
    let jgd = to_lon_lat(405.0, 155.0);
    let [jgd, tokyo] =
        [jgd, Datum::Tokyo.convert_from_jgd(jgd)].map(|[lon, lat]| format!("{lat},{lon}"));
    let id = sandbox.get_asset_id("plateau:11999-bldg-2");
    for (input, expected) in [
        (
            format!(
                "緯度,経度,測地系\n{tokyo},日本測地系\n{tokyo},EPSG:4301\n{jgd},世界測地系\n{jgd},不明\n"
            ),
            json!([[id], [id], [id], [""]]),
        ),
        (format!("緯度(日本測地系),経度(日本測地系)\n{tokyo}\n"), json!([[id]])),
        (format!("一覧（日本測地系）\n緯度,経度\n{jgd}\n"), json!([[""]])),
    ] {
        assert_eq!(match_portfolio(&sandbox, &input, "asset_id"), expected, "{input}");
    }
}

#[test]
fn missing_sources_are_reported_and_the_gather_flag_fetches_them() {
    let sandbox = Sandbox::new();
    let _mirror = Mirror::start_with_town(&sandbox);
    sandbox.run_ok(&["db", "migrate"]);
    sandbox.write("in.csv", "住所,建物名\n埼玉県架空市,甲ビル\n");
    assert_eq!(
        sandbox.run_json(&["match", "in.csv", "-o", "out.csv"])["gather"],
        json!(["tochi gather 11 --source abr"])
    );
    // The mirror serves no layers, so the run partly fails.
    let stdout = sandbox.assert_partial_failure(
        &["match", "in.csv", "-fo", "out.csv", "--gather", "--json"],
        &["tochi gather 11999 --source abr,osm,plateau"],
    );
    assert_eq!(serde_json::from_str::<Value>(&stdout).unwrap()["matches"], json!({ "medium": 1 }));
}

#[test]
fn cells_corrupted_by_a_spreadsheet_are_reported_and_never_matched() {
    let sandbox = Sandbox::new();
    ingest_street(&sandbox);
    let rows = ["1-1", "1-Jan", "Jan-01", "1月1日", "1/1", "2026-01-01"]
        .map(|lot| format!("架空市本町一丁目,{lot}\n"));
    let results =
        match_portfolio(&sandbox, format!("住所,番地\n{}", rows.concat()), "match match_note");
    assert_eq!(results[0][0], "high");
    for row in &results.as_array().unwrap()[1..] {
        assert!(row[0] == "none" && row[1].as_str().unwrap().contains("date"), "{row}");
    }

    let jgd = "緯度(日本測地系2011),経度(日本測地系2011)\n36.0001,139.5001\n";
    assert_eq!(match_portfolio(&sandbox, jgd, "match"), json!([["position"]]));
    let multiline = "建物名,備考\n甲ビル,\"a,\nb \"\"c\"\"\"";
    assert_eq!(match_portfolio(&sandbox, multiline, "備考"), json!([["a,\nb \"c\""]]));
    for (input, expected_texts) in [
        (&*jgd.replacen("2011", "", 1), ["緯度(日本測地系)", "Tokyo datum"]),
        ("建物名,備考\n甲ビル,\"a\n丙荘,\"b\"\n", ["line 2", "unclosed quote"]),
        ("建物名,備考\r\n甲ビル,\"a\r\n丙荘,\"b\"\r\n", ["line 2", "unclosed quote"]),
        ("住所,建物名\n,甲ビル\n架空市本町1-1-1", ["line 3", "truncated"]),
    ] {
        sandbox.write("in.csv", input);
        sandbox.assert_failure(&["match", "in.csv", "-fo", "out.csv"], &expected_texts);
    }
}
