//! Prints the report of a run, such as `ingest` or `gather`, with the outcome of each unit (group of input
//! files).

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::process::ExitCode;

use anyhow::Result;
use indicatif::{DecimalBytes, HumanCount};

use tochi_pipeline::report::{
    BuildingCounts, DiskEstimate, FeedCounts, RunReport, UnitOutcome, UnitReport,
};

use super::console::Console;
use super::exit_code;
use super::lines::{
    DiffTable, HoldLine, JobLine, ReleaseLine, format_source_edition, format_unchanged_partitions,
};
use super::progress::format_duration;
use super::stderr::{print_error, print_message};
use super::text::format_count;

/// Prints the failures of `report` to standard error and the report to standard output, and returns the
/// exit code.
pub fn print_report(report: &RunReport, console: Console) -> Result<ExitCode> {
    print_failures(report);
    console.print_result(report, ReportText(report))?;
    Ok(exit_code::from_report(report))
}

/// Prints the errors, refusals and holds of `report`, and its first dead letter, to standard error.
pub fn print_failures(report: &RunReport) {
    let unit_errors = report.units.iter().flat_map(|unit| &unit.errors);
    // A publisher that refuses every request gives each of its units the same error.
    let mut printed_errors = HashSet::new();
    let errors = unit_errors.chain(&report.errors).chain(report.refusals());
    errors.filter(|error| printed_errors.insert(*error)).for_each(print_error);
    for hold in report.units.iter().flat_map(|unit| &unit.holds) {
        print_message(HoldLine { hold, shows_id: !report.is_dry_run() });
    }
    if let Some(first) = report.dead_letters.first() {
        print_error(format_args!(
            "{} failed for good, which `tochi job retry` tries again: {}",
            format_count(report.dead_letters.len() as u64, "job"),
            JobLine(first)
        ));
    }
}

struct ReportText<'a>(&'a RunReport);

impl Display for ReportText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let report = self.0;
        for unit in &report.units {
            write_unit(f, unit)?;
        }
        for note in &report.notes {
            writeln!(f, "{note}")?;
        }
        for release in &report.releases {
            writeln!(f, "{}", ReleaseLine(&release.summary))?;
            if !release.hashes.unchanged.is_empty() {
                writeln!(f, "  {}", format_unchanged_partitions(&release.hashes))?;
            }
        }
        if let Some(buildings) = &report.buildings
            && report.units.iter().any(|unit| unit.source.source().is_some())
        {
            write_building_counts(f, buildings)?;
        }
        for diff in &report.diffs {
            write!(f, "{}", DiffTable { title: &diff.source, areas: &diff.areas })?;
            write_notes(f, &diff.notes)?;
        }
        if report.is_refused() {
            writeln!(f, "The run is refused, and none of that is changed.")?;
        } else if let Some(estimate) = &report.disk {
            write_disk_estimate(f, estimate)?;
        }
        if !report.phases.is_empty() {
            let durations: Vec<_> = report
                .phases
                .iter()
                .map(|phase| format!("{} {}", phase.phase, format_duration(phase.seconds)))
                .collect();
            writeln!(f, "Time: {}.", durations.join(", "))?;
        }
        Ok(())
    }
}

fn write_unit(f: &mut fmt::Formatter<'_>, unit: &UnitReport) -> fmt::Result {
    write!(f, "{} {}: ", format_source_edition(&unit.source, unit.edition.as_ref()), unit.name)?;
    match unit.state {
        UnitOutcome::Unchanged => writeln!(f, "unchanged"),
        UnitOutcome::Queued => writeln!(f, "queued for `tochi worker`"),
        UnitOutcome::Held => writeln!(f, "held, so nothing of it is published"),
        UnitOutcome::Refused => writeln!(f, "refused"),
        UnitOutcome::Failed => writeln!(f, "failed, so nothing of it is published"),
        UnitOutcome::Admitted => write_admitted_counts(f, unit),
    }?;
    let rows = &unit.rows;
    if rows.read > rows.stored {
        let [read, stored, skipped] =
            [rows.read, rows.stored, rows.skipped.values().sum()].map(HumanCount);
        writeln!(f, "  {read} read: {stored} stored, {skipped} left out")?;
    }
    write_notes(f, &unit.notes)
}

fn write_admitted_counts(f: &mut fmt::Formatter<'_>, unit: &UnitReport) -> fmt::Result {
    let UnitReport { record_count, venue_count, file_count, changed_file_count, .. } = *unit;
    let records = format_count(record_count, unit.record_noun);
    let venues = format_count(venue_count, "venue");
    match (record_count, venue_count) {
        (_, 0) => write!(f, "{records}"),
        (0, _) => write!(f, "{venues}"),
        _ => write!(f, "{records} and {venues}"),
    }?;
    if file_count == 1 {
        writeln!(f)
    } else if file_count == changed_file_count {
        writeln!(f, " in {file_count} files")
    } else {
        writeln!(f, " in the {changed_file_count} of {file_count} files that changed")
    }
}

fn write_notes(f: &mut fmt::Formatter<'_>, notes: &[String]) -> fmt::Result {
    notes.iter().try_for_each(|note| writeln!(f, "  {note}"))
}

fn write_building_counts(f: &mut fmt::Formatter<'_>, counts: &BuildingCounts) -> fmt::Result {
    let FeedCounts { created, changed, merged, split, gone } = counts.changes;
    write!(
        f,
        "The registry has {}: {} new, {} changed",
        format_count(counts.total, "building"),
        HumanCount(created),
        HumanCount(changed)
    )?;
    for (count, label) in [(merged, "now part of another"), (split, "split off"), (gone, "gone")] {
        if count > 0 {
            write!(f, ", {} {label}", HumanCount(count))?;
        }
    }
    writeln!(f, ".")
}

fn write_disk_estimate(f: &mut fmt::Formatter<'_>, estimate: &DiskEstimate) -> fmt::Result {
    let DiskEstimate { payloads, database, layers, scratch } = *estimate;
    let total = DecimalBytes(payloads + database + layers);
    let [payloads, database, layers, scratch] =
        [payloads, database, layers, scratch].map(DecimalBytes);
    writeln!(
        f,
        "This was a dry run, and wrote nothing. The real run needs about {total}: {payloads} of \
         payloads, {database} of database and {layers} of layers. It also needs {scratch} of scratch space."
    )
}
