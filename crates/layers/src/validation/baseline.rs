//! Compares the [`Partition`]s of a newly ingested file with the existing ones that they would replace.

use std::collections::BTreeMap;

use tochi_geo::Bounds;
use tochi_model::layer::{Partition, PartitionKey};
use tochi_model::{Check, Diagnostic, Edition};
use tochi_sources::{Recipe, Violation};

use super::loss::{LossThreshold, check_partition_loss};

/// The maximum distance between the features of two versions of one file.
const MAX_SUCCESSOR_GAP_M: f64 = 1000.0;

/// The partitions that a layer has before an ingest (a run). For a merged layer, they are its merge inputs.
#[derive(Default)]
pub struct LayerBaseline<'a> {
    /// The first partition that was added for each key, with the name of its edition.
    by_key: BTreeMap<&'a str, (&'a str, &'a Partition)>,
    /// The live partitions of the run's edition, by series: the successive versions of one source file.
    by_series: BTreeMap<&'a str, Vec<&'a Partition>>,
}

impl<'a> LayerBaseline<'a> {
    /// Indexes `live`, the partitions of the run's edition, by series. To compare them by key too,
    /// pass them to [`Self::add_partitions`].
    pub fn new(live: &'a [Partition]) -> Self {
        let mut baseline = Self::default();
        for partition in live {
            if let Some(series) = partition.series() {
                baseline.by_series.entry(series).or_default().push(partition);
            }
        }
        baseline
    }

    /// Adds those `partitions` whose keys are not yet present. Add the newest first.
    pub fn add_partitions(
        &mut self,
        edition_name: &'a str,
        partitions: impl Iterator<Item = &'a Partition>,
    ) {
        for partition in partitions {
            self.by_key.entry(&partition.key).or_insert((edition_name, partition));
        }
    }

    /// Returns a violation for each large loss that the `partitions` of one file would cause.
    pub fn check_losses(&self, partitions: &[Partition]) -> Vec<Violation> {
        partitions
            .iter()
            .filter_map(|partition| self.check_key_loss(partition))
            .chain(self.check_series_loss(partitions))
            .collect()
    }

    /// Returns a violation for each existing partition of `edition_name` that one of `partitions` would
    /// replace with different features, if their source files have different names.
    ///
    /// A built-in dataset changes its file names over the years, so files that match it are exempt.
    pub fn check_replacements(
        &self,
        recipe: &Recipe,
        edition_name: &str,
        partitions: &[Partition],
    ) -> Vec<Violation> {
        let mut violations = Vec::new();
        if recipe.is_grid() || recipe.is_merged() || recipe.has_dedicated_reader() {
            return violations;
        }
        for new in partitions.iter().filter(|new| !recipe.is_built_in() || new.series().is_none()) {
            let Some(new_file) = new.citation() else { continue };
            for (old_edition_name, old) in self.find_replaced(new) {
                let Some(old_file) = old.citation() else { continue };
                // The planner rejects a partition that has no coverage and contains others, so that case
                // is not reported twice.
                let is_rejected_by_planner = old.key != new.key && new.coverage.is_empty();
                let are_both_downloaded = old_file.is_fetched() && new_file.is_fetched();
                if old_edition_name != edition_name
                    || is_rejected_by_planner
                    || is_successor(old, new)
                    || old.has_same_content(new)
                    || are_both_downloaded
                {
                    continue;
                }
                let cause = format!(
                    "{} would replace the features that {} gave to {edition_name}; to keep both, drop this hold \
                     and ingest them as one file, or tell them apart with a group `part` in the recipe's names",
                    new_file.location(),
                    old_file.location()
                );
                let cases = Diagnostic {
                    count: old.record_count(),
                    examples: vec![format!("partition {}", old.key)],
                };
                violations.push(Violation::new(Check::Loss, cause, cases));
            }
        }
        violations
    }

    /// Returns a violation if `new` has far fewer records than the partitions that it replaces.
    fn check_key_loss(&self, new: &Partition) -> Option<Violation> {
        let replaced = self.find_replaced(new);
        let &(edition_name, _) = replaced.first()?;
        let previous_count = replaced.iter().map(|(_, old)| old.record_count()).sum();
        check_partition_loss(edition_name, previous_count, new)
    }

