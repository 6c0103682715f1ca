//! Update checks, which detect a publisher's changes from metadata alone.
//!
//! `tochi gather` saves a [`SourceWatch`] for each request. A check repeats it, and reports each change
//! as a [`SourceUpdate`] for an operator to approve or reject.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tochi_geo::{AreaList, Municipality};
use tochi_model::{Diagnostic, Instant, Source, sha256};

use crate::area::{Area, AreaExtents, AreaPart};
use crate::http::{CachedDownload, Client, DownloadBatch, DownloadSpec, FetchResponse};

const MICROS_PER_DAY: i64 = 86_400_000_000;
const MAX_LISTED_NAMES: usize = 3;

/// What a gather requested from a registry source, stored as JSON so that it can be checked later.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceWatch {
    /// A file or a query at a stable URL.
    Files(DownloadBatch),
    /// The PLATEAU dataset of an area. `seen` is the hash of CKAN's metadata at the last check that
    /// found nothing new.
    Plateau { area: Area, seen: Option<String> },
    /// The filings of one source on EDINET.
    Filings(Source),
    /// A watch of any source with its own `check_updates`. `subject` is unique within the source, and
    /// `state` is whatever the next check needs.
    Custom { source: Source, subject: String, state: serde_json::Value },
}

impl SourceWatch {
    /// Returns the stored key: the topic, whose watches are checked together, and the subject, which
    /// is unique within the topic.
    pub fn get_topic_and_subject(&self) -> Result<(&str, String)> {
        Ok(match self {
            Self::Files(batch) => {
                // A fallback is not a part of the key, since watches that were stored without one must match.
                let specs: Vec<_> = batch
                    .specs
                    .iter()
                    .map(|spec| DownloadSpec { fallback: None, ..spec.clone() })
                    .collect();
                (
                    batch.specs.first().map_or("", |first| first.request.source.name()),
                    sha256(serde_json::to_string(&specs)?),
                )
            }
            // Each municipality in a mesh has its own dataset.
            Self::Plateau {
                area: area @ Area { municipality, part: AreaPart::Mesh(_) }, ..
            } => (Source::Plateau.name(), format!("{municipality} {area}")),
            Self::Plateau { area, .. } => (Source::Plateau.name(), area.to_string()),
            Self::Filings(source) => (source.name(), String::new()),
            Self::Custom { source, subject, .. } => (source.name(), subject.clone()),
        })
    }
}

/// A change at a publisher, with what approving it would do.
#[derive(Default)]
pub struct SourceUpdate {
    /// The hash of `parts`, which identifies the update. It changes if any offered file does.
    pub key: String,
    /// One key for each file version, so that a rejection is remembered file by file.
    pub parts: Vec<String>,
    /// Whether this reports a problem, with nothing to approve.
    pub is_alert: bool,
    pub summary: String,
    /// The download size, if it is known for every file.
    pub bytes: Option<u64>,
    pub batches: Vec<DownloadBatch>,
    /// The only areas that the batches may change, if that is known.
    pub scope: Option<AreaList>,
    /// The unit names of filings to withdraw.
    pub withdrawn_filings: Vec<String>,
    /// The watches to save on approval.
    pub watches: Vec<SourceWatch>,
}

impl SourceUpdate {
    /// Creates an update with nothing to download.
    pub fn new(parts: Vec<String>, summary: String) -> Self {
        Self { key: sha256(parts.join("\n")), parts, summary, bytes: Some(0), ..Self::default() }
    }

    /// Creates the alert for a check of `topic` that failed, which must not pass as "no change".
    pub fn alert(topic: &str, error: &anyhow::Error) -> Self {
        let summary = format!("{topic} cannot be checked: {error:#}");
        Self { is_alert: true, ..Self::new(Vec::new(), summary) }
    }
}

/// The stored state that update checks read and write. Each call is one transaction.
pub trait UpdateState {
    /// Returns the cached download with the key [`DownloadSpec::cache_key`].
    fn find_download(&self, cache_key: &str) -> Result<Option<CachedDownload>>;

    /// Returns whether an operator has rejected an update that contains `part`.
    fn is_rejected(&self, part: &str) -> Result<bool>;

    /// Returns an update, named `subject`, with each of `batches` that has a new file: one whose listed
    /// version is neither in the download cache nor rejected.
    fn find_new_files(
        &self,
        subject: &str,
        batches: Vec<DownloadBatch>,
    ) -> Result<Option<SourceUpdate>>;

    /// Returns those of `names` that are admitted units of `source`.
    fn list_admitted_units(&self, source: Source, names: &[String]) -> Result<Vec<String>>;

    /// Returns each of `areas` with its bounding boxes.
    fn load_extents(&self, areas: Vec<Area>) -> Result<AreaExtents>;

    /// Records that `watches` are up to date as of now.
    fn save_watches(&self, watches: &[SourceWatch]) -> Result<()>;
}

/// The state of one watched file.
enum FileStatus {
    Unchanged,
    /// A required file no longer exists.
    Gone,
    /// The validators differ from those of the cached download.
    Changed {
        version: String,
        bytes: Option<u64>,
    },
    /// The file cannot be revalidated, and is older than the refresh interval.
    Stale {
        version: String,
        bytes: Option<u64>,
    },
}

