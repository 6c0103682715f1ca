//! Builds the URLs that responses link and redirect to.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum_extra::headers::{HeaderMapExt, Host};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tochi_model::OMITTED_PATH;
use tochi_query::buildings::pages::Page;

use crate::error::Error;

/// Extracts the scheme and the host that the client used, for absolute URLs.
pub struct Origin(pub String);

impl<S: Sync> FromRequestParts<S> for Origin {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        let host = parts
            .headers
            .typed_get::<Host>()
            .ok_or_else(|| Error::bad_request("The request has no Host."))?;
        let is_secure =
            parts.headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
        Ok(Self(format!("{}://{host}", if is_secure { "https" } else { "http" })))
    }
}

/// Encodes `text` for use as a path segment or a query value.
pub fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// Returns a source's `url` if a page may link to it: it uses HTTP, and its path is not redacted.
pub fn to_linkable_url(url: &str) -> Option<&str> {
    let is_web_url = url.starts_with("https://") || url.starts_with("http://");
    (is_web_url && !url.contains(OMITTED_PATH)).then_some(url)
}

/// Redirects to `{prefix}{asset ID}{suffix}?{query}`, unless `requested_id` is already the asset ID
/// of the building document `page`. The redirect is permanent only if its target cannot change.
pub fn redirect_to_canonical_id(
    page: &Page,
    requested_id: &str,
    [prefix, suffix]: [&str; 2],
    query: Option<&str>,
) -> Option<Response> {
    if requested_id == page.id.to_string() {
        return None;
    }
    let status = if page.is_final { StatusCode::MOVED_PERMANENTLY } else { StatusCode::FOUND };
    let query = query.map_or_default(|query| format!("?{query}"));
    let location = format!("{prefix}{}{suffix}{query}", page.id);
    Some((status, [(header::LOCATION, location)]).into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_http_urls_are_linkable() {
        assert!(to_linkable_url("https://example.org/a.zip").is_some());
        assert!(to_linkable_url("file:a.zip").is_none());
    }
}
