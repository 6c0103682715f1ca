//! Adds a building's own hazards and zoning, such as PLATEAU's flood depths, to the layers' findings.
//!
//! Each value becomes a feature with the layer's classes and properties, so that a reader of a finding
//! needs no second code path. A value that the building lacks adds nothing: its source models only some
//! rivers and zones, so the finding keeps the layer's status.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::{Context, Result};
use tochi_formats::{Feature, Value as Property};
use tochi_model::layer::{
    BuildingValue, BuiltInLayer, CLASS, InundationMeasure, LegendEntry, ReportSection,
};
use tochi_model::{
    Claim, ClaimStatus, Field, Inundation, LandslideClass, LandslidePhenomenon, Lang, Rainfall,
    Source, Value,
};

use super::overlap::{DEPTH_RANGE, DURATION_RANGE, rank_severity};
use super::text::describe_source_limits;
use super::types::{FeatureMatch, Finding, FindingStatus};
use crate::buildings::pages::{Page, format_damaged_page_error};
use crate::layers::SourceFile;
use crate::site;

/// The values of one building, which must have been filtered to one time.
pub(super) struct BuildingValues<'a> {
    page: &'a Page,
    /// The file of each record that has been cited so far, by the record's index.
    files: RefCell<Vec<(usize, Arc<SourceFile>)>>,
}

impl<'a> BuildingValues<'a> {
    pub(super) fn new(page: &'a Page) -> Self {
        Self { page, files: RefCell::default() }
    }

    /// Adds the building's values to `findings`, which are all findings of `layer`.
    pub(super) fn add_to_findings(
        &self,
        layer: &'static BuiltInLayer,
        findings: &mut Vec<Finding>,
    ) -> Result<()> {
        for binding in &layer.placement.building_values {
            let features = self.list_features(binding);
            if features.is_empty() {
                continue;
            }
            let metadata = layer.load_metadata()?;
            let is_bound = |finding: &Finding| finding.kind == binding.kind;
            // A layer that is not loaded has had one finding for all of its kinds so far.
            if !findings.iter().any(is_bound) {
                findings.retain(|finding| finding.kind.is_some());
                for kind in &metadata.kinds {
                    if findings.iter().all(|finding| finding.kind.as_ref() != Some(&kind.kind)) {
                        findings.push(Finding::create_unloaded(Some(layer), Some(kind)));
                    }
                }
            }
            let finding = findings.iter_mut().find(|finding| is_bound(finding));
            let finding = finding.with_context(|| {
                format!("the layer {} has no kind {:?}", layer.name, binding.kind)
            })?;
            for (claim, values) in features {
                let feature = self.cite_feature(finding, claim, values, &metadata.legend)?;
                let rank = rank_feature(&feature, binding, &metadata.legend);
                let is_milder =
                    |other: &FeatureMatch| rank > rank_feature(other, binding, &metadata.legend);
                // A layer's zoning is sorted by overlap, so its strictest zone need not be its first.
                let index = if layer.placement.section == ReportSection::Zoning {
                    finding.features.iter().all(is_milder).then_some(0)
                } else {
                    finding.features.iter().position(is_milder)
                };
                finding.features.insert(index.unwrap_or(finding.features.len()), feature);
            }
            finding.status = FindingStatus::Found;
        }
        self.withhold_contradicted_absence(layer, findings);
        Ok(())
    }

    /// Keeps a scenario from saying `outside` of a building with a depth that may apply to it. Any depth
    /// applies to the largest scenario, and one without a stated rainfall may be the planned one's.
    fn withhold_contradicted_absence(&self, layer: &BuiltInLayer, findings: &mut [Finding]) {
        for binding in &layer.placement.building_values {
            let may_apply = |entry: &Inundation| match binding.measure {
                InundationMeasure::Depth => true,
                InundationMeasure::PlannedDepth => entry.rainfall.is_none(),
                InundationMeasure::Duration => false,
            };
            let value = self.page.building.get_value(binding.field);
            if let Some(inundations) = value.and_then(Value::as_inundations)
                && inundations.entries().iter().any(may_apply)
                && let Some(finding) = findings.iter_mut().find(|other| other.kind == binding.kind)
                && finding.status == FindingStatus::Outside
            {
                finding.status = FindingStatus::CoverageUnknown;
            }
        }
    }

