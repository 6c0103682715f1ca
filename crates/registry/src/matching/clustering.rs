//! Runs the steps of matching: estimate the offset between the sources, compare nearby outlines, and
//! join them into clusters.

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use tochi_geo::Bounds;

use super::assembly::ClusterBuilder;
use super::constraints::{Constraint, ConstraintGroups};
use super::grid::{self, Cell, GridIndex};
use super::offset::{self, OffsetField};
use super::outline::{Cluster, Offset, Outline, OutlineMetrics, ReviewCandidate};
use super::pairs::{self, Pair, SAME_OUTLINE_IOU};
use crate::db::review::ReviewKind;

/// A parallel task with fewer outlines costs more to schedule than it saves.
const MIN_OUTLINES_PER_TASK: usize = 8192;

/// The result of [`cluster_outlines`].
pub struct Clustering {
    pub clusters: Vec<Cluster>,
    pub review_candidates: Vec<ReviewCandidate>,
    /// The offsets that were applied to the secondary outlines.
    pub offsets: OffsetField,
}

/// The state of one parallel task that compares outlines.
#[derive(Default)]
struct Comparisons {
    pairs: Vec<Pair>,
    duplicates: Vec<ReviewCandidate>,
    offset_cache: FxHashMap<Cell, Offset>,
}

/// Groups `outlines` into buildings. `constraints` must be ordered from the oldest to the newest.
///
/// Ties go to the lower index, so the order of `outlines` must be deterministic.
pub fn cluster_outlines(outlines: &[Outline<'_>], constraints: &[Constraint]) -> Clustering {
    let indexes = || (0..outlines.len()).into_par_iter().with_min_len(MIN_OUTLINES_PER_TASK);
    let metrics: Vec<_> =
        indexes().map(|index| OutlineMetrics::from_outline(&outlines[index])).collect();
    let build_index = |is_primary: bool| {
        let boxes = outlines.iter().map(|outline| outline.bounds).enumerate();
        GridIndex::new(boxes.filter(|&(index, _)| outlines[index].is_primary == is_primary))
    };
    let (primaries, secondaries) = rayon::join(|| build_index(true), || build_index(false));

    // A secondary outline with a key is a copy of a primary one, so it has no offset to correct.
    let has_offset = |index: usize| !outlines[index].is_primary && outlines[index].key.is_none();
    let votes: Vec<_> = indexes()
        .map(|index| {
            if has_offset(index) {
                offset::compute_vote(outlines, &metrics, &primaries, index)
            } else {
                None
            }
        })
        .collect();
    let offsets = OffsetField::new(&votes);

    let constraints = ConstraintGroups::new(constraints);
    let comparisons = indexes().fold(Comparisons::default, |mut task, index| {
        let outline = &outlines[index];
        let centroid = metrics[index].centroid;
        if !outline.is_primary {
            let offset = if has_offset(index) {
                let cached = task.offset_cache.entry(grid::get_cell(centroid));
                *cached.or_insert_with(|| offsets.estimate_offset(centroid))
            } else {
                [0, 0]
            };
            pairs::find_pairs(outlines, &metrics, &primaries, index, offset, &mut task.pairs);
        }
        // The bounding box of a duplicate contains the centroid of its original, and vice versa.
        let same_source = if outline.is_primary { &primaries } else { &secondaries };
        same_source.for_each_intersecting(Bounds::from_points([centroid]), |other| {
            if other > index
                && outline.bounds.contains(metrics[other].centroid)
                && !constraints.are_separated(index, other)
            {
                let iou = outline.shape.iou(outlines[other].shape);
                if iou > SAME_OUTLINE_IOU {
                    let kind = ReviewKind::Duplicate;
                    task.duplicates.push(ReviewCandidate { outlines: [index, other], kind, iou });
                }
            }
        });
        task
    });
    let (pairs, duplicates): (Vec<_>, Vec<_>) =
        comparisons.map(|task| (task.pairs, task.duplicates)).unzip();

    let mut builder = ClusterBuilder::new(outlines, &metrics, &constraints);
    builder.join_decided();
    builder.join_surveys(duplicates.concat());
    builder.join_pairs(pairs.concat());
    let (clusters, review_candidates) = builder.finish();
    Clustering { clusters, review_candidates, offsets }
}

#[cfg(test)]
mod tests {
    use tochi_geo::{Point, Shape};
    use tochi_model::Role;

    use super::*;

    /// A rectangle in one row, given as (is primary, west, east, key).
    type Strip<'a> = (bool, i32, i32, Option<&'a str>);

    /// Returns each cluster's anchor, and its other outlines with their roles.
    fn cluster_strips(strips: &[Strip<'_>]) -> Vec<(usize, Vec<(usize, Role)>)> {
        // The origin is 139° E, 36° N in units of 1e-7 degrees, and one step is about a metre.
        let make_point =
            |x: i32, y: i32| Point { x: 1_390_000_000 + x * 100, y: 360_000_000 + y * 100 };
        let make_shape = |west, east| {
            let ring = [(west, 0), (east, 0), (east, 9), (west, 9)].map(|(x, y)| make_point(x, y));
            Shape::from_rings(vec![ring.to_vec()]).unwrap()
        };
        let shapes: Vec<_> =
            strips.iter().map(|&(_, west, east, _)| make_shape(west, east)).collect();
        let outlines: Vec<_> = strips
            .iter()
            .zip(&shapes)
            .map(|(&(is_primary, .., key), shape)| Outline {
                key,
                ..Outline::from_shape(shape, is_primary)
            })
            .collect();
        let summarize = |cluster: Cluster| {
            (cluster.anchor, cluster.links.iter().map(|link| (link.outline, link.role)).collect())
        };
        cluster_outlines(&outlines, &[]).clusters.into_iter().map(summarize).collect()
    }

    #[test]
    fn an_outline_over_row_houses_is_only_related_to_each() {
        let clusters = cluster_strips(&[
            (true, 0, 10, None),
            (true, 10, 22, None),
            (true, 22, 30, None),
            (false, 0, 30, None),
        ]);
        let expected =
            [(0, Role::SecondaryRelated), (1, Role::Related), (2, Role::SecondaryRelated)];
        assert_eq!(clusters, expected.map(|(anchor, role)| (anchor, vec![(3, role)])));
    }

    #[test]
    fn a_building_has_at_most_one_member_from_each_source() {
        let clusters =
            cluster_strips(&[(true, 0, 10, None), (false, 2, 12, None), (false, 1, 11, None)]);
        assert_eq!(clusters, [(0, vec![(2, Role::SameOutline), (1, Role::Related)])]);
    }

    #[test]
    fn a_shared_key_outranks_a_larger_overlap() {
        let clusters = cluster_strips(&[
            (true, 0, 10, Some("a")),
            (true, 10, 20, Some("b")),
            (false, 8, 18, Some("a")),
        ]);
        assert_eq!(clusters, [(0, vec![(2, Role::SameKey)]), (1, vec![])]);
    }

    #[test]
    fn outlines_with_a_small_overlap_stay_separate() {
        let clusters = cluster_strips(&[(true, 0, 10, None), (false, 8, 18, None)]);
        assert_eq!(clusters, [(0, vec![]), (1, vec![])]);
    }
}
