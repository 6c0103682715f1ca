//! Concurrent random access to a FlatGeobuf file that tochi wrote. The `flatgeobuf` crate's reader
//! needs exclusive access to the file, and rereads the header for each query.

use std::io::BufReader;

use anyhow::{Context, Error, Result};
use flatgeobuf::packed_r_tree::{NodeItem, PackedRTree};
use flatgeobuf::{
    ColumnType, GeometryType, size_prefixed_root_as_feature, size_prefixed_root_as_header,
};
use geozero::CoordDimensions;
use positioned_io::SizeCursor;

use super::decode;
use super::write::{MAGIC, NO_INDEX_NODE_SIZE};
use crate::{Feature, RandomAccess, Text, Value};

/// The size of the first read of a feature, which is enough for most features.
const FIRST_READ_BYTES: usize = 1024;

/// A FlatGeobuf file that any number of threads can search and read.
pub struct FlatGeobufReader {
    file: Box<dyn RandomAccess>,
    columns: Vec<(Text, ColumnType)>,
    geometry_type: GeometryType,
    feature_count: usize,
    /// The node size of the R-tree, or [`NO_INDEX_NODE_SIZE`].
    node_size: u16,
    index_start: u64,
    features_start: u64,
    file_length: u64,
}

/// Reads the header or feature at `start`, including its u32 length prefix. Fails if it extends past `end`.
fn read_size_prefixed(file: &dyn RandomAccess, start: u64, end: u64) -> Result<Vec<u8>> {
    let mut bytes = vec![0; FIRST_READ_BYTES.min(end.saturating_sub(start) as usize)];
    file.read_exact_at(start, &mut bytes)?;
    let length = bytes.first_chunk().map(|&prefix| 4 + u64::from(u32::from_le_bytes(prefix)));
    let length = length
        .filter(|length| start + length <= end)
        .context("the FlatGeobuf file is truncated")? as usize;
    let bytes_read = bytes.len().min(length);
    bytes.resize(length, 0);
    file.read_exact_at(start + bytes_read as u64, &mut bytes[bytes_read..])?;
    Ok(bytes)
}

impl FlatGeobufReader {
    /// Reads the header of `file`.
    pub fn open(file: impl RandomAccess) -> Result<Self> {
        let length = file.length()?;
        let bytes = read_size_prefixed(&file, MAGIC.len() as u64, length)?;
        let header = size_prefixed_root_as_header(&bytes)?;
        let columns = header
            .columns()
            .into_iter()
            .flatten()
            .map(|column| (column.name().into(), column.type_()))
            .collect();
        let feature_count = header.features_count() as usize;
        let node_size = header.index_node_size();
        let index_start = (MAGIC.len() + bytes.len()) as u64;
        let index_bytes = if node_size == NO_INDEX_NODE_SIZE {
            0
        } else {
            PackedRTree::index_size(feature_count, node_size) as u64
        };
        let features_start = index_start + index_bytes;
        Ok(Self {
            file: Box::new(file),
            columns,
            geometry_type: header.geometry_type(),
            feature_count,
            node_size,
            index_start,
            features_start,
            file_length: length,
        })
    }

    /// Returns whether the header declares that all geometries are polygons.
    pub fn has_only_polygons(&self) -> bool {
        matches!(self.geometry_type, GeometryType::Polygon | GeometryType::MultiPolygon)
    }

    /// Returns whether the header allows any geometry to contain a polygon.
    pub fn may_have_polygons(&self) -> bool {
        self.has_only_polygons()
            || matches!(
                self.geometry_type,
                GeometryType::Unknown | GeometryType::GeometryCollection
            )
    }

    /// Returns the sorted offsets of the features whose bounding boxes intersect the given box in degrees,
    /// or `None` if the file has no index.
    pub fn search(&self, [west, south, east, north]: [f64; 4]) -> Result<Option<Vec<u64>>> {
        if self.node_size == NO_INDEX_NODE_SIZE {
            return Ok(None);
        }
        // Buffer one node at a time, because the library reads each number separately.
        let node_bytes = usize::from(self.node_size) * size_of::<NodeItem>();
        let mut index =
            BufReader::with_capacity(node_bytes, SizeCursor::new_pos(&self.file, self.index_start));
        let matches = PackedRTree::stream_search(
            &mut index,
            self.feature_count,
            self.node_size,
            west,
            south,
            east,
            north,
        )?;
        Ok(Some(matches.into_iter().map(|item| item.offset as u64).collect()))
    }

    /// Returns the feature at `offset` and the offset of the next, or `None` at the end. The first
    /// feature is at offset 0. Null properties are omitted.
    pub fn read_feature(&self, offset: u64) -> Result<Option<(Feature, u64)>> {
        let start = self.features_start.saturating_add(offset);
        if start >= self.file_length {
            return Ok(None);
        }
        let bytes = read_size_prefixed(&*self.file, start, self.file_length)?;
        let stored = size_prefixed_root_as_feature(&bytes)?;
        let mut properties = Vec::new();
        let geometry = decode::decode_geometry(stored, self.geometry_type, CoordDimensions::xy())
            .map_err(Error::msg)?;
        decode::decode_properties(
            stored,
            |index| Some(self.columns.get(index)?.1),
            |json| Value::Json(json.into()),
            |index, value| properties.push((self.columns[index].0.clone(), value)),
        )
        .map_err(Error::msg)?;
        Ok(Some((
            Feature { geometry, properties, ..Feature::default() },
            offset + bytes.len() as u64,
        )))
    }

    /// Returns `feature` with one property for each column, using null for those that are missing.
    pub fn fill_missing_properties(&self, feature: Feature) -> Feature {
        let properties = self
            .columns
            .iter()
            .map(|(name, _)| (name.clone(), feature.get(name).cloned().unwrap_or_default()))
            .collect();
        Feature { properties, ..feature }
    }
}
