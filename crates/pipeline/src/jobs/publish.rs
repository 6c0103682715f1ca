//! The publish job, which writes the page (the document of published values) of each changed building.

use anyhow::{Result, bail};
use tochi_registry::publication::pages::PreparedPages;
use tochi_store::queue::Lease;

use super::complete_job;
use crate::context::Context;
use crate::job::{Job, enqueue_single_publish_jobs};
use crate::schedule::enqueue_tile_build_if_idle;

/// Publishes the pages of a batch of [`Job::Publish`] or [`Job::PublishGroup`] jobs in one transaction.
pub fn publish_pages(context: &Context<'_>, jobs: &[Job], lease: &Lease) -> Result<()> {
    let mut changes = Vec::with_capacity(jobs.len());
    for job in jobs {
        match job {
            Job::Publish(change) => changes.push(*change),
            Job::PublishGroup(group) => changes.extend_from_slice(group),
            _ => bail!("the lease has a {} job, expected only publish jobs", job.kind().name()),
        }
    }
    // The queue can isolate a building that fails only if it has a job of its own.
    if lease.failure_count > 0 && changes.len() > jobs.len() {
        return complete_job(context, lease, |tx| enqueue_single_publish_jobs(tx, &changes));
    }
    let pages = context.store.db.read(|tx| PreparedPages::prepare(tx, &changes))?;
    complete_job(context, lease, |tx| {
        pages.publish(tx)?;
        enqueue_tile_build_if_idle(tx)
    })
}
