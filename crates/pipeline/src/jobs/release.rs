//! The jobs that build a release of a layer, make it live, and audit it through the public server.
//!
//! A release is an immutable set of partitions (the stored features of each area) with its tile archive.

use std::cell::Cell;

use anyhow::Result;
use tochi_layers::ReleasePlan;
use tochi_layers::builtin::buildings;
use tochi_layers::db::releases::{self, StoredRelease};
use tochi_layers::partition::diff;
use tochi_layers::release::audit::ReleaseAuditor;
use tochi_layers::release::build::{BuildStep, ReleaseBuilder};
use tochi_layers::release::remote_audit;
use tochi_model::{Edition, ReleaseId};
use tochi_query::layers::boundaries::BoundaryIndex;
use tochi_query::layers::{self, BUILDINGS, Manifest, Partition};
use tochi_sources::Recipe;
use tochi_store::queue::Lease;
use tochi_store::{TransientError, Tx};

use super::{complete_job, repair};
use crate::context::Context;
use crate::job::ReleaseJob;
use crate::payloads::layer_parser::{LayerFileParser, reparse_partitions};
use crate::progress::Stage;
use crate::progress::phases::Phase;
use crate::schedule::enqueue_served_audit;

const BUILD_STEP_COUNT: u64 = BuildStep::Activate as u64 + 1;

/// Builds a release that adds the partitions of the job's units, and stages or activates it.
pub(super) fn release_layer(context: &Context<'_>, job: &ReleaseJob, lease: &Lease) -> Result<()> {
    let recipe = context.recipes.get_by_hash(&job.recipe_hash)?;
    let (live, staged, unit_ids, new_partitions) = context.store.db.read(|tx| {
        let live = releases::find_live_release(tx, &recipe.name, &job.edition)?;
        let staged = releases::find_staged_release(tx, &recipe.name, &job.edition)?;
        // A staged release accumulates the units of all staged runs.
        let mut unit_ids = match &staged {
            Some(staged) if job.is_staged => staged.units.clone(),
            _ => Vec::new(),
        };
        unit_ids.extend(&job.units);
        let new_partitions = releases::list_unit_partitions(tx, &unit_ids)?;
        Ok((live, staged, unit_ids, new_partitions))
    })?;
    let live = live.as_ref();
    let live_manifest = live.map(|live| &live.manifest);
    let boundaries = context.load_boundaries()?;
    let mut plan =
        plan_release(context, &recipe, &job.edition, live_manifest, &boundaries, new_partitions)?;
    repair::repair_unreleased_partitions(context, &mut plan, live, &boundaries)?;

    let staged_manifest = staged.as_ref().map(|staged| &staged.manifest);
    let is_promotion = staged.as_ref().is_some_and(|staged| staged.units == unit_ids);
    build_release(context, plan, live, staged_manifest, &boundaries, |manifest, is_archive_new| {
        complete_job(context, lease, |tx| {
            if job.is_staged {
                return releases::stage_release(tx, manifest, &unit_ids);
            }
            if is_promotion {
                releases::unstage_release(tx, &manifest.spec)?;
            }
            activate_release(context, tx, manifest, live, is_archive_new)
        })
    })
}

/// Geocodes the rows of the live sales layer with the current town centroids, and builds a new release
/// if any row has moved.
pub(super) fn geocode_sales(context: &Context<'_>, lease: &Lease) -> Result<()> {
    let recipe = context.recipes.get_geocoded_recipe()?;
    let boundaries = context.load_boundaries()?;
    let edition = &Edition::UNDATED;
    let Some(live) =
        context.store.db.read(|tx| releases::find_live_release(tx, &recipe.name, edition))?
    else {
        return complete_job(context, lease, |_| Ok(()));
    };
    let plan =
        plan_release(context, &recipe, edition, Some(&live.manifest), &boundaries, Vec::new())?;
    if diff::pair_by_key(&live.manifest.partitions, &plan.partitions).all(diff::is_unchanged) {
        return complete_job(context, lease, |_| Ok(()));
    }
    build_and_activate(context, plan, Some(&live), &boundaries, lease)
}

/// Releases the `buildings` layer from the current pages, if they differ from its live release.
pub(super) fn release_buildings(context: &Context<'_>, lease: &Lease) -> Result<()> {
    let store = context.store;
    let edition = &Edition::UNDATED;
    let live = store.db.read(|tx| releases::find_live_release(tx, BUILDINGS, edition))?;
    let live_manifest = live.as_ref().map(|live| &live.manifest);
    let boundaries = context.load_boundaries()?;
    let plan = {
        let _phase = context.phases.enter(Phase::Tiling);
        buildings::plan_release(store, &boundaries, live_manifest)?
    };
    let live_partitions = live_manifest.map_or(&[][..], |manifest| &manifest.partitions);
    if live_partitions == plan.partitions {
        return complete_job(context, lease, |_| Ok(()));
    }
    if plan.partitions.is_empty() {
        // No building is left. An archive cannot be empty, so the layer is taken offline.
        let live_id = live.map(|live| live.id);
        return complete_job(context, lease, |tx| {
            releases::set_live_release(tx, &store.layers, (BUILDINGS, edition), live_id, None)
        });
    }
    build_and_activate(context, plan, live.as_ref(), &boundaries, lease)
}

