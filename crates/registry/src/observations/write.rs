//! Stores the parsed records of a source file, and their spatial index entries. All writes only append.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;
use tochi_geo::{Bounds, MeshCode, Municipality};
use tochi_model::{
    Citation, Edition, Field, ReadingId, Record, RecordKind, RetrievalId, Source, UnitId,
};
use tochi_store::Tx;

use super::coverage::{self, FileScope};
use super::index_keys::{IndexKeys, get_key_prefix, get_municipality};
use super::versions::StoredVersions;
use crate::db;
use crate::db::coverage::Extent;
use crate::db::records::NewVersion;
use crate::db::retrievals::{NewReading, NewRetrieval};
use crate::db::spatial_index::{Cell, PackedEntry};

/// The number of records that are looked up and inserted together.
const RECORD_BATCH_SIZE: usize = 8192;

/// The output of one parser version for the payloads (source files) of one retrieval.
pub struct ParseResult {
    /// The records, whose keys must be distinct.
    pub records: Vec<Record>,
    /// The keys of the records in the file that could not be parsed.
    pub unparsed_keys: Vec<String>,
    /// The edition by the file's own timestamp.
    pub edition: Edition,
    /// The bounding box that the file describes, if its source is not divided into meshes.
    pub bounds: Option<Bounds>,
    pub parser_version: u32,
    /// The number of buildings, areas or rows.
    pub record_count: usize,
    /// Whether the file may have only some of the rows of its register (a building list).
    pub is_partial: bool,
    /// The numbers of rows that were read, stored and skipped, as JSON.
    pub row_counts_json: String,
}

/// A [`ParseResult`] that is serialized and indexed, so that the transaction that saves it is short.
pub struct PackedReading {
    reading: NewReading,
    unparsed_keys: Vec<String>,
    /// Sorted by key, which minimizes B-tree page accesses when the keys are inserted into their index.
    records: Vec<PackedRecord>,
}

struct PackedRecord {
    key: String,
    facts_json: Box<str>,
    municipality: Option<Municipality>,
    index_keys: IndexKeys,
}

impl PackedRecord {
    fn new(record: Record) -> Result<Self> {
        Ok(Self {
            // The copy has no spare capacity, which matters for the millions of records in an extract.
            facts_json: serde_json::to_string(&record.facts)?.as_str().into(),
            index_keys: IndexKeys::from_record(&record)?,
            municipality: get_municipality(&record).or_else(|| Some(record.abr_table_id()?.city)),
            key: record.key,
        })
    }
}

impl PackedReading {
    /// Serializes and classifies the records of `parsed`. Fails if a building or area has no shape.
    pub fn new(parsed: ParseResult) -> Result<Self> {
        let is_venue = |record: &&Record| {
            record.position().is_some() && record.get(Field::VenueKind).is_some()
        };
        let venue_count = parsed.records.iter().filter(is_venue).count();
        let municipalities = parsed.records.iter().filter_map(get_municipality).collect();

        let mut unparsed_keys = parsed.unparsed_keys;
        unparsed_keys.sort_unstable();
        unparsed_keys.dedup();

        let mut records = Vec::with_capacity(parsed.records.len());
        for record in parsed.records {
            records.push(PackedRecord::new(record)?);
        }
        records.sort_unstable_by(|a, b| a.key.cmp(&b.key));

        let key_prefix = match records.first() {
            Some(first)
                if first.index_keys.kind == RecordKind::NonSpatial && !parsed.is_partial =>
            {
                Some(get_key_prefix(&first.key).to_owned())
            }
            _ => None,
        };
        let boxes = match parsed.bounds {
            Some(bounds) => bounds.intersection(Bounds::JAPAN).into_iter().collect(),
            None => list_building_mesh_bounds(&records),
        };
        let reading = NewReading {
            parser_version: parsed.parser_version,
            edition: parsed.edition,
            record_count: parsed.record_count,
            venue_count,
            extent: Extent { boxes, municipalities, key_prefix, is_empty: records.is_empty() },
            row_counts_json: parsed.row_counts_json,
        };
        Ok(Self { reading, unparsed_keys, records })
    }
}

/// Returns the bounds of each mesh that contains the centroid of a building in `records`.
fn list_building_mesh_bounds(records: &[PackedRecord]) -> Vec<Bounds> {
    let meshes: BTreeSet<_> = records
        .iter()
        .filter(|record| record.index_keys.kind == RecordKind::Building)
        .map(|record| record.index_keys.location.centroid_mesh)
        .collect();
    meshes.into_iter().map(MeshCode::bounds).collect()
}

/// One retrieval of a file, to be saved.
pub struct Retrieval<'a> {
    pub unit: UnitId,
    pub source: Source,
    /// Identifies the payloads together with the version of their parser.
    pub reading_key: &'a str,
    /// If its edition is undated, the file's own timestamp is used.
    pub citation: &'a Citation,
    pub scope: FileScope,
}

