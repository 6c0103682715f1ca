//! Renders all tiles of one [`Square`] (a node of the tile quadtree), by descending from it.

use anyhow::Result;
use parking_lot::Mutex;

use super::clip::{Checkpoint, ClipStack, Window};
use super::draw::{DrawOptions, RenderedTiles, TileDrawer};
use super::plan::Square;
use super::record::iter_records;
use super::sort::SortedRecords;
use crate::Tile;

/// A square whose clipped features exceed this is subdivided. A single tile is streamed by block.
const MAX_LOADED_BYTES: usize = 8 << 20;
/// Drawing a tile that has no size limit takes about this multiple of its record bytes in memory.
const DRAWING_MEMORY_FACTOR: u64 = 3;

/// Renders squares from the sorted records. All threads share one.
pub(super) struct TileRenderer<'a> {
    sorted: &'a SortedRecords,
    options: &'a DrawOptions<'a>,
    /// Tiles with more record bytes than this are drawn one at a time, to stay within the memory budget.
    large_tile_bytes: u64,
    large_tile_lock: Mutex<()>,
}

/// One thread's reusable buffers.
#[derive(Default)]
pub(super) struct Scratch {
    clip_stack: ClipStack,
    /// A stack of indexes into `clip_stack`: the features of each node on the path from the square.
    visible: Vec<u32>,
    /// The buffer for a block of records that is read from disk.
    block: Vec<u8>,
    drawer: TileDrawer,
}

impl<'a> TileRenderer<'a> {
    pub fn new(sorted: &'a SortedRecords, options: &'a DrawOptions<'a>, memory: u64) -> Self {
        let large_tile_bytes =
            memory / 2 / DRAWING_MEMORY_FACTOR / rayon::current_num_threads() as u64;
        Self { sorted, options, large_tile_bytes, large_tile_lock: Mutex::new(()) }
    }

    /// Renders all tiles of `square`, in order of ID.
    pub fn render_square(&self, scratch: &mut Scratch, square: &Square) -> Result<RenderedTiles> {
        let mut rendered = RenderedTiles::default();
        self.render_node(scratch, square, square.node, &mut rendered)?;
        Ok(rendered)
    }

    /// Renders the tiles within `node`. If its features exceed [`MAX_LOADED_BYTES`], renders each child
    /// separately, or streams the features if `node` is a single tile.
    fn render_node(
        &self,
        scratch: &mut Scratch,
        square: &Square,
        node: Tile,
        rendered: &mut RenderedTiles,
    ) -> Result<()> {
        let Scratch { clip_stack, block, drawer, visible } = scratch;
        // Do not try to load a single tile that the plan already estimates as too large. Loaded features
        // take about three times the size of their records.
        let mut fits = square.node.z < square.zoom || square.work <= MAX_LOADED_BYTES as u64 / 3;
        clip_stack.truncate(Checkpoint::default());
        if fits {
            self.load(square, node, clip_stack, block, |clip_stack| {
                // Subdividing would not help with one oversized feature, which each child would load again.
                fits = clip_stack.bytes() <= MAX_LOADED_BYTES
                    || (clip_stack.features.len() == 1 && node.z < square.zoom);
                fits
            })?;
        }
        if fits {
            visible.clear();
            visible.extend(0..clip_stack.features.len() as u32);
            return self.descend(scratch, 0, node, square.zoom, rendered);
        }
        if node.z < square.zoom {
            return node
                .children()
                .into_iter()
                .try_for_each(|child| self.render_node(scratch, square, child, rendered));
        }

        let is_large = square.work > self.large_tile_bytes && !self.options.is_bounded(node.z);
        let _guard = is_large.then(|| self.large_tile_lock.lock());
        drawer.draw(node, self.options, rendered, &mut |add| {
            clip_stack.truncate(Checkpoint::default());
            self.load(square, node, clip_stack, block, |clip_stack| {
                let wants_more = clip_stack.features.iter().all(|clipped| add(clip_stack, clipped));
                clip_stack.truncate(Checkpoint::default());
                wants_more
            })
        })?;
        if is_large {
            // Free the buffers, which this tile has grown.
            *drawer = TileDrawer::default();
        }
        Ok(())
    }

    /// Pushes the features within `node`, block by block, while `should_continue` returns `true`.
    fn load(
        &self,
        square: &Square,
        node: Tile,
        clip_stack: &mut ClipStack,
        buffer: &mut Vec<u8>,
        mut should_continue: impl FnMut(&mut ClipStack) -> bool,
    ) -> Result<()> {
        let windows: Vec<_> =
            (0..=node.z).map(|z| Window::from_node(node.ancestor(z), square.zoom)).collect();
        let window = Window::from_node(node, square.zoom);
        for &block in &square.blocks {
            if !window.intersects(self.sorted.blocks()[block as usize].bounds.map(f64::from)) {
                continue;
            }
            for (header, record) in iter_records(self.sorted.read(block, buffer)?) {
                if window.intersects(header.bounds.map(f64::from)) {
                    clip_stack.load(header, record, &windows);
                }
            }
            if !should_continue(clip_stack) {
                break;
            }
        }
        Ok(())
    }

    /// Draws the tiles of `zoom` within `node`, whose features are `scratch.visible[first..]`.
    fn descend(
        &self,
        scratch: &mut Scratch,
        first: usize,
        node: Tile,
        zoom: u8,
        rendered: &mut RenderedTiles,
    ) -> Result<()> {
        let end = scratch.visible.len();
        if first == end {
            return Ok(());
        }
        if node.z == zoom {
            let Scratch { clip_stack, visible, drawer, .. } = scratch;
            return drawer.draw(node, self.options, rendered, &mut |add| {
                let _complete = visible[first..]
                    .iter()
                    .all(|&index| add(clip_stack, &clip_stack.features[index as usize]));
                Ok(())
            });
        }
        let checkpoint = scratch.clip_stack.checkpoint();
        for child in node.children() {
            let window = Window::from_node(child, zoom);
            for stack_index in first..end {
                let inside = scratch.clip_stack.clip_at(scratch.visible[stack_index], window);
                scratch.visible.extend(inside);
            }
            self.descend(scratch, end, child, zoom, rendered)?;
            scratch.visible.truncate(end);
            scratch.clip_stack.truncate(checkpoint);
        }
        Ok(())
    }
}
