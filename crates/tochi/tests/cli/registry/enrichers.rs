//! Enrichment from registers, operator spreadsheets and Foursquare places, and `export --without`.

use serde_json::{Value, json};
use tochi_sample::citygml::Building;
use tochi_sample::{enrichers, estat};

use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_house, build_rectangle, build_way, get_shared_path};

on_both_engines! {
    a_register_row_applies_only_while_it_matches_exactly_one_building,
    only_the_public_columns_of_an_operator_spreadsheet_are_published,
}

/// Ingests 本町一丁目 with 甲ビル, 山田邸, and two buildings named 乙ビル in different meshes.
pub fn ingest_town(sandbox: &Sandbox) {
    let area = estat::Area {
        code: "11999001001".into(),
        city: "架空市".into(),
        name: "本町一丁目".into(),
        boundary: build_rectangle(-900.0, 0.0, 1800.0, 400.0),
    };
    sandbox.write_all(estat::build_shapefile("r2ka11999", &[area]).unwrap());
    sandbox.run_ok(&["ingest", "r2ka11999.shp"]);
    sandbox.accept_terms();
    let named =
        [(1, 100.0, "甲ビル"), (2, 700.0, "乙ビル"), (3, -700.0, "乙ビル"), (4, 300.0, "山田邸")];
    sandbox.ingest_plateau(
        "2023",
        &named.map(|(number, x, name)| Building {
            name: Some(name.into()),
            ..build_house(number, x, 100.0)
        }),
    );
}

/// Returns the value of `field` on the page of 甲ビル.
fn get_field_value(sandbox: &Sandbox, field: &str) -> Value {
    sandbox.show_building("plateau:11999-bldg-1")["fields"][field]["value"].clone()
}

fn a_register_row_applies_only_while_it_matches_exactly_one_building(sandbox: &Sandbox) {
    let table = r#"<table><tr><td rowspan="2">物件名</td><td rowspan="2">所在地(注1)</td><td colspan="2">建物</td></tr>
        <tr><td>構造・階数</td><td>延床面積（坪）</td></tr>
        <tr><td>甲ﾋﾞﾙ（注2）</td><td>埼玉県架空市本町１丁目２番３号</td><td>鉄骨造 地下1階付8階建</td><td>1,210</td></tr>
        <tr><td>乙ビル</td><td>架空市本町1-5</td><td>RC造</td><td>10</td></tr>
        <tr><td>山田邸</td><td>架空市本町2-5</td><td>木造</td><td>10</td></tr>
        <tr><td colspan="3">合計</td><td>1,230</td></tr></table>"#;
    sandbox.write("fund.xbrl", enrichers::build_filing("G1", "2024-06-30", false, table));
    sandbox.run_ok(&["ingest", "fund.xbrl"]);
    ingest_town(sandbox);
    let values = ["floor_area_m2", "floors_above", "floors_below", "structure", "reported_by"]
        .map(|field| get_field_value(sandbox, field));
    assert_eq!(json!(values), json!([4000.0, 8, 1, "steel", "架空投資法人"]));
    let list_unmatched_rows = || -> Value {
        sandbox.run_json(&["review", "rows"])["rows"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| json!([row["name"], row["verdict"]]))
            .collect()
    };
    assert_eq!(list_unmatched_rows(), json!([["乙ビル", "ambiguous"], ["山田邸", "unmatched"]]));

    // A building with the same name in another mesh makes the match ambiguous.
    sandbox.ingest_osm(&[build_way(
        1,
        build_rectangle(-500.0, 100.0, 9.0, 9.0),
        &[("name", "甲ビル")],
    )]);
    assert_eq!(get_field_value(sandbox, "floors_above"), Value::Null);
    sandbox.ingest_osm(&[build_way(
        1,
        build_rectangle(-500.0, 100.0, 9.0, 9.0),
        &[("name", "丙ビル")],
    )]);
    assert_eq!(get_field_value(sandbox, "floors_above"), 8);

    // The next filing omits 甲ビル.
    sandbox.write(
        "next.xbrl",
        enrichers::build_filing(
            "G1",
            "2024-12-31",
            false,
            &enrichers::build_html_table(&["物件名|所在地", "丁ビル|架空市本町1-9"]),
        ),
    );
    assert!(sandbox.run_ok(&["ingest", "next.xbrl"]).contains("review rows"));
    assert_eq!(
        (get_field_value(sandbox, "reported_by"), list_unmatched_rows()),
        (Value::Null, json!([["丁ビル", "unmatched"]]))
    );
    sandbox.run_ok(&["audit"]);
}

