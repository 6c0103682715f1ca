//! Formats the items that several commands print: holds (failed validation checks), jobs, releases (builds
//! of a layer) and change counts.

use std::fmt::{self, Display};

use indicatif::{DecimalBytes, HumanCount};
use tochi_model::{Edition, SourceName};
use tochi_pipeline::admin::holds::Hold;
use tochi_pipeline::admin::releases::PartitionHashes;
use tochi_pipeline::job::JobKind;
use tochi_pipeline::report::{JobReport, ReleaseState, ReleaseSummary};
use tochi_query::change_counts::{ChangeCounts, RegionChangeCounts};

use super::text::format_count;

/// Formats a source with its edition, as in `plateau@2020`, or only the source if it is undated.
pub fn format_source_edition(source: &SourceName, edition: Option<&Edition>) -> String {
    match edition {
        Some(edition) => format!("{source}@{}", edition.day()),
        None => source.to_string(),
    }
}

/// Formats how many partitions two releases have in common.
pub fn format_unchanged_partitions(hashes: &PartitionHashes) -> String {
    let total_count = hashes.unchanged.len() + hashes.replaced.len();
    format!(
        "{} of {} untouched, by their SHA-256",
        hashes.unchanged.len(),
        format_count(total_count as u64, "partition")
    )
}

/// Formats the number of records without a position as a clause to append, which is empty for 0.
pub fn format_unlocated_count(count: u64) -> String {
    if count == 0 {
        return String::new();
    }
    format!(", {} kept with no position", format_count(count, "row"))
}

/// Displays a hold on one line.
pub struct HoldLine<'a> {
    pub hold: &'a Hold,
    /// `false` in a dry run, whose hold IDs do not exist in the real store.
    pub shows_id: bool,
}

impl Display for HoldLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Hold { id, source, unit_name, edition, cause, cases, .. } = self.hold;
        if self.shows_id {
            write!(f, "hold {id}")?;
        } else {
            write!(f, "held")?;
        }
        write!(f, ", {} {unit_name}: {cause}", format_source_edition(source, edition.as_ref()))?;
        if cases.count > 0 {
            write!(f, ": {cases}")?;
        }
        Ok(())
    }
}

/// Displays a job on one line.
pub struct JobLine<'a>(pub &'a JobReport);

impl Display for JobLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let JobReport { id, kind, state, source, subject, failure_count, cause, .. } = self.0;
        write!(f, "job {id}, {state}: {kind} ")?;
        // The subject of these jobs is a file name, which does not identify the source.
        if let Some(source) = source
            && matches!(kind, JobKind::Download | JobKind::Parse)
        {
            write!(f, "{source} ")?;
        }
        write!(f, "{subject}")?;
        if let Some(cause) = cause {
            write!(f, " ({}: {cause})", format_count(*failure_count as u64, "failure"))?;
        }
        Ok(())
    }
}

/// Displays a release on one line.
pub struct ReleaseLine<'a>(pub &'a ReleaseSummary);

impl Display for ReleaseLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let release = self.0;
        let state = match release.state {
            ReleaseState::Live => "live",
            ReleaseState::Staged => "staged for `tochi layer promote`",
            ReleaseState::Retained => "kept",
        };
        write!(
            f,
            "{} is {state}: {}, {}, {}{}",
            release.name,
            format_count(release.partition_count as u64, "partition"),
            format_count(release.tile_count, "tile"),
            DecimalBytes(release.bytes),
            format_unlocated_count(release.unlocated_count)
        )?;
        if let Some((id, built_at)) = release.id.zip(release.built_at) {
            write!(f, " (release {id}, {built_at})")?;
        }
        Ok(())
    }
}

/// Displays change counts as a table, with a row for each changed area and one for all the others.
pub struct DiffTable<'a> {
    /// The heading of the column of areas.
    pub title: &'a str,
    pub areas: &'a RegionChangeCounts,
}

impl Display for DiffTable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{:>12}{:>12}{:>12}{:>12}{:>12}  {}",
            "before", "after", "added", "changed", "removed", self.title
        )?;
        let (changed, unchanged): (Vec<_>, Vec<_>) =
            self.areas.0.iter().partition(|(_, counts)| counts.difference_count() > 0);
        for (region, counts) in changed {
            write_counts_row(f, counts, &region.label())?;
        }
        if !unchanged.is_empty() {
            let total: ChangeCounts = unchanged.iter().map(|&(_, counts)| counts).sum();
            write_counts_row(f, &total, &format_count(unchanged.len() as u64, "unchanged area"))?;
        }
        Ok(())
    }
}

fn write_counts_row(f: &mut fmt::Formatter<'_>, counts: &ChangeCounts, label: &str) -> fmt::Result {
    for count in [counts.before, counts.after, counts.added, counts.changed, counts.removed] {
        // `HumanCount` ignores the width, so it becomes a string first.
        write!(f, "{:>12}", HumanCount(count).to_string())?;
    }
    writeln!(f, "  {label}")
}
