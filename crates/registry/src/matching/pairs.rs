//! Compares a secondary [`Outline`] with the nearby outlines of the primary footprint source, and rates the
//! evidence for a match.

use tochi_model::Role;

use super::grid::GridIndex;
use super::outline::{Offset, Outline, OutlineMetrics};

/// Two outlines match above this intersection over union.
pub const SAME_OUTLINE_IOU: f64 = 0.5;
/// Two outlines with the same name match above this intersection over union.
const SAME_NAME_IOU: f64 = 0.25;
/// Two outlines match above this intersection over union once their centroids are aligned.
const SAME_SHAPE_IOU: f64 = 0.65;
/// Centroids are aligned only if they are at most this far apart.
const MAX_CENTROID_SHIFT_M: f64 = 3.5;
/// An unmatched outline is related to a building above this [`Pair::overlap_ratio`].
pub const RELATED_OVERLAP_RATIO: f64 = 0.3;

/// A primary and a secondary outline that match or overlap.
#[derive(Clone, Copy)]
pub struct Pair {
    pub primary: usize,
    pub secondary: usize,
    /// The area of the intersection in square coordinate units, after the local offset is applied.
    pub intersection_area: f64,
    /// The intersection over union, after the local offset is applied.
    pub iou: f64,
    /// The intersection divided by the smaller area, with or without the offset, whichever is larger.
    pub overlap_ratio: f64,
    /// `None` if the outlines only overlap.
    pub evidence: Option<Evidence>,
}

/// The rules by which two outlines can match, from the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Rule {
    /// The outlines overlap enough once their centroids are aligned.
    ShapeAtCentroid,
    /// The outlines overlap enough in their published positions.
    OutlineWithoutOffset,
    /// The outlines overlap enough after the local offset is applied.
    OutlineWithOffset,
    /// The outlines have the same name, and overlap somewhat.
    Name,
    /// The outlines have the same [`Outline::key`].
    Key,
}

/// The evidence for a match. Greater evidence is stronger: the rule decides first, then the score.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Evidence {
    rule: Rule,
    /// The intersection over union that the rule used.
    pub score: f64,
}

impl Evidence {
    /// Returns the role that the secondary outline gets if the match is made.
    pub fn role(self) -> Role {
        match self.rule {
            Rule::ShapeAtCentroid => Role::SameOutlineAfterOffset,
            Rule::OutlineWithoutOffset | Rule::OutlineWithOffset => Role::SameOutline,
            Rule::Name => Role::SameName,
            Rule::Key => Role::SameKey,
        }
    }
}

/// Appends the pairs of the outline `secondary` to `pairs`, ordered by their primary outline. `offset`
/// is the local offset that moves it onto the primary source.
pub fn find_pairs(
    outlines: &[Outline<'_>],
    metrics: &[OutlineMetrics],
    primaries: &GridIndex,
    secondary: usize,
    offset: Offset,
    pairs: &mut Vec<Pair>,
) {
    let outline = &outlines[secondary];
    let outline_metrics = &metrics[secondary];
    let first_new_pair = pairs.len();
    let mut window = outline.bounds.union(outline.bounds.translate(offset));
    if outline.key.is_some() {
        window = outline_metrics.buffer_bounds(window, MAX_CENTROID_SHIFT_M);
    }
    primaries.for_each_intersecting(window, |primary| {
        let other = &outlines[primary];
        let other_metrics = &metrics[primary];
        let intersect_at = |offset| {
            if outline.bounds.translate(offset).intersects(other.bounds) {
                other.shape.intersection_area(outline.shape, offset)
            } else {
                0.0
            }
        };
        let to_iou = |area| area / (outline_metrics.area + other_metrics.area - area);
        let intersection_area = intersect_at(offset);
        let unshifted_area =
            if offset == [0, 0] { intersection_area } else { intersect_at([0, 0]) };
        let iou = to_iou(intersection_area);
        let unshifted_iou = to_iou(unshifted_area);

        let match_at_centroid = || {
            let shift = outline_metrics.offset_to(other_metrics);
            let residual = [shift[0] - offset[0], shift[1] - offset[1]];
            let is_near = outline_metrics.measure_length_m(residual) <= MAX_CENTROID_SHIFT_M;
            let score =
                if is_near && intersection_area > 0.0 { to_iou(intersect_at(shift)) } else { 0.0 };
            (score > SAME_SHAPE_IOU).then_some(Evidence { rule: Rule::ShapeAtCentroid, score })
        };
        let has_same_name = outline.name.is_some() && outline.name == other.name;
        let evidence = if outline.key.is_some() && outline.key == other.key {
            Some(Evidence { rule: Rule::Key, score: iou })
        } else if has_same_name && iou.max(unshifted_iou) > SAME_NAME_IOU {
            Some(Evidence { rule: Rule::Name, score: iou.max(unshifted_iou) })
        } else if iou > SAME_OUTLINE_IOU {
            Some(Evidence { rule: Rule::OutlineWithOffset, score: iou })
        } else if unshifted_iou > SAME_OUTLINE_IOU {
            Some(Evidence { rule: Rule::OutlineWithoutOffset, score: unshifted_iou })
        } else {
            match_at_centroid()
        };
        let overlap_ratio =
            intersection_area.max(unshifted_area) / outline_metrics.area.min(other_metrics.area);
        if evidence.is_some() || overlap_ratio > RELATED_OVERLAP_RATIO {
            pairs.push(Pair {
                primary,
                secondary,
                intersection_area,
                iou,
                overlap_ratio,
                evidence,
            });
        }
    });
    pairs[first_new_pair..].sort_unstable_by_key(|pair| pair.primary);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stronger_rule_outranks_a_higher_score() {
        let by_name = Evidence { rule: Rule::Name, score: 0.3 };
        assert!(by_name > Evidence { rule: Rule::OutlineWithOffset, score: 0.9 });
        assert!(by_name < Evidence { rule: Rule::Name, score: 0.4 });
    }
}
