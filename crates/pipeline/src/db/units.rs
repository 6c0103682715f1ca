//! State changes of units, and the table `objections`, which holds the violations that parsers have
//! found in open units.
//!
//! A unit is a group of files that is admitted or rejected as a whole. The table `units` itself
//! belongs to [`tochi_registry::db::units`].

use anyhow::Result;
use tochi_model::UnitId;
use tochi_registry::db::units::{self, UnitState};
use tochi_sources::Violation;
use tochi_store::{Json, Param, Tx, params, to_raw_ids};

use super::unit_jobs;

/// Sets the state of `unit_ids` and deletes their pending violations. Only a held unit keeps its
/// parse jobs, because only that can be parsed again.
pub fn set_unit_state(tx: &dyn Tx, unit_ids: &[UnitId], state: UnitState) -> Result<()> {
    units::set_state(tx, unit_ids, state)?;
    delete_violations(tx, unit_ids)?;
    if state != UnitState::Held {
        unit_jobs::delete_unit_jobs(tx, unit_ids)?;
    }
    Ok(())
}

/// Records `violations` for `unit`, which stays open until its run is admitted.
pub fn insert_violations(tx: &dyn Tx, unit: UnitId, violations: &[Violation]) -> Result<()> {
    let bodies = violations.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    tx.insert("objections (unit, objection)", "", bodies.iter().map(|body| params![unit, body]))
}

/// Returns the violations of `unit`, in an order that does not depend on the order of parsing.
pub fn list_violations(tx: &dyn Tx, unit: UnitId) -> Result<Vec<Violation>> {
    let sql = "SELECT objection FROM objections WHERE unit = ?1 ORDER BY objection";
    let violations = tx.query_values::<Json<Violation>>(sql, &params![unit])?;
    Ok(violations.into_iter().map(|violation| violation.0).collect())
}

/// Deletes the violations of `units`.
fn delete_violations(tx: &dyn Tx, units: &[UnitId]) -> Result<()> {
    tx.execute("DELETE FROM objections WHERE unit = ANY(?1)", &[Param::Ints(&to_raw_ids(units))])?;
    Ok(())
}
