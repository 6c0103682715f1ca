//! The threads of one worker: those that claim and execute jobs, and those for periodic tasks.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tochi_model::WorkerId;
use tochi_store::WorkerRegistration;
use tochi_store::queue::{self, JobState, Lease};

use super::Worker;
use crate::job::{
    BACKGROUND_PRIORITY, DrainScope, JobKind, URGENT_DOWNLOAD_PRIORITY, count_download_slots,
};
use crate::jobs::download_cache;

/// The interval of progress reports while a command waits for the queue.
const COMMAND_PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// The interval of progress reports in a long-running worker. Each report counts the whole queue.
const SERVICE_PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// How often an idle thread checks for jobs from other processes, and for retries that are due.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The poll interval of a long-running worker's thread that has been idle for [`SLOW_POLL_THRESHOLD`].
const SLOW_POLL_INTERVAL: Duration = Duration::from_secs(1);
const SLOW_POLL_THRESHOLD: Duration = Duration::from_secs(5);
const UPDATE_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The delay between two attempts while the database or an object store is down.
const OUTAGE_RETRY_DELAY: Duration = Duration::from_millis(500);
/// How long a command waits for an outage to end. A long-running worker waits indefinitely.
const OUTAGE_TIMEOUT: Duration = Duration::from_mins(5);
const OUTAGE_WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Determines when a pool shuts down.
#[derive(Clone, Copy)]
pub(super) enum PoolMode<'a> {
    /// Shuts down when the queue has no job in this scope.
    UntilIdle(DrainScope),
    /// Runs until the worker is stopped, and calls `poll_source_updates` periodically.
    Service { poll_source_updates: &'a (dyn Fn() -> Result<()> + Sync) },
}

/// The threads of one call of [`Worker::drain`] or [`Worker::serve`].
pub(super) struct WorkerPool<'a> {
    worker: &'a Worker<'a>,
    worker_id: WorkerId,
    stops_when_idle: bool,
    drain_scope: DrainScope,
    /// The number of live workers, which share the download slots.
    worker_count: AtomicUsize,
    state: Mutex<PoolState>,
    /// Notified when a lease has ended or the pool starts to close.
    lease_ended: Condvar,
    /// Notified when [`PoolState::is_closed`] is set.
    pool_closed: Condvar,
}

#[derive(Default)]
struct PoolState {
    /// If this changes during an unsuccessful claim, the thread claims again without waiting.
    ended_lease_count: u64,
    /// The total weight of the executed jobs, by kind name.
    completed_weights: BTreeMap<String, u64>,
    outage: Option<Outage>,
    /// Whether the threads have stopped claiming jobs.
    is_closing: bool,
    /// Whether all leases have ended too, so that the periodic tasks can stop.
    is_closed: bool,
    /// The first error that has made the pool close.
    fatal_error: Option<anyhow::Error>,
}

#[derive(Clone, Copy)]
struct Outage {
    started_at: Instant,
    last_warning_at: Instant,
}

enum ClaimOutcome {
    Claimed(Lease),
    /// No job is available to this thread now, but one may become so.
    NoneAvailable,
    /// The queue is empty, and the pool stops when idle.
    QueueDrained,
}

impl<'a> WorkerPool<'a> {
    /// Registers `worker` with the database and runs its threads until the pool has closed.
    pub fn run(worker: &'a Worker<'a>, mode: PoolMode<'_>) -> Result<()> {
        let db = &worker.context.store.db;
        let mut registration = db.register_worker()?;
        let worker_count = db.send_heartbeat(&mut registration, worker.policy.lease_duration)?;
        let pool = &Self {
            worker,
            worker_id: registration.worker_id,
            stops_when_idle: matches!(mode, PoolMode::UntilIdle(_)),
            drain_scope: match mode {
                PoolMode::UntilIdle(scope) => scope,
                PoolMode::Service { .. } => DrainScope::All,
            },
            worker_count: worker_count.into(),
            state: Mutex::default(),
            lease_ended: Condvar::new(),
            pool_closed: Condvar::new(),
        };
        let heartbeat_interval = worker.heartbeat_interval();
        let progress_interval = if pool.stops_when_idle {
            COMMAND_PROGRESS_INTERVAL
        } else {
            SERVICE_PROGRESS_INTERVAL
        };
        pool.reclaim_expired_leases();
        std::thread::scope(|scope| {
            if let PoolMode::Service { poll_source_updates } = mode {
                scope.spawn(move || {
                    pool.repeat_task(UPDATE_POLL_INTERVAL, || {
                        pool.run_update_poll(poll_source_updates)
                    });
                });
            }
            scope.spawn(|| {
                pool.repeat_task(heartbeat_interval, || pool.send_heartbeat(&mut registration));
            });
            scope.spawn(|| pool.repeat_task(heartbeat_interval, || pool.reclaim_expired_leases()));
            scope.spawn(|| pool.repeat_task(progress_interval, || pool.report_progress()));
            pool.run_job_threads();
            pool.state.lock().is_closed = true;
            pool.pool_closed.notify_all();
        });
        pool.report_progress();
        download_cache::remove_empty_scratch_directory(&worker.context)?;
        // An error is harmless, because the server's autovacuum does the same later.
        drop(db.vacuum_jobs());
        pool.state.lock().fatal_error.take().map_or(Ok(()), Err)
    }

