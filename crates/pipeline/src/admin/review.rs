//! The operations of `tochi review`: listing uncertain matches, and overriding them.

use anyhow::Result;
use tochi_query::buildings::pages::BuildingRef;
pub use tochi_registry::enrichment::registers::{MatchStatus, RowMatch, list_unmatched_rows};
pub use tochi_registry::matching::ReviewKind;
use tochi_registry::matching::review;
pub use tochi_registry::matching::review::{
    Decision, ReviewCase, list_decisions, list_review_cases,
};
use tochi_registry::scheduling;
use tochi_store::{LockName, Tx};

use crate::db::runs::{self, RunOptions};
use crate::schedule::enqueue_consolidations;

/// Stores the decision whether two records are the same building, and queues the jobs that recompute
/// the buildings in the surrounding meshes (grid squares).
pub fn record_decision(
    tx: &dyn Tx,
    references: [&BuildingRef; 2],
    is_same: bool,
    decided_by: &str,
    reason: &str,
) -> Result<Decision> {
    tx.lock(LockName::Admission)?;
    let (decision, bounds) = review::record_decision(tx, references, is_same, decided_by, reason)?;
    let run = runs::insert_run(tx, &RunOptions::default())?;
    enqueue_consolidations(tx, run, &scheduling::find_meshes_around(tx, vec![bounds])?)?;
    Ok(decision)
}
