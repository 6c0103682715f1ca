//! Loads the manual decisions that constrain matching in an area.

use std::collections::hash_map::Entry;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use tochi_geo::{Bounds, MeshCode, SecondMesh};
use tochi_store::Tx;

use crate::db::review::{ConstraintRow, list_constraints};

/// Outlines with a larger gap between their bounding boxes cannot be declared one building.
pub const MAX_GAP_M: f64 = 50.0;
/// The search radius for decisions. Each is stored under the mesh that contains the center of its bounds,
/// and for two large buildings the center can be this far from the edge of the bounds.
const MAX_CENTER_DISTANCE_M: f64 = 3100.0;

/// Returns whether two outlines with these bounding boxes are close enough to be one building.
pub fn are_near([first, second]: [Bounds; 2]) -> bool {
    first.buffer(MAX_GAP_M).intersects(second)
}

/// A cache of the stored decisions, as one transaction sees them.
pub struct DecisionCache<'a> {
    tx: &'a dyn Tx,
    by_second_mesh: FxHashMap<SecondMesh, Vec<ConstraintRow>>,
}

impl<'a> DecisionCache<'a> {
    pub fn new(tx: &'a dyn Tx) -> Self {
        Self { tx, by_second_mesh: FxHashMap::default() }
    }

    /// Expands `window` to contain the decisions that intersect it, and transitively those that
    /// intersect these.
    pub fn expand_to_chains(&mut self, mut window: Bounds) -> Result<Bounds> {
        let mut pending = self.list_intersecting(window)?;
        let mut visited: FxHashSet<_> = pending.iter().map(|decision| decision.id).collect();
        while let Some(decision) = pending.pop() {
            window = window.union(*decision.bounds);
            let adjacent = self.list_intersecting(*decision.bounds)?;
            pending.extend(adjacent.into_iter().filter(|other| visited.insert(other.id)));
        }
        Ok(window)
    }

    /// Returns the decisions that intersect `window`, the oldest first.
    pub fn list_intersecting(&mut self, window: Bounds) -> Result<Vec<ConstraintRow>> {
        let mut second_meshes: Vec<_> =
            MeshCode::iter_intersecting(window.buffer(MAX_CENTER_DISTANCE_M))
                .map(MeshCode::second_mesh)
                .collect();
        second_meshes.sort_unstable();
        second_meshes.dedup();
        let mut decisions = Vec::<ConstraintRow>::new();
        for second_mesh in second_meshes {
            let stored = match self.by_second_mesh.entry(second_mesh) {
                Entry::Occupied(cached) => cached.into_mut(),
                Entry::Vacant(vacant) => vacant.insert(list_constraints(self.tx, second_mesh)?),
            };
            decisions
                .extend(stored.iter().filter(|stored| stored.bounds.intersects(window)).cloned());
        }
        decisions.sort_unstable_by_key(|decision| decision.id);
        Ok(decisions)
    }
}
