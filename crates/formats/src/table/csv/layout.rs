//! Detects the separator and the header row in a CSV file's decoded text, and iterates over its rows.

use std::io::{Cursor, Read};
use std::ops::ControlFlow;

use anyhow::{Result, bail, ensure};
use csv::{ByteRecord, ReaderBuilder, Terminator};
use tochi_model::Check;

use crate::io::encoding::{decode_utf8, is_decode_error};
use crate::io::limited_reader::LimitedReader;
use crate::{FileEntry, InputLocation, Text};

/// The number of rows that are searched for the header, since a title and notes may precede it.
pub const MAX_HEADER_SEARCH_ROWS: usize = 30;
/// A sentinel that is appended to the file. It parses as a separate row, unless the last row has no
/// line terminator or has an unclosed quote.
const END_SENTINEL: &[u8] = b"\0\x04";
/// The size limit of a row. The most detailed coastline of Japan fits within it as WKT.
const MAX_ROW_MIB: usize = 128;
/// The column limit, which equals Excel's.
const MAX_COLUMNS: usize = 16_384;
/// The number of bytes that are searched for the line terminator.
const TERMINATOR_SAMPLE_BYTES: u64 = 64 << 10;
const READ_BUFFER_BYTES: usize = 64 << 10;
/// The cell separators, in the order in which they are tried.
const SEPARATORS: [u8; 4] = *b",\t;|";

/// The structure of a CSV file. `H` is the result of the caller's header parser.
pub(crate) struct Layout<H> {
    pub separator: u8,
    pub column_names: Vec<Text>,
    pub parsed_header: H,
    /// The text of each row above the header.
    pub preamble: Vec<String>,
}

/// The result of [`Layout::detect`].
pub(crate) enum Detection<H> {
    Found(Layout<H>),
    /// No row is a header. `widest_row` is the row with the most cells, for an error message.
    NoHeader {
        widest_row: Vec<Text>,
    },
}

/// What the parser has removed from a row's text.
#[derive(Clone, Copy)]
struct RowSyntax {
    is_terminated: bool,
    /// The number of quotes that enclosed a cell or escaped another quote.
    removed_quote_count: usize,
}

/// Calls `visit` with each row, including the preamble, the header and blank rows. Each row's position is
/// set to the line on which it starts.
fn for_each_raw_row(
    entry: &FileEntry,
    separator: u8,
    mut visit: impl FnMut(&ByteRecord, RowSyntax) -> Result<ControlFlow<()>>,
) -> Result<()> {
    // The terminator is LF, or CR if the sample has CR and no LF. With a one-byte terminator, a row's
    // line number can be computed from `reader.position()`. The CR of a CRLF stays in the last cell.
    let mut text = entry.open_as_utf8()?;
    let mut sample = Vec::new();
    // `text` repeats a decode error, so the rows before the invalid byte are still visited.
    if let Err(error) = text.by_ref().take(TERMINATOR_SAMPLE_BYTES).read_to_end(&mut sample)
        && !is_decode_error(&error)
    {
        bail!(entry.error(error));
    }
    let terminator =
        if sample.contains(&b'\r') && !sample.contains(&b'\n') { b"\r" } else { b"\n" };
    let mut builder = ReaderBuilder::new();
    builder
        .delimiter(separator)
        .terminator(Terminator::Any(terminator[0]))
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(READ_BUFFER_BYTES);
    let bytes = Cursor::new(sample).chain(text).chain(END_SENTINEL).chain(&terminator[..]);
    // A quoted cell can contain any byte, so the loop resets the byte count after each row instead.
    let reset_delimiter = None;
    let mut reader =
        builder.from_reader(LimitedReader::new(bytes, "a row", MAX_ROW_MIB, reset_delimiter));
    let mut row = ByteRecord::new();
    let mut line = 0;
    let mut start = csv::Position::new();
    while reader.read_byte_record(&mut row).map_err(|error| match error.kind() {
        csv::ErrorKind::Io(cause) if is_decode_error(cause) => entry.text_error(cause),
        _ => entry.error(&error).with_location(InputLocation::Line(line + 1)),
    })? {
        reader.get_mut().reset_byte_count();
        if row.len() == 1 && row.as_slice() == END_SENTINEL {
            break;
        }
        // The reader is past the row, so subtract the row's terminator and embedded line breaks.
        let end = reader.position().clone();
        let line_break_count = memchr::memchr_iter(b'\n', row.as_slice()).count() as u64;
        let start_line = end.line().saturating_sub(1 + line_break_count);
        // The reader has also consumed the empty lines above the row, and one byte after each cell.
        let empty_line_count = start_line.saturating_sub(start.line());
        let row_bytes = (end.byte() - start.byte() - empty_line_count) as usize;
        let removed_quote_count = row_bytes.saturating_sub(row.as_slice().len() + row.len());
        start = end;
        let syntax =
            RowSyntax { is_terminated: !strip_end_sentinel(&mut row), removed_quote_count };
        // The reader does not count CR as a line break, so advance by at least one line.
        line = start_line.max(line + 1);
        row.set_position(Some(csv::Position::new().set_line(line).clone()));
        if visit(&row, syntax)?.is_break() {
            break;
        }
    }
    Ok(())
}

/// Removes [`END_SENTINEL`] from the end of the last cell of `row`, and returns whether it was there.
fn strip_end_sentinel(row: &mut ByteRecord) -> bool {
    let stripped_cell = row.iter().next_back().and_then(|cell| cell.strip_suffix(END_SENTINEL));
    let Some(stripped_cell) = stripped_cell.map(<[u8]>::to_vec) else { return false };
    row.truncate(row.len() - 1);
    row.push_field(&stripped_cell);
    true
}

