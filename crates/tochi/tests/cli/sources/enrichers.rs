//! Gathering from Wikidata, Wikimedia Commons and Foursquare.

use std::assert_matches;

use serde_json::{Value, json};
use tochi_sample::enrichers;

use crate::support::handler::Response;
use crate::support::harness::{Sandbox, build_rectangle};
use crate::support::mirror::{Fault, Mirror};
use crate::support::wikimedia::{serve_items, serve_photos};

const WIKIDATA_ARGS: [&str; 4] = ["gather", "11999", "--source", "wikidata"];

/// Returns the position `x` metres east, in the row of the mirror's houses.
fn get_position(x: f64) -> [f64; 2] {
    build_rectangle(x, 205.0, 1.0, 1.0)[0]
}

fn build_item(number: u32, x: f64, name: &str, image_title: &str) -> Value {
    let image = format!("Special:FilePath/{image_title}");
    let variables = [("name", name), ("floors", "12.0"), ("image", &image)];
    enrichers::build_wikidata_row(&format!("Q{number}"), get_position(x), &variables)
}

fn get_photo_url(sandbox: &Sandbox, record: &str) -> Value {
    sandbox.show_building(record)["photos"][0]["url"].clone()
}

#[test]
fn the_query_runs_on_qlever_and_photos_are_described_fifty_at_a_time() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    let mut items =
        vec![build_item(1, 205.0, "甲ビル", "A.png"), build_item(2, 305.0, "乙ビル", "B%20b.png")];
    items.extend((3..=51).map(|number| build_item(number, 450.0, "館", &format!("C{number}.png"))));
    serve_items(&mirror, &items);
    serve_photos(&mirror);
    sandbox.run_ok(&["gather", "架空市"]);
    assert_eq!((mirror.count_requests("/commons"), mirror.count_requests("/photos/")), (2, 51));
    assert_eq!(sandbox.show_building("osm:way/1")["fields"]["floors_above"]["value"], 12);
    // Both photos have the same response and the same image, and differ only in their titles.
    assert_eq!(
        ["osm:way/1", "osm:way/2"].map(|record| get_photo_url(&sandbox, record)),
        ["synthetic:A.png", "synthetic:B b.png"]
    );
    sandbox.run_ok(&["audit"]);
}

#[test]
fn a_deleted_or_omitted_photo_does_not_affect_the_others_of_its_request() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    serve_items(
        &mirror,
        &[
            build_item(1, 205.0, "甲ビル", "A.png"),
            build_item(2, 305.0, "乙ビル", "Deleted.png"),
            build_item(3, 450.0, "館", "Omitted.png"),
        ],
    );
    let description = enrichers::build_photo_description("A.png", &format!("{}/a.png", mirror.url));
    let mut response: Value = serde_json::from_str(&description).unwrap();
    response["query"]["pages"]["-1"] = json!({ "title": "File:Deleted.png", "missing": "" });
    mirror.put("/commons", response.to_string());
    mirror.put("/a.png", enrichers::draw_photo().unwrap());
    sandbox.assert_partial_failure(&["gather", "架空市"], &["none has the title \"Omitted.png\""]);
    assert_eq!(
        ["osm:way/1", "osm:way/2"].map(|record| get_photo_url(&sandbox, record)),
        [json!("synthetic:A.png"), Value::Null]
    );
}

#[test]
fn blazegraph_gets_only_the_query_that_uses_its_spatial_index() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    mirror.inject_fault("/wikidata", 5, &Fault::ReplaceBody(r#"{"head": {"#.into()));
    sandbox.assert_partial_failure(&WIKIDATA_ARGS, &["is truncated"]);
    mirror.inject_fault("/wikidata", 5, &Fault::Status(503, "Server: mirror"));
    sandbox.assert_partial_failure(&WIKIDATA_ARGS, &["503"]);
    sandbox.run_ok(&WIKIDATA_ARGS);
    let requests = mirror.take_requests("/wikidata");
    assert_eq!(requests.len(), 11);
    for request in requests {
        assert!(request.target.contains("wikibase%3Abox"), "{}", request.target);
    }
}

#[test]
fn qlever_rejects_only_the_first_query_of_an_area_and_passes_the_check() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    let build_row = |id| enrichers::build_wikidata_row(&format!("Q{id}"), get_position(450.0), &[]);
    serve_items(&mirror, &(1000..2000).map(build_row).collect::<Vec<_>>());
    let last_page = enrichers::build_wikidata_response(&[build_row(2000)]);
    mirror.add_handler("entity%2FQ1999%22", move |_| Some(Response::new(200, last_page.clone())));
    let report = sandbox.run_json(&WIKIDATA_ARGS);
    assert_eq!(report["units"].as_array().unwrap().last().unwrap()["records"], 1001, "{report}");
    let requests = mirror.take_requests("/wikidata");
    let outcomes = requests.iter().map(|request| {
        assert!(!request.target.contains("P17"), "an item needs no country: {}", request.target);
        (request.status, request.target.contains("geof%3Alatitude"))
    });
    assert_eq!(outcomes.collect::<Vec<_>>(), [(400, false), (200, true), (200, true)]);

    mirror.put("/commons", r#"{"query": {"pages": {"-1": {"missing": ""}}}}"#);
    let text = sandbox.run_ok(&[&WIKIDATA_ARGS[..], &["--check"]].concat());
    assert!(text.contains("ok       Wikidata"), "{text}");
}

#[test]
fn a_new_photo_causes_only_the_request_of_its_own_batch() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    // Long titles fill three batches with six photos.
    let build_photo_item =
        |number| build_item(number, 450.0, "館", &format!("{number}{}.png", "x".repeat(1000)));
    let mut items: Vec<_> = (2..=7).map(build_photo_item).collect();
    serve_items(&mirror, &items);
    serve_photos(&mirror);
    sandbox.run_ok(&WIKIDATA_ARGS);
    assert_eq!(mirror.take_requests("/commons").len(), 3);
    items.push(build_photo_item(1));
    serve_items(&mirror, &items);
    sandbox.run_ok(&WIKIDATA_ARGS);
    assert_eq!((mirror.count_requests("/commons"), mirror.count_requests("/photos/")), (1, 1));
    assert_eq!(sandbox.query_int("SELECT COUNT(*) FROM retrievals WHERE source = 'commons'"), 7);
}

