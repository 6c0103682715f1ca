//! The tables `records` and `record_versions`, which are append-only, and the record counts in `totals`.

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tochi_geo::{Municipality, Point};
use tochi_model::{Record, RecordId, RetrievalId, Source, UnitId};
use tochi_store::{FromRow, Json, Param, Tx, define_row, params, to_raw_ids};

use super::spatial_index::CellKey;

const VERSION_TABLES: &str = "FROM records JOIN record_versions ON record = id";

define_row! {
    /// One version of a record, with its facts (field values) still serialized.
    pub struct VersionRow<'r> {
        pub key: &'r str = "key",
        pub record_id: RecordId = "id",
        /// The version number, which counts from 1 for each record.
        pub number: i64 = "version",
        /// One of the index cells that have an entry for this version.
        pub cell: CellKey = "mesh",
        pub municipality_number: Option<i64> = "area",
        pub facts_json: &'r str = "facts",
    }

    /// The centers of a record's second version and of another of its versions.
    struct MovedVersion {
        x: i32 = "other.x",
        y: i32 = "other.y",
        second_x: i32 = "second.x",
        second_y: i32 = "second.y",
    }
}

impl VersionRow<'_> {
    /// Deserializes the facts, and returns them as a record.
    pub fn parse_record(&self) -> Result<Record> {
        let facts = serde_json::from_str(self.facts_json).with_context(|| {
            format!("the stored facts of version {} of {} are damaged", self.number, self.key)
        })?;
        Ok(Record { key: self.key.into(), facts })
    }
}

/// A row to insert into `record_versions`.
pub struct NewVersion<'a> {
    pub record_id: RecordId,
    pub number: i64,
    pub cell: CellKey,
    /// The center of the bounding box.
    pub center: Point,
    pub municipality: Option<Municipality>,
    pub facts_json: &'a str,
}

/// Returns `count` unused record IDs.
pub fn allocate_record_ids(tx: &dyn Tx, count: usize) -> Result<Vec<RecordId>> {
    Ok(tx.allocate_numbers("record_numbers", count)?.into_iter().map(RecordId).collect())
}

/// Inserts records, each given by its ID and key.
pub fn insert_records(tx: &dyn Tx, records: &[(RecordId, &str)]) -> Result<()> {
    tx.insert("records (id, key)", "", records.iter().map(|&(id, key)| params![id, key]))
}

