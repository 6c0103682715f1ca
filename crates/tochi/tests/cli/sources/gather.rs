//! `tochi gather` against mock publishers that respond normally.

use std::assert_matches;

use serde_json::{Value, json};
use tochi_sample::{enrichers, osm, pack};

use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_house, build_rectangle, build_way, get_shared_path};
use crate::support::mirror::{DATASET, Fault, Mirror, build_overpass_response};

on_both_engines! {
    gather_by_name_works_and_a_second_run_fetches_only_changes,
    wikidata_items_are_paginated_with_photos_and_withdrawn_when_deleted,
    three_workers_share_a_limit_of_one_reverse_geocoding_request_per_second,
    a_corrected_filing_applies_until_it_is_withdrawn,
}

pub fn list_building_names(sandbox: &Sandbox) -> Value {
    sandbox
        .export_buildings()
        .iter()
        .map(|building| building["properties"]["name"].clone())
        .collect()
}

fn gather_by_name_works_and_a_second_run_fetches_only_changes(sandbox: &Sandbox) {
    let mirror = Mirror::start_with_town(sandbox);
    let stdout = sandbox.run_ok(&["gather", "架空市"]);
    assert!(stdout.contains("3 new") && stdout.contains("edinet_key"), "{stdout}");
    assert_eq!(list_building_names(sandbox), json!(["甲ビル", "乙ビル", null]));
    let page = sandbox.show_building("plateau:11999-bldg-3");
    assert_eq!(page["fields"]["address"]["value"], "埼玉県架空市東町");
    assert_eq!(page["fields"]["footprint"]["edition"], "2023");
    assert!(
        page["fields"]["footprint"]["url"]
            .as_str()
            .unwrap()
            .starts_with(&format!("{}{DATASET}#", mirror.url))
    );
    let requests = mirror.take_requests("");
    assert!(requests.iter().all(|request| request.headers["user-agent"].starts_with("tochi/")
        && !request.target.contains("reverse")));

    // Only the timestamp of the response changes.
    mirror.put("/overpass", build_overpass_response("2024-01-02", &["甲ビル", "乙ビル"]));
    let observation_count = sandbox.query_int("SELECT COUNT(*) FROM observations");
    let feed = sandbox.read_feed(0);
    sandbox.run_ok(&["gather", "11999"]);
    assert_eq!(
        (sandbox.query_int("SELECT COUNT(*) FROM observations"), sandbox.read_feed(0)),
        (observation_count, feed)
    );
    let downloaded_endpoints: Vec<_> = mirror
        .take_requests("")
        .into_iter()
        .filter(|request| request.status == 200)
        .map(|request| request.target.split(['?', '/']).nth(1).unwrap().to_owned())
        .collect();
    assert_eq!(downloaded_endpoints, ["plateau", "overpass"]);

    mirror.put("/overpass", build_overpass_response("2024-02-01", &["丙ビル"]));
    mirror.put_dataset(
        0,
        &[build_house(1, 200.0, 200.0), build_house(2, 300.0, 200.0)],
        &[build_house(4, 3200.0, 200.0)],
    );
    let report = sandbox.run_json(&["gather", "埼玉県"]);
    assert_eq!(list_building_names(sandbox), json!(["丙ビル", null, null]));
    assert_eq!(
        (&report["buildings"]["gone"], &report["buildings"]["created"]),
        (&json!(1), &json!(1))
    );
    sandbox.run_ok(&["audit"]);
}

#[test]
fn gathering_one_town_downloads_only_the_directory_and_one_mesh_of_a_5_gb_zip() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    mirror.put_dataset(5 << 30, &[build_house(1, 200.0, 200.0)], &[build_house(3, 3100.0, 200.0)]);
    sandbox.run_ok(&["gather", "架空市東町", "架空市 東町", "--source", "plateau"]);
    assert_eq!(
        sandbox
            .export_buildings()
            .iter()
            .map(|building| &building["properties"]["records"][0])
            .collect::<Vec<_>>(),
        ["plateau:11999-bldg-3"]
    );
    let requests = mirror.take_requests(DATASET);
    let mut ranges: Vec<_> = requests.iter().map(|request| &request.headers["range"]).collect();
    ranges.sort();
    ranges.dedup();
    assert_eq!(ranges.len(), requests.len(), "{requests:?}");
    assert!(requests.iter().map(|request| request.bytes).sum::<usize>() < 150_000, "{requests:?}");
    assert_eq!(sandbox.query_int("SELECT COUNT(*) FROM retrievals WHERE source = 'plateau'"), 1);
}

