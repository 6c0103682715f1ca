//! Downloads a file into the payload store (the raw input files), unless an earlier download is still
//! valid.
//!
//! A dry run cannot write to the real store. It leaves each download in a scratch directory, with a
//! JSON record that is named after the cache key, and the next real run moves it into the store.
//!
//! An unfinished download stays in another scratch directory, from which the next job resumes it.

use std::io::BufReader;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result};
use tochi_formats::FileEntry;
use tochi_model::{Instant, Payload};
use tochi_sources::{
    CachedDownload, Client, DownloadSpec, FetchResponse, PartialFile, Validators,
    get_registry_source,
};
use tochi_store::{Durability, Objects, ScratchDirectory, sha256};

use crate::context::{Baseline, Context};
use crate::db::downloads;
use crate::payloads;

/// How long a real run reuses a dry run's download that has no HTTP validator.
const MAX_UNVALIDATED_AGE: Duration = Duration::from_hours(24);

/// Returns the directory in which dry runs leave their downloads.
pub fn get_scratch_directory(data_directory: &Path) -> Result<ScratchDirectory> {
    ScratchDirectory::new(data_directory, "downloads")
}

fn get_partial_directory(context: &Context<'_>) -> Result<ScratchDirectory> {
    let store = match context.baseline {
        Baseline::Target => context.store,
        Baseline::ReadOnly(store) => store,
    };
    ScratchDirectory::new(store.data_directory(), "partial")
}

/// Deletes the unfinished downloads that are old or cannot be resumed, and their directory if it is then
/// empty.
pub fn remove_stale_partial_files(context: &Context<'_>) -> Result<()> {
    let directory = get_partial_directory(context)?;
    if directory.exists()
        && let Ok(path) = directory.ensure_directory()
    {
        PartialFile::remove_stale_files(path);
        directory.remove_if_empty();
    }
    Ok(())
}

/// Removes the scratch directory once a real run has emptied it. A dry run still needs it.
pub fn remove_empty_scratch_directory(context: &Context<'_>) -> Result<()> {
    if let Baseline::Target = context.baseline {
        get_scratch_directory(context.store.data_directory())?.remove_if_empty();
    }
    Ok(())
}

/// Returns the stored payload for `spec`, or `None` if the publisher has no such file.
pub fn download_payload(
    context: &Context<'_>,
    client: &Client<'_>,
    spec: &DownloadSpec,
) -> Result<Option<Payload>> {
    // The lock comes before the cache, so that a second job for one file waits and then finds it there.
    let partial = open_partial_file(context, spec)?;
    let payload = fetch_unless_cached(context, client, spec, partial.as_ref())?;
    if let Some(partial) = partial {
        partial.discard();
    }
    Ok(payload)
}

/// Returns `None` if the file is not available, as on a file system without locks. The download then
/// uses an anonymous temporary file.
fn open_partial_file(context: &Context<'_>, spec: &DownloadSpec) -> Result<Option<PartialFile>> {
    let directory = get_partial_directory(context)?;
    let open = || PartialFile::open(directory.ensure_directory()?, spec, &context.fetch_settings);
    // Another job can remove the empty directory between the two steps.
    Ok(open().or_else(|_| open()).unwrap_or_default())
}

fn fetch_unless_cached(
    context: &Context<'_>,
    client: &Client<'_>,
    spec: &DownloadSpec,
    partial: Option<&PartialFile>,
) -> Result<Option<Payload>> {
    let entry = CacheEntry::open(context, spec)?;
    let mut previous = None;
    if let Some(PreviousDownload { mut download, is_fresh }) = entry.find_previous()?
        && context.store.payloads.is_intact(&download.payload.object)?
    {
        // Several specs can share one response, and differ in the name that they give it.
        if spec.member.is_none() {
            download.payload.name.clone_from(&spec.request.name);
        }
        if contains_item(context, spec, &download.payload)? {
            if spec.is_immutable || is_fresh {
                return Ok(Some(download.payload));
            }
            previous = Some(download);
        }
    }
    if let Some(payload) = fetch_from_batch(context, client, spec)? {
        let download = CachedDownload { validators: Validators::default(), payload };
        entry.save_to_database(&download)?;
        return Ok(Some(download.payload));
    }
    if spec.member.is_some() {
        return entry
            .store(&client.get_zip_member(spec, partial)?, Validators::default())
            .map(Some);
    }
    let name = &spec.request.name;
    let cached = previous.as_ref().map(|previous| &previous.validators);
    match client.get_resumable(&spec.request, cached, partial)? {
        FetchResponse::NotFound => Ok(None),
        FetchResponse::NotModified => {
            let previous = previous.with_context(|| {
                format!("{name} is reported as not modified, but is not stored")
            })?;
            Ok(Some(previous.payload))
        }
        FetchResponse::Body { file, validators, .. } => {
            let file = FileEntry::from_file(name, file.metadata()?.len(), file, false)?;
            entry.store(&file, validators).map(Some)
        }
    }
}

