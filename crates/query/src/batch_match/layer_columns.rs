//! The columns of `tochi match` that the built-in layers define in their recipes (TOML configurations).

use std::ops::Range;

use tochi_formats::Value;
use tochi_model::layer::{BuiltInLayer, MatchColumn, ReportSection, Summary, SummaryColumn};
use tochi_model::{Edition, Field, Lang};

use crate::site_report::{FeatureMatch, Finding, FindingStatus, ReportLayer, Reporter, SiteReport};

/// The sections whose layers have columns, in the order of the columns.
pub(super) const LAYER_SECTIONS: [ReportSection; 11] = [
    ReportSection::Parcels,
    ReportSection::Hazards,
    ReportSection::Zoning,
    ReportSection::Neighbourhood,
    ReportSection::LandUse,
    ReportSection::Population,
    ReportSection::FuturePopulation,
    ReportSection::LandPrices,
    ReportSection::Borings,
    ReportSection::Sales,
    ReportSection::Others,
];

/// The number of hexadecimal digits of a file's SHA-256 that a source cell shows.
const HASH_PREFIX_LENGTH: usize = 12;

/// The columns of one layer that are next to each other.
pub(super) struct LayerColumns<'a> {
    pub layer: &'a ReportLayer,
    pub built_in: &'static BuiltInLayer,
    /// Each column, with its edition if the layer has one column for each.
    match_columns: Vec<(&'static MatchColumn, Option<&'a Edition>)>,
    summary_columns: &'static [SummaryColumn],
    /// The indexes of the columns among all that `tochi match` appends.
    pub range: Range<usize>,
}

/// Converts `text` into a cell, which is null if the text is empty.
pub(super) fn to_text_cell(text: impl AsRef<str>) -> Value {
    Some(text.as_ref()).filter(|text| !text.is_empty()).into()
}

impl<'a> LayerColumns<'a> {
    /// Returns the columns of all layers, starting at `first_index`. Those that every output has come
    /// first, so that their positions depend only on the editions of land use.
    pub(super) fn list_all(reporter: &'a Reporter<'_>, first_index: usize) -> Vec<Self> {
        let mut constant = Vec::new();
        let mut constant_summaries = Vec::new();
        let mut variable = Vec::new();
        for layer in LAYER_SECTIONS.into_iter().flat_map(|section| reporter.list_layers(section)) {
            let Some(built_in) = layer.built_in else { continue };
            let placement = &built_in.placement;
            let editions: Vec<_> =
                if layer.section == ReportSection::LandUse && !layer.editions.is_empty() {
                    let releases = layer.editions.iter().rev();
                    releases.map(|release| Some(&release.manifest.spec.edition)).collect()
                } else {
                    vec![None]
                };
            let match_columns = placement
                .match_columns
                .iter()
                .flat_map(|column| editions.iter().map(move |&edition| (column, edition)))
                .collect();
            let create_columns = |match_columns, summary_columns| Self {
                layer,
                built_in,
                match_columns,
                summary_columns,
                range: 0..0,
            };
            let summary_columns = placement.summary_columns.as_slice();
            if placement.has_match_columns_when_unloaded {
                constant.push(create_columns(match_columns, Default::default()));
                constant_summaries.push(create_columns(Vec::new(), summary_columns));
            } else if !layer.editions.is_empty() || !placement.building_values.is_empty() {
                variable.push(create_columns(match_columns, summary_columns));
            }
        }

        let mut all_columns = Vec::new();
        let mut start = first_index;
        for columns in constant.into_iter().chain(constant_summaries).chain(variable) {
            let range = start..start + columns.list_headings().len();
            start = range.end;
            if !range.is_empty() {
                all_columns.push(Self { range, ..columns });
            }
        }
        all_columns
    }

    /// Returns whether the output needs the columns only if a building has its own value for them.
    pub(super) fn is_optional(&self) -> bool {
        self.layer.editions.is_empty() && !self.built_in.placement.has_match_columns_when_unloaded
    }

    /// Returns whether `cells`, which is a whole row, cites a source in one of these columns.
    pub(super) fn has_source(&self, cells: &[Value]) -> bool {
        let mut end = self.range.start;
        self.match_columns.iter().any(|(column, _)| {
            end += column.numbers.len() + 2;
            cells[end - 1] != Value::Null
        })
    }

    pub(super) fn list_headings(&self) -> Vec<String> {
        let mut headings = Vec::new();
        for (column, edition) in &self.match_columns {
            let suffix = edition.map_or_default(|edition| format!("_{edition}").replace('-', "_"));
            let heading = format!("{}{suffix}", column.heading);
            headings.push(heading.clone());
            for number in &column.numbers {
                let suffix = number.heading_suffix.as_ref().unwrap_or(&number.property);
                headings.push(format!("{heading}_{suffix}"));
            }
            headings.push(format!("{heading}_source"));
        }
        headings.extend(self.summary_columns.iter().map(|column| column.heading.clone()));
        headings
    }

    /// Appends one cell for each column to `cells`.
    pub(super) fn append_cells(&self, report: &SiteReport, lang: Lang, cells: &mut Vec<Value>) {
        for &(column, edition) in &self.match_columns {
            let Some(finding) = self.select_finding(report, column.kind.as_deref(), edition) else {
                // An empty cell could be read as an all-clear.
                cells.push(lang.pick("Not known", "不明").into());
                cells.resize(cells.len() + column.numbers.len() + 1, Value::Null);
                continue;
            };
            cells.push(build_main_cell(finding, column, report, lang));
            let first = finding.features.first();
            for number in &column.numbers {
                cells.push(first.and_then(|feature| get_number(feature, &number.property)).into());
            }
            cells.push(format_source(finding, lang).as_deref().into());
        }
        for column in self.summary_columns {
            let finding = self.select_finding(report, column.kind.as_deref(), None);
            cells.push(finding.map_or_default(|finding| summarize(finding, &column.value)));
        }
    }

