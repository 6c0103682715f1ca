//! The site report, which says what the registry and all layers know about one location.
//!
//! The recipe (TOML configuration) of a built-in layer names its section of the report, and says how
//! its features are selected and worded. Every other layer appears under `others`.

mod absence;
mod building_values;
mod coverage_gaps;
mod finder;
mod live_layers;
mod nearest;
mod overlap;
mod reporter;
mod sales;
mod selector;
mod text;
mod types;

pub(crate) use self::live_layers::ReportLayer;
pub use self::reporter::Reporter;
pub use self::text::{Section, Stratum};
pub(crate) use self::text::{describe_not_assessed, describe_source_limits};
pub use self::types::{
    DistrictSales, FeatureMatch, Finding, FindingStatus, SalesYear, SiteReport, UnloadedLayers,
};
pub use crate::geocode::{BuildingSummary, Subject};
pub use crate::layers::SourceFile;
