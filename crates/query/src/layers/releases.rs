//! Finds the live release of each layer, and loads the manifests of releases. A release is an immutable
//! version of one edition of a layer, and the live one is the one that is currently served.

use anyhow::{Context, Result};
use tochi_model::layer::{BUILDINGS, PartitionOrigin};
use tochi_model::{Edition, ReleaseId};
use tochi_store::Tx;

use super::manifest::Manifest;
use crate::buildings::redaction::find_last_redaction;
use crate::db;
pub use crate::db::releases::list_live as list_live_releases;

/// Returns the live release for a `name` such as `landuse@2021`. A name without an edition, such as
/// `landuse`, selects the newest edition.
pub fn find_live_release(tx: &dyn Tx, name: &str) -> Result<Option<ReleaseId>> {
    match name.split_once('@') {
        Some((layer, edition)) => db::releases::find_live(tx, layer, Some(edition)),
        None => db::releases::find_live(tx, name, None),
    }
}

/// Loads the manifest of a release. Fails if the release does not exist.
pub fn load_manifest(tx: &dyn Tx, release_id: ReleaseId) -> Result<Manifest> {
    db::releases::find_manifest(tx, release_id)?
        .with_context(|| format!("release {release_id} is missing"))
}

/// Returns the manifest of the live release of one edition of `layer`, if it has one.
pub fn find_live_manifest(tx: &dyn Tx, layer: &str, edition: &Edition) -> Result<Option<Manifest>> {
    let release_id = db::releases::find_live(tx, layer, Some(edition.as_str()))?;
    release_id.map(|release_id| load_manifest(tx, release_id)).transpose()
}

/// Returns the manifests of all live releases, in the order of [`list_live_releases`].
pub fn list_live_manifests(tx: &dyn Tx) -> Result<Vec<Manifest>> {
    list_live_releases(tx)?.into_iter().map(|release_id| load_manifest(tx, release_id)).collect()
}

/// Returns whether a release that is not live may still be served to a map that has it open. It must
/// precede the live release of its edition, so one that has been rolled back is not served.
pub fn is_servable(tx: &dyn Tx, release_id: ReleaseId) -> Result<bool> {
    Ok(db::releases::is_in_live_history(tx, release_id)?
        && !may_have_hidden_values(tx, &load_manifest(tx, release_id)?)?)
}

/// Returns whether a release of the `buildings` layer predates the last
/// [redaction](crate::buildings::redaction), so that its tiles may have a value that must be hidden.
pub fn may_have_hidden_values(tx: &dyn Tx, manifest: &Manifest) -> Result<bool> {
    if manifest.spec.layer != BUILDINGS {
        return Ok(false);
    }
    let Some(redacted_at) = find_last_redaction(tx)? else { return Ok(false) };
    Ok(manifest.partitions.iter().all(|partition| {
        matches!(partition.origin, PartitionOrigin::Pages { changed_at, .. } if changed_at < redacted_at)
    }))
}
