//! The contents of a layer's next release, and how they differ from the release that is currently served.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use tochi_formats::FeatureSource;
use tochi_geo::{Datum, MAX_TOKYO_SHIFT};
use tochi_model::layer::RasterLayout;
use tochi_query::layers::{Drawing, LayerSpec, Manifest, Partition, PartitionExt};
use tochi_sources::Recipe;
use tochi_store::{Objects, sha256};
use tochi_tiles::archive::{Archive, Patch};

use super::sales_summary;
use crate::partition::diff;

/// An upper estimate of the archive size for each cell of a grid.
const BYTES_PER_CELL: u64 = 6;
/// The estimated ratio of a partition's size to that of its tiles, if its features are aggregated or
/// rasterized for drawing.
const AGGREGATION_SIZE_RATIO: u64 = 10;
/// The margin around a partition that absorbs rounding errors in its bounds.
const ROUNDING_MARGIN_DEGREES: f64 = 1e-6;

/// A [`Manifest`] without its archive.
pub struct ReleasePlan {
    pub spec: LayerSpec,
    /// Ordered by key.
    pub partitions: Vec<Partition>,
}

impl From<Manifest> for ReleasePlan {
    fn from(Manifest { spec, partitions, .. }: Manifest) -> Self {
        Self { spec, partitions }
    }
}

impl ReleasePlan {
    /// Fails if `partitions` is empty, or has rasters in different datums.
    pub fn new(spec: LayerSpec, partitions: Vec<Partition>) -> Result<Self> {
        ensure!(!partitions.is_empty(), "{} has no partition, expected at least one", spec.name());
        let mut rasters = partitions.iter().flat_map(|partition| &partition.raster);
        if let Some(first) = rasters.next()
            && let Some(mismatched) = rasters.find(|raster| raster.datum != first.datum)
        {
            bail!(
                "{} would have mesh {} in {} and mesh {} in {}, which do not line up; use one datum for the whole edition",
                spec.name(),
                first.mesh,
                first.datum,
                mismatched.mesh,
                mismatched.datum
            );
        }
        Ok(Self { spec, partitions })
    }

    /// Returns the partitions that have a record with a position.
    pub(crate) fn list_drawn_partitions(&self) -> impl Iterator<Item = &Partition> {
        self.partitions.iter().filter(|partition| partition.is_drawn())
    }

    /// Returns a hash of everything that determines the archive. It is the key in the build cache.
    pub(crate) fn compute_hash(&self) -> Result<String> {
        let contents: Vec<_> = list_contents(&self.partitions).collect();
        Ok(sha256(serde_json::to_string(&(&self.spec, contents))?))
    }

    /// Returns whether building this plan would reproduce the archive of `manifest`.
    pub(crate) fn has_same_archive(&self, manifest: &Manifest) -> bool {
        list_contents(&self.partitions).eq(list_contents(&manifest.partitions))
            && self.spec.about == manifest.spec.about
            && self.draws_like(&manifest.spec)
    }

    /// Returns whether `other` draws the same tiles as this plan's spec: they differ at most in their
    /// metadata, and in the comments and formatting of the recipe.
    fn draws_like(&self, other: &LayerSpec) -> bool {
        let normalized = LayerSpec {
            about: self.spec.about.clone(),
            recipe: self.spec.recipe.clone(),
            ..other.clone()
        };
        normalized == self.spec && Recipe::are_texts_equivalent(&self.spec.recipe, &other.recipe)
    }

