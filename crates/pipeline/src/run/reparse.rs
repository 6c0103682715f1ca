//! `tochi reparse`: parses the stored files of admitted registry units again, after the parser of their
//! source has changed.
//!
//! Each such unit gets a replacement in its original run, with the original citations. So every value
//! keeps its URL, edition and retrieval time, and every file its precedence over the others.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tochi_model::{Citation, Diagnostics, RunId, Source, UnitId};
use tochi_registry::db::units::{self, Unit, UnitExtent, UnitState};
use tochi_registry::observations::coverage::FileScope;
use tochi_registry::observations::outdated;
use tochi_sources::{DataSource, get_reader_version};
use tochi_store::{LockName, Tx};

use super::Run;
use crate::context::{Baseline, Context};
use crate::db::runs::{self, RunOptions};
use crate::db::units::set_unit_state;
use crate::job::{DrainScope, FileMetadata, ParseJob, ParseTarget, format_run_barrier};
use crate::report::{RunReport, RunWatermark};
use crate::schedule::{self, dead_letters};

/// A request to parse the outdated units again.
pub struct Reparse {
    /// The sources to parse again, or all if it is empty.
    pub sources: Vec<Source>,
}

/// An outdated unit with everything that is needed to parse it again.
struct StoredUnit {
    unit: Unit,
    source: Source,
    files: Vec<(Citation, FileScope)>,
}

impl Run for Reparse {
    fn enqueue_and_report(
        &self,
        context: &Context<'_>,
        watermark: RunWatermark,
        process_jobs: impl Fn(DrainScope) -> Result<()>,
    ) -> Result<RunReport> {
        let runs = context.store.db.write(|tx| self.enqueue_replacements(context, tx))?;
        process_jobs(DrainScope::All)?;
        RunReport::from_runs(context, &runs, watermark, Vec::new(), &Diagnostics::default())
    }
}

impl Reparse {
    /// Opens a replacement for each outdated unit that has no open one, and returns the affected runs.
    fn enqueue_replacements(&self, context: &Context<'_>, tx: &dyn Tx) -> Result<Vec<RunId>> {
        tx.lock(LockName::Holds)?;
        // An admission between the following reads would let a unit be replaced twice.
        tx.lock(LockName::Admission)?;
        let units_by_run = context.read_baseline(tx, |baseline_tx| self.load_units(baseline_tx))?;
        let run_ids = units_by_run.keys().copied().collect();
        for (run, stored_units) in units_by_run {
            tx.lock(LockName::Barrier(&format_run_barrier(run)))?;
            match context.baseline {
                Baseline::Target => {
                    let unit_ids = stored_units.iter().map(|stored| stored.unit.id).collect();
                    drop_rejected_replacements(tx, run, &unit_ids)?;
                }
                Baseline::ReadOnly(_) => runs::import_run(tx, run, &RunOptions::default())?,
            }
            let open_units = units::list_run_units(tx, run, &[UnitState::Open])?;
            let queued_ids: BTreeSet<_> =
                open_units.iter().filter_map(|unit| unit.extent.replaces).collect();
            for stored in stored_units {
                if !queued_ids.contains(&stored.unit.id) {
                    stored.enqueue_replacement(tx)?;
                }
            }
        }
        Ok(run_ids)
    }

    fn load_units(&self, tx: &dyn Tx) -> Result<BTreeMap<RunId, Vec<StoredUnit>>> {
        let mut units_by_run = BTreeMap::<_, Vec<_>>::new();
        for outdated::OutdatedUnit { id, source, .. } in
            outdated::list_outdated_units(tx, get_reader_version)?
        {
            if !self.sources.is_empty() && !self.sources.contains(&source) {
                continue;
            }
            for unit in units::get_units(tx, &[id])? {
                let files = outdated::load_unit_files(tx, id)?;
                units_by_run.entry(unit.run).or_default().push(StoredUnit { unit, source, files });
            }
        }
        Ok(units_by_run)
    }
}

/// Drops the held and the failed replacements of `unit_ids`, which are from earlier attempts.
fn drop_rejected_replacements(tx: &dyn Tx, run: RunId, unit_ids: &BTreeSet<UnitId>) -> Result<()> {
    let rejected_ids: Vec<_> =
        units::list_run_units(tx, run, &[UnitState::Held, UnitState::Failed])?
            .iter()
            .filter(|unit| unit.extent.replaces.is_some_and(|id| unit_ids.contains(&id)))
            .map(|unit| unit.id)
            .collect();
    if rejected_ids.is_empty() {
        return Ok(());
    }
    dead_letters::discard_unit_dead_letters(tx, &rejected_ids)?;
    set_unit_state(tx, &rejected_ids, UnitState::Dropped)
}

impl StoredUnit {
    /// Opens the replacement of this unit, and enqueues its parse jobs.
    fn enqueue_replacement(self, tx: &dyn Tx) -> Result<()> {
        let Unit { id, run, name, edition, extent, .. } = self.unit;
        let source = DataSource::Registry(self.source);
        // Without `named_edition`, the replacement corrects the edition of no other unit.
        let extent = UnitExtent { replaces: Some(id), named_edition: None, ..extent };
        let unit = schedule::open_unit(tx, run, &source, &name, &edition, &extent)?;
        // The windows of one extract have the same payloads, and are parsed together.
        let mut jobs_by_hashes = BTreeMap::<_, Vec<_>>::new();
        for (citation, scope) in self.files {
            let location = citation.location().to_owned();
            let metadata = FileMetadata { scope, restriction: None, required_files: None };
            let target = ParseTarget::new(&source, &location, &citation, metadata);
            let jobs = jobs_by_hashes.entry(citation.list_hashes().concat()).or_default();
            jobs.push(ParseJob { run, unit, target, location, citation });
        }
        jobs_by_hashes.values().try_for_each(|jobs| schedule::enqueue_parse_jobs(tx, jobs))
    }
}
