//! The machine-readable interfaces: the JSON API, OGC API Features and MCP.

mod geojson;
mod json;
pub(crate) mod mcp;
mod ogc;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use utoipa::openapi::{ContentBuilder, Info, OpenApi, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use crate::error::{self, Error};
use crate::state::AppState;

#[derive(utoipa::OpenApi)]
#[openapi(components(schemas(Error)))]
struct BaseDocument;

/// Builds the routes of the JSON API and OGC API Features, and `/openapi.json`, which describes them.
pub fn build_routes() -> anyhow::Result<Router<Arc<AppState>>> {
    let (router, document) =
        OpenApiRouter::with_openapi(<BaseDocument as utoipa::OpenApi>::openapi())
            .merge(json::build_routes())
            .merge(ogc::build_routes())
            .split_for_parts();
    let document_json = complete_openapi(document).to_json()?;
    Ok(router.route("/openapi.json", get(([("content-type", "application/json")], document_json))))
}

/// Adds the title, and the responses that every operation can return.
fn complete_openapi(mut document: OpenApi) -> OpenApi {
    document.info = Info::new("tochi", env!("CARGO_PKG_VERSION"));
    document.info.description =
        Some("Japan's open land and building data, with the source of each value.".into());
    let problems = [
        ("400", "A parameter is wrong."),
        ("404", "There is no such thing."),
        ("409", "The cursor is from another state of the data."),
        ("429", "Too many requests; see Retry-After."),
        ("503", "The server is overloaded, or cannot reach its data; see Retry-After."),
    ];
    for operation in document.paths.paths.values_mut().filter_map(|path| path.get.as_mut()) {
        let responses = &mut operation.responses.responses;
        for (status, description) in problems {
            let content =
                ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
            responses.insert(
                status.into(),
                ResponseBuilder::new()
                    .description(description)
                    .content(error::MEDIA_TYPE, content)
                    .into(),
            );
        }
        responses.insert(
            "304".into(),
            ResponseBuilder::new().description("It still has the ETag in If-None-Match.").into(),
        );
    }
    document
}