#[test]
fn a_photo_that_a_response_leaves_out_is_requested_again() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    serve_items(
        &mirror,
        &[build_item(1, 205.0, "甲ビル", "A.png"), build_item(2, 305.0, "乙ビル", "B.png")],
    );
    serve_photos(&mirror);
    let description =
        enrichers::build_photo_description("A.png", &format!("{}/photos/a", mirror.url));
    let mut response: Value = serde_json::from_str(&description).unwrap();
    response["query"]["pages"]["9"] = json!({ "title": "File:B.png" });
    response["continue"] = json!({ "iicontinue": "B.png|20240101000000" });
    // Both the batch and the request for the one title are incomplete.
    mirror.inject_fault("/commons", 2, &Fault::ReplaceBody(response.to_string().into()));
    sandbox.assert_partial_failure(&["gather", "11999"], &["ends before the description"]);
    assert_eq!(mirror.take_requests("/commons").len(), 2);
    sandbox.run_ok(&WIKIDATA_ARGS);
    assert_eq!(mirror.count_requests("/commons"), 1);
    assert_eq!(
        ["osm:way/1", "osm:way/2"].map(|record| get_photo_url(&sandbox, record)),
        ["synthetic:A.png", "synthetic:B.png"]
    );
    sandbox.run_ok(&["audit"]);
}

#[test]
fn a_response_without_any_usable_position_is_held_and_withdraws_nothing() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    let mut item = enrichers::build_wikidata_row("Q1", get_position(205.0), &[("name", "甲ビル")]);
    serve_items(&mirror, std::slice::from_ref(&item));
    sandbox.run_ok(&["gather", "架空市"]);
    item["place"]["value"] = "36.0, 139.5".into();
    serve_items(&mirror, &[item]);
    sandbox.assert_partial_failure(
        &["gather", "架空市", "--source", "wikidata"],
        &["has a position in Japan", "Q1 has \"36.0, 139.5\""],
    );
    assert_eq!(sandbox.show_building("wikidata:Q1")["id"], sandbox.get_asset_id("osm:way/1"));
}

#[test]
fn all_files_of_a_foursquare_release_are_admitted_together() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    let put_file = |number: u32, name: &str, x| {
        let file = enrichers::build_foursquare_file(&[(name, name, get_position(x), "")]).unwrap();
        mirror.put(&format!("/release/places_{number:06}.parquet"), file);
    };
    put_file(0, "喫茶", 205.0);
    put_file(1, "遠方", 90_000.0);
    let list_venues = || -> Vec<_> {
        let pages = ["osm:way/1", "osm:way/2"].map(|record| sandbox.show_building(record));
        let venues = pages.iter().flat_map(|page| page["venues"].as_array().unwrap());
        venues.map(|venue| venue["name"].clone()).collect()
    };
    mirror.configure(&sandbox, "foursquare_url = 'http://MIRROR/release/places_000000.parquet'");
    sandbox.assert_partial_failure(&["gather", "架空市"], &["only a part", "foursquare_files"]);

    mirror.configure(
        &sandbox,
        "foursquare_url = 'http://MIRROR/release'\nfoursquare_files = 'places_{000000..000002}.parquet'\n\
         foursquare_token = 'SECRET1'",
    );
    let gather_args = ["gather", "架空市", "--source", "foursquare"];
    sandbox.assert_partial_failure(&gather_args, &["places_000002.parquet", "no such file"]);
    assert_matches!(list_venues()[..], []);
    put_file(2, "書店", 305.0);
    sandbox.run_ok(&gather_args);
    assert_eq!(list_venues(), ["喫茶", "書店"]);
    let requests = mirror.take_requests("/release");
    assert!(requests.iter().all(|request| request.headers["authorization"] == "Bearer SECRET1"));
    sandbox.run_ok(&["audit"]);
}
