//! The binary record in which a feature is sorted and stored. It is projected to 2³² units across the
//! world, its polygons are valid, and its values are already encoded as in a tile.
//!
//! A record consists of a [`RecordHeader`], the position count of each part (a point, line or ring),
//! the x and y of each position, all as little-endian `u32`, and then the attributes.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;
use tochi_formats::feature::wkb;
use tochi_formats::feature::wkb::PartKind;
use tochi_formats::{Feature, Text, Value};
use tochi_model::{Diagnostics, SkipReason};
use xxhash_rust::xxh3::xxh3_64;

use super::attributes::KeyInterner;
use super::repair::{PolygonRepairer, Rings};
use crate::Tile;
use crate::mvt::{self, GeometryType};
use crate::tile::{project_lat, project_lon};

/// The side of the world, in world units.
pub(super) const WORLD_SIZE: f64 = 4_294_967_296.0;
/// The flag on a part's position count that marks the part as a hole.
pub(super) const HOLE_FLAG: u32 = 1 << 31;
/// Records are ordered by their tile at this zoom, which is some 30 m wide.
const SORT_ZOOM: u8 = 20;
/// The typical edge length is estimated from one edge in this many.
const EDGE_SAMPLING_STEP: usize = 4;

/// The fixed-size start of a record.
#[derive(Clone, Copy)]
pub(super) struct RecordHeader {
    /// The length of the whole record, in bytes.
    pub length: u32,
    /// West, north, east and south.
    pub bounds: [u32; 4],
    pub parts: u32,
    pub positions: u32,
    /// The index of the feature's layer.
    pub layer: u32,
    pub kind: GeometryType,
    pub id: Option<u64>,
    /// A stable hash of the geometry and the values. Thinning keeps the features of lowest rank.
    pub rank: u32,
}

impl RecordHeader {
    pub const BYTES: usize = 44;

    fn write(&self, out: &mut [u8]) {
        let [west, north, east, south] = self.bounds;
        let id = self.id.unwrap_or(0);
        // Bits 0 and 1 are the geometry type, bit 2 is set if there is an ID, and the rest is the layer.
        let flags = self.layer << 3 | u32::from(self.id.is_some()) << 2 | self.kind as u32;
        let words = [
            self.length,
            west,
            north,
            east,
            south,
            self.parts,
            self.positions,
            flags,
            id as u32,
            (id >> 32) as u32,
            self.rank,
        ];
        out[..Self::BYTES].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
    }

    #[inline]
    pub fn read(record: &[u8]) -> Self {
        let words = record[..Self::BYTES].as_chunks().0;
        let [length, west, north, east, south, parts, positions, flags, id_low, id_high, rank] =
            std::array::from_fn(|index| u32::from_le_bytes(words[index]));
        // Type 0 never occurs. Its array entry avoids a bounds check.
        let kind =
            [GeometryType::Point, GeometryType::Point, GeometryType::Line, GeometryType::Polygon]
                [flags as usize & 3];
        let id = (flags & 4 != 0).then_some(u64::from(id_high) << 32 | u64::from(id_low));
        Self {
            length,
            bounds: [west, north, east, south],
            parts,
            positions,
            layer: flags >> 3,
            kind,
            id,
            rank,
        }
    }

    pub fn center(&self) -> [u32; 2] {
        [self.bounds[0].midpoint(self.bounds[2]), self.bounds[1].midpoint(self.bounds[3])]
    }

    /// Returns the position of the record's center along the Hilbert curve.
    pub fn sort_key(&self) -> u64 {
        let [x, y] = self.center().map(|world| world >> (32 - SORT_ZOOM));
        Tile { z: SORT_ZOOM, x, y }.id()
    }
}

