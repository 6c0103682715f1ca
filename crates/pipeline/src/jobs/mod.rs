//! The job handlers, and the dispatch from a lease to its handler.
//!
//! A handler does its slow work outside any write transaction. It then calls [`complete_job`], which
//! commits the result, the job's completion and the follow-up jobs together.

mod admit;
mod consolidate;
mod download;
pub(crate) mod download_cache;
mod enrich;
mod parse;
mod publish;
pub(crate) mod release;
pub(crate) mod repair;
mod reverse_geocode;

use anyhow::{Context as _, Result, ensure};
use tochi_store::queue::{self, Lease};
use tochi_store::{LockName, Tx};

pub(crate) use self::parse::record_violations;
use crate::context::Context;
use crate::db::recipes;
use crate::job::{Job, JobKind};

/// Runs the handler of the jobs in `lease`.
pub(crate) fn dispatch_lease(context: &Context<'_>, lease: &Lease) -> Result<()> {
    let kind = JobKind::from_lease(lease)?;
    let _phase = kind.phase().map(|phase| context.phases.enter(phase));
    if kind.may_use_layers() {
        context.store.db.read(|tx| {
            // Pruning starts only while the queue is empty, and holds this lock. Waiting for it
            // keeps this job from storing an object that the pruning would delete.
            tx.lock(LockName::Releases)?;
            recipes::load_stored_recipes(tx, &context.recipes)
        })?;
    }
    let jobs = Job::from_lease(lease)?;
    let job = jobs.first().context("the lease has no job, expected at least one")?;
    ensure!(
        jobs.len() == 1 || job.kind() == JobKind::Publish,
        "the lease has {} {} jobs, expected one",
        jobs.len(),
        kind.name()
    );
    match job {
        Job::Download(job) => download::download_files(context, job, lease),
        Job::ReverseGeocode { run, bounds, round } => {
            reverse_geocode::enqueue_lookups(context, *run, bounds, *round, lease)
        }
        Job::Enrich(trigger) => enrich::enrich_buildings(context, *trigger, lease),
        Job::Parse(job) => parse::parse_document(context, job, lease),
        Job::ParseWindows(windows) => parse::parse_windows(context, windows, lease),
        Job::Admit { run } => admit::admit_run(context, *run, lease),
        Job::Consolidate { revision } => consolidate::consolidate_task(context, *revision, lease),
        Job::Publish(_) | Job::PublishGroup(_) => publish::publish_pages(context, &jobs, lease),
        Job::Release(job) => release::release_layer(context, job, lease),
        Job::ReleaseBuildings { .. } => release::release_buildings(context, lease),
        Job::GeocodeSales { .. } => release::geocode_sales(context, lease),
        Job::Repair { name } => repair::repair_edition(context, name, lease),
        Job::AuditServed { release } => release::audit_served_release(context, *release, lease),
    }
}

/// Deletes the jobs of `lease` and runs `save_result` in one transaction. Fails with
/// [`queue::LeaseLost`], and saves nothing, if the lease has passed to another worker.
pub(crate) fn complete_job(
    context: &Context<'_>,
    lease: &Lease,
    save_result: impl Fn(&dyn Tx) -> Result<()>,
) -> Result<()> {
    let durability = JobKind::from_lease(lease)?.durability();
    context.store.db.write_with_durability(durability, |tx| {
        tochi_store::check_schema(tx)?;
        queue::complete_lease(tx, lease)?;
        save_result(tx)
    })
}
