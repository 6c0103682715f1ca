//! Converts from the Tokyo datum to the Japanese Geodetic Datum (JGD) with the official grid of shifts
//! (TKY2JGD).
//!
//! The grid has nodes on land only. The alternative, the three-parameter shift, is one geocentric
//! translation for all of Japan, and on some islands it differs from the grid by hundreds of metres.
//! Falling back to it at sea would cause a discontinuity at the shore. So a node at sea gets the
//! three-parameter shift plus the residual (grid minus three-parameter shift) of nearby coastal nodes,
//! which decays to zero within `EXTRAPOLATION_RADIUS` nodes. Shifts between nodes are bilinear.

use std::fmt;
use std::sync::OnceLock;

use jgd::{LatLon, TKY2JGD, Tokyo97};
use serde::{Deserialize, Serialize};

/// A geodetic datum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Datum {
    /// The Tokyo datum (日本測地系), which differs from JGD by about 450 m.
    Tokyo,
    /// JGD2000, JGD2011 or JGD2024, which are within a few metres of each other and of WGS 84.
    Jgd,
}

impl Datum {
    /// Converts a longitude and latitude in this datum to JGD.
    pub fn to_jgd(self, [lon, lat]: [f64; 2]) -> [f64; 2] {
        let [east, north] = match self {
            Self::Tokyo => compute_tokyo_shift(lon, lat),
            Self::Jgd => [0.0; 2],
        };
        [lon + east, lat + north]
    }

    /// Inverts [`Datum::to_jgd`] by fixed-point iteration, to within a few centimetres.
    pub fn convert_from_jgd(self, jgd: [f64; 2]) -> [f64; 2] {
        const ITERATION_COUNT: usize = 3;
        (0..ITERATION_COUNT).fold(jgd, |estimate, _| {
            let converted = self.to_jgd(estimate);
            [0, 1].map(|axis| estimate[axis] + jgd[axis] - converted[axis])
        })
    }
}

impl fmt::Display for Datum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tokyo => "the Tokyo datum",
            Self::Jgd => "JGD",
        })
    }
}

/// The degrees to add to a longitude and a latitude.
pub type Shift = [f64; 2];

/// An upper bound in degrees on the shift around Japan.
pub const MAX_TOKYO_SHIFT: f64 = 0.01;

/// Nodes per degree of longitude and of latitude.
const NODES_PER_DEGREE: [f64; 2] = [80.0, 120.0];
/// The distance in nodes beyond which a coastal node has no effect on a node at sea.
const EXTRAPOLATION_RADIUS: i32 = 20;
/// The distance in nodes at which the residual of an isolated coastal node has decayed by half.
const EXTRAPOLATION_HALF_DISTANCE: f64 = 12.0;

/// The number of grid cells along each side of a block. Shifts are computed and cached by block, and a
/// block covers one first-order mesh (see [`crate::FirstMesh`]).
const BLOCK_CELLS: i32 = 80;
/// The number of nodes along each side of a block.
const BLOCK_NODES: usize = BLOCK_CELLS as usize + 1;
/// The column and row of the south-western block, counted from 0°E and the equator.
const FIRST_BLOCK: [i32; 2] = [120, 28];
const BLOCKS_PER_SIDE: i32 = 44;
/// The shifts at the nodes of each block, row by row. A block is computed on first use.
static BLOCKS: [OnceLock<Vec<Shift>>; (BLOCKS_PER_SIDE * BLOCKS_PER_SIDE) as usize] =
    [const { OnceLock::new() }; _];

/// Returns the shift to JGD at a position in the Tokyo datum.
pub fn compute_tokyo_shift(lon: f64, lat: f64) -> Shift {
    let (x, y) = (lon * NODES_PER_DEGREE[0], lat * NODES_PER_DEGREE[1]);
    let (east_fraction, north_fraction) = (x - x.floor(), y - y.floor());
    let Some([sw, se, nw, ne]) = get_cell_nodes(x.floor() as i32, y.floor() as i32) else {
        return compute_three_parameter_shift(lon, lat);
    };
    let lerp = |a: Shift, b: Shift, t: f64| [a[0] + (b[0] - a[0]) * t, a[1] + (b[1] - a[1]) * t];
    lerp(lerp(sw, se, east_fraction), lerp(nw, ne, east_fraction), north_fraction)
}

