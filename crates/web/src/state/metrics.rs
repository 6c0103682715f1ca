//! The server's Prometheus metrics.

use std::borrow::Cow;
use std::time::Instant;

use axum::http::StatusCode;
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::AppState;

// The latency buckets range from 0.25 ms to about 16 s.
const FIRST_BUCKET_SECONDS: f64 = 0.000_25;
const BUCKET_FACTOR: f64 = 4.0;
const BUCKET_COUNT: u16 = 9;

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct RequestLabels {
    route: Cow<'static, str>,
    status: u16,
}

/// Histograms of request latency, by route and status.
#[derive(Clone)]
pub struct RequestMetrics(Family<RequestLabels, Histogram>);

impl Default for RequestMetrics {
    fn default() -> Self {
        Self(Family::new_with_constructor(|| {
            Histogram::new(exponential_buckets(FIRST_BUCKET_SECONDS, BUCKET_FACTOR, BUCKET_COUNT))
        }))
    }
}

impl RequestMetrics {
    /// Records a request that began at `started`. `route` is a route pattern and not the path, so
    /// that no client can create a new series.
    pub fn record_request(&self, route: Cow<'static, str>, status: StatusCode, started: Instant) {
        self.0
            .get_or_create(&RequestLabels { route, status: status.as_u16() })
            .observe(started.elapsed().as_secs_f64());
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct LayerLabel {
    layer: String,
}

impl AppState {
    /// Returns the current metrics, without querying the database.
    pub(crate) fn collect_metrics(&self) -> Registry {
        let failed_layers = Family::<LayerLabel, Gauge>::default();
        for tileset in &self.live_cache.get_live().tilesets {
            let label = LayerLabel { layer: tileset.name.clone() };
            failed_layers.get_or_create(&label).set(tileset.archive.is_failed().into());
        }
        let mut registry = Registry::with_prefix("tochi");
        registry.register(
            "http_request_seconds",
            "Time until a reply's headers",
            self.request_metrics.0.clone(),
        );
        registry.register(
            "layer_archive_failed",
            "1 if the live archive of the layer is missing or damaged",
            failed_layers,
        );
        registry
    }
}
