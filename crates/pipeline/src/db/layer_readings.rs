//! The table `layer_readings`: the row counts of each parsed layer file.

use anyhow::Result;
use tochi_model::UnitId;
use tochi_sources::RowCounts;
use tochi_store::{Json, Tx, params};

/// Stores the row counts of one file of `unit`.
pub fn insert_row_counts(tx: &dyn Tx, unit: UnitId, row_counts: &RowCounts) -> Result<()> {
    let json = serde_json::to_string(row_counts)?;
    tx.insert("layer_readings (unit, ledger)", "", [params![unit, &json]])
}

/// Returns the row counts of each parsed file of `unit`.
pub fn list_row_counts(tx: &dyn Tx, unit: UnitId) -> Result<Vec<RowCounts>> {
    let sql = "SELECT ledger FROM layer_readings WHERE unit = ?1";
    let rows = tx.query_values::<Json<RowCounts>>(sql, &params![unit])?;
    Ok(rows.into_iter().map(|row_counts| row_counts.0).collect())
}
