//! Layer releases: build steps, crash recovery, staging, rollback and pruning.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use tochi_model::WorkerId;
use tochi_pipeline::{Context, Progress, Stage, Worker};
use tochi_sample::ksj;
use tochi_store::{Location, ScratchDirectory, Store};

use crate::layers::landuse::{build_cell_block, build_landuse_zip};
use crate::operations::queue::{create_worker_without_backoff, run_concurrently};
use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_house};
use crate::support::mirror::Mirror;

on_both_engines! {
    no_request_fails_during_releases_rollbacks_and_pruning,
    promoting_a_staged_release_keeps_partitions_published_in_the_meantime,
    concurrent_runs_on_one_edition_keep_all_partitions,
    a_failed_upload_is_retried_without_rebuilding,
}

const BUILD: u64 = 0;
const STORE: u64 = 1;
const VERIFY: u64 = 2;
const AUDIT: u64 = 3;
const DONE: u64 = 5;

/// Writes a land-use file with a block of `mesh` that starts at `column`, and returns its name.
fn write_mesh(sandbox: &Sandbox, mesh: &str, column: u16) -> String {
    let file = build_landuse_zip(2021, &build_cell_block(2021, mesh, column));
    sandbox.write_all([file.clone()]);
    file.0
}

fn export_live_archive(sandbox: &Sandbox) -> Vec<u8> {
    sandbox.run_ok(&["export", "landuse", "-fo", "live.pmtiles"]);
    sandbox.read("live.pmtiles")
}

fn list_release_states(sandbox: &Sandbox) -> Value {
    let releases = sandbox.run_json(&["layer", "list"])["releases"].take();
    releases
        .as_array()
        .unwrap()
        .iter()
        .map(|release| json!([release["state"], release["partitions"]]))
        .collect()
}

/// Lists the paths under `directory` that end with `suffix`, recursively.
pub fn list_files(directory: PathBuf, suffix: &str) -> Vec<PathBuf> {
    let paths =
        walkdir::WalkDir::new(directory).into_iter().flatten().map(walkdir::DirEntry::into_path);
    paths.filter(|path| path.to_string_lossy().ends_with(suffix)).collect()
}

fn count_scratch_archives(sandbox: &Sandbox) -> usize {
    let scratch = ScratchDirectory::new(&sandbox.path("tochi-data"), "build").unwrap();
    let count = list_files(scratch.ensure_directory().unwrap().into(), ".pmtiles").len();
    scratch.remove_if_empty();
    count
}

fn corrupt_file(path: &PathBuf) {
    let mut bytes = std::fs::read(path).unwrap();
    let offset = bytes.len().saturating_sub(500);
    bytes[offset] ^= 1;
    std::fs::write(path, bytes).unwrap();
}

/// Records each release step as it begins, and passes it to a callback.
struct StepRecorder<F>(F, Mutex<Vec<u64>>);

impl<F: Fn(u64) + Sync> Progress for StepRecorder<F> {
    fn update(&self, stage: Stage, step: u64, _: u64) {
        if stage == Stage::Release {
            self.1.lock().unwrap().push(step);
            self.0(step);
        }
    }
    fn print_message(&self, _: &str) {}
}

/// Runs queued jobs until none is left, and returns the release steps that were started.
fn drain_queue(store: &Store, max_failures: i64, on_step: impl Fn(u64) + Sync) -> Vec<u64> {
    let steps = StepRecorder(on_step, Mutex::default());
    Worker::new(Context::new(store, &steps))
        .with_policy(*create_worker_without_backoff(store, max_failures).policy())
        .drain()
        .unwrap();
    steps.1.into_inner().unwrap()
}

/// Reruns `test` in a child process, in which [`drain_queue_if_child`] runs the sandbox's jobs and
/// exits with code 9 at `exit_step`. Returns the exit code.
fn run_in_child_process(
    sandbox: &Sandbox,
    test: &str,
    shell_prefix: &str,
    exit_step: u64,
) -> Option<i32> {
    let mut command = Command::new("sh");
    command
        .args([
            "-c",
            &format!(
                "{shell_prefix} exec \"$0\" --include-ignored --exact layers::releases::{test}"
            ),
        ])
        .arg(std::env::current_exe().unwrap());
    let url = sandbox.database.as_ref().map(|database| &database.url);
    command
        .env("CHILD_WORK", json!([sandbox.path("tochi-data"), url, exit_step]).to_string())
        .output()
        .unwrap()
        .status
        .code()
}

