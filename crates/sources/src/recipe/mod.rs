//! Recipes: TOML files that define a map layer by its file names, columns, classes and legend.
//!
//! The field names of the deserialized structs are the keys that `docs/recipes.md` describes.

mod catalog;
mod cells;
mod column_names;
mod data_source;
mod draft;
mod field_layout;
mod file_names;
mod identity;
mod layout;
mod name_pattern;
mod tile_api;
mod validation;

use std::ops::RangeInclusive;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tochi_formats::FileEntry;
use tochi_geo::Municipality;
use tochi_model::layer::{BuiltInLayer, FieldLabel, LayerMetadata};
use tochi_model::{Check, Diagnostic, Edition};

pub use self::catalog::RecipeCatalog;
pub(crate) use self::cells::CellLayout;
pub(crate) use self::column_names::{advance_column_number, list_column_spellings};
pub use self::data_source::DataSource;
pub use self::draft::generate_recipe_template;
pub(crate) use self::field_layout::{ColumnNames, FieldLayout, FieldType};
pub(crate) use self::file_names::{FileNameInfo, parse_year};
pub use self::layout::DatasetLayout;
use self::layout::Restriction;
pub(crate) use self::layout::{
    CLASS_TABLE, CodeTable, DirectDownload, EditionLayout, FeatureLayout, FileLayout, GridLayout,
    LayerFormat,
};
use self::name_pattern::FileNamePattern;
pub(crate) use self::tile_api::TileApi;
use crate::parse::{AddedCodes, Violation, Violations};

/// The name of the code list that maps a new year of a grid to an edition with the same layout.
pub(crate) const EDITIONS_TABLE: &str = "editions";

/// The definition of one map layer. Exactly one of `grid` and `features` is set.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    /// The layer's name in commands, URLs and object keys.
    pub name: String,
    /// The minimum and maximum zoom level of the tiles.
    pub zooms: [u8; 2],
    /// Shorthand for a first entry of `downloads`. Parsing moves it there.
    dataset: Option<String>,
    /// Shorthand for a first entry of `files`. Parsing moves it there.
    #[serde(default)]
    names: Vec<FileNamePattern>,
    #[serde(default)]
    pub(crate) files: Vec<FileLayout>,
    /// The datasets of the National Land Numerical Information (国土数値情報) that `tochi gather` downloads.
    #[serde(default)]
    pub downloads: Vec<DatasetLayout>,
    /// The files that `tochi gather` downloads from fixed URLs.
    pub(crate) direct_download: Option<DirectDownload>,
    /// The map tiles of the real-estate information library (不動産情報ライブラリ) that `tochi gather`
    /// downloads.
    pub(crate) tile_api: Option<TileApi>,
    #[serde(default)]
    restrictions: Vec<Restriction>,
    pub(crate) grid: Option<GridLayout>,
    pub(crate) features: Option<FeatureLayout>,
    /// The title, credit, licence and legend.
    pub about: LayerMetadata,
    /// The empty table that marks an overridable built-in recipe.
    built_in: Option<IgnoredAny>,
    /// The TOML source.
    #[serde(skip)]
    pub text: String,
    /// Caches [`Recipe::hash`].
    #[serde(skip)]
    hash: OnceLock<String>,
    /// Caches the SHA-256 of `text`.
    #[serde(skip)]
    text_hash: OnceLock<String>,
}

impl Recipe {
    /// Returns the zoom levels of the tiles.
    pub fn zooms(&self) -> RangeInclusive<u8> {
        self.zooms[0]..=self.zooms[1]
    }

    /// Returns whether this is a version of a recipe that ships with tochi.
    pub fn is_built_in(&self) -> bool {
        BuiltInLayer::is_built_in_recipe(&self.name, &self.text)
    }

    /// Returns whether this is a built-in recipe over which a user's recipe takes precedence, if that
    /// has the same name or matches the same files.
    pub fn is_overridable(&self) -> bool {
        self.built_in.is_some()
    }

    /// Returns whether the layer is stored as rasters instead of features.
    pub fn is_grid(&self) -> bool {
        self.grid.is_some()
    }

    /// Returns the file format, if the layer has a dedicated reader.
    pub(crate) fn layer_format(&self) -> Option<LayerFormat> {
        self.features.as_ref()?.reader
    }

    /// Returns whether the layer's files need code of their own, in addition to the recipe.
    pub fn has_dedicated_reader(&self) -> bool {
        self.layer_format().is_some()
    }

    /// Returns whether `tochi gather` can download the layer's files.
    pub fn has_publisher(&self) -> bool {
        !self.downloads.is_empty() || self.has_own_publisher() || self.tile_api.is_some()
    }

    /// Returns whether the layer has downloads that its reader lists.
    pub(crate) fn has_own_publisher(&self) -> bool {
        self.has_dedicated_reader() || self.direct_download.is_some()
    }

