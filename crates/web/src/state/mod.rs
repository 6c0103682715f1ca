//! The state that all requests share: the store, the caches, and the limits on load.

pub(crate) mod archive;
pub(crate) mod metrics;
mod queries;
pub(crate) mod rate_limiter;
pub(crate) mod response_memory;
pub(crate) mod scheduler;
mod tile_cache;
pub(crate) mod tilesets;

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tochi_query::layers::reader::LayerReader;
use tochi_store::{Store, Tx};

use self::metrics::RequestMetrics;
use self::rate_limiter::RateLimiter;
use self::scheduler::{Queue, Scheduler};
use self::tile_cache::TileCache;
use self::tilesets::LiveCache;
use crate::error::Error;
use crate::options::ServerOptions;

/// The state of one server process.
pub struct AppState {
    pub store: Arc<Store>,
    pub options: ServerOptions,
    pub scheduler: Scheduler,
    pub layer_reader: LayerReader,
    pub rate_limiter: RateLimiter,
    pub request_metrics: RequestMetrics,
    live_cache: LiveCache,
    tile_cache: TileCache,
}

/// The extractor through which a handler gets the [`AppState`].
pub type SharedState = State<Arc<AppState>>;

impl AppState {
    pub fn new(store: Store, options: ServerOptions) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            layer_reader: LayerReader::new(&store.layers),
            scheduler: Scheduler::new(options.threads)?,
            store: store.into(),
            options,
            rate_limiter: RateLimiter::default(),
            request_metrics: RequestMetrics::default(),
            live_cache: LiveCache::default(),
            tile_cache: TileCache::default(),
        }))
    }

    /// Calls [`AppState::read_in_queue`] with the interactive queue.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &dyn Tx) -> Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        self.read_in_queue(Queue::Interactive, work).await
    }

    /// Runs `work` on one snapshot of the database, off the threads that serve connections.
    pub async fn read_in_queue<T: Send + 'static>(
        self: &Arc<Self>,
        queue: Queue,
        work: impl FnOnce(&Self, &dyn Tx) -> Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let state = Arc::clone(self);
        // Boxed, so that the future of a tile request, which rarely gets here, stays small.
        Box::pin(self.scheduler.run(queue, move || state.store.db.read(|tx| work(&state, tx))))
            .await
    }

    /// Replaces status 500 with 503, which tells clients to retry, if the database or a bucket was
    /// unreachable after `started`.
    pub fn map_outage_to_503(&self, response: Response, started: Instant) -> Response {
        if response.status() == StatusCode::INTERNAL_SERVER_ERROR
            && self.store.was_down_since(started)
        {
            return Error::unavailable().into_response();
        }
        response
    }
}
