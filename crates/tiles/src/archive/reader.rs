//! Reads tiles from an archive, from any number of threads.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use tochi_formats::RandomAccess;

use super::{DirectoryEntry, Header, VectorLayer, directory, gunzip, header};
use crate::Tile;

/// The limit on the levels of leaf directories below the root. Writers use one level.
const MAX_LEAF_DEPTH: usize = 3;

/// An open PMTiles archive. Leaf directories are cached as they are read.
pub struct Archive {
    file: Box<dyn RandomAccess>,
    header: Header,
    root: Arc<[DirectoryEntry]>,
    /// The cached leaf directories, by their offset in the leaf section.
    leaves: RwLock<FxHashMap<u64, Arc<[DirectoryEntry]>>>,
}

impl Archive {
    /// Reads the header and the root directory, and checks that `file` has all its sections.
    pub fn open(file: impl RandomAccess) -> Result<Self> {
        let mut bytes = [0; header::LENGTH];
        file.read_exact_at(0, &mut bytes)
            .context("the file is too short to be a PMTiles archive")?;
        let header = Header::decode(&bytes)?;
        let size = file.length()?;
        let sections = [&header.root, &header.metadata, &header.leaves, &header.data];
        let expected_size = sections.into_iter().map(|section| section.end).max().unwrap_or(0);
        ensure!(expected_size <= size, "the archive is truncated: {size} of {expected_size} bytes");

        let mut archive =
            Self { file: Box::new(file), header, root: Arc::new([]), leaves: RwLock::default() };
        archive.root = archive.read_directory(archive.header.root.clone())?;
        Ok(archive)
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Reads the JSON metadata.
    pub fn read_metadata(&self) -> Result<serde_json::Value> {
        serde_json::from_slice(&self.read_decompressed(self.header.metadata.clone())?)
            .context("the metadata is not JSON")
    }

    /// Returns the layers that the metadata lists.
    pub(crate) fn read_vector_layers(&self) -> Result<Vec<VectorLayer>> {
        let layers: Option<_> =
            serde_json::from_value(self.read_metadata()?["vector_layers"].clone())
                .context("invalid vector_layers in the metadata")?;
        Ok(layers.unwrap_or_default())
    }

    /// Returns `tile` as it is stored, which is gzipped in the archives that tochi writes.
    pub fn read_tile(&self, tile: Tile) -> Result<Option<Vec<u8>>> {
        let id = tile.id();
        let mut entries = Arc::clone(&self.root);
        for _ in 0..=MAX_LEAF_DEPTH {
            match DirectoryEntry::find(&entries, id) {
                Some(leaf) if leaf.count == 0 => entries = self.read_leaf(leaf)?,
                Some(entry) => {
                    return self.read(resolve_range(&self.header.data, entry)?).map(Some);
                }
                None => return Ok(None),
            }
        }
        bail!("the directories are nested more than {MAX_LEAF_DEPTH} levels deep")
    }

    pub(crate) fn read_decompressed_tile(&self, tile: Tile) -> Result<Option<Vec<u8>>> {
        self.read_tile(tile)?
            .map(|stored| decompress(stored, self.header.tile_compression))
            .transpose()
    }

    /// Reads `offsets` of the tile data section, clamped to the section's end.
    pub(super) fn read_tile_data(&self, offsets: Range<u64>) -> Result<Vec<u8>> {
        let data = &self.header.data;
        self.read(data.start + offsets.start..data.end.min(data.start + offsets.end))
    }

    /// Returns all tile entries, after checking that they are in order and within the archive.
    pub fn read_entries(&self) -> Result<Vec<DirectoryEntry>> {
        let mut entries = Vec::new();
        self.collect_entries(&self.root, 0, &mut entries)?;
        Ok(entries)
    }

    /// Appends the tile entries of `directory` and of its leaves to `entries`. The root has `depth` 0.
    fn collect_entries(
        &self,
        directory: &[DirectoryEntry],
        depth: usize,
        entries: &mut Vec<DirectoryEntry>,
    ) -> Result<()> {
        ensure!(
            depth <= MAX_LEAF_DEPTH,
            "the directories are nested more than {MAX_LEAF_DEPTH} levels deep"
        );
        for &entry in directory {
            if entry.count == 0 {
                self.collect_entries(&self.read_leaf(entry)?, depth + 1, entries)?;
                continue;
            }
            let ends_before_entry = |last: &DirectoryEntry| {
                last.first_id.saturating_add(last.count.into()) <= entry.first_id
            };
            ensure!(
                entries.last().is_none_or(ends_before_entry),
                "the directory's tiles are out of order"
            );
            resolve_range(&self.header.data, entry)?;
            entries.push(entry);
        }
        Ok(())
    }

    fn read_leaf(&self, pointer: DirectoryEntry) -> Result<Arc<[DirectoryEntry]>> {
        if let Some(leaf) = self.leaves.read().get(&pointer.offset) {
            return Ok(Arc::clone(leaf));
        }
        let leaf = self.read_directory(resolve_range(&self.header.leaves, pointer)?)?;
        self.leaves.write().insert(pointer.offset, Arc::clone(&leaf));
        Ok(leaf)
    }

    fn read_directory(&self, range: Range<u64>) -> Result<Arc<[DirectoryEntry]>> {
        let entries = self.read_decompressed(range).and_then(|bytes| directory::decode(&bytes));
        Ok(entries.context("a directory cannot be read")?.into())
    }

    fn read_decompressed(&self, range: Range<u64>) -> Result<Vec<u8>> {
        decompress(self.read(range)?, self.header.internal_compression)
    }

    fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file.read_exact_at(range.start, &mut bytes)?;
        Ok(bytes)
    }
}

fn decompress(bytes: Vec<u8>, method: u8) -> Result<Vec<u8>> {
    match method {
        header::UNCOMPRESSED => Ok(bytes),
        header::GZIP => gunzip(&bytes),
        other => bail!("unsupported compression method {other}, expected gzip or none"),
    }
}

/// Converts the relative range of `entry` to file offsets within `section`.
fn resolve_range(section: &Range<u64>, entry: DirectoryEntry) -> Result<Range<u64>> {
    ensure!(entry.end() <= section.end - section.start, "a directory points outside the archive");
    Ok(section.start + entry.offset..section.start + entry.end())
}
