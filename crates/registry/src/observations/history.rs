//! Derives the history of a record: which of its versions was true in which span of [`Edition`]s.
//!
//! This is the only module that decides which version of a record is current.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::Result;
use tochi_geo::{Bounds, Shape};
use tochi_model::{CitationRef, Edition, Record, RecordId, RecordKind, RecordVersionId, Span};
use xxhash_rust::xxh3::xxh3_64;

use super::coverage::CoverageCache;
use super::index_keys::require_shape;
use super::spatial_index::{IndexEntry, ObservationReader, find_version_entries};
use crate::db::records;
use crate::db::spatial_index::{CellKey, RecordLocation, RetrievalRank, UnitFilter};

/// The number of low bits of a [`RecordVersionId`] that hold the version number.
const VERSION_BITS: u32 = 20;

/// Packs a record ID and a version number. Buildings and decisions refer to versions, because one
/// record can describe several buildings in turn.
pub fn pack_version_id(record_id: RecordId, version: i64) -> RecordVersionId {
    RecordVersionId(record_id.0 << VERSION_BITS | version)
}

/// The periods of one record, or the part of them in which it described one building.
pub struct History {
    pub record_id: RecordId,
    earlier: Vec<Period>,
    latest: Period,
    corrected: Vec<CorrectedVersion>,
    /// Whether the record's key has since been given to another building.
    pub is_key_reassigned: bool,
}

/// A version that has no period, because a later file of the same edition replaced it.
struct CorrectedVersion {
    version: i64,
    edition: Edition,
}

/// One version of a record, for the span in which it was true.
pub struct Period {
    pub record: Rc<Record>,
    /// The [`RecordVersion::content_id`], which in a [`History`] is the version number.
    pub version: i64,
    pub location: RecordLocation,
    /// The highest-ranked retrieval that contains this version in this span.
    pub rank: Rc<RetrievalRank>,
    pub span: Span,
}

impl History {
    pub fn latest(&self) -> &Period {
        &self.latest
    }

    pub fn first(&self) -> &Period {
        self.earlier.first().unwrap_or(&self.latest)
    }

    /// Returns the periods, the oldest first.
    pub fn periods(&self) -> impl DoubleEndedIterator<Item = &Period> + Clone {
        self.earlier.iter().chain([&self.latest])
    }

    /// Returns whether the record is current, which means that its source has not withdrawn it.
    pub fn is_live(&self) -> bool {
        self.latest.span.is_open()
    }

    /// Returns the IDs of all versions, including corrected ones.
    pub fn version_ids(&self) -> impl Iterator<Item = RecordVersionId> {
        let corrected = self.corrected.iter().map(|corrected| corrected.version);
        let versions = self.periods().map(|period| period.version).chain(corrected);
        versions.map(|version| pack_version_id(self.record_id, version))
    }

    /// Returns the ID of the version that was stored first, which later versions do not change.
    pub fn first_version_id(&self) -> RecordVersionId {
        self.version_ids().min().unwrap_or_default()
    }

    /// Splits the history into one for each building. `is_break[index]` is true if another building
    /// begins after the period at `index`.
    pub fn split_at(self, is_break: &[bool]) -> Vec<Self> {
        let periods: Vec<_> = self.earlier.into_iter().chain([self.latest]).collect();
        let versions: Vec<_> = periods.iter().map(|period| period.version).collect();
        let labels = label_buildings(&versions, is_break);

        let mut corrected_by_label = BTreeMap::<_, Vec<_>>::new();
        for corrected in self.corrected {
            let index = periods.iter().rposition(|period| period.span.since <= corrected.edition);
            corrected_by_label.entry(labels[index.unwrap_or(0)]).or_default().push(corrected);
        }
        let mut periods_by_label = BTreeMap::<_, Vec<_>>::new();
        for (period, &label) in periods.into_iter().zip(&labels) {
            periods_by_label.entry(label).or_default().push(period);
        }
        let histories = periods_by_label.into_iter().filter_map(|(label, mut earlier)| {
            Some(Self {
                record_id: self.record_id,
                latest: earlier.pop()?,
                earlier,
                corrected: corrected_by_label.remove(&label).unwrap_or_default(),
                is_key_reassigned: labels.last() != Some(&label),
            })
        });
        histories.collect()
    }
}

/// Labels each period, given by its version, with the building that it describes. The label changes
/// at each break, but a version that returns describes the same building as before.
fn label_buildings(versions: &[i64], is_break: &[bool]) -> Vec<usize> {
    let mut labels: Vec<_> = (0..versions.len())
        .map(|index| is_break[..index].iter().filter(|&&is_break| is_break).count())
        .collect();
    for (index, version) in versions.iter().enumerate() {
        if let Some(earlier_index) = versions[..index].iter().position(|other| other == version) {
            let replaced_label = labels[index];
            let earlier_label = labels[earlier_index];
            for label in labels.iter_mut().filter(|label| **label == replaced_label) {
                *label = earlier_label;
            }
        }
    }
    labels
}