/// Checks each [`SourceWatch::Files`] by a conditional HEAD request, or by its age if it is a query or
/// has no validators. Returns an alert for each file that is gone, and one update for all changes.
pub(crate) fn check_files(
    source: Source,
    refresh_days: i64,
    client: &Client<'_>,
    state: &dyn UpdateState,
    watches: Vec<(SourceWatch, Instant)>,
) -> Result<Vec<SourceUpdate>> {
    let mut updates = Vec::new();
    let mut parts = Vec::new();
    let mut batches = Vec::new();
    let mut changed_names = Vec::new();
    let mut stale_names = Vec::new();
    let mut total_bytes = Some(0);
    for (watch, saved_at) in watches {
        let SourceWatch::Files(batch) = watch else { continue };
        let Some(spec) = batch.specs.first() else { continue };
        let cache_key = spec.cache_key(client.settings)?;
        let cached = state.find_download(&cache_key)?;
        let (names, version, bytes) =
            match get_file_status(client, spec, cached, saved_at, refresh_days)? {
                FileStatus::Unchanged => continue,
                FileStatus::Gone => {
                    let summary =
                        format!("{}: the publisher no longer has {}", source.name(), batch.name);
                    let update = SourceUpdate::new(vec![format!("{cache_key} gone")], summary);
                    updates.push(SourceUpdate { is_alert: true, ..update });
                    continue;
                }
                FileStatus::Changed { version, bytes } => (&mut changed_names, version, bytes),
                FileStatus::Stale { version, bytes } => (&mut stale_names, version, bytes),
            };
        let part = format!("{cache_key} {version}");
        if state.is_rejected(&part)? {
            continue;
        }
        parts.push(part);
        names.push(batch.name.clone());
        total_bytes = total_bytes.zip(bytes).map(|(total, bytes)| total + bytes);
        batches.push(batch);
    }
    if parts.is_empty() {
        return Ok(updates);
    }
    let mut clauses = Vec::new();
    if !changed_names.is_empty() {
        clauses.push(format!("new or changed files: {}", format_names(&changed_names)));
    }
    if !stale_names.is_empty() {
        let names = format_names(&stale_names);
        clauses.push(format!("last fetched over {refresh_days} days ago: {names}"));
    }
    parts.sort();
    updates.push(SourceUpdate {
        bytes: total_bytes,
        scope: list_prefectures(&batches),
        watches: batches.iter().cloned().map(SourceWatch::Files).collect(),
        batches,
        ..SourceUpdate::new(parts, format!("{}: {}", source.name(), clauses.join("; ")))
    });
    Ok(updates)
}

fn get_file_status(
    client: &Client<'_>,
    spec: &DownloadSpec,
    cached: Option<CachedDownload>,
    saved_at: Instant,
    refresh_days: i64,
) -> Result<FileStatus> {
    let is_query = spec.bounds.is_some();
    if is_query || cached.as_ref().is_some_and(|cached| cached.validators.is_empty()) {
        let age_days = count_days_since(saved_at);
        if age_days < refresh_days {
            return Ok(FileStatus::Unchanged);
        }
        // The version includes the number of elapsed intervals, so a rejection expires with the next one.
        let version = format!("{saved_at} {}", age_days / refresh_days);
        return Ok(FileStatus::Stale { version, bytes: cached.map(|cached| cached.payload.bytes) });
    }
    let cached_validators = cached.map(|cached| cached.validators);
    Ok(match client.probe(&spec.request, cached_validators.as_ref())? {
        FetchResponse::Body { validators, whole_bytes, .. }
            if Some(&validators) != cached_validators.as_ref() =>
        {
            FileStatus::Changed { version: validators.format_stored_key(), bytes: whole_bytes }
        }
        FetchResponse::NotFound if !spec.is_optional => FileStatus::Gone,
        _ => FileStatus::Unchanged,
    })
}

/// Returns the number of whole days between `start` and now.
pub(crate) fn count_days_since(start: Instant) -> i64 {
    (Instant::now().as_micros() - start.as_micros()) / MICROS_PER_DAY
}

/// Returns the prefectures of all files in `batches`, or `None` if there is no file or one has no
/// municipality.
pub fn list_prefectures(batches: &[DownloadBatch]) -> Option<AreaList> {
    let specs = batches.iter().flat_map(|batch| &batch.specs);
    let prefectures: BTreeSet<_> =
        specs.map(|spec| spec.municipality.map(Municipality::prefecture)).collect::<Option<_>>()?;
    (!prefectures.is_empty()).then(|| AreaList(prefectures.into_iter().collect()))
}

/// Formats the number of `names` with the first few as examples, as in `2 (a, b)`.
pub fn format_names(names: &[impl AsRef<str>]) -> String {
    let examples = names.iter().take(MAX_LISTED_NAMES).map(|name| name.as_ref().into()).collect();
    Diagnostic { count: names.len() as u64, examples }.to_string()
}
