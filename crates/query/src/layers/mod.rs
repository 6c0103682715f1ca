//! Queries of map layers, such as flood zones. A release is an immutable version of one edition of a
//! layer, and its features are stored in files that are called partitions.
//!
//! The types of [`tochi_model::layer`] that a manifest contains are re-exported here.

pub mod boundaries;
mod cells;
mod completeness;
pub mod extract;
mod manifest;
mod partition;
pub mod reader;
mod releases;
pub mod sales;
mod source_file;

pub use tochi_model::layer::{
    AREA_CODE, BOUNDARIES, BUILDINGS, CLASS, ClassThresholds, Drawing, FieldLabel, FileList, KIND,
    KindLabel, LayerMetadata, LegendEntry, MESH_CODE, MergeInputs, PAYLOAD, Partition,
    PartitionOrigin, RasterLayout, TownCentroids,
};

pub use self::manifest::{Coverage, LayerSpec, Manifest, describe_archive};
pub use self::partition::{PartitionExt, get_area_code};
pub use self::releases::{
    find_live_manifest, find_live_release, is_servable, list_live_manifests, list_live_releases,
    load_manifest, may_have_hidden_values,
};
pub use self::source_file::SourceFile;
