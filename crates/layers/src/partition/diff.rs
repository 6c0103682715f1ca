//! Counts the features or grid cells that differ between two sets of [`Partition`]s, by region.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, bail};
use rayon::prelude::*;
use serde::Serialize;
use tochi_formats::{Feature, Value};
use tochi_geo::{Bounds, Cell, Region};
use tochi_query::change_counts::RegionChangeCounts;
use tochi_query::layers::boundaries::BoundaryIndex;
use tochi_query::layers::{AREA_CODE, PAYLOAD, Partition, RasterLayout};
use tochi_store::Objects;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::contents::PartitionContents;

/// The old and the new partition with one key. At least one of them is present.
pub type PartitionPair<'a> = [Option<&'a Partition>; 2];

/// Pairs the partitions of `old` and `new` that have the same key, in order of key.
pub fn pair_by_key<'a>(
    old: &'a [Partition],
    new: &'a [Partition],
) -> impl Iterator<Item = PartitionPair<'a>> {
    let mut by_key = BTreeMap::<_, PartitionPair<'a>>::new();
    for (side, partitions) in [old, new].into_iter().enumerate() {
        for partition in partitions {
            by_key.entry(&partition.key).or_default()[side] = Some(partition);
        }
    }
    by_key.into_values()
}

/// Returns whether both partitions are present and have the same content.
pub fn is_unchanged([old, new]: PartitionPair<'_>) -> bool {
    old.zip(new).is_some_and(|(old, new)| old.has_same_content(new))
}

/// The SHA-256 of each partition in two releases, by key.
#[derive(Debug, Default, Serialize)]
pub struct PartitionHashes {
    #[serde(rename = "untouched")]
    pub unchanged: BTreeMap<String, String>,
    /// The old and the new hash. An added or removed partition has only one.
    pub replaced: BTreeMap<String, [Option<String>; 2]>,
}

impl PartitionHashes {
    /// Sorts the keys of `old` and `new` into unchanged and replaced ones.
    pub fn compare(old: &[Partition], new: &[Partition]) -> Self {
        let get_hash =
            |partition: &Partition| Objects::parse_key_hash(&partition.object).to_owned();
        let mut hashes = Self::default();
        for pair in pair_by_key(old, new) {
            let Some(partition) = pair[0].or(pair[1]) else { continue };
            if is_unchanged(pair) {
                hashes.unchanged.insert(partition.key.clone(), get_hash(partition));
            } else {
                hashes.replaced.insert(partition.key.clone(), pair.map(|side| side.map(get_hash)));
            }
        }
        hashes
    }
}

/// Counts the changes from `old` to `new`. Only the objects of replaced partitions are read.
pub fn diff_partitions(
    objects: &Objects,
    boundaries: &BoundaryIndex<'_>,
    old: &[Partition],
    new: &[Partition],
) -> Result<RegionChangeCounts> {
    let compare = |pair: PartitionPair<'_>| {
        if let [Some(old), Some(new)] = pair
            && !old.has_same_content(new)
        {
            return diff_contents(
                &PartitionContents::load(objects, old)?,
                &PartitionContents::load(objects, new)?,
                boundaries,
            );
        }
        // The partition is unchanged, added or removed, so its stored counts suffice.
        let mut changes = RegionChangeCounts::default();
        if let Some(partition) = pair[0].or(pair[1]) {
            for (&region, &count) in &partition.counts {
                match pair.map(|side| side.map_or(0, |_| count)) {
                    [before, after] if before == after => {
                        changes.get_or_insert(region).add_unchanged(count)
                    }
                    [before, after] => changes.get_or_insert(region).add_difference(
                        before,
                        after,
                        format_args!("partition {}", partition.key),
                    ),
                }
            }
        }
        Ok(changes)
    };
    let mut total = RegionChangeCounts::default();
    for changes in pair_by_key(old, new)
        .collect::<Vec<_>>()
        .into_par_iter()
        .map(compare)
        .collect::<Result<Vec<_>>>()?
    {
        total.merge(&changes);
    }
    Ok(total)
}

