//! The routes `/health`, `/ready` and `/metrics`, through which an orchestrator and Prometheus
//! monitor a server or a worker.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::registry::Registry;
use tochi_store::Store;
use tokio::sync::Mutex;
use tower::ServiceExt;

use super::connections;
use crate::error::Error;
use crate::http::hosts::{self, HostPolicy};

/// A database that takes longer than this is not ready.
const READINESS_TIMEOUT: Duration = Duration::from_secs(3);
/// The connection limit of a listener that serves only these routes.
const CONNECTION_LIMIT: usize = 64;

/// Who may read `/metrics` on a listener.
#[derive(Clone, Copy)]
pub enum MetricsAccess {
    Everyone,
    /// Only requests that no reverse proxy has forwarded.
    DirectOnly,
    Nobody,
}

struct ProbeState {
    store: Arc<Store>,
    collect_metrics: Box<dyn Fn(&Store) -> Registry + Send + Sync>,
    metrics_access: MetricsAccess,
    /// Serializes the probe requests. They have no rate limit, so this keeps them from using more
    /// than one database connection.
    database_lock: Arc<Mutex<()>>,
}

/// Builds the three routes. `collect_metrics` runs on a blocking thread for each scrape.
pub fn build_routes<S>(
    store: Arc<Store>,
    metrics_access: MetricsAccess,
    collect_metrics: impl Fn(&Store) -> Registry + Send + Sync + 'static,
) -> Router<S> {
    Router::new()
        .route("/health", get("ok\n"))
        .route("/ready", get(get_readiness))
        .route("/metrics", get(get_metrics))
        .with_state(Arc::new(ProbeState {
            store,
            collect_metrics: Box::new(collect_metrics),
            metrics_access,
            database_lock: Arc::default(),
        }))
}

/// Responds with 200 if the database responds in time and has this program's schema version.
async fn get_readiness(State(probes): State<Arc<ProbeState>>) -> Result<&'static str, Error> {
    let check_database = async {
        let guard = Arc::clone(&probes.database_lock).lock_owned().await;
        let task = tokio::task::spawn_blocking(move || {
            // The task holds the lock, since it continues after a timeout.
            let _guard = guard;
            probes.store.db.read(tochi_store::check_schema)
        });
        task.await?
    };
    let result = tokio::time::timeout(READINESS_TIMEOUT, check_database).await;
    if let Err(error) = result.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        tracing::warn!(cause = format!("{error:#}"), "the database is not ready");
        return Err(Error::unavailable());
    }
    Ok("ready\n")
}

async fn get_metrics(
    State(probes): State<Arc<ProbeState>>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Error> {
    let is_allowed = match probes.metrics_access {
        MetricsAccess::Everyone => true,
        MetricsAccess::DirectOnly => !hosts::is_proxied(&headers),
        MetricsAccess::Nobody => false,
    };
    if !is_allowed {
        return Err(Error::not_found("Metrics are served at the address of --metrics-listen."));
    }
    let guard = Arc::clone(&probes.database_lock).lock_owned().await;
    let task = tokio::task::spawn_blocking(move || {
        let _guard = guard;
        (probes.collect_metrics)(&probes.store)
    });
    let registry = task.await?;
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok((
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        text,
    ))
}

/// Serves only the probe routes on `listener`, from a thread that runs until the process ends.
pub fn serve_probes(
    store: Arc<Store>,
    listener: TcpListener,
    collect_metrics: impl Fn(&Store) -> Registry + Send + Sync + 'static,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let router: Router = build_routes(store, MetricsAccess::Everyone, collect_metrics);
    let host_policy = Arc::new(HostPolicy::new(listener.local_addr()?, &[], None));
    let handler = move |request: Request, _| {
        let host_check = host_policy.check(request.headers());
        let router = router.clone();
        async move {
            match host_check {
                Ok(()) => router.oneshot(request).await.into_response(),
                Err(error) => error.into_response(),
            }
        }
    };
    let listener = runtime.block_on(async { connections::register_listener(listener) })?;
    let serve =
        connections::serve_connections(listener, CONNECTION_LIMIT, handler, std::future::pending());
    std::thread::spawn(move || runtime.block_on(serve));
    Ok(())
}
