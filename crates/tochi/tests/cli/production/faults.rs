//! Runs complete while workers are killed or suspended, and while PostgreSQL and S3 crash.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;
use tochi_sample::town::Town;
use tochi_sample::{citygml, osm};

use super::services::{Postgres, S3};
use super::{Process, send_signal, wait_until};
use crate::layers::landuse::{build_cell_block, build_landuse_zip};
use crate::support::harness::{Sandbox, Server};

const LEASE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy)]
enum Fault {
    Kill,
    Terminate,
    Freeze,
    Postgres,
    S3,
}

const FAULTS: [(Fault, usize); 5] = [
    (Fault::Kill, 27),
    (Fault::Terminate, 8),
    (Fault::Freeze, 4),
    (Fault::Postgres, 10),
    (Fault::S3, 3),
];

/// Writes the input of run `number`, and returns its directory: one town as PLATEAU and OSM files,
/// and one land-use mesh in one of three editions.
fn write_run(sandbox: &Sandbox, number: u8) -> String {
    let offset = [number % 10, number / 10].map(|step| f64::from(step) * 4000.0);
    let town = Town::new(number.into(), 330.0).unwrap().into_ward(number, offset);
    let year = [2014, 2016, 2021][usize::from(number % 3)];
    let mesh = format!("{}{}", 50 + number / 10, 31 + number % 10);
    let files = [
        (
            format!("119{number:02}_town_2023_citygml.zip"),
            citygml::build_dataset(&town.buildings).unwrap(),
        ),
        (format!("{number}.osm.pbf"), osm::encode_pbf(&town.ways).unwrap()),
        build_landuse_zip(year, &build_cell_block(year, &mesh, 100)),
    ];
    sandbox.write_all(files.map(|(name, bytes)| (format!("run {number}/{name}"), bytes)));
    format!("run {number}")
}

struct ClientLog {
    /// The start and end time of each request that received status 503.
    unavailable_intervals: Vec<Range<Instant>>,
    feed: Vec<Value>,
}

/// Alternates between `servers` until `is_done`, requesting routes that use the database and the
/// bucket, and collecting the change feed.
fn poll_servers(servers: &[Server; 2], is_done: &AtomicBool) -> ClientLog {
    let mut client_log = ClientLog { unavailable_intervals: Vec::new(), feed: Vec::new() };
    for server in servers.iter().cycle().take_while(|_| !is_done.load(Ordering::Relaxed)) {
        let changes_path = format!(
            "/api/changes?limit=1000&after={}",
            client_log.feed.last().map_or(0, |last| last["cursor"].as_i64().unwrap())
        );
        let paths = [
            &*changes_path,
            "/ready",
            "/",
            "/assets/plateau:11900-bldg-1.json",
            "/api/at?lat=35.8296&lon=139.5563",
            "/tiles/buildings/14/14543/6443",
            "/tiles/buildings.pmtiles",
        ];
        for path in paths {
            let started = Instant::now();
            let response = server.get(path, &[("range", "bytes=0-999")]);
            match response.status().as_u16() {
                503 => client_log.unavailable_intervals.push(started..Instant::now()),
                200 if path == changes_path => client_log.feed.append(
                    serde_json::from_slice::<Value>(response.body()).unwrap()["changes"]
                        .as_array_mut()
                        .unwrap(),
                ),
                200 | 206 | 300..400 => {}
                status => panic!("{path} returned unexpected status {status}"),
            }
        }
        assert_eq!(server.get_text("/health"), "ok\n");
        sleep(Duration::from_millis(50));
    }
    client_log
}

struct Cluster<'a> {
    sandbox: &'a Sandbox,
    postgres: &'a Postgres,
    s3: S3,
    workers: Vec<Process>,
    run_count: u8,
    outages: Vec<Range<Instant>>,
}

