//! Decides the outcome of each unit (group of input files) of a run: admitted for publication, held
//! (quarantined) for an operator's decision, or failed.
//!
//! The checks here need a whole unit or the published data. Those that apply to a single file are in
//! its parser. The rules are pure functions in [`rules`], [`editions`] and `tochi_layers::validation`;
//! [`Validator`] loads their inputs and collects their results.

pub(crate) mod acceptance;
pub(crate) mod editions;
mod layer_units;
mod registry_units;
mod rules;

use std::collections::BTreeMap;

use anyhow::Result;
use tochi_model::{Check, Edition, Source, SourceName, UnitId};
use tochi_query::change_counts::RegionChangeCounts;
use tochi_query::layers::boundaries::BoundaryIndex;
use tochi_registry::db::units::Unit;
use tochi_registry::observations::change_preview::SourceTotals;
use tochi_sources::{DataSource, Violation};

use crate::context::Context;
use crate::db::diffs::SourceDiff;
use crate::db::runs::RunOptions;
use crate::db::units::list_violations;
use crate::db::{holds, unit_jobs};
use crate::job::Job;

/// The outcome of validating a run's open units. Nothing of it has been stored yet.
#[derive(Default)]
pub struct ValidationResult {
    /// The units to quarantine, with their violations.
    pub held: BTreeMap<UnitId, Vec<Violation>>,
    /// The units that cannot be processed, with the error message.
    pub failed: BTreeMap<UnitId, String>,
    /// The changes that the passing units make.
    pub diffs: Vec<SourceDiff>,
    /// The record counts of each registry source after admission.
    pub totals: Vec<(Source, SourceTotals)>,
    /// The admitted units whose edition this run corrects. Its admission withdraws them.
    pub misdated: Vec<UnitId>,
}

impl ValidationResult {
    /// Returns whether `unit` is neither held nor failed.
    pub fn has_passed(&self, unit: &Unit) -> bool {
        !self.held.contains_key(&unit.id) && !self.failed.contains_key(&unit.id)
    }

    /// Returns the first change that violates the run's area restriction. It blocks the whole run.
    pub fn find_refusal(&self) -> Option<&String> {
        self.diffs.iter().find_map(|diff| diff.refusals.first())
    }
}

/// Validates `open_units` against the baseline of `context`.
pub fn validate_units(
    context: &Context<'_>,
    open_units: &[Unit],
    options: &RunOptions,
) -> Result<ValidationResult> {
    let boundaries = context.load_boundaries()?;
    let mut validator = Validator {
        context,
        boundaries: &boundaries,
        options,
        result: ValidationResult::default(),
    };
    // The units of one registry source, or of one edition of a layer, are validated together.
    let mut groups = BTreeMap::<(SourceName, Edition), (DataSource, Vec<&Unit>)>::new();
    for unit in open_units {
        let source = context.recipes.resolve_source(&unit.source)?;
        let has_parsed_files = validator.validate_unit_alone(unit, &source)?;
        if has_parsed_files && validator.result.has_passed(unit) {
            let edition =
                source.recipe().map_or_default(|recipe| recipe.get_release_edition(&unit.edition));
            let key = (unit.source.clone(), edition);
            let (_, units) = groups.entry(key).or_insert((source, Vec::new()));
            units.push(unit);
        }
    }
    for ((_, edition), (source, units)) in groups {
        match source {
            DataSource::Registry(source) => validator.validate_registry_units(source, units)?,
            DataSource::Layer(recipe) => {
                validator.validate_layer_units(&recipe, &edition, &units)?
            }
        }
    }
    Ok(validator.result)
}

/// The state of one call of [`validate_units`].
struct Validator<'a> {
    context: &'a Context<'a>,
    boundaries: &'a BoundaryIndex<'a>,
    options: &'a RunOptions,
    result: ValidationResult,
}

