//! All SQL of the registry. Each module owns a group of tables, and contains every write to them.
//!
//! Some queries add `+ 0` to a column. This is a planner hint: the expression has the column's value,
//! but cannot use an index on it.

pub(crate) mod addresses;
pub mod buildings;
pub(crate) mod coverage;
pub(crate) mod missing_sources;
pub(crate) mod pages;
pub(crate) mod records;
pub(crate) mod registers;
pub mod retrievals;
pub(crate) mod review;
pub(crate) mod search;
pub mod spatial_index;
pub mod tasks;
pub mod units;

use anyhow::Result;
use tochi_geo::{MeshCode, Municipality};
use tochi_store::{Param, Tx};

/// Runs a statement that returns one column of mesh keys.
fn query_meshes(tx: &dyn Tx, sql: &str, params: &[Param<'_>]) -> Result<Vec<MeshCode>> {
    let keys = tx.query_values::<i64>(sql, params)?;
    keys.into_iter().map(|key| Ok(MeshCode::from_key(key)?)).collect()
}

/// Returns the keys of `meshes`, for a [`Param::Ints`].
fn to_mesh_keys<'a>(meshes: impl IntoIterator<Item = &'a MeshCode>) -> Vec<i64> {
    meshes.into_iter().map(|mesh| mesh.key()).collect()
}

/// Converts a municipality code from the integer that a column stores.
fn parse_municipality_number(number: i64) -> Result<Municipality> {
    Ok(format!("{number:05}").parse()?)
}
