//! Table values are converted from their units, and a private table is not detected as a register.

use serde_json::{Value, json};
use tochi_sample::enrichers::build_html_table;

use crate::query::portfolio::build_formatted_workbook;
use crate::registry::enrichers::ingest_town;
use crate::support::engine::on_both_engines;
use crate::support::harness::Sandbox;

on_both_engines! {
    a_value_in_another_unit_is_converted_or_left_unknown,
    a_private_table_with_register_headings_is_rejected,
}

#[test]
fn a_row_of_totals_or_of_punctuation_is_not_a_building() {
    let sandbox = Sandbox::new();
    ingest_town(&sandbox);
    sandbox.write(
        "a.toml",
        "label = 'ours'\npublic = []\ncolumns = { name = 'name', address = 'address' }",
    );
    sandbox.write(
        "a.csv",
        "```csv\nname,address\n---,---\n甲ビル,架空市本町1-2\nGrand Total,\n合計,\n```\n",
    );
    let summary = sandbox.run_json(&["ingest", "a.csv"]);
    assert_eq!(summary["units"][0]["records"], 1, "{summary}");
}

#[test]
fn the_codes_of_an_address_table_are_restored_from_floating_point_numbers() {
    let sandbox = Sandbox::new();
    let header = "lg_code,machiaza_id,city,ward,oaza_cho,chome,koaza,post_code";
    let rows = [1, 2].map(|id| format!("302015.0,{id}000.0,和歌山市,,葵町,,,640827{id}.0\n"));
    sandbox.write("a.csv", format!("{header}\n{}", rows.concat()));
    sandbox.run_ok(&["ingest", "a.csv"]);
    // Only the postcode tells the two towns apart.
    assert_eq!(sandbox.run_json(&["address", "〒640-8272 和歌山市葵町"])["town_id"], "0002000");
}

#[test]
fn a_number_format_changes_an_ingested_quantity_only_by_its_unit() {
    let sandbox = Sandbox::new();
    ingest_town(&sandbox);
    let columns = "name = '物件', address = '住所', floor_area_m2 = '延床面積'";
    sandbox.write(
        "a.toml",
        format!("label = 'ours'\npublic = ['floor_area_m2']\ncolumns = {{ {columns} }}"),
    );
    for (number, code, expected) in
        [(1234.5, "000-000", 1234.5), (1000.0, r#"#,##0"坪""#, 3305.79), (2000.0, "0%", 2000.0)]
    {
        let mut workbook = build_formatted_workbook(&[("延床面積", number, code)]);
        let sheet = workbook.worksheet_from_index(0).unwrap();
        sheet.write_row_matrix(0, 1, [["物件", "住所"], ["甲ビル", "架空市本町1-2"]]).unwrap();
        workbook.save(sandbox.path("a.xlsx")).unwrap();
        sandbox.run_ok(&["ingest", "a.xlsx"]);
        let building = sandbox.show_building("plateau:11999-bldg-1");
        assert_eq!(building["fields"]["floor_area_m2"]["value"], expected, "{code}");
    }
}

fn a_value_in_another_unit_is_converted_or_left_unknown(sandbox: &Sandbox) {
    ingest_town(sandbox);
    let (tsubo, square_feet) = (json!(3305.79), json!(92.9));
    for (field, headings, cells, expected) in [
        ("floor_area_m2", "延床面積,単位", "1000,坪", &tsubo),
        ("floor_area_m2", "延床面積,単位", "1000,㎡", &json!(1000.0)),
        ("floor_area_m2", "延床面積,単位", "1000,反", &Value::Null),
        ("floor_area_m2", "延床面積", "1000\n※面積は坪で記載,,", &tsubo),
        ("floor_area_m2", "延床面積,賃料,賃料単位", "1000,2,坪", &Value::Null),
        ("floor_area_m2", "延床面積,備考", "1000,面積は坪表示", &Value::Null),
        ("floor_area_m2", "Floor area (sq ft)", "1000", &square_feet),
        ("floor_area_m2", "Floor area", "1000 sq ft", &square_feet),
        ("floor_area_m2", "GFA (tsubo)", "1000", &tsubo),
        ("floor_area_m2", "Surface (pi²)", "1000", &Value::Null),
        ("floor_area_m2", "延床面積", "1.25E+03", &json!(1250.0)),
        ("height_m", "Height (ft)", "100", &json!(30.48)),
    ] {
        let heading = headings.split(',').next().unwrap();
        let columns = format!("name = '物件', address = '住所', {field} = '{heading}'");
        sandbox.write(
            "a.toml",
            format!("label = 'ours'\npublic = ['{field}']\ncolumns = {{ {columns} }}"),
        );
        sandbox.write("a.csv", format!("物件,住所,{headings}\n甲ビル,架空市本町1-2,{cells}\n"));
        let summary = sandbox.run_ok(&["ingest", "a.csv"]);
        let selected = sandbox.show_building("plateau:11999-bldg-1")["fields"][field].take();
        let value = if selected["source"] == "own" { &selected["value"] } else { &Value::Null };
        assert_eq!(value, expected, "{headings}: {cells}");
        assert_eq!(summary.contains("the unit is unclear"), expected.is_null(), "{summary}");
    }
}

fn a_private_table_with_register_headings_is_rejected(sandbox: &Sandbox) {
    ingest_town(sandbox);
    let register =
        build_html_table(&["認定日|マンション名|所在地", "2024/5/1|乙ビル|架空市本町1-5"]);
    let private = build_html_table(&["物件名|所在地|延床面積", "甲ビル|架空市本町1-2|1234"]);
    for (name, text) in [
        (
            "a.csv",
            "マンション名,所在地,認定日,延床面積,所有者\n甲ビル,架空市本町1-2,2024/5/1,1234,山田\n",
        ),
        (
            "b.csv",
            "建物番号,建物名,所在地,延べ面積,届出状況,買付価格\n1,甲ビル,架空市本町1-2,1234,完了,5億\n",
        ),
        ("c.html", &(register + &private)),
    ] {
        sandbox.write(name, text);
        sandbox.assert_failure(&["ingest", name], &[name, "mapping", "--as"]);
    }
    let get_area =
        || sandbox.show_building("plateau:11999-bldg-1")["fields"]["floor_area_m2"]["value"].take();
    assert_ne!(get_area(), 1234.0);
    sandbox.run_ok(&["ingest", "a.csv", "--as", "mankan"]);
    assert_eq!(get_area(), 1234.0);
}
