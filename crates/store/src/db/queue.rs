//! The job queue. It is the table `jobs`, so one transaction can save a job's result, complete the
//! job and enqueue its follow-up jobs.
//!
//! A job is pending, leased or dead, and a completed job is deleted. Times are microseconds since
//! the Unix epoch, and callers pass them in.
//!
//! Appending `|| ''` to a column is a planner hint. It hides that column's index, so that the
//! statement uses the more selective index of its other conditions.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};
use tochi_model::{JobId, WorkerId};

use crate::lock_name::LockName;
use crate::row::{FromRow, to_raw_ids};
use crate::tx::{Param, Tx};
use crate::{define_row, params, text_column};

/// A job with this many failures is leased alone, so that it cannot make other jobs fail.
const MIN_FAILURES_FOR_ISOLATION: i64 = 2;

/// Each retry delay is this many times as long as the previous one.
const BACKOFF_FACTOR: i64 = 3;
/// The retry delay stops growing after this many failures.
const MAX_BACKOFF_STEPS: i64 = 10;
/// A lease is renewed once its age exceeds its duration divided by this.
const MAX_RENEWALS_PER_LEASE: i64 = 6;

/// Matches the jobs `?1` if they are still leased for the attempt `?2`.
const STILL_LEASED: &str = "id = ANY(?1) AND attempt = ?2 AND state || '' = 'leased'";

/// The state of a job that has not completed.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Display,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum JobState {
    /// The job can be claimed once it is due.
    Pending,
    /// A worker is running the job.
    Leased,
    /// The job is a dead letter: it has failed, and only an operator can requeue it.
    Dead,
}

text_column!(JobState);

/// The timing of leases and retries.
#[derive(Debug, Clone, Copy)]
pub struct QueuePolicy {
    /// How long a lease lasts unless it is renewed.
    pub lease_duration: Duration,
    /// How long a worker that has lost its connection has to reconnect before its leases expire.
    pub grace_period: Duration,
    /// The delay after a job's first failure. Each later delay is three times as long.
    pub initial_backoff: Duration,
    /// The number of failures at which a job becomes a dead letter.
    pub max_failures: i64,
}

impl Default for QueuePolicy {
    fn default() -> Self {
        Self {
            lease_duration: Duration::from_mins(1),
            grace_period: Duration::from_secs(3),
            initial_backoff: Duration::from_millis(500),
            max_failures: 5,
        }
    }
}

impl QueuePolicy {
    /// Returns the state and the due time of a job whose `failure_count`-th failure happened at `now`.
    fn schedule_after_failure(
        &self,
        failure_count: i64,
        retry: Retry,
        now: i64,
    ) -> (JobState, i64) {
        if retry == Retry::Never || failure_count >= self.max_failures {
            return (JobState::Dead, now);
        }
        if retry == Retry::Immediately {
            return (JobState::Pending, now);
        }
        let factor = BACKOFF_FACTOR.pow(failure_count.min(MAX_BACKOFF_STEPS) as u32 - 1);
        (JobState::Pending, now + self.initial_backoff.as_micros() as i64 * factor)
    }
}

/// A job to enqueue.
pub struct NewJob {
    /// The name of the job type. The queue batches and counts jobs by it, and does not interpret it.
    pub kind: &'static str,
    /// The deduplication key. A job is ignored while one of the same kind and key is in the table.
    pub key: String,
    /// Names a group of jobs whose completion [`is_barrier_clear`] detects.
    pub barrier: Option<String>,
    /// Of the jobs that share this key, only one is leased at a time, in queue order. Its column is `lane`.
    pub concurrency_key: Option<String>,
    /// Jobs with a higher priority are claimed first.
    pub priority: i64,
    /// The amount of work, for progress reports.
    pub weight: u64,
    /// The serialized arguments, which the queue does not interpret.
    pub body: String,
}

/// A worker's exclusive right to complete a batch of jobs of one kind. It ends when the jobs
/// complete, fail, or are released or reclaimed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Lease {
    #[serde(rename = "ids")]
    job_ids: Vec<JobId>,
    /// The fencing token. Each claim increments a job's attempt, which invalidates earlier leases.
    attempt: i64,
    /// How often the first job has failed.
    #[serde(rename = "failures")]
    pub failure_count: i64,
    pub kind: String,
    /// The total weight of the jobs.
    pub weight: u64,
    /// The body of each job, in the order of [`Lease::job_ids`].
    pub bodies: Vec<String>,
}

