//! Finds existing buildings by location: near a point, within a bounding box, or within an area.
//!
//! The spatial index has four grids. A building is indexed by the south-west corner of its bounding
//! box, in the finest grid whose cells are larger than the box.
//!
//! Listings are sorted by mesh instead. A mesh is a JIS X 0410 grid square of about 80 km (first order),
//! 10 km (second order) or 1 km (third order), and its key is its code as a number.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::{ControlFlow, RangeInclusive};
use std::str::FromStr;

use anyhow::{Context, Result};
use tochi_geo::{Bounds, MeshCode, Point};
use tochi_model::{AssetId, Building, BuildingNumber};
use tochi_store::Tx;

use super::current::EncodedBuilding;
use crate::db::current_pages::{GroupRange, ListingRow};
use crate::{db, site};

/// The side of each grid's cells is 2ⁿ coordinate units: about 40 m, 330 m, 2.6 km and 170 km.
const CELL_BITS: [u32; 4] = [12, 15, 18, 24];
/// A second-order mesh has this many third-order mesh keys.
const KEYS_PER_SECOND_MESH: i64 = 100;
/// A first-order mesh spans this many third-order mesh keys.
const KEYS_PER_FIRST_MESH: i64 = 10_000;
/// A metre is at least this many coordinate units anywhere in Japan.
const MIN_UNITS_PER_METRE: usize = 90;
const MUNICIPALITY_CODE_LENGTH: usize = 5;
/// A bounding box with a side of at least this length is searched by first-order mesh.
const LARGE_BOX_SIDE_M: f64 = 100_000.0;
/// The distances between sampled points. Each is less than a mesh's side, so that no mesh is skipped.
const SECOND_MESH_STEP_M: usize = 5000;
const FIRST_MESH_STEP_M: usize = 40_000;

/// Combines a grid, identified by its element of [`CELL_BITS`], with a cell's position in that grid.
fn pack_cell_key(bits: u32, column: i32, row: i32) -> i64 {
    i64::from(bits) << 48 | i64::from(row) << 24 | i64::from(column)
}

/// Returns the key of the index cell for a building with this bounding box.
pub fn compute_cell_key(Bounds { west, south, east, north }: Bounds) -> i64 {
    let [.., coarsest_bits] = CELL_BITS;
    let longest_side = (east - west).max(north - south);
    let bits =
        CELL_BITS.into_iter().find(|bits| longest_side >> bits == 0).unwrap_or(coarsest_bits);
    pack_cell_key(bits, west >> bits, south >> bits)
}

/// Returns the keys of all cells that can index a building that intersects `window`.
fn list_cell_keys(window: Bounds) -> Vec<i64> {
    let mut cell_keys = Vec::new();
    for bits in CELL_BITS {
        // A building can extend one cell to the north and to the east of the cell that indexes it.
        for row in (window.south >> bits) - 1..=window.north >> bits {
            for column in (window.west >> bits) - 1..=window.east >> bits {
                cell_keys.push(pack_cell_key(bits, column, row));
            }
        }
    }
    cell_keys
}

/// Returns the buildings within `radius_m` of `point`, the nearest first, each with its distance in
/// metres. The distance is 0 only inside a footprint. For a large radius, use [`list_buildings`].
pub fn find_buildings_near(
    tx: &dyn Tx,
    point: Point,
    radius_m: f64,
) -> Result<Vec<(AssetId, Building, f64)>> {
    let id_key = site::load_id_key(tx)?;
    let window = Bounds::from_points([point]).buffer(radius_m);
    let mut rows = db::current_pages::list_in_cells(tx, &list_cell_keys(window), window)?;
    // The sort by distance is stable, so this one decides ties.
    rows.sort_by_key(|row| row.number);
    let mut nearby = Vec::new();
    for row in rows {
        let encoded = EncodedBuilding::new(id_key, row.number, row.body);
        let building = encoded.decode()?;
        let Some(footprint) = building.footprint() else { continue };
        let distance_m = if footprint.contains(point) {
            0.0
        } else {
            footprint.border_distance_m(point).max(f64::MIN_POSITIVE)
        };
        if distance_m <= radius_m {
            nearby.push((encoded.id, building, distance_m));
        }
    }
    nearby.sort_by(|(.., left), (.., right)| left.total_cmp(right));
    Ok(nearby)
}

