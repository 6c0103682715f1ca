//! Computes how admitting some [units](crate::db::units) would change the current records of their source.
//!
//! This module writes nothing. The units to admit are called *staged*, and the admitted records are the
//! *baseline*. In a dry run they are in different databases.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::Result;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tochi_geo::Region;
use tochi_model::{
    Confidence, Diagnostic, Field, Method, Record, RecordKind, Source, UnitId, Value,
};
use tochi_query::change_counts::{ChangeCounts, RegionChangeCounts};
use tochi_query::layers::boundaries::BoundaryIndex;
use tochi_store::{Database, Tx};

use super::coverage::{self, CoverageCache, UnitSet};
use super::history::{self, ContentId, RecordVersion};
use super::index_keys::get_municipality;
use super::spatial_index::{IndexEntry, ObservationReader};
use crate::db;
use crate::db::spatial_index::{Cell, CellKey, UnitFilter};

/// The number of consecutive cells that share one cache. Adjacent meshes read many of the same rows.
const CELL_BATCH_SIZE: usize = 16;

/// The database whose admitted records the staged units are compared with.
#[derive(Clone, Copy)]
pub enum Baseline<'a> {
    /// The database that stores the staged units.
    Same,
    /// Another database. In a dry run this is the real one.
    Other(&'a Database),
}

/// The input of a change preview.
pub struct PreviewRequest<'a> {
    /// The database that stores `units`.
    pub staged: &'a Database,
    pub baseline: Baseline<'a>,
    pub source: Source,
    /// The units to admit. There must be at least one.
    pub units: &'a [UnitId],
    /// The admitted units of the baseline that are withdrawn when `units` are admitted.
    pub retracted: &'a [UnitId],
    /// The admitted units of the baseline whose files are parsed again, each with the one of `units`
    /// that replaces it.
    pub replacements: &'a BTreeMap<UnitId, UnitId>,
    /// Locates the records that do not name their municipality.
    pub boundaries: &'a BoundaryIndex<'a>,
    /// How far a building may lie outside the mesh that its file is named after.
    pub max_out_of_bounds_m: f64,
}

/// The changes that an admission would make.
#[derive(Default)]
pub struct ChangePreview {
    /// The changes by municipality, among the records that the units contain or cover.
    pub changes: RegionChangeCounts,
    /// The changes by prefecture, among all records of the source.
    pub diff: RegionChangeCounts,
    pub units: BTreeMap<UnitId, UnitChanges>,
    /// The totals to save if the units are admitted.
    pub totals: SourceTotals,
    /// The staged records that do not become current, because a newer edition has or withdraws them.
    pub outranked: Diagnostic,
}

/// The changes that one unit would make.
#[derive(Default)]
pub struct UnitChanges {
    /// The changes to the records that the unit contains or withdraws, by the key of their index cell.
    pub cells: BTreeMap<CellKey, ChangeCounts>,
    /// The records that the unit withdraws.
    pub withdrawn: Diagnostic,
    /// The withdrawn records that only other files than the staged ones had, by the URL of their file.
    pub withdrawn_from_others: BTreeMap<String, Diagnostic>,
    /// The number of withdrawn records that the unit makes current again.
    pub restored_count: u64,
    /// The records that lie too far outside the mesh that their file is named after.
    pub out_of_bounds: Diagnostic,
}

/// The number of current records of a source in each region. Each admission updates it incrementally.
#[derive(Default, Serialize, Deserialize)]
pub struct SourceTotals {
    counts: BTreeMap<Region, u64>,
    /// The version of the boundaries, if they were used to locate any record.
    #[serde(rename = "boundaries")]
    boundaries_version: Option<String>,
}

impl SourceTotals {
    /// Replaces the stored totals of `source`.
    pub fn save(&self, tx: &dyn Tx, source: Source) -> Result<()> {
        db::records::upsert_totals(tx, source, self)
    }
}

impl ChangePreview {
    /// Adds the result of another batch of cells. Call this before [`Self::summarize`].
    fn merge(&mut self, batch: Self) {
        self.changes.merge(&batch.changes);
        self.outranked.merge(batch.outranked);
        if self.totals.boundaries_version.is_none() {
            self.totals.boundaries_version = batch.totals.boundaries_version;
        }
        for (unit, changes) in batch.units {
            self.units.entry(unit).or_default().merge(changes);
        }
    }

