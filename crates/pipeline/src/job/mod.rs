//! The jobs of the pipeline, and their encoding as rows of the queue.
//!
//! Job bodies are stored as JSON, and some are hashed into keys, so the serde names and the order of
//! the fields must not change. The handlers are in the `jobs` module.
//! The [glossary](crate#terms) defines unit, run, register, mesh, page, edition and release.

mod kind;
mod parse;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tochi_geo::Bounds;
use tochi_model::layer::format_edition_name;
use tochi_model::{Edition, FeedCursor, Instant, ReleaseId, RevisionId, RunId, Source, UnitId};
use tochi_query::layers::BUILDINGS;
use tochi_registry::identity::BuildingChange;
use tochi_sources::{DataSource, DownloadSpec, RecipeCatalog, get_registry_source};
use tochi_store::queue::{self, JobState, Lease, NewJob};
use tochi_store::{Tx, sha256};

pub(crate) use self::kind::{BACKGROUND_PRIORITY, URGENT_DOWNLOAD_PRIORITY};
pub use self::kind::{JobKind, get_batch_size};
pub(crate) use self::parse::FileMetadata;
pub use self::parse::{ParseJob, ParseTarget};

/// The number of download slots that all layers and most sources share. Over all workers, each slot has one
/// download at a time.
const SHARED_DOWNLOAD_SLOT_COUNT: usize = 6;

/// The minimum number of changes in a [`Job::PublishGroup`]. Fewer get a job each, and then share a
/// transaction with those of other consolidations.
const MIN_PUBLISH_GROUP_SIZE: usize = 64;

/// The body of a queued job.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Job {
    /// Downloads files, and enqueues parse jobs if any has changed.
    #[serde(rename = "fetch")]
    Download(DownloadJob),
    /// Enqueues a reverse geocoding request for each building in `bounds` that has no address.
    /// While buildings are still being published, it enqueues itself again with `round` incremented,
    /// which gives the new job a distinct key.
    #[serde(rename = "reverse")]
    ReverseGeocode {
        run: RunId,
        #[serde(rename = "ground")]
        bounds: Vec<Bounds>,
        round: u64,
    },
    /// Links register rows and photos to the published buildings.
    #[serde(rename = "settle")]
    Enrich(EnrichTrigger),
    /// Parses one stored document into registry records or layer partitions.
    #[serde(rename = "gather")]
    Parse(Box<ParseJob>),
    /// Parses several bounding boxes of one extract in a single pass.
    #[serde(rename = "gather_parts")]
    ParseWindows(Vec<ParseJob>),
    /// Validates the open units of a fully parsed run, and admits those that pass.
    Admit { run: RunId },
    /// Recomputes the buildings in the dirty meshes of one consolidation task.
    Consolidate { revision: RevisionId },
    /// Writes the pages of one building up to a recorded time.
    Publish(BuildingChange),
    /// Like a [`Job::Publish`] for each change. If it fails, it is replaced by those jobs.
    PublishGroup(Vec<BuildingChange>),
    /// Builds, audits and activates a release of one layer edition.
    Release(ReleaseJob),
    /// Releases the `buildings` layer after the feed has reached `cursor`.
    #[serde(rename = "map_buildings")]
    ReleaseBuildings { cursor: FeedCursor },
    /// Releases the sales layer again after `run` has changed the towns that locate its rows.
    #[serde(rename = "place_sales")]
    GeocodeSales { run: RunId },
    /// Repairs the damaged objects of all releases of the edition `name`.
    #[serde(rename = "rebuild")]
    Repair { name: String },
    /// Compares the public server's responses for a release with the stored archive.
    AuditServed { release: ReleaseId },
}

/// The arguments of [`Job::Download`].
#[derive(Debug, Serialize, Deserialize)]
pub struct DownloadJob {
    pub run: RunId,
    pub unit: UnitId,
    /// The files of one mesh, which cover it only together. If one has changed, all are parsed.
    #[serde(rename = "wanted")]
    pub specs: Vec<DownloadSpec>,
    /// Whether the first buildings wait for these files, so that they precede all other downloads.
    #[serde(rename = "urgent", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_urgent: bool,
}

