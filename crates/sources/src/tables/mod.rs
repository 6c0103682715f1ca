//! Parses human-readable tables that list buildings by name and address: securities filings, public
//! registers and the operator's spreadsheet. Each building becomes a [`Record`], which is later matched
//! to a building of the registry by its name and address.

mod address;
mod cells;
mod header;
mod headings;
mod structure;
mod units;

use std::collections::BTreeMap;

use anyhow::Result;
use tochi_address::{AddressKey, build_name_key};
use tochi_formats::table::text_table::{self, TextTable};
use tochi_formats::{FileEntry, Text};
use tochi_model::{
    Confidence, Diagnostics, Field, Method, Record, SkipReason, Source, Value, sha256,
};

use self::header::Table;
pub use self::headings::{Column, classify_heading, normalize_heading};
use crate::parse::ParseResult;

/// The reader version of every source that uses this parser.
pub const READER_VERSION: u32 = 3;

/// The names in rows of totals, which are not buildings.
const TOTAL_ROW_NAMES: [&str; 7] =
    ["合計", "小計", "計", "ポートフォリオ合計", "total", "subtotal", "grandtotal"];

/// Maps a normalized heading to the meaning of its column.
pub type HeadingClassifier<'a> = &'a dyn Fn(&str) -> Option<Column>;

/// What the tables say about one building.
#[derive(Default)]
pub struct BuildingEntry {
    pub name: String,
    pub address: Option<String>,
    /// The value of each field. An empty text marks a field whose rows disagree.
    pub facts: BTreeMap<Field, Value>,
}

/// Returns the buildings in `text_tables`, joining the rows that have the same name and a compatible
/// address. Returns `None` if no table has a column of names. Rows are counted in `result`.
pub fn read_building_entries(
    text_tables: &[TextTable],
    classify: HeadingClassifier<'_>,
    ParseResult { diagnostics, rows_read, .. }: &mut ParseResult,
) -> Option<Vec<BuildingEntry>> {
    let mut tables = Vec::new();
    // A title or a footnote can be laid out as a table of its own.
    let mut shared_notes = Vec::new();
    for text_table in text_tables {
        match Table::find(text_table, classify) {
            Some(table) => tables.push(table),
            None => shared_notes.extend(header::list_notes(text_table)),
        }
    }
    let mut entries_by_name = BTreeMap::<String, Vec<BuildingEntry>>::new();
    for table in &mut tables {
        for note in &shared_notes {
            table.add_note(note);
        }
        for (row_number, cells) in table.rows {
            let location = format!("row {row_number}");
            let entry = cells::parse_row(cells, table, &location, diagnostics);
            // A dash stands for no value, and a Markdown fence or a rule is no row of the table.
            if !entry.name.contains(char::is_alphanumeric) {
                if entry.address.is_some() {
                    diagnostics
                        .add_skipped(SkipReason::new("rows", "no name to match by"), &location);
                    *rows_read += 1;
                }
                continue;
            }
            let is_section_title = cells.len() > 1 && cells.iter().all(|cell| *cell == cells[0]);
            let is_total = TOTAL_ROW_NAMES.contains(&&*entry.name.replace(' ', "").to_lowercase());
            let is_repeated_header =
                classify(&normalize_heading(&entry.name)) == Some(Column::Name);
            if is_section_title || is_total || is_repeated_header {
                continue;
            }
            *rows_read += 1;
            let same_name = entries_by_name.entry(build_name_key(&entry.name)).or_default();
            let is_name_unique = same_name.len() == 1;
            match same_name
                .iter_mut()
                .find(|earlier| earlier.is_same_building(&entry, is_name_unique))
            {
                Some(earlier) => {
                    let reason = SkipReason::new("rows", "joined to another row of their building");
                    diagnostics.add_skipped(reason, &location);
                    earlier.merge(entry, &location, diagnostics);
                }
                None => same_name.push(entry),
            }
        }
    }
    (!tables.is_empty()).then(|| entries_by_name.into_values().flatten().collect())
}

