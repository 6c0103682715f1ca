//! The consolidate job, which merges the source records in some meshes (grid squares) into buildings.

use anyhow::Result;
use tochi_model::RevisionId;
use tochi_registry::db::tasks;
use tochi_registry::matching::review;
use tochi_registry::{consolidation, identity};
use tochi_store::queue::Lease;

use super::complete_job;
use crate::context::Context;
use crate::job::enqueue_publish_jobs;
use crate::schedule::enqueue_tile_build_if_idle;

/// Recomputes the buildings in the dirty meshes of `task`, and enqueues the publication of each
/// building that has changed.
pub fn consolidate_task(context: &Context<'_>, task: RevisionId, lease: &Lease) -> Result<()> {
    let (candidates, review_cases) = context
        .store
        .db
        .read(|tx| consolidation::consolidate_meshes(tx, &tasks::list_dirty_meshes(tx, task)?))?;
    complete_job(context, lease, |tx| {
        // A later task may have taken over some of the meshes since they were read.
        let meshes = tasks::finish_task(tx, task)?;
        review::save_review_cases(tx, &meshes, &review_cases)?;
        let current: Vec<_> =
            candidates.iter().filter(|candidate| meshes.contains(&candidate.mesh)).collect();
        let changes = identity::commit_candidates(tx, &current)?;
        if changes.is_empty() {
            enqueue_tile_build_if_idle(tx)
        } else {
            enqueue_publish_jobs(tx, &changes)
        }
    })
}
