//! Draws one tile: quantizes its features, encodes them, and thins them until it is within the limits.

use anyhow::Result;
use tochi_formats::Text;

use super::clip::{ClipStack, ClippedFeature};
use super::quantize::{QuantizedFeature, QuantizedTile};
use super::repair::{PolygonRepairer, Rings, compute_bounds, remove_collinear};
use super::simplify::{SHORT_RING_VERTICES, Simplifier};
use super::thinning::{ThinningCounts, ThinningLevels, TileLimits};
use crate::Tile;
use crate::archive::{CompressedTile, TileCompressor};
use crate::mvt::{EXTENT, GeometryType, LayerEncoder, Position};

/// The assumed maximum compression ratio. A quantized tile above this multiple of the size limit is
/// thinned without being encoded, which bounds its memory.
const MAX_COMPRESSION_RATIO: usize = 16;
/// The entry of `TileDrawer::key_indexes` for a key that the current layer has not used.
const NO_KEY: u32 = u32::MAX;
/// The excess assumed for a tile whose quantization stopped at a limit, so that its size is unknown.
const ASSUMED_EXCESS: f64 = 2.0;
/// A ring with no area and at most this extent, in tile units, is not drawn as a strip.
const MAX_NEGLIGIBLE_RING_EXTENT: i32 = 4;

/// The settings that all tiles of one archive share.
pub(super) struct DrawOptions<'a> {
    /// The layer names, by layer index.
    pub layers: &'a [String],
    /// The attribute names, by key ID.
    pub keys: &'a [Text],
    pub limits: TileLimits,
    /// The highest zoom, which keeps every feature regardless of `limits`.
    pub max_zoom: u8,
}

impl DrawOptions<'_> {
    /// Returns the limits that apply to tiles of `zoom`.
    fn limits(&self, zoom: u8) -> TileLimits {
        if zoom == self.max_zoom {
            TileLimits { tile_bytes: None, features: None }
        } else {
            self.limits
        }
    }

    /// Returns whether tiles of `zoom` have a size limit.
    pub fn is_bounded(&self, zoom: u8) -> bool {
        self.limits(zoom).tile_bytes.is_some()
    }
}

/// Rendered tiles in order of ID, and what was thinned from them.
#[derive(Default)]
pub(super) struct RenderedTiles {
    pub tiles: Vec<(Tile, CompressedTile)>,
    pub thinned: ThinningCounts,
}

/// Calls its argument with each clipped feature of a tile, until that returns `false`.
pub(super) type FeatureFeed<'a> =
    dyn FnMut(&mut dyn FnMut(&ClipStack, &ClippedFeature) -> bool) -> Result<()> + 'a;

/// Draws tiles with one thread's reusable buffers.
#[derive(Default)]
pub(super) struct TileDrawer {
    quantized: QuantizedTile,
    simplifier: Simplifier,
    repairer: PolygonRepairer,
    /// The final geometry of the current feature.
    rings: Rings<i32>,
    encoder: LayerEncoder,
    /// The key IDs that the current layer uses, in order of first use.
    keys: Vec<u32>,
    /// For each key ID: its index in `keys`, or [`NO_KEY`].
    key_indexes: Vec<u32>,
    tags: Vec<[u32; 2]>,
    /// The encoded tile, before compression.
    bytes: Vec<u8>,
    compressor: TileCompressor<2>,
}

