//! Choosing a PLATEAU dataset from its data catalog and from CKAN.

use std::assert_matches;

use serde_json::json;
use tochi_sample::{citygml, estat, pack};

use crate::support::handler::{Request, Response};
use crate::support::harness::{Sandbox, build_house, build_rectangle};
use crate::support::mirror::{DATASET, Fault, Mirror};

const GATHER_ARGS: [&str; 4] = ["gather", "11999", "--source", "plateau"];

/// Serves a ZIP with the house `number` in CityGML `version`, and returns its URL. It has a second,
/// larger file.
fn put_zip(mirror: &Mirror, name: &str, number: u32, version: &str) -> String {
    let build_member = |mesh: &str, houses: &[citygml::Building]| {
        let text =
            citygml::build_document(houses).replace("citygml/2.0", &format!("citygml/{version}"));
        (format!("udx/bldg/{mesh}_bldg_6697_op.gml"), text.into_bytes())
    };
    let members = [
        build_member("54390400", &[build_house(number, 200.0, 200.0)]),
        build_member("54390402", &[build_house(8, 3100.0, 200.0), build_house(9, 3200.0, 200.0)]),
    ];
    mirror.put(&format!("/{name}"), pack::build_zip(members).unwrap());
    format!("{}/{name}", mirror.url)
}

fn put_latest(mirror: &Mirror, year: u16, spec: &str, url: &str) {
    let dataset = json!({ "cityCode": "11999", "year": year, "spec": spec, "url": url });
    mirror.put("/plateau/", json!({ "cities": [dataset] }).to_string());
}

/// Serves CKAN's package of `year`, with each of `resources` as a name and a URL.
fn put_package(mirror: &Mirror, year: u16, resources: &[(&str, &str)]) {
    let resources: Vec<_> =
        resources.iter().map(|(name, url)| json!({ "name": name, "url": url })).collect();
    let package = json!({
        "name": format!("plateau-11999-kaku-shi-{year}"),
        "metadata_modified": "2024-01-01",
        "resources": resources,
    });
    let response = json!({ "result": { "count": 1, "results": [package] } });
    mirror.put("package_search", response.to_string());
}

fn get_edition(sandbox: &Sandbox, number: u32) -> serde_json::Value {
    let mut page = sandbox.show_building(&format!("plateau:11999-bldg-{number}"));
    page["fields"]["footprint"]["edition"].take()
}

#[test]
fn a_404_means_not_surveyed_only_if_the_redirect_agrees() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    mirror.add_handler("/plateau/", |_: &Request| Some(Response::new(404, "not found")));
    assert!(sandbox.run_ok(&GATHER_ARGS).contains("has not surveyed"));
    assert!(sandbox.run_ok(&["gather", "54390400"]).contains("has not surveyed"));

    let location = format!("{}{DATASET}", mirror.url);
    mirror.add_handler("/plateau/11999-latest/citygml.zip", move |request: &Request| {
        let status = if request.method == "GET" { 302 } else { 405 };
        Some(Response::new(status, "").with_header("Location", &location))
    });
    let stdout =
        sandbox.assert_partial_failure(&["gather", "11999"], &["its catalogue failed to list it"]);
    assert!(!stdout.contains("has not surveyed"), "{stdout}");
    assert!(mirror.take_requests(DATASET).iter().all(|request| request.bytes == 1));

    mirror.add_handler("citygml.zip", |_: &Request| Some(Response::new(400, "")));
    let stdout = sandbox.assert_partial_failure(&GATHER_ARGS, &["citygml.zip", "400"]);
    assert!(!stdout.contains("has not surveyed"), "{stdout}");
}

