//! Tiles generated grids, and checks the archive with independent PMTiles and MVT readers.
#![cfg(test)]

mod read;

use std::collections::{BTreeMap, BTreeSet};

use std::ops::RangeInclusive;

use geo::{Area, BooleanOps, Contains, MultiPolygon, Rect, Validation};
use tochi_geo::{Cell, CellSize, Datum};
use tochi_tiles::archive::ArchiveDescription;
use tochi_tiles::features::AttributeFilter;
use tochi_tiles::grid::{Category, Grid, GridTileOptions, Raster};
use tochi_tiles::{MAX_TILE_BYTES, Tile};

use self::read::TestArchive;

/// Returns a grid whose cells are drawn at random from `classes`, so every kind of corner contact occurs.
fn make_random_grid(
    size: CellSize,
    datum: Datum,
    meshes: &[&str],
    classes: RangeInclusive<u8>,
) -> Grid {
    let mut random = fastrand::Rng::with_seed(7);
    let mut raster = || Raster {
        size,
        cells: (0..size.cells_per_side().pow(2)).map(|_| random.u8(classes.clone())).collect(),
    };
    let rasters: BTreeMap<_, _> =
        meshes.iter().map(|mesh| (mesh.parse().unwrap(), raster())).collect();
    let categories = (1..=*classes.end())
        .map(|n| Category { code: n.to_string(), class: format!("class {}", n / 2) });
    Grid { size, datum, categories: categories.collect(), rasters }
}

struct Feature {
    shape: MultiPolygon,
    code: String,
    mesh: Option<String>,
}

fn build_archive(grid: &Grid, zooms: RangeInclusive<u8>, is_per_cell: bool) -> TestArchive {
    let options = GridTileOptions {
        layer: "test".into(),
        attributes: AttributeFilter::default(),
        zooms,
        is_per_cell,
    };
    TestArchive::write_with(|file| {
        grid.write_archive(&options, &ArchiveDescription::default(), None, file, &|_, _| ())
            .unwrap()
    })
}

impl TestArchive {
    fn read_polygons(&self, tile: Tile) -> Vec<Feature> {
        let shape = |read::Feature { geometry, mut texts, .. }| Feature {
            shape: geometry.try_into().unwrap(),
            code: texts.remove("code").unwrap(),
            mesh: texts.remove("mesh"),
        };
        self.read_features(tile).into_iter().map(shape).collect()
    }
}

/// Projects a longitude and latitude to fractions of the side of `tile`.
fn to_tile_fraction(tile: Tile, [lon, lat]: [f64; 2]) -> geo::Point {
    let scale = f64::from(1u32 << tile.z);
    let y = 0.5
        - (std::f64::consts::FRAC_PI_4 + lat.to_radians() / 2.0).tan().ln() / std::f64::consts::TAU;
    geo::Point::new(
        (lon + 180.0) / 360.0 * scale - f64::from(tile.x),
        y * scale - f64::from(tile.y),
    )
}

/// Asserts the class at the center of every `step`th cell that lies in `tile`.
fn assert_cell_codes(grid: &Grid, archive: &TestArchive, tile: Tile, step: usize) {
    let features = archive.read_polygons(tile);
    let mut checked = 0;
    for (&mesh, raster) in &grid.rasters {
        for (index, &value) in raster.cells.iter().enumerate().step_by(step) {
            let center =
                grid.datum.to_jgd(raster.cell_at(mesh, index).position(grid.size, 0.5, 0.5));
            if Tile::containing(tile.z, center) == tile {
                let found = features
                    .iter()
                    .filter(|feature| feature.shape.contains(&to_tile_fraction(tile, center)));
                let expected = (value != 0).then(|| value.to_string());
                assert_eq!(
                    found.map(|feature| feature.code.clone()).collect::<Vec<_>>(),
                    Vec::from_iter(expected),
                    "{tile}"
                );
                checked += 1;
            }
        }
    }
    assert!(checked > 20, "only {checked} cells fall in {tile}");
}

#[test]
fn random_cells_with_gaps_become_valid_polygons_that_cover_every_cell() {
    for classes in [0..=1, 0..=3, 1..=2] {
        let grid =
            make_random_grid(CellSize::Kilometre, Datum::Jgd, &["5339", "5340", "5439"], classes);
        let archive = build_archive(&grid, 10..=10, false);
        for position in [[140.0, 36.0], [139.5, 35.6], [139.01, 35.4]] {
            let tile = Tile::containing(10, position);
            assert!(
                archive.read_polygons(tile).iter().all(|feature| feature.shape.is_valid()),
                "{tile}"
            );
            assert_cell_codes(&grid, &archive, tile, 1);
        }
    }
}

