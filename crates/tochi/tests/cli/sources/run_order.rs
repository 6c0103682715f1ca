//! `tochi gather` publishes the buildings before it asks any slow publisher.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use serde_json::Value;
use tochi_sample::enrichers;

use crate::sources::gather::put_filings;
use crate::support::engine::on_both_engines;
use crate::support::handler::Response;
use crate::support::harness::{Sandbox, build_house, build_rectangle};
use crate::support::mirror::{DATASET, Fault, Mirror};
use crate::support::wikimedia::{serve_items, serve_photos};

on_both_engines! {
    buildings_are_live_before_the_first_request_for_a_photo,
}

const PHOTO_COUNT: usize = 30;
/// How many requests a minute Wikimedia allows a client that gives no contact.
const COMMONS_REQUESTS_PER_MINUTE: usize = 10;

/// Serves `count` Wikidata items, each with a photo. `Q1` is the building `plateau:11999-bldg-1`.
fn serve_photographed_items(mirror: &Mirror, count: usize) {
    let build_row = |number| {
        let x = if number == 1 { 205.0 } else { 450.0 };
        let image = format!("Special:FilePath/{number}.png");
        let variables = [("name", "甲ビル"), ("image", image.as_str())];
        let position = build_rectangle(x, 205.0, 1.0, 1.0)[0];
        enrichers::build_wikidata_row(&format!("Q{number}"), position, &variables)
    };
    serve_items(mirror, &(1..=count).map(build_row).collect::<Vec<_>>());
    serve_photos(mirror);
}

fn limit_commons_requests(mirror: &Mirror) {
    let mut accepted_times = Vec::<Instant>::new();
    mirror.add_handler("/commons", move |_| {
        accepted_times.retain(|time| time.elapsed() < Duration::from_mins(1));
        if accepted_times.len() >= COMMONS_REQUESTS_PER_MINUTE {
            return Some(
                Response::new(429, "Too many requests").with_header("Retry-After", "3600"),
            );
        }
        accepted_times.push(Instant::now());
        None
    });
}

/// Returns a receiver of the output of `tochi status --json`, taken while the first request that
/// contains `url_part` waits for its response.
fn capture_status(sandbox: &Sandbox, mirror: &Mirror, url_part: &str) -> Receiver<Value> {
    let (sender, receiver) = mpsc::channel();
    let mut command = Some(sandbox.command(&["status", "--json"]));
    mirror.add_handler(url_part, move |_| {
        let stdout = command.take()?.output().unwrap().stdout;
        sender.send(serde_json::from_slice(&stdout).unwrap()).unwrap();
        None
    });
    receiver
}

/// Delays each request that contains `url_part` until `is_ready` is true, and fails it after a minute.
fn delay_responses_until(
    mirror: &Mirror,
    url_part: &str,
    mut is_ready: impl FnMut() -> bool + Send + 'static,
) {
    mirror.add_handler(url_part, move |_| {
        let deadline = Instant::now() + Duration::from_mins(1);
        while !is_ready() {
            if Instant::now() > deadline {
                return Some(Response::new(400, "the condition has not become true"));
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        None
    });
}

/// Asserts that the captured status has the town's three buildings, and a live map of them.
fn assert_buildings_were_live(receiver: &Receiver<Value>) {
    let status = receiver.try_recv().unwrap();
    assert_eq!(status["buildings"], 3, "{status}");
    assert_eq!(status["layers"][0]["name"], "buildings", "{status}");
}

fn buildings_are_live_before_the_first_request_for_a_photo(sandbox: &Sandbox) {
    let mirror = Mirror::start_with_town(sandbox);
    serve_photographed_items(&mirror, PHOTO_COUNT);
    limit_commons_requests(&mirror);
    let status = capture_status(sandbox, &mirror, "/commons");
    let output = sandbox.run(&["gather", "架空市", "--json"]);
    assert_eq!(output.code, 0, "{}", output.stderr);
    assert_buildings_were_live(&status);
    for text in ["`tochi serve`: 3; still to come: osm, wikidata, commons", "30 photos"] {
        assert!(output.stderr.contains(text), "{}", output.stderr);
    }
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    let units = report["units"].as_array().unwrap();
    let photo_unit = units.iter().find(|unit| unit["source"] == "commons").unwrap();
    assert_eq!(photo_unit["records"], PHOTO_COUNT);
    assert_eq!(sandbox.show_building("plateau:11999-bldg-1")["photos"][0]["licence"], "CC0");
    let shared_runs =
        "SELECT COUNT(*) FROM units AS photo JOIN units AS other ON other.run = photo.run
                       WHERE photo.source = 'commons' AND other.source <> 'commons'";
    assert_eq!(sandbox.query_int(shared_runs), 0);
}

#[test]
fn buildings_are_live_before_overpass_is_retried_or_any_listing_is_requested() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    mirror.configure(&sandbox, "edinet_key = 'SECRET1'");
    put_filings(&mirror, "0");
    let statuses = ["/overpass", "/wikidata", "documents.json"]
        .map(|url_part| capture_status(&sandbox, &mirror, url_part));
    let mut is_busy = true;
    mirror.add_handler("/overpass", move |_| {
        std::mem::take(&mut is_busy).then(|| Response::new(504, "Gateway Timeout"))
    });
    sandbox.run_ok(&["gather", "架空市"]);
    statuses.iter().for_each(assert_buildings_were_live);
    assert_eq!(sandbox.show_building("plateau:11999-bldg-1")["fields"]["name"]["value"], "甲ビル");
}

#[test]
fn workers_publish_the_buildings_and_the_items_while_a_photo_is_pending() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    serve_photographed_items(&mirror, 1);
    let mut show_item = sandbox.command(&["show", "wikidata:Q1"]);
    delay_responses_until(&mirror, "/commons", move || {
        show_item.output().unwrap().status.success()
    });
    sandbox.run_ok(&["gather", "架空市", "--enqueue-only"]);
    assert_eq!(mirror.count_requests("/wikidata"), 0);
    sandbox.run_ok(&["worker", "--until-idle"]);
    assert_eq!(sandbox.show_building("wikidata:Q1")["photos"][0]["licence"], "CC0");
}

