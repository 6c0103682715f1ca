//! Maps each request to its handler, and decides which middleware applies to it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tower::ServiceExt;

use super::probes::{self, MetricsAccess};
use crate::error::Error;
use crate::http::hosts::HostPolicy;
use crate::middleware::finalize::{FinalizeState, finalize_response};
use crate::middleware::rate_limit::enforce_rate_limit;
use crate::middleware::response_memory::reserve_body;
use crate::pages::{
    areas, buildings, changes, crawlers, map, map_style, photos, reports, static_files,
};
use crate::state::AppState;
use crate::{api, tiles};

/// The entry point of every request on the site's listener.
pub struct Dispatcher {
    state: Arc<AppState>,
    router: Router,
    host_policy: HostPolicy,
}

impl Dispatcher {
    pub fn new(
        state: &Arc<AppState>,
        host_policy: HostPolicy,
        metrics_access: MetricsAccess,
    ) -> Result<Self> {
        Ok(Self {
            state: Arc::clone(state),
            router: build_router(state, metrics_access)?,
            host_policy,
        })
    }

    /// Checks the host, and then handles `request`. For speed, a request for a single tile bypasses
    /// the router and its middleware.
    pub async fn dispatch(self: Arc<Self>, request: Request, peer: SocketAddr) -> Response {
        if let Err(error) = self.host_policy.check(request.headers()) {
            return error.into_response();
        }
        let state = &self.state;
        let (mut parts, body) = request.into_parts();
        if let Some(path) = tiles::parse_tile_path(&parts) {
            let started = Instant::now();
            let response = tiles::get_tile(state, path, &parts.headers).await;
            let response = state.map_outage_to_503(response, started);
            let route = "/tiles/{layer}/{z}/{x}/{y}";
            state.request_metrics.record_request(route.into(), response.status(), started);
            return tiles::add_cors_headers(response, &parts.headers, &state.options);
        }
        parts.extensions.insert(ConnectInfo(peer));
        self.router.clone().oneshot(Request::from_parts(parts, body)).await.into_response()
    }
}

/// Builds the router. Each layer applies only to the routes that were added before it.
fn build_router(state: &Arc<AppState>, metrics_access: MetricsAccess) -> Result<Router> {
    let rate_limited_routes = api::build_routes()?
        .route_service("/mcp", api::mcp::build_http_service(state))
        .route("/", get(map::get_map_page))
        .route("/assets/{*reference}", get(buildings::get_building_page))
        .route("/search", get(reports::get_search_page))
        .route("/at", get(reports::get_report_page))
        .route("/areas", get(areas::get_country_page))
        .route("/areas/{code}", get(areas::get_area_page))
        .route("/changes", get(changes::get_changes_page))
        .route("/changes.atom", get(changes::get_atom_feed))
        .route("/sitemap.xml", get(crawlers::get_sitemap_index))
        .route("/sitemaps/{name}", get(crawlers::get_sitemap))
        .route("/robots.txt", get(crawlers::get_robots_txt))
        .route("/llms.txt", get(crawlers::get_llms_txt))
        .layer(from_fn_with_state(Arc::clone(state), enforce_rate_limit));

    let metrics_state = Arc::clone(state);
    let probe_routes = probes::build_routes(Arc::clone(&state.store), metrics_access, move |_| {
        metrics_state.collect_metrics()
    });
    // Panning the map requests only these routes, so they have no rate limit.
    let unlimited_routes = Router::new()
        .route("/style.json", get(map_style::get_map_style))
        .route("/tiles/{layer}", get(tiles::get_tile_json_or_archive))
        .route("/photos/{sha256}", get(photos::get_photo))
        .merge(probe_routes);

    Ok(rate_limited_routes
        .merge(unlimited_routes)
        .layer(from_fn_with_state(Arc::clone(state), reserve_body))
        // Static files are part of the binary, so their bodies need no reserved memory.
        .route("/static/{*name}", get(static_files::get_static_file))
        .fallback(async || Error::not_found("There is no such page."))
        .layer(from_fn_with_state(FinalizeState::new(state)?, finalize_response))
        .layer(state.options.build_cors_layer()?)
        .with_state(Arc::clone(state)))
}
