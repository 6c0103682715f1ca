//! Object stores, which hold immutable files by key in a directory or an S3 bucket. An object is
//! written atomically, and verified when it is read.

mod bucket;
mod checksums;
mod integrity;
mod kind;
mod range_reader;
mod store_url;

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::prefix::PrefixStore;
use object_store::{GetResult, GetResultPayload, ObjectStore, ObjectStoreExt};
use tokio::io::AsyncWriteExt;
use tokio::runtime::{Builder, Runtime};

use self::checksums::ObjectHasher;
pub use self::integrity::DamagedObject;
use self::integrity::{CHECKSUMS_PREFIX, VerificationCache, get_checksums_key};
pub use self::kind::StoreKind;
pub use self::range_reader::RangeReader;
pub use self::store_url::StoreUrl;
use crate::error::TransientError;
use crate::hash::HashingReader;
use crate::outage::OutageTracker;

/// The key of the object that pairs a store with its database.
pub(crate) const MARKER_KEY: &str = "registry";
const UPLOAD_PART_BYTES: usize = 8 << 20;
const MAX_CONCURRENT_UPLOAD_PARTS: usize = 2;
/// The key and the contents of the object that tests whether a bucket works.
const PROBE_KEY: &str = "probe";
const MAX_CONCURRENT_REQUESTS: usize = 32;

/// A blocking handle to one object store. Clones share its client and its caches.
#[derive(Clone)]
pub struct Objects {
    store: Arc<dyn ObjectStore>,
    pub(crate) url: StoreUrl,
    pub(crate) outages: OutageTracker,
    kind: StoreKind,
    /// The results of earlier verifications.
    verified: Arc<VerificationCache>,
    /// The store from which missing objects are read. It is never written.
    fallback: Option<Box<Self>>,
}

/// Runs `work` on a runtime that all object stores share, since `object_store` is asynchronous.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let runtime =
        RUNTIME.get_or_init(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());
    runtime.as_ref()?.block_on(work)
}

impl Objects {
    /// Opens the store at `url`, and creates its directory if that is missing.
    pub(crate) fn open_store(url: StoreUrl, kind: StoreKind) -> Result<Self> {
        let open = || -> Result<Arc<dyn ObjectStore>> {
            Ok(match &url {
                StoreUrl::Directory(directory) => {
                    std::fs::create_dir_all(directory)?;
                    // The database refers to objects, so they are synced before it commits.
                    Arc::new(LocalFileSystem::new_with_prefix(directory)?.with_fsync(true))
                }
                StoreUrl::Bucket { name, prefix } => Arc::new(PrefixStore::new(
                    block_on(bucket::build_client(name))?,
                    prefix.as_str(),
                )),
            })
        };
        let store = open().with_context(|| format!("{url} cannot be opened"))?;
        Ok(Self::new(store, url, kind))
    }

    /// Returns an empty in-memory store, which substitutes for a store that is not opened.
    pub(crate) fn create_empty(url: StoreUrl, kind: StoreKind) -> Self {
        Self::new(Arc::new(InMemory::new()), url, kind)
    }

    fn new(store: Arc<dyn ObjectStore>, url: StoreUrl, kind: StoreKind) -> Self {
        let outages = OutageTracker::default();
        Self { store, url, outages, kind, verified: Arc::default(), fallback: None }
    }

    /// Returns this store as an overlay, which reads the objects that it lacks from `fallback`.
    pub(crate) fn with_fallback(self, fallback: Self) -> Self {
        Self { fallback: Some(fallback.into()), ..self }
    }

    /// Returns whether an object has `key`.
    pub fn contains(&self, key: &str) -> Result<bool> {
        Ok(self.get_size(key)?.is_some())
    }

    /// Returns the size of an object in bytes, or `None` if it is missing.
    pub fn get_size(&self, key: &str) -> Result<Option<u64>> {
        self.find_backing_store(key)?.get_size_without_fallback(key)
    }

    /// Returns the first store in the chain of overlays that has `key`, or else the last.
    fn find_backing_store(&self, key: &str) -> Result<&Self> {
        match &self.fallback {
            Some(fallback) if self.get_size_without_fallback(key)?.is_none() => {
                fallback.find_backing_store(key)
            }
            _ => Ok(self),
        }
    }