/// In a process started by [`run_in_child_process`], drains the queue and exits. Otherwise returns.
fn drain_queue_if_child() {
    let Ok(arguments) = std::env::var("CHILD_WORK") else { return };
    let (directory, database_url, exit_step): (PathBuf, _, u64) =
        serde_json::from_str(&arguments).unwrap();
    drain_queue(
        &Store::create(&Location { database_url, ..Location::embedded(directory) }).unwrap(),
        1,
        |step| {
            if step == exit_step {
                std::process::exit(9);
            }
        },
    );
    std::process::exit(0);
}

#[test]
fn a_release_that_is_killed_goes_on_from_its_last_finished_step() {
    drain_queue_if_child();
    for (killed_at, resumed_at) in [
        (0, Some(BUILD)),
        (1, Some(STORE)),
        (2, Some(AUDIT)),
        (3, Some(AUDIT)),
        (4, Some(AUDIT)),
        (DONE, None),
    ] {
        let sandbox = Sandbox::new();
        let names = [write_mesh(&sandbox, "5339", 760), write_mesh(&sandbox, "5340", 0)];
        sandbox.run_ok(&["ingest", &names[0]]);
        let before = export_live_archive(&sandbox);
        sandbox.run_ok(&["ingest", &names[1], "--enqueue-only"]);
        assert_eq!(
            run_in_child_process(
                &sandbox,
                "a_release_that_is_killed_goes_on_from_its_last_finished_step",
                "",
                killed_at
            ),
            Some(9)
        );
        assert_eq!(
            (export_live_archive(&sandbox) == before, count_scratch_archives(&sandbox)),
            (killed_at < DONE, usize::from(killed_at > BUILD))
        );

        assert_eq!(drain_queue(&sandbox.open_store(), 5, drop).first().copied(), resumed_at);
        sandbox.run_ok(&["tiles", &names[0], &names[1], "-o", "whole.pmtiles"]);
        assert!(export_live_archive(&sandbox) == sandbox.read("whole.pmtiles"));
        sandbox.run_ok(&["ingest", &write_mesh(&sandbox, "5440", 0)]);
        assert_eq!(count_scratch_archives(&sandbox), 0);
    }
}

#[test]
#[ignore = "needs PostgreSQL, whose files are not under the limit"]
fn a_disk_that_fills_up_leaves_the_live_release_as_it_was() {
    drain_queue_if_child();
    let sandbox = Sandbox::on_postgres();
    sandbox.run_ok(&["ingest", &write_mesh(&sandbox, "5339", 760)]);
    let before = export_live_archive(&sandbox);
    sandbox.run_ok(&["ingest", &write_mesh(&sandbox, "5340", 0), "--enqueue-only"]);
    assert_eq!(
        run_in_child_process(
            &sandbox,
            "a_disk_that_fills_up_leaves_the_live_release_as_it_was",
            "trap '' XFSZ; ulimit -f 36;",
            9
        ),
        Some(0)
    );
    assert!(
        sandbox
            .run_ok(&["job", "list"])
            .contains("release landuse@2021 (1 failure: File too large")
    );
    assert!(export_live_archive(&sandbox) == before && count_scratch_archives(&sandbox) == 0);
    sandbox.run_ok(&["job", "retry"]);
    assert_eq!(list_release_states(&sandbox), json!([["live", 2], ["kept", 1]]));
}

#[test]
fn a_build_is_not_started_without_enough_disk_space() {
    let sandbox = Sandbox::new();
    sandbox.run_ok(&["ingest", &write_mesh(&sandbox, "5339", 760), "--stage"]);
    sandbox.run_ok(&["layer", "prune"]);
    sandbox.execute_sql("UPDATE partitions SET description = REPLACE(description, ':1600}', ':1600000000000000}')").unwrap();
    list_files(sandbox.path("tochi-data"), ".pmtiles")
        .iter()
        .try_for_each(std::fs::remove_file)
        .unwrap();
    sandbox.assert_partial_failure(
        &["layer", "promote", "landuse"],
        &["landuse@2021 needs about", "MB are free"],
    );
    assert_eq!(count_scratch_archives(&sandbox), 0);
}

