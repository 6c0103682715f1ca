//! The table `sightings`, which is the spatial index of record versions, and its binary format.
//!
//! Each row holds the packed entries of one reading (a parsed source file) for one index cell and one
//! kind of record. Most cells are meshes, which are 1 km grid squares.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};

use anyhow::Result;
use tochi_geo::{Bounds, MeshCode, Municipality, SecondMesh};
use tochi_model::{Edition, ReadingId, RecordId, RecordKind, RetrievalId, RunId, Source, UnitId};
use tochi_store::{FromColumn, FromRow, Param, Row, Tx, define_row, params, to_raw_ids};

use super::units::UnitState;
use super::{parse_municipality_number, query_meshes, to_mesh_keys};

/// The key of an index cell. Keys are ordered by the integer that is stored for them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CellKey {
    /// The single cell of all register rows and photos, which have no coordinates.
    NonSpatial,
    /// The cell of a municipality's Address Base Registry tables.
    Municipality(Municipality),
    Mesh(MeshCode),
}

impl CellKey {
    /// Returns the mesh, or `None` for another kind of cell.
    pub fn as_mesh(self) -> Option<MeshCode> {
        match self {
            Self::Mesh(mesh) => Some(mesh),
            Self::NonSpatial | Self::Municipality(_) => None,
        }
    }

    /// Returns the stored integer. The variants cannot collide, because a municipality code has at most
    /// 5 digits and the code of a mesh in Japan has 8.
    fn to_stored(self) -> i64 {
        match self {
            Self::NonSpatial => 0,
            Self::Municipality(municipality) => municipality.number(),
            Self::Mesh(mesh) => mesh.key(),
        }
    }

    fn from_stored(key: i64) -> Result<Self> {
        Ok(match key {
            0 => Self::NonSpatial,
            1..=99_999 => Self::Municipality(parse_municipality_number(key)?),
            _ => Self::Mesh(MeshCode::from_key(key)?),
        })
    }
}

impl Ord for CellKey {
    fn cmp(&self, other: &Self) -> Ordering {
        self.to_stored().cmp(&other.to_stored())
    }
}

impl PartialOrd for CellKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for CellKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.to_stored().hash(state);
    }
}

impl<'r> FromColumn<'r> for CellKey {
    fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>> {
        i64::from_column(row, index)?.map(Self::from_stored).transpose()
    }
}

impl From<CellKey> for Param<'_> {
    fn from(key: CellKey) -> Self {
        Self::Int(key.to_stored())
    }
}

const INDEXED_RETRIEVALS: &str = "FROM retrievals JOIN sightings USING (reading)";
/// Selects the rows whose cell is a mesh, by the stored names of the two other [`RecordKind`]s.
const IS_MESH_CELL: &str = "kind NOT IN ('sheet', 'row')";

/// The position of a record version.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct RecordLocation {
    pub centroid_mesh: MeshCode,
    pub bounds: Bounds,
}

/// One packed entry: a record version and its position.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct PackedEntry {
    pub record_id: RecordId,
    pub version: i64,
    pub location: RecordLocation,
}

impl PackedEntry {
    /// An entry is eight little-endian 32-bit words: the record ID (low, high), the version, the
    /// centroid's mesh as `row << 16 | column`, and west, south, east and north.
    const BYTE_COUNT: usize = 32;

    /// Appends the binary form of this entry to `buffer`.
    pub fn append_to(self, buffer: &mut Vec<u8>) {
        let Bounds { west, south, east, north } = self.location.bounds;
        let words = [
            self.record_id.0 as i32,
            (self.record_id.0 >> 32) as i32,
            self.version as i32,
            self.location.centroid_mesh.to_bits() as i32,
            west,
            south,
            east,
            north,
        ];
        buffer.extend(words.into_iter().flat_map(i32::to_le_bytes));
    }

