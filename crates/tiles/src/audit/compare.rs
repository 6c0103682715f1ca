//! Compares an archive's highest zoom with the features that it was built from, in both directions:
//! input features must be drawn, and drawn positions must have an input feature.

use std::collections::{BTreeMap, BinaryHeap};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail, ensure};
use fast_mvt::{MvtReaderRef, MvtValueRef};
use rayon::prelude::*;
use rstar::primitives::GeomWithData;
use rstar::{AABB, RTree};
use serde::Serialize;
use tochi_formats::feature::wkb;
use tochi_formats::{Feature, FeatureSource, Progress, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::probe::{list_parts, measure_distance, to_tile_units};
use crate::Tile;
use crate::archive::{Archive, DirectoryEntry, Patch};
use crate::features::RecordEncoder;

const SAMPLED_FEATURES: usize = 2000;
const SAMPLED_TILES: usize = 2000;
const POSITIONS_PER_TILE: usize = 16;
/// The maximum number of vertices at which one input feature is looked up.
const MAX_VERTICES_PER_SAMPLE: usize = 8;
/// The highest latitude that Web Mercator covers, in degrees.
const MAX_LATITUDE: f64 = 85.051_128;
/// Three vertices whose cross product is at most this, in square degrees, count as collinear.
const MAX_COLLINEAR_CROSS_PRODUCT: f64 = 1e-14;
/// The maximum relative error of a drawn number, which may be a 32-bit float.
const MAX_RELATIVE_ERROR: f64 = 1e-7;
/// The maximum distance between a drawn shape and its input, as a fraction of a tile: one pixel.
const TOLERANCE: f64 = 1.0 / 512.0;

/// What [`compare_with_sources`] has checked.
#[derive(Debug, Serialize)]
pub struct ComparisonSummary {
    /// The number of input features. Each has a tile at its position.
    pub input_features: u64,
    /// The number of sampled features that were found in their tiles, with their values.
    pub features_sampled: usize,
    /// The number of sampled drawn positions at which the input has a feature.
    #[serde(rename = "places_sampled")]
    pub positions_sampled: usize,
}

/// An input feature to look for. Sampling takes the lowest hashes, so it is deterministic.
struct Sample<'a> {
    hash: u64,
    /// The name of the feature's source, for error messages.
    origin: &'a str,
    /// The layer to search, or `None` (all layers) if the archive has no layer of the source's name.
    layer: Option<&'a str>,
    /// Whether the feature has points (index 0), lines (1) and polygons (2).
    dimensions: [bool; 3],
    feature: Feature,
    /// The vertices that have a tile. The drawn feature must be near any one of them, since
    /// simplification can remove a thin spike.
    vertices: Vec<[f64; 2]>,
}

