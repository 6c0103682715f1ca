//! Reads tiles through an in-memory cache.

use std::sync::Arc;

use bytes::Bytes;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tochi_model::ReleaseId;
use tochi_tiles::Tile;

use super::AppState;
use super::archive::ArchivePart;
use super::tilesets::Tileset;
use crate::error::Error;

const CACHE_BYTES: u64 = 128 << 20;
const ESTIMATED_TILE_COUNT: usize = 10_000;
/// The approximate memory that a cache entry takes in addition to its tile.
const ENTRY_OVERHEAD_BYTES: u64 = 100;

/// The most requested gzipped tiles, by release and PMTiles tile ID.
pub struct TileCache(Cache<(ReleaseId, u64), Bytes, TileWeighter>);

#[derive(Clone)]
struct TileWeighter;

impl Weighter<(ReleaseId, u64), Bytes> for TileWeighter {
    fn weight(&self, _: &(ReleaseId, u64), tile: &Bytes) -> u64 {
        ENTRY_OVERHEAD_BYTES + tile.len() as u64
    }
}

impl Default for TileCache {
    fn default() -> Self {
        Self(Cache::with_weighter(ESTIMATED_TILE_COUNT, CACHE_BYTES, TileWeighter))
    }
}

impl AppState {
    /// Returns a gzipped tile, or no bytes if the archive has no such tile.
    pub async fn read_tile(&self, tileset: &Arc<Tileset>, tile: Tile) -> Result<Bytes, Error> {
        let read = self.read_archive(tileset, ArchivePart::Tile(tile));
        self.tile_cache.0.get_or_insert_async(&(tileset.release.id, tile.id()), read).await
    }

    /// Reads `part` from the archive of `tileset`, bypassing the cache.
    pub async fn read_archive(
        &self,
        tileset: &Arc<Tileset>,
        part: ArchivePart,
    ) -> Result<Bytes, Error> {
        // One read of a local tile is faster than a switch to another thread.
        if matches!(part, ArchivePart::Tile(_)) && self.store.layers.local_directory().is_some() {
            return tileset.archive.read(&self.store, part);
        }
        let store = Arc::clone(&self.store);
        let tileset = Arc::clone(tileset);
        tokio::task::spawn_blocking(move || tileset.archive.read(&store, part)).await?
    }
}
