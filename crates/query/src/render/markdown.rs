//! Renders a building's page and history as Markdown, for terminals and language models.

use std::fmt::{self, Display, Write};

use tochi_model::{Lang, Photo};

use super::history::History;
use super::view::{
    ENTRY_SEPARATOR, PageView, RecordView, ValueView, VenueView, get_past_version_notice,
};
use crate::site::SYNTHETIC_NOTICE;

/// Displays a page, a history or a site report as Markdown in one language.
pub struct Markdown<'a, T>(pub &'a T, pub Lang);

/// Renders `history`, with a notice if it `is_past_version`, which means that it ends at `known_at`.
pub fn format_history(history: &History<'_>, is_past_version: bool, lang: Lang) -> String {
    if is_past_version {
        return format!("> {}\n\n{}", get_past_version_notice(lang), Markdown(history, lang));
    }
    Markdown(history, lang).to_string()
}

fn write_heading(f: &mut fmt::Formatter<'_>, title: &str) -> fmt::Result {
    writeln!(f, "\n## {title}\n")
}

impl Display for Markdown<'_, PageView<'_>> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(page, lang) = *self;
        write_page_header(f, page, lang)?;
        write_field_table(f, page, lang)?;

        if !page.venues.is_empty() {
            write_heading(f, lang.pick("Venues", "テナント"))?;
        }
        for VenueView { name, kind, origin, .. } in &page.venues {
            writeln!(
                f,
                "- {} ({}): {}, {}",
                Escaped(name),
                Escaped(kind),
                Escaped(origin.record),
                origin.label(lang)
            )?;
        }
        if !page.photos.is_empty() {
            write_heading(f, lang.pick("Photos", "写真"))?;
        }
        for Photo { url, author, licence, .. } in page.photos {
            writeln!(
                f,
                "- {}, {} {} ({})",
                Escaped(url),
                lang.pick("by", "撮影"),
                Escaped(author),
                Escaped(licence)
            )?;
        }
        if let Some(report) = page.site {
            report.write_sections(f, lang)?;
        }
        if !page.lineage.is_empty() {
            write_heading(f, lang.pick("Lineage", "統合と分割"))?;
        }
        for entry in page.lineage {
            writeln!(f, "- {}: {} {}", entry.recorded_at, entry.id, entry.summary(lang))?;
        }

        write_heading(f, lang.pick("Records", "レコード"))?;
        for record in page.all_records() {
            Markdown(record, lang).fmt(f)?;
        }
        if !page.credits.is_empty() {
            write_heading(f, lang.pick("Credits", "出典表示"))?;
        }
        for terms in &page.credits {
            writeln!(f, "- {} ({}, <{}>)", terms.credit, terms.licence, terms.home)?;
        }
        Ok(())
    }
}

/// Writes the title, the asset ID and the warnings.
fn write_page_header(f: &mut fmt::Formatter<'_>, page: &PageView<'_>, lang: Lang) -> fmt::Result {
    writeln!(f, "# {}\n", Escaped(&page.title(lang)))?;
    if page.synthetic {
        writeln!(f, "> {SYNTHETIC_NOTICE}\n")?;
    }
    writeln!(
        f,
        "{} {}, {} {}.\n",
        lang.pick("Asset ID", "資産ID"),
        page.id,
        lang.pick("recorded", "記録"),
        page.recorded_at
    )?;
    if page.is_past_version() {
        writeln!(f, "> {}\n", get_past_version_notice(lang))?;
    }
    for notice in page.list_notices(lang) {
        writeln!(f, "> {}\n", Escaped(&notice))?;
    }
    Ok(())
}

