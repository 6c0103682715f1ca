//! The command `watch`: checks the publishers for updates, and approves or rejects the resulting notices.
//! The command line and the JSON output call a notice a "finding".

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use tochi_pipeline::watch::{self, Notice};

use crate::app::App;
use crate::cli::Watch;
use crate::output::console::Console;
use crate::output::exit_code;
use crate::output::run_report::print_report;
use crate::output::stderr::print_error;
use crate::output::text::join_lines;

/// Runs a subcommand of `watch`.
pub fn run(command: Watch, app: &App) -> Result<ExitCode> {
    match command {
        Watch::Check => check_for_updates(app),
        Watch::List { all } => {
            let list_notices =
                if all { watch::list_all_notices } else { watch::list_unresolved_notices };
            let notices = app.open_store()?.db.read(list_notices)?;
            print_notices(&notices, app.console)
        }
        Watch::Approve { findings, enqueue_only, decider } => {
            let report = app.with_context(&app.open_writable_store()?, |context| {
                watch::approve_notices(context, &findings, &decider.resolve_name()?, enqueue_only)
            })?;
            print_report(&report, app.console)
        }
        Watch::Reject { findings, why, decider } => {
            let decided_by = decider.resolve_name()?;
            let store = app.open_writable_store()?;
            let notices =
                store.db.write(|tx| watch::reject_notices(tx, &findings, &decided_by, &why))?;
            print_notices(&notices, app.console)
        }
    }
}

fn check_for_updates(app: &App) -> Result<ExitCode> {
    let store = app.open_writable_store()?;
    // A check may include a dry run, whose progress would look like an ingest.
    let progress = Console { quiet: true, ..app.console }.create_progress();
    let report = watch::check_for_updates(&app.create_context(&store, &progress)?)?;
    if let Some(error) = &report.webhook_error {
        print_error(format_args!("{error}; the next check tries again"));
    }
    let heading = if report.topics.is_empty() {
        "Nothing has been gathered, so nothing is watched.".into()
    } else {
        format!("Checked {}. New findings: {}.", report.topics.join(", "), report.new_notices.len())
    };
    app.console
        .print_result(&report, format_args!("{heading}\n{}", join_lines(&report.notices, "")))?;
    Ok(exit_code::from_failures(report.has_failures()))
}

fn print_notices(notices: &[Notice], console: Console) -> Result<ExitCode> {
    console.print_result(&json!({ "findings": notices }), join_lines(notices, "No findings."))?;
    Ok(ExitCode::SUCCESS)
}
