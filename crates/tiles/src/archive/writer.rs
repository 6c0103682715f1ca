//! Writes a clustered archive (tile data in order of tile ID) in one pass. Tile data starts after the
//! space reserved for the header and the root directory, and the metadata and the leaf directories
//! follow it, so no tile is ever moved.

use std::collections::BTreeMap;
use std::io::{BufWriter, Seek, SeekFrom, Write};
use std::ops::Range;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::patch::UnchangedTiles;
use super::{
    CompressedTile, DirectoryEntry, Header, INITIAL_READ_BYTES, Patch, TILES_BY_ZOOM_KEY,
    TileCompressor, directory, header,
};
use crate::Tile;

const WRITE_BUFFER_BYTES: usize = 256 << 10;
/// The number of entries in a leaf directory. It doubles until the root directory is small enough.
const INITIAL_LEAF_ENTRY_COUNT: usize = 4096;
/// The deduplication table is cleared after this many distinct tiles, which bounds its memory.
const MAX_DEDUPLICATED_TILES: usize = 1_800_000;

/// The descriptive fields of an archive's metadata.
#[derive(Debug, Clone, Default)]
pub struct ArchiveDescription {
    pub name: String,
    pub description: String,
    /// Clients show this as HTML.
    pub attribution: String,
}

/// The size, zooms and bounds of an archive that has been written.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ArchiveSummary {
    pub tiles: u64,
    pub bytes: u64,
    pub largest_tile_bytes: u32,
    pub min_zoom: u8,
    pub max_zoom: u8,
    /// West, south, east and north.
    pub bounds: [f64; 4],
}

/// An entry of `vector_layers` in the metadata.
#[derive(Deserialize)]
pub(crate) struct VectorLayer {
    pub id: String,
    /// The TileJSON type of each attribute.
    #[serde(default)]
    pub fields: BTreeMap<String, String>,
}

/// Writes an archive from new tiles and, with a patch, from the unchanged tiles of its base.
pub(crate) struct ArchiveWriter<'a, W: Write> {
    file_writer: FileWriter<W>,
    unchanged: Option<UnchangedTiles<'a>>,
}

/// Writes the file itself: deduplicated tile data, then the metadata, directories and header.
struct FileWriter<W: Write> {
    out: BufWriter<W>,
    entries: Vec<DirectoryEntry>,
    /// The offset of each distinct tile, by the hash of its bytes.
    offsets: FxHashMap<u128, u64>,
    data_length: u64,
    distinct_tiles: u64,
    tiles_by_zoom: BTreeMap<u8, u64>,
}

impl<'a, W: Write + Seek> ArchiveWriter<'a, W> {
    /// With a `patch`, the writer accepts only the tiles to redraw, and copies the others.
    pub(crate) fn new(out: W, patch: Option<&'a Patch<'a>>) -> Result<Self> {
        let mut out = BufWriter::with_capacity(WRITE_BUFFER_BYTES, out);
        out.write_all(&[0; INITIAL_READ_BYTES])?;
        let file_writer = FileWriter {
            out,
            entries: Vec::new(),
            offsets: FxHashMap::default(),
            data_length: 0,
            distinct_tiles: 0,
            tiles_by_zoom: BTreeMap::new(),
        };
        Ok(Self { file_writer, unchanged: patch.map(UnchangedTiles::new).transpose()? })
    }

    /// Adds `tile`. Tiles must be added in order of ID.
    pub(crate) fn add(
        &mut self,
        tile: Tile,
        CompressedTile(bytes, hash): &CompressedTile,
    ) -> Result<()> {
        if self.unchanged.as_ref().is_some_and(|unchanged| !unchanged.patch.should_redraw(tile)) {
            return Ok(());
        }
        self.copy_until(tile.id())?;
        self.file_writer.add(tile, bytes, *hash)
    }

