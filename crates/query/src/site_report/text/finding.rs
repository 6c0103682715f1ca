//! The wording of a finding: its headings, its credits, and the reason why it has no feature.

use std::collections::BTreeSet;

use tochi_model::layer::{NearestSearch, ReportSection};
use tochi_model::{Edition, Lang, Source};

use crate::layers::SourceFile;
use crate::site_report::selector::checks_radius;
use crate::site_report::types::{Finding, FindingStatus};

/// Returns the caveat of the hazards and the zoning that `source` states for a building.
pub(crate) fn describe_source_limits(source: Source, lang: Lang) -> String {
    let title = source.terms().title;
    lang.pick(
        format!("{title} gives a building's values as of its edition, and for only some rivers, scenarios and zones."),
        format!("{title}の建物ごとの値はその版の時点のもので、一部の河川・想定・区域のみが対象です。"),
    )
}

impl Finding {
    /// Returns the title in `lang`.
    pub fn title_in(&self, lang: Lang) -> &str {
        lang.pick(&*self.title, &*self.title_ja)
    }

    /// Returns the layer's title, and the subtitle that distinguishes this finding from the layer's
    /// others: its kind, or for land use its year.
    pub fn headings(&self, lang: Lang) -> (&str, &str) {
        let title = self.title_in(lang);
        let kind = lang.select(self.kind_labels.each_ref());
        if let Some(layer_title) =
            title.strip_suffix(kind).and_then(|prefix| prefix.strip_suffix(" · "))
        {
            return (layer_title, kind);
        }
        match &self.edition {
            Some(edition) if self.section() == ReportSection::LandUse => (title, edition.day()),
            _ => (title, ""),
        }
    }

