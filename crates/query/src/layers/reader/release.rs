//! A loaded release (an immutable version of a layer), and references to its [`Partition`]s.

use anyhow::Result;
use tochi_geo::Bounds;
use tochi_model::ReleaseId;
use tochi_model::layer::Partition;
use tochi_store::Tx;

use crate::layers::manifest::Manifest;
use crate::layers::releases::load_manifest;

/// A partition's bounds are extended by this margin, which covers rounding to integer coordinates.
const BOUNDS_MARGIN_M: f64 = 0.1;

/// A release with its decoded manifest.
pub struct Release {
    pub id: ReleaseId,
    pub manifest: Manifest,
    /// The bounds of each partition, which are empty if none of its features has a position.
    pub(super) partition_bounds: Vec<Bounds>,
}

/// Refers to one partition of a release.
#[derive(Clone, Copy)]
pub struct PartitionRef<'a> {
    pub release: &'a Release,
    pub index: usize,
}

impl Release {
    /// Loads the release `id`, which need not be live.
    pub fn load(tx: &dyn Tx, id: ReleaseId) -> Result<Self> {
        let manifest = load_manifest(tx, id)?;
        let compute_bounds = |partition: &Partition| {
            if partition.is_drawn() {
                Bounds::from_degrees(partition.bounds).buffer(BOUNDS_MARGIN_M)
            } else {
                Bounds::EMPTY
            }
        };
        Ok(Self {
            id,
            partition_bounds: manifest.partitions.iter().map(compute_bounds).collect(),
            manifest,
        })
    }

    /// Returns all partitions, in the order of their keys.
    pub fn partitions(&self) -> impl Iterator<Item = PartitionRef<'_>> + Clone {
        (0..self.partition_bounds.len()).map(|index| PartitionRef { release: self, index })
    }

    /// Returns the partitions that may have a feature in `window`.
    pub fn find_partitions_near(&self, window: Bounds) -> impl Iterator<Item = PartitionRef<'_>> {
        self.partitions().filter(move |partition_ref| {
            self.partition_bounds[partition_ref.index].intersects(window)
        })
    }
}

impl<'a> PartitionRef<'a> {
    /// Returns the partition's entry in the manifest.
    pub fn partition(self) -> &'a Partition {
        &self.release.manifest.partitions[self.index]
    }
}
