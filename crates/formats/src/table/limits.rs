//! Size limits for the tables that are read into memory.

use std::io::Read;

use anyhow::{Result, ensure};

use crate::FileEntry;

/// The limit on the file size, which is far above that of any known table.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// The limit on the cells in one file, including padding. Unit tests use a lower one to save memory.
const MAX_CELLS: usize = if cfg!(test) { 20_000 } else { 20_000_000 };
/// The text length that counts as one more cell, since a merged cell can be repeated millions of times.
pub(super) const BYTES_PER_CELL: usize = 16;

/// Fails if `entry` is too large to read into memory.
pub(super) fn check_file_size(entry: &FileEntry) -> Result<()> {
    let size = entry.size();
    ensure!(
        size <= MAX_FILE_BYTES,
        entry.error(format!(
            "the file has {size} bytes, over the limit of 64 MiB for a table or page"
        ))
    );
    Ok(())
}

/// Fails if `cell_count` exceeds [`MAX_CELLS`].
pub(super) fn check_cell_count(cell_count: usize) -> Result<()> {
    ensure!(cell_count <= MAX_CELLS, "the file has over {MAX_CELLS} cells");
    Ok(())
}

/// Reads all of `entry`, after checking its size.
pub(super) fn read_bytes(entry: &FileEntry) -> Result<Vec<u8>> {
    check_file_size(entry)?;
    let mut bytes = Vec::new();
    entry.open()?.read_to_end(&mut bytes).map_err(|error| entry.error(error))?;
    Ok(bytes)
}
