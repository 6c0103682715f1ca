//! The built-in layers, whose recipes (TOML import configurations) are the files in `recipes/`.
//!
//! Each recipe ends with a `[built_in]` table, which places the layer in site reports and in
//! `tochi match`. A report also lists the built-in layers that are not loaded, so it looks a layer up
//! here by name, and not in the manifest of a release.

use std::sync::{LazyLock, OnceLock};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::metadata::LayerMetadata;
use super::placement::Placement;

/// The text of each file in `recipes/`, which the build script lists.
const RECIPE_FILES: &[&str] = include!(concat!(env!("OUT_DIR"), "/recipes.rs"));

pub(super) const PLACEMENT_HEADER: &str = "\n[built_in]\n";

/// All built-in layers, in the order in which commands list them.
#[expect(clippy::expect_used, reason = "the files are compiled in, and a unit test parses each")]
pub static BUILT_IN_LAYERS: LazyLock<Vec<BuiltInLayer>> = LazyLock::new(|| {
    let mut layers: Vec<_> = RECIPE_FILES
        .iter()
        .map(|file| BuiltInLayer::parse(file).expect("invalid built-in recipe"))
        .collect();
    layers.sort_by_key(|layer| layer.placement.list_order);
    layers
});

/// The hazards that a building's own values can have, but no layer has. Each has the `[about]` and
/// `[built_in]` tables of a recipe, so that a report treats it as it does a layer's.
#[expect(clippy::expect_used, reason = "the file is compiled in, and a unit test parses it")]
pub static BUILDING_ONLY_HAZARDS: LazyLock<[BuiltInLayer; 1]> = LazyLock::new(|| {
    let file = include_str!("../../recipes/building_only/reservoir-flood.toml");
    [BuiltInLayer::parse(file).expect("invalid built-in recipe")]
});

/// A layer whose recipe is compiled into tochi.
#[derive(Debug)]
pub struct BuiltInLayer {
    pub name: &'static str,
    /// The title in English and in Japanese.
    pub titles: [&'static str; 2],
    /// The recipe without the keys of its `[built_in]` table, so that a change there invalidates no
    /// release. It has the header of that table unless the name is [reserved](Self::is_reserved_name).
    pub recipe_text: &'static str,
    pub placement: Placement,
    metadata: OnceLock<LayerMetadata>,
}

impl BuiltInLayer {
    /// Reads the name, the titles and the placement. The rest of the file is not parsed here, because
    /// every command that prints a report would pay for it.
    fn parse(file: &'static str) -> Result<Self> {
        let find_string = |key: &str| {
            file.lines()
                .find_map(|line| line.strip_prefix(key)?.strip_prefix(" = \"")?.strip_suffix('"'))
                .with_context(|| format!("expected a line of the form `{key} = \"…\"`"))
        };
        let name = find_string("name")?;
        let (recipe_text, placement) = file
            .split_once(PLACEMENT_HEADER)
            .with_context(|| format!("recipe {name}: expected `[built_in]` as the last table"))?;
        let recipe_text = match file.strip_suffix(placement) {
            Some(with_header) if !Self::is_reserved_name(name) => with_header,
            _ => recipe_text,
        };
        Ok(Self {
            name,
            titles: [find_string("title")?, find_string("title_ja")?],
            recipe_text,
            metadata: OnceLock::new(),
            placement: toml::from_str(placement).with_context(|| format!("recipe {name}"))?,
        })
    }

    /// Returns the recipe's `[about]` table, which is parsed on first use.
    pub fn load_metadata(&self) -> Result<&LayerMetadata> {
        #[derive(Deserialize)]
        struct Recipe {
            about: LayerMetadata,
        }
        self.metadata.get().map_or_else(
            || {
                let Recipe { about } = toml::from_str(self.recipe_text)
                    .with_context(|| format!("recipe {}", self.name))?;
                Ok(self.metadata.get_or_init(|| about))
            },
            Ok,
        )
    }

    /// Returns the built-in layer `name`. A loaded layer of that name can be a user's instead, which
    /// [`Self::from_recipe`] detects.
    pub fn from_name(name: &str) -> Option<&'static Self> {
        BUILT_IN_LAYERS.iter().find(|layer| layer.name == name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layer::ReportSection;

    /// Returns the names of the layers of `section`, in the order of the report.
    fn list_names(section: ReportSection) -> Vec<&'static str> {
        let mut layers: Vec<_> =
            BUILT_IN_LAYERS.iter().filter(|layer| layer.placement.section == section).collect();
        layers.sort_by_key(|layer| layer.placement.section_order);
        layers.into_iter().map(|layer| layer.name).collect()
    }

    #[test]
    fn each_single_layer_section_has_exactly_one_layer() {
        use ReportSection::{Borings, Parcels, Population, Sales};
        for section in [Parcels, Population, Borings, Sales] {
            assert_eq!(list_names(section).len(), 1, "{section:?}");
        }
    }

    #[test]
    fn the_hazards_of_the_first_release_keep_their_indexes_in_a_report() {
        let expected =
            ["flood", "inland-flood", "storm-surge", "tsunami", "landslide", "liquefaction"];
        assert_eq!(list_names(ReportSection::Hazards)[..expected.len()], expected);
    }

    #[test]
    fn building_values_and_columns_name_kinds_and_classes_of_their_recipe() {
        for layer in BUILT_IN_LAYERS.iter().chain(BUILDING_ONLY_HAZARDS.iter()) {
            let placement = &layer.placement;
            let LayerMetadata { kinds, legend, .. } = layer.load_metadata().unwrap();
            let mut names: Vec<_> = kinds.iter().map(|kind| &kind.kind).collect();
            for value in &placement.building_values {
                let is_known =
                    value.kind.as_ref().map_or(names.is_empty(), |kind| names.contains(&kind));
                assert!(is_known, "{}: {value:?}", layer.name);
                for class in value.classes.0.keys() {
                    assert!(legend.iter().any(|entry| entry.class == *class), "{class}");
                }
            }
            names.extend(placement.subsets.iter().map(|subset| &subset.name));
            let match_kinds = placement.match_columns.iter().map(|column| &column.kind);
            let summary_kinds = placement.summary_columns.iter().map(|column| &column.kind);
            for kind in match_kinds.chain(summary_kinds).flatten() {
                assert!(names.contains(&kind), "{}: {kind}", layer.name);
            }
        }
    }

    #[test]
    fn each_labelled_property_is_a_field_of_its_recipe() {
        for layer in BUILT_IN_LAYERS.iter() {
            for property in layer.placement.value_labels_ja.keys() {
                let field_start = format!("{{ name = \"{property}\"");
                assert!(layer.recipe_text.contains(&field_start), "{}: {property}", layer.name);
            }
        }
    }

    #[test]
    fn the_name_and_the_titles_equal_those_of_the_parsed_recipe() {
        for layer in BUILT_IN_LAYERS.iter() {
            let recipe: toml::Table = toml::from_str(layer.recipe_text).unwrap();
            assert_eq!(recipe["name"].as_str(), Some(layer.name));
            assert_eq!(recipe["about"]["title"].as_str(), Some(layer.titles[0]));
            assert_eq!(recipe["about"]["title_ja"].as_str(), Some(layer.titles[1]));
            assert_eq!(
                recipe.contains_key("built_in"),
                !BuiltInLayer::is_reserved_name(layer.name)
            );
        }
    }
}
