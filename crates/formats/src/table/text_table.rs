//! Reads small tables from CSV, xlsx or HTML into memory as text. The text of a merged cell is
//! repeated in each cell that it covers.

use anyhow::Result;

use super::csv::CsvReader;
use super::limits::{check_cell_count, check_file_size};
use super::xlsx::read_quantity_tables;
use crate::{FileEntry, Text};

pub use super::html::{extract_html_text, parse_html_document, parse_html_tables};
pub use super::{TextRow, TextTable};

/// The file extensions that identify a table.
pub const EXTENSIONS: [&str; 5] = ["csv", "tsv", "xlsx", "html", "htm"];

/// Returns whether `entry` is read as CSV. Excel saves tab-separated text as `.txt`, but that
/// extension is too common to be in [`EXTENSIONS`].
pub(crate) fn is_delimited(entry: &FileEntry) -> bool {
    super::csv::has_csv_extension(entry) || entry.has_extension("txt")
}

/// Reads every worksheet or table in `entry`.
///
/// For CSV, `is_header` identifies the header row, which also determines the separator. Each row above
/// the header becomes one cell. Those rows and the header have the row number 0.
pub fn read_tables(
    entry: &FileEntry,
    is_header: impl Fn(&[Text]) -> bool,
) -> Result<Vec<TextTable>> {
    check_file_size(entry)?;
    if is_delimited(entry) {
        let Some(reader) = CsvReader::open(entry, is_header)? else { return Ok(Vec::new()) };
        // Check the cell limit in a separate pass, before any cell is stored.
        let mut cell_count = 0;
        reader.for_each_ragged(|_| {
            cell_count += reader.column_names().len();
            Ok(check_cell_count(cell_count).map_err(|error| entry.error(error))?)
        })?;
        let mut table: TextTable =
            reader.preamble().iter().map(|text| (0, vec![text.clone()])).collect();
        table.push((0, reader.column_names().iter().map(ToString::to_string).collect()));
        reader.for_each_ragged(|row| {
            let texts = (0..reader.column_names().len())
                .map(|column| Ok(row.get_text(Some(column))?.into_owned()));
            table.push((row.line(), texts.collect::<Result<_>>()?));
            Ok(())
        })?;
        return Ok(vec![table]);
    }
    if entry.has_extension("xlsx") {
        return read_quantity_tables(entry);
    }
    Ok(parse_html_tables(&read_text(entry)?).map_err(|error| entry.error(error))?)
}

/// Reads and decodes a small text file, such as a web page or a settings file.
pub fn read_text(entry: &FileEntry) -> Result<String> {
    check_file_size(entry)?;
    Ok(entry.read_to_string()?)
}

#[cfg(test)]
mod tests {
    use rust_xlsxwriter::Workbook;

    use super::*;
    use crate::table::spreadsheet::Spreadsheet;

    /// Builds a workbook in which each sheet has text at each `(row, column)` of `cells`.
    fn build_workbook(sheet_count: usize, cells: &[(u32, u16)]) -> FileEntry {
        let mut workbook = Workbook::new();
        for _ in 0..sheet_count {
            let sheet = workbook.add_worksheet();
            for &(row, column) in cells {
                sheet.write_string(row, column, "a").unwrap();
            }
        }
        FileEntry::from_bytes("a.xlsx", &workbook.save_to_buffer().unwrap())
    }

    fn exceeds_cell_limit<T>(result: Result<T>) -> bool {
        result.is_err_and(|error| error.to_string().contains("over 20000 cells"))
    }

    #[test]
    fn cell_limit_applies_to_all_sheets_together() {
        assert!(read_tables(&build_workbook(1, &[(0, 15_000)]), |_| true).is_ok());
        assert!(exceeds_cell_limit(read_tables(&build_workbook(2, &[(0, 15_000)]), |_| true)));
    }

    #[test]
    fn padding_cells_count_towards_the_cell_limit() {
        let csv = "a,".repeat(15_000) + "\n1\n2\n";
        assert!(exceeds_cell_limit(read_tables(
            &FileEntry::from_bytes("a.csv", csv.as_bytes()),
            |_| true
        )));

        let workbook = build_workbook(1, &[(0, 15_000), (1, 0)]);
        assert!(exceeds_cell_limit(Spreadsheet::read(&workbook, None, |_| 1)));

        let html = format!("<table><tr><td colspan=999><td rowspan=31>{}", "<tr>".repeat(30));
        assert!(exceeds_cell_limit(parse_html_tables(&html)));
    }
}