/// The lease has ended, so its holder must not save a result.
#[derive(Debug, thiserror::Error)]
#[error("the job's lease has expired or passed to another worker")]
pub struct LeaseLost;

/// Whether and when a failed job is retried.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    Immediately,
    AfterBackoff,
    Never,
}

define_row! {
    /// The totals of the jobs that have one kind and state.
    pub struct JobCount {
        pub kind: String = "kind",
        pub state: JobState = "state",
        pub job_count: u64 = "COUNT(*)",
        pub weight: u64 = "CAST(SUM(weight) AS BIGINT)",
        pub oldest_queued_at: i64 = "MIN(queued_at)",
    }

    /// One job in the queue.
    pub struct JobRow {
        pub id: JobId = "id",
        pub kind: String = "kind",
        pub key: String = "key",
        pub state: JobState = "state",
        pub failure_count: i64 = "failures",
        /// When a pending job can be claimed, a lease expires, or a dead letter last failed.
        pub due_at: i64 = "due_at",
        /// The error message of the last failure.
        pub cause: Option<String> = "cause",
        pub body: String = "body",
    }

    struct ClaimableJob {
        id: JobId = "id",
        kind: String = "kind",
        priority: i64 = "priority",
        weight: i64 = "weight",
        attempt: i64 = "attempt",
        failure_count: i64 = "failures",
    }

    struct LeasedJob {
        id: JobId = "id",
        attempt: i64 = "attempt",
        kind: String = "kind",
        weight: u64 = "weight",
        body: String = "body",
        failure_count: i64 = "failures",
    }

    struct FailedJob {
        id: JobId = "id",
        failure_count: i64 = "failures",
        body: String = "body",
    }

    struct LeaseHolder {
        worker_id: WorkerId = "worker",
        first_expiry: i64 = "MIN(due_at)",
    }
}

impl Lease {
    /// Returns the IDs of the leased jobs.
    pub fn job_ids(&self) -> &[JobId] {
        &self.job_ids
    }

    fn add_job(&mut self, job: LeasedJob) {
        if self.job_ids.is_empty() {
            self.attempt = job.attempt;
            self.kind = job.kind;
            self.failure_count = job.failure_count;
        }
        self.job_ids.push(job.id);
        self.weight += job.weight;
        self.bodies.push(job.body);
    }

    /// Fails with [`LeaseLost`] unless a statement filtered by [`STILL_LEASED`] changed every job.
    fn check_still_held(&self, changed_row_count: usize) -> Result<()> {
        ensure!(changed_row_count == self.job_ids.len(), LeaseLost);
        Ok(())
    }
}

/// Adds `jobs` as pending, except those whose kind and key are in the queue already.
pub fn enqueue_jobs(tx: &dyn Tx, jobs: &[NewJob]) -> Result<()> {
    let now = tx.now()?;
    let rows = jobs.iter().map(|job| {
        params![
            job.kind,
            &job.key,
            job.barrier.as_ref(),
            job.concurrency_key.as_ref(),
            job.priority,
            job.weight as i64,
            &job.body,
            now
        ]
    });
    let target = "jobs (kind, key, barrier, lane, priority, weight, body, queued_at)";
    tx.insert(target, "ON CONFLICT DO NOTHING", rows)
}