fn only_the_public_columns_of_an_operator_spreadsheet_are_published(sandbox: &Sandbox) {
    ingest_town(sandbox);
    sandbox.write(
        "鈴木様の物件.csv",
        "保有一覧\n\n名称,住所,階数,竣工,住所(所有者)\n甲ビル,架空市本町1-77-88 鈴木方,12,平成3年4月,鈴木一郎\n",
    );
    let ingest = |public: &str| {
        sandbox.write("鈴木様の物件.toml", format!("label = 'ours'\npublic = [{public}]\n[columns]\nname = '名称'\naddress = '住所'\nfloors_above = '階数'\nbuilt = '竣工'"));
        sandbox.run_ok(&["ingest", "鈴木様の物件.csv"]);
    };
    let feed = sandbox.read_feed(0);
    ingest("");
    assert_eq!(sandbox.read_feed(0), feed);
    ingest("'built'");
    assert_eq!(
        (get_field_value(sandbox, "built"), get_field_value(sandbox, "floors_above")),
        (json!(1991), Value::Null)
    );
    let published = [
        sandbox.show_building("plateau:11999-bldg-1"),
        json!(sandbox.read_feed(0)),
        json!(sandbox.export_buildings()),
    ]
    .map(|json| json.to_string())
    .concat();
    assert!(!published.contains("鈴木") && !published.contains("77-88"), "{published}");
    ingest("'address'");
    assert_eq!(get_field_value(sandbox, "address"), "架空市本町1-77-88");
    sandbox.run_ok(&["audit"]);
}

#[test]
fn a_register_gives_the_same_values_in_each_format_and_encoding() {
    let rows = ["建物番号|建物名|所在地|延べ面積|届出状況", "7|甲ビル|架空市本町一丁目2|2500|完了"];
    let csv = rows.join("\r\n").replace('|', ",");
    let variants: [(&str, Vec<u8>); 4] = [
        ("a.csv", csv.clone().into()),
        (
            "a.CSV",
            tochi_sample::pack::encode_cp932(&format!(
                "一覧\r\n\r\n{}",
                csv.replace("2500", "\"２，５００㎡\"")
            )),
        ),
        ("a.tsv", csv.replace(',', "\t").into()),
        ("a.html", tochi_sample::pack::encode_cp932(&enrichers::build_html_table(&rows))),
    ];
    for (name, bytes) in variants {
        let sandbox = Sandbox::new();
        ingest_town(&sandbox);
        sandbox.write(name, bytes);
        sandbox.run_ok(&["ingest", name]);
        assert_eq!(get_field_value(&sandbox, "floor_area_m2"), 2500.0, "{name}");
    }
}

#[test]
#[ignore = "needs GDAL"]
fn a_register_is_read_from_a_workbook() {
    let sandbox = Sandbox::new();
    ingest_town(&sandbox);
    sandbox.write("a.csv", "認定日,マンション名,所在地\n2023-04-03,甲ビル,架空市本町一丁目2\n");
    crate::support::harness::run_tool(
        "ogr2ogr",
        &["-oo", "AUTODETECT_TYPE=YES", "a.xlsx", "a.csv"],
        &sandbox,
    );
    sandbox.run_ok(&["ingest", "a.xlsx"]);
    assert_eq!(get_field_value(&sandbox, "certified"), "2023-04-03");
}

#[test]
#[ignore = "needs the real files"]
fn the_facilities_of_real_filings_are_read_and_none_is_guessed() {
    let sandbox = Sandbox::new();
    sandbox.run_ok(&[
        "ingest",
        &get_shared_path("data/edinet/S100TMMG_major_facilities.xbrl"),
        &get_shared_path("data/edinet/S100U4EY_major_facilities.xbrl"),
    ]);
    let rows = sandbox.run_ok(&["review", "rows"]);
    assert!(
        rows.contains("本社, 京都市南区")
            && rows.contains("宇治工場, 京都府宇治市")
            && rows.contains("東京都中央区"),
        "{rows}"
    );
}