    /// Copies the patch's remaining unchanged tiles whose ID is below `end_id`.
    fn copy_until(&mut self, end_id: u64) -> Result<()> {
        let Some(unchanged) = &mut self.unchanged else { return Ok(()) };
        unchanged.visit_until(end_id, |tile, bytes| {
            self.file_writer.add(tile, bytes, CompressedTile::hash(bytes))
        })
    }

    /// Copies any remaining unchanged tiles, and writes the metadata, the directories and the header.
    /// With a patch, the patch's bounds replace `bounds`.
    pub(crate) fn finish(
        mut self,
        description: &ArchiveDescription,
        mut layers: Vec<VectorLayer>,
        bounds: [f64; 4],
    ) -> Result<ArchiveSummary> {
        self.copy_until(u64::MAX)?;
        let Some(UnchangedTiles { patch, .. }) = self.unchanged else {
            return self.file_writer.finish(description, &layers, bounds);
        };
        // The copied tiles may have attributes that the redrawn ones lack.
        for mut previous in patch.base.read_vector_layers()? {
            if let Some(layer) = layers.iter_mut().find(|layer| layer.id == previous.id) {
                previous.fields.append(&mut layer.fields);
                layer.fields = previous.fields;
            }
        }
        self.file_writer.finish(description, &layers, patch.bounds)
    }
}

impl<W: Write + Seek> FileWriter<W> {
    fn add(&mut self, tile: Tile, bytes: &[u8], hash: u128) -> Result<()> {
        if self.offsets.len() == MAX_DEDUPLICATED_TILES {
            self.offsets.clear();
        }
        *self.tiles_by_zoom.entry(tile.z).or_default() += 1;
        let offset = *self.offsets.entry(hash).or_insert(self.data_length);
        let is_new_content = offset == self.data_length;
        if is_new_content {
            self.out.write_all(bytes)?;
            self.data_length += bytes.len() as u64;
            self.distinct_tiles += 1;
        }
        let id = tile.id();
        match self.entries.last_mut() {
            Some(entry)
                if entry.offset == offset && entry.first_id + u64::from(entry.count) == id =>
            {
                entry.count += 1;
            }
            _ => self.entries.push(DirectoryEntry {
                first_id: id,
                count: 1,
                offset,
                length: bytes.len() as u32,
            }),
        }
        Ok(())
    }

    fn finish(
        mut self,
        description: &ArchiveDescription,
        layers: &[VectorLayer],
        bounds: [f64; 4],
    ) -> Result<ArchiveSummary> {
        let zoom_range =
            self.tiles_by_zoom.keys().next().zip(self.tiles_by_zoom.keys().next_back());
        let (&min_zoom, &max_zoom) =
            zoom_range.context("there is nothing to draw at these zooms")?;
        let layer_to_json = |VectorLayer { id, fields }: &VectorLayer| {
            json!({
                "id": id,
                "fields": fields,
                "minzoom": min_zoom,
                "maxzoom": max_zoom,
            })
        };
        let mut metadata = json!({
            "name": description.name,
            "type": "overlay",
            "format": "pbf",
            "generator": concat!("tochi ", env!("CARGO_PKG_VERSION")),
            "vector_layers": layers.iter().map(layer_to_json).collect::<Vec<_>>(),
            TILES_BY_ZOOM_KEY: self.tiles_by_zoom,
        });
        for (key, text) in
            [("description", &description.description), ("attribution", &description.attribution)]
        {
            if !text.is_empty() {
                metadata[key] = json!(text);
            }
        }
        let mut compressor: TileCompressor = TileCompressor::default();
        let metadata = compressor.gzip(metadata.to_string().as_bytes())?.to_vec();
        let (root, leaves) = encode_directories(&self.entries, &mut compressor)?;

        let range_of =
            |start: u64, bytes: &[u8]| -> Range<u64> { start..start + bytes.len() as u64 };
        let data = INITIAL_READ_BYTES as u64..INITIAL_READ_BYTES as u64 + self.data_length;
        let header = Header {
            root: range_of(header::LENGTH as u64, &root),
            metadata: range_of(data.end, &metadata),
            leaves: range_of(data.end + metadata.len() as u64, &leaves),
            data,
            tile_count: self.entries.iter().map(|entry| u64::from(entry.count)).sum(),
            entry_count: self.entries.len() as u64,
            distinct_tile_count: self.distinct_tiles,
            is_clustered: true,
            internal_compression: header::GZIP,
            tile_compression: header::GZIP,
            tile_type: header::VECTOR_TILES,
            zooms: min_zoom..=max_zoom,
            bounds,
        };
        self.out.write_all(&[metadata, leaves].concat())?;
        self.out.seek(SeekFrom::Start(0))?;
        self.out.write_all(&[header.encode(), root].concat())?;
        self.out.flush()?;
        Ok(ArchiveSummary {
            tiles: header.tile_count,
            bytes: header.leaves.end,
            largest_tile_bytes: self.entries.iter().map(|entry| entry.length).max().unwrap_or(0),
            min_zoom,
            max_zoom,
            bounds,
        })
    }
}

