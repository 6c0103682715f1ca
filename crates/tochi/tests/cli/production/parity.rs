//! A multi-process deployment and an embedded run (one process, with local storage) give the same
//! results for the demo data.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::LazyLock;

use rayon::prelude::*;
use regex::{Captures, Regex};
use serde_json::{Value, json};
use tochi_tiles::Tile;
use tochi_tiles::archive::Archive;

use super::Process;
use crate::support::archive::{Feature, decode_tile};
use crate::support::harness::{Sandbox, Server};

/// The key of each building's first record, by asset ID.
type RecordKeysById = BTreeMap<String, String>;

fn load_record_keys(sandbox: &Sandbox) -> RecordKeysById {
    let to_text = |value: &Value| value.as_str().unwrap().to_owned();
    let to_pair = |feature: &Value| {
        (to_text(&feature["properties"]["id"]), to_text(&feature["properties"]["records"][0]))
    };
    sandbox.export_features("buildings").iter().map(to_pair).collect()
}

/// Replaces each asset ID in `text` with its record key, and removes timestamps and socket addresses.
fn normalize_text(text: &str, records: &RecordKeysById) -> String {
    static VOLATILE_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"DNK-[-0-9A-Z]{14}|20[2-9][0-9]-[0-9-]{5}T[0-9:.]+Z|127\.0\.0\.1:[0-9]+")
            .unwrap()
    });
    VOLATILE_PATTERN
        .replace_all(text, |captures: &Captures| {
            records.get(&captures[0]).cloned().unwrap_or_default()
        })
        .into()
}

#[test]
#[ignore = "needs PostgreSQL and S3"]
fn three_workers_and_two_servers_match_the_pages_and_tiles_of_an_embedded_run() {
    let embedded = Sandbox::new();
    let production = Sandbox::in_production();
    for sandbox in [&embedded, &production] {
        sandbox.write_demo();
        sandbox.accept_terms();
    }
    embedded.run_ok(&["ingest", "in"]);
    production.run_ok(&["ingest", "in", "--enqueue-only"]);
    let worker_names = ["one", "two", "three"];
    let workers = worker_names.map(|name| {
        Process::start(&mut production.isolated_command(name, &["worker", "--until-idle"]))
    });
    assert_eq!(
        workers.map(|mut worker| worker.wait_for_exit_code()),
        [Some(0); 3],
        "{}",
        production.read_log("one")
    );
    let worker_logs = worker_names.map(|name| {
        production
            .read_log(name)
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect::<Vec<Value>>()
    });
    for kind in ["gather", "consolidate", "release"] {
        let logs_with_kind =
            worker_logs.iter().filter(|log| log.iter().any(|entry| entry["kind"] == kind));
        assert!(logs_with_kind.count() > 1, "expected more than one worker to run {kind} jobs");
    }
    production.run_ok(&["audit"]);

    let embedded_server = embedded.start_isolated_server("web");
    let servers = [production.start_isolated_server("a"), production.start_isolated_server("b")];
    let embedded_records = load_record_keys(&embedded);
    let production_records = load_record_keys(&production);
    let record_keys: Vec<_> =
        embedded_records.values().collect::<BTreeSet<_>>().into_iter().collect();
    assert!(record_keys.len() > 5000 && record_keys.len() == production_records.len());
    let invert_map = |records: &RecordKeysById| {
        records.iter().map(|(id, record)| (record.clone(), id.clone())).collect::<BTreeMap<_, _>>()
    };
    let embedded_ids_by_record = invert_map(&embedded_records);
    let production_ids_by_record = invert_map(&production_records);
    record_keys.par_iter().enumerate().for_each(|(index, &record)| {
        let get_page = |server: &Server, id| server.get_text(&format!("/assets/{id}.json"));
        assert_eq!(
            normalize_text(
                &get_page(&servers[index % 2], &production_ids_by_record[record]),
                &production_records
            ),
            normalize_text(
                &get_page(&embedded_server, &embedded_ids_by_record[record]),
                &embedded_records
            )
        );
    });

    let layers = production.run_json(&["layer", "list"])["releases"].take();
    assert!(layers.as_array().unwrap().len() > 10);
    for name in layers.as_array().unwrap().iter().map(|release| release["name"].as_str().unwrap()) {
        let path = format!("/tiles/{name}.pmtiles");
        let [expected, actual] =
            [&embedded_server, &servers[0]].map(|server| server.get(&path, &[]).into_body());
        // The buildings' tiles contain asset IDs, which differ between the two stores.
        assert!(name == "buildings" || expected == actual, "{name}");
        embedded.write("own.pmtiles", expected);
        let archive = Archive::open(File::open(embedded.path("own.pmtiles")).unwrap()).unwrap();
        for entry in archive.read_entries().unwrap() {
            let path = format!("/tiles/{name}/{}", Tile::from_id(entry.first_id).unwrap());
            let [expected, actual] =
                [&embedded_server, &servers[1]].map(|server| server.get(&path, &[]).into_body());
            assert!(
                !expected.is_empty()
                    && normalize_features(actual, &production_records)
                        == normalize_features(expected, &embedded_records),
                "{path}"
            );
        }
    }
    assert_every_route_succeeds(&production, &servers[0]);
    // Nothing was written to the default local data directory.
    assert!(!production.path("tochi-data").exists());
}

