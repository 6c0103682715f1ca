//! Worker shutdown, suspension, memory exhaustion and metrics.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tochi_sample::{citygml, osm};

use super::{Process, send_signal, wait_until};
use crate::support::engine::{connect, on_both_engines};
use crate::support::harness::{Sandbox, Server, build_house, build_shop_node};

on_both_engines! {
    sigterm_finishes_a_short_job_and_releases_the_lease_of_a_long_one,
    worker_metrics_report_the_queue_holds_and_dead_letters,
}

fn enqueue_building(sandbox: &Sandbox) {
    sandbox.write("city.gml", citygml::build_document([build_house(1, 0.0, 0.0)]));
    sandbox.run_ok(&["ingest", "city.gml", "--enqueue-only"]);
}

/// Replaces the only payload with a FIFO, so that opening it blocks until a writer opens it too.
/// Returns the payload's path and original bytes.
fn block_payload_reads(sandbox: &Sandbox) -> (PathBuf, Vec<u8>) {
    let payload = sandbox
        .read_stored_files()
        .into_iter()
        .find(|(path, _)| path.extension().is_some_and(|extension| extension == "gz"))
        .unwrap();
    std::fs::remove_file(&payload.0).unwrap();
    assert!(Command::new("mkfifo").arg(&payload.0).status().unwrap().success());
    payload
}

fn sigterm_finishes_a_short_job_and_releases_the_lease_of_a_long_one(sandbox: &Sandbox) {
    let list_jobs =
        || sandbox.query_texts("SELECT kind || ' ' || state || ' ' || failures FROM jobs");
    enqueue_building(sandbox);
    let (path, bytes) = block_payload_reads(sandbox);
    let mut worker =
        Process::start(&mut sandbox.isolated_command("long", &["worker", "--grace", "200ms"]));
    wait_until("the job is leased", || list_jobs() == ["gather leased 0"]);
    send_signal(&worker.0, "TERM");
    assert_eq!(
        (worker.wait_for_exit_code(), list_jobs()),
        (Some(0), vec!["gather pending 0".to_owned()])
    );

    let mut worker = Process::start(
        sandbox.isolated_command("short", &["worker", "--grace", "1h"]).env("TOCHI_LOG", "json"),
    );
    wait_until("the job is leased", || list_jobs() == ["gather leased 0"]);
    send_signal(&worker.0, "TERM");
    wait_until("the worker logs the signal", || sandbox.read_log("short").contains("stopping"));
    assert!(!worker.has_exited());
    // Opening and closing the FIFO unblocks the job, which then fails on empty input.
    drop(std::fs::File::options().write(true).open(&path).unwrap());
    assert_eq!(worker.wait_for_exit_code(), Some(0));
    assert!(
        !list_jobs().iter().any(|job| job.contains("leased")) && list_jobs()[0].ends_with(" 1"),
        "{:?}",
        list_jobs()
    );

    std::fs::remove_file(&path).and_then(|()| std::fs::write(path, bytes)).unwrap();
    sandbox.run_ok(&["job", "retry"]);
    let mut server = sandbox.start_server("serve");
    assert_eq!(server.get_json("/api/buildings")["features"].as_array().unwrap().len(), 1);
    send_signal(&server.child, "TERM");
    assert_eq!(server.child.wait().unwrap().code(), Some(0));
}