/// Returns the number of features, or of cells with data, in each region that has any.
pub(crate) fn count_by_region(
    contents: &PartitionContents,
    boundaries: &BoundaryIndex<'_>,
) -> Result<BTreeMap<Region, u64>> {
    let mut counts = BTreeMap::new();
    match contents {
        PartitionContents::Cells(raster, cells) => {
            for_each_cell_run(raster, boundaries, |region, indexes| {
                *counts.entry(region).or_default() +=
                    cells[indexes].iter().filter(|&&cell| cell != 0).count() as u64;
            })?
        }
        PartitionContents::Features(features) => {
            for feature in features {
                *counts.entry(boundaries.locate_feature(feature)?).or_default() += 1;
            }
        }
    }
    counts.retain(|_, count| *count > 0);
    Ok(counts)
}

/// Counts the changes between two versions of one partition.
pub(crate) fn diff_contents(
    old: &PartitionContents,
    new: &PartitionContents,
    boundaries: &BoundaryIndex<'_>,
) -> Result<RegionChangeCounts> {
    match (old, new) {
        (PartitionContents::Cells(old, old_cells), PartitionContents::Cells(new, new_cells))
            if old.size == new.size =>
        {
            diff_cells([old, new], [old_cells, new_cells], boundaries)
        }
        (PartitionContents::Features(old), PartitionContents::Features(new)) => {
            diff_features([old, new], boundaries)
        }
        _ => bail!("cannot compare partitions that differ in type or cell size"),
    }
}

/// Counts the cells that differ between two rasters of one size. A cell value is 0 for no data, or
/// else 1 plus an index into [`RasterLayout::codes`].
fn diff_cells(
    [old, new]: [&RasterLayout; 2],
    [old_cells, new_cells]: [&[u8]; 2],
    boundaries: &BoundaryIndex<'_>,
) -> Result<RegionChangeCounts> {
    const NO_EQUIVALENT: u8 = u8::MAX;
    // Maps each old cell value to the new value of the same code. If the datums differ, a cell covers
    // another area, so no value has an equivalent.
    let mut new_values = [NO_EQUIVALENT; 256];
    if old.datum == new.datum {
        for (value, code) in new_values[1..].iter_mut().zip(&old.codes) {
            let index = new.codes.iter().position(|new_code| new_code == code);
            *value = index.map_or(NO_EQUIVALENT, |index| index as u8 + 1);
        }
    }
    let mut changes = RegionChangeCounts::default();
    let cells_per_side = new.size.cells_per_side();
    for_each_cell_run(new, boundaries, |region, indexes| {
        let region_changes = changes.get_or_insert(region);
        for index in indexes {
            match (old_cells[index], new_cells[index]) {
                (0, 0) => {}
                (old_value, new_value) if new_values[usize::from(old_value)] == new_value => {
                    region_changes.add_unchanged(1)
                }
                (old_value, new_value) => {
                    let cell = Cell {
                        mesh: new.mesh,
                        column: (index % cells_per_side) as u16,
                        row: (cells_per_side - 1 - index / cells_per_side) as u16,
                    };
                    region_changes.add_difference(
                        u64::from(old_value != 0),
                        u64::from(new_value != 0),
                        format_args!("cell {}", cell.code(new.size)),
                    );
                }
            }
        }
    })?;
    Ok(changes)
}