/// Inserts the `versions` that `retrieval` is the first to contain.
pub fn insert_versions(
    tx: &dyn Tx,
    retrieval: RetrievalId,
    versions: &[NewVersion<'_>],
) -> Result<()> {
    let rows = versions.iter().map(|version| {
        params![
            version.record_id,
            version.number,
            retrieval,
            version.cell,
            i64::from(version.center.x),
            i64::from(version.center.y),
            version.municipality.map(Municipality::number),
            version.facts_json
        ]
    });
    tx.insert("record_versions (record, version, retrieval, mesh, x, y, area, facts)", "", rows)
}

/// Visits every version of the records with these IDs, in no particular order.
pub fn for_each_version_by_id(
    tx: &dyn Tx,
    ids: &[RecordId],
    visit: impl FnMut(VersionRow<'_>) -> Result<()>,
) -> Result<()> {
    for_each_version(tx, "id = ANY(?1)", &[Param::Ints(&to_raw_ids(ids))], visit)
}

/// Visits every version of the records with these `keys`, in no particular order.
pub fn for_each_version_by_key(
    tx: &dyn Tx,
    keys: &[&str],
    visit: impl FnMut(VersionRow<'_>) -> Result<()>,
) -> Result<()> {
    for_each_version(tx, "key = ANY(?1)", &[Param::Texts(keys)], visit)
}

/// Visits every version of the records whose key is `prefix`, alone or followed by digits or letters.
pub fn for_each_version_by_prefix(
    tx: &dyn Tx,
    prefix: &str,
    visit: impl FnMut(VersionRow<'_>) -> Result<()>,
) -> Result<()> {
    // The tilde sorts after all other printable ASCII characters.
    let last_key = format!("{prefix}~");
    for_each_version(tx, "key BETWEEN ?1 AND ?2", &params![prefix, &last_key], visit)
}

fn for_each_version(
    tx: &dyn Tx,
    condition: &str,
    params: &[Param<'_>],
    mut visit: impl FnMut(VersionRow<'_>) -> Result<()>,
) -> Result<()> {
    let sql = VersionRow::select(&format!("{VERSION_TABLES} WHERE {condition}"));
    tx.for_each(&sql, params, &mut |row| visit(VersionRow::from_row(row)?))
}

/// Returns the IDs of the records that have one of `keys`.
pub fn list_ids(tx: &dyn Tx, keys: &[&str]) -> Result<Vec<RecordId>> {
    tx.query_values("SELECT id FROM records WHERE key = ANY(?1)", &[Param::Texts(keys)])
}

/// Returns the keys of the records with these IDs, in no particular order.
pub fn list_keys(tx: &dyn Tx, ids: &[RecordId]) -> Result<Vec<String>> {
    tx.query_values("SELECT key FROM records WHERE id = ANY(?1)", &[Param::Ints(&to_raw_ids(ids))])
}

/// Returns the key of the record with this `id`, if there is one.
pub fn find_key(tx: &dyn Tx, id: RecordId) -> Result<Option<String>> {
    tx.query_optional_value("SELECT key FROM records WHERE id = ?1", &params![id])
}

/// Returns the centers of the versions of the records among `ids` that have moved. A record has moved if
/// a version lies over `min_distance` from its second version, by Manhattan distance in coordinate units.
pub fn list_moved_centers(tx: &dyn Tx, ids: &[RecordId], min_distance: i64) -> Result<Vec<Point>> {
    // Starting from version 2 lets one index lookup rule out a record that has only one version.
    let rows = tx.select_all::<MovedVersion>(
        "FROM record_versions AS second JOIN record_versions AS other USING (record)
         WHERE second.record = ANY(?1) AND second.version = 2
           AND abs(other.x - second.x) + abs(other.y - second.y) > ?2",
        &params![Param::Ints(&to_raw_ids(ids)), min_distance],
    )?;
    let centers = rows
        .into_iter()
        .flat_map(|row| [Point { x: row.x, y: row.y }, Point { x: row.second_x, y: row.second_y }]);
    Ok(centers.collect())
}

/// Returns the keys in `first_key..=last_key` for which a file of `unit` added a version that lies over
/// `min_distance` from an earlier version, by Manhattan distance in coordinate units.
pub fn list_keys_moved_by_unit(
    tx: &dyn Tx,
    unit: UnitId,
    [first_key, last_key]: [&str; 2],
    min_distance: i64,
) -> Result<Vec<String>> {
    tx.query_values(
        "SELECT DISTINCT key FROM records
         JOIN record_versions AS later ON later.record = records.id
         JOIN record_versions AS earlier ON earlier.record = records.id AND earlier.version < later.version
         JOIN retrievals ON retrievals.id = later.retrieval
         WHERE key BETWEEN ?1 AND ?2 AND reading IN (SELECT reading FROM retrievals WHERE unit = ?3)
           AND ABS(later.x - earlier.x) + ABS(later.y - earlier.y) > ?4",
        &params![first_key, last_key, unit, min_distance],
    )
}

/// Returns the stored record counts of `source`, if it has any.
pub fn find_totals<T: DeserializeOwned>(tx: &dyn Tx, source: Source) -> Result<Option<T>> {
    let sql = "SELECT totals FROM totals WHERE source = ?1";
    Ok(tx.query_optional_value::<Json<T>>(sql, &params![source])?.map(|json| json.0))
}

/// Inserts or replaces the record counts of `source`.
pub fn upsert_totals(tx: &dyn Tx, source: Source, totals: &impl Serialize) -> Result<()> {
    tx.insert(
        "totals (source, totals)",
        "ON CONFLICT (source) DO UPDATE SET totals = excluded.totals",
        [params![source, &serde_json::to_string(totals)?]],
    )
}
