//! The table `diffs`: the changes to the published data that validation has computed for each run, which
//! the run report shows.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tochi_model::{DiffId, RunId};
use tochi_query::change_counts::RegionChangeCounts;
use tochi_store::{Json, Param, Tx, params, to_raw_ids};

/// The changes that a run makes to one registry source or to one edition of a layer.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SourceDiff {
    /// The display name: that of the registry source, or of the layer edition, such as `landuse@2021`.
    pub source: String,
    /// The counts by prefecture, or by mesh where the prefecture is unknown.
    pub areas: RegionChangeCounts,
    /// The changes that violate the run's area restriction. If there is any, nothing is admitted.
    pub refusals: Vec<String>,
    /// The estimated size of the layer's tile archive, or 0 for a registry source.
    pub archive_bytes: u64,
    /// Warnings for the report.
    pub notes: Vec<String>,
}

/// Stores a diff of `run`.
pub fn insert_diff(tx: &dyn Tx, run: RunId, diff: &SourceDiff) -> Result<()> {
    tx.insert("diffs (run, diff)", "", [params![run, &serde_json::to_string(diff)?]])
}

/// Returns the diffs of `runs` whose ID is greater than `after_id`, the oldest first.
pub fn list_diffs(tx: &dyn Tx, runs: &[RunId], after_id: DiffId) -> Result<Vec<SourceDiff>> {
    let diffs = tx.query_values::<Json<SourceDiff>>(
        "SELECT diff FROM diffs WHERE run = ANY(?1) AND id > ?2 ORDER BY id",
        &params![Param::Ints(&to_raw_ids(runs)), after_id],
    )?;
    Ok(diffs.into_iter().map(|diff| diff.0).collect())
}

/// Returns the ID of the latest diff, or 0 if there is none.
pub fn get_last_diff_id(tx: &dyn Tx) -> Result<DiffId> {
    tx.query_value("SELECT COALESCE(MAX(id), 0) FROM diffs", &[])
}

/// Returns the refusals of all runs, the oldest first.
pub fn list_refusals(tx: &dyn Tx) -> Result<Vec<String>> {
    // The pattern only avoids loading diffs with no refusal. The result does not depend on it.
    let sql = r#"SELECT diff FROM diffs WHERE diff NOT LIKE '%"refusals":[]%' ORDER BY id"#;
    let diffs = tx.query_values::<Json<SourceDiff>>(sql, &[])?;
    Ok(diffs.into_iter().flat_map(|diff| diff.0.refusals).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diff_without_refusals_matches_the_pattern_of_list_refusals() {
        let json = serde_json::to_string(&SourceDiff::default()).unwrap();
        assert!(json.contains(r#""refusals":[]"#), "{json}");
    }
}
