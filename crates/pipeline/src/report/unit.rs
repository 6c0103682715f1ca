//! Builds the report of one unit (a group of input files that is admitted as a whole): its outcome, and
//! the counts of its files, records and rows.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::Serialize;
use tochi_model::{Citation, Edition, SourceName, UnitId};
use tochi_registry::db::retrievals;
use tochi_registry::db::units::{self, Unit, UnitState};
use tochi_registry::observations::collisions;
use tochi_sources::{DataSource, DetectedInput, RecipeCatalog, RowCounts, get_registry_source};
use tochi_store::Tx;

use crate::db::holds::{self, Hold};
use crate::db::layer_readings;

/// The result of one unit, or of several small units of one source.
#[derive(Debug, Serialize)]
pub struct UnitReport {
    pub source: SourceName,
    pub name: String,
    /// `None` if the unit is undated.
    pub edition: Option<Edition>,
    pub state: UnitOutcome,
    #[serde(rename = "files")]
    pub file_count: usize,
    /// The number of files that differed from the stored ones.
    #[serde(rename = "files_changed")]
    pub changed_file_count: usize,
    /// The number of records or cells in the changed files.
    #[serde(rename = "records")]
    pub record_count: u64,
    /// The singular noun for one such record.
    #[serde(skip)]
    pub record_noun: &'static str,
    /// The number of venues (shops and other points of interest) in the changed files.
    #[serde(rename = "venues")]
    pub venue_count: u64,
    pub rows: RowSummary,
    pub notes: Vec<String>,
    pub holds: Vec<Hold>,
    pub errors: Vec<String>,
}

/// The row counts of a unit. Each row that was read is either stored or skipped.
#[derive(Debug, Default, Serialize)]
pub struct RowSummary {
    pub read: u64,
    pub stored: u64,
    /// The number of skipped rows for each reason.
    #[serde(rename = "left_out")]
    pub skipped: BTreeMap<String, u64>,
}

/// What a run did with a unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum UnitOutcome {
    /// The unit passed validation.
    Admitted,
    /// The unit's jobs wait for a worker.
    Queued,
    /// The unit's files equal the stored ones.
    Unchanged,
    /// A validation check failed, and the unit awaits the operator's decision.
    Held,
    /// The run would have changed something that `--scope` or `--protect` forbids.
    Refused,
    /// A job of the unit failed permanently.
    Failed,
}

impl UnitReport {
    /// Reports on the local files `inputs` of one unit. `unit_id` is `None` if they are unchanged.
    pub(super) fn from_files(
        tx: &dyn Tx,
        inputs: &[DetectedInput],
        unit_id: Option<UnitId>,
    ) -> Result<Option<Self>> {
        let Some(first) = inputs.first() else { return Ok(None) };
        let mut report = Self::new(&first.source, format_unit_name(first), &first.edition);
        report.file_count = inputs.len();
        for unit in units::get_units(tx, unit_id.as_slice())? {
            report.load_outcome(tx, &unit)?;
        }
        let hold_causes = report.holds.iter_mut().map(|hold| &mut hold.cause);
        for message in report.errors.iter_mut().chain(hold_causes) {
            expand_file_path(message, inputs);
        }
        let is_never_dated = first.source.recipe().is_some_and(|recipe| recipe.is_never_dated());
        if report.state == UnitOutcome::Admitted && report.edition.is_none() && !is_never_dated {
            report.notes.insert(0, "undated, so it ranks oldest; --edition dates it".into());
        }
        Ok(Some(report))
    }

    /// Reports on stored `units`. For a source with many small units, those that have the same outcome
    /// and no error or hold share one report.
    pub(super) fn from_units(
        tx: &dyn Tx,
        recipes: &RecipeCatalog,
        units: &[Unit],
    ) -> Result<Vec<Self>> {
        let mut reports = Vec::<Self>::new();
        for unit in units {
            let source = recipes.resolve_source(&unit.source)?;
            let mut report = Self::new(&source, unit.name.clone(), &unit.edition);
            report.load_outcome(tx, unit)?;
            report.file_count = report.changed_file_count;
            if report.state == UnitOutcome::Admitted && report.file_count == 0 {
                report.state = UnitOutcome::Unchanged;
            }
            let is_similar = |earlier: &&mut Self| {
                earlier.source == report.source && earlier.state == report.state
            };
            if has_many_small_units(&source)
                && report.errors.is_empty()
                && report.holds.is_empty()
                && let Some(earlier) = reports.iter_mut().find(is_similar)
            {
                earlier.merge(report);
            } else {
                reports.push(report);
            }
        }
        Ok(reports)
    }

