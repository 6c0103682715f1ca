//! Makes polygons valid by the OGC rules. The check is cheap and nearly always passes, so only the
//! few polygons that fail it are rebuilt with an overlay (a boolean operation of `i_overlay`).

use std::ops::Range;

use i_overlay::core::fill_rule::FillRule;
use i_overlay::core::overlay::{IntOverlayOptions, Overlay, ShapeType};
use i_overlay::core::overlay_rule::OverlayRule;
use i_overlay::core::solver::Solver;
use i_overlay::i_float::int::point::IntPoint;

use crate::mvt::Position;

/// Up to this many vertices, comparing all pairs of edges is faster than a sweep.
const MAX_PAIRWISE_VERTICES: usize = 16;
/// A check that takes more steps than this for each vertex costs more than the overlay.
const MAX_STEPS_PER_VERTEX: usize = 200;
/// The number of edges that the sweep tests together, without a branch.
const SWEEP_BATCH_SIZE: usize = 6;
/// A repair that changes the area by more than this fraction means that the input was invalid.
const MAX_RELATIVE_AREA_CHANGE: f64 = 1e-9;

/// Open rings, or lines or points, in one buffer. An outer ring is followed by its holes.
#[derive(Default)]
pub(super) struct Rings<T> {
    pub points: Vec<[T; 2]>,
    /// For each ring: the index after its last point, and whether it is a hole.
    ends: Vec<(u32, bool)>,
}

