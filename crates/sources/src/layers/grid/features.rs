//! Reads a grid from GeoJSON, in which each cell is a feature.

use anyhow::{Result, ensure};
use compact_str::ToCompactString;
use tochi_formats::{Feature, FileEntry, Text, Value};
use tochi_geo::{Cell, CellSize, Datum};
use tochi_model::Check;
use tochi_tiles::grid::Raster;

use super::raster::{OUTSIDE_SURVEY, RasterBuilder};
use crate::layers::fields::build_layout_error;
use crate::layers::{generic, numbers};
use crate::parse::{Document, RowCounts};
use crate::recipe::GridLayout;

/// Reads the features of `document`, which is of the edition `year`, into `builder`. Fails if a shape
/// is not where `datum` puts its cell.
pub(super) fn read_raster(
    document: &Document,
    mut builder: RasterBuilder<'_>,
    datum: Datum,
    year: u16,
) -> Result<(Raster, RowCounts)> {
    let file = document.main_file();
    let grid = builder.grid;
    let mut add_feature = |feature: Feature| {
        let location = feature.location;
        let build_error = |cause| file.error(cause).with_location(location);
        let mesh_code = get_text(file, &feature, &grid.mesh_columns)?;
        let value = match find_code(file, &feature, grid)? {
            Some(code) => {
                builder.look_up_code(code.as_bytes(), format_args!("{file} of {year}, {location}"))
            }
            None => OUTSIDE_SURVEY,
        };
        let cell = builder.add_cell(mesh_code.as_bytes(), value, build_error)?;
        ensure!(
            contains_cell(&feature, cell, grid.cell, datum),
            build_error(format!(
                "the shape is not at cell {mesh_code} in {datum}; the name of a file in the Tokyo datum must have -tky"
            ))
            .with_check(Check::Area)
        );
        Ok(())
    };
    generic::open_features(document)?.map_batches(
        |(): &mut (), features| Ok(features),
        |features, _| features.into_iter().try_for_each(&mut add_feature),
    )?;
    builder.finish(file)
}

/// Returns the text in the first of `columns` that `feature` has.
fn get_text(file: &FileEntry, feature: &Feature, columns: &[impl AsRef<str>]) -> Result<Text> {
    match columns.iter().find_map(|column| feature.get(column.as_ref())) {
        Some(Value::Null) => Ok(Text::default()),
        Some(value) => Ok(value.to_compact_string()),
        None => {
            let names: Vec<_> = columns.iter().map(AsRef::as_ref).collect();
            let error = build_layout_error(file, format!("no column {}", names.join(" or ")));
            Err(error.with_location(feature.location).into())
        }
    }
}

/// Returns the code of `feature`. In a grid of areas that is the code of the largest, and the lowest
/// code of a tie.
fn find_code(file: &FileEntry, feature: &Feature, grid: &GridLayout) -> Result<Option<Text>> {
    if grid.area_columns.is_empty() {
        return get_text(file, feature, &grid.code_columns).map(Some);
    }
    let mut largest_area = 0.0;
    let mut largest_code = None;
    for (column, code) in &grid.area_columns {
        let text = get_text(file, feature, &[column])?;
        let area = if text.is_empty() { Some(0.0) } else { numbers::parse_number(&text) };
        let area = area.filter(|&area| area >= 0.0).ok_or_else(|| {
            file.error(format!("{column} is {text:?}, not an area")).with_location(feature.location)
        })?;
        if area > largest_area || area >= largest_area && Some(code) < largest_code {
            largest_area = area;
            largest_code = Some(code);
        }
    }
    Ok(largest_code.map(Text::from))
}

/// Returns whether the bounds of `feature` contain the center of `cell`. A file in the Tokyo datum has
/// been shifted to JGD only if it declares that datum.
fn contains_cell(feature: &Feature, cell: Cell, size: CellSize, datum: Datum) -> bool {
    let [west, south, east, north] = feature.bounds().to_degrees();
    let contains =
        |[lon, lat]: [f64; 2]| (west..east).contains(&lon) && (south..north).contains(&lat);
    let center = cell.position(size, 0.5, 0.5);
    contains(center) || contains(datum.to_jgd(center))
}
