//! Applies the operator's approval or rejection of notices, which are the stored results of update checks.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use tochi_model::{AreaRestriction, Diagnostics, NoticeId, RunId};
use tochi_store::{LockName, Tx};

use super::checker::UpdateChecker;
use super::state::save_source_watches;
use super::update::AvailableUpdate;
use crate::context::Context;
use crate::db::notices::{self, Notice, NoticeState};
use crate::db::runs::{self, RunOptions};
use crate::db::{codes, holds, watches};
use crate::notices::save_approved_runs;
use crate::report::{RunReport, RunWatermark};
use crate::run::recheck::enqueue_recheck;
use crate::run::{begin_run, drain_queue};
use crate::schedule::{enqueue_batches, withdraw_filings};

/// Approves the notices `ids` and ingests their updates, or with `enqueue_only` leaves the jobs to the
/// workers. Approves nothing unless each publisher still offers exactly what its notice describes.
pub fn approve_notices(
    context: &Context<'_>,
    ids: &[NoticeId],
    decided_by: &str,
    enqueue_only: bool,
) -> Result<RunReport> {
    let db = &context.store.db;
    let open_notices: Vec<_> =
        db.read(|tx| ids.iter().map(|&id| get_open_notice(tx, id)).collect())?;
    let watermark =
        if enqueue_only { db.read(RunWatermark::capture)? } else { begin_run(context)? };

    let checker = UpdateChecker::new(context);
    let mut updates_by_topic = BTreeMap::new();
    for Notice { topic, .. } in &open_notices {
        if !updates_by_topic.contains_key(topic) {
            updates_by_topic.insert(topic, checker.check_topic(topic)?.updates);
        }
    }

    let runs = db.write(|tx| {
        let mut runs = Vec::new();
        for Notice { id, topic, key, .. } in &open_notices {
            let updates = &updates_by_topic[topic];
            let Some(update) = updates.iter().find(|update| update.details.key == *key) else {
                bail!(
                    "finding {id} is no longer what its publisher offers, so nothing is approved; \
                     `tochi watch list` shows the current findings"
                );
            };
            runs.extend(approve_notice(context, tx, *id, update, decided_by)?);
        }
        Ok(runs)
    })?;
    if !enqueue_only {
        drain_queue(context)?;
    }
    RunReport::from_runs(context, &runs, watermark, Vec::new(), &Diagnostics::default())
}

/// Rejects the notices `ids`, and returns them. Their files cause no further notice until they change.
pub fn reject_notices(
    tx: &dyn Tx,
    ids: &[NoticeId],
    decided_by: &str,
    reason: &str,
) -> Result<Vec<Notice>> {
    let mut rejected = Vec::new();
    for &id in ids {
        tx.lock(LockName::Notices)?;
        let notice = notices::get_notice(tx, id)?;
        // An alert about a permanently removed file never becomes obsolete, so it can be rejected too.
        let is_missing_file = notice.state == NoticeState::Alert && notices::has_parts(tx, id)?;
        if !is_missing_file {
            ensure_open(&notice)?;
        }
        notices::set_decision(tx, id, NoticeState::Rejected, decided_by, Some(reason))?;
        rejected.push(notices::get_notice(tx, id)?);
    }
    Ok(rejected)
}

fn get_open_notice(tx: &dyn Tx, id: NoticeId) -> Result<Notice> {
    let notice = notices::get_notice(tx, id)?;
    ensure_open(&notice)?;
    Ok(notice)
}

fn ensure_open(Notice { id, state, .. }: &Notice) -> Result<()> {
    ensure!(
        *state != NoticeState::Alert,
        "finding {id} is an alert, which ends when its cause does"
    );
    ensure!(*state == NoticeState::Open, "finding {id} is {state}, expected an open finding");
    Ok(())
}

/// Marks the notice `id` as approved, enqueues `update`, and returns the runs that this started.
fn approve_notice(
    context: &Context<'_>,
    tx: &dyn Tx,
    id: NoticeId,
    update: &AvailableUpdate,
    decided_by: &str,
) -> Result<Vec<RunId>> {
    tx.lock(LockName::Notices)?;
    // Another process may have approved or rejected the notice since it was first read.
    get_open_notice(tx, id)?;
    notices::set_decision(tx, id, NoticeState::Approved, decided_by, None)?;
    let watermark = RunWatermark::capture(tx)?;
    let runs = enqueue_update(context, tx, update)?;
    save_approved_runs(tx, id, watermark, &runs)?;
    Ok(runs)
}

fn enqueue_update(
    context: &Context<'_>,
    tx: &dyn Tx,
    update: &AvailableUpdate,
) -> Result<Vec<RunId>> {
    let AvailableUpdate { details, code_list } = update;
    save_source_watches(tx, &details.watches)?;
    if let Some(code_list) = code_list {
        codes::insert_codes(tx, &code_list.added_codes)?;
        watches::save_watch(tx, &code_list.watch)?;
        // Another code list in the same approval may already have reopened a held unit.
        let remaining_holds: Vec<_> = holds::list_holds(tx)?
            .into_iter()
            .map(|hold| hold.id)
            .filter(|id| code_list.holds.contains(id))
            .collect();
        if !remaining_holds.is_empty() {
            return enqueue_recheck(context, tx, &remaining_holds);
        }
    }
    let area_restriction =
        AreaRestriction { scope: details.scope.clone(), ..AreaRestriction::default() };
    let run = runs::insert_run(tx, &RunOptions { area_restriction, is_staged: false })?;
    enqueue_batches(tx, &context.recipes, run, &details.batches)?;
    withdraw_filings(tx, run, &details.withdrawn_filings)?;
    Ok(vec![run])
}
