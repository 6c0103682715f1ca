//! The `[built_in]` table of a recipe, which places a built-in layer in site reports and in
//! `tochi match`.
//!
//! A template is a text in which `{property}` stands for a feature's property, and `{label}` for the
//! label of its class. A property can have the format `thousands`, `percent` (of a fraction), `.N`
//! (decimals) or `+.N` (with a sign), as in `{passengers:thousands}`. A template is not used for a
//! feature that lacks one of its properties.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::metadata::ClassThresholds;
use crate::field::Field;

/// A text in English and in Japanese.
pub type Bilingual = [String; 2];

/// The `[built_in]` table of a recipe.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent key of the table")]
pub struct Placement {
    /// The sort key wherever commands list the built-in layers.
    pub list_order: u32,
    pub section: ReportSection,
    /// The sort key among the layers of the same section.
    #[serde(default)]
    pub section_order: u32,
    /// The name of the group that selects the layer in `gather --source`, such as `hazards`.
    pub group: Option<String>,
    /// Whether the publisher has one download for each region, so that a file's name shows whether
    /// it covers its region completely.
    #[serde(default)]
    pub has_one_download_per_region: bool,
    /// Whether `gather` skips the files whose terms are restricted, unless `--source` names the layer
    /// itself. Otherwise they are held.
    #[serde(default)]
    pub skips_restricted_files: bool,

    /// Which features a report lists. The default depends on the section.
    pub select: Option<MatchMode>,
    /// A property whose greatest value is listed first, before the order of `select` applies.
    pub sort_by: Option<String>,
    #[serde(default)]
    pub nearest: NearestSearch,
    /// If there are subsets, a report has one finding for each, and not one for each kind.
    #[serde(default)]
    pub subsets: Vec<Subset>,
    /// Whether the absence of a feature always means that there is no data.
    #[serde(default)]
    pub is_never_outside: bool,
    /// The hazard that counts as assessed wherever a feature can fill the first `headline`.
    pub assesses: Option<OptionalHazard>,
    /// The building's own values that a report lists beside the layer's features.
    #[serde(default)]
    pub building_values: Vec<BuildingValue>,

    /// The templates for a feature's main value. The first one that can be filled is used.
    #[serde(default)]
    pub headline: Vec<Bilingual>,
    /// The templates for a feature's details. Each one that can be filled is used.
    #[serde(default)]
    pub details: Vec<Bilingual>,
    /// The wording of the status `outside`, in place of the section's. With `is_never_outside`, it is
    /// used where the layer has data for the area, but no feature.
    pub outside: Option<Bilingual>,
    /// The Japanese label of each value, by property name and then by value. In English, a report
    /// shows the value itself, with spaces for underscores. Without templates, these properties come
    /// first among the details of a hazard or a land use.
    #[serde(default)]
    pub value_labels_ja: BTreeMap<String, BTreeMap<String, String>>,

    /// The columns that `tochi match` adds for the layer.
    #[serde(default)]
    pub match_columns: Vec<MatchColumn>,
    /// Further columns of `tochi match`, each with one plain value for filters and formulas.
    #[serde(default)]
    pub summary_columns: Vec<SummaryColumn>,
    /// Whether every output of `tochi match` has the layer's columns. Otherwise it has them only if
    /// the layer is loaded, or one of the buildings has one of its `building_values`.
    #[serde(default)]
    pub has_match_columns_when_unloaded: bool,
}

/// The section of a site report that shows a layer.
///
/// `Parcels`, `Population`, `Borings` and `Sales` are single objects in the report's JSON, so each
/// has exactly one layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReportSection {
    Hazards,
    Zoning,
    Parcels,
    Neighbourhood,
    LandUse,
    Population,
    FuturePopulation,
    LandPrices,
    Borings,
    Sales,
    /// The section of all other layers, which appear only while they are loaded.
    Others,
    /// The layer does not appear in a report.
    Hidden,
}

impl ReportSection {
    /// Returns how features are selected for a layer whose placement has no `select`.
    pub fn get_default_mode(self) -> MatchMode {
        match self {
            Self::Hazards => MatchMode::Worst,
            Self::Zoning | Self::Parcels => MatchMode::Footprint,
            Self::LandUse | Self::Population | Self::FuturePopulation => MatchMode::Point,
            Self::Neighbourhood | Self::LandPrices | Self::Borings => MatchMode::Nearest,
            Self::Sales | Self::Others | Self::Hidden => MatchMode::Any,
        }
    }
}

/// Selects which features apply to a location, and their order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MatchMode {
    /// The features that overlap or touch the footprint. The most severe class, which is the last of the
    /// legend, comes first.
    Worst,
    /// The polygons that overlap the footprint. The largest overlap comes first.
    Footprint,
    /// The polygons and cells that contain the point, regardless of the footprint.
    Point,
    /// The nearest points and lines.
    Nearest,
    /// Like `Footprint`, or like `Nearest` if that finds nothing.
    Any,
}

