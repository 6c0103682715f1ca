//! Rebuilds a [`Partition`] that was merged from several files, even if the stored list of its inputs
//! ([`MergeInputs`]) is lost.
//!
//! The database has every input that a file ever contributed, but not which of them a release merged:
//! an ingest (a run) may have been rolled back, or be only staged. The lost object's key contains its
//! hash, so this module searches for the set of inputs with that hash.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use tochi_model::layer::{MergeInputs, Partition};
use tochi_model::{RunId, UnitId};
use tochi_query::layers::{LayerSpec, PartitionExt};
use tochi_store::{Objects, sha256};

use super::conversion::convert_to_inputs;
use super::merge::{PartitionMerger, build_merge_inputs, get_target_key};
use super::precedence;
use crate::db::partitions;

/// The search tries every subset of this many of the partition's latest runs.
const MAX_OPTIONAL_RUNS: usize = 12;
/// The number of candidates that are merged and compared by result. Each merge reads the source files.
const MAX_TRIAL_MERGES: usize = 16;

impl PartitionMerger<'_> {
    /// Stores the objects of the merged `partition` of a release again, and returns its description.
    ///
    /// `admitted_units` are all of the layer's inputs that passed validation, each with its run.
    pub fn rebuild_partition(
        &self,
        spec: &LayerSpec,
        partition: &Partition,
        admitted_units: &[(UnitId, RunId)],
    ) -> Result<Partition> {
        let objects = &self.store.layers;
        let key = &partition.key;
        let inputs_key = partition
            .merge_inputs_key()
            .with_context(|| format!("partition {key} is not a merged partition"))?;
        if objects.is_intact(inputs_key)?
            && let Some(merge_inputs) = partition.load_merge_inputs(objects)?
        {
            return self.merge_cached(key, &merge_inputs);
        }
        let candidates = self.list_candidate_inputs(spec, key, admitted_units)?;
        for candidate in &candidates {
            if sha256(serde_json::to_vec(candidate)?) == Objects::parse_key_hash(inputs_key) {
                return self.merge_cached(key, candidate);
            }
        }
        // No hash matches if the town centroids have changed since. The merged object can still be equal.
        for candidate in candidates.iter().take(MAX_TRIAL_MERGES) {
            let merged = self.merge_cached(key, candidate)?;
            if merged.object == partition.object {
                return Ok(merged);
            }
        }
        bail!(
            "no combination of the ingested files reproduces partition {key}; unpublish {} with `tochi layer rollback`, and ingest its files again",
            spec.name()
        )
    }

    /// Returns each distinct set of inputs that the partition `key` could have, the latest first.
    fn list_candidate_inputs(
        &self,
        spec: &LayerSpec,
        key: &str,
        admitted_units: &[(UnitId, RunId)],
    ) -> Result<Vec<MergeInputs>> {
        let mut inputs = self.load_edition_inputs(spec, admitted_units)?;
        // A later file of the same series displaces an input, even if it has nothing for this partition.
        let series: BTreeSet<_> = inputs
            .iter()
            .filter(|(_, input)| get_target_key(input) == key)
            .filter_map(|(_, input)| input.series().map(String::from))
            .collect();
        inputs.retain(|(_, input)| {
            get_target_key(input) == key || input.series().is_some_and(|name| series.contains(name))
        });
        let runs: BTreeSet<_> = inputs.iter().map(|&(run, _)| run).collect();
        let optional_runs: Vec<_> = runs.into_iter().rev().take(MAX_OPTIONAL_RUNS).collect();
        let centroids = self.load_centroids(inputs.iter().map(|(_, input)| input))?;

        let mut candidates = Vec::<MergeInputs>::new();
        // Each bit of the mask excludes the run at that index of `optional_runs`.
        for excluded_mask in 0..1 << optional_runs.len() {
            let is_excluded = |run: &RunId| {
                let index = optional_runs.iter().position(|optional| optional == run);
                index.is_some_and(|index| excluded_mask >> index & 1 == 1)
            };
            let included = inputs.iter().filter(|(run, _)| !is_excluded(run));
            let included = included.map(|(_, input)| input.clone()).collect();
            // Files that contradict each other were never released together.
            let Ok(mut effective) = precedence::select_effective_partitions(included, &spec.name())
            else {
                continue;
            };
            effective.retain(|input| get_target_key(input) == key);
            if !effective.is_empty() && candidates.iter().all(|known| known.inputs != effective) {
                candidates.push(build_merge_inputs(effective, &centroids));
            }
        }
        Ok(candidates)
    }

    /// Returns the inputs that `admitted_units` have for the edition of `spec`, each with its run.
    fn load_edition_inputs(
        &self,
        spec: &LayerSpec,
        admitted_units: &[(UnitId, RunId)],
    ) -> Result<Vec<(RunId, Partition)>> {
        let runs_by_unit: BTreeMap<_, _> = admitted_units.iter().copied().collect();
        let units: Vec<_> = runs_by_unit.keys().copied().collect();
        let mut inputs =
            self.store.db.read(|tx| partitions::list_partitions_with_units(tx, &units))?;
        inputs.retain(|(_, input)| {
            input.citation().is_some_and(|citation| {
                self.recipe.get_release_edition(&citation.edition) == spec.edition
            })
        });
        convert_to_inputs(self.recipe, inputs.iter_mut().map(|(_, input)| input));
        Ok(inputs.into_iter().map(|(unit, input)| (runs_by_unit[&unit], input)).collect())
    }
}