/// Decodes `tile`, and returns its features as text, with asset IDs replaced by record keys.
fn normalize_features(tile: Vec<u8>, records: &RecordKeysById) -> BTreeSet<String> {
    let format_feature = |feature: Feature| {
        let properties = BTreeMap::from_iter(feature.properties.as_object().unwrap());
        normalize_text(&format!("{:?} {properties:?}", feature.geometry), records)
    };
    decode_tile(tile).into_iter().map(format_feature).collect()
}

/// Requests every route from `server`, which uses the role `tochi_web` and has no payload store.
fn assert_every_route_succeeds(sandbox: &Sandbox, server: &Server) {
    let id = sandbox.run_json(&["search", "架空タワー"])["results"][0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let photo = sandbox.show_building(&id)["photos"][0]["sha256"].as_str().unwrap().to_owned();
    let openapi = server.get_json("/openapi.json");
    let other_routes = [
        "/",
        "/search",
        "/at",
        "/areas",
        "/areas/{code}",
        "/changes",
        "/changes.atom",
        "/sitemap.xml",
        "/robots.txt",
        "/llms.txt",
        "/style.json",
        "/tiles/flood",
        "/assets/{id}",
        "/assets/{id}.md",
        "/assets/{id}/history",
        "/photos/{photo}",
        "/health",
        "/ready",
        "/metrics",
        "/ogc/collections/flood/items",
        "/ogc/collections/landuse/items",
    ];
    let first_sitemap_path = server
        .get_text("/sitemap.xml")
        .split(['<', '>'])
        .find_map(|text| Some(text.strip_prefix(&server.url)?.to_owned()))
        .unwrap();
    for route in openapi["paths"]
        .as_object()
        .unwrap()
        .keys()
        .map(String::as_str)
        .chain(other_routes)
        .chain([&*first_sitemap_path])
    {
        let path_parameters = [
            ("{id}", &*id),
            ("{featureId}", &id),
            ("{place}", &id),
            ("{code}", "11999"),
            ("{collectionId}", "buildings"),
            ("{photo}", &photo),
        ];
        let path = path_parameters
            .iter()
            .fold(route.to_owned(), |path, (name, value)| path.replace(name, value));
        let query = match path.rsplit('/').next().unwrap() {
            "at" => "?lat=35.8296&lon=139.5563",
            "search" => "?q=kaku",
            // The query is 架空市本町1-1-1.
            "addresses" => "?q=%E6%9E%B6%E7%A9%BA%E5%B8%82%E6%9C%AC%E7%94%BA1-1-1",
            _ => "",
        };
        assert_eq!(server.get(&format!("{path}{query}"), &[]).status(), 200, "{route}");
    }
    let tool_call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "site_report", "arguments": { "place": id } } });
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let request = agent
        .post(format!("{}/mcp", server.url))
        .header("accept", "application/json, text/event-stream");
    let response = request
        .content_type("application/json")
        .send(tool_call.to_string())
        .unwrap()
        .body_mut()
        .read_to_string()
        .unwrap();
    assert!(response.contains("架空タワー"), "{response}");
    assert!(
        server
            .get_text("/metrics")
            .contains(r#"tochi_http_request_seconds_count{route="/api/search",status="200"} 1"#)
    );
    // The server's role can write the request counts that all servers share for rate limiting.
    assert!(sandbox.query_int("SELECT COUNT(*) FROM rate_counts") > 0);
    assert!(
        !["ERROR", "WARN"].iter().any(|level| sandbox.read_log("a").contains(level)),
        "{}",
        sandbox.read_log("a")
    );
}
