//! `tochi hold recheck`: parses and validates held (quarantined) units again from their stored files.

use std::collections::BTreeSet;

use anyhow::Result;
use tochi_model::{Diagnostics, HoldId, RunId};
use tochi_registry::db::units::{self, Unit, UnitState};
use tochi_store::{LockName, Tx};

use super::{begin_run, drain_queue};
use crate::context::{Baseline, Context};
use crate::db::runs::{self, RunOptions};
use crate::db::units::set_unit_state;
use crate::db::{holds, unit_jobs};
use crate::job::{Job, format_run_barrier};
use crate::report::RunReport;
use crate::schedule;

/// A held unit with everything that is needed to process it again.
struct HeldUnit {
    unit: Unit,
    parse_jobs: Vec<Job>,
    run_options: RunOptions,
}

/// Rechecks the units of the holds with these `ids`, or of all if it is empty, and drains the queue.
pub fn recheck_holds(context: &Context<'_>, ids: &[HoldId]) -> Result<RunReport> {
    let watermark = begin_run(context)?;
    let runs = context.store.db.write(|tx| enqueue_recheck(context, tx, ids))?;
    drain_queue(context)?;
    RunReport::from_runs(context, &runs, watermark, Vec::new(), &Diagnostics::default())
}

/// Replaces each held unit with a new open one, and returns the affected runs. The new unit stays in
/// the original run, so that it does not take precedence over data that has been ingested since.
pub(crate) fn enqueue_recheck(
    context: &Context<'_>,
    tx: &dyn Tx,
    ids: &[HoldId],
) -> Result<Vec<RunId>> {
    tx.lock(LockName::Holds)?;
    let held_units = context.read_baseline(tx, |baseline_tx| load_held_units(baseline_tx, ids))?;
    let mut run_ids = BTreeSet::new();
    for HeldUnit { unit, parse_jobs, run_options } in held_units {
        tx.lock(LockName::Barrier(&format_run_barrier(unit.run)))?;
        match context.baseline {
            Baseline::Target => set_unit_state(tx, &[unit.id], UnitState::Dropped)?,
            Baseline::ReadOnly(_) => runs::import_run(tx, unit.run, &run_options)?,
        }
        let source = context.recipes.resolve_source(&unit.source)?;
        let new_unit =
            schedule::open_unit(tx, unit.run, &source, &unit.name, &unit.edition, &unit.extent)?;
        for job in &parse_jobs {
            schedule::enqueue_parse_job(tx, &job.clone_for_unit(new_unit, &source))?;
        }
        run_ids.insert(unit.run);
    }
    Ok(run_ids.into_iter().collect())
}

fn load_held_units(tx: &dyn Tx, ids: &[HoldId]) -> Result<Vec<HeldUnit>> {
    let unit_ids: Vec<_> = holds::select_holds(tx, ids)?.iter().map(|hold| hold.unit_id).collect();
    let mut held_units = Vec::new();
    for unit in units::get_units(tx, &unit_ids)? {
        let parse_jobs = unit_jobs::list_parse_jobs(tx, unit.id)?;
        let run_options = runs::get_run_options(tx, unit.run)?;
        held_units.push(HeldUnit { unit, parse_jobs, run_options });
    }
    Ok(held_units)
}