fn a_failed_upload_is_retried_without_rebuilding(sandbox: &Sandbox) {
    let other = build_landuse_zip(2016, &build_cell_block(2016, "5339", 0));
    sandbox.write_all([other.clone()]);
    let store = sandbox.open_store();
    let name = write_mesh(sandbox, "5339", 760);
    sandbox.write("tochi-data/layers/landuse/2021", "a file where the folder should be");
    sandbox.run_ok(&["ingest", &name, "--enqueue-only"]);
    assert_eq!(
        (drain_queue(&store, 3, drop), count_scratch_archives(sandbox)),
        (vec![BUILD, STORE, STORE, STORE], 1)
    );
    // The scratch directory stores one edition, so the next build must wait for this upload.
    sandbox.run_ok(&["ingest", &other.0, "--enqueue-only"]);
    assert_eq!(
        (
            drain_queue(&store, 1, drop),
            count_scratch_archives(sandbox),
            list_release_states(sandbox)
        ),
        (vec![BUILD], 1, json!([]))
    );

    std::fs::remove_file(sandbox.path("tochi-data/layers/landuse/2021")).unwrap();
    sandbox.run_ok(&["ingest", &name, "--enqueue-only"]);
    let is_first = AtomicBool::new(true);
    let steps = drain_queue(&store, 3, |step| {
        if step == VERIFY && is_first.swap(false, Ordering::Relaxed) {
            corrupt_file(&list_files(sandbox.path("tochi-data"), ".pmtiles")[0]);
        }
    });
    assert_eq!(
        (steps, count_scratch_archives(sandbox)),
        (vec![STORE, VERIFY, STORE, VERIFY, AUDIT, 4, DONE], 0)
    );
    sandbox.run_ok(&["job", "retry"]);
    assert_eq!(sandbox.run_json(&["audit"])["layers"].as_array().unwrap().len(), 2);
}

#[test]
fn corruption_is_detected_and_repaired_and_never_copied_to_a_new_release() {
    let sandbox = Sandbox::new();
    let names = [write_mesh(&sandbox, "5339", 760), write_mesh(&sandbox, "5537", 0)];
    sandbox.run_ok(&["ingest", &names[0]]);
    let expected_archive = export_live_archive(&sandbox);
    let server = sandbox.start_server("serve");
    server.get_text("/tiles/landuse");
    for (suffix, expected_message) in
        [(".pmtiles", "does not have its checksum"), (".pgm.gz", "partition 5339")]
    {
        corrupt_file(&list_files(sandbox.path("tochi-data"), suffix)[0]);
        sandbox.assert_failure(&["audit"], &["landuse@2021", expected_message]);
        sandbox.run_ok(&["layer", "mend", "landuse"]);
        sandbox.run_ok(&["audit", "--url", &server.url]);
        assert!(export_live_archive(&sandbox) == expected_archive);
    }
    corrupt_file(&list_files(sandbox.path("tochi-data"), ".pmtiles")[0]);
    sandbox.run_ok(&["ingest", &names[1]]);
    sandbox.run_ok(&["tiles", &names[0], &names[1], "-o", "whole.pmtiles"]);
    assert!(export_live_archive(&sandbox) == sandbox.read("whole.pmtiles"));
    sandbox.assert_failure(&["layer", "rollback", "landuse"], &["damaged"]);
}

#[test]
fn audit_verifies_the_manifest_and_partitions_against_the_payloads() {
    let sandbox = Sandbox::new();
    let read_manifest = || {
        serde_json::from_str::<Value>(
            &sandbox.query_texts("SELECT manifest FROM releases ORDER BY id DESC")[0],
        )
        .unwrap()
    };
    let mut cells = build_cell_block(2021, "5339", 760);
    let mut manifests = Vec::new();
    for extra_mesh in ["5537", "5340"] {
        sandbox.write_all([build_landuse_zip(2021, &cells)]);
        sandbox.run_ok(&[
            "ingest",
            &build_landuse_zip(2021, &cells).0,
            &write_mesh(&sandbox, extra_mesh, 0),
        ]);
        manifests.push(read_manifest());
        cells[0].1 = if cells[0].1 == "1600" { "0100" } else { "1600" };
    }
    sandbox.allow_updates("releases");
    let [old, current] = &manifests[..] else { panic!() };
    let select_partitions = |index| json!([current["partitions"][0], current["partitions"][index]]);
    for (pointer, value, expected_message) in [
        ("/partitions/0/counts/mesh 5339", json!(1601), "its manifest says 1601"),
        ("/summary/tiles", json!(1), "not what its manifest says"),
        (
            "/partitions/0/origin",
            old["partitions"][0]["origin"].clone(),
            "is not as in the payload",
        ),
        ("/partitions", select_partitions(1), "is drawn where the layer has no data"),
    ] {
        let mut modified_manifest = current.clone();
        *modified_manifest.pointer_mut(pointer).unwrap() = value;
        sandbox
            .open_store()
            .db
            .write(|tx| {
                tx.execute(
                    "UPDATE releases SET manifest = ?1",
                    &[(&modified_manifest.to_string()).into()],
                )
            })
            .unwrap();
        sandbox.assert_failure(&["audit"], &[expected_message]);
    }
}