    fn from_bytes(bytes: &[u8; Self::BYTE_COUNT]) -> Self {
        let [id_low, id_high, version, mesh_bits, west, south, east, north] =
            std::array::from_fn(|word| i32::from_le_bytes(bytes.as_chunks().0[word]));
        Self {
            record_id: RecordId(i64::from(id_high) << 32 | i64::from(id_low as u32)),
            version: version.into(),
            location: RecordLocation {
                centroid_mesh: MeshCode::from_bits(mesh_bits as u32),
                bounds: Bounds { west, south, east, north },
            },
        }
    }
}

/// Decodes the entries of one row.
pub(crate) fn unpack_entries(bytes: &[u8]) -> impl Iterator<Item = PackedEntry> {
    bytes.as_chunks().0.iter().map(PackedEntry::from_bytes)
}

/// The precedence of a retrieval among those that contain one record: the greatest is current.
///
/// The field order is the sort order. The newest edition wins, then the latest run. The URL breaks
/// remaining ties, so that the result does not depend on the order of jobs.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RetrievalRank {
    pub edition: Edition,
    pub run: RunId,
    pub url: String,
    pub retrieval: RetrievalId,
    pub source: Source,
    /// The mesh in the file's name, for a source that publishes one file for each mesh.
    pub named_mesh: Option<MeshCode>,
    pub unit: UnitId,
    /// Whether a later parser version has [replaced](super::units::mark_replaced) the unit's records.
    pub is_replaced: bool,
}

/// Selects the units whose index entries are visible.
#[derive(Clone, Copy)]
pub(crate) enum UnitFilter<'a> {
    Admitted,
    AdmittedOrWithdrawn,
    /// These units, in any state.
    Only(&'a [UnitId]),
}

/// Selects retrievals, in units of any state.
#[derive(Clone, Copy)]
pub(crate) enum RetrievalFilter<'a> {
    /// The retrievals of these units.
    Units(&'a [UnitId]),
    /// The retrievals of the files that are named after these meshes.
    NamedMeshes(&'a [MeshCode]),
}

define_row! {
    struct RankedRow<'r> {
        edition: Edition = "retrievals.edition",
        run: RunId = "run",
        url: String = "url",
        retrieval: RetrievalId = "retrievals.id",
        source: Source = "retrievals.source",
        named_mesh: Option<i64> = "retrievals.mesh",
        unit: UnitId = "unit",
        unit_cause: Option<&'r str> = "cause",
        entries: &'r [u8] = "entries",
    }

    /// The packed entries of one retrieval in one cell.
    pub(crate) struct IndexRow<'r> {
        pub retrieval: RetrievalId = "retrievals.id",
        pub cell: CellKey = "sightings.mesh",
        pub kind: RecordKind = "kind",
        pub entries: &'r [u8] = "entries",
    }

    /// An index cell, for one kind of record.
    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub(crate) struct Cell {
        pub key: CellKey = "sightings.mesh",
        pub kind: RecordKind = "kind",
    }
}

/// Inserts the packed entries that `reading` has in each cell.
pub(crate) fn insert_entries(
    tx: &dyn Tx,
    reading: ReadingId,
    entries_by_cell: &BTreeMap<Cell, Vec<u8>>,
) -> Result<()> {
    let rows = entries_by_cell
        .iter()
        .map(|(cell, entries)| params![cell.key, cell.kind, reading, Param::Blob(entries)]);
    tx.insert("sightings (mesh, kind, reading, entries)", "", rows)
}