    /// Runs the threads that execute jobs, and returns when all have ended.
    fn run_job_threads(&self) {
        // There is one thread more than cores, because one is often waiting for the write lock.
        let core_count = rayon::current_num_threads();
        let compute_thread_count = core_count + usize::from(core_count > 1);
        let execute = |lease| self.run_lease(lease);
        std::thread::scope(|scope| {
            for _ in 0..compute_thread_count {
                scope.spawn(|| {
                    self.run_claim_loop(|| iter::once(JobKind::Parse.priority()..i64::MAX), execute)
                });
            }
            // A release uses every core and much memory, so a worker builds one at a time.
            scope.spawn(|| self.run_claim_loop(|| iter::once(0..BACKGROUND_PRIORITY), execute));
            // Each download or background job gets a thread of its own, so that it does not block
            // parsing. Concurrency keys bound their number.
            let spawn_thread = |lease| drop(scope.spawn(move || execute(lease)));
            self.run_claim_loop(|| self.get_background_priorities(), spawn_thread);
        });
    }

    /// Returns the priorities of background jobs, and those of the downloads in scope while this worker
    /// uses less than its share of the download slots.
    fn get_background_priorities(&self) -> impl Iterator<Item = Range<i64>> + use<> {
        let worker_count = self.worker_count.load(Ordering::Relaxed).max(1);
        let slot_count = count_download_slots().div_ceil(worker_count);
        let has_free_slot = self.worker.active_leases.count_leases(JobKind::Download) < slot_count;
        let takes_all = has_free_slot && self.drain_scope == DrainScope::All;
        let urgent = (has_free_slot && !takes_all)
            .then_some(URGENT_DOWNLOAD_PRIORITY..JobKind::Parse.priority());
        let next_kind = if takes_all { JobKind::Parse } else { JobKind::Download };
        urgent.into_iter().chain(iter::once(BACKGROUND_PRIORITY..next_kind.priority()))
    }

    /// Claims jobs within `get_priorities()` and passes them to `execute`, until the pool closes.
    fn run_claim_loop<R: IntoIterator<Item = Range<i64>>>(
        &self,
        get_priorities: impl Fn() -> R,
        execute: impl Fn(Lease),
    ) {
        let mut state = self.state.lock();
        let mut last_claim_at = Instant::now();
        while !state.is_closing && !self.worker.is_stopping.load(Ordering::Relaxed) {
            let ended_count_before = state.ended_lease_count;
            let outcome = MutexGuard::unlocked(&mut state, || {
                self.run_unless_outage(|| self.claim_next(get_priorities()))
            });
            match outcome {
                Some(ClaimOutcome::Claimed(lease)) => {
                    MutexGuard::unlocked(&mut state, || execute(lease));
                    last_claim_at = Instant::now();
                }
                Some(ClaimOutcome::QueueDrained) => state.is_closing = true,
                // A lease has ended or the pool has started to close while the lock was released, so waiting
                // would miss that notification.
                _ if state.ended_lease_count != ended_count_before || state.is_closing => {}
                _ => {
                    let is_slow =
                        !self.stops_when_idle && last_claim_at.elapsed() > SLOW_POLL_THRESHOLD;
                    let timeout = if is_slow { SLOW_POLL_INTERVAL } else { POLL_INTERVAL };
                    self.lease_ended.wait_for(&mut state, timeout);
                }
            }
        }
        state.is_closing = true;
        self.lease_ended.notify_all();
    }

    fn claim_next(
        &self,
        priority_ranges: impl IntoIterator<Item = Range<i64>>,
    ) -> Result<ClaimOutcome> {
        for priorities in priority_ranges {
            if let Some(lease) =
                self.worker.claim_job_in_priority_range(self.worker_id, &priorities)?
            {
                self.worker.active_leases.insert(lease.clone());
                return Ok(ClaimOutcome::Claimed(lease));
            }
        }
        let db = &self.worker.context.store.db;
        if self.stops_when_idle && !db.read(|tx| self.drain_scope.has_unfinished_jobs(tx))? {
            return Ok(ClaimOutcome::QueueDrained);
        }
        Ok(ClaimOutcome::NoneAvailable)
    }

