//! Finalizes every response except single tiles: it gives errors one format, and adds the ETag, the
//! security headers and the language headers. It also records the request in the metrics.

use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, to_bytes};
use axum::extract::{FromRequestParts, MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header, request, response};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum_extra::headers::{ETag, HeaderMapExt};

use crate::error::Error;
use crate::http::caching::is_not_modified;
use crate::pages::context::RequestContext;
use crate::pages::{render_error_page, static_files};
use crate::state::AppState;

const LANGUAGE_COOKIE_MAX_AGE_SECONDS: u32 = 365 * 24 * 60 * 60;

/// The state of [`finalize_response`].
#[derive(Clone)]
pub struct FinalizeState {
    state: Arc<AppState>,
    content_security_policy: HeaderValue,
}

impl FinalizeState {
    pub fn new(state: &Arc<AppState>) -> anyhow::Result<Self> {
        let basemap_origin = state.options.basemap.0.as_ref().map_or("", |tiles| &tiles.origin);
        let policy = static_files::build_content_security_policy(basemap_origin);
        Ok(Self { state: Arc::clone(state), content_security_policy: policy.try_into()? })
    }
}

/// Runs the handler, and completes its response.
pub async fn finalize_response(
    State(FinalizeState { state, content_security_policy }): State<FinalizeState>,
    request: Request,
    next: Next,
) -> Result<Response, Error> {
    let started = Instant::now();
    let (mut request, request_body) = request.into_parts();
    let response = next.run(Request::from_parts(request.clone(), request_body)).await;
    let (mut response, mut body) = state.map_outage_to_503(response, started).into_parts();

    // MCP errors keep the JSON-RPC format, except status 429, which comes from this server's middleware.
    let is_mcp_response =
        request.uri.path() == "/mcp" && response.status != StatusCode::TOO_MANY_REQUESTS;
    let is_error = response.status.as_u16() >= StatusCode::BAD_REQUEST.as_u16();
    if is_error && !is_mcp_response {
        body = format_error(&state, &mut request, &mut response, body).await?;
    } else if response.status == StatusCode::OK
        && request.method == Method::GET
        && !response.headers.contains_key(header::ETAG)
    {
        body = apply_etag(&request.headers, &mut response, body).await?;
    }

    response.headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache"));
    add_security_headers(&mut response.headers, content_security_policy);
    add_language_headers(&request, &mut response.headers)?;
    let route = request.extensions.get::<MatchedPath>().map_or("other", MatchedPath::as_str);
    state.request_metrics.record_request(route.to_owned().into(), response.status, started);
    Ok(Response::from_parts(response, body))
}

/// Returns the body of an error response: an HTML page for a browser, and otherwise problem details.
async fn format_error(
    state: &Arc<AppState>,
    request: &mut request::Parts,
    response: &mut response::Parts,
    body: Body,
) -> Result<Body, Error> {
    // axum's own rejections carry no `Error`, and their bodies are plain text.
    let error = match response.extensions.remove::<Error>() {
        Some(error) => error,
        None => {
            Error::new(response.status, String::from_utf8_lossy(&to_bytes(body, usize::MAX).await?))
        }
    };
    let is_api_route =
        ["/api/", "/ogc"].iter().any(|prefix| request.uri.path().starts_with(prefix));
    let accepts_html = request
        .headers
        .get(header::ACCEPT)
        .is_some_and(|media_types| media_types.as_bytes().starts_with(b"text/html"));
    let context = if accepts_html && !is_api_route {
        RequestContext::from_request_parts(request, state).await.ok()
    } else {
        None
    };
    let formatted = match context {
        Some(context) => render_error_page(context, &error)?,
        None => error.into_response(),
    };
    response.headers.remove(header::CONTENT_LENGTH);
    response.headers.extend(formatted.headers().clone());
    Ok(formatted.into_body())
}

/// Sets the hash of `body` as the ETag. If the client has that version, the response becomes a 304.
async fn apply_etag(
    request_headers: &HeaderMap,
    response: &mut response::Parts,
    body: Body,
) -> Result<Body, Error> {
    let bytes = to_bytes(body, usize::MAX).await?;
    let etag: ETag = format!("\"{:032x}\"", xxhash_rust::xxh3::xxh3_128(&bytes)).parse()?;
    let body = if is_not_modified(request_headers, &etag) {
        response.status = StatusCode::NOT_MODIFIED;
        response.headers.remove(header::CONTENT_LENGTH);
        Body::empty()
    } else {
        bytes.into()
    };
    response.headers.typed_insert(etag);
    Ok(body)
}

fn add_security_headers(headers: &mut HeaderMap, content_security_policy: HeaderValue) {
    headers.insert(header::CONTENT_SECURITY_POLICY, content_security_policy);
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(
        header::REFERRER_POLICY,
        HeaderValue::from_static("strict-origin-when-cross-origin"),
    );
}

/// Marks a translated response as varying by language, and stores a `lang` parameter in a cookie.
fn add_language_headers(request: &request::Parts, headers: &mut HeaderMap) -> Result<(), Error> {
    let is_translated = headers.get(header::CONTENT_TYPE).is_some_and(|content_type| {
        let content_type = content_type.as_bytes();
        content_type.starts_with(b"text/html") || content_type.starts_with(b"text/markdown")
    });
    if !is_translated || !matches!(request.method, Method::GET | Method::HEAD) {
        return Ok(());
    }
    headers.append(header::VARY, HeaderValue::from_static("accept-language, cookie"));
    if let Some(lang) = RequestContext::parse_lang_parameter(&request.uri) {
        let cookie = format!(
            "lang={}; Path=/; Max-Age={LANGUAGE_COOKIE_MAX_AGE_SECONDS}; SameSite=Lax; HttpOnly",
            lang.code()
        );
        headers.insert(header::SET_COOKIE, cookie.try_into()?);
    }
    Ok(())
}
