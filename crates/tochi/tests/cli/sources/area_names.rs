//! `tochi gather` where the publishers' tables of municipalities are refused or disagree.

use serde_json::{Value, json};
use tochi_sample::citygml::{self, Building};
use tochi_sample::{abr, enrichers, estat, osm, pack};

use crate::support::handler::Response;
use crate::support::harness::{Sandbox, build_house, build_rectangle, build_way};
use crate::support::mirror::Mirror;

/// Builds a workbook in the layout of 国土数値情報's list of codes, from `(code, name)` pairs.
pub fn build_code_list(municipalities: &[(&str, &str)]) -> Vec<u8> {
    let header = [
        "行政区域コード",
        "都道府県名（漢字）",
        "市区町村名（漢字）",
        "都道府県名（ｶﾅ）",
        "市区町村名（ｶﾅ）",
        "コードの改定区分",
        "改正年月日",
        "改正後のコード",
        "改正後の名称",
    ];
    let mut workbook = rust_xlsxwriter::Workbook::new();
    let sheet = workbook.add_worksheet();
    sheet.write(0, 0, "行政区域コード").unwrap().write_row(2, 0, header).unwrap();
    for (&(code, name), row) in municipalities.iter().zip(3..) {
        sheet.write_row(row, 0, [code, "架空県", name]).unwrap();
    }
    workbook.save_to_buffer().unwrap()
}

/// Starts a mirror of 架空市 as it appears from outside Japan.
fn start_foreign_mirror(sandbox: &Sandbox) -> Mirror {
    let mirror = Mirror::start_with_town(sandbox);
    mirror.add_handler("/abr/", |_| Some(Response::new(403, "<html>Forbidden</html>")));
    let municipalities = [("11999", "架空市"), ("13206", "府中市"), ("34208", "府中市")];
    mirror.put("AdminiBoundary_CD.xlsx", build_code_list(&municipalities));
    mirror
}

#[test]
fn a_name_is_gathered_from_outside_japan_and_the_403_is_explained_once() {
    let sandbox = Sandbox::new();
    let mirror = start_foreign_mirror(&sandbox);
    let output = sandbox.run(&["gather", "架空市"]);
    let refusal_lines: Vec<_> =
        output.stderr.lines().filter(|line| line.contains("403 Forbidden")).collect();
    assert_eq!((output.code, refusal_lines.len()), (3, 1), "{}", output.stderr);
    assert!(refusal_lines[0].contains("outside Japan"), "{}", output.stderr);
    assert_eq!(sandbox.export_buildings().len(), 3);
    assert_eq!(sandbox.show_building("osm:way/1")["fields"]["name"]["value"], "甲ビル");
    // Only the three tables of municipalities are requested, and no table of addresses.
    assert_eq!(mirror.count_requests("/abr/"), 3);
}

#[test]
fn the_403_is_no_failure_if_the_address_base_registry_is_not_selected() {
    let sandbox = Sandbox::new();
    let _mirror = start_foreign_mirror(&sandbox);
    let gather_plateau = |area| ["gather", area, "--source", "plateau"];
    sandbox.assert_failure(&gather_plateau("府中市"), &["東京都府中市 or 広島県府中市"]);
    sandbox.run_ok(&gather_plateau("架空市東町"));
    assert_eq!(sandbox.export_buildings().len(), 1);
    sandbox.run_ok(&gather_plateau("埼玉県"));
    assert_eq!(sandbox.export_buildings().len(), 3);
    assert_eq!(sandbox.query_int("SELECT COUNT(*) FROM jobs"), 0);
}

#[test]
fn a_name_fails_with_both_causes_if_no_table_is_available() {
    let sandbox = Sandbox::new();
    let mirror = start_foreign_mirror(&sandbox);
    mirror.add_handler("AdminiBoundary", |_| Some(Response::new(404, "")));
    let expected_texts = ["outside Japan", "AdminiBoundary_CD.xlsx", "such as 13101"];
    sandbox.assert_failure(&["gather", "架空市"], &expected_texts);
    sandbox.assert_partial_failure(&["gather", "11999"], &["outside Japan"]);
    assert_eq!(sandbox.export_buildings().len(), 3);
}

/// A designated city whose present municipalities differ from those of the census.
struct CityFixture {
    code: &'static str,
    name: &'static str,
    /// The code and the ward of each row of the Address Base Registry. A village has no ward.
    municipalities: &'static [(&'static str, &'static str)],
    /// The code of each ward of the census, and the `x` at which its only town starts.
    census_wards: &'static [(&'static str, f64)],
}

