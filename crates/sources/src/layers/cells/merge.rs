//! Merges the cells that several files have for one first-order mesh.
//!
//! Files with the same fields are versions or parts of one table: the best version is used, and the parts
//! are summed. Tables with different fields are joined by mesh code.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use tochi_formats::{Feature, Text, Value};
use tochi_geo::Municipality;
use tochi_model::Citation;
use tochi_model::layer::{CLASS, MESH_CODE, PAYLOAD};

use super::replace_value;
use crate::layers::merge::FileFeatures;
use crate::recipe::{CellLayout, FeatureLayout, FileNameInfo, Recipe};

/// Sums are rounded to multiples of its inverse, which removes the error of binary fractions.
const SUM_SCALE: f64 = 1e9;

/// The names of the fields that a file has, or `None` if it has all.
type TableKey<'a> = Option<Vec<&'a String>>;

/// The area and the parts in a file's name, or `None` if it has neither.
type PartKey = Option<(Option<Municipality>, String)>;

/// Merges `files`, which are ordered from oldest to newest, by the `[features.cells]` of `recipe`.
pub(super) fn merge_tables(recipe: &Recipe, files: Vec<FileFeatures<'_>>) -> Vec<Feature> {
    let Some(layout @ FeatureLayout { cells: Some(cell_layout), .. }) = &recipe.features else {
        return Vec::new();
    };
    let file_count = files.len();
    let mut files_by_table = BTreeMap::<_, Vec<_>>::new();
    for (citation, cells) in files {
        let (table, part) = identify_file(recipe, citation);
        files_by_table.entry(table).or_default().push((part, cells));
    }
    // With one file for each table, all of them describe every cell, which then need not name any.
    if files_by_table.len() == file_count {
        for cell in files_by_table.values_mut().flatten().flat_map(|(_, cells)| cells) {
            cell.properties.retain(|(name, _)| name != PAYLOAD);
        }
    }
    let is_count = |name: &str| cell_layout.counts.iter().any(|count| count == name);
    let tables =
        files_by_table.into_values().map(|files| combine_cells(select_best(files), is_count));
    let mut cells = combine_cells(tables.collect(), |_| false);
    for cell in &mut cells {
        derive_values(recipe, layout, cell_layout, cell);
    }
    cells
}

/// Returns the table and the part that the file of `citation` has, by its name or that of its ZIP.
fn identify_file<'a>(recipe: &'a Recipe, citation: &Citation) -> (TableKey<'a>, PartKey) {
    let matched = citation.location().rsplit('/').find_map(|name| recipe.match_file_name(name));
    let Some((layout, FileNameInfo { area, parts, .. })) = matched else { return (None, None) };
    let table = layout.columns.as_ref().map(|columns| columns.keys().collect());
    (table, (area.is_some() || !parts.is_empty()).then_some((area, parts)))
}

/// Returns the cells of the `files` to use, which are ordered from oldest to newest. A whole file, whose
/// part is `None`, is used alone. Otherwise one file is used for each part. Among alternatives, the file
/// with the smallest cells wins, and then the newest.
pub(super) fn select_best<Part: Ord>(
    files: impl IntoIterator<Item = (Option<Part>, Vec<Feature>)>,
) -> Vec<Vec<Feature>> {
    // A smaller cell has a longer code.
    let get_code_length =
        |cells: &[Feature]| cells.first().and_then(|cell| cell.get_text(MESH_CODE)).map(str::len);
    let mut best_by_part = BTreeMap::<_, Vec<Feature>>::new();
    for (part, cells) in files {
        let best = best_by_part.entry(part).or_default();
        if get_code_length(&cells) >= get_code_length(best) {
            *best = cells;
        }
    }
    match best_by_part.remove(&None) {
        Some(whole) => vec![whole],
        None => best_by_part.into_values().collect(),
    }
}

/// Returns one cell for each code in `files`. The properties that satisfy `is_count` are summed.
pub(super) fn combine_cells(
    mut files: Vec<Vec<Feature>>,
    is_count: impl Fn(&str) -> bool,
) -> Vec<Feature> {
    if files.len() == 1 {
        return files.swap_remove(0);
    }
    let mut by_code = BTreeMap::<Option<Text>, Feature>::new();
    for cell in files.into_iter().flatten() {
        match by_code.entry(cell.get_text(MESH_CODE).map(Into::into)) {
            Entry::Vacant(entry) => drop(entry.insert(cell)),
            Entry::Occupied(entry) => add_values(entry.into_mut(), &cell, &is_count),
        }
    }
    by_code.into_values().collect()
}

/// Adds the counts of `other` to `cell`, fills the other nulls from it, and joins differing texts.
fn add_values(cell: &mut Feature, other: &Feature, is_count: impl Fn(&str) -> bool) {
    for (name, value) in &mut cell.properties {
        *value = match (&*value, other.get(name).unwrap_or(&Value::Null)) {
            (&Value::Int(first), &Value::Int(second)) if is_count(name) => {
                first.checked_add(second).into()
            }
            // A sum is unknown if either count is suppressed.
            (first, second) if is_count(name) => {
                let sum = first.as_f64().zip(second.as_f64()).map(|(first, second)| first + second);
                sum.map(|sum| (sum * SUM_SCALE).round() / SUM_SCALE).into()
            }
            (Value::Text(first), Value::Text(second)) if first != second || name == PAYLOAD => {
                format!("{first};{second}").as_str().into()
            }
            (Value::Null, second) => second.clone(),
            _ => continue,
        };
    }
}

/// Sets the percentages and the class of a merged `cell`.
fn derive_values(
    recipe: &Recipe,
    layout: &FeatureLayout,
    cell_layout: &CellLayout,
    cell: &mut Feature,
) {
    for percentage in &cell_layout.percentages {
        let whole: Option<f64> = percentage.whole.iter().map(|name| cell.get_number(name)).sum();
        let percent = cell.get_number(&percentage.part).zip(whole).map(|(part, whole)| {
            let exact = 100.0 * part / whole + percentage.offset;
            // The addition turns -0 into 0.
            (exact * 10.0).round() / 10.0 + 0.0
        });
        // A whole of 0 gives a number that is not finite, which becomes null.
        replace_value(cell, &percentage.field, percent.into());
    }
    let class = match &layout.class {
        Some(class) if !class.from.0.is_empty() => {
            cell.get(&class.field).and_then(|value| class.find_band(value))
        }
        // Parts that disagree have a joined class, which the legend lacks.
        _ => {
            let mut classes = recipe.about.legend.iter().map(|entry| entry.class.as_str());
            classes.find(|&class| cell.get_text(CLASS) == Some(class))
        }
    };
    cell.properties.retain(|(name, _)| name != CLASS);
    let class = class.or(cell_layout.default_class.as_deref());
    cell.properties.push((Text::const_new(CLASS), class.into()));
}
