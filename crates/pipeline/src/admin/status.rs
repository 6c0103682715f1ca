//! Summarizes the contents of a store, and the work that is pending or has failed.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use tochi_layers::db::releases;
use tochi_model::{FeedCursor, Source};
use tochi_query::buildings::feed;
use tochi_query::buildings::missing_sources::{MissingSource, list_missing_sources};
use tochi_query::coverage::{self, MunicipalityCounts};
use tochi_query::layers;
use tochi_registry::observations::outdated;
use tochi_sources::get_reader_version;
use tochi_store::queue::{self, JobState};
use tochi_store::{Store, Tx};

use crate::db::diffs;
use crate::db::holds::{self, Hold};
use crate::db::notices::{self, Notice};
use crate::report::{JobReport, ReleaseState, ReleaseSummary, list_dead_letters, list_jobs};

const MAX_LISTED_DEAD_LETTERS: i64 = 20;

/// The result of `tochi status`.
#[derive(Serialize)]
pub struct Status {
    #[serde(rename = "buildings")]
    pub building_count: u64,
    pub areas: Vec<MunicipalityCounts>,
    /// The live and the staged releases.
    pub layers: Vec<ReleaseSummary>,
    /// The cursor of the last entry of the change feed.
    pub cursor: FeedCursor,
    pub jobs: JobCounts,
    pub missing_sources: Vec<MissingSource>,
    /// The first [`MAX_LISTED_DEAD_LETTERS`] dead letters.
    pub dead_letters: Vec<JobReport>,
    pub holds: Vec<Hold>,
    /// The unresolved notices, alerts included.
    #[serde(rename = "findings")]
    pub notices: Vec<Notice>,
    pub outdated_sources: Vec<OutdatedSource>,
}

/// A source with stored files that `tochi reparse` would parse again.
#[derive(Serialize)]
pub struct OutdatedSource {
    pub source: Source,
    #[serde(rename = "files")]
    pub file_count: usize,
}

/// The number of jobs in each state.
#[derive(Default, Serialize)]
pub struct JobCounts {
    pub pending: u64,
    pub leased: u64,
    pub dead: u64,
}

/// The dead letters, holds (failed validation checks) and refusals of a store: either all of them, or
/// those since an earlier snapshot.
#[derive(Serialize)]
pub struct QueueFailures {
    pub dead_letters: Vec<JobReport>,
    pub holds: Vec<Hold>,
    /// Each change that an area restriction forbade, the oldest first.
    pub refusals: Vec<String>,
}

impl QueueFailures {
    /// Loads all failures that `store` has now.
    pub fn load(store: &Store) -> Result<Self> {
        store.db.read(|tx| {
            Ok(Self {
                dead_letters: list_dead_letters(tx)?,
                holds: holds::list_holds(tx)?,
                refusals: diffs::list_refusals(tx)?,
            })
        })
    }

    /// Loads the failures that `store` has now and that are not in `earlier`.
    pub fn load_since(store: &Store, earlier: &Self) -> Result<Self> {
        let mut failures = Self::load(store)?;
        failures.dead_letters.retain(|job| earlier.dead_letters.iter().all(|old| old.id != job.id));
        failures.holds.retain(|hold| earlier.holds.iter().all(|old| old.id != hold.id));
        // Refusals are never deleted, so the earlier ones are a prefix.
        failures.refusals.drain(..earlier.refusals.len());
        Ok(failures)
    }

    /// Returns whether there is no failure of any kind.
    pub fn is_empty(&self) -> bool {
        self.dead_letters.is_empty() && self.holds.is_empty() && self.refusals.is_empty()
    }
}

/// Reads the status from the database, without opening an object store.
pub fn get_status(tx: &dyn Tx) -> Result<Status> {
    let areas = coverage::list_municipality_counts(tx)?;
    Ok(Status {
        building_count: areas.iter().map(|area| area.buildings).sum(),
        areas,
        layers: list_current_releases(tx)?,
        cursor: feed::get_last_cursor(tx)?,
        jobs: count_jobs(tx)?,
        missing_sources: list_missing_sources(tx, None)?,
        dead_letters: list_jobs(tx, &[JobState::Dead], MAX_LISTED_DEAD_LETTERS)?,
        holds: holds::list_holds(tx)?,
        notices: notices::list_unresolved_notices(tx)?,
        outdated_sources: list_outdated_sources(tx)?,
    })
}

fn list_outdated_sources(tx: &dyn Tx) -> Result<Vec<OutdatedSource>> {
    let mut file_counts = BTreeMap::<_, usize>::new();
    for unit in outdated::list_outdated_units(tx, get_reader_version)? {
        *file_counts.entry(unit.source).or_default() += unit.file_count;
    }
    let entries = file_counts.into_iter();
    Ok(entries.map(|(source, file_count)| OutdatedSource { source, file_count }).collect())
}

fn list_current_releases(tx: &dyn Tx) -> Result<Vec<ReleaseSummary>> {
    let mut summaries = Vec::new();
    for id in layers::list_live_releases(tx)? {
        let release = releases::get_release(tx, id)?;
        summaries.push(ReleaseSummary::from_stored(&release, ReleaseState::Live));
    }
    for staged in releases::list_staged_releases(tx)? {
        summaries.push(ReleaseSummary::from_staged(&staged.manifest));
    }
    Ok(summaries)
}

fn count_jobs(tx: &dyn Tx) -> Result<JobCounts> {
    let mut counts = JobCounts::default();
    for group in queue::count_jobs(tx)? {
        match group.state {
            JobState::Pending => counts.pending += group.job_count,
            JobState::Leased => counts.leased += group.job_count,
            JobState::Dead => counts.dead += group.job_count,
        }
    }
    Ok(counts)
}
