//! Opens the store for a run of real data, and decides whether a dry run comes first.

use anyhow::{Result, ensure};
use tochi_query::site;
use tochi_sources::{FetchSettings, RecipeCatalog};
use tochi_store::{Location, Store};

use super::{DryRun, Run};
use crate::context::Context;
use crate::db::runs::RunOptions;
use crate::progress::Progress;
use crate::report::RunReport;

/// How much of a run the current process performs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LaunchMode {
    /// Parse and validate in scratch space, and write nothing to the store.
    DryRun,
    /// Queue the jobs, and leave them to the workers.
    EnqueueOnly,
    /// Queue the jobs, and process the queue until it is empty.
    Execute,
}

/// Starts runs against the store at `location`, which need not exist yet.
pub struct Launcher<'a> {
    pub location: &'a Location,
    pub fetch_settings: &'a FetchSettings,
    pub recipes: &'a RecipeCatalog,
    /// Creates a progress display. A dry run and the real run each get their own.
    pub create_progress: Box<dyn Fn() -> Box<dyn Progress> + 'a>,
}

impl Launcher<'_> {
    /// Performs `run`, which was planned with `options`. With `--scope` or `--protect` it does a dry run
    /// first, so that a forbidden change leaves the store untouched.
    pub fn launch(
        &self,
        run: &impl Run,
        options: &RunOptions,
        mode: LaunchMode,
    ) -> Result<RunReport> {
        if mode == LaunchMode::DryRun || options.area_restriction.is_set() {
            let report = self.execute_dry_run(|context| run.run(context))?;
            if mode == LaunchMode::DryRun || report.is_refused() {
                return Ok(report);
            }
        }
        let store = self.create_store()?;
        self.execute(&store, |context| {
            if mode == LaunchMode::EnqueueOnly { run.enqueue(context) } else { run.run(context) }
        })
    }

    /// Calls `work` with the context of a dry run, whose baseline is the store if one exists.
    pub fn execute_dry_run(
        &self,
        work: impl FnOnce(&Context<'_>) -> Result<RunReport>,
    ) -> Result<RunReport> {
        let baseline = self.location.exists().then(|| Store::open(self.location)).transpose()?;
        if let Some(store) = &baseline {
            ensure_not_synthetic(store)?;
        }
        let progress = (self.create_progress)();
        let dry_run = DryRun {
            data_directory: &self.location.data_directory,
            baseline: baseline.as_ref(),
            progress: &*progress,
            fetch_settings: self.fetch_settings,
            recipes: self.recipes,
        };
        dry_run.run(work)
    }

    /// Opens the store for writing, and creates it if necessary. Fails if it holds the demo.
    pub(super) fn create_store(&self) -> Result<Store> {
        let store = Store::create(self.location)?;
        ensure_not_synthetic(&store)?;
        Ok(store)
    }

    /// Calls `work` with a context that writes to `store`.
    pub(super) fn execute(
        &self,
        store: &Store,
        work: impl FnOnce(&Context<'_>) -> Result<RunReport>,
    ) -> Result<RunReport> {
        let progress = (self.create_progress)();
        let context = Context::new(store, &*progress)
            .with_fetch_settings(self.fetch_settings.clone())
            .with_recipes(self.recipes.clone());
        work(&context)
    }
}

fn ensure_not_synthetic(store: &Store) -> Result<()> {
    ensure!(
        !store.db.read(site::is_synthetic)?,
        "{} holds the demo, and real data must not mix with it; name another directory with --data",
        store.display_name()
    );
    Ok(())
}
