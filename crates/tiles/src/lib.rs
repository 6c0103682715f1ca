//! Turns features or a grid into a PMTiles archive of vector tiles, and reads and audits archives.
//! The crate has no dependency on the database or on any publisher's dataset.

pub mod archive;
pub mod audit;
pub mod features;
pub mod grid;
mod mvt;
pub mod statistics;
mod tile;

pub use tile::Tile;

/// The default limit on the compressed size of a tile, in bytes.
pub const MAX_TILE_BYTES: u32 = 500_000;

/// Returns the bounding box of `boxes`, each given as `[west, south, east, north]`.
///
/// ```
/// let bounds = tochi_tiles::union_bounds([[0.0, 0.0, 1.0, 1.0], [2.0, -1.0, 3.0, 0.5]]);
/// assert_eq!(bounds, [0.0, -1.0, 3.0, 1.0]);
/// ```
pub fn union_bounds(boxes: impl IntoIterator<Item = [f64; 4]>) -> [f64; 4] {
    let union = |left: [f64; 4], right: [f64; 4]| {
        [left[0].min(right[0]), left[1].min(right[1]), left[2].max(right[2]), left[3].max(right[3])]
    };
    boxes.into_iter().reduce(union).unwrap_or_default()
}