impl Cluster<'_> {
    fn start_worker(&self, number: usize) -> Process {
        let name = format!("worker {number}");
        let lease = format!("{}s", LEASE.as_secs());
        let count_starts = || {
            std::fs::read_to_string(self.sandbox.path(&format!("{name}.log")))
                .unwrap_or_default()
                .matches(r#""working""#)
                .count()
        };
        let starts_before = count_starts();
        let args = ["worker", "--threads", "1", "--lease", &lease, "--grace", "100ms"];
        let worker = Process::start(&mut self.sandbox.isolated_command(&name, &args));
        wait_until("a worker has started", || count_starts() > starts_before);
        worker
    }

    fn count_jobs(&self, condition: &str) -> i64 {
        self.sandbox.query_int(&format!("SELECT COUNT(*) FROM jobs WHERE {condition}"))
    }

    /// Enqueues runs until a job is leased and no job has more than two failures. The second
    /// condition avoids a dead letter, which five worker crashes on one job would create.
    fn wait_until_busy(&mut self) {
        wait_until("a job is leased", || {
            assert_eq!(
                self.count_jobs("state = 'dead'"),
                0,
                "{}",
                self.sandbox.run_ok(&["job", "list"])
            );
            if self.count_jobs("true") < 3 && self.run_count < 98 {
                self.run_count += 1;
                self.sandbox.run_ok(&[
                    "ingest",
                    &write_run(self.sandbox, self.run_count),
                    "--enqueue-only",
                ]);
            }
            self.count_jobs("failures > 2") == 0 && self.count_jobs("state = 'leased'") > 0
        });
    }

    fn inject_fault(&mut self, fault: Fault, number: usize) {
        let started = Instant::now();
        let worker = &mut self.workers[number];
        match fault {
            Fault::Kill => {
                self.workers[number] = {
                    worker.0.kill().unwrap();
                    self.start_worker(number)
                }
            }
            Fault::Terminate => {
                send_signal(&worker.0, "TERM");
                assert_eq!(worker.wait_for_exit_code(), Some(0));
                self.workers[number] = self.start_worker(number);
            }
            Fault::Freeze => {
                send_signal(&worker.0, "STOP");
                sleep(2 * LEASE);
                send_signal(&worker.0, "CONT");
            }
            Fault::Postgres => {
                self.postgres.stop();
                sleep(Duration::from_millis(300));
                self.postgres.start();
            }
            Fault::S3 => {
                self.s3.kill();
                self.s3.start();
            }
        }
        if matches!(fault, Fault::Postgres | Fault::S3) {
            self.outages.push(started..Instant::now());
        }
        assert!(
            !self.workers.iter_mut().any(Process::has_exited),
            "a worker exited after the fault {fault:?}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL's programs and SeaweedFS, and takes minutes"]
fn injected_faults_cause_no_lost_or_duplicated_data() {
    let (postgres, mut s3) = (Postgres::new(), S3::new());
    postgres.start();
    s3.start();
    let sandbox = Sandbox::in_production_on(&postgres.url(), &s3.url());
    sandbox.run_ok(&["ingest", &write_run(&sandbox, 0)]);
    let servers = [sandbox.start_isolated_server("a"), sandbox.start_isolated_server("b")];
    let is_done = AtomicBool::new(false);
    let mut cluster = Cluster {
        sandbox: &sandbox,
        postgres: &postgres,
        s3,
        workers: Vec::new(),
        run_count: 0,
        outages: Vec::new(),
    };
    cluster.workers = (0..3).map(|number| cluster.start_worker(number)).collect();

    let mut random = Rng::with_seed(10);
    let mut faults = FAULTS.map(|(fault, count)| vec![fault; count]).concat();
    random.shuffle(&mut faults);
    let client_log = std::thread::scope(|scope| {
        let client = scope.spawn(|| poll_servers(&servers, &is_done));
        let injector = scope.spawn(|| {
            for fault in faults {
                sleep(Duration::from_millis(random.u64(..300)));
                cluster.wait_until_busy();
                cluster.inject_fault(fault, random.usize(..3));
            }
            wait_until("the queue is empty", || cluster.count_jobs("state <> 'dead'") == 0);
        });
        let result = injector.join();
        is_done.store(true, Ordering::Relaxed);
        result.and_then(|()| client.join()).unwrap_or_else(|_| {
            panic!("{}", sandbox.read_log("a").lines().rev().take(9).collect::<String>())
        })
    });

    assert_eq!(sandbox.run_ok(&["job", "list"]), "No jobs.\n");
    sandbox.run_ok(&["audit", "--url", &servers[0].url]);
    let logs =
        (0..3).map(|number| sandbox.read_log(&format!("worker {number}"))).collect::<String>();
    assert!(
        logs.contains("a service is down") && logs.contains("tochi was stopped"),
        "no injected fault interrupted a job"
    );
    let overlaps_outage = |request: &Range<Instant>| {
        cluster
            .outages
            .iter()
            .any(|outage| outage.start < request.end && request.start < outage.end)
    };
    assert!(
        !client_log.unavailable_intervals.is_empty()
            && client_log.unavailable_intervals.iter().all(overlaps_outage)
    );

    let feed = sandbox.read_feed(0);
    let buildings: BTreeSet<_> = feed.iter().map(|entry| entry["id"].to_string()).collect();
    assert!(feed.starts_with(&client_log.feed) && buildings.len() == feed.len());
    let reference = Sandbox::new();
    let run_directories: Vec<_> =
        (0..=cluster.run_count).map(|number| write_run(&reference, number)).collect();
    reference.run_ok(
        &[&["ingest"], &run_directories.iter().map(String::as_str).collect::<Vec<_>>()[..]]
            .concat(),
    );
    assert!(
        sandbox.export_buildings_without_ids() == reference.export_buildings_without_ids()
            && feed.len() == reference.read_feed(0).len()
    );
    for layer in ["landuse@2014", "landuse@2016", "landuse@2021"] {
        let path = format!("/tiles/{layer}.pmtiles");
        assert!(
            servers[1].get(&path, &[]).body()
                == reference.start_server("serve").get(&path, &[]).body(),
            "{layer}"
        );
    }
}