#[test]
fn each_new_release_is_audited_through_the_public_url() {
    let sandbox = Sandbox::new();
    let other_sandbox = Sandbox::new();
    for (sandbox, column) in [(&sandbox, 760), (&other_sandbox, 700)] {
        sandbox.run_ok(&["ingest", &write_mesh(sandbox, "5339", column)]);
    }
    let server = sandbox.start_server("serve");
    let wrong = other_sandbox.start_server("serve");
    sandbox.assert_failure(&["audit", "--url", &wrong.url], &["are not the stored ones"]);
    let write_public_url =
        |url| sandbox.write("tochi-data/tochi.toml", format!("public_url = '{url}'"));
    write_public_url(&server.url);
    assert_eq!(
        sandbox.run_json(&["ingest", &write_mesh(&sandbox, "5340", 0)])["dead_letters"],
        json!([])
    );
    write_public_url(&wrong.url);
    sandbox.run_ok(&["ingest", &write_mesh(&sandbox, "5440", 0), "--enqueue-only"]);
    let store = sandbox.open_store();
    let publishers = [("public_url", wrong.url.clone())];
    let settings = tochi_sources::FetchSettings::from_pairs(publishers).unwrap();
    Worker::new(
        Context::new(&store, &crate::support::engine::SilentProgress).with_fetch_settings(settings),
    )
    .with_policy(*create_worker_without_backoff(&store, 1).policy())
    .drain()
    .unwrap();
    assert!(sandbox.run_ok(&["status"]).contains("dead: audit landuse@2021"));
}

fn no_request_fails_during_releases_rollbacks_and_pruning(sandbox: &Sandbox) {
    let west = build_cell_block(2021, "5339", 760);
    sandbox.run_ok(&["ingest", &write_mesh(sandbox, "5339", 760)]);
    let server = sandbox.start_server("serve");
    let is_done = AtomicBool::new(false);
    let first_archive = export_live_archive(sandbox);
    let ([x, y], _) =
        crate::support::archive::locate_tile(8, crate::layers::landuse::get_cell_center(west[0].0));
    let poll_server = || {
        let mut responses = Vec::new();
        while !is_done.load(Ordering::Relaxed) {
            let replies = [
                server.get(&format!("/tiles/landuse/8/{x}/{y}"), &[]),
                server.get("/tiles/landuse.pmtiles", &[("range", "bytes=0-16383")]),
            ];
            responses
                .push(replies.map(|response| (response.status().as_u16(), response.into_body())));
        }
        responses
    };
    let responses = std::thread::scope(|scope| {
        let readers = [scope.spawn(poll_server), scope.spawn(poll_server)];
        let name = write_mesh(sandbox, "5340", 0);
        let steps = [
            &["ingest", &name][..],
            &["layer", "rollback", "landuse"],
            &["layer", "prune"],
            &["ingest", &name],
            &["layer", "rollback", "landuse@2021"],
        ];
        let codes = steps.map(|args| sandbox.run(args).code);
        is_done.store(true, Ordering::Relaxed);
        assert_eq!(codes, [0; 5]);
        readers.map(|reader| reader.join().unwrap()).concat()
    });
    assert!(responses.iter().all(|[tile, range]| (tile.0, range.0) == (200, 206)));
    let tiles: std::collections::BTreeSet<_> = responses.iter().map(|[tile, _]| &tile.1).collect();
    assert_eq!(tiles.len(), 2, "each tile must equal either the old or the new version");
    assert!(export_live_archive(sandbox) == first_archive);

    sandbox.run_ok(&["layer", "rollback", "landuse"]);
    assert_eq!(server.get("/tiles/landuse", &[]).status(), 404);
    sandbox.run_ok(&["layer", "rollback", "landuse", "--to", "3"]);
    assert_eq!(sandbox.run_json(&["layer", "prune"])["files"], json!([]));
    assert_eq!(
        sandbox.run_json(&["layer", "prune", "--keep", "0"])["files"].as_array().unwrap().len(),
        1
    );
    sandbox.assert_failure(&["layer", "rollback", "landuse"], &["pruned"]);
    sandbox.run_ok(&["audit", "--url", &server.url]);
}

