//! The `findings` and `finding_parts` tables: notices of updates and alerts from the update checks.
//!
//! The command line and the JSON output call a notice a "finding".

use std::fmt::{self, Display};

use anyhow::{Context, Result};
use indicatif::DecimalBytes;
use serde::Serialize;
use tochi_model::{Instant, NoticeId};
use tochi_store::{Param, Tx, define_row, params, sha256, text_column};

const UNRESOLVED_FILTER: &str = "WHERE state IN ('open', 'alert', 'approved')";

/// The state of a notice in its life cycle.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Serialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum NoticeState {
    /// An update awaits the operator's decision.
    Open,
    /// A check failed, or a file has disappeared. There is nothing to approve.
    Alert,
    /// The update is approved, and its ingest has not been reported yet.
    Approved,
    /// The ingest has finished, and the notice has its report.
    Done,
    /// The operator declined the update.
    Rejected,
    /// The publisher no longer offers this update, or the data has been ingested in another way.
    #[serde(rename = "past")]
    #[strum(serialize = "past")]
    Obsolete,
}

text_column!(NoticeState);

define_row! {
    /// A stored update or alert.
    #[derive(Debug, Serialize)]
    pub struct Notice {
        #[serde(rename = "finding")]
        pub id: NoticeId = "id",
        /// The name of a source, a layer or a code list.
        pub topic: String = "topic",
        pub state: NoticeState = "state",
        pub summary: String = "summary",
        /// The size of the download, if the publisher gives it.
        pub bytes: Option<u64> = "bytes",
        pub found_at: Instant = "found_at",
        pub decided_by: Option<String> = "decided_by",
        #[serde(rename = "why")]
        pub reason: Option<String> = "why",
        /// A summary of the ingest that followed the approval.
        pub report: Option<String> = "report",
        /// Identifies exactly what was found, within the topic.
        #[serde(skip)]
        pub(crate) key: String = "key",
    }

    /// A notice in the state [`NoticeState::Approved`].
    pub(crate) struct ApprovedNotice {
        pub id: NoticeId = "id",
        /// The JSON that [`set_approved_runs`] stored.
        pub runs_json: String = "start",
    }
}

impl Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "finding {}, {}: {}", self.id, self.state, self.summary)?;
        match self.bytes {
            Some(0) => {}
            Some(bytes) => write!(f, ". To download: about {}", DecimalBytes(bytes))?,
            None => write!(f, ". The publisher does not tell the size")?,
        }
        if let Some(report) = &self.report {
            write!(f, "\n{report}")?;
        }
        Ok(())
    }
}

/// The values of a notice that is to be inserted.
pub(crate) struct NewNotice<'a> {
    pub topic: &'a str,
    pub key: &'a str,
    pub state: NoticeState,
    pub summary: &'a str,
    pub bytes: Option<u64>,
    /// The key of each file version that the notice is about. Only their hashes are stored, since a key
    /// can contain a secret.
    pub parts: &'a [String],
}

/// Returns all notices, the oldest first.
pub fn list_all_notices(tx: &dyn Tx) -> Result<Vec<Notice>> {
    tx.select_all("FROM findings ORDER BY id", &[])
}

/// Returns the open and approved notices and the alerts, the oldest first.
pub fn list_unresolved_notices(tx: &dyn Tx) -> Result<Vec<Notice>> {
    tx.select_all(&format!("FROM findings {UNRESOLVED_FILTER} ORDER BY id"), &[])
}

/// Counts the open and approved notices and the alerts.
pub(crate) fn count_unresolved_notices(tx: &dyn Tx) -> Result<usize> {
    tx.query_value(&format!("SELECT COUNT(*) FROM findings {UNRESOLVED_FILTER}"), &[])
}

/// Returns the notice `id`, and fails if there is none.
pub(crate) fn get_notice(tx: &dyn Tx, id: NoticeId) -> Result<Notice> {
    tx.select_optional("FROM findings WHERE id = ?1", &params![id])?.with_context(|| {
        format!("there is no finding {id}; `tochi watch list` shows the existing findings")
    })
}

/// Returns the approved notices whose ingest has not been reported, the oldest first.
pub(crate) fn list_approved_notices(tx: &dyn Tx) -> Result<Vec<ApprovedNotice>> {
    tx.select_all("FROM findings WHERE state = 'approved' ORDER BY id", &[])
}

