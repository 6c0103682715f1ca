//! Describes what runs did. Field names are keys of the `--json` output, unless serde renames them.

mod jobs;
mod releases;
mod run;
mod unit;
mod watermark;

pub use self::jobs::{JobReport, list_dead_letters, list_jobs};
pub use self::releases::{ReleaseReport, ReleaseState, ReleaseSummary};
pub use self::run::{BuildingCounts, DiskEstimate, FeedCounts, RunReport};
pub use self::unit::{RowSummary, UnitOutcome, UnitReport, get_record_noun};
pub use self::watermark::RunWatermark;
pub use crate::db::diffs::SourceDiff;
