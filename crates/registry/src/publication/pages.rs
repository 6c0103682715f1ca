//! Publishes recorded changes as pages, each with its entry in the change feed. A page is one immutable
//! version of a building's document.
//!
//! Publishing a building up to some time first publishes all of its earlier changes. So the pages of
//! each building appear in order, and a job that runs late or twice has nothing left to do.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rustc_hash::FxHashMap;
use tochi_model::{BuildingNumber, FeedCursor};
use tochi_query::buildings::feed::ChangeKind;
use tochi_store::{LockName, Tx};

use super::backlog::{NewPage, load_backlogs};
use super::{area_counts, search_index};
use crate::db;
use crate::db::pages::{NewCurrentPage, NewFeedEntry};
use crate::identity::{BuildingChange, numbering};

/// Pages that are computed in advance, so that the transaction that holds [`LockName::Feed`] is short.
pub struct PreparedPages(Vec<NewPage>);

/// A page with its feed cursor.
type NumberedPage<'a> = (&'a NewPage, FeedCursor);

impl PreparedPages {
    /// Computes the unpublished pages up to `changes`, and those of the buildings that they redirect
    /// to. Writes nothing.
    pub fn prepare(tx: &dyn Tx, changes: &[BuildingChange]) -> Result<Self> {
        let mut pages = BTreeMap::new();
        let mut pending = changes.to_vec();
        while !pending.is_empty() {
            pending.sort_unstable();
            // The changes are sorted, so each building keeps its latest time.
            let mut last_times = BTreeMap::new();
            last_times
                .extend(pending.drain(..).map(|change| (change.building, change.recorded_at)));
            let buildings: Vec<_> = last_times.keys().copied().collect();
            for (building, backlog) in load_backlogs(tx, &buildings)? {
                for page in backlog.build_pages(building, last_times[&building])? {
                    // A published ID must never redirect to an unpublished page.
                    if let Some(target) = page.new_redirect_target {
                        pending.push(BuildingChange { building: target, ..page.change });
                    }
                    pages.insert(page.change, page);
                }
            }
            pending.retain(|change| !pages.contains_key(change));
        }
        let mut pages: Vec<_> = pages.into_values().collect();
        // A redirect sorts after the other pages of the same time, so that its target is published first.
        pages.sort_by_key(|page| (page.change.recorded_at, page.kind == ChangeKind::Merged));
        Ok(Self(pages))
    }

    /// Takes [`LockName::Feed`], and writes the pages that no other job has published in the meantime.
    pub fn publish(&self, tx: &dyn Tx) -> Result<()> {
        tx.lock(LockName::Feed)?;
        let buildings: Vec<_> = self.0.iter().map(|page| page.change.building).collect();
        let published_times: FxHashMap<_, _> = db::pages::list_current_entries(tx, &buildings)?
            .into_iter()
            .map(|entry| (entry.building, entry.recorded_at))
            .collect();
        let is_unpublished = |page: &&NewPage| {
            let published_at = published_times.get(&page.change.building);
            published_at.is_none_or(|&published_at| published_at < page.change.recorded_at)
        };
        let cursors = (numbering::get_next_cursor(tx)?.0..).map(FeedCursor);
        let pages: Vec<_> = self.0.iter().filter(is_unpublished).zip(cursors).collect();
        append_to_feed(tx, &pages)?;

        let latest_pages: BTreeMap<_, _> =
            pages.iter().map(|&(page, cursor)| (page.change.building, (page, cursor))).collect();
        let replaced: Vec<_> = latest_pages
            .keys()
            .copied()
            .filter(|building| published_times.contains_key(building))
            .collect();
        replace_current_pages(tx, &latest_pages, &replaced)?;
        index_record_keys(tx, &pages)
    }
}

/// Appends `pages` to the feed, with the citations and the redaction marker that they need.
fn append_to_feed(tx: &dyn Tx, pages: &[NumberedPage<'_>]) -> Result<()> {
    if let Some(&(_, cursor)) = pages.iter().rfind(|(page, _)| page.is_redaction) {
        db::pages::record_redaction(tx, cursor)?;
    }
    let retrievals: BTreeSet<_> =
        pages.iter().flat_map(|(page, _)| &page.retrievals).copied().collect();
    db::pages::publish_citations(tx, &retrievals)?;
    let entries = pages.iter().map(|&(page, cursor)| NewFeedEntry {
        cursor,
        building: page.change.building,
        recorded_at: page.change.recorded_at,
        kind: page.kind,
        changed_fields_json: page.changed_fields_json.as_deref(),
        parts: page.parts,
    });
    db::pages::insert_feed_entries(tx, entries)
}

/// Makes `pages` current, and updates the counts and search indexes. `replaced` are the buildings
/// that already have a current page.
fn replace_current_pages(
    tx: &dyn Tx,
    pages: &BTreeMap<BuildingNumber, NumberedPage<'_>>,
    replaced: &[BuildingNumber],
) -> Result<()> {
    // The counts are updated first, because that reads the pages that are being replaced.
    let active_pages = pages.values().filter(|(page, _)| page.mesh.is_some());
    area_counts::update_area_counts(tx, replaced, active_pages.map(|(page, _)| &page.area))?;
    let rows = pages.iter().map(|(&building, &(page, cursor))| NewCurrentPage {
        building,
        cursor,
        mesh: page.mesh,
        bounds: page.bounds,
        area_code: &page.area.area_code,
        retrievals: &page.area.retrievals,
    });
    db::pages::upsert_current_pages(tx, rows)?;
    let entries: Vec<_> =
        pages.iter().map(|(&building, (page, _))| (building, &page.search_entries)).collect();
    search_index::save_entries(tx, &entries, replaced)
}

/// Makes the record keys of `pages` resolve to their buildings.
fn index_record_keys(tx: &dyn Tx, pages: &[NumberedPage<'_>]) -> Result<()> {
    let mut records: Vec<_> = pages
        .iter()
        .flat_map(|(page, _)| page.record_keys.iter().map(|key| (key.as_str(), page.change)))
        .collect();
    // Inserting keys in sorted order minimizes B-tree page accesses.
    records.sort_unstable();
    let rows = records.into_iter().map(|(key, change)| (key, change.recorded_at, change.building));
    db::pages::insert_page_records(tx, rows)
}