/// Visits each retrieval of `units` that has entries in `cell`, with its rank and packed entries.
pub(crate) fn for_each_ranked_row(
    tx: &dyn Tx,
    cell: Cell,
    units: UnitFilter<'_>,
    mut visit: impl FnMut(RetrievalRank, &[u8]),
) -> Result<()> {
    const STATE_CONDITION: &str = "state IN ('admitted', ?3)";
    let unit_ids;
    let (condition, argument) = match units {
        UnitFilter::Admitted => (STATE_CONDITION, Param::from(UnitState::Admitted)),
        UnitFilter::AdmittedOrWithdrawn => (STATE_CONDITION, Param::from(UnitState::Withdrawn)),
        UnitFilter::Only(units) => {
            unit_ids = to_raw_ids(units);
            // `+ 0` makes the planner start from the cell, instead of from all files of the units.
            ("unit + 0 = ANY(?3)", Param::Ints(&unit_ids))
        }
    };
    let sql = RankedRow::select(&format!(
        "FROM sightings JOIN retrievals USING (reading) JOIN units ON units.id = unit
         WHERE sightings.mesh = ?1 AND kind = ?2 AND {condition}"
    ));
    tx.for_each(&sql, &params![cell.key, cell.kind, argument], &mut |row| {
        let row = RankedRow::from_row(row)?;
        let rank = RetrievalRank {
            edition: row.edition,
            run: row.run,
            url: row.url,
            retrieval: row.retrieval,
            source: row.source,
            named_mesh: row.named_mesh.map(MeshCode::from_key).transpose()?,
            unit: row.unit,
            is_replaced: row.unit_cause.is_some(),
        };
        visit(rank, row.entries);
        Ok(())
    })
}