    /// Returns the layer's finding for `kind` and `edition`, where `None` stands for any. Among several,
    /// such as the two kinds of land price, it is the one with the nearest feature.
    fn select_finding<'r>(
        &self,
        report: &'r SiteReport,
        kind: Option<&str>,
        edition: Option<&Edition>,
    ) -> Option<&'r Finding> {
        let findings = report.get_findings(self.layer.section).iter().filter(|finding| {
            finding.is_of_layer(self.built_in)
                && (edition.is_none() || finding.edition.as_ref() == edition)
                && (kind.is_none() || finding.kind.is_none() || finding.kind.as_deref() == kind)
        });
        findings.min_by_key(|finding| {
            let first = finding.features.first();
            first.map_or(i64::MAX, |feature| feature.distance_m.unwrap_or(0.0) as i64)
        })
    }
}

/// Returns the main value of `finding`, or the reason why it has none.
fn build_main_cell(
    finding: &Finding,
    column: &MatchColumn,
    report: &SiteReport,
    lang: Lang,
) -> Value {
    match finding.status {
        FindingStatus::Found => {}
        FindingStatus::NotLoaded => return to_text_cell(finding.describe_layer_absence(lang)),
        _ => return finding.describe_absence(lang).as_deref().into(),
    }
    // Only sales are found without any feature.
    let Some(first) = finding.features.first() else {
        return to_text_cell(format_latest_sales(report, lang));
    };
    let describe = |feature: &FeatureMatch, remark: Option<&str>| {
        let (main, _) = finding.describe_match(feature, lang);
        if let Some(remark) = remark { format!("{main} ({remark})") } else { main }
    };
    match finding.section() {
        ReportSection::Population => {
            let count = first.values.get("population").cloned();
            count.unwrap_or_else(|| to_text_cell(describe(first, None)))
        }
        ReportSection::LandPrices => first.values.get("lot").cloned().unwrap_or_default(),
        // A footprint can overlap several parcels or zones, and all of them apply. The cell has only
        // those of the source that the next cell cites.
        section
            if column.lists_all
                || matches!(section, ReportSection::Parcels | ReportSection::Zoning) =>
        {
            let features = finding.features.iter().filter(|other| other.source == first.source);
            let mut texts: Vec<_> = features
                .map(|feature| describe(feature, feature.describe_extent(lang).as_deref()))
                .collect();
            texts.extend(first.values.get_text(Field::OtherZones.name()).map(String::from));
            to_text_cell(texts.join("; "))
        }
        // A value without a class is listed last, but may be the worst.
        ReportSection::Hazards
            if first.class.is_some()
                && finding.list_building_values().any(|value| value.class.is_none()) =>
        {
            let remark = lang
                .pick("also inside a zone of unstated severity", "程度の記載のない区域にも該当");
            to_text_cell(describe(first, Some(remark)))
        }
        _ => to_text_cell(describe(first, first.describe_gap(lang))),
    }
}

/// Returns the cell of a [`SummaryColumn`], which is null where nothing is known.
fn summarize(finding: &Finding, summary: &Summary) -> Value {
    let features = finding.features.iter().map(|feature| &feature.values);
    match summary {
        Summary::Status => finding.status.name().into(),
        Summary::First(property) => {
            finding.features.first().and_then(|first| first.values.get(property)).cloned().into()
        }
        _ if finding.status == FindingStatus::Outside => Value::Int(0),
        Summary::LowerBound(property) => {
            features.filter_map(|values| values.get_number(property)).reduce(f64::max).into()
        }
        Summary::UpperBound(property) => {
            let ends = features.map(|values| values.get_number(property).unwrap_or(f64::INFINITY));
            // An infinite number becomes a null cell.
            ends.reduce(f64::max).into()
        }
    }
}

/// Cites the file of the first feature of `finding`, or the last file that shows that there is none.
fn format_source(finding: &Finding, lang: Lang) -> Option<String> {
    if !matches!(finding.status, FindingStatus::Found | FindingStatus::Outside) {
        return None;
    }
    let first = finding.features.first();
    let file = first
        .and_then(|first| {
            finding.sources.iter().find(|file| first.payloads.contains(&file.payload))
        })
        .or(finding.sources.last())?;
    let origin = first.and_then(|first| first.describe_source(lang)).unwrap_or_else(|| {
        let edition = file.edition.as_ref().or(finding.edition.as_ref());
        let date = edition.map_or(lang.pick("undated", "日付なし"), Edition::day);
        format!("{} {date}", finding.headings(lang).0)
    });
    let hash_prefix = file.payload.get(..HASH_PREFIX_LENGTH).unwrap_or_default();
    Some(format!("{origin}, {}, SHA-256 {hash_prefix}", file.name))
}

/// Summarizes the latest year of each kind of sale.
fn format_latest_sales(report: &SiteReport, lang: Lang) -> String {
    let summaries = report.sales_by_kind().filter_map(<[_]>::last).map(|latest| {
        let [year, count, price, _] = latest.format_cells(lang);
        let label = latest.label_in(lang);
        lang.pick(
            format!("{label} {year}: {count}, median {price}"),
            format!("{label} {year}年：{count}件、中央値{price}"),
        )
    });
    summaries.collect::<Vec<_>>().join("; ")
}

/// Returns the numeric property `name` of `feature`, where `distance_m` is its distance.
fn get_number(feature: &FeatureMatch, name: &str) -> Option<f64> {
    if name == "distance_m" { feature.distance_m } else { feature.values.get_number(name) }
}
