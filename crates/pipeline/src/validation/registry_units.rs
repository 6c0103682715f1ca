//! Validates the units (groups of input files) of a registry source against its published records. A
//! unit that fails a check is held, which quarantines it.

use std::collections::BTreeMap;

use anyhow::Result;
use tochi_model::{Diagnostics, Source, UnitId};
use tochi_registry::db::retrievals;
use tochi_registry::db::units::{self, Unit, UnitState};
use tochi_registry::observations::change_preview::{
    self, ChangePreview, PreviewRequest, UnitChanges,
};
use tochi_registry::observations::collisions;
use tochi_sources::{KeyCollisionCheck, MAX_OUT_OF_BOUNDS_M, RowCounts, get_registry_source};

use super::editions::EditionOverride;
use super::{Validator, iter_payload_hashes, rules};
use crate::context::Baseline;
use crate::db::diffs::SourceDiff;

impl Validator<'_> {
    /// Holds `unit` if different buildings in it have the same record key.
    pub(super) fn validate_unique_keys(&mut self, unit: &Unit, source: Source) -> Result<()> {
        let db = &self.context.store.db;
        let colliding_keys = match get_registry_source(source).key_collision_check() {
            KeyCollisionCheck::AcrossFiles if unit.extent.file_count > 1 => {
                db.read(|tx| collisions::find_key_collisions(tx, unit.id))?
            }
            KeyCollisionCheck::DraftKeys => {
                db.read(|tx| collisions::find_draft_collisions(tx, unit.id))?
            }
            KeyCollisionCheck::AcrossFiles | KeyCollisionCheck::None => return Ok(()),
        };
        self.hold_unless_files_accepted(unit, rules::check_unique_keys(&colliding_keys))
    }

    /// Fails `unit` if the unit that it replaces has been withdrawn since `tochi reparse` queued it.
    ///
    /// The files of `unit` have been admitted before, so only their parser and a loss of records can
    /// hold it.
    pub(super) fn validate_replaced_unit(&mut self, unit: &Unit, replaced: UnitId) -> Result<()> {
        let state = self.context.baseline_db().read(|tx| units::get_status(tx, replaced))?.state;
        if state != UnitState::Admitted {
            let cause = format!("{} is now {state}, so it is not parsed again", unit.name);
            self.result.failed.insert(unit.id, cause);
        }
        Ok(())
    }

    /// Validates `units` of `source` together, and records the diff of those that pass.
    pub(super) fn validate_registry_units(
        &mut self,
        source: Source,
        mut units: Vec<&Unit>,
    ) -> Result<()> {
        if get_registry_source(source).rejects_empty_input() {
            for unit in units.iter().filter(|unit| !unit.is_replacement()) {
                self.validate_not_empty(unit)?;
            }
        }
        // Holding one unit alters the changes of the others, so repeat until all that remain pass.
        loop {
            units.retain(|unit| self.result.has_passed(unit));
            if units.is_empty() {
                return Ok(());
            }
            let misdated = self.find_misdated_units(&units)?;
            let mut preview = self.compute_preview(source, &units, &misdated)?;
            for unit in &units {
                let changes = preview.units.remove(&unit.id).unwrap_or_default();
                self.validate_changes(unit, &changes)?;
            }
            if units.iter().all(|unit| self.result.has_passed(unit)) {
                return self.record_preview(source, preview, misdated);
            }
        }
    }

    fn validate_not_empty(&mut self, unit: &Unit) -> Result<()> {
        let mut stored_row_counts = Vec::new();
        for reading in
            self.context.store.db.read(|tx| retrievals::list_unit_readings(tx, unit.id))?
        {
            let row_counts: RowCounts = reading.parse_row_counts()?;
            stored_row_counts.push(row_counts.stored);
        }
        let violation = rules::check_not_empty(&stored_row_counts, unit.extent.file_count);
        self.hold_unless_files_accepted(unit, violation)
    }

    /// Returns the admitted units whose edition one of `units` corrects.
    fn find_misdated_units(&self, units: &[&Unit]) -> Result<Vec<UnitId>> {
        let baseline = self.context.baseline_db();
        let mut misdated = Vec::new();
        for unit in units.iter().filter(|unit| unit.extent.named_edition.is_some()) {
            let jobs = self.load_parse_jobs(unit)?;
            let edition_override = EditionOverride {
                source: &unit.source,
                unit_name: &unit.name,
                edition: &unit.edition,
                payload_hashes: iter_payload_hashes(&jobs).collect(),
                run: unit.run,
            };
            misdated.extend(baseline.read(|tx| edition_override.find_misdated_units(tx))?);
        }
        Ok(misdated)
    }

    fn compute_preview(
        &self,
        source: Source,
        units: &[&Unit],
        misdated: &[UnitId],
    ) -> Result<ChangePreview> {
        let unit_ids: Vec<_> = units.iter().map(|unit| unit.id).collect();
        let replacements: BTreeMap<_, _> =
            units.iter().filter_map(|unit| Some((unit.extent.replaces?, unit.id))).collect();
        let baseline = match self.context.baseline {
            Baseline::Target => change_preview::Baseline::Same,
            Baseline::ReadOnly(store) => change_preview::Baseline::Other(&store.db),
        };
        let request = PreviewRequest {
            staged: &self.context.store.db,
            baseline,
            source,
            units: &unit_ids,
            retracted: misdated,
            replacements: &replacements,
            boundaries: self.boundaries,
            max_out_of_bounds_m: MAX_OUT_OF_BOUNDS_M,
        };
        request.compute_change_preview()
    }

    fn validate_changes(&mut self, unit: &Unit, changes: &UnitChanges) -> Result<()> {
        if unit.is_replacement() {
            return self.hold_unless_files_accepted(unit, rules::check_record_loss(changes));
        }
        if !self.is_undoing_withdrawal(unit, changes)? {
            self.validate_edition(unit)?;
        }
        let mut violations = Vec::from_iter(rules::check_record_loss(changes));
        violations.extend(rules::check_within_bounds(changes));
        if unit.extent.is_declared_complete {
            violations.extend(rules::check_withdrawals(&unit.name, changes));
        }
        self.hold_unless_files_accepted(unit, violations)
    }

    /// Returns whether `unit` undoes a withdrawal: it only restores records, and its `--edition` is that of a
    /// complete file, which may have withdrawn them. The operator then ingests older files under a newer
    /// edition on purpose, so the edition check does not apply.
    fn is_undoing_withdrawal(&self, unit: &Unit, changes: &UnitChanges) -> Result<bool> {
        if unit.extent.named_edition.is_none() || !rules::only_restores_records(changes) {
            return Ok(false);
        }
        let baseline = self.context.baseline_db();
        baseline.read(|tx| retrievals::has_complete_retrieval(tx, &unit.source, &unit.edition))
    }

    fn record_preview(
        &mut self,
        source: Source,
        preview: ChangePreview,
        misdated: Vec<UnitId>,
    ) -> Result<()> {
        let mut diagnostics = Diagnostics::default();
        diagnostics.extend(
            "records that are outranked by a newer edition, and are not current",
            preview.outranked,
        );
        for unit in self.context.baseline_db().read(|tx| units::get_units(tx, &misdated))? {
            let example = format!("{} of {}", unit.name, unit.edition.day());
            diagnostics.add("earlier ingests of these files whose edition is corrected", example);
        }
        self.result.misdated.extend(misdated);
        self.result.totals.push((source, preview.totals));
        let diff = SourceDiff {
            source: source.name().into(),
            areas: preview.diff,
            notes: diagnostics.format_lines().collect(),
            ..SourceDiff::default()
        };
        self.record_diff(&preview.changes, diff)
    }
}
