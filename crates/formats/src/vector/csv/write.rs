//! Writes features as CSV with a WKT column. The UTF-8 BOM lets Excel detect the encoding.

use std::io::Write;

use anyhow::Result;

use super::position::NULL_GEOMETRY;
use crate::feature::CellValue;
use crate::feature::wkb::format_wkt;
use crate::table::formula::escape_formula;
use crate::vector::feature_table::ProgressTracker;
use crate::{FeatureTable, Schema, Value, ValueType};

/// The start of every written file: the BOM, and the name of the geometry column.
pub(super) const EXPORT_PREFIX: &str = "\u{feff}WKT";

/// Writes the header and one row for each feature of `table`.
pub(crate) fn write_table(
    table: &FeatureTable<'_>,
    schema: &Schema,
    mut out: impl Write + Send,
    progress: &ProgressTracker<'_>,
) -> Result<()> {
    let names = schema.columns.iter().map(|column| escape_formula(&column.name));
    let mut header = csv::Writer::from_writer(Vec::new());
    header.write_record([EXPORT_PREFIX.to_owned()].into_iter().chain(names))?;
    out.write_all(&header.into_inner()?)?;
    table.map_batches(
        progress,
        |features| {
            let mut rows = csv::Writer::from_writer(Vec::new());
            for feature in features {
                let (wkb, row) = schema.build_row(feature)?;
                let is_blank_row = wkb.is_empty() && row.iter().all(is_blank);
                let wkt = match wkb[..] {
                    _ if is_blank_row => NULL_GEOMETRY.to_owned(),
                    [] => String::new(),
                    _ => format_wkt(&wkb).map_err(anyhow::Error::msg)?,
                };
                rows.write_field(wkt)?;
                rows.write_record(row.iter().map(format_cell))?;
            }
            Ok(rows.into_inner()?)
        },
        |rows| Ok(out.write_all(&rows)?),
    )
}

fn is_blank(value: &CellValue) -> bool {
    match value {
        CellValue::Null => true,
        CellValue::Text(text) => text.trim().is_empty(),
        _ => false,
    }
}

fn format_cell(value: &CellValue) -> String {
    match value {
        CellValue::Null => String::new(),
        CellValue::Bool(boolean) => boolean.to_string(),
        CellValue::Int(number) => number.to_string(),
        CellValue::Float(number) => Value::Float(*number).to_string(),
        CellValue::Text(text) => escape_formula(text),
    }
}

/// Returns the contents of the `.csvt` file, from which GDAL and QGIS read the column types.
pub(crate) fn format_csvt(schema: &Schema) -> String {
    let names = schema.columns.iter().map(|column| match column.kind {
        ValueType::Bool => "Integer(Boolean)",
        ValueType::Int => "Integer64",
        ValueType::Float => "Real",
        ValueType::Text => "String",
        ValueType::Json => "String(JSON)",
    });
    ["WKT"].into_iter().chain(names).collect::<Vec<_>>().join(",") + "\n"
}
