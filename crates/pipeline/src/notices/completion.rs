//! Reports the result of each approved notice (an update that a publisher offers) once its jobs have
//! finished.

use anyhow::{Context as _, Result};
use tochi_model::{Diagnostics, NoticeId, RunId};
use tochi_sources::format_names;
use tochi_store::Tx;

use super::webhook;
use crate::context::Context;
use crate::db::notices;
use crate::job::has_unfinished_jobs;
use crate::report::{RunReport, RunWatermark, SourceDiff, UnitOutcome};

const MAX_REPORTED_ERRORS: usize = 5;

/// Stores which `runs` the approval of the notice `id` started after `watermark`.
pub(crate) fn save_approved_runs(
    tx: &dyn Tx,
    id: NoticeId,
    watermark: RunWatermark,
    runs: &[RunId],
) -> Result<()> {
    notices::set_approved_runs(tx, id, &serde_json::to_string(&(watermark, runs))?)
}

/// If the queue is idle, marks each approved notice as done and sends its report to the webhook.
pub fn complete_approvals(context: &Context<'_>) -> Result<()> {
    let db = &context.store.db;
    let approved = db.read(|tx| {
        let approved = notices::list_approved_notices(tx)?;
        Ok(if has_unfinished_jobs(tx)? { Vec::new() } else { approved })
    })?;
    if approved.is_empty() {
        return Ok(());
    }
    for notice in approved {
        let (watermark, runs): (RunWatermark, Vec<RunId>) = serde_json::from_str(&notice.runs_json)
            .with_context(|| format!("the stored runs of finding {} are damaged", notice.id))?;
        let report =
            RunReport::from_runs(context, &runs, watermark, Vec::new(), &Diagnostics::default())?;
        let summary = summarize_report(&report);
        db.write(|tx| {
            if notices::mark_done(tx, notice.id, &summary)? {
                webhook::enqueue_message(tx, &notices::get_notice(tx, notice.id)?.to_string())?;
            }
            Ok(())
        })?;
    }
    if let Err(error) = webhook::send_messages(context) {
        let message = format!("{error:#}; the next `tochi watch check` tries again");
        context.progress.print_message(&message);
    }
    Ok(())
}

/// Summarizes `report` in a few lines, whatever the size of the run.
fn summarize_report(report: &RunReport) -> String {
    let mut lines = vec![format!(
        "Units: {} admitted, {} held, {} failed.",
        report.count_units(UnitOutcome::Admitted),
        report.count_units(UnitOutcome::Held),
        report.count_units(UnitOutcome::Failed)
    )];
    lines.extend(report.diffs.iter().filter(|diff| diff.refusals.is_empty()).map(summarize_diff));
    for release in &report.releases {
        lines.push(format!(
            "{} passed its audit and is live, with {} partitions untouched.",
            release.summary.name,
            release.hashes.unchanged.len()
        ));
    }
    let unit_errors = report
        .units
        .iter()
        .flat_map(|unit| unit.errors.iter().chain(unit.holds.iter().map(|hold| &hold.cause)));
    let job_errors = report.dead_letters.iter().filter_map(|job| job.cause.as_ref());
    let errors = report.refusals().chain(unit_errors).chain(job_errors);
    lines.extend(errors.take(MAX_REPORTED_ERRORS).map(|error| format!("Not done: {error}")));
    lines.join("\n")
}

fn summarize_diff(diff: &SourceDiff) -> String {
    let total = diff.areas.sum();
    let changed_areas: Vec<_> = diff
        .areas
        .0
        .iter()
        .filter(|(_, counts)| counts.difference_count() > 0)
        .map(|(region, _)| region.label())
        .collect();
    format!(
        "{}: {} added, {} changed, {} removed; areas: {}",
        diff.source,
        total.added,
        total.changed,
        total.removed,
        format_names(&changed_areas)
    )
}
