//! Reads and downloads the tables of J-SHIS, the seismic hazard information service of the National
//! Research Institute for Earth Science and Disaster Resilience (NIED).

use anyhow::Result;
use tochi_formats::Feature;
use tochi_model::layer::{Drawing, TownCentroids};

use super::{merge, table};
use crate::http::{Client, DownloadSpec, Probe};
use crate::layers::FeatureCollector;
use crate::layers::fetch::{Selection, SelectionAxis, jshis};
use crate::layers::merge::FileFeatures;
use crate::layers::reader::LayerReader;
use crate::parse::Document;
use crate::recipe::{FeatureLayout, Recipe};

pub(in crate::layers) struct JshisReader;

impl LayerReader for JshisReader {
    fn read_file(&self, document: &Document, collector: &mut FeatureCollector<'_>) -> Result<()> {
        table::read_cells(document, collector)
    }

    fn merges_partitions(&self) -> bool {
        true
    }

    fn merge_files(
        &self,
        recipe: &Recipe,
        files: Vec<FileFeatures<'_>>,
        _town_centroids: &TownCentroids,
    ) -> Vec<Feature> {
        merge::merge_tables(recipe, files)
    }

    fn drawing(&self, _layout: &FeatureLayout) -> Drawing {
        Drawing::Cells
    }

    fn record_noun(&self) -> &'static str {
        "cell"
    }

    fn selection_axis(&self) -> Option<SelectionAxis> {
        Some(SelectionAxis::Mesh)
    }

    fn has_listing(&self, _recipe: &Recipe) -> bool {
        false
    }

    fn plan_probes(&self, recipe: &Recipe) -> Vec<Probe> {
        jshis::plan_probes(recipe)
    }

    fn list_downloads(
        &self,
        client: &Client<'_>,
        recipe: &Recipe,
        selection: &Selection,
    ) -> Result<Vec<DownloadSpec>> {
        jshis::list_tables(client, recipe, selection)
    }
}
