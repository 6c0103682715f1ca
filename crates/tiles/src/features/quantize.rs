//! The features of one tile, snapped to its grid but not yet simplified or repaired.
//!
//! Snapping maps equal positions to equal positions, so adjacent polygons keep their shared border.

use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_128;

use super::clip::{ClipStack, ClippedFeature, Point, get_tile_side, to_usize_range};
use super::record::iter_attributes;
use super::repair::Rings;
use super::thinning::ThinningLevels;
use crate::Tile;
use crate::mvt::{EXTENT, GeometryType, Position};

/// A polygon narrower than this many units, about a third of a pixel, has no visible shape.
const TINY_POLYGON_WIDTH: f64 = 3.0;
/// A value longer than this many bytes is stored and counted once for all features that have it.
const SHORT_VALUE_BYTES: usize = 12;
/// The number of polygons after which a tile is tested for mostly tiny ones.
const POLYGON_SAMPLE_SIZE: u64 = 10_000;

/// A snapped feature. Its ranges index the buffers of a [`QuantizedTile`].
pub(super) struct QuantizedFeature {
    pub id: Option<u64>,
    pub layer: u32,
    pub kind: GeometryType,
    pub rings: Range<u32>,
    tags: Range<u32>,
    /// At the highest zoom, where to draw a marker if the geometry collapses to nothing.
    pub fallback_position: Option<Position>,
    /// Whether the feature starts in this tile, which is where it is counted.
    pub starts_in_tile: bool,
    /// See [`RecordHeader::rank`](super::record::RecordHeader::rank).
    rank: u32,
}

/// The snapped features of one tile, with a size estimate for thinning.
#[derive(Default)]
pub(super) struct QuantizedTile {
    pub shapes: Vec<QuantizedFeature>,
    pub rings: Rings<i32>,
    /// For each attribute: its key ID, and the range of its value in `values`.
    tags: Vec<(u32, Range<u32>)>,
    /// The concatenated MVT value messages.
    values: Vec<u8>,
    /// The range in `values` of each value longer than `SHORT_VALUE_BYTES`, by its hash.
    long_values: FxHashMap<u128, Range<u32>>,
    /// For each geometry type: the number of features that start in this tile, before thinning.
    pub input_counts: [u64; 3],
    /// For each geometry type: the estimated encoded size of the features that are kept.
    pub bytes: [usize; 3],
    /// The number of polygons before thinning, and of those that are below `TINY_POLYGON_WIDTH`.
    polygon_count: u64,
    tiny_polygon_count: u64,
    /// For each layer and thinning cell, the index of the point that represents it.
    cells: FxHashMap<(u32, Position), u32>,
    /// The tile's north-west corner, in world units.
    origin: Point,
    /// Tile units per world unit.
    scale: f64,
    levels: ThinningLevels,
    /// Whether this is the highest zoom, where no feature may disappear.
    pub is_max_zoom: bool,
}

impl QuantizedTile {
    /// Empties the buffers, and starts `tile` at the thinning `levels`.
    pub fn start(&mut self, tile: Tile, levels: ThinningLevels, is_max_zoom: bool) {
        self.shapes.clear();
        self.rings.clear();
        self.tags.clear();
        self.values.clear();
        self.long_values.clear();
        self.cells.clear();
        self.polygon_count = 0;
        self.tiny_polygon_count = 0;
        self.input_counts = [0; 3];
        self.bytes = [0; 3];
        self.levels = levels;
        self.is_max_zoom = is_max_zoom;
        self.origin = [tile.x, tile.y].map(|index| f64::from(index) * get_tile_side(tile.z));
        self.scale = f64::from(EXTENT) / get_tile_side(tile.z);
    }

