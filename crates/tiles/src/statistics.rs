//! Tile counts and sizes by zoom, computed from the directories of an archive.

use anyhow::Result;
use serde::Serialize;

use crate::Tile;
use crate::archive::Archive;

/// The layers, bounds and tile counts of an archive.
#[derive(Serialize)]
pub struct Statistics {
    pub layers: Vec<String>,
    pub bounds: [f64; 4],
    /// West, south, east and north.
    pub tiles: u64,
    pub distinct_tiles: u64,
    pub zooms: Vec<ZoomStatistics>,
}

/// The tile count and sizes of one zoom.
#[derive(Serialize)]
pub struct ZoomStatistics {
    pub zoom: u8,
    pub tiles: u64,
    /// The total that a client would download, so a repeated tile counts each time.
    pub bytes: u64,
    /// The address of the largest tile, as `z/x/y`.
    pub largest_tile: String,
    pub largest_tile_bytes: u32,
}

impl Statistics {
    /// Computes the statistics without reading any tile.
    pub fn from_archive(archive: &Archive) -> Result<Self> {
        let mut zooms = Vec::<ZoomStatistics>::new();
        for entry in archive.read_entries()? {
            // An entry can continue from the last tile of one zoom into the next zoom.
            let mut id = entry.first_id;
            let end = entry.first_id.saturating_add(entry.count.into());
            while id < end {
                let tile = Tile::try_from_id(id)?;
                let count = (tile.last_id_of_zoom() + 1).min(end) - id;
                id += count;
                if zooms.last().is_none_or(|last| last.zoom != tile.z) {
                    zooms.push(ZoomStatistics {
                        zoom: tile.z,
                        tiles: 0,
                        bytes: 0,
                        largest_tile: String::new(),
                        largest_tile_bytes: 0,
                    });
                }
                let Some(zoom) = zooms.last_mut() else { continue };
                zoom.tiles += count;
                zoom.bytes = zoom.bytes.saturating_add(count * u64::from(entry.length));
                if entry.length > zoom.largest_tile_bytes {
                    zoom.largest_tile = tile.to_string();
                    zoom.largest_tile_bytes = entry.length;
                }
            }
        }
        Ok(Self {
            layers: archive.read_vector_layers()?.into_iter().map(|layer| layer.id).collect(),
            bounds: archive.header().bounds,
            tiles: zooms.iter().map(|zoom| zoom.tiles).sum(),
            distinct_tiles: archive.header().distinct_tile_count,
            zooms,
        })
    }
}
