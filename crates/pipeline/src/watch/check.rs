//! Checks all topics for updates, on request or on a schedule. A topic is a source, a layer or a code
//! list, and each update or alert is stored as a notice.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tochi_model::{NoticeId, SourceName};
use tochi_registry::db::units;
use tochi_sources::{RecipeCatalog, list_code_lists};
use tochi_store::{Tx, rate_limit};

use super::checker::UpdateChecker;
use crate::context::Context;
use crate::db::notices::{self, Notice, NoticeState};
use crate::db::{recipes, watches};
use crate::notices::{complete_approvals, webhook};

/// The rate-limit bucket that lets only one of several workers run each scheduled check.
const SCHEDULE_BUCKET: &str = "watch schedule";

/// The result of `tochi watch check`.
#[derive(Serialize)]
pub struct CheckReport {
    /// The sources, layers and code lists that were checked.
    pub topics: Vec<String>,
    /// The notices that no earlier check had found.
    #[serde(rename = "new")]
    pub new_notices: Vec<NoticeId>,
    /// All unresolved notices, alerts included.
    #[serde(rename = "findings")]
    pub notices: Vec<Notice>,
    /// Why the webhook did not accept its messages. They stay queued for the next check.
    #[serde(rename = "unannounced")]
    pub webhook_error: Option<String>,
}

impl CheckReport {
    /// Returns whether there is an alert, or the webhook failed.
    pub fn has_failures(&self) -> bool {
        self.webhook_error.is_some()
            || self.notices.iter().any(|notice| notice.state == NoticeState::Alert)
    }
}

/// Checks every topic and sends the new notices to the webhook. A topic that cannot be checked gets an
/// alert. Nothing is ingested.
pub fn check_for_updates(context: &Context<'_>) -> Result<CheckReport> {
    let db = &context.store.db;
    db.read(|tx| recipes::load_stored_recipes(tx, &context.recipes))?;
    let topics = db.read(|tx| list_topics(tx, &context.recipes))?;
    let checker = UpdateChecker::new(context);
    let mut new_notices = Vec::new();
    for topic in &topics {
        match checker.check_topic(topic) {
            Ok(result) => new_notices.extend(result.new_notices),
            Err(error) => new_notices.extend(checker.record_failure(topic, &error)?),
        }
    }
    let webhook_error = webhook::send_messages(context).err().map(|error| format!("{error:#}"));
    let notices = db.read(notices::list_unresolved_notices)?;
    Ok(CheckReport { topics, new_notices, notices, webhook_error })
}

/// The periodic task of a long-running worker. It completes the finished approvals, and checks for
/// updates if `interval` is set and no worker has checked within it.
pub fn run_scheduled_check(context: &Context<'_>, interval: Option<Duration>) -> Result<()> {
    complete_approvals(context)?;
    let Some(interval) = interval else { return Ok(()) };
    let remaining_time = context
        .store
        .db
        .write(|tx| rate_limit::try_acquire_token(tx, SCHEDULE_BUCKET, interval))?;
    if remaining_time.is_some() {
        return Ok(());
    }
    let report = check_for_updates(context)?;
    for notice in report.notices.iter().filter(|notice| report.new_notices.contains(&notice.id)) {
        context.progress.print_message(&notice.to_string());
    }
    if let Some(error) = &report.webhook_error {
        context.progress.print_message(error);
    }
    Ok(())
}

/// Returns each source that has been gathered, and each official code list of a source that has been
/// ingested, sorted by name.
fn list_topics(tx: &dyn Tx, recipes: &RecipeCatalog) -> Result<Vec<String>> {
    let mut topics = watches::list_watched_topics(tx)?;
    for list in list_code_lists(recipes)? {
        if list.official_request.is_some()
            && units::has_unit_of_source(tx, &SourceName::from(&list.source))?
        {
            topics.push(list.name);
        }
    }
    topics.sort();
    topics.dedup();
    Ok(topics)
}
