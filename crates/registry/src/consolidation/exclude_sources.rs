//! Computes the buildings as they would be if some sources had never been read. Nothing is stored.

use std::collections::BTreeMap;

use anyhow::Result;
use tochi_model::{AssetId, Building, Source};
use tochi_query::site;
use tochi_store::Tx;

use super::mesh::Consolidator;
use crate::db;
use crate::observations::spatial_index::ObservationReader;

/// Visits each building that exists without `excluded_sources`, with its latest values and its ID.
///
/// The ID is `None` if the full registry does not treat the outline as a building, because it overlaps a
/// building from an excluded source.
pub fn for_each_building(
    tx: &dyn Tx,
    excluded_sources: &[Source],
    mut visit: impl FnMut(Building, Option<AssetId>) -> Result<()>,
) -> Result<()> {
    let id_key = site::load_id_key(tx)?;
    let mut consolidator =
        Consolidator::new(ObservationReader::without_sources(tx, excluded_sources));
    for mesh in db::spatial_index::list_building_meshes(tx)? {
        let mut candidates = Vec::new();
        let mut ignored_review_cases = Vec::new();
        consolidator.consolidate_mesh(mesh, &mut candidates, &mut ignored_review_cases)?;
        candidates.retain(|candidate| !candidate.is_gone);
        let identity_records: Vec<_> =
            candidates.iter().map(|candidate| candidate.identity_record).collect();
        let numbers: BTreeMap<_, _> = db::buildings::list_memberships(tx, &identity_records)?
            .into_iter()
            .filter(|membership| !membership.is_related)
            .map(|membership| (membership.record, membership.building))
            .collect();
        for candidate in candidates {
            let building = serde_json::from_str::<Building>(&candidate.body_json)?.into_latest();
            let id = numbers.get(&candidate.identity_record).map(|&number| id_key.encode(number));
            visit(building, id)?;
        }
    }
    Ok(())
}