/// The conditions that listed buildings must meet.
#[derive(Clone, Default)]
pub struct Selection {
    /// The code of the prefecture, municipality or machi-aza (町字) that the buildings must be in.
    pub area: Option<String>,
    /// A box that their bounding boxes must intersect.
    pub bounds: Option<Bounds>,
}

/// The position after which a listing continues.
#[derive(Clone)]
pub struct Cursor {
    /// The area code or the mesh key of the last listed building.
    group: String,
    last_id: AssetId,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.group, self.last_id)
    }
}

impl FromStr for Cursor {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (group, id) =
            text.split_once('.').filter(|(group, _)| group.parse::<i64>().is_ok()).with_context(
                || format!("invalid cursor {text:?}: expected a number, a dot and an asset ID"),
            )?;
        Ok(Self { group: group.into(), last_id: id.parse()? })
    }
}

/// Returns a box that contains the centroid of every building whose bounding box intersects `bounds`.
fn expand_to_centroids(tx: &dyn Tx, bounds: Bounds) -> Result<Bounds> {
    // A fixed margin covers the buildings of the two finer grids. The few larger ones are queried.
    let [_, margin_bits, coarse_grids @ ..] = CELL_BITS;
    let margin = 1 << margin_bits;
    let mut expanded = bounds.translate([-margin; 2]).union(bounds.translate([margin; 2]));
    for bits in coarse_grids {
        let first_key = pack_cell_key(bits, 0, (bounds.south >> bits) - 1);
        let last_key = pack_cell_key(bits, 0, (bounds.north >> bits) + 1);
        for building_bounds in
            db::current_pages::list_bounds_in_cells(tx, first_key..=last_key, bounds)?
        {
            expanded = expanded.union(building_bounds);
        }
    }
    Ok(expanded)
}

/// Returns the sorted key ranges of the second-order meshes that intersect `bounds`, or those of the
/// first-order meshes if a side of `bounds` reaches [`LARGE_BOX_SIDE_M`].
fn list_mesh_ranges(bounds: Bounds) -> Vec<RangeInclusive<i64>> {
    let is_small = bounds.size_m().iter().all(|&side_m| side_m < LARGE_BOX_SIDE_M);
    let (key_count, step_m) = if is_small {
        (KEYS_PER_SECOND_MESH, SECOND_MESH_STEP_M)
    } else {
        (KEYS_PER_FIRST_MESH, FIRST_MESH_STEP_M)
    };
    let sample =
        |low: i32, high: i32| (low..high).step_by(step_m * MIN_UNITS_PER_METRE).chain([high]);
    let points = sample(bounds.south, bounds.north)
        .flat_map(|y| sample(bounds.west, bounds.east).map(move |x| Point { x, y }));
    let first_keys: BTreeSet<_> =
        points.map(|point| MeshCode::containing(point).key() / key_count * key_count).collect();
    first_keys.into_iter().map(|first_key| first_key..=first_key + key_count - 1).collect()
}

/// Visits each range of consecutive mesh keys, from `first_key` on, that can have a building that
/// intersects `bounds`. Second-order meshes without any building are skipped.
fn for_each_mesh_range(
    tx: &dyn Tx,
    bounds: Bounds,
    first_key: i64,
    mut visit: impl FnMut(RangeInclusive<i64>) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let Some(bounds) = bounds.intersection(Bounds::JAPAN) else { return Ok(()) };
    let centroid_bounds = expand_to_centroids(tx, bounds)?;
    let intersects = |&key: &i64| {
        MeshCode::from_key(key).is_ok_and(|mesh| mesh.bounds().intersects(centroid_bounds))
    };
    let mut next_key = first_key;
    for range in list_mesh_ranges(centroid_bounds) {
        while next_key <= *range.end() {
            next_key = db::current_pages::find_next_mesh_key(tx, next_key.max(*range.start()))?
                .unwrap_or(i64::MAX);
            if next_key > *range.end() {
                break;
            }
            let second_mesh_end = (next_key / KEYS_PER_SECOND_MESH + 1) * KEYS_PER_SECOND_MESH;
            let keys: Vec<_> = (next_key..second_mesh_end).filter(intersects).collect();
            for consecutive in keys.chunk_by(|key, next| key + 1 == *next) {
                if visit(consecutive[0]..=consecutive[consecutive.len() - 1])?.is_break() {
                    return Ok(());
                }
            }
            next_key = second_mesh_end;
        }
    }
    Ok(())
}

