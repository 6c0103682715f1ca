//! OGC API Features, through which QGIS and GDAL read the buildings and each live layer. The doc
//! comments of its handlers and parameters are published in `/openapi.json`.
//!
//! Each collection is one live [`Release`]: the currently served build of one edition of a layer.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use serde::Deserialize;
use serde_json::{Value, json};
use tochi_formats::Feature;
use tochi_geo::Bounds;
use tochi_model::Lang;
use tochi_query::buildings::features::to_feature;
use tochi_query::buildings::spatial::Selection;
use tochi_query::buildings::{current, pages};
use tochi_query::layers::BUILDINGS;
use tochi_query::layers::reader::{FeatureCursor, Release};
use tochi_query::site;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::geojson;
use super::geojson::{
    CollectionWriter, DEFAULT_FEATURE_LIMIT, FeatureCollection, MAX_FEATURE_LIMIT,
    build_bbox_schema, parse_bbox,
};
use crate::error::Error;
use crate::http::params::{parse_cursor, validate_limit};
use crate::http::urls::{Origin, percent_encode};
use crate::state::scheduler::Queue;
use crate::state::{AppState, SharedState};

const JSON: &str = "application/json";
const GEOJSON: &str = "application/geo+json";
const CRS84: &str = "http://www.opengis.net/def/crs/OGC/1.3/CRS84";

/// Builds the routes under `/ogc`.
pub fn build_routes() -> OpenApiRouter<Arc<AppState>> {
    OpenApiRouter::new()
        .routes(routes!(get_landing_page))
        .route("/ogc/", axum::routing::get(get_landing_page))
        .routes(routes!(get_conformance))
        .routes(routes!(list_collections))
        .routes(routes!(get_collection))
        .routes(routes!(list_items))
        .routes(routes!(get_item))
}

fn build_link(origin: &str, path: &str, rel: &str, media_type: &str) -> Value {
    json!({ "href": format!("{origin}{path}"), "rel": rel, "type": media_type })
}

/// The parameters of each route other than that of the items. The standard requires status 400 for an
/// unknown parameter.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct FormatParams {
    /// The reply is always JSON.
    #[expect(dead_code, reason = "many clients send it")]
    f: Option<String>,
}

/// Fails with status 400 unless `text` is an RFC 3339 time or date, or an interval of two. One end of
/// an interval can be open, as `..` or empty.
fn validate_datetime(text: &str) -> Result<(), Error> {
    let parse = |text: &str| {
        // An unescaped plus sign in an offset arrives as a space.
        let text = text.replace(' ', "+");
        let pieces = Pieces::parse(&text).ok()?;
        let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        let offset_seconds = pieces.to_numeric_offset().map_or(0, jiff::tz::Offset::seconds);
        Some(
            local.duration_since(DateTime::ZERO) - SignedDuration::from_secs(offset_seconds.into()),
        )
    };
    let is_valid = match text.split_once('/') {
        None => parse(text).is_some(),
        Some(("" | "..", time) | (time, "" | "..")) => parse(time).is_some(),
        Some((start, end)) => parse(start).zip(parse(end)).is_some_and(|(start, end)| start <= end),
    };
    if is_valid {
        return Ok(());
    }
    Err(Error::bad_request(
        "datetime must be a time such as 2021-03-01T00:00:00Z, or start/end in order, with .. for an open end.",
    ))
}

/// Fails with status 400 unless `text` starts with an integer and a dot, as each kind of cursor does.
fn validate_cursor(text: &str) -> Result<(), Error> {
    let digits =
        text.strip_prefix('-').unwrap_or(text).split_once('.').map_or("", |(digits, _)| digits);
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(Error::bad_request("cursor must be taken from the link next."));
    }
    Ok(())
}

/// The landing page of OGC API Features.
#[utoipa::path(
    get,
    operation_id = "landing",
    path = "/ogc",
    params(FormatParams),
    responses((status = 200, description = "Its links.", body = Object))
)]
async fn get_landing_page(_: Query<FormatParams>, Origin(origin): Origin) -> Json<Value> {
    let links = [
        ("/ogc", "self", JSON),
        ("/openapi.json", "service-desc", "application/vnd.oai.openapi+json;version=3.1"),
        ("/ogc/conformance", "conformance", JSON),
        ("/ogc/collections", "data", JSON),
    ];
    Json(json!({
        "title": "tochi",
        "description": "The buildings and the live layers.",
        "links": links.map(|(path, rel, media_type)| build_link(&origin, path, rel, media_type)),
    }))
}

/// The classes of the standard that are met.
#[utoipa::path(
    get,
    operation_id = "conformance",
    path = "/ogc/conformance",
    params(FormatParams),
    responses((status = 200, description = "Their URIs.", body = Object))
)]
async fn get_conformance(_: Query<FormatParams>) -> Json<Value> {
    let uri = |class| format!("http://www.opengis.net/spec/ogcapi-features-1/1.0/conf/{class}");
    Json(json!({ "conformsTo": [uri("core"), uri("geojson")] }))
}