impl BuildingEntry {
    /// Compares the addresses of two entries with the same name. If `is_name_unique`, because only one
    /// earlier entry has that name, a missing or a less specific address also matches.
    fn is_same_building(&self, other: &Self, is_name_unique: bool) -> bool {
        let [left, right] =
            [self, other].map(|entry| entry.address.as_deref().map(AddressKey::from_address));
        left == right
            || is_name_unique
                && left.zip(right).is_none_or(|(left, right)| left.is_compatible_with(&right))
    }

    /// Adds another row of the same building. Rows for its parts or uses can have different values for
    /// a field, which is then unknown.
    fn merge(&mut self, other: Self, location: &str, diagnostics: &mut Diagnostics) {
        self.address =
            [other.address, self.address.take()].into_iter().flatten().max_by_key(String::len);
        for (field, value) in other.facts {
            let existing = self.facts.entry(field).or_insert_with(|| value.clone());
            if *existing != value {
                *existing = Value::Text(String::new());
                diagnostics.add("values left unknown: one building's rows differ", location);
            }
        }
    }

    /// Returns a record with the fields that pass `is_public`. The name and the address are always
    /// included for matching, in fields that are never published.
    pub fn into_record(
        self,
        source: Source,
        id: &str,
        is_public: impl Fn(Field) -> bool,
    ) -> Record {
        let name = Some(Value::Text(self.name));
        let address = self.address.as_deref().map(address::truncate_after_numbers).map(Value::Text);
        let public_facts = [(Field::Name, name.clone()), (Field::Address, address.clone())]
            .into_iter()
            .chain(self.facts.into_iter().map(|(field, value)| (field, Some(value))))
            .filter(|&(field, _)| is_public(field));
        let mut record = Record::new(source, id);
        for (field, value) in
            public_facts.chain([(Field::MatchName, name), (Field::MatchAddress, address)])
        {
            let value = value.filter(|value| value.as_text() != Some(""));
            record.add_fact(field, value, Method::Stated, Confidence::High);
        }
        record
    }

    /// Returns a hash of the normalized name and address, which is the same in every edition.
    pub fn compute_id(&self) -> String {
        let address = self
            .address
            .as_deref()
            .map_or_default(|address| AddressKey::from_address(address).to_search_text());
        compute_short_hash(&[build_name_key(&self.name), address].join(" "))
    }
}

/// Returns the first 12 hexadecimal digits of the SHA-256 of `text`.
pub fn compute_short_hash(text: &str) -> String {
    sha256(text).chars().take(12).collect()
}

/// Returns a predicate for a header row: one with several cells, of which one heads the names.
pub fn create_header_predicate(classify: HeadingClassifier<'_>) -> impl Fn(&[Text]) -> bool {
    |cells| {
        cells.len() > 1
            && cells.iter().any(|cell| classify(&normalize_heading(cell)) == Some(Column::Name))
    }
}

/// Returns whether `file` is named like a CSV file, a workbook or an HTML page.
pub fn has_table_extension(file: &FileEntry) -> bool {
    text_table::EXTENSIONS.iter().any(|extension| file.has_extension(extension))
}

/// Returns the headings of each table in `file` that has a column of names. Parenthesized parts are
/// removed, so `工事完了(予定)年月` becomes `工事完了年月`.
pub fn read_headings(file: &FileEntry) -> Result<Vec<Vec<String>>> {
    let strip_parentheses =
        |heading: &str| normalize_heading(heading).split(['(', ')']).step_by(2).collect();
    let text_tables = text_table::read_tables(file, create_header_predicate(&classify_heading))?;
    let tables = text_tables.iter().filter_map(|table| Table::find(table, &classify_heading));
    Ok(tables
        .map(|table| table.headers.iter().map(|header| strip_parentheses(&header.text)).collect())
        .collect())
}