    /// Returns the caveat of `findings`, which all belong to one layer, unless it is empty. Where the
    /// building has a value, the caveat of its source follows the layer's.
    pub fn find_caveat<'a>(findings: &[&'a Self], lang: Lang) -> Option<&'a str> {
        let caveats = findings
            .iter()
            .filter_map(|finding| lang.pick(&finding.caveat, &finding.caveat_ja).as_deref());
        caveats.filter(|caveat| !caveat.is_empty()).max_by_key(|caveat| caveat.len())
    }

    /// Returns the newest edition among `findings`.
    pub fn find_newest_edition<'a>(findings: &[&'a Self]) -> Option<&'a Edition> {
        findings.iter().filter_map(|finding| finding.edition.as_ref()).max()
    }

    /// Returns each credit of this finding, followed by its terms.
    pub(crate) fn list_own_attributions(&self) -> Vec<String> {
        if !self.separate_attributions.is_empty() {
            return self.separate_attributions.clone();
        }
        let terms = self.terms.as_ref().map_or_default(|terms| format!(" ({terms})"));
        self.credit.iter().map(|credit| format!("{credit}{terms}")).collect()
    }

    /// Returns the distinct attributions of `findings`.
    pub fn list_attributions(findings: &[&Self]) -> BTreeSet<String> {
        findings.iter().flat_map(|finding| finding.list_own_attributions()).collect()
    }

    /// Returns the distinct files of `findings`.
    pub fn list_source_files<'a>(findings: &[&'a Self]) -> Vec<&'a SourceFile> {
        let mut seen = BTreeSet::new();
        findings
            .iter()
            .flat_map(|finding| &finding.sources)
            .filter(|file| seen.insert((&file.url, &file.payload)))
            .map(AsRef::as_ref)
            .collect()
    }

    /// Explains why the finding has no feature. If it has only the building's own values, this gives the
    /// answer of the layer, provided that it is loaded.
    pub fn describe_absence(&self, lang: Lang) -> Option<String> {
        let texts = match (self.status, self.layer_status) {
            (FindingStatus::Found, FindingStatus::Found | FindingStatus::NotLoaded) => return None,
            (FindingStatus::Found, _) => {
                let prefix = lang.pick("By the layer: ", "レイヤーでは：");
                return Some(format!("{prefix}{}", self.describe_layer_absence(lang)));
            }
            (FindingStatus::CoverageUnknown, FindingStatus::Outside) => [
                "Not known: the layer has no zone here, but the building floods in another scenario",
                "不明（レイヤーでは区域外ですが、別の規模の想定で浸水する建物です）",
            ],
            (FindingStatus::NotLoaded, _) => {
                ["Not known: the layer is not loaded", "不明（レイヤー未読込）"]
            }
            _ => return Some(self.describe_layer_absence(lang)),
        };
        Some(lang.select(texts).into())
    }

    /// Explains why the layer has no feature here.
    pub(crate) fn describe_layer_absence(&self, lang: Lang) -> String {
        use ReportSection::{Borings, Hazards, LandPrices, Parcels, Population, Sales, Zoning};
        let status = self.layer_status;
        let placement = self.placement();
        if let Some(placement) = placement
            && let Some(texts) = &placement.outside
            && (status == FindingStatus::Outside || self.is_absent_from_incomplete_data())
        {
            return lang.select(texts.each_ref()).clone();
        }

        let is_in = |section| self.section() == section;
        let is_radius_checked = placement.is_some_and(checks_radius);
        let radius_m = placement
            .map_or(NearestSearch::DEFAULT.radius_m, |placement| placement.nearest.radius_m);
        let kilometres = radius_m / 1000.0;
        let texts = match status {
            FindingStatus::NotLoaded => ["Layer not loaded", "レイヤー未読込"],
            FindingStatus::CoverageUnknown if is_in(Sales) => {
                ["The district is not known", "地区を特定できません"]
            }
            FindingStatus::Outside if is_radius_checked => {
                return lang.pick(
                    format!("None within {kilometres} km"),
                    format!("{kilometres}km以内になし"),
                );
            }
            _ if is_radius_checked && self.is_partial() => {
                return lang.pick(
                    format!("Not known: none is loaded within {kilometres} km, but the data may not cover all of that"),
                    format!("不明（{kilometres}km以内に読込済みのものはありませんが、データの範囲外を含む可能性があります）"),
                );
            }
            _ if is_in(Borings)
                || is_in(LandPrices) && (status == FindingStatus::Outside || self.is_partial()) =>
            {
                return lang.pick(
                    format!("None is loaded within {kilometres} km"),
                    format!("{kilometres}km以内に読込済みの地点なし"),
                );
            }
            // Such data may not say which areas it covers.
            FindingStatus::NotCovered
                if placement.is_some_and(|placement| placement.is_never_outside) =>
            {
                [
                    "Not known: the loaded data has no record here",
                    "不明（読込済みのデータにこの地点の記録はありません）",
                ]
            }
            FindingStatus::NotCovered => ["Not covered by this dataset", "読込済みデータの範囲外"],
            FindingStatus::CoverageUnknown if self.is_partial() && is_in(Parcels) => [
                "No parcel in the loaded maps, which leave out arbitrary coordinates",
                "読込済みの図面に筆なし（任意座標の図面を除く）",
            ],
            FindingStatus::CoverageUnknown if self.is_partial() => [
                "Not known: the loaded data may be only a part of what is published for this place",
                "不明（この地点のデータは一部のみ読込済みの可能性があります）",
            ],
            FindingStatus::CoverageUnknown => [
                "Not known: the data goes by municipality, and no loaded boundary has this place",
                "不明（この地点の行政区域が未読込のため、データの範囲内か判定できません）",
            ],
            FindingStatus::Outside if is_in(Population) => ["No residents", "居住者なし"],
            FindingStatus::Outside if is_in(Sales) => {
                ["No sale is loaded for this district", "この地区の取引は読込済みのデータになし"]
            }
            FindingStatus::Outside if is_in(Zoning) || is_in(Hazards) => {
                ["Outside every zone", "区域外"]
            }
            FindingStatus::Outside | FindingStatus::Found => ["Nothing here", "該当なし"],
        };
        lang.select(texts).into()
    }
}
