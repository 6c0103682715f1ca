//! Reads features from CSV in two passes: the first infers column types, and the second decodes.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail};
use csv::ByteRecord;
use tochi_geo::{Crs, Datum};
use tochi_model::{Check, InputError};

use super::geometry_columns::{
    GeometryColumns, declare_row_crs, declare_table_crs, describe_missing_columns,
    find_geometry_columns, has_degree_names,
};
use super::position::{BatchNumber, PositionBatch, PositionReader, TableCrs};
use super::properties::{
    PropertyColumn, infer_type, list_property_columns, parse_value, read_declared_types,
    remove_empty_columns,
};
use super::sidecars::Sidecars;
use super::write::EXPORT_PREFIX;
use crate::io::encoding::decode_utf8;
use crate::table::csv::layout::{Detection, Layout, get_location};
use crate::{Feature, FeatureSink, FeatureSource, FileEntry, Value, ValueType};

/// The size in the file of the rows that one worker decodes at a time.
const BATCH_BYTES: usize = 128 << 10;
/// The number of bytes that are read of a `.prj`, and of the header to recognize an export.
const MAX_HEAD_BYTES: u64 = 64 << 10;

/// Converts CSV rows to features.
struct RowDecoder {
    origin: String,
    columns: Vec<PropertyColumn>,
    positions: PositionReader,
    /// Whether white space around text is part of it, as in a file that tochi wrote.
    preserves_spaces: bool,
}

/// Opens `entry` as features. Column types come from the `.csvt`, or are inferred if there is none. The
/// error is for a table without geometry columns, and any other defect fails when the source is read.
pub(crate) fn read_features(
    layer: &str,
    entry: FileEntry,
    sidecars: Sidecars,
) -> Result<FeatureSource<'static>, InputError> {
    let layout = match Layout::detect(&entry, find_geometry_columns) {
        Ok(Detection::Found(layout)) => OnceLock::from(layout),
        Ok(Detection::NoHeader { widest_row }) => {
            return Err(entry.error(describe_missing_columns(&widest_row)));
        }
        Err(_) => OnceLock::new(),
    };
    // A writer that needs the schema first reads the source twice.
    let columns = OnceLock::new();
    Ok(FeatureSource::new(layer, entry.to_string(), entry.size(), move |sink| {
        let layout = get_or_compute(&layout, || detect_layout(&entry))?;
        let columns = get_or_compute(&columns, || list_typed_columns(&entry, &sidecars, layout))?;
        push_rows(&entry, &sidecars, layout, columns.clone(), sink)
    }))
}

/// Returns the value of `cache`, after storing the result of `compute` if it is empty.
fn get_or_compute<T>(cache: &OnceLock<T>, compute: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(value) = cache.get() {
        return Ok(value);
    }
    let value = compute()?;
    Ok(cache.get_or_init(|| value))
}

/// Opens `entry` as features whose properties are all text. Column names must be unique. `prj` declares the
/// coordinate system.
pub fn read_untyped_features(
    layer: &str,
    entry: FileEntry,
    prj: Option<FileEntry>,
) -> FeatureSource<'static> {
    let sidecars = Sidecars { csvt: None, prj };
    FeatureSource::new(layer, entry.to_string(), entry.size(), move |sink| {
        let layout = detect_layout(&entry)?;
        let mut seen = BTreeSet::new();
        let mut names = layout.column_names.iter().filter(|name| !name.is_empty());
        if let Some(name) = names.find(|name| !seen.insert(name.to_lowercase())) {
            let cause = format!("the header has two columns {name}; rename one");
            bail!(entry.error(cause).with_check(Check::Column));
        }
        let columns = list_property_columns(&layout.column_names, layout.parsed_header);
        push_rows(&entry, &sidecars, &layout, columns, sink)
    })
}

/// Detects the layout of `entry`. The header is the first row that names geometry columns.
fn detect_layout(entry: &FileEntry) -> Result<Layout<GeometryColumns>> {
    match Layout::detect(entry, find_geometry_columns)? {
        Detection::Found(layout) => Ok(layout),
        Detection::NoHeader { widest_row } => {
            bail!(entry.error(describe_missing_columns(&widest_row)))
        }
    }
}

/// Lists the property columns, each with its type in the `.csvt`, or else with the narrowest type that
/// preserves all of its cells.
fn list_typed_columns(
    entry: &FileEntry,
    sidecars: &Sidecars,
    layout: &Layout<GeometryColumns>,
) -> Result<Vec<PropertyColumn>> {
    let mut columns = list_property_columns(&layout.column_names, layout.parsed_header);
    if let Some(csvt) = &sidecars.csvt {
        let declared_types = read_declared_types(csvt, layout.column_names.len())?;
        for column in &mut columns {
            column.kind = Some(declared_types[column.index]);
        }
        return Ok(columns);
    }
    if columns.is_empty() {
        return Ok(columns);
    }
    layout.for_each_data_row(entry, |row| {
        for column in columns.iter_mut().filter(|column| column.kind != Some(ValueType::Text)) {
            let cell = row.get(column.index).unwrap_or_default().trim_ascii();
            if !cell.is_empty() {
                column.kind = Some(infer_type(cell).widen(column.kind));
            }
        }
        Ok(())
    })?;
    remove_empty_columns(&mut columns, &layout.column_names);
    Ok(columns)
}