/// Returns the minimum and maximum shift within `[west, south, east, north]` near Japan.
pub fn compute_tokyo_shift_range([west, south, east, north]: [f64; 4]) -> [Shift; 2] {
    // The epsilon avoids computing the next block for a box that ends on a block's edge.
    let cell_range = |low: f64, high: f64, nodes_per_degree: f64| {
        let first = (low * nodes_per_degree + 1e-6).floor() as i32;
        first..=((high * nodes_per_degree - 1e-6).floor() as i32).max(first)
    };
    let [mut min_shift, mut max_shift] = [[MAX_TOKYO_SHIFT; 2], [-MAX_TOKYO_SHIFT; 2]];
    for y in cell_range(south, north, NODES_PER_DEGREE[1]) {
        for node in cell_range(west, east, NODES_PER_DEGREE[0])
            .filter_map(|x| get_cell_nodes(x, y))
            .flatten()
        {
            min_shift = [min_shift[0].min(node[0]), min_shift[1].min(node[1])];
            max_shift = [max_shift[0].max(node[0]), max_shift[1].max(node[1])];
        }
    }
    [min_shift, max_shift]
}

/// Returns the shifts at the south-west, south-east, north-west and north-east nodes of the cell in
/// column `x` and row `y`, or `None` if no block contains it.
fn get_cell_nodes(x: i32, y: i32) -> Option<[Shift; 4]> {
    let (column, row) = (x / BLOCK_CELLS - FIRST_BLOCK[0], y / BLOCK_CELLS - FIRST_BLOCK[1]);
    if !(0..BLOCKS_PER_SIDE).contains(&column) || !(0..BLOCKS_PER_SIDE).contains(&row) {
        return None;
    }
    let nodes = BLOCKS[(row * BLOCKS_PER_SIDE + column) as usize].get_or_init(|| {
        compute_block(x / BLOCK_CELLS * BLOCK_CELLS, y / BLOCK_CELLS * BLOCK_CELLS)
    });
    let index = (y % BLOCK_CELLS) as usize * BLOCK_NODES + (x % BLOCK_CELLS) as usize;
    Some([index, index + 1, index + BLOCK_NODES, index + BLOCK_NODES + 1].map(|index| nodes[index]))
}

/// Computes the shift at each node of the block with this south-west node, row by row.
fn compute_block(west: i32, south: i32) -> Vec<Shift> {
    // Read a margin around the block, since coastal nodes outside it affect the nodes at sea within it.
    let margin = EXTRAPOLATION_RADIUS + 1;
    let side = BLOCK_CELLS + 2 * margin + 1;
    let official_shifts: Vec<_> = (0..side * side)
        .map(|index| {
            read_official_node(west - margin + index % side, south - margin + index / side)
        })
        .collect();
    let get_official_shift =
        |x: i32, y: i32| official_shifts[((y + margin) * side + x + margin) as usize];
    let compute_base_shift = |x: i32, y: i32| {
        compute_three_parameter_shift(
            f64::from(west + x) / NODES_PER_DEGREE[0],
            f64::from(south + y) / NODES_PER_DEGREE[1],
        )
    };

    // Shepard's weights, which reach zero at a finite distance so that blocks agree at their edges.
    let compute_weight =
        |distance: f64| (1.0 / distance - 1.0 / f64::from(EXTRAPOLATION_RADIUS)).max(0.0).powi(4);
    let weights_by_squared_distance: Vec<_> = (0..=2 * EXTRAPOLATION_RADIUS * EXTRAPOLATION_RADIUS)
        .map(|squared| compute_weight(f64::from(squared.max(1)).sqrt()))
        .collect();
    // Each node accumulates its weighted east residual, weighted north residual and total weight. The
    // initial weight represents a residual of zero, so that the mean decays with distance from the coast.
    let initial_sum = [0.0, 0.0, compute_weight(EXTRAPOLATION_HALF_DISTANCE)];
    let mut sums = vec![initial_sum; BLOCK_NODES * BLOCK_NODES];
    let source_range = -EXTRAPOLATION_RADIUS..=BLOCK_CELLS + EXTRAPOLATION_RADIUS;
    for (x, y) in source_range.clone().flat_map(|y| source_range.clone().map(move |x| (x, y))) {
        let Some(shift) = get_official_shift(x, y) else { continue };
        let neighbours = [(x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)];
        let is_inland = neighbours.iter().all(|&(x, y)| get_official_shift(x, y).is_some());
        if is_inland {
            continue;
        }
        let base = compute_base_shift(x, y);
        let residual = [shift[0] - base[0], shift[1] - base[1], 1.0];
        for row in (y - EXTRAPOLATION_RADIUS).max(0)..=(y + EXTRAPOLATION_RADIUS).min(BLOCK_CELLS) {
            for column in
                (x - EXTRAPOLATION_RADIUS).max(0)..=(x + EXTRAPOLATION_RADIUS).min(BLOCK_CELLS)
            {
                let weight =
                    weights_by_squared_distance[((row - y).pow(2) + (column - x).pow(2)) as usize];
                let sum = &mut sums[row as usize * BLOCK_NODES + column as usize];
                *sum = std::array::from_fn(|i| sum[i] + weight * residual[i]);
            }
        }
    }

    let nodes = (0..=BLOCK_CELLS).flat_map(|y| (0..=BLOCK_CELLS).map(move |x| (x, y)));
    nodes
        .zip(sums)
        .map(|((x, y), [east, north, weight])| {
            get_official_shift(x, y).unwrap_or_else(|| {
                let base = compute_base_shift(x, y);
                [base[0] + east / weight, base[1] + north / weight]
            })
        })
        .collect()
}

