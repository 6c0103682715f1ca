//! Checks a stored archive, independently of the build: tiles are decoded with a library that shares
//! no code with the encoder.

mod compare;
mod probe;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Context, Result, bail, ensure};
use fast_mvt::MvtReaderRef;
use serde::Serialize;
use tochi_formats::{Progress, parallel};

use crate::Tile;
use crate::archive::{Archive, DirectoryEntry, Patch, TILES_BY_ZOOM_KEY};
use crate::statistics::Statistics;
pub use compare::{ComparisonSummary, compare_with_sources};
pub use probe::query_values_at;

const TILES_PER_BATCH: usize = 8;

/// What [`check_archive`] has checked.
#[derive(Debug, Serialize)]
pub struct ArchiveAudit {
    pub tiles: u64,
    pub distinct_tiles: u64,
    /// The number of features in the distinct tiles. `None` for images, which are not decoded.
    pub features: Option<u64>,
}

/// Checks that the header, the directories and the metadata agree. Returns one entry for each
/// distinct tile.
pub fn check_layout(archive: &Archive) -> Result<Vec<DirectoryEntry>> {
    let header = archive.header();
    let mut entries = archive.read_entries()?;
    ensure!(
        header.root_end() <= crate::archive::INITIAL_READ_BYTES as u64,
        "the root directory ends past the first 16 KiB"
    );
    let zooms = Statistics::from_archive(archive)?.zooms;
    let (Some(lowest), Some(highest)) = (zooms.first(), zooms.last()) else {
        bail!("the archive has no tile")
    };
    ensure!(
        header.zooms == (lowest.zoom..=highest.zoom),
        "the header gives zooms {:?}, but the tiles have {} to {}",
        header.zooms,
        lowest.zoom,
        highest.zoom
    );
    let [west, south, east, north] = header.bounds;
    ensure!(west <= east && south <= north, "the header's bounds {:?} are inverted", header.bounds);

    let tile_count = zooms.iter().map(|zoom| zoom.tiles).sum();
    let entry_count = entries.len() as u64;
    let mut seen_offsets = HashSet::new();
    entries.retain(|entry| seen_offsets.insert(entry.offset));
    // A writer may leave a count at 0 for unknown.
    for (noun, declared, actual) in [
        ("tiles", header.tile_count, tile_count),
        ("entries", header.entry_count, entry_count),
        ("distinct tiles", header.distinct_tile_count, entries.len() as u64),
    ] {
        ensure!(
            declared == 0 || declared == actual,
            "the header counts {declared} {noun}, but the directories have {actual}"
        );
    }
    let is_packed = entries.first().is_some_and(|entry| entry.offset == 0)
        && entries.windows(2).all(|pair| pair[0].end() == pair[1].offset);
    ensure!(
        !header.is_clustered || is_packed,
        "the header declares the archive clustered, but its tiles are not stored in order with no gap"
    );

    let metadata = archive.read_metadata()?;
    ensure!(
        !header.has_vector_tiles() || metadata["vector_layers"].is_array(),
        "the metadata lists no layers"
    );
    if let Some(counts) = metadata.get(TILES_BY_ZOOM_KEY) {
        let expected_counts: BTreeMap<u8, u64> = serde_json::from_value(counts.clone())
            .with_context(|| format!("invalid {TILES_BY_ZOOM_KEY} in the metadata"))?;
        for (zoom, expected) in expected_counts {
            let actual = zooms
                .iter()
                .find(|statistics| statistics.zoom == zoom)
                .map_or(0, |statistics| statistics.tiles);
            ensure!(
                actual == expected,
                "zoom {zoom} was built with {expected} tiles, but has {actual}"
            );
        }
    }
    Ok(entries)
}

/// Fails if a tile of the highest zoom lies outside all of `boxes`, each given as
/// `[west, south, east, north]` and expanded by `margin` degrees.
pub fn check_empty_outside(archive: &Archive, boxes: &[[f64; 4]], margin: f64) -> Result<()> {
    // A patch redraws exactly the tiles that intersect its boxes. Its bounds are not used here.
    let covered = Patch::new(archive, boxes, margin, [0.0; 4]);
    let zoom = *archive.header().zooms.end();
    let entries = archive.read_entries()?;
    let ids =
        entries.iter().flat_map(|entry| entry.first_id..entry.first_id + u64::from(entry.count));
    match ids.filter_map(Tile::from_id).find(|&tile| tile.z == zoom && !covered.should_redraw(tile))
    {
        Some(tile) => bail!("tile {tile} is drawn where the layer has no data"),
        None => Ok(()),
    }
}

/// Checks the layout, and decodes every tile.
pub fn check_archive(archive: &Archive, progress: Progress<'_>) -> Result<ArchiveAudit> {
    let entries = check_layout(archive)?;
    let listed_layers: BTreeSet<_> =
        archive.read_vector_layers()?.into_iter().map(|layer| layer.id).collect();
    let is_vector = archive.header().has_vector_tiles();
    let check_entry = |entry: &DirectoryEntry| {
        let tile = Tile::try_from_id(entry.first_id)?;
        let check = || {
            let bytes = archive
                .read_decompressed_tile(tile)?
                .filter(|bytes| !bytes.is_empty())
                .context("the tile is empty")?;
            let (layers, features) =
                if is_vector { summarize_tile(&bytes)? } else { Default::default() };
            match layers.iter().find(|&layer| !listed_layers.contains(layer.as_str())) {
                Some(layer) => bail!("the metadata does not list the layer {layer}"),
                None => Ok(features),
            }
        };
        check().with_context(|| format!("tile {tile}"))
    };

    let mut checked_tiles = 0;
    let mut total_features = 0;
    progress(0, entries.len() as u64);
    let check_batch = |(): &mut (), entries: &[DirectoryEntry]| {
        Ok((entries.iter().map(check_entry).sum::<Result<u64>>()?, entries.len() as u64))
    };
    parallel::map_in_order(
        entries.chunks(TILES_PER_BATCH),
        check_batch,
        |(feature_count, tile_count)| {
            checked_tiles += tile_count;
            total_features += feature_count;
            progress(checked_tiles, entries.len() as u64);
            Ok(())
        },
    )?;
    Ok(ArchiveAudit {
        tiles: Statistics::from_archive(archive)?.tiles,
        distinct_tiles: checked_tiles,
        features: is_vector.then_some(total_features),
    })
}

/// Decodes a vector `tile`, and returns the names of its layers and the number of its features.
pub fn summarize_tile(tile: &[u8]) -> Result<(BTreeSet<String>, u64)> {
    let mut names = BTreeSet::new();
    let mut feature_count = 0;
    for layer in MvtReaderRef::new(tile)?.layers() {
        ensure!(
            names.insert(layer.name().to_owned()),
            "the tile has two layers named {}",
            layer.name()
        );
        ensure!(
            matches!(layer.version(), 1 | 2),
            "layer {} has MVT version {}, expected 1 or 2",
            layer.name(),
            layer.version()
        );
        for feature in layer.features() {
            feature.geometry()?;
            feature.properties_vec()?;
            feature_count += 1;
        }
    }
    Ok((names, feature_count))
}