/// Returns whether `topic` has a notice with `key` that is not obsolete.
pub(crate) fn has_notice(tx: &dyn Tx, topic: &str, key: &str) -> Result<bool> {
    let sql = "SELECT 1 FROM findings WHERE topic = ?1 AND key = ?2 AND state <> 'past' LIMIT 1";
    tx.has_rows(sql, &params![topic, key])
}

/// Returns whether the notice `id` is about specific files.
pub(crate) fn has_parts(tx: &dyn Tx, id: NoticeId) -> Result<bool> {
    tx.has_rows("SELECT 1 FROM finding_parts WHERE finding = ?1 LIMIT 1", &params![id])
}

/// Returns whether the file version with the key `part` belongs to a rejected notice.
pub(crate) fn is_part_rejected(tx: &dyn Tx, part: &str) -> Result<bool> {
    let sql = "SELECT COUNT(*) FROM finding_parts JOIN findings ON id = finding
               WHERE part = ?1 AND state = 'rejected'";
    Ok(tx.query_value::<u64>(sql, &params![&sha256(part)])? > 0)
}

/// Inserts a notice and its parts.
pub(crate) fn insert_notice(tx: &dyn Tx, notice: &NewNotice<'_>) -> Result<NoticeId> {
    let sql = "INSERT INTO findings (topic, key, state, summary, bytes, found_at)
               VALUES (?1, ?2, ?3, ?4, ?5, ?6) RETURNING id";
    let bytes = notice.bytes.map(u64::cast_signed);
    let id: NoticeId = tx.query_value(
        sql,
        &params![notice.topic, notice.key, notice.state, notice.summary, bytes, tx.now()?],
    )?;
    let hashes: Vec<_> = notice.parts.iter().map(sha256).collect();
    tx.insert("finding_parts (finding, part)", "", hashes.iter().map(|hash| params![id, hash]))?;
    Ok(id)
}

/// Replaces the summary of the alert with `key`, if `topic` has one.
pub(crate) fn update_alert_summary(
    tx: &dyn Tx,
    topic: &str,
    key: &str,
    summary: &str,
) -> Result<()> {
    let sql = "UPDATE findings SET summary = ?3 WHERE topic = ?1 AND key = ?2 AND state = 'alert'";
    tx.execute(sql, &params![topic, key, summary]).map(drop)
}

/// Marks the open notices and the alerts of `topic` as obsolete, except those with `current_keys`.
pub(crate) fn mark_obsolete_except(tx: &dyn Tx, topic: &str, current_keys: &[&str]) -> Result<()> {
    let sql = "UPDATE findings SET state = 'past'
               WHERE topic = ?1 AND state IN ('open', 'alert') AND NOT (key = ANY(?2))";
    tx.execute(sql, &params![topic, Param::Texts(current_keys)]).map(drop)
}

/// Stores the operator's approval or rejection of the notice `id`.
pub(crate) fn set_decision(
    tx: &dyn Tx,
    id: NoticeId,
    state: NoticeState,
    decided_by: &str,
    reason: Option<&str>,
) -> Result<()> {
    let sql = "UPDATE findings SET state = ?2, decided_by = ?3, why = ?4 WHERE id = ?1";
    tx.execute(sql, &params![id, state, decided_by, reason]).map(drop)
}

/// Stores the description of the runs that the approval of the notice `id` started.
pub(crate) fn set_approved_runs(tx: &dyn Tx, id: NoticeId, runs_json: &str) -> Result<()> {
    tx.execute("UPDATE findings SET start = ?2 WHERE id = ?1", &params![id, runs_json]).map(drop)
}

/// Marks the approved notice `id` as done. Returns `false` if another process already has.
pub(crate) fn mark_done(tx: &dyn Tx, id: NoticeId, report: &str) -> Result<bool> {
    let sql =
        "UPDATE findings SET state = 'done', report = ?2 WHERE id = ?1 AND state = 'approved'";
    Ok(tx.execute(sql, &params![id, report])? > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_obsolete_notice_is_stored_and_printed_as_past() {
        assert_eq!(NoticeState::Obsolete.to_string(), "past");
        assert_eq!("past".parse(), Ok(NoticeState::Obsolete));
        assert_eq!(serde_json::to_string(&NoticeState::Obsolete).unwrap(), r#""past""#);
    }
}
