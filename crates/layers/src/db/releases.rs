//! The tables `releases`, `live_releases` and `staged_releases`. They list every release (a built
//! version of a layer), and which release of each [`Edition`] is served or awaits promotion.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use tochi_model::{Edition, Instant, ReleaseId, UnitId};
use tochi_query::layers::{self, LayerSpec, Manifest};
use tochi_store::{Json, LockName, Objects, Param, TransientError, Tx, define_row, params};

pub use super::partitions::{has_partitions, insert_partition, list_unit_partitions};

/// A release that is live or has been live.
pub struct StoredRelease {
    pub id: ReleaseId,
    pub built_at: Instant,
    /// The release that was live before this one.
    pub replaces: Option<ReleaseId>,
    pub manifest: Manifest,
}

/// A release that has been built and awaits `tochi layer promote`.
pub struct StagedRelease {
    /// The units whose partitions it adds to the live release.
    pub units: Vec<UnitId>,
    pub manifest: Manifest,
}

define_row! {
    struct ReleaseRow {
        id: ReleaseId = "id",
        built_at: Instant = "built_at",
        replaces: Option<ReleaseId> = "replaces",
        manifest: Json<Manifest> = "manifest",
    }

    struct StagedReleaseRow {
        units: Json<Vec<UnitId>> = "units",
        manifest: Json<Manifest> = "manifest",
    }
}

impl From<ReleaseRow> for StoredRelease {
    fn from(ReleaseRow { id, built_at, replaces, manifest }: ReleaseRow) -> Self {
        Self { id, built_at, replaces, manifest: manifest.0 }
    }
}

impl From<StagedReleaseRow> for StagedRelease {
    fn from(row: StagedReleaseRow) -> Self {
        Self { units: row.units.0, manifest: row.manifest.0 }
    }
}

/// Returns the live release of exactly this `edition` of `layer`.
pub fn find_live_release(
    tx: &dyn Tx,
    layer: &str,
    edition: &Edition,
) -> Result<Option<StoredRelease>> {
    find_live_release_id(tx, layer, edition)?.map(|id| get_release(tx, id)).transpose()
}

fn find_live_release_id(tx: &dyn Tx, layer: &str, edition: &Edition) -> Result<Option<ReleaseId>> {
    // Without `@`, the name would select the newest edition instead of the undated one.
    layers::find_live_release(tx, &format!("{layer}@{}", edition.as_str()))
}

/// Returns the release `id`. Fails if it does not exist.
pub fn get_release(tx: &dyn Tx, id: ReleaseId) -> Result<StoredRelease> {
    select_releases(tx, "id = ?1", &params![id])?.pop().with_context(|| {
        format!("there is no release {id}; `tochi layer list` shows the existing releases")
    })
}

/// Returns the highest release ID, or 0 if there is no release.
pub fn get_max_release_id(tx: &dyn Tx) -> Result<ReleaseId> {
    tx.query_value::<ReleaseId>("SELECT COALESCE(MAX(id), 0) FROM releases", &[])
}

/// Returns the releases whose ID is above `id`, the oldest first.
pub fn list_releases_after(tx: &dyn Tx, id: ReleaseId) -> Result<Vec<StoredRelease>> {
    select_releases(tx, "id > ?1", &params![id])
}

/// Returns all releases of the edition `name`, as in `landuse@2021`, the oldest first.
pub fn list_releases_by_name(tx: &dyn Tx, name: &str) -> Result<Vec<StoredRelease>> {
    let (layer, edition) = name.split_once('@').unwrap_or((name, ""));
    select_releases(tx, "layer = ?1 AND edition = ?2", &params![layer, edition])
}

/// Returns the newest release of each edition, whether or not it is live.
pub fn list_newest_releases(tx: &dyn Tx) -> Result<Vec<StoredRelease>> {
    select_releases(tx, "id IN (SELECT MAX(id) FROM releases GROUP BY layer, edition)", &[])
}

