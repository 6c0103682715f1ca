//! Reads and writes PMTiles version 3 archives.

mod compressor;
mod directory;
mod header;
mod patch;
mod reader;
mod writer;

use std::io::Read;

use anyhow::{Result, ensure};
use flate2::bufread::GzDecoder;

pub(crate) use compressor::{CompressedTile, TileCompressor};
pub use directory::DirectoryEntry;
pub use header::Header;
pub use patch::Patch;
pub use reader::Archive;
pub use writer::{ArchiveDescription, ArchiveSummary};
pub(crate) use writer::{ArchiveWriter, VectorLayer};

/// The length of a client's first request, which must contain the header and the root directory.
pub(crate) const INITIAL_READ_BYTES: usize = 16_384;

/// The metadata key of the tile count at each zoom, with which an audit detects a missing tile.
pub(crate) const TILES_BY_ZOOM_KEY: &str = "tochi:tiles_by_zoom";

/// The limit on the decompressed size of a directory, the metadata or a tile.
const MAX_DECOMPRESSED_BYTES: u64 = 2 << 30;

/// Decompresses gzip `bytes`, and fails if the result exceeds 2 GiB.
pub fn gunzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut decompressed = Vec::new();
    GzDecoder::new(bytes).take(MAX_DECOMPRESSED_BYTES + 1).read_to_end(&mut decompressed)?;
    ensure!(
        decompressed.len() as u64 <= MAX_DECOMPRESSED_BYTES,
        "the decompressed size exceeds the limit of 2 GiB"
    );
    Ok(decompressed)
}