/// A live release, with the credits and caveats that must accompany its features.
struct Collection {
    release: Arc<Release>,
    notice: String,
}

impl AppState {
    /// Returns the live collections, or only those whose name or layer is `name_filter`.
    async fn list_collections(
        self: &Arc<Self>,
        name_filter: Option<String>,
    ) -> Result<Vec<Collection>, Error> {
        self.read(move |state, tx| {
            let matches_filter = |release: &Arc<Release>| {
                name_filter.as_ref().is_none_or(|name| {
                    *name == release.manifest.name() || *name == release.manifest.spec.layer
                })
            };
            let to_collection = |release: Arc<Release>| {
                let notice = match &release.manifest {
                    manifest if manifest.spec.layer == BUILDINGS => current::format_credits(tx)?,
                    manifest if site::is_synthetic(tx)? => {
                        format!("{}\n{}", site::SYNTHETIC_CREDIT, manifest.spec.about.caveat)
                    }
                    manifest => manifest.notice(),
                };
                Ok(Collection { release, notice })
            };
            state
                .layer_reader
                .list_live_releases(tx)?
                .into_iter()
                .filter(matches_filter)
                .map(to_collection)
                .collect()
        })
        .await
    }

    /// Returns the collection `name`. For a layer name with no edition, that is the newest edition.
    async fn find_collection(self: &Arc<Self>, name: &str) -> Result<Collection, Error> {
        self.list_collections(Some(name.into()))
            .await?
            .into_iter()
            .next()
            .ok_or_else(|| Error::not_found(format!("The layer {name} is not loaded.")))
    }
}

impl Collection {
    fn path(&self) -> String {
        format!("/ogc/collections/{}", self.release.manifest.name())
    }

    fn is_buildings(&self) -> bool {
        self.release.manifest.spec.layer == BUILDINGS
    }

    /// Returns the collection's metadata document.
    fn describe(&self, origin: &str) -> Value {
        let manifest = &self.release.manifest;
        let path = self.path();
        let bounds = if manifest.archive.is_some() {
            manifest.summary.bounds
        } else {
            Bounds::JAPAN.to_degrees()
        };
        let metadata = &manifest.spec.about;
        let edition = manifest.spec.edition.as_str();
        let title = format!("{} {} {edition}", metadata.title, metadata.title_in(Lang::Ja));
        let items = build_link(origin, &format!("{path}/items"), "items", GEOJSON);
        json!({
            "id": manifest.name(),
            "title": title.trim_end(),
            "description": self.notice,
            "extent": { "spatial": { "bbox": [bounds], "crs": CRS84 } },
            "itemType": "feature",
            "crs": [CRS84],
            "links": [build_link(origin, &path, "self", JSON), items],
        })
    }
}

/// The buildings, and each edition of each layer.
#[utoipa::path(
    get,
    operation_id = "collections",
    path = "/ogc/collections",
    params(FormatParams),
    responses((status = 200, description = "Each of them.", body = Object))
)]
async fn list_collections(
    State(state): SharedState,
    _: Query<FormatParams>,
    Origin(origin): Origin,
) -> Result<Json<Value>, Error> {
    let descriptions: Vec<_> = state
        .list_collections(None)
        .await?
        .iter()
        .map(|collection| collection.describe(&origin))
        .collect();
    Ok(Json(
        json!({ "links": [build_link(&origin, "/ogc/collections", "self", JSON)], "collections": descriptions }),
    ))
}

