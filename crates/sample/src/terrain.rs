//! The land cover around the synthetic town. Positions are in metres east and north of its station.

use tochi_geo::{Cell, CellSize, FirstMesh};

use crate::landuse::LandCover;
use crate::noise::noise;

/// The longitude and latitude of the station.
const STATION: [f64; 2] = [139.556_25, 35.829_58];
const METRES_PER_DEGREE: [f64; 2] = [90_360.0, 110_956.0];

/// The parameters from which the land cover is computed.
pub struct Terrain {
    pub seed: u64,
    /// The radius of the built-up area in 2021, in metres.
    pub radius: f64,
}

/// Converts metres from the station to longitude and latitude.
pub fn to_degrees([east, north]: [f64; 2]) -> [f64; 2] {
    [STATION[0] + east / METRES_PER_DEGREE[0], STATION[1] + north / METRES_PER_DEGREE[1]]
}

/// The inverse of [`to_degrees`].
pub fn to_metres([lon, lat]: [f64; 2]) -> [f64; 2] {
    [(lon - STATION[0]) * METRES_PER_DEGREE[0], (lat - STATION[1]) * METRES_PER_DEGREE[1]]
}

/// Returns the 100 m cell at `position`. `mesh` must be the first-order mesh (a grid square of 1° by
/// 40′, or 800 × 800 cells) that contains the position.
pub fn get_cell_at(mesh: FirstMesh, position: [f64; 2]) -> Cell {
    let [lon, lat] = to_degrees(position);
    let [west, south, ..] = mesh.to_degrees();
    Cell { mesh, column: ((lon - west) * 800.0) as u16, row: ((lat - south) * 1200.0) as u16 }
}

/// Returns the easting of the river at the northing `north`.
pub fn get_river_easting(north: f64) -> f64 {
    640.0 + 230.0 * (north / 520.0).sin() + 900.0 * (north / 3100.0).sin()
}

impl Terrain {
    /// Returns the 2021 land cover at the center of the cell at `position`, so that buildings agree
    /// with the land-use grid.
    pub fn get_cell_cover(&self, mesh: FirstMesh, position: [f64; 2]) -> LandCover {
        self.get_cover(
            to_metres(get_cell_at(mesh, position).position(CellSize::HundredMetres, 0.5, 0.5)),
            2021,
        )
    }

    /// Returns the land cover at a position in `year`.
    pub fn get_cover(&self, [x, y]: [f64; 2], year: u16) -> LandCover {
        // Each `layer` is an independent noise field that varies over about `scale` metres.
        let field = |layer: u64, scale: f64| noise((self.seed << 4) | layer, x / scale, y / scale);
        let river_distance = (x - get_river_easting(y)).abs();
        let railway_distance = (y - (x / 2600.0).powi(3).clamp(-30.0, 30.0) * 90.0).abs();
        // The town grows from half of its radius in 1976 to all of it in 2021.
        let growth = 0.5 + 0.5 * f64::from(year.saturating_sub(1976)) / 45.0;
        // The distance from the station, in units that put the town's irregular edge at 1.
        let town_distance = x.hypot(y * 1.15) / (self.radius * growth) + 0.25 * field(0, 420.0);
        // The terrain is low near the station, and rises towards the west.
        let elevation = field(1, 3200.0) + 0.35 * field(2, 700.0) - x / 7000.0
            + (x.hypot(y) / 5000.0).min(1.0)
            - 1.0;
        let is_hill = elevation > 0.25;
        let is_village = field(3, 330.0) + 0.5 * field(4, 1900.0) > 1.1 - 0.3 * growth;
        // The first matching rule applies.
        match () {
            () if river_distance < 95.0 => LandCover::River,
            () if railway_distance < 47.0 && elevation < 0.9 => LandCover::Railway,
            () if town_distance < 1.0 && town_distance > 0.3 && field(5, 170.0) > 0.72 => {
                LandCover::Other
            }
            () if town_distance < 1.0 => LandCover::Buildings,
            () if is_hill && year > 1990 && field(6, 800.0) > 0.75 && elevation < 0.6 => {
                LandCover::GolfCourse
            }
            () if is_hill && field(7, 300.0) > 0.8 => LandCover::Wasteland,
            () if is_hill => LandCover::Forest,
            () if is_village && town_distance > 2.2 => LandCover::Buildings,
            () if elevation + river_distance / 6000.0 + 0.3 * field(8, 300.0) > 0.05 => {
                LandCover::Field
            }
            () => LandCover::Paddy,
        }
    }
}
