//! Generates a template for a [`Recipe`](super::Recipe), the TOML file that imports a dataset as a layer,
//! from a file's name and columns. `tochi inspect --recipe` prints it.

use anyhow::Result;
use regex::Regex;
use tochi_formats::{Column, ValueType};
use tochi_model::layer::{AREA_CODE, CLASS, PAYLOAD};

/// The fields that tochi adds to the features of every layer.
const RESERVED_FIELD_NAMES: [&str; 3] = [AREA_CODE, CLASS, PAYLOAD];

/// Matches a file stem of the National Land Numerical Information (国土数値情報). In `A31-12_13_GML`,
/// the dataset is `A31`, the year 12, the prefecture `_13` and the suffix `_GML`.
const KSJ_STEM_PATTERN: &str =
    r"^(?<dataset>[A-Z]\d\d[a-z\d]*(?:-[a-z]+)*)-\d\d(?<prefecture>_\d\d)?(?<suffix>_.*)?$";

/// Returns the TOML of a recipe with one field for each of `columns`. The user must still fill in the
/// credit and the licence.
///
/// If `file_name` follows the convention of the National Land Numerical Information, the recipe also sets
/// `dataset`, and its file name pattern captures the year.
pub fn generate_recipe_template(file_name: &str, columns: &[Column]) -> Result<String> {
    let stem = file_name.split('.').next().unwrap_or_default();
    let (pattern, dataset) = build_file_name_pattern(stem)?;
    let pattern = to_toml_string(&pattern);
    let dataset_line =
        dataset.map_or_default(|dataset| format!("dataset = {}\n", to_toml_string(dataset)));
    let field_lines: String = columns.iter().map(format_field_line).collect();
    let title = to_toml_string(stem);
    Ok(format!(
        r#"name = "my-layer"
zooms = [5, 14]
{dataset_line}names = [{pattern}]

[features]
newest_only = true
fields = [
{field_lines}]

[about]
title = {title}
title_ja = {title}
credit = ""
licence = ""
caveat = ""
"#
    ))
}

/// Returns a regular expression for the files that are named like `stem`, and their dataset if `stem`
/// matches [`KSJ_STEM_PATTERN`].
fn build_file_name_pattern(stem: &str) -> Result<(String, Option<&str>)> {
    let Some(groups) = Regex::new(KSJ_STEM_PATTERN)?.captures(stem) else {
        return Ok((format!(r"^{}\.", regex::escape(stem)), None));
    };
    let get_group = |name| groups.name(name).map_or("", |group| group.as_str());
    let dataset = get_group("dataset");
    let prefecture_pattern =
        if get_group("prefecture").is_empty() { "" } else { r"_(?<prefecture>\d\d)" };
    let suffix_pattern = regex::escape(get_group("suffix"));
    let pattern = format!(r"^{dataset}-(?<year>\d\d){prefecture_pattern}{suffix_pattern}\.");
    Ok((pattern, Some(dataset)))
}

/// Returns the line of `fields` that reads `column`.
fn format_field_line(column: &Column) -> String {
    let mut field_name = column.name.to_lowercase().to_string();
    if RESERVED_FIELD_NAMES.contains(&field_name.as_str()) {
        field_name.insert_str(0, "own_");
    }
    let type_entry = match column.kind {
        ValueType::Int => r#"type = "integer", "#,
        ValueType::Float => r#"type = "number", "#,
        ValueType::Text => r#"type = "text", "#,
        _ => "",
    };
    let field_name = to_toml_string(&field_name);
    let column_name = to_toml_string(&column.name);
    format!(
        "    {{ name = {field_name}, name_ja = {column_name}, {type_entry}columns = [{column_name}] }},\n"
    )
}

fn to_toml_string(text: &str) -> String {
    toml::Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_ksj_file_name_gives_a_dataset_and_a_year_group() {
        assert_eq!(
            build_file_name_pattern("A31-12_13_GML").unwrap(),
            (r"^A31-(?<year>\d\d)_(?<prefecture>\d\d)_GML\.".to_owned(), Some("A31"))
        );
        assert_eq!(build_file_name_pattern("stations").unwrap(), (r"^stations\.".to_owned(), None));
    }
}
