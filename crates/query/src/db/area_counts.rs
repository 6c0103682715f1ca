//! Reads `area_counts`, which counts the existing buildings of each area by source and edition.
//!
//! A row with an empty `source` has the area's total. A prefecture has an empty `parent`.

use anyhow::Result;
use tochi_model::{Edition, Instant};
use tochi_store::{Tx, define_row, params};

define_row! {
    pub struct AreaCountRow {
        pub code: String = "area",
        pub source_name: String = "source",
        pub edition: Edition = "edition",
        pub name: Option<String> = "name",
        pub building_count: u64 = "buildings",
        /// The time of the latest retrieval.
        pub retrieved_at: Instant = "retrieved_at",
    }
}

/// Selects areas by their codes.
#[derive(Clone, Copy)]
pub enum AreaSelector<'a> {
    /// Every municipality, and the buildings that have no area.
    Municipalities,
    ChildrenOf(&'a str),
    One {
        parent: &'a str,
        code: &'a str,
    },
}

/// Returns the non-zero counts of the selected areas, sorted by area, source and edition.
pub fn list_counts(tx: &dyn Tx, selector: AreaSelector<'_>) -> Result<Vec<AreaCountRow>> {
    let (condition, params) = match selector {
        AreaSelector::Municipalities => {
            ("LENGTH(parent) = 2 OR parent = '' AND area = ''", Vec::new())
            // Five-digit municipality codes have a two-digit prefecture code as their parent.
        }
        AreaSelector::ChildrenOf(parent) => ("parent = ?1", params![parent].to_vec()),
        AreaSelector::One { parent, code } => {
            ("parent = ?1 AND area = ?2", params![parent, code].to_vec())
        }
    };
    tx.select_all(
        &format!("FROM area_counts WHERE ({condition}) AND buildings > 0 ORDER BY 1, 2, 3"),
        &params,
    )
}

/// Returns the number of existing buildings in the whole registry.
pub fn count_buildings(tx: &dyn Tx) -> Result<u64> {
    let sql = "SELECT CAST(COALESCE(SUM(buildings), 0) AS BIGINT) FROM area_counts
               WHERE parent = '' AND source = ''";
    tx.query_value(sql, &[])
}

/// Returns the sorted names of the sources that existing buildings cite, including the empty name.
pub fn list_source_names(tx: &dyn Tx) -> Result<Vec<String>> {
    tx.query_values(
        "SELECT DISTINCT source FROM area_counts WHERE parent = '' AND buildings > 0 ORDER BY 1",
        &[],
    )
}