/// Pushes the rows of `entry` to `sink` in batches, which the workers decode.
fn push_rows(
    entry: &FileEntry,
    sidecars: &Sidecars,
    layout: &Layout<GeometryColumns>,
    columns: Vec<PropertyColumn>,
    sink: &mut FeatureSink,
) -> Result<()> {
    let decoder = Arc::new(RowDecoder::new(entry, sidecars, layout, columns, sink)?);
    let mut batch = Vec::new();
    let mut batch_bytes = 0;
    let mut batch_count = 0;
    let mut flush = |batch: Vec<ByteRecord>, batch_bytes: usize, is_last: bool| {
        let decoder = Arc::clone(&decoder);
        let number = BatchNumber { index: batch_count, is_last };
        batch_count += 1;
        sink.push_deferred(batch_bytes as u64, move || decoder.decode_batch(&batch, number))
    };
    layout.for_each_data_row(entry, |row| {
        // Each cell is followed by a one-byte separator or terminator.
        batch_bytes += row.as_slice().len() + row.len();
        batch.push(row.clone());
        if batch_bytes < BATCH_BYTES {
            Ok(())
        } else {
            flush(std::mem::take(&mut batch), std::mem::take(&mut batch_bytes), false)
        }
    })?;
    flush(batch, batch_bytes, true)
}

impl RowDecoder {
    /// Creates the decoder of `entry`, and declares the file's coordinate system to `sink`.
    fn new(
        entry: &FileEntry,
        sidecars: &Sidecars,
        layout: &Layout<GeometryColumns>,
        columns: Vec<PropertyColumn>,
        sink: &mut FeatureSink,
    ) -> Result<Self> {
        let origin = entry.to_string();
        let head = entry.read_head(MAX_HEAD_BYTES)?;
        let header = head.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let has_export_header = header.starts_with(EXPORT_PREFIX.as_bytes());
        let is_export = has_export_header && sidecars.csvt.is_some();
        let Layout { parsed_header: geometry, column_names: names, preamble, .. } = layout;
        let definition =
            sidecars.prj.as_ref().map(|prj| prj.read_head_text(MAX_HEAD_BYTES)).transpose()?;
        let crs = if let Some(definition) = definition.filter(|text| !text.trim().is_empty()) {
            match definition.parse::<Crs>() {
                // A projected system describes other columns than longitude and latitude.
                Ok(crs) if crs.is_projected() && has_degree_names(*geometry, names) => {
                    match crs.datum {
                        Datum::Jgd => declare_row_crs(sink, &origin, *geometry, names, preamble)?,
                        Datum::Tokyo => TableCrs::Fixed(sink.declare_crs(None)?),
                    }
                }
                _ => TableCrs::Fixed(sink.declare_crs(Some(&definition))?),
            }
        } else if is_export {
            // An export is in WGS 84, so a datum column in it only describes the original data.
            TableCrs::Fixed(sink.declare_crs(Some("EPSG:4326"))?)
        } else if has_export_header {
            TableCrs::Fixed(declare_table_crs(sink, &origin, *geometry, names, preamble)?)
        } else {
            declare_row_crs(sink, &origin, *geometry, names, preamble)?
        };
        let positions =
            PositionReader::new(sink, &origin, *geometry, crs, layout.separator == b';');
        // CRLF means that another program has saved the file again.
        let preserves_spaces = is_export && !header.ends_with(b"\r");
        Ok(Self { origin, columns, positions, preserves_spaces })
    }

    fn decode_batch(&self, rows: &[ByteRecord], number: BatchNumber) -> Result<Vec<Feature>> {
        let mut positions = self.positions.start_batch();
        let mut features = Vec::with_capacity(rows.len());
        for row in rows {
            features.push(self.decode_feature(row, &mut positions)?);
        }
        positions.finish(number)?;
        Ok(features)
    }

    fn decode_feature(
        &self,
        row: &ByteRecord,
        positions: &mut PositionBatch<'_>,
    ) -> Result<Feature, InputError> {
        let location = get_location(row);
        let row_error =
            |cause: String| InputError::new(&self.origin, cause).with_location(location);
        let get_text = |index: usize, preserves_spaces: bool| {
            let cell = row.get(index).unwrap_or_default();
            decode_utf8(if preserves_spaces { cell } else { cell.trim_ascii() })
                .map_err(|cause| row_error(cause.to_string()).with_check(Check::Text))
        };
        let geometry = positions.read_geometry(location, |index| get_text(index, false))?;
        let mut properties = Vec::with_capacity(self.columns.len());
        for PropertyColumn { index, name, kind } in &self.columns {
            let kind = kind.unwrap_or(ValueType::Text);
            let text = get_text(*index, self.preserves_spaces && kind == ValueType::Text)?;
            let value = if text.is_empty() { Some(Value::Null) } else { parse_value(text, kind) };
            let value = value.ok_or_else(|| {
                row_error(format!(
                    "{name} is {text:?}, which does not match its type in the .csvt file"
                ))
            })?;
            properties.push((name.clone(), value));
        }
        Ok(Feature { geometry, properties, location, ..Feature::default() })
    }
}
