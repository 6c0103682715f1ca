//! The admit job, which validates the units (groups of input files) of a fully parsed run. Those that
//! pass are admitted together, which starts their publication.
//!
//! Admission waits for the whole run, because the extent of a local file is unknown until it is
//! parsed. Admit jobs run one at a time, so the data that one has validated against is still current
//! when it commits.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tochi_geo::MeshCode;
use tochi_layers::db::releases;
use tochi_model::{Check, Diagnostic, RunId, Source, SourceName, UnitId};
use tochi_registry::db::retrievals;
use tochi_registry::db::units::{self, Unit, UnitState};
use tochi_registry::publication::{gazetteer, missing_sources};
use tochi_registry::scheduling;
use tochi_sources::{DataSource, RecipeCatalog, Violation};
use tochi_store::queue::{self, Lease};
use tochi_store::{LockName, Tx};

use super::complete_job;
use crate::context::{Baseline, Context};
use crate::db::runs::RunOptions;
use crate::db::units::set_unit_state;
use crate::db::{diffs, holds, runs};
use crate::job::{EnrichTrigger, Job, ReleaseJob, format_run_barrier};
use crate::schedule::enqueue_consolidations;
use crate::validation::{ValidationResult, validate_units};

/// Validates the open units of `run`, stores their new states, and enqueues the jobs that publish
/// the admitted ones.
pub fn admit_run(context: &Context<'_>, run: RunId, lease: &Lease) -> Result<()> {
    let (open_units, is_reparse, options, is_parsing) = context.store.db.read(|tx| {
        let open_units = units::list_run_units(tx, run, &[UnitState::Open])?;
        let is_reparse = is_reparse(tx, run, &open_units)?;
        // The area restriction of the original run does not apply to a later parser's changes.
        let options =
            if is_reparse { RunOptions::default() } else { runs::get_run_options(tx, run)? };
        let is_parsing = queue::is_barrier_busy(tx, &format_run_barrier(run))?;
        Ok((open_units, is_reparse, options, is_parsing))
    })?;
    if is_parsing {
        // A unit has been reopened. Its last job enqueues another admission.
        return complete_job(context, lease, |_| Ok(()));
    }
    let result = validate_units(context, &open_units, &options)?;
    complete_job(context, lease, |tx| {
        tx.lock(LockName::Admission)?;
        let admitted = apply_validation_result(context, tx, run, &open_units, &result)?;
        let admitted_ids: Vec<_> = admitted.iter().map(|unit| unit.id).collect();
        let address_changes = gazetteer::update_gazetteer(tx, &admitted_ids)?;
        context.write_baseline(tx, |tx| {
            enqueue_releases(tx, &context.recipes, &admitted, options.is_staged)?;
            enqueue_sales_geocoding(tx, &context.recipes, run, &admitted_ids)?;
            // Withdrawing a misdated unit also changes its meshes. Only an admitted run withdraws one.
            let mut changed_ids = admitted_ids.clone();
            if !admitted.is_empty() {
                changed_ids.extend(&result.misdated);
            }
            for unit in &admitted {
                if let Some(replaced) = unit.extent.replaces {
                    units::mark_replaced(tx, replaced, unit.id)?;
                    changed_ids.push(replaced);
                }
            }
            let dirty_meshes = scheduling::find_affected_meshes(tx, &changed_ids, address_changes)?;
            enqueue_consolidations(tx, run, &dirty_meshes)?;
            let mut sources = admitted.iter().filter_map(|unit| unit.source.source());
            // Register rows and photos have no mesh, so the consolidations above do not cover them.
            if sources.any(Source::has_no_position) {
                Job::Enrich(EnrichTrigger::Rows { run }).enqueue(tx, 0)?;
            }
            if is_reparse {
                return Ok(());
            }
            update_missing_sources(tx, run, &admitted, dirty_meshes)
        })
    })
}

/// Returns whether this admission of `run` is only due to `tochi reparse`. `open_units` is empty if all
/// of its units have failed.
fn is_reparse(tx: &dyn Tx, run: RunId, open_units: &[Unit]) -> Result<bool> {
    if open_units.is_empty() {
        return Ok(units::list_run_units(tx, run, &[UnitState::Failed])?
            .iter()
            .any(Unit::is_replacement));
    }
    Ok(open_units.iter().all(Unit::is_replacement))
}

