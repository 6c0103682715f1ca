//! Marks the start of a run, so that its report can leave out everything earlier.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tochi_layers::db::releases;
use tochi_model::{DiffId, FeedCursor, Instant, ReleaseId, UnitId};
use tochi_query::buildings::feed;
use tochi_registry::db::units;
use tochi_store::Tx;

use crate::db::diffs;

/// The highest IDs and the time at the start of a run. An approved notice stores it as JSON.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RunWatermark {
    #[serde(rename = "cursor")]
    pub(super) feed_cursor: FeedCursor,
    #[serde(rename = "release")]
    pub(super) last_release: ReleaseId,
    #[serde(rename = "unit")]
    pub(super) last_unit: UnitId,
    #[serde(rename = "diff")]
    pub(super) last_diff: DiffId,
    pub(super) time: Instant,
}

impl RunWatermark {
    /// Reads the current highest IDs and the database's clock.
    pub fn capture(tx: &dyn Tx) -> Result<Self> {
        Ok(Self {
            last_release: releases::get_max_release_id(tx)?,
            last_unit: units::get_max_unit_id(tx)?,
            last_diff: diffs::get_last_diff_id(tx)?,
            feed_cursor: feed::get_last_cursor(tx)?,
            time: Instant::from_micros(tx.now()?)?,
        })
    }

    /// Advances past the units and diffs that exist now. The buildings and releases that earlier runs
    /// have published since `self` was captured are still reported.
    pub fn skip_earlier_runs(self, tx: &dyn Tx) -> Result<Self> {
        Ok(Self {
            last_unit: units::get_max_unit_id(tx)?,
            last_diff: diffs::get_last_diff_id(tx)?,
            ..self
        })
    }
}
