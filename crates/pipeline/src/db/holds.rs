//! The tables `holds` and `acceptances`: the failed checks for which units (groups of input files) are
//! quarantined, and which of these violations an operator has accepted.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::Serialize;
use tochi_model::{Check, Diagnostic, Edition, HoldId, Instant, RunId, SourceName, UnitId};
use tochi_registry::db::units::{self, Unit, UnitExtent, UnitState};
use tochi_sources::Violation;
use tochi_store::{Json, Tx, define_row, params};

use super::units::set_unit_state;

/// One violation for which a unit is quarantined.
#[derive(Debug, Serialize)]
pub struct Hold {
    #[serde(rename = "hold")]
    pub id: HoldId,
    pub source: SourceName,
    #[serde(rename = "unit")]
    pub unit_name: String,
    /// The unit's edition, or `None` if it is undated.
    pub edition: Option<Edition>,
    /// The check that failed.
    #[serde(rename = "gate")]
    pub check: Check,
    pub cause: String,
    /// The number of affected rows, with examples.
    #[serde(flatten)]
    pub cases: Diagnostic,
    /// Whether `tochi hold accept` applies. If not, the unit needs another file.
    pub can_be_accepted: bool,
    /// The operator's acceptance. An accepted unit stays held until `tochi hold recheck`.
    #[serde(rename = "accepted")]
    pub acceptance: Option<Acceptance>,
    #[serde(skip)]
    pub(crate) unit_id: UnitId,
    /// The key under which an acceptance is stored.
    #[serde(skip)]
    pub(crate) subject: Option<String>,
}

define_row! {
    /// An operator's decision to accept a violation.
    #[derive(Debug, Serialize)]
    pub struct Acceptance {
        /// The cause of the accepted violation.
        pub cause: String = "cause",
        /// The class that the operator assigned, if the violation was an unknown code.
        pub meaning: Option<String> = "meaning",
        #[serde(rename = "by")]
        pub decided_by: String = "decided_by",
        #[serde(rename = "at")]
        pub decided_at: Instant = "decided_at",
        #[serde(rename = "why")]
        pub reason: String = "why",
    }

    struct HoldRow {
        id: HoldId = "id",
        violation: Json<Violation> = "objection",
    }
}

/// The values of a new [`Acceptance`].
pub struct NewAcceptance<'a> {
    /// The key that identifies the accepted violation.
    pub subject: &'a str,
    pub cause: &'a str,
    pub meaning: Option<&'a str>,
    pub decided_by: &'a str,
    pub reason: &'a str,
}

/// Quarantines `unit`. Violations with the same cause, from several files, become one hold.
pub fn hold_unit(tx: &dyn Tx, unit: UnitId, violations: &[Violation]) -> Result<()> {
    let mut by_cause = BTreeMap::<_, Violation>::new();
    for violation in violations {
        by_cause
            .entry(&violation.cause)
            .and_modify(|merged| merged.cases.merge(violation.cases.clone()))
            .or_insert_with(|| violation.clone());
    }
    let bodies = by_cause.values().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    tx.insert("holds (unit, objection)", "", bodies.iter().map(|body| params![unit, body]))?;
    set_unit_state(tx, &[unit], UnitState::Held)
}

/// Drops each held unit of a run before `run` that has this source, name and edition, and whose
/// extent lies within `extent`.
pub fn supersede_holds(
    tx: &dyn Tx,
    run: RunId,
    source: &SourceName,
    name: &str,
    edition: &Edition,
    extent: &UnitExtent,
) -> Result<()> {
    for held_unit in units::list_earlier_held_units(tx, run, source, name, edition)? {
        if extent.covers(&held_unit.extent) {
            set_unit_state(tx, &[held_unit.id], UnitState::Dropped)?;
        }
    }
    Ok(())
}

/// Returns the holds of all held units.
pub fn list_holds(tx: &dyn Tx) -> Result<Vec<Hold>> {
    let mut holds = Vec::new();
    for unit in units::list_held_units(tx)? {
        holds.extend(list_unit_holds(tx, &unit)?);
    }
    Ok(holds)
}

/// Returns the holds with these `ids`, or all holds if `ids` is empty. Fails on an unknown ID.
pub fn select_holds(tx: &dyn Tx, ids: &[HoldId]) -> Result<Vec<Hold>> {
    let mut holds = list_holds(tx)?;
    if let Some(id) = ids.iter().find(|&&id| holds.iter().all(|hold| hold.id != id)) {
        bail!("there is no hold {id}; `tochi hold list` shows the current holds");
    }
    holds.retain(|hold| ids.is_empty() || ids.contains(&hold.id));
    Ok(holds)
}

/// Returns the holds of `unit`.
pub fn list_unit_holds(tx: &dyn Tx, unit: &Unit) -> Result<Vec<Hold>> {
    let rows =
        tx.select_all::<HoldRow>("FROM holds WHERE unit = ?1 ORDER BY id", &params![unit.id])?;
    let mut holds = Vec::new();
    for row in rows {
        let Violation { check, subject, cause, cases } = row.violation.0;
        holds.push(Hold {
            id: row.id,
            source: unit.source.clone(),
            unit_name: unit.name.clone(),
            edition: unit.edition.is_dated().then(|| unit.edition.clone()),
            check,
            cause,
            cases,
            can_be_accepted: subject.is_some(),
            acceptance: find_acceptance(tx, subject.as_deref())?,
            unit_id: unit.id,
            subject,
        });
    }
    Ok(holds)
}

/// Returns the acceptance of `subject`. A violation with no subject is never accepted.
pub fn find_acceptance(tx: &dyn Tx, subject: Option<&str>) -> Result<Option<Acceptance>> {
    tx.select_optional("FROM acceptances WHERE subject = ?1", &params![subject])
}

/// Returns all acceptances, the newest first.
pub fn list_acceptances(tx: &dyn Tx) -> Result<Vec<Acceptance>> {
    tx.select_all("FROM acceptances ORDER BY decided_at DESC", &[])
}

/// Records an acceptance, unless its subject already has one.
pub fn insert_acceptance(tx: &dyn Tx, acceptance: &NewAcceptance<'_>) -> Result<()> {
    let &NewAcceptance { subject, cause, meaning, decided_by, reason } = acceptance;
    tx.insert(
        "acceptances (subject, cause, meaning, decided_by, decided_at, why)",
        "ON CONFLICT DO NOTHING",
        [params![subject, cause, meaning, decided_by, tx.now()?, reason]],
    )
}
