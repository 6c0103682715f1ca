//! The reader of a layer whose recipe has a `tile_api`. Each file is one GeoJSON map tile of the
//! real-estate information library (不動産情報ライブラリ).

use anyhow::{Context, Result};

use super::FeatureCollector;
use super::fetch::{Selection, SelectionAxis, reinfolib};
use super::generic::GenericReader;
use super::reader::LayerReader;
use crate::http::{Client, DownloadSpec, FetchSettings, Probe};
use crate::parse::Document;
use crate::recipe::Recipe;

pub(super) struct ApiTileReader;

impl LayerReader for ApiTileReader {
    fn read_file(&self, document: &Document, collector: &mut FeatureCollector<'_>) -> Result<()> {
        GenericReader.read_file(document, collector)
    }

    fn has_generic_format(&self) -> bool {
        true
    }

    fn selection_axis(&self) -> Option<SelectionAxis> {
        Some(SelectionAxis::Tile)
    }

    fn find_missing_setting(&self, settings: &FetchSettings) -> Option<&'static str> {
        reinfolib::find_missing_setting(settings)
    }

    fn plan_probes(&self, recipe: &Recipe) -> Vec<Probe> {
        vec![reinfolib::plan_probe(recipe)]
    }

    fn list_downloads(
        &self,
        client: &Client<'_>,
        recipe: &Recipe,
        selection: &Selection,
    ) -> Result<Vec<DownloadSpec>> {
        let api = recipe.tile_api.as_ref().context("the recipe has no `tile_api`")?;
        let mut specs = reinfolib::list_tile_downloads(client, recipe, selection, api)?;
        for spec in &mut specs {
            // The API can answer a tile without features with status 404.
            spec.is_optional = true;
        }
        Ok(specs)
    }
}
