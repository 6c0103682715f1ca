//! Builds the report of one or more runs. A run consists of the units (groups of input files) that one
//! command ingests.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;
use tochi_model::{Diagnostics, FeedCursor, RunId, Source, UnitId};
use tochi_query::buildings::{current, feed};
use tochi_registry::db::units::{self, Unit};
use tochi_registry::enrichment::registers;
use tochi_sources::DetectedInput;
use tochi_store::Tx;

use super::jobs::{JobReport, list_dead_letters};
use super::releases::{ReleaseReport, list_new_releases};
use super::unit::{UnitOutcome, UnitReport};
use super::watermark::RunWatermark;
use crate::context::Context;
use crate::db::diffs::{self, SourceDiff};
use crate::db::runs;
use crate::progress::phases::PhaseDuration;

/// The result of a command that processes data, such as `ingest` or `gather`.
#[derive(Debug, Serialize)]
pub struct RunReport {
    pub units: Vec<UnitReport>,
    /// The changes to each source and to each edition of a layer.
    #[serde(rename = "diff")]
    pub diffs: Vec<SourceDiff>,
    /// `None` in a dry run, which does not consolidate.
    pub buildings: Option<BuildingCounts>,
    pub releases: Vec<ReleaseReport>,
    /// Set only in a dry run.
    pub disk: Option<DiskEstimate>,
    /// Errors that belong to no unit, such as a file that is too damaged to be detected.
    pub errors: Vec<String>,
    /// The jobs that failed permanently during the run, except those of the failed units.
    pub dead_letters: Vec<JobReport>,
    /// Warnings that belong to no unit, such as skipped files.
    pub notes: Vec<String>,
    pub phases: Vec<PhaseDuration>,
}

/// A dry run's estimate of the bytes that the real run needs.
#[derive(Debug, Serialize)]
pub struct DiskEstimate {
    pub payloads: u64,
    pub database: u64,
    pub layers: u64,
    /// Temporary files, which are deleted when the run ends.
    pub scratch: u64,
}

/// The number of change feed entries of each kind that a run added.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct FeedCounts {
    pub created: u64,
    pub changed: u64,
    pub merged: u64,
    pub split: u64,
    pub gone: u64,
}

/// The changes to the published buildings.
#[derive(Debug, Serialize)]
pub struct BuildingCounts {
    #[serde(flatten)]
    pub changes: FeedCounts,
    /// The number of buildings in the whole registry.
    pub total: u64,
}

impl BuildingCounts {
    fn load(tx: &dyn Tx, feed_cursor: FeedCursor) -> Result<Self> {
        let [created, changed, merged, split, gone] = feed::count_changes_after(tx, feed_cursor)?;
        Ok(Self {
            changes: FeedCounts { created, changed, merged, split, gone },
            total: current::count_buildings(tx)?,
        })
    }
}

impl RunReport {
    /// Reports on an ingest of local files. `inputs` has each unit's files, and its ID unless the files
    /// were unchanged.
    pub(crate) fn from_files<'a>(
        context: &Context<'_>,
        inputs: impl Iterator<Item = (&'a Vec<DetectedInput>, Option<UnitId>)>,
        watermark: RunWatermark,
        errors: Vec<String>,
        diagnostics: &Diagnostics,
    ) -> Result<Self> {
        context.store.db.read(|tx| {
            let mut unit_reports = Vec::new();
            let mut unit_ids = Vec::new();
            for (files, unit_id) in inputs {
                unit_reports.extend(UnitReport::from_files(tx, files, unit_id)?);
                unit_ids.extend(unit_id);
            }
            let units = units::get_units(tx, &unit_ids)?;
            Self::load(context, tx, &units, unit_reports, watermark, errors, diagnostics)
        })
    }

    /// Reports on the units of `runs` and of their follow-up runs that were created after `watermark`.
    pub(crate) fn from_runs(
        context: &Context<'_>,
        runs: &[RunId],
        watermark: RunWatermark,
        errors: Vec<String>,
        diagnostics: &Diagnostics,
    ) -> Result<Self> {
        context.store.db.read(|tx| {
            let all_runs = [runs, &runs::list_follow_up_runs(tx, runs)?].concat();
            let units = units::list_units_after(tx, &all_runs, watermark.last_unit)?;
            let unit_reports = UnitReport::from_units(tx, &context.recipes, &units)?;
            Self::load(context, tx, &units, unit_reports, watermark, errors, diagnostics)
        })
    }

