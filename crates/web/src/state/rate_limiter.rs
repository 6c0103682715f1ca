//! Counts each client's requests in fixed windows of one minute.
//!
//! A server counts in memory. Twice a second it adds its counts to those in the database, and so
//! learns the counts of the other servers.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use ipnet::IpNet;
use parking_lot::Mutex;
use tochi_store::{RequestCounters, Store};

const SYNC_INTERVAL: Duration = Duration::from_millis(500);

/// The request counts of the current minute.
#[derive(Default)]
pub struct RateLimiter(Mutex<MinuteWindow>);

#[derive(Default)]
struct MinuteWindow {
    /// Minutes since the Unix epoch.
    minute: u64,
    clients: HashMap<IpNet, RequestCount>,
}

#[derive(Default)]
struct RequestCount {
    /// The requests to all servers, as of the last synchronization, plus `unsynced`.
    total: i64,
    /// The requests to this server that are not yet in the database.
    unsynced: i64,
}

impl RateLimiter {
    /// Counts a request and returns `true`, unless `client` has made `limit` requests in `minute`.
    pub fn try_acquire(&self, client: IpNet, minute: u64, limit: u32) -> bool {
        let mut window = self.0.lock();
        if minute > window.minute {
            *window = MinuteWindow { minute, ..MinuteWindow::default() };
        }
        let count = window.clients.entry(client).or_default();
        if count.total >= limit.into() {
            return false;
        }
        count.total += 1;
        count.unsynced += 1;
        true
    }

    /// Synchronizes the counts with the database until the process ends. While that fails, this
    /// server limits clients by its own counts.
    pub fn run_sync_loop(&self, store: &Store) {
        let mut counters = None;
        let mut has_warned = false;
        loop {
            std::thread::sleep(SYNC_INTERVAL);
            if let Err(error) = self.sync_counts(store, &mut counters)
                && !has_warned
            {
                has_warned = true;
                tracing::warn!(
                    cause = format!("{error:#}"),
                    "request counts cannot be synchronized, so the rate limit applies to this server alone"
                );
            }
        }
    }

    /// Adds the unsynchronized counts to the database, and opens `counters` on first use.
    fn sync_counts<'a>(
        &self,
        store: &'a Store,
        counters: &mut Option<RequestCounters<'a>>,
    ) -> Result<()> {
        let (minute, new_counts) = self.take_unsynced_counts();
        if new_counts.is_empty() {
            return Ok(());
        }
        let counters = match counters {
            Some(counters) => counters,
            None => counters.insert(RequestCounters::open(&store.db, store.data_directory())?),
        };
        let totals = counters.add_requests(minute as i64, &new_counts)?;
        let mut window = self.0.lock();
        if window.minute != minute {
            return Ok(());
        }
        for (client, total) in totals {
            if let Some(count) = window.clients.get_mut(&client.parse()?) {
                count.total = count.total.max(total + count.unsynced);
            }
        }
        Ok(())
    }

    /// Returns the current minute with each client's unsynchronized count, and resets those counts.
    fn take_unsynced_counts(&self) -> (u64, Vec<(String, i64)>) {
        let mut window = self.0.lock();
        let counts = window
            .clients
            .iter_mut()
            .filter(|(_, count)| count.unsynced > 0)
            .map(|(client, count)| (client.to_string(), std::mem::take(&mut count.unsynced)))
            .collect();
        (window.minute, counts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_limited_until_the_next_minute() {
        let limiter = RateLimiter::default();
        let client: IpNet = "192.0.2.1/32".parse().unwrap();
        let results = [7, 7, 7, 8].map(|minute| limiter.try_acquire(client, minute, 2));
        assert_eq!(results, [true, true, false, true]);
    }
}
