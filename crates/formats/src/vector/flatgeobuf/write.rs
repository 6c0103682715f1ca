//! Writes FlatGeobuf with the `flatgeobuf` crate's generated types and R-tree. That crate's writer
//! cannot omit a geometry, and loses the structure of a collection.

use std::io::{BufWriter, Write};

use anyhow::{Error, Result, ensure};
use flatbuffers::{FlatBufferBuilder, WIPOffset};
use flatgeobuf::packed_r_tree::{NodeItem, PackedRTree, calc_extent, hilbert_sort};
use flatgeobuf::{
    Column, ColumnArgs, ColumnType, Crs, CrsArgs, FeatureArgs, Geometry, GeometryArgs,
    GeometryType, Header, HeaderArgs,
};
use geozero::CoordDimensions;
use positioned_io::ReadAt;

use crate::feature::CellValue;
use crate::feature::wkb::{GeometryKind, WkbError, WkbReader};
use crate::vector::feature_table::ProgressTracker;
use crate::{Feature, FeatureTable, Schema, ValueType};

/// The feature count above which no index is written. Building the index uses about 100 bytes of memory
/// per feature.
const MAX_INDEXED_FEATURES: u64 = 15_000_000;
/// The first bytes of a file in version 3 of the format.
pub(super) const MAGIC: &[u8] = b"fgb\x03fgb\0";
/// The `index_node_size` in the header of a file that has no index.
pub(super) const NO_INDEX_NODE_SIZE: u16 = 0;
const EPSG_WGS84: i32 = 4326;

/// A batch of features in FlatGeobuf's encoding.
struct EncodedBatch {
    /// The concatenated features.
    bytes: Vec<u8>,
    features: Vec<EncodedFeature>,
}

/// The data that the index needs about one feature of an [`EncodedBatch`].
struct EncodedFeature {
    /// The bounding box. Its `offset` is not set.
    bounds: NodeItem,
    byte_length: u64,
}

/// Writes `table`. The file has a spatial index if the table has 1 to [`MAX_INDEXED_FEATURES`] features,
/// all with a non-empty geometry.
pub(crate) fn write_table(
    table: &FeatureTable<'_>,
    schema: &Schema,
    mut out: impl Write + Send,
    progress: &ProgressTracker<'_>,
) -> Result<()> {
    let column_count = schema.columns.len();
    ensure!(
        u16::try_from(column_count).is_ok(),
        "the table has {column_count} columns, over the FlatGeobuf limit of 65535"
    );
    let is_indexed = (1..=MAX_INDEXED_FEATURES).contains(&schema.feature_count)
        && schema.non_empty_geometry_count == schema.feature_count;
    out.write_all(MAGIC)?;
    out.write_all(build_header(table, schema, is_indexed).finished_data())?;
    if is_indexed {
        write_index_and_features(table, schema, out, progress)
    } else {
        let encode = |features| encode_batch(features, schema);
        table.map_batches(progress, encode, |batch| Ok(out.write_all(&batch.bytes)?))
    }
}

/// Writes the R-tree, and then the features in its Hilbert order. The features are spooled to a temporary
/// file, because that order is known only after all of them have been read.
fn write_index_and_features(
    table: &FeatureTable<'_>,
    schema: &Schema,
    mut out: impl Write,
    progress: &ProgressTracker<'_>,
) -> Result<()> {
    let mut spool_file = BufWriter::new(tempfile::tempfile()?);
    let mut nodes = Vec::new();
    // Feature `i` is at `spool_offsets[i]..spool_offsets[i + 1]` in the spool file.
    let mut spool_offsets = vec![0];
    let encode = |features| encode_batch(features, schema);
    table.map_batches(progress, encode, |batch| {
        for EncodedFeature { bounds, byte_length } in batch.features {
            let feature_index = nodes.len();
            spool_offsets.push(spool_offsets[feature_index] + byte_length);
            // Store the feature index in `offset`, to find the feature after sorting.
            nodes.push(NodeItem { offset: feature_index as u64, ..bounds });
        }
        Ok(spool_file.write_all(&batch.bytes)?)
    })?;
    let extent = calc_extent(&nodes);
    hilbert_sort(&mut nodes, &extent);

    // Replace each feature index with the feature's byte offset in the output.
    let mut spool_ranges = Vec::with_capacity(nodes.len());
    let mut output_offset = 0;
    for node in &mut nodes {
        let feature_index = node.offset as usize;
        let spool_range = spool_offsets[feature_index]..spool_offsets[feature_index + 1];
        node.offset = output_offset;
        output_offset += spool_range.end - spool_range.start;
        spool_ranges.push(spool_range);
    }
    PackedRTree::build(&nodes, &extent, PackedRTree::DEFAULT_NODE_SIZE)?.stream_write(&mut out)?;

    let spool_file = spool_file.into_inner()?;
    let mut feature_bytes = Vec::new();
    for spool_range in spool_ranges {
        feature_bytes.resize((spool_range.end - spool_range.start) as usize, 0);
        spool_file.read_exact_at(spool_range.start, &mut feature_bytes)?;
        out.write_all(&feature_bytes)?;
    }
    Ok(())
}

