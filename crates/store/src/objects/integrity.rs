//! Verifies objects against the SHA-256 in their keys, and names the command that repairs them.
//!
//! A payload (a source file) or a photo is always hashed whole. A large layer object also has stored
//! [block checksums](super::checksums), which are faster to verify.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use flate2::bufread::MultiGzDecoder;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::checksums::{BLOCK_BYTES, BlockChecksums, ObjectHasher};
use super::{Objects, StoreKind};
use crate::error::TransientError;
use crate::hash::HashingReader;

/// The key prefix of stored block checksums.
pub(super) const CHECKSUMS_PREFIX: &str = "_checksums/";
/// A smaller object is hashed whole in about the time that it takes to fetch its block checksums.
const MIN_BYTES_FOR_STORED_CHECKSUMS: u64 = 256 << 10;
const CHUNK_BYTES: usize = 64 * BLOCK_BYTES;
const CHECKSUM_CACHE_BYTES: u64 = 64 << 20;
const ESTIMATED_CACHED_CHECKSUM_COUNT: usize = 1024;
/// The number of payloads whose last verification time is cached.
const MAX_VERIFIED_PAYLOADS: usize = 1 << 16;
/// A payload is not hashed again within this time, since an ingest opens a ZIP once for each member.
const PAYLOAD_VERIFICATION_TTL: Duration = Duration::from_mins(10);

/// A stored object is missing, or its bytes differ from those that were written.
#[derive(Debug, thiserror::Error)]
#[error("{location} {problem}; {repair}")]
pub struct DamagedObject {
    location: String,
    problem: String,
    repair: String,
}

/// The results of earlier verifications, by key. All clones of an [`Objects`] share them.
pub(super) struct VerificationCache {
    checksums: Cache<String, Arc<BlockChecksums>, ChecksumWeighter>,
    payloads_verified_at: Cache<String, Instant>,
}

#[derive(Clone)]
struct ChecksumWeighter;

impl Weighter<String, Arc<BlockChecksums>> for ChecksumWeighter {
    fn weight(&self, key: &String, checksums: &Arc<BlockChecksums>) -> u64 {
        key.len() as u64 + checksums.memory_bytes()
    }
}

impl Default for VerificationCache {
    fn default() -> Self {
        Self {
            checksums: Cache::with_weighter(
                ESTIMATED_CACHED_CHECKSUM_COUNT,
                CHECKSUM_CACHE_BYTES,
                ChecksumWeighter,
            ),
            payloads_verified_at: Cache::new(MAX_VERIFIED_PAYLOADS),
        }
    }
}

pub(super) fn get_checksums_key(key: &str) -> String {
    format!("{CHECKSUMS_PREFIX}{key}.xxh3")
}

/// Calls `visit` with the offset and the bytes of each chunk, and returns the total length.
fn for_each_chunk(mut file: &File, mut visit: impl FnMut(u64, &[u8])) -> io::Result<u64> {
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
    let mut offset = 0;
    while file.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk)? > 0 {
        visit(offset, &chunk);
        offset += chunk.len() as u64;
        chunk.clear();
    }
    Ok(offset)
}

