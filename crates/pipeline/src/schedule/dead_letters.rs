//! Dead letters, which are jobs that have failed permanently: their effect on the run, and how they
//! are retried, discarded or superseded.
//! A dead letter fails its units, which are the groups of input files that it processes.
//! A unit is *admitted* once it has passed validation. A run's admission waits for its download and
//! parse jobs, which share a barrier in the queue.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use tochi_model::{Edition, JobId, SourceName, UnitId};
use tochi_registry::db::units::{self, Unit, UnitState};
use tochi_registry::publication::missing_sources;
use tochi_sources::RecipeCatalog;
use tochi_store::queue::{self, JobState};
use tochi_store::{LockName, Tx};

use super::follow_up;
use crate::job::{Job, JobKind, ReleaseJob, format_run_barrier};

struct DeadLetter {
    id: JobId,
    job: Job,
}

/// Fails the units of `job` and unblocks the stage that waits for it. Call it in the transaction
/// that makes the job a dead letter.
pub(crate) fn finish_dead_job(tx: &dyn Tx, job: &Job, cause: &str) -> Result<()> {
    units::fail_units(tx, job.unit_ids(), cause)?;
    if let Some(run) = job.blocked_run() {
        follow_up::enqueue_admission_if_complete(tx, run)?;
    }
    if matches!(job.kind(), JobKind::Consolidate | JobKind::Publish) {
        follow_up::enqueue_tile_build_if_idle(tx)?;
    }
    Ok(())
}

fn list_dead_letters(tx: &dyn Tx) -> Result<Vec<DeadLetter>> {
    let rows = queue::list_jobs(tx, JobState::Dead, i64::MAX)?;
    rows.iter().map(|row| Ok(DeadLetter { id: row.id, job: Job::from_json(&row.body)? })).collect()
}

/// Returns the units of all dead letters, which a retry would process again.
pub(crate) fn list_unit_ids(tx: &dyn Tx) -> Result<Vec<UnitId>> {
    Ok(list_dead_letters(tx)?.iter().flat_map(|letter| letter.job.unit_ids()).copied().collect())
}

/// Enqueues `job`, first discarding any dead letter that would do the same work.
pub(crate) fn enqueue_replacing(tx: &dyn Tx, recipes: &RecipeCatalog, job: &Job) -> Result<()> {
    let body = serde_json::to_string(job)?;
    let is_same_work = |dead_body: &str| match (job, Job::from_json(dead_body)) {
        (Job::Release(job), Ok(Job::Release(dead_job))) => is_same_release(recipes, job, &dead_job),
        _ => dead_body == body,
    };
    let rows = queue::list_jobs(tx, JobState::Dead, i64::MAX)?;
    let ids: Vec<_> = rows.iter().filter(|row| is_same_work(&row.body)).map(|row| row.id).collect();
    queue::discard_dead_letters(tx, &ids)?;
    let weight = 0;
    job.enqueue_with_recipes(tx, recipes, weight)
}

/// Returns whether `job` and `stored_job` build the same release. Their recipe hashes can differ, since
/// an earlier version of tochi hashed the same recipe differently.
fn is_same_release(recipes: &RecipeCatalog, job: &ReleaseJob, stored_job: &ReleaseJob) -> bool {
    let ReleaseJob { recipe_hash, edition, units, is_staged } = job;
    *edition == stored_job.edition
        && *units == stored_job.units
        && *is_staged == stored_job.is_staged
        && recipes
            .get_by_hash(recipe_hash)
            .is_ok_and(|recipe| recipes.is_hash_of(&stored_job.recipe_hash, &recipe))
}

/// Returns the dead letters with these `ids` (all if it is empty), and those that share a unit with them.
fn select_dead_letters(tx: &dyn Tx, ids: &[JobId]) -> Result<Vec<DeadLetter>> {
    let mut letters = list_dead_letters(tx)?;
    if let Some(id) = ids.iter().find(|&&id| letters.iter().all(|letter| letter.id != id)) {
        bail!("job {id} is not a dead letter; `tochi job list` shows those that are");
    }
    let is_requested = |letter: &DeadLetter| ids.is_empty() || ids.contains(&letter.id);
    let unit_ids: BTreeSet<_> = letters
        .iter()
        .filter(|letter| is_requested(letter))
        .flat_map(|letter| letter.job.unit_ids())
        .copied()
        .collect();
    letters.retain(|letter| {
        is_requested(letter) || letter.job.unit_ids().iter().any(|unit| unit_ids.contains(unit))
    });
    Ok(letters)
}