/// Converts `kind` by its discriminant, since both enums use the WKB type codes.
fn to_geometry_type(kind: GeometryKind) -> GeometryType {
    GeometryType(kind as u8)
}

fn build_header(
    table: &FeatureTable<'_>,
    schema: &Schema,
    is_indexed: bool,
) -> FlatBufferBuilder<'static> {
    let mut builder = FlatBufferBuilder::new();
    let columns = schema.columns.iter().map(|column| {
        let type_ = match column.kind {
            ValueType::Bool => ColumnType::Bool,
            ValueType::Int => ColumnType::Long,
            ValueType::Float => ColumnType::Double,
            ValueType::Text => ColumnType::String,
            ValueType::Json => ColumnType::Json,
        };
        let name = Some(builder.create_string(&column.name));
        Column::create(&mut builder, &ColumnArgs { name, type_, ..ColumnArgs::default() })
    });
    let columns: Vec<_> = columns.collect();
    let args = HeaderArgs {
        name: Some(builder.create_string(&table.name)),
        description: table.join_notices().map(|notice| builder.create_string(&notice)),
        envelope: schema.bounds.map(|bounds| builder.create_vector(&bounds)),
        geometry_type: schema
            .common_geometry_kind()
            .map_or(GeometryType::Unknown, to_geometry_type),
        has_z: schema.has_z(),
        has_m: schema.has_m(),
        columns: Some(builder.create_vector(&columns)),
        features_count: schema.feature_count,
        index_node_size: if is_indexed {
            PackedRTree::DEFAULT_NODE_SIZE
        } else {
            NO_INDEX_NODE_SIZE
        },
        crs: Some(Crs::create(&mut builder, &CrsArgs { code: EPSG_WGS84, ..CrsArgs::default() })),
        ..HeaderArgs::default()
    };
    let header = Header::create(&mut builder, &args);
    builder.finish_size_prefixed(header, None);
    builder
}

fn encode_batch(features: Vec<Feature>, schema: &Schema) -> Result<EncodedBatch> {
    let mut batch =
        EncodedBatch { bytes: Vec::new(), features: Vec::with_capacity(features.len()) };
    let mut builder = FlatBufferBuilder::new();
    let mut properties = Vec::new();
    let dimensions =
        CoordDimensions { z: schema.has_z(), m: schema.has_m(), ..CoordDimensions::xy() };
    for feature in features {
        let (wkb, row) = schema.build_row(feature)?;
        properties.clear();
        encode_properties(&row, &mut properties);
        builder.reset();
        // A new node is an empty bounding box, whose minimum is greater than its maximum.
        let mut bounds = NodeItem::create(0);
        let geometry = if wkb.is_empty() {
            None
        } else {
            let geometry =
                encode_geometry(&mut WkbReader(&wkb), dimensions, &mut builder, &mut bounds)
                    .map_err(Error::msg)?;
            // An empty geometry is omitted, as GDAL does.
            let has_coordinates = bounds.min_x <= bounds.max_x;
            has_coordinates.then_some(geometry)
        };
        let args = FeatureArgs {
            geometry,
            properties: Some(builder.create_vector(&properties)),
            columns: None,
        };
        let feature = flatgeobuf::Feature::create(&mut builder, &args);
        builder.finish_size_prefixed(feature, None);
        let feature_bytes = builder.finished_data();
        batch.bytes.extend_from_slice(feature_bytes);
        batch.features.push(EncodedFeature { bounds, byte_length: feature_bytes.len() as u64 });
    }
    Ok(batch)
}

/// Appends each non-null value of `row` to `out`, as a u16 column index followed by the value. Numbers
/// are little-endian, and text has a u32 length prefix.
fn encode_properties(row: &[CellValue], out: &mut Vec<u8>) {
    for (value, column_index) in row.iter().zip(0u16..) {
        let mut append = |bytes: &[u8]| {
            out.extend_from_slice(&column_index.to_le_bytes());
            out.extend_from_slice(bytes);
        };
        match value {
            CellValue::Null => {}
            CellValue::Bool(boolean) => append(&[u8::from(*boolean)]),
            CellValue::Int(number) => append(&number.to_le_bytes()),
            CellValue::Float(number) => append(&number.to_le_bytes()),
            CellValue::Text(text) => {
                append(&(text.len() as u32).to_le_bytes());
                out.extend_from_slice(text.as_bytes());
            }
        }
    }
}

