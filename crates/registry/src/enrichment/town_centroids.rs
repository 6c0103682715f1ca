//! Computes one representative point for each town, including all of its chome (丁目).

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tochi_address::{AddressKey, Town};
use tochi_geo::{MeshCode, Municipality, Point, Shape};
use tochi_model::{Field, RecordKind};
use tochi_query::layers::sales::list_district_keys;
use tochi_store::Tx;

use super::small_areas::load_area_versions;
use crate::db;
use crate::observations::history::load_histories;
use crate::observations::spatial_index::ObservationReader;

/// Returns the centroid of each town of `municipality`, by [`AddressKey::locality`].
///
/// Census boundaries take precedence over the points of the Address Base Registry.
pub fn compute_town_centroids(
    tx: &dyn Tx,
    municipality: Municipality,
) -> Result<BTreeMap<String, Point>> {
    let mut abr_points = BTreeMap::<_, Vec<_>>::new();
    // The first part of a town's name is its oaza (大字), which omits the chome. All points have weight 1.
    for Town { parts: [oaza, ..], point, .. } in db::addresses::list_towns(tx, municipality)? {
        if let Some(point) = point {
            abr_points
                .entry(AddressKey::from_address(&oaza).locality)
                .or_default()
                .push((point, 1.0));
        }
    }
    let mut centroids: BTreeMap<_, _> = abr_points
        .into_iter()
        .filter_map(|(name, points)| Some((name, compute_weighted_mean(&points)?)))
        .collect();
    for (name, boundaries) in load_boundaries_by_town(tx, municipality)? {
        if let Some(centroid) = compute_centroid(&boundaries) {
            centroids.insert(name, centroid);
        }
    }
    // An area without a name is not a town.
    centroids.remove("");
    Ok(centroids)
}

/// Returns the area-weighted centroid of `shapes` if it lies in one of them, or else the centroid of the
/// largest.
fn compute_centroid(shapes: &[Shape]) -> Option<Point> {
    let centroids: Vec<_> = shapes.iter().map(Shape::centroid_and_area).collect();
    if let Some(mean) = compute_weighted_mean(&centroids)
        && shapes.iter().any(|shape| shape.contains(mean))
    {
        return Some(mean);
    }
    centroids.iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|&(centroid, _)| centroid)
}

/// Returns the mean of `points`, each of which is given with its weight.
fn compute_weighted_mean(points: &[(Point, f64)]) -> Option<Point> {
    if points.is_empty() {
        return None;
    }
    let total_weight: f64 = points.iter().map(|&(_, weight)| weight).sum();
    let compute_mean = |get_coordinate: fn(Point) -> f64| {
        points.iter().map(|&(point, weight)| get_coordinate(point) * weight).sum::<f64>()
            / total_weight
    };
    Point::from_degrees(compute_mean(Point::lon), compute_mean(Point::lat))
}

/// Returns the boundaries of the small areas in the newest admitted census, grouped by town.
fn load_boundaries_by_town(
    tx: &dyn Tx,
    municipality: Municipality,
) -> Result<BTreeMap<String, Vec<Shape>>> {
    // An area is indexed in the mesh of each of its vertices, so one vertex suffices to find its entries.
    let mut record_ids = BTreeSet::new();
    let mut meshes = BTreeSet::new();
    for (record_id, area) in load_area_versions(tx, municipality)? {
        record_ids.insert(record_id);
        if let Some(&vertex) = area.shape().and_then(|shape| shape.rings().flatten().next()) {
            meshes.insert(MeshCode::containing(vertex));
        }
    }
    let mut reader = ObservationReader::new(tx);
    let mut entries = Vec::new();
    for mesh in meshes {
        let mesh_entries = reader.load_mesh(mesh, RecordKind::Area)?;
        entries.extend(
            mesh_entries.iter().filter(|entry| record_ids.contains(&entry.record_id)).cloned(),
        );
    }
    let mut areas = load_histories(&mut reader, entries, RecordKind::Area)?;
    let newest_edition = areas.iter().map(|area| area.latest().rank.edition.clone()).max();
    areas.retain(|area| Some(&area.latest().rank.edition) == newest_edition.as_ref());

    let mut boundaries = BTreeMap::<_, Vec<_>>::new();
    for area in &areas {
        let name = area.latest().record.get_text(Field::MachiAza).unwrap_or_default();
        for town_key in list_district_keys(name) {
            boundaries.entry(town_key).or_default().push(area.latest().shape()?.clone());
        }
    }
    Ok(boundaries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mean_is_weighted() {
        let make_point = |lon| Point::from_degrees(lon, 36.0).unwrap();
        let points = [(make_point(139.0), 3.0), (make_point(140.0), 1.0)];
        assert_eq!(compute_weighted_mean(&points), Some(make_point(139.25)));
        assert_eq!(compute_weighted_mean(&[]), None);
    }
}