#[test]
fn an_unknown_or_ambiguous_area_is_rejected() {
    let sandbox = Sandbox::new();
    let _mirror = Mirror::start_with_town(&sandbox);
    sandbox.assert_failure(&["gather", "府中市"], &["東京都府中市 or 広島県府中市"]);
    sandbox.assert_failure(&["gather", "無名市"], &["無名市 is not the name"]);
    sandbox.assert_failure(&["gather", "架空市西町"], &["no small area called 西町"]);
    sandbox.assert_failure(&["gather", "1234"], &["invalid area code \"1234\""]);
    sandbox.assert_failure(&["gather", "11", "--except", "架空市"], &["no municipality"]);
    assert_matches!(sandbox.export_buildings()[..], []);
    sandbox.run_ok(&["gather", "５４３９０４０２"]);
    assert_eq!(sandbox.show_building("plateau:11999-bldg-3")["gone"], false);
}

#[test]
fn a_large_area_is_clipped_from_the_regional_osm_extract() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    mirror.configure(&sandbox, "overpass_most_km2 = 0");
    let ways = [(1, 200.0), (2, 5000.0), (3, 50_000.0)].map(|(id, x)| {
        build_way(id, build_rectangle(x, 200.0, 10.0, 10.0), &[("name", &format!("館{id}"))])
    });
    mirror.put("kanto-latest.osm.pbf", osm::encode_pbf(&ways).unwrap());
    sandbox.run_ok(&["gather", "架空市", "--source", "osm"]);
    assert_eq!(list_building_names(&sandbox), json!(["館1"]));
    assert!(mirror.take_requests("/overpass").is_empty());
    // The bbox may extend into another region, so a record missing from an extract is not withdrawn.
    mirror.put(
        "kanto-latest.osm.pbf",
        osm::encode_pbf(&[build_way(4, build_rectangle(300.0, 200.0, 9.0, 9.0), &[])]).unwrap(),
    );
    sandbox.run_ok(&["gather", "架空市", "--source", "osm"]);
    assert_eq!(list_building_names(&sandbox), json!(["館1", null]));
    sandbox.run_ok(&["audit"]);
}

