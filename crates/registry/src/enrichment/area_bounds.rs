//! Finds the bounds of a municipality or a town, and the buildings there that need reverse geocoding.

use anyhow::Result;
use tochi_address::AddressKey;
use tochi_geo::{Bounds, MeshCode, Municipality, Point};
use tochi_model::{Field, Method};
use tochi_query::buildings::current;
use tochi_store::Tx;

use super::small_areas::load_area_versions;
use crate::observations::index_keys::iterate_polygon_bounds;

/// Returns the bounding box of each polygon of each census small area of `municipality`, from any census.
///
/// If `town` is given, only the areas with that name count. A name without a chome (丁目) selects all of
/// the town's chome.
pub fn list_area_bounds(
    tx: &dyn Tx,
    municipality: Municipality,
    town: Option<&str>,
) -> Result<Vec<Bounds>> {
    let town = town.map(AddressKey::from_address);
    let mut boxes = Vec::new();
    for (_, area) in load_area_versions(tx, municipality)? {
        let name = AddressKey::from_address(area.get_text(Field::MachiAza).unwrap_or_default());
        let is_selected = town.as_ref().is_none_or(|town| {
            name.locality == town.locality && name.numbers.starts_with(&town.numbers)
        });
        if is_selected && let Some(boundary) = area.shape() {
            boxes.extend(iterate_polygon_bounds(boundary));
        }
    }
    Ok(boxes)
}

/// Returns the centroids, within `boxes`, of the buildings in `mesh` that have no address from a source.
pub fn list_unaddressed_centroids(
    tx: &dyn Tx,
    mesh: MeshCode,
    boxes: &[Bounds],
) -> Result<Vec<Point>> {
    let mut centroids = Vec::new();
    for encoded in current::list_buildings_in_mesh(tx, mesh)? {
        let building = encoded.decode()?;
        let has_address = building
            .claims
            .iter()
            .any(|claim| claim.field == Field::Address && claim.method != Method::AreaNames);
        if !has_address && let Some(footprint) = building.footprint() {
            let centroid = footprint.centroid();
            // The geocoder's reply is assigned to the footprint that contains this point.
            if footprint.contains(centroid) && boxes.iter().any(|bounds| bounds.contains(centroid))
            {
                centroids.push(centroid);
            }
        }
    }
    Ok(centroids)
}
