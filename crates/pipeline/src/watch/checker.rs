//! Checks one topic (a source, a layer or a code list) for updates, and stores each update or alert as a
//! notice.

use std::sync::Arc;

use anyhow::{Result, bail};
use tochi_model::{NoticeId, Source};
use tochi_sources::layers::fetch::{LayerWatch, check_layer_updates};
use tochi_sources::{
    Client, DataSource, Recipe, SourceUpdate, find_missing_setting, get_registry_source,
    list_code_lists,
};
use tochi_store::{LockName, Tx};

use super::code_lists;
use super::state::StoredUpdateState;
use super::update::{AvailableUpdate, NoticeKind};
use crate::context::Context;
use crate::db::notices::{self, NewNotice};
use crate::db::watches::{self, Watch, WatchRow};
use crate::notices::webhook;

/// Checks topics with one HTTP client.
pub(super) struct UpdateChecker<'a> {
    context: &'a Context<'a>,
    client: Client<'a>,
}

/// The result of checking one topic.
pub(super) struct TopicResult {
    /// Everything that the publisher offers now and that is neither downloaded nor rejected.
    pub updates: Vec<AvailableUpdate>,
    /// The notices that this check inserted.
    pub new_notices: Vec<NoticeId>,
}

impl<'a> UpdateChecker<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context, client: context.http_client() }
    }

    /// Checks `topic`, inserts a notice for each new update, and marks the notices that no longer apply
    /// as obsolete.
    pub fn check_topic(&self, topic: &str) -> Result<TopicResult> {
        let mut updates = self.find_updates(topic)?;
        for update in &mut updates {
            self.append_dry_run_result(topic, update)?;
        }
        let new_notices = self.context.store.db.write(|tx| replace_notices(tx, topic, &updates))?;
        Ok(TopicResult { updates, new_notices })
    }

    /// Stores an alert for the failed check of `topic`. Returns its ID if it is new.
    pub fn record_failure(&self, topic: &str, error: &anyhow::Error) -> Result<Option<NoticeId>> {
        self.context.store.db.write(|tx| {
            tx.lock(LockName::Notices)?;
            insert_if_new(tx, topic, &SourceUpdate::alert(topic, error).into())
        })
    }

    fn find_updates(&self, topic: &str) -> Result<Vec<AvailableUpdate>> {
        let context = self.context;
        let rows = context.store.db.read(|tx| watches::list_watches(tx, topic))?;
        let all_code_lists = list_code_lists(&context.recipes)?;
        if let Some(list) = all_code_lists.iter().find(|list| list.name == topic) {
            let watch = rows.into_iter().next().map(|row| row.watch.0);
            let update = code_lists::check_code_list(context, &self.client, list, watch)?;
            return Ok(Vec::from_iter(update));
        }
        let source = DataSource::parse(topic, &context.recipes)?;
        if let Some(setting) = find_missing_setting(&context.fetch_settings, source.clone()) {
            bail!("the source has been gathered, and needs the setting {setting}");
        }
        let updates = match &source {
            DataSource::Layer(recipe) => self.check_layer(recipe, rows)?,
            DataSource::Registry(source) => self.check_registry_source(*source, rows)?,
        };
        Ok(updates.into_iter().map(Into::into).collect())
    }

    fn check_layer(&self, recipe: &Arc<Recipe>, rows: Vec<WatchRow>) -> Result<Vec<SourceUpdate>> {
        let layer_watches = rows.into_iter().filter_map(|row| match row.watch.0 {
            Watch::Layer { dataset, selection, newest_year, terms, .. } => {
                Some(LayerWatch { dataset, selection, newest_year, terms })
            }
            Watch::Source(_) | Watch::Codes { .. } => None,
        });
        let state = StoredUpdateState(self.context);
        check_layer_updates(&self.client, &state, recipe, layer_watches.collect())
    }

    fn check_registry_source(
        &self,
        source: Source,
        rows: Vec<WatchRow>,
    ) -> Result<Vec<SourceUpdate>> {
        let source_watches = rows.into_iter().filter_map(|row| match row.watch.0 {
            Watch::Source(watch) => Some((watch, row.saved_at)),
            Watch::Layer { .. } | Watch::Codes { .. } => None,
        });
        let state = StoredUpdateState(self.context);
        get_registry_source(source).check_updates(&self.client, &state, source_watches.collect())
    }

    /// If `update` is a new code list revision that may resolve holds, adds its effect to its summary.
    fn append_dry_run_result(&self, topic: &str, update: &mut AvailableUpdate) -> Result<()> {
        let AvailableUpdate { details, code_list } = update;
        if let Some(code_list) = code_list
            && !code_list.holds.is_empty()
            && !self.context.store.db.read(|tx| notices::has_notice(tx, topic, &details.key))?
        {
            let effect = code_lists::describe_dry_run(self.context, code_list)?;
            details.summary = format!("{}. {effect}", details.summary);
        }
        Ok(())
    }
}

/// Makes `updates` the complete set of current notices of `topic`, and returns the IDs of the new ones.
fn replace_notices(tx: &dyn Tx, topic: &str, updates: &[AvailableUpdate]) -> Result<Vec<NoticeId>> {
    tx.lock(LockName::Notices)?;
    // After a partial failure, the publisher may still offer an update that is not in `updates`.
    if updates.iter().all(|update| update.kind() != NoticeKind::CheckFailure) {
        let keys: Vec<_> = updates.iter().map(|update| update.details.key.as_str()).collect();
        notices::mark_obsolete_except(tx, topic, &keys)?;
    }
    let mut new_notices = Vec::new();
    for update in updates {
        new_notices.extend(insert_if_new(tx, topic, update)?);
    }
    Ok(new_notices)
}

/// Inserts the notice of `update` and queues its webhook message. If the notice exists, this only
/// refreshes the summary of an alert and returns `None`.
fn insert_if_new(tx: &dyn Tx, topic: &str, update: &AvailableUpdate) -> Result<Option<NoticeId>> {
    let SourceUpdate { key, parts, bytes, summary, .. } = &update.details;
    // PostgreSQL rejects NUL in text.
    let summary = summary.replace('\0', "");
    if notices::has_notice(tx, topic, key)? {
        notices::update_alert_summary(tx, topic, key, &summary)?;
        return Ok(None);
    }
    let state = update.kind().initial_state();
    let notice = NewNotice { topic, key, state, summary: &summary, bytes: *bytes, parts };
    let id = notices::insert_notice(tx, &notice)?;
    let mut message = notices::get_notice(tx, id)?.to_string();
    if update.kind() == NoticeKind::Update {
        message = format!("{message}\nTo ingest it: tochi watch approve {id}");
    }
    webhook::enqueue_message(tx, &message)?;
    Ok(Some(id))
}