/// The event that caused a [`Job::Enrich`]. Its value also makes the job's key unique.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EnrichTrigger {
    /// Pages were published up to `cursor`. A release of the `buildings` layer follows.
    Pages { cursor: FeedCursor },
    /// `run` admitted register rows or photos.
    Rows { run: RunId },
    /// `run` withdrew filings.
    Withdrawal { run: RunId },
}

/// The arguments of [`Job::Release`].
#[derive(Debug, Serialize, Deserialize)]
pub struct ReleaseJob {
    pub recipe_hash: String,
    pub edition: Edition,
    /// The units whose partitions are added to the live release.
    pub units: Vec<UnitId>,
    /// Whether the release waits for `tochi layer promote` instead of going live.
    #[serde(rename = "stage")]
    pub is_staged: bool,
}

/// Returns the name of the queue barrier that the download and parse jobs of `run` belong to. The run
/// is admitted when the barrier has no job left. The name also identifies the barrier's lock.
pub fn format_run_barrier(run: RunId) -> String {
    format!("run {run}")
}

/// Returns whether any job is pending or leased.
pub fn has_unfinished_jobs(tx: &dyn Tx) -> Result<bool> {
    queue::has_active_jobs(tx, 0)
}

/// The jobs that a command waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DrainScope {
    All,
    /// The urgent downloads and all that follows from them. Other downloads stay in the queue.
    Urgent,
}

impl DrainScope {
    /// Returns whether a job in this scope is pending or leased.
    pub(crate) fn has_unfinished_jobs(self, tx: &dyn Tx) -> Result<bool> {
        if self == Self::All {
            return has_unfinished_jobs(tx);
        }
        if queue::has_active_jobs(tx, URGENT_DOWNLOAD_PRIORITY)? {
            return Ok(true);
        }
        // Reverse geocoding waits for every download.
        let deferred_kinds = [JobKind::Download, JobKind::ReverseGeocode].map(JobKind::name);
        Ok(queue::count_jobs(tx)?.iter().any(|count| {
            count.state != JobState::Dead && !deferred_kinds.contains(&count.kind.as_str())
        }))
    }
}

/// Returns whether a job that can change a building page is pending or leased.
pub fn has_unfinished_page_jobs(tx: &dyn Tx) -> Result<bool> {
    queue::has_active_jobs(tx, JobKind::Consolidate.priority())
}

/// Enqueues the publication of `changes`. Call it in the transaction that records them.
pub fn enqueue_publish_jobs(tx: &dyn Tx, changes: &[BuildingChange]) -> Result<()> {
    for group in changes.chunks(kind::PUBLISH_BATCH_SIZE as usize) {
        if group.len() < MIN_PUBLISH_GROUP_SIZE {
            enqueue_single_publish_jobs(tx, group)?;
        } else {
            Job::PublishGroup(group.into()).enqueue(tx, group.len() as u64)?;
        }
    }
    Ok(())
}

/// Enqueues a [`Job::Publish`] for each of `changes`.
pub(crate) fn enqueue_single_publish_jobs(tx: &dyn Tx, changes: &[BuildingChange]) -> Result<()> {
    let recipes = RecipeCatalog::default();
    let rows = changes.iter().map(|&change| Job::Publish(change).to_queue_row(&recipes, 1));
    queue::enqueue_jobs(tx, &rows.collect::<Result<Vec<_>>>()?)
}

impl Job {
    /// Deserializes a stored job body.
    pub fn from_json(body: &str) -> Result<Self> {
        serde_json::from_str(body).context("invalid JSON in the body of a queued job")
    }

    /// Deserializes all jobs of `lease`.
    pub fn from_lease(lease: &Lease) -> Result<Vec<Self>> {
        lease.bodies.iter().map(|body| Self::from_json(body)).collect()
    }

