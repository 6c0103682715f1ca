//! The job kinds, and how the queue and the worker treat each.

use std::str::FromStr;

use anyhow::{Context, Result};
use serde::Serialize;
use strum::{Display, EnumString, IntoStaticStr};
use tochi_store::Durability;
use tochi_store::queue::Lease;

use crate::progress::Stage;
use crate::progress::phases::Phase;

/// The priority of audit, enrich and reverse geocoding jobs. Only release jobs have a lower one.
pub(crate) const BACKGROUND_PRIORITY: i64 = 1 << 46;

/// The priority of an urgent download: above that of any other download, and below that of parsing.
pub(crate) const URGENT_DOWNLOAD_PRIORITY: i64 = 3 << 46;

/// The maximum number of buildings that one lease publishes.
pub(super) const PUBLISH_BATCH_SIZE: i64 = 2048;

/// A class of jobs that are scheduled alike. Its name is stored in the queue and labels the metrics.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Display,
    EnumString,
    IntoStaticStr,
    Serialize,
)]
#[serde(into = "&'static str")]
#[strum(serialize_all = "lowercase")]
pub enum JobKind {
    #[strum(serialize = "fetch")]
    Download,
    #[strum(serialize = "gather")]
    Parse,
    Admit,
    Consolidate,
    Publish,
    #[strum(serialize = "settle")]
    Enrich,
    #[strum(serialize = "reverse")]
    ReverseGeocode,
    Release,
    Audit,
}

impl JobKind {
    /// Every kind.
    pub const ALL: [Self; 9] = [
        Self::Download,
        Self::Parse,
        Self::Admit,
        Self::Consolidate,
        Self::Publish,
        Self::Enrich,
        Self::ReverseGeocode,
        Self::Release,
        Self::Audit,
    ];

    /// Returns the kind of the jobs in `lease`.
    pub fn from_lease(lease: &Lease) -> Result<Self> {
        Self::from_str(&lease.kind).with_context(|| format!("unknown job kind {:?}", lease.kind))
    }

    /// Returns the stored name.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Returns the lowest queue priority of this kind. Higher priorities are claimed first.
    ///
    /// Later stages come first, so that a building is published while its data is still cached. The low
    /// 46 bits are zero here, and hold each job's weight (its size) in the queue. The largest job of a
    /// kind therefore starts first, and the threads finish at about the same time.
    pub const fn priority(self) -> i64 {
        match self {
            Self::Release => 0,
            Self::Audit | Self::Enrich | Self::ReverseGeocode => BACKGROUND_PRIORITY,
            Self::Download => 1 << 47,
            Self::Parse => 1 << 48,
            Self::Admit => 3 << 47,
            Self::Consolidate => 2 << 48,
            Self::Publish => 3 << 48,
        }
    }

    /// Returns the maximum total weight of the jobs that share one lease and one transaction.
    pub fn batch_size(self) -> i64 {
        if self == Self::Publish { PUBLISH_BATCH_SIZE } else { 1 }
    }

    /// Returns the durability of the job's commit. A result that readers can see is flushed at once.
    /// Any other is computed again if a crash loses it.
    pub(crate) fn durability(self) -> Durability {
        match self {
            Self::Publish | Self::Release => Durability::Immediate,
            _ => Durability::Deferred,
        }
    }

    /// Returns the phase that the whole job is timed as. A release job times its steps itself.
    pub(crate) fn phase(self) -> Option<Phase> {
        match self {
            Self::Download => Some(Phase::Downloading),
            Self::Parse => Some(Phase::Parsing),
            Self::Admit => Some(Phase::Validating),
            Self::Consolidate | Self::Enrich => Some(Phase::Consolidating),
            Self::Publish => Some(Phase::Publishing),
            Self::Audit => Some(Phase::Auditing),
            Self::ReverseGeocode | Self::Release => None,
        }
    }

    /// Returns the progress bar that the jobs' weights count towards.
    pub(crate) fn progress_stage(self) -> Option<Stage> {
        match self {
            Self::Download => Some(Stage::Download),
            Self::Parse => Some(Stage::Parse),
            Self::Consolidate => Some(Stage::Consolidate),
            Self::Publish => Some(Stage::Publish),
            Self::Admit | Self::Enrich | Self::ReverseGeocode | Self::Release | Self::Audit => None,
        }
    }

    /// Returns whether the job can need a recipe or write a layer object.
    pub(crate) fn may_use_layers(self) -> bool {
        !matches!(self, Self::Consolidate | Self::Publish)
    }

    /// Returns whether a retry runs in a subprocess. Publish jobs are exempt, because they parse no
    /// external input and are too numerous.
    pub(crate) fn is_retry_isolated(self) -> bool {
        self != Self::Publish
    }
}

/// Returns the batch size of the kind with this stored name, or 1 if the name is unknown.
pub fn get_batch_size(kind_name: &str) -> i64 {
    JobKind::from_str(kind_name).map_or(1, JobKind::batch_size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_names_are_stable() {
        let expected = "fetch gather admit consolidate publish settle reverse release audit";
        assert_eq!(JobKind::ALL.map(JobKind::name).join(" "), expected);
        assert_eq!(serde_json::to_string(&JobKind::Download).unwrap(), r#""fetch""#);
    }

    #[test]
    fn later_stages_have_higher_priorities() {
        use JobKind::{Admit, Consolidate, Download, Enrich, Parse, Publish, Release};
        let kinds = [Release, Enrich, Download, Parse, Admit, Consolidate, Publish];
        assert!(kinds.map(JobKind::priority).is_sorted_by(|lower, higher| lower < higher));
    }

    #[test]
    fn only_publish_jobs_are_batched() {
        assert_eq!(["publish", "gather", "unknown"].map(get_batch_size), [2048, 1, 1]);
    }
}
