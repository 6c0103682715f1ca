//! Joins [`Outline`]s into [`Cluster`]s in three passes: by manual decision, as duplicates from the surveys
//! of adjacent municipalities, and by the geometric evidence of [`Pair`]s.

use tochi_geo::Municipality;
use tochi_model::Role;

use super::constraints::ConstraintGroups;
use super::outline::{Cluster, Link, Outline, OutlineMetrics, ReviewCandidate};
use super::pairs::{Pair, RELATED_OVERLAP_RATIO, SAME_OUTLINE_IOU};
use crate::db::review::ReviewKind;

/// Outlines that two municipalities surveyed are one building above this intersection over union.
const SAME_SURVEY_IOU: f64 = 0.8;
/// A primary outline counts as contained in a secondary one if this fraction of it lies inside.
const MIN_CONTAINED_RATIO: f64 = 0.75;
/// A secondary outline spans several buildings if other contained outlines take up this fraction of
/// it. Below that it is usually a house with its shed, which maps often draw as one outline.
const MULTI_BUILDING_RATIO: f64 = 0.18;
/// A match needs a review below this intersection over union.
const WEAK_MATCH_IOU: f64 = 0.55;
/// An outline that is related to only one building needs a review above this intersection over union.
const NEAR_MATCH_IOU: f64 = 0.35;

/// Builds clusters. A cluster is identified by its anchor, the outline that gives its footprint. At first
/// each outline is the anchor of its own cluster.
pub struct ClusterBuilder<'a> {
    outlines: &'a [Outline<'a>],
    metrics: &'a [OutlineMetrics],
    constraints: &'a ConstraintGroups,
    /// For each outline, the anchor of its cluster.
    anchors: Vec<usize>,
    /// For each anchor, the other outlines of its cluster.
    links: Vec<Vec<Link>>,
    review_candidates: Vec<ReviewCandidate>,
}

