//! Reads the change feed. The table `feed` has one row for each page (published version of a building),
//! and the view `pages` joins that row to the page's details.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};
use tochi_model::{BuildingNumber, FeedCursor, Instant};
use tochi_store::{Json, Tx, define_row, params, text_column};
use utoipa::ToSchema;

use super::to_time_bound;

/// What a feed entry says happened to a building.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[schema(as = Kind)]
pub enum ChangeKind {
    Created,
    Changed,
    /// The ID now redirects to another building.
    Merged,
    /// The building was part of another until now.
    Split,
    /// No source has the building any more.
    Gone,
}

impl ChangeKind {
    /// All kinds, in the order of their declaration.
    pub const ALL: [Self; 5] =
        [Self::Created, Self::Changed, Self::Merged, Self::Split, Self::Gone];

    /// Returns the name that the database and JSON use.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

text_column!(ChangeKind);

define_row! {
    pub struct FeedRow {
        pub cursor: FeedCursor = "id",
        pub number: BuildingNumber = "building",
        pub recorded_at: Instant = "recorded_at",
        pub kind: ChangeKind = "kind",
        /// The building that this one was merged into, or split from.
        pub other: Option<BuildingNumber> = "other",
        /// Whether a merge is permanent.
        pub is_retired: bool = "retired",
        /// The names of the fields and sections that changed.
        pub fields: Option<Json<Vec<String>>> = "fields",
    }

    pub struct KindCountRow {
        pub kind: ChangeKind = "kind",
        pub entry_count: u64 = "COUNT(*)",
    }
}

/// Returns whether the feed has an entry at `cursor`.
pub fn has_entry(tx: &dyn Tx, cursor: FeedCursor) -> Result<bool> {
    tx.has_rows("SELECT 1 FROM feed WHERE id = ?1", &params![cursor])
}

/// Returns the cursor of the last entry, or 0 if the feed is empty.
pub fn get_last_cursor(tx: &dyn Tx) -> Result<FeedCursor> {
    tx.query_value("SELECT COALESCE(MAX(id), 0) FROM feed", &[])
}

/// Returns the cursor of the first entry after `cursor`.
pub fn find_next_cursor(tx: &dyn Tx, cursor: FeedCursor) -> Result<Option<FeedCursor>> {
    tx.query_optional_value(
        "SELECT id FROM feed WHERE id > ?1 ORDER BY id LIMIT 1",
        &params![cursor],
    )
}

/// Counts the entries after `cursor` by kind.
pub fn count_by_kind(tx: &dyn Tx, cursor: FeedCursor) -> Result<Vec<KindCountRow>> {
    tx.select_all("FROM feed WHERE id > ?1 GROUP BY kind", &params![cursor])
}

/// Returns the first `limit` entries after `cursor`, the oldest first.
pub fn list_after(tx: &dyn Tx, cursor: FeedCursor, limit: i64) -> Result<Vec<FeedRow>> {
    tx.select_all("FROM pages WHERE id > ?1 ORDER BY id LIMIT ?2", &params![cursor, limit])
}

/// Returns the last `limit` entries before `cursor`, the newest first.
pub fn list_before(tx: &dyn Tx, cursor: FeedCursor, limit: i64) -> Result<Vec<FeedRow>> {
    tx.select_all("FROM pages WHERE id < ?1 ORDER BY id DESC LIMIT ?2", &params![cursor, limit])
}

/// Returns the entries of the building `number` up to `known_at`, the oldest first.
pub fn list_for_building(
    tx: &dyn Tx,
    number: BuildingNumber,
    known_at: Option<Instant>,
) -> Result<Vec<FeedRow>> {
    tx.select_all(
        "FROM pages WHERE building = ?1 AND recorded_at <= ?2 ORDER BY recorded_at",
        &params![number, to_time_bound(known_at)],
    )
}

/// Returns the merges and splits up to `known_at` that have `number` on either side, in any order.
pub fn list_merges_and_splits(
    tx: &dyn Tx,
    number: BuildingNumber,
    known_at: Option<Instant>,
) -> Result<Vec<FeedRow>> {
    let mut rows = Vec::new();
    // Each side has its own query, so that each can use the index on its column.
    for column in ["building", "other"] {
        let clauses = format!(
            "FROM pages WHERE {column} = ?1 AND recorded_at <= ?2 AND kind IN ('merged', 'split')"
        );
        rows.extend(tx.select_all::<FeedRow>(&clauses, &params![number, to_time_bound(known_at)])?);
    }
    Ok(rows)
}
