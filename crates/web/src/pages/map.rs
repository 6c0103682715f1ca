//! The map page. Its behaviour is in `static/map.js`.

use askama::Template;
use axum::extract::State;
use axum::response::Response;
use serde_json::json;
use tochi_query::buildings::current;
use tochi_query::layers::BUILDINGS;

use super::context::RequestContext;
use super::map_layers::LayerToggle;
use super::static_files::AssetLink;
use super::{render_page, static_files};
use crate::error::Error;
use crate::state::SharedState;

#[derive(Template)]
#[template(path = "map.html")]
struct MapTemplate<'a> {
    context: RequestContext,
    toggles: Vec<LayerToggle<'a>>,
    has_buildings: bool,
    style_sheet: AssetLink,
    /// The JSON configuration that `map.js` reads.
    config: String,
}

/// Handles `/`.
pub async fn get_map_page(
    State(state): SharedState,
    context: RequestContext,
) -> Result<Response, Error> {
    let live = state.load_live().await?;
    let buildings = live.tilesets.iter().find(|tileset| tileset.name == BUILDINGS);
    if let Some(buildings) = buildings.filter(|tileset| tileset.initial_center.get().is_none()) {
        let center = state.read(|_, tx| current::find_initial_map_center(tx)).await?;
        buildings.initial_center.get_or_init(|| center);
    }
    let toggles = LayerToggle::from_tilesets(&live.tilesets);
    let failed_tilesets = live.tilesets.iter().filter(|tileset| tileset.archive.is_failed());
    let center = buildings.and_then(|tileset| *tileset.initial_center.get()?);
    let config = json!({
        "failedSources": failed_tilesets.map(|tileset| &tileset.name).collect::<Vec<_>>(),
        "library": static_files::get_maplibre_link("maplibre-gl.mjs"),
        "worker": static_files::get_maplibre_link("maplibre-gl-worker.mjs"),
        "home": center.map(|center| [center.lon(), center.lat()]),
        "bounds": toggles.first().map(|toggle| toggle.views[0].manifest().summary.bounds),
    });
    let style_sheet = static_files::get_maplibre_link("maplibre-gl.css");
    render_page(&MapTemplate {
        context,
        toggles,
        has_buildings: buildings.is_some(),
        style_sheet,
        config: config.to_string(),
    })
}
