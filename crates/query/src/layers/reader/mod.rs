//! Runs spatial queries against map layers. A [`Release`] is an immutable version of a layer, so
//! everything that is read from its partitions (stored files) can be cached.

mod cache;
mod decoded_feature;
mod paging;
mod release;

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::RwLock;
use serde_json::value::RawValue;
use tochi_formats::{Feature, FlatGeobufReader};
use tochi_geo::{Bounds, Cell, MeshCode, Municipality, Point, Shape};
use tochi_model::layer::{PAYLOAD, Partition};
use tochi_model::{Edition, ReleaseId};
use tochi_store::{Objects, Tx};
use tochi_tiles::grid::Raster;

use self::cache::{WHOLE_PARTITION, WeightedCache};
pub use self::decoded_feature::DecodedFeature;
pub use self::paging::FeatureCursor;
pub use self::release::{PartitionRef, Release};
use super::partition::PartitionExt;
use super::releases;
use super::sales::SalesDigest;
use super::source_file::SourceFile;

/// The field in which the built-in layers have the year of a feature's file.
const EDITION_FIELD: &str = "edition";
/// The capacity of each cache whose weights are estimates of memory use.
const CACHE_BYTES: u64 = 128 << 20;
// The typical sizes of cached values.
const TYPICAL_FEATURE_BYTES: u64 = 2 << 10;
const TYPICAL_RASTER_BYTES: u64 = 512 << 10;
const TYPICAL_METADATA_BYTES: u64 = 16 << 10;
// Rough estimates of memory use, from which the weights of cached values are computed.
const FEATURE_OVERHEAD_BYTES: usize = 200;
const BYTES_PER_PROPERTY: usize = 64;
const METADATA_OVERHEAD_BYTES: usize = 100;
const BYTES_PER_SOURCE_FILE: usize = 400;
const DIGEST_BYTES_PER_JSON_BYTE: usize = 10;
/// Every open file has the same weight, so the capacity of their cache is a number of files.
const OPEN_FILE_WEIGHT: usize = 1;
/// This is well below the usual limit of 1,024 open files for a process.
const MAX_OPEN_FILES: u64 = 400;
/// A window is extended by this margin, which covers rounding to integer coordinates.
const WINDOW_MARGIN_M: f64 = 0.02;
/// The capacity of the cache of coverage gaps, most of whose entries are empty.
const MAX_CACHED_GAPS: usize = 1 << 16;

/// A release, that of the boundaries, the index of a kind or `None` for all, and a 1 km grid square.
type GapKey = (ReleaseId, Option<ReleaseId>, Option<usize>, MeshCode);

/// A thread-safe, caching reader of the features and cells of releases.
pub struct LayerReader {
    objects: Objects,
    live_releases: RwLock<HashMap<ReleaseId, Arc<Release>>>,
    files: WeightedCache<FlatGeobufReader>,
    features: WeightedCache<DecodedFeature>,
    rasters: WeightedCache<Raster>,
    source_files: WeightedCache<Vec<Arc<SourceFile>>>,
    digests: WeightedCache<Option<SalesDigest>>,
    /// The part of each grid square for which a release may be incomplete, which site reports compute.
    pub(crate) gaps: quick_cache::sync::Cache<GapKey, Option<Arc<Shape>>>,
}

impl LayerReader {
    /// Creates a reader with empty caches for the layer store `objects`.
    pub fn new(objects: &Objects) -> Self {
        Self {
            objects: objects.clone(),
            live_releases: RwLock::default(),
            files: WeightedCache::new(OPEN_FILE_WEIGHT as u64, MAX_OPEN_FILES),
            features: WeightedCache::new(TYPICAL_FEATURE_BYTES, CACHE_BYTES),
            rasters: WeightedCache::new(TYPICAL_RASTER_BYTES, CACHE_BYTES),
            source_files: WeightedCache::new(TYPICAL_METADATA_BYTES, CACHE_BYTES),
            digests: WeightedCache::new(TYPICAL_METADATA_BYTES, CACHE_BYTES),
            gaps: quick_cache::sync::Cache::new(MAX_CACHED_GAPS),
        }
    }

    /// Returns the live releases, sorted by layer and then from the newest edition to the oldest.
    pub fn list_live_releases(&self, tx: &dyn Tx) -> Result<Vec<Arc<Release>>> {
        let mut live = Vec::new();
        let mut has_new_release = false;
        for id in releases::list_live_releases(tx)? {
            let cached = self.live_releases.read().get(&id).cloned();
            has_new_release |= cached.is_none();
            live.push(match cached {
                Some(release) => release,
                None => Arc::new(Release::load(tx, id)?),
            });
        }
        if has_new_release {
            *self.live_releases.write() =
                live.iter().map(|release| (release.id, Arc::clone(release))).collect();
            // An open file occupies disk space even after it has been pruned.
            self.files.retain_releases(|id| live.iter().any(|release| release.id == id));
        }
        Ok(live)
    }

    /// Opens the FlatGeobuf file of a partition.
    pub fn open_file(&self, partition_ref: PartitionRef<'_>) -> Result<Arc<FlatGeobufReader>> {
        self.files.get_or_load(partition_ref, WHOLE_PARTITION, || {
            let reader = self.objects.open_range_reader(&partition_ref.partition().object)?;
            Ok((FlatGeobufReader::open(reader)?, OPEN_FILE_WEIGHT))
        })
    }