/// One collection.
#[utoipa::path(
    get,
    operation_id = "collection",
    path = "/ogc/collections/{collectionId}",
    params(("collectionId" = String, Path, example = "buildings"), FormatParams),
    responses((status = 200, description = "Its extent and links.", body = Object))
)]
async fn get_collection(
    State(state): SharedState,
    Path(name): Path<String>,
    _: Query<FormatParams>,
    Origin(origin): Origin,
) -> Result<Json<Value>, Error> {
    Ok(Json(state.find_collection(&name).await?.describe(&origin)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ItemsParams {
    #[param(schema_with = build_bbox_schema, required = false)]
    bbox: Option<String>,
    /// More than 10,000 counts as 10,000. A layer's page also ends once it has 16 MiB.
    #[param(minimum = 1, default = 1000)]
    limit: Option<i64>,
    /// From the link `next`.
    #[param(pattern = r"^-?[0-9]+\.")]
    cursor: Option<String>,
    /// A time, or an interval as `start/end`. No feature has a time, so each matches.
    #[param(format = DateTime)]
    datetime: Option<String>,
    /// The reply is always GeoJSON.
    #[expect(dead_code, reason = "many clients send it")]
    f: Option<String>,
}

/// The features whose boxes meet a box, or all.
#[utoipa::path(
    get,
    operation_id = "items",
    path = "/ogc/collections/{collectionId}/items",
    params(("collectionId" = String, Path, example = "buildings"), ItemsParams),
    responses((status = 200, description = "A page of them.", body = FeatureCollection, content_type = "application/geo+json"))
)]
async fn list_items(
    State(state): SharedState,
    Path(name): Path<String>,
    Query(query): Query<ItemsParams>,
    Origin(origin): Origin,
) -> Result<Response, Error> {
    // The standard requires a limit above the maximum to be reduced, and not rejected.
    let requested_limit = query.limit.map(|limit| limit.clamp(0, MAX_FEATURE_LIMIT.into()) as u32);
    let limit = validate_limit(requested_limit, DEFAULT_FEATURE_LIMIT, MAX_FEATURE_LIMIT)?;
    query.datetime.as_deref().map(validate_datetime).transpose()?;
    query.cursor.as_deref().map(validate_cursor).transpose()?;
    let bounds = query.bbox.as_deref().map(parse_bbox).transpose()?;
    let collection = state.find_collection(&name).await?;
    let mut writer = CollectionWriter::default();
    let (writer, next) = if collection.is_buildings() {
        let after = parse_cursor(query.cursor.as_deref())?;
        state
            .read_in_queue(Queue::for_row_count(limit), move |_, tx| {
                let selection = Selection { area: None, bounds };
                let next = writer.write_buildings(tx, &selection, after.as_ref(), limit)?;
                Ok((writer, next))
            })
            .await?
    } else {
        let start = parse_cursor::<FeatureCursor>(query.cursor.as_deref())?;
        let release = Arc::clone(&collection.release);
        // This is bulk work at any limit, since a short page can have huge polygons or scan a whole grid.
        let page = state.read_in_queue(Queue::Bulk, move |state, _| {
            if let Some(start) = start
                && !state.layer_reader.is_valid_cursor(&release, start)?
            {
                return Ok(None);
            }
            let start = start.unwrap_or_default();
            let next = writer.write_layer(&state.layer_reader, &release, bounds, start, limit)?;
            Ok(Some((writer, next)))
        });
        page.await?.ok_or_else(|| {
            Error::new(
                StatusCode::CONFLICT,
                "The cursor is not of the live release; start again without it.",
            )
        })?
    };
    let build_page_link = |cursor: Option<&String>, rel| {
        let pairs = [("bbox", query.bbox.as_ref()), ("cursor", cursor)].map(|(name, value)| {
            value.map_or_default(|value| format!("&{name}={}", percent_encode(value)))
        });
        build_link(
            &origin,
            &format!("{}/items?limit={limit}{}", collection.path(), pairs.concat()),
            rel,
            GEOJSON,
        )
    };
    let mut links = vec![build_page_link(query.cursor.as_ref(), "self")];
    if next.is_some() {
        links.push(build_page_link(next.as_ref(), "next"));
    }
    let extra_members = json!({
        "numberReturned": writer.feature_count,
        "notice": collection.notice,
        "next": next,
        "links": links,
    });
    Ok(writer.finish(&extra_members))
}

/// One feature. A building's ID is its asset ID; a layer's IDs hold for one release.
#[utoipa::path(
    get,
    operation_id = "item",
    path = "/ogc/collections/{collectionId}/items/{featureId}",
    params(("collectionId" = String, Path, example = "buildings"), ("featureId" = String, Path), FormatParams),
    responses((status = 200, description = "The feature.", body = Object, content_type = "application/geo+json"))
)]
async fn get_item(
    State(state): SharedState,
    Path((name, id)): Path<(String, String)>,
    _: Query<FormatParams>,
    Origin(origin): Origin,
) -> Result<Response, Error> {
    let collection = state.find_collection(&name).await?;
    let not_found = Error::not_found(format!("{name} has no feature {id}."));
    let links = [
        build_link(
            &origin,
            &format!("{}/items/{}", collection.path(), percent_encode(&id)),
            "self",
            GEOJSON,
        ),
        build_link(&origin, &collection.path(), "collection", JSON),
    ];
    let extra_members = json!({ "notice": collection.notice, "links": links });
    // The ID of a building is an asset ID, and the ID of a layer's feature is its cursor.
    let feature = state.read(move |state, tx| match (id.parse::<FeatureCursor>(), id.parse()) {
        (_, Ok(reference)) if collection.is_buildings() => {
            let page =
                pages::find_page(tx, &reference, None)?.filter(|page| page.building.gone.is_none());
            Ok(page.map(|page| Feature {
                id: page.id.to_string().as_str().into(),
                ..to_feature(&page.building.into_latest(), page.id)
            }))
        }
        (Ok(cursor), _) if state.layer_reader.is_valid_cursor(&collection.release, cursor)? => {
            let (mut features, _) =
                state.layer_reader.list_features(&collection.release, None, cursor, 1)?;
            Ok(features.pop().filter(|feature| feature.id.as_str() == Some(&id)))
        }
        _ => Ok(None),
    });
    Ok(geojson::build_feature_response(&feature.await?.ok_or(not_found)?, &extra_members)?)
}
