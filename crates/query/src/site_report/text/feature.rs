//! The wording of one feature of a finding.

use std::collections::BTreeMap;

use serde::Deserialize;
use tochi_formats::Value;
use tochi_model::layer::{InundationMeasure, OptionalHazard, ReportSection};
use tochi_model::{Edition, Lang};

use super::template::TemplateValues;
use crate::site_report::overlap::{DEPTH_RANGE, DURATION_RANGE};
use crate::site_report::types::{FeatureMatch, Finding, is_user_property};

/// The maximum number of properties that are shown for a feature of a layer without its own wording.
const MAX_SHOWN_PROPERTIES: usize = 6;
/// A feature that covers at least this fraction of the footprint is shown as covering all of it.
const FULL_COVERAGE_SHARE: f64 = 0.995;
/// The label of a zone of which a building has only the limits.
const UNSTATED_CLASS: [&str; 2] = ["Zone not stated", "地域の記載なし"];

/// One soil layer of a boring, with its depths below the surface.
#[derive(Deserialize)]
pub struct Stratum {
    pub top_m: Option<f64>,
    pub bottom_m: Option<f64>,
    pub soil: String,
}

impl Finding {
    /// Returns the main value of one of the finding's features, and its details joined into one text.
    pub fn describe_match(&self, feature: &FeatureMatch, lang: Lang) -> (String, String) {
        let label = lang.pick(&feature.label, &feature.label_ja).clone();
        let templates = self.get_template_values(feature, lang);
        let (main, details) = match self.section() {
            _ if let Some(values) = templates.filter(|_| self.has_templates(feature)) => (
                values.fill_first(&values.placement.headline).or(label),
                feature.fill_details(values),
            ),
            ReportSection::Parcels => {
                let parts = ["oaza", "chome", "koaza", "lot"];
                (
                    Some(parts.into_iter().filter_map(|name| feature.format_text(name)).collect()),
                    vec![label],
                )
            }
            ReportSection::Zoning => (
                label.or_else(|| feature.source.map(|_| lang.select(UNSTATED_CLASS).into())),
                vec![
                    feature
                        .format_number("coverage_percent", [lang.pick("coverage ", "建蔽率"), "%"]),
                    feature.format_number(
                        "floor_area_percent",
                        [lang.pick("floor-area ratio ", "容積率"), "%"],
                    ),
                    feature.format_text("other_zones"),
                ],
            ),
            ReportSection::Population => (
                feature.format_count("population", lang.pick(" people", "人")).or(label),
                vec![
                    feature.format_count("households", lang.pick(" households", "世帯")),
                    feature.format_number(
                        "cell_m",
                        lang.pick(["in a cell of ", " m"], ["", "mメッシュ"]),
                    ),
                ],
            ),
            ReportSection::LandPrices => (
                feature
                    .values
                    .get_number("price_yen_m2")
                    .map(|yen| lang.format_yen(yen as i64) + "/m²"),
                vec![
                    feature.format_text("lot"),
                    feature.format_price_change(lang),
                    feature.format_text("current_use"),
                ],
            ),
            ReportSection::Borings => (
                feature.format_text("name").or(label),
                vec![
                    feature.format_number("length_m", lang.pick(["", " m long"], ["削孔長", "m"])),
                    feature.format_number(
                        "water_level_m",
                        lang.pick(["water at ", " m"], ["孔内水位", "m"]),
                    ),
                    feature.format_text("finished"),
                ],
            ),
            ReportSection::Hazards | ReportSection::LandUse => {
                let mut details = templates.map_or_default(format_labelled_values);
                details.extend(["name", "river", "landform"].map(|name| feature.format_text(name)));
                if feature.source.is_some() {
                    details
                        .extend(feature.list_stated_details(!self.has_separate_durations(), lang));
                }
                (feature.format_range(lang).or(label), details)
            }
            ReportSection::Neighbourhood
            | ReportSection::FuturePopulation
            | ReportSection::Sales
            | ReportSection::Others
            | ReportSection::Hidden => {
                let properties = feature.values.properties.iter();
                let shown = properties.filter(|(name, value)| {
                    is_user_property(name) && !matches!(value, Value::Json(_))
                });
                (
                    label,
                    shown
                        .take(MAX_SHOWN_PROPERTIES)
                        .map(|(name, value)| Some(format!("{name}: {value}")))
                        .collect(),
                )
            }
        };
        let mut details = details.into_iter().flatten();
        let main =
            main.or_else(|| details.next()).unwrap_or_else(|| lang.pick("Inside", "区域内").into());
        (main, details.collect::<Vec<_>>().join(" · "))
    }

