//! Processes the queue on behalf of a command, and prints what failed.

use std::process::ExitCode;

use anyhow::Result;
use tochi_pipeline::admin::status::QueueFailures;
use tochi_pipeline::drain_queue;
use tochi_store::Store;

use crate::app::App;
use crate::output::console::Console;
use crate::output::exit_code;
use crate::output::lines::{HoldLine, JobLine};
use crate::output::stderr::{print_error, print_message};
use crate::output::text::format_count;

/// Processes the queue until it is empty, and returns the failures that arose meanwhile.
pub fn drain(store: &Store, app: &App) -> Result<QueueFailures> {
    let earlier = QueueFailures::load(store)?;
    app.with_context(store, drain_queue)?;
    QueueFailures::load_since(store, &earlier)
}

/// Processes the queue until it is empty, prints the new dead letters, and returns whether there are any.
pub fn drain_and_print_dead_letters(store: &Store, app: &App) -> Result<bool> {
    let failures = drain(store, app)?;
    print_dead_letters(&failures);
    Ok(!failures.dead_letters.is_empty())
}

/// Prints `failures` as the result of the command, and returns the exit code.
pub fn print_failures(failures: &QueueFailures, console: Console) -> Result<ExitCode> {
    print_dead_letters(failures);
    for hold in &failures.holds {
        print_message(HoldLine { hold, shows_id: true });
    }
    failures.refusals.iter().for_each(print_error);
    let dead_letters = format_count(failures.dead_letters.len() as u64, "job");
    console
        .print_result(failures, format_args!("No job is left. {dead_letters} failed for good."))?;
    Ok(exit_code::from_failures(!failures.is_empty()))
}

fn print_dead_letters(failures: &QueueFailures) {
    failures.dead_letters.iter().map(JobLine).for_each(print_error);
}
