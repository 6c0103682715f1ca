//! The command `gather --check`.

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::Result;
use tochi_pipeline::GatherRequest;
use tochi_sources::{CheckReport, CheckStatus, FailureKind, PublisherCheck, check_publishers};

use crate::app::App;
use crate::output::exit_code;

/// Tests each publisher that `request` would use, and prints the results.
pub fn run(request: &GatherRequest, app: &App) -> Result<ExitCode> {
    let settings = app.settings.get_fetch_settings()?;
    let report = check_publishers(settings, &request.plan_check(&app.recipes)?);
    app.console.print_result(&report, format_report(&report)?)?;
    let has_failures = report.count_publishers(CheckStatus::Failed) > 0;
    if has_failures && report.count_publishers(CheckStatus::Ok) == 0 {
        return Ok(ExitCode::FAILURE);
    }
    Ok(exit_code::from_failures(has_failures))
}

fn format_report(report: &CheckReport) -> Result<String> {
    let mut text = String::new();
    for check in &report.publishers {
        let PublisherCheck { publisher, sources, status, cause, advice, .. } = check;
        if *status == CheckStatus::Skipped {
            let cause = cause.as_deref().unwrap_or_default();
            let lacks_setting = check.problem == Some(FailureKind::MissingSetting);
            let suffix = if lacks_setting { " under [publishers]" } else { "" };
            writeln!(text, "{status:8} {publisher}: {cause}{suffix}")?;
            continue;
        }
        writeln!(text, "{status:8} {publisher} ({})", sources.join(", "))?;
        for line in cause.iter().chain(advice) {
            writeln!(text, "{:8} {line}", "")?;
        }
    }
    let ok_count = report.count_publishers(CheckStatus::Ok);
    let checked_count = ok_count + report.count_publishers(CheckStatus::Failed);
    writeln!(text, "{ok_count} of {checked_count} publishers answer as expected")?;
    Ok(text)
}
