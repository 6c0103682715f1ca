//! Decides whether a layer is complete within some distance of a location. Only then is the nearest
//! loaded feature the nearest one.
//!
//! A gap is the part of a 1 km grid square for which a release may lack features. Gaps are cached, so
//! that later requests and rows do not clip the same municipal boundaries again.

use std::sync::Arc;

use anyhow::Result;
use tochi_geo::{Bounds, MeshCode, Municipality, Point, Region, Shape};

use super::absence::list_regions;
use super::finder::Finder;
use super::selector::Selector;
use crate::layers::get_area_code;
use crate::layers::reader::Release;

/// A smaller gap is a sliver between two boundaries whose vertices were rounded separately.
const MIN_GAP_AREA_M2: f64 = 25.0;

impl Finder<'_> {
    /// Returns whether `release` may lack a selected feature within `radius_m` of the point.
    pub(super) fn has_gap_within(
        &self,
        release: &Release,
        selector: Selector<'_>,
        radius_m: f64,
    ) -> Result<bool> {
        let kind = selector.kind_name();
        let kinds = &release.manifest.spec.about.kinds;
        let kind_index = kinds.iter().position(|label| Some(&*label.kind) == kind);
        if kind.is_some() && kind_index.is_none() {
            return Ok(true);
        }
        let boundaries_id = self.layers.boundaries.as_ref().map(|boundaries| boundaries.id);
        for square in
            MeshCode::iter_intersecting(Bounds::from_points([self.point]).buffer(radius_m))
        {
            let key = (release.id, boundaries_id, kind_index, square);
            let gap = self.layers.reader.gaps.get_or_insert_with(&key, || {
                self.compute_gap(release, kind, square.bounds()).map(|gap| gap.map(Arc::new))
            })?;
            if gap.is_some_and(|gap| {
                gap.contains(self.point) || gap.border_distance_m(self.point) < radius_m
            }) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns the part of the grid square `window` for which `release` may lack features of `kind`.
    fn compute_gap(
        &self,
        release: &Release,
        kind: Option<&str>,
        window: Bounds,
    ) -> Result<Option<Shape>> {
        let manifest = &release.manifest;
        let is_complete = |region| manifest.is_complete(&manifest.find_partitions_in(region), kind);
        if is_complete(Region::from_point(window.center()))
            || Municipality::prefectures().map(Region::Code).all(is_complete)
        {
            return Ok(None);
        }
        let Bounds { west, south, east, north } = window;
        let corners = [[west, south], [east, south], [east, north], [west, north]];
        let square = Shape::from_rings(vec![corners.map(|[x, y]| Point { x, y }).into()]);
        let Some(boundaries) = &self.layers.boundaries else { return Ok(square) };

        let mut complete_shapes = Vec::new();
        let mut incomplete_shapes = Vec::new();
        for partition_ref in boundaries.find_partitions_near(window) {
            for boundary in self.layers.reader.find_features(partition_ref, window)? {
                let regions = get_area_code(&boundary.feature).map(list_regions);
                if regions.into_iter().flatten().any(is_complete) {
                    complete_shapes.extend(boundary.clip_shapes(window));
                } else {
                    incomplete_shapes.extend(boundary.clip_shapes(window));
                }
            }
        }
        // Ground outside every loaded boundary is known to be sea only if no prefecture is missing.
        let has_all_boundaries = Municipality::prefectures().all(|prefecture| {
            let mut partitions = boundaries.manifest.partitions.iter();
            partitions.any(|partition| partition.coverage.contains(&Region::Code(prefecture)))
        });
        if has_all_boundaries {
            complete_shapes =
                Vec::from_iter(Shape::difference(square.as_slice(), &incomplete_shapes));
        }
        let gap = Shape::difference(square.as_slice(), &complete_shapes);
        Ok(gap.filter(|gap| gap.area_m2() >= MIN_GAP_AREA_M2))
    }
}
