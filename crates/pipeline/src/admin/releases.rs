//! The operations of `tochi layer`: listing, comparing, promoting, rolling back, repairing and pruning
//! releases.
//!
//! A release is an immutable build of one edition of a layer, such as `landuse@2021`. It consists of
//! partitions (the stored features of each area) and a tile archive. A staged release is built, but
//! is not served until it is promoted.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, ensure};
use serde::Serialize;
use tochi_layers::db::releases::{self, StagedRelease, StoredRelease};
use tochi_layers::partition::diff;
pub use tochi_layers::partition::diff::PartitionHashes;
use tochi_model::{Diagnostics, ReleaseId};
use tochi_query::change_counts::RegionChangeCounts;
use tochi_query::layers::boundaries::BoundaryIndex;
use tochi_query::layers::reader::{LayerReader, Release};
use tochi_query::layers::{self, Coverage, LayerSpec, Partition};
use tochi_registry::db::units::{self, UnitState};
use tochi_sources::{Recipe, RecipeCatalog};
use tochi_store::{LockMode, LockName, Store, StoreKind, Tx};

use crate::context::Context;
use crate::job::{Job, ReleaseJob, has_unfinished_jobs};
use crate::jobs::repair::{delete_unrepaired_objects, is_retained};
use crate::payloads::layer_parser::LayerFileParser;
use crate::report::{ReleaseState, ReleaseSummary, RunReport};
use crate::run::{begin_run, drain_queue};
use crate::schedule::{dead_letters, enqueue_served_audit};

/// The differences between two releases of one edition.
#[derive(Debug, Serialize)]
pub struct ReleaseComparison {
    pub name: String,
    /// `None` if the edition had no earlier release.
    pub from: Option<ReleaseId>,
    /// `None` for the release that a promotion would make live.
    pub to: Option<ReleaseId>,
    /// The feature counts, by prefecture.
    pub areas: RegionChangeCounts,
    /// The unchanged and the replaced partitions.
    pub partitions: PartitionHashes,
}

/// The result of a rollback.
#[derive(Debug, Serialize)]
pub struct Rollback {
    /// The name of the edition.
    pub name: String,
    /// The release that is live now, or `None` if the edition is no longer live.
    pub release: Option<ReleaseId>,
    /// Whether a job was queued to audit that release through the server.
    #[serde(skip)]
    pub is_audit_queued: bool,
}

/// The live and the staged release of one edition.
struct EditionState {
    spec: LayerSpec,
    live: Option<StoredRelease>,
    staged: Option<StagedRelease>,
}

impl EditionState {
    /// Loads the edition `name`, such as `landuse@2021`, or the only edition of the layer `name`.
    fn load(tx: &dyn Tx, name: &str) -> Result<Self> {
        let [spec] = <[LayerSpec; 1]>::try_from(find_editions(tx, name)?).map_err(|specs| {
            let names: Vec<_> = specs.iter().map(LayerSpec::name).collect();
            anyhow!("{name} has several editions; name one of {}", names.join(", "))
        })?;
        Ok(Self {
            staged: releases::find_staged_release(tx, &spec.layer, &spec.edition)?,
            live: releases::find_live_release(tx, &spec.layer, &spec.edition)?,
            spec,
        })
    }

    /// Loads the release `id`, and fails unless it belongs to this edition.
    fn load_release(&self, tx: &dyn Tx, id: ReleaseId) -> Result<StoredRelease> {
        let release = releases::get_release(tx, id)?;
        ensure!(
            release.manifest.name() == self.spec.name(),
            "release {id} belongs to {}, expected a release of {}",
            release.manifest.name(),
            self.spec.name()
        );
        Ok(release)
    }

    fn require_live(&self) -> Result<&StoredRelease> {
        self.live.as_ref().with_context(|| format!("{} has no live release", self.spec.name()))
    }

    fn require_staged(&self) -> Result<&StagedRelease> {
        self.staged.as_ref().with_context(|| format!("{} has no staged release", self.spec.name()))
    }

    fn get_recipe(&self, recipes: &RecipeCatalog) -> Result<Arc<Recipe>> {
        recipes.get_by_name(&self.spec.layer)
    }
}

/// Returns the edition `name`, as in `landuse@2021`, or all editions of the layer `name`. Fails if
/// there is none.
fn find_editions(tx: &dyn Tx, name: &str) -> Result<Vec<LayerSpec>> {
    let released =
        releases::list_newest_releases(tx)?.into_iter().map(|release| release.manifest.spec);
    let staged = releases::list_staged_releases(tx)?.into_iter().map(|staged| staged.manifest.spec);
    let mut specs: BTreeMap<_, _> =
        released.chain(staged).map(|spec| (spec.name(), spec)).collect();
    let all_names = specs.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
    specs.retain(|edition_name, spec| {
        edition_name.eq_ignore_ascii_case(name) || spec.layer.eq_ignore_ascii_case(name)
    });
    ensure!(
        !specs.is_empty(),
        "there is no layer {name}; there are {}",
        if all_names.is_empty() { "none" } else { &all_names }
    );
    Ok(specs.into_values().collect())
}

