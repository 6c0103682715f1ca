//! Douglas-Peucker simplification that preserves the borders that adjacent polygons share.
//!
//! A vertex where borders join or split is pinned. Each section between pins is simplified the same
//! way from either end, so the polygons on both sides keep the same vertices.

use multiversion::multiversion;
use rustc_hash::FxHashMap;

use crate::mvt::Position;

/// The squared distance, in tile units, within which a vertex can be removed.
const TOLERANCE: f32 = 1.0;
/// A ring of up to this many vertices is not simplified.
pub(super) const SHORT_RING_VERTICES: usize = 12;
/// The entry of `Simplifier::vertices` for a vertex that must not be removed.
const PINNED: u64 = u64::MAX;

/// Simplifies the lines and rings of one tile, with reusable buffers.
#[derive(Default)]
pub(super) struct Simplifier {
    /// The three filters avoid most lookups in `vertices`: a vertex that occurs once is never pinned.
    seen: BloomFilter,
    repeated: BloomFilter,
    pinned: BloomFilter,
    /// For each repeated vertex: its two neighbours if they are always the same, or else `PINNED`.
    vertices: FxHashMap<u32, u64>,
    /// The current ring, closed and rotated to start at a pin.
    rotated: Vec<Position>,
    buffers: SectionBuffers,
}

#[derive(Default)]
struct SectionBuffers {
    /// The end indexes of the sections that are still to be simplified.
    stack: Vec<usize>,
    /// The squared distance of each vertex from the current segment, as the bits of an `f32`.
    distances: Vec<i32>,
}

/// Packs a position into one integer, without loss, since tile coordinates fit in 16 bits.
fn pack_position([x, y]: Position) -> u32 {
    (x as u32) << 16 | y as u32 & 0xffff
}

/// A Bloom filter with one hash over vertex keys. False positives are possible.
#[derive(Default)]
struct BloomFilter(Vec<u64>);

impl BloomFilter {
    /// Empties the filter, and gives it about 32 to 64 bits for each of `key_count` keys.
    fn reset(&mut self, key_count: usize) {
        self.0.clear();
        self.0.resize((key_count / 2).next_power_of_two(), 0);
    }

    /// Returns the word index and the bit index of `key`.
    fn locate_bit(&self, key: u32) -> (usize, u32) {
        let hash = u64::from(key).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((hash >> 32) as usize & (self.0.len() - 1), (hash >> 58) as u32)
    }

    fn may_contain(&self, key: u32) -> bool {
        let (word, bit) = self.locate_bit(key);
        self.0[word] >> bit & 1 != 0
    }

    fn add_if(&mut self, condition: bool, key: u32) {
        let (word, bit) = self.locate_bit(key);
        self.0[word] |= u64::from(condition) << bit;
    }
}

