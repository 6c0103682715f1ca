//! The enrich job, which links photos and the rows of registers (building lists without coordinates)
//! to published buildings.

use anyhow::Result;
use tochi_query::buildings::feed;
use tochi_registry::enrichment::photos::find_photo_updates;
use tochi_registry::enrichment::registers::RowMatches;
use tochi_registry::identity::photos::edit_photos;
use tochi_store::LockName;
use tochi_store::queue::Lease;

use super::complete_job;
use crate::context::Context;
use crate::db::runs::{self, RunOptions};
use crate::job::{self, EnrichTrigger, Job};
use crate::schedule::enqueue_consolidations;

/// Matches rows and photos with the published pages, and enqueues updates of the affected buildings.
pub fn enrich_buildings(
    context: &Context<'_>,
    trigger: EnrichTrigger,
    lease: &Lease,
) -> Result<()> {
    let (row_matches, photo_updates) =
        context.store.db.read(|tx| Ok((RowMatches::compute(tx)?, find_photo_updates(tx)?)))?;
    complete_job(context, lease, |tx| {
        tx.lock(LockName::Admission)?;
        tx.lock(LockName::Feed)?;
        // The matches may be stale. The last consolidate or publish job enqueues another enrich job.
        if job::has_unfinished_page_jobs(tx)? {
            return Ok(());
        }
        let dirty_meshes = row_matches.save(tx)?;
        if !dirty_meshes.is_empty() {
            let run = runs::insert_run(tx, &RunOptions::default())?;
            enqueue_consolidations(tx, run, &dirty_meshes)?;
        }
        for (&building, new_photos) in &photo_updates {
            let change = edit_photos(tx, building, |photos| photos.clone_from(new_photos))?;
            job::enqueue_publish_jobs(tx, change.as_slice())?;
        }
        // If this job has enqueued changes, the last of their jobs triggers the release instead.
        if matches!(trigger, EnrichTrigger::Pages { .. }) && !job::has_unfinished_page_jobs(tx)? {
            Job::ReleaseBuildings { cursor: feed::get_last_cursor(tx)? }.enqueue(tx, 0)?;
        }
        Ok(())
    })
}