impl<'a> ClusterBuilder<'a> {
    pub fn new(
        outlines: &'a [Outline<'a>],
        metrics: &'a [OutlineMetrics],
        constraints: &'a ConstraintGroups,
    ) -> Self {
        Self {
            outlines,
            metrics,
            constraints,
            anchors: (0..outlines.len()).collect(),
            links: vec![Vec::new(); outlines.len()],
            review_candidates: Vec::new(),
        }
    }

    /// Returns the clusters, ordered by anchor, and the pairs that need a review.
    pub fn finish(self) -> (Vec<Cluster>, Vec<ReviewCandidate>) {
        let clusters = self
            .links
            .into_iter()
            .enumerate()
            .filter(|&(outline, _)| self.anchors[outline] == outline)
            .map(|(anchor, links)| Cluster { anchor, links });
        (clusters.collect(), self.review_candidates)
    }

    /// Moves `outline`, with the outlines that were joined to it, into the cluster of `anchor`.
    fn join(&mut self, anchor: usize, outline: usize, role: Role, score: Option<f64>) {
        let inherited = std::mem::take(&mut self.links[outline])
            .into_iter()
            .map(|link| if role.is_related() { Link { role, ..link } } else { link });
        for link in [Link { outline, role, score }].into_iter().chain(inherited) {
            self.anchors[link.outline] = anchor;
            self.links[anchor].push(link);
        }
    }

    /// Returns `anchor` and the other outlines of its cluster.
    fn iterate_cluster(&self, anchor: usize) -> impl Iterator<Item = usize> + Clone {
        [anchor].into_iter().chain(self.links[anchor].iter().map(|link| link.outline))
    }

    /// Returns whether a cannot-link constraint exists between the clusters of two anchors.
    fn are_separated(&self, anchor: usize, other_anchor: usize) -> bool {
        self.iterate_cluster(other_anchor)
            .flat_map(|outline| self.constraints.get_cannot_link(outline))
            .any(|&excluded| self.anchors[excluded] == anchor)
    }

    /// Joins each must-link group. Its anchor is its largest outline, with primary ones preferred.
    pub fn join_decided(&mut self) {
        for group in self.constraints.list_groups() {
            let rank = |index: usize| (self.outlines[index].is_primary, self.metrics[index].area);
            let anchor = group
                .iter()
                .fold(group[0], |best, &next| if rank(next) > rank(best) { next } else { best });
            for outline in group.into_iter().filter(|&outline| outline != anchor) {
                self.join(anchor, outline, Role::ManualMatch, None);
            }
        }
    }

    /// Joins the `duplicates` within one source that different municipalities surveyed, as happens on
    /// their border. All other duplicates need a review.
    pub fn join_surveys(&mut self, mut duplicates: Vec<ReviewCandidate>) {
        duplicates.sort_by(|a, b| b.iou.total_cmp(&a.iou).then(a.outlines.cmp(&b.outlines)));
        for duplicate in duplicates {
            let [first, second] = duplicate.outlines.map(|outline| self.anchors[outline]);
            if first == second {
                continue;
            }
            let surveyors = |anchor| {
                self.iterate_cluster(anchor).map(|outline| self.outlines[outline].surveyor)
            };
            let has_distinct_surveyors =
                surveyors(first).all(|a| surveyors(second).all(|b| are_distinct_surveyors(a, b)));
            if has_distinct_surveyors
                && duplicate.iou > SAME_SURVEY_IOU
                && !self.are_separated(first, second)
            {
                self.join(first, second, Role::NeighbourSurvey, Some(duplicate.iou));
            } else {
                self.review_candidates.push(duplicate);
            }
        }
    }

    /// Joins each secondary outline to the primary outline that it matches, or else relates it to
    /// those that it overlaps.
    ///
    /// A match must be the best for both sides, so that two outlines of one source cannot be chained.
    pub fn join_pairs(&mut self, mut pairs: Vec<Pair>) {
        // Secondary outlines that a manual decision has joined are matched as one.
        pairs.retain_mut(|pair| {
            pair.secondary = self.anchors[pair.secondary];
            !self.outlines[pair.secondary].is_primary
                && !self.are_separated(self.anchors[pair.primary], pair.secondary)
        });
        pairs.sort_by_key(|pair| pair.secondary);
        let best_pairs = self.find_best_pairs(&pairs);

        let mut unmatched = Vec::new();
        for secondary_pairs in pairs.chunk_by(|a, b| a.secondary == b.secondary) {
            let secondary = secondary_pairs[0].secondary;
            let best_index = best_pairs[secondary];
            // A primary outline stays unmatched if it has no best pair, or if its best pair is with
            // this secondary outline, which prefers another.
            let has_unmatched_primary = |pair: &&Pair| {
                best_pairs[self.anchors[pair.primary]].is_none_or(|index| {
                    pairs[index as usize].secondary == secondary && Some(index) != best_index
                })
            };
            let unmatched_primaries = secondary_pairs.iter().filter(has_unmatched_primary);
            if let Some(pair) = best_index.map(|index| &pairs[index as usize])
                && let Some(evidence) = pair.evidence
                && best_pairs[self.anchors[pair.primary]] == best_index
                && (evidence.role() == Role::SameKey
                    || !self.spans_several_buildings(secondary, unmatched_primaries))
            {
                let role = evidence.role();
                self.join(self.anchors[pair.primary], secondary, role, Some(evidence.score));
                if role == Role::SameOutline && evidence.score < WEAK_MATCH_IOU {
                    self.add_review_candidate(pair, ReviewKind::WeakMatch, evidence.score);
                }
            } else {
                unmatched.push(secondary_pairs);
            }
        }
        for secondary_pairs in unmatched {
            self.add_related(secondary_pairs);
        }
    }

    /// Returns, for each anchor, the index in `pairs` of its pair with the strongest evidence.
    fn find_best_pairs(&self, pairs: &[Pair]) -> Vec<Option<u32>> {
        let mut best_pairs = vec![None::<u32>; self.outlines.len()];
        for (index, pair) in pairs.iter().enumerate().filter(|(_, pair)| pair.evidence.is_some()) {
            for side in [self.anchors[pair.primary], pair.secondary] {
                if best_pairs[side].is_none_or(|best| pair.evidence > pairs[best as usize].evidence)
                {
                    best_pairs[side] = Some(index as u32);
                }
            }
        }
        best_pairs
    }

    /// Returns whether the primary outlines of `pairs` take up much of `secondary`, as row houses do.
    fn spans_several_buildings<'p>(
        &self,
        secondary: usize,
        pairs: impl Iterator<Item = &'p Pair>,
    ) -> bool {
        let contained_area: f64 = pairs
            .filter(|pair| {
                pair.intersection_area > MIN_CONTAINED_RATIO * self.metrics[pair.primary].area
            })
            .map(|pair| pair.intersection_area)
            .sum();
        contained_area > MULTI_BUILDING_RATIO * self.metrics[secondary].area
    }

    /// Relates one unmatched secondary outline, given by its `pairs`, to the buildings that it
    /// overlaps. It joins the cluster with the largest intersection.
    fn add_related(&mut self, pairs: &[Pair]) {
        let mut related: Vec<_> = pairs
            .iter()
            .filter(|pair| {
                pair.overlap_ratio > RELATED_OVERLAP_RATIO
                    && !self.are_separated(self.anchors[pair.primary], pair.secondary)
            })
            .collect();
        related.sort_by(|a, b| b.intersection_area.total_cmp(&a.intersection_area));
        let review_iou = if related.len() == 1 { NEAR_MATCH_IOU } else { SAME_OUTLINE_IOU };
        let mut linked_anchors = Vec::new();
        for pair in related {
            let anchor = self.anchors[pair.primary];
            let score = Some(pair.overlap_ratio);
            if linked_anchors.is_empty() {
                self.join(anchor, pair.secondary, Role::Related, score);
                if pair.iou > review_iou {
                    self.add_review_candidate(pair, ReviewKind::NearMatch, pair.iou);
                }
            } else if !linked_anchors.contains(&anchor) {
                let link = Link { outline: pair.secondary, role: Role::SecondaryRelated, score };
                self.links[anchor].push(link);
            }
            linked_anchors.push(anchor);
        }
    }

    fn add_review_candidate(&mut self, pair: &Pair, kind: ReviewKind, iou: f64) {
        let outlines = [pair.primary, pair.secondary];
        self.review_candidates.push(ReviewCandidate { outlines, kind, iou });
    }
}

/// Returns whether both surveyors are known, and neither is or includes the other.
fn are_distinct_surveyors(first: Option<Municipality>, second: Option<Municipality>) -> bool {
    first
        .zip(second)
        .is_some_and(|(first, second)| !first.includes(second) && !second.includes(first))
}
