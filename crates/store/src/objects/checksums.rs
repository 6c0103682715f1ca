//! Per-block checksums, which let a reader verify a part of an object without hashing all of it.
//!
//! They are derived data: if the stored copy is missing or damaged, they are computed again from the
//! object, whose SHA-256 is the authority.

use sha2::{Digest, Sha256};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub const BLOCK_BYTES: usize = 4096;

/// The size of an object, and the low 32 bits of the XXH3 hash of each of its blocks.
#[derive(Debug, Default, PartialEq)]
pub struct BlockChecksums {
    object_bytes: u64,
    blocks: Vec<u32>,
}

/// Computes the SHA-256 and the block checksums of an object in one pass.
#[derive(Default)]
pub struct ObjectHasher {
    sha256: Sha256,
    checksums: BlockChecksums,
}

fn compute_block_checksums(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.chunks(BLOCK_BYTES).map(|block| xxh3_64(block) as u32)
}

/// Returns the checksum that follows `body` in the encoding. It is seeded with the object's `key`, so
/// that block checksums which were written for another object are rejected.
fn compute_trailer(key: &str, body: &[u8]) -> [u8; 8] {
    xxh3_64_with_seed(body, xxh3_64(key.as_bytes())).to_le_bytes()
}

impl ObjectHasher {
    /// Hashes the next part of the object. Every `chunk` but the last must be a whole number of blocks.
    pub fn update(&mut self, chunk: &[u8]) {
        self.sha256.update(chunk);
        self.checksums.object_bytes += chunk.len() as u64;
        self.checksums.blocks.extend(compute_block_checksums(chunk));
    }

    /// Returns the SHA-256 in hexadecimal, and the block checksums.
    pub fn finish(self) -> (String, BlockChecksums) {
        (hex::encode(self.sha256.finalize()), self.checksums)
    }
}

impl BlockChecksums {
    pub fn object_bytes(&self) -> u64 {
        self.object_bytes
    }

    pub fn memory_bytes(&self) -> u64 {
        (size_of::<Self>() + size_of_val(&*self.blocks)) as u64
    }

    /// Returns the offset of the first block of `bytes` that differs from the object's. `offset` is
    /// the position of `bytes` in the object, and must be at the start of a block.
    pub fn find_mismatch(&self, offset: u64, bytes: &[u8]) -> Option<u64> {
        let first_index = offset as usize / BLOCK_BYTES;
        (first_index..)
            .zip(compute_block_checksums(bytes))
            .find(|(index, checksum)| self.blocks.get(*index) != Some(checksum))
            .map(|(index, _)| (index * BLOCK_BYTES) as u64)
    }

    /// Encodes the object's length, each block's checksum and a trailer, all little-endian.
    pub fn encode(&self, key: &str) -> Vec<u8> {
        let mut encoded = self.object_bytes.to_le_bytes().to_vec();
        encoded.extend(self.blocks.iter().flat_map(|checksum| checksum.to_le_bytes()));
        encoded.extend(compute_trailer(key, &encoded));
        encoded
    }

    /// Returns `None` unless `encoded` is intact and was written for `key`.
    pub fn decode(key: &str, encoded: &[u8]) -> Option<Self> {
        let (body, trailer) = encoded.split_last_chunk()?;
        if *trailer != compute_trailer(key, body) {
            return None;
        }
        let (object_bytes, blocks) = body.split_first_chunk()?;
        Some(Self {
            object_bytes: u64::from_le_bytes(*object_bytes),
            blocks: blocks.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_object() -> (Vec<u8>, BlockChecksums) {
        let bytes: Vec<_> = (0..3 * BLOCK_BYTES + 100).map(|index| (index % 251) as u8).collect();
        let mut hasher = ObjectHasher::default();
        bytes.chunks(2 * BLOCK_BYTES).for_each(|chunk| hasher.update(chunk));
        let (sha256, checksums) = hasher.finish();
        assert_eq!(sha256, crate::sha256(&bytes));
        (bytes, checksums)
    }

    #[test]
    fn a_changed_or_missing_byte_is_located_by_block() {
        let (mut bytes, checksums) = create_object();
        let block_bytes = BLOCK_BYTES as u64;
        assert_eq!(checksums.find_mismatch(0, &bytes), None);
        assert_eq!(checksums.find_mismatch(block_bytes, &bytes[BLOCK_BYTES..]), None);
        assert_eq!(checksums.find_mismatch(0, &bytes[..bytes.len() - 1]), Some(3 * block_bytes));
        bytes[2 * BLOCK_BYTES + 7] ^= 1;
        assert_eq!(checksums.find_mismatch(0, &bytes), Some(2 * block_bytes));
    }

    #[test]
    fn checksums_decode_only_if_intact_and_under_their_own_key() {
        let (_, checksums) = create_object();
        let encoded = checksums.encode("a");
        assert_eq!(BlockChecksums::decode("b", &encoded), None);
        for index in 0..encoded.len() {
            let mut damaged = encoded.clone();
            damaged[index] ^= 1;
            assert_eq!(BlockChecksums::decode("a", &damaged), None);
            assert_eq!(BlockChecksums::decode("a", &encoded[..index]), None);
        }
        assert_eq!(BlockChecksums::decode("a", &encoded), Some(checksums));
    }
}