#[test]
fn touching_cells_leave_no_hole_or_overlap_at_any_zoom_or_between_meshes() {
    // The meshes meet in the sea between Ishigaki and Tarama, where the Tokyo datum's shift bends.
    for datum in [Datum::Jgd, Datum::Tokyo] {
        let grid =
            make_random_grid(CellSize::Kilometre, datum, &["3624", "3625", "3724", "3725"], 1..=2);
        let archive = build_archive(&grid, 2..=12, false);
        let inland = [[124.1, 24.1], [125.9, 25.2]];
        for (z, position) in (2..=12).flat_map(|z| [(z, [125.0, 24.667]), (z, [124.4, 24.6])]) {
            let tile = Tile::containing(z, position);
            let [a, b] = inland.map(|corner| to_tile_fraction(tile, corner));
            let covered = Rect::new(a, b)
                .to_polygon()
                .intersection(&Rect::new((0.0, 0.0), (1.0, 1.0)).to_polygon());
            let parts: Vec<_> = archive
                .read_polygons(tile)
                .iter()
                .map(|feature| feature.shape.intersection(&covered))
                .collect();
            for area in [
                parts.iter().map(Area::unsigned_area).sum(),
                geo::unary_union(&parts).unsigned_area(),
            ] {
                assert!((area / covered.unsigned_area() - 1.0).abs() < 1e-6, "{datum:?} {tile}");
            }
        }
    }
}

#[test]
fn tokyo_datum_cells_are_exact_from_zoom_10_even_where_the_shift_bends() {
    for (mesh, position) in
        [("5339", [139.5, 35.6]), ("3624", [124.3, 24.6]), ("3831", [131.25, 25.9])]
    {
        let grid = make_random_grid(CellSize::HundredMetres, Datum::Tokyo, &[mesh], 1..=3);
        for (z, step) in [(10, 397), (13, 7)] {
            assert_cell_codes(
                &grid,
                &build_archive(&grid, z..=z, false),
                Tile::containing(z, position),
                step,
            );
        }
    }
}

#[test]
fn even_pure_noise_keeps_tiles_under_the_limit() {
    // Tiles hold the most cells in the south, and the most corners where the lattice bends.
    let grid = make_random_grid(
        CellSize::HundredMetres,
        Datum::Tokyo,
        &["3623", "3624", "3724", "3723"],
        1..=15,
    );
    let largest = build_archive(&grid, 4..=10, false).summary.largest_tile_bytes;
    assert!(largest <= MAX_TILE_BYTES, "{largest}");
}

#[test]
fn with_cells_each_cell_is_one_feature_with_an_area_at_any_zoom() {
    let grid = make_random_grid(CellSize::Kilometre, Datum::Jgd, &["5339"], 0..=3);
    let (&mesh, raster) = grid.rasters.first_key_value().unwrap();
    let features = build_archive(&grid, 0..=0, true).read_polygons(Tile { z: 0, x: 0, y: 0 });
    let codes: BTreeSet<_> = features.iter().map(|feature| feature.mesh.clone().unwrap()).collect();
    assert_eq!(
        (features.len() as u64, codes.len()),
        (raster.count_cells_with_data(), features.len())
    );
    for feature in features {
        let cell = Cell::parse(feature.mesh.unwrap().as_bytes(), grid.size).unwrap();
        assert_eq!(
            (cell.mesh, feature.code),
            (mesh, raster.cells[raster.cell_index(cell)].to_string())
        );
        assert!(feature.shape.contains(&to_tile_fraction(
            Tile { z: 0, x: 0, y: 0 },
            cell.position(grid.size, 0.5, 0.5)
        )));
    }
}

#[test]
fn the_bytes_do_not_depend_on_the_number_of_threads() {
    let grid = make_random_grid(CellSize::Kilometre, Datum::Tokyo, &["5339", "5340"], 0..=5);
    let [single_threaded, multi_threaded] = [1, 5].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        std::fs::read(pool.install(|| build_archive(&grid, 4..=13, false)).file.path()).unwrap()
    });
    assert!(single_threaded == multi_threaded);
}

#[test]
fn repeated_tiles_are_stored_once() {
    let summary = build_archive(
        &make_random_grid(CellSize::HundredMetres, Datum::Jgd, &["5339"], 1..=1),
        14..=14,
        false,
    )
    .summary;
    assert!(summary.tiles > 1700 && summary.bytes < 20_000, "{summary:?}");
}