/// The parameters of a search for the nearest features.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NearestSearch {
    /// The maximum number of entries. A group of features is one entry.
    pub count: usize,
    pub radius_m: f64,
    /// Nearby features that have equal values for all of these properties form a group, such as the
    /// lines of one station.
    pub group_by: Vec<String>,
    /// The numeric properties that are added up in a group.
    pub sum: Vec<String>,
    /// The templates for each feature of a group. The first one that can be filled is used.
    pub member_details: Vec<Bilingual>,
}

impl NearestSearch {
    /// The search for a layer whose recipe does not define one.
    pub const DEFAULT: Self = Self {
        count: 3,
        radius_m: 5000.0,
        group_by: Vec::new(),
        sum: Vec::new(),
        member_details: Vec::new(),
    };
}

impl Default for NearestSearch {
    fn default() -> Self {
        Self::DEFAULT
    }
}

/// The features whose `property`, which may be a comma-separated list, has one of `values`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subset {
    /// The `kind` of the subset's finding.
    pub name: String,
    pub label: Bilingual,
    pub property: String,
    pub values: Vec<String>,
}

/// A hazard that a report lists as not assessed, unless a layer or the building has a value for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OptionalHazard {
    EarthquakeShaking,
    ActiveFaults,
    VolcanicEruption,
    SpreadOfFire,
    ReservoirFailure,
}

impl OptionalHazard {
    /// All hazards, in the order in which a report lists them.
    pub const ALL: [Self; 5] = [
        Self::EarthquakeShaking,
        Self::ActiveFaults,
        Self::VolcanicEruption,
        Self::SpreadOfFire,
        Self::ReservoirFailure,
    ];

    /// Returns the name in English and in Japanese.
    pub fn labels(self) -> [&'static str; 2] {
        match self {
            Self::EarthquakeShaking => ["earthquake shaking", "地震の揺れ"],
            Self::ActiveFaults => ["active faults", "活断層"],
            Self::VolcanicEruption => ["volcanic eruption", "火山噴火"],
            Self::SpreadOfFire => ["spread of fire", "延焼"],
            Self::ReservoirFailure => ["failure of reservoirs", "ため池の決壊"],
        }
    }
}

/// A field of a building that answers the same question as one kind of a layer's features.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BuildingValue {
    pub field: Field,
    /// The kind of feature, if the layer has kinds.
    pub kind: Option<String>,
    /// For a field of inundations, which of their numbers is shown.
    #[serde(default)]
    pub measure: InundationMeasure,
    /// For a field of inundations, the legend's class for each range of `measure`.
    #[serde(default)]
    pub classes: ClassThresholds,
    /// For a field of inundations, the property that has an entry's name. The default is `name`.
    pub name_property: Option<String>,
    /// For a coded field, further fields that become properties of the same name. Numbers are limits:
    /// the feature with the lower one is the stricter, and an earlier field decides first.
    #[serde(default)]
    pub with_fields: Vec<Field>,
}

/// One of the numbers that a building's inundations have.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InundationMeasure {
    /// The depth in the largest scenario.
    #[default]
    Depth,
    /// The depth at the planned rainfall.
    PlannedDepth,
    /// The duration in the largest scenario.
    Duration,
}

/// A column of `tochi match`. One column for each of `numbers`, and one for the source, follow it.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MatchColumn {
    pub heading: String,
    /// The kind of feature or the subset that the column shows, or `None` for any.
    pub kind: Option<String>,
    #[serde(default)]
    pub numbers: Vec<NumberColumn>,
    /// Whether the cell has every feature, and not only the first.
    #[serde(default)]
    pub lists_all: bool,
}

/// A numeric column that follows a [`MatchColumn`].
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NumberColumn {
    /// The name of a numeric property, or `distance_m` for the distance to the feature.
    pub property: String,
    /// The text after the heading of the [`MatchColumn`] and an underscore. The default is `property`.
    pub heading_suffix: Option<String>,
}

/// A column of `tochi match` that summarizes one finding. A [`MatchColumn`] cites its source.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SummaryColumn {
    pub heading: String,
    /// The kind of feature or the subset that the column shows, or `None` for any.
    pub kind: Option<String>,
    pub value: Summary,
}

/// The value of a [`SummaryColumn`].
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Summary {
    /// The status of the finding.
    Status,
    /// A property of the first feature.
    First(String),
    /// The greatest value of a property among the features, or 0 outside every zone.
    LowerBound(String),
    /// The greatest value of a property among the features, or 0 outside every zone. It is null if
    /// one of the features lacks the property.
    UpperBound(String),
}
