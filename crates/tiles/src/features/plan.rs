//! Partitions a zoom into [`Square`]s of about equal work, in order of tile ID. Each square is one
//! parallel task. The partition does not affect the content of any tile.

use super::clip::{Window, get_tile_side};
use super::sort::Block;
use crate::Tile;

/// The maximum work of a square, in bytes of [records](super::record), so that it fits the CPU cache.
const MAX_SQUARE_WORK: f64 = (512 << 10) as f64;
/// Drawing a tile costs about as much as this many bytes of records.
const TILE_WORK: f64 = 256.0;

/// The tiles of `zoom` within `node`, a tile of that zoom or a lower one.
pub(super) struct Square {
    pub zoom: u8,
    pub node: Tile,
    /// The indexes of the blocks that intersect the square.
    pub blocks: Vec<u32>,
    /// The estimated cost, in bytes of records.
    pub work: u64,
}

/// Subdivides the world until each square is cheap enough or is one tile. Empty squares are omitted.
pub(super) fn plan_squares(blocks: &[Block], zoom: u8) -> impl Iterator<Item = Square> + Send {
    let mut stack = vec![(Tile { z: 0, x: 0, y: 0 }, (0..blocks.len() as u32).collect::<Vec<_>>())];
    std::iter::from_fn(move || {
        loop {
            let (node, mut candidates) = stack.pop()?;
            let window = Window::from_node(node, zoom);
            candidates
                .retain(|&block| window.intersects(blocks[block as usize].bounds.map(f64::from)));
            let work: f64 = candidates
                .iter()
                .map(|&block| estimate_work(&blocks[block as usize], window, zoom))
                .sum();
            if work > MAX_SQUARE_WORK && node.z < zoom {
                stack.extend(
                    node.children().into_iter().rev().map(|child| (child, candidates.clone())),
                );
            } else if !candidates.is_empty() {
                return Some(Square { zoom, node, blocks: candidates, work: work.ceil() as u64 });
            }
        }
    })
}

/// Estimates the cost of `block` within `window`, assuming that its records are spread evenly.
fn estimate_work(block: &Block, Window(window): Window, zoom: u8) -> f64 {
    let bounds = block.bounds.map(f64::from);
    // The fraction of the block's extent along `axis` that is inside the window.
    let overlap_fraction = |axis: usize| {
        let inside = bounds[axis + 2].min(window[axis + 2]) - bounds[axis].max(window[axis]);
        (inside + 1.0) / (bounds[axis + 2] - bounds[axis] + 1.0)
    };
    let covered_tiles =
        block.length_sum / get_tile_side(zoom) + block.area_sum / get_tile_side(zoom).powi(2);
    overlap_fraction(0)
        * overlap_fraction(1)
        * ((block.bytes.end - block.bytes.start) as f64 + covered_tiles * TILE_WORK)
}
