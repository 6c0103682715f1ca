//! Bounds the memory of the responses that clients have not yet read.

use bytes::Bytes;
use tokio::sync::watch;

use crate::error::Error;

/// A response of up to this size is not counted, since the connection limit bounds their total.
pub const MAX_UNCOUNTED_BYTES: usize = 32 << 10;
/// No bulk job (a long listing) starts while responses hold this many bytes, which leaves the
/// remaining capacity to interactive requests.
const BULK_THRESHOLD_BYTES: usize = 64 << 20;
/// While responses hold this many bytes, a new counted response is replaced with status 503.
const MAX_HELD_BYTES: usize = 192 << 20;

/// The number of bytes that counted responses hold. It is a channel so that bulk jobs can wait on it.
#[derive(Default)]
pub struct ResponseMemory(watch::Sender<usize>);

/// A response's body, which counts until it is written or its connection is closed.
struct CountedBytes {
    bytes: Bytes,
    held_bytes: watch::Sender<usize>,
}

impl AsRef<[u8]> for CountedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for CountedBytes {
    fn drop(&mut self) {
        self.held_bytes.send_modify(|held| *held -= self.bytes.len());
    }
}

impl ResponseMemory {
    /// Returns the same `bytes`, counted until their last clone is dropped.
    pub fn reserve(&self, bytes: Bytes) -> Result<Bytes, Error> {
        if bytes.len() <= MAX_UNCOUNTED_BYTES {
            return Ok(bytes);
        }
        let is_reserved = self.0.send_if_modified(|held| {
            let has_capacity = *held < MAX_HELD_BYTES;
            if has_capacity {
                *held += bytes.len();
            }
            has_capacity
        });
        if !is_reserved {
            return Err(Error::overloaded());
        }
        Ok(Bytes::from_owner(CountedBytes { bytes, held_bytes: self.0.clone() }))
    }

    /// Waits until few enough bytes are held for a bulk job to start.
    pub async fn wait_for_bulk_capacity(&self) {
        // This fails only without a sender, and `self` is one.
        drop(self.0.subscribe().wait_for(|&held| held < BULK_THRESHOLD_BYTES).await);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn held_bytes_block_bulk_jobs_first_and_large_responses_later() {
        let memory = ResponseMemory::default();
        let large = Bytes::from(vec![0; BULK_THRESHOLD_BYTES]);
        let held: Vec<_> = (0..4).filter_map(|_| memory.reserve(large.clone()).ok()).collect();
        assert_eq!(held.len(), MAX_HELD_BYTES / BULK_THRESHOLD_BYTES);
        assert!(memory.reserve(large.slice(..MAX_UNCOUNTED_BYTES)).is_ok());

        let last = held.into_iter().next_back();
        assert!(memory.reserve(large).is_ok());
        assert!(memory.wait_for_bulk_capacity().now_or_never().is_none());
        drop(last);
        assert!(memory.wait_for_bulk_capacity().now_or_never().is_some());
    }
}
