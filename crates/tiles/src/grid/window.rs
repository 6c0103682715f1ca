//! Finds the grid cells under one tile, and projects their corners to tile coordinates.
//!
//! The lattice is the set of lines between cells. A grid in the old Tokyo datum is moved to the current
//! datum (JGD) by a [`Shift`] that varies with the position.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use tochi_geo::{Datum, FirstMesh, MAX_TOKYO_SHIFT, Shift, compute_tokyo_shift_range};

use super::level::ZoomLevel;
use crate::Tile;
use crate::mvt::Position;

/// The buffer around a tile, as a fraction of its side: two pixels.
const BUFFER: f64 = 1.0 / 256.0;
/// The longitude of column 0 of the first-order meshes (JIS X 0410), which are one degree wide.
const MESH_ORIGIN_LON: f64 = 100.0;
const MESH_ROWS_PER_DEGREE: f64 = 1.5;
/// A mesh code has two digits for its row and two for its column.
const MESHES_PER_AXIS: f64 = 100.0;

/// A column and a row of the window's lattice, from its north-west corner.
pub(super) type Corner = [u32; 2];

/// The rectangle of cells under one tile. Lattice lines are numbered across all rasters: columns from
/// 100°E, and rows from the equator.
pub(super) struct Window {
    tile: Tile,
    /// The side of the tile, in tile units.
    extent: f64,
    /// The number of cells along each side of a raster.
    side: i32,
    /// The numbers of the window's western and northern lattice lines.
    west: i32,
    north: i32,
    pub width: usize,
    pub height: usize,
    /// The tile coordinate of each lattice line. `None` where the datum's shift varies so much
    /// within the tile that the lines bend, which happens around the southern islands.
    straight_lines: Option<[Vec<i32>; 2]>,
}

impl Window {
    /// Returns `None` if no cell of `level` can lie under `tile`.
    pub fn new(level: &ZoomLevel<'_>, datum: Datum, tile: Tile) -> Option<Self> {
        let side = level.side as i32;
        let extent = f64::from(level.extent);
        let view = tile.to_degrees(BUFFER);
        let [min_shift, max_shift] = match datum {
            Datum::Jgd => [[0.0; 2]; 2],
            Datum::Tokyo => {
                // The shift depends on the unshifted area, so bound it first, then refine it once.
                let rough = compute_shift_range(
                    level,
                    unshift_bounds(view, [[-MAX_TOKYO_SHIFT; 2], [MAX_TOKYO_SHIFT; 2]]),
                )?;
                compute_shift_range(level, unshift_bounds(view, rough))?
            }
        };
        let (mut columns, mut rows) =
            find_cell_ranges(unshift_bounds(view, [min_shift, max_shift]), side);

        // The midpoint of the shift range serves the whole tile if no corner is then off by over one unit.
        let spread = [0, 1].map(|axis| {
            (max_shift[axis] - min_shift[axis]) / (view[axis + 2] - view[axis]) * extent
        });
        let straight_lines = spread.iter().all(|&units| units <= 2.0).then(|| {
            let shift = [0, 1].map(|axis| min_shift[axis].midpoint(max_shift[axis]));
            let limits = [-BUFFER * extent, (1.0 + BUFFER) * extent];
            let to_units =
                |fraction: f64| (fraction * extent).round().clamp(limits[0], limits[1]) as i32;
            let xs = project_lines(&mut columns, |column| {
                to_units(tile.lon_to_fraction(column_to_lon(column, side) + shift[0]))
            });
            let mut ys = project_lines(&mut rows, |row| {
                to_units(tile.lat_to_fraction(row_to_lat(row, side) + shift[1]))
            });
            ys.reverse();
            [xs, ys]
        });
        let (width, height) = (columns.len(), rows.len());
        (width > 0 && height > 0).then_some(Self {
            tile,
            extent,
            side,
            west: columns.start,
            north: rows.end,
            width,
            height,
            straight_lines,
        })
    }

    pub fn is_straight(&self) -> bool {
        self.straight_lines.is_some()
    }

    /// Returns the tile coordinates of a lattice point.
    #[inline]
    pub fn project_corner(&self, [column, row]: Corner) -> Position {
        match &self.straight_lines {
            Some([xs, ys]) => [xs[column as usize], ys[row as usize]],
            None => self.project_curved_corner([column, row]),
        }
    }

    /// Projects a lattice point with the exact datum shift at its position.
    #[cold]
    fn project_curved_corner(&self, [column, row]: Corner) -> Position {
        let tokyo = [
            column_to_lon(self.west + column as i32, self.side),
            row_to_lat(self.north - row as i32, self.side),
        ];
        let [lon, lat] = Datum::Tokyo.to_jgd(tokyo);
        [self.tile.lon_to_fraction(lon), self.tile.lat_to_fraction(lat)]
            .map(|fraction| (fraction * self.extent).round() as i32)
    }

