//! Reads `pages`, which has every published version of each building, and `page_records`, which maps
//! record keys and real estate IDs to buildings. The ID of a page is also its cursor in the feed.

use anyhow::Result;
use tochi_model::{Building, BuildingNumber, CitationRef, FeedCursor, Instant, Photo, Venue};
use tochi_store::{Json, Param, Tx, define_row, params, to_raw_ids};

use super::to_time_bound;

define_row! {
    /// One version of a building. The page of a merged building is a redirect, which has no `body`,
    /// `citation_refs` or `mesh_key`.
    pub struct PageRow {
        pub recorded_at: Instant = "recorded_at",
        pub body: Option<Json<Building>> = "body",
        pub citation_refs: Option<Json<Vec<CitationRef>>> = "citations",
        pub venues: Option<Json<Vec<Venue>>> = "venues",
        pub photos: Option<Json<Vec<Photo>>> = "photos",
        pub mesh_key: Option<i64> = "mesh",
        /// For a redirect, its target.
        pub other: Option<BuildingNumber> = "other",
        /// For a redirect, whether it is permanent.
        pub is_retired: bool = "retired",
    }

    /// The undecoded body of a page that is not a redirect.
    pub struct BodyRow {
        pub cursor: FeedCursor = "id",
        pub number: BuildingNumber = "building",
        pub body: String = "body",
    }

    /// The building that a record key resolves to.
    pub struct RecordOwnerRow {
        pub record_key: String = "record",
        pub number: BuildingNumber = "building",
    }
}

/// Returns the version of the building `number` that was current at `known_at`.
pub fn find_version(
    tx: &dyn Tx,
    number: BuildingNumber,
    known_at: Option<Instant>,
) -> Result<Option<PageRow>> {
    tx.select_optional(
        "FROM pages WHERE building = ?1 AND recorded_at <= ?2 ORDER BY recorded_at DESC LIMIT 1",
        &params![number, to_time_bound(known_at)],
    )
}

/// Returns the bodies of the pages at `cursors`, in any order and without redirects.
pub fn load_bodies(tx: &dyn Tx, cursors: &[FeedCursor]) -> Result<Vec<BodyRow>> {
    let raw_cursors = to_raw_ids(cursors);
    tx.select_all(
        "FROM pages WHERE id = ANY(?1) AND body IS NOT NULL",
        &[Param::Ints(&raw_cursors)],
    )
}

/// Returns every building that each of `record_keys` has resolved to up to `known_at`, the latest last.
pub fn list_record_owners(
    tx: &dyn Tx,
    record_keys: &[&str],
    known_at: Option<Instant>,
) -> Result<Vec<RecordOwnerRow>> {
    tx.select_all(
        "FROM page_records WHERE record = ANY(?1) AND recorded_at <= ?2
         ORDER BY record, recorded_at, building",
        &params![Param::Texts(record_keys), to_time_bound(known_at)],
    )
}