    /// Returns the partitions that are new or different in comparison with `live`.
    pub(crate) fn list_changed_partitions<'a>(
        &'a self,
        live: Option<&'a Manifest>,
    ) -> Vec<&'a Partition> {
        let pairs = diff::pair_by_key(live.map_or(&[], |live| &live.partitions), &self.partitions);
        pairs.filter(|&pair| !diff::is_unchanged(pair)).filter_map(|[_, new]| new).collect()
    }

    /// Returns a generous estimate of the archive's size, for checking the free disk space.
    pub fn estimate_archive_bytes(&self, live: Option<&Manifest>) -> u64 {
        let estimate_bytes = |partition: &Partition| {
            if partition.raster.is_some() {
                partition.record_count() * BYTES_PER_CELL
            } else if self.spec.drawing == Drawing::Features {
                partition.bytes
            } else {
                partition.bytes / AGGREGATION_SIZE_RATIO
            }
        };
        live.map_or(0, |live| live.summary.bytes)
            + self.list_changed_partitions(live).into_iter().map(estimate_bytes).sum::<u64>()
    }

    /// Returns the patch that redraws only the changed partitions over `archive`. Returns `None` if
    /// `live` is drawn differently, or if all or none of the partitions have changed.
    pub(crate) fn plan_patch<'a>(
        &self,
        live: &Manifest,
        archive: &'a Archive,
    ) -> Option<Patch<'a>> {
        let (unchanged, changed): (Vec<_>, Vec<_>) =
            diff::pair_by_key(&live.partitions, &self.partitions)
                .partition(|&pair| diff::is_unchanged(pair));
        let changed_bounds: Vec<_> = changed
            .into_iter()
            .flat_map(|pair| pair.into_iter().flatten())
            .filter(|partition| partition.is_drawn())
            .map(|partition| partition.bounds)
            .collect();
        let bounds = tochi_tiles::union_bounds(
            self.list_drawn_partitions().map(|partition| partition.bounds),
        );
        let can_patch =
            self.draws_like(&live.spec) && !unchanged.is_empty() && !changed_bounds.is_empty();
        can_patch.then(|| Patch::new(archive, &changed_bounds, self.get_margin_degrees(), bounds))
    }

    /// Returns how far outside its bounds a partition can affect tiles. The margin is larger for rasters
    /// in the Tokyo datum, because a tile's datum shift is computed from the surrounding rasters.
    pub(crate) fn get_margin_degrees(&self) -> f64 {
        let is_shifted = self
            .partitions
            .iter()
            .flat_map(|partition| &partition.raster)
            .any(|raster| raster.datum == Datum::Tokyo);
        if is_shifted { 2.0 * MAX_TOKYO_SHIFT } else { ROUNDING_MARGIN_DEGREES }
    }

    /// Returns the partitions that can appear in the tiles of `zoom` that `patch` redraws, or all drawn
    /// ones if there is no patch.
    pub(crate) fn list_partitions_to_draw(
        &self,
        patch: Option<&Patch<'_>>,
        zoom: u8,
    ) -> Vec<&Partition> {
        self.list_drawn_partitions()
            .filter(|partition| {
                patch.is_none_or(|patch| patch.affects_redrawn_tiles(partition.bounds, zoom))
            })
            .collect()
    }

    /// Returns the features of [`Self::list_partitions_to_draw`], and their number if it is known. Sales
    /// are summarized by district.
    pub(crate) fn open_features_to_draw<'a>(
        &'a self,
        objects: &'a Objects,
        patch: Option<&Patch<'_>>,
        zoom: u8,
    ) -> (Vec<FeatureSource<'a>>, Option<u64>) {
        let partitions = self.list_partitions_to_draw(patch, zoom);
        let layer = &self.spec.layer;
        if let Drawing::Sales(thresholds) = &self.spec.drawing {
            let prefectures: BTreeSet<_> =
                partitions.into_iter().map(sales_summary::get_prefecture_code).collect();
            let list_yearly_partitions = |code| {
                self.list_drawn_partitions()
                    .filter(|partition| sales_summary::get_prefecture_code(partition) == code)
                    .collect()
            };
            return (
                prefectures
                    .into_iter()
                    .map(|code| {
                        sales_summary::summarize_prefecture(
                            objects,
                            layer,
                            list_yearly_partitions(code),
                            thresholds,
                        )
                    })
                    .collect(),
                None,
            );
        }
        let count = partitions
            .iter()
            .map(|partition| partition.record_count() - partition.unlocated_count)
            .sum();
        (
            partitions.iter().map(|partition| partition.open_features(objects, layer)).collect(),
            Some(count),
        )
    }
}

/// Returns the fields of each partition that determine its tiles.
fn list_contents(
    partitions: &[Partition],
) -> impl Iterator<Item = (&String, &Option<RasterLayout>)> {
    partitions.iter().map(|partition| (&partition.object, &partition.raster))
}
