//! Downloads that resume in another process.

use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::sources::gather::list_building_names;
use crate::support::harness::Sandbox;
use crate::support::mirror::{DATASET, Fault, LoggedRequest, Mirror, build_overpass_response};

const GATHER_OSM_ARGS: [&str; 4] = ["gather", "11999", "--source", "osm"];

fn start_with_own_scratch_directory() -> (Sandbox, Mirror) {
    let mut sandbox = Sandbox::new();
    sandbox.env_vars.push(("TOCHI_SCRATCH", sandbox.path("scratch").display().to_string()));
    let mirror = Mirror::start_with_town(&sandbox);
    (sandbox, mirror)
}

fn list_partial_file_sizes(sandbox: &Sandbox) -> Vec<usize> {
    let entries = walkdir::WalkDir::new(sandbox.path("scratch")).into_iter().flatten();
    entries
        .filter(|entry| entry.path().extension().is_some_and(|extension| extension == "part"))
        .filter_map(|entry| Some(entry.metadata().ok()?.len() as usize))
        .collect()
}

/// Runs `args`, and stalls the first response for `url_part` halfway. Sends SIGKILL once that half is on
/// disk, and returns the stalled request.
fn kill_during_download(
    sandbox: &Sandbox,
    mirror: &Mirror,
    args: &[&str],
    url_part: &str,
) -> LoggedRequest {
    mirror.inject_fault(url_part, 1, &Fault::Stall);
    let mut command = sandbox.command(args);
    command.env("TOCHI_PATIENCE_SECONDS", "60").stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    // The deadline only keeps a failing test from hanging.
    let deadline = Instant::now() + Duration::from_mins(1);
    let wait_until = |condition: &mut dyn FnMut() -> bool| {
        while !condition() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(20));
        }
    };
    // `take_requests` clears pending faults, so a request must have consumed this one first.
    wait_until(&mut || mirror.count_requests(url_part) > 0);
    let mut stalled = None;
    wait_until(&mut || {
        stalled = mirror.take_requests(url_part).into_iter().find(|request| request.has_fault);
        stalled.is_some()
    });
    let stalled_bytes = stalled.as_ref().map_or(0, |request| request.bytes);
    wait_until(&mut || list_partial_file_sizes(sandbox).contains(&stalled_bytes));
    child.kill().unwrap();
    child.wait().unwrap();
    stalled.unwrap()
}

#[test]
fn the_same_command_after_a_kill_fetches_only_the_rest_of_a_file() {
    let (sandbox, mirror) = start_with_own_scratch_directory();
    let body = build_overpass_response("2024-01-01", &["甲ビル", "乙ビル"]);
    let stalled = kill_during_download(&sandbox, &mirror, &GATHER_OSM_ARGS, "/overpass");
    sandbox.run_ok(&GATHER_OSM_ARGS);

    let requests = mirror.take_requests("/overpass");
    let hash = tochi_store::sha256(&body);
    assert_eq!(requests[0].headers["range"], format!("bytes={}-", stalled.bytes));
    assert_eq!(requests[0].headers["if-range"], format!("\"{hash}\""));
    let resumed_bytes: usize = requests.iter().map(|request| request.bytes).sum();
    assert_eq!(stalled.bytes + resumed_bytes, body.len());
    assert_eq!(sandbox.show_building("osm:way/1")["fields"]["name"]["payload"], hash);
    assert_eq!(list_partial_file_sizes(&sandbox), [0; 0]);
}

#[test]
fn a_file_that_has_changed_since_the_kill_is_fetched_whole() {
    let (sandbox, mirror) = start_with_own_scratch_directory();
    kill_during_download(&sandbox, &mirror, &GATHER_OSM_ARGS, "/overpass");
    mirror.put("/overpass", build_overpass_response("2024-01-02", &["丙丙ビル", "丁ビル"]));
    sandbox.run_ok(&GATHER_OSM_ARGS);
    assert_eq!(list_building_names(&sandbox), json!(["丙丙ビル", "丁ビル"]));
}

#[test]
fn a_member_of_a_zip_resumes_after_a_kill() {
    let (sandbox, mirror) = start_with_own_scratch_directory();
    // This reads the ZIP's directory, so each later request for the ZIP is for a member.
    sandbox.run_ok(&["gather", "11999", "--source", "plateau", "--enqueue-only"]);
    mirror.take_requests("");
    let worker_args = ["worker", "--until-idle"];
    let stalled = kill_during_download(&sandbox, &mirror, &worker_args, DATASET);
    sandbox.run_ok(&worker_args);

    let (first_byte, last_byte) =
        stalled.headers["range"].trim_start_matches("bytes=").split_once('-').unwrap();
    let next_byte = first_byte.parse::<usize>().unwrap() + stalled.bytes;
    let requests = mirror.take_requests(DATASET);
    // The other member may have been interrupted too.
    let resumed = requests.iter().filter(|request| request.headers.contains_key("if-range"));
    let ranges: Vec<_> = resumed.map(|request| &request.headers["range"]).collect();
    assert!(ranges.contains(&&format!("bytes={next_byte}-{last_byte}")), "{ranges:?}");
    assert_eq!(sandbox.export_buildings().len(), 3);
}
