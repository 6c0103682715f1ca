//! Describes partitions: the immutable files that together contain one release of a layer.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tochi_geo::{CellSize, Datum, FirstMesh, Point, Region};

use crate::ids::FeedCursor;
use crate::provenance::Citation;
use crate::source::Source;

/// The [file IDs](Partition::file_id) that together have all of a layer's data for a region.
pub type FileList = BTreeSet<String>;

/// The centroid of each town, by its municipality and by the normalized form of its name.
pub type TownCentroids = BTreeMap<Region, BTreeMap<String, Point>>;

/// The part of a layer's edition that is replaced as a whole.
///
/// A partition may be merged from several files. What one file contributes to it is an input, which
/// is described by a `Partition` with an empty `object`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    /// The key, in the syntax of [`PartitionKey`](super::PartitionKey).
    pub key: String,
    /// The number of features, or of cells with data, in each region.
    pub counts: BTreeMap<Region, u64>,
    /// The number of features that have no position.
    #[serde(rename = "unplaced")]
    pub unlocated_count: u64,
    /// The regions for which the partition has data. `Manifest::is_complete` in `tochi_query` decides
    /// whether that data is complete.
    pub coverage: BTreeSet<Region>,
    /// The files that complete `coverage`, by the publisher's list or by `ingest --complete`. A merged
    /// partition has an empty list once none of its files is missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub required_files: Option<FileList>,
    /// The kinds of features in the partition.
    pub kinds: BTreeSet<String>,
    /// West, south, east and north, in JGD degrees.
    pub bounds: [f64; 4],
    /// The object store key of a FlatGeobuf file or, for a grid, of a gzipped PGM image. The key
    /// contains the object's SHA-256.
    pub object: String,
    /// The size of `object`.
    pub bytes: u64,
    /// The licence terms that apply to the partition's data.
    pub terms: String,
    pub origin: PartitionOrigin,
    /// The layout of the cells, if the layer is a grid.
    pub raster: Option<RasterLayout>,
}

/// What a partition was built from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PartitionOrigin {
    /// One file of a publisher.
    File {
        citation: Citation,
        /// The number of partitions that the file produced.
        partitions: usize,
        /// The hash of the recipe that read the file.
        recipe: String,
        /// Identifies the file across editions. A file replaces all partitions of older files in the
        /// same series.
        series: Option<String>,
        /// Whether the file is used only where no other dataset of the layer has data.
        is_fallback: bool,
        /// The version of the builder that read the file, which a later release keeps. Version 0.1.0 did not
        /// record it.
        #[serde(rename = "builder", default, skip_serializing_if = "Option::is_none")]
        builder_version: Option<u32>,
    },
    /// Several merged files.
    Files {
        /// The key of the object that has the [`MergeInputs`].
        #[serde(rename = "makings")]
        merge_inputs_key: String,
        /// The hash of the recipe that merged the files.
        recipe: String,
        /// For sales, the key of the object that summarizes them by district.
        digest: Option<String>,
    },
    /// The current versions (pages) of the registry's buildings.
    Pages {
        /// The feed cursor of the newest page.
        changed_at: FeedCursor,
        /// The sources of the values that the map shows. Version 0.1.0 did not record them.
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        sources: BTreeSet<Source>,
    },
}

/// Everything that a merged partition was built from.
#[derive(Serialize, Deserialize)]
pub struct MergeInputs {
    /// What each file contributes.
    #[serde(rename = "shares")]
    pub inputs: Vec<Partition>,
    /// The centroids that were used as the positions of rows without coordinates.
    #[serde(rename = "districts")]
    pub town_centroids: TownCentroids,
}

/// The layout of a grid partition, which covers one first-order mesh (a JIS X 0410 grid square).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RasterLayout {
    pub mesh: FirstMesh,
    pub size: CellSize,
    pub datum: Datum,
    /// A cell with the value `n` has the code `codes[n - 1]`. The value 0 means no data.
    pub codes: Vec<String>,
}

impl RasterLayout {
    /// Returns the header of the PGM image of a partition whose cells have this `size`.
    pub fn format_pgm_header(size: CellSize) -> String {
        format!("P5\n{0} {0}\n255\n", size.cells_per_side())
    }
}

impl Partition {
    /// Returns the number of features, or of cells with data.
    pub fn record_count(&self) -> u64 {
        self.counts.values().sum()
    }

    /// Returns the series of the partition's file, if it was built from one file that has a series.
    pub fn series(&self) -> Option<&str> {
        if let PartitionOrigin::File { series, .. } = &self.origin {
            series.as_deref()
        } else {
            None
        }
    }

    /// Returns the citation of the partition's file, if it was built from one file.
    pub fn citation(&self) -> Option<&Citation> {
        if let PartitionOrigin::File { citation, .. } = &self.origin {
            Some(citation)
        } else {
            None
        }
    }

    /// Returns whether `self` and `other` have the same content, regardless of where it was retrieved.
    pub fn has_same_content(&self, other: &Self) -> bool {
        self.object == other.object
            && self.raster == other.raster
            && self.identify_input() == other.identify_input()
    }

    /// Returns the payload hashes and the requested encoding of a merge input, which has no object that
    /// could identify its content.
    fn identify_input(&self) -> Option<(Vec<&str>, Option<&str>)> {
        let citation = self.citation().filter(|_| self.object.is_empty())?;
        Some((citation.list_hashes(), citation.encoding()))
    }

    /// Returns whether the partition is used only where no other dataset of the layer has data.
    pub fn is_fallback(&self) -> bool {
        matches!(self.origin, PartitionOrigin::File { is_fallback: true, .. })
    }

    /// Returns whether any of its features has a position, and so appears on the map.
    pub fn is_drawn(&self) -> bool {
        self.record_count() > self.unlocated_count
    }

    /// Returns the key of the object that has the [`MergeInputs`] of a merged partition.
    pub fn merge_inputs_key(&self) -> Option<&str> {
        if let PartitionOrigin::Files { merge_inputs_key, .. } = &self.origin {
            Some(merge_inputs_key)
        } else {
            None
        }
    }

    /// Returns the key of the object that summarizes a partition of sales.
    pub fn digest_key(&self) -> Option<&str> {
        if let PartitionOrigin::Files { digest, .. } = &self.origin {
            digest.as_deref()
        } else {
            None
        }
    }

    /// Returns the keys of the partition's objects, with that of its features or cells last.
    pub fn list_objects(&self) -> impl Iterator<Item = &str> {
        [self.merge_inputs_key(), self.digest_key(), Some(&self.object)].into_iter().flatten()
    }

    /// Returns the ID that the partition's file shares with that file's other editions: the series, or
    /// else the file name. Returns `None` for a merged partition.
    pub fn file_id(&self) -> Option<&str> {
        self.series().or_else(|| Some(self.citation()?.location()))
    }

    /// Returns whether the partition came from a ZIP whose name matches its recipe. The members of
    /// such a ZIP are admitted together, and the series contains the ZIP's name.
    pub fn is_from_named_zip(&self) -> bool {
        self.series().is_some_and(|series| series.contains(".zip"))
    }

    /// Returns whether it has features of `kind`. `None` stands for any kind.
    pub fn has_kind(&self, kind: Option<&str>) -> bool {
        kind.is_none_or(|kind| self.kinds.contains(kind))
    }
}