/// Returns each release that has not been pruned, sorted by name and then from newest to oldest.
pub fn list_releases(store: &Store) -> Result<Vec<ReleaseSummary>> {
    let (all_releases, live_ids, staged_releases) = store.db.read(|tx| {
        Ok((
            releases::list_releases_after(tx, ReleaseId::default())?,
            layers::list_live_releases(tx)?,
            releases::list_staged_releases(tx)?,
        ))
    })?;
    let mut summaries: Vec<_> = staged_releases
        .iter()
        .map(|staged| ReleaseSummary::from_staged(&staged.manifest))
        .collect();
    for release in all_releases.iter().rev() {
        if live_ids.contains(&release.id) {
            summaries.push(ReleaseSummary::from_stored(release, ReleaseState::Live));
        } else if is_retained(&store.layers, &release.manifest)? {
            summaries.push(ReleaseSummary::from_stored(release, ReleaseState::Retained));
        }
    }
    summaries.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(summaries)
}

/// Compares two releases of the edition `name`. `to` defaults to what a promotion would make live or,
/// with nothing staged, to the live release. `from` defaults to the release that `to` replaces.
pub fn compare_releases(
    store: &Store,
    recipes: &RecipeCatalog,
    name: &str,
    from: Option<ReleaseId>,
    to: Option<ReleaseId>,
) -> Result<ReleaseComparison> {
    let (edition, boundaries) = store
        .db
        .read(|tx| Ok((EditionState::load(tx, name)?, BoundaryIndex::open(tx, &store.layers)?)))?;
    let load_release = |id| store.db.read(|tx| edition.load_release(tx, id));

    let (to, new_partitions, replaced) = if let (None, Some(staged)) = (to, &edition.staged) {
        let partitions = plan_promotion(store, recipes, &edition, staged, &boundaries)?;
        (None, partitions, edition.live.as_ref().map(|live| live.id))
    } else {
        let id = match to {
            Some(id) => id,
            None => edition.require_live()?.id,
        };
        let release = load_release(id)?;
        (Some(id), release.manifest.partitions, release.replaces)
    };
    let from = from.or(replaced);
    let old_partitions = match from {
        Some(id) => load_release(id)?.manifest.partitions,
        None => Vec::new(),
    };

    let areas = diff::diff_partitions(&store.layers, &boundaries, &old_partitions, &new_partitions)
        .context("a partition cannot be read; it may have been pruned")?
        .group_by_prefecture();
    let partitions = PartitionHashes::compare(&old_partitions, &new_partitions);
    Ok(ReleaseComparison { name: edition.spec.name(), from, to, areas, partitions })
}

/// Returns the partitions that the edition would have if `staged` were promoted now.
fn plan_promotion(
    store: &Store,
    recipes: &RecipeCatalog,
    edition: &EditionState,
    staged: &StagedRelease,
    boundaries: &BoundaryIndex<'_>,
) -> Result<Vec<Partition>> {
    let recipe = edition.get_recipe(recipes)?;
    let live = edition.live.as_ref().map(|live| &live.manifest);
    let partitions = store.db.read(|tx| releases::list_unit_partitions(tx, &staged.units))?;
    let parser = LayerFileParser::new(store, boundaries, &recipe)?;
    let (plan, _) = parser.plan_release(recipes, &edition.spec.edition, live, partitions)?;
    Ok(plan.partitions)
}

/// Returns the full name of the edition `name`, and the areas in which its live release has data.
pub fn get_coverage(store: &Store, name: &str) -> Result<(String, Vec<Coverage>)> {
    let release =
        store.db.read(|tx| Release::load(tx, EditionState::load(tx, name)?.require_live()?.id))?;
    let reader = LayerReader::new(&store.layers);
    let member_editions: Vec<_> = release
        .partitions()
        .map(|partition_ref| reader.find_member_edition(partition_ref))
        .collect::<Result<_>>()?;
    Ok((release.manifest.name(), release.manifest.compute_coverage_with(&member_editions)))
}

/// Makes the staged release of the edition `name` live. If another release has gone live since it was
/// staged, the result has that release's partitions too.
pub fn promote_release(context: &Context<'_>, name: &str) -> Result<RunReport> {
    let watermark = begin_run(context)?;
    context.store.db.write(|tx| {
        let edition = EditionState::load(tx, name)?;
        let staged = edition.require_staged()?;
        // The units are marked as failed if an earlier promotion became a dead letter.
        units::restore_failed_units(tx, &staged.units, UnitState::Admitted)?;
        let job = Job::Release(ReleaseJob {
            recipe_hash: edition.get_recipe(&context.recipes)?.hash().into(),
            edition: edition.spec.edition.clone(),
            units: staged.units.clone(),
            is_staged: false,
        });
        dead_letters::enqueue_replacing(tx, &context.recipes, &job)
    })?;
    drain_queue(context)?;
    RunReport::from_runs(context, &[], watermark, Vec::new(), &Diagnostics::default())
}

