//! Streams a whole PMTiles archive, or one byte range of it.

use std::ops::Bound;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum_extra::headers::{ContentLength, ContentRange, HeaderMapExt, IfRange, Range};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::error::Error;
use crate::state::AppState;
use crate::state::archive::ArchivePart;
use crate::state::tilesets::Tileset;

/// An archive is streamed in chunks of this size, which bounds the memory of each download.
const CHUNK_BYTES: u64 = 64 << 10;

/// Responds with the first range in the `Range` header, or else with the whole archive.
pub async fn build_archive_response(
    state: &Arc<AppState>,
    tileset: &Arc<Tileset>,
    request_headers: &HeaderMap,
) -> Result<Response, Error> {
    // A client that resumes the download of an older release gets the whole of the new one.
    let is_stale = request_headers
        .typed_get::<IfRange>()
        .is_some_and(|if_range| if_range.is_modified(Some(&tileset.etag), None));
    let size = tileset.manifest().summary.bytes;
    let range_header = if is_stale { None } else { request_headers.typed_get::<Range>() };
    let mut response = Response::default();
    let range =
        match range_header.as_ref().and_then(|ranges| ranges.satisfiable_ranges(size).next()) {
            Some((Bound::Included(start), Bound::Included(last))) => {
                start..size.min(last.saturating_add(1))
            }
            Some((Bound::Included(start), _)) => start..size,
            _ => 0..size,
        };
    if range.is_empty() {
        *response.status_mut() = StatusCode::RANGE_NOT_SATISFIABLE;
        response.headers_mut().typed_insert(ContentRange::unsatisfied_bytes(size));
        return Ok(response);
    }
    if range_header.is_some() {
        *response.status_mut() = StatusCode::PARTIAL_CONTENT;
        response.headers_mut().typed_insert(ContentRange::bytes(range.clone(), size)?);
    }
    response.headers_mut().typed_insert(ContentLength(range.end - range.start));
    *response.body_mut() = stream_archive(state, tileset, range).await?;
    Ok((
        [(header::CONTENT_TYPE, "application/vnd.pmtiles"), (header::ACCEPT_RANGES, "bytes")],
        response,
    )
        .into_response())
}

/// Streams `range` from the same verified reader as the tiles. Damage in the first chunk gives an
/// error status. Damage in a later chunk truncates the response before its `Content-Length`.
async fn stream_archive(
    state: &Arc<AppState>,
    tileset: &Arc<Tileset>,
    range: std::ops::Range<u64>,
) -> Result<Body, Error> {
    let state = Arc::clone(state);
    let tileset = Arc::clone(tileset);
    let end = range.end;
    let read_chunk = move |start: u64| {
        let state = Arc::clone(&state);
        let tileset = Arc::clone(&tileset);
        async move {
            state
                .read_archive(&tileset, ArchivePart::Bytes(start..end.min(start + CHUNK_BYTES)))
                .await
        }
    };
    let first_chunk = read_chunk(range.start).await?;
    let other_chunks = stream::iter(range.step_by(CHUNK_BYTES as usize).skip(1)).then(read_chunk);
    let chunks = stream::iter([Ok(first_chunk)]).chain(other_chunks);
    Ok(Body::from_stream(chunks.map_err(|error| error.detail)))
}
