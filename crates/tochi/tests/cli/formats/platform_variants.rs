//! Encodings, line endings and file names from Windows and macOS give the same results as UTF-8.

use tochi_sample::citygml::{self, Building};
use tochi_sample::{osm, pack};

use crate::support::harness::{Sandbox, build_house, build_rectangle, build_way};

/// Encodes `text` as UTF-8 with a BOM and CRLF, as cp932, and as UTF-16.
fn encode_variants(text: &str) -> [Vec<u8>; 3] {
    let with_bom = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = with_bom.encode_utf16().flat_map(u16::to_le_bytes).collect();
    [with_bom.into(), pack::encode_cp932(&text.replace("UTF-8", "Shift_JIS")), utf16]
}

#[test]
fn text_formats_read_the_same_in_each_encoding_under_any_name() {
    let sandbox = Sandbox::new();
    let name = "髙島屋ソフト館①";
    let point = format!(
        "{{\"type\":\"Feature\",\n\"properties\":{{\"名称\":\"{name}\"}},\"geometry\":{{\"type\":\"Point\",\"coordinates\":[139.5,36]}}}}\n"
    );
    for (extension, text) in [
        (
            "gml",
            citygml::build_document([Building {
                name: Some(name.into()),
                ..build_house(1, 0.0, 0.0)
            }]),
        ),
        (
            "osm",
            osm::encode_xml(
                &[build_way(1, build_rectangle(0.0, 0.0, 9.0, 9.0), &[("name", name)])],
                "",
            )
            .unwrap(),
        ),
        ("geojson", point),
        ("csv", format!("名称,経度,緯度\n{name},139.5,36\n")),
    ] {
        let convert = |file: &str| sandbox.run_ok(&["convert", file, "-o", "-"]);
        let plain_path = format!("a.{extension}");
        let variant_path = format!("新しい フォルダー/館 (1).{}", extension.to_uppercase());
        sandbox.write(&plain_path, &text);
        let expected = convert(&plain_path);
        assert!(expected.contains(name));
        for bytes in encode_variants(&text) {
            sandbox.write(&variant_path, &bytes);
            assert_eq!(convert(&variant_path), expected, "{extension}");
            let resource_fork = (format!("__MACOSX/._{plain_path}"), vec![0, 5, 22, 7]);
            sandbox.write(
                "書庫.ZIP",
                pack::build_zip([(variant_path.clone(), bytes), resource_fork]).unwrap(),
            );
            assert_eq!(convert("書庫.ZIP"), expected, "{extension}");
        }
        // An invalid byte is an error, and is never silently replaced.
        let mut damaged = pack::encode_cp932(&text.replace("ソフト", "ソフトウェアの§"));
        let offset = damaged.windows(2).position(|pair| pair == pack::encode_cp932("§")).unwrap();
        damaged[offset] = 0xfd;
        sandbox.write(&plain_path, damaged);
        sandbox.assert_failure(
            &["convert", &plain_path, "-o", "-"],
            &[&plain_path, "line", "Shift_JIS"],
        );
    }
}

#[test]
fn settings_in_any_encoding_and_japanese_date_forms_are_accepted() {
    for (settings, edition) in
        encode_variants("# 設定です。保存先を変えます\nlayers = '地図 データ'\n").into_iter().zip([
            "令和3年",
            "Ｒ３",
            "２０２１年度",
        ])
    {
        let sandbox = Sandbox::new();
        sandbox.write("tochi-data/tochi.toml", settings);
        sandbox.ingest_plateau(edition, &[build_house(1, 0.0, 0.0)]);
        assert_eq!(
            sandbox.show_building("plateau:11999-bldg-1")["fields"]["footprint"]["edition"],
            "2021"
        );
        assert!(sandbox.path("tochi-data/地図 データ/buildings").exists());
    }
}

#[test]
fn a_table_with_mixed_encodings_reports_the_inconsistent_line() {
    let sandbox = Sandbox::new();
    let rows = "名称,経度,緯度\n架空市立第一小学校,139.5,36\n";
    sandbox.write(
        "a.csv",
        [rows.into(), pack::encode_cp932("架空市立第二小学校,139.6,36\n")].concat(),
    );
    sandbox.assert_failure(
        &["convert", "a.csv", "-o", "a.gpkg"],
        &["a.csv, line 3", "not valid UTF-8"],
    );

    // 鮨大将 in cp932 is also valid UTF-8.
    let rows = pack::encode_cp932(&format!("{rows}鮨大将,139.6,36\n"));
    sandbox.write("a.csv", &rows);
    assert!(sandbox.run_ok(&["convert", "a.csv", "-o", "-"]).contains("鮨大将"));
    sandbox.write("a.csv", [rows, "架空駅,139.7,36\n".into()].concat());
    sandbox.assert_failure(&["convert", "a.csv", "-o", "a.gpkg"], &["a.csv, line 4", "Shift_JIS"]);
}

#[test]
fn an_invalid_byte_in_a_dbf_table_is_an_error() {
    let sandbox = Sandbox::new();
    let rows = [(build_rectangle(0.0, 0.0, 9.0, 9.0), vec!["架空市立第一小学校".to_owned()])];
    sandbox.write_all(
        pack::build_shapefile("a", Some(tochi_geo::Datum::Jgd), &[("name", 30)], rows).unwrap(),
    );
    assert!(sandbox.run_ok(&["convert", "a.shp", "-o", "-"]).contains("架空市立第一小学校"));
    let mut table = sandbox.read("a.dbf");
    let offset = table.len() - 15;
    table[offset] = 0xfd;
    sandbox.write("a.dbf", table);
    sandbox.assert_failure(&["convert", "a.shp", "-o", "-"], &["a.dbf", "Shift_JIS", "--encoding"]);
}

#[test]
fn shapefiles_whose_names_differ_only_in_case_are_rejected() {
    let sandbox = Sandbox::new();
    let files = ["lots", "LOTS"].map(|stem| {
        let row = (build_rectangle(0.0, 0.0, 10.0, 10.0), vec![stem.to_owned()]);
        pack::build_shapefile(stem, None, &[("name", 8)], [row]).unwrap()
    });
    sandbox.write("both.zip", pack::build_zip(files.concat()).unwrap());
    sandbox.assert_failure(&["convert", "both.zip", "-o", "out.gpkg"], &["differs only in case"]);
}

#[test]
fn a_settings_file_with_a_txt_extension_or_an_unescaped_windows_path_gets_a_hint() {
    let sandbox = Sandbox::new();
    sandbox.write("tochi-data/tochi.toml.txt", "threads = 1");
    sandbox.assert_failure(&["status"], &["tochi.toml.txt", "only from tochi.toml"]);
    sandbox.write("tochi-data/tochi.toml", r#"scratch = "C:\Users\tmp""#);
    sandbox.assert_failure(&["status"], &["line 1", "single quotes"]);
}
