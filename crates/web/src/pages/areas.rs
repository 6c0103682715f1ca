//! The web page of an area (a prefecture, a municipality or a town): the coverage of each source, the
//! child areas, the layers and the buildings.

use askama::Template;
use axum::extract::{Path, Query, State};
use axum::response::Response;
use serde::Deserialize;
use tochi_model::{Edition, Lang, Source};
use tochi_query::buildings::spatial;
use tochi_query::buildings::spatial::{Cursor, Selection};
use tochi_query::coverage::{AreaCount, AreaPage, SourceCount};
use tochi_query::site_report::BuildingSummary;
use tochi_store::Tx;

use super::context::RequestContext;
use super::render_page;
use crate::error::Error;
use crate::http::params::parse_cursor;
use crate::state::SharedState;

const BUILDINGS_PER_PAGE: usize = 100;
const MUNICIPALITY_CODE_LENGTH: usize = 5;

#[derive(Template)]
#[template(path = "area.html")]
struct AreaTemplate {
    context: RequestContext,
    page: AreaPage,
    buildings: Vec<BuildingSummary>,
    next_cursor: Option<String>,
}

#[derive(Deserialize)]
pub struct PageParams {
    cursor: Option<String>,
}

impl AreaTemplate {
    /// Returns the sources that any child area cites, which are the columns of the table of areas.
    fn list_sources(&self) -> Vec<Source> {
        let is_cited = |source| {
            self.page
                .parts
                .iter()
                .flat_map(|part| &part.sources)
                .any(|count| count.source == source)
        };
        Source::ALL.into_iter().filter(|&source| is_cited(source)).collect()
    }
}

/// Handles `/areas`, which lists the prefectures.
pub async fn get_country_page(
    State(state): SharedState,
    context: RequestContext,
) -> Result<Response, Error> {
    let page = state.get_area(None).await?;
    render_page(&AreaTemplate { context, page, buildings: Vec::new(), next_cursor: None })
}

/// Handles `/areas/{code}`.
pub async fn get_area_page(
    State(state): SharedState,
    Path(code): Path<String>,
    Query(params): Query<PageParams>,
    context: RequestContext,
) -> Result<Response, Error> {
    let page = state.get_area(Some(&code)).await?;
    let after = parse_cursor(params.cursor.as_deref())?;
    let area_code = page.area.code.clone();
    let (buildings, next_cursor) =
        state.read(move |_, tx| list_buildings(tx, area_code, after.as_ref())).await?;
    render_page(&AreaTemplate { context, page, buildings, next_cursor })
}

/// Returns one page of an area's buildings and the next cursor. A prefecture lists none.
fn list_buildings(
    tx: &dyn Tx,
    area_code: String,
    after: Option<&Cursor>,
) -> anyhow::Result<(Vec<BuildingSummary>, Option<String>)> {
    if area_code.len() < MUNICIPALITY_CODE_LENGTH {
        return Ok((Vec::new(), None));
    }
    let selection = Selection { area: Some(area_code), bounds: None };
    let (buildings, next) = spatial::list_buildings(tx, &selection, after, BUILDINGS_PER_PAGE)?;
    let summaries = buildings
        .iter()
        .map(|building| Ok(BuildingSummary::new(building.id, &building.decode()?)))
        .collect::<anyhow::Result<_>>()?;
    Ok((summaries, next.map(|cursor| cursor.to_string())))
}

/// Returns the number of buildings in `area` that have a value from `source`.
fn count_citing_buildings(area: &AreaCount, source: Source) -> u64 {
    area.sources.iter().find(|count| count.source == source).map_or(0, |count| count.buildings)
}

/// Returns the percentage of buildings that cite `source`. It is rounded down, so 100 means all.
fn compute_coverage_percent(area: &AreaCount, source: Source) -> u64 {
    100 * count_citing_buildings(area, source) / area.buildings.max(1)
}

fn format_coverage(area: &AreaCount, source: Source) -> String {
    match (count_citing_buildings(area, source), compute_coverage_percent(area, source)) {
        (0, _) => "–".into(),
        (_, 0) => "<1%".into(),
        (_, percent) => format!("{percent}%"),
    }
}

fn format_edition_range(count: &SourceCount) -> String {
    let mut days: Vec<_> = [&count.oldest_edition, &count.newest_edition]
        .into_iter()
        .flatten()
        .map(Edition::day)
        .collect();
    days.dedup();
    if days.is_empty() { "–".into() } else { days.join(" – ") }
}

fn format_count(count: u64) -> String {
    Lang::format_thousands(count as i64)
}
