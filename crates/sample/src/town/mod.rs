//! Generates a fictional town: curved streets of varied houses around a station and a few towers. It is
//! written as a PLATEAU (3D city model) dataset and as an OpenStreetMap extract, which do not always agree.

mod amenities;
mod enrichment;
mod hazards;
mod layers;
mod outlines;

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fastrand::Rng;
use rayon::prelude::*;
use tochi_geo::{CellSize, FirstMesh, MeshCode, Point, Shape};

use crate::citygml::{self, Attributes, Building};
use crate::estat::{self, Area};
use crate::landuse::{self, LandCover};
use crate::osm::{self, Way};
use crate::terrain::{self, Terrain};
use crate::{Ring, abr, pack};

/// No municipality has this code.
const MUNICIPALITY: &str = "11999";
const CITY: &str = "架空市";
/// The names of the districts, which form a 3 × 3 grid, in rows from the south-west.
const DISTRICTS: [&str; 9] =
    ["南田", "若葉", "川原", "西ヶ丘", "本町", "水際", "桜台", "北町", "東新田"];

/// Width and depth of a block with its streets, in metres.
const BLOCK_SIZE_M: [f64; 2] = [96.0, 44.0];
/// The width of a street, in metres.
const STREET_WIDTH_M: f64 = 7.0;

/// PLATEAU's codes for the use of a building.
mod use_code {
    pub const OFFICE: u16 = 401;
    pub const SHOP: u16 = 402;
    pub const HOTEL: u16 = 403;
    pub const COMMERCIAL_COMPLEX: u16 = 404;
    pub const HOUSE: u16 = 411;
    pub const APARTMENTS: u16 = 412;
    pub const HOUSE_WITH_SHOP: u16 = 413;
    pub const APARTMENTS_WITH_SHOP: u16 = 414;
    pub const GOVERNMENT: u16 = 421;
    pub const EDUCATION_OR_WELFARE: u16 = 422;
    pub const FACTORY: u16 = 441;
}

/// PLATEAU's codes for the structure of a building.
mod structure_code {
    pub const WOOD: u16 = 601;
    pub const STEEL_REINFORCED_CONCRETE: u16 = 602;
    pub const REINFORCED_CONCRETE: u16 = 603;
}

/// For each landmark: its block column and row, name, English name, use code and floor count.
const LANDMARKS: [(i32, i32, &str, &str, u16, u16); 7] = [
    (0, 2, "架空タワー", "Kaku Tower", use_code::COMMERCIAL_COMPLEX, 38),
    (-2, 4, "見本レジデンス", "Mihon Residence", use_code::APARTMENTS, 29),
    (1, -4, "ホテル蜃気楼", "Hotel Shinkiro", use_code::HOTEL, 22),
    (-2, -3, "空想センタービル", "Kuso Center Building", use_code::OFFICE, 17),
    (-4, 6, "架空市役所", "Kaku City Hall", use_code::GOVERNMENT, 7),
    (-6, -9, "架空市立第一小学校", "Kaku First Primary School", use_code::EDUCATION_OR_WELFARE, 3),
    (2, 12, "架空総合病院", "Kaku General Hospital", use_code::EDUCATION_OR_WELFARE, 9),
];

/// Outlines in a unit square: a box, an L, a box with a porch, a U, and a tower's cut corners.
pub(crate) const FLOOR_PLANS: [&[[f64; 2]]; 5] = [
    &[[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]],
    &[[0.0, 0.0], [0.55, 0.0], [0.55, 0.35], [1.0, 0.35], [1.0, 1.0], [0.0, 1.0]],
    &[
        [0.0, 0.2],
        [0.3, 0.2],
        [0.3, 0.0],
        [0.7, 0.0],
        [0.7, 0.2],
        [1.0, 0.2],
        [1.0, 1.0],
        [0.0, 1.0],
    ],
    &[
        [0.0, 0.0],
        [0.25, 0.0],
        [0.25, 0.5],
        [0.75, 0.5],
        [0.75, 0.0],
        [1.0, 0.0],
        [1.0, 1.0],
        [0.0, 1.0],
    ],
    &[
        [0.15, 0.0],
        [0.85, 0.0],
        [1.0, 0.15],
        [1.0, 0.85],
        [0.85, 1.0],
        [0.15, 1.0],
        [0.0, 0.85],
        [0.0, 0.15],
    ],
];
const RECTANGLE_PLAN: &[[f64; 2]] = FLOOR_PLANS[0];
const U_SHAPED_PLAN: &[[f64; 2]] = FLOOR_PLANS[3];
const TOWER_PLAN: &[[f64; 2]] = FLOOR_PLANS[4];

