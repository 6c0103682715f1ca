//! The web pages of a building and of its history, each as HTML, JSON or Markdown.

use std::sync::Arc;

use askama::Template;
use axum::Json;
use axum::extract::{Path, Query, RawQuery, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use tochi_model::Field;
use tochi_query::render::history::History;
use tochi_query::render::markdown::{Markdown, format_history};
use tochi_query::render::view::{PageView, get_past_version_notice};
use tochi_query::site_report::{Finding, SalesYear};

use super::context::RequestContext;
use super::footprint_diagram::FootprintDiagram;
use super::{charts, render_page};
use crate::error::Error;
use crate::http::params::TimeParams;
use crate::http::urls::{redirect_to_canonical_id, to_linkable_url};
use crate::state::{AppState, SharedState};

/// The fields that the heading of the page shows.
const KEY_FIELDS: [Field; 5] =
    [Field::Use, Field::HeightM, Field::FloorsAbove, Field::Built, Field::FloorAreaM2];

#[derive(Template)]
#[template(path = "building.html")]
struct BuildingTemplate<'a> {
    context: RequestContext,
    page: &'a PageView<'a>,
    diagram: Option<FootprintDiagram>,
    /// The query string that selected a past version, which links to other formats repeat.
    version_query: String,
}

#[derive(Template)]
#[template(path = "history.html")]
struct HistoryTemplate<'a> {
    context: RequestContext,
    history: &'a History<'a>,
    is_past_version: bool,
}

const MARKDOWN_HEADERS: [(header::HeaderName, &str); 1] =
    [(header::CONTENT_TYPE, "text/markdown; charset=utf-8")];

/// Handles `/assets/{id}` and `/assets/{id}/history`, each with an optional `.json` or `.md`.
pub async fn get_building_page(
    State(state): SharedState,
    Path(path): Path<String>,
    Query(times): Query<TimeParams>,
    RawQuery(query): RawQuery,
    context: RequestContext,
) -> Result<Response, Error> {
    let extension = [".json", ".md"]
        .into_iter()
        .find(|extension| path.ends_with(extension))
        .unwrap_or_default();
    let stem = path.strip_suffix(extension).unwrap_or(&path);
    let request = PageRequest { extension, times: &times, query: query.as_deref(), context };
    match stem.strip_suffix("/history") {
        Some(requested_id) => render_history(&state, requested_id, request).await,
        None => render_building(&state, stem, request).await,
    }
}

/// The parts of a request that select the version and the format of a page.
struct PageRequest<'a> {
    /// `.json`, `.md`, or empty for HTML.
    extension: &'a str,
    times: &'a TimeParams,
    query: Option<&'a str>,
    context: RequestContext,
}

async fn render_building(
    state: &Arc<AppState>,
    requested_id: &str,
    PageRequest { extension, times, query, context }: PageRequest<'_>,
) -> Result<Response, Error> {
    let details = state.get_building(requested_id, times).await?;
    let view = PageView::with_details(&details)?;
    if let Some(redirect) =
        redirect_to_canonical_id(&details.page, requested_id, ["/assets/", extension], query)
    {
        return Ok(redirect);
    }
    match extension {
        ".json" => Ok(Json(view).into_response()),
        ".md" => Ok((MARKDOWN_HEADERS, Markdown(&view, context.lang).to_string()).into_response()),
        _ => {
            let version_query = match query {
                Some(query) if view.is_past_version() => format!("?{query}"),
                _ => String::new(),
            };
            let diagram = FootprintDiagram::from_building(&details.page.building);
            render_page(&BuildingTemplate { context, page: &view, diagram, version_query })
        }
    }
}

async fn render_history(
    state: &Arc<AppState>,
    requested_id: &str,
    PageRequest { extension, times, query, context }: PageRequest<'_>,
) -> Result<Response, Error> {
    let (page, versions) = state.get_history(requested_id, times).await?;
    let history = History::new(&page, &versions)?;
    let suffix = format!("/history{extension}");
    if let Some(redirect) =
        redirect_to_canonical_id(&page, requested_id, ["/assets/", &suffix], query)
    {
        return Ok(redirect);
    }
    let is_past_version = times.known_at.is_some();
    match extension {
        ".json" => Ok(Json(history).into_response()),
        ".md" => {
            let markdown = format_history(&history, is_past_version, context.lang);
            Ok((MARKDOWN_HEADERS, markdown).into_response())
        }
        _ => render_page(&HistoryTemplate { context, history: &history, is_past_version }),
    }
}