    /// Returns the partitions with the key of `new`, or else those nested in it, as `14/polygon` is in
    /// `14`. A newer partition is not replaced, nor one that differs in being a fallback, except
    /// that a nationwide fallback is replaced by a primary partition of any year.
    fn find_replaced(&self, new: &Partition) -> Vec<(&'a str, &'a Partition)> {
        let Some(citation) = new.citation() else { return Vec::new() };
        let mut replaced: Vec<_> = if let Some(&same_key) = self.by_key.get(&*new.key) {
            vec![same_key]
        } else {
            let prefix = PartitionKey::new(&new.key).format_descendant_prefix();
            let nested =
                self.by_key.range(&*prefix..).take_while(|(key, _)| key.starts_with(&prefix));
            nested.map(|(_, &entry)| entry).collect()
        };
        replaced.retain(|(_, old)| {
            let is_nationwide_fallback = old.is_fallback() && old.key == PartitionKey::NATIONWIDE;
            is_nationwide_fallback && !new.is_fallback()
                || old.is_fallback() == new.is_fallback()
                    && is_not_newer_than(old, &citation.edition)
        });
        replaced
    }

    /// Returns a violation if a file lacks whole partitions of its series, and the loss is large.
    fn check_series_loss(&self, partitions: &[Partition]) -> Option<Violation> {
        let first = partitions.first()?;
        let edition = &first.citation()?.edition;
        let mut previous_count = 0;
        let mut missing_keys = Diagnostic::default();
        for old in self.by_series.get(first.series()?)? {
            if !is_not_newer_than(old, edition) {
                continue;
            }
            previous_count += old.record_count();
            if partitions.iter().all(|new| new.key != old.key) {
                missing_keys.add(&old.key);
            }
        }
        let new_count = partitions.iter().map(Partition::record_count).sum();
        if missing_keys.count == 0
            || !LossThreshold::PER_UNIT.is_exceeded(previous_count, new_count)
        {
            return None;
        }
        let cause = format!(
            "this file had {previous_count} records and has {new_count}, with none in some partitions"
        );
        Some(Violation::new(Check::Loss, cause, missing_keys))
    }
}

fn is_not_newer_than(partition: &Partition, edition: &Edition) -> bool {
    partition.citation().is_some_and(|citation| citation.edition <= *edition)
}

/// Returns whether `new` comes from another version of the file of `old`. Files from different
/// directories can share a name, so their features must also be close together.
fn is_successor(old: &Partition, new: &Partition) -> bool {
    let search_bounds = Bounds::from_degrees(old.bounds).buffer(MAX_SUCCESSOR_GAP_M);
    old.file_id() == new.file_id()
        && (!old.is_drawn()
            || !new.is_drawn()
            || search_bounds.intersects(Bounds::from_degrees(new.bounds)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::{build_partition, into_fallback};

    fn count_losses(live: &[Partition], new: Partition) -> usize {
        let mut baseline = LayerBaseline::new(live);
        baseline.add_partitions("test", live.iter());
        baseline.check_losses(&[new]).len()
    }

    #[test]
    fn only_a_file_that_is_not_older_can_cause_a_loss() {
        let live = [build_partition("13", "a", 2021, 100)];
        assert_eq!(count_losses(&live, build_partition("13", "a", 2022, 10)), 1);
        assert_eq!(count_losses(&live, build_partition("13", "a", 2022, 95)), 0);
        assert_eq!(count_losses(&live, build_partition("13", "a", 2020, 10)), 0);
    }

    #[test]
    fn an_excerpt_that_replaces_a_nationwide_fallback_is_a_loss() {
        let live = [into_fallback(build_partition("all", "fallback", 2025, 1000))];
        assert_eq!(count_losses(&live, build_partition("all", "primary", 2024, 70)), 1);
        assert_eq!(count_losses(&live, build_partition("all", "primary", 2024, 990)), 0);
    }

    #[test]
    fn a_whole_is_compared_with_the_sum_of_its_parts() {
        let live = [build_partition("14/x", "x", 2021, 50), build_partition("14/y", "y", 2021, 50)];
        assert_eq!(count_losses(&live, build_partition("14", "whole", 2022, 50)), 1);
        assert_eq!(count_losses(&live, build_partition("14", "whole", 2022, 100)), 0);
    }

    #[test]
    fn a_partition_that_vanishes_from_its_series_is_a_loss() {
        let live = [build_partition("13", "a", 2021, 50), build_partition("14", "a", 2021, 50)];
        assert_eq!(count_losses(&live, build_partition("13", "a", 2022, 50)), 1);
    }
}
