//! No failure of `tochi gather` ends in exit code 0.

use crate::support::harness::Sandbox;
use crate::support::mirror::{DATASET, Fault, Mirror, build_overpass_response};

const NOT_FOUND: Fault = Fault::Status(404, "Server: mirror");
const BAD_REQUEST: Fault = Fault::Status(400, "Server: mirror");

#[test]
fn a_missing_file_of_any_required_request_is_reported() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    let settings = "edinet_key = 'a'\ngreen_url = 'http://MIRROR/green.csv'\n\
                    mankan_url = 'http://MIRROR/mankan.csv'\nfoursquare_url = 'http://MIRROR/places'";
    mirror.configure(&sandbox, settings);
    for (source, url_part) in [
        ("estat", "code=11999"),
        ("abr", "mt_city_all"),
        ("abr", "mt_town_city"),
        ("plateau", DATASET),
        ("osm", "/overpass"),
        ("wikidata", "/wikidata"),
        ("edinet", "documents.json"),
        ("green", "/green.csv"),
        ("mankan", "/mankan.csv"),
        ("foursquare", "/places"),
        ("flood", "gml_datalist"),
        ("population", "search_detail"),
        ("cadastre", "/ckan"),
        ("borings", "/kunijiban"),
    ] {
        mirror.inject_fault(url_part, 9, &NOT_FOUND);
        let output = sandbox.run(&["gather", "11999", "--source", source]);
        assert!(
            matches!(output.code, 1 | 3) && output.stderr.contains("error"),
            "{url_part}: exit code {}: {}",
            output.code,
            output.stderr
        );
        assert!(!mirror.take_requests(url_part).is_empty(), "{url_part}: {}", output.stderr);
    }
}

#[test]
fn a_layer_whose_optional_files_are_all_missing_is_an_error() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    mirror.configure(&sandbox, "reinfolib_key = 'a'");
    let gather_args = ["gather", "11", "--source", "transactions", "--edition", "2023"];
    sandbox.assert_failure(&gather_args, &["transactions: its publisher has no file"]);
    assert_eq!(mirror.count_requests("quarter="), 4);
}

#[test]
fn a_prefecture_without_any_municipality_is_an_error_beside_another_area() {
    let sandbox = Sandbox::new();
    let _mirror = Mirror::start_with_town(&sandbox);
    sandbox.assert_failure(&["gather", "架空市", "沖縄県"], &["none in the area 47000"]);
}

#[test]
fn a_failure_or_a_hold_of_earlier_queued_work_is_reported() {
    let empty_response = Fault::ReplaceBody(build_overpass_response("2024-01-01", &[]).into());
    for (fault, cause) in [(BAD_REQUEST, "400"), (empty_response, "no row was read")] {
        let sandbox = Sandbox::new();
        let mirror = Mirror::start_with_town(&sandbox);
        sandbox.run_ok(&["gather", "11999", "--source", "osm", "--enqueue-only"]);
        mirror.inject_fault("/overpass", 1, &fault);
        let gather_args = ["gather", "11999", "--source", "plateau"];
        sandbox.assert_partial_failure(&gather_args, &[cause]);
    }
}

#[test]
fn a_failure_in_a_later_run_is_reported_in_every_mode() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    mirror.inject_fault("/overpass", 9, &BAD_REQUEST);
    let gather_args = ["gather", "11999", "--source", "plateau,osm"];
    sandbox.assert_partial_failure(&[&gather_args[..], &["--dry-run"]].concat(), &["400"]);
    sandbox.run_ok(&[&gather_args[..], &["--enqueue-only"]].concat());
    sandbox.assert_partial_failure(&["worker", "--until-idle"], &["400"]);
    assert_eq!(sandbox.run_json(&["status"])["missing_sources"][0]["source"], "osm");
}
