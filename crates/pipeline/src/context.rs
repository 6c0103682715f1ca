//! The stores, settings and recipes (layer configurations) that job handlers and commands operate on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tochi_model::ReleaseId;
use tochi_query::layers::Partition;
use tochi_query::layers::boundaries::BoundaryIndex;
use tochi_sources::{Client, FetchSettings, RateLimiter, RecipeCatalog, create_client};
use tochi_store::{Database, Durability, Store, Tx, rate_limit};

use crate::db::ReadOnlyDatabase;
use crate::progress::Progress;
use crate::progress::phases::PhaseTimers;

/// The dependencies of a job handler or a command. Clones share the recipes, timers and cache.
///
/// Results are written to `store` and compared with the baseline, which holds the published data.
/// In a real run the two are the same store. In a dry run `store` is temporary.
#[derive(Clone)]
pub struct Context<'a> {
    /// The target store, which receives every write.
    pub store: &'a Store,
    /// The receiver of progress updates and messages.
    pub progress: &'a dyn Progress,
    /// The endpoints and credentials for downloads.
    pub fetch_settings: FetchSettings,
    /// The known layer recipes. Job handlers add those that are stored in the database.
    pub recipes: RecipeCatalog,
    pub(crate) baseline: Baseline<'a>,
    pub(crate) phases: Arc<PhaseTimers>,
    /// The inputs of the release that change detection read last. Each download job of a layer
    /// needs them, and a run can have thousands of those.
    pub(crate) cached_release: Arc<Mutex<Option<CachedRelease>>>,
}

/// The store that holds the published data.
#[derive(Clone, Copy)]
pub(crate) enum Baseline<'a> {
    /// The target store itself, as in a real run.
    Target,
    /// Another store that must not be written, as in a dry run.
    ReadOnly(&'a Store),
}

/// The input partitions of one release, grouped by the URL of their file. There are none if the release
/// was built with a recipe other than that of `recipe_hash`.
pub(crate) struct CachedRelease {
    pub release: ReleaseId,
    pub recipe_hash: String,
    pub inputs_by_url: Arc<BTreeMap<String, Vec<Partition>>>,
}

impl<'a> Context<'a> {
    /// Creates the context of a real run, with the default settings and the built-in recipes.
    pub fn new(store: &'a Store, progress: &'a dyn Progress) -> Self {
        Self {
            store,
            progress,
            fetch_settings: FetchSettings::default(),
            recipes: RecipeCatalog::default(),
            baseline: Baseline::Target,
            phases: Arc::default(),
            cached_release: Arc::default(),
        }
    }

    /// Replaces the download settings.
    pub fn with_fetch_settings(self, fetch_settings: FetchSettings) -> Self {
        Self { fetch_settings, ..self }
    }

    /// Replaces the recipe catalog.
    pub fn with_recipes(self, recipes: RecipeCatalog) -> Self {
        Self { recipes, ..self }
    }

    /// Returns the database with the published data, for reading outside a transaction on the target.
    pub(crate) fn baseline_db(&self) -> ReadOnlyDatabase<'a> {
        match self.baseline {
            Baseline::Target => ReadOnlyDatabase::new(&self.store.db),
            Baseline::ReadOnly(store) => ReadOnlyDatabase::new(&store.db),
        }
    }

    /// Runs `read` on the baseline while `tx` is open on the target. If they are the same store,
    /// `read` gets `tx` and sees its uncommitted writes.
    pub(crate) fn read_baseline<T>(
        &self,
        tx: &dyn Tx,
        read: impl FnOnce(&dyn Tx) -> Result<T>,
    ) -> Result<T> {
        match self.baseline {
            Baseline::Target => read(tx),
            Baseline::ReadOnly(store) => store.db.read(read),
        }
    }

    /// Runs `write`, a change to the published data, in `tx`. It is skipped if the baseline is
    /// read-only.
    pub(crate) fn write_baseline(
        &self,
        tx: &dyn Tx,
        write: impl FnOnce(&dyn Tx) -> Result<()>,
    ) -> Result<()> {
        match self.baseline {
            Baseline::Target => write(tx),
            Baseline::ReadOnly(_) => Ok(()),
        }
    }

    /// Runs `read` with one read transaction for each distinct store, the target's first.
    pub(crate) fn read_all_stores<T>(
        &self,
        read: impl FnOnce(&[&dyn Tx]) -> Result<T>,
    ) -> Result<T> {
        self.store.db.read(|tx| match self.baseline {
            Baseline::Target => read(&[tx]),
            Baseline::ReadOnly(store) => store.db.read(|baseline_tx| read(&[tx, baseline_tx])),
        })
    }

    /// Opens the municipality boundaries that are live in the baseline.
    pub(crate) fn load_boundaries(&self) -> Result<BoundaryIndex<'a>> {
        let objects = &self.store.layers;
        self.baseline_db().read(|tx| BoundaryIndex::open(tx, objects))
    }

    /// Returns an HTTP client that shares its rate limits with all workers of the target store.
    pub(crate) fn http_client(&self) -> Client<'_> {
        create_client(&self.fetch_settings, SharedRateLimiter(&self.store.db))
    }
}

/// A rate limiter whose token buckets are in the database.
struct SharedRateLimiter<'a>(&'a Database);

impl RateLimiter for SharedRateLimiter<'_> {
    fn try_acquire(&self, bucket: &str, interval: Duration) -> Result<Option<Duration>> {
        self.0.write_with_durability(Durability::Deferred, |tx| {
            rate_limit::try_acquire_token(tx, bucket, interval)
        })
    }

    fn delay(&self, bucket: &str, duration: Duration) -> Result<()> {
        self.0.write(|tx| rate_limit::delay_token(tx, bucket, duration))
    }
}