/// Splits each row of `raster` where it crosses a region's boundary, and calls `visit` with the region
/// and the cell indexes of each part. A cell belongs to the region that contains its center.
fn for_each_cell_run(
    raster: &RasterLayout,
    boundaries: &BoundaryIndex<'_>,
    mut visit: impl FnMut(Region, Range<usize>),
) -> Result<()> {
    let cells_per_side = raster.size.cells_per_side();
    let default_region = Region::Mesh(raster.mesh);
    for row in 0..cells_per_side {
        let center_cell = Cell {
            mesh: raster.mesh,
            column: cells_per_side as u16 / 2,
            row: (cells_per_side - 1 - row) as u16,
        };
        // The datum shift varies by only a few metres along a row, so one sample suffices.
        let [lon, lat] = raster.datum.to_jgd(center_cell.position(raster.size, 0.0, 0.5));
        // A first-order mesh is one degree wide.
        let row_line = Bounds::from_degrees([lon - 0.5, lat, lon + 0.5, lat]);
        let to_column = |x: i32| {
            (f64::from(x - row_line.west) / f64::from(row_line.east - row_line.west)
                * cells_per_side as f64)
                .round()
                .clamp(0.0, cells_per_side as f64) as usize
        };
        let mut start = 0;
        let mut region = default_region;
        for (x, next_area) in
            boundaries.list_transitions(row_line)?.into_iter().chain([(row_line.east, None)])
        {
            let end = to_column(x).max(start);
            if start < end {
                visit(region, row * cells_per_side + start..row * cells_per_side + end);
            }
            start = end;
            region = next_area.map_or(default_region, Region::Code);
        }
    }
    Ok(())
}

/// Matches features by geometry, because they have no stable IDs. A feature has changed if its
/// geometry remains with other properties.
fn diff_features(
    sides: [&[Feature]; 2],
    boundaries: &BoundaryIndex<'_>,
) -> Result<RegionChangeCounts> {
    let mut hashes_by_geometry = BTreeMap::<_, [Vec<u64>; 2]>::new();
    let mut examples = BTreeMap::new();
    for (side, features) in sides.into_iter().enumerate() {
        for feature in features {
            let key = (boundaries.locate_feature(feature)?, xxh3_64(&feature.geometry));
            hashes_by_geometry.entry(key).or_default()[side].push(hash_properties(feature));
            examples.insert(key, feature);
        }
    }
    let mut changes = RegionChangeCounts::default();
    for ((key, mut hashes), feature) in hashes_by_geometry.into_iter().zip(examples.into_values()) {
        let (region, _) = key;
        let region_changes = changes.get_or_insert(region);
        let [old_count, new_count] = hashes.each_ref().map(Vec::len);
        let [old_hashes, new_hashes] = hashes.each_mut().map(|side| {
            side.sort_unstable();
            side.iter()
        });
        // Count the hashes that both sorted lists have.
        let mut new_hashes = new_hashes.peekable();
        let common_hashes = old_hashes.filter(|&old| {
            while new_hashes.next_if(|&new| new < old).is_some() {}
            new_hashes.next_if_eq(&old).is_some()
        });
        let unchanged_count = common_hashes.count();
        region_changes.add_unchanged(unchanged_count as u64);
        for index in unchanged_count..old_count.max(new_count) {
            region_changes.add_difference(
                u64::from(index < old_count),
                u64::from(index < new_count),
                std::fmt::from_fn(|f| {
                    if feature.geometry.is_empty() {
                        return write!(f, "a row of {region}");
                    }
                    let center = feature.bounds().center();
                    write!(f, "the feature at {}, {}", center.lat(), center.lon())
                }),
            );
        }
    }
    Ok(changes)
}

/// Hashes the non-null properties, ignoring their order, the source file, and whether a number is
/// stored as an integer.
fn hash_properties(feature: &Feature) -> u64 {
    let values = feature
        .properties
        .iter()
        .filter(|(name, value)| *value != Value::Null && name != AREA_CODE && name != PAYLOAD);
    let hashes = values.map(|(name, value)| {
        let hash = |bytes: &[u8]| xxh3_64_with_seed(bytes, xxh3_64(name.as_bytes()));
        match value {
            Value::Text(text) | Value::Json(text) => hash(text.as_bytes()),
            Value::Int(number) => hash(&(*number as f64).to_le_bytes()),
            Value::Float(number) => hash(&number.to_le_bytes()),
            other => hash(other.to_string().as_bytes()),
        }
    });
    hashes.fold(0, u64::wrapping_add)
}
