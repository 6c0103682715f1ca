//! The job of `tochi layer mend`: rebuilds a layer's damaged or missing files from the payloads (the
//! stored input files). The `buildings` layer is rebuilt from the buildings' published pages instead.
//!
//! The files of a release are its partitions (the features of each area) and its tile archive.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, bail};
use rayon::prelude::*;
use tochi_layers::ReleasePlan;
use tochi_layers::builtin::buildings;
use tochi_layers::db::releases::{self, StagedRelease, StoredRelease};
use tochi_query::layers::boundaries::BoundaryIndex;
use tochi_query::layers::{self, BUILDINGS, LayerSpec, Manifest, Partition, PartitionOrigin};
use tochi_registry::db::buildings::list_all_photos;
use tochi_store::queue::Lease;
use tochi_store::{Objects, Store, StoreKind, Tx};

use super::complete_job;
use super::release::{build_and_activate, build_release};
use crate::context::Context;
use crate::db::objects;
use crate::payloads;
use crate::payloads::layer_parser::{rebuild_merged_partition, reparse_partitions};

/// All releases of one edition.
struct EditionReleases {
    live: Option<StoredRelease>,
    staged: Option<StagedRelease>,
    /// The releases that are no longer live, whether or not they have been pruned.
    past: Vec<StoredRelease>,
}

impl EditionReleases {
    fn load(tx: &dyn Tx, name: &str) -> Result<Self> {
        let live_ids = layers::list_live_releases(tx)?;
        let mut past = releases::list_releases_by_name(tx, name)?;
        let live = past.extract_if(.., |release| live_ids.contains(&release.id)).next();
        Ok(Self { live, staged: find_staged_by_name(tx, name)?, past })
    }
}

fn find_staged_by_name(tx: &dyn Tx, name: &str) -> Result<Option<StagedRelease>> {
    Ok(releases::list_staged_releases(tx)?
        .into_iter()
        .find(|staged| staged.manifest.name() == name))
}

/// Returns whether a past release has not been pruned. It tests whether the last of the release's
/// objects exists: the archive or, if it has none, the last partition.
pub(crate) fn is_retained(objects: &Objects, manifest: &Manifest) -> Result<bool> {
    manifest.list_objects().last().map_or(Ok(false), |key| objects.contains(key))
}

/// Repairs the live, staged and retained releases of the edition `name`, and completes `lease`.
pub(crate) fn repair_edition(context: &Context<'_>, name: &str, lease: &Lease) -> Result<()> {
    let EditionReleases { live, staged, past } =
        context.store.db.read(|tx| EditionReleases::load(tx, name))?;
    let boundaries = context.load_boundaries()?;
    if name == BUILDINGS {
        repair_photos(context.store)?;
    }
    let mut repairer =
        ReleaseRepairer { context, boundaries: &boundaries, intact_keys: BTreeSet::new() };
    let live_plan =
        live.as_ref().map(|live| repairer.plan_live_release(&live.manifest)).transpose()?;
    if let Some(staged) = &staged {
        repairer.repair_staged_release(staged)?;
    }
    for StoredRelease { id, manifest, .. } in &past {
        if let Err(error) = repairer.repair_past_release(manifest) {
            context
                .progress
                .print_message(&format!("past release {id} cannot be repaired: {error:#}"));
        }
    }
    match live_plan {
        Some(plan) => build_and_activate(context, plan, live.as_ref(), &boundaries, lease),
        None => complete_job(context, lease, |_| Ok(())),
    }
}

/// Repairs the releases of one edition.
struct ReleaseRepairer<'a> {
    context: &'a Context<'a>,
    boundaries: &'a BoundaryIndex<'a>,
    /// The objects that have been verified. Releases share most partitions, and each is hashed only once.
    intact_keys: BTreeSet<String>,
}

impl ReleaseRepairer<'_> {
    /// Repairs the partitions of the live release, and returns the plan to rebuild it from.
    fn plan_live_release(&mut self, manifest: &Manifest) -> Result<ReleasePlan> {
        let (plan, outdated_keys) = self.repair_partitions(manifest)?;
        if outdated_keys.is_empty() {
            return Ok(plan);
        }
        // Leaving out the outdated partitions makes the planner build them from the current pages.
        let mut intact = Manifest { partitions: plan.partitions, ..manifest.clone() };
        intact.partitions.retain(|partition| !outdated_keys.contains(&partition.key));
        buildings::plan_release(self.context.store, self.boundaries, Some(&intact))
    }

    fn repair_staged_release(&mut self, staged: &StagedRelease) -> Result<()> {
        let (plan, _) = self.repair_partitions(&staged.manifest)?;
        let context = self.context;
        build_release(
            context,
            plan,
            None,
            Some(&staged.manifest),
            self.boundaries,
            |manifest, _| {
                context.store.db.write(|tx| {
                    // Another process may have promoted or replaced the staged release during the build.
                    let current = find_staged_by_name(tx, &manifest.name())?;
                    if current.is_some_and(|current| current.manifest == staged.manifest) {
                        releases::stage_release(tx, manifest, &staged.units)?;
                    }
                    Ok(())
                })
            },
        )
    }

    /// Restores the identical files, since the manifest of a past release never changes. A release whose
    /// archive is missing counts as pruned.
    fn repair_past_release(&mut self, manifest: &Manifest) -> Result<()> {
        if !is_retained(&self.context.store.layers, manifest)? {
            return Ok(());
        }
        let (plan, outdated_keys) = self.repair_partitions(manifest)?;
        if let Some(key) = outdated_keys.first() {
            bail!("the pages of partition {key} have changed since the release was built");
        }
        if manifest.archive.as_ref().is_some_and(|key| !self.intact_keys.contains(key)) {
            build_release(self.context, plan, None, None, self.boundaries, |_, _| Ok(()))?;
        }
        Ok(())
    }

    /// Rebuilds the damaged partitions of `manifest`. Returns its plan, and the keys of the partitions that
    /// cannot be rebuilt because their pages have changed.
    fn repair_partitions(&mut self, manifest: &Manifest) -> Result<(ReleasePlan, Vec<String>)> {
        self.verify_objects(manifest)?;
        let mut plan = ReleasePlan::from(manifest.clone());
        let mut outdated_keys = Vec::new();
        for partition in &mut plan.partitions {
            if partition.list_objects().all(|key| self.intact_keys.contains(key)) {
                continue;
            }
            let rebuilt =
                rebuild_partition(self.context, &manifest.spec, partition, self.boundaries)
                    .with_context(|| format!("partition {}", partition.key))?;
            match rebuilt {
                Some(rebuilt) => *partition = rebuilt,
                None => outdated_keys.push(partition.key.clone()),
            }
        }
        Ok((plan, outdated_keys))
    }

    /// Adds the intact objects of `manifest` to `intact_keys`, and repairs their block checksums.
    fn verify_objects(&mut self, manifest: &Manifest) -> Result<()> {
        let objects = &self.context.store.layers;
        let unverified_keys: BTreeSet<_> =
            manifest.list_objects().filter(|&key| !self.intact_keys.contains(key)).collect();
        let results = unverified_keys.into_iter().par_bridge().map(|key| {
            if !objects.is_intact(key)? {
                return Ok(None);
            }
            objects.repair_checksums(key)?;
            Ok(Some(key.to_owned()))
        });
        self.intact_keys.extend(results.collect::<Result<Vec<_>>>()?.into_iter().flatten());
        Ok(())
    }
}

