//! The worker, which claims jobs, runs their handlers and records failures. Any number of workers
//! can share one queue.

mod metrics;
mod pool;
mod recovery;
mod subprocess;

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use tochi_model::{InputError, WorkerId};
use tochi_sources::Violation;
use tochi_store::queue::{self, Lease, LeaseLost, QueuePolicy, Retry};
use tochi_store::{Durability, SchemaMismatch, Tx};

pub use self::metrics::Metrics;
use self::pool::{PoolMode, WorkerPool};
use self::recovery::ActiveLeases;
use crate::context::Context;
use crate::job::{self, DrainScope, Job, JobKind};
use crate::jobs;
use crate::schedule::dead_letters;

const ALL_PRIORITIES: Range<i64> = 0..i64::MAX;
const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// A lease is renewed at least this often within its duration, so that it survives a few late heartbeats.
const MIN_HEARTBEATS_PER_LEASE: u32 = 6;

/// Runs the jobs in the queue of one store.
pub struct Worker<'a> {
    context: Context<'a>,
    policy: QueuePolicy,
    metrics: Metrics,
    active_leases: ActiveLeases,
    is_stopping: AtomicBool,
    build_subprocess_command: Option<fn() -> Result<Command>>,
    /// Locked while a subprocess runs, so that two cannot exhaust the memory together.
    subprocess_lock: Mutex<()>,
}

impl<'a> Worker<'a> {
    /// Creates a worker with the default queue policy that runs every job in this process.
    pub fn new(context: Context<'a>) -> Self {
        Self {
            context,
            policy: QueuePolicy::default(),
            metrics: Metrics::default(),
            active_leases: ActiveLeases::default(),
            is_stopping: AtomicBool::new(false),
            build_subprocess_command: None,
            subprocess_lock: Mutex::default(),
        }
    }

    /// Replaces the lease and retry policy.
    pub fn with_policy(self, policy: QueuePolicy) -> Self {
        Self { policy, ..self }
    }

    /// Runs retries in a subprocess, so that a job that crashes cannot crash this worker again.
    /// The command must call [`Worker::execute_lease_from_stdin`].
    pub fn with_retry_subprocess(self, build_command: fn() -> Result<Command>) -> Self {
        Self { build_subprocess_command: Some(build_command), ..self }
    }