const HAMAMATSU: CityFixture = CityFixture {
    code: "22130",
    name: "浜松市",
    municipalities: &[("22138", "中央区"), ("22139", "浜名区"), ("22140", "天竜区")],
    census_wards: &[
        ("22131", 100.0),
        ("22132", 400.0),
        ("22133", 700.0),
        ("22134", 1300.0),
        ("22135", 1600.0),
        ("22136", 3000.0),
        ("22137", 5000.0),
    ],
};

const SAPPORO: CityFixture = CityFixture {
    code: "01100",
    name: "札幌市",
    municipalities: &[
        ("01101", "中央区"),
        ("01695", ""),
        ("01696", ""),
        ("01697", ""),
        ("01698", ""),
        ("01699", ""),
        ("01700", ""),
    ],
    census_wards: &[("01101", 100.0)],
};

impl CityFixture {
    /// Starts a mirror on which e-Stat answers an unknown code with an empty ZIP if `has_empty_zips`,
    /// and otherwise with status 404. PLATEAU has one building at each `x` of 200, 3100 and 5100.
    fn start_mirror(&self, sandbox: &Sandbox, has_empty_zips: bool) -> Mirror {
        let mirror = Mirror::start_empty(sandbox);
        mirror.configure(sandbox, "overpass_most_km2 = 0");
        self.put_address_tables(&mirror);
        if has_empty_zips {
            mirror.put("/estat", pack::build_zip([]).unwrap());
        }
        for &(code, x) in self.census_wards {
            let area = estat::Area {
                code: format!("{code}0010"),
                city: format!("{}旧区", self.name),
                name: "本町".into(),
                boundary: build_rectangle(x, 100.0, 200.0, 200.0),
            };
            let files = estat::build_shapefile(&format!("r2ka{code}"), &[area]).unwrap();
            mirror.put(&format!("code={code}"), pack::build_zip(files).unwrap());
        }
        let members = [(1, 0, 200.0), (2, 2, 3100.0), (3, 4, 5100.0)].map(|(number, column, x)| {
            let id = format!("{}-bldg-{number}", self.code);
            let document = citygml::build_document(&[Building { id, ..build_house(0, x, 200.0) }]);
            (format!("udx/bldg/5439040{column}_bldg_6697_op.gml"), document.into_bytes())
        });
        let path = format!("/{}_shi_city_2023_citygml_1_op.zip", self.code);
        mirror.put(&path, pack::build_zip(members).unwrap());
        let dataset =
            json!({ "cityCode": self.code, "year": 2023, "url": format!("{}{path}", mirror.url) });
        mirror.put(&format!("/plateau/{}?", self.code), json!({ "cities": [dataset] }).to_string());
        let way = build_way(1, build_rectangle(200.0, 200.0, 10.0, 10.0), &[("name", "甲ビル")]);
        mirror.put("-latest.osm.pbf", osm::encode_pbf(&[way]).unwrap());
        mirror.put("/wikidata", enrichers::build_wikidata_response(&[]));
        mirror
    }

    /// Serves the table of municipalities, and one town 本町 for each ward.
    fn put_address_tables(&self, mirror: &Mirror) {
        let put_table = |name: &str, table: Vec<u8>| {
            mirror.put(name, pack::build_zip([(format!("{name}.csv"), table)]).unwrap());
        };
        let city_code = abr::append_check_digit(self.code);
        let mut rows = vec!["lg_code,pref,county,city,ward".to_owned()];
        rows.push(format!("{city_code},,,{},", self.name));
        for &(code, ward) in self.municipalities {
            let city = if ward.is_empty() { "架空村" } else { self.name };
            rows.push(format!("{},,,{city},{ward}", abr::append_check_digit(code)));
            if !ward.is_empty() {
                let town = abr::Town {
                    code: code.into(),
                    city: ["", city, ward].map(Into::into),
                    id: 1,
                    parts: ["本町", "", ""].map(Into::into),
                    ..abr::Town::default()
                };
                put_table(&format!("mt_town_city{code}"), abr::build_tables(&[town]).remove(0).1);
            }
        }
        put_table("mt_city_all", rows.join("\n").into());
        let prefecture_code = abr::append_check_digit(&format!("{:.2}000", self.code));
        for (name, code) in [("mt_city_pos_all", city_code), ("mt_pref_pos_all", prefecture_code)] {
            let table = format!("lg_code,rep_lon,rep_lat,rep_srid\n{code},139.5,36.0,EPSG:6668\n");
            put_table(name, table.into());
        }
    }
}

/// Returns the sorted addresses of all buildings.
fn list_addresses(sandbox: &Sandbox) -> Vec<Value> {
    let buildings = sandbox.export_buildings();
    let mut addresses: Vec<_> =
        buildings.iter().map(|building| building["properties"]["address"].clone()).collect();
    addresses.sort_by_key(ToString::to_string);
    addresses
}

