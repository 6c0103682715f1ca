//! The command `review`: lists uncertain matches between source records, and stores the operator's
//! decisions on them.

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use indicatif::HumanCount;
use serde_json::json;
use tochi_model::AssetId;
use tochi_pipeline::admin::review::{
    self, Decision, MatchStatus, ReviewCase, ReviewKind, RowMatch,
};
use tochi_query::buildings::pages::{self, BuildingRef};
use tochi_store::Store;

use crate::app::App;
use crate::cli::{RecordPair, Review};
use crate::commands::queue;
use crate::output::exit_code;
use crate::output::text::{format_count, join_lines};

/// Runs a subcommand of `review`.
pub fn run(command: Review, app: &App) -> Result<ExitCode> {
    match command {
        Review::Same(pair) => return record_decision(pair, true, app),
        Review::Different(pair) => return record_decision(pair, false, app),
        Review::List { decided: true, limit } => list_decisions(limit, app)?,
        Review::List { decided: false, limit } => list_cases(limit, app)?,
        Review::Rows => list_unmatched_rows(app)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list_decisions(limit: u32, app: &App) -> Result<()> {
    let decisions = app.open_store()?.db.read(|tx| review::list_decisions(tx, limit))?;
    let text = join_lines(decisions.iter().map(format_decision), "No decisions.");
    app.console.print_result(&json!({ "decisions": decisions }), text)
}

fn list_cases(limit: u32, app: &App) -> Result<()> {
    let (cases, total_count) =
        app.open_store()?.db.read(|tx| review::list_review_cases(tx, limit))?;
    let mut text = String::new();
    for ReviewCase { kind, score, at_stake_m2, records: [first, second], label, .. } in &cases {
        let description = match kind {
            ReviewKind::WeakMatch => "one building, but only just",
            ReviewKind::NearMatch => "only related, but nearly one building",
            ReviewKind::Duplicate => "two buildings on top of each other",
        };
        writeln!(
            text,
            "{first} {second}\n  {}: {description} (intersection over union {score:.2}, weight {} m²)",
            label.as_deref().unwrap_or("Unnamed"),
            HumanCount(*at_stake_m2 as u64)
        )?;
    }
    write!(text, "{} of {}.", cases.len(), format_count(total_count, "doubtful pair"))?;
    app.console.print_result(&json!({ "cases": cases, "total": total_count }), text)
}

fn list_unmatched_rows(app: &App) -> Result<()> {
    let rows = app.open_store()?.db.read(review::list_unmatched_rows)?;
    let text = join_lines(rows.iter().map(format_unmatched_row), "Every row has its building.");
    app.console.print_result(&json!({ "rows": rows }), text)
}

fn format_unmatched_row(
    RowMatch { record, name, address, status, candidates, .. }: &RowMatch,
) -> String {
    let candidates = candidates.join(", ");
    let reason = match status {
        MatchStatus::Ambiguous => format!("the row matches several buildings: {candidates}"),
        MatchStatus::Contested => format!("another row of the same list also matches {candidates}"),
        _ => "no building has that name in that town".into(),
    };
    format!("{record}\n  {name}, {}: {reason}", address.as_deref().unwrap_or("with no address"))
}

fn format_decision(decision: &Decision) -> String {
    let Decision { records: [first, second], is_same, decided_by, decided_at, reason } = decision;
    let relation = if *is_same { "the same" } else { "different" };
    format!("{first} and {second} are {relation}, by {decided_by} on {decided_at}: {reason}")
}

/// Stores the decision, processes the jobs that it causes, and prints the resulting asset IDs.
fn record_decision(pair: RecordPair, is_same: bool, app: &App) -> Result<ExitCode> {
    let store = app.open_writable_store()?;
    let decided_by = pair.decider.resolve_name()?;
    let references: [BuildingRef; 2] = [pair.first.parse()?, pair.second.parse()?];
    let old_ids = [find_asset_id(&store, &references[0])?, find_asset_id(&store, &references[1])?];
    let decision = store.db.write(|tx| {
        review::record_decision(tx, references.each_ref(), is_same, &decided_by, &pair.why)
    })?;
    let has_dead_letters = queue::drain_and_print_dead_letters(&store, app)?;

    let mut text = format_decision(&decision);
    let mut new_ids = Vec::new();
    for record in &decision.records {
        let id = find_asset_id(&store, &BuildingRef::Record(record.clone()))?;
        if let Some(id) = id {
            write!(text, "\n{record} is {id}")?;
        }
        new_ids.push(id);
    }
    for old_id in old_ids.into_iter().flatten() {
        if !new_ids.contains(&Some(old_id))
            && let Some(target_id) = find_asset_id(&store, &BuildingRef::Id(old_id))?
            && target_id != old_id
        {
            write!(text, "\n{old_id} now leads to {target_id}")?;
        }
    }
    app.console.print_result(&json!({ "decision": decision, "ids": new_ids }), text)?;
    let is_one_building = new_ids[0] == new_ids[1];
    ensure!(
        has_dead_letters || is_one_building == is_same,
        "the decision is stored, but the buildings do not follow it; please report this"
    );
    Ok(exit_code::from_failures(has_dead_letters))
}

/// Returns the asset ID of the building that `reference` resolves to, following redirects.
fn find_asset_id(store: &Store, reference: &BuildingRef) -> Result<Option<AssetId>> {
    Ok(store.db.read(|tx| pages::find_page(tx, reference, None))?.map(|page| page.id))
}
