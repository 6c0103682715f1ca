//! Assigns each withdrawn record (one that its source no longer has) to the building that it described.
//!
//! The result is a pure function of the records' [`History`]s. Records are referred to by their index.

use anyhow::Result;
use tochi_model::Role;
use tochi_model::precedence::is_primary_source;

use super::grid::GridIndex;
use super::key_reuse::{RENUMBERED_IOU, get_built_year, was_built_since};
use super::offset::{MAX_OFFSET_M, OffsetField};
use super::outline::{Cluster, Link};
use super::pairs::{RELATED_OVERLAP_RATIO, SAME_OUTLINE_IOU};
use crate::observations::history::{History, Period};

/// Years of construction may differ this much for one building, because a source can date it by its
/// permit or by its completion.
const BUILT_YEAR_TOLERANCE: f64 = 1.0;

/// A forest in which each withdrawn record links to its successor: the record that continues it.
pub struct Lineage<'a> {
    records: &'a [History],
    withdrawn: Vec<WithdrawnRecord>,
    /// For each record, the link to the record that continues it.
    parents: Vec<Option<Link>>,
}

struct WithdrawnRecord {
    index: usize,
    /// The sorted indexes of the records that were ever near its last position.
    neighbors: Vec<usize>,
}

impl<'a> Lineage<'a> {
    /// Links each withdrawn record to the record that replaced it in the same source.
    pub fn new(records: &'a [History]) -> Result<Self> {
        let mut lineage =
            Self { records, withdrawn: Vec::new(), parents: vec![None; records.len()] };
        if records.iter().all(History::is_live) {
            return Ok(lineage);
        }
        let grid = GridIndex::new(records.iter().enumerate().flat_map(|(index, record)| {
            record.periods().map(move |period| (index, period.bounds()))
        }));
        for (index, record) in records.iter().enumerate().filter(|(_, record)| !record.is_live()) {
            let mut neighbors = Vec::new();
            let window = record.latest().bounds().buffer(MAX_OFFSET_M);
            grid.for_each_intersecting(window, |neighbor| neighbors.push(neighbor));
            neighbors.sort_unstable();
            neighbors.dedup();
            lineage.parents[index] = lineage.find_successor(record.latest(), &neighbors)?;
            lineage.withdrawn.push(WithdrawnRecord { index, neighbors });
        }
        Ok(lineage)
    }

    /// Returns the record at `index` if it is live, or else the live record that continues it.
    pub fn find_live_successor(&self, index: usize) -> Option<usize> {
        let root = self.iterate_ancestors(index).last().map_or(index, |link| link.outline);
        self.records[root].is_live().then_some(root)
    }

    fn iterate_ancestors(&self, index: usize) -> impl Iterator<Item = Link> {
        std::iter::successors(self.parents[index], |link| self.parents[link.outline])
    }

    /// Adds each withdrawn record to the cluster that continues it. If there is none, the record
    /// becomes a new cluster, for a building that is gone. `clusters` must hold the live records.
    pub fn add_withdrawn(
        mut self,
        clusters: &mut Vec<Cluster>,
        offsets: &OffsetField,
    ) -> Result<()> {
        // For each record, the index of its cluster and its role there.
        let mut memberships = vec![None; self.records.len()];
        for (cluster_index, cluster) in clusters.iter().enumerate() {
            for link in cluster.all_links().filter(|link| link.role.resolves_to_building()) {
                memberships[link.outline] = Some((cluster_index, link.role));
            }
        }
        let withdrawn = std::mem::take(&mut self.withdrawn);
        let is_anchor = |index: usize| matches!(memberships[index], Some((_, Role::Anchor)));
        for record in &withdrawn {
            if self.parents[record.index].is_none() {
                self.parents[record.index] =
                    self.find_cross_source_match(record, is_anchor, offsets)?;
            }
        }
        for record in withdrawn.iter().filter(|record| self.parents[record.index].is_none()) {
            memberships[record.index] = Some((clusters.len(), Role::Anchor));
            clusters.push(Cluster { anchor: record.index, links: Vec::new() });
        }
        for record in &withdrawn {
            let chain: Vec<_> = self.iterate_ancestors(record.index).collect();
            let Some((cluster_index, root_role)) =
                chain.last().and_then(|root| memberships[root.outline])
            else {
                continue;
            };
            let is_related =
                root_role.is_related() || chain.iter().any(|link| link.role.is_related());
            let role = if is_related { Role::Related } else { Role::FormerMember };
            let link = Link { outline: record.index, role, score: chain[0].score };
            clusters[cluster_index].links.push(link);
        }
        Ok(())
    }