/// Fails at the first input feature that is not drawn, or drawn position that has no input. With a
/// `patch`, `sources` need only cover the tiles that it redraws.
pub fn compare_with_sources(
    archive: &Archive,
    sources: &[FeatureSource<'_>],
    patch: Option<&Patch<'_>>,
    progress: Progress<'_>,
) -> Result<ComparisonSummary> {
    ensure!(
        archive.header().has_vector_tiles(),
        "the archive contains images, which cannot be compared with features"
    );
    let zoom = *archive.header().zooms.end();
    let entries = archive.read_entries()?;
    let positions = sample_drawn_positions(archive, zoom, &entries, patch)?;
    let has_input: Vec<_> = positions.iter().map(|_| AtomicBool::new(false)).collect();
    let position_tree = RTree::bulk_load(
        positions
            .iter()
            .enumerate()
            .map(|(index, &(_, position))| GeomWithData::new(position, index))
            .collect(),
    );
    let layers = archive.read_vector_layers()?;
    let margin = 360.0 / f64::from(1u32 << zoom) * TOLERANCE;

    let mark_positions_within = |envelope: AABB<[f64; 2]>| {
        let low = envelope.lower().map(|degrees| degrees - margin);
        let high = envelope.upper().map(|degrees| degrees + margin);
        for hit in position_tree.locate_in_envelope(AABB::from_corners(low, high)) {
            has_input[hit.data].store(true, Ordering::Relaxed);
        }
    };

    // Keep the `SAMPLED_FEATURES` samples of lowest hash. `samples` is keyed by input order, and the
    // max-heap `hashes` gives the next one to evict.
    let mut samples = BTreeMap::new();
    let mut hashes = BinaryHeap::new();
    let mut feature_count = 0;
    let total_bytes: u64 = sources.iter().map(|source| source.size_bytes).sum();
    let mut read_bytes = 0;
    for source in sources {
        let layer =
            layers.iter().any(|layer| layer.id == source.layer).then_some(source.layer.as_str());
        let locate_batch = |encoder: &mut RecordEncoder, features: Vec<Feature>| {
            let mut batch_samples = Vec::new();
            for feature in features {
                let (vertices, dimensions) =
                    list_drawable_vertices(&feature, mark_positions_within);
                if !vertices.is_empty() && encoder.load_geometry(&feature.geometry).is_ok() {
                    let first_tile = Tile::containing(zoom, vertices[0]);
                    let step = vertices.len().div_ceil(MAX_VERTICES_PER_SAMPLE);
                    let vertices: Vec<_> = vertices
                        .into_iter()
                        .step_by(step)
                        .filter(|&vertex| has_tile(&entries, Tile::containing(zoom, vertex)))
                        .collect();
                    ensure!(
                        !vertices.is_empty(),
                        "tile {first_tile} is missing, and {}, {} lies in it",
                        source.origin,
                        feature.location
                    );
                    batch_samples.push(Sample {
                        hash: xxh3_64(&feature.geometry),
                        origin: &source.origin,
                        layer,
                        dimensions,
                        feature,
                        vertices,
                    });
                }
            }
            Ok(batch_samples)
        };
        source.map_batches(locate_batch, |batch_samples, bytes| {
            for sample in batch_samples {
                feature_count += 1;
                if hashes.len() < SAMPLED_FEATURES
                    || hashes.peek().is_some_and(|&(highest, _)| sample.hash < highest)
                {
                    hashes.push((sample.hash, feature_count));
                    samples.insert(feature_count, sample);
                }
                if hashes.len() > SAMPLED_FEATURES
                    && let Some((_, evicted_key)) = hashes.pop()
                {
                    samples.remove(&evicted_key);
                }
            }
            read_bytes = (read_bytes + bytes).min(total_bytes);
            progress(read_bytes, total_bytes);
            Ok(())
        })?;
    }
    progress(total_bytes, total_bytes);

    let unmatched =
        positions.iter().zip(&has_input).find(|(_, has_input)| !has_input.load(Ordering::Relaxed));
    if let Some(((tile, [lon, lat]), _)) = unmatched {
        bail!("tile {tile} has a feature at {lat:.6}, {lon:.6}, where the input has none");
    }
    let features_sampled = samples.len();
    find_samples(archive, zoom, samples.into_values().collect())?;
    Ok(ComparisonSummary {
        input_features: feature_count,
        features_sampled,
        positions_sampled: positions.len(),
    })
}

/// Returns the vertices of the drawable parts of `feature`, and whether it has points, lines and
/// polygons. Calls `visit_part` with the bounds of every part, drawable or not.
fn list_drawable_vertices(
    feature: &Feature,
    visit_part: impl Fn(AABB<[f64; 2]>),
) -> (Vec<[f64; 2]>, [bool; 3]) {
    let mut vertices = Vec::new();
    let mut dimensions = [false; 3];
    wkb::for_each_part(&feature.geometry, |part, positions| {
        // Outer rings and holes both belong to dimension 2.
        dimensions[(part as usize).min(2)] = true;
        let start = vertices.len();
        vertices
            .extend(positions.xy().map(|[lon, lat]| [lon, lat.clamp(-MAX_LATITUDE, MAX_LATITUDE)]));
        if vertices.len() > start {
            visit_part(AABB::from_points(&vertices[start..]));
        }
        if !is_drawable(part, &vertices[start..]) {
            vertices.truncate(start);
        }
    });
    (vertices, dimensions)
}

/// Returns whether a part has a length or an area, without which no tile shows it.
fn is_drawable(part: wkb::PartKind, vertices: &[[f64; 2]]) -> bool {
    let mut others = vertices.iter().filter(|&vertex| Some(vertex) != vertices.first());
    match (part, others.next()) {
        (wkb::PartKind::Point, _) | (wkb::PartKind::Line, Some(_)) => true,
        (wkb::PartKind::Outer, Some(b)) => {
            let a = vertices[0];
            others.any(|c| {
                let cross_product = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]);
                cross_product.abs() > MAX_COLLINEAR_CROSS_PRODUCT
            })
        }
        _ => false,
    }
}

fn has_tile(entries: &[DirectoryEntry], tile: Tile) -> bool {
    DirectoryEntry::find(entries, tile.id()).is_some()
}