    fn new(source: &DataSource, name: String, edition: &Edition) -> Self {
        Self {
            source: source.into(),
            name,
            edition: edition.is_dated().then(|| edition.clone()),
            state: UnitOutcome::Unchanged,
            file_count: 0,
            changed_file_count: 0,
            record_count: 0,
            record_noun: get_record_noun(source),
            venue_count: 0,
            rows: RowSummary::default(),
            notes: Vec::new(),
            holds: Vec::new(),
            errors: Vec::new(),
        }
    }

    fn merge(&mut self, other: Self) {
        self.name = "(several)".into();
        self.edition = None;
        self.file_count += other.file_count;
        self.changed_file_count += other.changed_file_count;
        self.record_count += other.record_count;
        self.rows.read += other.rows.read;
        self.rows.stored += other.rows.stored;
        for (reason, count) in other.rows.skipped {
            *self.rows.skipped.entry(reason).or_default() += count;
        }
        self.notes.extend(other.notes);
    }

    /// Sets the outcome from the stored state of `unit`, with its errors, holds or counts.
    fn load_outcome(&mut self, tx: &dyn Tx, unit: &Unit) -> Result<()> {
        let status = units::get_status(tx, unit.id)?;
        self.state = match status.state {
            UnitState::Failed => {
                self.errors = status.cause.unwrap_or_default().lines().map(Into::into).collect();
                UnitOutcome::Failed
            }
            UnitState::Held => {
                self.holds = holds::list_unit_holds(tx, unit)?;
                UnitOutcome::Held
            }
            UnitState::Open => UnitOutcome::Queued,
            UnitState::Dropped => UnitOutcome::Refused,
            UnitState::Admitted | UnitState::Absent | UnitState::Withdrawn => {
                self.load_counts(tx, unit.id)?;
                UnitOutcome::Admitted
            }
        };
        Ok(())
    }

    fn load_counts(&mut self, tx: &dyn Tx, unit_id: UnitId) -> Result<()> {
        let mut row_counts = RowCounts::default();
        let mut extract_urls = BTreeSet::new();
        for reading in retrievals::list_unit_readings(tx, unit_id)? {
            // All windows (bounding boxes) of one extract count as one file.
            let is_new_file = match Citation::strip_window_fragment(&reading.url) {
                Some(extract_url) => extract_urls.insert(extract_url.to_owned()),
                None => true,
            };
            self.changed_file_count += usize::from(is_new_file);
            self.record_count += reading.record_count;
            self.venue_count += reading.venue_count;

            row_counts.merge(
                reading.parse_row_counts().with_context(|| {
                    format!("the stored row counts of unit {unit_id} are damaged")
                })?,
            );
            self.edition = reading.edition.is_dated().then_some(reading.edition);
        }
        if self.changed_file_count > 1 {
            for key in collisions::find_duplicate_keys(tx, unit_id)? {
                let reason =
                    "buildings whose ID occurs in several files, of which one is published";
                row_counts.diagnostics.add(reason, key);
            }
        }
        for file_counts in layer_readings::list_row_counts(tx, unit_id)? {
            self.changed_file_count += 1;
            self.record_count += file_counts.stored;
            row_counts.merge(file_counts);
        }
        self.rows = RowSummary {
            read: row_counts.read,
            stored: row_counts.stored,
            skipped: row_counts.diagnostics.count_skipped_by_reason(),
        };
        self.notes = row_counts.diagnostics.format_lines().collect();
        Ok(())
    }
}

/// Returns the singular noun that reports use for a record of `source`.
pub fn get_record_noun(source: &DataSource) -> &'static str {
    match source {
        DataSource::Registry(source) => get_registry_source(*source).record_noun(),
        DataSource::Layer(recipe) => recipe.record_noun(),
    }
}

/// Returns whether `source` creates a unit for each request, and so hundreds in one run.
fn has_many_small_units(source: &DataSource) -> bool {
    match source {
        DataSource::Registry(source) => get_registry_source(*source).has_many_small_units(),
        DataSource::Layer(recipe) => recipe.accepts_undated_files() && recipe.is_merged(),
    }
}

/// Returns the unit's name, as a path if the unit is named after its main file or that file's ZIP.
fn format_unit_name(input: &DetectedInput) -> String {
    let main_file = input.document.main_file();
    std::iter::once(main_file)
        .chain(main_file.zip())
        .find(|file| input.unit_name == file.location())
        .map_or_else(|| input.unit_name.clone(), ToString::to_string)
}

/// If `message` starts with the name of one of the files of `inputs`, replaces the name with the path.
///
/// A job stores only the text of its error, and knows only file names, since directories are never
/// stored. That text starts with the file name, as [`tochi_model::InputError`] formats it, so this prefix
/// is part of the stored format. A message without it is left unchanged.
fn expand_file_path(message: &mut String, inputs: &[DetectedInput]) {
    for file in inputs.iter().flat_map(|input| input.document.files()) {
        if let Some(rest) = message.strip_prefix(file.location()) {
            *message = format!("{file}{rest}");
            return;
        }
    }
}