/// A generated town, with its buildings as each source describes them.
pub struct Town {
    /// The buildings of the PLATEAU dataset.
    pub buildings: Vec<Building>,
    /// The buildings of the OpenStreetMap extract.
    pub ways: Vec<Way>,
    /// The census small areas, one for each chōme (a numbered part of a district).
    pub areas: Vec<Area>,
    terrain: Terrain,
    mesh: FirstMesh,
    random: Rng,
}

/// A rectangle on the straight street grid, in metres.
#[derive(Clone, Copy)]
struct Lot {
    /// The south-west corner.
    origin: [f64; 2],
    /// The width and the depth.
    size: [f64; 2],
}

impl Lot {
    /// Scales the unit-square `plan` to the lot, and maps it to the curved street grid.
    fn outline(self, plan: &[[f64; 2]]) -> Vec<[f64; 2]> {
        let Self { origin: [u, v], size: [width, depth] } = self;
        plan.iter()
            .map(|[along_width, along_depth]| {
                bend_grid([u + along_width * width, v + along_depth * depth])
            })
            .collect()
    }
}

/// Maps a position on the straight street grid to the curved one, in metres.
fn bend_grid([u, v]: [f64; 2]) -> [f64; 2] {
    [u + 55.0 * (v / 330.0).sin(), v + 0.16 * v.clamp(-400.0, 400.0) * (u / 420.0).sin()]
}

fn to_degrees_ring(outline: &[[f64; 2]]) -> Ring {
    outline.iter().copied().map(terrain::to_degrees).collect()
}

/// Returns the polygon of `ring`, or `None` if it is degenerate.
fn to_shape(ring: &Ring) -> Option<Shape> {
    let points = ring.iter().filter_map(|&[lon, lat]| Point::from_degrees(lon, lat));
    Shape::from_rings(vec![points.collect()])
}

impl Town {
    /// Generates a town. A `radius` of 1,000 m gives about 6,000 buildings, and 15,000 m is the limit.
    pub fn new(seed: u64, radius: f64) -> Result<Self> {
        let terrain = Terrain { seed, radius };
        let mesh = "5339".parse()?;
        let random = Rng::with_seed(seed);
        let mut town = Self {
            buildings: Vec::new(),
            ways: Vec::new(),
            areas: Vec::new(),
            terrain,
            mesh,
            random,
        };
        // The number of blocks on each side of the station.
        let [columns, rows] = BLOCK_SIZE_M.map(|side| (1.3 * radius / side) as i32);
        for (column, row) in
            (-rows..rows).flat_map(|row| (-columns..columns).map(move |column| (column, row)))
        {
            town.build_block(column, row);
        }
        town.draw_areas(columns, rows);
        Ok(town)
    }

    /// Moves the town `metres` east and north, and makes it the municipality `119{number}`. Towns with
    /// different numbers share no building ID or way ID.
    pub fn into_ward(mut self, number: u8, metres: [f64; 2]) -> Self {
        let [west, south] = terrain::to_degrees([0.0; 2]);
        let [east, north] = terrain::to_degrees(metres);
        let shift = |ring: &mut Ring| {
            for [lon, lat] in ring {
                (*lon, *lat) = (*lon + east - west, *lat + north - south);
            }
        };
        let code = format!("119{number:02}");
        for building in &mut self.buildings {
            building.id = building.id.replacen(MUNICIPALITY, &code, 1);
            shift(&mut building.footprint);
        }
        for way in &mut self.ways {
            way.id += i64::from(number) * 100_000_000;
            shift(&mut way.outline);
        }
        for area in &mut self.areas {
            area.code = area.code.replacen(MUNICIPALITY, &code, 1);
            area.city = format!("第{number}{CITY}");
            shift(&mut area.boundary);
        }
        self
    }