    /// Returns the context that the job handlers get.
    pub fn context(&self) -> &Context<'a> {
        &self.context
    }

    /// Returns the lease and retry policy.
    pub fn policy(&self) -> &QueuePolicy {
        &self.policy
    }

    /// Returns this worker's Prometheus counters.
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// Runs jobs until none is pending or leased by any worker.
    pub fn drain(&self) -> Result<()> {
        self.drain_scope(DrainScope::All)
    }

    /// Runs the jobs in `scope` until none is pending or leased by any worker.
    pub(crate) fn drain_scope(&self, scope: DrainScope) -> Result<()> {
        if self.context.store.db.read(|tx| scope.has_unfinished_jobs(tx))? {
            WorkerPool::run(self, PoolMode::UntilIdle(scope))?;
        }
        Ok(())
    }

    /// Runs jobs until [`Worker::stop`]. If the store is unavailable, it waits until the store recovers.
    ///
    /// It calls `poll_source_updates` every second, so that the caller can check the publishers for updates
    /// when that is due. An error from it is printed as a warning.
    pub fn serve(&self, poll_source_updates: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
        WorkerPool::run(self, PoolMode::Service { poll_source_updates })
    }

    /// Stops claiming jobs. [`Worker::drain`] and [`Worker::serve`] return once the active ones end.
    pub fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    /// Leases the next due job, or a batch of small ones, to `worker_id`.
    pub fn claim_job(&self, worker_id: WorkerId) -> Result<Option<Lease>> {
        self.claim_job_in_priority_range(worker_id, &ALL_PRIORITIES)
    }

    fn claim_job_in_priority_range(
        &self,
        worker_id: WorkerId,
        priorities: &Range<i64>,
    ) -> Result<Option<Lease>> {
        // A claim need not be flushed: if a crash loses it, the job is claimed again.
        self.context.store.db.write_with_durability(Durability::Deferred, |tx| {
            tochi_store::check_schema(tx)?;
            let now = tx.now()?;
            queue::claim_jobs(tx, worker_id, priorities, now, &self.policy, job::get_batch_size)
        })
    }

    /// Runs the jobs of `lease`, and records a failure in the queue.
    ///
    /// It returns an error only if the outcome cannot be recorded, as during an outage or after a
    /// schema change.
    pub fn execute_lease(&self, lease: &Lease) -> Result<()> {
        let started_at = Instant::now();
        // A library that panics on a damaged file must fail only that file's job.
        let result = catch_unwind(AssertUnwindSafe(|| jobs::dispatch_lease(&self.context, lease)))
            .unwrap_or_else(|panic| Err(convert_panic_to_error(lease, &*panic)));
        match ignore_lost_lease(result) {
            Ok(()) => Ok(()),
            Err(error) => self.handle_job_error(lease, error, started_at),
        }
    }

    /// Records `error` as a job failure or as validation violations. Returns `error` if it cannot be
    /// recorded, because the schema has changed or the store is unavailable.
    fn handle_job_error(
        &self,
        lease: &Lease,
        error: anyhow::Error,
        started_at: Instant,
    ) -> Result<()> {
        let store = self.context.store;
        if error.is::<SchemaMismatch>() {
            return Err(error);
        }
        if store.was_down_since(started_at) {
            if store.is_down() {
                return Err(error);
            }
            // The store has recovered. This job may have caused the outage, so the failure counts towards its
            // retry limit.
            return self.fail_lease(lease, &format!("{error:#}"), Retry::AfterBackoff);
        }
        if matches!(JobKind::from_lease(lease), Ok(JobKind::Parse)) {
            // If the parser has rejected the file, the job succeeds and records the violations.
            // Validation later quarantines the file for them.
            let violations = Violation::from_error(&error);
            if !violations.is_empty() {
                return ignore_lost_lease(jobs::record_violations(
                    &self.context,
                    lease,
                    &violations,
                ));
            }
        }
        // The same input would fail in the same way, but a disk or a database can recover.
        let is_transient = !error.is::<InputError>() && tochi_store::is_transient_error(&error);
        let retry = if is_transient { Retry::AfterBackoff } else { Retry::Never };
        self.fail_lease(lease, &format!("{error:#}"), retry)
    }

    /// Records a failure of `lease` in the queue and in the metrics.
    fn fail_lease(&self, lease: &Lease, cause: &str, retry: Retry) -> Result<()> {
        match self.context.store.db.write(|tx| self.save_failure(tx, lease, cause, retry)) {
            Ok(dead_letter_count) => {
                self.metrics.record_failure(lease, cause, dead_letter_count);
                Ok(())
            }
            Err(error) => ignore_lost_lease(Err(error)),
        }
    }

    /// Records a failure of `lease` in `tx`, and returns how many of its jobs are now dead letters.
    fn save_failure(&self, tx: &dyn Tx, lease: &Lease, cause: &str, retry: Retry) -> Result<usize> {
        // PostgreSQL rejects NUL in text.
        let cause = cause.replace('\0', "\u{fffd}");
        let dead_letter_bodies =
            queue::fail_lease(tx, lease, &cause, retry, tx.now()?, &self.policy)?;
        // Skip a body that is not valid JSON for a `Job`, since `finish_dead_job` needs the parsed job.
        for job in dead_letter_bodies.iter().filter_map(|body| Job::from_json(body).ok()) {
            dead_letters::finish_dead_job(tx, &job, &cause)?;
        }
        Ok(dead_letter_bodies.len())
    }

    /// Returns the interval between lease renewals.
    fn heartbeat_interval(&self) -> Duration {
        MAX_HEARTBEAT_INTERVAL.min(self.policy.lease_duration / MIN_HEARTBEATS_PER_LEASE)
    }
}

fn convert_panic_to_error(lease: &Lease, panic: &(dyn Any + Send)) -> anyhow::Error {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    anyhow!("internal error: the {} job panicked: {message}; please report it", lease.kind)
}

/// Treats a lost lease as success, since the job is then another worker's responsibility.
fn ignore_lost_lease(result: Result<()>) -> Result<()> {
    match result {
        Err(error) if error.is::<LeaseLost>() => Ok(()),
        other => other,
    }
}