impl<H> Layout<H> {
    /// Finds the first row for which `parse_header` returns `Some`, trying each separator in turn.
    /// If `parse_header` returns an error message, detection fails with it at that row's line.
    pub fn detect(
        entry: &FileEntry,
        parse_header: impl Fn(&[Text]) -> Result<Option<H>, String>,
    ) -> Result<Detection<H>> {
        let mut widest_row = Vec::new();
        let mut is_first_row_too_wide = false;
        for separator in SEPARATORS {
            let mut header_row = None;
            let mut preamble = Vec::new();
            for_each_raw_row(entry, separator, |row, _| {
                let row_error = |cause: &str| entry.error(cause).with_location(get_location(row));
                if row.len() > MAX_COLUMNS {
                    // Report only the first row. A later row may exceed the limit because a wrong
                    // `separator` has split a long WKT value.
                    is_first_row_too_wide |= preamble.is_empty();
                    return Ok(ControlFlow::Break(()));
                }
                let names =
                    row.iter().map(|name| decode_utf8(name).map(|name| Text::from(name.trim())));
                let names = names
                    .collect::<Result<Vec<_>, _>>()
                    .map_err(|cause| row_error(&cause.to_string()).with_check(Check::Text))?;
                if let Some(header) = parse_header(&names).map_err(|cause| row_error(&cause))? {
                    header_row = Some((names, header));
                    return Ok(ControlFlow::Break(()));
                }
                preamble.push(names.join(" "));
                if names.len() > widest_row.len() {
                    widest_row = names;
                }
                if preamble.len() == MAX_HEADER_SEARCH_ROWS {
                    return Ok(ControlFlow::Break(()));
                }
                Ok(ControlFlow::Continue(()))
            })?;
            if let Some((column_names, parsed_header)) = header_row {
                let layout = Self { separator, column_names, parsed_header, preamble };
                return Ok(Detection::Found(layout));
            }
        }
        ensure!(
            !is_first_row_too_wide,
            entry.error(format!("the first row exceeds the limit of {MAX_COLUMNS} columns"))
        );
        Ok(Detection::NoHeader { widest_row })
    }

    /// Calls `visit` with each non-blank row below the header. A malformed row is an error.
    pub fn for_each_data_row(
        &self,
        entry: &FileEntry,
        mut visit: impl FnMut(&ByteRecord) -> Result<()>,
    ) -> Result<()> {
        let column_count = self.column_count();
        let mut row_number = 0;
        for_each_raw_row(entry, self.separator, |row, syntax| {
            row_number += 1;
            let is_blank = |cell: &[u8]| cell.trim_ascii().is_empty();
            let is_preamble_or_header = row_number <= self.preamble.len() + 1;
            if is_preamble_or_header || row.iter().all(is_blank) {
                return Ok(ControlFlow::Continue(()));
            }
            let has_extra_cells = !row.iter().skip(self.column_names.len()).all(is_blank);
            let cause = if self.has_unclosed_quote(row, syntax) {
                "the row has an unclosed quote".into()
            } else if has_extra_cells {
                format_cell_count_error(row, self.column_names.len())
            } else if !syntax.is_terminated && row.len() < column_count {
                format_cell_count_error(row, column_count)
                    + "; the file is truncated, or its last line needs a line break"
            } else {
                return visit(row).map(ControlFlow::Continue);
            };
            bail!(entry.error(cause).with_location(get_location(row)))
        })
    }

    /// Returns the number of columns, excluding the unnamed trailing ones that spreadsheets add.
    pub fn column_count(&self) -> usize {
        self.column_names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
    }

    /// Returns whether `row` has an unclosed quote. In that case the parser either reads to the end
    /// of the file, or takes a later row's opening quote as the closing one, which leaves that row's
    /// closing quote unpaired at the end of a cell.
    fn has_unclosed_quote(&self, row: &ByteRecord, syntax: RowSyntax) -> bool {
        let contains = |cell: &[u8], byte| memchr::memchr(byte, cell).is_some();
        let has_unpaired_quote = |cell: &[u8]| {
            cell.trim_ascii_end().ends_with(b"\"")
                && memchr::memchr_iter(b'"', cell).count() % 2 == 1
        };
        let spans_rows = |cell: &&[u8]| contains(cell, b'\n') && contains(cell, self.separator);
        let reaches_end_of_file = row.as_slice().trim_ascii_end().ends_with(END_SENTINEL);
        // In a well-formed row, each quote in a cell was doubled, and each quoted cell had a pair more.
        let is_well_formed = || {
            let quote_count = memchr::memchr_iter(b'"', row.as_slice()).count();
            let enclosing_count = syntax.removed_quote_count.checked_sub(quote_count);
            enclosing_count.is_some_and(|count| count > 0 && count.is_multiple_of(2))
        };
        let includes_later_row = contains(row.as_slice(), b'\n')
            && row.iter().skip_while(|cell| !spans_rows(cell)).any(has_unpaired_quote)
            && !is_well_formed();
        reaches_end_of_file || includes_later_row
    }
}

/// Returns the error message for a `row` that does not have `expected` cells.
pub(super) fn format_cell_count_error(row: &ByteRecord, expected: usize) -> String {
    format!("the row has {} cells, expected {expected} as in the header", row.len())
}

/// Returns the line on which `row` starts.
pub(crate) fn get_location(row: &ByteRecord) -> InputLocation {
    InputLocation::Line(row.position().map_or(0, csv::Position::line))
}
