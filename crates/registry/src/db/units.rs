//! The table `units`. A unit is one input of a run (an ingest), and is admitted or rejected as a whole.
//!
//! The states `open` and `held` are SQL literals, because a partial index matches only a literal.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};
use tochi_geo::{Bounds, MeshCode};
use tochi_model::{Edition, RunId, Source, SourceName, UnitId};
use tochi_store::{FromColumn, Json, Param, Row, Tx, define_row, params, text_column, to_raw_ids};

/// The admission state of a unit. Only the records of admitted units are current.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum UnitState {
    /// The unit's files are being downloaded or parsed, or await validation.
    Open,
    /// The unit passed validation.
    Admitted,
    /// The unit failed a check, and waits for an operator's decision.
    Held,
    /// A job of the unit failed permanently.
    Failed,
    /// The publisher has no such file.
    Absent,
    /// The unit was admitted, and then retracted by its publisher or by a corrected edition.
    Withdrawn,
    /// The unit was held, and an operator or a later unit discarded it.
    Dropped,
}

text_column!(UnitState);

define_row! {
    /// One input of a run.
    pub struct Unit {
        pub id: UnitId = "id",
        pub run: RunId = "run",
        pub source: SourceName = "source",
        pub name: String = "name",
        pub edition: Edition = "edition",
        pub extent: UnitExtent = "ground",
    }

    /// The state of a unit, with the reason for a failure.
    pub struct UnitStatus {
        pub state: UnitState = "state",
        /// The error messages of a failed unit, one on each line, or the note of [`mark_replaced`].
        pub cause: Option<String> = "cause",
    }
}

/// The spatial extent of a unit, as far as the names of its files give it.
#[derive(Default, Serialize, Deserialize)]
pub struct UnitExtent {
    /// The municipality code, or an empty string if the file names contain none.
    pub municipality: String,
    /// The meshes that the files are named after.
    pub meshes: BTreeSet<MeshCode>,
    /// The number of files, including unchanged ones.
    #[serde(rename = "files")]
    pub file_count: usize,
    /// The bounding boxes that are read from a larger extract.
    pub windows: Vec<Bounds>,
    /// Whether the files count as complete for their extent only because of `--complete`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_declared_complete: bool,
    /// If `--edition` dates the unit, the edition in the file names, which may be undated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub named_edition: Option<Edition>,
    /// For a unit of `tochi reparse`, the admitted unit of the same run whose files it parses again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<UnitId>,
}

impl Unit {
    /// Returns whether the unit parses the files of another unit again. See [`UnitExtent::replaces`].
    pub fn is_replacement(&self) -> bool {
        self.extent.replaces.is_some()
    }
}

impl UnitExtent {
    /// Returns whether this extent contains every mesh and every window of `other`.
    pub fn covers(&self, other: &Self) -> bool {
        let contains_window =
            |inner: &Bounds| self.windows.iter().any(|&outer| outer.union(*inner) == outer);
        other.meshes.is_subset(&self.meshes) && other.windows.iter().all(contains_window)
    }
}

impl<'r> FromColumn<'r> for UnitExtent {
    fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>> {
        Ok(Json::<Self>::from_column(row, index)?.map(|json| json.0))
    }
}

/// Inserts a unit in the state [`UnitState::Open`], and returns its ID.
pub fn insert_unit(
    tx: &dyn Tx,
    run: RunId,
    source: &SourceName,
    name: &str,
    edition: &Edition,
    extent: &UnitExtent,
) -> Result<UnitId> {
    tx.query_value(
        "INSERT INTO units (run, source, name, edition, ground) VALUES (?1, ?2, ?3, ?4, ?5) RETURNING id",
        &params![run, source, name, edition, &serde_json::to_string(extent)?],
    )
}

/// Sets the state of `units`.
pub fn set_state(tx: &dyn Tx, units: &[UnitId], state: UnitState) -> Result<()> {
    let sql = "UPDATE units SET state = ?2 WHERE id = ANY(?1)";
    tx.execute(sql, &params![Param::Ints(&to_raw_ids(units)), state])?;
    Ok(())
}

/// Marks `units` as failed, and appends `cause` to their earlier causes as a new line.
pub fn fail_units(tx: &dyn Tx, units: &[UnitId], cause: &str) -> Result<()> {
    let sql = "UPDATE units SET state = 'failed', cause = COALESCE(cause || ?3, '') || ?2
               WHERE id = ANY(?1)";
    tx.execute(sql, &params![Param::Ints(&to_raw_ids(units)), cause, "\n"])?;
    Ok(())
}

/// Moves the failed ones among `units` back to `state`, and clears their causes.
pub fn restore_failed_units(tx: &dyn Tx, units: &[UnitId], state: UnitState) -> Result<()> {
    let sql = "UPDATE units SET state = ?2, cause = NULL WHERE id = ANY(?1) AND state = 'failed'";
    tx.execute(sql, &params![Param::Ints(&to_raw_ids(units)), state])?;
    Ok(())
}

/// Records that `replacement` has parsed the files of the admitted `unit` again.
///
/// `unit` stays admitted, because asset IDs, decisions and past pages refer to its record versions. It
/// is the only kind of admitted unit that has a `cause`, and none of its records is current.
pub fn mark_replaced(tx: &dyn Tx, unit: UnitId, replacement: UnitId) -> Result<()> {
    let cause = format!("replaced by unit {replacement}");
    tx.execute("UPDATE units SET cause = ?2 WHERE id = ?1", &params![unit, &cause])?;
    Ok(())
}

