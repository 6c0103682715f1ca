//! Filters the streamed blocks of a regional extract down to one window: a bounding box to parse.

use rustc_hash::FxHashSet;
use tochi_geo::Bounds;

use super::elements::{ElementGeometry, Elements};
use crate::parse::MAX_FOOTPRINT_M;

/// The IDs of the elements that have been kept for one window.
pub struct WindowFilter {
    /// The window, with a margin for all nodes of any building that intersects it.
    pub bounds: Bounds,
    node_ids: FxHashSet<i64>,
    way_ids: FxHashSet<i64>,
}

impl WindowFilter {
    pub fn new(window: Bounds) -> Self {
        Self {
            bounds: window.buffer(MAX_FOOTPRINT_M),
            node_ids: FxHashSet::default(),
            way_ids: FxHashSet::default(),
        }
    }

    /// Removes from `block` what is outside the window. A way counts by its first node. Over all
    /// calls, nodes must come before ways, and ways before relations.
    pub fn filter_block(&mut self, block: &mut Elements) {
        block.nodes.retain(|&(_, point)| self.bounds.contains(point));
        self.node_ids.extend(block.nodes.iter().map(|&(id, _)| id));
        block
            .ways
            .retain(|(_, nodes)| nodes.first().is_some_and(|first| self.node_ids.contains(first)));
        self.way_ids.extend(block.ways.iter().map(|&(id, _)| id));
        block.tagged.retain(|element| match &element.geometry {
            ElementGeometry::Node => self.node_ids.contains(&element.id),
            ElementGeometry::Way => self.way_ids.contains(&element.id),
            ElementGeometry::Relation(ways) => ways.iter().any(|way| self.way_ids.contains(way)),
        });
    }
}