/// Compares the public server's responses with the archive of `release`, if that is still live.
pub(super) fn audit_served_release(
    context: &Context<'_>,
    release: ReleaseId,
    lease: &Lease,
) -> Result<()> {
    let store = context.store;
    let (stored, live_ids) = store
        .db
        .read(|tx| Ok((releases::get_release(tx, release)?, layers::list_live_releases(tx)?)))?;
    if live_ids.contains(&release)
        && let Some(public_url) = context.fetch_settings.public_url.as_str()
    {
        // A mismatch is retried, since the server may be restarting or its cache may be stale.
        remote_audit::audit_served_release(&store.layers, &stored.manifest, public_url)
            .map_err(|error| TransientError::new(format!("{error:#}")))?;
    }
    complete_job(context, lease, |_| Ok(()))
}

/// Plans the release of `edition` that adds `new_partitions` to `live`.
pub fn plan_release(
    context: &Context<'_>,
    recipe: &Recipe,
    edition: &Edition,
    live: Option<&Manifest>,
    boundaries: &BoundaryIndex<'_>,
    new_partitions: Vec<Partition>,
) -> Result<ReleasePlan> {
    let parser = LayerFileParser::new(context.store, boundaries, recipe)?;
    let _phase = context.phases.enter(Phase::Tiling);
    let (plan, _) = parser.plan_release(&context.recipes, edition, live, new_partitions)?;
    Ok(plan)
}

/// Builds `plan`, then completes `lease` and replaces `live` in one transaction. It ignores any
/// staged release.
pub fn build_and_activate(
    context: &Context<'_>,
    plan: ReleasePlan,
    live: Option<&StoredRelease>,
    boundaries: &BoundaryIndex<'_>,
    lease: &Lease,
) -> Result<()> {
    build_release(context, plan, live, None, boundaries, |manifest, is_archive_new| {
        complete_job(context, lease, |tx| {
            activate_release(context, tx, manifest, live, is_archive_new)
        })
    })
}

/// Builds, uploads and audits `plan`, reusing what `live` and `staged` have. It then calls `commit`
/// with the manifest and with whether the archive was newly stored.
pub fn build_release(
    context: &Context<'_>,
    plan: ReleasePlan,
    live: Option<&StoredRelease>,
    staged: Option<&Manifest>,
    boundaries: &BoundaryIndex<'_>,
    commit: impl FnOnce(&Manifest, bool) -> Result<()>,
) -> Result<()> {
    let Context { store, progress, recipes, phases, .. } = context;
    let spec = plan.spec.clone();
    let tiling_stage = if spec.is_drawn_as_grid() { Stage::Tile } else { Stage::Draw };
    let current_phase = Cell::new(None);
    let on_step = |step| {
        let phase = match step {
            BuildStep::Build => Phase::Tiling,
            BuildStep::Upload | BuildStep::Verify => Phase::Uploading,
            BuildStep::Audit | BuildStep::Activate => Phase::Auditing,
        };
        current_phase.set(Some(phases.enter(phase)));
        progress.update(Stage::Release, step as u64, BUILD_STEP_COUNT);
    };
    let builder = ReleaseBuilder {
        store,
        plan,
        live: live.map(|live| &live.manifest),
        staged,
        auditor: ReleaseAuditor {
            objects: &store.layers,
            boundaries,
            reread: &|partitions| reparse_partitions(store, recipes, boundaries, &spec, partitions),
        },
        on_step: &on_step,
        progress: &|done, total| progress.update(tiling_stage, done, total),
    };
    builder.build_and_activate(|manifest, is_archive_new| {
        commit(manifest, is_archive_new)?;
        progress.update(Stage::Release, BUILD_STEP_COUNT, BUILD_STEP_COUNT);
        Ok(())
    })
}

/// Makes `manifest` live in place of `live`. An equal manifest still gets a new release ID if its
/// archive was stored again, so that servers reopen the archive.
fn activate_release(
    context: &Context<'_>,
    tx: &dyn Tx,
    manifest: &Manifest,
    live: Option<&StoredRelease>,
    is_archive_new: bool,
) -> Result<()> {
    if !is_archive_new && live.is_some_and(|live| live.manifest == *manifest) {
        return Ok(());
    }
    let live_id = live.map(|live| live.id);
    let release = releases::insert_live_release(tx, &context.store.layers, manifest, live_id)?;
    enqueue_served_audit(context, tx, release)
}
