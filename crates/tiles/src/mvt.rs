//! Encodes Mapbox Vector Tiles 2.1 straight into reused buffers.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use tochi_formats::Value;

/// A position in tile units, with y downward.
pub type Position = [i32; 2];

/// The default side of a tile, in tile units.
pub const EXTENT: u32 = 4096;

/// The type of a geometry, numbered as in the MVT specification.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GeometryType {
    Point = 1,
    Line = 2,
    Polygon = 3,
}

impl GeometryType {
    /// Returns an index from 0 to 2, for arrays with one element for each type.
    pub fn index(self) -> usize {
        self as usize - 1
    }
}

// Geometry commands. A command integer is `repeat_count << 3 | command`.
const MOVE_TO: u32 = 1;
const LINE_TO: u32 = 2;
const CLOSE_PATH: u32 = 7;

const MVT_VERSION: u64 = 2;

// Protobuf wire types. A field starts with `field_number << 3 | wire_type`, and a varint is type 0.
const WIRE_TYPE_FIXED64: u8 = 1;
const WIRE_TYPE_LENGTH_DELIMITED: u8 = 2;

/// Protobuf field numbers.
mod field {
    pub const TILE_LAYER: u8 = 3;
    pub const LAYER_NAME: u8 = 1;
    pub const LAYER_FEATURE: u8 = 2;
    pub const LAYER_KEY: u8 = 3;
    pub const LAYER_VALUE: u8 = 4;
    pub const LAYER_EXTENT: u8 = 5;
    pub const LAYER_VERSION: u8 = 15;
    pub const FEATURE_ID: u8 = 1;
    pub const FEATURE_TAGS: u8 = 2;
    pub const FEATURE_TYPE: u8 = 3;
    pub const FEATURE_GEOMETRY: u8 = 4;
    pub const VALUE_STRING: u8 = 1;
    pub const VALUE_DOUBLE: u8 = 3;
    pub const VALUE_UINT: u8 = 5;
    pub const VALUE_SINT: u8 = 6;
    pub const VALUE_BOOL: u8 = 7;
}

/// Appends the protobuf message of `value` to `out`, and returns its TileJSON type name. Returns
/// `None` for null, which MVT cannot represent.
#[inline]
pub fn encode_value(value: &Value, out: &mut Vec<u8>) -> Option<&'static str> {
    match *value {
        Value::Null => return None,
        Value::Text(ref text) | Value::Json(ref text) => {
            write_bytes_field(out, field::VALUE_STRING, text.as_bytes());
            return Some("String");
        }
        Value::Bool(flag) => {
            write_number_field(out, field::VALUE_BOOL, flag.into());
            return Some("Boolean");
        }
        Value::Int(number @ 0..) => write_number_field(out, field::VALUE_UINT, number as u64),
        Value::Int(number) => {
            // A negative integer is zigzag-encoded.
            write_number_field(out, field::VALUE_SINT, (number << 1 ^ number >> 63) as u64)
        }
        Value::Unsigned(number) => write_number_field(out, field::VALUE_UINT, number),
        Value::Float(number) => {
            out.push(field::VALUE_DOUBLE << 3 | WIRE_TYPE_FIXED64);
            out.extend_from_slice(&number.to_le_bytes());
        }
    }
    Some("Number")
}

/// Collects the features of one layer of one tile.
#[derive(Default)]
pub struct LayerEncoder {
    /// The encoded feature fields of the layer.
    features: Vec<u8>,
    /// The encoded value table, which feature tags reference by index.
    values: Vec<u8>,
    value_count: u32,
    /// For each value: its hash, the start and end of its message in `values`, and its index. The
    /// stored hash lets a large table grow without reading every value again.
    value_indexes: HashTable<[u32; 4]>,
    /// The geometry commands of the current feature.
    geometry: Vec<u8>,
    /// The last position written to `geometry`.
    cursor: Position,
    /// A scratch buffer for one nested protobuf message.
    message: Vec<u8>,
}

impl LayerEncoder {
    /// Adds `text`, which must not yet be in the layer's value table, and returns its index.
    pub fn add_text(&mut self, text: &str) -> u32 {
        self.message.clear();
        write_bytes_field(&mut self.message, field::VALUE_STRING, text.as_bytes());
        write_bytes_field(&mut self.values, field::LAYER_VALUE, &self.message);
        self.value_count += 1;
        self.value_count - 1
    }

    /// Returns the index of a `message` from [`encode_value`], and adds it to the table if it is new.
    #[inline]
    pub fn intern_value(&mut self, message: &[u8]) -> u32 {
        let hash = FxBuildHasher.hash_one(message) as u32;
        // hashbrown reads both the highest and the lowest bits of a hash.
        let widen = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let is_same = |&[entry_hash, start, end, _]: &[u32; 4]| {
            entry_hash == hash && self.values[start as usize..end as usize] == *message
        };
        if let Some(&[.., index]) = self.value_indexes.find(widen(hash), is_same) {
            return index;
        }
        write_bytes_field(&mut self.values, field::LAYER_VALUE, message);
        let entry = [
            hash,
            (self.values.len() - message.len()) as u32,
            self.values.len() as u32,
            self.value_count,
        ];
        self.value_indexes.insert_unique(widen(hash), entry, |entry| widen(entry[0]));
        self.value_count += 1;
        entry[3]
    }

