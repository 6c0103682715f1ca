//! The tables `doubts`, which holds the uncertain matches to review, and `decisions`, which holds the
//! manual decisions about them.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tochi_geo::{Bounds, MeshCode, SecondMesh};
use tochi_model::{Instant, RecordVersionId};
use tochi_store::{FromColumn, Json, Param, Row, Tx, define_row, params};

use super::to_mesh_keys;

/// The reason for a manual review.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReviewKind {
    /// The outlines are one building, with a score just above the threshold.
    WeakMatch,
    /// The outlines overlap, with a score just below the threshold for one building.
    NearMatch,
    /// One source has both outlines at the same position.
    Duplicate,
}

/// The ID of a decision. A later decision has a greater ID.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DecisionId(i64);

impl<'r> FromColumn<'r> for DecisionId {
    fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>> {
        Ok(i64::from_column(row, index)?.map(Self))
    }
}

define_row! {
    /// A pair of records whose match is uncertain.
    pub struct CaseRow {
        pub first_key: String = "one",
        pub second_key: String = "other",
        pub kind: Json<ReviewKind> = "kind",
        /// The intersection over union, in hundredths.
        pub iou_percent: i64 = "score",
        /// The floor area that a wrong match would affect. Larger cases are listed first.
        pub priority_m2: i64 = "at_stake",
    }

    /// The columns of a decision that are displayed to the user.
    pub struct DecisionRow {
        pub first_key: String = "one",
        pub second_key: String = "other",
        pub is_same: bool = "same",
        pub decided_by: String = "decided_by",
        pub decided_at: Instant = "decided_at",
        pub reason: String = "why",
    }

    /// The columns of a decision that constrain matching.
    #[derive(Clone)]
    pub struct ConstraintRow {
        pub id: DecisionId = "id",
        pub first_record: RecordVersionId = "one_token",
        pub second_record: RecordVersionId = "other_token",
        pub is_same: bool = "same",
        pub bounds: Json<Bounds> = "ground",
    }
}

/// Deletes the cases of `meshes`, and inserts `cases`, each under its mesh.
pub fn replace_cases<'a>(
    tx: &dyn Tx,
    meshes: &[MeshCode],
    cases: impl Iterator<Item = (MeshCode, &'a CaseRow)>,
) -> Result<()> {
    tx.execute("DELETE FROM doubts WHERE mesh = ANY(?1)", &[Param::Ints(&to_mesh_keys(meshes))])?;
    let cases = cases
        .map(|(mesh, case)| Ok((mesh, case, serde_json::to_string(&case.kind.0)?)))
        .collect::<Result<Vec<_>>>()?;
    let rows = cases.iter().map(|(mesh, case, kind_json)| {
        params![
            mesh.key(),
            &case.first_key,
            &case.second_key,
            kind_json,
            case.iou_percent,
            case.priority_m2
        ]
    });
    tx.insert("doubts (mesh, one, other, kind, score, at_stake)", "", rows)
}

/// Returns the `limit` cases with the highest priority, in descending order.
pub fn list_cases(tx: &dyn Tx, limit: u32) -> Result<Vec<CaseRow>> {
    let clauses = "FROM doubts ORDER BY at_stake DESC, one, other LIMIT ?1";
    tx.select_all(clauses, &params![i64::from(limit)])
}

/// Returns the number of cases.
pub fn count_cases(tx: &dyn Tx) -> Result<u64> {
    tx.query_value("SELECT COUNT(*) FROM doubts", &[])
}

/// Stores `decision` about two `records`, under the second-order mesh of the center of `bounds`.
pub fn insert_decision(
    tx: &dyn Tx,
    decision: &DecisionRow,
    records: [RecordVersionId; 2],
    bounds: Bounds,
) -> Result<()> {
    tx.insert(
        "decisions (district, ground, one_token, other_token, one, other, same, decided_by, decided_at, why)",
        "",
        [params![
            MeshCode::containing(bounds.center()).second_mesh().key(),
            &serde_json::to_string(&bounds)?,
            records[0],
            records[1],
            &decision.first_key,
            &decision.second_key,
            decision.is_same,
            &decision.decided_by,
            decision.decided_at,
            &decision.reason
        ]],
    )
}

/// Returns the `limit` newest decisions, the newest first.
pub fn list_decisions(tx: &dyn Tx, limit: u32) -> Result<Vec<DecisionRow>> {
    tx.select_all("FROM decisions ORDER BY id DESC LIMIT ?1", &params![i64::from(limit)])
}

/// Returns the decisions that are stored under `second_mesh`.
pub fn list_constraints(tx: &dyn Tx, second_mesh: SecondMesh) -> Result<Vec<ConstraintRow>> {
    tx.select_all("FROM decisions WHERE district = ?1", &params![second_mesh.key()])
}
