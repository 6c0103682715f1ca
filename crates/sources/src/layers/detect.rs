//! Detects which files belong to a layer's [`Recipe`], and which of them duplicate another.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use strum::VariantArray;
use tochi_formats::{FileEntry, Format};

use super::reader::{LayerReader, get_layer_reader};
use crate::parse::SNIFFED_BYTES;
use crate::recipe::{LayerFormat, Recipe};
use crate::registry::plateau;

fn is_geojson(entry: &FileEntry) -> bool {
    matches!(Format::from_path(entry.name().as_ref()), Some(Format::GeoJson | Format::GeoJsonLines))
}

/// Returns whether `entry` has the extension of a single-file feature format.
pub fn has_feature_extension(entry: &FileEntry) -> bool {
    Format::from_path(entry.name().as_ref()).is_some()
}

/// Returns whether the name of `file` or of its ZIP matches `recipe`, and `skip` does not exclude it.
pub fn is_layer_file(recipe: &Recipe, file: &FileEntry) -> bool {
    // A grid's Shapefiles are detected by their prefix or their columns instead.
    let Some(layout) = &recipe.features else {
        return is_geojson(file) && recipe.matches_file(file);
    };
    let name = file.name().to_lowercase();
    recipe.reader().matches_file_name(recipe, file)
        && !layout.skip.iter().any(|part| name.contains(&part.to_lowercase()))
}

/// The default of [`LayerReader::matches_file_name`], for files in a general-purpose format.
pub(super) fn matches_feature_file_name(recipe: &Recipe, file: &FileEntry) -> bool {
    let has_geometry = is_geojson(file) || file.has_extension("shp");
    // A matching ZIP assigns only its files with geometry, and not the tables packed with them.
    (has_geometry || has_feature_extension(file)) && recipe.matches_file(file)
        || has_geometry && recipe.matches_parent_zip(file)
}

/// Returns the first format whose reader satisfies `is_match`.
fn find_format(is_match: impl Fn(&dyn LayerReader) -> bool) -> Option<LayerFormat> {
    LayerFormat::VARIANTS.iter().copied().find(|&format| is_match(get_layer_reader(format)))
}

/// Returns whether `file` is a ZIP that its reader parses whole, so that listings must not expand it.
pub fn is_package(file: &FileEntry) -> bool {
    find_format(|reader| reader.is_package(file)).is_some()
}

/// Detects a format that has a dedicated reader by the contents of `file`. If `is_only_file`, the user
/// named only this file, and its extension is ignored.
pub fn detect_format(file: &FileEntry, is_only_file: bool) -> Result<Option<LayerFormat>> {
    if let Some(format) = find_format(|reader| reader.is_package(file)) {
        return Ok(Some(format));
    }
    let is_text =
        ["xml", "csv", "tsv", "json"].iter().any(|extension| file.has_extension(extension));
    let is_candidate = is_only_file || is_text && !plateau::is_companion(file);
    if !is_candidate {
        return Ok(None);
    }
    let head = file.read_head_text(SNIFFED_BYTES)?;
    Ok(find_format(|reader| reader.matches_head(&head)))
}

/// Returns the paths of the `files` whose features are also in another: the same dataset in a second
/// format or encoding, or a municipality's file next to its prefecture's.
pub fn find_duplicate_paths<'a>(
    files: impl Iterator<Item = (&'a Recipe, &'a FileEntry)>,
) -> BTreeSet<String> {
    let mut files: Vec<_> =
        files.filter(|(_, file)| is_geojson(file) || file.has_extension("shp")).collect();
    // Of one dataset in both formats, the Shapefile comes first, and is kept.
    files.sort_by_key(|(_, file)| is_geojson(file));
    // Returns the group within which a prefecture's file supersedes others, and whether `file` is one.
    let find_group = |recipe: &'a Recipe, file: &'a FileEntry| {
        if !recipe.features.as_ref()?.by_municipality {
            return None;
        }
        let name_info = recipe.parse_file_name(file);
        let area = name_info.area?;
        let layout = recipe.find_file_layout(file).map(std::ptr::from_ref);
        let group = (file.zip().map(FileEntry::path), layout, name_info.year, area.prefecture());
        Some((group, area.is_prefecture()))
    };
    let groups_with_prefecture: BTreeSet<_> = files
        .iter()
        .filter_map(|&(recipe, file)| find_group(recipe, file))
        .filter_map(|(group, is_prefecture)| is_prefecture.then_some(group))
        .collect();
    let mut first_paths = BTreeMap::new();
    let is_duplicate = |&(recipe, file): &(&'a Recipe, &'a FileEntry)| {
        let dataset = tochi_formats::build_dataset_key(file);
        let is_second_copy = *first_paths.entry(dataset).or_insert(file.path()) != file.path();
        is_second_copy
            || find_group(recipe, file).is_some_and(|(group, is_prefecture)| {
                !is_prefecture && groups_with_prefecture.contains(&group)
            })
    };
    files.into_iter().filter(is_duplicate).map(|(_, file)| file.path().to_owned()).collect()
}