    /// Fills in `diff` and `totals` from `changes`. `previous_totals` is `None` if `changes` already
    /// counts every record of the source.
    fn summarize(&mut self, previous_totals: Option<SourceTotals>) {
        self.diff = self.changes.group_by_prefecture();
        if let Some(previous) = previous_totals {
            self.diff.0.values_mut().for_each(|counts| counts.set_baseline_count(0));
            for (region, count) in previous.counts {
                self.diff.get_or_insert(region).set_baseline_count(count);
            }
            if self.totals.boundaries_version.is_none() {
                self.totals.boundaries_version = previous.boundaries_version;
            }
        }
        let counts = self.diff.0.iter().map(|(&region, counts)| (region, counts.after));
        self.totals.counts = counts.filter(|&(_, count)| count > 0).collect();
    }
}

impl UnitChanges {
    fn merge(&mut self, other: Self) {
        self.cells.extend(other.cells);
        self.withdrawn.merge(other.withdrawn);
        for (url, records) in other.withdrawn_from_others {
            self.withdrawn_from_others.entry(url).or_default().merge(records);
        }
        self.restored_count += other.restored_count;
        self.out_of_bounds.merge(other.out_of_bounds);
    }
}

/// An index cell whose records are compared.
#[derive(Clone, Copy)]
struct ComparedCell {
    cell: Cell,
    /// Whether baseline records that the staged units lack must be compared too.
    includes_baseline: bool,
}

impl PreviewRequest<'_> {
    /// Compares the staged units with the baseline, in parallel over the affected cells.
    pub fn compute_change_preview(&self) -> Result<ChangePreview> {
        let baseline = match self.baseline {
            Baseline::Same => self.staged,
            Baseline::Other(baseline) => baseline,
        };
        let totals: SourceTotals =
            baseline.read(|tx| db::records::find_totals(tx, self.source))?.unwrap_or_default();
        // The stored totals are stale if the boundaries that located the records have changed. They are
        // never trusted for a source without coordinates, whose filings can be withdrawn at any time.
        let needs_recount = self.source.has_no_position()
            || totals
                .boundaries_version
                .as_ref()
                .is_some_and(|version| *version != self.boundaries.version);
        let cells =
            self.read_both(|baseline, staged| self.list_cells(baseline, staged, needs_recount))?;
        let staged_urls = self.staged.read(|tx| db::retrievals::list_urls(tx, self.units))?;
        let staged_urls = BTreeSet::from_iter(staged_urls);

        let batches = cells.par_chunks(CELL_BATCH_SIZE).with_max_len(1).map(|batch| {
            self.read_both(|baseline, staged| {
                let mut comparison = Comparison::new(self, &staged_urls, baseline, staged);
                for &cell in batch {
                    comparison.compare_cell(cell)?;
                }
                Ok(comparison.preview)
            })
        });
        let mut preview = ChangePreview::default();
        for batch in batches.collect::<Result<Vec<_>>>()? {
            preview.merge(batch);
        }
        preview.summarize((!needs_recount).then_some(totals));
        Ok(preview)
    }

    /// Calls `read` with a transaction of the baseline and one of the staged database.
    fn read_both<T>(&self, read: impl FnOnce(&dyn Tx, &dyn Tx) -> Result<T>) -> Result<T> {
        self.staged.read(|staged| match self.baseline {
            Baseline::Same => read(staged, staged),
            Baseline::Other(database) => database.read(|baseline| read(baseline, staged)),
        })
    }

    /// Returns the cells that the units contain or cover. A recount adds all cells of the source.
    fn list_cells(
        &self,
        baseline: &dyn Tx,
        staged: &dyn Tx,
        needs_recount: bool,
    ) -> Result<Vec<ComparedCell>> {
        let mut covered_cells = if needs_recount {
            db::spatial_index::list_source_cells(baseline, self.source)?
        } else {
            let mut meshes =
                coverage::list_covered_meshes(baseline, UnitSet { tx: staged, ids: self.units })?;
            if !self.retracted.is_empty() {
                let retracted = UnitSet { tx: baseline, ids: self.retracted };
                meshes.extend(coverage::list_covered_meshes(baseline, retracted)?);
            }
            let kinds = [RecordKind::Building, RecordKind::Point];
            meshes
                .iter()
                .flat_map(|&mesh| kinds.map(|kind| Cell { key: CellKey::Mesh(mesh), kind }))
                .collect()
        };
        if !self.replacements.is_empty() {
            let replaced: Vec<_> = self.replacements.keys().copied().collect();
            covered_cells.extend(db::spatial_index::list_unit_cells(baseline, &replaced)?);
        }
        let staged_cells = db::spatial_index::list_unit_cells(staged, self.units)?;
        let mut cells: BTreeMap<_, _> =
            staged_cells.into_iter().map(|cell| (cell, false)).collect();
        cells.extend(covered_cells.into_iter().map(|cell| (cell, true)));
        Ok(cells
            .into_iter()
            .map(|(cell, includes_baseline)| ComparedCell { cell, includes_baseline })
            .collect())
    }
}