/// Leases the first due job whose priority is in `priorities`, or returns `None` if there is none.
/// More jobs of the same kind, priority and attempt join the lease, up to `batch_size(kind)` in all,
/// divided by the weight of the first.
pub fn claim_jobs(
    tx: &dyn Tx,
    worker_id: WorkerId,
    priorities: &Range<i64>,
    now: i64,
    policy: &QueuePolicy,
    batch_size: impl Fn(&str) -> i64,
) -> Result<Option<Lease>> {
    // A job with a concurrency key must be the first due job of that key. Otherwise `SKIP LOCKED` would
    // pass over the first while another worker is claiming it, and the second would overtake it.
    let first_job = tx.select_optional::<ClaimableJob>(
        "FROM jobs AS job
         WHERE state = 'pending' AND priority >= ?2 AND priority < ?3 AND due_at <= ?1
           AND (lane IS NULL OR (
             NOT EXISTS (SELECT 1 FROM jobs WHERE lane = job.lane AND state = 'leased')
             AND id = (SELECT id FROM jobs
                       WHERE state = 'pending' AND priority >= ?2 AND priority < ?3 AND due_at <= ?1
                         AND lane || '' = job.lane
                       ORDER BY priority DESC, id LIMIT 1)))
         ORDER BY priority DESC, id LIMIT 1 FOR UPDATE SKIP LOCKED",
        &params![now, priorities.start, priorities.end],
    )?;
    let Some(ClaimableJob { id, kind, priority, weight, attempt, failure_count }) = first_job
    else {
        return Ok(None);
    };
    let mut job_ids = vec![id];
    let max_job_count = batch_size(&kind) / weight.max(1);
    if max_job_count > 1 && failure_count < MIN_FAILURES_FOR_ISOLATION {
        job_ids.extend(tx.query_values::<JobId>(
            "SELECT id FROM jobs
             WHERE state = 'pending' AND priority = ?1 AND id > ?2 AND kind || '' = ?3
               AND attempt = ?4 AND due_at <= ?5
             ORDER BY priority DESC, id LIMIT ?6 FOR UPDATE SKIP LOCKED",
            &params![priority, id, &kind, attempt, now, max_job_count - 1],
        )?);
    }
    let sql = format!(
        "UPDATE jobs SET state = 'leased', attempt = attempt + 1, worker = ?2, due_at = ?3
         WHERE id = ANY(?1) RETURNING {}",
        LeasedJob::COLUMNS
    );
    let expires_at = now + policy.lease_duration.as_micros() as i64;
    let jobs = tx.query_rows::<LeasedJob>(
        &sql,
        &params![Param::Ints(&to_raw_ids(&job_ids)), worker_id, expires_at],
    )?;
    let mut lease = Lease::default();
    for job in jobs {
        lease.add_job(job);
    }
    Ok(Some(lease))
}

/// Extends the worker's leases on `job_ids` once a sixth of their duration has passed. Jobs that
/// another transaction has locked are being completed, and are skipped.
pub fn renew_leases(
    tx: &dyn Tx,
    worker_id: WorkerId,
    job_ids: &[JobId],
    now: i64,
    policy: &QueuePolicy,
) -> Result<()> {
    let lease_micros = policy.lease_duration.as_micros() as i64;
    let expires_at = now + lease_micros;
    let renewal_threshold = expires_at - lease_micros / MAX_RENEWALS_PER_LEASE;
    let aged_job_ids = tx.query_values::<JobId>(
        "SELECT id FROM jobs WHERE id = ANY(?1) AND state || '' = 'leased' AND worker = ?2 AND due_at < ?3
         FOR UPDATE SKIP LOCKED",
        &params![Param::Ints(&to_raw_ids(job_ids)), worker_id, renewal_threshold],
    )?;
    set_due_time(tx, &aged_job_ids, expires_at)
}

/// Makes all of the worker's leases expire no later than `deadline`, unless it renews them.
pub fn shorten_leases(tx: &dyn Tx, worker_id: WorkerId, deadline: i64) -> Result<()> {
    let job_ids = tx.query_values::<JobId>(
        "SELECT id FROM jobs WHERE state = 'leased' AND worker = ?1 AND due_at > ?2 FOR UPDATE SKIP LOCKED",
        &params![worker_id, deadline],
    )?;
    set_due_time(tx, &job_ids, deadline)
}

fn set_due_time(tx: &dyn Tx, job_ids: &[JobId], due_at: i64) -> Result<()> {
    let sql = "UPDATE jobs SET due_at = ?2 WHERE id = ANY(?1)";
    tx.execute(sql, &params![Param::Ints(&to_raw_ids(job_ids)), due_at]).map(drop)
}

