//! Worker liveness on PostgreSQL. Each worker has a dedicated connection that holds an advisory lock
//! on its ID and sends regular heartbeats.

use std::time::Duration;

use anyhow::Result;
use postgres::Client;
use tochi_model::WorkerId;

use super::Postgres;
use super::connect::CONNECT_TIMEOUT;
use crate::row::to_raw_ids;
use crate::tx::Param;

/// Ends the `application_name` of a heartbeat connection. [`HEARTBEAT_SQL`] matches on it, also in
/// workers of other versions, so it must not change.
const HEARTBEAT_NAME_SUFFIX: &str = " pulse";

/// Counts the workers, and terminates all connections of those whose heartbeat connection has been
/// idle for `$1` seconds. A frozen worker would otherwise keep the locks of its open transactions.
const HEARTBEAT_SQL: &str = "
    WITH sessions AS (SELECT * FROM pg_stat_activity WHERE datname = current_database()),
    heartbeats AS (SELECT * FROM sessions WHERE application_name LIKE 'tochi % pulse')
    SELECT (SELECT COUNT(*) FROM heartbeats) AS worker_count, COUNT(pg_terminate_backend(sessions.pid))
    FROM sessions JOIN heartbeats
      ON heartbeats.application_name IN (sessions.application_name, sessions.application_name || ' pulse')
    WHERE sessions.usename = current_user AND heartbeats.state = 'idle'
      AND heartbeats.state_change < now() - make_interval(secs => $1)";

/// The connection that holds a worker's advisory lock.
pub struct HeartbeatConnection(Client);

impl Postgres {
    /// Opens the heartbeat connection of a worker.
    pub fn register_worker(&self, worker_id: WorkerId) -> Result<HeartbeatConnection> {
        let connect = || {
            let mut client = self.connector.connect(HEARTBEAT_NAME_SUFFIX)?;
            client.execute("SELECT pg_advisory_lock($1)", &[&worker_id.0])?;
            anyhow::Ok(HeartbeatConnection(client))
        };
        connect().inspect_err(|_| self.outages.record_outage())
    }

    /// Runs [`HEARTBEAT_SQL`], reconnecting once if `connection` is broken. Returns the worker count.
    pub fn send_heartbeat(
        &self,
        connection: &mut HeartbeatConnection,
        worker_id: WorkerId,
        timeout: Duration,
    ) -> Result<usize> {
        let timeout_seconds = timeout.as_secs_f64();
        let mut result = connection.0.query_one(HEARTBEAT_SQL, &[&timeout_seconds]);
        if result.is_err() && connection.0.is_valid(CONNECT_TIMEOUT).is_err() {
            *connection = self.register_worker(worker_id)?;
            result = connection.0.query_one(HEARTBEAT_SQL, &[&timeout_seconds]);
        }
        Ok(result?.try_get::<_, i64>("worker_count")? as usize)
    }

    /// Returns those of `worker_ids` whose advisory lock no connection holds.
    pub fn find_absent_workers(&self, worker_ids: &[WorkerId]) -> Result<Vec<WorkerId>> {
        let sql = "SELECT worker FROM unnest(?1::int8[]) AS worker
                   WHERE pg_try_advisory_xact_lock_shared(worker)";
        self.read(|tx| tx.query_values(sql, &[Param::Ints(&to_raw_ids(worker_ids))]))
    }
}
