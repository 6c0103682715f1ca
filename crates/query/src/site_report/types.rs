//! The structure of a site report, which serializes to its JSON.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use strum::IntoStaticStr;
use tochi_formats::Feature;
use tochi_model::layer::{
    AREA_CODE, BuiltInLayer, CLASS, KIND, KindLabel, LegendEntry, OptionalHazard, PAYLOAD,
    Placement, ReportSection,
};
use tochi_model::{Edition, Source};
use utoipa::ToSchema;

use crate::geocode::BuildingSummary;
use crate::geocode::gazetteer::AddressMatch;
use crate::layers::SourceFile;

/// What the registry and the layers say about one location.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Report)]
pub struct SiteReport {
    pub lat: f64,
    pub lon: f64,
    pub synthetic: bool,
    /// The building at the location. With one, hazards, zoning and parcels cover its whole footprint.
    pub building: Option<BuildingSummary>,
    /// The nearest building within 30 m, if there is none at the location.
    pub nearest_building: Option<BuildingSummary>,
    /// The requested address, as the Address Base Registry spells it.
    pub address: Option<AddressMatch>,
    /// Why this may not be the requested location.
    pub match_note: Option<String>,
    pub match_note_ja: Option<String>,
    pub municipality_code: Option<String>,
    pub parcels: Finding,
    pub hazards: Vec<Finding>,
    /// The hazards for which neither a layer nor the building has a value here.
    #[schema(value_type = Vec<String>)]
    #[serde(serialize_with = "serialize_hazard_names")]
    pub not_assessed: Vec<OptionalHazard>,
    /// The layers that are not loaded, if there are any.
    pub not_loaded: Option<UnloadedLayers>,
    pub zoning: Vec<Finding>,
    /// The nearest stations, schools and evacuation sites, and the school districts.
    pub neighbourhood: Vec<Finding>,
    /// One finding for each edition, the oldest first.
    pub land_use: Vec<Finding>,
    pub population: Finding,
    pub future_population: Vec<Finding>,
    pub land_prices: Vec<Finding>,
    pub borings: Finding,
    pub transactions: DistrictSales,
    /// The other loaded layers, including users' own.
    pub others: Vec<Finding>,
}

/// The built-in layers that have no live release.
#[derive(Debug, Serialize, ToSchema)]
pub struct UnloadedLayers {
    #[schema(value_type = Vec<String>)]
    #[serde(serialize_with = "serialize_layer_names")]
    pub layers: Vec<&'static BuiltInLayer>,
    /// The command that loads them for this location.
    pub command: String,
}

/// Whether a layer has a feature at the location, and if not, what that means.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schema(as = Status)]
pub enum FindingStatus {
    Found,
    /// The data is known to be complete for this location, and has no feature here.
    Outside,
    /// The loaded data does not include this location.
    NotCovered,
    /// The loaded data has nothing here, but files may be missing, or the municipality is not known.
    CoverageUnknown,
    /// The layer has no live release.
    NotLoaded,
}

/// What one layer, or one kind of its features, says about the location, together with the building's
/// own values for the same question.
#[derive(Debug, Serialize, ToSchema)]
pub struct Finding {
    #[schema(value_type = String)]
    pub layer: Cow<'static, str>,
    /// It is `None` for a user's layer of any name.
    #[serde(skip)]
    pub(crate) built_in: Option<&'static BuiltInLayer>,
    pub kind: Option<String>,
    #[schema(value_type = String)]
    pub title: Cow<'static, str>,
    #[schema(value_type = String)]
    pub title_ja: Cow<'static, str>,
    /// The English and Japanese labels of the kind, which are the suffixes of the titles.
    #[serde(skip)]
    pub(crate) kind_labels: [String; 2],
    pub status: FindingStatus,
    /// The status of the layer alone, without the building's own values.
    pub layer_status: FindingStatus,
    /// The layer's edition, or else that of the building's own values.
    pub edition: Option<Edition>,
    /// The matching features. The most severe hazard, the largest overlap or the nearest comes first.
    pub features: Vec<FeatureMatch>,
    /// The files of the features, or those that show that there is none.
    #[schema(value_type = Vec<SourceFile>)]
    pub sources: Vec<Arc<SourceFile>>,
    pub credit: Option<String>,
    pub terms: Option<String>,
    pub caveat: Option<String>,
    pub caveat_ja: Option<String>,
    /// Each credit with its terms, if `credit` and `terms` combine those of several sources.
    #[serde(skip)]
    pub(crate) separate_attributions: Vec<String>,
}

/// One feature, or several with the same values.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Match)]
pub struct FeatureMatch {
    pub class: Option<String>,
    pub label: Option<String>,
    pub label_ja: Option<String>,
    pub colour: Option<String>,
    /// The fraction of the footprint that the feature covers.
    pub share: Option<f64>,
    pub distance_m: Option<f64>,
    /// Whether the loaded data may be incomplete within `distance_m`. It is absent unless it is true.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_lack_nearer: bool,
    #[schema(value_type = Object)]
    #[serde(serialize_with = "serialize_user_properties")]
    pub values: Feature,
    /// The SHA-256 of each of its files.
    pub payloads: Vec<String>,
    /// The values of each feature that this one combines, such as the lines of a station.
    #[schema(value_type = Vec<Object>)]
    #[serde(default, skip_serializing_if = "Vec::is_empty", serialize_with = "serialize_members")]
    pub members: Vec<Feature>,
    /// The registry's source, if this is the building's own value and not a feature of the layer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// The key of the record that has the building's own value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<String>,
    /// The edition of that record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edition: Option<Edition>,
}