    /// Writes every file of the demo.
    pub fn write_demo(directory: &Path) -> Result<Vec<PathBuf>> {
        let town = Self::new(3, 1100.0)?;
        let years = [1976, 1997, 2021].into_par_iter();
        let (registry, land_use) = rayon::join(
            || town.write_registry_files(directory),
            || years.map(|year| town.write_land_use(directory, year)).collect::<Result<Vec<_>>>(),
        );
        Ok([
            registry?,
            town.write_addresses(directory)?,
            town.write_enrichment_files(directory)?,
            land_use?,
            town.write_layers(directory)?,
            town.write_restricted_layers(directory)?,
        ]
        .concat())
    }

    /// Fills one block with a landmark, or with two rows of buildings.
    fn build_block(&mut self, column: i32, row: i32) {
        // Every `avenue_interval`th street is an avenue of double width.
        let get_street_width = |number: i32, avenue_interval: i32| {
            if number % avenue_interval == 0 { 2.0 * STREET_WIDTH_M } else { STREET_WIDTH_M }
        };
        let west_street = get_street_width(column, 4);
        let south_street = get_street_width(row, 7);
        let (u, v) = (
            f64::from(column) * BLOCK_SIZE_M[0] + west_street,
            f64::from(row) * BLOCK_SIZE_M[1] + south_street,
        );
        let (width, depth) = (BLOCK_SIZE_M[0] - west_street, BLOCK_SIZE_M[1] - south_street);
        if let Some(&(.., name, english, usage, floors)) =
            LANDMARKS.iter().find(|landmark| (landmark.0, landmark.1) == (column, row))
        {
            let (length, plan) =
                if floors > 10 { (depth * 1.1, TOWER_PLAN) } else { (width * 0.9, U_SHAPED_PLAN) };
            return self.add_building(
                Lot { origin: [u + (width - length) / 2.0, v], size: [length, depth] },
                plan,
                usage,
                floors,
                Some((name, english)),
            );
        }

        let is_central = u.hypot(v * 1.4) < 260.0 + 120.0 * self.random.f64();
        // Side 0 faces the southern street, and side 1 the northern one.
        for side in [0.0, 1.0] {
            let mut east_offset = 0.0;
            while east_offset < width - 10.0 {
                let (usage, floors, frontage) = self.pick_kind(is_central);
                let frontage = frontage.min(width - east_offset);
                let built_depth =
                    depth / 2.0 * if floors > 2 { 0.9 } else { 0.55 + 0.3 * self.random.f64() };
                let lot = Lot {
                    origin: [u + east_offset, v + side * (depth - built_depth)],
                    size: [frontage - 1.5 - 2.0 * self.random.f64(), built_depth],
                };
                east_offset += frontage;
                let vertices = lot.outline(RECTANGLE_PLAN);
                let is_built_up = vertices.iter().all(|&vertex| {
                    self.terrain.get_cell_cover(self.mesh, vertex) == LandCover::Buildings
                });
                // Leave 6% of the lots vacant.
                if is_built_up && self.random.f64() > 0.06 {
                    let plan = FLOOR_PLANS[if floors > 2 { 0 } else { self.random.usize(0..3) }];
                    self.add_building(lot, plan, usage, floors, None);
                }
            }
        }
    }

    /// Picks a building's use code, floor count and frontage.
    fn pick_kind(&mut self, is_central: bool) -> (u16, u16, f64) {
        let random = &mut self.random;
        match (is_central, random.u8(0..100)) {
            (true, 0..35) => (use_code::OFFICE, random.u16(4..11), 18.0 + 12.0 * random.f64()),
            (true, 35..65) => (use_code::SHOP, random.u16(2..5), 13.0 + 12.0 * random.f64()),
            (true, _) => {
                (use_code::APARTMENTS_WITH_SHOP, random.u16(4..13), 18.0 + 10.0 * random.f64())
            }
            (false, 0..5) => (use_code::APARTMENTS, random.u16(3..6), 22.0 + 12.0 * random.f64()),
            (false, 5..10) => (use_code::HOUSE_WITH_SHOP, 2, 12.0 + 4.0 * random.f64()),
            (false, 10..12) => (use_code::FACTORY, 1, 20.0 + 10.0 * random.f64()),
            (false, _) => (
                use_code::HOUSE,
                if random.u8(0..5) == 0 { 1 } else { 2 },
                10.5 + 5.0 * random.f64(),
            ),
        }
    }

