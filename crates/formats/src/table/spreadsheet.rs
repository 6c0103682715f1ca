//! Reads a user's CSV or xlsx table and writes it back, preserving a workbook's numbers with their
//! formats, and its dates.

use std::cmp::Reverse;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use calamine::Data;
use rust_xlsxwriter::{ExcelDateTime, Format, Workbook};
use tochi_model::InputError;

use super::cell::{Cell, has_no_date};
use super::csv::MAX_HEADER_SEARCH_ROWS;
use super::formula::{escape_formula, unescape_formula};
use super::limits::check_cell_count;
use super::text_table;
use super::xlsx::{Worksheet, WorksheetRow, format_headings, read_worksheets};
use crate::{FileEntry, OutputFile, Text, Value};

/// The width in characters of each data column in a written workbook.
const DATA_COLUMN_WIDTH: u16 = 20;
/// The width in characters of the column of the notes worksheet.
const NOTES_COLUMN_WIDTH: u16 = 140;

/// A table in memory, to which a caller can append columns.
pub struct Spreadsheet {
    /// The text of each row above the header. It is not written.
    pub preamble: Vec<String>,
    /// The column names.
    pub header: Vec<String>,
    /// The non-blank rows below the header, each as wide as the header.
    pub rows: Vec<SpreadsheetRow>,
    /// Notes that are written to a second worksheet, or to a notice file beside a CSV file.
    pub notes: Vec<String>,
}

/// One row of a [`Spreadsheet`].
pub struct SpreadsheetRow {
    cells: Vec<Cell>,
}

impl SpreadsheetRow {
    /// Returns the text of the cell at index `column`, with the zeros and separators that its number
    /// format displays.
    pub fn get_text(&self, column: usize) -> String {
        self.cells[column].format_text()
    }

    /// Returns the value of the cell at index `column` as text, regardless of its number format.
    pub fn get_value_text(&self, column: usize) -> String {
        self.cells[column].format_value()
    }

    /// Returns whether a workbook stores the cell at index `column` as a date or a time.
    pub fn is_date(&self, column: usize) -> bool {
        matches!(self.cells[column].value, Data::DateTime(_) | Data::DateTimeIso(_))
    }

    /// Appends one cell for each of `values`.
    pub fn extend(&mut self, values: impl IntoIterator<Item = Value>) {
        let values = values.into_iter().map(|value| match value {
            Value::Null => Data::Empty,
            other => other.as_f64().map_or_else(|| Data::String(other.to_string()), Data::Float),
        });
        self.cells.extend(values.map(Cell::from));
    }
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|actual| actual.eq_ignore_ascii_case(extension))
}

fn join_names(sheets: &[Worksheet]) -> String {
    sheets.iter().map(|sheet| sheet.name.as_str()).collect::<Vec<_>>().join(", ")
}

impl Spreadsheet {
    /// Reads the table from its header row on, or returns `None` if no row has a `score` above 0.
    ///
    /// The header is the row with the highest `score` among the first rows, and ties go to the row with
    /// more non-empty cells. `sheet_name` restricts a workbook to one worksheet.
    pub fn read(
        entry: &FileEntry,
        sheet_name: Option<&str>,
        score: impl Fn(&[Text]) -> usize,
    ) -> Result<Option<Self>> {
        let rank = |names: &[Text]| {
            let header_score = score(names);
            (header_score > 0)
                .then(|| (header_score, names.iter().filter(|name| !name.is_empty()).count()))
        };
        if text_table::is_delimited(entry) {
            // The first pass accepts no row, and only finds the best rank. The second stops at that row.
            let best_rank = std::cell::Cell::new(None);
            text_table::read_tables(entry, |names| {
                best_rank.set(best_rank.get().max(rank(names)));
                false
            })?;
            let is_header =
                |names: &[Text]| best_rank.get().is_some() && rank(names) == best_rank.get();
            let to_cells = |texts: Vec<String>| {
                texts
                    .iter()
                    .map(|text| Data::String(unescape_formula(text).into()).into())
                    .collect()
            };
            let rows = text_table::read_tables(entry, is_header)?.pop().unwrap_or_default();
            // The header and the rows above it have the line number 0.
            let header_index = rows.iter().rposition(|&(line, _)| line == 0).unwrap_or(0);
            let rows = rows.into_iter().map(|(line, texts)| (line, to_cells(texts)));
            return Self::from_rows(entry, rows.collect(), header_index);
        }
        ensure!(
            entry.has_extension("xlsx"),
            entry.error("unsupported file extension, expected .xlsx, .csv, .tsv or .txt")
        );
        let mut sheets = read_worksheets(entry)?;
        if let Some(sheet_name) = sheet_name {
            ensure!(
                sheets.iter().any(|sheet| sheet.name == sheet_name),
                entry.error(format!(
                    "the workbook has no sheet {sheet_name}; its sheets are {}",
                    join_names(&sheets)
                ))
            );
            sheets.retain(|sheet| sheet.name == sheet_name);
        }
        let find_header = |sheet: &Worksheet| {
            let rows = sheet.rows.iter().take(MAX_HEADER_SEARCH_ROWS).enumerate();
            let ranked = rows.filter_map(|(index, (_, cells))| {
                Some((Reverse(rank(&format_headings(cells))?), index))
            });
            ranked.min().map(|(_, index)| index)
        };
        sheets.retain(|sheet| find_header(sheet).is_some());
        if sheets.len() > 1 {
            bail!(entry.error(format!(
                "the sheets {} each have a matching table; choose one with --sheet",
                join_names(&sheets)
            )));
        }
        let Some(sheet) = sheets.pop() else { return Ok(None) };
        let header_index = find_header(&sheet).unwrap_or(0);
        Self::from_rows(entry, sheet.rows, header_index)
    }

