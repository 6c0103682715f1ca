//! The Address Base Registry (ABR): address lookup, assigning addresses to buildings, and search.

use std::process::Stdio;

use serde_json::{Value, json};
use tochi_sample::abr::{self, Town};
use tochi_sample::citygml::Building;
use tochi_sample::estat::{self, Area};
use tochi_sample::osm;

use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_house, build_rectangle, build_shop_node, build_way};

/// Builds an ABR town. `city` is `county/city/ward` and `parts` is `oaza/chome/koaza`, and trailing
/// names may be omitted.
pub fn build_town(code: &str, city: &str, id: u32, parts: &str) -> Town {
    let split_names = |text: &str| {
        let mut names = text.split('/');
        [(); 3].map(|()| names.next().unwrap_or_default().to_owned())
    };
    Town {
        code: code.into(),
        city: split_names(city),
        id,
        parts: split_names(parts),
        ..Town::default()
    }
}

/// Writes the ABR tables of `towns` to the directory `abr`, and ingests them.
pub fn ingest_towns(sandbox: &Sandbox, towns: &[Town]) {
    sandbox.write_all(
        abr::build_tables(towns).into_iter().map(|(name, bytes)| (format!("abr/{name}"), bytes)),
    );
    sandbox.run_ok(&["ingest", "abr"]);
}

