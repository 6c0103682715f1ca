//! Serves layer releases as single vector tiles, as TileJSON, and as whole PMTiles archives.
//!
//! A URL that has a [pinned name](Tileset::pinned_name) selects one immutable release. Any other
//! name selects the release that is currently live.

mod download;

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tochi_tiles::Tile;
use tochi_tiles::archive::gunzip;

use self::download::build_archive_response;
use crate::error::Error;
use crate::http::caching::{CACHE_IMMUTABLE, is_not_modified};
use crate::http::urls::Origin;
use crate::options::{CorsOrigins, ServerOptions};
use crate::state::tilesets::Tileset;
use crate::state::{AppState, SharedState};

const MEDIA_TYPE: &str = "application/vnd.mapbox-vector-tile";
/// The capacity that is reserved in a tile's header map, so that adding headers does not reallocate.
const TILE_HEADER_CAPACITY: usize = 8;

impl Tileset {
    /// Returns the TileJSON document. Its tile URL is pinned, so an open map never mixes two
    /// releases.
    pub fn build_tile_json(&self, origin: &Origin) -> Result<Value, Error> {
        let metadata = &self.archive.get_open_archive()?.metadata;
        let mut tile_json = self.describe_source(origin);
        tile_json["tilejson"] = "3.0.0".into();
        tile_json["pmtiles"] = format!("{}/tiles/{}.pmtiles", origin.0, self.pinned_name).into();
        for key in ["name", "description", "vector_layers"] {
            tile_json[key] = metadata[key].clone();
        }
        Ok(tile_json)
    }

    /// Returns the members that TileJSON shares with a MapLibre source. They need no readable
    /// archive.
    pub fn describe_source(&self, Origin(origin): &Origin) -> Value {
        let summary = &self.manifest().summary;
        json!({
            "attribution": self.attribution,
            "tiles": [format!("{origin}/tiles/{}/{{z}}/{{x}}/{{y}}", self.pinned_name)],
            "minzoom": summary.min_zoom,
            "maxzoom": summary.max_zoom,
            "bounds": summary.bounds,
        })
    }

    /// Responds with `body` or with status 304, and adds the cache headers. A response is immutable
    /// under the pinned name, and must be revalidated under any other `name`.
    async fn respond_with_validators(
        &self,
        name: &str,
        request_headers: &HeaderMap,
        body: impl Future<Output = Result<Response, Error>>,
    ) -> Result<Response, Error> {
        if self.archive.is_failed() {
            return Err(self.archive.make_error());
        }
        let mut response = if is_not_modified(request_headers, &self.etag) {
            StatusCode::NOT_MODIFIED.into_response()
        } else {
            body.await?
        };
        let headers = response.headers_mut();
        headers.insert(header::ETAG, self.etag_value.clone());
        headers.insert(
            header::CACHE_CONTROL,
            HeaderValue::from_static(if name == self.pinned_name {
                CACHE_IMMUTABLE
            } else {
                "no-cache"
            }),
        );
        Ok(response)
    }
}

/// Handles `/tiles/{layer}`, `/tiles/{layer}.json` and `/tiles/{layer}.pmtiles`.
pub async fn get_tile_json_or_archive(
    State(state): SharedState,
    Path(path): Path<String>,
    origin: Origin,
    request_headers: HeaderMap,
) -> Result<Response, Error> {
    let live = state.load_live().await?;
    let Some(name) = path.strip_suffix(".pmtiles") else {
        let name = path.strip_suffix(".json").unwrap_or(&path);
        let tileset = state.find_tileset(&live, name).await?;
        return tileset
            .respond_with_validators(name, &request_headers, async {
                Ok(Json(tileset.build_tile_json(&origin)?).into_response())
            })
            .await;
    };
    let tileset = state.find_tileset(&live, name).await?;
    tileset
        .respond_with_validators(
            name,
            &request_headers,
            build_archive_response(&state, &tileset, &request_headers),
        )
        .await
}

