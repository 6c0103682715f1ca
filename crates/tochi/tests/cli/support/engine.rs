//! Runs tests on both SQLite and PostgreSQL, and gives them direct access to the database.

use anyhow::Result;
use tochi_pipeline::{Progress, Stage};
use tochi_store::{Location, Store, StoreKind};

use crate::support::harness::Sandbox;

/// Generates `sqlite::NAME` and `postgres::NAME` tests for each function that takes a sandbox.
macro_rules! on_both_engines {
    ($($(#[$attribute:meta])* $name:ident,)*) => {
        mod sqlite {
            $(#[test] $(#[$attribute])* fn $name() { super::$name(&crate::support::harness::Sandbox::new()) })*
        }
        mod postgres {
            $(#[test] #[ignore = "needs PostgreSQL"] fn $name() { super::$name(&crate::support::harness::Sandbox::on_postgres()) })*
        }
    };
}
pub(crate) use on_both_engines;

/// A temporary PostgreSQL database, deleted on drop. The server must use trust authentication.
pub struct TestDatabase {
    name: String,
    server: String,
    /// The connection URL for the superuser.
    pub url: String,
}

pub fn server_url() -> String {
    std::env::var("TOCHI_TEST_POSTGRES")
        .expect("TOCHI_TEST_POSTGRES should be like postgres://postgres@127.0.0.1/postgres")
}

pub fn connect(url: &str) -> postgres::Client {
    postgres::Client::connect(url, postgres::NoTls).unwrap()
}

impl TestDatabase {
    pub fn create(server: &str) -> Self {
        let name = format!("tochi_test_{}", fastrand::u64(..));
        connect(server).batch_execute(&format!("CREATE DATABASE {name}")).unwrap();
        Self {
            url: format!("{}/{name}", server.rsplit_once('/').unwrap().0),
            server: server.into(),
            name,
        }
    }

    pub fn url_for_role(&self, role: &str) -> String {
        format!("{}?user={role}", self.url)
    }
}

impl Drop for TestDatabase {
    fn drop(&mut self) {
        // The test may have stopped its own server.
        if let Ok(mut server) = postgres::Client::connect(&self.server, postgres::NoTls) {
            server.batch_execute(&format!("DROP DATABASE {} WITH (FORCE)", self.name)).unwrap();
        }
    }
}

/// Discards all progress updates.
pub struct SilentProgress;

impl Progress for SilentProgress {
    fn update(&self, _: Stage, _: u64, _: u64) {}
    fn print_message(&self, _: &str) {}
}

impl Sandbox {
    /// Opens the store with new connections. The object stores are omitted if `env_vars` is not
    /// empty, because those variables may relocate them.
    pub fn open_store(&self) -> Store {
        let database_url = self.database.as_ref().map(|database| database.url.clone());
        let store_kinds = if self.env_vars.is_empty() { StoreKind::ALL } else { &[] };
        Store::create(&Location {
            database_url,
            store_kinds,
            ..Location::embedded(self.path("tochi-data"))
        })
        .unwrap()
    }

    pub fn execute_sql(&self, sql: &str) -> Result<usize> {
        self.open_store().db.write(|tx| tx.execute(sql, &[]))
    }

    pub fn query_int(&self, sql: &str) -> i64 {
        self.open_store().db.read(|tx| tx.query_value(sql, &[])).unwrap()
    }

    pub fn query_texts(&self, sql: &str) -> Vec<String> {
        self.open_store().db.read(|tx| tx.query_values(sql, &[])).unwrap()
    }

    /// Makes the database fail when a row that meets `condition` is inserted into `table`.
    pub fn inject_insert_failure(&self, table: &str, condition: &str) {
        let action = if self.database.is_some() {
            self.execute_sql("CREATE OR REPLACE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE EXCEPTION ''injected''; END'").unwrap();
            "EXECUTE FUNCTION fail()"
        } else {
            "BEGIN SELECT RAISE(ABORT, 'injected'); END"
        };
        self.execute_sql(&format!("CREATE TRIGGER injected BEFORE INSERT ON {table} FOR EACH ROW WHEN ({condition}) {action}")).unwrap();
    }

    /// Undoes [`Sandbox::inject_insert_failure`].
    pub fn clear_insert_failure(&self, table: &str) {
        self.drop_trigger(table, "injected", "injected");
    }

    /// Drops the append-only trigger of `table`, so that a test can corrupt it.
    pub fn allow_updates(&self, table: &str) {
        self.drop_trigger(table, &format!("{table}_no_update"), "append_only");
    }

    fn drop_trigger(&self, table: &str, sqlite_name: &str, postgres_name: &str) {
        let trigger = if self.database.is_some() {
            format!("{postgres_name} ON {table}")
        } else {
            sqlite_name.into()
        };
        self.execute_sql(&format!("DROP TRIGGER {trigger}")).unwrap();
    }

    /// Returns the whole database as text. On PostgreSQL it includes `xmin`, so rewriting a row with
    /// identical values changes the dump.
    pub fn dump_database(&self) -> String {
        if self.database.is_none() {
            return String::from_utf8_lossy(&self.read("tochi-data/tochi.sqlite")).into_owned();
        }
        let tables = self.query_texts(
            "SELECT tablename::text FROM pg_tables WHERE schemaname = 'public' ORDER BY 1",
        );
        tables
            .iter()
            .flat_map(|table| {
                self.query_texts(&format!(
                    "SELECT xmin || ' ' || t::text FROM {table} AS t ORDER BY 1"
                ))
            })
            .collect()
    }
}