/// Records where the failed and held units of `run` and of its follow-up runs are missing.
///
/// A unit whose files name no mesh is missing wherever `run` or its parent has changed buildings.
/// Either can be admitted first, so both record it.
fn update_missing_sources(
    tx: &dyn Tx,
    run: RunId,
    admitted: &[&Unit],
    mut changed_meshes: BTreeSet<MeshCode>,
) -> Result<()> {
    let list_rejected = |run| units::list_run_units(tx, run, &[UnitState::Failed, UnitState::Held]);
    let mut rejected = list_rejected(run)?;
    if rejected
        .iter()
        .any(|unit| unit.source.source().is_some_and(|source| !source.has_no_position()))
        && let Some(parent) = runs::find_parent_run(tx, run)?
    {
        let parent_units = units::list_run_units(tx, parent, &[UnitState::Admitted])?;
        let unit_ids: Vec<_> = parent_units.iter().map(|unit| unit.id).collect();
        changed_meshes.extend(scheduling::find_affected_meshes(tx, &unit_ids, BTreeSet::new())?);
    }
    for follow_up_run in runs::list_follow_up_runs(tx, &[run])? {
        rejected.extend(list_rejected(follow_up_run)?);
    }
    // The unit that a rejected replacement was meant for is still published.
    rejected.retain(|unit| !unit.is_replacement());
    missing_sources::update_missing_sources(tx, admitted, &rejected, &changed_meshes)
}

/// Stores the diffs and the new state of each of `open_units`. Returns the admitted units.
fn apply_validation_result<'a>(
    context: &Context<'_>,
    tx: &dyn Tx,
    run: RunId,
    open_units: &'a [Unit],
    result: &ValidationResult,
) -> Result<Vec<&'a Unit>> {
    for diff in &result.diffs {
        diffs::insert_diff(tx, run, diff)?;
    }
    for unit in open_units.iter().filter(|unit| !result.failed.contains_key(&unit.id)) {
        holds::supersede_holds(tx, run, &unit.source, &unit.name, &unit.edition, &unit.extent)?;
    }
    for (&unit, violations) in &result.held {
        holds::hold_unit(tx, unit, violations)?;
    }
    for (&unit, cause) in &result.failed {
        units::fail_units(tx, &[unit], cause)?;
    }
    let passed: Vec<_> = open_units.iter().filter(|unit| result.has_passed(unit)).collect();
    let passed_ids: Vec<_> = passed.iter().map(|unit| unit.id).collect();
    if let Some(refusal) = result.find_refusal() {
        refuse_units(context, tx, run, &passed_ids, refusal)?;
        return Ok(Vec::new());
    }
    for (source, totals) in &result.totals {
        totals.save(tx, *source)?;
    }
    if !result.misdated.is_empty() {
        context
            .write_baseline(tx, |tx| set_unit_state(tx, &result.misdated, UnitState::Withdrawn))?;
    }
    set_unit_state(tx, &passed_ids, UnitState::Admitted)?;
    Ok(passed)
}

/// Rejects valid units because their run violates its area restriction.
fn refuse_units(
    context: &Context<'_>,
    tx: &dyn Tx,
    run: RunId,
    unit_ids: &[UnitId],
    refusal: &str,
) -> Result<()> {
    match context.baseline {
        Baseline::ReadOnly(_) => set_unit_state(tx, unit_ids, UnitState::Dropped),
        // Without a hold, nothing would show that an approved or rechecked unit is still missing.
        Baseline::Target => {
            let cause = format!("run {run} is refused: {refusal}");
            let violations = [Violation::new(Check::Fence, cause, Diagnostic::default())];
            unit_ids.iter().try_for_each(|&unit| holds::hold_unit(tx, unit, &violations))
        }
    }
}

/// Enqueues one release job for each layer edition to which `admitted` units add partitions.
fn enqueue_releases(
    tx: &dyn Tx,
    recipes: &RecipeCatalog,
    admitted: &[&Unit],
    is_staged: bool,
) -> Result<()> {
    let mut units_by_release = BTreeMap::<_, Vec<UnitId>>::new();
    for unit in admitted {
        if let DataSource::Layer(recipe) = recipes.resolve_source(&unit.source)?
            && releases::has_partitions(tx, unit.id)?
        {
            let key = (recipe.hash().to_owned(), recipe.get_release_edition(&unit.edition));
            units_by_release.entry(key).or_default().push(unit.id);
        }
    }
    for ((recipe_hash, edition), units) in units_by_release {
        let job = Job::Release(ReleaseJob { recipe_hash, edition, units, is_staged });
        job.enqueue_with_recipes(tx, recipes, 0)?;
    }
    Ok(())
}

/// Enqueues a new release of the sales layer if it has been ingested and the admitted units change
/// the towns that locate its rows.
fn enqueue_sales_geocoding(
    tx: &dyn Tx,
    recipes: &RecipeCatalog,
    run: RunId,
    admitted_ids: &[UnitId],
) -> Result<()> {
    let town_sources: Vec<_> = Source::filter(Source::is_area_source).collect();
    let sales_recipe = recipes.get_geocoded_recipe()?;
    if units::has_unit_of_source(tx, &SourceName::from(&*sales_recipe))?
        && retrievals::has_retrieval_of_sources(tx, admitted_ids, &town_sources)?
    {
        Job::GeocodeSales { run }.enqueue_with_recipes(tx, recipes, 0)?;
    }
    Ok(())
}