/// Discards the staged release of the edition `name`, and returns the edition's full name.
pub fn unstage_release(tx: &dyn Tx, name: &str) -> Result<String> {
    let edition = EditionState::load(tx, name)?;
    edition.require_staged()?;
    releases::unstage_release(tx, &edition.spec)?;
    Ok(edition.spec.name())
}

/// Makes the release `to` of the edition `name` live, by default the previous one. If there is no
/// previous release, the edition is no longer live.
pub fn roll_back_release(
    context: &Context<'_>,
    name: &str,
    to: Option<ReleaseId>,
) -> Result<Rollback> {
    let Store { db, layers: objects, .. } = context.store;
    let (edition, target) = db.read(|tx| {
        let edition = EditionState::load(tx, name)?;
        let target = find_rollback_target(tx, &edition, to)?;
        Ok((edition, target))
    })?;
    if let Some(StoredRelease { id, manifest, .. }) = &target {
        ensure!(is_retained(objects, manifest)?, "release {id} has been pruned");
        for key in manifest.list_objects() {
            objects.verify(key).with_context(|| format!("release {id} cannot go live"))?;
        }
    }
    db.write(|tx| {
        releases::set_live_release(
            tx,
            objects,
            (&edition.spec.layer, &edition.spec.edition),
            edition.live.as_ref().map(|live| live.id),
            target.as_ref().map(|target| (target.id, &target.manifest)),
        )?;
        match &target {
            Some(target) => enqueue_served_audit(context, tx, target.id),
            None => Ok(()),
        }
    })?;
    Ok(Rollback {
        name: edition.spec.name(),
        release: target.as_ref().map(|target| target.id),
        is_audit_queued: target.is_some() && context.fetch_settings.public_url.is_set(),
    })
}

/// Loads the release `to`, or else the one that the live release replaced. Fails if it may show values
/// that the operator has since made private.
fn find_rollback_target(
    tx: &dyn Tx,
    edition: &EditionState,
    to: Option<ReleaseId>,
) -> Result<Option<StoredRelease>> {
    let id = if to.is_some() { to } else { edition.require_live()?.replaces };
    let Some(id) = id else { return Ok(None) };
    let release = edition.load_release(tx, id)?;
    ensure!(
        !layers::may_have_hidden_values(tx, &release.manifest)?,
        "release {id} may show values that the operator's sheet no longer publishes"
    );
    Ok(Some(release))
}

/// Rebuilds the damaged or missing files of the edition `name`, or of every edition of the layer `name`.
pub fn repair_layer(context: &Context<'_>, name: &str) -> Result<RunReport> {
    let watermark = begin_run(context)?;
    let specs = context.store.db.write(|tx| {
        let specs = find_editions(tx, name)?;
        for spec in &specs {
            dead_letters::enqueue_replacing(
                tx,
                &context.recipes,
                &Job::Repair { name: spec.name() },
            )?;
        }
        Ok(specs)
    })?;
    drain_queue(context)?;
    if let Some(spec) = specs.first() {
        delete_unrepaired_objects(context, &spec.layer)?;
    }
    RunReport::from_runs(context, &[], watermark, Vec::new(), &Diagnostics::default())
}

/// Deletes the archives and partitions that no retained release needs, and returns their keys and sizes.
/// It retains each live and staged release, and the `keep_count` releases before each live one.
/// Unless `is_dry_run`, it first waits for any running `tochi db copy`.
pub fn prune_releases(
    store: &Store,
    keep_count: usize,
    is_dry_run: bool,
) -> Result<Vec<(String, u64)>> {
    let _deletion_lock =
        if is_dry_run { None } else { Some(store.db.lock_deletion(LockMode::Exclusive)?) };
    store.db.write(|tx| {
        store.check_ownership(tx, StoreKind::Layers)?;
        tx.lock(LockName::Releases)?;
        ensure!(
            !has_unfinished_jobs(tx)?,
            "jobs are under way, and may need files that no release refers to yet; prune when \
             `tochi status` shows none"
        );
        let failed_units = dead_letters::list_unit_ids(tx)?;
        let unreferenced =
            releases::list_unreferenced_objects(tx, &store.layers, keep_count, &failed_units)?;
        if !is_dry_run {
            for (key, _) in &unreferenced {
                store.layers.delete(key)?;
            }
        }
        Ok(unreferenced)
    })
}
