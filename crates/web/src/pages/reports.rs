//! The search page, and the page of a site report, which summarizes all layers at one location.

use askama::Template;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;
use tochi_query::geocode::gazetteer::{AddressLookup, AddressMatch};
use tochi_query::geocode::locate;
use tochi_query::geocode::locate::LocationResult;
use tochi_query::geocode::search::SearchResults;
use tochi_query::site_report::{Finding, SalesYear, SiteReport};

use super::context::RequestContext;
use super::{charts, render_page};
use crate::error::Error;
use crate::http::params::parse_point;
use crate::http::urls::{percent_encode, to_linkable_url};
use crate::state::SharedState;

const SEARCH_RESULT_LIMIT: u32 = 50;

#[derive(Template)]
#[template(path = "at.html")]
struct ReportTemplate<'a> {
    context: RequestContext,
    report: &'a SiteReport,
    links: ReportLinks,
}

/// The URLs of the same report in its other forms.
struct ReportLinks {
    page: String,
    json: String,
    map: String,
}

impl ReportLinks {
    /// `place` is the text by which the report was requested, or `None` if it was requested by
    /// position. The links repeat `place` instead of the report's position, since a building's
    /// centroid can lie outside its footprint and inside another building's.
    fn new(report: &SiteReport, place: Option<&str>) -> Self {
        let SiteReport { lat, lon, .. } = report;
        // MapLibre's fragment is `map=zoom/lat/lon/bearing/pitch`.
        let map = format!("/#map=17.5/{lat}/{lon}/0/45&at={lat},{lon}");
        let Some(place) = place else {
            let query = format!("lat={lat}&lon={lon}");
            return Self { page: format!("/at?{query}"), json: format!("/api/at?{query}"), map };
        };
        let place = report
            .building
            .as_ref()
            .map_or_else(|| percent_encode(place), |building| building.id.to_string());
        Self {
            page: format!("/at?q={place}"),
            json: format!("/api/at/{place}"),
            map: format!("{map}&place={place}"),
        }
    }
}

#[derive(Template)]
#[template(path = "search.html")]
struct SearchTemplate {
    context: RequestContext,
    query: String,
    search_results: SearchResults,
    /// Why `query` cannot be searched for.
    query_error: Option<String>,
    /// The addresses that `query` matches.
    addresses: Vec<AddressMatch>,
    /// Why `query` gave no site report, if one was requested.
    unresolved_location: Option<LocationResult>,
}

#[derive(Deserialize)]
pub struct PlaceParams {
    lat: Option<f64>,
    lon: Option<f64>,
    #[serde(default, rename = "q", alias = "address")]
    query: String,
}

/// Handles `/at`. If the query identifies no single location, this shows the search page instead.
pub async fn get_report_page(
    State(state): SharedState,
    Query(PlaceParams { lat, lon, query }): Query<PlaceParams>,
    context: RequestContext,
) -> Result<Response, Error> {
    let report = match (lat, lon) {
        (Some(lat), Some(lon)) => Ok(state.get_report_at_point(parse_point(lat, lon)?).await?),
        (None, None) if !query.trim().is_empty() => state.try_report_for_text(&query).await?,
        _ => return Err(Error::bad_request("Give lat and lon, or an address as q.")),
    };
    match report {
        Ok(report) => {
            let links = ReportLinks::new(&report, lat.is_none().then_some(&query));
            render_page(&ReportTemplate { context, report: &report, links })
        }
        Err(location) => {
            let (search_results, _) =
                state.search_buildings(query.clone(), SEARCH_RESULT_LIMIT).await?;
            render_page(&SearchTemplate {
                context,
                query,
                search_results,
                query_error: None,
                addresses: location.addresses.clone(),
                unresolved_location: Some(location),
            })
        }
    }
}

/// Handles `/search`. A query that is a position redirects to its site report.
pub async fn get_search_page(
    State(state): SharedState,
    Query(PlaceParams { query, .. }): Query<PlaceParams>,
    context: RequestContext,
) -> Result<Response, Error> {
    if let Some(Ok(point)) = locate::parse_position(&query) {
        return Ok(
            Redirect::to(&format!("/at?lat={}&lon={}", point.lat(), point.lon())).into_response()
        );
    }
    let (search_results, query_error) =
        state.search_buildings(query.clone(), SEARCH_RESULT_LIMIT).await?;
    let addresses = if query_error.is_none() {
        list_linkable_addresses(state.geocode_address(query.clone()).await?)
    } else {
        Vec::new()
    };
    // An empty query shows the prompt, and no error.
    let query_error = if query.is_empty() { None } else { query_error };
    render_page(&SearchTemplate {
        context,
        query,
        search_results,
        query_error,
        addresses,
        unresolved_location: None,
    })
}

/// Returns the matches that resolve to a town, or to a municipality with no unparsed text left.
fn list_linkable_addresses(lookup: AddressLookup) -> Vec<AddressMatch> {
    let mut addresses =
        if lookup.candidates.is_empty() { vec![lookup.resolved] } else { lookup.candidates };
    addresses.retain(|address| {
        address.city_code.is_some() && (address.town.is_some() || address.rest.is_empty())
    });
    addresses
}

/// Returns the URL of the site report for a house or a lot. A less exact address links to its position
/// on the map, or else to the page of its municipality.
fn build_address_url(address: &AddressMatch) -> String {
    match (address.lat.zip(address.lon), address.is_exact()) {
        (_, true) => format!("/at?q={}", percent_encode(&address.address())),
        (Some((lat, lon)), _) => format!("/#map=15/{lat}/{lon}"),
        _ => format!("/areas/{}", address.city_code.as_deref().unwrap_or_default()),
    }
}
