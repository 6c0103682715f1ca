//! The table `missing_sources`, which lists the meshes (1 km grid squares) that lack a source's data
//! because an input of an ingest (a unit) failed.

use std::collections::BTreeSet;

use anyhow::Result;
use tochi_geo::MeshCode;
use tochi_model::{Edition, Source};
use tochi_store::{Param, Tx, params};

use super::to_mesh_keys;

/// The meshes that a unit is expected to describe.
pub struct ExpectedCoverage<'a> {
    pub source: Source,
    pub unit_name: &'a str,
    pub edition: &'a Edition,
    /// The municipality code, or an empty string if the unit is not named after one.
    pub municipality: &'a str,
    pub meshes: &'a BTreeSet<MeshCode>,
}

/// Records that the source is missing in each mesh of `coverage`.
pub fn record_missing(tx: &dyn Tx, coverage: &ExpectedCoverage<'_>) -> Result<()> {
    let ExpectedCoverage { source, unit_name, edition, municipality, meshes } = *coverage;
    let now = tx.now()?;
    tx.insert(
        "missing_sources (mesh, source, unit, edition, municipality, failed_at)",
        "ON CONFLICT DO NOTHING",
        meshes
            .iter()
            .map(|mesh| params![mesh.key(), source, unit_name, edition, municipality, now]),
    )
}

/// Deletes the rows of units with the same name, and those that `coverage` replaces: rows in its
/// meshes and its municipality whose edition is not newer.
pub fn clear_missing(tx: &dyn Tx, coverage: &ExpectedCoverage<'_>) -> Result<()> {
    let ExpectedCoverage { source, unit_name, edition, municipality, meshes } = *coverage;
    tx.execute(
        "DELETE FROM missing_sources WHERE source = ?1
         AND (unit = ?2 OR mesh = ANY(?3) AND municipality IN ('', ?4) AND edition <= ?5)",
        &params![source, unit_name, Param::Ints(&to_mesh_keys(meshes)), municipality, edition],
    )?;
    Ok(())
}
