//! Random access to a layer object. Every read is verified against the object's block checksums.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use bytes::Bytes;
use object_store::ObjectStoreExt;
use parking_lot::RwLock;
use positioned_io::{ReadAt, Size};
use quick_cache::sync::Cache;

use super::Objects;
use super::checksums::{BLOCK_BYTES, BlockChecksums};

/// The number of bytes in each read from a bucket. The overhead of one request is about the time that
/// it takes to transfer this many bytes.
const SEGMENT_BYTES: u64 = 64 * BLOCK_BYTES as u64;
const MAX_CACHED_SEGMENTS: usize = 512;

/// Verified segments of bucket objects, by reader ID and offset.
static SEGMENTS: LazyLock<Cache<(u64, u64), Bytes>> =
    LazyLock::new(|| Cache::new(MAX_CACHED_SEGMENTS));

/// Reads byte ranges of one layer object. A local file and a bucket behave alike.
pub struct RangeReader {
    objects: Objects,
    key: String,
    checksums: Arc<BlockChecksums>,
    backend: Backend,
}

enum Backend {
    File { path: PathBuf, file: RwLock<File> },
    Bucket { reader_id: u64 },
}

/// Widens `range` to multiples of `unit_bytes`, but not past the end of the object.
fn align_range(range: &Range<u64>, unit_bytes: u64, object_bytes: u64) -> Range<u64> {
    range.start - range.start % unit_bytes..range.end.next_multiple_of(unit_bytes).min(object_bytes)
}

impl Objects {
    /// Opens the layer object `key` for random access.
    pub fn open_range_reader(&self, key: &str) -> Result<RangeReader> {
        static NEXT_READER_ID: AtomicU64 = AtomicU64::new(0);
        let objects = self.find_backing_store(key)?;
        let (backend, size) = if let Some(directory) = objects.local_directory() {
            let file = objects.open_unverified(key)?;
            let size = file.metadata()?.len();
            (Backend::File { path: directory.join(key), file: file.into() }, size)
        } else {
            let reader_id = NEXT_READER_ID.fetch_add(1, Ordering::Relaxed);
            let size = objects.get_size(key)?.ok_or_else(|| objects.report_missing(key))?;
            (Backend::Bucket { reader_id }, size)
        };
        let checksums = objects.load_checksums(key, size)?;
        Ok(RangeReader { objects: objects.clone(), key: key.into(), checksums, backend })
    }
}

impl RangeReader {
    fn read_file_blocks(&self, file: &File, blocks: &Range<u64>) -> Result<Bytes> {
        let mut bytes = vec![0; (blocks.end - blocks.start) as usize];
        file.read_exact_at(blocks.start, &mut bytes)
            .map_err(|error| self.objects.report_damage(&self.key, error))?;
        self.objects.verify_range(&self.key, &self.checksums, blocks.start, &bytes)?;
        Ok(bytes.into())
    }

    /// Returns verified bytes that include the start of `range`, and their offset.
    fn read_verified(&self, range: &Range<u64>) -> Result<(u64, Bytes)> {
        let Self { objects, key, checksums, backend } = self;
        match backend {
            Backend::File { path, file } => {
                let blocks = align_range(range, BLOCK_BYTES as u64, checksums.object_bytes());
                if let Ok(bytes) = self.read_file_blocks(&file.read(), &blocks) {
                    return Ok((blocks.start, bytes));
                }
                // A repair replaces the file, so an open handle still has the damaged bytes.
                // This bypasses `Objects`, whose blocking calls would panic on a server's async threads.
                let reopened = File::open(path).map_err(|_| objects.report_missing(key))?;
                let bytes = self.read_file_blocks(&reopened, &blocks)?;
                *file.write() = reopened;
                Ok((blocks.start, bytes))
            }
            Backend::Bucket { reader_id } => {
                let first_byte = range.start..range.start + 1;
                let segment = align_range(&first_byte, SEGMENT_BYTES, checksums.object_bytes());
                let bytes = SEGMENTS.get_or_insert_with(&(*reader_id, segment.start), || {
                    self.fetch_segment(segment.clone())
                })?;
                Ok((segment.start, bytes))
            }
        }
    }

