//! The JSON API. The doc comments of its handlers, parameters and types are published in
//! `/openapi.json`.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, RawQuery, State};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tochi_model::FeedCursor;
use tochi_query::buildings::spatial::{Cursor, Selection};
use tochi_query::buildings::{current, features, feed, spatial};
use tochi_query::coverage;
use tochi_query::coverage::AreaPage;
use tochi_query::geocode::gazetteer::AddressLookup;
use tochi_query::geocode::{gazetteer, search};
use tochi_query::render::history::History;
use tochi_query::render::view::PageView;
use tochi_query::site_report::SiteReport;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::geojson::{
    CollectionWriter, DEFAULT_FEATURE_LIMIT, FeatureCollection, MAX_FEATURE_LIMIT,
    build_bbox_schema, parse_bbox,
};
use crate::error::Error;
use crate::http::params::{TimeParams, parse_cursor, parse_point, validate_limit};
use crate::http::urls::redirect_to_canonical_id;
use crate::state::scheduler::Queue;
use crate::state::{AppState, SharedState};

const DEFAULT_SEARCH_LIMIT: u32 = 20;

/// Builds the routes under `/api`.
pub fn build_routes() -> OpenApiRouter<Arc<AppState>> {
    OpenApiRouter::new()
        .routes(routes!(list_buildings))
        .routes(routes!(list_buildings_at_point))
        .routes(routes!(get_building))
        .routes(routes!(get_history))
        .routes(routes!(search_buildings))
        .routes(routes!(geocode_address))
        .routes(routes!(get_report_at_point))
        .routes(routes!(get_report_for_place))
        .routes(routes!(get_country))
        .routes(routes!(get_area))
        .routes(routes!(list_changes))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ListBuildingsParams {
    #[param(schema_with = build_bbox_schema, required = false)]
    bbox: Option<String>,
    /// The code of a prefecture, a municipality or a machi-aza.
    #[param(example = "10207")]
    area: Option<String>,
    #[param(minimum = 1, maximum = 10000, default = 1000)]
    limit: Option<u32>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

/// The buildings of an area, or those whose boxes meet a box.
#[utoipa::path(
    get,
    path = "/api/buildings",
    params(ListBuildingsParams),
    responses((status = 200, description = "A page of them.", body = FeatureCollection, content_type = "application/geo+json"))
)]
async fn list_buildings(
    State(state): SharedState,
    Query(query): Query<ListBuildingsParams>,
) -> Result<Response, Error> {
    let area = query.area.map(|code| {
        coverage::normalize_area_code(&code)
            .ok_or_else(|| Error::not_found(format!("{code} is not the code of an area.")))
    });
    let selection = Selection {
        bounds: query.bbox.as_deref().map(parse_bbox).transpose()?,
        area: area.transpose()?,
    };
    let limit = validate_limit(query.limit, DEFAULT_FEATURE_LIMIT, MAX_FEATURE_LIMIT)?;
    let after = parse_cursor::<Cursor>(query.cursor.as_deref())?;
    state
        .read_in_queue(Queue::for_row_count(limit), move |_, tx| {
            let mut writer = CollectionWriter::default();
            let next = writer.write_buildings(tx, &selection, after.as_ref(), limit)?;
            Ok(writer.finish(&json!({ "notice": current::format_credits(tx)?, "next": next })))
        })
        .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct PositionParams {
    #[param(minimum = 20, maximum = 47, example = 35.8296)]
    lat: f64,
    #[param(minimum = 122, maximum = 155, example = 139.5562)]
    lon: f64,
}

/// The buildings whose footprints have a point.
#[utoipa::path(
    get,
    operation_id = "buildings_at",
    path = "/api/buildings/at",
    params(PositionParams),
    responses((status = 200, description = "Mostly one, or none.", body = FeatureCollection, content_type = "application/geo+json"))
)]
async fn list_buildings_at_point(
    State(state): SharedState,
    Query(PositionParams { lat, lon }): Query<PositionParams>,
) -> Result<Response, Error> {
    let point = parse_point(lat, lon)?;
    state
        .read(move |_, tx| {
            let mut writer = CollectionWriter::default();
            let radius_m = 0.0;
            for (id, building, _) in spatial::find_buildings_near(tx, point, radius_m)? {
                writer.write(&features::to_feature(&building, id))?;
            }
            Ok(writer.finish(&json!({ "notice": current::format_credits(tx)?, "next": null })))
        })
        .await
}

/// A building, with the source of each value and its site report.
#[utoipa::path(
    get,
    operation_id = "building",
    path = "/api/buildings/{id}",
    params(("id" = String, Path, description = "An asset ID, a real estate ID (不動産ID), or a record such as osm:way%2F123."), TimeParams),
    responses((status = 200, description = "Its page.", body = PageView), (status = 301, description = "The ID is retired."), (status = 302, description = "A record, or a related outline, leads elsewhere."))
)]
async fn get_building(
    State(state): SharedState,
    Path(id): Path<String>,
    Query(times): Query<TimeParams>,
    RawQuery(query): RawQuery,
) -> Result<Response, Error> {
    let details = state.get_building(&id, &times).await?;
    if let Some(redirect) =
        redirect_to_canonical_id(&details.page, &id, ["/api/buildings/", ""], query.as_deref())
    {
        return Ok(redirect);
    }
    Ok(Json(PageView::with_details(&details)?).into_response())
}