    /// Returns the kind that determines how this job is scheduled.
    pub fn kind(&self) -> JobKind {
        match self {
            Self::Download(_) => JobKind::Download,
            Self::ReverseGeocode { .. } => JobKind::ReverseGeocode,
            Self::Enrich(_) => JobKind::Enrich,
            Self::Parse(_) | Self::ParseWindows(_) => JobKind::Parse,
            Self::Admit { .. } => JobKind::Admit,
            Self::Consolidate { .. } => JobKind::Consolidate,
            Self::Publish(_) | Self::PublishGroup(_) => JobKind::Publish,
            Self::Release(_)
            | Self::ReleaseBuildings { .. }
            | Self::GeocodeSales { .. }
            | Self::Repair { .. } => JobKind::Release,
            Self::AuditServed { .. } => JobKind::Audit,
        }
    }

    /// Enqueues this job, unless an identical one is queued. `weight` is its size, in the unit of
    /// its progress stage. A [`Job::Release`] needs [`Job::enqueue_with_recipes`].
    pub fn enqueue(&self, tx: &dyn Tx, weight: u64) -> Result<()> {
        self.enqueue_with_recipes(tx, &RecipeCatalog::default(), weight)
    }

    /// Enqueues a job that may release a layer of `recipes`.
    pub fn enqueue_with_recipes(
        &self,
        tx: &dyn Tx,
        recipes: &RecipeCatalog,
        weight: u64,
    ) -> Result<()> {
        queue::enqueue_jobs(tx, &[self.to_queue_row(recipes, weight)?])
    }

    /// Returns the documents that this job parses.
    pub fn parse_jobs(&self) -> &[ParseJob] {
        match self {
            Self::Parse(job) => std::slice::from_ref(job),
            Self::ParseWindows(jobs) => jobs,
            _ => &[],
        }
    }

    /// Copies a parse job to another `unit`, with the current recipe or parser version of `source`.
    pub(crate) fn clone_for_unit(&self, unit: UnitId, source: &DataSource) -> Self {
        let reassign = |job: &ParseJob| {
            let mut job = ParseJob { unit, ..job.clone() };
            match &mut job.target {
                ParseTarget::Registry { source, reading_key, .. } => {
                    *reading_key = parse::build_reading_key(*source, &job.location, &job.citation);
                }
                ParseTarget::Layer { recipe_hash, .. } => {
                    if let Some(recipe) = source.recipe() {
                        recipe.hash().clone_into(recipe_hash);
                    }
                }
            }
            job
        };
        match self {
            Self::Parse(job) => Self::Parse(Box::new(reassign(job))),
            _ => Self::ParseWindows(self.parse_jobs().iter().map(reassign).collect()),
        }
    }

    /// Returns the units that fail if this job becomes a dead letter.
    pub fn unit_ids(&self) -> &[UnitId] {
        match self {
            Self::Download(job) => std::slice::from_ref(&job.unit),
            Self::Release(job) => &job.units,
            _ => self.parse_jobs().first().map_or(&[], |job| std::slice::from_ref(&job.unit)),
        }
    }

    /// Returns the run whose admission waits for this job.
    pub fn blocked_run(&self) -> Option<RunId> {
        match self {
            Self::Download(job) => Some(job.run),
            _ => Some(self.parse_jobs().first()?.run),
        }
    }

    fn to_queue_row(&self, recipes: &RecipeCatalog, weight: u64) -> Result<NewJob> {
        let kind = self.kind();
        let body = serde_json::to_string(self)?;
        let key = self.build_deduplication_key(&body);
        let base_priority = match self {
            Self::Download(job) if job.is_urgent => URGENT_DOWNLOAD_PRIORITY,
            _ => kind.priority(),
        };
        Ok(NewJob {
            kind: kind.name(),
            barrier: self.blocked_run().map(format_run_barrier),
            concurrency_key: self.build_concurrency_key(recipes, &key)?,
            key,
            // The weight fills the low bits; see `JobKind::priority`.
            priority: base_priority | weight as i64,
            weight,
            body,
        })
    }

