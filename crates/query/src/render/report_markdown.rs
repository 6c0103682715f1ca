//! Renders a site report as Markdown, alone or within a building's page.

use std::fmt::{self, Display};

use tochi_model::layer::ReportSection;
use tochi_model::{Edition, Lang};

use super::markdown::{Escaped, Markdown};
use super::view::format_gone_notice;
use crate::site::SYNTHETIC_NOTICE;
use crate::site_report::{BuildingSummary, FeatureMatch, Finding, SalesYear, SiteReport};

impl Display for Markdown<'_, SiteReport> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(report, lang) = *self;
        writeln!(f, "# {}\n", Escaped(&report.title()))?;
        if report.synthetic {
            writeln!(f, "> {SYNTHETIC_NOTICE}\n")?;
        }
        for notice in report.list_notices(lang) {
            writeln!(f, "> {}\n", Escaped(&notice))?;
        }
        writeln!(f, "- {}: {:.6}, {:.6}", lang.pick("Position", "位置"), report.lat, report.lon)?;
        if let Some(address) = &report.address {
            writeln!(f, "- {}: {}", lang.pick("Address", "所在地"), Escaped(&address.address()))?;
        }
        if report.building.is_none() {
            let text = lang.pick(
                "The registry has no building here.",
                "この地点に登録された建物はありません。",
            );
            writeln!(f, "- {text}")?;
        }
        for building in report.building.iter().chain(&report.nearest_building) {
            write_building(f, building, lang)?;
        }
        report.write_sections(f, lang)
    }
}

impl SiteReport {
    /// Returns the warnings that the user must see first: an uncertain match, and a building that is gone.
    pub fn list_notices(&self, lang: Lang) -> Vec<String> {
        let mut notices = Vec::new();
        if let Some(note) = lang.pick(&self.match_note, &self.match_note_ja) {
            let prefix = lang.pick("This may be another place: ", "別の場所の可能性があります：");
            notices.push(format!("{prefix}{note}"));
        }
        if let Some(building) = &self.building
            && building.gone
        {
            notices.push(format_gone_notice(building.gone_since.as_ref(), lang));
        }
        notices
    }

    /// Writes each section with its findings, and each layer's caveat, credits and files.
    pub(super) fn write_sections(&self, f: &mut fmt::Formatter<'_>, lang: Lang) -> fmt::Result {
        for section in self.sections(lang) {
            writeln!(f, "\n## {}\n", section.title)?;
            if section.kind == ReportSection::Hazards {
                writeln!(f, "{}\n", self.describe_scope(lang))?;
            }
            for findings in section.layers() {
                for finding in findings {
                    write_finding(f, finding, lang)?;
                }
                if section.kind == ReportSection::Sales {
                    self.write_sales_tables(f, lang)?;
                }
                write_layer_notes(f, findings, lang)?;
            }
            if section.kind == ReportSection::Hazards
                && let Some((text, command)) = self.describe_unloaded_layers(lang)
            {
                let separator = if section.findings.is_empty() { "" } else { "\n" };
                writeln!(f, "{separator}{} `{command}`", Escaped(&text))?;
            }
        }
        Ok(())
    }

    fn write_sales_tables(&self, f: &mut fmt::Formatter<'_>, lang: Lang) -> fmt::Result {
        let district = Escaped(self.transactions.district.as_deref().unwrap_or_default());
        for years in self.sales_by_kind() {
            writeln!(f, "- {district} · {}\n", Escaped(years[0].label_in(lang)))?;
            writeln!(f, "  | {} |\n  |---|--:|--:|--:|", SalesYear::headings(lang).join(" | "))?;
            for year in years {
                writeln!(f, "  | {} |", year.format_cells(lang).join(" | "))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

fn write_building(
    f: &mut fmt::Formatter<'_>,
    building: &BuildingSummary,
    lang: Lang,
) -> fmt::Result {
    let label = match building.distance_m {
        Some(metres) => lang.pick(
            format!("Nearest building, {metres} m away"),
            format!("最寄りの建物（{metres}m）"),
        ),
        None => lang.pick("Building", "建物").into(),
    };
    let parts = [
        Some(building.id.to_string()),
        building.name.clone(),
        building.address.clone(),
        Some(building.format_figures(lang)),
    ];
    writeln!(f, "- {label}: {}", Escaped(&join_non_empty(parts)))
}

/// Writes one line for each feature of `finding`, and one that explains why the layer has none.
fn write_finding(f: &mut fmt::Formatter<'_>, finding: &Finding, lang: Lang) -> fmt::Result {
    let mut write_line = |source: Option<String>, text: &str| {
        let origin = source.map_or_else(
            || format_edition_suffix(finding.edition.as_ref()),
            |source| format!(" ({source})"),
        );
        writeln!(f, "- {}{origin}: {}", Escaped(finding.title_in(lang)), Escaped(text))
    };
    for feature in &finding.features {
        let (main, details) = finding.describe_match(feature, lang);
        let parts = [
            Some(main),
            feature.describe_extent(lang),
            Some(details),
            Some(format_chart_data(feature, lang)),
            feature.describe_gap(lang).map(String::from),
        ];
        write_line(feature.describe_source(lang), &join_non_empty(parts))?;
    }
    if let Some(absence) = finding.describe_absence(lang) {
        write_line(None, &absence)?;
    }
    Ok(())
}

/// Writes the caveat, the credits and the files of `findings`, which all belong to one layer.
fn write_layer_notes(f: &mut fmt::Formatter<'_>, findings: &[&Finding], lang: Lang) -> fmt::Result {
    if let Some(caveat) = Finding::find_caveat(findings, lang) {
        writeln!(f, "  - {}", Escaped(caveat))?;
    }
    for attribution in Finding::list_attributions(findings) {
        writeln!(f, "  - {}", Escaped(&attribution))?;
    }
    for file in Finding::list_source_files(findings) {
        writeln!(
            f,
            "  - {}{}, {} {}, SHA-256 {}",
            Escaped(&file.url),
            format_edition_suffix(file.edition.as_ref()),
            lang.pick("retrieved", "取得"),
            file.retrieved_at,
            file.payload
        )?;
    }
    Ok(())
}

fn format_edition_suffix(edition: Option<&Edition>) -> String {
    edition.map_or_default(|edition| format!(" ({})", edition.day()))
}

fn join_non_empty(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" · ")
}

/// Formats the data that the HTML shows as a chart: a price history, or a boring's strata and tests.
fn format_chart_data(feature: &FeatureMatch, lang: Lang) -> String {
    let prices = feature
        .price_history()
        .into_iter()
        .map(|(year, yen)| format!("{year} {}", lang.format_yen(yen)));
    let strata = feature.strata().into_iter().filter_map(|stratum| {
        Some(format!("{}–{} m {}", stratum.top_m?, stratum.bottom_m?, stratum.soil))
    });
    let tests =
        feature.n_values().into_iter().map(|(depth_m, n_value)| format!("{depth_m} m N={n_value}"));
    prices.chain(strata).chain(tests).collect::<Vec<_>>().join("; ")
}