/// Rebuilds the partitions of `plan` that were damaged or lost while they waited for their release.
pub(crate) fn repair_unreleased_partitions(
    context: &Context<'_>,
    plan: &mut ReleasePlan,
    live: Option<&StoredRelease>,
    boundaries: &BoundaryIndex<'_>,
) -> Result<()> {
    let objects = &context.store.layers;
    let released_keys: BTreeSet<_> =
        live.iter().flat_map(|live| live.manifest.list_objects()).collect();
    let ReleasePlan { spec, partitions } = plan;
    partitions.par_iter_mut().try_for_each(|partition| {
        // A merged partition has no citation, and its merge has just verified it.
        let is_unreleased =
            partition.citation().is_some() && !released_keys.contains(&*partition.object);
        if is_unreleased
            && !objects.is_intact(&partition.object)?
            && let Some(rebuilt) = rebuild_partition(context, spec, partition, boundaries)?
        {
            *partition = rebuilt;
        }
        Ok(())
    })
}

/// Writes `partition` again from its payloads or pages. Returns `None` if its pages have changed.
fn rebuild_partition(
    context: &Context<'_>,
    spec: &LayerSpec,
    partition: &Partition,
    boundaries: &BoundaryIndex<'_>,
) -> Result<Option<Partition>> {
    if let PartitionOrigin::Files { .. } = partition.origin {
        return rebuild_merged_partition(context, spec, partition, boundaries).map(Some);
    }
    let mut contents =
        reparse_partitions(context.store, &context.recipes, boundaries, spec, &[partition])?;
    let Some(contents) = contents.pop() else { return Ok(None) };
    let (object, bytes) = contents.write_object(&context.store.layers, &spec.layer)?;
    Ok(Some(Partition { object, bytes, ..partition.clone() }))
}

/// Copies each damaged or missing photo from its payload.
fn repair_photos(store: &Store) -> Result<()> {
    let mut keys = BTreeSet::new();
    keys.extend(store.db.read(list_all_photos)?.into_iter().map(|photo| photo.sha256));
    keys.extend(store.photos.list_objects()?.into_iter().map(|(key, _)| key));
    let mut damaged_keys = find_damaged_keys(&store.photos, keys)?;
    if damaged_keys.is_empty() {
        return Ok(());
    }
    for payload in store.db.read(objects::list_payloads)? {
        if damaged_keys.remove(&payload.sha256) {
            let reader = payloads::open_payload(&store.payloads, &payload)?.open()?;
            store.photos.put(&payload.sha256, reader)?;
        }
    }
    Ok(())
}

/// Deletes the damaged files of `layer` that no live or staged release needs, since they would fail every
/// backup.
pub(crate) fn delete_unrepaired_objects(context: &Context<'_>, layer: &str) -> Result<()> {
    let store = context.store;
    // Only the database that owns the object store knows which files are needed; a clone does not.
    if store.db.read(|tx| store.check_ownership(tx, StoreKind::Layers)).is_err() {
        return Ok(());
    }
    let required = store.db.read(objects::list_required_objects)?;
    let unused_keys = store.layers.list_objects()?.into_iter().map(|(key, _)| key).filter(|key| {
        key.split('/').next() == Some(layer)
            && !required.contains_key(&(StoreKind::Layers, key.clone()))
    });
    for key in find_damaged_keys(&store.layers, unused_keys)? {
        store.layers.delete(&key)?;
        context.progress.print_message(&format!("deleted {key}, which is damaged and not in use"));
    }
    Ok(())
}

/// Returns those of `keys` whose objects are damaged or missing.
fn find_damaged_keys(
    objects: &Objects,
    keys: impl IntoIterator<Item = String>,
) -> Result<BTreeSet<String>> {
    let mut damaged_keys = BTreeSet::new();
    for key in keys {
        if !objects.is_intact(&key)? {
            damaged_keys.insert(key);
        }
    }
    Ok(damaged_keys)
}
