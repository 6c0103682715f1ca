//! Locates the header of a table, and determines the meaning and the unit of each column.

use tochi_formats::table::csv::MAX_HEADER_SEARCH_ROWS;
use tochi_formats::table::text_table::{TextRow, TextTable};

use super::HeadingClassifier;
use super::headings::{Column, is_unrelated_heading, normalize_heading, strip_note_marks};
use super::units::{Quantity, Unit};

/// A table of buildings, split into its header and its data rows.
pub struct Table<'a> {
    /// The index of the column of building names.
    pub name_index: usize,
    pub headers: Vec<Header>,
    /// The rows below the header.
    pub rows: &'a [TextRow],
}

/// The header of one column.
pub struct Header {
    /// The column's cells in all header rows, joined by spaces.
    pub text: String,
    /// The column's meaning and its normalized heading, or `None` if the column is not read.
    pub meaning: Option<(Column, String)>,
    unit_in_heading: Unit,
    unit_in_notes: Unit,
}

impl Header {
    /// Builds the header of the column `index` from `header_rows`.
    fn from_rows(header_rows: &[TextRow], index: usize, classify: HeadingClassifier<'_>) -> Self {
        let cells = header_rows.iter().filter_map(|(_, cells)| cells.get(index));
        let mut texts: Vec<_> = cells.map(|cell| strip_note_marks(cell)).collect();
        texts.dedup();
        let mut levels: Vec<_> = texts.iter().map(|text| normalize_heading(text)).collect();
        levels.dedup();
        let heading = levels.concat();
        let is_unrelated =
            levels.len() > 1 && levels.iter().any(|level| is_unrelated_heading(level));
        let column = if is_unrelated {
            None
        } else {
            // The lowest known heading describes the column, and those above it describe its group.
            levels.iter().rev().find_map(|level| classify(level)).or_else(|| classify(&heading))
        };
        let mut header = Self {
            text: texts.join(" "),
            meaning: column.map(|column| (column, heading)),
            unit_in_heading: Unit::Unstated,
            unit_in_notes: Unit::Unstated,
        };
        if let Some(quantity) = header.get_quantity() {
            header.unit_in_heading = quantity.read_heading(&header.text);
        }
        header
    }

    fn get_quantity(&self) -> Option<Quantity> {
        match self.meaning {
            Some((Column::Field(field), _)) => Quantity::from_field(field),
            _ => None,
        }
    }
}

/// Returns the text of each row that has only one distinct text, such as a title or a footnote.
pub fn list_notes(rows: &[TextRow]) -> impl Iterator<Item = &String> {
    rows.iter().filter_map(|(_, cells)| {
        let mut filled = cells.iter().filter(|cell| !cell.trim().is_empty());
        let first = filled.next()?;
        filled.all(|cell| cell == first).then_some(first)
    })
}

/// Returns whether any of `cells` has a digit that is not a part of the unit ㎡.
fn has_numbers(cells: &[String]) -> bool {
    cells.iter().any(|cell| {
        !cell.contains(['㎡', '²'])
            && normalize_heading(cell).contains(|character: char| character.is_ascii_digit())
    })
}

impl<'a> Table<'a> {
    /// Splits `rows` at the header. Returns `None` if `classify` finds no column of names.
    ///
    /// The header continues over each row whose name cell is merged with the one above, or is empty in
    /// a row without numbers, such as a row of units.
    pub fn find(rows: &'a TextTable, classify: HeadingClassifier<'_>) -> Option<Self> {
        let (header_start, name_index) =
            rows.iter().take(MAX_HEADER_SEARCH_ROWS).enumerate().find_map(
                |(row_index, (_, cells))| {
                    let name_index = cells.iter().position(|cell| {
                        classify(&normalize_heading(cell)) == Some(Column::Name)
                    })?;
                    let is_title = cells.iter().all(|cell| *cell == cells[name_index]);
                    (!is_title).then_some((row_index, name_index))
                },
            )?;
        let has_no_name = |cells: &[String]| cells.get(name_index).is_none_or(String::is_empty);
        let (title_rows, rest) = rows.split_at(header_start);
        let name_heading = rest[0].1.get(name_index);
        let is_header_row = |cells: &[String]| {
            cells.get(name_index) == name_heading || has_no_name(cells) && !has_numbers(cells)
        };
        let header_row_count = rest.iter().take_while(|(_, cells)| is_header_row(cells)).count();
        let (header_rows, data_rows) = rest.split_at(header_row_count);
        let column_count = header_rows.iter().map(|(_, cells)| cells.len()).max()?;
        let headers =
            (0..column_count).map(|index| Header::from_rows(header_rows, index, classify));
        let mut table = Self { name_index, headers: headers.collect(), rows: data_rows };
        for (_, cells) in title_rows {
            table.add_note(&cells.join(" "));
        }
        for note in list_notes(data_rows) {
            table.add_note(note);
        }
        // A row of units that has a digit, as in `ft2`, is not a part of the header.
        for (_, cells) in data_rows.iter().filter(|(_, cells)| has_no_name(cells)) {
            table.add_note(&cells.join(" "));
        }
        Some(table)
    }

    /// Applies the units that `note`, a title or a footnote, states to the columns.
    pub fn add_note(&mut self, note: &str) {
        for header in &mut self.headers {
            if let Some(quantity) = header.get_quantity() {
                header.unit_in_notes = header.unit_in_notes.merge(quantity.read_note(note));
            }
        }
    }

    /// Returns the unit of the column `index` in the row `cells`. The heading and the other cells of the
    /// row take precedence over the notes.
    pub fn find_unit(&self, cells: &[String], index: usize) -> Unit {
        let header = &self.headers[index];
        let Some(quantity) = header.get_quantity() else { return Unit::Unstated };
        let mut unit = header.unit_in_heading;
        for (other_index, (cell, other)) in cells.iter().zip(&self.headers).enumerate() {
            let is_adjacent = other_index == index + 1;
            // A cell further away may be about another column, so it cannot override the heading.
            if other.meaning.is_none() && (is_adjacent || header.unit_in_heading == Unit::Unstated)
            {
                unit = unit.merge(quantity.read_other_cell(cell, &other.text, is_adjacent));
            }
        }
        unit.or(header.unit_in_notes)
    }
}
