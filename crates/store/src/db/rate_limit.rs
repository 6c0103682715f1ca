//! Rate limits for outgoing requests, as token buckets that all workers share in the table `buckets`.
//!
//! Each bucket holds one token, so no burst of requests follows an idle period.

use std::time::Duration;

use anyhow::Result;

use crate::lock_name::LockName;
use crate::params;
use crate::tx::Tx;

/// Takes the token of `bucket`, which is refilled after `interval`, and returns `None`. If the
/// bucket is empty, returns the time until it is refilled.
pub fn try_acquire_token(
    tx: &dyn Tx,
    bucket: &str,
    interval: Duration,
) -> Result<Option<Duration>> {
    tx.lock(LockName::RateLimitBucket(bucket))?;
    let due_at: Option<i64> =
        tx.query_optional_value("SELECT due_at FROM buckets WHERE name = ?1", &params![bucket])?;
    let wait_micros = due_at.unwrap_or(0) - tx.now()?;
    if wait_micros > 0 {
        return Ok(Some(Duration::from_micros(wait_micros as u64)));
    }
    delay_token(tx, bucket, interval)?;
    Ok(None)
}

/// Makes the token of `bucket` unavailable to every worker for at least `delay`.
pub fn delay_token(tx: &dyn Tx, bucket: &str, delay: Duration) -> Result<()> {
    let due_at = tx.now()?.saturating_add(delay.as_micros().try_into().unwrap_or(i64::MAX));
    let on_conflict = "ON CONFLICT (name) DO UPDATE SET due_at = excluded.due_at
                       WHERE excluded.due_at > buckets.due_at";
    tx.insert("buckets (name, due_at)", on_conflict, [params![bucket, due_at]])
}

/// Deletes `bucket`, which makes its token available at once.
pub fn delete_bucket(tx: &dyn Tx, bucket: &str) -> Result<()> {
    tx.execute("DELETE FROM buckets WHERE name = ?1", &params![bucket]).map(drop)
}