fn wikidata_items_are_paginated_with_photos_and_withdrawn_when_deleted(sandbox: &Sandbox) {
    let mirror = Mirror::start_with_town(sandbox);
    let get_position = |x| build_rectangle(x, 205.0, 1.0, 1.0)[0];
    let first_page: Vec<_> = (1000..2000)
        .map(|id| enrichers::build_wikidata_row(&format!("Q{id}"), get_position(450.0), &[]))
        .collect();
    let facts = [
        ("name", "甲ビル"),
        ("height", "100"),
        ("heightUnit", "Q3710"),
        ("built", "1970-01-01T00:00:00Z"),
        ("builtPrecision", "8"),
        ("image", "Special:FilePath/A%20b.png"),
    ];
    let tenant = enrichers::build_wikidata_row(
        "Q901",
        get_position(305.0),
        &[("name", "丙美術館"), ("floors", "9")],
    );
    mirror.put("/wikidata", enrichers::build_wikidata_response(&first_page));
    mirror.put(
        "entity%2FQ1999%22",
        enrichers::build_wikidata_response(&[
            enrichers::build_wikidata_row("Q900", get_position(205.0), &facts),
            tenant.clone(),
        ]),
    );
    mirror.put(
        "File%3AA+b.png",
        enrichers::build_photo_description("A b.png", &format!("{}/image.png", mirror.url)),
    );
    mirror.put("/image.png", enrichers::draw_photo().unwrap());
    mirror.inject_fault("/image.png", 1, &Fault::ReplaceBody("<html>busy</html>".into()));
    sandbox.run_ok(&["gather", "架空市"]);

    let page = sandbox.show_building("wikidata:Q900");
    assert_eq!(
        (&page["fields"]["height_m"]["value"], &page["fields"]["built"]),
        (&json!(30.48), &Value::Null)
    );
    assert_eq!(
        (&page["photos"][0]["author"], &page["photos"][0]["licence"]),
        (&json!("tochi's generator"), &json!("CC0"))
    );
    assert_eq!(sandbox.show_building("osm:way/2")["fields"]["floors_above"], Value::Null);
    let photo = sandbox
        .start_server("serve")
        .get(&format!("/photos/{}", page["photos"][0]["sha256"].as_str().unwrap()), &[]);
    assert_eq!(
        (photo.headers()["content-type"].to_str().unwrap(), photo.body()),
        ("image/png", &enrichers::draw_photo().unwrap())
    );

    mirror.take_requests("");
    let feed = sandbox.read_feed(0);
    sandbox.run_ok(&["gather", "架空市"]);
    assert_eq!((sandbox.read_feed(0), mirror.take_requests(".png").len()), (feed.clone(), 0));
    mirror.put("entity%2FQ1999%22", enrichers::build_wikidata_response(&[]));
    sandbox.run_ok(&["gather", "架空市"]);
    assert_eq!(sandbox.read_feed(0), feed, "an empty page withdraws nothing");
    mirror.put("entity%2FQ1999%22", enrichers::build_wikidata_response(&[tenant]));
    sandbox.run_ok(&["gather", "架空市"]);
    let page = sandbox.show_building("osm:way/1");
    assert_eq!((&page["fields"]["height_m"], &page["photos"]), (&Value::Null, &json!([])));
    sandbox.run_ok(&["audit"]);
}

const NOMINATIM_SETTINGS: &str =
    "nominatim_identity = 'tests'\nnominatim_version = '1'\nnominatim_per_minute = 60\n";

fn three_workers_share_a_limit_of_one_reverse_geocoding_request_per_second(sandbox: &Sandbox) {
    let mirror = Mirror::start_with_town(sandbox);
    mirror.configure(
        sandbox,
        &format!("{NOMINATIM_SETTINGS}nominatim_url = 'http://me:hunter2@MIRROR/geo?key=SECRET1'"),
    );
    mirror.put_dataset(
        0,
        &[build_house(1, 200.0, 200.0), build_house(2, 300.0, 200.0)],
        &[build_house(3, 3100.0, 200.0), build_house(4, 3390.0, 200.0)],
    );
    mirror.put(
        "/geo/reverse",
        enrichers::build_reverse_response("11", "架空市", "本町", "5-6").to_string(),
    );
    sandbox.run_ok(&["gather", "架空市", "--enqueue-only"]);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| sandbox.run_ok(&["worker", "--until-idle"]));
        }
    });
    let requests = mirror.take_requests("/reverse");
    assert_eq!(requests.len(), 4);
    assert!(requests.iter().all(|request| request.target.contains("key=SECRET1")
        && request.headers["user-agent"].starts_with("tests/1 ")));
    // A busy machine can delay one request and so shorten the next gap. Check the total instead.
    assert!(
        (requests[3].received_at - requests[0].received_at).as_secs_f64() > 2.5,
        "{requests:?}"
    );

    let get_address = |record| sandbox.show_building(record)["fields"]["address"].clone();
    let geocoded = get_address("plateau:11999-bldg-1");
    let conflicting = get_address("plateau:11999-bldg-3");
    assert_eq!(
        [&geocoded["value"], &geocoded["method"], &geocoded["estimated"]],
        [&json!("埼玉県架空市本町5-6"), &json!("reverse_geocoded"), &json!(true)]
    );
    assert_eq!(
        [&conflicting["value"], &conflicting["conflicts"][0]["source"]],
        ["埼玉県架空市東町", "nominatim"]
    );
    sandbox.run_ok(&["gather", "架空市"]);
    assert!(mirror.take_requests("/reverse").is_empty());
    assert!(
        !sandbox.dump_database().contains("SECRET1")
            && !sandbox.dump_database().contains("hunter2")
    );
    sandbox.run_ok(&["audit"]);
}