/// Each field's values over time, and each version of a building's page.
#[utoipa::path(
    get,
    operation_id = "history",
    path = "/api/buildings/{id}/history",
    params(("id" = String, Path)),
    responses((status = 200, description = "Its history.", body = History))
)]
async fn get_history(State(state): SharedState, Path(id): Path<String>) -> Result<Response, Error> {
    let (page, versions) = state.get_history(&id, &TimeParams::default()).await?;
    Ok(Json(History::new(&page, &versions)?).into_response())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SearchParams {
    /// A name, a venue, an address, an asset ID, a real estate ID (不動産ID) or a record.
    #[param(max_length = 500, example = "架空タワー")]
    q: String,
    #[param(minimum = 1, maximum = 1000, default = 20)]
    limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Searched)]
struct SearchResponse {
    #[serde(flatten)]
    results: search::SearchResults,
    /// Why the text could not be searched for.
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
}

/// Finds buildings.
#[utoipa::path(
    get,
    operation_id = "find",
    path = "/api/search",
    params(SearchParams),
    responses((status = 200, description = "The best first.", body = SearchResponse))
)]
async fn search_buildings(
    State(state): SharedState,
    Query(SearchParams { q, limit }): Query<SearchParams>,
) -> Result<Json<SearchResponse>, Error> {
    gazetteer::validate_length(&q).map_err(Error::bad_request)?;
    let limit = validate_limit(limit, DEFAULT_SEARCH_LIMIT, search::MAX_RESULTS)?;
    let (results, hint) = state.search_buildings(q, limit).await?;
    Ok(Json(SearchResponse { results, hint }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct AddressParams {
    #[param(max_length = 500, example = "文京区白山1-1-2")]
    q: String,
}

/// Normalises and locates an address.
#[utoipa::path(
    get,
    operation_id = "address",
    path = "/api/addresses",
    params(AddressParams),
    responses((status = 200, description = "As far as it is known.", body = AddressLookup))
)]
async fn geocode_address(
    State(state): SharedState,
    Query(AddressParams { q }): Query<AddressParams>,
) -> Result<Json<AddressLookup>, Error> {
    state.geocode_address(q).await.map(Json)
}

/// The site report for a position.
#[utoipa::path(
    get,
    operation_id = "report_at",
    path = "/api/at",
    params(PositionParams),
    responses((status = 200, description = "The report.", body = SiteReport))
)]
async fn get_report_at_point(
    State(state): SharedState,
    Query(PositionParams { lat, lon }): Query<PositionParams>,
) -> Result<Json<SiteReport>, Error> {
    state.get_report_at_point(parse_point(lat, lon)?).await.map(Json)
}

/// The site report for an address, a building's name, an asset ID or a real estate ID.
#[utoipa::path(
    get,
    operation_id = "report_of",
    path = "/api/at/{place}",
    params(("place" = String, Path, example = "架空タワー")),
    responses((status = 200, description = "The report.", body = SiteReport))
)]
async fn get_report_for_place(
    State(state): SharedState,
    Path(place): Path<String>,
) -> Result<Json<SiteReport>, Error> {
    state.get_report_for_text(&place).await.map(Json)
}

/// The prefectures that have buildings, and the layers.
#[utoipa::path(
    get,
    operation_id = "japan",
    path = "/api/areas",
    responses((status = 200, description = "All of Japan.", body = AreaPage))
)]
async fn get_country(State(state): SharedState) -> Result<Json<AreaPage>, Error> {
    state.get_area(None).await.map(Json)
}

/// The coverage and freshness of each source in a prefecture, a municipality or a machi-aza.
#[utoipa::path(
    get,
    operation_id = "area",
    path = "/api/areas/{code}",
    params(("code" = String, Path, example = "11999")),
    responses((status = 200, description = "The area and its parts.", body = AreaPage))
)]
async fn get_area(
    State(state): SharedState,
    Path(code): Path<String>,
) -> Result<Json<AreaPage>, Error> {
    state.get_area(Some(&code)).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct FeedParams {
    /// The `next` of the page before.
    #[param(default = 0)]
    after: Option<i64>,
    #[param(minimum = 1, maximum = 100_000, default = 1000)]
    limit: Option<u32>,
}

/// The change feed.
#[utoipa::path(
    get,
    operation_id = "changes",
    path = "/api/changes",
    params(FeedParams),
    responses((status = 200, description = "The oldest first.", body = feed::Changes))
)]
async fn list_changes(
    State(state): SharedState,
    Query(FeedParams { after, limit }): Query<FeedParams>,
) -> Result<Response, Error> {
    let limit = validate_limit(limit, feed::DEFAULT_ENTRY_LIMIT, feed::MAX_ENTRY_LIMIT)?;
    let after = after.map_or_default(FeedCursor);
    state.list_changes(after, limit, |changes| Json(changes).into_response()).await
}
