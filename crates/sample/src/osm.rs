//! Writes building ways in OpenStreetMap's XML and PBF formats.

use std::fmt::Write as _;
use std::io::Write as _;

use anyhow::Result;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use protobuf::CodedOutputStream;

use crate::{Ring, escape_xml};

/// The extraction time that both formats declare, as text and in Unix seconds.
pub const EXTRACTED: (&str, i64) = ("2024-04-01T00:00:00Z", 1_711_929_600);
const WAYS_PER_BLOCK: usize = 1500;
const UNITS_PER_DEGREE: f64 = 1e7;
const NODE_IDS_PER_WAY: i64 = 100;

/// Protobuf field numbers, from `fileformat.proto` and `osmformat.proto`.
mod field {
    pub const BLOB_HEADER_TYPE: u32 = 1;
    pub const BLOB_HEADER_DATA_SIZE: u32 = 3;
    pub const BLOB_RAW_SIZE: u32 = 2;
    pub const BLOB_ZLIB_DATA: u32 = 3;
    pub const HEADER_REQUIRED_FEATURES: u32 = 4;
    pub const HEADER_WRITING_PROGRAM: u32 = 16;
    pub const HEADER_REPLICATION_TIMESTAMP: u32 = 32;
    pub const BLOCK_STRING_TABLE: u32 = 1;
    pub const BLOCK_GROUP: u32 = 2;
    pub const STRING_TABLE_ENTRY: u32 = 1;
    pub const GROUP_DENSE_NODES: u32 = 2;
    pub const GROUP_WAY: u32 = 3;
    pub const DENSE_IDS: u32 = 1;
    pub const DENSE_LATS: u32 = 8;
    pub const DENSE_LONS: u32 = 9;
    pub const WAY_ID: u32 = 1;
    pub const WAY_KEYS: u32 = 2;
    pub const WAY_VALUES: u32 = 3;
    pub const WAY_NODE_IDS: u32 = 8;
}

/// A closed way.
#[derive(Debug, Clone)]
pub struct Way {
    pub id: i64,
    /// At most 100 vertices, since node IDs are derived from the way's ID.
    pub outline: Ring,
    pub tags: Vec<(&'static str, String)>,
}

impl Way {
    /// Returns the ID, longitude and latitude of each node, with coordinates in units of 10⁻⁷ degree.
    fn iter_nodes(&self) -> impl Iterator<Item = [i64; 3]> + Clone {
        let to_units = |degrees: f64| (degrees * UNITS_PER_DEGREE).round() as i64;
        self.outline
            .iter()
            .zip(self.id * NODE_IDS_PER_WAY..)
            .map(move |(&[lon, lat], id)| [id, to_units(lon), to_units(lat)])
    }

