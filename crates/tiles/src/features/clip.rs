//! Clips features to buffered tile bounds.
//!
//! A feature is always clipped by each quadtree node from the root down to its tile. The result
//! therefore does not depend on how the work was divided, and adjacent features are clipped alike.

use std::ops::Range;

use super::record::{HOLE_FLAG, RecordHeader, WORLD_SIZE};
use crate::Tile;
use crate::mvt::GeometryType;

/// The buffer around a tile, as a fraction of its side: eight pixels.
const BUFFER: f64 = 1.0 / 64.0;

/// A position in world units ([`WORLD_SIZE`] across the Web Mercator square), with y downward.
pub(super) type Point = [f64; 2];

/// Returns the side of a tile at `zoom`, in world units.
pub(super) fn get_tile_side(zoom: u8) -> f64 {
    WORLD_SIZE / f64::from(1u32 << zoom)
}

/// A clipping rectangle in world units, as `[west, north, east, south]`.
#[derive(Clone, Copy)]
pub(super) struct Window(pub [f64; 4]);

impl Window {
    /// Returns the bounds of `node`, expanded by the buffer of a tile at `zoom`.
    pub fn from_node(node: Tile, zoom: u8) -> Self {
        let buffer = get_tile_side(zoom) * BUFFER;
        let side = get_tile_side(node.z);
        let [west, north] = [node.x, node.y].map(|index| f64::from(index) * side);
        Self([west - buffer, north - buffer, west + side + buffer, north + side + buffer])
    }

    #[inline]
    pub fn intersects(self, bounds: [f64; 4]) -> bool {
        (bounds[0] <= self.0[2])
            & (bounds[1] <= self.0[3])
            & (bounds[2] >= self.0[0])
            & (bounds[3] >= self.0[1])
    }

    #[inline]
    fn contains(self, bounds: [f64; 4]) -> bool {
        (bounds[0] >= self.0[0])
            & (bounds[1] >= self.0[1])
            & (bounds[2] <= self.0[2])
            & (bounds[3] <= self.0[3])
    }
}

/// A clipped feature. Its ranges index the buffers of a [`ClipStack`].
#[derive(Clone)]
pub(super) struct ClippedFeature {
    pub header: RecordHeader,
    pub bounds: [f64; 4],
    parts: Range<u32>,
    attributes: Range<u32>,
    /// The first position of the feature before clipping. The feature is counted in the tile that has it.
    pub origin: Point,
}

/// One point, line or ring of a clipped feature.
#[derive(Clone)]
struct Part {
    points: Range<u32>,
    is_hole: bool,
}

/// A stack of clipped features. Descending the quadtree pushes, and ascending truncates.
#[derive(Default)]
pub(super) struct ClipStack {
    pub features: Vec<ClippedFeature>,
    parts: Vec<Part>,
    points: Vec<Point>,
    attributes: Vec<u8>,
    /// The input and the output of one pass of [`clip_ring`].
    ring_buffers: [Vec<Point>; 2],
}

/// The lengths of the stack's buffers, to truncate them to later.
#[derive(Clone, Copy, Default)]
pub(super) struct Checkpoint([usize; 4]);