/// Pipes `input` to `tochi address --json`, and returns one result for each line.
pub fn look_up_addresses(sandbox: &Sandbox, input: impl AsRef<[u8]>) -> Vec<Value> {
    sandbox.write("addresses.txt", input);
    let stdin = Stdio::from(std::fs::File::open(sandbox.path("addresses.txt")).unwrap());
    let output = sandbox.command(&["address", "--json"]).stdin(stdin).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn to_lon_lat(x: f64, y: f64) -> [f64; 2] {
    build_rectangle(x, y, 0.0, 0.0)[0]
}

/// Formats a lookup result as `city|town|number|rest|level`.
fn format_match(result: &Value) -> String {
    ["city", "town", "number", "rest", "level"]
        .map(|part| result[part].as_str().unwrap_or_default())
        .join("|")
}

/// Ingests towns whose names or numbers are easily confused.
fn ingest_ambiguous_towns(sandbox: &Sandbox) {
    let with_numbers = |town, houses: &[[u32; 2]], lots: &[[u32; 2]]| {
        let [houses, lots] = [houses, lots]
            .map(|numbers| numbers.iter().map(|&number| (number, to_lon_lat(0.0, 0.0))).collect());
        Town { houses, lots, ..town }
    };
    let with_postcode = |town, postcode: &str| Town { postcode: postcode.into(), ..town };
    ingest_towns(
        sandbox,
        &[
            build_town("14108", "/横浜市/金沢区", 1, "六浦/２丁目"),
            build_town("14108", "/横浜市/金沢区", 2, "釜利谷"),
            with_numbers(build_town("38201", "/松山市", 1, "一番町/四丁目"), &[[4, 2]], &[]),
            with_numbers(build_town("13101", "/千代田区", 1, "神田/１丁目"), &[[9, 7]], &[]),
            with_numbers(
                build_town("13101", "/千代田区", 2, "霞が関/２丁目"),
                &[[1, 3], [5, 1]],
                &[[5, 1]],
            ),
            build_town("23211", "/豊田市", 1, "西丹波町"),
            build_town("01102", "/札幌市/北区", 1, "北二十四条西/６丁目"),
            build_town("13117", "/北区", 1, "赤羽/１丁目"),
            with_postcode(build_town("26104", "/京都市/中京区", 1, "亀屋町"), "6040001"),
            with_postcode(build_town("26104", "/京都市/中京区", 2, "亀屋町"), "6040002"),
            build_town("26104", "/京都市/中京区", 3, "一之船入町"),
            with_numbers(
                build_town("30421", "東牟婁郡/那智勝浦町", 1, "大字瀧野//字廣瀬"),
                &[],
                &[[12, 3]],
            ),
            build_town("30421", "東牟婁郡/那智勝浦町", 2, "大字瀧野"),
            with_numbers(build_town("11999", "/架空市", 1, "本町"), &[], &[[2, 5]]),
            with_numbers(build_town("11999", "/架空市", 2, "本町/２丁目"), &[[9, 9]], &[]),
            build_town("11999", "/架空市", 3, "神田/１丁目"),
            build_town("11999", "/架空市", 4, "滝野"),
            build_town("11999", "/架空市", 5, "藤野"),
            with_numbers(build_town("11999", "/架空市", 6, "大手"), &[], &[[2, 1], [2739, 343]]),
        ],
    );
}

fn address_variants_resolve_and_never_match_another_town(sandbox: &Sandbox) {
    ingest_ambiguous_towns(sandbox);
    let cases = [
        ("横浜市金沢区六浦町2-17-5", "横浜市金沢区|||六浦町2-17-5|city"),
        ("横浜市金沢区釜利谷東3-1", "横浜市金沢区|||釜利谷東3-1|city"),
        ("横浜市金沢区釜利谷9丁目1", "横浜市金沢区|||釜利谷9丁目1|city"),
        ("横浜市六浦2-17-5", "横浜市金沢区|六浦二丁目|17-5||town"),
        ("横浜市金沢区(六浦", "横浜市金沢区|||(六浦|city"),
        ("松山市一番町4丁目4-2", "松山市|一番町四丁目|4-2||house"),
        ("愛媛県松山市1番町四ノ四ノ二", "松山市|一番町四丁目|4-2||house"),
        ("松山市一番町4-4-99", "松山市|一番町四丁目|4-99||block"),
        (
            "千代田区神田１丁目９番地７千代田２１ビル７階",
            "千代田区|神田一丁目|9-7|千代田21ビル7階|town",
        ),
        (
            "〒100-0013 東京都 千代田区 霞ｹ關 二丁目一番三号 三田ビル3F",
            "千代田区|霞が関二丁目|1-3|三田ビル3F|house",
        ),
        ("霞ヶ関２―１−３ー１００５", "千代田区|霞が関二丁目|1-3|1005|house"),
        ("千代田区霞が関2-5-1", "千代田区|霞が関二丁目|5-1||town"),
        ("千代田区霞が関2丁目5番1号", "千代田区|霞が関二丁目|5-1||house"),
        ("豊田市西丹波町三五十", "豊田市|西丹波町||三五十|town"),
        ("北区北２４条西６丁目1-1", "札幌市北区|北二十四条西六丁目|1-1||town"),
        ("札幌市北区北24西6-1-1", "札幌市北区|北二十四条西六丁目|1-1||town"),
        ("北区", "|||北区|none"),
        ("京都市中京区河原町通二条下ル一の船入町537-50", "京都市中京区|一之船入町|537-50||town"),
        ("京都市中京区亀屋町1", "京都市中京区|||亀屋町1|city"),
        ("604-0002 京都市中京区亀屋町1", "京都市中京区|亀屋町|1||town"),
        ("那智勝浦町滝野広瀬十二番地の三", "東牟婁郡那智勝浦町|大字瀧野字廣瀬|12-3||lot"),
        ("和歌山県東牟婁郡那智勝浦町大字滝野字山田5", "東牟婁郡那智勝浦町|大字瀧野||字山田5|town"),
        ("架空市本町2-5", "架空市|本町|2-5||lot"),
        ("架空市本町2-6", "架空市|||本町2-6|city"),
        ("愛媛松山市一番町4-4-2", "松山市|一番町四丁目|4-2||house"),
        ("豊田市西丹波町三ツ木5", "豊田市|西丹波町||三ツ木5|town"),
        ("滝野川1-2", "|||滝野川1-2|none"),
        (
            "京都市中京区一之船入町537 寺町通亀屋町ビル3F",
            "京都市中京区|一之船入町|537|寺町通亀屋町ビル3F|town",
        ),
        ("神田1-9-7", "|||神田1-9-7|none"),
        ("滝野5", "|||滝野5|none"),
        ("架空市藤野3条9丁目1-1", "架空市|||藤野3条9丁目1-1|city"),
        ("架空市大手二番町5", "架空市|||大手二番町5|city"),
        ("架空市大手 東1-2", "架空市|||大手 東1-2|city"),
        ("架空市本町東1-2", "架空市|||本町東1-2|city"),
        ("架空市大手2,739-343", "架空市|大手|2739-343||lot"),
        ("架空市大手2番地 109ビル", "架空市|大手|2|109ビル|town"),
        ("千代田区霞が関2丁目1番地 三番町ハイツ", "千代田区|霞が関二丁目|1|三番町ハイツ|town"),
        ("千代田区霞が関2-1-3FKビル", "千代田区|霞が関二丁目|1-3|FKビル|house"),
        ("千代田区霞が関2-1-3①", "千代田区|霞が関二丁目|1-3|①|house"),
        ("〒891-4311 亀屋町1", "|||亀屋町1|none"),
        ("埼玉県どこか", "|||どこか|prefecture"),
        ("", "||||none"),
    ];
    let results =
        look_up_addresses(sandbox, cases.map(|(input, _)| input.to_owned() + "\n").concat());
    for ((input, expected), result) in cases.iter().zip(&results) {
        assert_eq!(format_match(result), *expected, "{input}");
    }
    let list_candidates = |input: &str| -> Vec<_> {
        results.iter().find(|result| result["input"] == input).unwrap()["candidates"]
            .as_array()
            .unwrap()
            .iter()
            .map(format_match)
            .collect()
    };
    assert_eq!(
        list_candidates("千代田区霞が関2-5-1"),
        ["千代田区|霞が関二丁目|5-1||house", "千代田区|霞が関二丁目|5-1||lot"]
    );
    assert_eq!(
        list_candidates("架空市本町2-6"),
        ["架空市|本町|2-6||town", "架空市|本町二丁目|6||town"]
    );
    assert_eq!(
        ["北区", "京都市中京区亀屋町1", "松山市一番町4丁目4-2"]
            .map(|input| list_candidates(input).len()),
        [2, 2, 0]
    );
    let result = sandbox.run_json(&["address", "松山市一番町4-4-2"]);
    assert_eq!(
        json!([result["lon"], result["lat"], result["url"]]),
        json!([139.5, 36.0, "file:mt_rsdtdsp_rsdt_synthetic.csv"])
    );
}

#[test]
fn a_table_saved_by_a_spreadsheet_is_parsed_and_errors_name_the_line() {
    let sandbox = Sandbox::new();
    sandbox.ingest_plateau("2020", &[build_house(1, 0.0, 0.0)]);
    sandbox.assert_failure(&["address", "札幌市"], &["no addresses are loaded"]);
    let spreadsheet_text = "町字の一覧\r\n\r\nKOAZA\tChome\toaza_cho\tward\tcity\tmachiaza_id\tLG_CODE\tablt_date\r\n\t１丁目\t大通西\t中央区\t札幌市\t1001\t11011\t\r\n\t\t旧町\t中央区\t札幌市\t2000\t11011\t2020/4/1\r\n\r\n";
    sandbox.write("TOWNS.CSV", encoding_rs::SHIFT_JIS.encode(spreadsheet_text).0);
    assert!(sandbox.run_ok(&["ingest", "TOWNS.CSV"]).contains("abolished: 1 (line 5)"));
    for input in [
        encoding_rs::SHIFT_JIS.encode("札幌市中央区大通西1\r\n").0.into_owned(),
        "\u{feff}札幌市中央区大通西1".into(),
    ] {
        let result = &look_up_addresses(&sandbox, input)[0];
        assert_eq!(
            [&result["town"], &result["city_code"], &result["town_id"]],
            ["大通西一丁目", "01101", "0001001"]
        );
    }
    sandbox.write(
        "positions.csv",
        "ＬＧ＿ＣＯＤＥ,machiaza_id,rep_lon,rep_lat\n０１１０１１,１００１,１４１．３,４３．１\n",
    );
    sandbox.run_ok(&["ingest", "positions.csv"]);
    let result = sandbox.run_json(&["address", "札幌市中央区大通西1"]);
    assert_eq!(json!([result["lon"], result["lat"]]), json!([141.3, 43.1]));
    let header = "lg_code,machiaza_id,prc_id,rep_lon,rep_lat,rep_srid\n";
    for (row, cause) in [
        ("011012,1001,1,141.3,43.0,EPSG:6668", "check digit"),
        ("011011,1001,2E+10,141.3,43.0,EPSG:6668", "a spreadsheet may have"),
        ("011011,1001,1,43.0,141.3,EPSG:6668", "not a longitude and a latitude"),
        ("011011,1001,1,141.3,43.0,EPSG:4301", "EPSG:4301"),
        ("011011,1001,1,141.3,43", "5 cells"),
    ] {
        sandbox.write("lots.csv", [header, row].concat());
        sandbox.assert_exit_code(
            if cause.contains("latitude") { 3 } else { 1 },
            &["ingest", "lots.csv"],
            &["lots.csv, line 2", cause],
        );
    }
    sandbox.assert_failure(&["address", &"札".repeat(501)], &["at most 500"]);
    sandbox.write(
        "addresses.txt",
        [&b"\xff\xff\n"[..], "札".repeat(900).as_bytes(), "\n札幌市中央区".as_bytes()].concat(),
    );
    let output = sandbox
        .command(&["address"])
        .stdin(std::fs::File::open(sandbox.path("addresses.txt")).unwrap())
        .output()
        .unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(
        output.status.code() == Some(3) && stderr.contains("line 1") && stderr.contains("line 2"),
        "{stderr}"
    );
    assert!(stdout.lines().nth(2).unwrap().starts_with("北海道札幌市中央区"));

    // PowerShell writes UTF-16 with a BOM.
    let utf16: Vec<_> =
        "\u{feff}札幌市中央区\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    sandbox.write("addresses.txt", utf16);
    let file = std::fs::File::open(sandbox.path("addresses.txt")).unwrap();
    let actual = sandbox.command(&["address"]).stdin(file).output().unwrap().stdout;
    assert_eq!(
        String::from_utf8(actual).unwrap().lines().collect::<Vec<_>>(),
        [stdout.lines().nth(2).unwrap()]
    );

    sandbox.write("addresses.txt", "札幌市中央区\r札幌市中央区\r");
    let file = std::fs::File::open(sandbox.path("addresses.txt")).unwrap();
    let actual = sandbox.command(&["address"]).stdin(file).output().unwrap().stdout;
    assert_eq!(
        String::from_utf8(actual).unwrap().lines().collect::<Vec<_>>(),
        [stdout.lines().nth(2).unwrap(); 2]
    );
}

#[test]
fn a_town_named_only_in_the_house_number_table_is_found_in_either_ingest_order() {
    let town_tables = abr::build_tables(&[build_town("11999", "/架空市", 1, "本町")]);
    let number_tables = abr::build_tables(&[Town {
        houses: vec![([1, 2], to_lon_lat(0.0, 0.0))],
        ..build_town("11999", "/架空市", 2, "新町")
    }]);
    for files in [[&town_tables[0], &number_tables[1]], [&number_tables[1], &town_tables[0]]] {
        let sandbox = Sandbox::new();
        for (name, bytes) in files {
            sandbox.write(name, bytes);
            sandbox.run_ok(&["ingest", name]);
        }
        assert_eq!(sandbox.run_json(&["address", "架空市新町1-2"])["level"], "house");
    }
}

fn write_areas(sandbox: &Sandbox) {
    let areas = [("119990010", "本町１丁目", 0.0), ("119990020", "大字山田", 300.0)].map(
        |(code, name, x)| Area {
            code: code.into(),
            city: "架空市".into(),
            name: name.into(),
            boundary: build_rectangle(x, 0.0, 300.0, 100.0),
        },
    );
    sandbox.write_all(estat::build_shapefile("r2ka11", &areas).unwrap());
}

/// Writes two towns named as in [`write_areas`], and a distant town with a duplicate name.
fn write_abr_tables(sandbox: &Sandbox) {
    let houses = [
        ([1, 1], 25.0),
        ([1, 2], 63.0),
        ([1, 3], 92.0),
        ([1, 4], 98.0),
        ([1, 5], 132.0),
        ([1, 6], 295.0),
    ]
    .map(|(number, x)| (number, to_lon_lat(x, 25.0)));
    let towns = [
        Town {
            houses: houses.into(),
            point: Some(to_lon_lat(100.0, 50.0)),
            ..build_town("11999", "/架空市", 1001, "本町/一丁目")
        },
        Town {
            lots: vec![([12, 3], to_lon_lat(405.0, 25.0))],
            point: Some(to_lon_lat(400.0, 50.0)),
            ..build_town("11999", "/架空市", 2000, "山田")
        },
        Town {
            point: Some(to_lon_lat(5000.0, 50.0)),
            ..build_town("11999", "/架空市", 3000, "山田")
        },
    ];
    sandbox.write_all(
        abr::build_tables(&towns).into_iter().map(|(name, bytes)| (format!("abr/{name}"), bytes)),
    );
}

fn a_building_gets_the_same_town_and_house_number_in_any_ingest_order(sandbox: &Sandbox) {
    let houses =
        (1..).zip([20.0, 50.0, 90.0, 120.0, 134.0, 400.0, 500.0, 294.0]).map(|(number, x)| {
            Building {
                footprint: build_rectangle(x, 20.0, if number == 8 { 20.0 } else { 10.0 }, 10.0),
                ..build_house(number, 0.0, 0.0)
            }
        });
    let houses: Vec<_> = houses.collect();
    let steps = [
        "11999_town_2020",
        "r2ka11.shp",
        "abr/mt_town_synthetic.csv",
        "abr/mt_rsdtdsp_rsdt_pos_synthetic.csv",
        "abr",
    ];
    let results = [[0, 1, 2, 3, 4], [3, 4, 2, 0, 1]].map(|order| {
        let sandbox = sandbox.create_sibling();
        let mut id = None;
        sandbox.write_dataset(2020, &houses);
        write_areas(&sandbox);
        write_abr_tables(&sandbox);
        for step in order {
            sandbox.run_ok(&["ingest", steps[step]]);
            id = id.or((step == 0).then(|| sandbox.get_asset_id("plateau:11999-bldg-1")));
        }
        assert_eq!(id, Some(sandbox.get_asset_id("plateau:11999-bldg-1")));
        let addresses = (1..=8).map(|number| {
            let fields = &sandbox.show_building(&format!("plateau:11999-bldg-{number}"))["fields"];
            assert!(
                ["prefecture", "municipality", "machi_aza", "address"]
                    .iter()
                    .all(|field| fields[field]["source"] == "abr")
            );
            let address = &fields["address"];
            let area = &fields["machi_aza"];
            let conflict_count = area["conflicts"].as_array().unwrap().len();
            format!(
                "{} {} {} {conflict_count}",
                address["value"].as_str().unwrap().trim_start_matches("埼玉県架空市"),
                address["estimated"],
                area["code"].as_str().unwrap()
            )
        });
        let expected = [
            "本町一丁目1-1 false 119990001001 0",
            "本町一丁目1-2 true 119990001001 0",
            // The third building contains two numbers, and one number is midway between the next two.
            "本町一丁目 true 119990001001 0",
            "本町一丁目 true 119990001001 0",
            "本町一丁目 true 119990001001 0",
            "山田12-3 true 119990002000 0",
            "山田 true 119990002000 0",
            // The centroid of this building is in the adjacent small area.
            "本町一丁目1-6 false 119990001001 1",
        ];
        assert_eq!(addresses.collect::<Vec<_>>(), expected);
        sandbox.run_ok(&["audit"]);
        sandbox.allow_updates("building_versions");
        let buildings = sandbox.export_buildings_without_ids();
        sandbox
            .execute_sql("UPDATE building_versions SET body = REPLACE(body, '1-1', '1-3')")
            .unwrap();
        sandbox.assert_failure(
            &["audit"],
            &["the published address is not what abr:11999/rsdt/0001001 says"],
        );
        buildings
    });
    assert_eq!(results[0], results[1]);
}

fn search_finds_a_building_by_any_name_venue_address_id_or_record(sandbox: &Sandbox) {
    let build_named_house = |number, x, name: &str| Building {
        name: Some(name.into()),
        ..build_house(number, x, 20.0)
    };
    sandbox.write_dataset(
        2020,
        &[
            build_named_house(1, 20.0, "西新宿ガーデンタワー"),
            build_named_house(2, 50.0, "新宿"),
            build_named_house(3, 90.0, "旧館 100%_"),
            build_house(4, 400.0, 20.0),
        ],
    );
    let outline = build_way(
        7,
        build_rectangle(20.0, 20.0, 10.0, 10.0),
        &[("name:en", "Nishi-Shinjuku Garden Tower")],
    );
    sandbox.write(
        "map.osm",
        osm::encode_xml(&[outline], &build_shop_node(1, 405.0, 25.0, "ﾊﾟﾝ工房 髙橋")).unwrap(),
    );
    write_areas(sandbox);
    write_abr_tables(sandbox);
    sandbox.run_ok(&["ingest", "."]);
    let ids =
        [1, 2, 3, 4].map(|number| sandbox.get_asset_id(&format!("plateau:11999-bldg-{number}")));
    let search = |text: &str| -> Vec<_> {
        let output = sandbox.run_json(&["search", text]);
        output["results"]
            .as_array()
            .unwrap()
            .iter()
            .map(|hit| ids.iter().position(|id| hit["id"] == *id).unwrap() + 1)
            .collect()
    };
    for (text, expected) in [
        ("新宿", &[2, 1][..]),
        ("がーでん", &[1]),
        ("ﾀﾜｰ 新宿", &[1]),
        ("ＧＡＲＤＥＮ tower", &[1]),
        ("nishi shinjuku garden tower", &[1]),
        ("ぱん工房高橋", &[4]),
        ("本町１ー１ー２", &[2]),
        ("〒100-0001 埼玉県架空市本町一丁目1番1号 タワー3F", &[1]),
        ("本町1丁目", &[3, 1, 2]),
        ("山田", &[4]),
        (&ids[2].to_lowercase(), &[3]),
        ("osm:way/7", &[1]),
        ("11999-bldg-2", &[2]),
        ("00%_", &[3]),
        ("東京' OR 1=1", &[]),
    ] {
        assert_eq!(search(text), expected, "{text}");
    }
    assert_eq!(sandbox.run_json(&["search", "架空市", "--limit", "3"])["more"], true);
    sandbox.assert_failure(&["search", "宿"], &["at least 2"]);
    sandbox
        .ingest_dataset(2022, &[build_named_house(3, 90.0, "新館"), build_house(4, 400.0, 20.0)]);
    assert_eq!(["旧館", "新館", "新宿"].map(search), [vec![], vec![3], vec![]]);
}

on_both_engines! {
    address_variants_resolve_and_never_match_another_town,
    a_building_gets_the_same_town_and_house_number_in_any_ingest_order,
    search_finds_a_building_by_any_name_venue_address_id_or_record,
}
