//! The job queue: leases, retries, dead letters, and the barrier between parsing and consolidation.

use std::sync::mpsc::{self, SyncSender};
use std::sync::{Barrier, Mutex};
use std::time::Duration;

use serde_json::json;
use tochi_model::WorkerId;
use tochi_pipeline::{Context, Progress, Stage, Worker};
use tochi_sample::{citygml, osm};
use tochi_store::Store;
use tochi_store::queue::{self, Lease, LeaseLost, NewJob, QueuePolicy, Retry};

use crate::support::engine::{SilentProgress, connect, on_both_engines};
use crate::support::harness::{Sandbox, build_house, build_rectangle, build_way};

const SECOND: i64 = 1_000_000;
const FIRST_RECORD: &str = "plateau:11999-bldg-1";
const COUNT_ADMIT_JOBS: &str = "SELECT COUNT(*) FROM jobs WHERE kind = 'admit'";
const COUNT_CONSOLIDATE_JOBS: &str = "SELECT COUNT(*) FROM jobs WHERE kind = 'consolidate'";

fn enqueue_test_jobs(store: &Store, count: i64, concurrency_key: Option<&'static str>) {
    let build_job = |number: i64| NewJob {
        kind: "test",
        key: number.to_string(),
        barrier: None,
        concurrency_key: concurrency_key.map(Into::into),
        priority: 0,
        weight: 1,
        body: number.to_string(),
    };
    store
        .db
        .write(|tx| queue::enqueue_jobs(tx, &(0..count).map(build_job).collect::<Vec<_>>()))
        .unwrap();
}

fn claim_batch(store: &Store, worker: i64, now: i64) -> Option<Lease> {
    store
        .db
        .write(|tx| {
            queue::claim_jobs(
                tx,
                tochi_model::WorkerId(worker),
                &(0..1),
                now,
                &QueuePolicy::default(),
                |_| 3,
            )
        })
        .unwrap()
}

/// Creates a worker that retries a failed job immediately, until it has failed `max_failures` times.
pub fn create_worker_without_backoff(store: &Store, max_failures: i64) -> Worker<'_> {
    Worker::new(Context::new(store, &SilentProgress)).with_policy(QueuePolicy {
        initial_backoff: Duration::ZERO,
        grace_period: Duration::ZERO,
        max_failures,
        ..QueuePolicy::default()
    })
}

