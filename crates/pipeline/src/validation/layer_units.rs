//! Validates the units (groups of input files) of one layer edition, such as `landuse@2021`, against its
//! live and pending releases. Files are compared by partition, which is the features of one area.

use anyhow::Result;
use tochi_layers::ReleasePlan;
use tochi_layers::db::releases;
use tochi_layers::partition::{diff, merge};
use tochi_layers::validation::{LayerBaseline, check_partition_loss, describe_unused_partitions};
use tochi_model::layer::format_edition_name;
use tochi_model::{Check, Diagnostic, Edition};
use tochi_query::layers::{self, Manifest, Partition};
use tochi_registry::db::units::Unit;
use tochi_sources::{Recipe, Violation};

use super::Validator;
use crate::db::diffs::SourceDiff;
use crate::payloads::layer_parser::LayerFileParser;
use crate::schedule::change_detection::list_unreleased_partitions;

/// The published and pending data of a layer.
struct LayerState {
    /// The live releases of all editions, the newest first.
    live_manifests: Vec<Manifest>,
    /// The admitted partitions of the validated edition that are not live yet.
    unreleased: Vec<Partition>,
    /// The staged partitions that the run bypasses. Empty if the run is staged too.
    staged: Vec<Partition>,
}

/// A unit and the partitions that its files were parsed into.
struct ParsedUnit<'a> {
    unit: &'a Unit,
    partitions: Vec<Partition>,
}

/// The edition that is validated, and what its new partitions are compared with.
struct TargetEdition<'a> {
    recipe: &'a Recipe,
    edition: &'a Edition,
    /// The name of the edition, such as `landuse@2021`.
    name: &'a str,
    live: Option<&'a Manifest>,
    /// The input partitions of `live`.
    live_inputs: &'a [Partition],
    staged: &'a [Partition],
}

impl TargetEdition<'_> {
    fn live_partitions(&self) -> &[Partition] {
        self.live.map_or(&[], |live| &live.partitions)
    }
}