impl<T: Copy + Ord + Default> Rings<T> {
    pub fn clear(&mut self) {
        self.points.clear();
        self.ends.clear();
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// Returns the index in `points` of the first point of `ring`.
    fn start(&self, ring: usize) -> usize {
        ring.checked_sub(1).map_or(0, |before| self.ends[before].0 as usize)
    }

    /// Returns the number of points in `ring` and in all later rings.
    pub fn count_points_from(&self, ring: usize) -> usize {
        self.points.len() - self.start(ring)
    }

    /// Iterates over `rings`, each as its points and whether it is a hole.
    pub fn range(&self, rings: Range<u32>) -> impl Iterator<Item = (&[[T; 2]], bool)> + Clone {
        rings.map(|ring| {
            let (end, is_hole) = self.ends[ring as usize];
            (&self.points[self.start(ring as usize)..end as usize], is_hole)
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[[T; 2]], bool)> + Clone {
        self.range(0..self.len() as u32)
    }

    /// Adds a ring without consecutive duplicate points, and returns its point count. If `is_closed`, a
    /// last point that equals the first is removed too.
    #[inline]
    pub fn push(
        &mut self,
        mut points: impl ExactSizeIterator<Item = [T; 2]>,
        is_hole: bool,
        is_closed: bool,
    ) -> usize {
        let start = self.points.len();
        self.points.resize(start + points.len(), [T::default(); 2]);
        let ring = &mut self.points[start..];
        let mut count = 0;
        if let Some(mut last) = points.next() {
            ring[0] = last;
            count = 1;
            // At low zooms repeated points are unpredictable, so this loop does not branch on them.
            for point in points {
                ring[count] = point;
                count += usize::from((point[0] != last[0]) | (point[1] != last[1]));
                last = point;
            }
            count -= usize::from(is_closed && count > 1 && last == ring[0]);
        }
        self.points.truncate(start + count);
        self.end_ring(is_hole);
        count
    }

    /// Makes a ring of the points that have been appended since the previous ring.
    pub fn end_ring(&mut self, is_hole: bool) {
        self.ends.push((self.points.len() as u32, is_hole));
    }

    pub fn pop(&mut self) {
        self.ends.pop();
        self.points.truncate(self.start(self.len()));
    }

    pub fn retain(&mut self, keep: impl Fn(&[[T; 2]]) -> bool) {
        if !self.iter().all(|(ring, _)| keep(ring)) {
            let all = std::mem::take(self);
            for (ring, is_hole) in all.iter().filter(|(ring, _)| keep(ring)) {
                self.push(ring.iter().copied(), is_hole, false);
            }
        }
    }

    pub fn bounds(&self) -> [T; 4] {
        compute_bounds(&self.points)
    }
}

/// Returns the bounding box of `points`, as `[min x, min y, max x, max y]`.
pub(super) fn compute_bounds<T: Copy + Ord + Default>(points: &[[T; 2]]) -> [T; 4] {
    let [x, y] = points.first().copied().unwrap_or_default();
    points
        .iter()
        .fold([x, y, x, y], |b, &[x, y]| [b[0].min(x), b[1].min(y), b[2].max(x), b[3].max(y)])
}

/// Returns the cross product of `b - a` and `c - a`, which is 0 if the three points are collinear.
#[inline]
fn cross_product(a: Position, b: Position, c: Position) -> i64 {
    i64::from(b[0] - a[0]) * i64::from(c[1] - a[1])
        - i64::from(b[1] - a[1]) * i64::from(c[0] - a[0])
}

/// Returns twice the signed area of `ring`, which is positive for an outer ring.
fn twice_area(ring: &[Position]) -> i64 {
    ring.windows(2)
        .fold(0, |sum: i64, edge| sum.wrapping_add(cross_product(ring[0], edge[0], edge[1])))
}

/// Removes collinear vertices, and so spikes, from the ring `points[start..]`. Removes the whole ring
/// if it has no area.
pub(super) fn remove_collinear(points: &mut Vec<Position>, start: usize) {
    let mut end = start;
    for index in start..points.len() {
        let point = points[index];
        while end >= start + 2 && cross_product(points[end - 2], points[end - 1], point) == 0 {
            end -= 1;
        }
        if end == start || points[end - 1] != point {
            points[end] = point;
            end += 1;
        }
    }
    // Then remove the collinear vertices on both sides of the ring's closing edge.
    let mut first = start;
    while end >= first + 3 {
        if cross_product(points[end - 2], points[end - 1], points[first]) == 0 {
            end -= 1;
        } else if cross_product(points[end - 1], points[first], points[first + 1]) == 0 {
            first += 1;
        } else {
            break;
        }
    }
    points.truncate(if end >= first + 3 { end } else { first });
    points.drain(start..first);
}

/// The bounding box of an edge, and the indexes of its two vertices.
#[derive(Clone, Copy)]
struct Edge {
    bounds: [i32; 4],
    ends: [u32; 2],
}

/// Checks and repairs polygons, with reusable buffers.
#[derive(Default)]
pub(super) struct PolygonRepairer {
    edges: Vec<Edge>,
    /// The sort key of each edge: its western bound in the high 32 bits, and its index in the low 32.
    order: Vec<u64>,
    /// The edges from west to east.
    sorted: Vec<Edge>,
    /// The input rings, relative to the north-west corner of their bounds.
    local: Rings<i32>,
    overlay: Option<Overlay<i32>>,
}

impl PolygonRepairer {
    /// Repairs snapped `rings`. An area that snapping inverted belongs to a neighbour, and is removed.
    pub fn repair_snapped(&mut self, rings: &mut Rings<i32>) {
        if !self.is_valid(rings) {
            let mut overlay = self.overlay.take().unwrap_or_else(|| {
                Overlay::new_custom(0, IntOverlayOptions::ogc(), Solver::default())
            });
            rebuild_polygons(&mut overlay, rings, FillRule::Positive);
            self.overlay = Some(overlay);
        }
    }

    /// Repairs input `rings` of either winding, and keeps every loop of a self-intersecting ring.
    /// Returns whether the input was invalid.
    pub fn repair_input(&mut self, rings: &mut Rings<u32>) -> bool {
        if rings.is_empty() {
            return false;
        }
        // Cross products must not overflow, so a continent-sized polygon is scaled down to 29 bits.
        let [west, north, east, south] = rings.bounds();
        let shift = 3u32.saturating_sub((east - west).max(south - north).leading_zeros());
        let mut local = std::mem::take(&mut self.local);
        let mut has_degenerate_ring = false;
        local.clear();
        for ring in 0..rings.len() {
            let (end, is_hole) = rings.ends[ring];
            let span = rings.start(ring)..end as usize;
            let start = local.points.len();
            let shifted = rings.points[span.clone()]
                .iter()
                .map(|&[x, y]| [((x - west) >> shift) as i32, ((y - north) >> shift) as i32]);
            if local.push(shifted, is_hole, true) < 3 {
                local.pop();
                has_degenerate_ring = true;
            } else if (twice_area(&local.points[start..]) < 0) != is_hole {
                local.points[start..].reverse();
                rings.points[span].reverse();
            }
        }
        let mut was_invalid = has_degenerate_ring;
        if has_degenerate_ring || !self.is_valid(&local) {
            let sum_areas = |rings: &Rings<i32>| {
                rings.iter().map(|(ring, _)| twice_area(ring) as f64).sum::<f64>()
            };
            let area_before = sum_areas(&local);
            // Keep collinear vertices: a neighbour's border may begin at one.
            let options = IntOverlayOptions {
                preserve_input_collinear: true,
                preserve_output_collinear: true,
                ..IntOverlayOptions::ogc()
            };
            let mut overlay = Overlay::new_custom(0, options, Solver::default());
            local = union_holes(&mut overlay, &local);
            rebuild_polygons(&mut overlay, &mut local, FillRule::NonZero);
            // Rings may touch at a point. That fails the quick check, but changes no area.
            was_invalid |= (sum_areas(&local) - area_before).abs()
                > MAX_RELATIVE_AREA_CHANGE * area_before.abs();
            rings.clear();
            for (ring, is_hole) in local.iter() {
                rings.push(
                    ring.iter().map(|&[x, y]| {
                        [west + ((x as u32) << shift), north + ((y as u32) << shift)]
                    }),
                    is_hole,
                    true,
                );
            }
        }
        self.local = local;
        was_invalid
    }

    /// Checks validity more strictly than the OGC rules: rings may not even touch.
    fn is_valid(&mut self, rings: &Rings<i32>) -> bool {
        let has_correct_winding = |(ring, is_hole): (&[Position], bool)| {
            twice_area(ring).signum() == if is_hole { -1 } else { 1 }
        };
        if !rings.iter().all(has_correct_winding) {
            return false;
        }
        if rings.len() == 1 && rings.points.len() <= MAX_PAIRWISE_VERTICES {
            return !rings.ends[0].1 && is_simple(&rings.points);
        }
        let mut step_budget = MAX_STEPS_PER_VERTEX * rings.points.len();
        self.has_no_contact(rings, &mut step_budget) == Some(true)
            && is_correctly_nested(rings, &mut step_budget) == Some(true)
    }

    /// Returns whether no two non-adjacent edges intersect, by a sweep from the west. Returns `None` if
    /// `step_budget` runs out.
    fn has_no_contact(&mut self, rings: &Rings<i32>, step_budget: &mut usize) -> Option<bool> {
        let points = &rings.points;
        self.order.clear();
        self.edges.clear();
        for ring in 0..rings.len() {
            let (start, end) = (rings.start(ring) as u32, rings.ends[ring].0);
            self.edges.extend((start..end).map(|from| {
                let ends = [from, if from + 1 == end { start } else { from + 1 }];
                Edge { bounds: compute_bounds(&ends.map(|end| points[end as usize])), ends }
            }));
        }
        // Flipping the sign bit makes the unsigned keys sort like the signed coordinates.
        self.order.extend(self.edges.iter().map(|edge| {
            u64::from(edge.bounds[0] as u32 ^ 1 << 31) << 32 | u64::from(edge.ends[0])
        }));
        self.order.sort_unstable();
        self.sorted.clear();
        self.sorted.extend(self.order.iter().map(|&key| self.edges[key as u32 as usize]));
        // Most edges overlap only the next few, so those are tested together, with no branch. The padding
        // edges complete the last batch, and overlap nothing.
        self.sorted.extend([Edge { bounds: [i32::MAX; 4], ends: [0; 2] }; SWEEP_BATCH_SIZE]);
        for (index, edge_a) in self.sorted[..self.order.len()].iter().enumerate() {
            // Whether the bounding boxes overlap and the edges are not adjacent in their ring.
            let is_near = |other: &Edge| {
                (other.bounds[0] <= edge_a.bounds[2])
                    & (other.bounds[1] <= edge_a.bounds[3])
                    & (other.bounds[3] >= edge_a.bounds[1])
                    & (edge_a.ends[0] != other.ends[1])
                    & (edge_a.ends[1] != other.ends[0])
            };
            let intersects = |other: &Edge| {
                is_near(other)
                    && do_edges_intersect(
                        edge_a.ends.map(|end| points[end as usize]),
                        other.ends.map(|end| points[end as usize]),
                    )
            };
            for others in self.sorted[index + 1..].as_chunks::<SWEEP_BATCH_SIZE>().0 {
                if others.iter().fold(false, |any, other| any | is_near(other))
                    && others.iter().any(intersects)
                {
                    return Some(false);
                }
                if others[SWEEP_BATCH_SIZE - 1].bounds[0] > edge_a.bounds[2] {
                    break;
                }
                *step_budget = step_budget.checked_sub(SWEEP_BATCH_SIZE)?;
            }
        }
        Some(true)
    }
}

/// Returns whether two edges intersect, given that their bounding boxes do.
#[inline]
fn do_edges_intersect([a, b]: [Position; 2], [c, d]: [Position; 2]) -> bool {
    (cross_product(a, b, c).signum() * cross_product(a, b, d).signum() <= 0)
        & (cross_product(c, d, a).signum() * cross_product(c, d, b).signum() <= 0)
}

/// Returns whether no two non-adjacent edges of `ring` intersect, by testing all pairs.
fn is_simple(ring: &[Position]) -> bool {
    let edge =
        |index: usize| [ring[index], ring[if index + 1 == ring.len() { 0 } else { index + 1 }]];
    let intersects = |edge_a: [Position; 2], other: [Position; 2]| {
        let (a, b) = (compute_bounds(&edge_a), compute_bounds(&other));
        (a[0] <= b[2]) & (b[0] <= a[2]) & (a[1] <= b[3]) & (b[1] <= a[3])
            && do_edges_intersect(edge_a, other)
    };
    (0..ring.len())
        .all(|i| (i + 2..ring.len() - usize::from(i == 0)).all(|j| !intersects(edge(i), edge(j))))
}

/// Returns whether each hole is inside its outer ring and no other, and each outer ring is inside
/// none. No rings may touch. An outer ring inside a hole fails, and is rare enough to leave to the
/// overlay. Returns `None` if `step_budget` runs out, or if the first ring is a hole.
fn is_correctly_nested(rings: &Rings<i32>, step_budget: &mut usize) -> Option<bool> {
    let all: Vec<_> =
        rings.iter().map(|(ring, is_hole)| (ring, is_hole, compute_bounds(ring))).collect();
    let mut outer = None;
    for (index, &(ring, is_hole, _)) in all.iter().enumerate() {
        let [x, y] = ring[0];
        *step_budget = step_budget.checked_sub(all.len())?;
        for (other, &(other_ring, _, [west, north, east, south])) in
            all.iter().enumerate().filter(|&(other, _)| other != index)
        {
            let is_near = (west..=east).contains(&x) && (north..=south).contains(&y);
            *step_budget = step_budget.checked_sub(if is_near { other_ring.len() } else { 0 })?;
            let edges = other_ring.iter().zip(other_ring.iter().cycle().skip(1));
            let crossings = edges.filter(|&(&a, &b)| {
                (a[1] > y) != (b[1] > y) && (cross_product(a, b, [x, y]) > 0) == (b[1] > a[1])
            });
            // A hole must be inside exactly its own outer ring, by the even-odd rule.
            if (is_near && crossings.count() % 2 == 1) != (is_hole && outer == Some(other)) {
                return Some(false);
            }
        }
        outer = if is_hole { Some(outer?) } else { Some(index) };
    }
    Some(true)
}

/// Unions the holes of each polygon. The windings of overlapping holes would otherwise add up to a
/// filled area.
fn union_holes(overlay: &mut Overlay<i32>, rings: &Rings<i32>) -> Rings<i32> {
    let all: Vec<_> = rings.iter().collect();
    let mut united = Rings::default();
    // Each run is one outer ring, or consecutive holes.
    for run in all.chunk_by(|a, b| a.1 && b.1) {
        if let [(ring, is_hole)] = run {
            united.push(ring.iter().copied(), *is_hole, true);
            continue;
        }
        let mut holes = Rings::default();
        for (ring, _) in run {
            holes.push(ring.iter().copied(), true, true);
        }
        rebuild_polygons(overlay, &mut holes, FillRule::NonZero);
        for (ring, is_island) in holes.iter() {
            united.push(ring.iter().rev().copied(), !is_island, true);
        }
    }
    united
}

/// Replaces `rings` with the valid polygons that they enclose under the `fill` rule.
fn rebuild_polygons(overlay: &mut Overlay<i32>, rings: &mut Rings<i32>, fill: FillRule) {
    overlay.clear();
    for (ring, _) in rings.iter() {
        overlay.add_path_iter(ring.iter().map(|&[x, y]| IntPoint::new(x, y)), ShapeType::Subject);
    }
    rings.clear();
    for polygon in overlay.overlay(OverlayRule::Subject, fill) {
        for (index, ring) in polygon.iter().enumerate() {
            rings.push(ring.iter().map(|point| [point.x, point.y]), index > 0, true);
        }
    }
}
