//! Writes GeoParquet 1.1 with Snappy compression.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use parquet::basic::{Compression, LogicalType, Repetition, Type as PhysicalType};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type as SchemaNode;
use serde_json::json;

use crate::feature::CellValue;
use crate::feature::wkb::GeometryHeader;
use crate::vector::feature_table::ProgressTracker;
use crate::{FeatureTable, Schema, ValueType};

/// The estimated memory size at which a row group is written.
const ROW_GROUP_BYTES: usize = 32 << 20;

/// Writes `table` with its geometry as the last column.
pub(crate) fn write_table(
    table: &FeatureTable<'_>,
    schema: &Schema,
    out: impl Write + Send,
    progress: &ProgressTracker<'_>,
) -> Result<()> {
    let geometry_column = schema.make_unique_name("geometry");
    let columns = schema.columns.iter().map(|column| match column.kind {
        ValueType::Bool => (column.name.as_str(), PhysicalType::BOOLEAN, None),
        ValueType::Int => (column.name.as_str(), PhysicalType::INT64, None),
        ValueType::Float => (column.name.as_str(), PhysicalType::DOUBLE, None),
        ValueType::Text => {
            (column.name.as_str(), PhysicalType::BYTE_ARRAY, Some(LogicalType::String))
        }
        ValueType::Json => {
            (column.name.as_str(), PhysicalType::BYTE_ARRAY, Some(LogicalType::Json))
        }
    });
    let fields = columns.chain([(geometry_column.as_str(), PhysicalType::BYTE_ARRAY, None)]).map(
        |(name, physical, logical)| {
            SchemaNode::primitive_type_builder(name, physical)
                .with_repetition(Repetition::OPTIONAL)
                .with_logical_type(logical)
                .build()
                .map(Arc::new)
        },
    );
    let root = SchemaNode::group_type_builder("schema")
        .with_fields(fields.collect::<Result<_, _>>()?)
        .build()?;

    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_column_dictionary_enabled(geometry_column.as_str().into(), false);
    let mut writer = SerializedFileWriter::new(out, Arc::new(root), Arc::new(properties.build()))?;

    let mut rows = Vec::new();
    let mut group_bytes = 0;
    // A declared `schema` has no geometry types or bounds, so collect them from the rows.
    let mut geometry_summary = Schema::default();
    table.for_each_row(schema, progress, |wkb, row| {
        geometry_summary.add_geometry(&wkb);
        group_bytes += wkb.len() + row.iter().map(CellValue::estimate_memory_bytes).sum::<usize>();
        rows.push((wkb, row));
        if group_bytes >= ROW_GROUP_BYTES {
            group_bytes = 0;
            write_row_group(&mut writer, schema, &std::mem::take(&mut rows))?;
        }
        Ok(())
    })?;
    if !rows.is_empty() {
        write_row_group(&mut writer, schema, &rows)?;
    }
    writer.append_key_value_metadata(KeyValue::new(
        "geo".into(),
        format_geo_metadata(&geometry_column, &geometry_summary),
    ));
    if let Some(notice) = table.join_notices() {
        writer.append_key_value_metadata(KeyValue::new("description".into(), notice));
    }
    Ok(writer.close().map(drop)?)
}

/// Returns the JSON of the `geo` metadata key.
fn format_geo_metadata(column: &str, geometry_summary: &Schema) -> String {
    let format_type = |header: &GeometryHeader| {
        format!("{}{}", header.kind.name(), if header.has_z { " Z" } else { "" })
    };
    let mut kinds: BTreeSet<_> = geometry_summary.geometry_counts.keys().map(format_type).collect();
    // Version 1.1 has no name for a type with M coordinates. An empty list allows any type.
    if geometry_summary.has_m() {
        kinds.clear();
    }
    let mut column_metadata = json!({ "encoding": "WKB", "geometry_types": kinds });
    if let Some(bounds) = geometry_summary.bounds {
        column_metadata["bbox"] = json!(bounds);
    }
    json!({ "version": "1.1.0", "primary_column": column, "columns": { column: column_metadata } })
        .to_string()
}

fn write_row_group(
    writer: &mut SerializedFileWriter<impl Write + Send>,
    schema: &Schema,
    rows: &[(Vec<u8>, Vec<CellValue>)],
) -> Result<()> {
    let mut group = writer.next_row_group()?;
    let mut column_index = 0;
    while let Some(mut column) = group.next_column()? {
        let values = rows.iter().map(|(_, row)| &row[column_index]);
        match schema.columns.get(column_index).map(|column| column.kind) {
            Some(ValueType::Bool) => write_column::<BoolType>(
                &mut column,
                values.map(|value| {
                    if let CellValue::Bool(boolean) = value { Some(*boolean) } else { None }
                }),
            ),
            Some(ValueType::Int) => write_column::<Int64Type>(
                &mut column,
                values.map(
                    |value| if let CellValue::Int(number) = value { Some(*number) } else { None },
                ),
            ),
            Some(ValueType::Float) => write_column::<DoubleType>(
                &mut column,
                values.map(
                    |value| if let CellValue::Float(number) = value { Some(*number) } else { None },
                ),
            ),
            Some(ValueType::Text | ValueType::Json) => {
                let to_byte_array = |value: &CellValue| {
                    if let CellValue::Text(text) = value {
                        Some(text.as_str().into())
                    } else {
                        None
                    }
                };
                write_column::<ByteArrayType>(&mut column, values.map(to_byte_array))
            }
            // The geometry column follows the columns of `schema`.
            None => write_column::<ByteArrayType>(
                &mut column,
                rows.iter()
                    .map(|(wkb, _)| (!wkb.is_empty()).then(|| ByteArray::from(wkb.as_slice()))),
            ),
        }?;
        column.close()?;
        column_index += 1;
    }
    Ok(group.close().map(drop)?)
}

/// Writes a nullable column, in which definition level 0 means null.
fn write_column<T: DataType>(
    column: &mut SerializedColumnWriter<'_>,
    values: impl Iterator<Item = Option<T::T>>,
) -> Result<()> {
    let mut non_null_values = Vec::new();
    let mut definition_levels = Vec::with_capacity(values.size_hint().0);
    for value in values {
        definition_levels.push(i16::from(value.is_some()));
        non_null_values.extend(value);
    }
    Ok(column
        .typed::<T>()
        .write_batch(&non_null_values, Some(&definition_levels), None)
        .map(drop)?)
}
