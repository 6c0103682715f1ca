//! Cache headers and conditional requests.

use axum::http::{HeaderMap, header};
use axum_extra::headers::{ETag, HeaderMapExt, IfNoneMatch};

/// The `Cache-Control` value for a URL whose content never changes.
pub const CACHE_IMMUTABLE: &str = "public, max-age=31536000, immutable";

/// Returns whether the request's `If-None-Match` matches `etag`, so that status 304 applies.
pub fn is_not_modified(request_headers: &HeaderMap, etag: &ETag) -> bool {
    request_headers.contains_key(header::IF_NONE_MATCH)
        && request_headers
            .typed_get::<IfNoneMatch>()
            .is_some_and(|tags| !tags.precondition_passes(etag))
}