fn promoting_a_staged_release_keeps_partitions_published_in_the_meantime(sandbox: &Sandbox) {
    sandbox.run_ok(&["ingest", &write_mesh(sandbox, "5339", 760)]);
    for mesh in ["5340", "5440"] {
        assert_eq!(
            sandbox.run_json(&["ingest", &write_mesh(sandbox, mesh, 0), "--stage"])["releases"][0]
                ["state"],
            "staged"
        );
    }
    sandbox.run_ok(&["ingest", &write_mesh(sandbox, "5439", 0)]);
    sandbox.run_ok(&["layer", "prune", "--keep", "0"]);
    assert_eq!(list_release_states(sandbox), json!([["staged", 3], ["live", 2]]));
    let list_keys =
        |object: &Value| object.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    let diff = sandbox.run_json(&["layer", "diff", "landuse"]);
    assert_eq!(
        [list_keys(&diff["partitions"]["untouched"]), list_keys(&diff["partitions"]["replaced"])],
        [["5339", "5439"], ["5340", "5440"]]
    );

    sandbox.run_ok(&["layer", "promote", "landuse@2021"]);
    assert_eq!(list_release_states(sandbox), json!([["live", 4], ["kept", 2]]));
    assert_eq!(sandbox.run_json(&["layer", "diff", "landuse"])["areas"], diff["areas"]);
    sandbox.assert_failure(&["layer", "promote", "landuse"], &["no staged release"]);
    sandbox.assert_failure(
        &["ingest", &sandbox.write_dataset(2020, &[build_house(1, 0.0, 0.0)]), "--stage"],
        &["--stage is for layers"],
    );
}

fn concurrent_runs_on_one_edition_keep_all_partitions(sandbox: &Sandbox) {
    let names = ["5339", "5340", "5439", "5440"].map(|mesh| write_mesh(sandbox, mesh, 0));
    run_concurrently(sandbox, 4, |index, _| sandbox.run_ok(&["ingest", &names[index]]));
    assert_eq!(list_release_states(sandbox)[0], json!(["live", 4]));

    // A release that is being built must not undo a concurrent rollback.
    sandbox.run_ok(&["ingest", &write_mesh(sandbox, "5441", 0)]);
    sandbox.run_ok(&["ingest", &write_mesh(sandbox, "5341", 0), "--enqueue-only"]);
    let is_first = AtomicBool::new(true);
    drain_queue(&sandbox.open_store(), 3, |step| {
        if step == AUDIT && is_first.swap(false, Ordering::Relaxed) {
            sandbox.run_ok(&["layer", "rollback", "landuse"]);
        }
    });
    assert_eq!(list_release_states(sandbox)[0], json!(["live", 5]));
}

#[test]
fn an_edition_goes_live_while_the_next_is_still_being_downloaded() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    let slow_files: Vec<_> = (0..24)
        .map(|index| {
            build_landuse_zip(2021, &build_cell_block(2021, &(5330 + index).to_string(), 0))
        })
        .collect();
    let first = build_landuse_zip(2016, &build_cell_block(2016, "5339", 0));
    let listed: Vec<_> =
        slow_files.iter().map(|file| (2021, file)).chain([(2016, &first)]).collect();
    mirror.put_layer("L03-b-2021", ksj::OPEN_TERMS, &listed);
    mirror.inject_fault("L03-b-21", slow_files.len(), &crate::support::mirror::Fault::Stall);
    let mut gather = sandbox
        .command(&[
            "gather",
            "japan",
            "--source",
            "landuse",
            "--edition",
            "2016..2021",
            "--threads",
            "1",
            "--background",
            "-q",
        ])
        .spawn()
        .unwrap();
    let is_live = (0..600).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        sandbox.run(&["layer", "list"]).stdout.contains("landuse@2016 is live")
    });
    let download_count =
        sandbox.query_int("SELECT COUNT(*) FROM jobs WHERE kind = 'fetch' AND state = 'leased'");
    let niceness = crate::support::harness::run_tool(
        "ps",
        &["-o", "nice=", "-p", &gather.id().to_string()],
        &sandbox,
    );
    gather.kill().unwrap();
    gather.wait().unwrap();
    assert!(is_live && (2..=6).contains(&download_count), "{download_count}");
    assert_eq!(niceness.trim(), "19");
}

