//! Text is read in the encoding that the user requests, or else in the one that its file declares.

use serde_json::{Value, json};
use tochi_geo::Datum;
use tochi_sample::citygml::{self, Building};
use tochi_sample::pack::{self, encode_cp932};

use crate::support::harness::{Sandbox, build_house, build_rectangle};

/// The offset of the language driver byte in a dBASE header.
const LANGUAGE_DRIVER_OFFSET: usize = 29;
const CELL_WIDTH: u8 = 30;
/// `Дом` in KOI8-R, which is also valid cp932.
const KOI8_NAME: &[u8] = b"\xe4\xcf\xcd";
/// The recipe of a layer `lots`, whose only field is `name`.
pub(super) const LOTS_RECIPE: &str = r#"
    name = "lots"
    zooms = [10, 10]
    features.fields = [{ name = "name", name_ja = "名称", type = "text", columns = ["name"] }]
    [about]
    title = "Lots"
    title_ja = "区画"
    credit = "Test"
    licence = "CC0 1.0"
    caveat = "Synthetic."
"#;

/// Returns a Shapefile `lots` with one feature, whose `name` has the bytes `cell`.
fn build_lots(cell: &[u8], language_driver: u8, cpg: Option<&str>) -> Vec<pack::File> {
    let row = (build_rectangle(0.0, 0.0, 9.0, 9.0), vec![String::new()]);
    let mut files =
        pack::build_shapefile("lots", Some(Datum::Jgd), &[("name", CELL_WIDTH)], [row]).unwrap();
    let (_, dbf) = files.iter_mut().find(|(name, _)| name == "lots.dbf").unwrap();
    dbf[LANGUAGE_DRIVER_OFFSET] = language_driver;
    let start = dbf.len() - 1 - usize::from(CELL_WIDTH);
    dbf[start..][..cell.len()].copy_from_slice(cell);
    files.extend(cpg.map(|text| ("lots.cpg".to_owned(), text.into())));
    files
}

/// Replaces the word `NAME` in `text` with [`KOI8_NAME`].
fn insert_koi8_name(text: &str) -> Vec<u8> {
    let (before, after) = text.split_once("NAME").unwrap();
    [before.as_bytes(), KOI8_NAME, after.as_bytes()].concat()
}

/// Returns the `name` of the last feature that `tochi convert` reads with `args`.
fn convert_name(sandbox: &Sandbox, args: &[&str]) -> Value {
    let output = sandbox.run_ok(&[&["convert", "-o", "-"], args].concat());
    serde_json::from_str::<Value>(output.lines().last().unwrap()).unwrap()["properties"]["name"]
        .take()
}

#[test]
fn a_shapefile_is_read_in_the_encoding_of_its_cpg_or_else_its_language_driver() {
    let cp932_name = encode_cp932("鮨大将");
    let cases: [(&[u8], u8, Option<&str>, &str); 11] = [
        ("市民会館".as_bytes(), 0x13, Some("UTF-8\r\n"), "市民会館"),
        // These bytes are also valid UTF-8.
        (&cp932_name, 0, Some("932"), "鮨大将"),
        (&cp932_name, 0x13, None, "鮨大将"),
        // Editors keep the driver when they save as UTF-8.
        ("港区芝公園四丁目".as_bytes(), 0x13, None, "港区芝公園四丁目"),
        ("Müller".as_bytes(), 0x03, None, "Müller"),
        (b"\xc4\xee\xec", 0x57, Some("ANSI 1251"), "Дом"),
        (b"\xc4\xee\xec", 0xc9, None, "Дом"),
        (b"M\x81nchen", 0x02, None, "München"),
        (b"\xa4", 0, Some("885915"), "€"),
        // The driver 0x57 stands for the code page of the writer's system.
        (&encode_cp932("館林駅"), 0x57, None, "館林駅"),
        (b"Montr\xe9al", 0x57, None, "Montréal"),
    ];
    for (cell, language_driver, cpg, expected) in cases {
        let sandbox = Sandbox::new();
        sandbox.write_all(build_lots(cell, language_driver, cpg));
        assert_eq!(convert_name(&sandbox, &["lots.shp"]), expected, "{language_driver} {cpg:?}");
    }
}

#[test]
fn the_encoding_flag_overrides_a_declaration_in_each_file_command() {
    let sandbox = Sandbox::new();
    let files = build_lots(KOI8_NAME, 0, Some("UTF-8"));
    sandbox.write("lots.zip", pack::build_zip(files).unwrap());
    sandbox.assert_failure(
        &["convert", "lots.zip", "-o", "-"],
        &["lots.dbf, row 1", "not valid UTF-8", "--encoding"],
    );
    assert_eq!(convert_name(&sandbox, &["lots.zip", "--encoding", "koi8-r"]), "Дом");
    sandbox.run_ok(&["inspect", "lots.zip", "--encoding", "koi8-r"]);
    sandbox.run_ok(&["tiles", "lots.zip", "-o", "a.pmtiles", "--encoding", "koi8-r"]);
    let audit = ["audit", "a.pmtiles", "--against", "lots.zip", "--encoding"];
    sandbox.run_ok(&[&audit[..], &["koi8-r"]].concat());
    sandbox.assert_failure(&[&audit[..], &["1251"]].concat(), &["a.pmtiles"]);
    sandbox.assert_exit_code(2, &[&audit[..], &["kanji"]].concat(), &["unknown encoding"]);
}