impl TileDrawer {
    /// Draws `tile` from `feed` into `rendered`, with more thinning on each attempt until it fits.
    pub fn draw(
        &mut self,
        tile: Tile,
        options: &DrawOptions<'_>,
        rendered: &mut RenderedTiles,
        feed: &mut FeatureFeed<'_>,
    ) -> Result<()> {
        let limits = options.limits(tile.z);
        let mut levels = ThinningLevels::default();
        let mut exceeded_limit = false;
        let max_shapes = limits.features.unwrap_or(usize::MAX);
        let max_bytes =
            limits.tile_bytes.map_or(usize::MAX, |bytes| bytes as usize * MAX_COMPRESSION_RATIO);
        loop {
            let quantized = &mut self.quantized;
            let fits = |quantized: &QuantizedTile| {
                quantized.shapes.len() <= max_shapes
                    && quantized.bytes.iter().sum::<usize>() <= max_bytes
            };
            quantized.start(tile, levels, tile.z == options.max_zoom);
            feed(&mut |clip_stack, clipped| {
                quantized.add(clip_stack, clipped);
                fits(quantized) && !quantized.has_mostly_tiny_polygons()
            })?;
            if quantized.has_mostly_tiny_polygons() {
                levels.coarsen_polygons();
                continue;
            }
            if !fits(quantized) {
                exceeded_limit = true;
                levels.raise(quantized.bytes, ASSUMED_EXCESS);
                continue;
            }

            let kept_counts = self.encode(options, levels);
            let content = self.compressor.compress_tile(tile, &self.bytes)?;
            // The ratio of the compressed size to its limit.
            let excess = content
                .as_ref()
                .zip(limits.tile_bytes)
                .map(|(content, limit)| content.len() as f64 / f64::from(limit));
            if let Some(excess) = excess.filter(|&excess| excess > 1.0) {
                exceeded_limit = true;
                levels.raise(self.quantized.bytes, excess);
                continue;
            }
            rendered.tiles.extend(content.map(|content| (tile, content)));
            let [points, lines, polygons] =
                std::array::from_fn(|kind| self.quantized.input_counts[kind] - kept_counts[kind]);
            if exceeded_limit {
                rendered.thinned +=
                    ThinningCounts { tiles: 1, points, lines, polygons, too_small: 0 };
            } else if tile.z != options.max_zoom {
                rendered.thinned.too_small += lines + polygons;
            }
            return Ok(());
        }
    }

    /// Encodes the quantized tile into `self.bytes`. Returns the feature count of each geometry type.
    fn encode(&mut self, options: &DrawOptions<'_>, levels: ThinningLevels) -> [u64; 3] {
        let mut shapes = std::mem::take(&mut self.quantized.shapes);
        if options.layers.len() > 1 {
            shapes.sort_by_key(|shape| shape.layer);
        }
        let polygons = shapes.iter().filter(|shape| shape.kind == GeometryType::Polygon);
        let rings = polygons
            .clone()
            .flat_map(|shape| self.quantized.rings.range(shape.rings.clone()))
            .map(|(ring, _)| ring);
        // Pins preserve shared borders, which matters only with two polygons and a ring to simplify.
        let needs_pins = polygons.clone().nth(1).is_some()
            && rings.clone().any(|ring| ring.len() > SHORT_RING_VERTICES);
        self.simplifier.find_pins(rings.take(if needs_pins { usize::MAX } else { 0 }));

        let mut kept_counts = [0; 3];
        self.bytes.clear();
        self.key_indexes.resize(options.keys.len(), NO_KEY);
        for layer in shapes.chunk_by(|a, b| a.layer == b.layer) {
            for shape in layer {
                self.finish_geometry(shape);
                if !self.rings.is_empty() {
                    let count =
                        if shape.kind == GeometryType::Point { self.rings.len() as u64 } else { 1 };
                    kept_counts[shape.kind.index()] += if shape.starts_in_tile { count } else { 0 };
                    self.encode_feature(shape, levels.get_grid_shift(shape.kind));
                }
            }
            let keys = self.keys.iter().map(|&key| options.keys[key as usize].as_str());
            self.encoder.finish(
                &options.layers[layer[0].layer as usize],
                keys,
                EXTENT,
                &mut self.bytes,
            );
            self.keys.drain(..).for_each(|key| self.key_indexes[key as usize] = NO_KEY);
        }
        self.quantized.shapes = shapes;
        kept_counts
    }

