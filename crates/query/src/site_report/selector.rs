//! Selects the features of a layer that one finding is about.

use tochi_formats::{Feature, Value};
use tochi_model::layer::{
    KIND, KindLabel, MatchMode, NearestSearch, Placement, ReportSection, Subset,
};

use super::live_layers::ReportLayer;
use crate::layers::reader::PartitionRef;

/// All features of a layer, or those of one kind, or those of one subset.
#[derive(Clone, Copy)]
pub(super) struct Selector<'a> {
    pub layer: &'a ReportLayer,
    pub kind: Option<&'a KindLabel>,
    pub subset: Option<&'a Subset>,
}

impl<'a> Selector<'a> {
    /// Selects all features of `layer`.
    pub(super) fn new(layer: &'a ReportLayer) -> Self {
        Self { layer, kind: None, subset: None }
    }

    pub(super) fn mode(self) -> MatchMode {
        let mode = self.layer.placement().and_then(|placement| placement.select);
        mode.unwrap_or_else(|| self.layer.section.get_default_mode())
    }

    /// Returns [`checks_radius`] for the layer.
    pub(super) fn checks_radius(self) -> bool {
        self.layer.placement().is_some_and(checks_radius)
    }

    /// Returns the parameters of the search for the layer's nearest features.
    pub(super) fn get_nearest_search(self) -> &'static NearestSearch {
        static DEFAULT: NearestSearch = NearestSearch::DEFAULT;
        self.layer.placement().map_or(&DEFAULT, |placement| &placement.nearest)
    }

    pub(super) fn kind_name(self) -> Option<&'a str> {
        self.kind.map(|label| label.kind.as_str())
    }

    /// Returns the name of the kind or the subset, and its labels in English and in Japanese.
    pub(super) fn get_labels(self) -> Option<(&'a str, [&'a str; 2])> {
        match self.subset {
            Some(Subset { name, label: [label, label_ja], .. }) => {
                Some((name.as_str(), [label.as_str(), label_ja.as_str()]))
            }
            None => self.kind.map(|kind| (&*kind.kind, [&*kind.label, &*kind.label_ja])),
        }
    }

    pub(super) fn includes_partition(self, partition_ref: PartitionRef<'_>) -> bool {
        partition_ref.partition().has_kind(self.kind_name())
    }

    pub(super) fn includes_feature(self, feature: &Feature) -> bool {
        self.kind_name().is_none_or(|kind| feature.get_text(KIND) == Some(kind))
            && self.subset.is_none_or(|subset| is_in_subset(feature, subset))
    }
}

/// Returns whether a report states that no other feature is within some distance, which needs complete
/// data for that whole circle. Land prices and borings are only said to be the nearest that are loaded.
pub(super) fn checks_radius(placement: &Placement) -> bool {
    placement.select.unwrap_or_else(|| placement.section.get_default_mode()) == MatchMode::Nearest
        && !matches!(placement.section, ReportSection::LandPrices | ReportSection::Borings)
}

fn is_in_subset(feature: &Feature, subset: &Subset) -> bool {
    let is_listed = |item: &str| subset.values.iter().any(|value| value == item.trim());
    match feature.get(&subset.property) {
        None | Some(Value::Null) => false,
        Some(Value::Text(text)) => text.split(',').any(is_listed),
        Some(value) => is_listed(&value.to_string()),
    }
}
