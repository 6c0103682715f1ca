//! Builds the MapLibre style, which has a source for each live (currently served) layer release.

use axum::Json;
use axum::extract::State;
use serde_json::{Map, Value, json};
use tochi_query::layers::{BUILDINGS, CLASS, KIND};

use super::map_layers::{LayerToggle, LayerView};
use crate::error::Error;
use crate::http::urls::Origin;
use crate::state::SharedState;

/// The color of a layer that has no legend.
const DEFAULT_COLOR: &str = "#6b5b73";
/// The color of a feature whose class is not in the legend.
const UNKNOWN_CLASS_COLOR: &str = "#cccccc";
/// The extrusion height of a building whose height is unknown.
const DEFAULT_HEIGHT_M: u32 = 3;
/// The ID of the basemap's source and layer. `static/failures.js` has it too.
const BASEMAP_ID: &str = "_basemap";

/// Handles `/style.json`. Only the first layer and the buildings are initially visible.
pub async fn get_map_style(
    State(state): SharedState,
    origin: Origin,
) -> Result<Json<Value>, Error> {
    let live = state.load_live().await?;
    let mut sources = Map::new();
    let mut layers = vec![json!({
        "id": "background",
        "type": "background",
        "paint": { "background-color": "#f3f1ec" },
    })];
    if let Some(tiles) = &state.options.basemap.0 {
        let source = json!({
            "type": "raster",
            "tiles": [tiles.url_template],
            "tileSize": 256,
            "maxzoom": 18,
            "attribution": tiles.attribution,
        });
        sources.insert(BASEMAP_ID.into(), source);
        layers.push(json!({
            "id": BASEMAP_ID,
            "type": "raster",
            "source": BASEMAP_ID,
            "paint": { "raster-saturation": -0.6 },
        }));
    }

    let toggles = LayerToggle::from_tilesets(&live.tilesets);
    let visible_view_id = toggles.first().map(|toggle| toggle.default_view().id());
    let mut views: Vec<_> = toggles.iter().flat_map(|toggle| &toggle.views).collect();
    // A grid has a colour nearly everywhere, so it would hide any zones below it.
    views.sort_by_key(|view| !view.manifest().spec.is_drawn_as_grid());
    let (fill_layers, line_and_point_layers): (Vec<_>, Vec<_>) = views
        .into_iter()
        .flat_map(|view| build_view_layers(view, Some(view.id()) == visible_view_id))
        .partition(|layer| layer["type"] == "fill");
    // From the bottom up: all fills, the buildings, and then all lines and points.
    layers.extend(fill_layers);
    if live.tilesets.iter().any(|tileset| tileset.name == BUILDINGS) {
        layers.push(build_buildings_layer());
    }
    layers.extend(line_and_point_layers);

    for tileset in &live.tilesets {
        let mut source = tileset.describe_source(&origin);
        source["type"] = "vector".into();
        sources.insert(tileset.name.clone(), source);
    }
    Ok(Json(json!({ "version": 8, "name": "tochi", "sources": sources, "layers": layers })))
}

/// Returns the style layer that extrudes the buildings, and colors them by height.
fn build_buildings_layer() -> Value {
    let height = json!(["coalesce", ["get", "height_m"], DEFAULT_HEIGHT_M]);
    // The stops are pairs of a height in metres and a color.
    let color = json!([
        "interpolate",
        ["linear"],
        height,
        4,
        "#e4dfd6",
        12,
        "#c3cacb",
        45,
        "#7795a1",
        120,
        "#46697a"
    ]);
    json!({
        "id": BUILDINGS,
        "type": "fill-extrusion",
        "metadata": { "view": BUILDINGS },
        "source": BUILDINGS,
        "source-layer": BUILDINGS,
        "paint": { "fill-extrusion-height": height, "fill-extrusion-color": color },
    })
}

/// Returns the style layers of `view`: its polygons and, unless it is a grid, its lines and points.
fn build_view_layers(view: &LayerView<'_>, is_visible: bool) -> Vec<Value> {
    let spec = &view.manifest().spec;
    let view_id = view.id();
    let has_legend = view.legend().next().is_some();
    let color = if has_legend {
        let cases = view.legend().map(|entry| [json!(entry.class), json!(entry.colour)]);
        build_class_expression(cases, json!(UNKNOWN_CLASS_COLOR))
    } else {
        json!(DEFAULT_COLOR)
    };
    // A later legend entry is drawn over an earlier one.
    let sort_key = if has_legend {
        let cases = view.legend().zip(1..).map(|(entry, rank)| [json!(entry.class), json!(rank)]);
        build_class_expression(cases, json!(0))
    } else {
        json!(0)
    };
    let build_layer = |id_suffix: &str, layer_type: &str, geometry_type: &str, paint: Value| {
        let geometry_filter = json!(["==", "$type", geometry_type]);
        let filter = match view.kind() {
            Some(kind) => json!(["all", geometry_filter, ["==", KIND, kind.kind]]),
            None => geometry_filter,
        };
        let visibility = if is_visible { "visible" } else { "none" };
        json!({
            "id": format!("{view_id}{id_suffix}"),
            "type": layer_type,
            "metadata": { "view": view_id },
            "source": view.manifest().name(),
            "source-layer": spec.layer,
            "filter": filter,
            "layout": { "visibility": visibility, format!("{layer_type}-sort-key"): sort_key },
            "paint": paint,
        })
    };
    if spec.is_drawn_as_grid() {
        // Antialiasing would show hairlines between classes.
        let paint = json!({ "fill-color": color, "fill-antialias": false });
        return vec![build_layer("", "fill", "Polygon", paint)];
    }

    let fill_color = if has_legend { color.clone() } else { json!("rgba(255, 255, 255, 0.6)") };
    // Where all polygons have one colour, only their outlines separate them.
    let outline_color =
        if view.legend().count() > 1 { "rgba(60, 50, 70, 0.3)" } else { DEFAULT_COLOR };
    // The line width and the circle radius grow from 2 px at zoom 5 to 7 px at zoom 15.
    let size = json!(["interpolate", ["linear"], ["zoom"], 5, 2, 15, 7]);
    let fill_paint = json!({ "fill-color": fill_color, "fill-outline-color": outline_color });
    let line_paint = json!({ "line-color": color, "line-width": size });
    let point_paint = json!({
        "circle-color": color,
        "circle-radius": size,
        "circle-stroke-color": "#ffffff",
        "circle-stroke-width": 1,
    });
    let mut lines = build_layer("/lines", "line", "LineString", line_paint);
    // A short line, such as a station's platform, then stays visible as a dot.
    lines["layout"]["line-cap"] = "round".into();
    vec![
        build_layer("", "fill", "Polygon", fill_paint),
        lines,
        build_layer("/points", "circle", "Point", point_paint),
    ]
}

/// Returns a `match` expression on a feature's class. Each of `cases` is a class and its value.
fn build_class_expression(cases: impl Iterator<Item = [Value; 2]>, fallback: Value) -> Value {
    [json!("match"), json!(["get", CLASS])]
        .into_iter()
        .chain(cases.flatten())
        .chain([fallback])
        .collect()
}
