//! Writes the map layers of the synthetic town, and builds its zoning, prices, cells, parcels and borings.
//! Positions are in metres east and north of the station, unless they are converted to degrees.

use std::path::{Path, PathBuf};

use anyhow::Result;
use fastrand::Rng;
use tochi_geo::{Cell, CellSize};

use super::outlines::{build_blob, make_zone};
use super::{
    BLOCK_SIZE_M, DISTRICTS, Lot, MUNICIPALITY, RECTANGLE_PLAN, STREET_WIDTH_M, Town, amenities,
    hazards, to_degrees_ring, write_file,
};
use crate::ksj::{self, build_zip_archive, build_zone_shapefile};
use crate::landuse::LandCover;
use crate::noise::noise;
use crate::pack::File;
use crate::reinfolib::{self, Sale};
use crate::{borings, cadastre, cells, estat, terrain};

/// The distance from the station that the 250 m cells cover, in metres.
const CELL_LAYER_RADIUS_M: f64 = 5000.0;
/// The distance from the station that the cells of the earthquake layer cover, in metres.
const EARTHQUAKE_RADIUS_M: f64 = 3000.0;
/// One building in this many is the site of a land price.
const BUILDINGS_PER_PRICE_SITE: usize = 60;
/// One building in this many is the site of a boring.
const BUILDINGS_PER_BORING: usize = 400;

/// Returns a price in thousands of yen for a square metre. It is about `peak` at the station, and decays
/// exponentially over `decay_distance_m`.
fn compute_price_level([east, north]: [f64; 2], peak: f64, decay_distance_m: f64) -> u32 {
    (peak * (-east.hypot(north) / decay_distance_m).exp()) as u32 + 15
}

/// Returns the distance from the river with up to 300 m of noise, so it can be negative.
fn compute_river_distance([east, north]: [f64; 2]) -> f64 {
    (east - terrain::get_river_easting(north)).abs()
        + 300.0 * noise(11, east / 900.0, north / 900.0)
}

impl Town {
    /// Writes a file for each layer but the land use and those of [`Self::write_restricted_layers`].
    pub fn write_layers(&self, directory: &Path) -> Result<Vec<PathBuf>> {
        let border = to_degrees_ring(&build_blob([0.0; 2], 3.0 * self.terrain.radius));
        let others = [
            ksj::build_boundaries(2024, &[(MUNICIPALITY, border)])?,
            self.build_land_prices()?,
            self.build_zoning()?,
            self.build_sales(),
            build_parcels()?,
            hazards::build_large_fills()?,
            hazards::build_flood_history(),
        ];
        let files = hazards::build_hazards()?
            .into_iter()
            .chain(others)
            .chain(self.build_cell_layers()?)
            .chain(amenities::build_sites()?)
            .chain(self.build_borings());
        files.map(|file| write_file(directory, file)).collect()
    }

    /// Writes a file for each layer that `ingest` holds until its terms are accepted.
    pub fn write_restricted_layers(&self, directory: &Path) -> Result<Vec<PathBuf>> {
        let files = self
            .build_earthquake_files()?
            .into_iter()
            .chain([hazards::build_disaster_zones()?])
            .chain(amenities::build_school_districts()?);
        files.map(|file| write_file(directory, file)).collect()
    }

    fn build_land_prices(&self) -> Result<File> {
        let sites = self
            .buildings
            .iter()
            .step_by(BUILDINGS_PER_PRICE_SITE)
            .filter_map(|building| building.footprint.first());
        let sites = sites.map(|&position| {
            (
                MUNICIPALITY,
                position,
                1000 * compute_price_level(terrain::to_metres(position), 1500.0, 250.0),
            )
        });
        ksj::build_land_prices(2024, &sites.collect::<Vec<_>>())
    }

    /// Returns the use zones, the fire prevention zones and the area division. Each census area is one
    /// zone, whose use depends on its distance from the station. One without a use restricts urbanization.
    fn build_zoning(&self) -> Result<File> {
        let mut use_zones = Vec::new();
        let mut fire_zones = Vec::new();
        let mut divisions = Vec::new();
        for area in &self.areas {
            let outline: Vec<_> = area.boundary.iter().copied().map(terrain::to_metres).collect();
            let [east, north] = [0, 1].map(|axis| {
                outline.iter().map(|vertex| vertex[axis]).sum::<f64>() / outline.len() as f64
            });
            let mut add_division =
                |name| divisions.push(make_zone(&outline, &[MUNICIPALITY, name]));
            let [code, name, coverage_ratio, floor_area_ratio] = match east.hypot(north) {
                ..330.0 => ["10", "商業地域", "80", "600"],
                ..560.0 => ["9", "近隣商業地域", "80", "300"],
                _ if east > 700.0 => ["11", "準工業地域", "60", "200"],
                ..950.0 => ["5", "第一種住居地域", "60", "200"],
                ..1400.0 => ["1", "第一種低層住居専用地域", "50", "100"],
                _ => {
                    add_division("市街化調整区域");
                    continue;
                }
            };
            add_division("市街化区域");
            use_zones.push(make_zone(
                &outline,
                &[MUNICIPALITY, code, name, coverage_ratio, floor_area_ratio],
            ));
            fire_zones.extend((coverage_ratio == "80").then(|| {
                make_zone(
                    &outline,
                    &[MUNICIPALITY, if code == "10" { "防火地域" } else { "準防火地域" }],
                )
            }));
        }
        let members = [
            build_zone_shapefile(
                &format!("{MUNICIPALITY}_youto"),
                "Citycode YoutoCode YoutoName BCR FAR",
                use_zones,
            ),
            build_zone_shapefile(&format!("{MUNICIPALITY}_bouka"), "Citycode AreaType", fire_zones),
            build_zone_shapefile(
                &format!("{MUNICIPALITY}_senbiki"),
                "Citycode AreaType",
                divisions,
            ),
        ];
        build_zip_archive("A55-24_11000_SHP", members)
    }

