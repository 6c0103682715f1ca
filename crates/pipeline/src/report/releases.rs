//! Describes releases, which are the immutable builds of a layer.

use anyhow::Result;
use serde::Serialize;
use tochi_layers::db::releases::{self, StoredRelease};
use tochi_layers::partition::diff::PartitionHashes;
use tochi_model::{Instant, ReleaseId};
use tochi_query::layers::{Manifest, Partition};
use tochi_store::Tx;

use super::watermark::RunWatermark;

/// The state of a release whose files exist.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ReleaseState {
    Live,
    /// Built and audited, and waiting for `tochi layer promote`.
    Staged,
    /// No longer live, but available for a rollback.
    #[serde(rename = "kept")]
    Retained,
}

/// A release as `tochi layer list` shows it.
#[derive(Debug, Serialize)]
pub struct ReleaseSummary {
    /// The layer and its edition, such as `landuse@2021`.
    pub name: String,
    pub state: ReleaseState,
    /// `None` for a staged release.
    #[serde(rename = "release")]
    pub id: Option<ReleaseId>,
    /// `None` for a staged release.
    pub built_at: Option<Instant>,
    #[serde(rename = "partitions")]
    pub partition_count: usize,
    #[serde(rename = "records")]
    pub record_count: u64,
    /// The number of records that have no position.
    #[serde(rename = "unplaced")]
    pub unlocated_count: u64,
    #[serde(rename = "tiles")]
    pub tile_count: u64,
    /// The size of the tile archive.
    pub bytes: u64,
}

impl ReleaseSummary {
    /// Summarizes the staged release with `manifest`.
    pub(crate) fn from_staged(manifest: &Manifest) -> Self {
        Self {
            name: manifest.name(),
            state: ReleaseState::Staged,
            id: None,
            built_at: None,
            partition_count: manifest.partitions.len(),
            record_count: manifest.partitions.iter().map(Partition::record_count).sum(),
            unlocated_count: manifest
                .partitions
                .iter()
                .map(|partition| partition.unlocated_count)
                .sum(),
            tile_count: manifest.summary.tiles,
            bytes: manifest.summary.bytes,
        }
    }

    /// Summarizes a release that is or was live.
    pub(crate) fn from_stored(release: &StoredRelease, state: ReleaseState) -> Self {
        Self {
            state,
            id: Some(release.id),
            built_at: Some(release.built_at),
            ..Self::from_staged(&release.manifest)
        }
    }
}

/// A release that a run built.
#[derive(Debug, Serialize)]
pub struct ReleaseReport {
    #[serde(flatten)]
    pub summary: ReleaseSummary,
    /// The comparison of its partitions with those of the previous release.
    pub hashes: PartitionHashes,
}

/// Returns the releases that went live after `watermark`, and the staged releases with a later unit.
pub(super) fn list_new_releases(
    tx: &dyn Tx,
    watermark: RunWatermark,
) -> Result<Vec<ReleaseReport>> {
    let mut reports = Vec::new();
    for release in releases::list_releases_after(tx, watermark.last_release)? {
        let previous = release.replaces.map(|id| releases::get_release(tx, id)).transpose()?;
        reports.push(ReleaseReport {
            summary: ReleaseSummary::from_stored(&release, ReleaseState::Live),
            hashes: compare_partitions(previous, &release.manifest),
        });
    }
    for staged in releases::list_staged_releases(tx)? {
        if staged.units.iter().any(|&unit| unit > watermark.last_unit) {
            let manifest = &staged.manifest;
            let live =
                releases::find_live_release(tx, &manifest.spec.layer, &manifest.spec.edition)?;
            reports.push(ReleaseReport {
                summary: ReleaseSummary::from_staged(manifest),
                hashes: compare_partitions(live, manifest),
            });
        }
    }
    Ok(reports)
}

fn compare_partitions(previous: Option<StoredRelease>, manifest: &Manifest) -> PartitionHashes {
    let previous_partitions = previous.map_or_default(|release| release.manifest.partitions);
    PartitionHashes::compare(&previous_partitions, &manifest.partitions)
}
