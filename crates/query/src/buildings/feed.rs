//! The change feed, which has one entry for each page (published version of a building), in the order
//! of publication. A [`FeedCursor`] identifies an entry.

use std::ops::RangeInclusive;

use anyhow::Result;
use serde::Serialize;
use tochi_model::{AssetId, FeedCursor, IdKey, Instant, Lang};
use tochi_store::Tx;
use utoipa::ToSchema;

use crate::db::feed::FeedRow;
pub use crate::db::feed::{ChangeKind, get_last_cursor};
use crate::{db, site};

/// The number of entries that a request returns unless it sets a limit.
pub const DEFAULT_ENTRY_LIMIT: u32 = 1000;
/// The highest limit that a request may set.
pub const MAX_ENTRY_LIMIT: u32 = 100_000;

/// One change to one building.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Entry)]
pub struct FeedEntry {
    #[schema(value_type = i64)]
    pub cursor: FeedCursor,
    pub id: AssetId,
    pub recorded_at: Instant,
    pub kind: ChangeKind,
    /// The building that it was merged into, or split from.
    pub other: Option<AssetId>,
    /// Whether a merge is permanent.
    pub retired: bool,
    /// The names of the fields and sections that changed.
    pub fields: Vec<String>,
}

impl FeedEntry {
    /// Describes the change in a short phrase.
    pub fn summary(&self, lang: Lang) -> String {
        let fields = self.fields.join(", ");
        lang.select(match (self.kind, self.other) {
            (ChangeKind::Merged, Some(other)) if self.retired => {
                [format!("merged into {other}"), format!("{other}に統合")]
            }
            (ChangeKind::Merged, Some(other)) => [
                format!("leads to {other} while its outline is related to that"),
                format!("外形が関連する間は{other}を参照"),
            ],
            (ChangeKind::Split, Some(other)) => {
                [format!("split from {other}"), format!("{other}から分割")]
            }
            (ChangeKind::Changed, _) => [format!("changed: {fields}"), format!("変更：{fields}")],
            (ChangeKind::Gone, _) => ["gone".into(), "滅失".into()],
            (kind, _) => [kind.name().into(), "新規".into()],
        })
    }
}

/// One page of the feed.
#[derive(Debug, Serialize, ToSchema)]
pub struct Changes {
    pub changes: Vec<FeedEntry>,
    /// The cursor to pass in the next request.
    #[schema(value_type = i64)]
    pub next: FeedCursor,
    /// Whether the feed already has entries after `next`.
    pub more: bool,
}

/// The error for a cursor that no entry of this feed has.
#[derive(Debug, thiserror::Error)]
#[error(
    "the feed ends at {last_cursor} and has no entry {cursor}, so that cursor is from another registry, or from before a restore; read the feed again from 0"
)]
pub struct UnknownCursor {
    cursor: FeedCursor,
    last_cursor: FeedCursor,
}

/// Returns up to `limit` entries after `cursor`. No entry is ever inserted at or before a cursor that
/// a client has received.
pub fn list_changes_after(
    tx: &dyn Tx,
    cursor: FeedCursor,
    limit: u32,
) -> Result<Result<Changes, UnknownCursor>> {
    // Cursors skip ahead after a restore, so a cursor from the lost history falls into the gap.
    if cursor > FeedCursor::START && !db::feed::has_entry(tx, cursor)? {
        return Ok(Err(UnknownCursor { cursor, last_cursor: get_last_cursor(tx)? }));
    }
    // One extra row shows whether there are more.
    let rows = db::feed::list_after(tx, cursor, i64::from(limit) + 1)?;
    let mut changes = to_entries(site::load_id_key(tx)?, rows);
    let more = changes.len() > limit as usize;
    changes.truncate(limit as usize);
    let next = changes.last().map_or(cursor, |entry| entry.cursor);
    Ok(Ok(Changes { changes, next, more }))
}

/// Returns the last `limit` entries before `cursor`, the newest first.
pub fn list_entries_before(tx: &dyn Tx, cursor: FeedCursor, limit: u32) -> Result<Vec<FeedEntry>> {
    Ok(to_entries(site::load_id_key(tx)?, db::feed::list_before(tx, cursor, limit.into())?))
}

/// Returns the entries of one building up to `known_at`, the oldest first.
pub fn list_building_entries(
    tx: &dyn Tx,
    id: AssetId,
    known_at: Option<Instant>,
) -> Result<Vec<FeedEntry>> {
    let id_key = site::load_id_key(tx)?;
    Ok(to_entries(id_key, db::feed::list_for_building(tx, id_key.decode(id), known_at)?))
}

/// Returns the merges and splits up to `known_at` that have `id` on either side, the oldest first.
pub fn list_lineage(tx: &dyn Tx, id: AssetId, known_at: Option<Instant>) -> Result<Vec<FeedEntry>> {
    let id_key = site::load_id_key(tx)?;
    let mut entries =
        to_entries(id_key, db::feed::list_merges_and_splits(tx, id_key.decode(id), known_at)?);
    entries.sort_by_key(|entry| entry.cursor);
    Ok(entries)
}

/// Counts the entries after `cursor` for each kind of [`ChangeKind::ALL`].
pub fn count_changes_after(
    tx: &dyn Tx,
    cursor: FeedCursor,
) -> Result<[u64; ChangeKind::ALL.len()]> {
    let rows = db::feed::count_by_kind(tx, cursor)?;
    Ok(ChangeKind::ALL
        .map(|kind| rows.iter().find(|row| row.kind == kind).map_or(0, |row| row.entry_count)))
}

/// Returns ranges of at most `width` cursors that together have every entry, and skip the gaps.
pub fn split_into_ranges(tx: &dyn Tx, width: i64) -> Result<Vec<RangeInclusive<FeedCursor>>> {
    let last_cursor = get_last_cursor(tx)?;
    let mut ranges = Vec::new();
    let mut range_end = FeedCursor::START;
    while let Some(range_start) = db::feed::find_next_cursor(tx, range_end)? {
        range_end = last_cursor.min(FeedCursor(range_start.0 + width - 1));
        ranges.push(range_start..=range_end);
    }
    Ok(ranges)
}

fn to_entries(id_key: IdKey, rows: Vec<FeedRow>) -> Vec<FeedEntry> {
    let to_entry = |row: FeedRow| FeedEntry {
        cursor: row.cursor,
        id: id_key.encode(row.number),
        recorded_at: row.recorded_at,
        kind: row.kind,
        other: match row.kind {
            ChangeKind::Merged | ChangeKind::Split => row.other.map(|number| id_key.encode(number)),
            ChangeKind::Created | ChangeKind::Changed | ChangeKind::Gone => None,
        },
        retired: row.is_retired,
        fields: row.fields.unwrap_or_default().0,
    };
    rows.into_iter().map(to_entry).collect()
}
