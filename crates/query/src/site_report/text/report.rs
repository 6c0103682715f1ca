//! The wording of a report as a whole: its title, its sections, and what it leaves out.

use std::slice;

use tochi_model::layer::{OptionalHazard, ReportSection};
use tochi_model::{Field, Lang};

use crate::geocode::BuildingSummary;
use crate::geocode::gazetteer::AddressMatch;
use crate::site_report::types::{Finding, FindingStatus, SalesYear, SiteReport, UnloadedLayers};

/// Each section in the order in which it is shown, with the ID of its HTML element and its titles.
const SECTIONS: [(ReportSection, &str, [&str; 2]); 11] = [
    (ReportSection::Hazards, "hazards", ["Hazards", "災害リスク"]),
    (ReportSection::Zoning, "zoning", ["Zoning", "都市計画"]),
    (ReportSection::Neighbourhood, "neighbourhood", ["Neighbourhood", "周辺環境"]),
    (ReportSection::Parcels, "parcels", ["Parcels", "地番"]),
    (ReportSection::LandUse, "land-use", ["Land use", "土地利用の変遷"]),
    (ReportSection::Population, "population", ["Population", "人口"]),
    (ReportSection::FuturePopulation, "future-population", ["Future population", "将来推計人口"]),
    (ReportSection::LandPrices, "land-prices", ["Land prices nearby", "周辺の地価"]),
    (ReportSection::Borings, "borings", ["Borings nearby", "周辺のボーリング"]),
    (ReportSection::Sales, "sales", ["Sales in the district", "地区の取引価格"]),
    (ReportSection::Others, "others", ["Other layers", "その他のレイヤー"]),
];

/// The findings under one heading of a report.
pub struct Section<'a> {
    pub kind: ReportSection,
    /// The ID of the section's HTML element, which links refer to.
    pub name: &'static str,
    pub title: &'static str,
    pub findings: Vec<&'a Finding>,
}

impl SiteReport {
    /// Returns the building's name, or else an address, or else the coordinates.
    pub fn title(&self) -> String {
        let building = self.building.as_ref();
        building
            .and_then(|building| building.name.clone())
            .or_else(|| self.address.as_ref().map(AddressMatch::address))
            .or_else(|| building?.address.clone())
            .unwrap_or_else(|| format!("{:.6}, {:.6}", self.lat, self.lon))
    }

    /// Returns the findings of `section`.
    pub(crate) fn get_findings(&self, section: ReportSection) -> &[Finding] {
        match section {
            ReportSection::Hazards => &self.hazards,
            ReportSection::Zoning => &self.zoning,
            ReportSection::Parcels => slice::from_ref(&self.parcels),
            ReportSection::Neighbourhood => &self.neighbourhood,
            ReportSection::LandUse => &self.land_use,
            ReportSection::Population => slice::from_ref(&self.population),
            ReportSection::FuturePopulation => &self.future_population,
            ReportSection::LandPrices => &self.land_prices,
            ReportSection::Borings => slice::from_ref(&self.borings),
            ReportSection::Sales => slice::from_ref(&self.transactions.finding),
            ReportSection::Others => &self.others,
            ReportSection::Hidden => &[],
        }
    }