    /// Simplifies and repairs `shape`, and leaves the result in `self.rings`.
    fn finish_geometry(&mut self, shape: &QuantizedFeature) {
        let Self { rings, simplifier, .. } = self;
        rings.clear();
        for (part, is_hole) in self.quantized.rings.range(shape.rings.clone()) {
            let start = rings.points.len();
            match shape.kind {
                GeometryType::Point => rings.points.extend_from_slice(part),
                GeometryType::Line => {
                    simplifier.simplify_line(part, &mut rings.points);
                    // A small loop is simplified to its two equal ends.
                    if matches!(rings.points[start..], [first, last] if first == last) {
                        rings.points.truncate(start);
                    }
                }
                GeometryType::Polygon => {
                    simplifier.simplify_ring(part, &mut rings.points);
                    remove_collinear(&mut rings.points, start);
                    // Start a rectangle at a fixed vertex, so that tiles filled by one polygon deduplicate.
                    if let ring @ [_, _, _, _] = &mut rings.points[start..] {
                        ring.rotate_left((0..4).min_by_key(|&index| ring[index]).unwrap_or(0));
                    }
                }
            }
            if rings.points.len() > start {
                rings.end_ring(is_hole);
            }
        }
        if shape.kind == GeometryType::Polygon && !rings.is_empty() {
            self.repairer.repair_snapped(rings);
        }
        // At the highest zoom, draw a polygon that has collapsed to a line as a thin strip.
        if shape.kind == GeometryType::Polygon && self.quantized.is_max_zoom && rings.is_empty() {
            for (ring, _) in self.quantized.rings.range(shape.rings.clone()) {
                add_strips(ring, rings);
            }
            if !rings.is_empty() {
                self.repairer.repair_snapped(rings);
            }
        }
        // If there is still no geometry, draw a line or a square of one unit.
        if let Some([x, y]) = shape.fallback_position.filter(|_| rings.is_empty()) {
            let vertex_count = if shape.kind == GeometryType::Line { 2 } else { 4 };
            rings.push(
                [[x, y], [x + 1, y], [x + 1, y + 1], [x, y + 1]].into_iter().take(vertex_count),
                false,
                false,
            );
        }
    }

    /// Encodes `shape` with the geometry in `self.rings`, whose grid size is `1 << shift` tile units.
    fn encode_feature(&mut self, shape: &QuantizedFeature, shift: u32) {
        let scaled = |&[x, y]: &[i32; 2]| [x << shift, y << shift];
        if shape.kind == GeometryType::Point {
            self.encoder.add_points(self.rings.points.iter().map(scaled));
        } else {
            self.rings
                .iter()
                .for_each(|(part, _)| self.encoder.add_path(part.iter().map(scaled), shape.kind));
        }
        self.tags.clear();
        for (key, value) in self.quantized.attributes(shape) {
            let key_index = &mut self.key_indexes[key as usize];
            if *key_index == NO_KEY {
                *key_index = self.keys.len() as u32;
                self.keys.push(key);
            }
            self.tags.push([*key_index, self.encoder.intern_value(value)]);
        }
        self.encoder.end_feature(shape.kind, shape.id, &self.tags);
    }
}

/// Adds a strip one unit wide for each edge of a `ring` that has no area, unless the ring is negligible.
fn add_strips(ring: &[Position], strips: &mut Rings<i32>) {
    let [west, north, east, south] = compute_bounds(ring);
    if (east - west).max(south - north) <= MAX_NEGLIGIBLE_RING_EXTENT {
        return;
    }
    for (&a, &b) in ring.iter().zip(ring.iter().cycle().skip(1)) {
        // Clipping leaves edges with no area too, but only outside the tile.
        let is_in_tile =
            (0..2).all(|axis| a[axis].max(b[axis]) >= 0 && a[axis].min(b[axis]) <= EXTENT as i32);
        let (dx, dy) = (b[0] - a[0], b[1] - a[1]);
        // The unit offset to the strip's other side, along the axis that is nearer the edge's normal.
        let [x, y] = if dx.abs() >= dy.abs() { [0, dx.signum()] } else { [-dy.signum(), 0] };
        if is_in_tile && a != b {
            // Both sides of a sliver must give the same strip.
            let (a, b, [x, y]) = if x + y > 0 { (a, b, [x, y]) } else { (b, a, [-x, -y]) };
            strips.push(
                [a, b, [b[0] + x, b[1] + y], [a[0] + x, a[1] + y]].into_iter(),
                false,
                true,
            );
        }
    }
}