#[test]
fn reverse_geocoding_requires_all_its_settings_and_rejects_the_public_server() {
    use tochi_sources::FetchSettings;
    let get_error = |url: &str, per_minute: &str| {
        let settings = [
            ("nominatim_url", url),
            ("nominatim_identity", "a"),
            ("nominatim_version", "1"),
            ("nominatim_per_minute", per_minute),
        ];
        FetchSettings::from_pairs(settings).err().map(|error| error.to_string())
    };
    for host in [
        "nominatim.openstreetmap.org",
        "NOMINATIM.OpenStreetMap.org.:443",
        "a@nominatim.osm.org",
        "nominatim%2Eopenstreetmap.org",
        "ｎominatim。openstreetmap.org",
    ] {
        assert!(
            get_error(&format!("https://{host}/"), "60").unwrap().contains("own server"),
            "{host}"
        );
    }
    assert!(get_error("http://127.0.0.1", "61").unwrap().contains("only be 60"));
    assert!(get_error("http://127.0.0.1", "").unwrap().contains("also needs nominatim_per_minute"));
    assert_eq!(get_error("http://127.0.0.1", "60"), None);
}

/// Serves the EDINET filing S1 and its correction S2, whose `withdrawalStatus` is `correction_status`.
pub fn put_filings(mirror: &Mirror, correction_status: &str) {
    let build_entry = |id, kind, parent: Option<&str>, status| json!({ "docID": id, "parentDocID": parent, "fundCode": "G1", "ordinanceCode": "030", "formCode": "07B000", "docTypeCode": kind, "periodEnd": "2024-06-30", "withdrawalStatus": status });
    mirror.put("documents.json", json!({ "metadata": { "status": "200" }, "results": [build_entry("S1", "120", None, "0"), build_entry("S2", "130", Some("S1"), correction_status)] }).to_string());
    for (id, rows) in [
        ("S1", &["甲ビル|架空市本町1|100", "乙ビル|架空市本町2|200"][..]),
        ("S2", &["甲ビル|架空市本町7|110"]),
    ] {
        let instance = enrichers::build_filing(
            "G1",
            "2024-06-30",
            id == "S2",
            &enrichers::build_html_table(&[&["物件名|所在地|延床面積"], rows].concat()),
        );
        mirror.put(
            &format!("documents/{id}"),
            pack::build_zip([("XBRL/PublicDoc/report.xbrl".into(), instance.into())]).unwrap(),
        );
    }
}

fn a_corrected_filing_applies_until_it_is_withdrawn(sandbox: &Sandbox) {
    let mirror = Mirror::start_with_town(sandbox);
    mirror.configure(sandbox, "edinet_key = 'SECRET1'");
    let get_floor_areas = || {
        ["osm:way/1", "osm:way/2"]
            .map(|record| sandbox.show_building(record)["fields"]["floor_area_m2"]["value"].clone())
    };
    put_filings(&mirror, "0");
    sandbox.run_ok(&["gather", "架空市"]);
    assert_eq!(get_floor_areas(), [110.0, 200.0]);
    assert!(
        mirror
            .take_requests("/edinet")
            .iter()
            .all(|request| request.target.contains("Subscription-Key=SECRET1"))
    );
    put_filings(&mirror, "2");
    sandbox.run_ok(&["gather", "架空市"]);
    assert_eq!(get_floor_areas(), [100.0, 200.0]);
    assert!(
        mirror.take_requests("documents/").is_empty()
            && !sandbox.dump_database().contains("SECRET1")
    );
    sandbox.run_ok(&["audit"]);
}