    /// Returns the sections in the order in which they are shown. A layer that has no data at all is
    /// left to [`Self::describe_unloaded_layers`]. So is a section of such layers, except the hazards.
    pub fn sections(&self, lang: Lang) -> Vec<Section<'_>> {
        let sections = SECTIONS.into_iter().map(|(kind, name, titles)| {
            let mut findings = Vec::from_iter(self.get_findings(kind));
            // An unloaded layer has findings for its kinds only if the building has a value for one.
            findings.retain(|finding| {
                finding.status != FindingStatus::NotLoaded || finding.kind.is_some()
            });
            Section { kind, name, title: lang.select(titles), findings }
        });
        sections
            .filter(|section| {
                section.kind == ReportSection::Hazards || !section.findings.is_empty()
            })
            .collect()
    }

    /// Describes the extent over which hazards were checked, and the hazards that were not checked.
    pub fn describe_scope(&self, lang: Lang) -> String {
        let mut sentences = Vec::new();
        let is_unloaded = |finding: &Finding| finding.layer_status == FindingStatus::NotLoaded;
        if !self.hazards.iter().all(is_unloaded) {
            let extent = if self.building.is_some() {
                ["Checked over the whole footprint.", "建物の外形全体で判定しています。"]
            } else {
                ["Checked at this point only.", "この地点のみで判定しています。"]
            };
            sentences.push(lang.select(extent).into());
        }
        let needs_building_value = |finding: &Finding| {
            is_unloaded(finding)
                && finding
                    .placement()
                    .is_some_and(|placement| !placement.building_values.is_empty())
        };
        if self.hazards.iter().any(needs_building_value) {
            sentences.extend(self.describe_missing_building_values(lang));
        }
        sentences.push(describe_not_assessed(&self.not_assessed, lang));
        sentences.join(lang.pick(" ", ""))
    }

    /// Says that the building has no hazard of its own, or refers to the nearest building for one.
    fn describe_missing_building_values(&self, lang: Lang) -> Option<String> {
        if let Some(BuildingSummary { id, .. }) = &self.nearest_building {
            return Some(lang.pick(
                format!("The nearest building, {id}, may have hazard values in its own report."),
                format!("最寄りの建物（{id}）のレポートには、建物ごとの災害リスクの値がある場合があります。"),
            ));
        }
        let has_value =
            self.hazards.iter().flat_map(Finding::list_building_values).next().is_some();
        let text = lang.pick(
            "The building's own records state no hazard, which does not mean that there is none.",
            "この建物の記録に災害リスクの記載はありません（リスクがないという意味ではありません）。",
        );
        (self.building.is_some() && !has_value).then(|| text.into())
    }

    /// Returns the sentences that list the layers that are not loaded, and the command that loads them.
    pub fn describe_unloaded_layers(&self, lang: Lang) -> Option<(String, &str)> {
        let unloaded = self.not_loaded.as_ref()?;
        Some((unloaded.describe(Some(self), lang), &unloaded.command))
    }

    /// Returns the district's yearly sales, grouped by kind.
    pub fn sales_by_kind(&self) -> impl Iterator<Item = &[SalesYear]> {
        self.transactions.years.chunk_by(|left, right| left.kind == right.kind)
    }
}

/// Returns the sentence that lists `hazards` as not assessed.
pub(crate) fn describe_not_assessed(hazards: &[OptionalHazard], lang: Lang) -> String {
    let names: Vec<_> = hazards.iter().map(|hazard| lang.select(hazard.labels())).collect();
    let names = names.join(lang.pick(", ", "、"));
    lang.pick(format!("Not assessed: {names}."), format!("評価していないもの：{names}。"))
}