/// Iterates over the records in `bytes`, each with its decoded header.
pub(super) fn iter_records(mut bytes: &[u8]) -> impl Iterator<Item = (RecordHeader, &[u8])> {
    std::iter::from_fn(move || {
        let header = (!bytes.is_empty()).then(|| RecordHeader::read(bytes))?;
        Some((header, bytes.split_off(..header.length as usize)?))
    })
}

/// Iterates over encoded attributes, each as a key ID and an MVT value message.
pub(super) fn iter_attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let (key, length) = (mvt::read_varint(&mut bytes)?, mvt::read_varint(&mut bytes)?);
        Some((key, bytes.split_off(..length as usize)?))
    })
}

/// Concatenated records, with the sort key and the offset of each.
#[derive(Default)]
pub(super) struct Records {
    pub bytes: Vec<u8>,
    pub index: Vec<(u64, u32)>,
}

/// The geometric mean of lengths. It sums integer logarithms, so the order of adding cannot change it.
#[derive(Default, Clone, Copy)]
pub(super) struct TypicalLength {
    /// The sum of the lengths' base-2 logarithms, each rounded down.
    log2_sum: u64,
    count: u64,
}

impl TypicalLength {
    /// Adds the Chebyshev distance between `from` and `to`, unless it is zero.
    pub fn add(&mut self, from: [u32; 2], to: [u32; 2]) {
        if let Some(log2) = from[0].abs_diff(to[0]).max(from[1].abs_diff(to[1])).checked_ilog2() {
            self.log2_sum += u64::from(log2);
            self.count += 1;
        }
    }

    /// Returns the base-2 logarithm of the mean, or `None` if no length was added.
    pub fn mean_log2(self) -> Option<f64> {
        // Adding 0.5 compensates for rounding each logarithm down.
        (self.count > 0).then(|| self.log2_sum as f64 / self.count as f64 + 0.5)
    }
}

/// The count, bounds, edge length and attribute types of the features that have been read.
#[derive(Default)]
pub(super) struct InputStats {
    pub features: u64,
    pub edges: TypicalLength,
    pub diagnostics: Diagnostics,
    bounds: Option<[u32; 4]>,
    /// The TileJSON type for each layer index and key ID.
    types: BTreeMap<(u32, u32), &'static str>,
}

/// Returns the bounding box of two boxes.
pub(super) fn union(a: [u32; 4], b: [u32; 4]) -> [u32; 4] {
    [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])]
}

impl InputStats {
    pub fn merge(&mut self, other: Self) {
        self.features += other.features;
        self.edges = TypicalLength {
            log2_sum: self.edges.log2_sum + other.edges.log2_sum,
            count: self.edges.count + other.edges.count,
        };
        self.diagnostics.merge(other.diagnostics);
        self.bounds = self.bounds.into_iter().chain(other.bounds).reduce(union);
        other.types.into_iter().for_each(|(key, kind)| self.add_type(key, kind));
    }

    fn add_type(&mut self, key: (u32, u32), kind: &'static str) {
        self.types
            .entry(key)
            .and_modify(|known| *known = if *known == kind { kind } else { "Mixed" })
            .or_insert(kind);
    }

    /// Returns the TileJSON `fields` of `layer`. `names` is indexed by key ID.
    pub fn fields(&self, layer: u32, names: &[Text]) -> BTreeMap<String, String> {
        self.types
            .range((layer, 0)..(layer + 1, 0))
            .map(|(&(_, key), &kind)| (names[key as usize].to_string(), kind.into()))
            .collect()
    }

    /// Returns `[west, south, east, north]`, expanded slightly, since some clients reject empty bounds.
    pub fn bounds_in_degrees(&self) -> [f64; 4] {
        let [west, north, east, south] =
            self.bounds.unwrap_or_default().map(|world| f64::from(world) / WORLD_SIZE);
        let world = Tile { z: 0, x: 0, y: 0 };
        let epsilon = 2.0 / WORLD_SIZE;
        [
            world.fraction_to_lon(west - epsilon).max(-180.0),
            world.fraction_to_lat(south + epsilon),
            world.fraction_to_lon(east + epsilon).min(180.0),
            world.fraction_to_lat(north - epsilon),
        ]
    }
}