pub(super) fn to_usize_range(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

fn compute_bounds(points: &[Point]) -> [f64; 4] {
    // `f64::min` handles NaN, which would prevent vectorisation.
    let min = |a: f64, b: f64| if b < a { b } else { a };
    let max = |a: f64, b: f64| if b > a { b } else { a };
    let empty = [f64::MAX, f64::MAX, f64::MIN, f64::MIN];
    points.iter().fold(empty, |b, &[x, y]| [min(b[0], x), min(b[1], y), max(b[2], x), max(b[3], y)])
}

impl ClipStack {
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint([
            self.features.len(),
            self.parts.len(),
            self.points.len(),
            self.attributes.len(),
        ])
    }

    pub fn truncate(&mut self, Checkpoint([features, parts, points, attributes]): Checkpoint) {
        self.features.truncate(features);
        self.parts.truncate(parts);
        self.points.truncate(points);
        self.attributes.truncate(attributes);
    }

    /// Returns the memory that the stack's content occupies.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.features)
            + size_of_val(&*self.parts)
            + size_of_val(&*self.points)
            + self.attributes.len()
    }

    /// Returns the positions of each part of `clipped`, and whether it is a hole. Rings are open.
    pub fn parts(&self, clipped: &ClippedFeature) -> impl Iterator<Item = (&[Point], bool)> {
        self.parts[to_usize_range(&clipped.parts)]
            .iter()
            .map(|part| (&self.points[to_usize_range(&part.points)], part.is_hole))
    }

    pub fn attributes(&self, clipped: &ClippedFeature) -> &[u8] {
        &self.attributes[to_usize_range(&clipped.attributes)]
    }

    /// Decodes `record`, clips it by each of the nested `windows` in turn, and pushes what remains.
    #[inline]
    pub fn load(&mut self, header: RecordHeader, record: &[u8], windows: &[Window]) {
        let checkpoint = self.checkpoint();
        let bounds = header.bounds.map(f64::from);
        let (counts, rest) = record[RecordHeader::BYTES..].split_at(4 * header.parts as usize);
        let (positions, attributes) = rest.split_at(8 * header.positions as usize);
        let mut start = self.points.len() as u32;
        for count in counts.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)) {
            self.parts.push(Part {
                points: start..start + (count & !HOLE_FLAG),
                is_hole: count & HOLE_FLAG != 0,
            });
            start += count & !HOLE_FLAG;
        }
        let positions = positions.as_chunks::<4>().0.as_chunks().0.iter();
        self.points.extend(
            positions
                .map(|position: &[_; 2]| position.map(|word| f64::from(u32::from_le_bytes(word)))),
        );
        self.attributes.extend_from_slice(attributes);
        let Checkpoint([_, parts, points, first_attribute]) = checkpoint;
        let attributes = first_attribute as u32..self.attributes.len() as u32;
        let mut clipped = ClippedFeature {
            header,
            bounds,
            parts: parts as u32..self.parts.len() as u32,
            attributes,
            origin: self.points[points],
        };

        // Clipping starts at the largest window that does not contain the whole feature.
        let cutting_window_count =
            windows.iter().rev().take_while(|window| !window.contains(bounds)).count();
        for &window in &windows[windows.len() - cutting_window_count..] {
            let (old_parts, old_points) = (self.parts.len(), self.points.len());
            let Some(remainder) = self.clip_feature(&clipped, window) else {
                return self.truncate(checkpoint);
            };
            // Only the result of the last window is kept.
            self.parts.drain(parts..old_parts);
            self.points.drain(points..old_points);
            let dropped = (old_points - points) as u32;
            for part in &mut self.parts[parts..] {
                part.points = part.points.start - dropped..part.points.end - dropped;
            }
            clipped = ClippedFeature { parts: parts as u32..self.parts.len() as u32, ..remainder };
        }
        self.features.push(clipped);
    }

    /// Clips the feature at `index` to `window`, and returns the index of the result. That is `index`
    /// itself if the window contains it, and `None` if nothing remains.
    #[inline]
    pub fn clip_at(&mut self, index: u32, window: Window) -> Option<u32> {
        let clipped = &self.features[index as usize];
        if !window.intersects(clipped.bounds) {
            return None;
        }
        if window.contains(clipped.bounds) {
            return Some(index);
        }
        let remainder = self.clip_feature(&clipped.clone(), window)?;
        self.features.push(remainder);
        Some(self.features.len() as u32 - 1)
    }

    /// Pushes the parts of `clipped` that lie in `window`. Returns `None` if there are none.
    fn clip_feature(&mut self, clipped: &ClippedFeature, window: Window) -> Option<ClippedFeature> {
        let (first_part, first_point) = (self.parts.len(), self.points.len());
        let [mut current, mut next] = std::mem::take(&mut self.ring_buffers);
        let mut has_outer = false;
        for index in to_usize_range(&clipped.parts) {
            let Part { points, is_hole } = self.parts[index].clone();
            let points = to_usize_range(&points);
            let bounds = if clipped.parts.len() == 1 {
                clipped.bounds
            } else {
                compute_bounds(&self.points[points.clone()])
            };
            let parts_before = self.parts.len();
            let start = self.points.len();
            if (is_hole && !has_outer) || !window.intersects(bounds) {
                // The part is outside the window, or is a hole whose outer ring is.
            } else if window.contains(bounds) {
                self.points.extend_from_within(points);
                self.end_part(start, 1, is_hole);
            } else if clipped.header.kind == GeometryType::Line {
                self.clip_line(points, window);
            } else {
                // Clip by each window edge that the ring's bounds cross. See `is_inside` for the numbering.
                let crossed = (0..4).filter(|&edge| {
                    if edge < 2 {
                        bounds[edge] < window.0[edge]
                    } else {
                        bounds[edge] > window.0[edge]
                    }
                });
                for (pass, edge) in crossed.enumerate() {
                    clip_ring(
                        if pass == 0 { &self.points[points.clone()] } else { &current },
                        edge,
                        window.0[edge],
                        &mut next,
                    );
                    std::mem::swap(&mut current, &mut next);
                }
                self.points.extend_from_slice(&current);
                self.end_part(start, 3, is_hole);
            }
            has_outer = if is_hole { has_outer } else { self.parts.len() > parts_before };
        }
        self.ring_buffers = [current, next];
        (self.parts.len() > first_part).then(|| ClippedFeature {
            bounds: compute_bounds(&self.points[first_point..]),
            parts: first_part as u32..self.parts.len() as u32,
            ..clipped.clone()
        })
    }

    /// Makes a part of the points from `start`, or drops them if they are fewer than `min_points`.
    fn end_part(&mut self, start: usize, min_points: usize, is_hole: bool) {
        if self.points.len() >= start + min_points {
            self.parts.push(Part { points: start as u32..self.points.len() as u32, is_hole });
        } else {
            self.points.truncate(start);
        }
    }

    fn clip_line(&mut self, points: Range<usize>, window: Window) {
        let mut start = self.points.len();
        for index in points.start + 1..points.end {
            let segment = [self.points[index - 1], self.points[index]];
            let Some([from, to]) = clip_segment(segment, window) else { continue };
            if self.points[start..].last() != Some(&from) {
                self.end_part(start, 2, false);
                start = self.points.len();
                self.points.push(from);
            }
            self.points.push(to);
        }
        self.end_part(start, 2, false);
    }
}

