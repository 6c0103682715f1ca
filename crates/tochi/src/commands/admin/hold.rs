//! The command `hold`. A hold is a failed validation check that quarantines a unit (a group of input files).

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use tochi_model::{Check, HoldId};
use tochi_pipeline::admin::holds::{self, Acceptance, Hold};

use crate::app::App;
use crate::cli;
use crate::output::lines::HoldLine;
use crate::output::run_report::print_report;
use crate::output::stderr::print_message;
use crate::output::text::{format_count, join_lines};

const NO_HOLDS_MESSAGE: &str = "Nothing is held.";

/// Runs a subcommand of `hold`.
pub fn run(command: cli::Hold, app: &App) -> Result<ExitCode> {
    match command {
        cli::Hold::List { accepted: false } => list_holds(app)?,
        cli::Hold::List { accepted: true } => list_acceptances(app)?,
        cli::Hold::Accept { holds, meaning, why, decider } => {
            accept_holds(&holds, meaning.as_deref(), &decider.resolve_name()?, &why, app)?;
        }
        cli::Hold::Recheck { holds, dry_run } => return recheck_holds(&holds, dry_run, app),
        cli::Hold::Drop { holds } => drop_holds(&holds, app)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list_holds(app: &App) -> Result<()> {
    let holds = app.open_store()?.db.read(holds::list_holds)?;
    let entries = holds.iter().map(|hold| {
        format!("{}\n  {}", HoldLine { hold, shows_id: true }, suggest_next_step(hold))
    });
    app.console.print_result(&json!({ "holds": holds }), join_lines(entries, NO_HOLDS_MESSAGE))
}

fn list_acceptances(app: &App) -> Result<()> {
    let acceptances = app.open_store()?.db.read(holds::list_acceptances)?;
    let entries = acceptances
        .iter()
        .map(|acceptance| format!("{}\n  {}", acceptance.cause, format_acceptance(acceptance)));
    let text = join_lines(entries, "Nothing has been accepted.");
    app.console.print_result(&json!({ "acceptances": acceptances }), text)
}

fn accept_holds(
    ids: &[HoldId],
    meaning: Option<&str>,
    decided_by: &str,
    reason: &str,
    app: &App,
) -> Result<()> {
    let store = app.open_writable_store()?;
    let holds = store
        .db
        .write(|tx| holds::accept_holds(tx, &app.recipes, ids, meaning, decided_by, reason))?;
    let text = format!(
        "Accepted {}. `tochi hold recheck` takes the held units through the gates again.",
        format_count(holds.len() as u64, "hold")
    );
    app.console.print_result(&json!({ "holds": holds }), text)
}

fn recheck_holds(ids: &[HoldId], is_dry_run: bool, app: &App) -> Result<ExitCode> {
    let report = if is_dry_run {
        // A dry run would accept a missing store, which is an error for this command.
        app.open_store()?;
        app.create_launcher()?.execute_dry_run(|context| holds::recheck_holds(context, ids))?
    } else {
        app.with_context(&app.open_writable_store()?, |context| holds::recheck_holds(context, ids))?
    };
    if report.units.is_empty() {
        print_message(NO_HOLDS_MESSAGE);
    }
    print_report(&report, app.console)
}

fn drop_holds(ids: &[HoldId], app: &App) -> Result<()> {
    let holds = app.open_writable_store()?.db.write(|tx| holds::drop_holds(tx, ids))?;
    let lines = holds.iter().map(|hold| format!("Dropped {} {}.", hold.source, hold.unit_name));
    app.console.print_result(&json!({ "dropped": holds }), join_lines(lines, ""))
}

fn format_acceptance(
    Acceptance { meaning, decided_by, decided_at, reason, .. }: &Acceptance,
) -> String {
    let meaning = meaning.as_ref().map_or_default(|class| format!(" as {class}"));
    format!("Accepted{meaning} by {decided_by} on {decided_at}: {reason}")
}

fn suggest_next_step(Hold { id, check, acceptance, can_be_accepted, .. }: &Hold) -> String {
    if let Some(acceptance) = acceptance {
        format!("{}. Next: tochi hold recheck {id}", format_acceptance(acceptance))
    } else if !can_be_accepted {
        format!("Ingest a mended file, or give it up: tochi hold drop {id}")
    } else if *check == Check::Code {
        format!("If you know what it means: tochi hold accept {id} --meaning CLASS --why TEXT")
    } else {
        format!("If that is acceptable: tochi hold accept {id} --why TEXT")
    }
}
