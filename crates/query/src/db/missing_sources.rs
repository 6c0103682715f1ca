//! Reads `missing_sources`, which has a row for each mesh (1 km grid square) that a failed unit should
//! have covered. A unit is one input of an ingest run, which is admitted or rejected as a whole.

use std::ops::RangeInclusive;

use anyhow::Result;
use tochi_model::{Instant, Source};
use tochi_store::{Tx, define_row, params};

define_row! {
    pub struct FailedUnitRow {
        pub source: Source = "source",
        pub unit_name: String = "unit",
        pub failed_at: Instant = "MAX(failed_at)",
        pub mesh_count: u64 = "COUNT(*)",
    }
}

/// Returns the failed units that affect any mesh in `mesh_keys`, sorted by source and name.
pub fn list_failed_units(
    tx: &dyn Tx,
    mesh_keys: RangeInclusive<i64>,
) -> Result<Vec<FailedUnitRow>> {
    tx.select_all(
        "FROM missing_sources WHERE mesh BETWEEN ?1 AND ?2 GROUP BY 1, 2 ORDER BY 1, 2",
        &params![*mesh_keys.start(), *mesh_keys.end()],
    )
}
