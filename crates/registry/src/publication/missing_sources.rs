//! Tracks the meshes (1 km grid squares) whose buildings lack a source's data, because one of its
//! [`Unit`]s failed or is held for an operator's review.

use std::collections::BTreeSet;

use anyhow::Result;
use tochi_geo::MeshCode;
use tochi_model::{Edition, Source, SourceName};
use tochi_store::Tx;

use crate::db::missing_sources::{ExpectedCoverage, clear_missing, record_missing};
use crate::db::spatial_index::list_indexed_meshes;
use crate::db::units::Unit;

/// Clears the meshes that a run's `admitted` units describe, and records those of its `failed` units.
///
/// A failed unit is missing in the meshes that its files are named after. If there are none, it is
/// missing in each of `dirty_meshes` that no admitted unit of its source describes.
pub fn update_missing_sources(
    tx: &dyn Tx,
    admitted: &[&Unit],
    failed: &[Unit],
    dirty_meshes: &BTreeSet<MeshCode>,
) -> Result<()> {
    for source in Source::ALL.into_iter().filter(|source| !source.has_no_position()) {
        let is_from_source = |unit: &&Unit| unit.source == source;
        let mut described_meshes = BTreeSet::new();
        for unit in admitted.iter().copied().filter(is_from_source) {
            let meshes = &list_indexed_meshes(tx, &[unit.id])? | &unit.extent.meshes;
            clear_missing(tx, &describe_coverage(source, unit, &meshes))?;
            described_meshes.extend(meshes);
        }
        for unit in failed.iter().filter(is_from_source) {
            let meshes = if unit.extent.meshes.is_empty() {
                &(dirty_meshes - &described_meshes)
            } else {
                &unit.extent.meshes
            };
            record_missing(tx, &describe_coverage(source, unit, meshes))?;
        }
    }
    Ok(())
}

/// Clears every mesh in which the unit `unit_name` is missing. Does nothing if `source` is a layer.
pub fn clear_missing_unit(tx: &dyn Tx, source: &SourceName, unit_name: &str) -> Result<()> {
    let Some(source) = source.source() else { return Ok(()) };
    let coverage = ExpectedCoverage {
        source,
        unit_name,
        edition: &Edition::UNDATED,
        municipality: "",
        meshes: &BTreeSet::new(),
    };
    clear_missing(tx, &coverage)
}

fn describe_coverage<'a>(
    source: Source,
    unit: &'a Unit,
    meshes: &'a BTreeSet<MeshCode>,
) -> ExpectedCoverage<'a> {
    ExpectedCoverage {
        source,
        unit_name: &unit.name,
        edition: &unit.edition,
        municipality: &unit.extent.municipality,
        meshes,
    }
}
