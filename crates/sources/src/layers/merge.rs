//! Merges the features that several files have for one partition, the unit in which a layer is stored.
//!
//! The result depends only on the files, their citations and the town centroids, and not on the order
//! in which the files were ingested.

use std::collections::BTreeMap;

use rstar::primitives::Rectangle;
use rstar::{Envelope, RTree, RTreeObject};
use tochi_formats::feature::wkb;
use tochi_formats::feature::wkb::{PartKind, WkbBuilder};
use tochi_formats::{Feature, Text};
use tochi_geo::Shape;
use tochi_model::Citation;
use tochi_model::layer::{PAYLOAD, Partition, TownCentroids};

use crate::recipe::Recipe;

/// A file's citation and its features for one partition.
pub type FileFeatures<'a> = (&'a Citation, Vec<Feature>);

/// Returns those `inputs` of one partition that are merged, the oldest first. From the recipe's
/// `whole_from` onwards, only the newest year is used.
pub fn select_effective_inputs<'a>(recipe: &Recipe, inputs: &'a [Partition]) -> Vec<&'a Partition> {
    let get_year = |input: &Partition| input.citation()?.edition.year();
    let only_year = inputs
        .iter()
        .filter_map(get_year)
        .max()
        .filter(|&newest| recipe.whole_from().is_some_and(|first_year| newest >= first_year));
    let mut effective: Vec<_> =
        inputs.iter().filter(|input| only_year.is_none() || get_year(input) == only_year).collect();
    effective.sort_by_key(|input| {
        (input.citation().map(|citation| (&citation.edition, citation.retrieved_at)), &input.key)
    });
    effective
}

/// Returns whether `inputs`, which are all those of one partition, are known to be complete: every file
/// that one of them requires is loaded, and one has a list of required files or covers the whole region.
pub fn has_all_inputs(recipe: &Recipe, inputs: &[Partition]) -> bool {
    let is_loaded = |file_id: &String| inputs.iter().any(|input| input.file_id() == Some(file_id));
    let covers_region = |input: &Partition| {
        let Some(citation) = input.citation() else { return false };
        recipe.is_built_in()
            && citation.edition.year().is_some_and(|year| !recipe.is_incremental_year(year))
            && (input.is_from_named_zip() || recipe.is_named_as_whole(citation.location()))
    };
    let effective = select_effective_inputs(recipe, inputs);
    effective.iter().flat_map(|input| &input.required_files).flatten().all(is_loaded)
        && effective.iter().any(|input| input.required_files.is_some() || covers_region(input))
}

/// Merges `files`, which must be ordered from oldest to newest, by the rule of the layer's format.
/// Each feature gains the hash of its file.
pub fn merge_features(
    recipe: &Recipe,
    mut files: Vec<FileFeatures<'_>>,
    town_centroids: &TownCentroids,
) -> Vec<Feature> {
    for (citation, features) in &mut files {
        let hash = citation.list_hashes().first().copied();
        for feature in features {
            feature.properties.push((Text::const_new(PAYLOAD), hash.into()));
        }
    }
    recipe.reader().merge_files(recipe, files, town_centroids)
}

/// Keeps the newest of the features that have the same identity.
pub(super) fn deduplicate_features<Key: Ord>(
    files: Vec<FileFeatures<'_>>,
    get_identity: impl Fn(&Feature) -> Key,
) -> Vec<Feature> {
    let features = files.into_iter().flat_map(|(_, features)| features);
    features
        .map(|feature| (get_identity(&feature), feature))
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .collect()
}

/// Clips each of `files` to the area that no file of a newer edition covers. Files of one edition do
/// not clip each other, since neither supersedes the other.
pub(super) fn overlay_editions(files: Vec<FileFeatures<'_>>) -> Vec<Feature> {
    let mut merged = Vec::new();
    let mut newer_count = 0;
    let mut current_edition = None;
    for (citation, features) in files.into_iter().rev() {
        if current_edition.replace(&citation.edition) != Some(&citation.edition) {
            newer_count = merged.len();
        }
        let visible = subtract_polygons(features, &merged[..newer_count]);
        merged.extend(visible);
    }
    merged
}

fn has_polygon(feature: &Feature) -> bool {
    let mut found = false;
    wkb::for_each_part(&feature.geometry, |part, _| found |= part == PartKind::Outer);
    found
}

/// Removes the area of the polygons in `newer` from those in `older`. Points and lines are unaffected.
fn subtract_polygons(older: Vec<Feature>, newer: &[Feature]) -> Vec<Feature> {
    let to_rectangle = |feature: &Feature| {
        let [west, south, east, north] = feature.bounds().to_degrees();
        Rectangle::from_corners([west, south], [east, north])
    };
    let overlaps = |tree: &RTree<Rectangle<[f64; 2]>>, feature: &Feature| {
        let envelope = to_rectangle(feature).envelope();
        tree.locate_in_envelope_intersecting(envelope)
            .any(|other| other.envelope().intersection_area(&envelope) > 0.0)
    };
    let newer_tree = RTree::bulk_load(newer.iter().map(to_rectangle).collect());
    let (overlapped, mut kept): (Vec<_>, Vec<_>) = older
        .into_iter()
        .partition(|feature| overlaps(&newer_tree, feature) && has_polygon(feature));
    let overlapped_tree = RTree::bulk_load(overlapped.iter().map(to_rectangle).collect());
    let clip_shapes: Vec<_> = newer
        .iter()
        .filter(|feature| overlaps(&overlapped_tree, feature))
        .filter_map(Feature::to_shape)
        .collect();

    // A clip shape can have 100,000 vertices, so features with equal properties are clipped together.
    let mut by_properties = BTreeMap::<_, Vec<Feature>>::new();
    for feature in overlapped {
        by_properties.entry(format!("{:?}", feature.properties)).or_default().push(feature);
    }
    for features in by_properties.into_values() {
        let remainder = Shape::difference(
            &features.iter().filter_map(Feature::to_shape).collect::<Vec<_>>(),
            &clip_shapes,
        );
        kept.extend(remainder.iter().flat_map(Shape::polygons).map(|polygon| Feature {
            geometry: WkbBuilder::encode_polygons(std::slice::from_ref(polygon), |point| {
                [point.lon(), point.lat()]
            }),
            properties: features[0].properties.clone(),
            ..Feature::default()
        }));
    }
    kept
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    #[test]
    fn a_line_neither_cuts_a_polygon_nor_is_cut_by_one() {
        let feature = |geometry| Feature { geometry, ..Feature::default() };
        let vertices = [[139.0, 36.0], [139.1, 36.0], [139.1, 36.1_f64]];
        let polygon =
            feature(WkbBuilder::encode_polygons(&[vec![vertices.into()]], |vertex| vertex));
        // Little-endian, a LineString, and three positions.
        let mut line = vec![1, 2, 0, 0, 0, 3, 0, 0, 0];
        line.extend(vertices.into_iter().flatten().flat_map(f64::to_le_bytes));
        let line = feature(line);

        let subtract = |older: &Feature, newer| {
            subtract_polygons(vec![older.clone()], std::slice::from_ref(newer))
        };
        assert_eq!(subtract(&line, &polygon), std::slice::from_ref(&line));
        assert_eq!(subtract(&polygon, &line).len(), 1);
        assert_matches!(subtract(&polygon, &polygon)[..], []);
    }
}