/// Returns the compressed root directory, and the leaves if the root cannot hold all `entries`.
fn encode_directories(
    entries: &[DirectoryEntry],
    compressor: &mut TileCompressor,
) -> Result<(Vec<u8>, Vec<u8>)> {
    let mut compress = |entries: &[DirectoryEntry]| {
        anyhow::Ok(compressor.gzip(&directory::encode(entries)?)?.to_vec())
    };
    let mut root = compress(entries)?;
    let mut leaves = Vec::new();
    let mut leaf_entry_count = INITIAL_LEAF_ENTRY_COUNT;
    while header::LENGTH + root.len() > INITIAL_READ_BYTES {
        leaves.clear();
        let mut pointers = Vec::new();
        for chunk in entries.chunks(leaf_entry_count) {
            let leaf = compress(chunk)?;
            let offset = leaves.len() as u64;
            pointers.push(DirectoryEntry {
                first_id: chunk[0].first_id,
                count: 0,
                offset,
                length: leaf.len() as u32,
            });
            leaves.extend(leaf);
        }
        root = compress(&pointers)?;
        leaf_entry_count *= 2;
    }
    Ok((root, leaves))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::archive::Archive;

    #[test]
    fn scattered_tiles_go_into_leaves_and_are_all_found() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut tiles: Vec<_> = (0..100_000)
            .map(|_| Tile { z: 20, x: random.u32(..1 << 20), y: random.u32(..1 << 20) })
            .collect();
        tiles.sort_by_cached_key(|tile| tile.id());
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut writer = ArchiveWriter::new(file.as_file(), None).unwrap();
        for &tile in &tiles {
            writer.add(tile, &CompressedTile::new(tile.to_string().as_bytes())).unwrap();
        }
        writer.finish(&ArchiveDescription::default(), Vec::new(), [0.0, 0.0, 1.0, 1.0]).unwrap();

        let archive = Archive::open(file.reopen().unwrap()).unwrap();
        assert!(archive.header().root.end <= 16_384 && !archive.header().leaves.is_empty());
        assert_eq!(archive.read_entries().unwrap().len(), tiles.len());
        assert_eq!(archive.read_tile(Tile { z: 19, x: 0, y: 0 }).unwrap(), None);
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let reference = pmtiles::AsyncPmTilesReader::new_with_path(file.path()).await.unwrap();
            for &tile in tiles.iter().step_by(997) {
                let found = reference
                    .get_tile(pmtiles::TileCoord::new(tile.z, tile.x, tile.y).unwrap())
                    .await;
                assert_eq!(found.unwrap().unwrap(), tile.to_string());
                assert_eq!(archive.read_tile(tile).unwrap().unwrap(), tile.to_string().as_bytes());
            }
        });
    }
}
