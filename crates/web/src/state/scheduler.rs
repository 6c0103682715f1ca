//! Runs the blocking work of requests, with a separate queue for each kind, so that one kind cannot
//! starve another.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::{Semaphore, oneshot};

use super::response_memory::ResponseMemory;
use crate::error::Error;

// Each running job can hold one database connection, so these limits also bound the pool's size.
const MAX_INTERACTIVE_JOBS: usize = 16;
const MAX_RELEASE_LOOKUPS: usize = 2;
const MAX_BULK_JOBS: usize = 4;
/// This nice value gives a bulk thread a third of the CPU share of a normal thread, so bulk work
/// still progresses on a busy machine.
#[cfg(target_os = "linux")]
const BULK_NICE_INCREMENT: i32 = 5;
/// A request for more rows than this is bulk work.
const MAX_INTERACTIVE_ROWS: u32 = 100;
/// A request that has not started after this long gets 503.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(20);

/// A class of blocking work, with its own concurrency limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Queue {
    /// Lookups of the live layer releases, on which tile requests wait.
    Releases,
    /// Short queries.
    Interactive,
    /// Long listings. They get at most half of the cores, at a low priority.
    Bulk,
}

impl Queue {
    /// Returns the queue for a request that lists up to `row_count` rows.
    pub fn for_row_count(row_count: u32) -> Self {
        if row_count > MAX_INTERACTIVE_ROWS { Self::Bulk } else { Self::Interactive }
    }
}

/// Limits the concurrency of each [`Queue`].
pub struct Scheduler {
    release_permits: Arc<Semaphore>,
    interactive_permits: Arc<Semaphore>,
    bulk_permits: Arc<Semaphore>,
    bulk_threads: ThreadPool,
    pub response_memory: ResponseMemory,
}

impl Scheduler {
    /// `thread_count` defaults to the number of cores.
    pub fn new(thread_count: Option<NonZeroUsize>) -> Result<Self> {
        let thread_count = thread_count.map_or_else(std::thread::available_parallelism, Ok)?;
        let bulk_thread_count = (thread_count.get() / 2).clamp(1, MAX_BULK_JOBS);
        let bulk_threads = ThreadPoolBuilder::new()
            .num_threads(bulk_thread_count)
            .thread_name(|index| format!("bulk-{index}"))
            .start_handler(|_| lower_thread_priority())
            // After a panic the job's request fails. Without a handler, the process would abort.
            .panic_handler(drop)
            .build()?;
        Ok(Self {
            release_permits: Semaphore::new(MAX_RELEASE_LOOKUPS).into(),
            interactive_permits: Semaphore::new(MAX_INTERACTIVE_JOBS).into(),
            bulk_permits: Semaphore::new(bulk_thread_count).into(),
            bulk_threads,
            response_memory: ResponseMemory::default(),
        })
    }

    /// Runs `job` off the threads that serve connections. If the future is dropped while the job is
    /// queued, the job never starts.
    pub async fn run<T: Send + 'static>(
        &self,
        queue: Queue,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let permits = match queue {
            Queue::Releases => &self.release_permits,
            Queue::Interactive => &self.interactive_permits,
            Queue::Bulk => &self.bulk_permits,
        };
        let admission = async {
            let permit = Arc::clone(permits).acquire_owned().await;
            if queue == Queue::Bulk {
                self.response_memory.wait_for_bulk_capacity().await;
            }
            permit
        };
        let permit = tokio::time::timeout(QUEUE_TIMEOUT, admission)
            .await
            .map_err(|_| Error::overloaded())??;

        let (sender, receiver) = oneshot::channel();
        // The permit is sent with the result, so it is held until the result is received or dropped.
        let job = move || drop(sender.send((job(), permit)));
        if queue == Queue::Bulk {
            self.bulk_threads.spawn(job);
        } else {
            tokio::task::spawn_blocking(job);
        }
        let (result, _permit) = receiver.await?;
        Ok(result?)
    }
}

/// Raises the nice value of the current thread on Linux. On other systems it does nothing, since the
/// call would affect the whole process.
fn lower_thread_priority() {
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::process::nice(BULK_NICE_INCREMENT) {
        tracing::warn!(%error, "the priority of bulk requests cannot be lowered");
    }
}
