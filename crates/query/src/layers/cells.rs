//! Converts the cells of the census grid (mesh) into a raster. They are stored as features, because
//! they have other values besides their legend class.

use anyhow::{Context, Result};
use tochi_formats::FeatureSource;
use tochi_geo::{Cell, CellSize};
use tochi_model::layer::{CLASS, MESH_CODE};
use tochi_tiles::grid::{Category, Raster};

const FINEST_CELL_SIZE: CellSize = CellSize::QuarterKilometre;

/// Returns the classes of the cells of one first-order mesh. Where cells of different sizes overlap,
/// the smaller one wins.
pub(super) fn rasterize_cells(
    cells: &FeatureSource<'_>,
    categories: &[Category],
) -> Result<Raster> {
    let mut classified = Vec::new();
    cells.for_each(|feature| {
        let (cell, size) = feature
            .get_text(MESH_CODE)
            .and_then(Cell::from_census_code)
            .with_context(|| format!("a stored cell has no valid {MESH_CODE} property"))?;
        let category_index = categories
            .iter()
            .position(|category| Some(&*category.class) == feature.get_text(CLASS));
        if let Some(index) = category_index {
            // The cell's side is measured in raster cells. The raster value 0 means no data.
            let side = (FINEST_CELL_SIZE.cells_per_side() / size.cells_per_side()) as u16;
            classified.push((side, cell, index as u8 + 1));
        }
        Ok(())
    })?;
    classified.sort_by_key(|&(side, ..)| std::cmp::Reverse(side));
    let mut raster = Raster::empty(FINEST_CELL_SIZE);
    for (side, Cell { mesh, column, row }, value) in classified {
        for row in row * side..(row + 1) * side {
            let start = raster.cell_index(Cell { mesh, column: column * side, row });
            raster.cells[start..][..side.into()].fill(value);
        }
    }
    Ok(raster)
}