    /// Adds a PLATEAU building on `lot`, and for some buildings an OpenStreetMap way. `names` is the
    /// Japanese and the English name of a landmark.
    fn add_building(
        &mut self,
        lot: Lot,
        plan: &[[f64; 2]],
        usage: u16,
        floors: u16,
        names: Option<(&str, &str)>,
    ) {
        let outline = lot.outline(plan);
        let [width, depth] = lot.size;
        let random = &mut self.random;
        let height_m = ((f64::from(floors) * 3.2 + 0.5 + 1.5 * random.f64()) * 10.0).round() / 10.0;
        let is_surveyed = names.is_some() || random.f64() < 0.85;
        let number = self.buildings.len() as i64 + 1;
        let flood_depth_m = hazards::compute_flood_depth_m(outline[0]);
        self.buildings.push(Building {
            id: format!("{MUNICIPALITY}-bldg-{number}"),
            footprint: to_degrees_ring(&outline),
            name: names.map(|(name, _)| name.to_owned()),
            usage: is_surveyed.then_some(usage),
            structure: is_surveyed.then_some(match floors {
                15.. => structure_code::STEEL_REINFORCED_CONCRETE,
                3..15 => structure_code::REINFORCED_CONCRETE,
                _ => structure_code::WOOD,
            }),
            height_m: Some(height_m),
            floors: is_surveyed.then_some(floors),
            built: is_surveyed.then(|| random.u16(if floors > 10 { 1995 } else { 1962 }..2021)),
            floor_area_m2: (floors > 2).then(|| (width * depth * 0.85 * f64::from(floors)).round()),
            attributes: Attributes::generate(number as u32, flood_depth_m, None),
        });
        let mapped_probability = if floors > 2 { 0.6 } else { 0.12 };
        if names.is_none() && random.f64() > mapped_probability {
            return;
        }

        // Ways are traced from aerial photos: slightly offset, and sometimes two houses as one.
        let mut tags = vec![(
            "building",
            if usage == use_code::APARTMENTS { "apartments" } else { "yes" }.to_owned(),
        )];
        let traced = match names {
            Some((name, english)) => {
                tags.extend([("name", name.to_owned()), ("name:en", english.to_owned())]);
                tags.push(("height", (height_m * 1.15).round().to_string()));
                outline
            }
            None if random.u8(0..12) == 0 => {
                Lot { size: [width * 2.3, depth], ..lot }.outline(RECTANGLE_PLAN)
            }
            None => lot.outline(RECTANGLE_PLAN),
        };
        if floors > 2 {
            tags.push(("building:levels", (floors + u16::from(random.u8(0..4) == 0)).to_string()));
        }
        let (north, east) = (random.f64() * TAU).sin_cos();
        let shifted: Vec<_> =
            traced.iter().map(|[x, y]| [x + 0.8 * east, y + 0.8 * north]).collect();
        self.ways.push(Way { id: number, outline: to_degrees_ring(&shifted), tags });
    }

    /// Divides the town into nine districts, and each into chōme of 4 by 10 blocks. The town extends
    /// `columns` and `rows` blocks to each side of the station.
    fn draw_areas(&mut self, columns: i32, rows: i32) {
        let mut chome_counts = [0; DISTRICTS.len()];
        for (column, row) in (-rows..rows)
            .step_by(10)
            .flat_map(|row| (-columns..columns).step_by(4).map(move |column| (column, row)))
        {
            let get_third = |index: i32, half_count: i32| {
                ((index + half_count) * 3 / (2 * half_count)).min(2) as usize
            };
            let district = get_third(row + 5, rows) * 3 + get_third(column + 2, columns);
            let count = &mut chome_counts[district];
            *count += 1;
            // The unit square, with ten vertices on each side so that it can follow the curved streets.
            let steps = || (0..10).map(|step| f64::from(step) / 10.0);
            let sides = steps().map(|t| [t, 0.0]).chain(steps().map(|t| [1.0, t]));
            let border: Vec<_> =
                sides.clone().chain(sides.map(|[a, b]| [1.0 - a, 1.0 - b])).collect();
            let lot = Lot {
                origin: [f64::from(column) * BLOCK_SIZE_M[0], f64::from(row) * BLOCK_SIZE_M[1]],
                size: [4.0 * BLOCK_SIZE_M[0], 10.0 * BLOCK_SIZE_M[1]],
            };
            self.areas.push(Area {
                code: format!("{MUNICIPALITY}{:06}", (district + 1) * 10_000 + *count),
                city: CITY.to_owned(),
                name: format!("{}{count}丁目", DISTRICTS[district]),
                boundary: to_degrees_ring(&lot.outline(&border)),
            });
        }
    }