#[test]
fn a_place_is_a_venue_until_it_closes() {
    let sandbox = Sandbox::new();
    ingest_town(&sandbox);
    for (closed, venues) in [("", json!(["喫茶"])), ("2024-05-01", json!([]))] {
        sandbox.write(
            "places.parquet",
            enrichers::build_foursquare_file(&[(
                "a",
                "喫茶",
                build_rectangle(105.0, 105.0, 1.0, 1.0)[0],
                closed,
            )])
            .unwrap(),
        );
        sandbox.run_ok(&["ingest", "places.parquet"]);
        let page = sandbox.show_building("plateau:11999-bldg-1");
        assert_eq!(
            page["venues"]
                .as_array()
                .unwrap()
                .iter()
                .map(|venue| venue["name"].clone())
                .collect::<Value>(),
            venues
        );
    }
}

#[test]
fn an_export_without_a_source_equals_a_registry_that_never_ingested_it() {
    let sandbox = Sandbox::new();
    ingest_town(&sandbox);
    sandbox.write(
        "a.csv",
        "建物番号,建物名,所在地,延べ面積,届出状況\n1,丙ビル,架空市本町1-2,2500,完了\n",
    );
    sandbox.run_ok(&["ingest", "a.csv"]);
    let before = sandbox.export_buildings();
    sandbox.ingest_osm(&[
        build_way(
            1,
            build_rectangle(100.0, 100.0, 10.0, 10.0),
            &[("name", "丙ビル"), ("height", "9")],
        ),
        build_way(2, build_rectangle(400.0, 100.0, 9.0, 9.0), &[]),
    ]);
    assert_eq!(get_field_value(&sandbox, "floor_area_m2"), 2500.0);
    let output = sandbox.run(&["export", "buildings", "--without", "osm", "-o", "-"]);
    let mut without_osm: Vec<Value> =
        output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    without_osm.sort_by_key(|feature| feature["properties"]["records"][0].to_string());
    assert_eq!(without_osm, before);
    assert!(!output.stderr.contains("OpenStreetMap"), "{}", output.stderr);
}

