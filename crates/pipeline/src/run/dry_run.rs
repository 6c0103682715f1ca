//! Dry runs, which download, parse and validate into a temporary store. Validation compares with
//! the real store (the baseline), which is only read.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use tochi_model::Source;
use tochi_sources::{FetchSettings, RecipeCatalog, get_registry_source};
use tochi_store::{Objects, Store};

use crate::context::{Baseline, Context};
use crate::db::diffs::SourceDiff;
use crate::db::runs::{self, RunOptions};
use crate::db::{codes, downloads};
use crate::job;
use crate::jobs::download_cache;
use crate::progress::Progress;
use crate::report::{DiskEstimate, RunReport};

/// The inputs of a dry run.
pub struct DryRun<'a> {
    /// The data directory of the real store. It need not exist yet.
    pub data_directory: &'a Path,
    /// The real store, or `None` if it has not been created yet.
    pub baseline: Option<&'a Store>,
    pub progress: &'a dyn Progress,
    pub fetch_settings: &'a FetchSettings,
    pub recipes: &'a RecipeCatalog,
}

impl DryRun<'_> {
    /// Calls `operation` with a context whose target store is temporary, and adds a disk estimate
    /// to its report. Downloads are kept in scratch space for the real run.
    pub fn run(
        &self,
        operation: impl FnOnce(&Context<'_>) -> Result<RunReport>,
    ) -> Result<RunReport> {
        let temporary_directory = tempfile::tempdir()?;
        let scratch = download_cache::get_scratch_directory(self.data_directory)?;
        let baseline_path = temporary_directory.path().join("baseline");
        let baseline = match self.baseline {
            Some(store) => store,
            None => &Store::create_temporary(self.data_directory, &baseline_path)?,
        };
        let target_path = temporary_directory.path().join("target");
        let store = Store::create_overlay(baseline, scratch.open_payload_store()?, &target_path)?;
        let (last_run, added_codes, has_earlier_jobs) = baseline.db.read(|tx| {
            Ok((runs::find_last_run_id(tx)?, codes::load_codes(tx)?, job::has_unfinished_jobs(tx)?))
        })?;
        store.db.write(|tx| {
            // New runs must get higher IDs than those of the baseline, so that their data takes precedence.
            runs::import_run(tx, last_run.unwrap_or_default(), &RunOptions::default())?;
            codes::insert_codes(tx, &added_codes)
        })?;

        let context = Context {
            store: &store,
            progress: self.progress,
            fetch_settings: self.fetch_settings.clone(),
            recipes: self.recipes.clone(),
            baseline: Baseline::ReadOnly(baseline),
            phases: Arc::default(),
            cached_release: Arc::default(),
        };
        let result = operation(&context).and_then(|report| {
            let disk = estimate_disk_usage(&store, baseline, &report.diffs)?;
            Ok(RunReport { disk: Some(disk), buildings: None, ..report })
        });
        scratch.remove_if_empty();
        let mut report = result?;
        if has_earlier_jobs {
            report.notes.push("the queue has earlier work, which these counts leave out".into());
        }
        Ok(report)
    }
}

/// Estimates the disk space of the real run from what the dry run has written to `store`.
fn estimate_disk_usage(
    store: &Store,
    baseline: &Store,
    diffs: &[SourceDiff],
) -> Result<DiskEstimate> {
    let mut estimate = DiskEstimate {
        payloads: sum_object_sizes(&store.payloads)?,
        layers: sum_object_sizes(&store.layers)?,
        database: 0,
        scratch: 0,
    };
    // Downloads are in scratch space, so the sum above omits them.
    for payload in store.db.read(downloads::list_downloaded_payloads)? {
        if !baseline.payloads.contains(&payload.object)? {
            estimate.payloads += store.payloads.get_size(&payload.object)?.unwrap_or_default();
        }
    }
    for diff in diffs {
        let mut archive_bytes = diff.archive_bytes;
        if let Some(source) = Source::from_name(&diff.source).map(get_registry_source) {
            let record_count = diff.areas.sum().difference_count();
            estimate.database +=
                record_count * source.estimate_database_bytes_per_record(baseline.db.is_embedded());
            if let Some(bytes_per_record) = source.estimate_map_bytes_per_record() {
                archive_bytes = record_count * bytes_per_record;
            }
        }
        estimate.layers += archive_bytes;
        estimate.scratch = estimate.scratch.max(archive_bytes);
    }
    Ok(estimate)
}

fn sum_object_sizes(objects: &Objects) -> Result<u64> {
    Ok(objects.list_objects()?.into_iter().map(|(_, size)| size).sum())
}