    /// Returns the one of `neighbors` that the source of `old` next used for the same building.
    ///
    /// A successor has a higher rank than `old`, so a chain of successors has no cycle.
    fn find_successor(&self, old: &Period, neighbors: &[usize]) -> Result<Option<Link>> {
        let starts_after_old = |new: &&Period| {
            new.span.since > old.rank.edition || old.span.until.as_ref() == Some(&new.span.since)
        };
        let mut candidates = Vec::new();
        for &outline in neighbors {
            let neighbor = &self.records[outline];
            let latest_rank = &neighbor.latest().rank;
            if latest_rank.source == old.rank.source
                && *latest_rank > old.rank
                && let Some(new) = neighbor.periods().find(starts_after_old)
                && !is_rebuilt(old, new)
            {
                let iou = old.shape()?.iou(new.shape()?);
                if iou >= RENUMBERED_IOU {
                    candidates.push((&new.span.since, iou, outline));
                }
            }
        }
        // The earliest candidate wins, and among those the most similar.
        let best = candidates.into_iter().min_by(|a, b| a.0.cmp(b.0).then(b.1.total_cmp(&a.1)));
        Ok(best.map(|(_, iou, outline)| Link {
            outline,
            role: Role::FormerMember,
            score: Some(iou),
        }))
    }

    /// Returns the record of the other source that described the same building as `withdrawn`.
    ///
    /// A primary record is continued only by a secondary one that is an anchor. If the secondary one
    /// has matched a new primary record, the building has been replaced.
    fn find_cross_source_match(
        &self,
        withdrawn: &WithdrawnRecord,
        is_anchor: impl Fn(usize) -> bool,
        offsets: &OffsetField,
    ) -> Result<Option<Link>> {
        let history = &self.records[withdrawn.index];
        let old = history.latest();
        let is_primary = is_primary_source(old.rank.source);
        let mut best = None::<Link>;
        for &outline in &withdrawn.neighbors {
            let neighbor = &self.records[outline];
            let is_same_side = is_primary_source(neighbor.latest().rank.source) == is_primary;
            if is_same_side || (is_primary && !is_anchor(outline)) {
                continue;
            }
            let concurrent = neighbor
                .periods()
                .filter(|other| history.periods().any(|period| period.span.overlaps(&other.span)))
                .map(|other| (other, SAME_OUTLINE_IOU));
            // An outline that first appears later must meet the stricter threshold of a successor.
            let can_succeed = is_primary && !is_rebuilt(old, neighbor.first());
            let later = can_succeed.then_some((neighbor.first(), RENUMBERED_IOU));
            for (other, min_iou) in concurrent.chain(later) {
                let Overlap { iou, ratio } = if is_primary {
                    measure_overlap(old, other, offsets)?
                } else {
                    measure_overlap(other, old, offsets)?
                };
                let link = if iou > min_iou {
                    Link { outline, role: Role::FormerMember, score: Some(iou) }
                } else if ratio > RELATED_OVERLAP_RATIO && !is_primary {
                    Link { outline, role: Role::Related, score: Some(ratio) }
                } else {
                    continue;
                };
                let rank = |link: Link| (link.role.is_member(), link.score);
                if best.is_none_or(|best| rank(link) > rank(best)) {
                    best = Some(link);
                }
            }
        }
        Ok(best)
    }
}

struct Overlap {
    iou: f64,
    /// The intersection divided by the smaller area.
    ratio: f64,
}

/// Measures the overlap of two footprints with and without the local offset, and returns the larger.
fn measure_overlap(primary: &Period, secondary: &Period, offsets: &OffsetField) -> Result<Overlap> {
    let primary = primary.shape()?;
    let secondary = secondary.shape()?;
    let [primary_area, secondary_area] =
        [primary, secondary].map(|shape| shape.centroid_and_area().1);
    let intersection_area = primary
        .intersection_area(secondary, offsets.estimate_offset(secondary.centroid()))
        .max(primary.intersection_area(secondary, [0, 0]));
    Ok(Overlap {
        iou: intersection_area / (primary_area + secondary_area - intersection_area),
        ratio: intersection_area / primary_area.min(secondary_area),
    })
}

/// Returns whether the years of construction show that `new` is another building than `old`.
fn is_rebuilt(old: &Period, new: &Period) -> bool {
    match get_built_year(old).zip(get_built_year(new)) {
        Some((old_year, new_year)) => (old_year - new_year).abs() > BUILT_YEAR_TOLERANCE,
        None => was_built_since(old, new),
    }
}
