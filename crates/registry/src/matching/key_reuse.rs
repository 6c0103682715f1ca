//! Splits the history of a record where its key has passed to another building.
//!
//! A source that renumbers its records can give an old key to a neighbor, and a source that finds a new
//! house on an old lot can keep the key. An asset ID must follow the key in neither case.

use anyhow::Result;
use tochi_model::precedence::is_primary_source;
use tochi_model::{Field, RecordId, RecordKind, Value};

use super::pairs::SAME_OUTLINE_IOU;
use crate::observations::history::{History, Period, load_histories};
use crate::observations::spatial_index::ObservationReader;

/// At or above this intersection over union, a source's new record is an old one under a new key.
pub const RENUMBERED_IOU: f64 = 0.7;

/// Appends to `histories` one part of `history` for each building that its record has described.
pub fn split_reused_key(
    reader: &mut ObservationReader<'_>,
    history: History,
    histories: &mut Vec<History>,
) -> Result<()> {
    // For each two consecutive periods, whether they describe different buildings.
    let mut is_break = Vec::new();
    for (old, new) in history.periods().zip(history.periods().skip(1)) {
        is_break.push(
            was_built_since(old, new)
                || is_draft_id_reused(old, new)
                || is_renumbered(reader, history.record_id, old, new)?,
        );
    }
    if is_break.contains(&true) {
        histories.extend(history.split_at(&is_break));
    } else {
        histories.push(history);
    }
    Ok(())
}

/// Returns the year of construction that `period` states.
pub fn get_built_year(period: &Period) -> Option<f64> {
    period.record.get(Field::Built).and_then(Value::as_number)
}

/// Returns whether `new` was built after the last edition that had `old`, unless `old` was itself
/// still under construction in that edition.
pub fn was_built_since(old: &Period, new: &Period) -> bool {
    let is_built_later = |period| {
        let years = get_built_year(period).zip(old.rank.edition.year());
        years.is_some_and(|(built_year, edition_year)| built_year > edition_year.into())
    };
    is_built_later(new) && !is_built_later(old)
}

/// Returns whether a draft's ID has moved to another position. An OpenStreetMap editor numbers new
/// elements from -1 in every file, so the ID then belongs to another building.
fn is_draft_id_reused(old: &Period, new: &Period) -> bool {
    let draft_prefixes = old.rank.source.draft_key_prefixes();
    draft_prefixes.iter().any(|prefix| old.record.key.starts_with(prefix))
        && !old.bounds().intersects(new.bounds())
}

/// Returns whether a record of the primary footprint source changed its footprint because the source
/// renumbered its records.
///
/// That is so if, in the same edition, another record gained the `old` footprint or lost the `new` one.
/// Otherwise the building itself has moved.
fn is_renumbered(
    reader: &mut ObservationReader<'_>,
    record_id: RecordId,
    old: &Period,
    new: &Period,
) -> Result<bool> {
    if !is_primary_source(old.rank.source) || old.shape()?.iou(new.shape()?) > SAME_OUTLINE_IOU {
        return Ok(false);
    }
    for (period, is_old) in [(old, true), (new, false)] {
        let mut entries = reader.list_intersecting(period.bounds(), RecordKind::Building)?;
        entries.retain(|entry| {
            entry.record_id != record_id && entry.rank.source == period.rank.source
        });
        let neighbors = load_histories(reader, entries, RecordKind::Building)?;
        for other in neighbors.iter().flat_map(History::periods) {
            let changed_in =
                if is_old { Some(&other.span.since) } else { other.span.until.as_ref() };
            let is_simultaneous = changed_in
                .is_some_and(|edition| old.rank.edition < *edition && *edition <= new.span.since);
            if is_simultaneous && period.shape()?.iou(other.shape()?) >= RENUMBERED_IOU {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