/// Returns whether saving this file again would change nothing.
///
/// That is so if the last admitted retrieval of the same URL and edition has the same `reading_key`.
/// If `scope` is complete, that retrieval must be complete too, and not superseded by another file.
pub fn is_unchanged(
    tx: &dyn Tx,
    citation: &Citation,
    reading_key: &str,
    scope: FileScope,
) -> Result<bool> {
    let retrievals = db::retrievals::list_url_retrievals(tx, &citation.url, &citation.edition)?;
    let ranked = retrievals.iter().map(|earlier| {
        let is_equivalent =
            earlier.reading_key == reading_key && (earlier.is_complete || !scope.is_complete);
        (earlier.run, is_equivalent, earlier.id)
    });
    let Some((_, is_equivalent, last_retrieval)) = ranked.max() else { return Ok(false) };
    Ok(is_equivalent && !(scope.is_complete && coverage::is_superseded(tx, last_retrieval)?))
}

/// Appends `retrieval`, and the record versions that are new in it. They become current when their
/// unit is admitted. `packed` may be `None` if [`db::retrievals::has_reading`] is true for the key.
pub fn save_retrieval(
    tx: &dyn Tx,
    retrieval: &Retrieval<'_>,
    packed: Option<&PackedReading>,
) -> Result<()> {
    let Citation { url, payloads, .. } = retrieval.citation;
    ensure!(
        !url.is_empty() && !payloads.is_empty(),
        "an observation needs a URL and a payload, but has the URL {url:?} and {} payloads",
        payloads.len()
    );
    if let Some(stored) = db::retrievals::find_reading(tx, retrieval.reading_key)? {
        insert_retrieval(tx, retrieval, stored.id, &stored.edition, &stored.extent)?;
        return Ok(());
    }
    let PackedReading { reading, unparsed_keys, records } = packed.with_context(|| {
        format!("{url} has not been parsed, and no reading has the key {}", retrieval.reading_key)
    })?;
    let reading_id = db::retrievals::insert_reading(tx, retrieval.reading_key, reading)?;
    let retrieval_id =
        insert_retrieval(tx, retrieval, reading_id, &reading.edition, &reading.extent)?;
    db::retrievals::insert_unparsed_keys(tx, reading_id, unparsed_keys)?;

    let mut entries_by_cell = FxHashMap::<_, Vec<u8>>::default();
    for batch in records.chunks(RECORD_BATCH_SIZE) {
        for (record, entry) in batch.iter().zip(save_versions(tx, retrieval_id, batch)?) {
            for &key in &record.index_keys.cells {
                let cell = Cell { key, kind: record.index_keys.kind };
                entry.append_to(entries_by_cell.entry(cell).or_default());
            }
        }
    }
    db::spatial_index::insert_entries(tx, reading_id, &entries_by_cell.into_iter().collect())
}

/// Inserts the row of `retrieval` and its coverage.
fn insert_retrieval(
    tx: &dyn Tx,
    retrieval: &Retrieval<'_>,
    reading: ReadingId,
    content_edition: &Edition,
    content_extent: &Extent,
) -> Result<RetrievalId> {
    let Retrieval { unit, source, citation, scope, .. } = *retrieval;
    let row = NewRetrieval {
        unit,
        reading,
        source,
        citation,
        edition: if citation.edition.is_dated() { &citation.edition } else { content_edition },
        mesh: scope.mesh,
        is_complete: scope.is_complete,
    };
    let id = db::retrievals::insert_retrieval(tx, &row)?;
    coverage::save_coverage(tx, id, source, scope, content_extent)?;
    Ok(id)
}

/// Inserts the new records and versions among `records`, and returns the index entry of each record.
/// A record whose facts equal those of an earlier version reuses that version.
fn save_versions(
    tx: &dyn Tx,
    retrieval: RetrievalId,
    records: &[PackedRecord],
) -> Result<Vec<PackedEntry>> {
    let keys: Vec<_> = records.iter().map(|record| record.key.as_str()).collect();
    let stored = StoredVersions::load_with(tx, &keys, |row| Ok(row.facts_json.to_owned()))?;
    let new_record_count = records.len() - stored.record_count();
    let mut new_ids = db::records::allocate_record_ids(tx, new_record_count)?.into_iter();

    let mut new_records = Vec::new();
    let mut new_versions = Vec::new();
    let mut entries = Vec::with_capacity(records.len());
    for PackedRecord { key, facts_json, municipality, index_keys } in records {
        let (record_id, versions) = if let Some(record) = stored.get_record(key) {
            (record.id, record.versions.as_slice())
        } else {
            let id = new_ids.next().with_context(|| format!("no record ID is left for {key}"))?;
            new_records.push((id, key.as_str()));
            (id, [].as_slice())
        };
        let identical = versions.iter().find(|(_, stored_json)| **stored_json == **facts_json);
        let version = identical.map_or(versions.len() as i64 + 1, |&(number, _)| number);
        if identical.is_none() {
            new_versions.push(NewVersion {
                record_id,
                number: version,
                cell: index_keys.cells[0],
                center: index_keys.location.bounds.center(),
                municipality: *municipality,
                facts_json,
            });
        }
        entries.push(PackedEntry { record_id, version, location: index_keys.location });
    }
    db::records::insert_records(tx, &new_records)?;
    db::records::insert_versions(tx, retrieval, &new_versions)?;
    Ok(entries)
}
