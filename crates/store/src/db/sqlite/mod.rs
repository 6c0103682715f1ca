//! The embedded SQLite engine: one connection for writing, and one for each concurrent reader.

mod connect;
mod connection;

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::{Mutex, MutexGuard};
use rusqlite::{Connection, OpenFlags, TransactionBehavior};
use tochi_model::WorkerId;

use self::connect::{Reader, connect, explain_error};
use super::{Durability, LockMode};
use crate::tx::Tx;

const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(100);

/// Sets pages of 16 KiB and a page cache of 64 MiB (a negative `cache_size` is in KiB). SQLite
/// checkpoints automatically once the write-ahead log has 4096 pages.
const WRITER_SETTINGS: &str = "
    PRAGMA page_size = 16384;
    PRAGMA journal_mode = WAL;
    PRAGMA foreign_keys = ON;
    PRAGMA cache_size = -65536;
    PRAGMA temp_store = MEMORY;
    PRAGMA wal_autocheckpoint = 4096;";

/// The connections to one database file.
pub struct Sqlite {
    path: PathBuf,
    // Declared before the writer, so that the writer closes last and checkpoints the write-ahead log.
    idle_readers: Mutex<Vec<Reader>>,
    /// `None` if the database is open for reading only.
    writer: Option<Writer>,
}

struct Writer {
    /// A connection that only runs checkpoints, and the time of its last one.
    checkpointer: Mutex<(Connection, Instant)>,
    connection: Mutex<Connection>,
}

/// A locked file that shows that a worker is alive. The system unlocks it if the process dies.
pub struct WorkerLockFile {
    path: PathBuf,
    _locked_file: File,
}

impl Drop for WorkerLockFile {
    fn drop(&mut self) {
        drop(fs::remove_file(&self.path));
    }
}

impl Sqlite {
    /// Opens the file at `path` for reading and writing, and creates it if it is missing.
    pub fn create(path: &Path) -> Result<Self> {
        // Enabling the write-ahead log ignores the busy timeout, so a lock file serializes it.
        let lock_file = File::create(path.with_extension("lock"))?;
        lock_file.lock()?;
        let writer =
            connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?;
        writer.execute_batch(WRITER_SETTINGS).map_err(|error| explain_error(path, error.into()))?;

        let checkpoint_connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let checkpointer = Mutex::new((checkpoint_connection, Instant::now()));
        Ok(Self {
            path: path.to_owned(),
            idle_readers: Mutex::default(),
            writer: Some(Writer { checkpointer, connection: Mutex::new(writer) }),
        })
    }

    /// Returns a handle that cannot write. The first read opens the file.
    pub fn open_read_only(path: &Path) -> Self {
        Self { path: path.to_owned(), idle_readers: Mutex::default(), writer: None }
    }

    /// Runs `work` on one snapshot.
    pub fn read<T>(&self, work: impl FnOnce(&dyn Tx) -> Result<T>) -> Result<T> {
        let idle_reader =
            self.idle_readers.lock().pop().filter(|reader| reader.is_current(&self.path));
        let read = || {
            let mut reader = idle_reader.map_or_else(|| Reader::open(&self.path), Ok)?;
            let result = reader.read(&self.path, work);
            self.idle_readers.lock().push(reader);
            result
        };
        read().map_err(|error| explain_error(&self.path, error))
    }

    /// Waits for the writer connection, runs `work` on it and commits.
    pub fn write<T>(
        &self,
        durability: Durability,
        work: impl FnOnce(&dyn Tx) -> Result<T>,
    ) -> Result<T> {
        let writer = self.writer.as_ref().context("the database is open for reading only")?;
        let value = writer
            .run_transaction(durability, work)
            .map_err(|error| explain_error(&self.path, error))?;
        writer.checkpoint_if_due();
        Ok(value)
    }

    /// Waits for a lock on the database's directory, which can be taken on a read-only disk too.
    pub fn lock_directory(&self, mode: LockMode) -> Result<File> {
        let path = std::path::absolute(&self.path)?.with_file_name("");
        let lock = || {
            let directory = File::open(&path)?;
            match mode {
                LockMode::Shared => directory.lock_shared(),
                LockMode::Exclusive => directory.lock(),
            }
            .map(|()| directory)
        };
        lock().with_context(|| format!("{} cannot be locked", path.display()))
    }

    /// Creates and locks the lock file of a worker.
    pub fn register_worker(&self, worker_id: WorkerId) -> Result<WorkerLockFile> {
        let path = self.get_worker_lock_path(worker_id);
        let file = File::create(&path).with_context(|| path.display().to_string())?;
        file.lock()?;
        Ok(WorkerLockFile { path, _locked_file: file })
    }

    /// Returns those of `worker_ids` whose lock file is missing or unlocked.
    pub fn find_absent_workers(&self, worker_ids: &[WorkerId]) -> Result<Vec<WorkerId>> {
        let mut absent_ids = Vec::new();
        for &worker_id in worker_ids {
            if !self.is_worker_alive(worker_id)? {
                absent_ids.push(worker_id);
            }
        }
        Ok(absent_ids)
    }

    /// Returns whether the worker holds its lock. The lock file of a dead worker is removed.
    fn is_worker_alive(&self, worker_id: WorkerId) -> Result<bool> {
        let path = self.get_worker_lock_path(worker_id);
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            result => result?,
        };
        match file.try_lock_shared() {
            Err(TryLockError::WouldBlock) => return Ok(true),
            result => result?,
        }
        // This fails if another process has just removed the file.
        drop(fs::remove_file(path));
        Ok(false)
    }

    fn get_worker_lock_path(&self, worker_id: WorkerId) -> PathBuf {
        self.path.with_file_name(format!("worker-{worker_id}.lock"))
    }
}

impl Writer {
    fn run_transaction<T>(
        &self,
        durability: Durability,
        work: impl FnOnce(&dyn Tx) -> Result<T>,
    ) -> Result<T> {
        let mut connection = self.connection.lock();
        connection.execute_batch(match durability {
            Durability::Immediate => "PRAGMA synchronous = FULL",
            Durability::Deferred => "PRAGMA synchronous = NORMAL",
        })?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let value = work(&*transaction)?;
        transaction.commit()?;
        // A fair unlock keeps busy threads from starving the thread that renews leases.
        MutexGuard::unlock_fair(connection);
        Ok(value)
    }

    /// Copies the write-ahead log into the database file, outside the writer's lock. The automatic
    /// checkpoint, which bounds the log's size and blocks the writer, then has little left to sync.
    fn checkpoint_if_due(&self) {
        if let Some((connection, last_checkpoint)) = self.checkpointer.try_lock().as_deref_mut()
            && last_checkpoint.elapsed() > CHECKPOINT_INTERVAL
        {
            // A failure does not affect the commit, and the next checkpoint repeats the work.
            drop(connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)"));
            *last_checkpoint = Instant::now();
        }
    }
}
