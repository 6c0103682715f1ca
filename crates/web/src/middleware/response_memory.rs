//! Counts each large response body against the server's memory limit until it has been sent.

use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;

use crate::error::Error;
use crate::state::SharedState;
use crate::state::response_memory::MAX_UNCOUNTED_BYTES;

/// Reserves memory for a buffered body, or responds with 503. A streamed body is not counted.
pub async fn reserve_body(
    State(state): SharedState,
    request: Request,
    next: Next,
) -> Result<Response, Error> {
    let response = next.run(request).await;
    if response.size_hint().exact().is_none_or(|size| size <= MAX_UNCOUNTED_BYTES as u64) {
        return Ok(response);
    }
    let (parts, body) = response.into_parts();
    let bytes = state.scheduler.response_memory.reserve(to_bytes(body, usize::MAX).await?)?;
    Ok(Response::from_parts(parts, Body::from(bytes)))
}
