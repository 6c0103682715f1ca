//! A parallel map that delivers results in input order, so that output does not depend on timing.

use std::collections::BTreeMap;

use anyhow::Result;
use parking_lot::{Condvar, Mutex};

/// The number of results per thread that may wait for an earlier item. This bounds memory use.
const MAX_PENDING_PER_THREAD: usize = 8;

/// Buffers results that finish out of order until they can be consumed in order.
struct ReorderBuffer<R, F> {
    /// The index of the next result to consume.
    next_index: usize,
    /// The finished results that have not been consumed, by item index.
    pending: BTreeMap<usize, Result<R>>,
    consume: F,
    failure: Option<anyhow::Error>,
}

/// Runs `work` on `items` in parallel, and passes the results to `consume` in input order.
///
/// Each thread has one `Scratch` value, which `work` can use for buffers. The first error in input
/// order stops the work and is returned.
///
/// ```
/// use tochi_formats::parallel::map_in_order;
///
/// let mut squares = Vec::new();
/// let consume = |square: u32| {
///     squares.push(square);
///     anyhow::Ok(())
/// };
/// map_in_order(1..=4, |(): &mut (), number: u32| Ok(number * number), consume).unwrap();
/// assert_eq!(squares, [1, 4, 9, 16]);
/// ```
pub fn map_in_order<T, Scratch: Default, R: Send>(
    items: impl Iterator<Item = T> + Send,
    work: impl Fn(&mut Scratch, T) -> Result<R> + Sync,
    consume: impl FnMut(R) -> Result<()> + Send,
) -> Result<()> {
    // This spawns threads instead of using rayon's pool, which the `items` iterator may need.
    let thread_count = rayon::current_num_threads();
    let items = Mutex::new(items.enumerate());
    let results = Mutex::new(ReorderBuffer {
        next_index: 0,
        pending: BTreeMap::new(),
        consume,
        failure: None,
    });
    let buffer_changed = Condvar::new();
    let run_worker = || {
        let mut scratch = Scratch::default();
        loop {
            let Some((index, item)) = items.lock().next() else { return };
            let result = catch_panic(|| work(&mut scratch, item));
            let mut results = results.lock();
            results.pending.insert(index, result);
            let ReorderBuffer { next_index, pending, consume, failure } = &mut *results;
            // Consume all results that are now in order, including those of other threads.
            while let Some(result) = pending.remove(next_index).filter(|_| failure.is_none()) {
                *failure = result.and_then(|result| catch_panic(|| consume(result))).err();
                *next_index += 1;
            }
            buffer_changed.notify_all();
            buffer_changed.wait_while(&mut results, |results| {
                results.failure.is_none()
                    && results.pending.len() >= thread_count * MAX_PENDING_PER_THREAD
            });
            if results.failure.is_some() {
                return;
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..thread_count {
            scope.spawn(run_worker);
        }
        run_worker();
    });
    results.into_inner().failure.map_or(Ok(()), Err)
}

/// Converts a panic in `step` to an error. Otherwise the other threads would wait for its result forever.
fn catch_panic<R>(step: impl FnOnce() -> Result<R>) -> Result<R> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(step)).unwrap_or_else(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(anyhow::anyhow!(
            "internal error: a worker thread panicked: {message}; please report it"
        ))
    })
}
