//! Finds record keys that several files use, which may or may not mean the same building.

use anyhow::Result;
use tochi_geo::Bounds;
use tochi_model::{Source, UnitId};
use tochi_store::Tx;

use crate::db::records;
use crate::db::spatial_index::{for_each_unit_row, unpack_entries};

/// Two drafts with one key are different buildings above this distance, in units of 1e-7 degrees (100 m).
const MAX_DRAFT_DISTANCE: i64 = 10_000;

/// Returns the sorted keys that occur in more than one file of `unit`. Only one occurrence of each
/// becomes current.
pub fn find_duplicate_keys(tx: &dyn Tx, unit: UnitId) -> Result<Vec<String>> {
    find_repeated_keys(tx, unit, |_, _| true)
}

/// Returns the sorted keys that different files of `unit` give to records at different positions.
pub fn find_key_collisions(tx: &dyn Tx, unit: UnitId) -> Result<Vec<String>> {
    find_repeated_keys(tx, unit, |first, second| !first.intersects(second))
}

/// Returns the keys of the draft records in `unit` that an earlier file had over 100 m away.
///
/// A draft is an element that has not been uploaded to its source. An OpenStreetMap editor numbers drafts
/// from -1 in every file, so two files with one name can share these keys.
pub fn find_draft_collisions(tx: &dyn Tx, unit: UnitId) -> Result<Vec<String>> {
    let mut keys = Vec::new();
    for &prefix in Source::ALL.into_iter().flat_map(Source::draft_key_prefixes) {
        // The tilde sorts after all digits, so the range contains every key with this prefix.
        let last_key = format!("{prefix}~");
        let key_range = [prefix, last_key.as_str()];
        keys.extend(records::list_keys_moved_by_unit(tx, unit, key_range, MAX_DRAFT_DISTANCE)?);
    }
    Ok(keys)
}

/// Returns the sorted keys that occur in two files of `unit`, with bounds that satisfy `is_selected`.
fn find_repeated_keys(
    tx: &dyn Tx,
    unit: UnitId,
    is_selected: fn(Bounds, Bounds) -> bool,
) -> Result<Vec<String>> {
    let mut occurrences = Vec::new();
    for_each_unit_row(tx, unit, |row| {
        let entries = unpack_entries(row.entries);
        occurrences
            .extend(entries.map(|entry| (entry.record_id, row.retrieval, entry.location.bounds)));
        Ok(())
    })?;
    occurrences.sort_unstable_by_key(|&(record_id, retrieval, _)| (record_id, retrieval));
    occurrences.dedup_by_key(|&mut (record_id, retrieval, _)| (record_id, retrieval));
    let mut repeated_ids: Vec<_> = occurrences
        .array_windows()
        .filter(|[(record_id, _, bounds), (next_id, _, next_bounds)]| {
            record_id == next_id && is_selected(*bounds, *next_bounds)
        })
        .map(|[(record_id, ..), _]| *record_id)
        .collect();
    repeated_ids.dedup();
    let mut keys = records::list_keys(tx, &repeated_ids)?;
    keys.sort_unstable();
    Ok(keys)
}