    /// Like `get_size`, but ignores the fallback store.
    fn get_size_without_fallback(&self, key: &str) -> Result<Option<u64>> {
        self.run_request(key, self.fetch_size(key))
    }

    async fn fetch_size(&self, key: &str) -> Result<Option<u64>> {
        match self.store.head(&key.into()).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            result => Ok(Some(result?.size)),
        }
    }

    /// Returns the size of each of `keys` in order, or `None` for a missing object. A layer release
    /// has thousands of objects, so the requests run concurrently.
    pub fn get_sizes<'k>(
        &self,
        keys: impl IntoIterator<Item = &'k str>,
    ) -> Result<Vec<Option<u64>>> {
        let requests = stream::iter(keys).map(|key| self.fetch_size(key));
        self.run_request("", requests.buffered(MAX_CONCURRENT_REQUESTS).try_collect())
    }

    /// Returns the key and the size of each object, without the fallback store's and without
    /// internal objects such as checksums.
    pub fn list_objects(&self) -> Result<Vec<(String, u64)>> {
        let listing = self.store.list(None).map_ok(|object| (object.location.into(), object.size));
        let mut objects: Vec<(String, u64)> =
            self.run_request("", async { Ok(listing.try_collect().await?) })?;
        // A subdirectory that has a marker file is another store, whose objects are excluded.
        let nested_prefixes: Vec<_> = objects
            .iter()
            .filter_map(|(key, _)| key.strip_suffix(MARKER_KEY))
            .filter(|prefix| prefix.ends_with('/'))
            .map(String::from)
            .collect();
        objects.retain(|(key, _)| {
            ![MARKER_KEY, PROBE_KEY].contains(&key.as_str())
                && !key.starts_with(CHECKSUMS_PREFIX)
                && !nested_prefixes.iter().any(|prefix| key.starts_with(prefix))
        });
        Ok(objects)
    }

    /// Fails if the bucket does not exist. A request for a single key cannot tell that from an
    /// empty bucket.
    pub(crate) fn check_bucket_exists(&self) -> Result<()> {
        if self.local_directory().is_some() {
            return Ok(());
        }
        self.run_request("", async {
            Ok(self.store.list(Some(&PROBE_KEY.into())).try_next().await.map(drop)?)
        })
    }

    /// Writes and reads a small object, which records an outage if the store is unreachable.
    pub(crate) fn probe_write_and_read(&self) -> Result<()> {
        self.put(PROBE_KEY, PROBE_KEY.as_bytes()).and_then(|()| self.open(PROBE_KEY)).map(drop)
    }

    /// Deletes an object and its block checksums.
    pub fn delete(&self, key: &str) -> Result<()> {
        let checksums_key = get_checksums_key(key);
        if self.has_block_checksums(key)
            && self.get_size_without_fallback(&checksums_key)?.is_some()
        {
            self.delete(&checksums_key)?;
        }
        self.run_request(key, async { Ok(self.store.delete(&key.into()).await?) })
    }

    /// Returns whether `key` is a layer object. Only those are read by range and so need block
    /// checksums.
    fn has_block_checksums(&self, key: &str) -> bool {
        self.kind == StoreKind::Layers && self.get_content_hash(key).is_some()
    }

    /// Returns the file name in `key` without its extensions, which is the object's SHA-256.
    pub fn parse_key_hash(key: &str) -> &str {
        key.rsplit('/').next().and_then(|name| name.split('.').next()).unwrap_or_default()
    }

    /// Returns the store's directory, or `None` for a bucket.
    pub fn local_directory(&self) -> Option<&Path> {
        match &self.url {
            StoreUrl::Directory(directory) => Some(directory),
            StoreUrl::Bucket { .. } => None,
        }
    }

    /// Creates or replaces an object. A layer object must have the SHA-256 in its key.
    pub fn put(&self, key: &str, mut bytes: impl Read) -> Result<()> {
        let mut hasher = self.has_block_checksums(key).then(ObjectHasher::default);
        let checksums = self.run_request(key, async {
            let mut writer =
                BufWriter::with_capacity(Arc::clone(&self.store), key.into(), UPLOAD_PART_BYTES)
                    .with_max_concurrency(MAX_CONCURRENT_UPLOAD_PARTS);
            let checksums = loop {
                let mut part = Vec::with_capacity(UPLOAD_PART_BYTES);
                match bytes.by_ref().take(UPLOAD_PART_BYTES as u64).read_to_end(&mut part) {
                    Ok(0) => {
                        break hasher.map(|hasher| Self::finish_hashing(key, hasher)).transpose();
                    }
                    Ok(_) => {
                        if let Some(hasher) = &mut hasher {
                            hasher.update(&part);
                        }
                    }
                    Err(error) => break Err(error.into()),
                }
                writer.put(part.into()).await?;
            };
            // The object becomes visible only if all of it was read and its hash matches.
            match checksums {
                Ok(_) => writer.shutdown().await?,
                Err(_) => writer.abort().await?,
            }
            checksums
        })?;
        self.mark_verified(key);
        checksums.map_or(Ok(()), |checksums| self.store_checksums(key, &checksums))
    }

    /// Returns whether the stored bytes, which for a payload may be gzipped, have this SHA-256.
    pub fn has_stored_bytes(&self, key: &str, sha256: &str) -> Result<bool> {
        let store = self.find_backing_store(key)?;
        let Some(file) = store.open_if_exists(key)? else { return Ok(false) };
        let is_equal = HashingReader::new(file).finish().is_ok_and(|stored| stored == sha256);
        if is_equal {
            store.mark_verified(key);
        }
        Ok(is_equal)
    }

    fn open_unverified(&self, key: &str) -> Result<File> {
        Ok(self.open_if_exists(key)?.ok_or_else(|| self.report_missing(key))?)
    }

    /// Opens a local object, or downloads a bucket's into a temporary file.
    fn open_if_exists(&self, key: &str) -> Result<Option<File>> {
        self.run_request(key, async {
            let Some(response) = self.get_if_exists(key).await? else { return Ok(None) };
            match response.payload {
                GetResultPayload::File(file, _) => Ok(Some(file)),
                GetResultPayload::Stream(mut parts) => {
                    let mut copy =
                        tempfile::tempfile().context("cannot write to the scratch directory")?;
                    while let Some(part) = parts.try_next().await? {
                        copy.write_all(&part).context("cannot write to the scratch directory")?;
                    }
                    copy.rewind()?;
                    Ok(Some(copy))
                }
            }
        })
    }

    /// Reads a small object that is not named by its hash.
    pub(crate) fn read_if_exists(&self, key: &str) -> Result<Option<Bytes>> {
        self.run_request(key, async {
            let Some(response) = self.get_if_exists(key).await? else { return Ok(None) };
            Ok(Some(response.bytes().await?))
        })
    }

    async fn get_if_exists(&self, key: &str) -> Result<Option<GetResult>> {
        match self.store.get(&key.into()).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            response => Ok(Some(response?)),
        }
    }

    fn get_object_url(&self, key: &str) -> String {
        format!("{}/{key}", self.url)
    }

    /// Blocks on `work`, and adds the URL of the object `key` to any error. `key` is empty for a
    /// request that concerns several objects.
    fn run_request<T>(&self, key: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        block_on(work).map_err(|error| self.add_error_context(key, error))
    }

    /// Adds the object's URL to `error`. For a bucket, it also shortens the message and records an
    /// outage.
    fn add_error_context(&self, key: &str, error: anyhow::Error) -> anyhow::Error {
        // Finishing an upload wraps the library's error in an `io::Error`.
        let inner_error = error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref);
        let store_error: Option<&object_store::Error> = match inner_error {
            Some(inner_error) => inner_error.downcast_ref(),
            None => error.downcast_ref(),
        };
        let (Some(bucket_error), None) = (store_error, self.local_directory()) else {
            return error.context(self.get_object_url(key));
        };
        // `Generic` means no response or a server error. Each client error has its own variant.
        if matches!(bucket_error, object_store::Error::Generic { .. }) {
            self.outages.record_outage();
        }
        anyhow!(TransientError::new(bucket::describe_error(bucket_error)))
            .context(self.get_object_url(key))
    }
}
