//! Serves the photos of buildings.

use std::io::Read;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use tochi_model::Photo;

use crate::error::Error;
use crate::http::caching::CACHE_IMMUTABLE;
use crate::state::SharedState;
use crate::state::scheduler::Queue;

const SHA256_HEX_LENGTH: usize = 64;

/// Handles `/photos/{sha256}`. An object that is not a known image format gets status 404.
pub async fn get_photo(
    State(state): SharedState,
    Path(sha256): Path<String>,
) -> Result<Response, Error> {
    let store = Arc::clone(&state.store);
    let read_photo = move || {
        let mut bytes = Vec::new();
        let is_valid_key = sha256.len() == SHA256_HEX_LENGTH
            && sha256.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_valid_key && store.photos.contains(&sha256)? {
            store.photos.open(&sha256)?.read_to_end(&mut bytes)?;
        }
        anyhow::Ok(bytes)
    };
    let bytes = state.scheduler.run(Queue::Interactive, read_photo).await?;
    let media_type = Photo::detect_media_type(&bytes)
        .ok_or_else(|| Error::not_found("There is no such photo."))?;
    Ok(([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, CACHE_IMMUTABLE)], bytes)
        .into_response())
}