impl Validator<'_> {
    /// Runs the checks that need no other unit, and returns whether `unit` has any parsed file.
    fn validate_unit_alone(&mut self, unit: &Unit, source: &DataSource) -> Result<bool> {
        let (parser_violations, jobs) = self.context.store.db.read(|tx| {
            Ok((list_violations(tx, unit.id)?, unit_jobs::list_parse_jobs(tx, unit.id)?))
        })?;
        for violation in parser_violations {
            self.hold_unless_accepted(unit, violation)?;
        }
        if jobs.is_empty() {
            return Ok(false);
        }
        if let Some(replaced) = unit.extent.replaces {
            self.validate_replaced_unit(unit, replaced)?;
        } else if let Some(source) = source.source() {
            if let Some(violation) = acceptance::check_source_terms(source) {
                self.hold_unless_accepted(unit, violation)?;
            }
            // The edition of a registry unit is validated later, with its change preview.
            self.validate_unique_keys(unit, source)?;
        } else {
            self.validate_edition(unit)?;
        }
        Ok(true)
    }

    fn validate_edition(&mut self, unit: &Unit) -> Result<()> {
        let violation = self.context.store.db.read(|tx| editions::check_unit_edition(tx, unit))?;
        self.hold_unless_files_accepted(unit, violation)
    }

    /// Holds `unit` for `violation`, unless an operator has accepted its subject.
    fn hold_unless_accepted(&mut self, unit: &Unit, violation: Violation) -> Result<()> {
        // An accepted code does not clear its violation: the file must be parsed again with it.
        let subject =
            if violation.check == Check::Code { None } else { violation.subject.as_deref() };
        let baseline = self.context.baseline_db();
        if baseline.read(|tx| holds::find_acceptance(tx, subject))?.is_none() {
            self.result.held.entry(unit.id).or_default().push(violation);
        }
        Ok(())
    }

    /// Holds `unit` for each of `violations`, unless an operator has accepted that check for the
    /// same unit with byte-identical files.
    fn hold_unless_files_accepted(
        &mut self,
        unit: &Unit,
        violations: impl IntoIterator<Item = Violation>,
    ) -> Result<()> {
        for violation in violations {
            let jobs = self.load_parse_jobs(unit)?;
            let mut parts: Vec<_> = iter_payload_hashes(&jobs).collect();
            parts.sort_unstable();
            parts.extend([unit.source.name(), &unit.name, unit.edition.as_str()]);
            let subject = acceptance::build_subject(violation.check, &parts);
            self.hold_unless_accepted(unit, violation.with_subject(subject))?;
        }
        Ok(())
    }

    fn load_parse_jobs(&self, unit: &Unit) -> Result<Vec<Job>> {
        self.context.store.db.read(|tx| unit_jobs::list_parse_jobs(tx, unit.id))
    }

    /// Adds `diff` to the result, with a refusal for each of `changes` that the run's area
    /// restriction forbids.
    fn record_diff(&mut self, changes: &RegionChangeCounts, mut diff: SourceDiff) -> Result<()> {
        let restriction = &self.options.area_restriction;
        // A mistyped area code would silently protect nothing, so it refuses the run.
        for &area in &restriction.protect.0 {
            if self.boundaries.is_unknown_municipality(area)? {
                diff.refusals
                    .push(format!("--protect names {area}, which the boundaries do not have"));
            }
        }
        let has_boundary = |area| self.boundaries.get_prefecture_bounds(area).is_some();
        let refusals = rules::list_refusals(restriction, &diff.source, changes, has_boundary);
        diff.refusals.extend(refusals);
        diff.areas.0.retain(|_, counts| counts.before + counts.after > 0);
        self.result.diffs.push(diff);
        Ok(())
    }
}

fn iter_payload_hashes(jobs: &[Job]) -> impl Iterator<Item = &str> {
    jobs.iter().flat_map(Job::parse_jobs).flat_map(|job| job.citation.list_hashes())
}