    /// Snaps and adds `clipped`, unless thinning drops it or it collapses.
    #[inline]
    pub fn add(&mut self, clip_stack: &ClipStack, clipped: &ClippedFeature) {
        let header = &clipped.header;
        let kind = header.kind;
        if self.starts_in_tile(clipped) {
            self.input_counts[kind.index()] += if kind == GeometryType::Point {
                clip_stack.parts(clipped).count() as u64
            } else {
                1
            };
        }
        self.polygon_count += u64::from(kind == GeometryType::Polygon);
        // A dissolved road network is one feature, so lines are thinned part by part. Mixing the part's
        // index into the rank gives each part a rank of its own.
        let levels = self.levels;
        let keeps_part =
            move |part: u32| levels.keeps(kind, header.rank ^ part.wrapping_mul(0x9e37_79b9));
        if kind != GeometryType::Line && !keeps_part(0) {
            return;
        }
        let origin = self.origin;
        let scale = self.scale / f64::from(1u32 << self.levels.get_grid_shift(kind));
        // The offset keeps the value positive, so truncation rounds down. That is much faster than `floor`.
        let snap = move |point: Point| {
            [0, 1].map(|axis| ((point[axis] - origin[axis]) * scale + 8192.5) as i32 - 8192)
        };
        if let (GeometryType::Point, Some(cell_shift)) = (kind, self.levels.get_point_cell_shift())
        {
            for (point, _) in clip_stack.parts(clipped) {
                self.add_to_cell(clip_stack, clipped, snap(point[0]), cell_shift);
            }
            return;
        }

        let first_ring = self.rings.len();
        let [west, north] = snap([clipped.bounds[0], clipped.bounds[1]]);
        let [east, south] = snap([clipped.bounds[2], clipped.bounds[3]]);
        self.tiny_polygon_count += u64::from(
            kind == GeometryType::Polygon
                && (clipped.bounds[2] - clipped.bounds[0])
                    .max(clipped.bounds[3] - clipped.bounds[1])
                    * scale
                    < TINY_POLYGON_WIDTH,
        );
        let (min_points, is_visible) = match kind {
            GeometryType::Point => (1, true),
            GeometryType::Line => (2, west != east || north != south),
            // At the highest zoom, a polygon that is too thin to have an area is drawn as a strip.
            GeometryType::Polygon if self.is_max_zoom => (2, west != east || north != south),
            GeometryType::Polygon => (3, west != east && north != south),
        };
        if is_visible {
            let mut has_outer = false;
            for ((points, is_hole), part) in clip_stack.parts(clipped).zip(0..) {
                if (is_hole && !has_outer) || (kind == GeometryType::Line && !keeps_part(part)) {
                    continue;
                }
                let is_kept = self.rings.push(
                    points.iter().map(|&point| snap(point)),
                    is_hole,
                    kind == GeometryType::Polygon,
                ) >= min_points;
                if !is_kept {
                    self.rings.pop();
                }
                has_outer = is_kept || is_hole;
            }
        }
        let fallback_position =
            (self.is_max_zoom && self.starts_in_tile(clipped)).then(|| snap(clipped.origin));
        if self.rings.len() > first_ring || fallback_position.is_some() {
            let shape = self.build_feature(clip_stack, clipped, first_ring, fallback_position);
            // Estimated bytes: 8 of overhead, 3 for each attribute, and 2 for each vertex.
            self.bytes[kind.index()] +=
                8 + 3 * shape.tags.len() + 2 * self.rings.count_points_from(first_ring);
            self.shapes.push(shape);
        }
    }

    /// Returns whether exactly `POLYGON_SAMPLE_SIZE` polygons have been added, most of them too small to
    /// see. A grid twice as coarse then looks the same, and merges many of them. A tile with fewer
    /// polygons is small enough already.
    pub fn has_mostly_tiny_polygons(&self) -> bool {
        self.polygon_count == POLYGON_SAMPLE_SIZE
            && self.tiny_polygon_count > POLYGON_SAMPLE_SIZE / 2
            && !self.is_max_zoom
            && self.levels.get_grid_shift(GeometryType::Polygon) == 0
    }

    /// Iterates over the attributes of `shape`, each as a key ID and an MVT value message.
    pub fn attributes(&self, shape: &QuantizedFeature) -> impl Iterator<Item = (u32, &[u8])> {
        self.tags[to_usize_range(&shape.tags)]
            .iter()
            .map(|(key, range)| (*key, &self.values[to_usize_range(range)]))
    }

    /// Returns whether the first position of the unclipped feature lies in this tile.
    fn starts_in_tile(&self, clipped: &ClippedFeature) -> bool {
        (0..2).all(|axis| {
            (0.0..f64::from(EXTENT))
                .contains(&((clipped.origin[axis] - self.origin[axis]) * self.scale))
        })
    }

    /// Stores the attributes of `clipped`, and returns a feature of the rings from `first_ring` onward.
    fn build_feature(
        &mut self,
        clip_stack: &ClipStack,
        clipped: &ClippedFeature,
        first_ring: usize,
        fallback_position: Option<Position>,
    ) -> QuantizedFeature {
        let first_tag = self.tags.len() as u32;
        for (key, value) in iter_attributes(clip_stack.attributes(clipped)) {
            let mut append = || {
                self.values.extend_from_slice(value);
                (self.values.len() - value.len()) as u32..self.values.len() as u32
            };
            let range = if value.len() <= SHORT_VALUE_BYTES {
                append()
            } else {
                let range = self.long_values.entry(xxh3_128(value)).or_insert_with(|| {
                    self.bytes[clipped.header.kind.index()] += value.len();
                    append()
                });
                range.clone()
            };
            self.tags.push((key, range));
        }
        QuantizedFeature {
            id: clipped.header.id,
            layer: clipped.header.layer,
            kind: clipped.header.kind,
            rings: first_ring as u32..self.rings.len() as u32,
            tags: first_tag..self.tags.len() as u32,
            fallback_position,
            starts_in_tile: self.starts_in_tile(clipped),
            rank: clipped.header.rank,
        }
    }

    /// Adds a point, unless its cell of `1 << cell_shift` units already has a point of lower or equal
    /// rank. It replaces a point of higher rank.
    fn add_to_cell(
        &mut self,
        clip_stack: &ClipStack,
        clipped: &ClippedFeature,
        position: Position,
        cell_shift: u32,
    ) {
        let index =
            match self.cells.entry((clipped.header.layer, position.map(|unit| unit >> cell_shift)))
            {
                Entry::Occupied(entry)
                    if self.shapes[*entry.get() as usize].rank <= clipped.header.rank =>
                {
                    return;
                }
                entry => *entry.or_insert(self.shapes.len() as u32) as usize,
            };
        self.rings.push([position].into_iter(), false, false);
        let shape = self.build_feature(clip_stack, clipped, self.rings.len() - 1, None);
        if let Some(entry) = self.shapes.get_mut(index) {
            *entry = shape;
        } else {
            // The estimate of `add`, for one vertex.
            self.bytes[GeometryType::Point.index()] += 10 + 3 * shape.tags.len();
            self.shapes.push(shape);
        }
    }
}