#[test]
#[ignore = "needs the real files"]
fn gathering_tatebayashi_equals_ingesting_its_files() {
    let sandbox = Sandbox::new();
    let local = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    mirror.configure(&sandbox, "overpass_most_km2 = 0");
    let dataset = "10207_tatebayashi-shi_2020_citygml_repacked.zip";
    let files = [
        (dataset, format!("plateau/{dataset}")),
        ("kanto-latest", "osm/tatebayashi_buildings_2022-05.osm.pbf".into()),
        ("code=10207", "estat/tatebayashi_2015_repacked.zip".into()),
        ("mt_city_all", "abr/mt_city_all.csv.zip".into()),
        ("mt_city_pos_all", "abr/mt_city_pos_all.csv.zip".into()),
        ("mt_pref_pos_all", "abr/mt_pref_pos_all.csv.zip".into()),
    ]
    .map(|(url_part, path)| (url_part, get_shared_path(&format!("data/{path}"))));
    for (url_part, path) in &files {
        mirror.put(url_part, std::fs::read(path).unwrap());
    }
    mirror.put("/plateau/", json!({ "cities": [{ "cityCode": "10207", "year": 2020, "url": format!("{}/{dataset}", mirror.url) }] }).to_string());
    let gather_args = ["gather", "館林市", "--source", "plateau,osm"];
    sandbox.run_ok(&gather_args);
    local.run_ok(&[&["ingest"][..], &files.each_ref().map(|(_, path)| path.as_str())].concat());
    let export_city_buildings = |sandbox: &Sandbox| -> Vec<_> {
        sandbox
            .export_buildings_without_ids()
            .into_iter()
            .filter(|building| building["properties"]["municipality_code"] == "10207")
            .collect()
    };
    let gathered = export_city_buildings(&sandbox);
    let ingested = export_city_buildings(&local);
    assert!(ingested.len() > 63_927);
    assert_eq!(gathered.iter().zip(&ingested).find(|(a, b)| a != b), None);
    assert_eq!(gathered.len(), ingested.len());

    sandbox.run_ok(&["audit"]);
    mirror.take_requests("");
    let report = sandbox.run_json(&gather_args);
    assert!(
        report["units"].as_array().unwrap().iter().all(|unit| unit["state"] == "unchanged"),
        "{report}"
    );
    assert_eq!((&report["buildings"]["changed"], &report["releases"]), (&json!(0), &json!([])));
    assert!(mirror.take_requests("").iter().map(|request| request.bytes).sum::<usize>() < 150_000);
}

#[test]
fn registers_and_places_are_fetched_from_the_operators_urls() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    mirror.configure(&sandbox, "green_url = 'http://MIRROR/export?format=csv&key=SECRET1'\nfoursquare_url = 'http://MIRROR/places'\nfoursquare_token = 'SECRET2'");
    sandbox.accept_terms();
    mirror.put(
        "/places",
        enrichers::build_foursquare_file(&[(
            "a",
            "喫茶",
            build_rectangle(205.0, 205.0, 1.0, 1.0)[0],
            "",
        )])
        .unwrap(),
    );
    for (name, expected_areas) in
        [("甲ビル", json!([2500.0, null])), ("乙ビル", json!([null, 2500.0]))]
    {
        mirror.put("/export", format!("建物名,所在地,延べ面積\n{name},架空市本町1,2500\n"));
        sandbox.run_ok(&["gather", "架空市"]);
        assert_eq!(
            json!(["osm:way/1", "osm:way/2"].map(|record| {
                sandbox.show_building(record)["fields"]["floor_area_m2"]["value"].clone()
            })),
            expected_areas
        );
    }
    assert_eq!(sandbox.show_building("osm:way/1")["venues"][0]["name"], "喫茶");
    assert_eq!(mirror.take_requests("/places")[0].headers["authorization"], "Bearer SECRET2");
    assert!(!sandbox.dump_database().contains("SECRET"));
    sandbox.run_ok(&["audit"]);
}
