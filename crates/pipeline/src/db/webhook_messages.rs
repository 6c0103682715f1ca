//! The `announcements` table: messages that the webhook has not accepted yet.

use anyhow::Result;
use tochi_model::WebhookMessageId;
use tochi_store::{Tx, params};

/// Appends `message` to the queue.
pub(crate) fn insert_message(tx: &dyn Tx, message: &str) -> Result<()> {
    tx.insert("announcements (message)", "", [params![message]])
}

/// Returns the IDs of all queued messages, the oldest first.
pub(crate) fn list_message_ids(tx: &dyn Tx) -> Result<Vec<WebhookMessageId>> {
    tx.query_values("SELECT id FROM announcements ORDER BY id", &[])
}

/// Returns the text of the message `id`, or `None` if it has been deleted.
pub(crate) fn find_message(tx: &dyn Tx, id: WebhookMessageId) -> Result<Option<String>> {
    tx.query_optional_value("SELECT message FROM announcements WHERE id = ?1", &params![id])
}

/// Removes the message `id` from the queue.
pub(crate) fn delete_message(tx: &dyn Tx, id: WebhookMessageId) -> Result<()> {
    tx.execute("DELETE FROM announcements WHERE id = ?1", &params![id]).map(drop)
}

/// Empties the queue.
pub(crate) fn delete_all_messages(tx: &dyn Tx) -> Result<()> {
    tx.execute("DELETE FROM announcements", &[]).map(drop)
}
