//! Finds the features of a layer that overlap a footprint or contain a point, and ranks them.

use std::cmp::Ordering;
use std::sync::Arc;

use anyhow::Result;
use tochi_formats::{Feature, Value};
use tochi_geo::{Municipality, Shape};
use tochi_model::layer::{CLASS, LegendEntry, MatchMode};

use super::finder::{Finder, Hit};
use super::selector::Selector;
use crate::layers::get_area_code;
use crate::layers::reader::{DecodedFeature, Release};

/// The properties with the lower and the upper end of a range of depths, in metres.
pub(super) const DEPTH_RANGE: [&str; 2] = ["depth_min_m", "depth_max_m"];
/// The properties with the lower and the upper end of a range of durations, in hours.
pub(super) const DURATION_RANGE: [&str; 2] = ["hours_min", "hours_max"];

/// Returns a key that is greater for a more severe hazard. The class decides first, and then the
/// range, since one class of the legend can include several.
pub(super) fn rank_severity(
    feature: &Feature,
    legend: &[LegendEntry],
) -> (Option<usize>, Option<f64>, f64) {
    let class = feature.get_text(CLASS);
    let [lower, upper] = [0, 1].map(|end| {
        feature.get_number(DEPTH_RANGE[end]).or_else(|| feature.get_number(DURATION_RANGE[end]))
    });
    let class_index = legend.iter().position(|entry| Some(&*entry.class) == class);
    (class_index, lower, upper.unwrap_or(f64::INFINITY))
}

/// Sorts `hits` by the layer's `sort_by`, and then by severity or by the size of the overlap.
fn sort_hits(hits: &mut [Hit<'_>], legend: &[LegendEntry], selector: Selector<'_>) {
    let sort_by = selector.layer.placement().and_then(|placement| placement.sort_by.as_deref());
    let is_by_severity = selector.mode() == MatchMode::Worst;
    let get_rank = |hit: &Hit<'_>| {
        let severity = is_by_severity.then(|| rank_severity(&hit.feature, legend));
        (severity, hit.share, hit.feature.get_number(DEPTH_RANGE[0]))
    };
    hits.sort_by(|left, right| {
        let [left_key, right_key] = [left, right].map(|hit| {
            let value = sort_by.and_then(|property| hit.feature.get(property));
            (value.and_then(Value::as_f64), value.and_then(Value::as_str), get_rank(hit))
        });
        right_key.partial_cmp(&left_key).unwrap_or(Ordering::Equal)
    });
}

impl Finder<'_> {
    /// Returns the municipality whose loaded boundary contains the point.
    pub(super) fn find_municipality(&self) -> Result<Option<Municipality>> {
        let Some(boundaries) = &self.layers.boundaries else { return Ok(None) };
        let window = self.get_window(MatchMode::Point);
        let mut cities = Vec::new();
        for partition_ref in boundaries.find_partitions_near(window) {
            for boundary in self.layers.reader.find_features(partition_ref, window)? {
                if boundary.clip_shapes(window).any(|shape| shape.contains(self.point)) {
                    cities.extend(get_area_code(&boundary.feature));
                }
            }
        }
        Ok(cities.into_iter().min())
    }

    /// Returns the polygons that overlap the footprint or contain the point, and the cell at the point,
    /// in the order of the report.
    pub(super) fn find_overlapping<'r>(
        &self,
        release: &'r Release,
        selector: Selector<'_>,
    ) -> Result<Vec<Hit<'r>>> {
        let mode = selector.mode();
        let footprint = self.get_footprint(mode);
        let window = self.get_window(mode);
        let is_touching = |decoded: &DecodedFeature| match footprint {
            Some(footprint) => decoded.touches_footprint(footprint),
            None => decoded.touches_point(self.point),
        };
        let mut hits = Vec::new();
        for partition_ref in release
            .find_partitions_near(window)
            .filter(|&partition_ref| selector.includes_partition(partition_ref))
        {
            let create_hit = |feature, share| Hit {
                partition_ref,
                feature,
                share,
                distance_m: None,
                members: Vec::new(),
            };
            if partition_ref.partition().raster.is_some() {
                hits.extend(
                    self.layers
                        .reader
                        .find_cell(partition_ref, self.point)?
                        .map(|cell| create_hit(cell, None)),
                );
                continue;
            }
            // A zone is often published as many small polygons, so those with equal properties are grouped.
            let mut zones = Vec::<(Arc<DecodedFeature>, Vec<Shape>)>::new();
            for decoded in self.layers.reader.find_features(partition_ref, window)? {
                if !selector.includes_feature(&decoded.feature) {
                    continue;
                }
                // Some hazards are published as lines.
                if mode == MatchMode::Worst && is_touching(&decoded) {
                    hits.push(create_hit(decoded.feature.clone(), None));
                    continue;
                }
                let shapes = decoded.clip_shapes(window).collect();
                match zones
                    .iter_mut()
                    .find(|(first, _)| first.feature.properties == decoded.feature.properties)
                {
                    Some((_, zone_shapes)) => zone_shapes.extend(shapes),
                    None => zones.push((decoded, shapes)),
                }
            }
            for (decoded, shapes) in zones {
                if let Some(footprint) = footprint {
                    let share = Shape::union(shapes).map_or(0.0, |zone| {
                        let (_, footprint_area) = footprint.centroid_and_area();
                        footprint.measure_overlap(&zone) / footprint_area
                    });
                    if share > 0.0 {
                        hits.push(create_hit(decoded.feature.clone(), Some(share)));
                    }
                } else if shapes.iter().any(|shape| shape.contains(self.point)) {
                    hits.push(create_hit(decoded.feature.clone(), None));
                }
            }
        }
        sort_hits(&mut hits, &release.manifest.spec.about.legend, selector);
        Ok(hits)
    }
}