/// A record version whose only loaded field is its municipality. Two databases number versions
/// differently, so its `content_id` is a hash of its stored fields.
struct VersionSummary {
    version: RecordVersion,
    /// The index of the record's key among the keys of the compared cell.
    key_index: usize,
    /// The number of source rows, which is above 1 only for a table of addresses.
    row_count: u64,
}

impl AsRef<RecordVersion> for VersionSummary {
    fn as_ref(&self) -> &RecordVersion {
        &self.version
    }
}

type Observation<'v> = history::Observation<'v, VersionSummary>;

/// Compares the records of a batch of cells, and accumulates the differences in `preview`.
struct Comparison<'a> {
    request: &'a PreviewRequest<'a>,
    staged_urls: &'a BTreeSet<String>,
    baseline: ObservationReader<'a>,
    staged: ObservationReader<'a>,
    /// The coverage as it would be after the admission.
    new_coverage: CoverageCache<'a>,
    preview: ChangePreview,
}

impl<'a> Comparison<'a> {
    fn new(
        request: &'a PreviewRequest<'a>,
        staged_urls: &'a BTreeSet<String>,
        baseline: &'a dyn Tx,
        staged: &'a dyn Tx,
    ) -> Self {
        let units = UnitSet { tx: staged, ids: request.units };
        Self {
            request,
            staged_urls,
            baseline: ObservationReader::new(baseline),
            staged: ObservationReader::with_units(staged, UnitFilter::Only(request.units)),
            new_coverage: CoverageCache::after_admission(baseline, units, request.retracted),
            preview: ChangePreview::default(),
        }
    }

    fn compare_cell(
        &mut self,
        ComparedCell { cell, includes_baseline }: ComparedCell,
    ) -> Result<()> {
        let source = self.request.source;
        let mut keys = BTreeSet::from_iter(list_cell_keys(&mut self.staged, cell, source)?);
        if includes_baseline {
            keys.extend(list_cell_keys(&mut self.baseline, cell, source)?);
        }
        let keys: Vec<_> = keys.iter().map(String::as_str).collect();

        let baseline_versions = load_version_summaries(self.baseline.tx, &keys, cell.kind)?;
        let separate_versions;
        let staged_versions = match self.request.baseline {
            Baseline::Same => &baseline_versions,
            Baseline::Other(_) => {
                separate_versions = load_version_summaries(self.staged.tx, &keys, cell.kind)?;
                &separate_versions
            }
        };
        let admitted = group_by_key(&mut self.baseline, &baseline_versions, cell.kind, keys.len())?;
        let staged = group_by_key(&mut self.staged, staged_versions, cell.kind, keys.len())?;
        for (admitted, staged) in admitted.iter().zip(&staged) {
            self.compare_record(cell, admitted, staged)?;
        }
        Ok(())
    }

