//! The command `address`: normalizes and geocodes addresses.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use tochi_formats::LineReader;
use tochi_query::geocode::gazetteer::{
    self, AddressLookup, AddressMatch, Gazetteer, MAX_INPUT_LENGTH,
};

use crate::app::App;
use crate::cli::Address;
use crate::output::exit_code;
use crate::output::stderr::print_error;
use crate::output::text::sanitize_text;

const OUTPUT_BUFFER_BYTES: usize = 1 << 16;
/// A character has at most four bytes in UTF-8.
const MAX_LINE_BYTES: usize = 4 * MAX_INPUT_LENGTH;

#[derive(Clone, Copy)]
enum OutputFormat {
    Json,
    /// One line for each lookup, with only the number of its other candidates.
    OneLine,
    /// An additional line for each other candidate.
    WithCandidates,
}

/// Looks up the address in the arguments, or else each line of standard input.
pub fn run(args: &Address, app: &App) -> Result<ExitCode> {
    let format = if app.console.json {
        OutputFormat::Json
    } else if args.words.is_empty() {
        OutputFormat::OneLine
    } else {
        OutputFormat::WithCandidates
    };
    app.open_store()?.db.read(|tx| {
        let mut gazetteer = Gazetteer::open(tx)?;
        ensure!(
            !gazetteer.is_empty(),
            "no addresses are loaded; ingest the Address Base Registry's tables, such as \
             mt_town_pref13.csv.zip"
        );
        let mut output = BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, io::stdout().lock());
        let mut has_invalid_lines = false;
        if args.words.is_empty() {
            let lines = LineReader::new(io::stdin(), MAX_LINE_BYTES, args.encoding.encoding);
            has_invalid_lines = look_up_stdin_lines(lines, &mut gazetteer, format, &mut output)?;
        } else {
            write_lookup(&gazetteer.look_up(&args.words.join(" "))?, format, &mut output)?;
        }
        output.flush()?;
        Ok(exit_code::from_failures(has_invalid_lines))
    })
}

/// Writes one result for each line of standard input, and returns whether any line was invalid.
fn look_up_stdin_lines(
    mut lines: LineReader,
    gazetteer: &mut Gazetteer<'_>,
    format: OutputFormat,
    output: &mut impl Write,
) -> Result<bool> {
    let mut has_invalid_lines = false;
    for line_number in 1u64.. {
        let Some(line) = lines.next_line().context("standard input")? else { break };
        let line = line.and_then(|line| gazetteer::validate_length(&line).map(|()| line));
        // An invalid line gets an empty result, so that the output lines still match the input lines.
        let line = line.unwrap_or_else(|error| {
            print_error(format_args!("standard input, line {line_number}: {error}"));
            has_invalid_lines = true;
            "".into()
        });
        write_lookup(&gazetteer.look_up(&line)?, format, output)?;
        // A program that sends one address at a time is waiting for this result.
        if lines.is_buffer_empty() {
            output.flush()?;
        }
    }
    Ok(has_invalid_lines)
}

fn write_lookup(
    lookup: &AddressLookup,
    format: OutputFormat,
    output: &mut impl Write,
) -> io::Result<()> {
    match format {
        OutputFormat::Json => serde_json::to_writer(&mut *output, lookup)?,
        OutputFormat::OneLine => {
            write_match(&lookup.resolved, output)?;
            if !lookup.candidates.is_empty() {
                write!(output, "\t{} candidates", lookup.candidates.len())?;
            }
        }
        OutputFormat::WithCandidates => {
            write_match(&lookup.resolved, output)?;
            for candidate in &lookup.candidates {
                write!(output, "\n  or ")?;
                write_match(candidate, output)?;
            }
        }
    }
    writeln!(output)
}

/// Writes the normalized address, the unparsed remainder, the level and the position, separated by tabs.
fn write_match(address: &AddressMatch, output: &mut impl Write) -> io::Result<()> {
    write!(
        output,
        "{}\t{}\t{}\t",
        sanitize_text(&address.address()),
        sanitize_text(&address.rest),
        address.level.name()
    )?;
    if let Some((lat, lon)) = address.lat.zip(address.lon) {
        write!(output, "{lat},{lon}")?;
    }
    if let Some(level) = address.position_level
        && level != address.level
    {
        write!(output, " (of the {})", level.name())?;
    }
    Ok(())
}
