//! The table `rate_counts`, in which all web servers of one store add up each client's requests.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;

use super::{Database, Durability};
use crate::lock_name::LockName;
use crate::tx::Param;
use crate::{define_row, params};

const SQLITE_FILE_NAME: &str = "requests.sqlite";
const CREATE_TABLE_SQL: &str = include_str!("../../migrations/rate_counts.sql");

/// The number of requests that each client has made in each minute.
pub struct RequestCounters<'a> {
    main_db: &'a Database,
    /// With SQLite the counts are in a separate file, since a server opens `main_db` read-only.
    separate_db: Option<Database>,
}

define_row! {
    struct ClientTotal {
        client: String = "client",
        request_count: i64 = "requests",
    }
}

impl<'a> RequestCounters<'a> {
    /// Opens the counters in `main_db` or, if that is embedded, in a file in `data_directory`.
    pub fn open(main_db: &'a Database, data_directory: &Path) -> Result<Self> {
        if !main_db.is_embedded() {
            return Ok(Self { main_db, separate_db: None });
        }
        let is_writable = true;
        let separate_db =
            Database::open_sqlite(&data_directory.join(SQLITE_FILE_NAME), is_writable)?;
        separate_db.write(|tx| tx.execute(CREATE_TABLE_SQL, &[]))?;
        Ok(Self { main_db, separate_db: Some(separate_db) })
    }

    /// Adds each client's count in `requests` to its total for `minute` (since the Unix epoch), and
    /// returns the new totals. Deletes the counts that are older than the previous minute.
    pub fn add_requests(
        &self,
        minute: i64,
        requests: &[(String, i64)],
    ) -> Result<HashMap<String, i64>> {
        let db = self.separate_db.as_ref().unwrap_or(self.main_db);
        db.write_with_durability(Durability::Deferred, |tx| {
            tx.lock(LockName::RequestCounts)?;
            tx.execute("DELETE FROM rate_counts WHERE minute < ?1", &params![minute - 1])?;
            let on_conflict = "ON CONFLICT (minute, client)
                               DO UPDATE SET requests = rate_counts.requests + excluded.requests";
            let rows = requests.iter().map(|(client, count)| params![minute, client, *count]);
            tx.insert("rate_counts (minute, client, requests)", on_conflict, rows)?;
            let clients: Vec<_> = requests.iter().map(|(client, _)| client.as_str()).collect();
            let totals = tx.select_all::<ClientTotal>(
                "FROM rate_counts WHERE minute = ?1 AND client = ANY(?2)",
                &params![minute, Param::Texts(&clients)],
            )?;
            Ok(totals.into_iter().map(|total| (total.client, total.request_count)).collect())
        })
    }
}
