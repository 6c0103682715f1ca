//! Describes the jobs in the queue.

use anyhow::Result;
use serde::Serialize;
use tochi_model::layer::format_edition_name;
use tochi_model::{Instant, JobId, SourceName, UnitId};
use tochi_query::{layers, site};
use tochi_registry::db::tasks;
use tochi_registry::db::units::{self, Unit};
use tochi_store::Tx;
use tochi_store::queue::{self, JobRow, JobState};

use crate::job::{Job, JobKind};

/// A job as `tochi job list` shows it.
#[derive(Debug, Serialize)]
pub struct JobReport {
    #[serde(rename = "job")]
    pub id: JobId,
    pub kind: JobKind,
    pub state: JobState,
    /// The source or layer of the unit (group of input files) that the job processes, if it has one.
    pub source: Option<SourceName>,
    /// The file, consolidation area, building or layer that the job processes.
    pub subject: String,
    #[serde(rename = "failures")]
    pub failure_count: i64,
    /// When a pending job is due, a lease expires, or a dead letter failed.
    pub time: Option<Instant>,
    /// The error of the last failure.
    pub cause: Option<String>,
    #[serde(skip)]
    pub(super) unit_id: Option<UnitId>,
}

impl JobReport {
    fn from_row(tx: &dyn Tx, row: JobRow) -> Result<Self> {
        let job = Job::from_json(&row.body)?;
        let unit = units::get_units(tx, job.unit_ids())?.pop();
        let time = if row.due_at > 0 { Some(Instant::from_micros(row.due_at)?) } else { None };
        Ok(Self {
            id: row.id,
            kind: job.kind(),
            state: row.state,
            subject: describe_subject(tx, job, unit.as_ref())?,
            unit_id: unit.as_ref().map(|unit| unit.id),
            source: unit.map(|unit| unit.source),
            failure_count: row.failure_count,
            time,
            cause: row.cause,
        })
    }
}

/// Returns at most `limit` jobs, grouped by state in the order of `states`.
pub fn list_jobs(tx: &dyn Tx, states: &[JobState], limit: i64) -> Result<Vec<JobReport>> {
    let mut reports = Vec::new();
    for &state in states {
        for row in queue::list_jobs(tx, state, limit - reports.len() as i64)? {
            reports.push(JobReport::from_row(tx, row)?);
        }
    }
    Ok(reports)
}

/// Returns all jobs that have failed permanently.
pub fn list_dead_letters(tx: &dyn Tx) -> Result<Vec<JobReport>> {
    list_jobs(tx, &[JobState::Dead], i64::MAX)
}

/// Describes what `job` processes. `unit` is the last of its units, if it has any.
fn describe_subject(tx: &dyn Tx, job: Job, unit: Option<&Unit>) -> Result<String> {
    Ok(match job {
        Job::Parse(job) => match unit {
            Some(unit) if !job.location.starts_with(&unit.name) => {
                format!("{} of {}", job.location, unit.name)
            }
            _ => job.location,
        },
        Job::Consolidate { revision } => tasks::find_work_tile(tx, revision)?.unwrap_or_default(),
        Job::Publish(change) => site::load_id_key(tx)?.encode(change.building).to_string(),
        Job::PublishGroup(changes) => format!("{} buildings", changes.len()),
        Job::Release(job) => {
            format_edition_name(unit.map_or("", |unit| unit.source.name()), &job.edition)
        }
        Job::Download(_) | Job::ParseWindows(_) => unit.map_or_default(|unit| unit.name.clone()),
        Job::Admit { run } => format!("run {run}"),
        Job::Repair { name } => name,
        Job::AuditServed { release } => layers::load_manifest(tx, release)?.name(),
        Job::ReverseGeocode { .. } => "the buildings without an address".into(),
        Job::Enrich(_) => "rows and photos".into(),
        Job::GeocodeSales { .. } => "the sales' positions".into(),
        Job::ReleaseBuildings { .. } => layers::BUILDINGS.into(),
    })
}
