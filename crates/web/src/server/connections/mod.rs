//! Accepts HTTP connections, and bounds their number and the time and memory that each can take.

mod stream;

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};

use crate::error::Error;
use crate::http::MAX_BODY_BYTES;
use stream::ClientStream;

/// How long a client may take to send a request's headers, to send its body, or to accept more of a
/// response. An idle connection is closed after the same time.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 32 << 10;
const MAX_CONNECTIONS: u64 = 2048;
/// The file descriptors that are reserved for layer files, tile archives and database connections.
const RESERVED_DESCRIPTORS: u64 = 640;
/// The limit on file descriptors to request, which covers the connections and the reserve.
const REQUESTED_DESCRIPTOR_LIMIT: u64 = 2 * MAX_CONNECTIONS;
const LISTEN_BACKLOG: i32 = 1024;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Raises the soft limit on file descriptors as far as needed and allowed, and returns the number of
/// connections that fit in it.
pub fn raise_descriptor_limit() -> usize {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

        let limit = getrlimit(Resource::Nofile);
        let needed = REQUESTED_DESCRIPTOR_LIMIT.min(limit.maximum.unwrap_or(u64::MAX));
        if limit.current.is_some_and(|current| current < needed)
            && let Err(error) =
                setrlimit(Resource::Nofile, Rlimit { current: Some(needed), ..limit })
        {
            tracing::warn!(%error, "the limit on open files cannot be raised to {needed}");
        }
        if let Some(descriptor_limit) = getrlimit(Resource::Nofile).current {
            return compute_connection_limit(descriptor_limit);
        }
    }
    compute_connection_limit(u64::MAX)
}

/// Gives connections all descriptors beyond the reserve, but at least a quarter of a low limit.
fn compute_connection_limit(descriptor_limit: u64) -> usize {
    let available = descriptor_limit.saturating_sub(RESERVED_DESCRIPTORS);
    available.max(descriptor_limit / 4).clamp(1, MAX_CONNECTIONS) as usize
}

/// Registers `listener` with the current runtime.
pub fn register_listener(listener: std::net::TcpListener) -> io::Result<TcpListener> {
    SockRef::from(&listener).listen(LISTEN_BACKLOG)?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

/// The recent activity of one connection, which decides which is closed at the connection limit.
struct Activity {
    /// When the listener started. It is the origin of `last_active_micros`.
    epoch: Instant,
    last_active_micros: AtomicU64,
    is_handling_request: AtomicBool,
}

impl Activity {
    fn new(epoch: Instant) -> Self {
        let activity =
            Self { epoch, last_active_micros: 0.into(), is_handling_request: false.into() };
        activity.record_progress();
        activity
    }

    fn record_progress(&self) {
        self.last_active_micros.store(self.epoch.elapsed().as_micros() as u64, Ordering::Relaxed);
    }

    /// The connection with the smallest key is closed first.
    fn get_eviction_key(&self) -> (bool, u64) {
        (
            self.is_handling_request.load(Ordering::Relaxed),
            self.last_active_micros.load(Ordering::Relaxed),
        )
    }
}

/// The open connections of one listener, each served by one task.
#[derive(Default)]
struct OpenConnections {
    tasks: JoinSet<()>,
    by_task: HashMap<Id, (AbortHandle, Arc<Activity>)>,
}

impl OpenConnections {
    fn remove(&mut self, join_result: Result<(Id, ()), JoinError>) {
        self.by_task.remove(&join_result.map_or_else(|error| error.id(), |(id, ())| id));
    }

    /// Closes the least recently active connection if `connection_limit` are open. Refusing the new
    /// connection instead would let idle clients lock everyone else out.
    async fn evict_if_full(&mut self, connection_limit: usize) {
        while let Some(join_result) = self.tasks.try_join_next_with_id() {
            self.remove(join_result);
        }
        if self.tasks.len() < connection_limit {
            return;
        }
        let oldest = self.by_task.values().min_by_key(|(_, activity)| activity.get_eviction_key());
        if let Some((task, _)) = oldest {
            task.abort();
        }
        if let Some(join_result) = self.tasks.join_next_with_id().await {
            self.remove(join_result);
        }
    }
}

/// Serves each request on `listener` with `handler`, which also gets the peer's address. Once
/// `shutdown` completes, this returns as soon as the requests in progress have finished.
pub async fn serve_connections<H, F>(
    listener: TcpListener,
    connection_limit: usize,
    handler: H,
    shutdown: impl Future<Output = ()>,
) where
    H: Fn(Request, SocketAddr) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    let epoch = Instant::now();
    let mut connections = OpenConnections::default();
    let mut shutdown = pin!(shutdown);
    let (shutdown_sender, shutdown_receiver) = watch::channel(());
    loop {
        let (stream, peer) = tokio::select! {
            accepted = accept_connection(&listener) => accepted,
            () = &mut shutdown => break,
        };
        connections.evict_if_full(connection_limit).await;
        let activity = Arc::new(Activity::new(epoch));
        let connection = serve_connection(
            ClientStream::new(stream, Arc::clone(&activity)),
            peer,
            handler.clone(),
            shutdown_receiver.clone(),
        );
        let task = connections.tasks.spawn(connection);
        connections.by_task.insert(task.id(), (task, activity));
    }
    drop(listener);
    drop(shutdown_sender);
    while connections.tasks.join_next().await.is_some() {}
}

async fn accept_connection(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset
                ) => {}
            Err(error) => {
                tracing::error!(%error, "a connection cannot be accepted");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

async fn serve_connection<H, F>(
    stream: ClientStream,
    peer: SocketAddr,
    handler: H,
    mut shutdown: watch::Receiver<()>,
) where
    H: Fn(Request, SocketAddr) -> F + Sync,
    F: Future<Output = Response>,
{
    let activity = Arc::clone(&stream.activity);
    let service = service_fn(|request| {
        let handler = &handler;
        let is_handling_request = &activity.is_handling_request;
        async move {
            let request = match read_body(request).await {
                Ok(request) => request,
                Err(error) => return Ok(error.into_response()),
            };
            is_handling_request.store(true, Ordering::Relaxed);
            let response = handler(request, peer).await;
            is_handling_request.store(false, Ordering::Relaxed);
            Ok::<_, Infallible>(response)
        }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(CLIENT_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);
    // An error here is a timeout, a reset or a malformed request, and concerns only that client.
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        _ = shutdown.changed() => connection.as_mut().graceful_shutdown(),
    }
    drop(connection.await);
}

/// Reads the whole body into memory, so that no handler waits for a client.
async fn read_body(request: Request<Incoming>) -> Result<Request, Error> {
    let (parts, body) = request.into_parts();
    if body.is_end_stream() {
        return Ok(Request::from_parts(parts, Body::empty()));
    }
    match tokio::time::timeout(CLIENT_TIMEOUT, to_bytes(Body::new(body), MAX_BODY_BYTES)).await {
        Ok(Ok(bytes)) => Ok(Request::from_parts(parts, bytes.into())),
        Ok(Err(_)) => Err(Error::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("The request's body is incomplete, or longer than {MAX_BODY_BYTES} bytes."),
        )),
        Err(_) => Err(Error::new(
            StatusCode::REQUEST_TIMEOUT,
            format!("The request's body did not arrive within {} s.", CLIENT_TIMEOUT.as_secs()),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_connection_limit_leaves_descriptors_for_files() {
        assert_eq!(
            [256, 1024, 4096, u64::MAX].map(compute_connection_limit),
            [64, 384, 2048, 2048]
        );
    }
}
