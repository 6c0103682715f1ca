//! The command `layer`, which manages releases. A release is an immutable build of a layer, and consists
//! of partitions (the features of each area) and a tile archive.

use std::process::ExitCode;

use anyhow::Result;
use indicatif::DecimalBytes;
use serde_json::json;
use tochi_model::{Edition, ReleaseId};
use tochi_pipeline::Context;
use tochi_pipeline::admin::releases::{self, ReleaseComparison};
use tochi_pipeline::report::RunReport;
use tochi_query::layers::Coverage;

use crate::app::App;
use crate::cli::Layer;
use crate::commands::queue;
use crate::output::exit_code;
use crate::output::lines::{
    DiffTable, ReleaseLine, format_unchanged_partitions, format_unlocated_count,
};
use crate::output::run_report::print_report;
use crate::output::stderr::print_message;
use crate::output::text::{format_count, join_lines};

/// Runs a subcommand of `layer`.
pub fn run(command: Layer, app: &App) -> Result<ExitCode> {
    match command {
        Layer::List => list_releases(app)?,
        Layer::Coverage(layer) => print_coverage(&layer.name, app)?,
        Layer::Diff { layer, from, to } => compare_releases(&layer.name, from, to, app)?,
        Layer::Promote(layer) => {
            let message = "The live release has all that was staged, or newer data.";
            return build_releases(releases::promote_release, &layer.name, message, app);
        }
        Layer::Mend(layer) => {
            let message = "Each file of the layer is intact now.";
            return build_releases(releases::repair_layer, &layer.name, message, app);
        }
        Layer::Unstage(layer) => unstage_release(&layer.name, app)?,
        Layer::Rollback { layer, to } => return roll_back_release(&layer.name, to, app),
        Layer::Prune { keep, dry_run } => prune_releases(keep, dry_run, app)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list_releases(app: &App) -> Result<()> {
    let summaries = releases::list_releases(&app.open_store()?)?;
    let text = join_lines(summaries.iter().map(ReleaseLine), "No releases.");
    app.console.print_result(&json!({ "releases": summaries }), text)
}

fn print_coverage(name: &str, app: &App) -> Result<()> {
    let (name, coverages) = releases::get_coverage(&app.open_store()?, name)?;
    let text = join_lines(coverages.iter().map(|coverage| format_coverage(&name, coverage)), "");
    app.console.print_result(&json!({ "name": name, "coverage": coverages }), text)
}

fn compare_releases(
    name: &str,
    from: Option<ReleaseId>,
    to: Option<ReleaseId>,
    app: &App,
) -> Result<()> {
    let comparison = releases::compare_releases(&app.open_store()?, &app.recipes, name, from, to)?;
    app.console.print_result(&comparison, format_comparison(&comparison))
}

/// Applies `operation` to the layer `name`, and prints its report. If the operation succeeds without
/// building a release, this also prints `unchanged_message`.
fn build_releases(
    operation: fn(&Context<'_>, &str) -> Result<RunReport>,
    name: &str,
    unchanged_message: &str,
    app: &App,
) -> Result<ExitCode> {
    let report =
        app.with_context(&app.open_writable_store()?, |context| operation(context, name))?;
    if report.releases.is_empty() && report.dead_letters.is_empty() {
        print_message(unchanged_message);
    }
    print_report(&report, app.console)
}

fn unstage_release(name: &str, app: &App) -> Result<()> {
    let name = app.open_writable_store()?.db.write(|tx| releases::unstage_release(tx, name))?;
    app.console
        .print_result(&json!({ "name": name }), format_args!("{name} has no staged release now."))
}

fn roll_back_release(name: &str, to: Option<ReleaseId>, app: &App) -> Result<ExitCode> {
    let store = app.open_writable_store()?;
    let rollback =
        app.with_context(&store, |context| releases::roll_back_release(context, name, to))?;
    let text = match rollback.release {
        Some(id) => format!("Release {id} of {} is live.", rollback.name),
        None => format!("{} had no release before, so it is no longer live.", rollback.name),
    };
    app.console.print_result(&rollback, text)?;
    if !rollback.is_audit_queued {
        return Ok(ExitCode::SUCCESS);
    }
    Ok(exit_code::from_failures(queue::drain_and_print_dead_letters(&store, app)?))
}

fn prune_releases(keep_count: usize, is_dry_run: bool, app: &App) -> Result<()> {
    let pruned = releases::prune_releases(&app.open_writable_store()?, keep_count, is_dry_run)?;
    let total_bytes: u64 = pruned.iter().map(|(_, size)| size).sum();
    let keys: Vec<_> = pruned.iter().map(|(key, _)| key).collect();
    let text = format!(
        "{} {}, {}.",
        if is_dry_run { "This would delete" } else { "Deleted" },
        format_count(keys.len() as u64, "file"),
        DecimalBytes(total_bytes)
    );
    app.console.print_result(&json!({ "files": keys, "bytes": total_bytes }), text)
}

fn format_coverage(name: &str, coverage: &Coverage) -> String {
    let edition = coverage.edition.as_ref().map(Edition::as_str);
    let heading: Vec<_> =
        [Some(name), coverage.kind.as_deref(), edition].into_iter().flatten().collect();
    let mut lines = vec![format!(
        "{}: {}{}",
        heading.join(", "),
        format_count(coverage.records, "record"),
        format_unlocated_count(coverage.unplaced)
    )];
    if coverage.areas.is_empty() {
        lines.push("covers only where they lie".into());
    } else {
        let labels: Vec<_> = coverage.areas.iter().map(|area| area.label()).collect();
        lines.push(format!("covers {}", labels.join(", ")));
    }
    if !coverage.partial_areas.is_empty() {
        let labels: Vec<_> = coverage.partial_areas.iter().map(|area| area.label()).collect();
        lines.push(format!("partly {}, where files may be missing", labels.join(", ")));
    }
    lines.push(format!("terms  {}", coverage.terms));
    lines.join("\n  ")
}

fn format_comparison(
    ReleaseComparison { name, from, to, areas, partitions }: &ReleaseComparison,
) -> String {
    let from = from.map_or("nothing".into(), |id| format!("release {id}"));
    let to = to.map_or("the staged release".into(), |id| format!("release {id}"));
    let shorten_hash =
        |hash: &Option<String>| hash.as_ref().map_or("none".into(), |hash| format!("{hash:.12}"));
    let replaced = partitions.replaced.iter().map(|(key, [old, new])| {
        format!("partition {key}: {} → {}", shorten_hash(old), shorten_hash(new))
    });
    format!(
        "From {from} to {to}:\n{}{}",
        DiffTable { title: name, areas },
        join_lines(replaced.chain([format_unchanged_partitions(partitions)]), "")
    )
}
