//! Enqueues the next stage of the pipeline when a stage has finished.

use std::collections::BTreeSet;

use anyhow::Result;
use tochi_geo::MeshCode;
use tochi_model::{ReleaseId, RunId};
use tochi_query::buildings::feed;
use tochi_registry::db::spatial_index;
use tochi_registry::scheduling;
use tochi_store::{LockName, Tx, queue};

use crate::context::Context;
use crate::job::{self, EnrichTrigger, Job};

/// Enqueues the admission of `run` if none of its download and parse jobs is left. Call it in the
/// transaction that completes such a job or makes it a dead letter.
pub fn enqueue_admission_if_complete(tx: &dyn Tx, run: RunId) -> Result<()> {
    if queue::is_barrier_clear(tx, &job::format_run_barrier(run))? {
        Job::Admit { run }.enqueue(tx, 0)?;
    }
    Ok(())
}

/// Splits `dirty_meshes`, the grid squares whose buildings must be recomputed, into consolidation tasks of
/// `run`, and enqueues a job for each.
pub fn enqueue_consolidations(
    tx: &dyn Tx,
    run: RunId,
    dirty_meshes: &BTreeSet<MeshCode>,
) -> Result<()> {
    for task in scheduling::partition_dirty_meshes(tx, run, dirty_meshes)? {
        Job::Consolidate { revision: task.id }.enqueue(tx, task.record_count)?;
    }
    Ok(())
}

/// Enqueues a release of the `buildings` layer if no consolidate or publish job is left.
///
/// Photos and register rows (from building lists without coordinates) can change more buildings. If
/// there are any, an enrich job runs first and enqueues the release.
pub fn enqueue_tile_build_if_idle(tx: &dyn Tx) -> Result<()> {
    tx.lock(LockName::Feed)?;
    if job::has_unfinished_page_jobs(tx)? {
        return Ok(());
    }
    let cursor = feed::get_last_cursor(tx)?;
    let next_job = if spatial_index::has_register_rows(tx)? {
        Job::Enrich(EnrichTrigger::Pages { cursor })
    } else {
        Job::ReleaseBuildings { cursor }
    };
    next_job.enqueue(tx, 0)
}

/// Enqueues an audit of `release` through the public server, if `public_url` is set.
pub fn enqueue_served_audit(context: &Context<'_>, tx: &dyn Tx, release: ReleaseId) -> Result<()> {
    if context.fetch_settings.public_url.is_set() {
        Job::AuditServed { release }.enqueue(tx, 0)?;
    }
    Ok(())
}
