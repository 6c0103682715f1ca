//! Finds the meshes (1 km grid squares) whose buildings a change can affect, and groups these dirty meshes
//! into consolidation tasks.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;
use tochi_geo::{Bounds, MeshCode};
use tochi_model::{RecordId, RecordKind, RevisionId, RunId, UnitId};
use tochi_store::Tx;

use crate::db;
use crate::db::spatial_index::{RetrievalFilter, unpack_entries};
use crate::matching::OFFSET_INFLUENCE_M;
use crate::matching::decisions::DecisionCache;
use crate::matching::mesh_context::compute_search_bounds;
use crate::observations::coverage::list_meshes_in_boxes;
use crate::observations::spatial_index::ObservationReader;

/// A record that moves less than this many units of 1e-7 degrees (20 m) stays within the search bounds.
const MIN_MOVE_DISTANCE: i64 = 2000;

/// The dirty meshes of one work tile in one run, which one job consolidates. A work tile is the group of
/// meshes that are nearest to one census small area.
pub struct ConsolidationTask {
    pub id: RevisionId,
    /// The number of building entries in the meshes, as a measure of the work.
    pub record_count: u64,
}

/// Returns the meshes whose buildings the retrievals of `units` can change.
///
/// Call this in the transaction that admits `units`. `address_meshes` are the meshes in which they
/// changed the gazetteer.
pub fn find_affected_meshes(
    tx: &dyn Tx,
    units: &[UnitId],
    address_meshes: BTreeSet<MeshCode>,
) -> Result<BTreeSet<MeshCode>> {
    let mut changed_bounds = BTreeMap::<_, Bounds>::new();
    let mut add_change = |mesh: MeshCode, bounds: Bounds| {
        changed_bounds
            .entry(mesh)
            .and_modify(|known| *known = known.union(bounds))
            .or_insert(bounds);
    };
    // Files that are named after a mesh are handled below.
    let includes_named_files = false;
    let covered_meshes =
        list_meshes_in_boxes(tx, db::coverage::list_boxes(tx, units, includes_named_files)?)?;
    for mesh in address_meshes.into_iter().chain(covered_meshes) {
        add_change(mesh, mesh.bounds());
    }

    // The file of a mesh has a few buildings that extend into each adjacent mesh. Only their bounds
    // count as changed there, because otherwise one file would make 25 meshes dirty.
    let named_meshes = db::retrievals::list_named_meshes(tx, units)?;
    for retrievals in [RetrievalFilter::Units(units), RetrievalFilter::NamedMeshes(&named_meshes)] {
        db::spatial_index::for_each_mesh_row(tx, retrievals, |row| {
            let mesh = row
                .cell
                .as_mesh()
                .with_context(|| format!("index cell {:?} is not a mesh", row.cell))?;
            let bounds = if row.kind == RecordKind::Building {
                let boxes = unpack_entries(row.entries).map(|entry| entry.location.bounds);
                boxes.fold(Bounds::EMPTY, Bounds::union)
            } else {
                mesh.bounds()
            };
            add_change(mesh, bounds);
            Ok(())
        })?;
    }

    // The complete file of a mesh can withdraw any building in that mesh, whichever file had it.
    let mut reader = ObservationReader::new(tx);
    for &mesh in &named_meshes {
        let entries = reader.load_mesh(mesh, RecordKind::Building)?;
        let boxes = entries.iter().map(|entry| entry.location.bounds);
        add_change(mesh, boxes.fold(mesh.bounds(), Bounds::union));
    }
    find_meshes_around(tx, changed_bounds.into_values().collect())
}

/// Returns the meshes whose buildings can be affected by a change within any of `changed_bounds`.
pub fn find_meshes_around(
    tx: &dyn Tx,
    mut changed_bounds: Vec<Bounds>,
) -> Result<BTreeSet<MeshCode>> {
    let mut reader = ObservationReader::new(tx);
    let mut decisions = DecisionCache::new(tx);
    let mut meshes = BTreeSet::new();
    let mut visited_ids = FxHashSet::default();
    while let Some(bounds) = changed_bounds.pop() {
        let search_bounds =
            compute_search_bounds(&mut reader, &mut decisions, bounds.buffer(OFFSET_INFLUENCE_M))?;
        let mut nearby_meshes = FxHashSet::default();
        let mut new_ids = Vec::new();
        for kind in [RecordKind::Building, RecordKind::Point] {
            reader.for_each_intersecting(search_bounds, kind, |entry| {
                nearby_meshes.insert(entry.location.centroid_mesh);
                if visited_ids.insert(entry.record_id) {
                    new_ids.push(entry.record_id);
                }
            })?;
        }
        meshes.extend(nearby_meshes);
        changed_bounds.extend(list_moved_bounds(tx, &new_ids)?);
    }
    Ok(meshes)
}

/// Returns bounds around all positions of the records among `record_ids` that have moved. A published
/// building shows every version of its records, so a change at one position affects the others.
fn list_moved_bounds(tx: &dyn Tx, record_ids: &[RecordId]) -> Result<Vec<Bounds>> {
    let mut centers = db::records::list_moved_centers(tx, record_ids, MIN_MOVE_DISTANCE)?;
    // The centers are grouped by mesh, because every record may have moved after a renumbering.
    centers.sort_unstable_by_key(|&center| MeshCode::containing(center));
    let by_mesh = centers.chunk_by(|&a, &b| MeshCode::containing(a) == MeshCode::containing(b));
    Ok(by_mesh.map(|centers| Bounds::from_points(centers.iter().copied())).collect())
}

/// Creates one task for each work tile that contains some of `dirty_meshes`.
pub fn partition_dirty_meshes(
    tx: &dyn Tx,
    run: RunId,
    dirty_meshes: &BTreeSet<MeshCode>,
) -> Result<Vec<ConsolidationTask>> {
    let mut reader = ObservationReader::new(tx);
    let mut work_tiles = BTreeMap::<String, (Vec<MeshCode>, u64)>::new();
    for &mesh in dirty_meshes {
        let name = choose_work_tile(&mut reader, mesh)?;
        let (meshes, record_count) = work_tiles.entry(name).or_default();
        meshes.push(mesh);
        *record_count += reader.load_mesh(mesh, RecordKind::Building)?.len() as u64;
    }
    let tasks = work_tiles.into_iter().map(|(name, (meshes, record_count))| {
        let id = db::tasks::create_task(tx, run, &name, &meshes)?;
        Ok(ConsolidationTask { id, record_count })
    });
    tasks.collect()
}

/// Returns the name of the work tile of `mesh`: the key of the small area nearest to its center, or
/// its own code if no area is known. Work tiles only group jobs, and no result depends on them.
fn choose_work_tile(reader: &mut ObservationReader<'_>, mesh: MeshCode) -> Result<String> {
    let center = mesh.bounds().center();
    let areas = reader.load_mesh(mesh, RecordKind::Area)?;
    let nearest = areas.iter().min_by_key(|area| {
        let area_center = area.location.bounds.center();
        let distance = area_center.x.abs_diff(center.x) + area_center.y.abs_diff(center.y);
        (!area.location.bounds.contains(center), distance)
    });
    let key = match nearest {
        Some(area) => db::records::find_key(reader.tx, area.record_id)?,
        None => None,
    };
    Ok(key.unwrap_or_else(|| format!("mesh:{mesh}")))
}
