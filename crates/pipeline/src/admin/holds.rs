//! The operations of `tochi hold`. A hold is a failed check that quarantines a unit (a group of input
//! files) until an operator accepts it, drops the unit or has it rechecked.

use anyhow::{Context, Result, bail, ensure};
use tochi_model::{Check, Edition, HoldId, Source};
use tochi_registry::db::units::UnitState;
use tochi_registry::publication::missing_sources;
use tochi_sources::{AddedCodes, RecipeCatalog, find_code_list};
use tochi_store::Tx;

use crate::db::codes;
pub use crate::db::holds::{Acceptance, Hold, list_acceptances, list_holds};
use crate::db::holds::{NewAcceptance, insert_acceptance, select_holds};
use crate::db::units::set_unit_state;
pub use crate::run::recheck::recheck_holds;
use crate::validation::acceptance::{build_terms_violation, check_source_terms};

/// Accepts the holds with these `ids`, or all if it is empty, and returns them.
///
/// An acceptance is stored under the hold's subject, a key for what failed, and applies to every unit
/// that is held with that subject. `meaning` is the class (normalized category) to map an unknown
/// code to. It is required for holds about a code, and rejected for all others.
pub fn accept_holds(
    tx: &dyn Tx,
    recipes: &RecipeCatalog,
    ids: &[HoldId],
    meaning: Option<&str>,
    decided_by: &str,
    reason: &str,
) -> Result<Vec<Hold>> {
    ensure!(
        !decided_by.trim().is_empty() && !reason.trim().is_empty(),
        "--by and --why must not be empty"
    );
    for hold in &select_holds(tx, ids)? {
        let subject = get_acceptable_subject(hold)?;
        let class = if hold.check == Check::Code {
            Some(define_code(tx, recipes, subject, meaning)?)
        } else {
            let id = hold.id;
            ensure!(
                meaning.is_none(),
                "hold {id} is not about a code, so --meaning does not apply"
            );
            None
        };
        let acceptance = NewAcceptance {
            subject,
            cause: &hold.cause,
            meaning: class.as_deref(),
            decided_by,
            reason,
        };
        insert_acceptance(tx, &acceptance)?;
    }
    select_holds(tx, ids)
}

/// Returns the subject (acceptance key) of `hold`. Fails if it cannot be accepted, or already is.
fn get_acceptable_subject(hold: &Hold) -> Result<&str> {
    let id = hold.id;
    let Some(subject) = &hold.subject else {
        let remedy = if hold.check == Check::Fence {
            "ingest or gather it with another --scope or --protect"
        } else {
            "ingest a corrected file"
        };
        bail!("hold {id} cannot be accepted; {remedy}, or discard it with `tochi hold drop {id}`")
    };
    if let Some(Acceptance { decided_by, decided_at, .. }) = &hold.acceptance {
        bail!(
            "{decided_by} accepted hold {id} on {decided_at}; `tochi hold recheck` validates its unit again"
        );
    }
    Ok(subject)
}

/// Adds the code that `subject` identifies to its code list, with the class that `meaning` names.
/// Returns the name of that class.
fn define_code(
    tx: &dyn Tx,
    recipes: &RecipeCatalog,
    subject: &str,
    meaning: Option<&str>,
) -> Result<String> {
    let (list, code) = find_code_list(recipes, subject)?;
    let class = meaning.and_then(|name| list.parse_meaning(name.trim())).with_context(|| {
        let class_names: Vec<_> = list.classes.iter().map(|[name, _]| name.as_str()).collect();
        format!(
            "{}say what {code} means in {} with --meaning: one of {}, or unknown",
            meaning.map_or_default(|name| format!("there is no class {name:?}; ")),
            list.name,
            class_names.join(", ")
        )
    })?;
    let has_other_class = codes::load_codes(tx)?
        .list_codes(&list.name)
        .any(|(known_code, known_class)| known_code == code && *known_class != class);
    ensure!(
        !has_other_class,
        "code {code} has been given another meaning since it was held; `tochi hold recheck` uses that one"
    );
    let mut new_codes = AddedCodes::default();
    new_codes.add(&list.name, code, class.clone());
    codes::insert_codes(tx, &new_codes)?;
    Ok(class.unwrap_or_else(|| "unknown".into()))
}

/// Accepts the terms of every registry source that restricts redistribution, and of every built-in layer
/// that does so in all years.
pub fn accept_all_terms(tx: &dyn Tx, decided_by: &str, reason: &str) -> Result<()> {
    let recipes = RecipeCatalog::default().list_all()?;
    let layer_violations = recipes.iter().filter_map(|recipe| {
        let terms = recipe.find_restricted_terms(&Edition::UNDATED, None)?;
        Some(build_terms_violation(&recipe.name, terms))
    });
    for violation in Source::ALL.into_iter().filter_map(check_source_terms).chain(layer_violations)
    {
        let subject = violation.subject.as_deref().unwrap_or_default();
        let cause = &violation.cause;
        insert_acceptance(
            tx,
            &NewAcceptance { subject, cause, meaning: None, decided_by, reason },
        )?;
    }
    Ok(())
}

/// Drops the units of the holds with these `ids`, or of all if it is empty, and returns the holds.
/// The units are no longer reported as missing.
pub fn drop_holds(tx: &dyn Tx, ids: &[HoldId]) -> Result<Vec<Hold>> {
    let holds = select_holds(tx, ids)?;
    for hold in &holds {
        set_unit_state(tx, &[hold.unit_id], UnitState::Dropped)?;
        missing_sources::clear_missing_unit(tx, &hold.source, &hold.unit_name)?;
    }
    Ok(holds)
}