/// Returns the response to the batch request of `spec`, if there is one and it contains the item.
fn fetch_from_batch(
    context: &Context<'_>,
    client: &Client<'_>,
    spec: &DownloadSpec,
) -> Result<Option<Payload>> {
    let Some(request) = spec.batch_request.clone() else { return Ok(None) };
    let batch = DownloadSpec { is_immutable: spec.is_immutable, ..request.into() };
    // A batch of one item has the key of `spec`, whose partial file the caller has locked.
    let Some(mut payload) = fetch_unless_cached(context, client, &batch, None)? else {
        return Ok(None);
    };
    payload.name.clone_from(&spec.request.name);
    Ok(contains_item(context, spec, &payload)?.then_some(payload))
}

/// Returns whether `payload` has the item of `spec`. Only a service that takes batches omits any.
fn contains_item(context: &Context<'_>, spec: &DownloadSpec, payload: &Payload) -> Result<bool> {
    let Some(source) = spec.batch_request.as_ref().and_then(|batch| batch.source.source()) else {
        return Ok(true);
    };
    let response = payloads::open_payload(&context.store.payloads, payload)?;
    Ok(get_registry_source(source).contains_item(&response))
}

/// The cache's state for one download.
struct CacheEntry<'a> {
    context: &'a Context<'a>,
    cache_key: String,
    /// The objects in the scratch directory, if it exists.
    scratch: Option<Objects>,
    /// The key of this entry's JSON record in `scratch`.
    record_key: String,
}

struct PreviousDownload {
    download: CachedDownload,
    /// Whether it can be reused without a request.
    is_fresh: bool,
}

impl<'a> CacheEntry<'a> {
    fn open(context: &'a Context<'a>, spec: &DownloadSpec) -> Result<Self> {
        let cache_key = spec.cache_key(&context.fetch_settings)?;
        let directory = get_scratch_directory(context.store.data_directory())?;
        let scratch = if directory.exists() { Some(directory.open_payload_store()?) } else { None };
        let record_key = format!("{}.json", sha256(&cache_key));
        Ok(Self { context, cache_key, scratch, record_key })
    }

    /// Returns the download that a dry run has left, or else the one that the real store has recorded.
    fn find_previous(&self) -> Result<Option<PreviousDownload>> {
        if let Some(scratch) = &self.scratch
            && scratch.contains(&self.record_key)?
        {
            return self.import_from_scratch(scratch).map(Some);
        }
        let download =
            self.context.baseline_db().read(|tx| downloads::find_download(tx, &self.cache_key))?;
        Ok(download.map(|download| PreviousDownload { download, is_fresh: false }))
    }

    /// Registers a dry run's download in the target store. A real run also moves its payload there.
    fn import_from_scratch(&self, scratch: &Objects) -> Result<PreviousDownload> {
        let (download, downloaded_at): (CachedDownload, Instant) =
            serde_json::from_reader(BufReader::new(scratch.open(&self.record_key)?))?;
        if let Baseline::ReadOnly(_) = self.context.baseline {
            self.save_to_database(&download)?;
            return Ok(PreviousDownload { download, is_fresh: false });
        }
        let object = &download.payload.object;
        // The object is already gone if another URL had the same content.
        if let Ok(file) = scratch.open(object) {
            self.context.store.payloads.put(object, file)?;
            drop(scratch.delete(object));
        }
        self.save_to_database(&download)?;
        scratch.delete(&self.record_key)?;
        let age_micros = Instant::now().as_micros() - downloaded_at.as_micros();
        let is_fresh =
            download.validators.is_empty() && age_micros < MAX_UNVALIDATED_AGE.as_micros() as i64;
        Ok(PreviousDownload { download, is_fresh })
    }

    /// Stores a newly downloaded `file`: in the scratch directory in a dry run, else in the store.
    fn store(&self, file: &FileEntry, validators: Validators) -> Result<Payload> {
        let scratch = match self.context.baseline {
            Baseline::Target => None,
            Baseline::ReadOnly(_) => self.scratch.as_ref(),
        };
        let payload =
            payloads::store_payload(scratch.unwrap_or(&self.context.store.payloads), file)?;
        let download = CachedDownload { validators, payload };
        if let Some(scratch) = scratch {
            let record = serde_json::to_vec(&(&download, Instant::now()))?;
            scratch.put(&self.record_key, record.as_slice())?;
        }
        self.save_to_database(&download)?;
        Ok(download.payload)
    }

    fn save_to_database(&self, download: &CachedDownload) -> Result<()> {
        self.context.store.db.write_with_durability(Durability::Deferred, |tx| {
            downloads::save_download(tx, &self.cache_key, download)
        })
    }
}
