//! Reads the worksheets of an xlsx workbook that have geometry columns as features.

use anyhow::Result;
use calamine::Data;
use tochi_model::{Diagnostics, InputError};

use super::csv::geometry_columns::{
    GeometryColumns, declare_row_crs, describe_missing_columns, find_geometry_columns,
};
use super::csv::position::{BatchNumber, PositionReader};
use super::csv::properties::{PropertyColumn, list_property_columns, remove_empty_columns};
use crate::table::cell::Cell;
use crate::table::csv::MAX_HEADER_SEARCH_ROWS;
use crate::table::xlsx::{Worksheet, WorksheetRow, format_headings, read_worksheets};
use crate::{
    Feature, FeatureSink, FeatureSource, FileEntry, InputLocation, Text, Value, ValueType,
};

/// The magnitude from which Excel rounds an integer.
const MIN_INEXACT_INTEGER: f64 = 1e15;

/// A worksheet whose header names geometry columns.
struct FeatureSheet {
    name: String,
    /// The text of each row above the header.
    preamble: Vec<String>,
    column_names: Vec<Text>,
    geometry: GeometryColumns,
    /// The non-blank rows below the header.
    rows: Vec<WorksheetRow>,
}

/// Returns a source for each worksheet of `entry` that has geometry columns. A single source is named
/// `layer`, and several are named after their worksheets. The inner error is for a workbook with none.
pub(super) fn read_features(
    layer: &str,
    entry: &FileEntry,
    diagnostics: &mut Diagnostics,
) -> Result<Result<Vec<FeatureSource<'static>>, InputError>> {
    let mut skipped_origins = Vec::new();
    let mut sheets = Vec::new();
    let mut widest_row = Vec::new();
    for worksheet in read_worksheets(entry)?.into_iter().filter(|sheet| !sheet.rows.is_empty()) {
        let origin = format!("{entry}, sheet {}", worksheet.name);
        match FeatureSheet::detect(worksheet, &origin, &mut widest_row)? {
            Some(sheet) => sheets.push((origin, sheet)),
            None => skipped_origins.push(origin),
        }
    }
    if sheets.is_empty() {
        return Ok(Err(entry.error(describe_missing_columns(&widest_row))));
    }
    for origin in skipped_origins {
        diagnostics.add("sheets passed over: they have no position columns", origin);
    }
    let sheet_count = sheets.len() as u64;
    let create_source = |(origin, sheet): (String, FeatureSheet)| {
        let layer = if sheet_count == 1 { layer.to_owned() } else { sheet.name.clone() };
        let columns = sheet.list_typed_columns();
        FeatureSource::new(&layer, origin.clone(), entry.size() / sheet_count, move |sink| {
            sheet.push_rows(&origin, &columns, sink)
        })
    };
    Ok(Ok(sheets.into_iter().map(create_source).collect()))
}

impl FeatureSheet {
    /// Finds the header among the first rows. `widest_row` is updated for an error message.
    fn detect(
        worksheet: Worksheet,
        origin: &str,
        widest_row: &mut Vec<Text>,
    ) -> Result<Option<Self>, InputError> {
        let Worksheet { name, mut rows } = worksheet;
        rows.retain(|(_, cells)| !cells.iter().all(Cell::is_blank));
        let mut preamble = Vec::new();
        let mut header: Option<(usize, Vec<Text>, GeometryColumns)> = None;
        for (index, (line, cells)) in rows.iter().take(MAX_HEADER_SEARCH_ROWS).enumerate() {
            let names = format_headings(cells);
            let geometry = find_geometry_columns(&names);
            // A heading that is merged over several rows repeats, and the lowest of them is the header.
            match (geometry, header.as_ref().map(|&(_, _, geometry)| geometry)) {
                (Ok(Some(geometry)), above) if above.is_none_or(|above| above == geometry) => {
                    header = Some((index, names, geometry));
                }
                (_, Some(_)) => break,
                (Err(cause), None) => {
                    let location = InputLocation::Line(*line);
                    return Err(InputError::new(origin, cause).with_location(location));
                }
                (Ok(_), None) => {
                    preamble.push(names.join(" "));
                    if names.len() > widest_row.len() {
                        *widest_row = names;
                    }
                }
            }
        }
        let Some((header_index, mut column_names, geometry)) = header else { return Ok(None) };
        rows.drain(..=header_index);
        let width = rows.iter().map(|(_, cells)| cells.len()).fold(column_names.len(), usize::max);
        column_names.resize(width, Text::default());
        Ok(Some(Self { name, preamble, column_names, geometry, rows }))
    }

    /// Lists the property columns, each with the narrowest type that preserves all of its cells.
    fn list_typed_columns(&self) -> Vec<PropertyColumn> {
        let mut columns = list_property_columns(&self.column_names, self.geometry);
        for column in &mut columns {
            let cells = self.rows.iter().filter_map(|(_, cells)| cells.get(column.index));
            for cell in cells.filter(|cell| !cell.is_blank()) {
                column.kind = Some(get_cell_type(cell).widen(column.kind));
                if column.kind == Some(ValueType::Text) {
                    break;
                }
            }
        }
        remove_empty_columns(&mut columns, &self.column_names);
        columns
    }

    fn push_rows(
        &self,
        origin: &str,
        columns: &[PropertyColumn],
        sink: &mut FeatureSink,
    ) -> Result<()> {
        let crs = declare_row_crs(sink, origin, self.geometry, &self.column_names, &self.preamble)?;
        let has_decimal_comma = false;
        let reader = PositionReader::new(sink, origin, self.geometry, crs, has_decimal_comma);
        let mut positions = reader.start_batch();
        sink.set_expected_count(self.rows.len() as u64);
        for (line, cells) in &self.rows {
            let location = InputLocation::Line(*line);
            let get_cell = |index: usize| cells.get(index).filter(|cell| !cell.is_blank());
            let geometry = positions.read_geometry(location, |index| {
                Ok(Text::from(get_cell(index).map_or_default(Cell::format_value).trim()))
            })?;
            let properties = columns.iter().map(|PropertyColumn { index, name, kind }| {
                let value = get_cell(*index).map_or(Value::Null, |cell| convert_cell(cell, *kind));
                (name.clone(), value)
            });
            let properties = properties.collect();
            sink.push(Feature { geometry, properties, location, ..Feature::default() })?;
        }
        Ok(positions.finish(BatchNumber { index: 0, is_last: true })?)
    }
}

fn get_cell_type(cell: &Cell) -> ValueType {
    match cell.value {
        Data::Bool(_) => ValueType::Bool,
        Data::Float(_) if cell.display_number().is_some() => ValueType::Text,
        Data::Float(number) if number.fract() == 0.0 && number.abs() < MIN_INEXACT_INTEGER => {
            ValueType::Int
        }
        Data::Float(_) => ValueType::Float,
        _ => ValueType::Text,
    }
}

/// Converts a non-blank `cell` for a column of the type `kind`.
fn convert_cell(cell: &Cell, kind: Option<ValueType>) -> Value {
    match (&cell.value, kind) {
        (&Data::Bool(boolean), Some(ValueType::Bool)) => Value::Bool(boolean),
        (&Data::Float(number), Some(ValueType::Int)) => Value::Int(number as i64),
        (&Data::Float(number), Some(ValueType::Float)) => number.into(),
        _ => cell.format_text().trim_ascii().into(),
    }
}
