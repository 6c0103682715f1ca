//! The table `covers`, which stores the extent within which a retrieved file contains every record of
//! its source.
//!
//! A spatial extent has one row for each second-order mesh (10 km grid square) that it intersects, with
//! the mesh key in the column `district`. The extent of a register (a building list without coordinates)
//! has one row, under the key 0.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tochi_geo::{Bounds, Municipality, SecondMesh};
use tochi_model::{Edition, ReadingId, RetrievalId, RunId, Source, UnitId};
use tochi_store::{Json, Param, Tx, define_row, params, to_raw_ids};

use super::units::UnitState;

/// The extent of a file's records: either bounding boxes within some municipalities, or a key prefix.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Extent {
    pub boxes: Vec<Bounds>,
    /// An empty set means all municipalities.
    pub municipalities: BTreeSet<Municipality>,
    /// For a register, the common prefix of the record keys of its rows.
    #[serde(rename = "series", skip_serializing_if = "Option::is_none")]
    pub key_prefix: Option<String>,
    /// Whether the file has no record.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_empty: bool,
}

impl Extent {
    /// Returns whether both extents have the same key prefix, or share both a municipality and a point.
    pub fn overlaps(&self, other: &Self) -> bool {
        if self.key_prefix.is_some() && self.key_prefix == other.key_prefix {
            return true;
        }
        let is_shared = |&code: &Municipality| {
            let is_nested = |&other: &Municipality| code.includes(other) || other.includes(code);
            other.municipalities.iter().any(is_nested)
        };
        (self.municipalities.is_empty() || self.municipalities.iter().any(is_shared))
            && self.boxes.iter().any(|&bounds| other.intersects(bounds))
    }

    /// Returns whether any box intersects `bounds`.
    pub fn intersects(&self, bounds: Bounds) -> bool {
        self.boxes.iter().any(|covered| covered.intersects(bounds))
    }

    /// Returns whether one box contains `bounds`, and the extent includes `municipality`.
    pub fn contains(&self, bounds: Bounds, municipality: Option<Municipality>) -> bool {
        let is_included = |code| self.municipalities.iter().any(|covered| covered.includes(code));
        (self.municipalities.is_empty() || municipality.is_some_and(is_included))
            && self.boxes.iter().any(|&covered| covered.union(bounds) == covered)
    }
}

/// The key under which an extent is stored.
#[derive(Clone, Copy)]
pub enum CoverageKey {
    Mesh(SecondMesh),
    /// The single key of all extents that are a register's key prefix.
    Registers,
}

impl From<CoverageKey> for Param<'_> {
    fn from(key: CoverageKey) -> Self {
        match key {
            CoverageKey::Mesh(mesh) => Self::Int(mesh.key()),
            CoverageKey::Registers => Self::Int(0),
        }
    }
}

define_row! {
    /// A retrieval that contains every record of its source within `extent`.
    pub struct CoverageRow {
        pub source: Source = "retrievals.source",
        pub edition: Edition = "retrievals.edition",
        pub run: RunId = "run",
        pub unit: UnitId = "unit",
        pub reading: ReadingId = "reading",
        pub extent: Json<Extent> = "covers.ground",
    }

    /// The extents that a retrieval and a later one have under the same key.
    pub struct ExtentPair {
        pub earlier: Json<Extent> = "earlier.ground",
        pub later: Json<Extent> = "later.ground",
    }

    struct MeshExtent {
        second_mesh_key: i64 = "district",
        extent: Json<Extent> = "covers.ground",
    }
}

/// Stores the extents for which `retrieval` is complete.
pub fn insert_extents<'a>(
    tx: &dyn Tx,
    retrieval: RetrievalId,
    extents: impl IntoIterator<Item = (CoverageKey, &'a Extent)>,
) -> Result<()> {
    let serialized = extents
        .into_iter()
        .map(|(key, extent)| Ok((key, serde_json::to_string(extent)?)))
        .collect::<Result<Vec<_>>>()?;
    let rows = serialized.iter().map(|(key, extent)| params![*key, retrieval, extent]);
    tx.insert("covers (district, retrieval, ground)", "", rows)
}

