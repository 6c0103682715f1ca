//! The command `job`: lists the queue, and retries or drops dead letters (permanently failed jobs).

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use tochi_model::JobId;
use tochi_pipeline::{dead_letters, report};
use tochi_store::queue::JobState;

use crate::app::App;
use crate::cli::Job;
use crate::commands::queue;
use crate::output::lines::JobLine;
use crate::output::stderr::print_message;
use crate::output::text::{format_count, join_lines};

/// The order in which `job list` prints the states.
const ALL_STATES: [JobState; 3] = [JobState::Dead, JobState::Leased, JobState::Pending];

/// Runs a subcommand of `job`.
pub fn run(command: Job, app: &App) -> Result<ExitCode> {
    match command {
        Job::List { state, limit } => list_jobs(state, limit, app)?,
        Job::Retry { jobs, enqueue_only } => return retry_jobs(&jobs, enqueue_only, app),
        Job::Drop { jobs } => drop_jobs(&jobs, app)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list_jobs(state: Option<JobState>, limit: u32, app: &App) -> Result<()> {
    let states = if state.is_some() { state.as_slice() } else { &ALL_STATES };
    let jobs = app.open_store()?.db.read(|tx| report::list_jobs(tx, states, limit.into()))?;
    app.console
        .print_result(&json!({ "jobs": jobs }), join_lines(jobs.iter().map(JobLine), "No jobs."))
}

fn retry_jobs(ids: &[JobId], enqueue_only: bool, app: &App) -> Result<ExitCode> {
    let store = app.open_writable_store()?;
    let retried = store.db.write(|tx| dead_letters::retry_dead_letters(tx, ids))?;
    let text = format!("Queued {} again.", format_count(retried.len() as u64, "job"));
    if enqueue_only {
        app.console.print_result(&json!({ "retried": retried }), text)?;
        return Ok(ExitCode::SUCCESS);
    }
    print_message(text);
    queue::print_failures(&queue::drain(&store, app)?, app.console)
}

fn drop_jobs(ids: &[JobId], app: &App) -> Result<()> {
    let dropped =
        app.open_writable_store()?.db.write(|tx| dead_letters::discard_dead_letters(tx, ids))?;
    let text = format!("Dropped {}.", format_count(dropped.len() as u64, "job"));
    app.console.print_result(&json!({ "dropped": dropped }), text)
}
