//! Reads the real-estate information library's liquefaction susceptibility. Each file is one GeoJSON
//! map tile, whose features are cells of the standard grid (mesh, JIS X 0410).

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use tochi_formats::{Feature, Text};
use tochi_geo::Cell;
use tochi_model::Check;
use tochi_model::layer::{Drawing, MESH_CODE, TownCentroids};

use super::encode_cell;
use crate::http::{Client, DownloadSpec, FetchSettings, Probe};
use crate::layers::fetch::{Selection, SelectionAxis, reinfolib};
use crate::layers::merge::{FileFeatures, deduplicate_features};
use crate::layers::reader::LayerReader;
use crate::layers::{FeatureCollector, generic};
use crate::parse::{Document, MAX_OUT_OF_BOUNDS_M};
use crate::recipe::{FeatureLayout, Recipe, TileApi};

const API_NAME: &str = "XKT025";
/// The lowest zoom level of the API, which needs the fewest requests.
const API_ZOOM: u8 = 13;

pub(in crate::layers) struct LiquefactionReader;

impl LayerReader for LiquefactionReader {
    fn read_file(&self, document: &Document, collector: &mut FeatureCollector<'_>) -> Result<()> {
        let needs_shape = true;
        let cell_count = generic::map_rows(
            collector,
            needs_shape,
            |_| generic::open_features(document),
            add_cell,
        )?;
        // A map tile may be all sea.
        if cell_count == 0 {
            collector.diagnostics.add("files with no feature", collector.file);
        }
        Ok(())
    }

    fn has_generic_format(&self) -> bool {
        true
    }

    fn merges_partitions(&self) -> bool {
        true
    }

    /// A cell on the edge of a map tile also occurs in the adjacent tile.
    fn merge_files(
        &self,
        _recipe: &Recipe,
        files: Vec<FileFeatures<'_>>,
        _town_centroids: &TownCentroids,
    ) -> Vec<Feature> {
        deduplicate_features(files, |cell| cell.get_text(MESH_CODE).map(Text::from))
    }

    fn drawing(&self, _layout: &FeatureLayout) -> Drawing {
        Drawing::Cells
    }

    fn record_noun(&self) -> &'static str {
        "cell"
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
        let api = TileApi { name: API_NAME.into(), zoom: API_ZOOM, parameters: BTreeMap::new() };
        reinfolib::list_tile_downloads(client, recipe, selection, &api)
    }
}

/// Adds a cell. Its geometry is rebuilt from its code, because map tiles clip and round it.
fn add_cell(mut feature: Feature, collector: &mut FeatureCollector<'_>) -> Result<()> {
    let code = feature.get_text(MESH_CODE).unwrap_or_default();
    let Some((cell, size)) = Cell::from_census_code(code) else {
        bail!(
            collector
                .file
                .error(format!("{code:?} is not a code of the census mesh"))
                .with_location(feature.location)
                .with_check(Check::Code)
        )
    };
    let published_bounds = feature.bounds();
    feature.geometry = encode_cell(cell, size);
    collector.check_bounds(published_bounds.buffer(MAX_OUT_OF_BOUNDS_M), &feature);
    collector.add_feature(&cell.mesh.to_string(), None, None, feature);
    Ok(())
}
