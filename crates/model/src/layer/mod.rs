//! The types that describe map layers, and the names that all layers share.
//!
//! A layer is a dataset of map features, such as flood zones. Its recipe is the TOML configuration that
//! imports it. A release is an immutable version of one edition of a layer, and consists of
//! [`Partition`]s.

mod built_in;
mod groups;
mod metadata;
mod overriding;
mod partition;
mod partition_key;
mod placement;

pub use self::built_in::{BUILDING_ONLY_HAZARDS, BUILT_IN_LAYERS, BuiltInLayer};
pub use self::groups::{LayerGroup, format_gather_command};
pub use self::metadata::{
    ClassThresholds, Drawing, FieldLabel, KindLabel, LayerMetadata, LegendEntry,
};
pub use self::partition::{
    FileList, MergeInputs, Partition, PartitionOrigin, RasterLayout, TownCentroids,
};
pub use self::partition_key::{PartitionKey, RegionLevel};
pub use self::placement::{
    Bilingual, BuildingValue, InundationMeasure, MatchColumn, MatchMode, NearestSearch,
    NumberColumn, OptionalHazard, Placement, ReportSection, Subset, Summary, SummaryColumn,
};
use crate::time::Edition;

/// The name of the layer that is built from the registry's current buildings.
pub const BUILDINGS: &str = "buildings";
/// The name of the layer of municipal boundaries, which locates features that have no area code.
pub const BOUNDARIES: &str = "boundaries";

/// The property with a feature's legend class.
pub const CLASS: &str = "class";
/// The property with a feature's kind, if its layer has several kinds.
pub const KIND: &str = "kind";
/// The property with the code of a feature's municipality or prefecture. Tiles omit it.
pub const AREA_CODE: &str = "area_code";
/// The property with the SHA-256 of a feature's file, in a merged partition. Tiles omit it.
pub const PAYLOAD: &str = "payload";
/// The property with the code of a census grid cell (a JIS X 0410 mesh).
pub const MESH_CODE: &str = "mesh_code";

/// Returns the name of an edition of a layer, such as `landuse@2021`, or `buildings` if it is undated.
pub fn format_edition_name(layer: &str, edition: &Edition) -> String {
    if edition.is_dated() { format!("{layer}@{edition}") } else { layer.into() }
}