/// Returns the official shift at a node, or `None` at sea. The `jgd` crate only interpolates inside
/// complete cells, so this samples just inside each of the four cells around the node.
fn read_official_node(x: i32, y: i32) -> Option<Shift> {
    const EPSILON: f64 = 1e-9;
    let (lon, lat) = (f64::from(x) / NODES_PER_DEGREE[0], f64::from(y) / NODES_PER_DEGREE[1]);
    [(EPSILON, EPSILON), (-EPSILON, EPSILON), (EPSILON, -EPSILON), (-EPSILON, -EPSILON)]
        .into_iter()
        .find_map(|(east, north)| TKY2JGD.bilinear(LatLon(lat + north, lon + east)))
        .map(|LatLon(north, east)| [east, north])
}

fn compute_three_parameter_shift(lon: f64, lat: f64) -> Shift {
    Tokyo97::new(LatLon(lat, lon)).map_or([0.0; 2], |tokyo| {
        let LatLon(new_lat, new_lon) = tokyo.to_jgd2000().degrees();
        [new_lon - lon, new_lat - lat]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const METRES_PER_DEGREE: f64 = 111_000.0;

    fn distance_m(a: [f64; 2], b: [f64; 2]) -> f64 {
        (a[0] - b[0]).hypot(a[1] - b[1]) * METRES_PER_DEGREE
    }

    #[test]
    fn shift_matches_the_official_grid_on_land_and_three_parameters_at_sea() {
        for (name, tokyo, jgd) in [
            ("Tokyo", [139.76, 35.68], [139.756_767_031, 35.683_236_877]),
            ("Ishigaki", [124.18, 24.37], [124.180_397_547, 24.375_483_782]),
            ("Minami-Daito", [131.24, 25.84], [131.242_992_252, 25.840_763_384]),
            ("open sea", [138.0, 33.0], [137.997_013_858, 33.003_491_540]),
        ] {
            assert!(distance_m(Datum::Tokyo.to_jgd(tokyo), jgd) < 0.01, "{name}");
        }
    }

    #[test]
    fn shift_is_continuous_from_land_to_open_sea() {
        // Due south from Ishigaki in steps of 100 m, across a block's edge at 24°N.
        let shifts: Vec<_> =
            (0..600).map(|n| compute_tokyo_shift(124.18, 24.37 - f64::from(n) * 0.0009)).collect();
        assert!(
            distance_m(shifts[0], shifts[90]) < 3.0,
            "the shift 4 km offshore must match the island"
        );
        assert!(
            distance_m(shifts[0], shifts[599]) > 200.0,
            "the shift on the open sea must differ"
        );
        assert!(shifts.windows(2).all(|pair| distance_m(pair[0], pair[1]) < 10.0));
    }
}
