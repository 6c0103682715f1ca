//! Records when PostgreSQL or an S3 bucket was last unreachable.
//!
//! Callers compare that time with the start of an operation that failed. They can then attribute
//! the failure to the outage, even if the original error has been converted to another type.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

/// The time of one service's latest outage. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct OutageTracker(Arc<Mutex<Option<Instant>>>);

impl OutageTracker {
    /// Records that the service is unreachable now.
    pub fn record_outage(&self) {
        *self.0.lock() = Some(Instant::now());
    }

    /// Returns whether an outage was recorded at or after `start`.
    pub fn was_down_since(&self, start: Instant) -> bool {
        self.0.lock().is_some_and(|last_outage| last_outage >= start)
    }
}