/// Returns the workers that hold leases, each with the time at which its first lease expires.
pub fn list_lease_holders(tx: &dyn Tx) -> Result<BTreeMap<WorkerId, i64>> {
    let holders =
        tx.select_all::<LeaseHolder>("FROM jobs WHERE state = 'leased' GROUP BY worker", &[])?;
    Ok(holders.into_iter().map(|holder| (holder.worker_id, holder.first_expiry)).collect())
}

/// Locks and returns the worker's leases that expired before `now`, except those that are being
/// completed. Pass each to [`fail_lease`] in the same transaction.
pub fn list_expired_leases(
    tx: &dyn Tx,
    worker_id: WorkerId,
    now: i64,
    batch_size: impl Fn(&str) -> i64,
) -> Result<Vec<Lease>> {
    let jobs = tx.select_all::<LeasedJob>(
        "FROM jobs WHERE state = 'leased' AND worker = ?1 AND due_at < ?2 FOR UPDATE SKIP LOCKED",
        &params![worker_id, now],
    )?;
    let mut leases = BTreeMap::<_, Lease>::new();
    for job in jobs {
        // The table does not record which jobs shared a lease, so they are grouped as in a claim.
        let unbatched_job_id = (batch_size(&job.kind) == 1).then_some(job.id);
        leases.entry((job.attempt, job.kind.clone(), unbatched_job_id)).or_default().add_job(job);
    }
    Ok(leases.into_values().collect())
}

/// Deletes the jobs of `lease`, or fails with [`LeaseLost`]. Call it in the transaction that saves
/// their result, so that a lost lease rolls the result back.
pub fn complete_lease(tx: &dyn Tx, lease: &Lease) -> Result<()> {
    let sql = format!("DELETE FROM jobs WHERE {STILL_LEASED}");
    let job_ids = to_raw_ids(&lease.job_ids);
    lease.check_still_held(tx.execute(&sql, &params![Param::Ints(&job_ids), lease.attempt])?)
}

/// Makes the jobs of `lease` pending again if it is still held, and counts no failure.
pub fn release_lease(tx: &dyn Tx, lease: &Lease) -> Result<()> {
    let sql = format!(
        "UPDATE jobs SET state = 'pending', due_at = 0, worker = NULL WHERE {STILL_LEASED}"
    );
    tx.execute(&sql, &params![Param::Ints(&to_raw_ids(&lease.job_ids)), lease.attempt]).map(drop)
}

/// Makes every leased job pending again, and counts no failure.
pub(super) fn release_all_leases(tx: &dyn Tx) -> Result<()> {
    let sql = "UPDATE jobs SET state = 'pending', worker = NULL, due_at = 0 WHERE state = 'leased'";
    tx.execute(sql, &[]).map(drop)
}

/// Records a failure with the message `cause` for each job of `lease`, and schedules its retry.
/// Returns the bodies of the jobs that have become dead letters, or fails with [`LeaseLost`].
pub fn fail_lease(
    tx: &dyn Tx,
    lease: &Lease,
    cause: &str,
    retry: Retry,
    now: i64,
    policy: &QueuePolicy,
) -> Result<Vec<String>> {
    let sql = format!(
        "UPDATE jobs SET failures = failures + 1, cause = ?3 WHERE {STILL_LEASED} RETURNING {}",
        FailedJob::COLUMNS
    );
    let failed_jobs = tx.query_rows::<FailedJob>(
        &sql,
        &params![Param::Ints(&to_raw_ids(&lease.job_ids)), lease.attempt, cause],
    )?;
    lease.check_still_held(failed_jobs.len())?;

    let mut ids_by_schedule = BTreeMap::<_, Vec<JobId>>::new();
    let mut dead_letter_bodies = Vec::new();
    for job in failed_jobs {
        let (state, due_at) = policy.schedule_after_failure(job.failure_count, retry, now);
        ids_by_schedule.entry((state, due_at)).or_default().push(job.id);
        if state == JobState::Dead {
            dead_letter_bodies.push(job.body);
        }
    }
    for ((state, due_at), job_ids) in ids_by_schedule {
        let sql = "UPDATE jobs SET state = ?2, due_at = ?3, worker = NULL WHERE id = ANY(?1)";
        tx.execute(sql, &params![Param::Ints(&to_raw_ids(job_ids)), state, due_at])?;
    }
    Ok(dead_letter_bodies)
}

