//! All SQL of this crate, with one module for each group of tables.

pub(crate) mod areas;
pub(crate) mod codes;
pub(crate) mod diffs;
pub(crate) mod downloads;
pub(crate) mod holds;
pub(crate) mod layer_readings;
pub(crate) mod notices;
pub(crate) mod objects;
pub(crate) mod recipes;
pub(crate) mod runs;
pub(crate) mod unit_jobs;
pub(crate) mod units;
pub(crate) mod watches;
pub(crate) mod webhook_messages;

use anyhow::Result;
use tochi_store::{Database, Tx};

/// A database handle that cannot start a write transaction.
#[derive(Clone, Copy)]
pub(crate) struct ReadOnlyDatabase<'a>(&'a Database);

impl<'a> ReadOnlyDatabase<'a> {
    pub fn new(db: &'a Database) -> Self {
        Self(db)
    }

    /// Runs `work` in a read-only transaction, like [`Database::read`].
    pub fn read<T>(self, work: impl FnOnce(&dyn Tx) -> Result<T>) -> Result<T> {
        self.0.read(work)
    }
}
