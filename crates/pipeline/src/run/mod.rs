//! The commands that start runs: they enqueue jobs, wait for the queue, and report the outcome.

pub mod batch_match;
mod dry_run;
mod gather;
mod gather_areas;
mod gather_check;
mod gather_planner;
mod gather_request;
mod ingest;
mod ingest_plan;
pub mod launch;
pub(crate) mod recheck;
pub mod reparse;

use anyhow::Result;
use tochi_model::{Source, SourceName};

pub use self::dry_run::DryRun;
pub use self::gather_request::{GatherRequest, SourceSelection};
pub use self::ingest_plan::{Ingest, IngestOptions};
use crate::context::Context;
use crate::db::holds::{self, Hold};
use crate::job::DrainScope;
use crate::report::{RunReport, RunWatermark};
use crate::worker::Worker;
use crate::{notices, schedule};

/// Input that can be ingested: local files or a request to download some.
pub trait Run {
    /// Enqueues the jobs, calls `process_jobs` after each phase, and reports on everything after
    /// `watermark`.
    fn enqueue_and_report(
        &self,
        context: &Context<'_>,
        watermark: RunWatermark,
        process_jobs: impl Fn(DrainScope) -> Result<()> + Sync,
    ) -> Result<RunReport>;

    /// Returns whether this run can start while an earlier command's downloads of `source` are queued.
    fn can_precede_downloads(&self, source: &SourceName) -> bool {
        source.source().is_some_and(Source::has_photos)
    }

    /// Enqueues the jobs and processes the queue until it is empty.
    fn run(&self, context: &Context<'_>) -> Result<RunReport> {
        let db = &context.store.db;
        let earlier_holds = db.read(holds::list_holds)?;
        let queued_sources = db.read(schedule::list_queued_download_sources)?;
        let can_precede = queued_sources.iter().all(|source| self.can_precede_downloads(source));
        let earlier_scope = if can_precede && !queued_sources.is_empty() {
            DrainScope::Urgent
        } else {
            DrainScope::All
        };
        let watermark = begin_run_after(context, earlier_scope)?;
        let mut report =
            self.enqueue_and_report(context, watermark, |scope| drain_scope(context, scope))?;
        // The jobs that an earlier command left in the queue can also have led to holds.
        for hold in db.read(holds::list_holds)? {
            let reported_holds = report.units.iter().flat_map(|unit| &unit.holds);
            if reported_holds.chain(&earlier_holds).all(|known| known.id != hold.id) {
                let Hold { source, unit_name, cause, .. } = hold;
                report.errors.push(format!(
                    "{source} {unit_name}, which another command queued, is held: {cause}"
                ));
            }
        }
        Ok(report)
    }

    /// Enqueues the jobs and leaves them to other workers.
    fn enqueue(&self, context: &Context<'_>) -> Result<RunReport> {
        let watermark = context.store.db.read(RunWatermark::capture)?;
        self.enqueue_and_report(context, watermark, |_| Ok(()))
    }
}

/// Processes jobs until the queue is empty, and then reports the approved updates as done.
pub fn drain_queue(context: &Context<'_>) -> Result<()> {
    drain_scope(context, DrainScope::All)
}

fn drain_scope(context: &Context<'_>, scope: DrainScope) -> Result<()> {
    Worker::new(context.clone()).drain_scope(scope)?;
    notices::complete_approvals(context)
}

/// Finishes the jobs of earlier runs, and returns the watermark for the report of a new one.
///
/// Otherwise files that are parsed but not yet admitted would look changed, and be ingested twice.
pub(crate) fn begin_run(context: &Context<'_>) -> Result<RunWatermark> {
    begin_run_after(context, DrainScope::All)
}

/// Like [`begin_run`], but finishes only the jobs in `scope`.
fn begin_run_after(context: &Context<'_>, scope: DrainScope) -> Result<RunWatermark> {
    let db = &context.store.db;
    let watermark = db.read(RunWatermark::capture)?;
    if db.read(|tx| scope.has_unfinished_jobs(tx))? {
        context.progress.print_message("finishing the queue's earlier work first");
        drain_scope(context, scope)?;
    }
    db.read(|tx| watermark.skip_earlier_runs(tx))
}
