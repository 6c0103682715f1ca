//! The command `match`: adds asset IDs and site report values to a spreadsheet.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use tochi_formats::FileEntry;
use tochi_formats::table::spreadsheet::Spreadsheet;
use tochi_pipeline::run::batch_match::{self, GatherEvent, MatchOutcome};
use tochi_query::batch_match::{BatchMatcher, ColumnOverrides};

use crate::app::App;
use crate::cli::Match;
use crate::output::exit_code;
use crate::output::run_report::print_failures;
use crate::output::stderr::{print_error, print_message};
use crate::output::text::format_count;

/// Matches the rows of the input, writes the output, and prints the counts and any missing data.
pub fn run(args: Match, app: &App) -> Result<ExitCode> {
    let columns = ColumnOverrides { id: args.id, address: args.address, name: args.name };
    let input = FileEntry::from_path(&args.input)?.with_encoding(args.encoding.encoding);
    let matcher = BatchMatcher::read(&input, args.sheet.as_deref(), &columns)?;
    let output = Spreadsheet::create_output(&args.output, args.force)?;
    let MatchOutcome { results, remaining, has_gather_failures } = batch_match::match_rows(
        &app.location,
        || app.create_launcher(),
        &matcher,
        args.lang,
        args.gather,
        &print_event,
    )?;

    let output_name = args.output.display().to_string();
    let row_count = results.counts.values().sum::<u64>();
    let headings = matcher.list_input_headings();
    let commands: Vec<_> = remaining.commands.iter().map(ToString::to_string).collect();
    let mut text = format!(
        "Wrote {} to {output_name}, located by {}.\n",
        format_count(row_count, "row"),
        headings.join(", ")
    );
    for (certainty, count) in &results.counts {
        writeln!(text, "{count:>8}  {}", certainty.name())?;
    }
    if !commands.is_empty() {
        writeln!(
            text,
            "Some rows lack data. These fetch what the publishers have, and so does --gather:\n  {}",
            commands.join("\n  ")
        )?;
    }
    for message in &remaining.missing_settings {
        writeln!(text, "{message}.")?;
    }
    let counts_by_name: BTreeMap<_, _> =
        results.counts.iter().map(|(certainty, count)| (certainty.name(), *count)).collect();
    let summary = json!({
        "rows": row_count,
        "output": output_name,
        "columns": headings,
        "matches": counts_by_name,
        "gather": commands,
        "lacking": remaining.missing_settings,
    });

    matcher.append_results(results).write(output)?;
    app.console.print_result(&summary, text)?;
    Ok(exit_code::from_failures(has_gather_failures))
}

fn print_event(event: GatherEvent<'_>) {
    match event {
        GatherEvent::Started(command) => print_message(command),
        GatherEvent::Finished(Ok(report)) => print_failures(report),
        GatherEvent::Finished(Err(error)) => print_error(format_args!("{error:#}")),
    }
}
