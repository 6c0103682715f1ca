//! The table `unit_jobs`: a copy of each parse job of a unit (a group of input files) that is not yet
//! validated or is quarantined. `tochi hold recheck` enqueues these jobs again.

use anyhow::Result;
use tochi_model::UnitId;
use tochi_store::{Json, Param, Tx, params, to_raw_ids};

use crate::job::Job;

/// Stores a copy of the parse job `job` under its unit.
pub fn insert_unit_job(tx: &dyn Tx, job: &Job) -> Result<()> {
    let body = serde_json::to_string(job)?;
    tx.insert("unit_jobs (unit, job)", "", job.unit_ids().iter().map(|&unit| params![unit, &body]))
}

/// Returns the parse jobs of `unit`. There are none if all of its files were unchanged.
pub fn list_parse_jobs(tx: &dyn Tx, unit: UnitId) -> Result<Vec<Job>> {
    let sql = "SELECT job FROM unit_jobs WHERE unit = ?1";
    let jobs = tx.query_values::<Json<Job>>(sql, &params![unit])?;
    Ok(jobs.into_iter().map(|job| job.0).collect())
}

/// Returns the parse jobs of all units.
pub fn list_all_parse_jobs(tx: &dyn Tx) -> Result<Vec<Job>> {
    let jobs = tx.query_values::<Json<Job>>("SELECT job FROM unit_jobs", &[])?;
    Ok(jobs.into_iter().map(|job| job.0).collect())
}

/// Deletes the stored jobs of `units`.
pub fn delete_unit_jobs(tx: &dyn Tx, units: &[UnitId]) -> Result<()> {
    tx.execute("DELETE FROM unit_jobs WHERE unit = ANY(?1)", &[Param::Ints(&to_raw_ids(units))])?;
    Ok(())
}