    /// Returns the first year whose files replace those of earlier years.
    pub(crate) fn whole_from(&self) -> Option<u16> {
        self.features.as_ref()?.whole_from
    }

    /// Returns whether a file of `year` adds to the files of earlier years, instead of replacing them.
    pub fn is_incremental_year(&self, year: u16) -> bool {
        self.whole_from().is_some_and(|first_year| year < first_year)
    }

    /// Returns whether the layer has no editions, so that it keeps only the newest data of each region.
    pub(crate) fn keeps_newest_only(&self) -> bool {
        self.features.as_ref().is_some_and(|features| features.newest_only)
    }

    /// Returns whether files need no edition, because their publisher does not date them.
    pub fn accepts_undated_files(&self) -> bool {
        self.has_dedicated_reader() && self.keeps_newest_only()
    }

    /// Returns whether the publisher dates none of the layer's files, so that they rank by their retrieval.
    pub fn is_never_dated(&self) -> bool {
        self.files.iter().all(|layout| layout.undated)
    }

    /// Returns whether `file` needs no edition.
    pub fn accepts_undated_file(&self, file: &FileEntry) -> bool {
        self.accepts_undated_files()
            || self.find_file_layout(file).is_some_and(|layout| layout.undated)
    }

    /// Returns the labels of the features' fields. A grid has none.
    pub fn list_field_labels(&self) -> Vec<FieldLabel> {
        let to_label = |field: &FieldLayout| FieldLabel {
            name: field.name.clone(),
            name_ja: field.name_ja.clone(),
            is_drawn: field.drawn.unwrap_or(field.history_from.is_none()),
        };
        self.features.iter().flat_map(|layout| &layout.fields).map(to_label).collect()
    }

    /// Returns the terms for a local file of `edition` and `area`, if they restrict redistribution.
    /// A downloaded file takes its terms from the publisher's page instead.
    pub fn find_restricted_terms(
        &self,
        edition: &Edition,
        area: Option<Municipality>,
    ) -> Option<&str> {
        self.restrictions
            .iter()
            .find(|restriction| restriction.applies_to(edition.year(), area))
            .map(|restriction| restriction.terms.as_str())
    }

    /// Returns whether this recipe reads a file of `year` into the same features as `earlier` did.
    /// It may have additional file layouts.
    pub fn is_compatible_with(&self, earlier: &Self, year: u16) -> bool {
        let fields = self.features.as_ref().map_or(&[][..], |layout| &layout.fields);
        let is_preserved = |old: &FileLayout| {
            self.files.iter().any(|new| new.is_compatible_with(old, fields, year))
        };
        let feature_layouts = self.features.as_ref().zip(earlier.features.as_ref());
        earlier.files.iter().all(is_preserved)
            && feature_layouts.is_none_or(|(new, old)| new.is_compatible_with(old, year))
    }

    /// Returns the edition of the layer that a file of `edition` is released in.
    pub fn get_release_edition(&self, edition: &Edition) -> Edition {
        if self.keeps_newest_only() { Edition::UNDATED } else { edition.clone() }
    }

    /// Returns the `[grid]` table. Fails for a layer of features.
    pub(crate) fn grid(&self) -> Result<&GridLayout> {
        self.grid.as_ref().with_context(|| format!("{} is not a grid", self.name))
    }

    /// Returns the layout of a grid in `year`. A year that the recipe lacks is a violation, until an
    /// operator maps it to a known edition in `codes`.
    pub(crate) fn get_edition_layout(
        &self,
        year: u16,
        codes: &AddedCodes,
    ) -> Result<&EditionLayout> {
        let editions = &self.grid()?.editions;
        let list_name = self.format_code_list_name(EDITIONS_TABLE);
        let find_mapped_year = || codes.get(&list_name, &year.to_string())?.as_ref()?.parse().ok();
        let Some(layout) = editions.get(&year).or_else(|| editions.get(&find_mapped_year()?))
        else {
            let cause = format!(
                "unknown layout: {} has no edition {year}, only {}",
                self.name,
                self.format_years()
            );
            bail!(Violations(vec![
                Violation::new(Check::Code, cause, Diagnostic::default())
                    .with_subject(format!("{list_name} {year}"))
            ]))
        };
        Ok(layout)
    }

    /// Returns the years of a grid's editions, separated by commas.
    pub(crate) fn format_years(&self) -> String {
        let years = self.grid.iter().flat_map(|grid| grid.editions.keys());
        years.map(u16::to_string).collect::<Vec<_>>().join(", ")
    }

    /// Returns the name under which codes are added to the recipe's `table`.
    pub(crate) fn format_code_list_name(&self, table: &str) -> String {
        format!("{}/{table}", self.name)
    }

    /// Returns the name of the code list that a grid uses in `year`.
    pub(crate) fn get_code_list_name(&self, year: u16, codes: &AddedCodes) -> Result<String> {
        Ok(self.format_code_list_name(&self.get_edition_layout(year, codes)?.table))
    }
}