/// Projects a longitude and latitude to the nearest world unit.
fn project([lon, lat]: [f64; 2]) -> [u32; 2] {
    [project_lon(lon), project_lat(lat)].map(|fraction| (fraction * WORLD_SIZE + 0.5) as u32)
}

/// Encodes features as records, with one thread's reusable buffers.
#[derive(Default)]
pub struct RecordEncoder {
    /// The points, lines and polygons of the current feature. Each type present becomes one record.
    rings_by_type: [Rings<u32>; 3],
    repairer: PolygonRepairer,
    /// This thread's cache of [`KeyInterner::intern`].
    keys: FxHashMap<Text, Option<u32>>,
    /// For each key ID: its type in this batch, and the serial number of the last feature that had it.
    seen: Vec<(&'static str, u64)>,
    /// The serial number of the current feature.
    serial: u64,
    attributes: Vec<u8>,
    value: Vec<u8>,
}

impl RecordEncoder {
    /// Encodes one batch of `features` for the layer at index `layer`. `origin` names their source in
    /// diagnostics.
    pub(super) fn encode(
        &mut self,
        features: Vec<Feature>,
        layer: u32,
        origin: &str,
        keys: &KeyInterner,
    ) -> Result<(Records, InputStats)> {
        let mut records = Records::default();
        let mut stats = InputStats::default();
        self.seen.fill(("", 0));
        for mut feature in features {
            let example = format_args!("{origin}, {}", feature.location);
            match self.load_geometry(&feature.geometry) {
            Ok(false) => {}
            Ok(true) => stats.diagnostics.add(
            "polygons repaired: they crossed themselves, or had a ring that enclosed nothing",
            example,
            ),
            Err(reason) => {
            stats.diagnostics.add_skipped(reason, example);
                    continue;
                }
            }

            let id = match std::mem::take(&mut feature.id) {
                Value::Null => None,
                Value::Int(id @ 0..) => Some(id as u64),
                Value::Unsigned(id) => Some(id),
                // An MVT feature ID must be a non-negative integer, so any other ID becomes an attribute.
                other => {
                    let existing = feature.properties.iter().find(|(name, _)| name == "id");
                    if existing.is_none_or(|(_, value)| *value != other) {
                        feature
                            .properties
                            .push((if existing.is_some() { "id_" } else { "id" }.into(), other));
                    }
                    None
                }
            };
            self.encode_attributes(&feature.properties, layer, keys, &mut stats);
            stats.features += 1;
            for (rings, kind) in self
                .rings_by_type
                .iter()
                .zip([GeometryType::Point, GeometryType::Line, GeometryType::Polygon])
                .filter(|(rings, _)| !rings.is_empty())
            {
                let header = RecordHeader {
                    length: 0,
                    bounds: rings.bounds(),
                    parts: rings.len() as u32,
                    positions: rings.points.len() as u32,
                    layer,
                    kind,
                    id,
                    rank: 0,
                };
                stats.bounds =
                    Some(stats.bounds.map_or(header.bounds, |bounds| union(bounds, header.bounds)));
                if kind != GeometryType::Point {
                    for (part, _) in rings.iter() {
                        part.windows(2)
                            .step_by(EDGE_SAMPLING_STEP)
                            .for_each(|edge| stats.edges.add(edge[0], edge[1]));
                    }
                }
                records.push(header, rings, &self.attributes)?;
            }
        }
        Ok((records, stats))
    }