fn select_releases(
    tx: &dyn Tx,
    condition: &str,
    params: &[Param<'_>],
) -> Result<Vec<StoredRelease>> {
    let clauses = format!("FROM releases WHERE {condition} ORDER BY id");
    Ok(tx.select_all::<ReleaseRow>(&clauses, params)?.into_iter().map(Into::into).collect())
}

/// Records `manifest` as a new release, and makes it live in place of `replaces`.
pub fn insert_live_release(
    tx: &dyn Tx,
    objects: &Objects,
    manifest: &Manifest,
    replaces: Option<ReleaseId>,
) -> Result<ReleaseId> {
    let LayerSpec { layer, edition, .. } = &manifest.spec;
    let json = serde_json::to_string(manifest)?;
    let release = tx.query_value::<ReleaseId>(
        "INSERT INTO releases (layer, edition, built_at, replaces, manifest)
         VALUES (?1, ?2, ?3, ?4, ?5) RETURNING id",
        &params![layer, edition, Instant::now(), replaces, &json],
    )?;
    set_live_release(tx, objects, (layer, edition), replaces, Some((release, manifest)))?;
    Ok(release)
}

/// Makes `target` the edition's live release, or takes the edition offline if it is `None`.
///
/// Fails with a transient error if the live release is no longer `expected`.
pub fn set_live_release(
    tx: &dyn Tx,
    objects: &Objects,
    (layer, edition): (&str, &Edition),
    expected: Option<ReleaseId>,
    target: Option<(ReleaseId, &Manifest)>,
) -> Result<()> {
    tx.lock(LockName::Releases)?;
    let current = find_live_release_id(tx, layer, edition)?;
    ensure!(
        current == expected,
        TransientError::new(format!("the live release of {layer} was changed concurrently"))
    );
    tx.execute(
        "DELETE FROM live_releases WHERE layer = ?1 AND edition = ?2",
        &params![layer, edition],
    )?;
    let Some((release, manifest)) = target else { return Ok(()) };
    for (key, size) in manifest.list_objects().zip(objects.get_sizes(manifest.list_objects())?) {
        objects
            .check_size(key, size, None)
            .with_context(|| format!("release {release} cannot go live"))?;
    }
    tx.insert("live_releases (layer, edition, release)", "", [params![layer, edition, release]])
}

/// Returns all staged releases, ordered by layer and edition.
pub fn list_staged_releases(tx: &dyn Tx) -> Result<Vec<StagedRelease>> {
    let rows =
        tx.select_all::<StagedReleaseRow>("FROM staged_releases ORDER BY layer, edition", &[])?;
    Ok(rows.into_iter().map(Into::into).collect())
}

/// Returns the staged release of this `edition` of `layer`.
pub fn find_staged_release(
    tx: &dyn Tx,
    layer: &str,
    edition: &Edition,
) -> Result<Option<StagedRelease>> {
    let row = tx.select_optional::<StagedReleaseRow>(
        "FROM staged_releases WHERE layer = ?1 AND edition = ?2",
        &params![layer, edition],
    )?;
    Ok(row.map(Into::into))
}

/// Stages `manifest`, which was built from `units`, in place of its edition's staged release.
pub fn stage_release(tx: &dyn Tx, manifest: &Manifest, units: &[UnitId]) -> Result<()> {
    let LayerSpec { layer, edition, .. } = &manifest.spec;
    unstage_release(tx, &manifest.spec)?;
    let units_json = serde_json::to_string(units)?;
    let manifest_json = serde_json::to_string(manifest)?;
    tx.insert(
        "staged_releases (layer, edition, units, manifest)",
        "",
        [params![layer, edition, &units_json, &manifest_json]],
    )
}

/// Deletes the staged release of the edition of `spec`, if there is one.
pub fn unstage_release(tx: &dyn Tx, spec: &LayerSpec) -> Result<()> {
    tx.execute(
        "DELETE FROM staged_releases WHERE layer = ?1 AND edition = ?2",
        &params![&spec.layer, &spec.edition],
    )?;
    Ok(())
}

/// Returns the key and size of each object that can be pruned. Call this under [`LockName::Releases`].
///
/// An object is retained if it belongs to a live or staged release, to one of the `keep_count` latest
/// past releases of an edition, or to a partition of `pending_units`.
pub fn list_unreferenced_objects(
    tx: &dyn Tx,
    objects: &Objects,
    keep_count: usize,
    pending_units: &[UnitId],
) -> Result<Vec<(String, u64)>> {
    let mut manifests = Vec::new();
    let mut units = pending_units.to_vec();
    for staged in list_staged_releases(tx)? {
        manifests.push(staged.manifest);
        units.extend(staged.units);
    }
    for newest in list_newest_releases(tx)? {
        let LayerSpec { layer, edition, .. } = &newest.manifest.spec;
        let live_id = find_live_release_id(tx, layer, edition)?;
        let mut next_id = live_id.or(Some(newest.id));
        let retained_count = keep_count.saturating_add(usize::from(live_id.is_some()));
        for _ in 0..retained_count {
            let Some(id) = next_id else { break };
            let release = get_release(tx, id)?;
            next_id = release.replaces;
            manifests.push(release.manifest);
        }
    }
    let partitions = list_unit_partitions(tx, &units)?;
    let referenced: BTreeSet<_> = manifests
        .iter()
        .flat_map(Manifest::list_objects)
        .chain(partitions.iter().map(|partition| &*partition.object))
        .collect();
    let mut unreferenced = objects.list_objects()?;
    // A file that is not named by its hash was not written by tochi, and is left alone.
    unreferenced
        .retain(|(key, _)| !referenced.contains(&**key) && objects.get_content_hash(key).is_some());
    unreferenced.sort();
    Ok(unreferenced)
}
