//! Tracks which sources and layers would have to be loaded for `tochi match` to resolve more rows.

use std::collections::{BTreeMap, BTreeSet};

use tochi_geo::{MeshCode, Point};
use tochi_model::Source;
use tochi_model::layer::{BOUNDARIES, ReportSection};

use super::layer_columns::LAYER_SECTIONS;
use crate::geocode::locate::{LocationResult, find_prefecture};
use crate::site_report::{Finding, FindingStatus, SiteReport};

/// The data that `tochi match --gather` would download.
#[derive(Default)]
pub struct MissingData {
    /// The names of the missing sources and layers, by the code of a prefecture, municipality or mesh.
    pub by_area: BTreeMap<String, BTreeSet<String>>,
}

impl MissingData {
    /// Adds the entries of `other`, and returns those that were not already present.
    pub fn take_new(&mut self, other: &Self) -> Self {
        let mut added = Self::default();
        for (area, sources) in &other.by_area {
            let known = self.by_area.entry(area.clone()).or_default();
            added.add_sources(area, sources.iter().filter(|&source| known.insert(source.clone())));
        }
        added
    }

    pub(super) fn add_sources(
        &mut self,
        area: &str,
        sources: impl IntoIterator<Item = impl AsRef<str>>,
    ) {
        for source in sources {
            let source = source.as_ref();
            // Most rows repeat an entry, which then needs no allocation.
            if !self.by_area.get(area).is_some_and(|known| known.contains(source)) {
                self.by_area.entry(area.into()).or_default().insert(source.into());
            }
        }
    }

    /// Records what is missing for one row, whose address is `input_address` and whose position is `point`.
    pub(super) fn record_row(
        &mut self,
        input_address: &str,
        result: &LocationResult,
        point: Option<Point>,
        report: Option<&SiteReport>,
    ) {
        let city = report
            .and_then(|report| report.municipality_code.clone())
            .or_else(|| result.address.as_ref()?.city_code.clone());
        let Some(area) =
            city.clone().or_else(|| point.map(|point| MeshCode::containing(point).to_string()))
        else {
            // Once the prefecture's addresses are loaded, the row's municipality can be resolved.
            if let Some(prefecture) = find_prefecture(input_address) {
                let address_sources = Source::filter(Source::has_address_tables);
                self.add_sources(&prefecture.prefecture_code(), address_sources.map(Source::name));
            }
            return;
        };
        let has_building = report
            .is_some_and(|report| report.building.is_some() || report.nearest_building.is_some());
        if !has_building && result.buildings.is_empty() {
            let sources =
                Source::filter(|source| source.has_footprints() || source.has_address_tables());
            self.add_sources(&area, sources.map(Source::name));
        }
        if city.is_none() {
            self.add_sources(&area, [BOUNDARIES]);
        }
        let Some(report) = report else { return };
        for section in
            LAYER_SECTIONS.into_iter().filter(|&section| section != ReportSection::Others)
        {
            let layers =
                report.get_findings(section).chunk_by(|left, right| left.layer == right.layer);
            let incomplete_layers = layers.filter(|findings| needs_download(findings));
            self.add_sources(&area, incomplete_layers.map(|findings| &*findings[0].layer));
        }
    }
}

/// Returns whether a download could improve the columns of `findings`, which all belong to one layer.
fn needs_download(findings: &[Finding]) -> bool {
    // No download completes the parcels, because cadastral maps without a geodetic reference are
    // always skipped.
    let is_incomplete =
        |finding: &Finding| finding.is_partial() && finding.section() != ReportSection::Parcels;
    let lacks_data = |finding: &Finding| match finding.layer_status {
        FindingStatus::NotLoaded => {
            finding.placement().is_some_and(|placement| placement.has_match_columns_when_unloaded)
        }
        // Data that is never complete gives this status even where all of it is loaded.
        FindingStatus::NotCovered => {
            finding.placement().is_none_or(|placement| !placement.is_never_outside)
        }
        _ => false,
    };
    findings.iter().any(is_incomplete) || findings.iter().all(lacks_data)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_entry_is_new_only_once() {
        let mut missing = MissingData::default();
        missing.add_sources("10207", ["flood"]);
        let mut requested = MissingData::default();
        assert_eq!(requested.take_new(&missing).by_area, missing.by_area);
        assert!(requested.take_new(&missing).by_area.is_empty());
    }
}
