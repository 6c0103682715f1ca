//! Compresses encoded tiles with gzip, and hashes the result for deduplication.

use std::sync::Arc;

use anyhow::{Result, ensure};
use libdeflater::{CompressionLvl, Compressor};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_128;

use crate::Tile;

/// A tile up to this size is usually one shape that fills it. Such tiles repeat, so their compressed
/// bytes are cached.
const SMALL_TILE_BYTES: usize = 512;
const SMALL_TILE_CACHE_SIZE: usize = 1024;

/// A gzipped tile and its hash.
#[derive(Clone)]
pub(crate) struct CompressedTile(pub(super) Arc<[u8]>, pub(super) u128);

impl CompressedTile {
    pub(super) fn new(gzipped: &[u8]) -> Self {
        Self(gzipped.into(), Self::hash(gzipped))
    }

    pub(super) fn hash(gzipped: &[u8]) -> u128 {
        xxh3_128(gzipped)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

/// One thread's gzip compressor at compression level `LEVEL`. On tiles with many attributes, level 2
/// saves 3% of the size over level 1 and takes 40% more time. Higher levels save little more.
pub(crate) struct TileCompressor<const LEVEL: i32 = 1> {
    compressor: Compressor,
    buffer: Vec<u8>,
    /// The compressed form of each cached small tile, by its uncompressed bytes.
    small_tiles: FxHashMap<Vec<u8>, CompressedTile>,
}

impl<const LEVEL: i32> Default for TileCompressor<LEVEL> {
    fn default() -> Self {
        let level = CompressionLvl::new(LEVEL).unwrap_or_default();
        Self {
            compressor: Compressor::new(level),
            buffer: Vec::new(),
            small_tiles: FxHashMap::default(),
        }
    }
}

impl<const LEVEL: i32> TileCompressor<LEVEL> {
    /// Compresses `bytes`. The result borrows an internal buffer until the next call.
    pub(super) fn gzip(&mut self, bytes: &[u8]) -> Result<&[u8]> {
        let bound = self.compressor.gzip_compress_bound(bytes.len());
        if self.buffer.len() < bound {
            // Zeroed pages cost nothing until they are written, and most of this buffer never is.
            self.buffer = vec![0; bound.next_power_of_two()];
        }
        let length = self.compressor.gzip_compress(bytes, &mut self.buffer)?;
        Ok(&self.buffer[..length])
    }

    /// Compresses the encoded `bytes` of `tile`. Returns `None` for a tile with no layer.
    pub(crate) fn compress_tile(
        &mut self,
        tile: Tile,
        bytes: &[u8],
    ) -> Result<Option<CompressedTile>> {
        ensure!(
            i32::try_from(bytes.len()).is_ok(),
            "tile {tile} exceeds the format's limit of 2 GB; use higher zooms"
        );
        if bytes.is_empty() {
            return Ok(None);
        }
        if bytes.len() > SMALL_TILE_BYTES {
            return Ok(Some(CompressedTile::new(self.gzip(bytes)?)));
        }
        if !self.small_tiles.contains_key(bytes) {
            if self.small_tiles.len() == SMALL_TILE_CACHE_SIZE {
                self.small_tiles.clear();
            }
            let content = CompressedTile::new(self.gzip(bytes)?);
            self.small_tiles.insert(bytes.to_vec(), content);
        }
        Ok(self.small_tiles.get(bytes).cloned())
    }
}
