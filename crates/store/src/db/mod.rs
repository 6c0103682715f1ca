//! The database: transactions on either engine, and the tables that this crate owns.

pub(crate) mod copy;
pub(crate) mod migrate;
pub(crate) mod postgres;
pub mod queue;
pub mod rate_limit;
pub(crate) mod request_counts;
pub(crate) mod settings;
mod sqlite;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use tochi_model::WorkerId;

use self::postgres::{HeartbeatConnection, Postgres};
use self::sqlite::{Sqlite, WorkerLockFile};
use crate::lock_name::LockName;
use crate::random::generate_random_u64;
use crate::tx::Tx;

/// A handle to an embedded SQLite database or a PostgreSQL database, which threads can share.
pub struct Database(Engine);

enum Engine {
    Sqlite(Box<Sqlite>),
    Postgres(Box<Postgres>),
}

/// When a commit is synced to disk. PostgreSQL always syncs immediately.
#[derive(Clone, Copy)]
pub enum Durability {
    /// Before the commit is visible, so that no asset ID or cursor is issued twice after a power cut.
    Immediate,
    /// With the next immediate commit. Use it where a lost commit is harmless, such as the result of
    /// a job, which is then still in the queue and runs again.
    Deferred,
}

/// Shows other processes that a worker is alive. It ends when the process ends for any reason, so
/// the leases of a killed worker can be reclaimed before they expire.
pub struct WorkerRegistration {
    pub worker_id: WorkerId,
    liveness_lock: LivenessLock,
}

/// A lock that the operating system or the database server releases when its process dies.
enum LivenessLock {
    File(#[expect(dead_code, reason = "held until dropped")] WorkerLockFile),
    Session(Box<HeartbeatConnection>),
}

/// Whether other processes may hold a lock at the same time.
#[derive(Clone, Copy)]
pub enum LockMode {
    Shared,
    Exclusive,
}

/// A lock that spans transactions. It is released when it is dropped or its process ends.
pub enum DeletionLock {
    Directory(std::fs::File),
    Session(Box<::postgres::Client>),
}

impl Database {
    /// Opens the SQLite file at `path`. If `is_writable`, a missing file is created.
    pub(crate) fn open_sqlite(path: &Path, is_writable: bool) -> Result<Self> {
        let engine = if is_writable { Sqlite::create(path)? } else { Sqlite::open_read_only(path) };
        Ok(Self(Engine::Sqlite(Box::new(engine))))
    }

    /// Validates `url`. The first transaction opens the first connection.
    pub(crate) fn open_postgres(url: &str) -> Result<Self> {
        Ok(Self(Engine::Postgres(Box::new(Postgres::new(url)?))))
    }

    /// Returns whether the engine is SQLite.
    pub fn is_embedded(&self) -> bool {
        matches!(self.0, Engine::Sqlite(_))
    }

    /// Runs `work` in a read-only transaction, on one snapshot of the database.
    pub fn read<T>(&self, work: impl FnOnce(&dyn Tx) -> Result<T>) -> Result<T> {
        match &self.0 {
            Engine::Sqlite(engine) => engine.read(work),
            Engine::Postgres(engine) => engine.read(work),
        }
    }

    /// Runs `work` in a transaction, which commits unless `work` fails. Each statement sees what
    /// others have committed before it. After a unique violation or a deadlock on PostgreSQL,
    /// `work` runs again.
    pub fn write<T>(&self, work: impl FnMut(&dyn Tx) -> Result<T>) -> Result<T> {
        self.write_with_durability(Durability::Immediate, work)
    }

    /// Like [`Database::write`], but the commit has the given `durability`.
    pub fn write_with_durability<T>(
        &self,
        durability: Durability,
        work: impl FnMut(&dyn Tx) -> Result<T>,
    ) -> Result<T> {
        match &self.0 {
            Engine::Sqlite(engine) => engine.write(durability, work),
            Engine::Postgres(engine) => engine.write(work),
        }
    }

    /// Waits for the lock that guards the deletion of objects. A copy takes it shared, and pruning
    /// takes it exclusive. It blocks no transaction.
    pub fn lock_deletion(&self, mode: LockMode) -> Result<DeletionLock> {
        Ok(match &self.0 {
            Engine::Sqlite(engine) => DeletionLock::Directory(engine.lock_directory(mode)?),
            Engine::Postgres(engine) => {
                DeletionLock::Session(engine.lock_session(LockName::ObjectDeletion, mode)?.into())
            }
        })
    }

    /// Reclaims the space of finished jobs now, without waiting for PostgreSQL's autovacuum.
    pub fn vacuum_jobs(&self) -> Result<()> {
        match &self.0 {
            Engine::Sqlite(_) => Ok(()),
            Engine::Postgres(engine) => engine.vacuum_jobs(),
        }
    }

    /// Registers a worker under a new random ID, until the registration is dropped.
    pub fn register_worker(&self) -> Result<WorkerRegistration> {
        // The shift clears the sign bit, so that the ID is not negative.
        let worker_id = WorkerId((generate_random_u64()? >> 1) as i64);
        let liveness_lock = match &self.0 {
            Engine::Sqlite(engine) => LivenessLock::File(engine.register_worker(worker_id)?),
            Engine::Postgres(engine) => {
                LivenessLock::Session(Box::new(engine.register_worker(worker_id)?))
            }
        };
        Ok(WorkerRegistration { worker_id, liveness_lock })
    }

    /// Returns those of `worker_ids` that are no longer registered.
    pub fn find_absent_workers(&self, worker_ids: &[WorkerId]) -> Result<Vec<WorkerId>> {
        match &self.0 {
            Engine::Sqlite(engine) => engine.find_absent_workers(worker_ids),
            Engine::Postgres(engine) => engine.find_absent_workers(worker_ids),
        }
    }

    /// Keeps `registration` alive, reconnecting if necessary, and disconnects the workers that have
    /// sent no heartbeat for `timeout`. Returns the number of registered workers, or 1 on SQLite,
    /// where all workers share one machine.
    pub fn send_heartbeat(
        &self,
        registration: &mut WorkerRegistration,
        timeout: Duration,
    ) -> Result<usize> {
        match (&self.0, &mut registration.liveness_lock) {
            (Engine::Postgres(engine), LivenessLock::Session(connection)) => {
                engine.send_heartbeat(connection, registration.worker_id, timeout)
            }
            _ => Ok(1),
        }
    }

    /// Returns whether PostgreSQL was found to be unreachable at or after `start`.
    pub fn was_down_since(&self, start: Instant) -> bool {
        matches!(&self.0, Engine::Postgres(engine) if engine.outages.was_down_since(start))
    }
}