    fn run_lease(&self, lease: Lease) {
        let worker = self.worker;
        let started_at = Instant::now();
        let is_recorded = self.run_unless_outage(|| worker.execute_isolated(&lease)).is_some();
        if !is_recorded {
            // The job is not at fault. Release it as soon as the outage ends, so that no worker has
            // to wait for the lease to expire.
            while self.run_unless_outage(|| worker.release_lease(&lease)).is_none()
                && !self.state.lock().is_closing
            {}
        }
        worker.active_leases.remove(&lease);
        let mut state = self.state.lock();
        state.ended_lease_count += 1;
        if is_recorded {
            worker.metrics.record_attempt(&lease, started_at.elapsed());
            state.outage = None;
            *state.completed_weights.entry(lease.kind).or_default() += lease.weight;
        }
        self.lease_ended.notify_all();
    }

    /// Returns the value of `operation`, or `None` if it fails. A failure during an outage sleeps for
    /// [`OUTAGE_RETRY_DELAY`]; any other failure closes the pool.
    fn run_unless_outage<T>(&self, operation: impl FnOnce() -> Result<T>) -> Option<T> {
        let attempted_at = Instant::now();
        let error = match operation() {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        let mut state = self.state.lock();
        let now = Instant::now();
        // `outage` is cleared only when a job ends. If its last warning is old, it has ended while the pool
        // was idle, and this failure starts a new one.
        let ongoing =
            state.outage.filter(|outage| now - outage.last_warning_at < OUTAGE_TIMEOUT / 2);
        let started_at = ongoing.map_or(now, |outage| outage.started_at);
        let has_timed_out = self.stops_when_idle && now - started_at > OUTAGE_TIMEOUT;
        if has_timed_out || !self.worker.context.store.was_down_since(attempted_at) {
            state.fatal_error.get_or_insert(error);
            state.is_closing = true;
            return None;
        }
        if ongoing.is_none_or(|outage| now - outage.last_warning_at > OUTAGE_WARNING_INTERVAL) {
            tracing::warn!(cause = format!("{error:#}"), "a service is down, so work waits");
            state.outage = Some(Outage { started_at, last_warning_at: now });
        }
        drop(state);
        std::thread::sleep(OUTAGE_RETRY_DELAY);
        None
    }

    /// Runs `task` after each `interval` until the pool has closed.
    fn repeat_task(&self, interval: Duration, mut task: impl FnMut()) {
        let mut state = self.state.lock();
        while !state.is_closed && self.pool_closed.wait_for(&mut state, interval).timed_out() {
            MutexGuard::unlocked(&mut state, &mut task);
        }
    }

    fn reclaim_expired_leases(&self) {
        self.run_unless_outage(|| self.worker.reclaim_expired_leases(self.worker_id));
    }

    /// Renews the registration and the active leases. Errors are ignored: the next heartbeat may
    /// still be in time, and a lost lease only repeats work.
    fn send_heartbeat(&self, registration: &mut WorkerRegistration) {
        let Worker { context, policy, active_leases, .. } = self.worker;
        let db = &context.store.db;
        if let Ok(worker_count) = db.send_heartbeat(registration, policy.lease_duration) {
            self.worker_count.store(worker_count, Ordering::Relaxed);
        }
        let job_ids = active_leases.list_job_ids();
        if !job_ids.is_empty() {
            drop(
                db.write(|tx| queue::renew_leases(tx, self.worker_id, &job_ids, tx.now()?, policy)),
            );
        }
    }

    /// Calls `poll_source_updates`, and warns of its error unless an outage has caused it.
    fn run_update_poll(&self, poll_source_updates: &dyn Fn() -> Result<()>) {
        let context = &self.worker.context;
        let started_at = Instant::now();
        if let Err(error) = poll_source_updates()
            && !context.store.was_down_since(started_at)
        {
            context.progress.print_message(&format!("warning: watching failed: {error:#}"));
        }
    }

    fn report_progress(&self) {
        let context = &self.worker.context;
        let completed_weights = self.state.lock().completed_weights.clone();
        // The job threads report a database error.
        let Ok(job_counts) = context.store.db.read(queue::count_jobs) else { return };
        for kind in JobKind::ALL {
            let Some(stage) = kind.progress_stage() else { continue };
            let completed = completed_weights.get(kind.name()).copied().unwrap_or(0);
            let remaining: u64 = job_counts
                .iter()
                .filter(|count| count.kind == kind.name() && count.state != JobState::Dead)
                .map(|count| count.weight)
                .sum();
            if completed + remaining > 0 {
                context.progress.update(stage, completed, completed + remaining);
            }
        }
    }
}
