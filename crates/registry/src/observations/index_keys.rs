//! Computes a record's kind and spatial index keys. This module performs no I/O.

use anyhow::{Context, Result};
use tochi_geo::{Bounds, MeshCode, Municipality, Shape};
use tochi_model::precedence::parse_municipality;
use tochi_model::{Field, Record, RecordKind};

use crate::db::spatial_index::{CellKey, RecordLocation};

/// The maximum distance from a census small area (小地域) at which a building is still assigned to it.
pub const MAX_AREA_DISTANCE_M: f64 = 100.0;

/// The kind and the location of a record, and the spatial index cells in which it is stored.
pub struct IndexKeys {
    pub kind: RecordKind,
    pub location: RecordLocation,
    pub cells: Vec<CellKey>,
}

impl IndexKeys {
    /// Returns an error if `record` is classified as a building or an area and has no shape.
    pub fn from_record(record: &Record) -> Result<Self> {
        let kind = record.kind();
        let location = match kind {
            RecordKind::NonSpatial => return Ok(Self::without_position(kind, CellKey::NonSpatial)),
            RecordKind::AbrTable => {
                let table_id = record
                    .abr_table_id()
                    .with_context(|| format!("record key {:?} has no table ID", record.key))?;
                return Ok(Self::without_position(kind, CellKey::Municipality(table_id.city)));
            }
            RecordKind::Point => {
                let point =
                    record.position().with_context(|| format!("{} has no position", record.key))?;
                RecordLocation {
                    centroid_mesh: MeshCode::containing(point),
                    bounds: Bounds::from_points([point]),
                }
            }
            RecordKind::Building | RecordKind::Area => {
                let shape = require_shape(record)?;
                RecordLocation {
                    centroid_mesh: MeshCode::containing(shape.centroid()),
                    bounds: shape.bounds(),
                }
            }
        };
        let cells = match kind {
            RecordKind::Point => vec![CellKey::Mesh(location.centroid_mesh)],
            RecordKind::Area => list_area_cells(require_shape(record)?),
            _ => MeshCode::iter_intersecting(location.bounds).map(CellKey::Mesh).collect(),
        };
        Ok(Self { kind, location, cells })
    }

    /// Creates the keys of a record that has no coordinates. Its location is a placeholder.
    fn without_position(kind: RecordKind, cell: CellKey) -> Self {
        let placeholder_mesh = MeshCode::from_bits(0);
        let location = RecordLocation { centroid_mesh: placeholder_mesh, bounds: Bounds::EMPTY };
        Self { kind, location, cells: vec![cell] }
    }
}

/// Returns the cells within [`MAX_AREA_DISTANCE_M`] of each polygon of `boundary`. The polygons are
/// indexed separately, because one area can include islands that are far apart.
fn list_area_cells(boundary: &Shape) -> Vec<CellKey> {
    let mut meshes: Vec<_> = iterate_polygon_bounds(boundary)
        .flat_map(|bounds| MeshCode::iter_intersecting(bounds.buffer(MAX_AREA_DISTANCE_M)))
        .collect();
    meshes.sort_unstable();
    meshes.dedup();
    meshes.into_iter().map(CellKey::Mesh).collect()
}

/// Returns the footprint or the boundary of `record`, or an error if it has neither.
pub fn require_shape(record: &Record) -> Result<&Shape> {
    record.shape().with_context(|| format!("{} has no shape", record.key))
}

/// Returns the bounding box of each polygon of `shape`.
pub fn iterate_polygon_bounds(shape: &Shape) -> impl Iterator<Item = Bounds> {
    shape.polygons().iter().map(|rings| Bounds::from_points(rings[0].iter().copied()))
}

/// Parses the [`Field::Municipality`] of `record`.
pub fn get_municipality(record: &Record) -> Option<Municipality> {
    record.get(Field::Municipality).and_then(parse_municipality)
}

/// Returns `key` up to its last `/` or `:`, such as `jreit:E12345` for `jreit:E12345/7`. The rows from one
/// reporting company, spreadsheet or building list share this prefix.
pub fn get_key_prefix(key: &str) -> &str {
    key.rsplit_once(['/', ':']).map_or(key, |(prefix, _)| prefix)
}

#[cfg(test)]
mod tests {
    use tochi_geo::Point;
    use tochi_model::{Confidence, Method, Source, Value};

    use super::*;

    fn make_record(field: Field, value: impl Into<Value>) -> Record {
        let mut record = Record::new(Source::Osm, "node/1");
        record.add_fact(field, Some(value), Method::Stated, Confidence::High);
        record
    }

    #[test]
    fn a_register_row_is_indexed_without_a_position() {
        let keys = IndexKeys::from_record(&make_record(Field::MatchName, "Tower")).unwrap();
        assert_eq!(keys.kind, RecordKind::NonSpatial);
        assert_eq!(keys.cells, [CellKey::NonSpatial]);
    }

    #[test]
    fn a_point_is_indexed_in_its_mesh() {
        // 139° E, 36° N, in units of 1e-7 degrees.
        let point = Point { x: 1_390_000_000, y: 360_000_000 };
        let keys = IndexKeys::from_record(&make_record(Field::Position, point)).unwrap();
        assert_eq!(keys.kind, RecordKind::Point);
        assert_eq!(keys.cells, [CellKey::Mesh(MeshCode::containing(point))]);
    }

    #[test]
    fn a_building_without_a_shape_is_an_error() {
        assert!(IndexKeys::from_record(&make_record(Field::Name, "Tower")).is_err());
    }

    #[test]
    fn a_key_prefix_ends_at_the_last_separator() {
        assert_eq!(get_key_prefix("jreit:E12345/7"), "jreit:E12345");
        assert_eq!(get_key_prefix("green:123"), "green");
    }
}