#[test]
fn promotion_publishes_the_most_recently_ingested_file_of_a_partition() {
    let sandbox = Sandbox::new();
    let ingest = |column, extra_args: &[&str]| {
        sandbox.run_ok(&[&["ingest", &write_mesh(&sandbox, "5339", column)], extra_args].concat())
    };
    ingest(0, &[]);
    let original = export_live_archive(&sandbox);
    ingest(100, &["--stage"]);
    assert!(ingest(0, &[]).contains("unchanged"));
    ingest(0, &["--stage"]);
    sandbox.run_ok(&["layer", "promote", "landuse"]);
    assert!(export_live_archive(&sandbox) == original);

    ingest(100, &["--stage"]);
    assert!(ingest(200, &[]).contains("staged partitions superseded by this run: 1 (5339)"));
}

#[test]
fn validation_and_change_detection_include_a_pending_release() {
    let sandbox = Sandbox::new();
    sandbox.run_ok(&["ingest", &write_mesh(&sandbox, "5339", 0)]);
    let original = export_live_archive(&sandbox);
    let store = sandbox.open_store();
    let worker = crate::operations::queue::create_worker_without_backoff(&store, 1);
    let admit = |names: &[&str]| {
        sandbox.run_ok(&[&["ingest", "--enqueue-only"], names].concat());
        let has_pending_jobs =
            || !sandbox.query_texts("SELECT kind FROM jobs WHERE kind <> 'release'").is_empty();
        while has_pending_jobs() {
            worker.execute_lease(&worker.claim_job(WorkerId(1)).unwrap().unwrap()).unwrap();
        }
    };
    admit(&[&write_mesh(&sandbox, "5339", 100), &write_mesh(&sandbox, "5340", 0)]);
    let truncated_file = build_landuse_zip(2021, &build_cell_block(2021, "5340", 0)[..800]);
    sandbox.write_all([truncated_file.clone()]);
    admit(&[&write_mesh(&sandbox, "5339", 0), &truncated_file.0]);
    assert!(sandbox.list_holds()[0]["cause"].to_string().contains("has 1600 records in 5340"));
    sandbox.run_ok(&["worker", "--until-idle"]);
    let diff = sandbox.run_json(&["layer", "diff", "landuse", "--from", "1"]);
    assert!(
        diff["partitions"]["untouched"]["5339"].is_string()
            && export_live_archive(&sandbox) != original,
        "{diff}"
    );
}

#[test]
fn a_new_release_includes_the_other_files_of_a_failed_release() {
    let sandbox = Sandbox::new();
    let store = sandbox.open_store();
    sandbox.write("tochi-data/layers/landuse/2021", "a file where the folder should be");
    sandbox.run_ok(&[
        "ingest",
        &write_mesh(&sandbox, "5339", 0),
        &write_mesh(&sandbox, "5340", 0),
        "--enqueue-only",
    ]);
    drain_queue(&store, 1, drop);
    std::fs::remove_file(sandbox.path("tochi-data/layers/landuse/2021")).unwrap();
    sandbox.run_ok(&["ingest", &write_mesh(&sandbox, "5339", 100)]);
    assert_eq!(list_release_states(&sandbox)[0], json!(["live", 2]));
}

#[test]
fn pruning_keeps_a_release_of_an_edition_that_is_no_longer_live() {
    let sandbox = Sandbox::new();
    sandbox.run_ok(&["ingest", &write_mesh(&sandbox, "5339", 0)]);
    sandbox.run_ok(&["layer", "rollback", "landuse"]);
    sandbox.run_ok(&["layer", "prune"]);
    assert_eq!(list_release_states(&sandbox), json!([["kept", 1]]));
    sandbox.run_ok(&["layer", "prune", "--keep", "0"]);
    assert_eq!(list_release_states(&sandbox), json!([]));
}