impl Simplifier {
    /// Finds the vertices to pin among the `rings` of a tile.
    pub fn find_pins<'a>(&mut self, rings: impl Iterator<Item = &'a [Position]> + Clone) {
        let vertex_count: usize = rings.clone().map(<[_]>::len).sum();
        self.seen.reset(vertex_count);
        self.repeated.reset(vertex_count);
        for ring in rings.clone() {
            for vertex in ring.iter().copied().map(pack_position) {
                self.repeated.add_if(self.seen.may_contain(vertex), vertex);
                self.seen.add_if(true, vertex);
            }
        }
        self.vertices.clear();
        self.vertices.shrink_to(2 * vertex_count + 1024);
        for ring in rings {
            let mut previous_two = [ring[ring.len() - 2], ring[ring.len() - 1]].map(pack_position);
            for next in ring.iter().copied().map(pack_position) {
                let [previous, vertex] = previous_two;
                previous_two = [vertex, next];
                if self.repeated.may_contain(vertex) {
                    // Sort the pair, since adjacent rings pass a border in opposite directions.
                    let pair = u64::from(previous.min(next)) << 32 | u64::from(previous.max(next));
                    // A short ring is not simplified, so adjacent rings must keep its vertices.
                    let pair = if ring.len() <= SHORT_RING_VERTICES { PINNED } else { pair };
                    self.vertices
                        .entry(vertex)
                        .and_modify(|seen| *seen = if *seen == pair { pair } else { PINNED })
                        .or_insert(pair);
                }
            }
        }
        self.pinned.reset(self.vertices.len());
        for (&vertex, &pair) in &self.vertices {
            self.pinned.add_if(pair == PINNED, vertex);
        }
    }

    /// Appends the simplified `ring` to `out`.
    pub fn simplify_ring(&mut self, ring: &[Position], out: &mut Vec<Position>) {
        if ring.len() <= SHORT_RING_VERTICES {
            return out.extend_from_slice(ring);
        }
        let Self { pinned, vertices, rotated, buffers, .. } = self;
        let is_pinned = |&vertex: &Position| {
            pinned.may_contain(pack_position(vertex))
                && vertices.get(&pack_position(vertex)) == Some(&PINNED)
        };
        // With no pin, start at the vertex of lowest key, so that a polygon which fills a hole is
        // simplified exactly as that hole is.
        let first_pin = ring.iter().position(is_pinned);
        let start = first_pin
            .or_else(|| (0..ring.len()).min_by_key(|&index| pack_position(ring[index])))
            .unwrap_or(0);
        rotated.clear();
        rotated.extend_from_slice(&ring[start..]);
        rotated.extend_from_slice(&ring[..=start]);
        let mut from = 0;
        for to in (1..ring.len())
            .filter(|&index| first_pin.is_some() && is_pinned(&rotated[index]))
            .chain([ring.len()])
        {
            simplify_section(&rotated[from..=to], buffers, out);
            from = to;
        }
    }

    /// Appends the simplified `line` to `out`.
    pub fn simplify_line(&mut self, line: &[Position], out: &mut Vec<Position>) {
        simplify_section(line, &mut self.buffers, out);
        out.extend(line.last());
    }
}

/// Appends the vertices of `points` that are kept to `out`, except the last one.
#[multiversion(targets("x86_64+avx2"))]
fn simplify_section(points: &[Position], buffers: &mut SectionBuffers, out: &mut Vec<Position>) {
    let SectionBuffers { stack, distances } = buffers;
    distances.resize(distances.len().max(points.len()), 0);
    let mut from = 0;
    stack.push(points.len() - 1);
    while let Some(&to) = stack.last() {
        if let Some(index) = find_farthest(&points[from..=to], distances) {
            stack.push(from + index);
        } else {
            out.push(points[from]);
            from = to;
            stack.pop();
        }
    }
}

/// Returns the index of the vertex farthest from the segment between the ends, if it is beyond the
/// tolerance. Neither the arithmetic nor the tie-break depends on the direction of `points`.
#[inline(always)]
#[allow(clippy::inline_always, reason = "it must be compiled with its caller's instructions")]
fn find_farthest(points: &[Position], distances: &mut [i32]) -> Option<usize> {
    let &[first, _, .., last] = points else { return None };
    let between = &points[1..points.len() - 1];
    let (from, to) =
        if pack_position(first) < pack_position(last) { (first, last) } else { (last, first) };
    let (dx, dy) = ((to[0] - from[0]) as f32, (to[1] - from[1]) as f32);
    let inverse_squared_length = (dx * dx + dy * dy).max(1.0).recip();
    let squared_distance = |point: &Position| {
        let (x, y) = ((point[0] - from[0]) as f32, (point[1] - from[1]) as f32);
        let fraction = ((x * dx + y * dy) * inverse_squared_length).clamp(0.0, 1.0);
        // The bits of a non-negative float have the same order as its value.
        ((x - fraction * dx).powi(2) + (y - fraction * dy).powi(2)).to_bits() as i32
    };
    let distances = &mut distances[..between.len()];
    let mut max_distance = 0;
    for index in 0..between.len() {
        distances[index] = squared_distance(&between[index]);
        max_distance = max_distance.max(distances[index]);
    }
    if max_distance <= TOLERANCE.to_bits() as i32 {
        return None;
    }
    // Ties are rare, so a branch-free pass first finds the index range that contains them.
    let (mut lowest, mut highest) = (u32::MAX, 0);
    for (&distance, index) in distances.iter().zip(1u32..) {
        lowest = lowest.min(if distance == max_distance { index } else { u32::MAX });
        highest = highest.max(if distance == max_distance { index } else { 0 });
    }
    (lowest as usize..=highest as usize)
        .filter(|&index| distances[index - 1] == max_distance)
        .max_by_key(|&index| pack_position(points[index]))
}
