//! Opens a Parquet file, assigns a role to each column, and streams its rows in batches.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use tochi_model::InputError;

use super::arrow_schema::{self, ArrowField};
use super::dataset;
use super::geometry_metadata::{
    DeclaredCrs, Encoding, GeometryColumn, GeometryMetadata, get_file_metadata,
};
use super::leaf::LeafBatch;
use super::node::{Node, build_columns};
use super::row_decoder::{ColumnRole, RowBatch, RowDecoder, read_geometry};
use crate::vector::csv::geometry_columns::{
    GeometryColumns, declare_row_crs, declare_table_crs, describe_missing_columns,
    find_geometry_columns,
};
use crate::vector::csv::position::{BatchNumber, PositionReader};
use crate::{FeatureSink, FeatureSource, FileEntry, Text};

const MAX_BATCH_ROWS: u64 = 2048;
/// The uncompressed size of the rows that one worker decodes at a time.
const BATCH_BYTES: u64 = 512 << 10;

const GEODESIC_EDGES: &str =
    "files with geodesic edges, read as straight lines between the vertices";
const NO_GEOMETRY: &str = "Parquet files with no geometry column, read as attributes only";

/// Opens `entry` as a source of features. `stem` is the file's name without its extension.
pub(crate) fn read_features(stem: &str, entry: FileEntry) -> FeatureSource<'static> {
    let layer = dataset::get_layer_name(stem, &entry.ancestors().collect::<Vec<_>>()).to_owned();
    FeatureSource::new(&layer, entry.to_string(), entry.size(), move |sink| {
        let reader = SerializedFileReader::new(entry.open_seekable()?)
            .map_err(|error| create_format_error(&entry, &error))?;
        let file = ParquetFile { entry: &entry, reader };
        let decoder = Arc::new(file.create_decoder(sink)?);
        file.push_batches(&decoder, sink).map_err(|error| match error.downcast() {
            Ok(error) => create_format_error(&entry, &error).into(),
            Err(other) => other,
        })
    })
}

fn create_format_error(entry: &FileEntry, error: &ParquetError) -> InputError {
    entry.error(format!("the file is not a valid Parquet file ({error})"))
}

struct ParquetFile<'a> {
    entry: &'a FileEntry,
    reader: SerializedFileReader<File>,
}