/// Samples drawn features from tiles across all of `zoom`. Returns the tile and the first vertex
/// (longitude, latitude) of each.
fn sample_drawn_positions(
    archive: &Archive,
    zoom: u8,
    entries: &[DirectoryEntry],
    patch: Option<&Patch<'_>>,
) -> Result<Vec<(Tile, [f64; 2])>> {
    let tiles: Vec<_> = entries
        .iter()
        .filter_map(|entry| Tile::from_id(entry.first_id))
        .filter(|&tile| tile.z == zoom && patch.is_none_or(|patch| patch.should_redraw(tile)))
        .collect();
    let positions =
        tiles.par_iter().step_by(tiles.len().div_ceil(SAMPLED_TILES).max(1)).map(|&tile| {
            let bytes = archive.read_decompressed_tile(tile)?.unwrap_or_default();
            let mut positions = Vec::new();
            for layer in MvtReaderRef::new(&bytes)?.layers() {
                for feature in layer
                    .features()
                    .step_by(layer.feature_count().div_ceil(POSITIONS_PER_TILE).max(1))
                {
                    let geometry = feature.geometry()?;
                    let (parts, _) = list_parts(&geometry);
                    if let Some(vertex) = parts.first().and_then(|part| part.first()) {
                        let [x, y] = [vertex.x, vertex.y]
                            .map(|units| f64::from(units) / f64::from(layer.extent()));
                        positions.push((tile, [tile.fraction_to_lon(x), tile.fraction_to_lat(y)]));
                    }
                }
            }
            Ok(positions)
        });
    Ok(positions.collect::<Result<Vec<_>>>()?.concat())
}

/// Looks for each sample at its first vertex, then for the unmatched ones at their second, and so
/// on. Samples are grouped by tile, so that each round decodes a tile once.
fn find_samples(archive: &Archive, zoom: u8, mut samples: Vec<Sample<'_>>) -> Result<()> {
    for vertex_index in 0.. {
        if let Some(missing) = samples.iter().find(|sample| vertex_index == sample.vertices.len()) {
            bail!(
                "{}, {} is not in tile {} with its values",
                missing.origin,
                missing.feature.location,
                Tile::containing(zoom, missing.vertices[0])
            );
        }
        let mut by_tile = BTreeMap::<_, Vec<_>>::new();
        for sample in samples {
            by_tile
                .entry(Tile::containing(zoom, sample.vertices[vertex_index]).id())
                .or_default()
                .push(sample);
        }
        let unmatched = by_tile.into_par_iter().map(|(id, mut samples)| {
            let tile = Tile::try_from_id(id)?;
            let bytes = archive.read_decompressed_tile(tile)?.unwrap_or_default();
            for layer in MvtReaderRef::new(&bytes)?.layers() {
                for drawn in layer.features() {
                    let geometry = drawn.geometry()?;
                    let values = drawn.properties_vec()?;
                    let (parts, is_polygon) = list_parts(&geometry);
                    let is_line = parts.iter().any(|part| part.len() > 1);
                    let dimension = if is_polygon { 2 } else { usize::from(is_line) };
                    samples.retain(|sample| {
                        let has_other_id = match (drawn.id(), &sample.feature.id) {
                            (Some(id), &Value::Int(expected @ 0..)) => id != expected as u64,
                            _ => false,
                        };
                        let position =
                            to_tile_units(tile, sample.vertices[vertex_index], layer.extent());
                        let is_found = !has_other_id
                            && sample.dimensions[dimension]
                            && sample.layer.is_none_or(|name| name == layer.name())
                            && has_values(&sample.feature, layer.keys(), &values)
                            && measure_distance(&geometry, position)
                                <= TOLERANCE * f64::from(layer.extent());
                        !is_found
                    });
                }
            }
            Ok(samples)
        });
        samples = unmatched.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        if samples.is_empty() {
            break;
        }
    }
    Ok(())
}

/// Returns whether `drawn` has the values of `feature`. An attribute that is not among the layer's
/// `keys` was excluded on purpose, and is ignored.
fn has_values(feature: &Feature, keys: &[&str], drawn: &[(&str, MvtValueRef<'_>)]) -> bool {
    feature.properties.iter().filter(|(name, _)| keys.contains(&name.as_str())).all(
        |(name, value)| {
            let matches_number = |number: f64| {
            value.as_f64().is_some_and(|expected| {
                (expected - number).abs() <= MAX_RELATIVE_ERROR * expected.abs()
            })
            };
            match drawn.iter().find(|(key, _)| key == name).map(|(_, drawn)| drawn) {
                None | Some(MvtValueRef::Null) => *value == Value::Null,
                Some(MvtValueRef::String(text)) => {
                    matches!(value, Value::Text(expected) | Value::Json(expected) if expected == text)
                }
                Some(&MvtValueRef::Bool(flag)) => *value == Value::Bool(flag),
                Some(&MvtValueRef::Float(drawn)) => matches_number(drawn.into()),
                Some(&MvtValueRef::Double(drawn)) => matches_number(drawn),
                Some(&(MvtValueRef::Int(drawn) | MvtValueRef::SInt(drawn))) => {
                    matches_number(drawn as f64)
                }
                Some(&MvtValueRef::UInt(drawn)) => matches_number(drawn as f64),
            }
        },
    )
}