    /// Returns the part of each raster that lies under the window.
    pub fn list_overlaps<'a>(&self, level: &'a ZoomLevel<'_>) -> impl Iterator<Item = Overlap<'a>> {
        let columns = self.west..self.west + self.width as i32;
        let rows = self.north - self.height as i32..self.north;
        list_rasters_within(level, &columns, &rows, self.side).map(move |(mesh, cells)| {
            let (west, north) = (mesh.column() * self.side, (mesh.row() + 1) * self.side);
            let clamp_range = |start: i32, length: usize| {
                start.max(0) as usize..(start + length as i32).min(self.side) as usize
            };
            Overlap {
                mesh,
                cells,
                corner: [(west - self.west).max(0) as u32, (self.north - north).max(0) as u32],
                columns: clamp_range(self.west - west, self.width),
                rows: clamp_range(north - self.north, self.height),
            }
        })
    }
}

/// The part of a raster that lies in a window, starting at `corner`. Rows count from the north.
pub(super) struct Overlap<'a> {
    pub mesh: FirstMesh,
    pub cells: &'a [u8],
    pub corner: Corner,
    pub columns: Range<usize>,
    pub rows: Range<usize>,
}

fn column_to_lon(column: i32, side: i32) -> f64 {
    MESH_ORIGIN_LON + f64::from(column) / f64::from(side)
}

fn row_to_lat(row: i32, side: i32) -> f64 {
    f64::from(row) / f64::from(side) / MESH_ROWS_PER_DEGREE
}

/// Returns the columns and rows of the cells that a box intersects, with `side` cells per mesh side.
fn find_cell_ranges([west, south, east, north]: [f64; 4], side: i32) -> (Range<i32>, Range<i32>) {
    let to_cell_range = |low: f64, high: f64| {
        let to_cells = |meshes: f64| meshes.clamp(0.0, MESHES_PER_AXIS) * f64::from(side);
        to_cells(low).floor() as i32..to_cells(high).ceil() as i32
    };
    (
        to_cell_range(west - MESH_ORIGIN_LON, east - MESH_ORIGIN_LON),
        to_cell_range(south * MESH_ROWS_PER_DEGREE, north * MESH_ROWS_PER_DEGREE),
    )
}

/// Returns the tile coordinates of the lines around `cells`. It first removes from both ends of
/// `cells` those that have no width inside the buffer.
fn project_lines(cells: &mut Range<i32>, to_units: impl Fn(i32) -> i32) -> Vec<i32> {
    while cells.start < cells.end && to_units(cells.start) == to_units(cells.start + 1) {
        cells.start += 1;
    }
    while cells.start < cells.end && to_units(cells.end) == to_units(cells.end - 1) {
        cells.end -= 1;
    }
    (cells.start..=cells.end).map(to_units).collect()
}

/// Returns the rasters of `level` that intersect the given `columns` and `rows` of cells.
fn list_rasters_within<'a>(
    level: &'a ZoomLevel<'_>,
    columns: &Range<i32>,
    rows: &Range<i32>,
    side: i32,
) -> impl Iterator<Item = (FirstMesh, &'a [u8])> + use<'a> {
    let to_meshes = |cells: &Range<i32>| cells.start / side..(cells.end + side - 1) / side;
    let (columns, rows) = (to_meshes(columns), to_meshes(rows));
    let rasters: &BTreeMap<_, Cow<'a, [u8]>> = &level.rasters;
    rows.flat_map(move |row| columns.clone().filter_map(move |column| FirstMesh::new(column, row)))
        .filter_map(|mesh| Some((mesh, &**rasters.get(&mesh)?)))
}

/// Returns the box of all positions that a shift within the given range could move into a view.
fn unshift_bounds(
    [west, south, east, north]: [f64; 4],
    [min_shift, max_shift]: [Shift; 2],
) -> [f64; 4] {
    [west - max_shift[0], south - max_shift[1], east - min_shift[0], north - min_shift[1]]
}

/// Returns the range of the Tokyo datum shift over the rasters within `area`, if there are any.
fn compute_shift_range(level: &ZoomLevel<'_>, area: [f64; 4]) -> Option<[Shift; 2]> {
    // With one cell per side, the ranges count whole meshes.
    let (columns, rows) = find_cell_ranges(area, 1);
    let ranges = list_rasters_within(level, &columns, &rows, 1).map(|(mesh, _)| {
        let bounds = mesh.to_degrees();
        compute_tokyo_shift_range([
            area[0].max(bounds[0]),
            area[1].max(bounds[1]),
            area[2].min(bounds[2]),
            area[3].min(bounds[3]),
        ])
    });
    ranges
        .reduce(|a, b| [[0, 1].map(|i| a[0][i].min(b[0][i])), [0, 1].map(|i| a[1][i].max(b[1][i]))])
}
