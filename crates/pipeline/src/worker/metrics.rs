//! A worker's Prometheus metrics and its log entries about jobs.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::Result;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tochi_registry::db::units;
use tochi_store::queue::{self, JobState, Lease};
use tochi_store::{Store, Tx};

use crate::db::notices;
use crate::job::JobKind;

const MICROS_PER_SECOND: i64 = 1_000_000;

type KindLabel = [(&'static str, String); 1];
type ByKind<M> = Family<KindLabel, M>;

/// The job counters of one worker, by job kind. Clones share their values.
#[derive(Clone, Default)]
pub struct Metrics {
    attempts: ByKind<Counter>,
    failures: ByKind<Counter>,
    seconds: ByKind<Counter<f64, AtomicU64>>,
}

impl Metrics {
    /// Counts and logs an execution of `lease`, successful or not.
    pub(super) fn record_attempt(&self, lease: &Lease, elapsed: Duration) {
        let kind = &lease.kind;
        let job = lease.job_ids().first().map(|id| id.0);
        let job_count = lease.job_ids().len();
        let seconds = elapsed.as_secs_f64();
        self.attempts.get_or_create(&build_label(kind)).inc_by(job_count as u64);
        self.seconds.get_or_create(&build_label(kind)).inc_by(seconds);
        tracing::info!(kind, job, jobs = job_count, seconds, "a job has ended");
    }

    /// Counts and logs a failure of `lease` that has made `dead_letter_count` dead letters.
    pub(super) fn record_failure(&self, lease: &Lease, cause: &str, dead_letter_count: usize) {
        let kind = &lease.kind;
        let job = lease.job_ids().first().map(|id| id.0);
        let job_count = lease.job_ids().len();
        self.failures.get_or_create(&build_label(kind)).inc_by(job_count as u64);
        if dead_letter_count > 0 {
            tracing::error!(kind, job, jobs = dead_letter_count, cause, "a job is a dead letter");
        } else {
            tracing::warn!(kind, job, jobs = job_count, cause, "a job will be tried again");
        }
    }

    /// Returns this worker's counters and, if the database responds, gauges of the current queue.
    pub fn build_registry(&self, store: &Store) -> Registry {
        let mut registry = Registry::with_prefix("tochi");
        registry.register(
            "job_attempts",
            "Jobs that this worker has worked on",
            self.attempts.clone(),
        );
        registry.register(
            "job_failures",
            "Failures that this worker has recorded",
            self.failures.clone(),
        );
        registry.register(
            "job_seconds",
            "Time that this worker's threads spent on jobs",
            self.seconds.clone(),
        );
        let is_up = store.db.read(|tx| register_queue_gauges(tx, &mut registry)).is_ok();
        registry.register(
            "database_up",
            "Whether the database answered",
            build_gauge(is_up.into()),
        );
        registry
    }
}

fn build_label(kind_name: &str) -> KindLabel {
    [("kind", kind_name.into())]
}

fn build_gauge(value: usize) -> Gauge {
    let gauge = Gauge::default();
    gauge.set(value as i64);
    gauge
}

fn register_queue_gauges(tx: &dyn Tx, registry: &mut Registry) -> Result<()> {
    let job_counts = queue::count_jobs(tx)?;
    let now = tx.now()?;
    let [pending, leased, dead, age_seconds] = std::array::from_fn(|_| ByKind::<Gauge>::default());
    for kind in JobKind::ALL {
        let label = build_label(kind.name());
        let counts_of_kind = job_counts.iter().filter(|count| count.kind == kind.name());
        for (family, state) in
            [(&pending, JobState::Pending), (&leased, JobState::Leased), (&dead, JobState::Dead)]
        {
            let count = counts_of_kind.clone().find(|count| count.state == state);
            family.get_or_create(&label).set(count.map_or(0, |count| count.job_count as i64));
        }
        let unfinished = counts_of_kind.filter(|count| count.state != JobState::Dead);
        let oldest_queued_at = unfinished.map(|count| count.oldest_queued_at).min().unwrap_or(now);
        age_seconds.get_or_create(&label).set((now - oldest_queued_at) / MICROS_PER_SECOND);
    }
    registry.register("queue_depth", "Jobs that wait", pending);
    registry.register("queue_leased", "Jobs that are under way", leased);
    registry.register(
        "queue_age_seconds",
        "How long ago the oldest unfinished job was queued",
        age_seconds,
    );
    registry.register("dead_letters", "Jobs that have failed for good", dead);
    let held_units = build_gauge(units::list_held_units(tx)?.len());
    registry.register("holds", "Units that a gate holds back", held_units);
    let unresolved_notices = build_gauge(notices::count_unresolved_notices(tx)?);
    registry.register("findings", "Publishers' news that awaits a decision", unresolved_notices);
    Ok(())
}
