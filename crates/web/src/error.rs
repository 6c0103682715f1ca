//! The error type of all handlers, which is sent as problem details (RFC 9457).

use std::fmt::Display;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tochi_query::buildings::real_estate_ids::AmbiguousIdError;
use utoipa::ToSchema;

pub const MEDIA_TYPE: &str = "application/problem+json";
/// The `Retry-After` value of a response with status 503.
const RETRY_AFTER_SECONDS: &str = "2";

// utoipa publishes doc comments in `/openapi.json`, so this type has a plain comment: it is the
// body of an error response, and any other error converts into one with status 500.
#[derive(Clone, Serialize, ToSchema)]
#[schema(as = Problem)]
pub struct Error {
    pub title: &'static str,
    pub status: u16,
    pub detail: String,
    /// The buildings or addresses that an address or a real estate ID could mean.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<String>,
}

impl Error {
    /// Creates an error with `status`, and `detail` as its message to the client.
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self { title, status: status.as_u16(), detail: detail.to_string(), candidates: Vec::new() }
    }

    pub fn bad_request(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    /// Returns the error for an outage of the database or a bucket.
    pub fn unavailable() -> Self {
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "The server cannot reach its data just now; try again soon.",
        )
    }

    /// Returns the error for a request that the server has no capacity for.
    pub fn overloaded() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "The server is overloaded; try again soon.")
    }

    pub fn not_found(detail: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }
}

impl<E: Into<anyhow::Error>> From<E> for Error {
    fn from(error: E) -> Self {
        let error: anyhow::Error = error.into();
        if let Some(ambiguous) = error.downcast_ref::<AmbiguousIdError>() {
            let candidates = ambiguous.candidates.iter().map(ToString::to_string).collect();
            return Self { candidates, ..Self::not_found(format!("{ambiguous}.")) };
        }
        // The cause can name the server's files, so it is logged and not sent.
        let cause = format!("{error:#}");
        tracing::error!(cause, "a request has failed");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "The server failed; its log has the cause.")
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or_default();
        let retry_after = (status == StatusCode::SERVICE_UNAVAILABLE)
            .then_some([(header::RETRY_AFTER, RETRY_AFTER_SECONDS)]);
        (
            status,
            retry_after,
            status.is_server_error().then_some([(header::CACHE_CONTROL, "no-store")]),
            [(header::CONTENT_TYPE, MEDIA_TYPE)],
            // The middleware reads this copy to render the error as an HTML page for a browser.
            axum::Extension(self.clone()),
            Json(self),
        )
            .into_response()
    }
}