    /// Builds a table whose header is the row at `header_index`, and pads all rows to one width.
    fn from_rows(
        entry: &FileEntry,
        mut rows: Vec<WorksheetRow>,
        header_index: usize,
    ) -> Result<Option<Self>> {
        let preamble = rows
            .drain(..header_index)
            .map(|(_, cells)| format_headings(&cells).join(" "))
            .collect();
        let count_used_cells = |cells: &[Cell]| {
            cells.iter().rposition(|cell| !cell.is_blank()).map_or(0, |last| last + 1)
        };
        rows.retain(|(_, cells)| count_used_cells(cells) > 0);
        let width = rows.iter().map(|(_, cells)| count_used_cells(cells)).max().unwrap_or(0);
        check_cell_count(rows.len() * width).map_err(|error| entry.error(error))?;
        let mut rows = rows.into_iter().map(|(_, mut cells)| {
            cells.resize(width, Cell::default());
            SpreadsheetRow { cells }
        });
        let Some(SpreadsheetRow { cells }) = rows.next() else { return Ok(None) };
        let header = format_headings(&cells).into_iter().map(String::from).collect();
        Ok(Some(Self { preamble, header, rows: rows.collect(), notes: Vec::new() }))
    }

    /// Creates the output file for [`Spreadsheet::write`], so that an invalid `path` fails early.
    pub fn create_output(path: &Path, replace: bool) -> Result<OutputFile> {
        ensure!(
            has_extension(path, "xlsx") || has_extension(path, "csv"),
            InputError::new(path.display(), "the output path must end in .xlsx or .csv")
        );
        Ok(OutputFile::create(path, replace)?)
    }

    /// Writes the table as xlsx or CSV, according to the extension of `output`, and commits it.
    pub fn write(&self, output: OutputFile) -> Result<()> {
        let out = BufWriter::new(output.file());
        let is_workbook = has_extension(output.target(), "xlsx");
        let notice = if is_workbook {
            None
        } else {
            Some(output.create_notice_file(&self.notes.join("\n"))?)
        };
        let result = if is_workbook { self.write_workbook(out) } else { self.write_csv(out) };
        result.map_err(|error| output.add_error_context(error))?;
        Ok(notice.into_iter().chain([output]).try_for_each(OutputFile::commit)?)
    }

    /// Writes CSV with a BOM, without which Japanese Excel does not read UTF-8.
    fn write_csv(&self, mut out: impl Write) -> Result<()> {
        out.write_all("\u{feff}".as_bytes())?;
        let mut out = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(out);
        out.write_record(self.header.iter().map(|name| escape_formula(name)))?;
        let to_text = |cell: &Cell| escape_formula(&cell.format_text());
        self.rows.iter().try_for_each(|row| out.write_record(row.cells.iter().map(to_text)))?;
        Ok(out.flush()?)
    }

    fn write_workbook(&self, mut out: impl Write + Send) -> Result<()> {
        let mut workbook = Workbook::new();
        let sheet = workbook.add_worksheet();
        let bold = Format::new().set_bold();
        let [date_format, datetime_format, time_format] =
            ["yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss", "[h]:mm:ss"]
                .map(|pattern| Format::new().set_num_format(pattern));
        for (name, column) in self.header.iter().zip(0..) {
            sheet
                .write_string_with_format(0, column, name, &bold)?
                .set_column_width(column, DATA_COLUMN_WIDTH)?;
        }
        for (cells, row) in self.rows.iter().map(|row| &row.cells).zip(1..) {
            for (cell, column) in cells.iter().zip(0..) {
                match (&cell.value, &cell.format) {
                    (Data::Empty, _) => continue,
                    (&Data::Float(number), Some(format)) if format.code != "General" => {
                        let format = Format::new().set_num_format(&format.code);
                        sheet.write_number_with_format(row, column, number, &format)
                    }
                    (&Data::Float(number), _) => sheet.write_number(row, column, number),
                    (&Data::Bool(boolean), _) => sheet.write_boolean(row, column, boolean),
                    (Data::DateTime(time), _) if has_no_date(time) => {
                        sheet.write_number_with_format(row, column, time.as_f64(), &time_format)
                    }
                    (Data::DateTime(time), _) => {
                        // Copy the components, because the input workbook may use the 1904 date system.
                        let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
                        let value = ExcelDateTime::from_ymd(year, month, day)?.and_hms(
                            hour.into(),
                            minute,
                            second,
                        )?;
                        sheet.write_datetime_with_format(
                            row,
                            column,
                            value,
                            if time.as_f64().fract() == 0.0 {
                                &date_format
                            } else {
                                &datetime_format
                            },
                        )
                    }
                    (other, _) => sheet.write_string(row, column, other.to_string()),
                }?;
            }
        }
        // Freeze the header row, and add a filter to each column.
        let last_row = self.rows.len() as u32;
        let last_column = self.header.len() as u16 - 1;
        sheet.set_freeze_panes(1, 0)?.autofilter(0, 0, last_row, last_column)?;
        let wrapped = Format::new().set_text_wrap();
        workbook
            .add_worksheet()
            .set_name("Notes")?
            .set_column_width(0, NOTES_COLUMN_WIDTH)?
            .write_column_with_format(0, 0, &self.notes, &wrapped)?;
        out.write_all(&workbook.save_to_buffer()?)?;
        Ok(out.flush()?)
    }
}