fn worker_metrics_report_the_queue_holds_and_dead_letters(sandbox: &Sandbox) {
    enqueue_building(sandbox);
    block_payload_reads(sandbox);
    sandbox.write("map.osm", "<osm>");
    sandbox.run_ok(&["ingest", "map.osm", "--enqueue-only"]);
    sandbox.run_ok(&["ingest", &sandbox.write_dataset(2020, &[]), "--enqueue-only"]);
    sandbox.execute_sql("UPDATE jobs SET queued_at = queued_at - 3600000000").unwrap();
    let worker = Server::start(&mut sandbox.isolated_command(
        "worker",
        &["worker", "--threads", "2", "--listen", "127.0.0.1:0", "--json"],
    ));
    let read_metric = |name: &str| {
        let metrics = worker.get_text("/metrics");
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<f64>().ok())
            .unwrap_or(-1.0) as i64
    };
    wait_until("one unit is held", || {
        read_metric("tochi_holds") == 1 && read_metric(r#"tochi_dead_letters{kind="gather"}"#) == 1
    });
    let gauges = ["queue_depth", "queue_leased", "job_failures_total"]
        .map(|name| read_metric(&format!(r#"tochi_{name}{{kind="gather"}}"#)));
    assert_eq!(gauges, [0, 1, 1]);
    assert!(read_metric(r#"tochi_queue_age_seconds{kind="gather"}"#) >= 3600);
    assert_eq!([worker.get_text("/health"), worker.get_text("/ready")], ["ok\n", "ready\n"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_worker_suspended_in_a_transaction_is_disconnected_and_commits_nothing() {
    let sandbox = Sandbox::on_postgres();
    enqueue_building(&sandbox);
    let mut client = connect(&sandbox.database.as_ref().unwrap().url);
    client.batch_execute("BEGIN; LOCK TABLE feed IN EXCLUSIVE MODE").unwrap();
    let mut frozen = Process::start(
        &mut sandbox.isolated_command("frozen", &["worker", "--until-idle", "--lease", "2s"]),
    );
    wait_until("the worker is blocked on the feed lock", || {
        sandbox.query_int("SELECT COUNT(*) FROM pg_locks WHERE NOT granted AND relation = 'feed'::regclass::oid AND database = (SELECT oid FROM pg_database WHERE datname = current_database())") == 1
    });
    send_signal(&frozen.0, "STOP");
    client.batch_execute("ROLLBACK").unwrap();
    sandbox.run_ok(&["worker", "--until-idle", "--lease", "2s"]);
    let feed = sandbox.read_feed(0);
    send_signal(&frozen.0, "CONT");
    assert_eq!((frozen.wait_for_exit_code(), feed.len(), sandbox.read_feed(0)), (Some(0), 1, feed));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_liveness_probe_does_not_wait_for_a_blocked_database() {
    let sandbox = Sandbox::on_postgres();
    let server = sandbox.start_server("serve");
    let mut client = connect(&sandbox.database.as_ref().unwrap().url);
    client.batch_execute("BEGIN; LOCK TABLE migrations, site, feed").unwrap();
    std::thread::scope(|scope| {
        let pending_requests =
            [(); 40].map(|()| scope.spawn(|| server.get("/api/changes", &[]).status()));
        assert_eq!(
            [server.get("/ready", &[]).status(), server.get("/health", &[]).status()],
            [503, 200]
        );
        client.batch_execute("ROLLBACK").unwrap();
        assert_eq!(pending_requests.map(|request| request.join().unwrap()), [200; 40]);
    });
}

#[test]
#[ignore = "takes half a minute"]
fn a_file_that_exhausts_memory_kills_one_worker_and_fails_only_its_job() {
    let sandbox = Sandbox::new();
    enqueue_building(&sandbox);
    let name = "a".repeat(1 << 19);
    let shops: String = (1..700).map(|id| build_shop_node(id, 0.0, 0.0, &name)).collect();
    sandbox.write("map.osm", osm::encode_xml(&[], &shops).unwrap());
    sandbox.run_ok(&["ingest", "map.osm", "--enqueue-only"]);
    let mut limited_worker = Command::new("sh");
    limited_worker.args([
        "-c",
        r#"ulimit -c 0; ulimit -d 300000; exec "$0" worker --until-idle --threads 2"#,
        env!("CARGO_BIN_EXE_tochi"),
    ]);
    assert_eq!(
        limited_worker.env_clear().current_dir(sandbox.path("")).output().unwrap().status.code(),
        None
    );
    let retry_output = sandbox
        .command(&["worker", "--until-idle", "--json", "--memory", "300MB"])
        .output()
        .unwrap();
    let dead_letters =
        serde_json::from_slice::<Value>(&retry_output.stdout).unwrap()["dead_letters"].take();
    assert_eq!(
        json!([retry_output.status.code(), dead_letters[0]["subject"], dead_letters[1]]),
        json!([3, "map.osm", null])
    );
    assert!(dead_letters[0]["cause"].as_str().unwrap().contains("memory"));
    assert_eq!(sandbox.export_buildings().len(), 1);
}