/// Tests `point` against one window edge. Edges 0 and 1 are minimums, and 2 and 3 are maximums.
#[inline]
fn is_inside(point: Point, edge: usize, limit: f64) -> bool {
    if edge < 2 { point[edge] >= limit } else { point[edge - 2] <= limit }
}

/// Returns where a segment crosses a window edge. It interpolates from the inside end, so the result
/// is the same for both directions of the segment.
fn intersect_edge(inside: Point, outside: Point, edge: usize, limit: f64) -> Point {
    let (axis, other) = (edge % 2, 1 - edge % 2);
    let mut point = [limit; 2];
    point[other] = inside[other]
        + (outside[other] - inside[other])
            * ((limit - inside[axis]) / (outside[axis] - inside[axis]));
    point
}

fn clip_segment(mut ends: [Point; 2], Window(window): Window) -> Option<[Point; 2]> {
    for (edge, limit) in window.into_iter().enumerate() {
        match ends.map(|end| is_inside(end, edge, limit)) {
            [true, true] => {}
            [true, false] => ends[1] = intersect_edge(ends[0], ends[1], edge, limit),
            [false, true] => ends[0] = intersect_edge(ends[1], ends[0], edge, limit),
            [false, false] => return None,
        }
    }
    Some(ends)
}

/// Clips `ring` by one window edge with the Sutherland-Hodgman algorithm, copying runs of points. A
/// ring that leaves more than once gets overlapping segments on the edge, which drawing repairs.
fn clip_ring(mut ring: &[Point], edge: usize, limit: f64, out: &mut Vec<Point>) {
    out.clear();
    let Some(mut previous) = ring.last().copied() else { return };
    let mut inside = is_inside(previous, edge, limit);
    loop {
        let length = ring
            .iter()
            .position(|&point| is_inside(point, edge, limit) != inside)
            .unwrap_or(ring.len());
        let (run, rest) = ring.split_at(length);
        if inside {
            out.extend_from_slice(run);
        }
        previous = run.last().copied().unwrap_or(previous);
        let Some(&next) = rest.first() else { return };
        out.push(if inside {
            intersect_edge(previous, next, edge, limit)
        } else {
            intersect_edge(next, previous, edge, limit)
        });
        (ring, inside) = (rest, !inside);
    }
}