/// Requeues the dead letters with these `ids`, or all if it is empty, and returns their IDs.
///
/// A unit is admitted as a whole, so its other dead letters are requeued too.
pub fn retry_dead_letters(tx: &dyn Tx, ids: &[JobId]) -> Result<Vec<JobId>> {
    // Lock the runs and then select again. Otherwise the last job of a run could admit a unit that lacks a
    // file, if that file's job becomes a dead letter between the selection and the lock.
    for letter in select_dead_letters(tx, ids)? {
        if let Some(run) = letter.job.blocked_run() {
            tx.lock(LockName::Barrier(&format_run_barrier(run)))?;
        }
    }
    let mut retried_ids = Vec::new();
    for DeadLetter { id, job } in select_dead_letters(tx, ids)? {
        if !job.unit_ids().is_empty() {
            let is_before_admission = job.blocked_run().is_some();
            let state = if is_before_admission { UnitState::Open } else { UnitState::Admitted };
            units::restore_failed_units(tx, job.unit_ids(), state)?;
        }
        retried_ids.push(id);
    }
    queue::requeue_dead_letters(tx, &retried_ids)?;
    Ok(retried_ids)
}

/// Deletes the dead letters with these `ids`, or all if it is empty, and returns their IDs. Their
/// units are no longer reported as missing.
pub fn discard_dead_letters(tx: &dyn Tx, ids: &[JobId]) -> Result<Vec<JobId>> {
    let letters = select_dead_letters(tx, ids)?;
    if let Some(letter) = letters.iter().find(|letter| !is_discardable(&letter.job)) {
        bail!("job {} has admitted data to publish, so it can only be retried", letter.id);
    }
    let unit_ids: Vec<_> =
        letters.iter().flat_map(|letter| letter.job.unit_ids()).copied().collect();
    for unit in units::get_units(tx, &unit_ids)? {
        missing_sources::clear_missing_unit(tx, &unit.source, &unit.name)?;
    }
    let discarded_ids: Vec<_> = letters.iter().map(|letter| letter.id).collect();
    queue::discard_dead_letters(tx, &discarded_ids)?;
    Ok(discarded_ids)
}

/// Deletes the dead letters of `unit_ids`.
pub(crate) fn discard_unit_dead_letters(tx: &dyn Tx, unit_ids: &[UnitId]) -> Result<()> {
    let mut letters = list_dead_letters(tx)?;
    letters.retain(|letter| letter.job.unit_ids().iter().any(|unit| unit_ids.contains(unit)));
    queue::discard_dead_letters(tx, &letters.iter().map(|letter| letter.id).collect::<Vec<_>>())
}

/// Returns whether `job` can be dropped without leaving admitted data unpublished. A job with units
/// can, because they were marked as failed when it became a dead letter.
fn is_discardable(job: &Job) -> bool {
    !job.unit_ids().is_empty() || matches!(job, Job::AuditServed { .. } | Job::Repair { .. })
}

/// Resolves the dead letters that a new run affects. `new_units` has the source, name and edition
/// of each of its units.
///
/// A dead letter is discarded if the run replaces all of its units. It is requeued if the run
/// replaces only some, or if it has no unit, since no new file can then replace it.
pub(crate) fn supersede_dead_letters(
    tx: &dyn Tx,
    new_units: &BTreeSet<(SourceName, &str, &Edition)>,
) -> Result<()> {
    let is_replaced =
        |unit: &&Unit| new_units.contains(&(unit.source.clone(), &*unit.name, &unit.edition));
    let mut discarded_ids = Vec::new();
    let mut requeued_ids = Vec::new();
    for DeadLetter { id, job } in list_dead_letters(tx)? {
        let unit_ids = job.unit_ids();
        let replaced_count = units::get_units(tx, unit_ids)?.iter().filter(is_replaced).count();
        if !unit_ids.is_empty() && replaced_count == unit_ids.len() {
            discarded_ids.push(id);
        } else if unit_ids.is_empty() || replaced_count > 0 {
            // Only a release job has several units and can be partly replaced. It runs after admission.
            units::restore_failed_units(tx, unit_ids, UnitState::Admitted)?;
            requeued_ids.push(id);
        }
    }
    queue::discard_dead_letters(tx, &discarded_ids)?;
    queue::requeue_dead_letters(tx, &requeued_ids)
}

#[cfg(test)]
mod tests {
    use tochi_store::sha256;

    use super::*;

    #[test]
    fn a_release_job_matches_one_with_the_version_1_hash_of_its_recipe() {
        let recipes = RecipeCatalog::default();
        let recipe = recipes.get_by_name("flood").unwrap();
        // Version 1 hashed the whole text, including its comments.
        let stored_text = format!("# An earlier comment.\n{}", recipe.text);
        recipes.get_by_text(&stored_text).unwrap();
        let create_job = |recipe_hash: &str, unit| ReleaseJob {
            recipe_hash: recipe_hash.into(),
            edition: Edition::UNDATED,
            units: vec![UnitId(unit)],
            is_staged: false,
        };
        let job = create_job(recipe.hash(), 1);
        let version_1_hash = sha256(&stored_text);
        assert!(is_same_release(&recipes, &job, &create_job(&version_1_hash, 1)));
        assert!(!is_same_release(&recipes, &job, &create_job(&version_1_hash, 2)));
        assert!(!is_same_release(&recipes, &job, &create_job("unknown", 1)));
    }
}
