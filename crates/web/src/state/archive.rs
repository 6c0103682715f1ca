//! Reads the PMTiles archive of a layer's release. A missing or damaged archive fails only that layer,
//! and is reopened periodically until it can be read.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use axum::http::StatusCode;
use bytes::Bytes;
use parking_lot::RwLock;
use positioned_io::{ReadAt, Size};
use serde_json::Value;
use tochi_store::{Objects, RangeReader, Store};
use tochi_tiles::Tile;
use tochi_tiles::archive::Archive;

use crate::error::Error;

/// A failed attempt to open an archive is followed by a pause of this many times its duration.
const RETRY_BACKOFF_FACTOR: u32 = 10;

/// What to read from an archive.
#[derive(Clone)]
pub enum ArchivePart {
    /// One tile, gzipped as it is stored. The result is empty if the archive has no such tile.
    Tile(Tile),
    /// A byte range of the archive file.
    Bytes(Range<u64>),
}

/// An archive in the layer store, which is either open or failed.
pub struct StoredArchive {
    /// The layer's name with its edition, for messages.
    layer_name: String,
    key: String,
    byte_count: u64,
    state: RwLock<ArchiveState>,
}

enum ArchiveState {
    Open(Arc<OpenArchive>),
    Failed {
        /// The read that failed, or `None` if opening failed. A retry succeeds only if this read does.
        part: Option<ArchivePart>,
        retry_at: Instant,
    },
}

/// A readable archive, with its JSON metadata.
pub struct OpenArchive {
    file: SharedFile,
    archive: Archive,
    pub metadata: Value,
}

/// Lets the PMTiles reader and range requests share one verified reader.
#[derive(Clone)]
struct SharedFile(Arc<RangeReader>);

impl ReadAt for SharedFile {
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(position, buffer)
    }
}

impl Size for SharedFile {
    fn size(&self) -> io::Result<Option<u64>> {
        self.0.size()
    }
}

impl OpenArchive {
    fn open(objects: &Objects, key: &str, expected_size: u64) -> Result<Self> {
        let file = SharedFile(Arc::new(objects.open_range_reader(key)?));
        let size = file.size()?.unwrap_or_default();
        ensure!(size == expected_size, "{key} has {size} bytes instead of {expected_size}");
        let archive = Archive::open(file.clone())?;
        Ok(Self { metadata: archive.read_metadata()?, file, archive })
    }

    fn read(&self, part: &ArchivePart) -> Result<Bytes> {
        match part {
            ArchivePart::Tile(tile) => {
                Ok(self.archive.read_tile(*tile)?.unwrap_or_default().into())
            }
            ArchivePart::Bytes(range) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                self.file.read_exact_at(range.start, &mut bytes)?;
                Ok(bytes.into())
            }
        }
    }
}

impl StoredArchive {
    /// Opens the object `key`, which must have `byte_count` bytes. This fails only during an outage of
    /// the database or a bucket. After any other error, it returns the archive in its failed state.
    pub fn open(store: &Store, layer_name: &str, key: &str, byte_count: u64) -> Result<Self> {
        let started = Instant::now();
        let state = match OpenArchive::open(&store.layers, key, byte_count) {
            Ok(archive) => ArchiveState::Open(archive.into()),
            Err(error) if store.was_down_since(started) => return Err(error),
            Err(error) => {
                log_failure(layer_name, &error);
                ArchiveState::Failed { part: None, retry_at: compute_retry_time(started) }
            }
        };
        Ok(Self { layer_name: layer_name.into(), key: key.into(), byte_count, state: state.into() })
    }

    pub fn is_failed(&self) -> bool {
        matches!(*self.state.read(), ArchiveState::Failed { .. })
    }

    /// Returns the open archive, or fails with status 503.
    pub fn get_open_archive(&self) -> Result<Arc<OpenArchive>, Error> {
        match &*self.state.read() {
            ArchiveState::Open(archive) => Ok(Arc::clone(archive)),
            ArchiveState::Failed { .. } => Err(self.make_error()),
        }
    }

    /// Reads `part`, blocking the thread. A failure outside an outage marks the archive as failed.
    pub fn read(&self, store: &Store, part: ArchivePart) -> Result<Bytes, Error> {
        let started = Instant::now();
        let error = match self.get_open_archive()?.read(&part) {
            Ok(bytes) => return Ok(bytes),
            Err(error) => error,
        };
        if store.was_down_since(started) {
            return Err(error.into());
        }
        log_failure(&self.layer_name, &error);
        *self.state.write() = ArchiveState::Failed { part: Some(part), retry_at: Instant::now() };
        Err(self.make_error())
    }

    /// Reopens a failed archive if a retry is due. Polling is necessary, since a repair restores the
    /// object under the same key without creating a new release.
    pub fn retry_if_failed(&self, objects: &Objects) {
        let started = Instant::now();
        let part = match &*self.state.read() {
            ArchiveState::Failed { part, retry_at } if *retry_at <= started => part.clone(),
            _ => return,
        };
        let state = match OpenArchive::open(objects, &self.key, self.byte_count) {
            Ok(archive) if part.as_ref().is_none_or(|part| archive.read(part).is_ok()) => {
                tracing::info!(layer = self.layer_name, "the layer's archive can be read again");
                ArchiveState::Open(archive.into())
            }
            _ => ArchiveState::Failed { part, retry_at: compute_retry_time(started) },
        };
        *self.state.write() = state;
    }

    /// Returns the error for a request to a failed archive.
    pub fn make_error(&self) -> Error {
        let name = &self.layer_name;
        Error::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format!(
                "The archive of the layer {name} is missing or damaged; `tochi layer mend {name}` repairs it."
            ),
        )
    }
}

fn compute_retry_time(attempt_started: Instant) -> Instant {
    Instant::now() + attempt_started.elapsed() * RETRY_BACKOFF_FACTOR
}

fn log_failure(layer_name: &str, error: &anyhow::Error) {
    tracing::error!(
        layer = layer_name,
        cause = format!("{error:#}"),
        "the layer's archive cannot be read; `tochi layer mend {layer_name}` repairs it"
    );
}