    /// Projects and repairs a WKB `geometry`. Returns whether it needed repair, or why it has nothing
    /// to draw.
    pub fn load_geometry(&mut self, geometry: &[u8]) -> Result<bool, SkipReason<'static>> {
        self.project(geometry);
        let mut positions = self.rings_by_type.iter().flat_map(|rings| &rings.points);
        // Projection clamps a latitude beyond Web Mercator's range to the world's top or bottom edge.
        let is_polar = positions.clone().all(|&[_, y]| y <= 1 || y >= u32::MAX - 1);
        // The reason to report if no geometry remains after repair.
        let cause = match positions.next() {
            None => "no geometry",
            Some(_) if is_polar => "wholly beyond 85.05° of latitude",
            _ => "a shape with no length or area",
        };
        self.rings_by_type[1].retain(|line| line.len() >= 2);
        let is_repaired = self.repairer.repair_input(&mut self.rings_by_type[2]);
        if self.rings_by_type.iter().all(Rings::is_empty) {
            return Err(SkipReason::new("features", cause));
        }
        Ok(is_repaired)
    }

    /// Projects a WKB `geometry` into `self.rings_by_type`.
    fn project(&mut self, geometry: &[u8]) {
        self.rings_by_type.iter_mut().for_each(Rings::clear);
        wkb::for_each_part(geometry, |part, positions| {
            // Outer rings and holes both go to index 2.
            let rings = &mut self.rings_by_type[(part as usize).min(2)];
            if positions.xy().len() > 0 {
                rings.push(
                    positions.xy().map(project),
                    part == PartKind::Hole,
                    matches!(part, PartKind::Outer | PartKind::Hole),
                );
            }
        });
    }

    /// Encodes `properties` into `self.attributes`, and records their types in `stats`.
    fn encode_attributes(
        &mut self,
        properties: &[(Text, Value)],
        layer: u32,
        keys: &KeyInterner,
        stats: &mut InputStats,
    ) {
        self.attributes.clear();
        self.serial += 1;
        for (name, value) in properties {
            let cached = self.keys.get(name).copied();
            let Some(key) = cached
                .unwrap_or_else(|| *self.keys.entry(name.clone()).or_insert(keys.intern(name)))
            else {
                continue;
            };
            self.value.clear();
            let Some(kind) = mvt::encode_value(value, &mut self.value) else { continue };
            if self.seen.len() <= key as usize {
                self.seen.resize(key as usize + 1, ("", 0));
            }
            let (last_kind, last_serial) =
                std::mem::replace(&mut self.seen[key as usize], (kind, self.serial));
            if last_kind != kind {
                stats.add_type((layer, key), kind);
            }
            // MVT allows each key only once in a feature.
            if last_serial != self.serial {
                mvt::write_varint(&mut self.attributes, key);
                mvt::write_varint(&mut self.attributes, self.value.len() as u32);
                self.attributes.extend_from_slice(&self.value);
            }
        }
    }
}

impl Records {
    /// Appends one record. The `rank` and `length` of `header` are computed here.
    fn push(
        &mut self,
        mut header: RecordHeader,
        rings: &Rings<u32>,
        attributes: &[u8],
    ) -> Result<()> {
        let start = self.bytes.len();
        self.bytes.resize(start + RecordHeader::BYTES, 0);
        for (part, is_hole) in rings.iter() {
            self.bytes.extend_from_slice(
                &(part.len() as u32 | if is_hole { HOLE_FLAG } else { 0 }).to_le_bytes(),
            );
        }
        self.bytes.extend(rings.points.as_flattened().iter().flat_map(|word| word.to_le_bytes()));
        header.rank = xxh3_64(&self.bytes[start + RecordHeader::BYTES..]) as u32;
        self.bytes.extend_from_slice(attributes);
        // Mix in the values, so that coincident features get different ranks.
        header.rank = iter_attributes(attributes)
            .fold(header.rank, |rank, (_, value)| rank.rotate_left(5) ^ xxh3_64(value) as u32);
        header.length = u32::try_from(self.bytes.len())? - start as u32;
        header.write(&mut self.bytes[start..]);
        self.index.push((header.sort_key(), start as u32));
        Ok(())
    }
}