    /// Writes the PLATEAU dataset, the OpenStreetMap extract and the census small areas, in that order.
    pub fn write_registry_files(&self, directory: &Path) -> Result<Vec<PathBuf>> {
        let area_file_stem = format!("r2ka{MUNICIPALITY}");
        let files = [
            (
                format!("{MUNICIPALITY}_synthetic-shi_city_2023_citygml_1_op.zip"),
                citygml::build_dataset(&self.buildings)?,
            ),
            ("synthetic.osm.pbf".to_owned(), osm::encode_pbf(&self.ways)?),
            (
                format!("synthetic_{area_file_stem}.zip"),
                pack::build_zip(estat::build_shapefile(&area_file_stem, &self.areas)?)?,
            ),
        ];
        files.into_iter().map(|file| write_file(directory, file)).collect()
    }

    /// Returns the census small areas as towns of the Address Base Registry, with a house number for most
    /// buildings. Each town comes with the building index of each of its houses.
    pub fn list_addresses(&self) -> Vec<(abr::Town, Vec<usize>)> {
        let mut by_mesh = BTreeMap::<_, Vec<_>>::new();
        for (index, centroid) in
            self.buildings.iter().enumerate().filter_map(|(index, building)| {
                Some((index, to_shape(&building.footprint)?.centroid()))
            })
        {
            by_mesh.entry(MeshCode::containing(centroid)).or_default().push((index, centroid));
        }
        let build_town = |(area, id): (&Area, u32)| {
            let boundary = to_shape(&area.boundary)?;
            let to_degrees = |point: Point| [point.lon(), point.lat()];
            let (oaza, chome) = area
                .name
                .split_at_checked(area.name.find(|first: char| first.is_ascii_digit())?)?;
            let candidates = MeshCode::iter_intersecting(boundary.bounds())
                .filter_map(|mesh| by_mesh.get(&mesh))
                .flatten();
            let mut inside: Vec<_> =
                candidates.filter(|&&(_, centroid)| boundary.contains(centroid)).collect();
            inside.sort_unstable();
            // Each block has 13 buildings, of which the last has no house number.
            let numbered = inside.into_iter().zip(0..).filter(|(_, serial)| serial % 13 < 12);
            let (houses, buildings) = numbered
                .map(|(&(index, centroid), serial)| {
                    (([serial / 13 + 1, serial % 13 + 1], to_degrees(centroid)), index)
                })
                .unzip();
            let city = ["", CITY, ""].map(Into::into);
            let parts = [oaza, chome, ""].map(Into::into);
            Some((
                abr::Town {
                    code: MUNICIPALITY.into(),
                    city,
                    id,
                    parts,
                    point: Some(to_degrees(boundary.centroid())),
                    houses,
                    ..abr::Town::default()
                },
                buildings,
            ))
        };
        self.areas.iter().zip(1..).filter_map(build_town).collect()
    }

    /// Writes the tables of the Address Base Registry.
    pub fn write_addresses(&self, directory: &Path) -> Result<Vec<PathBuf>> {
        let towns: Vec<_> = self.list_addresses().into_iter().map(|(town, _)| town).collect();
        abr::build_tables(&towns).into_iter().map(|file| write_file(directory, file)).collect()
    }

    /// Writes the land use of `year` within 10 km of the station.
    pub fn write_land_use(&self, directory: &Path, year: u16) -> Result<PathBuf> {
        let [south_west, north_east] =
            [-10_000.0, 10_000.0].map(|distance| terrain::get_cell_at(self.mesh, [distance; 2]));
        let cells = landuse::list_cells(
            self.mesh,
            south_west.column..north_east.column,
            south_west.row..north_east.row,
        )
        .into_iter()
        .map(|cell| {
            let center =
                landuse::get_datum(year).to_jgd(cell.position(CellSize::HundredMetres, 0.5, 0.5));
            (cell, self.terrain.get_cover(terrain::to_metres(center), year).code(year))
        });
        write_file(
            directory,
            landuse::build_zip_archive(year, self.mesh, &cells.collect::<Vec<_>>())?,
        )
    }
}

fn write_file(directory: &Path, (name, bytes): pack::File) -> Result<PathBuf> {
    let path = directory.join(name);
    std::fs::write(&path, bytes)?;
    Ok(path)
}
