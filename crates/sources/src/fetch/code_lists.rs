//! Lists the official code lists of all sources, and downloads their current versions.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use tochi_formats::FileEntry;
use tochi_formats::table::text_table;

use crate::http::{Client, Request};
use crate::layers;
use crate::parse::parse_gml_dictionary;
use crate::recipe::RecipeCatalog;
use crate::registry::iter_registry_sources;
use crate::source::{CodeList, RegistrySource};

/// Returns the code lists of all registry sources and of all layers in `recipes`.
pub fn list_code_lists(recipes: &RecipeCatalog) -> Result<Vec<CodeList>> {
    let mut lists: Vec<_> =
        iter_registry_sources().flat_map(RegistrySource::list_code_lists).collect();
    lists.extend(recipes.list_all()?.iter().flat_map(layers::code_lists::list_code_lists));
    Ok(lists)
}

/// Returns the code list and the code that the `subject` of a violation names.
pub fn find_code_list<'a>(
    recipes: &RecipeCatalog,
    subject: &'a str,
) -> Result<(CodeList, &'a str)> {
    let (name, code) = subject.split_once(' ').unwrap_or_default();
    let list = list_code_lists(recipes)?.into_iter().find(|list| list.name == name);
    Ok((list.with_context(|| format!("there is no longer a code list {name}"))?, code))
}

/// Downloads a code list, and returns the label of each code. Fails if the list has none of
/// `known_codes`, since the page is then about something else.
pub fn fetch_official_codes(
    client: &Client<'_>,
    request: &Request,
    known_codes: &[String],
) -> Result<BTreeMap<String, String>> {
    let file = client.get_entry(request)?;
    let codes = if file.has_extension("xml") {
        parse_gml_dictionary(&file)?
    } else {
        parse_html_table(&file)?
    };
    ensure!(
        known_codes.iter().any(|code| codes.contains_key(code)),
        file.error("the page has none of the known codes, so it is no longer the code list")
    );
    Ok(codes)
}

/// Parses tables with a code and a label in either order. An unused code has a dash for its label.
fn parse_html_table(file: &FileEntry) -> Result<BTreeMap<String, String>> {
    let is_code =
        |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let rows = text_table::parse_html_tables(&text_table::read_text(file)?)?.concat();
    let codes = rows.into_iter().filter_map(|(_, cells)| {
        let [first, second] = [cells.first()?, cells.get(1)?].map(|cell| cell.trim().to_owned());
        let [code, label] = if is_code(&first) { [first, second] } else { [second, first] };
        (is_code(&code) && label.chars().any(char::is_alphanumeric)).then_some((code, label))
    });
    Ok(codes.collect())
}