/// Encodes the next geometry of `wkb`, and expands `bounds` to include it.
fn encode_geometry<'b>(
    wkb: &mut WkbReader<'_>,
    dimensions: CoordDimensions,
    builder: &mut FlatBufferBuilder<'b>,
    bounds: &mut NodeItem,
) -> Result<WIPOffset<Geometry<'b>>, WkbError> {
    let header = wkb.read_header()?;
    let mut args = GeometryArgs { type_: to_geometry_type(header.kind), ..GeometryArgs::default() };
    // These types nest a geometry for each member. All other types have flat arrays of coordinates.
    if matches!(header.kind, GeometryKind::MultiPolygon | GeometryKind::GeometryCollection) {
        let parts = (0..wkb.read_count()?)
            .map(|_| encode_geometry(wkb, dimensions, builder, bounds))
            .collect::<Result<Vec<_>, _>>()?;
        args.parts = Some(builder.create_vector(&parts));
        return Ok(Geometry::create(builder, &args));
    }
    let mut xy = Vec::new();
    let mut z = Vec::new();
    let mut m = Vec::new();
    let mut part_end_indices = Vec::new();
    let is_single_part = matches!(header.kind, GeometryKind::Point | GeometryKind::LineString);
    let part_count = if is_single_part { 1 } else { wkb.read_count()? };
    for _ in 0..part_count {
        // Each member of a multi-geometry has its own WKB header, but the rings of a polygon do not.
        let part_header =
            if header.kind.member_kind().is_some() { wkb.read_header()? } else { header };
        // If only some geometries have a Z or M coordinate, the others get 0.
        for [x, y, height, measure] in wkb.read_positions(part_header)?.xyzm() {
            bounds.expand_xy(x, y);
            xy.extend([x, y]);
            if dimensions.z {
                z.push(height);
            }
            if dimensions.m {
                m.push(measure);
            }
        }
        part_end_indices.push(xy.len() as u32 / 2);
    }
    // FlatGeobuf omits `ends` for a single part, and for a `MultiPoint`, whose parts have one position.
    if part_end_indices.len() > 1 && header.kind != GeometryKind::MultiPoint {
        args.ends = Some(builder.create_vector(&part_end_indices));
    }
    args.xy = Some(builder.create_vector(&xy));
    args.z = dimensions.z.then(|| builder.create_vector(&z));
    args.m = dimensions.m.then(|| builder.create_vector(&m));
    Ok(Geometry::create(builder, &args))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{FeatureSource, FlatGeobufReader, Format, Text, Value};

    /// Writes one feature with `properties`, and returns the properties that are read back.
    fn round_trip_properties(properties: &[(Text, Value)]) -> Result<Vec<(Text, Value)>> {
        let source = FeatureSource::new("layer", "test input", 0, |sink| {
            sink.push(Feature { properties: properties.to_vec(), ..Feature::default() })
        });
        let tables = FeatureTable::group_by_layer(vec![source]);
        let directory = tempfile::tempdir()?;
        let path = directory.path().join("layer.fgb");
        let replace = false;
        let ignore_progress = |_: u64, _: u64| ();
        Format::FlatGeobuf.write(&tables, &path, replace, &ignore_progress)?;
        let reader = FlatGeobufReader::open(std::fs::File::open(&path)?)?;
        let (feature, _next_offset) = reader.read_feature(0)?.unwrap();
        Ok(feature.properties)
    }

    #[test]
    fn unsigned_integer_is_written_as_text_and_later_properties_are_intact() {
        let build_properties =
            |large: Value| vec![("large".into(), large), ("small".into(), Value::Int(7))];
        let actual = round_trip_properties(&build_properties(Value::Unsigned(u64::MAX))).unwrap();
        assert_eq!(actual, build_properties("18446744073709551615".into()));
    }

    #[test]
    fn table_with_too_many_columns_is_rejected() {
        let properties: Vec<_> =
            (0..70_000).map(|index| (Text::from(format!("c{index}")), Value::Int(index))).collect();
        let error = round_trip_properties(&properties).unwrap_err();
        assert!(format!("{error:#}").contains("70000 columns"), "{error:#}");
    }
}