    /// Returns the features of a partition whose bounding boxes intersect `window`.
    pub fn find_features(
        &self,
        partition_ref: PartitionRef<'_>,
        window: Bounds,
    ) -> Result<Vec<Arc<DecodedFeature>>> {
        let file = self.open_file(partition_ref)?;
        let offsets =
            if let Some(offsets) = file.search(window.buffer(WINDOW_MARGIN_M).to_degrees())? {
                offsets
            } else {
                // The file has no spatial index.
                let mut offsets = Vec::new();
                self.scan_features(partition_ref, Some(window), 0, |offset, _| {
                    offsets.push(offset);
                    Ok(ControlFlow::Continue(()))
                })?;
                offsets
            };
        let load_feature = |offset| {
            let (feature, end_offset) = file.read_feature(offset)?.with_context(|| {
                format!("the spatial index is damaged: no feature is at offset {offset}")
            })?;
            let estimated_bytes = (end_offset - offset) as usize
                + FEATURE_OVERHEAD_BYTES
                + BYTES_PER_PROPERTY * feature.properties.len();
            Ok((DecodedFeature::new(feature), estimated_bytes))
        };
        offsets
            .into_iter()
            .map(|offset| self.features.get_or_load(partition_ref, offset, || load_feature(offset)))
            .collect()
    }

    /// Returns the cell of a grid partition that contains `point`, if that cell has data.
    pub fn find_cell(
        &self,
        partition_ref: PartitionRef<'_>,
        point: Point,
    ) -> Result<Option<Feature>> {
        let partition = partition_ref.partition();
        let layout = partition
            .raster
            .as_ref()
            .with_context(|| format!("partition {} is not a grid", partition.key))?;
        let position = layout.datum.convert_from_jgd([point.lon(), point.lat()]);
        let Some(cell) =
            Cell::containing(position, layout.size).filter(|cell| cell.mesh == layout.mesh)
        else {
            return Ok(None);
        };
        let categories = &partition_ref.release.manifest.spec.categories;
        Ok(self.load_raster(partition_ref)?.build_feature(cell, layout.datum, categories))
    }

    fn load_raster(&self, partition_ref: PartitionRef<'_>) -> Result<Arc<Raster>> {
        self.rasters.get_or_load(partition_ref, WHOLE_PARTITION, || {
            let categories = &partition_ref.release.manifest.spec.categories;
            let raster = partition_ref.partition().load_raster(&self.objects, categories)?;
            let size_bytes = raster.cells.len();
            Ok((raster, size_bytes))
        })
    }

    /// Returns the files that a partition was built from, or only those that `feature` came from.
    pub fn list_source_files(
        &self,
        partition_ref: PartitionRef<'_>,
        feature: Option<&Feature>,
    ) -> Result<Vec<Arc<SourceFile>>> {
        let partition = partition_ref.partition();
        let files = self.source_files.get_or_load(partition_ref, WHOLE_PARTITION, || {
            let inputs = partition.load_inputs(&self.objects)?;
            let member_edition = self.find_member_edition(partition_ref)?;
            let build_file = |citation| {
                let file = SourceFile::from(citation);
                Arc::new(SourceFile { edition: member_edition.clone().or(file.edition), ..file })
            };
            let files: Vec<_> =
                inputs.iter().filter_map(Partition::citation).map(build_file).collect();
            let estimated_bytes = METADATA_OVERHEAD_BYTES + BYTES_PER_SOURCE_FILE * files.len();
            Ok((files, estimated_bytes))
        })?;
        // Only the features of a merged partition name their files.
        let feature_hashes = match feature {
            Some(feature) if partition.citation().is_none() => feature.get_text(PAYLOAD),
            _ => None,
        };
        let is_selected = |file: &SourceFile| {
            feature_hashes.is_none_or(|hashes| hashes.split(';').any(|hash| hash == file.payload))
        };
        Ok(files.iter().filter(|file| is_selected(file)).cloned().collect())
    }

    /// Returns the edition that the features of a built-in layer's partition have, if it is from one
    /// member of a ZIP. That can be older than the ZIP's, because a download can repeat earlier files.
    pub fn find_member_edition(&self, partition_ref: PartitionRef<'_>) -> Result<Option<Edition>> {
        let spec = &partition_ref.release.manifest.spec;
        let has_edition_field = spec.find_built_in().is_some()
            && spec.fields.iter().any(|field| field.name == EDITION_FIELD);
        let mut edition = None;
        if has_edition_field && partition_ref.partition().is_from_named_zip() {
            self.scan_features(partition_ref, None, 0, |_, feature| {
                edition =
                    feature.get_number(EDITION_FIELD).map(|year| Edition::from_year(year as u16));
                Ok(ControlFlow::Break(()))
            })?;
        }
        Ok(edition)
    }

    /// Returns the summary of the sales of `city` in a partition, which covers one year. Returns `None`
    /// if `city` had no sale in that year.
    pub fn load_sales_digest(
        &self,
        partition_ref: PartitionRef<'_>,
        city: Municipality,
    ) -> Result<Arc<Option<SalesDigest>>> {
        self.digests.get_or_load(partition_ref, city.number() as u64, || {
            let digest_key = partition_ref
                .partition()
                .digest_key()
                .context("the manifest lists no sales digest")?;
            let mut json = String::new();
            self.objects.open(digest_key)?.read_to_string(&mut json)?;
            let digests: BTreeMap<&str, &RawValue> = serde_json::from_str(&json)?;
            let city_json = digests.get(&*city.to_string()).map_or("null", |digest| digest.get());
            let estimated_bytes =
                METADATA_OVERHEAD_BYTES + DIGEST_BYTES_PER_JSON_BYTE * city_json.len();
            Ok((serde_json::from_str(city_json)?, estimated_bytes))
        })
    }
}