/// Runs `task` on `thread_count` threads that start together, each with its own connections.
pub fn run_concurrently<T: Send>(
    sandbox: &Sandbox,
    thread_count: usize,
    task: impl Fn(usize, &Store) -> T + Sync,
) -> Vec<T> {
    let barrier = &Barrier::new(thread_count);
    let task = &task;
    std::thread::scope(|scope| {
        let spawn_thread = |index| {
            let store = sandbox.open_store();
            scope.spawn(move || {
                barrier.wait();
                task(index, &store)
            })
        };
        (0..thread_count)
            .map(spawn_thread)
            .collect::<Vec<_>>()
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

/// Enqueues two parse jobs: a PLATEAU house and an OSM outline in the same mesh.
fn enqueue_two_files(sandbox: &Sandbox, x: f64) {
    sandbox.write("city.gml", citygml::build_document([build_house(1, x, 20.0)]));
    sandbox.write(
        "map.osm",
        osm::encode_xml(
            &[build_way(7, build_rectangle(x, 20.0, 10.0, 10.0), &[("name", "本館")])],
            "",
        )
        .unwrap(),
    );
    sandbox.run_ok(&["ingest", "city.gml", "map.osm", "--enqueue-only"]);
}

fn a_lease_is_valid_while_renewed_and_commits_nothing_after_expiry(sandbox: &Sandbox) {
    let store = sandbox.open_store();
    let policy = QueuePolicy::default();
    enqueue_test_jobs(&store, 1, None);
    let lost_lease = claim_batch(&store, 1, 0).unwrap();
    let list_expired = |now| {
        store
            .db
            .write(|tx| queue::list_expired_leases(tx, tochi_model::WorkerId(1), now, |_| 1))
            .unwrap()
    };
    store
        .db
        .write(|tx| {
            queue::renew_leases(
                tx,
                tochi_model::WorkerId(1),
                lost_lease.job_ids(),
                50 * SECOND,
                &policy,
            )
        })
        .unwrap();
    assert!(
        list_expired(100 * SECOND).is_empty() && claim_batch(&store, 2, 100 * SECOND).is_none()
    );

    let now = 111 * SECOND;
    let expired = list_expired(now);
    store
        .db
        .write(|tx| queue::fail_lease(tx, &expired[0], "lapsed", Retry::Immediately, now, &policy))
        .unwrap();
    let current_lease = claim_batch(&store, 2, now).unwrap();
    let commit_lease = |lease| {
        store.db.write(|tx| {
            tx.execute("INSERT INTO runs (started_at) VALUES (0)", &[])
                .and_then(|_| queue::complete_lease(tx, lease))
        })
    };
    assert!(commit_lease(&lost_lease).unwrap_err().is::<LeaseLost>());
    commit_lease(&current_lease).unwrap();
    assert_eq!(
        [
            sandbox.query_int("SELECT COUNT(*) FROM runs"),
            sandbox.query_int("SELECT COUNT(*) FROM jobs")
        ],
        [1, 0]
    );
}

fn a_live_worker_renews_its_lease_through_a_long_job(sandbox: &Sandbox) {
    /// Blocks tile rendering until two messages have been received.
    struct BlockingProgress(Mutex<Option<SyncSender<()>>>);
    impl Progress for BlockingProgress {
        fn update(&self, stage: Stage, _: u64, _: u64) {
            let sender = self.0.lock().unwrap().take_if(|_| stage == Stage::Draw);
            sender.iter().cycle().take(2).for_each(|sender| sender.send(()).unwrap());
        }
        fn print_message(&self, _: &str) {}
    }

    enqueue_two_files(sandbox, 20.0);
    let store = sandbox.open_store();
    let (sender, receiver) = mpsc::sync_channel(0);
    let policy =
        QueuePolicy { lease_duration: Duration::from_millis(300), ..QueuePolicy::default() };
    let progress = BlockingProgress(Mutex::new(Some(sender)));
    let worker = Worker::new(Context::new(&store, &progress)).with_policy(policy);
    std::thread::scope(|scope| {
        scope.spawn(|| worker.drain().unwrap());
        receiver.recv().unwrap();
        let query_expiry = || sandbox.query_int("SELECT due_at FROM jobs WHERE state = 'leased'");
        let first_expiry = query_expiry();
        let is_renewed = (0..600).any(|_| {
            std::thread::sleep(Duration::from_millis(50));
            query_expiry() > first_expiry + 2 * policy.lease_duration.as_micros() as i64
        });
        receiver.recv().unwrap();
        assert!(is_renewed);
    });
}

fn a_failing_job_backs_off_exponentially_and_becomes_a_dead_letter(sandbox: &Sandbox) {
    let store = sandbox.open_store();
    enqueue_test_jobs(&store, 1, None);
    let mut now = 0;
    for backoff in [SECOND / 2, 3 * SECOND / 2, 9 * SECOND / 2, 27 * SECOND / 2, i64::MAX / 2] {
        let lease = claim_batch(&store, 1, now).unwrap();
        let dead = store.db.write(|tx| {
            queue::fail_lease(
                tx,
                &lease,
                "broken",
                Retry::AfterBackoff,
                now,
                &QueuePolicy::default(),
            )
        });
        assert_eq!(dead.unwrap().len(), usize::from(backoff > 60 * SECOND));
        now += backoff;
        assert!(claim_batch(&store, 1, now - 1).is_none());
    }
    assert!(claim_batch(&store, 1, i64::MAX / 2 + now / 4).is_none());
}

fn concurrent_workers_never_share_a_job_or_a_concurrency_key(sandbox: &Sandbox) {
    let store = sandbox.open_store();
    enqueue_test_jobs(&store, 100, None);
    enqueue_test_jobs(&store, 100, None);
    let claimed = run_concurrently(sandbox, 4, |worker, store| {
        std::iter::from_fn(|| claim_batch(store, worker as i64, 0))
            .flat_map(|lease| lease.bodies)
            .collect::<Vec<_>>()
    });
    let mut numbers: Vec<i64> = claimed.concat().iter().map(|body| body.parse().unwrap()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, (0..100).collect::<Vec<_>>());

    enqueue_test_jobs(&store, 110, Some("one at a time"));
    let claim_one = |_, store: &Store| {
        store
            .db
            .write(|tx| {
                queue::claim_jobs(
                    tx,
                    tochi_model::WorkerId(1),
                    &(0..1),
                    0,
                    &QueuePolicy::default(),
                    |_| 1,
                )
            })
            .unwrap()
    };
    assert_eq!(run_concurrently(sandbox, 4, claim_one).into_iter().flatten().count(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_does_not_overtake_one_of_its_concurrency_key_that_is_being_claimed() {
    let sandbox = Sandbox::on_postgres();
    let store = sandbox.open_store();
    enqueue_test_jobs(&store, 2, Some("in order"));
    let mut other_worker = connect(&sandbox.database.as_ref().unwrap().url);
    other_worker.batch_execute("BEGIN; SELECT id FROM jobs WHERE key = '0' FOR UPDATE").unwrap();
    assert!(claim_batch(&store, 1, 0).is_none());

    other_worker.batch_execute("ROLLBACK").unwrap();
    let policy = QueuePolicy::default();
    let lease = store.db.write(|tx| queue::claim_jobs(tx, WorkerId(1), &(0..1), 0, &policy, |_| 1));
    assert_eq!(lease.unwrap().unwrap().bodies, ["0"]);
}

fn the_last_parse_job_and_the_admission_each_commit_atomically_with_the_next_job(
    sandbox: &Sandbox,
) {
    enqueue_two_files(sandbox, 20.0);
    let store = sandbox.open_store();
    let worker = create_worker_without_backoff(&store, 5);
    let [first, last] = [(); 2].map(|()| worker.claim_job(WorkerId(1)).unwrap().unwrap());
    worker.execute_lease(&first).unwrap();
    assert_eq!(sandbox.query_int(COUNT_ADMIT_JOBS), 0, "one gather job is still leased");

    let count_rows = || {
        [
            "retrievals",
            "units WHERE state = 'admitted'",
            "revisions",
            "jobs WHERE state = 'pending'",
        ]
        .map(|table| sandbox.query_int(&format!("SELECT COUNT(*) FROM {table}")))
    };
    let mut lease = last;
    for (next_kind, expected_counts) in [("admit", [1, 0, 0, 1]), ("consolidate", [2, 0, 0, 1])] {
        sandbox.inject_insert_failure("jobs", &format!("NEW.kind = '{next_kind}'"));
        worker.execute_lease(&lease).unwrap();
        assert_eq!(count_rows(), expected_counts);
        sandbox.clear_insert_failure("jobs");
        worker.execute_lease(&worker.claim_job(WorkerId(1)).unwrap().unwrap()).unwrap();
        assert_eq!(sandbox.query_texts("SELECT kind FROM jobs"), [next_kind]);
        lease = worker.claim_job(WorkerId(1)).unwrap().unwrap();
    }
}

fn the_last_dead_letter_commits_atomically_with_the_admit_job(sandbox: &Sandbox) {
    sandbox.write("city.gml", citygml::build_document([build_house(1, 20.0, 20.0)]));
    sandbox.write("map.osm", "<osm>");
    sandbox.run_ok(&["ingest", "city.gml", "map.osm", "--enqueue-only"]);
    let store = sandbox.open_store();
    let worker = create_worker_without_backoff(&store, 5);
    let [valid_job, failing_job] =
        [(); 2].map(|()| worker.claim_job(WorkerId(1)).unwrap().unwrap());
    worker.execute_lease(&valid_job).unwrap();
    sandbox.inject_insert_failure("jobs", "NEW.kind = 'admit'");
    assert!(format!("{:#}", worker.execute_lease(&failing_job).unwrap_err()).contains("injected"));
    assert_eq!(
        [
            sandbox.query_texts("SELECT state FROM jobs"),
            sandbox.query_texts("SELECT DISTINCT state FROM units")
        ],
        [["leased"], ["open"]]
    );
    sandbox.clear_insert_failure("jobs");
    worker.execute_lease(&failing_job).unwrap();
    assert_eq!(
        sandbox.query_texts("SELECT kind || ' ' || state FROM jobs ORDER BY id"),
        ["gather dead", "admit pending"]
    );
}

fn concurrent_last_jobs_enqueue_exactly_one_consolidation(sandbox: &Sandbox) {
    let store = sandbox.open_store();
    let worker = create_worker_without_backoff(&store, 5);
    for round in 0..12 {
        enqueue_two_files(sandbox, 20.0 + f64::from(round));
        if round % 3 == 2 {
            // Point the job at a missing payload, so that it becomes a dead letter.
            sandbox.execute_sql("UPDATE jobs SET body = REPLACE(body, '.gz', '.lost') WHERE state = 'pending' AND body LIKE '%map.osm%'").unwrap();
        }
        let leases = [(); 2].map(|()| worker.claim_job(WorkerId(1)).unwrap().unwrap());
        run_concurrently(sandbox, 2, |index, store| {
            create_worker_without_backoff(store, 1).execute_lease(&leases[index]).unwrap()
        });
        assert_eq!(sandbox.query_int(COUNT_ADMIT_JOBS), 1);
        worker.execute_lease(&worker.claim_job(WorkerId(1)).unwrap().unwrap()).unwrap();
        assert_eq!(
            [
                sandbox.query_int(COUNT_CONSOLIDATE_JOBS),
                sandbox.query_int("SELECT COUNT(*) FROM revisions")
            ],
            [1, i64::from(round) + 1]
        );
        worker.drain().unwrap();
    }
}

fn a_later_revision_wins_over_an_earlier_one_that_is_still_leased(sandbox: &Sandbox) {
    enqueue_two_files(sandbox, 20.0);
    let store = sandbox.open_store();
    let worker = create_worker_without_backoff(&store, 5);
    let claim_next = || worker.claim_job(WorkerId(1)).unwrap().unwrap();
    (0..3).for_each(|_| worker.execute_lease(&claim_next()).unwrap());
    let earlier = claim_next();
    enqueue_two_files(sandbox, 70.0);
    (0..3).for_each(|_| worker.execute_lease(&claim_next()).unwrap());
    assert_eq!(sandbox.query_int(COUNT_CONSOLIDATE_JOBS), 2);
    worker.execute_lease(&claim_next()).unwrap();
    worker.execute_lease(&earlier).unwrap();
    worker.drain().unwrap();
    assert_eq!(sandbox.read_feed(0).len(), 1);
    assert!(
        sandbox.show_building(FIRST_RECORD)["fields"]["centroid"]["value"]["coordinates"][0]
            .as_f64()
            .unwrap()
            > build_rectangle(70.0, 0.0, 1.0, 1.0)[0][0]
    );
}

fn a_dead_letter_leaves_its_source_missing_until_it_is_retried(sandbox: &Sandbox) {
    enqueue_two_files(sandbox, 20.0);
    sandbox.inject_insert_failure("retrievals", "NEW.source = 'osm'");
    create_worker_without_backoff(&sandbox.open_store(), 3).drain().unwrap();

    let page = sandbox.show_building(FIRST_RECORD);
    let status = sandbox.run_json(&["status"]);
    for missing in [&page["missing_sources"][0], &status["missing_sources"][0]] {
        assert_eq!([&missing["source"], &missing["unit"]], ["osm", "map.osm"]);
    }
    let html = sandbox
        .start_server("serve")
        .get_text(&format!("/assets/{}", sandbox.get_asset_id(FIRST_RECORD)));
    assert!(
        [html, sandbox.run_ok(&["show", FIRST_RECORD])]
            .iter()
            .all(|text| text.contains("OpenStreetMap is missing here"))
    );
    assert!(sandbox.run_ok(&["status"]).contains("osm is missing in 1 mesh: map.osm"));
    let job = &sandbox.run_json(&["job", "list"])["jobs"][0];
    assert_eq!(
        json!([job["state"], job["subject"], job["failures"]]),
        json!(["dead", "map.osm", 3])
    );
    assert!(job["cause"].as_str().unwrap().contains("injected"));

    sandbox.clear_insert_failure("retrievals");
    sandbox.assert_failure(&["job", "retry", "999"], &["999 is not a dead letter"]);
    sandbox.run_ok(&["job", "retry", &job["job"].to_string()]);
    let page = sandbox.show_building(FIRST_RECORD);
    assert_eq!(
        json!([page["fields"]["name"]["value"], page["missing_sources"]]),
        json!(["本館", []])
    );
    assert_eq!(sandbox.run_json(&["job", "list"]), json!({ "jobs": [] }));
}

fn a_failed_dataset_stays_missing_after_an_older_edition_or_a_neighbour_is_ingested(
    sandbox: &Sandbox,
) {
    sandbox.ingest_dataset(2020, &[build_house(1, 20.0, 20.0)]);
    sandbox.write("11999_town_2024/udx/bldg/54390400_bldg_6697_op.gml", "<broken");
    sandbox.assert_failure(&["ingest", "11999_town_2024"], &["54390400"]);
    sandbox.ingest_dataset(2018, &[build_house(1, 20.0, 20.0)]);
    let neighbour = citygml::Building { id: "11998-bldg-1".into(), ..build_house(0, 50.0, 20.0) };
    sandbox.write(
        "11998_next_2025/udx/bldg/54390400_bldg_6697_op.gml",
        citygml::build_document([neighbour]),
    );
    sandbox.run_ok(&["ingest", "11998_next_2025"]);
    assert_eq!(
        sandbox.show_building(FIRST_RECORD)["missing_sources"][0]["unit"],
        "11999_town_2024"
    );
    sandbox.ingest_dataset(2025, &[build_house(1, 20.0, 20.0)]);
    assert_eq!(sandbox.show_building(FIRST_RECORD)["missing_sources"], json!([]));
}

fn a_corrected_or_dropped_file_is_no_longer_missing(sandbox: &Sandbox) {
    sandbox.write("city.gml", citygml::build_document([build_house(1, 20.0, 20.0)]));
    sandbox.write_all(
        ["a.osm", "b.osm"].map(|name| (name.into(), format!("<osm><!-- {name}").into())),
    );
    for _ in 0..2 {
        assert_eq!(sandbox.run(&["ingest", "city.gml", "a.osm", "b.osm"]).code, 3);
    }
    let count_dead_and_missing = || {
        json!([
            sandbox.run_json(&["status"])["jobs"]["dead"],
            sandbox.show_building(FIRST_RECORD)["missing_sources"].as_array().unwrap().len()
        ])
    };
    assert_eq!(count_dead_and_missing(), json!([2, 2]));
    assert_eq!(sandbox.run(&["job", "retry"]).code, 3);
    sandbox.write(
        "a.osm",
        osm::encode_xml(&[build_way(7, build_rectangle(5000.0, 20.0, 10.0, 10.0), &[])], "")
            .unwrap(),
    );
    sandbox.run_ok(&["ingest", "a.osm"]);
    assert_eq!(count_dead_and_missing(), json!([1, 1]));
    sandbox.run_ok(&[
        "job",
        "drop",
        &sandbox.run_json(&["job", "list"])["jobs"][0]["job"].to_string(),
    ]);
    assert_eq!(count_dead_and_missing(), json!([0, 0]));
}

on_both_engines! {
    a_lease_is_valid_while_renewed_and_commits_nothing_after_expiry,
    a_live_worker_renews_its_lease_through_a_long_job,
    a_failing_job_backs_off_exponentially_and_becomes_a_dead_letter,
    concurrent_workers_never_share_a_job_or_a_concurrency_key,
    the_last_parse_job_and_the_admission_each_commit_atomically_with_the_next_job,
    the_last_dead_letter_commits_atomically_with_the_admit_job,
    concurrent_last_jobs_enqueue_exactly_one_consolidation,
    a_later_revision_wins_over_an_earlier_one_that_is_still_leased,
    a_dead_letter_leaves_its_source_missing_until_it_is_retried,
    a_failed_dataset_stays_missing_after_an_older_edition_or_a_neighbour_is_ingested,
    a_corrected_or_dropped_file_is_no_longer_missing,
}