    fn build_sales(&self) -> File {
        let mut random = Rng::with_seed(self.terrain.seed);
        let mut sales = Vec::new();
        for quarter in (2020..2025).flat_map(|year| (1..=4).map(move |quarter| (year, quarter))) {
            for (district, index) in DISTRICTS.iter().zip(0..) {
                // The districts form a 3 × 3 grid around the station.
                let center = [index % 3 - 1, index / 3 - 1]
                    .map(|grid_offset: i32| f64::from(grid_offset) * self.terrain.radius);
                let yen_per_m2 = 1000 * u64::from(compute_price_level(center, 600.0, 900.0));
                sales.extend((0..4).map(|_| {
                    Sale::random(MUNICIPALITY, district, quarter, yen_per_m2, &mut random)
                }));
            }
        }
        ("Synthetic Prefecture_20201_20244.csv".into(), reinfolib::build_sales_csv(&sales))
    }

    /// Returns each 250 m cell within `radius_m` east, west, north and south of the station, with its center.
    fn list_cells(&self, radius_m: f64) -> impl Iterator<Item = (Cell, [f64; 2])> {
        let mesh = self.mesh;
        let [south_west, north_east] =
            [-radius_m, radius_m].map(|distance| terrain::get_cell_at(mesh, [distance; 2]));
        let to_250m_index = |index_100m: u16| index_100m * 2 / 5;
        let columns = to_250m_index(south_west.column)..to_250m_index(north_east.column);
        (to_250m_index(south_west.row)..to_250m_index(north_east.row))
            .flat_map(move |row| columns.clone().map(move |column| Cell { mesh, column, row }))
            .map(|cell| {
                (cell, terrain::to_metres(cell.position(CellSize::QuarterKilometre, 0.5, 0.5)))
            })
    }

    /// Returns the population, its projection and the liquefaction.
    fn build_cell_layers(&self) -> Result<[File; 3]> {
        let size = CellSize::QuarterKilometre;
        let mut populations = Vec::new();
        let mut projections = Vec::new();
        let mut liquefaction_levels = Vec::new();
        for (cell, center @ [east, north]) in self.list_cells(CELL_LAYER_RADIUS_M) {
            if self.terrain.get_cover(center, 2021) == LandCover::Buildings {
                // Population decays with distance from the station, as prices do, and so does its growth.
                let population = compute_price_level(center, 2000.0, 700.0) - 12;
                let growth = 0.5 + 0.7 * (-east.hypot(north) / 1000.0).exp();
                populations.push((cell.code(size), population));
                projections.push((cell, population.into(), growth * f64::from(population)));
            }
            let level = 1.0 + compute_river_distance(center) / 550.0;
            liquefaction_levels.push((cell, level.clamp(1.0, 5.0) as u8));
        }
        Ok([
            estat::build_census_table(&format!("tblT001142Q{}", self.mesh), &populations)?,
            cells::build_population_projection(MUNICIPALITY, size, &projections)?,
            (
                "XKT025_synthetic.geojson".into(),
                reinfolib::build_liquefaction_response(&liquefaction_levels).into_bytes(),
            ),
        ])
    }

    /// Returns the seismic hazard map and the surface ground. Both are worst on the river's soft ground.
    fn build_earthquake_files(&self) -> Result<[File; 2]> {
        let (probabilities, grounds): (Vec<_>, Vec<_>) = self
            .list_cells(EARTHQUAKE_RADIUS_M)
            .map(|(cell, center)| {
                let softness = (-compute_river_distance(center).max(0.0) / 1200.0).exp();
                // The landform is a back marsh (13) or a loam terrace (9).
                let landform = if softness > 0.5 { 13 } else { 9 };
                ((cell, 0.02 + 0.7 * softness), (cell, landform, 450.0 - 300.0 * softness))
            })
            .unzip();
        Ok([cells::build_hazard_map(2024, &probabilities)?, cells::build_surface_ground(&grounds)?])
    }

    fn build_borings(&self) -> impl Iterator<Item = File> {
        let sites = self
            .buildings
            .iter()
            .step_by(BUILDINGS_PER_BORING)
            .filter_map(|building| building.footprint.first());
        sites.zip(1..).map(|(&position, number)| {
            (
                format!("BED{number:04}.XML"),
                borings::build_log(&format!("No.{number}"), position, 6 + number * 7 % 45),
            )
        })
    }
}

/// Returns a cadastral package with twelve parcels for each block near the station.
fn build_parcels() -> Result<File> {
    // A block has two rows of six parcels.
    let size = [(BLOCK_SIZE_M[0] - STREET_WIDTH_M) / 6.0, (BLOCK_SIZE_M[1] - STREET_WIDTH_M) / 2.0];
    let mut parcels = Vec::new();
    for ((column, row), block) in
        (-6..6).flat_map(|row| (-4..4).map(move |column| (column, row))).zip(1..)
    {
        parcels.extend((0..12).map(|lot| {
            let origin = [(0, column, lot % 6), (1, row, lot / 6)].map(|(axis, block, step)| {
                f64::from(block) * BLOCK_SIZE_M[axis]
                    + STREET_WIDTH_M / 2.0
                    + f64::from(step) * size[axis]
            });
            (
                format!("{block}-{}", lot + 1),
                to_degrees_ring(&Lot { origin, size }.outline(RECTANGLE_PLAN)),
            )
        }));
    }
    cadastre::build_package(
        MUNICIPALITY,
        2024,
        vec![cadastre::build_sheet(MUNICIPALITY, cadastre::PUBLIC, &parcels)?],
    )
}