    /// Returns the hazard that this finding assesses. A feature counts only if it has the values of the
    /// recipe's first headline.
    pub(crate) fn find_assessed_hazard(&self) -> Option<OptionalHazard> {
        let placement = self.placement()?;
        let hazard = placement.assesses?;
        let values = self.get_template_values(self.features.first()?, Lang::En)?;
        let headline = placement.headline.first();
        headline.is_none_or(|template| values.fill(template).is_some()).then_some(hazard)
    }

    /// Returns whether another finding of the layer lists the durations of this one's inundations.
    fn has_separate_durations(&self) -> bool {
        let bindings =
            self.placement().map_or_default(|placement| placement.building_values.as_slice());
        bindings.iter().any(|binding| binding.measure == InundationMeasure::Duration)
            && bindings.iter().any(|binding| {
                binding.measure == InundationMeasure::Depth && binding.kind == self.kind
            })
    }

    /// Returns whether the layer's recipe words `feature`, which it never does for a building's value.
    fn has_templates(&self, feature: &FeatureMatch) -> bool {
        feature.source.is_none()
            && self.placement().is_some_and(|placement| {
                !placement.headline.is_empty() || !placement.details.is_empty()
            })
    }

    fn get_template_values<'a>(
        &self,
        feature: &'a FeatureMatch,
        lang: Lang,
    ) -> Option<TemplateValues<'a>> {
        let label = lang.pick(&feature.label, &feature.label_ja).as_deref();
        Some(TemplateValues { placement: self.placement()?, feature: &feature.values, label, lang })
    }
}

/// Formats a duration to one decimal, but never as zero.
fn format_hours(hours: f64, lang: Lang) -> String {
    let rounded = (hours * 10.0).round() / 10.0;
    if rounded > 0.0 {
        format!("{rounded}{}", lang.pick(" h", "時間"))
    } else {
        lang.pick("under 0.1 h", "0.1時間未満").into()
    }
}

/// Formats each property for whose values the layer's built-in recipe has labels.
fn format_labelled_values(values: TemplateValues<'_>) -> Vec<Option<String>> {
    values.placement.value_labels_ja.keys().map(|name| values.format_property(name)).collect()
}

impl FeatureMatch {
    /// Returns the property `name` as text, unless it is absent or empty.
    fn format_text(&self, name: &str) -> Option<String> {
        self.values.get(name).map(ToString::to_string).filter(|text| !text.is_empty())
    }

    fn format_number(&self, name: &str, [prefix, suffix]: [&str; 2]) -> Option<String> {
        self.values.get_number(name).map(|number| format!("{prefix}{number}{suffix}"))
    }

    fn format_count(&self, name: &str, unit: &str) -> Option<String> {
        self.values.get_number(name).map(|count| Lang::format_thousands(count as i64) + unit)
    }

    /// Formats a land price's change from the previous year. The publisher gives a newly surveyed site a
    /// change of 0%, which is omitted, because there is no price to compare with.
    fn format_price_change(&self, lang: Lang) -> Option<String> {
        let change = self.values.get_number("change_percent")?;
        (change != 0.0 || self.has_previous_price())
            .then(|| format!("{}{change:+}%", lang.pick("", "前年比")))
    }

    /// Formats the publisher's own depth or duration, of which the legend's class is only a rounding.
    /// Returns `None` for a layer whose classes are the publisher's ranges.
    fn format_range(&self, lang: Lang) -> Option<String> {
        if self.source.is_none() && self.format_text("depth").is_none() {
            return None;
        }
        let get_range = |names: [&str; 2]| names.map(|name| self.values.get_number(name));
        Some(match (get_range(DEPTH_RANGE), get_range(DURATION_RANGE)) {
            ([Some(min), Some(max)], _) if min >= max => format!("{min}{}", lang.pick(" m", "m")),
            ([Some(min), Some(max)], _) => {
                lang.pick(format!("{min} to {max} m"), format!("{min}～{max}m"))
            }
            _ if self.source.is_none() => return None,
            ([Some(min), None], _) => format!("{min}{}", lang.pick(" m or more", "m以上")),
            (_, [Some(hours), _]) => format_hours(hours, lang),
            _ if self.class.is_some() => return None,
            _ => lang.pick("Inside, severity not stated", "区域内（程度の記載なし）").into(),
        })
    }

