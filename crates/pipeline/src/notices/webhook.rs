//! Delivers queued messages to the webhook.
//!
//! The webhook is called outside any transaction, since a slow one would block every other writer. A
//! lease on each message keeps two processes from both sending it. A message is deleted only once the
//! webhook has accepted it, so a crash in between repeats it.

use std::time::Duration;

use anyhow::Result;
use tochi_model::WebhookMessageId;
use tochi_sources::WebhookError;
use tochi_store::{LockName, Tx, rate_limit};

use crate::context::Context;
use crate::db::webhook_messages;

/// The duration of the lease on a message. It exceeds the timeout of a webhook request.
const LEASE_DURATION: Duration = Duration::from_mins(2);

/// Queues `message`, which can be sent once `tx` has committed.
pub(crate) fn enqueue_message(tx: &dyn Tx, message: &str) -> Result<()> {
    webhook_messages::insert_message(tx, &format!("tochi: {message}"))
}

/// Sends the queued messages, the oldest first. A refused message stays queued and does not block the
/// later ones; the first refusal is returned. Without a webhook the queue is emptied.
pub(crate) fn send_messages(context: &Context<'_>) -> Result<()> {
    let db = &context.store.db;
    if !context.fetch_settings.webhook_url.is_set() {
        return db.write(webhook_messages::delete_all_messages);
    }
    let client = context.http_client();
    let mut first_refusal = None;
    for id in db.read(webhook_messages::list_message_ids)? {
        let Some(message) = db.write(|tx| claim_message(tx, id))? else { continue };
        let result = client.post_webhook(&message);
        db.write(|tx| release_message(tx, id, result.is_ok()))?;
        match result {
            Ok(()) => {}
            Err(error @ WebhookError::Refused(_)) => {
                first_refusal.get_or_insert(error);
            }
            // Each further message would wait for the same timeout.
            Err(error @ WebhookError::Unreachable(_)) => return Err(error.into()),
        }
    }
    first_refusal.map_or(Ok(()), |error| Err(error.into()))
}

/// Returns the name of the lease on the message `id`. The lease is implemented as the single token of a
/// rate-limit bucket with this name, and the bucket's lock has the same name.
fn format_lease_name(id: WebhookMessageId) -> String {
    format!("announcement {id}")
}

/// Leases the message `id` and returns its text, unless another process has leased or sent it.
fn claim_message(tx: &dyn Tx, id: WebhookMessageId) -> Result<Option<String>> {
    let lease_name = format_lease_name(id);
    tx.lock(LockName::RateLimitBucket(&lease_name))?;
    let Some(message) = webhook_messages::find_message(tx, id)? else { return Ok(None) };
    let remaining_lease = rate_limit::try_acquire_token(tx, &lease_name, LEASE_DURATION)?;
    Ok(remaining_lease.is_none().then_some(message))
}

/// Ends the lease on the message `id`, and deletes the message if it `is_sent`.
fn release_message(tx: &dyn Tx, id: WebhookMessageId, is_sent: bool) -> Result<()> {
    let lease_name = format_lease_name(id);
    tx.lock(LockName::RateLimitBucket(&lease_name))?;
    if is_sent {
        webhook_messages::delete_message(tx, id)?;
    }
    rate_limit::delete_bucket(tx, &lease_name)
}
