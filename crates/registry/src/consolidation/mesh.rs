//! Runs matching and enrichment for one mesh (a 1 km grid square) at a time, and builds a
//! [`BuildingCandidate`] for each building.

use std::collections::BTreeSet;

use anyhow::Result;
use rustc_hash::FxHashMap;
use tochi_geo::MeshCode;
use tochi_model::census::iter_with_successors;
use tochi_model::{RecordKind, Role};
use tochi_store::Tx;

use super::attributes::AddressContext;
use super::candidate::BuildingCandidate;
use crate::enrichment::addresses::{AddressIndex, MAX_POINT_DISTANCE_M, load_abr_tables};
use crate::enrichment::points::select_describing_points;
use crate::enrichment::registers::MatchedRows;
use crate::enrichment::small_areas::prepare_areas;
use crate::enrichment::venues;
use crate::matching::Cluster;
use crate::matching::decisions::DecisionCache;
use crate::matching::mesh_context::{MeshContext, compute_search_bounds};
use crate::matching::review::NewReviewCase;
use crate::observations::history::{History, load_histories};
use crate::observations::index_keys::get_municipality;
use crate::observations::spatial_index::ObservationReader;

/// Returns the buildings whose footprint has its centroid in one of `meshes`, and the uncertain matches
/// in these meshes.
pub fn consolidate_meshes(
    tx: &dyn Tx,
    meshes: &[MeshCode],
) -> Result<(Vec<BuildingCandidate>, Vec<NewReviewCase>)> {
    let mut consolidator = Consolidator::new(ObservationReader::new(tx));
    let mut candidates = Vec::new();
    let mut review_cases = Vec::new();
    for &mesh in meshes {
        consolidator.consolidate_mesh(mesh, &mut candidates, &mut review_cases)?;
    }
    Ok((candidates, review_cases))
}

/// Consolidates meshes, and keeps the caches that adjacent meshes share.
pub struct Consolidator<'a> {
    reader: ObservationReader<'a>,
    decisions: DecisionCache<'a>,
}

impl<'a> Consolidator<'a> {
    pub fn new(reader: ObservationReader<'a>) -> Self {
        Self { decisions: DecisionCache::new(reader.tx), reader }
    }

    /// Appends the buildings of `mesh` to `candidates`, and its review cases to `review_cases`.
    pub fn consolidate_mesh(
        &mut self,
        mesh: MeshCode,
        candidates: &mut Vec<BuildingCandidate>,
        review_cases: &mut Vec<NewReviewCase>,
    ) -> Result<()> {
        let Self { reader, decisions } = self;
        // The margin includes the buildings that compete for the same address points.
        let bounds =
            compute_search_bounds(reader, decisions, mesh.bounds())?.buffer(MAX_POINT_DISTANCE_M);
        let context = MeshContext::load(reader, decisions, bounds)?;
        let records = &context.records;
        let is_in_mesh = |index: usize| records[index].latest().location.centroid_mesh == mesh;
        let (clusters, review_candidates) = context.cluster_records()?;
        for candidate in review_candidates.iter().filter(|pair| is_in_mesh(pair.outlines[0])) {
            review_cases.push(NewReviewCase::new(candidate, records)?);
        }
        let mesh_clusters =
            || clusters.iter().enumerate().filter(|(_, cluster)| is_in_mesh(cluster.anchor));

        let point_entries = reader.list_intersecting(bounds, RecordKind::Point)?;
        let points = load_histories(reader, point_entries, RecordKind::Point)?;
        let points_by_cluster = venues::assign_points(&clusters, records, &points)?;
        let register_rows = MatchedRows::load(reader, mesh)?;

        let area_histories =
            load_area_histories(reader, mesh_clusters().map(|(_, cluster)| cluster), records)?;
        let mut areas_by_mesh = FxHashMap::default();
        let mut municipalities = BTreeSet::new();
        for (area_mesh, areas) in &area_histories {
            areas_by_mesh.insert(*area_mesh, prepare_areas(areas)?);
            let census_codes =
                areas.iter().filter_map(|area| get_municipality(&area.latest().record));
            municipalities.extend(census_codes.flat_map(iter_with_successors));
        }
        let abr_tables = load_abr_tables(reader, bounds, municipalities)?;
        let address_index = AddressIndex::new(&abr_tables, bounds);
        let address_points = address_index.assign_points(&clusters, records)?;

        for (index, cluster) in mesh_clusters() {
            let mut members: Vec<_> = cluster
                .filter_outlines(Role::is_member)
                .map(|outline| &records[outline])
                .filter(|record| record.is_live())
                .map(History::latest)
                .collect();
            let outline_count = members.len();
            members.extend(select_describing_points(&members, &points_by_cluster[index]));
            members.extend(register_rows.select_for(&members));
            let attached = &members[outline_count..];
            let venues: Vec<_> = points_by_cluster[index]
                .iter()
                .copied()
                .filter(|point| venues::is_venue(point))
                .collect();
            let address_context = AddressContext {
                areas_by_mesh: &areas_by_mesh,
                address_index: &address_index,
                address_point: address_points[index],
            };
            candidates.push(BuildingCandidate::new(
                cluster,
                records,
                attached,
                &venues,
                address_context,
            )?);
        }
        Ok(())
    }
}

/// Loads the small areas of each mesh in which a member of `clusters` has, or once had, its centroid.
fn load_area_histories<'c>(
    reader: &mut ObservationReader<'_>,
    clusters: impl Iterator<Item = &'c Cluster>,
    records: &[History],
) -> Result<Vec<(MeshCode, Vec<History>)>> {
    let meshes: BTreeSet<_> = clusters
        .flat_map(|cluster| cluster.filter_outlines(Role::is_member))
        .flat_map(|outline| records[outline].periods())
        .map(|period| period.location.centroid_mesh)
        .collect();
    let histories = meshes.into_iter().map(|mesh| {
        let entries = reader.load_mesh(mesh, RecordKind::Area)?.to_vec();
        Ok((mesh, load_histories(reader, entries, RecordKind::Area)?))
    });
    histories.collect()
}
