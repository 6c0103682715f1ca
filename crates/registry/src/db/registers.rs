//! The table `register_rows`, which holds the result of matching each current row of a register (a
//! building list without coordinates) to a building.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tochi_geo::MeshCode;
use tochi_model::{CitationRef, RecordId};
use tochi_store::{Json, Param, Tx, define_row, params, to_raw_ids};

/// The result of matching one register row.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct RowMatch {
    /// The key of the row's record.
    pub record: String,
    pub name: String,
    pub address: Option<String>,
    #[serde(rename = "verdict")]
    pub status: MatchStatus,
    /// For each building that matches the row, the key of the record that gives its footprint.
    pub candidates: Vec<String>,
    /// The matched version of the row. It is stored so that a new version counts as a changed result.
    #[serde(rename = "cited")]
    pub(crate) citation_ref: CitationRef,
}

/// Whether a register row has a building, or why it has none.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MatchStatus {
    /// The row matches exactly one building.
    Matched,
    /// The row matches no building.
    Unmatched,
    /// The row matches several buildings.
    Ambiguous,
    /// Another row from the same company, spreadsheet or list matches the same building.
    Contested,
}

define_row! {
    /// The stored match result of one register row.
    pub struct MatchRow {
        pub record_id: RecordId = "record",
        /// The mesh of the matched building, or `None` if the row has no building.
        pub mesh_key: Option<i64> = "mesh",
        pub result: Json<RowMatch> = "outcome",
    }
}

/// A row to insert into `register_rows`. Its fields are those of [`MatchRow`].
pub struct NewMatchRow<'a> {
    pub record_id: RecordId,
    pub mesh_key: Option<i64>,
    pub result: &'a RowMatch,
}

/// Returns all results.
pub fn list_all(tx: &dyn Tx) -> Result<Vec<MatchRow>> {
    tx.select_all("FROM register_rows", &[])
}

/// Returns the results of the rows that have no building.
pub fn list_unmatched(tx: &dyn Tx) -> Result<Vec<MatchRow>> {
    tx.select_all("FROM register_rows WHERE mesh IS NULL", &[])
}

/// Returns the results of the rows whose building is in `mesh`.
pub fn list_in_mesh(tx: &dyn Tx, mesh: MeshCode) -> Result<Vec<MatchRow>> {
    tx.select_all("FROM register_rows WHERE mesh = ?1", &params![mesh.key()])
}

/// Deletes the results of the records in `removed`, and inserts `added`.
pub fn replace_rows(tx: &dyn Tx, removed: &[RecordId], added: &[NewMatchRow<'_>]) -> Result<()> {
    let sql = "DELETE FROM register_rows WHERE record = ANY(?1)";
    tx.execute(sql, &[Param::Ints(&to_raw_ids(removed))])?;
    let results_json =
        added.iter().map(|row| serde_json::to_string(row.result)).collect::<Result<Vec<_>, _>>()?;
    let rows = added
        .iter()
        .zip(&results_json)
        .map(|(row, json)| params![row.record_id, row.mesh_key, json]);
    tx.insert("register_rows (record, mesh, outcome)", "", rows)
}