impl UnloadedLayers {
    /// Lists the layers, in sentences that lead to `command`. For a `report`, these distinguish the
    /// hazards that are unknown, and the layers for which its building has its own values.
    pub(crate) fn describe(&self, report: Option<&SiteReport>, lang: Lang) -> String {
        let mut unknown_hazards = Vec::new();
        let mut with_building_values = Vec::new();
        let mut others = Vec::new();
        for &layer in &self.layers {
            let section = layer.placement.section;
            let mut findings = report.map_or_default(|report| report.get_findings(section)).iter();
            if findings.any(|finding| finding.is_of_layer(layer) && !finding.features.is_empty()) {
                with_building_values.push(layer);
            } else if report.is_some() && section == ReportSection::Hazards {
                unknown_hazards.push(layer);
            } else {
                others.push(layer);
            }
        }
        let hazards_heading = [
            "These hazards are unknown, since their layers are not loaded: ",
            "次の災害リスクは、レイヤーが未読込のため不明です：",
        ];
        let building_heading = [
            "These have only the building's own values, without their layers: ",
            "レイヤーが未読込のため、建物ごとの値のみを表示しているもの：",
        ];
        let others_heading = if others.len() == self.layers.len() {
            ["Layers not loaded: ", "未読込のレイヤー："]
        } else {
            ["Other layers not loaded: ", "その他の未読込のレイヤー："]
        };
        let mut text = String::new();
        for (heading, layers) in [
            (hazards_heading, unknown_hazards),
            (building_heading, with_building_values),
            (others_heading, others),
        ] {
            let titles: Vec<_> = layers.iter().map(|layer| lang.select(layer.titles)).collect();
            if !titles.is_empty() {
                // A title can have a comma.
                let titles = titles.join(lang.pick("; ", "、"));
                text.extend([lang.select(heading), &titles, lang.pick(". ", "。")]);
            }
        }
        text + lang.pick("To load them:", "読み込むには：")
    }
}

impl<'a> Section<'a> {
    /// Returns whether the section can have several layers, so that each needs its title.
    pub fn has_layer_titles(&self) -> bool {
        use ReportSection::{Hazards, Neighbourhood, Others, Zoning};
        matches!(self.kind, Hazards | Zoning | Neighbourhood | Others)
    }

    /// Returns the findings grouped by layer. Each group has one caveat and one credit.
    pub fn layers(&self) -> impl Iterator<Item = &[&'a Finding]> {
        self.findings.chunk_by(|left, right| left.layer == right.layer)
    }
}

impl BuildingSummary {
    /// Returns the building's name, or else its address, or else its ID.
    pub fn title(&self) -> String {
        self.name
            .as_ref()
            .or(self.address.as_ref())
            .map_or_else(|| self.id.to_string(), Clone::clone)
    }

    /// Formats the known numbers, as in `12.5 m high · 3 floors · built 1998`.
    pub fn format_figures(&self, lang: Lang) -> String {
        let figures = [
            (
                Field::HeightM,
                self.height_m
                    .map(|metres| lang.pick(format!("{metres} m high"), format!("高さ{metres}m"))),
            ),
            (
                Field::FloorsAbove,
                self.floors_above.map(|floors| {
                    lang.pick(
                        format!("{floors} floor{}", if floors == 1 { "" } else { "s" }),
                        format!("地上{floors}階"),
                    )
                }),
            ),
            (
                Field::Built,
                self.built.map(|year| lang.pick(format!("built {year}"), format!("{year}年築"))),
            ),
        ];
        let mark_estimate = |(field, text): (Field, Option<String>)| {
            let suffix = if self.estimated.contains(&field) {
                lang.pick(" (estimated)", "（推定）")
            } else {
                ""
            };
            Some(text? + suffix)
        };
        figures.into_iter().filter_map(mark_estimate).collect::<Vec<_>>().join(" · ")
    }
}

impl SalesYear {
    /// Returns the label of the kind of sale in `lang`.
    pub fn label_in(&self, lang: Lang) -> &str {
        lang.pick(&self.label, &self.label_ja)
    }

    /// Returns the column headings for [`SalesYear::format_cells`].
    pub fn headings(lang: Lang) -> [&'static str; 4] {
        lang.pick(
            ["Year", "Sales", "Median price", "Median for 1 m²"],
            ["年", "件数", "総額の中央値", "m²単価の中央値"],
        )
    }

    /// Formats the year as a table row.
    pub fn format_cells(&self, lang: Lang) -> [String; 4] {
        let [price, unit_price] = [self.median_price_yen, self.median_price_yen_m2]
            .map(|yen| yen.map_or_else(|| "–".into(), |yen| lang.format_yen(yen)));
        [self.year.to_string(), self.sales.to_string(), price, unit_price]
    }
}