    /// Returns the key under which the queue holds at most one job of this kind.
    fn build_deduplication_key(&self, body: &str) -> String {
        match self {
            Self::Download(_)
            | Self::Parse(_)
            | Self::ParseWindows(_)
            | Self::PublishGroup(_)
            | Self::Release(_)
            | Self::GeocodeSales { .. }
            | Self::Repair { .. } => sha256(body),
            Self::ReverseGeocode { run, round, .. } => format!("{run} {round}"),
            Self::Enrich(_) => body.to_owned(),
            // A unit can be reopened while an earlier admission of its run is still leased.
            Self::Admit { run } => format!("{run} {}", Instant::now().as_micros()),
            Self::Consolidate { revision } => revision.to_string(),
            Self::Publish(change) => format!("{} {}", change.building, change.recorded_at),
            Self::ReleaseBuildings { cursor } => format!("buildings {cursor}"),
            Self::AuditServed { release } => release.to_string(),
        }
    }

    /// Returns the key that this job shares with the jobs that must not run concurrently with it.
    fn build_concurrency_key(
        &self,
        recipes: &RecipeCatalog,
        deduplication_key: &str,
    ) -> Result<Option<String>> {
        let edition_name = match self {
            Self::Download(job) => {
                return Ok(Some(format!("download {}", job.select_slot(deduplication_key))));
            }
            // Each of these reads the state that the previous one has committed.
            Self::Admit { .. } | Self::Enrich(_) => return Ok(Some(self.kind().name().into())),
            Self::Release(job) => {
                format_edition_name(&recipes.get_by_hash(&job.recipe_hash)?.name, &job.edition)
            }
            Self::ReleaseBuildings { .. } => BUILDINGS.into(),
            Self::GeocodeSales { .. } => recipes.get_geocoded_recipe()?.name.clone(),
            Self::Repair { name } => name.clone(),
            Self::ReverseGeocode { .. }
            | Self::Parse(_)
            | Self::ParseWindows(_)
            | Self::Consolidate { .. }
            | Self::Publish(_)
            | Self::PublishGroup(_)
            | Self::AuditServed { .. } => return Ok(None),
        };
        Ok(Some(format!("release {edition_name}")))
    }
}

impl DownloadJob {
    /// Returns the name of the slot that this job occupies. A source that downloads serially has its own, and
    /// other jobs are spread over the shared ones by their key.
    fn select_slot(&self, deduplication_key: &str) -> String {
        match self.specs.first().and_then(|spec| spec.request.source.source()) {
            Some(source) if get_registry_source(source).downloads_serially() => {
                source.name().into()
            }
            _ => {
                let byte_sum: usize = deduplication_key.bytes().map(usize::from).sum();
                (byte_sum % SHARED_DOWNLOAD_SLOT_COUNT).to_string()
            }
        }
    }
}

/// Returns the maximum number of concurrent downloads over all workers.
pub(crate) fn count_download_slots() -> usize {
    let sources = Source::ALL.into_iter().map(get_registry_source);
    SHARED_DOWNLOAD_SLOT_COUNT + sources.filter(|source| source.downloads_serially()).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_bodies_round_trip_unchanged() {
        for body in [
            r#"{"fetch":{"run":1,"unit":2,"wanted":[]}}"#,
            r#"{"reverse":{"run":1,"ground":[],"round":3}}"#,
            r#"{"settle":{"pages":{"cursor":4}}}"#,
            r#"{"gather_parts":[]}"#,
            r#"{"map_buildings":{"cursor":4}}"#,
            r#"{"place_sales":{"run":1}}"#,
            r#"{"rebuild":{"name":"flood"}}"#,
            r#"{"audit_served":{"release":5}}"#,
        ] {
            assert_eq!(serde_json::to_string(&Job::from_json(body).unwrap()).unwrap(), body);
        }
    }

    #[test]
    fn release_jobs_of_one_layer_share_a_concurrency_key() {
        for job in [
            Job::ReleaseBuildings { cursor: FeedCursor(7) },
            Job::Repair { name: BUILDINGS.into() },
        ] {
            let row = job.to_queue_row(&RecipeCatalog::default(), 0).unwrap();
            assert_eq!(row.concurrency_key.as_deref(), Some("release buildings"));
        }
    }
}
