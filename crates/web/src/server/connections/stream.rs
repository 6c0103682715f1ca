//! A client's socket, whose writes fail if the client reads too slowly.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep};

use super::{Activity, CLIENT_TIMEOUT};

/// A client that keeps reading more slowly than this times out.
const MIN_BYTES_PER_SECOND: f64 = 8192.0;
/// Without a limit, the kernel queues megabytes for each client that does not read.
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 64 << 10;

pub struct ClientStream {
    socket: TcpStream,
    pub(crate) activity: Arc<Activity>,
    /// How much longer writes may block. Time spent blocked reduces it, and written bytes increase it.
    remaining_time: Duration,
    /// Set while a write is blocked.
    write_timeout: Option<Pin<Box<Sleep>>>,
}

impl ClientStream {
    pub(crate) fn new(socket: TcpStream, activity: Arc<Activity>) -> Self {
        // These fail only on a socket that is closed already, which the first read reports.
        drop(socket.set_nodelay(true));
        #[cfg(target_os = "linux")]
        drop(SockRef::from(&socket).set_tcp_notsent_lowat(MAX_UNSENT_BYTES));
        Self { socket, activity, remaining_time: CLIENT_TIMEOUT, write_timeout: None }
    }

    /// Passes on the `result` of a write, or a timeout if it has been pending for too long.
    fn apply_timeout(
        &mut self,
        result: Poll<io::Result<usize>>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        let Poll::Ready(result) = result else {
            let timeout = self
                .write_timeout
                .get_or_insert_with(|| Box::pin(tokio::time::sleep(self.remaining_time)));
            ready!(timeout.as_mut().poll(context));
            // A zero linger time resets the connection, which also discards what the kernel has queued.
            SockRef::from(&self.socket).set_linger(Some(Duration::ZERO))?;
            return Poll::Ready(Err(ErrorKind::TimedOut.into()));
        };
        let byte_count = result?;
        if let Some(timeout) = self.write_timeout.take() {
            self.remaining_time = timeout.deadline().saturating_duration_since(Instant::now());
        }
        self.remaining_time = restore_time(self.remaining_time, byte_count);
        self.activity.record_progress();
        Poll::Ready(Ok(byte_count))
    }
}

/// Adds the time that `byte_count` bytes take at [`MIN_BYTES_PER_SECOND`], up to [`CLIENT_TIMEOUT`].
fn restore_time(remaining_time: Duration, byte_count: usize) -> Duration {
    let earned_time = Duration::from_secs_f64(byte_count as f64 / MIN_BYTES_PER_SECOND);
    (remaining_time + earned_time).min(CLIENT_TIMEOUT)
}

impl AsyncRead for ClientStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl AsyncWrite for ClientStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.socket).poll_write(context, bytes);
        self.apply_timeout(result, context)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.socket).poll_write_vectored(context, slices);
        self.apply_timeout(result, context)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn written_bytes_restore_time_at_the_minimum_rate_up_to_the_timeout() {
        assert_eq!(restore_time(Duration::from_secs(1), 16_384), Duration::from_secs(3));
        assert_eq!(restore_time(Duration::from_secs(1), 1 << 30), CLIENT_TIMEOUT);
    }
}