    /// Formats what a building's own inundation has besides its name and its depth.
    fn list_stated_details(&self, shows_duration: bool, lang: Lang) -> [Option<String>; 4] {
        let format_code = |name, prefix| Some(format!("{prefix}{}", self.format_text(name)?));
        let duration_h = self.values.get_number("duration_h").filter(|_| shows_duration);
        [
            format_code("name_code", lang.pick("name unknown, code ", "名称不明・コード")),
            self.values
                .get("rainfall")
                .map(|_| lang.pick("rainfall not stated", "降雨規模の記載なし").into()),
            format_code("rank", lang.pick("depth rank ", "浸水ランク")),
            duration_h
                .map(|hours| format!("{}{}", lang.pick("for ", "継続"), format_hours(hours, lang))),
        ]
    }

    /// Fills the templates for each of the members, and then those for the details.
    fn fill_details(&self, values: TemplateValues<'_>) -> Vec<Option<String>> {
        let placement = values.placement;
        let members = self.members.iter().map(|feature| {
            TemplateValues { feature, ..values }.fill_first(&placement.nearest.member_details)
        });
        members.chain(placement.details.iter().map(|template| values.fill(template))).collect()
    }

    /// Returns the source and the edition of a building's own value, such as `PLATEAU 2020`.
    pub fn describe_source(&self, lang: Lang) -> Option<String> {
        let date = self.edition.as_ref().map_or(lang.pick("undated", "日付なし"), Edition::day);
        Some(format!("{} {date}", self.source?.terms().title))
    }

    /// Returns the warning that this may not be among the nearest features, if it applies.
    pub fn describe_gap(&self, lang: Lang) -> Option<&'static str> {
        self.may_lack_nearer.then_some(lang.pick(
            "a nearer one may lie outside the loaded data",
            "読込済みデータの範囲外に、より近いものがある可能性があります",
        ))
    }

    /// Describes the distance to the feature, or the fraction of the footprint if it covers only a part.
    pub fn describe_extent(&self, lang: Lang) -> Option<String> {
        let distance = self
            .distance_m
            .map(|metres| lang.pick(format!("{metres} m away"), format!("距離{metres}m")));
        let share = self.share.filter(|&share| share < FULL_COVERAGE_SHARE).map(|share| {
            let percent = if share < 0.01 {
                lang.pick("under 1%", "1%未満").into()
            } else {
                format!("{:.0}%", share * 100.0)
            };
            lang.pick(format!("{percent} of the footprint"), format!("外形の{percent}"))
        });
        distance.or(share)
    }

    fn parse_json_property<T: serde::de::DeserializeOwned + Default>(&self, name: &str) -> T {
        let Some(Value::Json(json)) = self.values.get(name) else { return T::default() };
        serde_json::from_str(json).unwrap_or_default()
    }

    /// Returns a land price's history, in yen per square metre by year.
    pub fn price_history(&self) -> BTreeMap<u16, i64> {
        self.parse_json_property("price_history")
    }

    fn has_previous_price(&self) -> bool {
        let history = self.price_history();
        history.last_key_value().is_some_and(|(year, _)| history.contains_key(&(year - 1)))
    }

    /// Returns the soil layers of a boring.
    pub fn strata(&self) -> Vec<Stratum> {
        self.parse_json_property("strata")
    }

    /// Returns the depth in metres and the N-value of each penetration test of a boring.
    pub fn n_values(&self) -> Vec<(f64, f64)> {
        let tests: Vec<BTreeMap<String, Option<f64>>> = self.parse_json_property("tests");
        tests.iter().filter_map(|test| (*test.get("depth_m")?).zip(*test.get("n_value")?)).collect()
    }
}