#[test]
fn a_building_of_the_demo_has_facts_from_every_source() {
    let sandbox = Sandbox::new();
    sandbox.run_ok(&["demo", "--no-serve", "--data", "tochi-data"]);
    let page = sandbox.show_building("wikidata:Q0");
    let text = page["fields"].to_string() + &page["venues"].to_string();
    for source in [
        "plateau",
        "osm",
        "estat",
        "abr",
        "wikidata",
        "jreit",
        "edinet",
        "green",
        "mankan",
        "own",
        "foursquare",
        "nominatim",
    ] {
        assert!(text.contains(&format!(r#""source":"{source}""#)), "{source}");
    }
    assert!(
        page["fields"]["height_m"]["conflicts"][0].is_object() && page["photos"][0].is_object(),
        "{page}"
    );
    sandbox.run_ok(&["audit"]);
}

#[test]
fn nested_column_headings_are_combined_and_a_correction_wins_over_a_later_ingest() {
    let sandbox = Sandbox::new();
    ingest_town(&sandbox);
    let merged = r#"<table><tr><td rowspan="2">物件名</td><td colspan="2">階数</td><td colspan="2">延床面積</td></tr>
        <tr><td>地上</td><td>地下</td><td>全体</td><td>持分</td></tr><tr><td>甲ビル</td><td>12</td><td>2</td><td>900</td><td>300</td></tr></table>"#;
    let tables = ["甲ビル|埼玉県架空市", "甲ビル|埼玉県架空市本町1-2"]
        .map(|row| enrichers::build_html_table(&["物件名|所在地", row]))
        .concat()
        + merged;
    sandbox.write("correction.xbrl", enrichers::build_filing("G1", "2024-06-30", true, &tables));
    sandbox.write(
        "report.xbrl",
        enrichers::build_filing("G1", "2024-06-30", false, &tables.replace("900", "800")),
    );
    for file in ["correction.xbrl", "report.xbrl"] {
        sandbox.run_ok(&["ingest", file]);
        assert_eq!(
            json!(
                ["floors_above", "floors_below", "floor_area_m2"]
                    .map(|field| get_field_value(&sandbox, field))
            ),
            json!([12, 2, 900.0])
        );
    }
    sandbox.run_ok(&["audit"]);
}

#[test]
fn a_cell_gives_its_exact_value_or_a_diagnostic() {
    let sandbox = Sandbox::new();
    ingest_town(&sandbox);
    for (cells, expected) in [
        ("300㎡,R5.4.3", json!([300.0, "2023-04-03"])),
        ("\"1.234,5\",2023/2/30", json!([null, null])),
        ("198.000,45017", json!([null, null])),
        ("121,4/1/2023", json!([400.0, null])),
    ] {
        sandbox.write(
            "a.csv",
            format!(
                "マンション名,所在地,延床面積(坪),認定日\n甲ビル,〒374-0024 架空市本町1-2,{cells}\n"
            ),
        );
        let stdout = ["green", "mankan"]
            .map(|source| sandbox.run_ok(&["ingest", "a.csv", "--as", source]))
            .concat();
        assert_eq!(
            json!([
                get_field_value(&sandbox, "floor_area_m2"),
                get_field_value(&sandbox, "certified")
            ]),
            expected,
            "{cells}"
        );
        assert_eq!(stdout.contains("left unknown"), expected[1].is_null(), "{stdout}");
    }
}

#[test]
fn a_private_spreadsheet_without_a_mapping_is_not_detected_as_a_register() {
    let sandbox = Sandbox::new();
    sandbox.write("台帳.csv", "建物番号,建物名,所在地\n1,甲ビル,架空市本町1-2\n");
    sandbox.assert_failure(&["ingest", "台帳.csv"], &["the input is not a file of"]);
    sandbox.write("台帳.toml.txt", "label = 'ours'");
    sandbox.assert_failure(&["ingest", "台帳.csv"], &["台帳.toml.txt", "must end in .toml"]);
}

#[test]
fn an_operator_spreadsheet_uses_the_units_in_its_title_headings_cells_or_formats() {
    let sandbox = Sandbox::new();
    ingest_town(&sandbox);
    sandbox.write(
        "a.TOML",
        "label = 'ours'\npublic = ['floor_area_m2', 'height_m', 'structure']\n[columns]\nname = '名称'\n\
         address = '住所'\nfloor_area_m2 = '面積'\nheight_m = '高さ'\nstructure = '構造'",
    );
    let get_operator_value = |field| {
        let chosen = sandbox.show_building("plateau:11999-bldg-1")["fields"][field].take();
        if chosen["source"] == "own" { chosen["value"].clone() } else { Value::Null }
    };
    for (title, headings, cells, expected, note) in [
        (
            "一覧（単位：坪）\n",
            "面積,高さ(mm),構造",
            "121,9000,W造",
            json!([400.0, 9.0, "wood"]),
            "",
        ),
        ("", "面積,高さ,構造", "50平米,800cm,ALC", json!([50.0, 8.0, null]), "\"ALC\" in row 2"),
        (
            "",
            "面積,高さ,構造,高さ",
            "60,7,RC,8",
            json!([60.0, null, "reinforced_concrete"]),
            "one heading",
        ),
    ] {
        sandbox
            .write("a.csv", format!("{title}名称,住所,{headings}\n甲ビル,架空市本町1-2,{cells}\n"));
        assert!(sandbox.run_ok(&["ingest", "a.csv"]).contains(note), "{note}");
        assert_eq!(
            json!(["floor_area_m2", "height_m", "structure"].map(get_operator_value)),
            expected
        );
    }

    let mut workbook = rust_xlsxwriter::Workbook::new();
    let sheet = workbook.add_worksheet();
    let tsubo_format = rust_xlsxwriter::Format::new().set_num_format("#,##0\"坪\"");
    sheet.write_row(0, 0, ["名称", "住所", "面積", "高さ", "構造"]).unwrap();
    sheet.write_row(1, 0, ["甲ビル", "架空市本町1-2"]).unwrap();
    sheet.write_number_with_format(1, 2, 242, &tsubo_format).unwrap();
    sandbox.write("a.xlsx", workbook.save_to_buffer().unwrap());
    sandbox.run_ok(&["ingest", "a.xlsx"]);
    assert_eq!(get_operator_value("floor_area_m2"), 800.0);
}