#[test]
fn hamamatsu_and_shizuoka_are_gathered_by_the_former_wards_of_the_census() {
    for (area, has_empty_zips) in [("浜松市", false), ("静岡県", true)] {
        let sandbox = Sandbox::new();
        let _mirror = HAMAMATSU.start_mirror(&sandbox, has_empty_zips);
        sandbox.run_ok(&["gather", area]);
        let expected = ["中央区", "天竜区", "浜名区"].map(|ward| format!("静岡県浜松市{ward}本町"));
        assert_eq!(list_addresses(&sandbox), expected);
        sandbox.run_ok(&["audit"]);
    }
}

#[test]
fn each_new_ward_of_hamamatsu_is_gathered_by_its_name_or_code() {
    let sandbox = Sandbox::new();
    let _mirror = HAMAMATSU.start_mirror(&sandbox, false);
    for (area, number) in [("浜松市中央区", 1), ("22139", 2), ("天竜区本町", 3)] {
        sandbox.run_ok(&["gather", area, "--source", "plateau"]);
        assert_eq!(sandbox.export_buildings().len(), number, "{area}");
        sandbox.show_building(&format!("plateau:22130-bldg-{number}"));
    }
}

#[test]
fn the_lists_that_still_have_the_former_wards_of_hamamatsu_give_the_present_ones() {
    let sandbox = Sandbox::new();
    let mirror = HAMAMATSU.start_mirror(&sandbox, false);
    mirror.add_handler("/abr/", |_| Some(Response::new(403, "")));
    let rows = [
        ("22130", "浜松市"),
        ("22131", "浜松市中区"),
        ("22136", "浜松市浜北区"),
        ("22137", "浜松市天竜区"),
    ];
    mirror.put("AdminiBoundary_CD.xlsx", build_code_list(&rows));
    mirror.put(
        "/mesh_list/",
        "都道府県市区町村コード,市区町村名,基準メッシュ・コード\n22137,浜松市天竜区,54390404\n",
    );
    for (area, number) in [("浜松市中央区", 1), ("浜名区", 2), ("54390404", 3)] {
        sandbox.run_ok(&["gather", area, "--source", "plateau"]);
        assert_eq!(sandbox.export_buildings().len(), number, "{area}");
    }
    assert!(mirror.count_requests("/plateau/22140?") > 0);
}

#[test]
fn hokkaido_is_gathered_without_the_six_villages_that_the_census_lacks() {
    for has_empty_zips in [false, true] {
        let sandbox = Sandbox::new();
        let _mirror = SAPPORO.start_mirror(&sandbox, has_empty_zips);
        let stdout = sandbox.run_ok(&["gather", "北海道"]);
        assert!(stdout.contains("the census does not cover them: 6 (01695"), "{stdout}");
        assert_eq!(list_addresses(&sandbox), ["北海道札幌市中央区本町"]);
        sandbox.assert_failure(&["gather", "01695"], &["the census does not cover 01695"]);
    }
}

#[test]
fn census_blocks_are_dissolved_into_their_small_areas() {
    let sandbox = Sandbox::new();
    let columns = [("KEY_CODE", 12), ("K_AREA", 9), ("CITY_NAME", 16), ("S_NAME", 96)];
    let rows = [
        (100.0, "119990001101", "001001010", "本町"),
        (200.0, "1199900021", "001001020", "本町一丁目"),
        (300.0, "1199900031", "002000010", "東町"),
    ]
    .map(|(x, key, block, name)| {
        let cells = [key, block, "架空市", name].map(String::from);
        (build_rectangle(x, 100.0, 100.0, 200.0), cells.to_vec())
    });
    let datum = Some(tochi_geo::Datum::Jgd);
    sandbox.write_all(pack::build_shapefile("r2kb11999", datum, &columns, rows).unwrap());
    let unit = &sandbox.run_json(&["ingest", "r2kb11999.shp"])["units"][0];
    assert_eq!((&unit["edition"], &unit["records"]), (&json!("2020"), &json!(2)));
    sandbox.ingest_plateau("2023", &[build_house(1, 150.0, 200.0), build_house(2, 350.0, 200.0)]);
    let get_town = |record| {
        let town = &sandbox.show_building(record)["fields"]["machi_aza"];
        json!([town["code"], town["value"]])
    };
    assert_eq!(
        ["plateau:11999-bldg-1", "plateau:11999-bldg-2"].map(get_town),
        [json!(["11999001001", "本町一丁目"]), json!(["119990020", "東町"])]
    );
}
