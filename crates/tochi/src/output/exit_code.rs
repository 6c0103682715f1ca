//! Chooses the exit code of a command that ran to its end.

use std::process::ExitCode;

use tochi_pipeline::report::{RunReport, UnitOutcome};

/// The exit code of a command that finished, although some input was held (quarantined) or a job failed.
const PARTIAL_FAILURE: u8 = 3;

/// Returns 3 if the command `has_failures`, and otherwise 0.
pub fn from_failures(has_failures: bool) -> ExitCode {
    if has_failures { PARTIAL_FAILURE.into() } else { ExitCode::SUCCESS }
}

/// Returns 1 if the run was refused or all of its inputs failed, 3 if anything else was held or failed, and
/// otherwise 0.
pub fn from_report(report: &RunReport) -> ExitCode {
    if report.is_refused() {
        return ExitCode::FAILURE;
    }
    if !report.dead_letters.is_empty() || report.count_units(UnitOutcome::Held) > 0 {
        return PARTIAL_FAILURE.into();
    }
    match report.count_failures() {
        0 => ExitCode::SUCCESS,
        count if count == report.units.len() + report.errors.len() => ExitCode::FAILURE,
        _ => PARTIAL_FAILURE.into(),
    }
}
