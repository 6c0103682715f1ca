//! The PostgreSQL engine: a pool of connections, and transactions on them.

mod connect;
mod connection;
mod heartbeat;
pub mod roles;
mod tls;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use postgres::Client;
use postgres::error::SqlState;

use self::connect::Connector;
pub use self::connect::require_sslmode;
use self::connection::Connection;
pub use self::heartbeat::HeartbeatConnection;
use super::LockMode;
use crate::lock_name::LockName;
use crate::outage::OutageTracker;
use crate::tx::Tx;

/// How often a write transaction is retried after a unique violation or a deadlock.
const MAX_CONFLICT_RETRIES: u32 = 20;

/// Makes the planner use indexes, for which every query is written. During a first ingest the tables
/// grow faster than their statistics, and the planner would otherwise scan them whole.
const SESSION_SETTINGS: &str = "
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET enable_bitmapscan = off; SET enable_material = off; SET jit = off;
    SET max_parallel_workers_per_gather = 0; SET client_min_messages = warning";

/// A connection pool for one database.
///
/// The pool is a plain list, because `r2d2` cannot report outages promptly. It connects on a
/// background thread, retries until a checkout timeout, and then returns the cause only as text.
/// Here a failed connection attempt must fail its transaction at once and keep its
/// `postgres::Error`, by which jobs are retried and requests get status 503.
///
/// The pool has no size limit of its own. It grows to the peak number of concurrent transactions,
/// which the worker's thread count and the web server's scheduler bound.
pub struct Postgres {
    connector: Connector,
    pub outages: OutageTracker,
    idle_connections: Mutex<Vec<Connection>>,
}

impl Postgres {
    /// Validates `url`, and opens no connection yet.
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self {
            connector: Connector::new(url)?,
            outages: OutageTracker::default(),
            idle_connections: Mutex::default(),
        })
    }

    /// Runs `work` on one snapshot.
    pub fn read<T>(&self, work: impl FnOnce(&dyn Tx) -> Result<T>) -> Result<T> {
        self.run_transaction("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", work)
    }

    /// Runs `work` and commits, retrying after a conflict. Every commit is synchronous: workers
    /// survive a crash of the server, and must not continue from a lease or a row that it has lost.
    pub fn write<T>(&self, mut work: impl FnMut(&dyn Tx) -> Result<T>) -> Result<T> {
        let mut retry_count = 0;
        loop {
            match self.run_transaction("BEGIN ISOLATION LEVEL READ COMMITTED", &mut work) {
                Err(error) if retry_count < MAX_CONFLICT_RETRIES && is_conflict(&error) => {
                    retry_count += 1
                }
                result => return result,
            }
        }
    }

    fn run_transaction<T>(
        &self,
        begin_sql: &str,
        work: impl FnOnce(&dyn Tx) -> Result<T>,
    ) -> Result<T> {
        let mut connection =
            self.begin_transaction(begin_sql).inspect_err(|_| self.outages.record_outage())?;
        let work_result = work(&connection);
        let end_sql = if work_result.is_ok() { "COMMIT" } else { "ROLLBACK" };
        let end_result = connection.execute_script(end_sql);
        if end_result.is_ok() {
            self.idle_connections.lock().push(connection);
        } else {
            self.outages.record_outage();
        }
        let value = work_result.map_err(explain_error)?;
        end_result.map_err(explain_error)?;
        Ok(value)
    }

    /// Runs `begin_sql` on an idle connection, or else on a new one. Idle connections that the
    /// server has closed are discarded.
    fn begin_transaction(&self, begin_sql: &str) -> Result<Connection> {
        for mut connection in std::iter::from_fn(|| self.idle_connections.lock().pop()) {
            if connection.execute_script(begin_sql).is_ok() {
                return Ok(connection);
            }
        }
        let mut client = self.connector.connect("")?;
        client.batch_execute(SESSION_SETTINGS)?;
        let encoding: String = client.query_one("SHOW server_encoding", &[])?.try_get(0)?;
        ensure!(
            encoding == "UTF8",
            "the database's encoding is {encoding}; create it with ENCODING 'UTF8'"
        );
        client.batch_execute(begin_sql)?;
        Ok(Connection::new(client))
    }

    /// Waits for the advisory lock `name`, which is held until the returned connection is dropped.
    pub fn lock_session(&self, name: LockName<'_>, mode: LockMode) -> Result<Client> {
        let sql = match mode {
            LockMode::Shared => "SELECT pg_advisory_lock_shared(0, hashtext($1))",
            LockMode::Exclusive => "SELECT pg_advisory_lock(0, hashtext($1))",
        };
        let mut client = self.connector.connect(" lock")?;
        client.execute(sql, &[&name.as_str()])?;
        Ok(client)
    }

    /// Vacuums the table `jobs`. For a role that does not own the table, this does nothing.
    pub fn vacuum_jobs(&self) -> Result<()> {
        Ok(self.connector.connect("")?.batch_execute("VACUUM (SKIP_LOCKED) jobs")?)
    }
}

fn get_sql_state(error: &anyhow::Error) -> Option<&SqlState> {
    error.downcast_ref().and_then(postgres::Error::code)
}

/// Returns whether `error` is a conflict with a concurrent transaction, which a retry can resolve.
fn is_conflict(error: &anyhow::Error) -> bool {
    get_sql_state(error).is_some_and(|state| {
        [SqlState::UNIQUE_VIOLATION, SqlState::T_R_DEADLOCK_DETECTED].contains(state)
    })
}

/// Adds the likely cause to a permission error.
fn explain_error(error: anyhow::Error) -> anyhow::Error {
    if get_sql_state(&error) == Some(&SqlState::INSUFFICIENT_PRIVILEGE) {
        return error.context(
            "the database user in TOCHI_DATABASE_URL lacks the privileges for this command",
        );
    }
    error
}