#[test]
fn a_mesh_on_a_border_has_each_municipality_or_an_error() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    let put_list = |prefecture: &str, rows: &str| {
        let text = format!("都道府県市区町村コード,市区町村名,基準メッシュ・コード\r\n{rows}");
        mirror.put(&format!("/mesh_list/{prefecture}.csv"), pack::encode_cp932(&text));
    };
    put_list("10", "10998,隣町,54390400\r\n10997,遠町,54390401\r\n10999,境界未定地域,54390400\r\n");
    let area = estat::Area {
        code: "109980010".into(),
        city: "隣町".into(),
        name: "北町".into(),
        boundary: build_rectangle(100.0, 600.0, 100.0, 100.0),
    };
    mirror.put(
        "code=10998",
        pack::build_zip(estat::build_shapefile("r2ka10998", &[area]).unwrap()).unwrap(),
    );
    let house = citygml::Building { id: "10998-bldg-1".into(), ..build_house(0, 150.0, 650.0) };
    let member = (
        "udx/bldg/54390400_bldg_6697_op.gml".into(),
        citygml::build_document(&[house]).into_bytes(),
    );
    let zip = pack::build_zip([member]).unwrap();
    mirror.put("/plateau/10998-latest/citygml.zip", zip);

    let gather_args = ["gather", "54390400", "--source", "plateau"];
    mirror.inject_fault("/plateau/10998?", 1, &Fault::Status(404, "Server: mirror"));
    sandbox.assert_partial_failure(&gather_args, &["has a dataset of 10998"]);
    assert_eq!(sandbox.export_buildings().len(), 2);
    let url = format!("{}/plateau/10998-latest/citygml.zip", mirror.url);
    let dataset = json!({ "cityCode": "10998", "year": 2023, "url": url });
    mirror.put("/plateau/10998?", json!({ "cities": [dataset] }).to_string());
    sandbox.run_ok(&gather_args);
    assert_eq!(sandbox.export_buildings().len(), 3);
    assert_eq!(sandbox.query_int("SELECT COUNT(*) FROM watches WHERE topic = 'plateau'"), 2);

    sandbox.assert_failure(&["gather", "54390409"], &["no municipality has land in mesh 54390409"]);
    put_list("10", "10998,隣町,5439\r\n");
    sandbox.assert_failure(&gather_args, &["10.csv", "row 2", "name them instead"]);
}

#[test]
fn an_earlier_edition_comes_from_ckan_and_a_missing_one_names_the_years() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    put_latest(&mirror, 2023, "4.1", &format!("{}{DATASET}", mirror.url));
    put_package(
        &mirror,
        2021,
        &[
            ("CityGML（v3）", &put_zip(&mirror, "third.zip", 3, "2.0")),
            ("3D Tiles, MVT（v4）", &format!("{}/tiles.zip", mirror.url)),
            ("CityGML", &put_zip(&mirror, "first.zip", 1, "2.0")),
        ],
    );
    let with_edition = |years| [&GATHER_ARGS[..], &["--edition", years]].concat();
    let stdout = sandbox.assert_partial_failure(&with_edition("2020"), &["of 2021, 2023"]);
    assert!(!stdout.contains("has not surveyed"), "{stdout}");
    sandbox.run_ok(&with_edition("2020..2022"));
    assert_eq!(get_edition(&sandbox, 3), "2021");
    assert!(mirror.take_requests("first.zip").is_empty());
    sandbox.run_ok(&with_edition("2023"));
    assert!(mirror.take_requests("package_search").is_empty());
}

#[test]
fn a_dataset_in_an_unknown_citygml_version_is_refused_before_its_download() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    put_latest(&mirror, 2025, "6.0", &put_zip(&mirror, "sixth.zip", 6, "4.0"));
    sandbox.assert_partial_failure(
        &GATHER_ARGS,
        &["specification 6.0", "CityGML 4.0", "--edition 2020..2024"],
    );
    assert_matches!(sandbox.export_buildings()[..], []);
    assert_eq!(sandbox.query_int("SELECT COUNT(*) FROM units WHERE source = 'plateau'"), 0);

    put_package(&mirror, 2025, &[("CityGML（v5）", &put_zip(&mirror, "fifth.zip", 5, "2.0"))]);
    sandbox.run_ok(&[&GATHER_ARGS[..], &["--edition", "2020..2025"]].concat());
    assert_eq!(get_edition(&sandbox, 5), "2025");

    // The files decide, and not the version of the specification.
    put_latest(&mirror, 2026, "6.0", &put_zip(&mirror, "later.zip", 5, "2.0"));
    sandbox.run_ok(&GATHER_ARGS);
    assert_eq!(get_edition(&sandbox, 5), "2026");
}