/// Returns whether every job of `barrier` has completed or is dead. Call it after completing one.
/// If the last jobs complete concurrently, exactly one of their transactions gets `true`.
pub fn is_barrier_clear(tx: &dyn Tx, barrier: &str) -> Result<bool> {
    // Without the lock, each transaction would see the other's job as incomplete.
    tx.lock(LockName::Barrier(barrier))?;
    Ok(!is_barrier_busy(tx, barrier)?)
}

/// Returns whether any job of `barrier` is pending or leased.
pub fn is_barrier_busy(tx: &dyn Tx, barrier: &str) -> Result<bool> {
    let sql = "SELECT 1 FROM jobs WHERE barrier = ?1 AND state <> 'dead' LIMIT 1";
    tx.has_rows(sql, &params![barrier])
}

/// Returns whether any job of at least `min_priority` is pending or leased.
pub fn has_active_jobs(tx: &dyn Tx, min_priority: i64) -> Result<bool> {
    let sql = "SELECT 1 FROM jobs WHERE state IN ('pending', 'leased') AND priority >= ?1 LIMIT 1";
    tx.has_rows(sql, &params![min_priority])
}

/// Counts the jobs of each kind and state.
pub fn count_jobs(tx: &dyn Tx) -> Result<Vec<JobCount>> {
    tx.select_all("FROM jobs GROUP BY kind, state ORDER BY kind, state", &[])
}

/// Returns the first `limit` jobs in `state`, in the order in which they would be claimed.
pub fn list_jobs(tx: &dyn Tx, state: JobState, limit: i64) -> Result<Vec<JobRow>> {
    let clauses = "FROM jobs WHERE state = ?1 ORDER BY priority DESC, id LIMIT ?2";
    tx.select_all(clauses, &params![state, limit])
}

/// Returns the bodies of the pending and leased jobs of `kind`, oldest first.
pub fn list_active_job_bodies(tx: &dyn Tx, kind: &str) -> Result<Vec<String>> {
    let sql = "SELECT body FROM jobs WHERE kind = ?1 AND state <> 'dead' ORDER BY id";
    tx.query_values(sql, &params![kind])
}

/// Makes the dead letters among `job_ids` pending again, with no failures counted.
pub fn requeue_dead_letters(tx: &dyn Tx, job_ids: &[JobId]) -> Result<()> {
    let sql = "UPDATE jobs SET state = 'pending', failures = 0, due_at = 0, queued_at = ?2
               WHERE id = ANY(?1) AND state = 'dead'";
    tx.execute(sql, &params![Param::Ints(&to_raw_ids(job_ids)), tx.now()?]).map(drop)
}

/// Deletes the dead letters among `job_ids`.
pub fn discard_dead_letters(tx: &dyn Tx, job_ids: &[JobId]) -> Result<()> {
    let sql = "DELETE FROM jobs WHERE id = ANY(?1) AND state = 'dead'";
    tx.execute(sql, &[Param::Ints(&to_raw_ids(job_ids))]).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1000;

    fn schedule_retry(failure_count: i64, retry: Retry) -> (JobState, i64) {
        QueuePolicy::default().schedule_after_failure(failure_count, retry, NOW)
    }

    #[test]
    fn the_backoff_triples_with_each_failure() {
        assert_eq!(schedule_retry(1, Retry::AfterBackoff), (JobState::Pending, NOW + 500_000));
        assert_eq!(schedule_retry(3, Retry::AfterBackoff), (JobState::Pending, NOW + 4_500_000));
        assert_eq!(schedule_retry(3, Retry::Immediately), (JobState::Pending, NOW));
    }

    #[test]
    fn a_job_is_dead_after_a_permanent_failure_or_too_many_failures() {
        assert_eq!(schedule_retry(1, Retry::Never), (JobState::Dead, NOW));
        assert_eq!(schedule_retry(5, Retry::Immediately), (JobState::Dead, NOW));
    }

    #[test]
    fn states_have_the_names_that_the_sql_uses() {
        let states = [JobState::Pending, JobState::Leased, JobState::Dead];
        assert_eq!(states.map(<&str>::from), ["pending", "leased", "dead"]);
    }
}
