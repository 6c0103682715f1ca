//! Incremental rebuilds. A tile depends only on the features in its buffered bounds, so a change
//! redraws the tiles that it intersects, and the other tiles are copied from the previous archive.

use anyhow::Result;
use rstar::primitives::Rectangle;
use rstar::{AABB, RTree};

use super::{Archive, DirectoryEntry};
use crate::Tile;
use crate::tile::{project_lat, project_lon};

/// An upper bound on any tile's buffer, as a fraction of its side.
const BUFFER: f64 = 1.0 / 32.0;
const READ_AHEAD_BYTES: u64 = 1 << 20;

/// A previous archive, and the areas that have changed since it was built.
pub struct Patch<'a> {
    pub(super) base: &'a Archive,
    /// The changed areas, in world coordinates from 0 to 1.
    changed: RTree<Rectangle<[f64; 2]>>,
    /// The maximum distance in degrees between a position in the data and where it is drawn.
    margin: f64,
    /// The bounds of the whole new archive.
    pub(super) bounds: [f64; 4],
}

impl<'a> Patch<'a> {
    /// `changed` and `bounds` are `[west, south, east, north]`. Data in a changed box can be drawn up
    /// to `margin` degrees outside it.
    pub fn new(base: &'a Archive, changed: &[[f64; 4]], margin: f64, bounds: [f64; 4]) -> Self {
        let changed =
            changed.iter().map(|&area| Rectangle::from_aabb(project_bounds(area, margin)));
        Self { base, changed: RTree::bulk_load(changed.collect()), margin, bounds }
    }

    /// Returns whether `tile`, with its buffer, intersects a changed area.
    pub fn should_redraw(&self, tile: Tile) -> bool {
        self.should_redraw_within(tile, tile.z)
    }

    /// Returns whether any tile of `zoom` within `node`, a tile of that zoom or a lower one, is redrawn.
    pub(crate) fn should_redraw_within(&self, node: Tile, zoom: u8) -> bool {
        let north_west = [node.x, node.y].map(|index| f64::from(index) * get_tile_side(node.z));
        self.is_changed(north_west, north_west.map(|start| start + get_tile_side(node.z)), zoom)
    }

    /// Returns whether data within `bounds` can appear in a redrawn tile of `zoom`.
    pub fn affects_redrawn_tiles(&self, bounds: [f64; 4], zoom: u8) -> bool {
        let area = project_bounds(bounds, self.margin);
        let side = get_tile_side(zoom);
        let north_west = area.lower().map(|coordinate| (coordinate / side - BUFFER).floor() * side);
        let south_east = area.upper().map(|coordinate| (coordinate / side + BUFFER).ceil() * side);
        self.is_changed(north_west, south_east, zoom)
    }

    /// Returns whether a box in world coordinates, plus the tile buffer at `zoom`, intersects a changed area.
    fn is_changed(&self, north_west: [f64; 2], south_east: [f64; 2], zoom: u8) -> bool {
        let buffer = BUFFER * get_tile_side(zoom);
        let window = AABB::from_corners(
            north_west.map(|coordinate| coordinate - buffer),
            south_east.map(|coordinate| coordinate + buffer),
        );
        self.changed.locate_in_envelope_intersecting(window).next().is_some()
    }
}

/// Returns the side of a tile at `zoom`, as a fraction of the world's side.
fn get_tile_side(zoom: u8) -> f64 {
    1.0 / f64::from(1u32 << zoom)
}

/// Projects a box in degrees, expanded by `margin`, to world coordinates.
fn project_bounds([west, south, east, north]: [f64; 4], margin: f64) -> AABB<[f64; 2]> {
    AABB::from_corners(
        [project_lon(west - margin), project_lat(north + margin)],
        [project_lon(east + margin), project_lat(south - margin)],
    )
}

/// A cursor over the tiles that a patch copies from its base archive, in order of ID.
pub(super) struct UnchangedTiles<'a> {
    pub patch: &'a Patch<'a>,
    /// The remaining entries in reverse order, so that the next one is popped from the end.
    entries: Vec<DirectoryEntry>,
    /// The offset of `buffer` in the tile data. An entry for a deduplicated tile can point before it.
    buffer_offset: u64,
    /// Tile data that has been read ahead.
    buffer: Vec<u8>,
}

impl<'a> UnchangedTiles<'a> {
    pub fn new(patch: &'a Patch<'a>) -> Result<Self> {
        let mut entries = patch.base.read_entries()?;
        entries.reverse();
        Ok(Self { patch, entries, buffer_offset: 0, buffer: Vec::new() })
    }

    /// Calls `visit` with each remaining unchanged tile whose ID is below `end_id`.
    pub fn visit_until(
        &mut self,
        end_id: u64,
        mut visit: impl FnMut(Tile, &[u8]) -> Result<()>,
    ) -> Result<()> {
        while let Some(entry) = self.entries.pop_if(|entry| entry.first_id < end_id) {
            let count = u64::from(entry.count).min(end_id - entry.first_id);
            // If the entry's run of tiles crosses `end_id`, keep its remainder for the next call.
            if count < entry.count.into() {
                self.entries.push(DirectoryEntry {
                    first_id: end_id,
                    count: entry.count - count as u32,
                    ..entry
                });
            }
            let base = self.patch.base;
            if entry.end() > self.buffer_offset + self.buffer.len() as u64 {
                self.buffer = base.read_tile_data(entry.offset..entry.end() + READ_AHEAD_BYTES)?;
                self.buffer_offset = entry.offset;
            }
            let bytes = match entry.offset.checked_sub(self.buffer_offset) {
                Some(offset) => &self.buffer[offset as usize..][..entry.length as usize],
                None => &base.read_tile_data(entry.offset..entry.end())?,
            };
            for id in entry.first_id..entry.first_id + count {
                let tile = Tile::try_from_id(id)?;
                if !self.patch.should_redraw(tile) {
                    visit(tile, bytes)?;
                }
            }
        }
        Ok(())
    }
}