    /// Counts the change to one record, given its `admitted` and its `staged` observations.
    fn compare_record<'v>(
        &mut self,
        cell: Cell,
        admitted: &[Observation<'v>],
        staged: &[Observation<'v>],
    ) -> Result<()> {
        let PreviewRequest { retracted, replacements, .. } = *self.request;
        let retained = admitted.iter().filter(|old| {
            let unit = &old.entry.rank.unit;
            !retracted.contains(unit) && !replacements.contains_key(unit)
        });
        let remaining = retained.chain(staged).cloned().collect();
        let before = history::resolve_current(&mut self.baseline.coverage, admitted.to_vec())?;
        let after = history::resolve_current(&mut self.new_coverage, remaining)?;
        let incoming = staged.iter().max_by_key(|observation| &observation.entry.rank);

        // A record can be listed in several cells. It is counted only in `RecordVersion::cell`.
        let Some(representative) = incoming.or(before.as_ref()).or(after.as_ref()) else {
            return Ok(());
        };
        let RecordVersion { cell: counted_cell, record, .. } = &representative.version.version;
        if *counted_cell != cell.key {
            return Ok(());
        }
        let change =
            RecordChange { key: &record.key, before: before.as_ref(), after: after.as_ref() };
        if let Some(incoming) = incoming
            && replacements.is_empty()
        {
            self.report_if_outranked(incoming, change.after)?;
        }
        self.count_by_region(&change, cell.kind)?;
        self.count_by_unit(&change, cell, admitted, incoming)?;
        for observation in staged {
            self.report_if_out_of_bounds(change.key, &observation.entry);
        }
        Ok(())
    }

    fn count_by_region(&mut self, change: &RecordChange<'_>, kind: RecordKind) -> Result<()> {
        let old_region = change.before.map(|old| self.locate_region(old, kind)).transpose()?;
        let new_region = change.after.map(|new| self.locate_region(new, kind)).transpose()?;
        let [old_row_count, new_row_count] = change.count_rows();
        let changes = &mut self.preview.changes;
        if let Some(region) = old_region
            && old_region == new_region
        {
            change.add_to(changes.get_or_insert(region), [old_row_count, new_row_count]);
            return Ok(());
        }
        if let Some(region) = old_region {
            change.add_to(changes.get_or_insert(region), [old_row_count, 0]);
        }
        if let Some(region) = new_region {
            change.add_to(changes.get_or_insert(region), [0, new_row_count]);
        }
        Ok(())
    }

    /// Attributes `change` to the unit that withdraws the record, or else to the unit of `incoming`, or
    /// else to the unit that parses the record's file again.
    fn count_by_unit(
        &mut self,
        change: &RecordChange<'_>,
        cell: Cell,
        admitted: &[Observation<'_>],
        incoming: Option<&Observation<'_>>,
    ) -> Result<()> {
        let superseding = match (change.before, change.after) {
            (Some(old), None) => {
                self.new_coverage.find_superseding(&old.version.version.record, &old.entry)?
            }
            _ => None,
        };
        let replacements = self.request.replacements;
        let replacement = change.before.and_then(|old| replacements.get(&old.entry.rank.unit));
        let unit = match (&superseding, incoming, replacement) {
            (Some(retrieval), _, _) => retrieval.unit,
            (None, Some(incoming), _) => incoming.entry.rank.unit,
            (None, None, Some(&replacement)) => replacement,
            (None, None, None) => return Ok(()),
        };
        let changes = self.preview.units.entry(unit).or_default();
        change.add_to(changes.cells.entry(cell.key).or_default(), change.count_rows());
        let is_restored = !admitted.is_empty() && change.before.is_none() && change.after.is_some();
        if is_restored {
            changes.restored_count += 1;
        }
        if superseding.is_some()
            && let Some(old) = change.before
        {
            changes.withdrawn.add(change.key);
            if admitted.iter().all(|old| !self.staged_urls.contains(&old.entry.rank.url)) {
                let url = old.entry.rank.url.clone();
                changes.withdrawn_from_others.entry(url).or_default().add(change.key);
            }
        }
        Ok(())
    }

    fn report_if_out_of_bounds(&mut self, key: &str, entry: &IndexEntry) {
        let Some(mesh) = entry.rank.named_mesh else { return };
        let allowed_bounds = mesh.bounds().buffer(self.request.max_out_of_bounds_m);
        if !allowed_bounds.intersects(entry.location.bounds) {
            let changes = self.preview.units.entry(entry.rank.unit).or_default();
            changes.out_of_bounds.add(format_args!("{key} in the file of {mesh}"));
        }
    }

    /// Reports `incoming` if a newer edition makes another version `current`, or withdraws the record.
    fn report_if_outranked(
        &mut self,
        incoming: &Observation<'_>,
        current: Option<&Observation<'_>>,
    ) -> Result<()> {
        let RecordVersion { record, content_id, .. } = &incoming.version.version;
        let key = &record.key;
        if let Some(current) = current {
            let rank = &current.entry.rank;
            if current.version.version.content_id != *content_id
                && rank.edition > incoming.entry.rank.edition
            {
                let edition = rank.edition.day();
                self.preview.outranked.add(format_args!("{key} by {} of {edition}", rank.url));
            }
        } else if let Some(retrieval) =
            self.new_coverage.find_superseding(record, &incoming.entry)?
        {
            let edition = retrieval.edition.day();
            self.preview.outranked.add(format_args!("{key}, withdrawn by the edition {edition}"));
        }
        Ok(())
    }

    /// Returns the record's stated municipality, or else the region that contains its center.
    fn locate_region(&mut self, observation: &Observation<'_>, kind: RecordKind) -> Result<Region> {
        if let Some(municipality) = get_municipality(&observation.version.version.record) {
            return Ok(Region::Code(municipality));
        }
        if kind == RecordKind::NonSpatial {
            return Ok(Region::Unknown);
        }
        let boundaries = self.request.boundaries;
        self.preview.totals.boundaries_version.get_or_insert_with(|| boundaries.version.clone());
        boundaries.locate_point(observation.entry.location.bounds.center())
    }
}

/// The current observation of one record before and after the admission.
struct RecordChange<'a> {
    key: &'a str,
    before: Option<&'a Observation<'a>>,
    after: Option<&'a Observation<'a>>,
}

impl RecordChange<'_> {
    /// Returns the record's number of source rows before and after.
    fn count_rows(&self) -> [u64; 2] {
        [self.before, self.after].map(|side| side.map_or(0, |current| current.version.row_count))
    }

