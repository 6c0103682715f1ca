//! Reads a grid from the attribute table of a Shapefile. Of the shapes, only their bounds are read.

use std::fmt::Display;

use anyhow::{Result, ensure};
use tochi_formats::table::dbf::{DbfColumn, DbfReader, DbfRow};
use tochi_formats::vector::shapefile::Shapefile;
use tochi_geo::{Cell, CellSize, FirstMesh};
use tochi_model::{Check, InputError};
use tochi_tiles::grid::Raster;

use super::raster::{OUTSIDE_SURVEY, RasterBuilder};
use crate::parse::RowCounts;
use crate::recipe::GridLayout;

/// Reads the rows of `shapefile`, which is of the edition `year`, into `builder`.
pub(super) fn read_raster(
    shapefile: &Shapefile,
    mut builder: RasterBuilder<'_>,
    year: u16,
) -> Result<(Raster, RowCounts)> {
    let RasterBuilder { grid, mesh, .. } = builder;
    let table = shapefile.open_table()?;
    let columns = GridColumns::find(grid, &table)?;
    let mut min_cell = [u16::MAX; 2];
    let mut max_cell = [0; 2];
    table.for_each(|row| {
        let location =
            std::fmt::from_fn(|f| write!(f, "{} of {year}, row {}", shapefile.dbf, row.number));
        let value = columns.read_cell_value(row, &mut builder, &location)?;
        let cell = builder.add_cell(row.get(&columns.mesh), value, |cause| row.error(cause))?;
        min_cell = [min_cell[0].min(cell.column), min_cell[1].min(cell.row)];
        max_cell = [max_cell[0].max(cell.column), max_cell[1].max(cell.row)];
        Ok::<_, InputError>(())
    })?;
    let result = builder.finish(&shapefile.dbf)?;
    check_bounds(shapefile, mesh, grid.cell, min_cell, max_cell)?;
    Ok(result)
}

/// Fails unless the bounds of `shapefile` are those of the cells from `min_cell` to `max_cell`, which
/// are `[column, row]`.
fn check_bounds(
    shapefile: &Shapefile,
    mesh: FirstMesh,
    size: CellSize,
    min_cell: [u16; 2],
    max_cell: [u16; 2],
) -> Result<()> {
    let corner =
        |[column, row]: [u16; 2], offset| Cell { mesh, column, row }.position(size, offset, offset);
    let cell_bounds = [corner(min_cell, 0.0), corner(max_cell, 1.0)].concat();
    let shape_bounds = shapefile.read_bounds()?;
    // A quarter of a cell's width, since a first-order mesh is one degree wide.
    let tolerance_degrees = 0.25 / size.cells_per_side() as f64;
    let cause = format!(
        "the shapes span {shape_bounds:.5?}, but the mesh codes in the table span {cell_bounds:.5?}"
    );
    let mut edges = cell_bounds.iter().zip(shape_bounds);
    let bounds_agree =
        edges.all(|(expected, actual)| (expected - actual).abs() < tolerance_degrees);
    ensure!(bounds_agree, shapefile.shp.error(cause).with_check(Check::Area));
    Ok(())
}

/// The columns of a grid's attribute table. Either `code` or `areas` is set.
pub(super) struct GridColumns<'r> {
    mesh: DbfColumn,
    code: Option<DbfColumn>,
    /// Each code with the column of its area, ordered by code so that the lowest wins a tie.
    areas: Vec<(&'r str, DbfColumn)>,
}

impl<'r> GridColumns<'r> {
    pub fn find(grid: &'r GridLayout, table: &DbfReader<'_>) -> Result<Self, InputError> {
        let mesh = table.require_column(&grid.mesh_columns)?;
        let code = grid
            .area_columns
            .is_empty()
            .then(|| table.require_column(&grid.code_columns))
            .transpose()?;
        let areas = grid
            .area_columns
            .iter()
            .map(|(name, code)| Ok((code.as_str(), table.require_column(&[name])?)));
        let mut areas = areas.collect::<Result<Vec<_>, InputError>>()?;
        areas.sort_by_key(|&(code, _)| code);
        Ok(Self { mesh, code, areas })
    }

    #[inline]
    fn read_cell_value(
        &self,
        row: DbfRow<'_>,
        builder: &mut RasterBuilder<'_>,
        location: impl Display + Copy,
    ) -> Result<u8, InputError> {
        if let Some(column) = &self.code {
            return Ok(builder.look_up_code(row.get(column), location));
        }
        let mut largest_area = 0.0;
        let mut value = OUTSIDE_SURVEY;
        for (code, column) in &self.areas {
            let text = row.get(column);
            let area =
                if text.is_empty() { Some(0.0) } else { fast_float2::parse::<f64, _>(text).ok() };
            let build_error = || {
                row.error(format!("{} is \"{}\", not an area", column.name, text.escape_ascii()))
            };
            let area = area.filter(|&area| area >= 0.0).ok_or_else(build_error)?;
            if area > largest_area {
                (largest_area, value) = (area, builder.look_up_code(code.as_bytes(), location));
            }
        }
        Ok(value)
    }
}
