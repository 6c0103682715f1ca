//! Reads the layers whose features are cells of the standard grid (mesh, JIS X 0410). A cell's geometry
//! is computed from its code, and each partition is one first-order mesh.
//!
//! [`table`] reads any file that a recipe describes with `[features.cells]`. The other readers are for
//! publishers that need more.

pub(super) mod jshis;
pub(super) mod liquefaction;
mod merge;
pub(super) mod population;
pub(super) mod table;

use tochi_formats::feature::wkb::WkbBuilder;
use tochi_formats::{Feature, Value};
use tochi_geo::{Cell, CellSize};

/// The nominal side of a first-order mesh.
const FIRST_MESH_SIDE_M: i64 = 80_000;

/// Returns the outline of `cell` as WKB.
fn encode_cell(cell: Cell, size: CellSize) -> Vec<u8> {
    WkbBuilder::encode_polygons(&[vec![cell.vertices(size).into()]], |vertex| vertex)
}

/// Returns the nominal side of a cell in metres, such as 250.
fn compute_side_m(size: CellSize) -> i64 {
    FIRST_MESH_SIDE_M / size.cells_per_side() as i64
}

/// Replaces the value of the property `name`, if `cell` has that property.
fn replace_value(cell: &mut Feature, name: &str, value: Value) {
    if let Some((_, stored)) = cell.properties.iter_mut().find(|(key, _)| key == name) {
        *stored = value;
    }
}