#[test]
fn a_worker_finishes_the_later_sources_of_a_gather_that_is_killed_before_its_buildings() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    let (request_sender, request_receiver) = mpsc::channel();
    let (kill_sender, kill_receiver) = mpsc::channel::<()>();
    let mut list_jobs = sandbox.command(&["job", "list"]);
    // The ZIP's directory is also read by range, but before any job is queued.
    mirror.add_handler(DATASET, move |_| {
        let jobs = String::from_utf8(list_jobs.output().unwrap().stdout).unwrap();
        if jobs.contains("citygml") && request_sender.send(()).is_ok() {
            kill_receiver.recv().unwrap_err();
        }
        None
    });
    let mut gather = sandbox.command(&["gather", "架空市", "-q"]).spawn().unwrap();
    request_receiver.recv_timeout(Duration::from_mins(1)).unwrap();
    gather.kill().unwrap();
    gather.wait().unwrap();
    drop(kill_sender);
    assert_eq!(mirror.count_requests("/overpass"), 0);
    sandbox.run_ok(&["worker", "--until-idle"]);
    assert_eq!(sandbox.show_building("plateau:11999-bldg-1")["fields"]["name"]["value"], "甲ビル");
}

/// Leaves the download of a photo in the queue, by killing a `gather` that has requested it.
fn interrupt_photo_download(sandbox: &Sandbox, mirror: &Mirror) {
    serve_photographed_items(mirror, 1);
    let (request_sender, request_receiver) = mpsc::channel();
    let (kill_sender, kill_receiver) = mpsc::channel::<()>();
    mirror.add_handler("/photos/", move |_| {
        if request_sender.send(()).is_ok() {
            kill_receiver.recv().unwrap_err();
        }
        None
    });
    let mut gather =
        sandbox.command(&["gather", "11999", "--source", "wikidata", "-q"]).spawn().unwrap();
    request_receiver.recv_timeout(Duration::from_mins(1)).unwrap();
    gather.kill().unwrap();
    gather.wait().unwrap();
    drop(kill_sender);
}

#[test]
fn the_photos_of_an_interrupted_gather_follow_the_buildings_of_the_next() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    interrupt_photo_download(&sandbox, &mirror);
    let status = capture_status(&sandbox, &mirror, "/photos/");
    sandbox.run_ok(&["gather", "架空市", "--source", "plateau"]);
    assert_buildings_were_live(&status);
    assert_eq!(sandbox.show_building("wikidata:Q1")["photos"][0]["licence"], "CC0");
}

#[test]
fn the_photos_of_an_interrupted_gather_do_not_delay_an_ingest() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    interrupt_photo_download(&sandbox, &mirror);
    let mut show_house = sandbox.command(&["show", "plateau:11999-bldg-1"]);
    delay_responses_until(&mirror, "/photos/", move || {
        show_house.output().unwrap().status.success()
    });
    sandbox.ingest_plateau("2023", &[build_house(1, 200.0, 200.0)]);
    assert_eq!(sandbox.show_building("wikidata:Q1")["photos"][0]["licence"], "CC0");
}

#[test]
fn a_slow_listing_delays_no_other_publisher() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    mirror.configure(&sandbox, "edinet_key = 'SECRET1'");
    put_filings(&mirror, "0");
    let observer = mirror.clone();
    delay_responses_until(&mirror, "documents.json", move || {
        observer.count_requests("/overpass") > 0 && observer.count_requests("/wikidata") > 0
    });
    sandbox.run_ok(&["gather", "11999"]);
    assert_eq!(sandbox.show_building("osm:way/1")["fields"]["floor_area_m2"]["value"], 110.0);
}

#[test]
fn stalled_query_services_delay_no_download_of_another_publisher() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    mirror.configure(&sandbox, "reinfolib_key = 'SECRET1'");
    // Each of the 24 quarters is a job, so some would be in any slot that the services shared.
    for url_part in ["/overpass", "/wikidata"] {
        let observer = mirror.clone();
        delay_responses_until(&mirror, url_part, move || observer.count_requests("quarter=") == 24);
    }
    let sources = "plateau,osm,wikidata,transactions";
    let gather_args = ["gather", "11999", "--source", sources, "--edition", "2018..2023"];
    let output = sandbox.run(&gather_args);
    assert_eq!(output.stderr.matches("error").count(), 1, "{}", output.stderr);
    assert!(output.stderr.contains("transactions: its publisher has no file"), "{}", output.stderr);
    assert_eq!(sandbox.show_building("plateau:11999-bldg-1")["fields"]["name"]["value"], "甲ビル");
}

#[test]
fn a_photo_that_fails_in_its_own_run_gives_exit_code_3() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    serve_photographed_items(&mirror, 1);
    let gather_args = ["gather", "11999", "--source", "plateau,wikidata"];
    for (url_part, status, cause) in [("/commons", 400, "400"), ("/photos/", 404, "no such file")] {
        mirror.inject_fault(url_part, 1, &Fault::Status(status, "Server: mirror"));
        sandbox.assert_partial_failure(&gather_args, &[cause]);
    }
    sandbox.run_ok(&gather_args);
    assert_eq!(sandbox.show_building("wikidata:Q1")["photos"][0]["licence"], "CC0");
}