    fn fetch_segment(&self, segment: Range<u64>) -> Result<Bytes> {
        let Self { objects, key, checksums, .. } = self;
        let path = key.as_str().into();
        let request = objects.store.get_range(&path, segment.clone());
        let fetched = objects.run_request(key, async { Ok(request.await?) });
        let expected_bytes = segment.end - segment.start;
        let is_complete = fetched.as_ref().is_ok_and(|bytes| bytes.len() as u64 == expected_bytes);
        if !is_complete {
            // If the object is missing or truncated, report that damage instead of the request's error.
            objects.check_size(key, objects.get_size(key)?, Some(checksums.object_bytes()))?;
        }
        let bytes = fetched?;
        objects.verify_range(key, checksums, segment.start, &bytes)?;
        Ok(bytes)
    }
}

impl ReadAt for RangeReader {
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let end = position.saturating_add(buffer.len() as u64).min(self.checksums.object_bytes());
        if position >= end {
            return Ok(0);
        }
        let (offset, bytes) = self
            .read_verified(&(position..end))
            .map_err(|error| io::Error::other(format!("{error:#}")))?;
        (&bytes[..]).read_at(position - offset, buffer)
    }
}

impl Size for RangeReader {
    fn size(&self) -> io::Result<Option<u64>> {
        Ok(Some(self.checksums.object_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{StoreKind, StoreUrl, sha256};

    const OBJECT_BYTES: usize = 300_001;

    fn open_store(directory: &tempfile::TempDir) -> Objects {
        Objects::open_store(StoreUrl::Directory(directory.path().into()), StoreKind::Layers)
            .unwrap()
    }

    fn put_object(objects: &Objects) -> (String, Vec<u8>) {
        let bytes: Vec<_> = (0..OBJECT_BYTES).map(|index| (index % 251) as u8).collect();
        let key = format!("flood/partitions/{}.fgb", sha256(&bytes));
        objects.put(&key, &*bytes).unwrap();
        (key, bytes)
    }

    #[test]
    fn unaligned_ranges_return_the_stored_bytes() {
        let directory = tempfile::tempdir().unwrap();
        let objects = open_store(&directory);
        let (key, bytes) = put_object(&objects);
        let reader = objects.open_range_reader(&key).unwrap();
        for range in [0..1, 4095..4097, 5000..200_000, 299_000..OBJECT_BYTES, 0..OBJECT_BYTES] {
            let mut buffer = vec![0; range.len()];
            reader.read_exact_at(range.start as u64, &mut buffer).unwrap();
            assert_eq!(buffer, bytes[range]);
        }
    }

    #[test]
    fn an_open_reader_detects_damage_and_recovers_after_the_repair() {
        let directory = tempfile::tempdir().unwrap();
        let objects = open_store(&directory);
        let (key, mut bytes) = put_object(&objects);
        let reader = objects.open_range_reader(&key).unwrap();
        bytes[200_000] ^= 1;
        std::fs::write(directory.path().join(&key), &bytes).unwrap();

        let mut buffer = [0; 10];
        reader.read_exact_at(0, &mut buffer).unwrap();
        let error = reader.read_exact_at(199_995, &mut buffer).unwrap_err();
        assert!(error.to_string().contains("tochi layer mend flood"), "{error}");
        assert!(objects.open(&key).is_err());
        assert!(objects.put(&key, &*bytes).is_err(), "bytes with another hash must be rejected");

        put_object(&objects);
        reader.read_exact_at(199_995, &mut buffer).unwrap();
    }

    #[test]
    fn without_stored_checksums_the_whole_object_is_hashed() {
        let directory = tempfile::tempdir().unwrap();
        let (key, mut bytes) = put_object(&open_store(&directory));
        std::fs::remove_dir_all(directory.path().join("_checksums")).unwrap();
        open_store(&directory).open_range_reader(&key).unwrap();
        bytes[200_000] ^= 1;
        std::fs::write(directory.path().join(&key), &bytes).unwrap();
        assert!(open_store(&directory).open_range_reader(&key).is_err());
    }
}
