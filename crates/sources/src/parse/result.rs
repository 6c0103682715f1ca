//! The output of a registry source's parser.

use anyhow::Result;
use tochi_formats::FileEntry;
use tochi_geo::Bounds;
use tochi_model::{Diagnostics, Edition, Field, Record};

use super::{RowCounts, UnlistedCodes};

/// The records of one document, and what the parser learned about the document itself.
#[derive(Debug, Default)]
pub struct ParseResult {
    /// Keys are unique. A record is a shape, a position, a table of addresses or a row of a building list.
    pub records: Vec<Record>,
    /// The number of rows, buildings or items in the input, whether stored or skipped.
    pub rows_read: usize,
    /// The number of stored rows or items that have no shape.
    pub row_count: usize,
    /// The keys of records that are in the file, but were skipped for an invalid geometry.
    pub unreadable_keys: Vec<String>,
    /// The extent that the file describes, for a source that is not divided into grid squares (meshes).
    pub bounds: Option<Bounds>,
    /// The edition according to the file's own timestamp.
    pub edition: Edition,
    /// Whether the file declares that it may contain only some rows of its building list.
    pub is_partial: bool,
    pub diagnostics: Diagnostics,
    /// Codes that are in no code list. Their values are left unknown.
    pub unlisted_codes: UnlistedCodes,
}

impl ParseResult {
    /// Returns the number of buildings, areas and rows. Venues are not counted.
    pub fn count_records(&self) -> usize {
        self.row_count + self.records.iter().filter_map(Record::shape).count()
    }

    /// Moves the diagnostics into the row counts of `file`, and fails unless those balance.
    pub fn take_row_counts(&mut self, file: &FileEntry) -> Result<RowCounts> {
        // A record of the Address Base Registry packs many rows, which are counted individually.
        let packs_rows = self.records.first().is_some_and(|first| first.get(Field::Rows).is_some());
        let stored = if packs_rows { self.row_count } else { self.records.len() };
        let diagnostics = std::mem::take(&mut self.diagnostics);
        RowCounts::validate_counts(file, self.rows_read, stored, diagnostics)
    }
}