/// Writes one row for each field's chosen value, followed by a row for each of its other values.
fn write_field_table(f: &mut fmt::Formatter<'_>, page: &PageView<'_>, lang: Lang) -> fmt::Result {
    let header = lang.pick(
        "| Field | Value | Source | Method | Confidence |",
        "| 項目 | 値 | 出典 | 方法 | 信頼度 |",
    );
    writeln!(f, "{header}\n|---|---|---|---|---|")?;
    let mut write_row = |label: &str, value: &ValueView<'_>| {
        let source = value.origin.label(lang);
        let method = value.method.description(lang);
        let confidence = value.confidence.label(lang);
        let text = page.list_cell_lines(value, lang).join(ENTRY_SEPARATOR);
        let suffix = get_estimate_suffix(value, lang);
        writeln!(f, "| {label} | {}{suffix} | {source} | {method} | {confidence} |", Escaped(&text))
    };
    for (field, values) in &page.fields {
        write_row(field.label(lang), &values.chosen)?;
        for (status, value) in values.list_unchosen_values(lang) {
            write_row(&format!("↳ {status}"), value)?;
        }
    }
    Ok(())
}

impl Display for Markdown<'_, History<'_>> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(history, lang) = *self;
        writeln!(f, "# {} {}", lang.pick("History of", "履歴"), history.id)?;
        write_heading(f, lang.pick("What was true", "値の変遷"))?;
        let header = lang.pick(
            "| Field | Value | Since | Until | Source |",
            "| 項目 | 値 | 開始 | 終了 | 出典 |",
        );
        writeln!(f, "{header}\n|---|---|---|---|---|")?;
        for (field, values) in &history.fields {
            for value in values {
                let [since, until] = value.format_validity(lang);
                let source = value.origin.label(lang);
                writeln!(
                    f,
                    "| {} | {} | {since} | {until} | {source} |",
                    field.label(lang),
                    Markdown(value, lang)
                )?;
            }
        }
        write_heading(f, lang.pick("What was recorded", "記録された版"))?;
        for entry in history.versions {
            writeln!(f, "- {}: {}", entry.recorded_at.format_exact(), entry.summary(lang))?;
        }
        Ok(())
    }
}

impl Display for Markdown<'_, RecordView<'_>> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(record, lang) = *self;
        let origin = record.origin;
        writeln!(
            f,
            "- {}, {}: {}",
            Escaped(origin.record),
            origin.label(lang),
            record.describe_role(lang)
        )?;
        if let Some(name) = record.name {
            writeln!(f, "  - {} {}", lang.pick("Named", "名称"), Escaped(name))?;
        }
        if let Some(year) = record.surveyed {
            writeln!(f, "  - {} {year}", lang.pick("Surveyed in", "調査年"))?;
        }
        writeln!(
            f,
            "  - {} {}, {} {}",
            lang.pick("From", "取得元"),
            Escaped(&origin.url.to_string()),
            lang.pick("retrieved", "取得"),
            origin.retrieved_at
        )?;
        for payload in record.list_shown_payloads() {
            writeln!(
                f,
                "  - {} {}: {}",
                lang.pick("SHA-256 of", "SHA-256"),
                Escaped(payload.file_name()),
                payload.sha256
            )?;
        }
        if let Some(omitted) = record.describe_omitted_payloads(lang) {
            writeln!(f, "  - {omitted}")?;
        }
        Ok(())
    }
}

impl Display for Markdown<'_, ValueView<'_>> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(value, lang) = *self;
        write!(f, "{}{}", Escaped(value.text_in(lang)), get_estimate_suffix(value, lang))
    }
}

fn get_estimate_suffix(value: &ValueView<'_>, lang: Lang) -> &'static str {
    if value.estimated { lang.pick(" (estimated)", "（推定）") } else { "" }
}

/// Displays untrusted text without any Markdown syntax or terminal control character taking effect.
pub(super) struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut previous = ' ';
        for character in self.0.chars() {
            match character {
                // An underscore inside a word starts no emphasis, and is common in file names.
                '_' if previous.is_alphanumeric() => f.write_char('_'),
                '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '#' | '~' | '&' | '$' => {
                    write!(f, "\\{character}")
                }
                _ if character.is_control() => f.write_char(' '),
                _ => f.write_char(character),
            }?;
            previous = character;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_is_escaped_and_control_characters_become_spaces() {
        assert_eq!(Escaped("*a|b*\n_file_name").to_string(), r"\*a\|b\* \_file_name");
    }
}
