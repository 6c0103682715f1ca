//! The input and the output of detecting which source a local file belongs to.

use std::cell::OnceCell;

use anyhow::Result;
use tochi_formats::FileEntry;
use tochi_geo::{MeshCode, Municipality};
use tochi_model::{Edition, Source};

use crate::parse::{Document, SNIFFED_BYTES};
use crate::recipe::DataSource;
use crate::tables;

/// A document whose source is known, with what its path says about it.
#[derive(Debug)]
pub struct DetectedInput {
    pub source: DataSource,
    pub document: Document,
    /// Documents with the same `unit_path` form one unit, and are admitted together. It is never stored.
    pub unit_path: String,
    /// The name under which the unit is stored and reported.
    pub unit_name: String,
    /// The edition in the name of the file or its dataset.
    pub edition: Edition,
    pub mesh: Option<MeshCode>,
    pub municipality: Option<Municipality>,
    /// Whether the document has every record of its extent: of a municipality in one mesh, of one
    /// filer, or of one spreadsheet.
    pub is_complete: bool,
}

impl DetectedInput {
    /// Creates an undated input that is a unit by itself.
    pub(crate) fn new(source: DataSource, document: Document) -> Self {
        Self {
            source,
            unit_path: document.main_file().path().to_owned(),
            unit_name: document.main_file().location().to_owned(),
            document,
            edition: Edition::default(),
            mesh: None,
            municipality: None,
            is_complete: false,
        }
    }
}

/// A file under detection. It caches what several sources inspect, so that each part is read once.
pub struct FileProbe<'a> {
    pub file: &'a FileEntry,
    /// The source that `--as` names.
    pub requested_source: Option<Source>,
    json_head: OnceCell<String>,
    table_headings: OnceCell<Vec<Vec<String>>>,
}

impl<'a> FileProbe<'a> {
    pub(crate) fn new(file: &'a FileEntry, requested_source: Option<Source>) -> Self {
        Self { file, requested_source, json_head: OnceCell::new(), table_headings: OnceCell::new() }
    }

    /// Returns whether the file has the extension `.json`, and all of `keys` occur near its start.
    pub fn has_json_keys(&self, keys: &[&str]) -> Result<bool> {
        if !self.file.has_extension("json") {
            return Ok(false);
        }
        let head = if let Some(head) = self.json_head.get() {
            head
        } else {
            let head = self.file.read_head_text(SNIFFED_BYTES)?;
            self.json_head.get_or_init(|| head)
        };
        Ok(keys.iter().all(|key| head.contains(&format!("\"{key}\""))))
    }

    /// Returns the headings of each table in the file that has a column of building names.
    pub fn read_table_headings(&self) -> &[Vec<String>] {
        self.table_headings.get_or_init(|| tables::read_headings(self.file).unwrap_or_default())
    }

    /// Returns the file as a document by itself if `is_match` is true.
    pub fn accept_if(&self, is_match: bool) -> Option<Document> {
        is_match.then(|| Document::File(self.file.clone()))
    }
}