impl Objects {
    /// Returns the SHA-256 that names the object, or `None` if tochi does not write such keys. For a
    /// payload that is stored gzipped, it is the hash of the decompressed bytes.
    pub fn get_content_hash<'k>(&self, key: &'k str) -> Option<&'k str> {
        let hash = Self::parse_key_hash(key);
        let is_sha256 = hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
        let directory = key.rsplit_once('/').map(|(directory, _)| directory);
        let matches_key_layout = match self.kind {
            // A payload's directory is the first two digits of its hash.
            StoreKind::Payloads => directory == hash.get(..2),
            StoreKind::Photos => key == hash,
            StoreKind::Layers => directory.is_some() && !key.starts_with(CHECKSUMS_PREFIX),
        };
        (is_sha256 && matches_key_layout).then_some(hash)
    }

    /// Opens an object for sequential reading, after verifying all of it. From a bucket, the file is
    /// a temporary copy in scratch space.
    pub fn open(&self, key: &str) -> Result<File> {
        let store = self.find_backing_store(key)?;
        let mut file = store.open_unverified(key)?;
        if store.get_content_hash(key).is_none() || store.is_recently_verified(key) {
            return Ok(file);
        }
        match store.find_checksums(key, file.metadata()?.len())? {
            Some(checksums) => store.verify_blocks(key, &file, &checksums)?,
            None => store.verify_content_hash(key, &file)?,
        }
        file.rewind()?;
        Ok(file)
    }

    /// Like [`Objects::open`], but always computes the SHA-256 and relies on no earlier verification.
    pub fn open_rehashed(&self, key: &str) -> Result<File> {
        let store = self.find_backing_store(key)?;
        let mut file = store.open_unverified(key)?;
        store.verify_content_hash(key, &file)?;
        file.rewind()?;
        Ok(file)
    }

    /// Fails with [`DamagedObject`] unless the object has the SHA-256 in its key.
    pub fn verify(&self, key: &str) -> Result<()> {
        self.open_rehashed(key).map(drop)
    }

    /// Returns whether the object exists and has its SHA-256. Any other failure is an error.
    pub fn is_intact(&self, key: &str) -> Result<bool> {
        match self.verify(key) {
            Ok(()) => Ok(true),
            Err(error) if error.is::<DamagedObject>() => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Fails with [`DamagedObject`] if the object's `size`, which is `None` if it is missing, differs
    /// from `expected_size`.
    pub fn check_size(
        &self,
        key: &str,
        size: Option<u64>,
        expected_size: Option<u64>,
    ) -> Result<(), DamagedObject> {
        match (size, expected_size) {
            (None, _) => Err(self.report_missing(key)),
            (Some(size), Some(expected)) if size != expected => Err(self
                .report_damage(key, format_args!("the object has {size} bytes, not {expected}"))),
            _ => Ok(()),
        }
    }

    /// Stores the block checksums of an intact layer object, unless valid ones are stored already.
    pub fn repair_checksums(&self, key: &str) -> Result<()> {
        let size = self.get_size(key)?.ok_or_else(|| self.report_missing(key))?;
        if size < MIN_BYTES_FOR_STORED_CHECKSUMS || self.read_stored_checksums(key)?.is_some() {
            return Ok(());
        }
        self.store_checksums(key, &*self.load_checksums(key, size)?)
    }

    /// Returns the block checksums of an object of `size` bytes, hashing all of it if none are stored.
    pub(super) fn load_checksums(&self, key: &str, size: u64) -> Result<Arc<BlockChecksums>> {
        let checksums = match self.find_checksums(key, size)? {
            Some(checksums) => checksums,
            None => self.verified.checksums.get_or_insert_with(key, || {
                self.compute_checksums(key, &self.open_unverified(key)?).map(Arc::new)
            })?,
        };
        self.check_size(key, Some(size), Some(checksums.object_bytes()))?;
        Ok(checksums)
    }

    /// Fails unless `bytes`, which start at the block boundary `offset`, match `checksums`.
    pub(super) fn verify_range(
        &self,
        key: &str,
        checksums: &BlockChecksums,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), DamagedObject> {
        let Some(offset) = checksums.find_mismatch(offset, bytes) else { return Ok(()) };
        Err(self.report_damage(
            key,
            format_args!("the block at byte {offset} does not have its checksum"),
        ))
    }

    /// Returns the block checksums of the bytes that are being written to `key`. Fails unless their
    /// SHA-256 is the one in `key`.
    pub(super) fn finish_hashing(key: &str, hasher: ObjectHasher) -> Result<BlockChecksums> {
        let (sha256, checksums) = hasher.finish();
        ensure!(
            sha256 == Self::parse_key_hash(key),
            TransientError::new(format!(
                "the bytes to store have the SHA-256 {sha256}, which differs from the hash in the key"
            ))
        );
        Ok(checksums)
    }

    pub(super) fn store_checksums(&self, key: &str, checksums: &BlockChecksums) -> Result<()> {
        if checksums.object_bytes() < MIN_BYTES_FOR_STORED_CHECKSUMS {
            return Ok(());
        }
        self.put(&get_checksums_key(key), &*checksums.encode(key))
    }

    pub(super) fn mark_verified(&self, key: &str) {
        if self.kind == StoreKind::Payloads {
            self.verified.payloads_verified_at.insert(key.into(), Instant::now());
        }
    }

    pub(crate) fn report_missing(&self, key: &str) -> DamagedObject {
        self.describe_problem(key, "is missing".into())
    }

    pub(super) fn report_damage(&self, key: &str, cause: impl Display) -> DamagedObject {
        self.describe_problem(key, format!("is damaged: {cause}"))
    }

    fn describe_problem(&self, key: &str, problem: String) -> DamagedObject {
        let repair = match self.kind {
            StoreKind::Payloads => {
                "to repair it, run `tochi ingest` on the original file, or `tochi gather` on its area"
                    .into()
            }
            StoreKind::Photos => "to repair it, run `tochi layer mend buildings`".into(),
            StoreKind::Layers => {
                let layer = key.split('/').next().unwrap_or_default();
                format!("to repair it, run `tochi layer mend {layer}`")
            }
        };
        DamagedObject { location: self.get_object_url(key), problem, repair }
    }

    fn is_recently_verified(&self, key: &str) -> bool {
        let verified_at = self.verified.payloads_verified_at.get(key);
        verified_at.is_some_and(|instant| instant.elapsed() < PAYLOAD_VERIFICATION_TTL)
    }

    /// Returns the cached or stored block checksums of an object of `size` bytes.
    fn find_checksums(&self, key: &str, size: u64) -> Result<Option<Arc<BlockChecksums>>> {
        let cached = self.verified.checksums.get(key);
        if cached.is_some()
            || self.kind != StoreKind::Layers
            || size < MIN_BYTES_FOR_STORED_CHECKSUMS
        {
            return Ok(cached);
        }
        let Some(stored) = self.read_stored_checksums(key)? else { return Ok(None) };
        let stored = Arc::new(stored);
        self.verified.checksums.insert(key.into(), Arc::clone(&stored));
        Ok(Some(stored))
    }

    fn read_stored_checksums(&self, key: &str) -> Result<Option<BlockChecksums>> {
        let encoded = self.read_if_exists(&get_checksums_key(key))?;
        Ok(encoded.and_then(|encoded| BlockChecksums::decode(key, &encoded)))
    }

    fn compute_checksums(&self, key: &str, file: &File) -> Result<BlockChecksums> {
        let mut hasher = ObjectHasher::default();
        for_each_chunk(file, |_, chunk| hasher.update(chunk))
            .map_err(|error| self.report_damage(key, error))?;
        let (sha256, checksums) = hasher.finish();
        self.compare_hash(key, &sha256)?;
        Ok(checksums)
    }

    fn verify_blocks(&self, key: &str, file: &File, checksums: &BlockChecksums) -> Result<()> {
        let mut result = Ok(());
        let size = for_each_chunk(file, |offset, chunk| {
            if result.is_ok() {
                result = self.verify_range(key, checksums, offset, chunk);
            }
        });
        let size = size.map_err(|error| self.report_damage(key, error))?;
        self.check_size(key, Some(size), Some(checksums.object_bytes()))?;
        Ok(result?)
    }

    fn verify_content_hash(&self, key: &str, file: &File) -> Result<()> {
        if self.get_content_hash(key).is_none() {
            return Ok(());
        }
        let is_gzipped = self.kind == StoreKind::Payloads && key.strip_suffix(".gz").is_some();
        let sha256 = if is_gzipped {
            HashingReader::new(MultiGzDecoder::new(BufReader::with_capacity(CHUNK_BYTES, file)))
                .finish()
        } else {
            HashingReader::new(file).finish()
        };
        let sha256 = sha256.map_err(|error| self.report_damage(key, error))?;
        self.compare_hash(key, &sha256)?;
        self.mark_verified(key);
        Ok(())
    }

    fn compare_hash(&self, key: &str, sha256: &str) -> Result<(), DamagedObject> {
        if sha256 == Self::parse_key_hash(key) {
            return Ok(());
        }
        Err(self.report_damage(key, "the object does not have its checksum"))
    }
}
