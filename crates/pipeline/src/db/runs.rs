//! The table `runs`. A run consists of units (groups of input files) that are validated and admitted
//! (accepted for publication) together. A follow-up run has units that its parent does not wait for.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tochi_model::{AreaRestriction, Instant, RunId};
use tochi_registry::identity::numbering;
use tochi_store::{Json, Tx, define_row, params};

/// The options that are stored with a run, so that any worker applies them. They are JSON in the
/// column `rules`, and each `rename` gives the stored name of a field.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RunOptions {
    /// The areas that the run may and may not change (`--scope` and `--protect`).
    #[serde(rename = "fence")]
    pub area_restriction: AreaRestriction,
    /// Whether the run's releases wait for `tochi layer promote`.
    #[serde(rename = "stage")]
    pub is_staged: bool,
}

/// The JSON in the column `rules`.
#[derive(Default, Serialize, Deserialize)]
struct StoredRules {
    #[serde(flatten)]
    options: RunOptions,
    /// Set in a follow-up run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    parent: Option<RunId>,
}

define_row! {
    struct RunRow {
        id: RunId = "id",
        rules: Option<String> = "rules",
    }
}

/// Starts a run and returns its ID.
pub fn insert_run(tx: &dyn Tx, options: &RunOptions) -> Result<RunId> {
    insert_rules(tx, &StoredRules { options: options.clone(), parent: None })
}

/// Starts a follow-up run with the options of `parent`, and returns its ID.
pub fn insert_follow_up_run(tx: &dyn Tx, parent: RunId) -> Result<RunId> {
    insert_rules(tx, &StoredRules { options: get_run_options(tx, parent)?, parent: Some(parent) })
}

fn insert_rules(tx: &dyn Tx, rules: &StoredRules) -> Result<RunId> {
    // Leave a gap in the building numbers, so that an undetected restore does not reuse asset IDs.
    numbering::skip_building_numbers(tx)?;
    let sql = "INSERT INTO runs (started_at, rules) VALUES (?1, ?2) RETURNING id";
    tx.query_value(sql, &params![Instant::now(), &serde_json::to_string(rules)?])
}

fn load_rules(tx: &dyn Tx, run: RunId) -> Result<StoredRules> {
    let sql = "SELECT rules FROM runs WHERE id = ?1";
    let rules = tx.query_optional_value::<Option<Json<StoredRules>>>(sql, &params![run])?;
    Ok(rules.flatten().map_or_default(|rules| rules.0))
}

/// Returns the options of `run`, or the defaults if it has none.
pub fn get_run_options(tx: &dyn Tx, run: RunId) -> Result<RunOptions> {
    Ok(load_rules(tx, run)?.options)
}

/// Returns the parent of `run`, or `None` if it is not a follow-up run.
pub fn find_parent_run(tx: &dyn Tx, run: RunId) -> Result<Option<RunId>> {
    Ok(load_rules(tx, run)?.parent)
}

/// Returns the direct and indirect follow-up runs of `parents`, ordered by ID.
pub fn list_follow_up_runs(tx: &dyn Tx, parents: &[RunId]) -> Result<Vec<RunId>> {
    let Some(&first_parent) = parents.iter().min() else { return Ok(Vec::new()) };
    let mut follow_ups = Vec::new();
    for row in
        tx.select_all::<RunRow>("FROM runs WHERE id > ?1 ORDER BY id", &params![first_parent])?
    {
        if let Some(rules) = row.rules
            && let Some(parent) = serde_json::from_str::<StoredRules>(&rules)?.parent
            && (parents.contains(&parent) || follow_ups.contains(&parent))
        {
            follow_ups.push(row.id);
        }
    }
    Ok(follow_ups)
}

/// Returns the ID of the latest run, or `None` if there is no run.
pub fn find_last_run_id(tx: &dyn Tx) -> Result<Option<RunId>> {
    tx.query_value("SELECT MAX(id) FROM runs", &[])
}

/// Copies a run of the real store into the temporary database of a dry run. The ID is kept, because
/// among equal editions the data of the run with the higher ID takes precedence.
pub fn import_run(tx: &dyn Tx, run: RunId, options: &RunOptions) -> Result<()> {
    // Nothing reads the start time of an imported run.
    let started_at = 0;
    tx.insert(
        "runs (id, started_at, rules)",
        "ON CONFLICT (id) DO UPDATE SET rules = excluded.rules",
        [params![run, started_at, &serde_json::to_string(options)?]],
    )
}
