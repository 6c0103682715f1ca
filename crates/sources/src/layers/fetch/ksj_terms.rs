//! Interprets the terms of use on a dataset page of the National Land Numerical Information (国土数値情報).

use std::sync::LazyLock;

use regex::Regex;
use tochi_geo::Municipality;

/// The words for non-commercial, limited, conditional and forbidden use.
const RESTRICTION_KEYWORDS: [&str; 4] = ["非商用", "制限", "条件付", "不可"];
/// In a page's terms, the prefectures with open data are listed between these two strings.
const OPEN_LIST_DELIMITERS: [&str; 2] = ["利用可（商用利用可・再配信可）", "条件付"];

/// Returns the part of `page_terms` for a file of `year`, if it restricts the file's use. A page can
/// give terms for each year, and for the current data of each `prefecture`.
pub(super) fn find_restricted_terms(
    page_terms: &str,
    year: Option<u16>,
    prefecture: Option<Municipality>,
) -> Option<String> {
    let section = year.and_then(|year| find_year_section(page_terms, year));
    let terms = section.unwrap_or(page_terms).trim();
    let [open_list_start, open_list_end] = OPEN_LIST_DELIMITERS;
    let open_list =
        terms.split_once(open_list_start).and_then(|(_, rest)| rest.split(open_list_end).next());
    match prefecture.map(Municipality::prefecture_name).zip(open_list) {
        Some((name, open_list))
            if open_list
                .split(|character: char| !character.is_alphanumeric())
                .any(|word| word == name) =>
        {
            None
        }
        Some((name, _)) => Some(format!("{name}: {terms}")),
        None => RESTRICTION_KEYWORDS.iter().any(|word| terms.contains(word)).then(|| terms.into()),
    }
}

/// Returns the section of `page_terms` whose heading names `year`, with that heading.
fn find_year_section(page_terms: &str, year: u16) -> Option<&str> {
    // A heading is a list of years such as `2023年度（令和5年度）、2021年度（令和3年度）：`, or "all others".
    static HEADING: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new("([0-9]{4}年度?（[^）]*）、?)+：|上記以外：").ok());
    let year_text = format!("{year}年");
    let mut headings = HEADING.as_ref()?.find_iter(page_terms);
    let start = headings.find(|heading| heading.as_str().contains(&year_text))?.start();
    page_terms.get(start..headings.next().map_or(page_terms.len(), |next| next.start()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_restricted(page_terms: &str, year: u16) -> bool {
        find_restricted_terms(page_terms, Some(year), None).is_some()
    }

    #[test]
    fn a_heading_can_name_several_years() {
        let terms = "2030年度（架空）、2028年度（架空）：自由 2020年度（架空）：非商用";
        assert_eq!([2030, 2028, 2020].map(|year| is_restricted(terms, year)), [false, false, true]);
    }

    #[test]
    fn the_terms_of_all_other_years_do_not_apply_to_a_named_year() {
        let terms = "2030年度（架空）：自由 上記以外：非商用";
        assert_eq!([2030, 2020].map(|year| is_restricted(terms, year)), [false, true]);
    }
}