    fn load(
        context: &Context<'_>,
        tx: &dyn Tx,
        units: &[Unit],
        unit_reports: Vec<UnitReport>,
        watermark: RunWatermark,
        errors: Vec<String>,
        diagnostics: &Diagnostics,
    ) -> Result<Self> {
        let mut notes: Vec<_> = diagnostics.format_lines().collect();
        let has_register =
            unit_reports.iter().any(|unit| unit.source.source().is_some_and(Source::is_register));
        if has_register && let row_count @ 1.. = registers::list_unmatched_rows(tx)?.len() {
            notes.push(format!(
                "rows that fit no building, or several: {row_count}, which `tochi review rows` lists"
            ));
        }

        let mut dead_letters = list_dead_letters(tx)?;
        dead_letters.retain(|job| {
            let is_reported_by_unit = units.iter().any(|unit| Some(unit.id) == job.unit_id);
            !is_reported_by_unit && job.time >= Some(watermark.time)
        });

        let runs = Vec::from_iter(units.iter().map(|unit| unit.run).collect::<BTreeSet<_>>());
        let mut diffs = merge_diffs(diffs::list_diffs(tx, &runs, watermark.last_diff)?);
        // Concurrent runs are admitted in any order, so list each source by its first run.
        diffs.sort_by_cached_key(|diff| {
            let source_name = diff.source.split('@').next();
            let source_units = units.iter().filter(|unit| Some(unit.source.name()) == source_name);
            source_units.map(|unit| unit.run).min()
        });
        Ok(Self {
            units: unit_reports,
            diffs,
            buildings: Some(BuildingCounts::load(tx, watermark.feed_cursor)?),
            releases: list_new_releases(tx, watermark)?,
            disk: None,
            errors,
            dead_letters,
            notes,
            phases: context.phases.list_durations(),
        })
    }

    /// Returns whether this is the report of a dry run.
    pub fn is_dry_run(&self) -> bool {
        self.disk.is_some()
    }

    /// Returns each change that `--scope` or `--protect` forbade.
    pub fn refusals(&self) -> impl Iterator<Item = &String> {
        self.diffs.iter().flat_map(|diff| &diff.refusals)
    }

    /// Returns whether `--scope` or `--protect` forbade any change.
    pub fn is_refused(&self) -> bool {
        self.refusals().next().is_some()
    }

    /// Counts the units with `outcome`.
    pub fn count_units(&self, outcome: UnitOutcome) -> usize {
        self.units.iter().filter(|unit| unit.state == outcome).count()
    }

    /// Counts the failed units and the errors that belong to no unit.
    pub fn count_failures(&self) -> usize {
        self.count_units(UnitOutcome::Failed) + self.errors.len()
    }
}

/// Merges successive diffs into one for each source, which goes from the counts before the first to the
/// counts after the last.
fn merge_diffs(diffs: Vec<SourceDiff>) -> Vec<SourceDiff> {
    let mut merged = Vec::<SourceDiff>::new();
    for diff in diffs {
        let Some(earlier) = merged.iter_mut().find(|earlier| earlier.source == diff.source) else {
            merged.push(diff);
            continue;
        };
        earlier.refusals.extend(diff.refusals);
        earlier.notes.extend(diff.notes);
        for (&region, later_counts) in &diff.areas.0 {
            let counts = earlier.areas.get_or_insert(region);
            let baseline_count = counts.before;
            counts.merge(later_counts);
            counts.set_baseline_count(baseline_count);
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn diffs_of_one_source_are_merged_in_order() {
        let create_diff = |source: &str, note: &str| SourceDiff {
            source: source.into(),
            notes: vec![note.into()],
            ..SourceDiff::default()
        };
        let merged = merge_diffs(vec![
            create_diff("osm", "first"),
            create_diff("plateau", "second"),
            create_diff("osm", "third"),
        ]);
        assert_eq!(merged.len(), 2);
        assert_eq!(merged[0].notes, ["first", "third"]);
        assert_eq!(merged[1].source, "plateau");
    }
}
