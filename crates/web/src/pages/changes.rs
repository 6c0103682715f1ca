//! The latest entries of the change feed, as an HTML page and as an Atom feed.

use std::sync::Arc;

use askama::Template;
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tochi_model::{FeedCursor, Instant, Lang};
use tochi_query::buildings::feed::FeedEntry;
use tochi_query::buildings::pages::BuildingRef;
use tochi_query::buildings::{feed, pages};
use tochi_query::site_report::BuildingSummary;

use super::context::RequestContext;
use super::render_page;
use crate::error::Error;
use crate::http::urls::Origin;
use crate::state::{AppState, SharedState};

const ENTRIES_PER_PAGE: u32 = 50;
const FIRST_CURSOR: FeedCursor = FeedCursor(1);

/// A feed entry, and the name or the address of its building at that time.
type NamedEntry = (FeedEntry, String);

#[derive(Template)]
#[template(path = "changes.html")]
struct ChangesTemplate {
    context: RequestContext,
    entries: Vec<NamedEntry>,
}

#[derive(Template)]
#[template(path = "changes.xml")]
struct AtomTemplate {
    origin: String,
    updated: Instant,
    entries: Vec<NamedEntry>,
}

#[derive(Deserialize)]
pub struct PageParams {
    before: Option<FeedCursor>,
}

/// Returns one page of entries before the cursor `before`, newest first.
async fn load_entries(
    state: &Arc<AppState>,
    PageParams { before }: PageParams,
) -> Result<Vec<NamedEntry>, Error> {
    state
        .read(move |_, tx| {
            let entries = feed::list_entries_before(
                tx,
                before.unwrap_or(FeedCursor(i64::MAX)),
                ENTRIES_PER_PAGE,
            )?;
            let cursors: Vec<_> = entries.iter().map(|entry| entry.cursor).collect();
            let mut buildings = pages::load_buildings_at_cursors(tx, &cursors)?;
            let mut named_entries = Vec::with_capacity(entries.len());
            for entry in entries {
                let building = match buildings.remove(&entry.cursor) {
                    Some(building) => Some(building),
                    None => {
                        pages::find_page(tx, &BuildingRef::Id(entry.id), Some(entry.recorded_at))?
                            .map(|page| page.building)
                    }
                };
                let name = building
                    .map(|building| BuildingSummary::new(entry.id, &building.into_latest()))
                    .and_then(|summary| summary.name.or(summary.address))
                    .unwrap_or_default();
                named_entries.push((entry, name.replace(is_invalid_in_xml, " ")));
            }
            Ok(named_entries)
        })
        .await
}

fn is_invalid_in_xml(character: char) -> bool {
    character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}')
}

/// Returns the `before` parameter of the page of older entries, if there are any.
fn get_older_cursor(entries: &[NamedEntry]) -> Option<FeedCursor> {
    entries.last().map(|(entry, _)| entry.cursor).filter(|&cursor| cursor > FIRST_CURSOR)
}

/// Handles `/changes`.
pub async fn get_changes_page(
    State(state): SharedState,
    Query(params): Query<PageParams>,
    context: RequestContext,
) -> Result<Response, Error> {
    let entries = load_entries(&state, params).await?;
    render_page(&ChangesTemplate { context, entries })
}

/// Handles `/changes.atom`.
pub async fn get_atom_feed(
    State(state): SharedState,
    Query(params): Query<PageParams>,
    Origin(origin): Origin,
) -> Result<impl IntoResponse, Error> {
    let entries = load_entries(&state, params).await?;
    let updated = entries
        .iter()
        .map(|(entry, _)| entry.recorded_at)
        .max()
        .map_or(Instant::from_micros(0), Ok)?;
    Ok((
        [(header::CONTENT_TYPE, "application/atom+xml; charset=utf-8")],
        AtomTemplate { origin, updated, entries }.render()?,
    ))
}
