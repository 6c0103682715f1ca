//! Point queries on decoded tiles.

use anyhow::{Context, Result};
use fast_mvt::{MvtCoord, MvtGeometry, MvtReaderRef, MvtValueRef};

use crate::Tile;
use crate::archive::Archive;

/// Returns the text attribute `key` of each polygon that covers `position` (longitude, latitude).
pub fn query_values_at(
    archive: &Archive,
    zoom: u8,
    position: [f64; 2],
    key: &str,
) -> Result<Vec<String>> {
    let tile = Tile::containing(zoom, position);
    let read = || {
        let bytes = archive.read_decompressed_tile(tile)?.unwrap_or_default();
        let mut values = Vec::new();
        for layer in MvtReaderRef::new(&bytes)?.layers() {
            for feature in layer.features() {
                if measure_distance(
                    &feature.geometry()?,
                    to_tile_units(tile, position, layer.extent()),
                ) == 0.0
                {
                    let properties = feature.properties_vec()?;
                    if let Some((_, MvtValueRef::String(value))) =
                        properties.iter().find(|(name, _)| *name == key)
                    {
                        values.push((*value).to_owned());
                    }
                }
            }
        }
        anyhow::Ok(values)
    };
    read().with_context(|| format!("tile {tile} cannot be decoded"))
}

/// Converts a longitude and latitude to the units of `tile`, whose side is `extent`.
pub(super) fn to_tile_units(tile: Tile, [lon, lat]: [f64; 2], extent: u32) -> [f64; 2] {
    [tile.lon_to_fraction(lon), tile.lat_to_fraction(lat).clamp(0.0, 1.0)]
        .map(|fraction| fraction * f64::from(extent))
}

/// Returns the points, lines or closed rings of `geometry`, and whether they are rings.
pub(super) fn list_parts(geometry: &MvtGeometry) -> (Vec<&[MvtCoord]>, bool) {
    let polygons = match geometry {
        MvtGeometry::Point(point) => return (vec![std::slice::from_ref(&point.0)], false),
        MvtGeometry::MultiPoint(points) => {
            return (points.iter().map(|point| std::slice::from_ref(&point.0)).collect(), false);
        }
        MvtGeometry::LineString(line) => return (vec![&line.0], false),
        MvtGeometry::MultiLineString(lines) => {
            return (lines.iter().map(|line| &line.0[..]).collect(), false);
        }
        MvtGeometry::Polygon(polygon) => std::slice::from_ref(polygon),
        MvtGeometry::MultiPolygon(polygons) => &polygons.0,
        _ => &[],
    };
    let rings = polygons
        .iter()
        .flat_map(|polygon| [polygon.exterior()].into_iter().chain(polygon.interiors()));
    (rings.map(|ring| &ring.0[..]).collect(), true)
}

/// Returns the distance from a position to `geometry` in tile units, which is 0 inside a polygon.
pub(super) fn measure_distance(geometry: &MvtGeometry, [x, y]: [f64; 2]) -> f64 {
    let (parts, are_rings) = list_parts(geometry);
    let mut min_squared_distance = f64::INFINITY;
    let mut is_inside = false;
    // Visit each edge. The last vertex is paired with itself, so that a single point is visited too.
    for (a, b) in
        parts.into_iter().flat_map(|path| path.iter().zip(path.iter().skip(1).chain(path.last())))
    {
        // The edge's ends, relative to the position.
        let [ax, ay, bx, by] =
            [f64::from(a.x) - x, f64::from(a.y) - y, f64::from(b.x) - x, f64::from(b.y) - y];
        let (dx, dy) = (bx - ax, by - ay);
        // Even-odd rule: count the edges that cross the ray eastward from the position.
        is_inside ^= (ay > 0.0) != (by > 0.0) && ax - ay / dy * dx > 0.0;
        // The point of the edge that is nearest to the position, as a fraction of its length.
        let fraction = (-(ax * dx + ay * dy) / (dx * dx + dy * dy).max(1.0)).clamp(0.0, 1.0);
        min_squared_distance =
            min_squared_distance.min((ax + fraction * dx).powi(2) + (ay + fraction * dy).powi(2));
    }
    if are_rings && is_inside { 0.0 } else { min_squared_distance.sqrt() }
}
