//! `tochi gather` against mock publishers that fail.

use serde_json::json;
use tochi_sample::osm;

use crate::sources::gather::{list_building_names, put_filings};
use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_rectangle, build_way, get_shared_path, gzip};
use crate::support::mirror::{DATASET, Fault, Mirror, build_overpass_response};

on_both_engines! {
    an_unavailable_publisher_gives_a_dead_letter_and_other_sources_finish,
}

const GATHER_OSM_ARGS: [&str; 4] = ["gather", "11999", "--source", "osm"];

#[test]
fn transient_faults_are_retried_and_a_download_resumes() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    for fault in [
        Fault::Status(429, "Retry-After: 1"),
        Fault::Status(504, "Server: busy"),
        Fault::Truncate,
        Fault::Stall,
    ] {
        mirror.inject_fault("/overpass", 1, &fault);
    }
    sandbox.run_ok(&GATHER_OSM_ARGS);
    assert_eq!(list_building_names(&sandbox), json!(["甲ビル", "乙ビル"]));
    let requests = mirror.take_requests("/overpass");
    assert_eq!(
        requests.iter().map(|request| request.status).collect::<Vec<_>>(),
        [429, 504, 200, 206, 206]
    );
    assert!((requests[1].received_at - requests[0].received_at).as_secs() >= 1);
    assert_eq!(
        requests[2..].iter().map(|request| request.bytes).sum::<usize>(),
        build_overpass_response("2024-01-01", &["甲ビル", "乙ビル"]).len()
    );
}

#[test]
fn a_download_restarts_when_the_file_changes_midway() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    let new_body = build_overpass_response("2024-01-02", &["丙丙ビル", "丁ビル"]);
    mirror.inject_fault("/overpass", 1, &Fault::TruncateAndReplace(new_body.clone().into()));
    sandbox.run_ok(&GATHER_OSM_ARGS);
    assert_eq!(
        sandbox.show_building("osm:way/1")["fields"]["name"]["payload"],
        tochi_store::sha256(new_body)
    );
}

#[test]
fn a_busy_overpass_server_is_replaced_by_the_extract_until_it_recovers() {
    let mut sandbox = Sandbox::new();
    sandbox.env_vars.push(("TOCHI_PATIENCE_SECONDS", "1".into()));
    let mirror = Mirror::start_with_town(&sandbox);
    let ways = [(1, 200.0, "甲ビル"), (9, 50_000.0, "遠方ビル")].map(|(id, x, name)| {
        build_way(id, build_rectangle(x, 200.0, 10.0, 10.0), &[("name", name)])
    });
    mirror.put("/osm_extracts/kanto-latest.osm.pbf", osm::encode_pbf(&ways).unwrap());
    for status in [429, 502, 504, 504, 504] {
        mirror.inject_fault("/overpass", 1, &Fault::Status(status, "Server: busy"));
    }
    sandbox.assert_exit_code(0, &GATHER_OSM_ARGS, &["504", "kanto-latest.osm.pbf instead"]);
    assert_eq!(list_building_names(&sandbox), json!(["甲ビル"]));
    let requests = mirror.take_requests("");
    let get_encodings = |url_part: &str| {
        let matching = requests.iter().filter(|request| request.target.contains(url_part));
        json!(matching.map(|request| request.headers.get("accept-encoding")).collect::<Vec<_>>())
    };
    assert_eq!(get_encodings("/overpass"), json!(vec!["gzip"; 5]));
    assert_eq!(get_encodings("/osm_extracts"), json!([null]));

    mirror.put("/overpass", gzip(build_overpass_response("2024-05-01", &["甲ビル", "乙ビル"])));
    sandbox.run_ok(&GATHER_OSM_ARGS);
    assert_eq!(list_building_names(&sandbox), json!(["甲ビル", "乙ビル"]));

    // The extract is now older than the stored response, and lacks one of its buildings.
    mirror.inject_fault("/overpass", 1, &Fault::Status(403, "Server: blocked"));
    sandbox.assert_exit_code(0, &GATHER_OSM_ARGS, &["kanto-latest.osm.pbf instead"]);
    assert_eq!(list_building_names(&sandbox), json!(["甲ビル", "乙ビル"]));
    assert_eq!(list_building_names(&sandbox), json!(["甲ビル", "乙ビル"]));
}

#[test]
fn a_captcha_is_named_and_stops_the_requests_to_its_publisher() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    mirror.put("/ksj/", "<html><title>アクセスの増加を検知しました</title></html>");
    for _ in 0..2 {
        sandbox.assert_failure(&["gather", "11", "--source", "tsunami,landslide"], &["CAPTCHA"]);
    }
    assert_eq!(mirror.count_requests("/ksj/"), 1);
}

