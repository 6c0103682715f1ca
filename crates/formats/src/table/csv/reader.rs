//! Reads a CSV file row by row, for callers that know which columns to expect.

use std::borrow::Cow;
use std::fmt::Display;

use anyhow::Result;
use csv::ByteRecord;
use tochi_model::{Check, InputError};

use super::layout::{Detection, Layout, format_cell_count_error, get_location};
use crate::io::encoding::decode_utf8;
use crate::{FileEntry, InputLocation, Text};

/// A CSV file whose header row has been found.
pub struct CsvReader {
    entry: FileEntry,
    layout: Layout<()>,
}

/// One row of a [`CsvReader`].
pub struct CsvRow<'a> {
    reader: &'a CsvReader,
    cells: &'a ByteRecord,
}

impl CsvReader {
    /// Finds the header row, or returns `None` if `is_header` accepts none of the first rows.
    pub fn open(entry: &FileEntry, is_header: impl Fn(&[Text]) -> bool) -> Result<Option<Self>> {
        Ok(match Layout::detect(entry, |names| Ok(is_header(names).then_some(())))? {
            Detection::Found(layout) => Some(Self { entry: entry.clone(), layout }),
            Detection::NoHeader { .. } => None,
        })
    }

    /// Returns the trimmed cells of the header row.
    pub fn column_names(&self) -> &[Text] {
        &self.layout.column_names
    }

    /// Returns the text of each row above the header.
    pub(crate) fn preamble(&self) -> &[String] {
        &self.layout.preamble
    }

    /// Calls `visit` with each non-blank row. A row with too few cells is an error.
    pub fn for_each(&self, mut visit: impl FnMut(&CsvRow<'_>) -> Result<()>) -> Result<()> {
        let column_count = self.layout.column_count();
        self.layout.for_each_data_row(&self.entry, |cells| {
            let row = CsvRow { reader: self, cells };
            anyhow::ensure!(
                cells.len() >= column_count,
                row.error(format_cell_count_error(cells, column_count))
            );
            visit(&row)
        })
    }

    /// Calls `visit` with each non-blank row, including short ones such as footnotes and totals.
    pub fn for_each_ragged(&self, mut visit: impl FnMut(&CsvRow<'_>) -> Result<()>) -> Result<()> {
        self.layout.for_each_data_row(&self.entry, |cells| visit(&CsvRow { reader: self, cells }))
    }
}

impl CsvRow<'_> {
    /// Returns the trimmed text in `column`, or an empty string if the column is `None` or absent.
    pub fn get_text(&self, column: Option<usize>) -> Result<Cow<'_, str>, InputError> {
        let bytes = column.and_then(|column| self.cells.get(column)).unwrap_or_default();
        decode_utf8(bytes.trim_ascii())
            .map(Cow::Borrowed)
            .map_err(|cause| self.error(cause).with_check(Check::Text))
    }

    /// Works like [`CsvRow::get_text`] for a column of codes. If a program has rewritten the code as a number
    /// without losing a digit, as in `10201.0`, `10,201` or `1.0201E+04`, it returns the digits.
    pub fn get_code(&self, column: Option<usize>) -> Result<Cow<'_, str>, InputError> {
        let text = self.get_text(column)?;
        Ok(restore_digits(&text).map_or(text, Cow::Owned))
    }

    /// Returns the 1-based line on which the row starts.
    pub fn line(&self) -> u64 {
        self.cells.position().map_or(0, csv::Position::line)
    }

    /// Returns the row's location, for messages.
    pub fn location(&self) -> InputLocation {
        get_location(self.cells)
    }

    /// Creates an error that names the file and the line.
    pub fn error(&self, cause: impl Display) -> InputError {
        self.reader.entry.error(cause).with_location(self.location())
    }
}

/// Returns the digits of an integer that `text` writes as a formatted number, unless some may be rounded off.
fn restore_digits(text: &str) -> Option<String> {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    if is_digits(text) {
        return None;
    }
    let digits = if let Some((mantissa, exponent)) = text.split_once(['E', 'e']) {
        let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        (exponent.parse() == Ok(fraction.len())).then(|| [integer, fraction].concat())?
    } else {
        let integer = text.strip_suffix(".0").unwrap_or(text);
        // One period is a decimal point, and several separate thousands.
        let separator = if integer.matches('.').count() > 1 { '.' } else { ',' };
        let mut groups = integer.split(separator);
        let is_grouped = groups.next().is_some_and(|first| first.len() <= 3)
            && groups.all(|group| group.len() == 3);
        if is_grouped { integer.replace(separator, "") } else { integer.to_owned() }
    };
    (!digits.is_empty() && is_digits(&digits)).then_some(digits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_restored_only_if_it_has_all_its_digits() {
        for text in ["10201.0", "10,201", "1.0201E+04", "1.0201e4"] {
            assert_eq!(restore_digits(text).as_deref(), Some("10201"), "{text}");
        }
        assert_eq!(restore_digits("513.204.614").as_deref(), Some("513204614"));
        assert_eq!(restore_digits("0E+00").as_deref(), Some("0"));
        for text in ["1.02E+04", "1.02015E+04", "10.201", "102,01", "1020,100", ".0", "A1.0", "E0"]
        {
            assert_eq!(restore_digits(text), None, "{text}");
        }
    }
}