/// Returns the units with these IDs, ordered by ID.
pub fn get_units(tx: &dyn Tx, units: &[UnitId]) -> Result<Vec<Unit>> {
    tx.select_all("FROM units WHERE id = ANY(?1) ORDER BY id", &[Param::Ints(&to_raw_ids(units))])
}

/// Returns the status of `unit`, or an error if the unit does not exist.
pub fn get_status(tx: &dyn Tx, unit: UnitId) -> Result<UnitStatus> {
    tx.select_optional("FROM units WHERE id = ?1", &params![unit])?
        .with_context(|| format!("unit {unit} does not exist"))
}

/// Returns the highest unit ID, or 0 if there is no unit.
pub fn get_max_unit_id(tx: &dyn Tx) -> Result<UnitId> {
    tx.query_value("SELECT COALESCE(MAX(id), 0) FROM units", &[])
}

/// Returns whether a unit of `source` with this `name` is still open.
pub fn has_open_unit(tx: &dyn Tx, source: &SourceName, name: &str) -> Result<bool> {
    let sql = "SELECT COUNT(*) FROM units WHERE source = ?1 AND name = ?2 AND state = 'open'";
    Ok(tx.query_value::<i64>(sql, &params![source, name])? > 0)
}

/// Returns whether `source` has a unit in any state.
pub fn has_unit_of_source(tx: &dyn Tx, source: &SourceName) -> Result<bool> {
    tx.has_rows("SELECT 1 FROM units WHERE source = ?1 LIMIT 1", &params![source])
}

/// Returns the admitted units of `source`, ordered by ID.
pub fn list_admitted_units(tx: &dyn Tx, source: &SourceName) -> Result<Vec<Unit>> {
    let clauses = "FROM units WHERE source = ?1 AND state = 'admitted' ORDER BY id";
    tx.select_all(clauses, &params![source])
}

/// Returns the admitted units of `sources` that have one of `names`, ordered by ID.
pub fn list_admitted_by_name(
    tx: &dyn Tx,
    sources: &[Source],
    names: &[String],
) -> Result<Vec<Unit>> {
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let sources: Vec<_> = sources.iter().map(|source| source.name()).collect();
    tx.select_all(
        "FROM units WHERE name = ANY(?1) AND source = ANY(?2) AND state = 'admitted' ORDER BY id",
        &[Param::Texts(&names), Param::Texts(&sources)],
    )
}

/// Returns the units of `run` that are in one of `states`, ordered by ID.
pub fn list_run_units(tx: &dyn Tx, run: RunId, states: &[UnitState]) -> Result<Vec<Unit>> {
    let states: Vec<&str> = states.iter().map(|&state| state.into()).collect();
    tx.select_all(
        "FROM units WHERE run = ?1 AND state = ANY(?2) ORDER BY id",
        &params![run, Param::Texts(&states)],
    )
}

/// Returns all held units, ordered by ID.
pub fn list_held_units(tx: &dyn Tx) -> Result<Vec<Unit>> {
    // `+ 0` makes the planner use the index `held_units`, instead of scanning the primary key.
    tx.select_all("FROM units WHERE state = 'held' ORDER BY id + 0", &[])
}

/// Returns the held units with this `source`, `name` and `edition` in runs earlier than `before`.
pub fn list_earlier_held_units(
    tx: &dyn Tx,
    before: RunId,
    source: &SourceName,
    name: &str,
    edition: &Edition,
) -> Result<Vec<Unit>> {
    tx.select_all(
        "FROM units WHERE source = ?1 AND name = ?2 AND edition = ?3 AND run < ?4 AND state = 'held'",
        &params![source, name, edition, before],
    )
}

/// Returns the units of `runs` with an ID above `after`, except absent ones, ordered by ID.
pub fn list_units_after(tx: &dyn Tx, runs: &[RunId], after: UnitId) -> Result<Vec<Unit>> {
    tx.select_all(
        "FROM units WHERE run = ANY(?1) AND id > ?2 AND state <> 'absent' ORDER BY id",
        &params![Param::Ints(&to_raw_ids(runs)), after],
    )
}

/// Returns the cause of the first failed unit of `runs`, if any unit has failed.
pub fn find_first_failure_cause(tx: &dyn Tx, runs: &[RunId]) -> Result<Option<String>> {
    tx.query_optional_value(
        "SELECT cause FROM units WHERE run = ANY(?1) AND state = 'failed' ORDER BY id LIMIT 1",
        &[Param::Ints(&to_raw_ids(runs))],
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_extent(west: i32, east: i32) -> UnitExtent {
        let windows = vec![Bounds { west, south: 0, east, north: 10 }];
        UnitExtent { windows, ..UnitExtent::default() }
    }

    #[test]
    fn an_extent_covers_only_windows_that_it_contains() {
        assert!(make_extent(0, 10).covers(&make_extent(2, 10)));
        assert!(!make_extent(0, 10).covers(&make_extent(2, 11)));
    }

    #[test]
    fn an_extent_keeps_its_stored_keys() {
        assert_eq!(
            serde_json::to_string(&UnitExtent::default()).unwrap(),
            r#"{"municipality":"","meshes":[],"files":0,"windows":[]}"#
        );
    }
}