    /// Converts the values that `binding` selects into features, each with the claim that it is from.
    fn list_features(&self, binding: &BuildingValue) -> Vec<(&'a Claim, Feature)> {
        let claims = self.page.building.claims.iter();
        let mut features = Vec::new();
        for claim in claims.filter(|claim| claim.field == binding.field) {
            // A conflicting value may be the worse one, but an agreeing one adds nothing.
            if claim.status == ClaimStatus::Agrees {
                continue;
            }
            if let Some(inundations) = claim.value.as_inundations() {
                let entries = inundations.entries().iter();
                let converted = entries.filter_map(|entry| convert_inundation(entry, binding));
                features.extend(converted.map(|feature| (claim, feature)));
            } else if let Some(zones) = claim.value.as_landslide_zones() {
                features.extend(zones.iter().map(|zone| {
                    let class = zone.class.map(LandslideClass::name);
                    let phenomenon = zone.phenomenon.map(LandslidePhenomenon::name);
                    let properties = [(CLASS, class.into()), ("phenomenon", phenomenon.into())];
                    (claim, create_feature(properties))
                }));
            } else {
                features.push((claim, self.convert_zone(claim, binding)));
            }
        }
        // A building can have the limits of a zone without its class.
        if features.is_empty() {
            let mut fields = binding.with_fields.iter();
            let claim = fields.find_map(|&field| self.page.building.get_chosen_claim(field));
            features.extend(claim.map(|claim| (claim, self.convert_zone(claim, binding))));
        }
        features
    }

    /// Returns the zone that the record of `claim` states, with the values of `binding.with_fields`.
    fn convert_zone(&self, claim: &Claim, binding: &BuildingValue) -> Feature {
        let get_property = |field| -> Property {
            let mut claims = self.page.building.claims.iter();
            let claim = claims
                .find(|other| other.field == field && other.record_index == claim.record_index);
            match claim.map(|claim| &claim.value) {
                Some(Value::Coded(coded)) => coded.name.as_deref().into(),
                Some(Value::Text(text)) => text.as_str().into(),
                value => value.and_then(Value::as_number).into(),
            }
        };
        let properties =
            binding.with_fields.iter().map(|&field| (field.name(), get_property(field)));
        create_feature(properties.chain([(CLASS, get_property(binding.field))]))
    }

    /// Returns `values` as a match with the provenance of `claim`, and adds its file to `finding`.
    fn cite_feature(
        &self,
        finding: &mut Finding,
        claim: &Claim,
        values: Feature,
        legend: &[LegendEntry],
    ) -> Result<FeatureMatch> {
        let (record, source, file) = self
            .find_origin(claim.record_index)
            .with_context(|| format_damaged_page_error(self.page.id))?;
        if finding.list_building_values().all(|value| value.source != Some(source)) {
            add_credit(finding, source, self.page.synthetic);
        }
        if finding.layer_status == FindingStatus::NotLoaded && finding.edition.is_none() {
            finding.edition.clone_from(&file.edition);
        }
        let mut feature = FeatureMatch {
            payloads: vec![file.payload.clone()],
            source: Some(source),
            record: Some(record.into()),
            edition: file.edition.clone(),
            ..FeatureMatch::new(values, legend)
        };
        // The field can have a class that the layer's legend lacks.
        let mut classes = claim.field.classes().iter();
        if feature.label.is_none()
            && let Some(class) = classes.find(|class| Some(class.name) == feature.class.as_deref())
        {
            let mut label = class.name.replace('_', " ");
            if let Some(initial) = label.get_mut(..1) {
                initial.make_ascii_uppercase();
            }
            feature.label = Some(label);
            feature.label_ja = Some(class.japanese.into());
        }
        if !finding.sources.contains(&file) {
            finding.sources.push(file);
        }
        Ok(feature)
    }

    /// Returns the key, the source and the file of the record at `index`.
    fn find_origin(&self, index: usize) -> Option<(&'a str, Source, Arc<SourceFile>)> {
        let record = self.page.building.records.get(index)?;
        let mut files = self.files.borrow_mut();
        let file = if let Some((_, file)) = files.iter().find(|(other, _)| *other == index) {
            Arc::clone(file)
        } else {
            let retrieval_id = self.page.citation_refs.get(index)?.retrieval_id;
            let file = Arc::new(SourceFile::from(self.page.citations.get(&retrieval_id)?));
            files.push((index, Arc::clone(&file)));
            file
        };
        Some((&record.key, record.source()?, file))
    }
}

