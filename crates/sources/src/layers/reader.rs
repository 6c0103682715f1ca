//! The [`LayerReader`] trait, which has everything that varies by a layer's file format, and the
//! catalog of its implementations.
//!
//! A [`Recipe`] selects its format with the key `reader`. To add a format, add a variant to
//! [`LayerFormat`], implement the trait in a new module, and add its line to [`get_layer_reader`].

use anyhow::{Result, bail};
use tochi_formats::{Feature, FileEntry};
use tochi_model::layer::{Drawing, TownCentroids};

use super::cells::{jshis, liquefaction, population, table};
use super::fetch::{Selection, SelectionAxis, updates};
use super::merge::{self, FileFeatures};
use super::{FeatureCollector, api_tiles, borings, cadastre, detect, generic, transactions};
use crate::http::{Client, DownloadSpec, FetchSettings, Probe};
use crate::parse::Document;
use crate::recipe::{FeatureLayout, LayerFormat, Recipe};
use crate::source::{SourceUpdate, UpdateState};

/// Detects, parses, merges and downloads the files of one layer format.
///
/// Only [`Self::read_file`] is required. The defaults are those of a layer that its recipe alone
/// defines, except for [`Self::has_generic_format`].
pub(crate) trait LayerReader {
    // Parsing

    /// Parses `document`, and adds its features to `collector`.
    fn read_file(&self, document: &Document, collector: &mut FeatureCollector<'_>) -> Result<()>;

    /// Returns whether the files are in a general-purpose format such as GeoJSON, which
    /// `tochi tiles` and `tochi convert` open without the recipe.
    fn has_generic_format(&self) -> bool {
        false
    }

    // Detection

    /// Returns whether the name of `file`, or of its ZIP, assigns it to `recipe`.
    fn matches_file_name(&self, recipe: &Recipe, file: &FileEntry) -> bool {
        detect::matches_feature_file_name(recipe, file)
    }

    /// Returns whether `file` is a ZIP of this format that is parsed whole, and so is never expanded.
    fn is_package(&self, _file: &FileEntry) -> bool {
        false
    }

    /// Returns whether a file that starts with `head` has this format.
    fn matches_head(&self, _head: &str) -> bool {
        false
    }

    /// Returns the year of the edition of `file`, if its path has one.
    fn find_file_year(&self, recipe: &Recipe, file: &FileEntry) -> Option<u16> {
        recipe.find_file_year(file)
    }

    // Merging and drawing

    /// Returns whether several files contribute to one partition, whatever the recipe says.
    fn merges_partitions(&self) -> bool {
        false
    }

    /// Merges the features that `files`, ordered from oldest to newest, have for one partition.
    fn merge_files(
        &self,
        _recipe: &Recipe,
        files: Vec<FileFeatures<'_>>,
        _town_centroids: &TownCentroids,
    ) -> Vec<Feature> {
        merge::overlay_editions(files)
    }

    /// Returns how the partitions are turned into tiles.
    fn drawing(&self, _layout: &FeatureLayout) -> Drawing {
        Drawing::Features
    }

    /// Returns the singular noun for a feature in the summary of a run.
    fn record_noun(&self) -> &'static str {
        "feature"
    }

    // Downloading

    /// Returns how the publisher divides its files, or `None` if the recipe's file name patterns decide.
    fn selection_axis(&self) -> Option<SelectionAxis> {
        None
    }

    /// Returns the name of a setting that downloading needs and that `settings` lacks.
    fn find_missing_setting(&self, _settings: &FetchSettings) -> Option<&'static str> {
        None
    }

    /// Returns the small requests by which `tochi gather --check` tests this format's publisher.
    fn plan_probes(&self, _recipe: &Recipe) -> Vec<Probe> {
        Vec::new()
    }

    /// Returns the files that this format's publisher offers for `selection`. The datasets in a
    /// recipe's `downloads` are listed by [`super::fetch::ksj`] instead.
    fn list_downloads(
        &self,
        _client: &Client<'_>,
        recipe: &Recipe,
        _selection: &Selection,
    ) -> Result<Vec<DownloadSpec>> {
        bail!("the layer {} has no publisher", recipe.name)
    }

    /// Returns whether the publisher lists its files. Otherwise their URLs are computed, and only a
    /// request shows whether one exists or has changed.
    fn has_listing(&self, recipe: &Recipe) -> bool {
        recipe.direct_download.is_none()
    }

    /// Returns updates for those of the `offered` files that are new or changed. By default the
    /// listing and the files' headers are compared with the download cache.
    fn check_updates(
        &self,
        client: &Client<'_>,
        state: &dyn UpdateState,
        recipe: &Recipe,
        offered: Vec<DownloadSpec>,
    ) -> Result<Vec<SourceUpdate>> {
        updates::find_updates_by_edition(client, state, recipe, offered)
    }
}

/// Returns the implementation of `format`.
pub(super) fn get_layer_reader(format: LayerFormat) -> &'static dyn LayerReader {
    match format {
        LayerFormat::Cadastre => &cadastre::CadastreReader,
        LayerFormat::Borings => &borings::BoringsReader,
        LayerFormat::Liquefaction => &liquefaction::LiquefactionReader,
        LayerFormat::Population => &population::PopulationReader,
        LayerFormat::Transactions => &transactions::TransactionsReader,
        LayerFormat::Jshis => &jshis::JshisReader,
    }
}

impl Recipe {
    /// Returns the reader of the layer's format, or a generic one if the recipe names no format.
    pub(crate) fn reader(&self) -> &'static dyn LayerReader {
        match self.layer_format() {
            Some(format) => get_layer_reader(format),
            None if self.tile_api.is_some() => &api_tiles::ApiTileReader,
            None if self.has_cell_layout() => &table::CellTableReader,
            None => &generic::GenericReader,
        }
    }

    fn has_cell_layout(&self) -> bool {
        self.features.as_ref().is_some_and(|layout| layout.cells.is_some())
    }

    /// Describes the rows of a merged partition's files that are no feature of their own.
    pub fn describe_merged_rows(&self) -> &'static str {
        if self.has_cell_layout() {
            "rows combined with another file's row for the same cell, or superseded by a newer or finer file"
        } else {
            "rows superseded by a newer or more complete file"
        }
    }

    /// Returns whether a partition is merged from several files.
    pub fn is_merged(&self) -> bool {
        self.whole_from().is_some() || self.reader().merges_partitions()
    }

    /// Returns how the partitions are turned into tiles.
    pub fn drawing(&self) -> Drawing {
        self.features.as_ref().map_or(Drawing::Grid, |layout| self.reader().drawing(layout))
    }

    /// Returns the singular noun for a record of the layer in the summary of a run.
    pub fn record_noun(&self) -> &'static str {
        if self.is_grid() { "cell" } else { self.reader().record_noun() }
    }
}

#[cfg(test)]
mod tests {
    use crate::recipe::RecipeCatalog;

    #[test]
    fn record_noun_and_merging_follow_from_the_format() {
        let recipes = RecipeCatalog::default();
        for (name, expected) in [
            ("landuse", ("cell", false)),
            ("boundaries", ("feature", false)),
            ("cadastre", ("parcel", false)),
            ("borings", ("boring", true)),
            ("liquefaction", ("cell", true)),
            ("population", ("cell", true)),
            ("earthquake", ("cell", true)),
            ("future-population", ("cell", true)),
            ("transactions", ("sale", true)),
        ] {
            let recipe = recipes.get_by_name(name).unwrap();
            assert_eq!((recipe.record_noun(), recipe.is_merged()), expected, "{name}");
        }
    }
}
