//! Loads and stores the features or grid cells of one [`Partition`].

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;

use anyhow::Result;
use flate2::Compression;
use flate2::read::GzEncoder;
use tochi_formats::{Feature, FeatureSource, FeatureTable, Format};
use tochi_geo::{Bounds, Region};
use tochi_query::layers::boundaries::BoundaryIndex;
use tochi_query::layers::{Partition, PartitionExt, PartitionOrigin, RasterLayout};
use tochi_store::{HashingReader, Objects, sha256};
use tochi_tiles::grid;

use super::diff;

/// A low level, which favours speed over size.
const GZIP_LEVEL: u32 = 2;

/// The data of one partition, in memory.
pub enum PartitionContents {
    /// One byte for each cell of a grid, in rows from north to south. 0 means no data.
    Cells(RasterLayout, Vec<u8>),
    Features(Vec<Feature>),
}

impl PartitionContents {
    /// Reads the object of `partition`.
    pub fn load(objects: &Objects, partition: &Partition) -> Result<Self> {
        if partition.raster.is_some() {
            return partition
                .load_cells(objects)
                .map(|(raster, cells)| Self::Cells(raster.clone(), cells));
        }
        Self::from_features(&partition.open_features(objects, ""))
    }

    /// Collects all features of `source`.
    pub fn from_features(source: &FeatureSource<'_>) -> Result<Self> {
        let mut features = Vec::new();
        source.for_each(|feature| {
            features.push(feature);
            Ok(())
        })?;
        Ok(Self::Features(features))
    }

    /// Returns the number of features, or of cells with data.
    pub fn count_records(&self) -> u64 {
        match self {
            Self::Cells(_, cells) => cells.iter().filter(|&&cell| cell != 0).count() as u64,
            Self::Features(features) => features.len() as u64,
        }
    }

    /// Stores the contents under their SHA-256, as a gzipped PGM image or as FlatGeobuf. Returns the
    /// object's key and size.
    pub fn write_object(&self, objects: &Objects, layer: &str) -> Result<(String, u64)> {
        let format_key = |hash, extension| format!("{layer}/partitions/{hash}.{extension}");
        match self {
            Self::Cells(raster, cells) => {
                let header = RasterLayout::format_pgm_header(raster.size);
                let mut bytes = Vec::new();
                GzEncoder::new(header.as_bytes().chain(&**cells), Compression::new(GZIP_LEVEL))
                    .read_to_end(&mut bytes)?;
                let key = format_key(sha256(&bytes), "pgm.gz");
                objects.put(&key, &*bytes).map(|()| (key, bytes.len() as u64))
            }
            Self::Features(features) => {
                let directory = tempfile::tempdir()?;
                let path = directory.path().join("partition.fgb");
                let source = FeatureSource::new(layer, layer, 0, |sink| {
                    features.iter().try_for_each(|feature| sink.push(feature.clone()))
                });
                let replace_existing = false;
                let ignore_progress = |_, _| ();
                Format::FlatGeobuf.write(
                    &FeatureTable::group_by_layer(vec![source]),
                    &path,
                    replace_existing,
                    &ignore_progress,
                )?;
                let key = format_key(HashingReader::new(File::open(&path)?).finish()?, "fgb");
                objects.put(&key, File::open(&path)?)?;
                Ok((key, path.metadata()?.len()))
            }
        }
    }

    /// Stores the contents as the partition `key` of `layer`, with the licence `terms`, and returns its
    /// description. For features, the caller must set [`Partition::coverage`] and [`Partition::kinds`].
    pub fn write_partition(
        &self,
        objects: &Objects,
        boundaries: &BoundaryIndex<'_>,
        [layer, key, terms]: [&str; 3],
        origin: PartitionOrigin,
    ) -> Result<Partition> {
        let (object, bytes) = self.write_object(objects, layer)?;
        let counts = diff::count_by_region(self, boundaries)?;
        let (bounds, empty_geometry_count, raster) = match self {
            Self::Cells(raster, _) => {
                (grid::compute_jgd_bounds(raster.mesh, raster.datum), 0, Some(raster.clone()))
            }
            Self::Features(features) => (
                features
                    .iter()
                    .map(Feature::bounds)
                    .fold(Bounds::EMPTY, Bounds::union)
                    .to_degrees(),
                features.iter().filter(|feature| feature.geometry.is_empty()).count() as u64,
                None,
            ),
        };
        Ok(Partition {
            key: key.into(),
            counts,
            unlocated_count: empty_geometry_count,
            coverage: raster.iter().map(|raster| Region::Mesh(raster.mesh)).collect(),
            required_files: None,
            kinds: BTreeSet::new(),
            bounds,
            object,
            bytes,
            terms: terms.into(),
            origin,
            raster,
        })
    }
}
