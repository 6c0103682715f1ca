//! Encodes and decodes the 127-byte header of a PMTiles archive.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0–7 | Magic number and version |
//! | 8–71 | Offset and length of the root directory, metadata, leaf directories and tile data |
//! | 72–95 | Counts of tiles, directory entries and distinct tiles |
//! | 96–101 | Clustered flag, two compression methods, tile type, minimum and maximum zoom |
//! | 102–117 | Bounds |
//! | 118–126 | Center zoom and position |

use std::ops::{Range, RangeInclusive};

use anyhow::{Result, ensure};

pub(super) const LENGTH: usize = 127;
const MAGIC: &[u8] = b"PMTiles";
const VERSION: u8 = 3;
const UNITS_PER_DEGREE: f64 = 1e7;
// The specification's codes for two compression methods and one tile type.
pub(super) const UNCOMPRESSED: u8 = 1;
pub(super) const GZIP: u8 = 2;
pub(super) const VECTOR_TILES: u8 = 1;

/// The header of an archive. Each range gives the byte offsets of a section in the file.
#[derive(Debug, Clone)]
pub struct Header {
    pub(super) root: Range<u64>,
    pub(super) metadata: Range<u64>,
    pub(super) leaves: Range<u64>,
    pub data: Range<u64>,
    pub tile_count: u64,
    pub(crate) entry_count: u64,
    /// Whether the tile data is stored in order of tile ID, without gaps.
    pub(crate) is_clustered: bool,
    pub distinct_tile_count: u64,
    /// The compression method of the directories and the metadata.
    pub(super) internal_compression: u8,
    pub(super) tile_compression: u8,
    pub(super) tile_type: u8,
    pub zooms: RangeInclusive<u8>,
    /// West, south, east and north.
    pub bounds: [f64; 4],
}

impl Header {
    /// Returns whether the tiles are MVT, as opposed to images.
    pub fn has_vector_tiles(&self) -> bool {
        self.tile_type == VECTOR_TILES
    }

    /// Returns the file offset after the last byte of the root directory.
    pub(crate) fn root_end(&self) -> u64 {
        self.root.end
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let encode_degrees =
            |degrees: f64| ((degrees * UNITS_PER_DEGREE).round() as i32).to_le_bytes();
        let sections = [&self.root, &self.metadata, &self.leaves, &self.data];
        let offsets_and_lengths =
            sections.into_iter().flat_map(|section| [section.start, section.end - section.start]);
        let [west, south, east, north] = self.bounds;
        let (min_zoom, max_zoom) = (*self.zooms.start(), *self.zooms.end());

        let mut bytes = [MAGIC, &[VERSION]].concat();
        bytes.extend(
            offsets_and_lengths
                .chain([self.tile_count, self.entry_count, self.distinct_tile_count])
                .flat_map(u64::to_le_bytes),
        );
        bytes.extend([
            self.is_clustered.into(),
            self.internal_compression,
            self.tile_compression,
            self.tile_type,
            min_zoom,
            max_zoom,
        ]);
        bytes.extend(self.bounds.into_iter().flat_map(encode_degrees));
        bytes.push(min_zoom.midpoint(max_zoom));
        bytes.extend(
            [west.midpoint(east), south.midpoint(north)].into_iter().flat_map(encode_degrees),
        );
        bytes
    }

    pub(super) fn decode(bytes: &[u8; LENGTH]) -> Result<Self> {
        ensure!(bytes.starts_with(MAGIC), "the file is not a PMTiles archive");
        ensure!(
            bytes[7] == VERSION,
            "unsupported PMTiles version {}, expected {VERSION}",
            bytes[7]
        );
        let read_u64 = |index: usize| u64::from_le_bytes(bytes[8..].as_chunks().0[index]);
        let read_section =
            |index| read_u64(index)..read_u64(index).saturating_add(read_u64(index + 1));
        let read_degrees = |index: usize| {
            f64::from(i32::from_le_bytes(bytes[102..].as_chunks().0[index])) / UNITS_PER_DEGREE
        };
        Ok(Self {
            root: read_section(0),
            metadata: read_section(2),
            leaves: read_section(4),
            data: read_section(6),
            tile_count: read_u64(8),
            entry_count: read_u64(9),
            distinct_tile_count: read_u64(10),
            is_clustered: bytes[96] == 1,
            internal_compression: bytes[97],
            tile_compression: bytes[98],
            tile_type: bytes[99],
            zooms: bytes[100]..=bytes[101],
            bounds: std::array::from_fn(read_degrees),
        })
    }
}
