//! The input and the output of planning the downloads of `tochi gather`.
//!
//! Each [`DownloadBatch`] becomes one unit, whose files are admitted or put on hold together.

use std::ops::RangeInclusive;

use tochi_geo::Bounds;
use tochi_model::{Diagnostics, Source};

use super::SourceWatch;
use crate::area::{Area, AreaExtents};
use crate::http::{Client, DownloadBatch, DownloadSpec};

/// What a source needs to know to plan its downloads.
pub struct PlanContext<'a> {
    pub client: &'a Client<'a>,
    /// The sources that are being gathered.
    pub selected: &'a [Source],
    pub extents: &'a AreaExtents,
    /// The editions to choose from, or `None` for the newest.
    pub years: Option<&'a RangeInclusive<u16>>,
    /// Called during a long listing with the number of completed requests and their total.
    pub on_listed: &'a dyn Fn(u64, u64),
}

impl PlanContext<'_> {
    /// Returns the bounding box of each area whose boundary is loaded. Of several areas with the same
    /// box, only the first is returned.
    pub fn list_bounding_boxes(&self) -> Vec<(&Area, Bounds)> {
        let mut boxes = Vec::new();
        for (area, extent) in self.extents {
            if let Some(bounds) = extent.iter().copied().reduce(Bounds::union)
                && boxes.iter().all(|&(_, other)| other != bounds)
            {
                boxes.push((area, bounds));
            }
        }
        boxes
    }
}

/// The downloads of one run, and what to record with them.
#[derive(Default)]
pub struct DownloadPlan {
    pub batches: Vec<DownloadBatch>,
    /// What later update checks revisit.
    pub watches: Vec<SourceWatch>,
    /// The names of units that their publisher has withdrawn.
    pub withdrawn_units: Vec<String>,
    /// One message for each source or area that was skipped.
    pub errors: Vec<String>,
    pub diagnostics: Diagnostics,
}

impl DownloadPlan {
    /// Adds `batch`, and a watch so that update checks revalidate its URL.
    pub fn add_watched(&mut self, batch: impl Into<DownloadBatch>) {
        let batch = batch.into();
        self.watches.push(SourceWatch::Files(batch.clone()));
        self.batches.push(batch);
    }

    /// Adds a watched query for `area`, as a unit that is named after both.
    pub fn add_area_query(&mut self, area: &Area, spec: DownloadSpec) {
        let name = format!("{} of {area}", spec.request.name);
        self.add_watched(DownloadBatch { name, specs: vec![spec] });
    }

    /// Records that the source `source_name` was skipped because of `error`.
    pub fn add_error(&mut self, source_name: &str, error: &anyhow::Error) {
        self.errors.push(format!("skipped {source_name}: {error:#}"));
    }
}