/// The sales in the district of the location.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Sales)]
pub struct DistrictSales {
    #[serde(flatten)]
    pub finding: Finding,
    /// The name of the town, which includes all of its chome.
    pub district: Option<String>,
    /// The statistics, sorted by kind and then by year.
    pub years: Vec<SalesYear>,
}

/// The sales of one kind in one district and year.
#[derive(Debug, Serialize, ToSchema)]
pub struct SalesYear {
    pub kind: String,
    pub label: String,
    pub label_ja: String,
    pub year: u16,
    /// The number of sales.
    pub sales: u64,
    pub median_price_yen: Option<i64>,
    pub median_price_yen_m2: Option<i64>,
}

impl FindingStatus {
    /// Returns the name that JSON uses.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Finding {
    /// Returns the finding for a layer that has no live release, or for one of its kinds.
    pub(super) fn create_unloaded(
        built_in: Option<&'static BuiltInLayer>,
        kind: Option<&KindLabel>,
    ) -> Self {
        let [title, title_ja] = built_in.map_or_default(|layer| layer.titles).map(Cow::Borrowed);
        let mut finding = Self {
            layer: built_in.map_or_default(|layer| layer.name).into(),
            built_in,
            kind: None,
            title,
            title_ja,
            kind_labels: Default::default(),
            status: FindingStatus::NotLoaded,
            layer_status: FindingStatus::NotLoaded,
            edition: None,
            features: Vec::new(),
            sources: Vec::new(),
            credit: None,
            terms: None,
            caveat: None,
            caveat_ja: None,
            separate_attributions: Vec::new(),
        };
        if let Some(KindLabel { kind, label, label_ja }) = kind {
            finding.set_kind(kind, [label, label_ja]);
        }
        finding
    }

    /// Sets the kind, and appends its `labels` to the titles.
    pub(super) fn set_kind(&mut self, kind: &str, labels: [&str; 2]) {
        self.kind = Some(kind.into());
        for (title, label) in [&mut self.title, &mut self.title_ja].into_iter().zip(labels) {
            title.to_mut().extend([" · ", label]);
        }
        self.kind_labels = labels.map(String::from);
    }

    pub(crate) fn placement(&self) -> Option<&'static Placement> {
        self.built_in.map(|layer| &layer.placement)
    }

    pub(crate) fn section(&self) -> ReportSection {
        self.placement().map_or(ReportSection::Others, |placement| placement.section)
    }

    /// Returns whether the finding is about the built-in `layer`.
    pub(crate) fn is_of_layer(&self, layer: &BuiltInLayer) -> bool {
        self.built_in.is_some_and(|built_in| std::ptr::eq(built_in, layer))
    }

    /// Returns whether the layer has data for the area, but no feature here, and may be missing files.
    pub(crate) fn is_partial(&self) -> bool {
        let building_payloads = || self.list_building_values().flat_map(|value| &value.payloads);
        let is_layer_file =
            |file: &Arc<SourceFile>| building_payloads().all(|payload| *payload != file.payload);
        self.layer_status == FindingStatus::CoverageUnknown
            && self.sources.iter().any(is_layer_file)
    }

    /// Returns whether the layer has data for the area, and no feature here,
    /// although that data is never complete enough to show that there is none.
    pub(crate) fn is_absent_from_incomplete_data(&self) -> bool {
        self.layer_status == FindingStatus::NotCovered
            && !self.sources.is_empty()
            && self.placement().is_some_and(|placement| placement.is_never_outside)
    }

    /// Returns the building's own values among the features.
    pub(crate) fn list_building_values(&self) -> impl Iterator<Item = &FeatureMatch> {
        self.features.iter().filter(|feature| feature.source.is_some())
    }
}

impl FeatureMatch {
    /// Creates a match that has only `values`, and the labels and the colour of their class in `legend`.
    pub(super) fn new(values: Feature, legend: &[LegendEntry]) -> Self {
        let class = values.get_text(CLASS);
        let entry = legend.iter().find(|entry| Some(&*entry.class) == class);
        Self {
            class: class.map(Into::into),
            label: entry.map(|entry| entry.label.clone()),
            label_ja: entry.map(|entry| entry.label_ja.clone()),
            colour: entry.map(|entry| entry.colour.clone()),
            share: None,
            distance_m: None,
            may_lack_nearer: false,
            values,
            payloads: Vec::new(),
            members: Vec::new(),
            source: None,
            record: None,
            edition: None,
        }
    }
}

/// Returns whether the property `name` comes from the publisher, and is not one that tochi adds.
pub(super) fn is_user_property(name: &str) -> bool {
    ![CLASS, KIND, PAYLOAD, AREA_CODE].contains(&name)
}

fn serialize_user_properties<S: Serializer>(
    feature: &Feature,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let properties = feature.properties.iter().filter(|(name, _)| is_user_property(name));
    serializer.collect_map(properties.map(|(name, value)| (name, value)))
}

fn serialize_members<S: Serializer>(members: &[Feature], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Member<'a>(#[serde(serialize_with = "serialize_user_properties")] &'a Feature);
    serializer.collect_seq(members.iter().map(Member))
}

fn serialize_hazard_names<S: Serializer>(
    hazards: &[OptionalHazard],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(hazards.iter().map(|hazard| hazard.labels()[0]))
}

fn serialize_layer_names<S: Serializer>(
    layers: &[&BuiltInLayer],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(layers.iter().map(|layer| layer.name))
}
