//! Tracks a worker's active leases, and returns to the queue those that no worker will finish.

use std::time::Instant;

use anyhow::Result;
use parking_lot::Mutex;
use tochi_model::{JobId, WorkerId};
use tochi_store::queue::{self, Lease, Retry};

use super::Worker;
use crate::job::{self, Job, JobKind};

/// The leases that a worker's threads are executing.
#[derive(Default)]
pub(super) struct ActiveLeases(Mutex<Vec<Lease>>);

impl ActiveLeases {
    pub fn insert(&self, lease: Lease) {
        self.0.lock().push(lease);
    }

    pub fn remove(&self, lease: &Lease) {
        let mut leases = self.0.lock();
        if let Some(index) = leases.iter().position(|active| active.job_ids() == lease.job_ids()) {
            leases.swap_remove(index);
        }
    }

    pub fn list_job_ids(&self) -> Vec<JobId> {
        self.0.lock().iter().flat_map(Lease::job_ids).copied().collect()
    }

    pub fn count_leases(&self, kind: JobKind) -> usize {
        self.0.lock().iter().filter(|lease| lease.kind == kind.name()).count()
    }

    /// Returns whether any job of `lease` is being executed.
    fn overlaps(&self, lease: &Lease) -> bool {
        self.list_job_ids().iter().any(|id| lease.job_ids().contains(id))
    }
}

impl Worker<'_> {
    /// Returns all active jobs to the queue at once. This worker can no longer save their results.
    pub fn release_all_leases(&self) -> Result<()> {
        let leases = self.active_leases.0.lock().clone();
        leases.iter().try_for_each(|lease| self.release_lease(lease))
    }

    /// Returns the jobs of `lease` to the queue without counting a failure.
    pub(super) fn release_lease(&self, lease: &Lease) -> Result<()> {
        self.context.store.db.write(|tx| queue::release_lease(tx, lease))
    }

    /// Fails the leases that have expired or whose worker has died, so that they are retried.
    /// `worker_id` is the ID of this worker.
    pub fn reclaim_expired_leases(&self, worker_id: WorkerId) -> Result<()> {
        let db = &self.context.store.db;
        let (expiry_by_holder, now) =
            db.read(|tx| Ok((queue::list_lease_holders(tx)?, tx.now()?)))?;
        // No worker could renew its leases during an outage, so all get a grace period after one.
        let grace_start = Instant::now().checked_sub(self.policy.grace_period);
        if expiry_by_holder.is_empty() || grace_start.is_some_and(|start| db.was_down_since(start))
        {
            return Ok(());
        }
        let other_holders: Vec<_> =
            expiry_by_holder.keys().copied().filter(|&holder| holder != worker_id).collect();
        let absent_holders = db.find_absent_workers(&other_holders)?;
        for (holder, expires_at) in expiry_by_holder {
            let is_absent = absent_holders.contains(&holder);
            if is_absent || expires_at < now {
                self.reclaim_leases_of_holder(holder, is_absent, worker_id)?;
            }
        }
        Ok(())
    }

    fn reclaim_leases_of_holder(
        &self,
        holder: WorkerId,
        is_absent: bool,
        worker_id: WorkerId,
    ) -> Result<()> {
        let db = &self.context.store.db;
        let grace_period = self.policy.grace_period;
        let failures = db.write(|tx| {
            let mut expired_before = tx.now()?;
            // With SQLite a worker is absent only if its process has ended. With PostgreSQL its
            // connection also ends when the server restarts, so it gets time to reconnect.
            if is_absent && (db.is_embedded() || grace_period.is_zero()) {
                expired_before = i64::MAX;
            } else if is_absent {
                let deadline = expired_before + grace_period.as_micros() as i64;
                queue::shorten_leases(tx, holder, deadline)?;
            }
            let mut failures = Vec::new();
            for lease in
                queue::list_expired_leases(tx, holder, expired_before, job::get_batch_size)?
            {
                // This worker can hold a lease that it is not executing, if the response to a claim was
                // lost. It reclaims such a lease, but never one that it is still executing.
                if holder == worker_id && self.active_leases.overlaps(&lease) {
                    continue;
                }
                let cause = describe_crash(&lease);
                let dead_letter_count =
                    self.save_failure(tx, &lease, &cause, Retry::Immediately)?;
                failures.push((lease, cause, dead_letter_count));
            }
            Ok(failures)
        })?;
        for (lease, cause, dead_letter_count) in failures {
            self.metrics.record_failure(&lease, &cause, dead_letter_count);
        }
        Ok(())
    }
}

/// Returns the failure cause for a job whose process has died.
pub(super) fn describe_crash(lease: &Lease) -> String {
    const CAUSE: &str = "tochi was stopped while working on it, perhaps for lack of memory";
    match lease.bodies.first().map(|body| Job::from_json(body)) {
        Some(Ok(Job::Parse(job))) => format!("{}: {CAUSE}", job.location),
        _ => CAUSE.to_owned(),
    }
}