/// Creates a feature from those of `properties` that are not null.
fn create_feature<'n>(properties: impl IntoIterator<Item = (&'n str, Property)>) -> Feature {
    let properties = properties.into_iter().filter(|(_, value)| *value != Property::Null);
    let properties = properties.map(|(name, value)| (name.into(), value)).collect();
    Feature { properties, ..Feature::default() }
}

/// Converts `entry` into a feature, unless it does not have the measure of `binding`.
fn convert_inundation(entry: &Inundation, binding: &BuildingValue) -> Option<Feature> {
    let (rainfall, [lower_name, upper_name], [lower, upper]) = match binding.measure {
        InundationMeasure::Depth => {
            (Rainfall::Largest, DEPTH_RANGE, [entry.depth_min_m, entry.depth_max_m])
        }
        InundationMeasure::PlannedDepth => {
            (Rainfall::Planned, DEPTH_RANGE, [entry.depth_min_m, entry.depth_max_m])
        }
        InundationMeasure::Duration => {
            (Rainfall::Largest, DURATION_RANGE, [Some(entry.duration_h?); 2])
        }
    };
    if !entry.is_for(rainfall) {
        return None;
    }
    // The largest rainfall floods at least as deeply and as long as an unstated one.
    let lacks_rainfall = binding.field == Field::Flood && entry.rainfall.is_none();
    let is_depth = binding.measure != InundationMeasure::Duration;
    Some(create_feature([
        (CLASS, lower.and_then(|lower| binding.classes.classify(lower)).into()),
        (lower_name, lower.into()),
        (upper_name, upper.filter(|_| !lacks_rainfall).into()),
        ("rainfall", lacks_rainfall.then_some("not_stated").into()),
        (binding.name_property.as_deref().unwrap_or("name"), entry.name.as_deref().into()),
        ("name_code", entry.code.as_deref().into()),
        ("rank", entry.rank.as_deref().filter(|_| is_depth).into()),
        ("duration_h", entry.duration_h.filter(|_| is_depth).into()),
    ]))
}

/// Returns a key that is greater for the worse feature. Where `binding` has limits, the lower limit is
/// the worse, and a feature without a class is never worse than one that has a class.
fn rank_feature(
    feature: &FeatureMatch,
    binding: &BuildingValue,
    legend: &[LegendEntry],
) -> impl PartialOrd + use<> {
    let fields = binding.with_fields.iter();
    let limits: Vec<_> =
        fields.map(|field| feature.values.get_number(field.name()).map(Reverse)).collect();
    let severity = limits.is_empty().then(|| rank_severity(&feature.values, legend));
    (feature.class.is_some(), limits, severity)
}

/// Adds the credit, the terms and the caveat of `source` to those of `finding`.
fn add_credit(finding: &mut Finding, source: Source, is_synthetic: bool) {
    let append = |texts: &mut Option<String>, separator: &str, text: &str| match texts {
        Some(texts) if texts.contains(text) => {}
        Some(texts) => texts.extend([separator, text]),
        None => *texts = Some(text.into()),
    };
    append(&mut finding.caveat, " ", &describe_source_limits(source, Lang::En));
    append(&mut finding.caveat_ja, "", &describe_source_limits(source, Lang::Ja));
    if is_synthetic {
        finding.credit = Some(site::SYNTHETIC_CREDIT.into());
        return;
    }
    let terms = source.terms();
    if finding.credit.is_some() {
        let earlier = finding.list_own_attributions();
        let added = format!("{} ({})", terms.credit, terms.licence);
        finding.separate_attributions = earlier.into_iter().chain([added]).collect();
    }
    append(&mut finding.credit, "; ", terms.credit);
    append(&mut finding.terms, "; ", terms.licence);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_river_flood_without_a_rainfall_is_only_a_lower_bound() {
        let entry =
            Inundation { depth_min_m: Some(2.0), depth_max_m: Some(2.0), ..Inundation::default() };
        let get_range = |layer_name| {
            let binding =
                &BuiltInLayer::from_name(layer_name).unwrap().placement.building_values[0];
            let feature = convert_inundation(&entry, binding).unwrap();
            DEPTH_RANGE.map(|name| feature.get_number(name))
        };
        assert_eq!(get_range("flood"), [Some(2.0), None]);
        assert_eq!(get_range("tsunami"), [Some(2.0), Some(2.0)]);
    }
}