    /// Returns the node IDs, with the first repeated to close the way.
    fn iter_node_ids(&self) -> impl Iterator<Item = i64> {
        self.iter_nodes().chain(self.iter_nodes().next()).map(|[id, ..]| id)
    }
}

/// Returns an XML document of `ways`, followed by `extra_xml`.
pub fn encode_xml(ways: &[Way], extra_xml: &str) -> Result<String> {
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    writeln!(xml, r#"<osm version="0.6" generator="synthetic" timestamp="{}">"#, EXTRACTED.0)?;
    for [id, lon, lat] in ways.iter().flat_map(Way::iter_nodes) {
        writeln!(
            xml,
            r#"  <node id="{id}" lat="{}" lon="{}"/>"#,
            lat as f64 / UNITS_PER_DEGREE,
            lon as f64 / UNITS_PER_DEGREE
        )?;
    }
    for way in ways {
        writeln!(xml, r#"  <way id="{}">"#, way.id)?;
        way.iter_node_ids().try_for_each(|id| writeln!(xml, r#"    <nd ref="{id}"/>"#))?;
        way.tags.iter().try_for_each(|(key, value)| {
            writeln!(xml, r#"    <tag k="{key}" v="{}"/>"#, escape_xml(value))
        })?;
        writeln!(xml, "  </way>")?;
    }
    Ok(xml + extra_xml + "</osm>\n")
}

/// Returns a PBF file of `ways`: a header, then the blocks of nodes, then the blocks of ways.
pub fn encode_pbf(ways: &[Way]) -> Result<Vec<u8>> {
    let header = encode_message(|header| {
        header.write_string(field::HEADER_REQUIRED_FEATURES, "OsmSchema-V0.6")?;
        header.write_string(field::HEADER_REQUIRED_FEATURES, "DenseNodes")?;
        header.write_string(field::HEADER_WRITING_PROGRAM, "synthetic")?;
        header.write_int64(field::HEADER_REPLICATION_TIMESTAMP, EXTRACTED.1)
    })?;
    let mut file = encode_blob("OSMHeader", &header)?;
    for ways in ways.chunks(WAYS_PER_BLOCK) {
        let [ids, lons, lats] = [0, 1, 2].map(|index| {
            delta_encode(ways.iter().flat_map(Way::iter_nodes).map(|node| node[index]))
        });
        let dense_nodes = encode_message(|out| {
            out.write_repeated_packed_sint64(field::DENSE_IDS, &ids)?;
            out.write_repeated_packed_sint64(field::DENSE_LATS, &lats)?;
            out.write_repeated_packed_sint64(field::DENSE_LONS, &lons)
        })?;
        let group = encode_message(|out| out.write_bytes(field::GROUP_DENSE_NODES, &dense_nodes))?;
        file.extend(encode_block(&[""], &group)?);
    }
    for ways in ways.chunks(WAYS_PER_BLOCK) {
        // Entry 0 of a string table is reserved. Each tag adds its key, then its value.
        let mut strings = vec![""];
        let mut encoded_ways = Vec::new();
        for way in ways {
            let key_indexes: Vec<_> =
                (strings.len() as u32..).step_by(2).take(way.tags.len()).collect();
            let value_indexes: Vec<_> = key_indexes.iter().map(|index| index + 1).collect();
            strings.extend(way.tags.iter().flat_map(|(key, value)| [*key, value]));
            encoded_ways.push(encode_message(|out| {
                out.write_int64(field::WAY_ID, way.id)?;
                out.write_repeated_packed_uint32(field::WAY_KEYS, &key_indexes)?;
                out.write_repeated_packed_uint32(field::WAY_VALUES, &value_indexes)?;
                out.write_repeated_packed_sint64(
                    field::WAY_NODE_IDS,
                    &delta_encode(way.iter_node_ids()),
                )
            })?);
        }
        let group = encode_message(|out| {
            encoded_ways.iter().try_for_each(|way| out.write_bytes(field::GROUP_WAY, way))
        })?;
        file.extend(encode_block(&strings, &group)?);
    }
    Ok(file)
}

fn delta_encode(values: impl Iterator<Item = i64>) -> Vec<i64> {
    values.scan(0, |last, value| Some(value - std::mem::replace(last, value))).collect()
}

fn encode_message(
    write: impl FnOnce(&mut CodedOutputStream<'_>) -> protobuf::Result<()>,
) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut out = CodedOutputStream::vec(&mut bytes);
    write(&mut out)?;
    out.flush()?;
    drop(out);
    Ok(bytes)
}

/// Returns a data blob with the string table `strings` and one encoded `group` of nodes or ways.
fn encode_block(strings: &[&str], group: &[u8]) -> Result<Vec<u8>> {
    let string_table = encode_message(|out| {
        strings.iter().try_for_each(|text| out.write_string(field::STRING_TABLE_ENTRY, text))
    })?;
    let block = encode_message(|out| {
        out.write_bytes(field::BLOCK_STRING_TABLE, &string_table)?;
        out.write_bytes(field::BLOCK_GROUP, group)
    })?;
    encode_blob("OSMData", &block)
}

/// Compresses `content`, and prefixes it with a blob header of type `kind` and that header's length.
fn encode_blob(kind: &str, content: &[u8]) -> Result<Vec<u8>> {
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::default());
    zlib.write_all(content)?;
    let compressed = zlib.finish()?;
    let blob = encode_message(|blob| {
        blob.write_int32(field::BLOB_RAW_SIZE, content.len() as i32)?;
        blob.write_bytes(field::BLOB_ZLIB_DATA, &compressed)
    })?;
    let header = encode_message(|header| {
        header.write_string(field::BLOB_HEADER_TYPE, kind)?;
        header.write_int32(field::BLOB_HEADER_DATA_SIZE, blob.len() as i32)
    })?;
    Ok([&(header.len() as u32).to_be_bytes()[..], &header, &blob].concat())
}
