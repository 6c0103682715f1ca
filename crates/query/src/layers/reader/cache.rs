//! A size-limited cache of values that were read from partitions, which are a layer's stored files.

use std::sync::Arc;

use anyhow::{Context, Result};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tochi_model::ReleaseId;

use super::release::PartitionRef;

/// A release, the index of one of its partitions, and an item within that partition.
type CacheKey = (ReleaseId, usize, u64);

/// The item of a value that belongs to a partition as a whole.
pub(super) const WHOLE_PARTITION: u64 = 0;

/// A concurrent cache that stores each value together with its weight.
pub(super) struct WeightedCache<T>(Cache<CacheKey, (Arc<T>, u64), StoredWeight>);

#[derive(Clone)]
struct StoredWeight;

impl<T> Weighter<CacheKey, (T, u64)> for StoredWeight {
    fn weight(&self, _: &CacheKey, &(_, weight): &(T, u64)) -> u64 {
        weight
    }
}

impl<T> WeightedCache<T> {
    /// Creates a cache with a total weight of at most `capacity`. `typical_weight` is only used to
    /// estimate the number of entries.
    pub(super) fn new(typical_weight: u64, capacity: u64) -> Self {
        Self(Cache::with_weighter((capacity / typical_weight) as usize, capacity, StoredWeight))
    }

    /// Returns the cached `item` of a partition, or calls `load` for its value and its weight.
    pub(super) fn get_or_load(
        &self,
        partition_ref: PartitionRef<'_>,
        item: u64,
        load: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        let PartitionRef { release, index } = partition_ref;
        let load_entry = || load().map(|(value, weight)| (Arc::new(value), weight as u64));
        let (value, _) = self
            .0
            .get_or_insert_with(&(release.id, index, item), load_entry)
            .with_context(|| {
                format!(
                    "partition {} of {}",
                    partition_ref.partition().key,
                    release.manifest.name()
                )
            })?;
        Ok(value)
    }

    /// Removes the values of each release for which `is_kept` is false.
    pub(super) fn retain_releases(&self, is_kept: impl Fn(ReleaseId) -> bool) {
        self.0.retain(|&(release_id, ..), _| is_kept(release_id));
    }
}