/// Returns the extents that [`insert_extents`] stored for `retrieval`.
pub fn list_extents(tx: &dyn Tx, retrieval: RetrievalId) -> Result<Vec<Extent>> {
    let sql = "SELECT ground FROM covers WHERE retrieval = ?1";
    let extents = tx.query_values::<Json<Extent>>(sql, &params![retrieval])?;
    Ok(extents.into_iter().map(|extent| extent.0).collect())
}

/// Returns the rows of admitted units under `key`.
pub fn list_admitted(tx: &dyn Tx, key: CoverageKey) -> Result<Vec<CoverageRow>> {
    list_rows(tx, key, "state = ?2", UnitState::Admitted.into())
}

/// Returns the rows of `units` under `key`, whatever their state.
pub fn list_for_units(tx: &dyn Tx, key: CoverageKey, units: &[UnitId]) -> Result<Vec<CoverageRow>> {
    // `+ 0` makes the planner start from the key, instead of from all files of the units.
    list_rows(tx, key, "unit + 0 = ANY(?2)", Param::Ints(&to_raw_ids(units)))
}

fn list_rows(
    tx: &dyn Tx,
    key: CoverageKey,
    condition: &str,
    argument: Param<'_>,
) -> Result<Vec<CoverageRow>> {
    let clauses = format!(
        "FROM covers JOIN retrievals ON retrievals.id = retrieval JOIN units ON units.id = unit
         WHERE district = ?1 AND {condition}"
    );
    tx.select_all(&clauses, &params![key, argument])
}

/// Pairs each extent of `retrieval` with those that later admitted runs stored under the same key, for
/// the same source and edition. Two files that are named after different meshes are not paired.
pub fn list_later_extents(tx: &dyn Tx, retrieval: RetrievalId) -> Result<Vec<ExtentPair>> {
    tx.select_all(
        "FROM covers AS earlier
         JOIN retrievals AS first ON first.id = earlier.retrieval JOIN units AS first_unit ON first_unit.id = first.unit
         JOIN covers AS later ON later.district = earlier.district
         JOIN retrievals AS second ON second.id = later.retrieval JOIN units ON units.id = second.unit
         WHERE earlier.retrieval = ?1 AND second.source = first.source AND second.edition = first.edition
           AND units.run > first_unit.run AND units.state = 'admitted'
           AND (first.mesh IS NULL OR second.mesh IS NULL OR first.mesh = second.mesh)",
        &params![retrieval],
    )
}

/// Returns the boxes for which `units` are complete, in each second-order mesh. Files that are named
/// after a mesh count only if `includes_named_files` is true.
pub fn list_boxes(
    tx: &dyn Tx,
    units: &[UnitId],
    includes_named_files: bool,
) -> Result<Vec<(SecondMesh, Vec<Bounds>)>> {
    let rows = tx.select_all::<MeshExtent>(
        "FROM retrievals JOIN covers ON retrieval = id
         WHERE unit = ANY(?1) AND district > 0 AND (?2 = 1 OR mesh IS NULL)",
        &params![Param::Ints(&to_raw_ids(units)), includes_named_files],
    )?;
    rows.into_iter()
        .map(|row| Ok((SecondMesh::from_key(row.second_mesh_key)?, row.extent.0.boxes)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_bounds(west: i32, east: i32) -> Bounds {
        Bounds { west, south: 0, east, north: 10 }
    }

    fn make_extent(west: i32, east: i32, municipality: &str) -> Extent {
        Extent {
            boxes: vec![make_bounds(west, east)],
            municipalities: municipality.parse().into_iter().collect(),
            ..Extent::default()
        }
    }

    #[test]
    fn an_extent_contains_only_records_of_its_municipalities() {
        let extent = make_extent(0, 10, "10207");
        assert!(extent.contains(make_bounds(1, 9), "10207".parse().ok()));
        assert!(!extent.contains(make_bounds(1, 11), "10207".parse().ok()));
        assert!(!extent.contains(make_bounds(1, 9), "10205".parse().ok()));
        assert!(!extent.contains(make_bounds(1, 9), None));
        assert!(make_extent(0, 10, "").contains(make_bounds(1, 9), None));
    }

    #[test]
    fn extents_overlap_only_with_a_shared_municipality_and_point() {
        let extent = make_extent(0, 10, "10207");
        assert!(extent.overlaps(&make_extent(5, 15, "10207")));
        assert!(!extent.overlaps(&make_extent(20, 30, "10207")));
        assert!(!extent.overlaps(&make_extent(5, 15, "10205")));
    }
}