/// Visits the rows of `retrievals` whose cell is a mesh.
pub(crate) fn for_each_mesh_row(
    tx: &dyn Tx,
    retrievals: RetrievalFilter<'_>,
    visit: impl FnMut(IndexRow<'_>) -> Result<()>,
) -> Result<()> {
    let (column, values) = match retrievals {
        RetrievalFilter::Units(units) => ("unit", to_raw_ids(units)),
        RetrievalFilter::NamedMeshes(meshes) => ("retrievals.mesh", to_mesh_keys(meshes)),
    };
    let condition = format!("{column} = ANY(?1) AND {IS_MESH_CELL}");
    for_each_row(tx, &condition, &[Param::Ints(&values)], visit)
}

/// Visits all rows of `unit`.
pub(crate) fn for_each_unit_row(
    tx: &dyn Tx,
    unit: UnitId,
    visit: impl FnMut(IndexRow<'_>) -> Result<()>,
) -> Result<()> {
    for_each_row(tx, "unit = ?1", &params![unit], visit)
}

/// Returns the IDs of the records of this `kind` in `units`. An ID may appear more than once.
pub(crate) fn list_record_ids(
    tx: &dyn Tx,
    units: &[UnitId],
    kind: RecordKind,
) -> Result<Vec<RecordId>> {
    let unit_ids = to_raw_ids(units);
    let mut ids = Vec::new();
    for_each_row(
        tx,
        "unit = ANY(?1) AND kind = ?2",
        &params![Param::Ints(&unit_ids), kind],
        |row| {
            ids.extend(unpack_entries(row.entries).map(|entry| entry.record_id));
            Ok(())
        },
    )?;
    Ok(ids)
}

fn for_each_row(
    tx: &dyn Tx,
    condition: &str,
    params: &[Param<'_>],
    mut visit: impl FnMut(IndexRow<'_>) -> Result<()>,
) -> Result<()> {
    let sql = IndexRow::select(&format!("{INDEXED_RETRIEVALS} WHERE {condition}"));
    tx.for_each(&sql, params, &mut |row| visit(IndexRow::from_row(row)?))
}

/// Visits the entries of `reading`. A record version is visited once for each of its cells.
pub(crate) fn for_each_reading_entry(
    tx: &dyn Tx,
    reading: ReadingId,
    mut visit: impl FnMut(PackedEntry),
) -> Result<()> {
    tx.for_each("SELECT entries FROM sightings WHERE reading = ?1", &params![reading], &mut |row| {
        unpack_entries(row.read_column(0, "entries")?).for_each(&mut visit);
        Ok(())
    })
}

/// Returns the cells in which `source` has entries.
pub(crate) fn list_source_cells(tx: &dyn Tx, source: Source) -> Result<Vec<Cell>> {
    list_cells(tx, "source = ?1", source.into())
}

/// Returns the cells in which `units` have entries.
pub(crate) fn list_unit_cells(tx: &dyn Tx, units: &[UnitId]) -> Result<Vec<Cell>> {
    list_cells(tx, "unit = ANY(?1)", Param::Ints(&to_raw_ids(units)))
}

fn list_cells(tx: &dyn Tx, condition: &str, argument: Param<'_>) -> Result<Vec<Cell>> {
    let sql = format!("SELECT DISTINCT {} {INDEXED_RETRIEVALS} WHERE {condition}", Cell::COLUMNS);
    tx.query_rows(&sql, &[argument])
}

/// Returns the meshes in which `units` have entries.
pub fn list_indexed_meshes(tx: &dyn Tx, units: &[UnitId]) -> Result<BTreeSet<MeshCode>> {
    let sql = format!(
        "SELECT DISTINCT sightings.mesh {INDEXED_RETRIEVALS} WHERE unit = ANY(?1) AND {IS_MESH_CELL}"
    );
    Ok(query_meshes(tx, &sql, &[Param::Ints(&to_raw_ids(units))])?.into_iter().collect())
}

/// Returns the meshes in which the files that are named after `named_meshes` have entries.
pub(crate) fn list_meshes_of_named_files(
    tx: &dyn Tx,
    named_meshes: &[MeshCode],
) -> Result<Vec<MeshCode>> {
    let sql = format!(
        "SELECT DISTINCT sightings.mesh {INDEXED_RETRIEVALS} WHERE retrievals.mesh = ANY(?1)"
    );
    query_meshes(tx, &sql, &[Param::Ints(&to_mesh_keys(named_meshes))])
}

/// Returns the meshes within `second_mesh` that have any entry.
pub(crate) fn list_meshes_within(tx: &dyn Tx, second_mesh: SecondMesh) -> Result<Vec<MeshCode>> {
    let keys = second_mesh.mesh_key_range();
    let sql = "SELECT DISTINCT mesh FROM sightings WHERE mesh BETWEEN ?1 AND ?2";
    query_meshes(tx, sql, &params![*keys.start(), *keys.end()])
}

/// Returns the meshes that have any building entry, ordered by key.
pub(crate) fn list_building_meshes(tx: &dyn Tx) -> Result<Vec<MeshCode>> {
    let sql = "SELECT DISTINCT mesh FROM sightings WHERE kind = 'building' ORDER BY mesh";
    query_meshes(tx, sql, &[])
}

/// Returns whether any register row or photo has been stored.
pub fn has_register_rows(tx: &dyn Tx) -> Result<bool> {
    tx.has_rows("SELECT 1 FROM sightings WHERE mesh = ?1 LIMIT 1", &params![CellKey::NonSpatial])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_with_a_wide_record_id_survives_packing() {
        let entry = PackedEntry {
            record_id: RecordId(0x1_8000_0001),
            version: 3,
            location: RecordLocation {
                centroid_mesh: "53393599".parse().unwrap(),
                bounds: Bounds { west: -1, south: 2, east: 3, north: 4 },
            },
        };
        let mut bytes = Vec::new();
        entry.append_to(&mut bytes);
        assert_eq!(bytes.len(), PackedEntry::BYTE_COUNT);
        assert_eq!(unpack_entries(&bytes).collect::<Vec<_>>(), [entry]);
    }

    #[test]
    fn cell_keys_round_trip_and_sort_by_their_stored_integers() {
        // The second mesh lies south of the first, but has the greater code.
        let stored = [0, 1101, 47_382, 53_397_000, 53_400_000];
        let keys = stored.map(|key| CellKey::from_stored(key).unwrap());
        assert_eq!(keys.map(CellKey::to_stored), stored);
        assert_eq!(keys.map(|key| key.as_mesh().is_some()), [false, false, false, true, true]);
        assert!(keys.is_sorted());
    }

    #[test]
    fn record_kinds_have_the_names_that_the_sql_uses() {
        use RecordKind::{AbrTable, Area, Building, NonSpatial, Point};
        let names = [Building, Area, Point, AbrTable, NonSpatial].map(<&str>::from);
        assert_eq!(names, ["building", "area", "venue", "sheet", "row"]);
    }
}