impl Period {
    /// Returns the footprint or the boundary, or an error if the record has neither.
    pub fn shape(&self) -> Result<&Shape> {
        require_shape(&self.record)
    }

    pub fn bounds(&self) -> Bounds {
        self.location.bounds
    }

    /// Returns the reference by which a page cites this period.
    pub fn citation_ref(&self) -> CitationRef {
        CitationRef { retrieval_id: self.rank.retrieval, version: self.version }
    }
}

/// Identifies the content of a record's version: two versions with equal facts have equal IDs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ContentId(i64);

impl ContentId {
    /// Uses the version number, which is valid only within one database.
    fn from_version_number(number: i64) -> Self {
        Self(number)
    }

    /// Uses a hash of the stored facts, which can be compared across databases.
    pub fn from_facts_json(facts_json: &str) -> Self {
        Self(xxh3_64(facts_json.as_bytes()).cast_signed())
    }
}

/// One stored version of a record.
pub struct RecordVersion {
    pub record_id: RecordId,
    /// The version number in the database that it was loaded from.
    pub number: i64,
    pub content_id: ContentId,
    /// One of the index cells that list this version.
    pub cell: CellKey,
    pub record: Rc<Record>,
}

impl AsRef<Self> for RecordVersion {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// An index entry, joined to the version that it refers to. `V` is or contains a [`RecordVersion`].
pub struct Observation<'v, V> {
    pub entry: IndexEntry,
    pub version: &'v V,
}

impl<V> Clone for Observation<'_, V> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone(), version: self.version }
    }
}

/// Appends the observations of `version` to `observations`. They are taken from `loaded_entries`,
/// which must be sorted by [`IndexEntry::sort_key`], or from the version's cell if it has none there.
pub fn join_entries<'v, V: AsRef<RecordVersion>>(
    reader: &mut ObservationReader<'_>,
    version: &'v V,
    kind: RecordKind,
    loaded_entries: &[IndexEntry],
    observations: &mut Vec<Observation<'v, V>>,
) -> Result<()> {
    let RecordVersion { record_id, number, cell, .. } = *version.as_ref();
    let cell_entries;
    let mut entries = find_version_entries(loaded_entries, record_id, number);
    if entries.is_empty() {
        cell_entries = reader.load_cell(cell, kind)?;
        entries = find_version_entries(&cell_entries, record_id, number);
    }
    observations.extend(entries.iter().map(|entry| Observation { entry: entry.clone(), version }));
    Ok(())
}

/// Returns the histories of the records in `entries`, ordered by key. Each has all versions of its
/// record, including those that lie elsewhere.
pub fn load_histories(
    reader: &mut ObservationReader<'_>,
    mut entries: Vec<IndexEntry>,
    kind: RecordKind,
) -> Result<Vec<History>> {
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    entries.sort_unstable_by_key(IndexEntry::sort_key);
    let mut record_ids: Vec<_> = entries.iter().map(|entry| entry.record_id).collect();
    record_ids.dedup();
    let mut all_versions = Vec::new();
    records::for_each_version_by_id(reader.tx, &record_ids, |row| {
        all_versions.push(RecordVersion {
            record_id: row.record_id,
            number: row.number,
            content_id: ContentId::from_version_number(row.number),
            cell: row.cell,
            record: Rc::new(row.parse_record()?),
        });
        Ok(())
    })?;
    all_versions.sort_unstable_by_key(|version| version.record_id);

    let mut histories = Vec::with_capacity(record_ids.len());
    let mut observations = Vec::new();
    let mut withdrawn_reader =
        ObservationReader::with_units(reader.tx, UnitFilter::AdmittedOrWithdrawn);
    for versions in all_versions.chunk_by(|a, b| a.record_id == b.record_id) {
        observations.clear();
        for version in versions {
            join_entries(reader, version, kind, &entries, &mut observations)?;
        }
        let mut earlier = resolve_periods(&mut reader.coverage, &mut observations)?;
        // An asset ID can follow a version that only a withdrawn unit has. That happens if the files of
        // a misdated unit are ingested again by another parser version.
        for version in versions {
            if observations.iter().all(|known| known.entry.version != version.number) {
                join_entries(&mut withdrawn_reader, version, kind, &[], &mut observations)?;
            }
        }
        let corrected = list_corrected_versions(&observations, &earlier);
        if let Some(latest) = earlier.pop() {
            let record_id = versions[0].record_id;
            histories.push(History {
                record_id,
                earlier,
                latest,
                corrected,
                is_key_reassigned: false,
            });
        }
    }
    histories.sort_unstable_by(|a, b| a.latest.record.key.cmp(&b.latest.record.key));
    Ok(histories)
}