#[test]
fn a_separator_byte_inside_a_cp932_character_is_not_a_separator() {
    let sandbox = Sandbox::new();
    // The second byte of ポ, 竹 and − is that of `|`.
    sandbox.write("bar.csv", encode_cp932("name|lon|lat\nポプラ館−竹|139.5|36\n"));
    assert_eq!(convert_name(&sandbox, &["bar.csv"]), "ポプラ館－竹");

    sandbox.ingest_plateau("2020", &[build_house(1, 0.0, 0.0)]);
    let text = "物件名,住所\nコーポ竹田,埼玉県架空市本町1-1\n";
    let results = [text.into(), encode_cp932(text)].map(|bytes| {
        sandbox.write("sheet.csv", bytes);
        let code = sandbox.run(&["match", "sheet.csv", "-o", "out.csv", "--force"]).code;
        (code, String::from_utf8(sandbox.read("out.csv")).unwrap())
    });
    assert!(results[0].1.contains("コーポ竹田"));
    assert_eq!(results[0], results[1]);

    sandbox.write("sheet.csv", insert_koi8_name("name,address\nNAME,1-1\n"));
    sandbox.run(&["match", "sheet.csv", "-o", "out.csv", "--force", "--encoding", "koi8-r"]);
    assert!(String::from_utf8(sandbox.read("out.csv")).unwrap().contains("Дом"));
}

#[test]
fn cp932_may_first_appear_late_in_a_file() {
    let sandbox = Sandbox::new();
    let padding = "a".repeat(600_000);
    let build_feature = |name| {
        let geometry = json!({ "type": "Point", "coordinates": [139.5, 36] });
        json!({ "type": "Feature", "properties": { "name": name }, "geometry": geometry })
    };
    for (path, text) in [
        ("a.csv", format!("name,lon,lat\n{padding},139.5,36\nソフト館,139.5,36\n")),
        ("a.geojsonl", format!("{}\n{}\n", build_feature(&*padding), build_feature("ソフト館"))),
    ] {
        sandbox.write(path, encode_cp932(&text));
        assert_eq!(convert_name(&sandbox, &[path]), "ソフト館", "{path}");
    }
}

#[test]
fn the_encoding_of_an_ingest_is_kept_for_workers_rechecks_and_audits() {
    let sandbox = Sandbox::new();
    let house = Building { name: Some("NAME".into()), ..build_house(1, 0.0, 0.0) };
    let document = citygml::build_document([house]);
    let ascii: String = document.chars().filter(char::is_ascii).collect();
    sandbox.write("city.gml", insert_koi8_name(&ascii));
    let ingest = ["ingest", "city.gml", "--edition", "2020", "--encoding"];
    let get_name =
        || sandbox.show_building("plateau:11999-bldg-1")["fields"]["name"]["value"].take();

    sandbox.assert_partial_failure(&[&ingest[..], &["utf-8"]].concat(), &["not valid UTF-8"]);
    sandbox.assert_partial_failure(&["hold", "recheck"], &["not valid UTF-8"]);
    sandbox.run_ok(&[&ingest[..], &["1251"]].concat());
    assert_eq!(get_name(), "дПН");
    sandbox.run_ok(&[&ingest[..], &["koi8-r", "--enqueue-only"]].concat());
    sandbox.run_ok(&["worker", "--until-idle"]);
    assert_eq!(get_name(), "Дом");
    sandbox.run_ok(&["audit"]);
}

#[test]
fn a_layer_file_is_replaced_when_it_is_ingested_with_another_encoding() {
    let sandbox = Sandbox::new();
    sandbox.write("tochi-data/recipes/lots.toml", LOTS_RECIPE);
    let ingest = ["ingest", "lots.shp", "--as", "lots", "--edition", "2020"];
    for (cpg, flags, expected) in [
        (Some("1251"), &[][..], "дПН"),
        (Some("1252"), &[], "äÏÍ"),
        (Some("1252"), &["--encoding", "koi8-r"], "Дом"),
    ] {
        sandbox.write_all(build_lots(KOI8_NAME, 0, cpg));
        sandbox.run_ok(&[&ingest[..], flags].concat());
        assert_eq!(sandbox.export_table("lots", "name"), json!([[expected]]));
    }
    sandbox.run_ok(&["audit"]);
}

#[test]
fn an_undecodable_table_is_not_reported_as_an_unknown_kind_of_file() {
    let sandbox = Sandbox::new();
    let text = "建物番号,建物名,所在地,延べ面積,届出状況\n7,甲ビル,架空市本町一丁目2,2500,完了\n";
    sandbox.write("a.csv", [&encode_cp932(text)[..], b"8,\xfd,,,\n"].concat());
    sandbox.assert_failure(&["ingest", "a.csv"], &["a.csv, line 3", "Shift_JIS", "--encoding"]);
}