/// Returns the layer, z, x and y segments if the request is for a single tile.
pub fn parse_tile_path(parts: &Parts) -> Option<[&str; 4]> {
    let mut segments = parts.uri.path().strip_prefix("/tiles/")?.split('/');
    let path = [segments.next()?, segments.next()?, segments.next()?, segments.next()?];
    (segments.next().is_none() && matches!(parts.method, Method::GET | Method::HEAD))
        .then_some(path)
}

/// Returns whether `Accept-Encoding` lists gzip with a weight above 0.
fn accepts_gzip(request_headers: &HeaderMap) -> bool {
    let header_value = request_headers
        .get(header::ACCEPT_ENCODING)
        .and_then(|header_value| header_value.to_str().ok());
    header_value.unwrap_or_default().split(',').any(|entry| {
        let (coding, weight) = entry.split_once("q=").unwrap_or((entry, "1"));
        let has_zero_weight = weight.trim().bytes().all(|byte| matches!(byte, b'0' | b'.'));
        coding.contains("gzip") && !has_zero_weight
    })
}

fn build_tile_response(
    state: &AppState,
    gzipped: Bytes,
    request_headers: &HeaderMap,
) -> Result<Response, Error> {
    if gzipped.is_empty() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let sends_gzip = accepts_gzip(request_headers);
    // A gzipped tile shares its memory with the cache, so only a decompressed one reserves memory.
    let body = if sends_gzip {
        gzipped
    } else {
        state.scheduler.response_memory.reserve(gunzip(&gzipped)?.into())?
    };
    let mut response = Response::new(Body::from(body));
    let headers = response.headers_mut();
    headers.reserve(TILE_HEADER_CAPACITY);
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
    if sends_gzip {
        headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    Ok(response)
}

/// Handles `/tiles/{layer}/{z}/{x}/{y}`. An empty tile gets status 204.
pub async fn get_tile(
    state: &Arc<AppState>,
    [name, z, x, y]: [&str; 4],
    request_headers: &HeaderMap,
) -> Response {
    let response = async {
        // Many clients append a file extension.
        let row = y.trim_end_matches(".pbf").trim_end_matches(".mvt");
        let parse_tile = || Tile::new(z.parse().ok()?, x.parse().ok()?, row.parse().ok()?);
        let tile = parse_tile()
            .ok_or_else(|| Error::not_found(format!("Zoom {z} has no tile {x}/{y}.")))?;
        let name = percent_decode_str(name).decode_utf8_lossy();
        let tileset = state.find_tileset(&*state.get_cached_live().await?, &name).await?;
        let body = async {
            build_tile_response(state, state.read_tile(&tileset, tile).await?, request_headers)
        };
        tileset.respond_with_validators(&name, request_headers, body).await
    };
    response.await.into_response()
}

/// Adds the CORS headers to a single tile's response, which bypasses the router's CORS layer.
pub fn add_cors_headers(
    mut response: Response,
    request_headers: &HeaderMap,
    options: &ServerOptions,
) -> Response {
    let (origin, vary) = match &options.cors_origins {
        CorsOrigins::Any => (Some(HeaderValue::from_static("*")), "accept-encoding"),
        CorsOrigins::Listed(allowed_origins) if allowed_origins.is_empty() => {
            (None, "accept-encoding")
        }
        CorsOrigins::Listed(allowed_origins) => (
            request_headers
                .get(header::ORIGIN)
                .filter(|&request_origin| {
                    allowed_origins.iter().any(|origin| origin == request_origin)
                })
                .cloned(),
            "accept-encoding, origin",
        ),
    };
    response
        .headers_mut()
        .extend(origin.map(|origin| (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin)));
    response.headers_mut().insert(header::VARY, HeaderValue::from_static(vary));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gzip_is_accepted_unless_it_is_absent_or_has_weight_zero() {
        let accepts = |value: &str| {
            accepts_gzip(&HeaderMap::from_iter([(header::ACCEPT_ENCODING, value.parse().unwrap())]))
        };
        assert_eq!(
            ["br, gzip", "gzip;q=0.5", "gzip;q=0.0", "br"].map(accepts),
            [true, true, false, false]
        );
    }
}