/// Returns the versions that have none of `periods`, each with the edition of its highest-ranked
/// observation. The `observations` of each version must be sorted by rank.
fn list_corrected_versions(
    observations: &[Observation<'_, RecordVersion>],
    periods: &[Period],
) -> Vec<CorrectedVersion> {
    let mut corrected: Vec<_> = observations
        .iter()
        .rev()
        .map(|observation| &observation.entry)
        .filter(|entry| periods.iter().all(|period| period.version != entry.version))
        .map(|entry| CorrectedVersion {
            version: entry.version,
            edition: entry.rank.edition.clone(),
        })
        .collect();
    corrected.sort_by_key(|corrected| corrected.version);
    corrected.dedup_by_key(|corrected| corrected.version);
    corrected
}

/// Returns the one of a record's `observations` that is current, or `None` if the record is withdrawn.
pub fn resolve_current<'v, V: AsRef<RecordVersion>>(
    coverage: &mut CoverageCache<'_>,
    mut observations: Vec<Observation<'v, V>>,
) -> Result<Option<Observation<'v, V>>> {
    let mut periods = resolve_periods(coverage, &mut observations)?;
    let Some(current) = periods.pop_if(|latest| latest.span.is_open()) else { return Ok(None) };
    Ok(observations.into_iter().find(|Observation { entry, version }| {
        V::as_ref(version).content_id.0 == current.version && Rc::ptr_eq(&entry.rank, &current.rank)
    }))
}

/// Sorts all `observations` of one record by rank, and returns its periods, the oldest first.
///
/// A period has an empty span only if it is the only one.
fn resolve_periods<V: AsRef<RecordVersion>>(
    coverage: &mut CoverageCache<'_>,
    observations: &mut [Observation<'_, V>],
) -> Result<Vec<Period>> {
    observations.sort_unstable_by(|a, b| a.entry.rank.cmp(&b.entry.rank));
    let mut periods = Vec::<Period>::new();
    let mut editions =
        observations.chunk_by(|a, b| a.entry.rank.edition == b.entry.rank.edition).peekable();
    while let Some(same_edition) = editions.next() {
        let next_edition = editions.peek().map(|next| &next[0].entry.rank.edition);
        let Some(period) = resolve_edition(coverage, same_edition, next_edition)? else { continue };
        periods.pop_if(|last| last.span.is_empty());
        match periods.last_mut() {
            Some(_) if period.span.is_empty() => {}
            // The same version continues without a gap, so extend its period.
            Some(last)
                if last.version == period.version
                    && last.span.until.as_ref() == Some(&period.span.since) =>
            {
                last.span.until = period.span.until;
                last.rank = period.rank;
            }
            _ => periods.push(period),
        }
    }
    Ok(periods)
}

/// Returns the period of the highest-ranked of `observations`, which belong to one edition, that no later
/// file of that edition and no later parser version has retracted. If all are retracted, returns the
/// highest-ranked one's period, whose span is empty.
fn resolve_edition<V: AsRef<RecordVersion>>(
    coverage: &mut CoverageCache<'_>,
    observations: &[Observation<'_, V>],
    next_edition: Option<&Edition>,
) -> Result<Option<Period>> {
    let mut retracted = None;
    for Observation { entry, version } in observations.iter().rev() {
        let RecordVersion { record, content_id, .. } = V::as_ref(version);
        let superseding = coverage.find_superseding(record, entry)?;
        let superseding_edition = superseding.as_ref().map(|retrieval| &retrieval.edition);
        let replaced_edition = entry.rank.is_replaced.then_some(&entry.rank.edition);
        let ends = [replaced_edition, superseding_edition, next_edition];
        let until = ends.into_iter().flatten().min().cloned();
        let period = Period {
            record: Rc::clone(record),
            version: content_id.0,
            location: entry.location,
            rank: Rc::clone(&entry.rank),
            span: Span { since: entry.rank.edition.clone(), until },
        };
        if !period.span.is_empty() {
            return Ok(Some(period));
        }
        retracted.get_or_insert(period);
    }
    Ok(retracted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_break_starts_another_building() {
        assert_eq!(label_buildings(&[1, 2, 3, 4], &[false, true, true]), [0, 0, 1, 2]);
    }

    #[test]
    fn a_version_that_returns_describes_its_earlier_building() {
        assert_eq!(label_buildings(&[1, 2, 1, 3], &[true, true, false]), [0, 1, 0, 0]);
    }

    #[test]
    fn a_version_id_keeps_its_stored_layout() {
        assert_eq!(pack_version_id(RecordId(3), 2), RecordVersionId(3 * 1_048_576 + 2));
    }
}
