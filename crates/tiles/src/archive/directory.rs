//! Encodes, decodes and searches PMTiles directories, which map tile IDs to byte ranges. An archive
//! has one root directory, and leaf directories if the root cannot hold all entries.

use anyhow::{Context, Result, ensure};
use integer_encoding::{VarIntReader, VarIntWriter};

/// A run of `count` consecutive tiles with the same content, or a leaf directory if `count` is 0.
/// `offset` is relative to the section that holds the tiles or the leaves.
#[derive(Debug, Clone, Copy, Default)]
pub struct DirectoryEntry {
    pub first_id: u64,
    pub count: u32,
    pub offset: u64,
    pub length: u32,
}

impl DirectoryEntry {
    /// Returns the offset after the entry's last byte.
    pub(crate) fn end(self) -> u64 {
        self.offset.saturating_add(u64::from(self.length))
    }

    /// Returns the entry that contains tile `id`, or the leaf directory that may contain it.
    pub(crate) fn find(entries: &[Self], id: u64) -> Option<Self> {
        let entry = *entries[..entries.partition_point(|entry| entry.first_id <= id)].last()?;
        (entry.count == 0 || id - entry.first_id < u64::from(entry.count)).then_some(entry)
    }
}

/// Encodes `entries` as four columns of varints: ID deltas, run lengths, byte lengths and offsets.
/// An offset of 0 means that the entry directly follows the previous one.
pub(super) fn encode(entries: &[DirectoryEntry]) -> Result<Vec<u8>> {
    let with_previous =
        || entries.iter().zip(std::iter::once(None).chain(entries.iter().map(Some)));
    let ids = with_previous()
        .map(|(entry, previous)| entry.first_id - previous.map_or(0, |previous| previous.first_id));
    let counts = entries.iter().map(|entry| u64::from(entry.count));
    let lengths = entries.iter().map(|entry| u64::from(entry.length));
    let offsets = with_previous().map(|(entry, previous)| {
        if previous.is_some_and(|previous| previous.end() == entry.offset) {
            0
        } else {
            entry.offset + 1
        }
    });
    let mut bytes = Vec::new();
    for number in
        [entries.len() as u64].into_iter().chain(ids).chain(counts).chain(lengths).chain(offsets)
    {
        bytes.write_varint(number)?;
    }
    Ok(bytes)
}

/// The inverse of [`encode`].
pub(super) fn decode(mut bytes: &[u8]) -> Result<Vec<DirectoryEntry>> {
    let count: usize = bytes.read_varint()?;
    // Each entry is four varints of at least one byte.
    ensure!(
        count <= bytes.len() / 4,
        "a directory declares {count} entries, but has only {} bytes",
        bytes.len()
    );
    let mut entries = vec![DirectoryEntry::default(); count];
    let mut id = 0u64;
    for entry in &mut entries {
        id = id.checked_add(bytes.read_varint()?).context("a tile ID overflows")?;
        entry.first_id = id;
    }
    for entry in &mut entries {
        entry.count = bytes.read_varint()?;
    }
    for entry in &mut entries {
        entry.length = bytes.read_varint()?;
    }
    let mut previous_end = 0;
    for entry in &mut entries {
        entry.offset = bytes.read_varint::<u64>()?.checked_sub(1).unwrap_or(previous_end);
        previous_end = entry.end();
    }
    Ok(entries)
}