impl Validator<'_> {
    /// Validates `units` of one `edition` together, and records the diff of those that pass.
    pub(super) fn validate_layer_units(
        &mut self,
        recipe: &Recipe,
        edition: &Edition,
        units: &[&Unit],
    ) -> Result<()> {
        let store = self.context.store;
        let LayerState { mut live_manifests, unreleased, staged } =
            self.load_layer_state(recipe, edition)?;
        if let Some(violation) = check_same_edition_scheme(&live_manifests, edition) {
            return units
                .iter()
                .try_for_each(|unit| self.hold_unless_accepted(unit, violation.clone()));
        }

        // Losses are measured against this edition or, where it has no data, an earlier one.
        live_manifests.retain(|manifest| manifest.spec.edition <= *edition);
        let live = live_manifests.first().filter(|manifest| manifest.spec.edition == *edition);
        let mut inputs_by_edition = Vec::new();
        for manifest in &live_manifests {
            inputs_by_edition.push((manifest.name(), manifest.load_inputs(&store.layers)?));
        }
        let live_inputs = match inputs_by_edition.first() {
            Some((_, inputs)) if live.is_some() => inputs.as_slice(),
            _ => &[],
        };
        let name = format_edition_name(&recipe.name, edition);
        let mut previous = LayerBaseline::new(live_inputs);
        previous.add_partitions(&name, unreleased.iter().rev());
        for (edition_name, inputs) in &inputs_by_edition {
            previous.add_partitions(edition_name, inputs.iter());
        }

        let mut parsed_units = Vec::new();
        for &unit in units {
            let partitions = store.db.read(|tx| releases::list_unit_partitions(tx, &[unit.id]))?;
            let mut violations = previous.check_losses(&partitions);
            violations.extend(previous.check_replacements(recipe, &name, &partitions));
            self.hold_unless_files_accepted(unit, violations)?;
            parsed_units.push(ParsedUnit { unit, partitions });
        }
        let target =
            TargetEdition { recipe, edition, name: &name, live, live_inputs, staged: &staged };
        self.validate_release_plan(&target, parsed_units)
    }

    fn load_layer_state(&self, recipe: &Recipe, edition: &Edition) -> Result<LayerState> {
        let is_staged = self.options.is_staged;
        self.context.baseline_db().read(|tx| {
            let staged_units = match releases::find_staged_release(tx, &recipe.name, edition)? {
                Some(staged) if !is_staged => staged.units,
                _ => Vec::new(),
            };
            let mut live_manifests = layers::list_live_manifests(tx)?;
            live_manifests.retain(|manifest| manifest.spec.layer == recipe.name);
            let recipes = &self.context.recipes;
            Ok(LayerState {
                live_manifests,
                unreleased: list_unreleased_partitions(tx, recipes, recipe, edition, is_staged)?,
                staged: releases::list_unit_partitions(tx, &staged_units)?,
            })
        })
    }

    /// Plans the release, since only a plan shows how one file affects the others that are merged into the
    /// same partition. If the plan causes a unit to be held, the release is planned again without that unit.
    fn validate_release_plan(
        &mut self,
        target: &TargetEdition<'_>,
        mut parsed_units: Vec<ParsedUnit<'_>>,
    ) -> Result<()> {
        let context = self.context;
        loop {
            parsed_units.retain(|parsed| self.result.has_passed(parsed.unit));
            let new_partitions: Vec<_> =
                parsed_units.iter().flat_map(|parsed| &parsed.partitions).cloned().collect();
            if new_partitions.is_empty() {
                return Ok(());
            }
            let parser = LayerFileParser::new(context.store, self.boundaries, target.recipe)?
                .with_baseline(context.baseline_db());
            let planned = parser.plan_release(
                &context.recipes,
                target.edition,
                target.live,
                new_partitions.clone(),
            );
            let (plan, effective_inputs) = match planned {
                Ok(planned) => planned,
                Err(error) => return self.reject_units(&parsed_units, error),
            };
            if target.recipe.is_merged() {
                self.validate_merged_partitions(target, &plan, &parsed_units)?;
            }
            if parsed_units.iter().all(|parsed| self.result.has_passed(parsed.unit)) {
                return self.record_plan(target, &plan, &new_partitions, &effective_inputs);
            }
        }
    }

    /// Holds each unit that is an input of a merged partition whose record count drops sharply.
    fn validate_merged_partitions(
        &mut self,
        target: &TargetEdition<'_>,
        plan: &ReleasePlan,
        parsed_units: &[ParsedUnit<'_>],
    ) -> Result<()> {
        for merged in &plan.partitions {
            let Some(live) = target.live_partitions().iter().find(|live| live.key == merged.key)
            else {
                continue;
            };
            let Some(violation) = check_partition_loss(target.name, live.record_count(), merged)
            else {
                continue;
            };
            for ParsedUnit { unit, partitions } in parsed_units {
                if partitions.iter().any(|input| merge::get_target_key(input) == merged.key) {
                    self.hold_unless_files_accepted(unit, [violation.clone()])?;
                }
            }
        }
        Ok(())
    }

    /// Handles a planning `error`. A transient one is returned, so that the job is retried. One with
    /// violations holds all units, and any other fails them.
    fn reject_units(
        &mut self,
        parsed_units: &[ParsedUnit<'_>],
        error: anyhow::Error,
    ) -> Result<()> {
        if tochi_store::is_transient_error(&error) {
            return Err(error);
        }
        let violations = Violation::from_error(&error);
        for ParsedUnit { unit, .. } in parsed_units {
            if violations.is_empty() {
                self.result.failed.insert(unit.id, format!("{error:#}"));
            } else {
                self.result.held.insert(unit.id, violations.clone());
            }
        }
        Ok(())
    }

    fn record_plan(
        &mut self,
        target: &TargetEdition<'_>,
        plan: &ReleasePlan,
        new_partitions: &[Partition],
        effective_inputs: &[Partition],
    ) -> Result<()> {
        let changes = diff::diff_partitions(
            &self.context.store.layers,
            self.boundaries,
            target.live_partitions(),
            &plan.partitions,
        )?;
        let mut diagnostics = describe_unused_partitions(
            new_partitions,
            effective_inputs,
            target.live_inputs,
            target.staged,
        );
        merge::report_superseded_rows(
            new_partitions,
            effective_inputs,
            &plan.partitions,
            target.recipe.describe_merged_rows(),
            &mut diagnostics,
        );
        let diff = SourceDiff {
            source: target.name.to_owned(),
            areas: changes.group_by_prefecture(),
            refusals: Vec::new(),
            archive_bytes: plan.estimate_archive_bytes(target.live),
            notes: diagnostics.format_lines().collect(),
        };
        self.record_diff(&changes, diff)
    }
}

/// Returns a violation if `edition` is dated and a live release of its layer is not, or the reverse.
fn check_same_edition_scheme(live_manifests: &[Manifest], edition: &Edition) -> Option<Violation> {
    let conflicting =
        live_manifests.iter().find(|live| live.spec.edition.is_dated() != edition.is_dated())?;
    let cause = format!(
        "`newest_only` has changed, and {} is live; give the recipe another name, or roll that back",
        conflicting.name()
    );
    Some(Violation::new(Check::Column, cause, Diagnostic::default()))
}
