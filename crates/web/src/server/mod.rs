//! Starts and stops the HTTP server, and the MCP server on standard input and output.

mod connections;
pub(crate) mod probes;
mod router;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tochi_store::{SchemaMismatch, Store};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

use self::probes::{MetricsAccess, serve_probes};
use self::router::Dispatcher;
use crate::api::mcp;
use crate::http::hosts::HostPolicy;
use crate::options::ServerOptions;
use crate::state::AppState;

/// How long the requests in progress may take once the server stops.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(50);
const SCHEMA_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// The bound sockets on which [`serve`] accepts connections.
pub struct Listeners {
    /// Serves the pages, the tiles and the APIs.
    pub site: TcpListener,
    /// Serves `/metrics`, `/health` and `/ready`. Without it, `site` serves `/metrics` if it is private.
    pub metrics: Option<TcpListener>,
}

/// Serves HTTP until `is_stopped` returns `true`, and then finishes the requests in progress. If the
/// database's schema version changes, it stops in the same way and returns an error.
pub fn serve(
    store: Store,
    listeners: Listeners,
    options: ServerOptions,
    is_stopped: impl Fn() -> bool,
) -> Result<()> {
    let connection_limit = connections::raise_descriptor_limit();
    let address = listeners.site.local_addr()?;
    let host_policy =
        HostPolicy::new(address, &options.allowed_hosts, options.public_host.as_deref());
    let metrics_access = if listeners.metrics.is_none() && options.is_private_listener(address) {
        MetricsAccess::DirectOnly
    } else {
        MetricsAccess::Nobody
    };
    let runtime = build_runtime(&options)?;
    let state = AppState::new(store, options)?;
    spawn_background_threads(&state);
    if let Some(listener) = listeners.metrics {
        let state = Arc::clone(&state);
        serve_probes(Arc::clone(&state.store), listener, move |_| state.collect_metrics())?;
    }

    let (shutdown_sender, shutdown_receiver) = oneshot::channel::<()>();
    let server_task = runtime.block_on(async {
        let dispatcher = Arc::new(Dispatcher::new(&state, host_policy, metrics_access)?);
        anyhow::Ok(tokio::spawn(connections::serve_connections(
            connections::register_listener(listeners.site)?,
            connection_limit,
            move |request, peer| Arc::clone(&dispatcher).dispatch(request, peer),
            async { drop(shutdown_receiver.await) },
        )))
    })?;
    let store = Arc::clone(&state.store);
    let schema_watcher = std::thread::spawn(move || wait_for_schema_mismatch(&store));
    while !is_stopped() && !schema_watcher.is_finished() {
        std::thread::sleep(STOP_POLL_INTERVAL);
    }

    tracing::info!("stopping");
    drop(shutdown_sender);
    drop(runtime.block_on(async { tokio::time::timeout(SHUTDOWN_TIMEOUT, server_task).await }));
    runtime.shutdown_background();
    if schema_watcher.is_finished()
        && let Ok(mismatch) = schema_watcher.join()
    {
        return Err(anyhow::Error::new(mismatch).context("the database has changed"));
    }
    Ok(())
}

/// Serves MCP on standard input and output, until the input ends.
pub fn serve_mcp(store: Store) -> Result<()> {
    // The state must outlive the runtime, since dropping a PostgreSQL connection inside one panics.
    let state = AppState::new(store, ServerOptions::default())?;
    build_runtime(&state.options)?.block_on(mcp::serve_stdio(Arc::clone(&state)))
}

fn build_runtime(options: &ServerOptions) -> Result<Runtime> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    if let Some(thread_count) = options.threads {
        builder.worker_threads(thread_count.get());
    }
    Ok(builder.enable_all().build()?)
}

/// Starts the threads that synchronize request counts and monitor archives until the process ends.
fn spawn_background_threads(state: &Arc<AppState>) {
    let sync_state = Arc::clone(state);
    std::thread::spawn(move || sync_state.rate_limiter.run_sync_loop(&sync_state.store));
    let monitor_state = Arc::clone(state);
    std::thread::spawn(move || monitor_state.monitor_archives());
}

/// Blocks until the database has another schema version than this program. Other errors are ignored.
fn wait_for_schema_mismatch(store: &Store) -> SchemaMismatch {
    loop {
        std::thread::sleep(SCHEMA_POLL_INTERVAL);
        if let Err(error) = store.db.read(tochi_store::check_schema)
            && let Ok(mismatch) = error.downcast()
        {
            return mismatch;
        }
    }
}