    /// Adds the given numbers of rows to `counts`, as unchanged if the record keeps its content.
    fn add_to(&self, counts: &mut ChangeCounts, [old_row_count, new_row_count]: [u64; 2]) {
        let [old_content, new_content] = [self.before, self.after]
            .map(|side| side.map(|current| current.version.version.content_id));
        if old_content == new_content {
            counts.add_unchanged(old_row_count);
        } else {
            counts.add_difference(old_row_count, new_row_count, self.key);
        }
    }
}

/// Returns the keys of the records of `source` that `reader` lists in `cell`.
fn list_cell_keys(
    reader: &mut ObservationReader<'_>,
    cell: Cell,
    source: Source,
) -> Result<Vec<String>> {
    let record_ids: Vec<_> = reader
        .load_cell(cell.key, cell.kind)?
        .iter()
        .filter(|entry| entry.rank.source == source)
        .map(|entry| entry.record_id)
        .collect();
    db::records::list_keys(reader.tx, &record_ids)
}

/// Returns the observations that `reader` has of `versions`, grouped by their `key_index`.
fn group_by_key<'v>(
    reader: &mut ObservationReader<'_>,
    versions: &'v [VersionSummary],
    kind: RecordKind,
    key_count: usize,
) -> Result<Vec<Vec<Observation<'v>>>> {
    let mut observations = vec![Vec::new(); key_count];
    for version in versions {
        history::join_entries(reader, version, kind, &[], &mut observations[version.key_index])?;
    }
    Ok(observations)
}

/// Loads all versions of the records with these sorted `keys`, without deserializing their facts.
fn load_version_summaries(
    tx: &dyn Tx,
    keys: &[&str],
    kind: RecordKind,
) -> Result<Vec<VersionSummary>> {
    let mut summaries = Vec::new();
    db::records::for_each_version_by_key(tx, keys, |row| {
        let mut record = Record { key: row.key.into(), facts: Vec::new() };
        let municipality =
            row.municipality_number.map(|number| Value::coded(format_args!("{number:05}"), None));
        record.add_fact(Field::Municipality, municipality, Method::Stated, Confidence::High);
        summaries.push(VersionSummary {
            version: RecordVersion {
                record_id: row.record_id,
                number: row.number,
                content_id: ContentId::from_facts_json(row.facts_json),
                cell: row.cell,
                record: Rc::new(record),
            },
            key_index: keys.partition_point(|&key| key < row.key),
            row_count: if kind == RecordKind::AbrTable {
                count_abr_rows(row.facts_json)
            } else {
                1
            },
        });
        Ok(())
    })?;
    Ok(summaries)
}

/// Counts the rows of an Address Base Registry table in its stored facts, without deserializing them.
///
/// In the stored format, the rows are one JSON string in which newlines separate them, and the header
/// is a single line. JSON escapes a newline as `\n`, so there is one more row than there are escapes.
fn count_abr_rows(facts_json: &str) -> u64 {
    facts_json.matches(r"\n").count() as u64 + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn abr_rows_are_counted_in_the_stored_facts() {
        let mut record = Record::new(Source::Abr, "table");
        record.add_fact(Field::Heading, Some("header"), Method::Stated, Confidence::High);
        record.add_fact(Field::Rows, Some("1\n2\n3"), Method::Stated, Confidence::High);
        assert_eq!(count_abr_rows(&serde_json::to_string(&record.facts).unwrap()), 3);
    }
}