/// Returns up to `limit` rows of `selection` that follow the building `last_number` of `resume_group`.
fn list_rows(
    tx: &dyn Tx,
    selection: &Selection,
    resume_group: &str,
    last_number: BuildingNumber,
    limit: usize,
) -> Result<Vec<ListingRow>> {
    let window = selection.bounds.unwrap_or(Bounds::JAPAN);
    if let Some(area) = &selection.area {
        // A machi-aza must match exactly, since its code can be a prefix of another's. For any other
        // area, a colon sorts after all codes that start with its code.
        let last =
            if area.len() > MUNICIPALITY_CODE_LENGTH { area.clone() } else { format!("{area}:") };
        let groups = GroupRange::Areas { first: resume_group.max(area), last: &last, resume_group };
        return db::current_pages::list_in_groups(tx, groups, last_number, window, limit);
    }
    let resume_group: i64 = resume_group.parse()?;
    let list_in_meshes = |mesh_keys: RangeInclusive<i64>, limit: usize| {
        let groups =
            GroupRange::Meshes { first: *mesh_keys.start(), last: *mesh_keys.end(), resume_group };
        db::current_pages::list_in_groups(tx, groups, last_number, window, limit)
    };
    let Some(bounds) = selection.bounds else {
        return list_in_meshes(resume_group..=i64::MAX, limit);
    };
    let mut rows = Vec::new();
    for_each_mesh_range(tx, bounds, resume_group, |mesh_keys| {
        rows.extend(list_in_meshes(mesh_keys, limit - rows.len())?);
        Ok(if rows.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    Ok(rows)
}

/// Returns up to `limit` buildings of `selection` that follow `after`, and the next cursor if there
/// are more.
pub fn list_buildings(
    tx: &dyn Tx,
    selection: &Selection,
    after: Option<&Cursor>,
    limit: usize,
) -> Result<(Vec<EncodedBuilding>, Option<Cursor>)> {
    let id_key = site::load_id_key(tx)?;
    // Without a cursor, these values precede every group and every building.
    let resume_group = after.map_or("0", |cursor| &cursor.group);
    let last_number = after.map_or(BuildingNumber(-1), |cursor| id_key.decode(cursor.last_id));
    // One extra row shows whether there are more.
    let mut rows = list_rows(tx, selection, resume_group, last_number, limit + 1)?;
    let has_more = rows.len() > limit;
    rows.truncate(limit);
    let next_cursor = match rows.last() {
        Some(row) if has_more => {
            Some(Cursor { group: row.group.clone(), last_id: id_key.encode(row.number) })
        }
        _ => None,
    };

    let page_cursors: Vec<_> = rows.iter().map(|row| row.cursor).collect();
    let mut buildings: BTreeMap<_, _> = db::pages::load_bodies(tx, &page_cursors)?
        .into_iter()
        .map(|row| (row.cursor, EncodedBuilding::new(id_key, row.number, row.body)))
        .collect();
    Ok((page_cursors.iter().filter_map(|cursor| buildings.remove(cursor)).collect(), next_cursor))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_at_any_corner_of_a_building_includes_its_cell() {
        let (west, south) = (1_395_000_000, 362_000_000);
        for side in [100, 5000, 100_000, 1_000_000] {
            let bounds = Bounds { west, south, east: west + side, north: south + side };
            for (x, y) in [(west, south), (bounds.east, bounds.north)] {
                let window = Bounds::from_points([Point { x, y }]);
                assert!(list_cell_keys(window).contains(&compute_cell_key(bounds)), "{side}");
            }
        }
    }
}
