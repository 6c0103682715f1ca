//! Downsamples a grid to the resolution at which one zoom draws it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rayon::prelude::*;
use tochi_geo::FirstMesh;

use super::Grid;
use crate::mvt::EXTENT;

/// The minimum width in tile units, just under two pixels, of a cell that is merged into its category's
/// polygon. It bounds the number of cells in a tile, and so the tile's size, for any data. A 100 m
/// cell is this wide from zoom 10.
const MIN_DISSOLVED_WIDTH: f64 = 14.0;

/// A cell this wide keeps an area when its corners are rounded.
const MIN_CELL_WIDTH: f64 = 3.0;

/// The rasters of a grid at the resolution of one zoom.
pub(super) struct ZoomLevel<'a> {
    /// The number of cells along each side of a raster.
    pub side: usize,
    /// The side of a tile, in tile units.
    pub extent: u32,
    pub rasters: BTreeMap<FirstMesh, Cow<'a, [u8]>>,
}

impl<'a> ZoomLevel<'a> {
    /// Prepares `meshes` for `zoom`. With `is_per_cell`, the tile extent grows until each cell is
    /// visible. Otherwise cells are merged until they are wide enough.
    pub fn new(grid: &'a Grid, meshes: &[FirstMesh], zoom: u8, is_per_cell: bool) -> Self {
        let side = grid.size.cells_per_side();
        // A first-order mesh is one degree wide. `cell_width` is in tile units.
        let cell_width = f64::from(EXTENT) * f64::from(1u32 << zoom) / 360.0 / side as f64;
        let (factor, extent) = if is_per_cell {
            (1, EXTENT * ((MIN_CELL_WIDTH / cell_width).ceil() as u32).next_power_of_two())
        } else {
            let is_valid_factor = |&factor: &usize| {
                side.is_multiple_of(factor) && factor as f64 * cell_width >= MIN_DISSOLVED_WIDTH
            };
            ((1..side).find(is_valid_factor).unwrap_or(side), EXTENT)
        };
        let rasters =
            meshes.par_iter().map(|mesh| (*mesh, &grid.rasters[mesh])).map(|(mesh, raster)| {
                match factor {
                    1 => (mesh, Cow::Borrowed(raster.cells.as_slice())),
                    _ => (mesh, Cow::Owned(downsample(&raster.cells, side, factor))),
                }
            });
        Self { side: side / factor, extent, rasters: rasters.collect() }
    }
}

/// Gives each block of `factor` × `factor` cells its most frequent class, or on a tie that of its
/// first cell. A block is empty only if all its cells are, so downsampling opens no hole.
///
/// It counts one class at a time down the columns of a band of `factor` rows, which the compiler
/// vectorises.
fn downsample(cells: &[u8], side: usize, factor: usize) -> Vec<u8> {
    let blocks_per_side = side / factor;
    let max_class = cells.iter().fold(0, |a, &b| a.max(b));
    let mut coarse = vec![0; blocks_per_side * blocks_per_side];
    let mut column_counts = vec![0u16; side];
    let mut best_scores = vec![0; blocks_per_side];
    for (band, coarse) in
        cells.chunks_exact(side * factor).zip(coarse.chunks_exact_mut(blocks_per_side))
    {
        best_scores.fill(0);
        for class in 1..=max_class {
            column_counts.fill(0);
            for row in band.chunks_exact(side) {
                column_counts
                    .iter_mut()
                    .zip(row)
                    .for_each(|(count, &cell)| *count += u16::from(cell == class));
            }
            let blocks = column_counts.chunks_exact(factor).zip(band.iter().step_by(factor));
            for ((columns, &first), (best, coarse)) in
                blocks.zip(best_scores.iter_mut().zip(&mut *coarse))
            {
                // The lowest bit breaks a tie in favour of the block's first cell.
                let score = 2 * columns.iter().map(|&count| u32::from(count)).sum::<u32>()
                    + u32::from(first == class);
                *coarse = if score > *best { class } else { *coarse };
                *best = score.max(*best);
            }
        }
    }
    coarse
}
