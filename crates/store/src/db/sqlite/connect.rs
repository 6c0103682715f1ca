//! Opens connections to the embedded database. Readers work even on a full or read-only disk.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, ensure};
use rusqlite::{Connection, ErrorCode, OpenFlags, ffi};
use url::Url;

use crate::Tx;

/// This is long, since another process may be saving a whole region in one transaction.
const BUSY_TIMEOUT: Duration = Duration::from_mins(15);
const STATEMENT_CACHE_CAPACITY: usize = 128;

/// A read-only connection.
pub struct Reader {
    connection: Connection,
    /// The modification time of the file, if it was opened as immutable. SQLite then takes no lock
    /// on it, so this reader has to detect changes itself.
    immutable_since: Option<SystemTime>,
}

/// Opens a connection with the busy timeout, the statement cache, and the virtual table `rarray`,
/// which binds list parameters.
pub fn connect(path: impl AsRef<Path>, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(STATEMENT_CACHE_CAPACITY);
    rusqlite::vtab::array::load_module(&connection)?;
    Ok(connection)
}

/// Opens a connection that cannot write. It reads the file header at once, so that a failure to set
/// up the write-ahead log is reported here and not by the first query.
fn connect_read_only(path: impl AsRef<Path>, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let connection = connect(path, flags)?;
    connection.execute_batch("PRAGMA query_only = ON; PRAGMA temp_store = MEMORY;")?;
    connection.query_row("PRAGMA schema_version", [], |_| Ok(()))?;
    Ok(connection)
}

/// Returns whether the write-ahead log of the database at `path` exists and is not empty.
fn has_log_entries(path: &Path) -> bool {
    path.with_extension("sqlite-wal").metadata().is_ok_and(|log| log.len() > 0)
}

fn get_modified_time(path: &Path) -> Result<SystemTime> {
    Ok(path.metadata()?.modified()?)
}

fn is_disk_full(error: ffi::Error) -> bool {
    error.code == ErrorCode::DiskFull || error.extended_code.get() == ffi::SQLITE_IOERR_SHMSIZE
}

fn is_unwritable(error: &rusqlite::Error) -> bool {
    error.sqlite_error().is_some_and(|&error| {
        is_disk_full(error) || matches!(error.code, ErrorCode::ReadOnly | ErrorCode::CannotOpen)
    })
}

impl Reader {
    /// A reader normally writes the index of the write-ahead log to a file. Where it cannot, it keeps
    /// that index in memory or, if the log is empty, reads the database file alone.
    pub fn open(path: &Path) -> Result<Self> {
        match connect_read_only(path, OpenFlags::SQLITE_OPEN_READ_WRITE) {
            Err(error) if is_unwritable(&error) => {}
            connection => return Ok(Self { connection: connection?, immutable_since: None }),
        }
        let modified_time = get_modified_time(path)?;
        let is_immutable = !has_log_entries(path);
        let mut uri = Url::from_file_path(std::path::absolute(path)?)
            .map_err(|()| anyhow!("{} cannot be written as a file URI", path.display()))?;
        uri.set_query(Some(if is_immutable { "immutable=1" } else { "readonly_shm=1" }));
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        Ok(Self {
            connection: connect_read_only(uri.as_str(), flags)?,
            immutable_since: is_immutable.then_some(modified_time),
        })
    }

    /// Returns whether the next transaction would see every commit.
    pub fn is_current(&self, path: &Path) -> bool {
        self.immutable_since.is_none() || (!has_log_entries(path) && self.is_file_unchanged(path))
    }

    /// Runs `work` on one snapshot, and fails if a file that was opened as immutable has changed.
    pub fn read<T>(&mut self, path: &Path, work: impl FnOnce(&dyn Tx) -> Result<T>) -> Result<T> {
        let result = work(&*self.connection.transaction()?);
        ensure!(
            self.is_file_unchanged(path),
            "{} was modified while it was being read without a lock; try again",
            path.display()
        );
        result
    }

    fn is_file_unchanged(&self, path: &Path) -> bool {
        self.immutable_since.is_none_or(|since| get_modified_time(path).ok() == Some(since))
    }
}

/// Adds the cause and the remedy to an error that SQLite reports for a full disk or a damaged file.
pub fn explain_error(path: &Path, error: anyhow::Error) -> anyhow::Error {
    let Some(code) = error.downcast_ref().and_then(rusqlite::Error::sqlite_error) else {
        return error;
    };
    let path = path.display();
    if is_disk_full(*code) {
        error.context(format!(
            "the disk that holds {path} is full; free some space, or move the data with `tochi db copy --to DIRECTORY`"
        ))
    } else if matches!(code.code, ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) {
        error.context(format!(
            "{path} is damaged; restore a backup into a new directory with `tochi db copy --from BACKUP --data DIRECTORY`"
        ))
    } else {
        error
    }
}