impl ParquetFile<'_> {
    /// Interprets the schema and the metadata, and declares the coordinate system to `sink`.
    fn create_decoder(&self, sink: &mut FeatureSink) -> Result<RowDecoder> {
        let input_error = |cause: String| self.entry.error(cause);
        let origin = self.entry.to_string();
        let file = self.reader.metadata().file_metadata();
        let fields = file.schema().get_fields();
        ensure!(!fields.is_empty(), self.entry.error("the file has no column"));
        let arrow_message = get_file_metadata(file, arrow_schema::METADATA_KEY)
            .and_then(|text| BASE64_STANDARD.decode(text).ok())
            .unwrap_or_default();
        // A program that rewrites a file can copy an outdated Arrow schema.
        let get_arrow_field = |index: usize| {
            ArrowField::from_schema(&arrow_message, index)
                .filter(|field| field.name() == Some(fields[index].name()))
        };
        let columns = build_columns(fields, &get_arrow_field).map_err(input_error)?;
        let names: Vec<Text> = columns.iter().map(|column| column.name.clone()).collect();
        let metadata = GeometryMetadata::parse(file).map_err(input_error)?;
        let mut geometries =
            metadata.find_columns(&columns, &get_arrow_field).map_err(input_error)?;

        let mut position_columns = None;
        if geometries.is_empty() {
            position_columns = find_geometry_columns(&names).map_err(input_error)?;
            if let Some(geometry) =
                position_columns.and_then(|found| self.detect_hex_wkb(&columns, found))
            {
                geometries.push(geometry);
                position_columns = None;
            }
        }
        let mut positions = None;
        if let Some(primary) = geometries.first() {
            self.declare_geometry(primary, &columns[primary.index], &names, sink)?;
        } else if let Some(position_columns) = position_columns {
            let crs = declare_row_crs(sink, &origin, position_columns, &names, &[])?;
            let has_decimal_comma = false;
            positions =
                Some(PositionReader::new(sink, &origin, position_columns, crs, has_decimal_comma));
        } else {
            sink.diagnostics
                .lock()
                .add(NO_GEOMETRY, self.entry.error(describe_missing_columns(&names)));
        }

        let assign_role = |(index, column): (usize, Node)| {
            let role = match geometries.iter().position(|geometry| geometry.index == index) {
                Some(0) => ColumnRole::PrimaryGeometry(geometries[0].encoding),
                Some(rank) => ColumnRole::SecondaryGeometry(geometries[rank].encoding),
                None if position_columns.is_some_and(|found| found.contains(index)) => {
                    ColumnRole::Position
                }
                None if !geometries.is_empty() && metadata.is_covering(&column) => {
                    ColumnRole::Covering
                }
                None => ColumnRole::Property,
            };
            (column, role)
        };
        let mut partition_columns =
            dataset::parse_partition_columns(&self.entry.ancestors().collect::<Vec<_>>());
        partition_columns.retain(|(name, _)| !names.contains(name));
        Ok(RowDecoder {
            origin,
            columns: columns.into_iter().enumerate().map(assign_role).collect(),
            partition_columns,
            positions,
            expected_crs: sink.crs_unless_overridden(),
        })
    }

    /// Returns a geometry column if the column that is named like WKT has hexadecimal WKB instead.
    fn detect_hex_wkb(&self, columns: &[Node], found: GeometryColumns) -> Option<GeometryColumn> {
        let GeometryColumns::Wkt(index) = found else { return None };
        let encoding = Encoding::HexWkb;
        self.read_first_geometry(&columns[index], encoding)?;
        Some(GeometryColumn {
            index,
            encoding,
            crs: DeclaredCrs::Absent,
            has_geodesic_edges: false,
        })
    }

    /// Declares the coordinate system of the primary `geometry`, and reports geodesic edges.
    fn declare_geometry(
        &self,
        geometry: &GeometryColumn,
        column: &Node,
        names: &[Text],
        sink: &mut FeatureSink,
    ) -> Result<()> {
        if geometry.has_geodesic_edges {
            sink.diagnostics.lock().add(GEODESIC_EDGES, self.entry);
        }
        if let DeclaredCrs::Known(text) = &geometry.crs {
            return sink.declare_crs(Some(text)).map(drop);
        }
        match self.read_first_geometry(column, geometry.encoding) {
            Some((_, Some(srid))) => sink.declare_crs(Some(&format!("EPSG:{srid}"))),
            _ if geometry.crs == DeclaredCrs::Unknown => sink.declare_crs(None),
            _ => {
                let columns = GeometryColumns::Wkt(geometry.index);
                declare_table_crs(sink, &self.entry.to_string(), columns, names, &[])
            }
        }
        .map(drop)
    }

    /// Returns the first non-null geometry of the leaf `column` and its SRID. Returns `None` on an error,
    /// which is reported when the row is decoded.
    fn read_first_geometry(
        &self,
        column: &Node,
        encoding: Encoding,
    ) -> Option<(Vec<u8>, Option<u32>)> {
        column.scalar_type()?;
        let mut leaves: Vec<_> = (0..column.leaves.end).map(|_| LeafBatch::default()).collect();
        for group_index in 0..self.reader.num_row_groups() {
            let group = self.reader.get_row_group(group_index).ok()?;
            let mut reader = group.get_column_reader(column.leaves.start).ok()?;
            for _ in 0..group.metadata().num_rows() {
                leaves[column.leaves.start] = LeafBatch::read(&mut reader, 1).ok()?;
                let mut cursors: Vec<_> = leaves.iter().map(LeafBatch::create_cursor).collect();
                let (geometry, srid) = read_geometry(column, encoding, &mut cursors).ok()?;
                if !geometry.is_empty() {
                    return Some((geometry, srid));
                }
            }
        }
        None
    }

    /// Reads and decompresses the leaf columns, and leaves the assembly of rows to the workers.
    fn push_batches(&self, decoder: &Arc<RowDecoder>, sink: &mut FeatureSink) -> Result<()> {
        let metadata = self.reader.metadata();
        let group_row_counts =
            metadata.row_groups().iter().map(|group| group.num_rows().max(0) as u64);
        let total_row_count = group_row_counts.clone().fold(0, u64::saturating_add);
        let expected_count = metadata.file_metadata().num_rows();
        ensure!(
            total_row_count >= expected_count.max(0) as u64,
            self.entry.error(format!(
                "the row groups have {total_row_count} rows, expected {expected_count}"
            ))
        );
        let mut batch_index = 0;
        let mut row_offset = 0;
        for (group_index, group_row_count) in
            group_row_counts.enumerate().filter(|&(_, count)| count > 0)
        {
            let group = self.reader.get_row_group(group_index)?;
            let mut readers = Vec::new();
            for (column, role) in &decoder.columns {
                for leaf in column.leaves.clone() {
                    let is_read = *role != ColumnRole::Covering;
                    readers.push(is_read.then(|| group.get_column_reader(leaf)).transpose()?);
                }
            }
            let row_bytes = group.metadata().total_byte_size().max(0) as u64 / group_row_count;
            let batch_row_count = (BATCH_BYTES / row_bytes.max(1)).clamp(1, MAX_BATCH_ROWS);
            let group_end = row_offset + group_row_count;
            while row_offset < group_end {
                let row_count = batch_row_count.min(group_end - row_offset);
                let leaves = readers.iter_mut().map(|reader| match reader {
                    Some(reader) => LeafBatch::read(reader, row_count as usize),
                    None => Ok(LeafBatch::default()),
                });
                let is_last = row_offset + row_count == total_row_count;
                let batch = RowBatch {
                    number: BatchNumber { index: batch_index, is_last },
                    row_offset,
                    row_count: row_count as usize,
                    leaves: leaves.collect::<Result<_, _>>()?,
                };
                let file_bytes = self.entry.size().saturating_mul(row_count) / total_row_count;
                let decoder = Arc::clone(decoder);
                sink.push_deferred(file_bytes, move || Ok(decoder.decode_batch(&batch)?))?;
                batch_index += 1;
                row_offset += row_count;
            }
        }
        Ok(())
    }
}