    /// Adds all `points` of the current feature, as one `MoveTo` command.
    pub fn add_points(&mut self, points: impl ExactSizeIterator<Item = Position>) {
        write_varint(&mut self.geometry, (points.len() as u32) << 3 | MOVE_TO);
        points.for_each(|point| self.write_delta(point));
    }

    /// Adds a line or an open ring to the current feature. An outer ring must be clockwise. A hole
    /// must be counter-clockwise, and belongs to the last outer ring.
    #[inline]
    pub fn add_path(
        &mut self,
        mut vertices: impl ExactSizeIterator<Item = Position>,
        kind: GeometryType,
    ) {
        self.add_points(vertices.next().into_iter());
        write_varint(&mut self.geometry, (vertices.len() as u32) << 3 | LINE_TO);
        vertices.for_each(|vertex| self.write_delta(vertex));
        if kind == GeometryType::Polygon {
            write_varint(&mut self.geometry, 1 << 3 | CLOSE_PATH);
        }
    }

    /// Completes the current feature. Each of `tags` is a key index and a value index.
    pub fn end_feature(&mut self, kind: GeometryType, id: Option<u64>, tags: &[[u32; 2]]) {
        self.message.clear();
        if let Some(id) = id {
            write_number_field(&mut self.message, field::FEATURE_ID, id);
        }
        if !tags.is_empty() {
            write_length_prefix(
                &mut self.message,
                field::FEATURE_TAGS,
                tags.as_flattened().iter().copied().map(varint_length).sum(),
            );
            tags.as_flattened().iter().for_each(|&tag| write_varint(&mut self.message, tag));
        }
        write_number_field(&mut self.message, field::FEATURE_TYPE, kind as u64);
        write_length_prefix(&mut self.message, field::FEATURE_GEOMETRY, self.geometry.len());

        write_length_prefix(
            &mut self.features,
            field::LAYER_FEATURE,
            self.message.len() + self.geometry.len(),
        );
        self.features.extend_from_slice(&self.message);
        self.features.append(&mut self.geometry);
        self.cursor = [0, 0];
    }

    /// Appends the layer to `tile` unless it has no feature, and resets the encoder.
    pub fn finish<'a>(
        &mut self,
        name: &str,
        keys: impl Iterator<Item = &'a str>,
        extent: u32,
        tile: &mut Vec<u8>,
    ) {
        if !self.features.is_empty() {
            self.message.clear();
            write_number_field(&mut self.message, field::LAYER_VERSION, MVT_VERSION);
            write_bytes_field(&mut self.message, field::LAYER_NAME, name.as_bytes());
            write_number_field(&mut self.message, field::LAYER_EXTENT, extent.into());
            keys.for_each(|key| {
                write_bytes_field(&mut self.message, field::LAYER_KEY, key.as_bytes())
            });
            let parts = [&self.message, &self.values, &self.features];
            write_length_prefix(tile, field::TILE_LAYER, parts.iter().map(|part| part.len()).sum());
            for part in parts {
                tile.extend_from_slice(part);
            }
        }
        // Clearing is linear in the capacity, so drop a table that one huge tile has grown.
        if self.value_indexes.capacity() > 16 * self.value_indexes.len() + 4096 {
            self.value_indexes = HashTable::new();
        }
        self.value_indexes.clear();
        self.features.clear();
        self.values.clear();
        self.value_count = 0;
    }

    /// Encodes `position` as a zigzag delta from the cursor.
    #[inline]
    fn write_delta(&mut self, position: Position) {
        for delta in [position[0] - self.cursor[0], position[1] - self.cursor[1]] {
            write_varint(&mut self.geometry, (delta << 1 ^ delta >> 31) as u32);
        }
        self.cursor = position;
    }
}

/// Appends `value` as a protobuf varint.
#[inline]
pub fn write_varint(out: &mut Vec<u8>, value: u32) {
    if value >= 1 << 14 {
        return write_long_varint(out, value.into());
    }
    // Deltas take one or two bytes unpredictably, so this avoids a branch on the length.
    let is_two_bytes = value >= 0x80;
    out.extend_from_slice(&[value as u8 & 0x7f | u8::from(is_two_bytes) << 7, (value >> 7) as u8]);
    out.truncate(out.len() - usize::from(!is_two_bytes));
}

fn write_long_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Removes a varint from the start of `bytes`. Returns `None` if `bytes` ends first.
#[inline]
pub fn read_varint(bytes: &mut &[u8]) -> Option<u32> {
    let (mut value, mut shift) = (0, 0);
    loop {
        let byte = *bytes.split_off_first()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
        shift += 7;
    }
}

fn varint_length(value: u32) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

fn write_number_field(out: &mut Vec<u8>, field: u8, value: u64) {
    out.push(field << 3);
    write_long_varint(out, value);
}

fn write_length_prefix(out: &mut Vec<u8>, field: u8, length: usize) {
    out.push(field << 3 | WIRE_TYPE_LENGTH_DELIMITED);
    write_varint(out, length as u32);
}

fn write_bytes_field(out: &mut Vec<u8>, field: u8, bytes: &[u8]) {
    write_length_prefix(out, field, bytes.len());
    out.extend_from_slice(bytes);
}