#[test]
fn a_contact_that_wikimedia_would_not_accept_is_reported_once() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    for (contact, expected_count) in [("", 1), ("Taro", 1), ("taro@corp.example", 0)] {
        mirror.configure(&sandbox, &format!("contact = '{contact}'"));
        let output = sandbox.run(&["gather", "11999", "--source", "wikidata"]);
        let warning_count = output.stderr.matches("10 requests a minute").count();
        assert_eq!((output.code, warning_count), (0, expected_count), "{}", output.stderr);
        assert!(mirror.take_requests("/wikidata")[0].headers["user-agent"].contains(contact));
    }
}

fn an_unavailable_publisher_gives_a_dead_letter_and_other_sources_finish(sandbox: &Sandbox) {
    let mirror = Mirror::start_with_town(sandbox);
    mirror.inject_fault("/overpass", 9, &Fault::Status(503, "Server: down"));
    let output = sandbox.run(&["gather", "架空市"]);
    assert!(
        output.code == 3 && output.stderr.contains("/overpass.osm: the publisher answers 503"),
        "{}",
        output.stderr
    );
    assert_eq!(list_building_names(sandbox), json!([null, null, null]));
    assert_eq!(sandbox.run_json(&["status"])["missing_sources"][0]["source"], "osm");
    assert_eq!(mirror.take_requests("/overpass").len(), 5);
    sandbox.run_ok(&["job", "retry"]);
    assert_eq!(list_building_names(sandbox), json!(["甲ビル", "乙ビル", null]));
    assert_eq!(sandbox.run_json(&["status"])["missing_sources"], json!([]));
}

/// Injects each `(url_part, fault, expected_error)`, and asserts that the error is reported, the feed
/// is unchanged and the API key does not leak. An empty `expected_error` means that the run succeeds.
fn assert_faults_change_nothing(faults: Vec<(&str, Fault, &str)>) {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    mirror.configure(&sandbox, "edinet_key = 'SECRET1'");
    put_filings(&mirror, "0");
    sandbox.run_ok(&["gather", "架空市"]);
    let feed = sandbox.read_feed(0);
    for (url_part, fault, expected_error) in faults {
        mirror.inject_fault(url_part, 9, &fault);
        let output = sandbox.run(&["gather", "架空市"]);
        assert!(
            output.code == if expected_error.is_empty() { 0 } else { 3 }
                && output.stderr.contains(expected_error),
            "{url_part} {expected_error}: {}",
            output.stderr
        );
        assert_eq!(sandbox.read_feed(0), feed, "{url_part} {expected_error}");
        assert!(
            ![output.stdout, output.stderr, sandbox.dump_database()].concat().contains("SECRET1"),
            "{url_part} {expected_error}"
        );
        mirror.take_requests("");
    }
}

#[test]
fn an_error_body_with_status_200_withdraws_no_fact_and_leaks_no_key() {
    let respond_with = |text: &str| Fault::ReplaceBody(text.into());
    assert_faults_change_nothing(vec![
        ("/overpass", respond_with(&build_overpass_response("2025-01-01", &[])), "no row was read"),
        (
            "/overpass",
            respond_with(
                &build_overpass_response("2025-01-02", &["甲ビル"])
                    .replace("</osm>", "<remark>runtime error: timed out</remark></osm>"),
            ),
            "did not finish",
        ),
        ("/overpass", respond_with(""), "is empty"),
        (
            "/wikidata",
            respond_with(r#"{"head": {"vars": ["item"]}, "results": {"bindings": [{"item"#),
            "truncated",
        ),
        ("code=11999", respond_with("<html>maintenance</html>"), "is a web page"),
        ("code=11999", respond_with("PK\x03\x04 and no more"), "truncated"),
        ("mt_town_city", Fault::Status(403, "Server: abroad"), "403"),
        ("/plateau/", respond_with(r#"{"error": "overloaded"}"#), "overloaded"),
        ("/plateau/", respond_with(r#"{"cities": []}"#), "failed to list it"),
        (DATASET, Fault::IgnoreRange, "ignores Range"),
        (
            "documents.json",
            respond_with(r#"{"StatusCode": 401, "message": "SECRET1 is no key"}"#),
            "401",
        ),
        ("documents.json", respond_with(r#"{"metadata": {"status": "200"}, "results": []}"#), ""),
    ]);
}

#[test]
#[ignore = "needs the real files"]
fn real_error_responses_withdraw_no_fact_and_leak_no_key() {
    let respond_with_file = |path: &str| {
        Fault::ReplaceBody(std::fs::read(get_shared_path(&format!("data/{path}"))).unwrap())
    };
    assert_faults_change_nothing(vec![
        ("/overpass", respond_with_file("osm/overpass_timeout_remark.json"), "timed out"),
        ("/overpass", respond_with_file("osm/overpass_bad_request.html"), "is a web page"),
        ("documents.json", respond_with_file("edinet/auth_error.json"), "401"),
        ("documents.json", respond_with_file("edinet/bad_request.json"), "400"),
        ("documents.json", respond_with_file("edinet/not_found.json"), "404"),
        ("documents.json", respond_with_file("edinet/documents_success.json"), ""),
    ]);
}
