//! Tiles generated features, and checks the archive with independent PMTiles and MVT readers.
#![cfg(test)]

mod read;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use fastrand::Rng;
use geo::{Area, BooleanOps, Euclidean, Geometry, Length, MultiPolygon, Rect, Validation};
use serde_json::{Value, json};
use tochi_formats::FileEntry;
use tochi_model::Diagnostics;
use tochi_tiles::Tile;
use tochi_tiles::archive::{Archive, ArchiveDescription};
use tochi_tiles::features::{AttributeFilter, FeatureTiler, TileLimits};

use self::read::TestArchive;

const UNLIMITED: TileLimits = TileLimits { tile_bytes: None, features: None };
/// A memory budget at which no test input spills to disk.
const AMPLE_MEMORY_BYTES: u64 = 1 << 30;

/// The reference tile. Test geometries are given in its units, and lie in or near it.
const REFERENCE_TILE: Tile = Tile { z: 10, x: 909, y: 403 };

/// Converts a position in the reference tile's units to longitude and latitude.
fn to_degrees([x, y]: [f64; 2]) -> [f64; 2] {
    let [x, y] =
        [f64::from(REFERENCE_TILE.x) + x / 4096.0, f64::from(REFERENCE_TILE.y) + y / 4096.0]
            .map(|tiles| tiles / 1024.0);
    [x * 360.0 - 180.0, (std::f64::consts::PI * (1.0 - 2.0 * y)).sinh().atan().to_degrees()]
}

fn make_polygon(rings: &[Vec<[f64; 2]>]) -> Value {
    let closed = |ring: &Vec<[f64; 2]>| {
        ring.iter().chain(&ring[..1]).copied().map(to_degrees).collect::<Vec<_>>()
    };
    json!({ "type": "Polygon", "coordinates": rings.iter().map(closed).collect::<Vec<_>>() })
}

fn make_square(x: f64, y: f64, side: f64) -> Vec<[f64; 2]> {
    vec![[x, y], [x + side, y], [x + side, y + side], [x, y + side]]
}

/// Tiles `geometries`. Each becomes a feature whose ID is its index, with a random text attribute.
fn build_archive(
    geometries: &[Value],
    zooms: RangeInclusive<u8>,
    limits: TileLimits,
    memory: u64,
) -> (TestArchive, Diagnostics) {
    let input = tempfile::Builder::new().suffix(".geojsonl").tempfile().unwrap();
    let line = |(id, geometry): (usize, &Value)| {
        format!(
            "{}\n",
            json!({ "type": "Feature", "id": id, "properties": { "code": Rng::with_seed(id as u64).u64(..).to_string() }, "geometry": geometry })
        )
    };
    std::fs::write(&input, geometries.iter().enumerate().map(line).collect::<String>()).unwrap();
    let (mut sources, _) = tochi_formats::open_feature_sources(
        vec![FileEntry::from_path(input.path()).unwrap()],
        &mut Diagnostics::default(),
    )
    .unwrap();
    sources[0].layer = "test".into();
    let tiler =
        FeatureTiler::read(&sources, &AttributeFilter::default(), memory, &|_, _| ()).unwrap();
    let archive = TestArchive::write_with(|file| {
        tiler
            .write_archive(zooms, limits, &ArchiveDescription::default(), None, file, &|_, _| ())
            .unwrap()
            .0
    });
    (archive, tiler.diagnostics)
}

/// Tiles `geometries` without tile limits.
fn build_unlimited(geometries: &[Value], zooms: RangeInclusive<u8>) -> TestArchive {
    build_archive(geometries, zooms, UNLIMITED, AMPLE_MEMORY_BYTES).0
}

impl TestArchive {
    fn list_tiles(&self, zoom: u8) -> Vec<Tile> {
        let entries = Archive::open(self.file.reopen().unwrap()).unwrap().read_entries().unwrap();
        let ids = entries
            .into_iter()
            .flat_map(|entry| entry.first_id..entry.first_id + u64::from(entry.count));
        ids.map(|id| Tile::from_id(id).unwrap()).filter(|tile| tile.z == zoom).collect()
    }

    /// Returns the sum of the polygons' areas at `zoom` and the area of their union, in the reference
    /// tile's units. Asserts that each polygon is valid.
    fn measure_areas(&self, zoom: u8) -> [f64; 2] {
        let tile = Rect::new((0.0, 0.0), (1.0, 1.0)).to_polygon();
        let scale = (4096.0 * 2f64.powi(10 - i32::from(zoom))).powi(2);
        self.list_tiles(zoom).into_iter().fold([0.0; 2], |[sum, union], tile_address| {
            let shapes = self
                .read_features(tile_address)
                .into_iter()
                .map(|feature| MultiPolygon::try_from(feature.geometry).unwrap());
            let parts: Vec<_> = shapes
                .inspect(|shape| assert!(shape.is_valid(), "{tile_address}: {shape:?}"))
                .map(|shape| shape.intersection(&tile))
                .collect();
            [
                sum + scale * parts.iter().map(Area::unsigned_area).sum::<f64>(),
                union + scale * geo::unary_union(&parts).unsigned_area(),
            ]
        })
    }

    fn list_ids(&self, zoom: u8) -> BTreeSet<u64> {
        self.list_tiles(zoom)
            .into_iter()
            .flat_map(|tile| self.read_features(tile))
            .map(|feature| feature.id.unwrap())
            .collect()
    }
}

/// Returns a star-shaped ring with random radii, which is always valid.
fn make_star(
    random: &mut Rng,
    [x, y]: [f64; 2],
    radii: std::ops::Range<f64>,
    vertex_count: u32,
) -> Vec<[f64; 2]> {
    let vertex = |vertex| {
        let (sin, cos) =
            (std::f64::consts::TAU * f64::from(vertex) / f64::from(vertex_count)).sin_cos();
        let radius = radii.start + (radii.end - radii.start) * random.f64();
        [x + radius * cos, y + radius * sin]
    };
    (0..vertex_count).map(vertex).collect()
}

#[test]
fn clipping_and_snapping_keep_jagged_polygons_valid_and_their_area_within_the_rounding() {
    let mut random = Rng::with_seed(1);
    for _ in 0..60 {
        // Around a corner where four tiles meet at every zoom.
        let radius = 3.0 + 900.0 * random.f64().powi(3);
        let vertex_count = random.u32(8..120);
        let center =
            [random.f64(), random.f64()].map(|fraction| 4096.0 + (fraction - 0.5) * radius);
        let rings = [
            make_star(&mut random, center, radius * 0.6..radius, vertex_count),
            make_star(&mut random, center, radius * 0.1..radius * 0.4, 9),
        ];
        let expected = geo::Polygon::new(rings[0].clone().into(), vec![rings[1].clone().into()]);
        let border =
            Euclidean.length(expected.exterior()) + Euclidean.length(&expected.interiors()[0]);
        let archive = build_unlimited(&[make_polygon(&rings)], 7..=13);
        for zoom in 7..=13 {
            let unit = 2f64.powi(10 - i32::from(zoom));
            let [area, _] = archive.measure_areas(zoom);
            assert!(
                (area - expected.unsigned_area()).abs() < 0.6 * unit * border,
                "z{zoom}: {area} of {}",
                expected.unsigned_area()
            );
        }
    }
}

#[test]
fn random_polygons_are_drawn_valid_or_reported_as_skipped() {
    let mut random = Rng::with_seed(2);
    let mut ring = |side: u32| {
        (0..random.usize(3..14))
            .map(|_| {
                [(); 2].map(|()| {
                    4096.0 + f64::from(random.u32(..side)) * 20.0 - f64::from(side) * 10.0
                })
            })
            .collect()
    };
    let polygons: Vec<_> = (0..400)
        .map(|index| {
            make_polygon(&(0..=index % 3).map(|_| ring(2 + index % 9)).collect::<Vec<_>>())
        })
        .collect();
    let (archive, diagnostics) = build_archive(&polygons, 3..=11, UNLIMITED, AMPLE_MEMORY_BYTES);
    for zoom in 3..=11 {
        archive.measure_areas(zoom);
    }
    let skipped_count = 400 - archive.list_ids(11).len();
    let diagnostics = diagnostics.format_lines().collect::<Vec<_>>().join("\n");
    assert!(
        diagnostics.contains("polygons repaired")
            && diagnostics.contains(&format!("no length or area: {skipped_count} (")),
        "{skipped_count}: {diagnostics}"
    );
}

#[test]
fn both_loops_of_a_bow_tie_are_kept() {
    let [area, _] = build_unlimited(
        &[make_polygon(&[vec![[0.0, 0.0], [200.0, 200.0], [200.0, 0.0], [0.0, 200.0]]])],
        10..=10,
    )
    .measure_areas(10);
    assert!((area - 20_000.0).abs() < 1.0, "{area}");
}

#[test]
fn neighbours_with_ragged_borders_leave_no_gap_or_overlap() {
    // Six by six cells, whose inner borders are perturbed. The outer border is straight.
    let perturb = |x: u32, y: u32| {
        let mut random = Rng::with_seed(u64::from(x * 1000 + y));
        let is_inner = (1..240).contains(&x) && (1..240).contains(&y);
        [x, y].map(|index| {
            3072.0
                + f64::from(index) * 8.0
                + if is_inner { 6.0 * (random.f64() - 0.5) } else { 0.0 }
        })
    };
    let cell = |index: u32| {
        let (x, y, steps) = (index % 6 * 40, index / 6 * 40, 0..40);
        let sides = [
            steps.clone().map(|n| (x + n, y)).collect::<Vec<_>>(),
            steps.clone().map(|n| (x + 40, y + n)).collect(),
            steps.clone().map(|n| (x + 40 - n, y + 40)).collect(),
            steps.map(|n| (x, y + 40 - n)).collect(),
        ];
        make_polygon(&[sides.concat().into_iter().map(|(x, y)| perturb(x, y)).collect()])
    };
    let archive = build_unlimited(&(0..36).map(cell).collect::<Vec<_>>(), 5..=12);
    for zoom in 5..=12 {
        for area in archive.measure_areas(zoom) {
            assert!((area / 1920f64.powi(2) - 1.0).abs() < 1e-6, "z{zoom}: {area}");
        }
    }
}

#[test]
fn adjacent_squares_keep_their_total_area_at_each_zoom_even_when_tiles_are_thinned() {
    // A side of 12.8 units is 100 m here.
    let squares: Vec<_> = (0..200 * 200)
        .map(|index| {
            make_polygon(&[make_square(
                f64::from(index % 200) * 12.8,
                f64::from(index / 200) * 12.8,
                12.8,
            )])
        })
        .collect();
    let (archive, _) = build_archive(
        &squares,
        5..=14,
        TileLimits { tile_bytes: Some(100_000), features: None },
        AMPLE_MEMORY_BYTES,
    );
    assert!(archive.summary.largest_tile_bytes <= 100_000 && archive.list_ids(10).len() < 10_000);
    for zoom in 5..=14 {
        for area in archive.measure_areas(zoom) {
            assert!((area / 2560f64.powi(2) - 1.0).abs() < 1e-6, "z{zoom}: {area}");
        }
    }
    assert_eq!(archive.list_ids(14).len(), squares.len());
}

#[test]
fn the_highest_zoom_keeps_a_square_metre_in_either_winding_with_the_ids_0_and_1() {
    // One metre in the reference tile's units.
    let metre = 0.128;
    let squares = [
        make_polygon(&[make_square(100.0, 100.0, metre)]),
        make_polygon(&[make_square(101.0, 100.0, metre).into_iter().rev().collect()]),
    ];
    for zooms in [17..=20, 0..=0, 9..=9] {
        let archive = build_unlimited(&squares, zooms.clone());
        for zoom in zooms {
            assert_eq!(archive.list_ids(zoom), [0, 1].into(), "z{zoom}");
            assert!(archive.measure_areas(zoom)[0] > 1.5 * metre * metre);
        }
    }
}

#[test]
fn the_header_of_one_small_building_has_the_zooms_that_show_it() {
    let archive = build_unlimited(&[make_polygon(&[make_square(100.3, 100.3, 1.3)])], 0..=14);
    let min_zoom = (0..=14).find(|&zoom| !archive.list_tiles(zoom).is_empty()).unwrap();
    let header = std::fs::read(archive.file.path()).unwrap();
    // Bytes 100 and 101 are the minimum and maximum zoom.
    assert!(min_zoom > 0 && header[100..102] == [min_zoom, 14]);
    assert_ne!(header[40..48], [0; 8], "the leaf directories' offset");
}

#[test]
fn a_line_keeps_its_length_across_tiles() {
    let mut random = Rng::with_seed(3);
    let path: Vec<_> = (0..40).map(|_| [(); 2].map(|()| 1000.0 + 6000.0 * random.f64())).collect();
    let archive = build_unlimited(
        &[
            json!({ "type": "LineString", "coordinates": path.iter().copied().map(to_degrees).collect::<Vec<_>>() }),
        ],
        9..=13,
    );
    let expected = Euclidean.length(&geo::LineString::from(path));
    for zoom in 9..=13 {
        let pieces =
            archive.list_tiles(zoom).into_iter().flat_map(|tile| archive.read_features(tile)).map(
                |feature| match feature.geometry {
                    Geometry::LineString(line) => geo::MultiLineString(vec![line]),
                    other => other.try_into().unwrap(),
                },
            );
        let tile = Rect::new((0.0, 0.0), (1.0, 1.0)).to_polygon();
        let length: f64 = pieces.map(|lines| Euclidean.length(&tile.clip(&lines, false))).sum();
        assert!(
            (length * 4096.0 * 2f64.powi(10 - i32::from(zoom)) / expected - 1.0).abs() < 1e-3,
            "z{zoom}"
        );
    }
}

#[test]
fn clustered_points_are_thinned_and_isolated_points_are_kept() {
    let mut random = Rng::with_seed(4);
    let isolated = (0..20).map(|index| [200.0 * f64::from(index) + 50.0, 3900.0]);
    let cluster = (0..30_000).map(|_| [(); 2].map(|()| 1024.0 + 1024.0 * random.f64()));
    let points: Vec<_> = isolated
        .chain(cluster)
        .map(|point| json!({ "type": "Point", "coordinates": to_degrees(point) }))
        .collect();
    let (archive, _) = build_archive(
        &points,
        10..=11,
        TileLimits { tile_bytes: Some(50_000), features: None },
        AMPLE_MEMORY_BYTES,
    );
    assert_eq!(archive.list_ids(11).len(), points.len());

    let kept = archive.read_features(REFERENCE_TILE);
    assert!(
        kept.len() < 3000 && (0..20).all(|id| kept.iter().any(|feature| feature.id == Some(id)))
    );
    // Count the cluster's remaining points in each cell of a 4 × 4 grid.
    let mut cell_counts = [0; 16];
    for point in kept
        .into_iter()
        .flat_map(|feature| geo::MultiPoint::try_from(feature.geometry).unwrap())
        .filter(|point| point.y() < 0.5 && point.x() < 0.5)
    {
        cell_counts[(point.x() * 16.0) as usize - 4 + 4 * ((point.y() * 16.0) as usize - 4)] += 1;
    }
    assert!(
        cell_counts.iter().all(|&count| count == cell_counts[0] && count >= 16),
        "{cell_counts:?}"
    );
}

#[test]
fn coincident_polygons_are_thinned_to_the_feature_limit() {
    let duplicates = vec![make_polygon(&[make_square(0.0, 0.0, 2000.0)]); 5000];
    let (archive, _) = build_archive(
        &duplicates,
        10..=11,
        TileLimits { tile_bytes: None, features: Some(1000) },
        AMPLE_MEMORY_BYTES,
    );
    assert!(
        (300..=1000).contains(&archive.read_features(REFERENCE_TILE).len())
            && archive.list_ids(11).len() == 5000
    );
}

#[test]
fn the_bytes_depend_on_neither_threads_nor_memory_and_filled_tiles_are_stored_once() {
    let mut random = Rng::with_seed(5);
    let mut shapes = vec![make_polygon(&[make_square(-9000.0, 5000.0, 12_000.0)])];
    shapes.extend((0..6000).map(|_| {
        let center = [(); 2].map(|()| 4000.0 * random.f64());
        make_polygon(&[make_star(&mut random, center, 20.0..60.0, 30)])
    }));
    let [single_threaded, multi_threaded] =
        [(1, AMPLE_MEMORY_BYTES), (5, 1 << 20)].map(|(threads, memory)| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| {
                build_archive(
                    &shapes,
                    6..=14,
                    TileLimits { tile_bytes: Some(200_000), features: None },
                    memory,
                )
                .0
            })
        });
    assert!(
        std::fs::read(single_threaded.file.path()).unwrap()
            == std::fs::read(multi_threaded.file.path()).unwrap()
    );
    let archive = Archive::open(single_threaded.file.reopen().unwrap()).unwrap();
    assert!(archive.header().distinct_tile_count * 3 < archive.header().tile_count);
}

#[test]
fn holes_that_overlap_or_repeat_stay_holes() {
    let (outer, hole) = (make_square(100.0, 100.0, 1000.0), make_square(200.0, 200.0, 200.0));
    for (other, hole_area) in
        [(hole.clone(), 40_000.0), (make_square(300.0, 300.0, 200.0), 70_000.0)]
    {
        let [area, _] =
            build_unlimited(&[make_polygon(&[outer.clone(), hole.clone(), other])], 10..=10)
                .measure_areas(10);
        assert!((area - (1e6 - hole_area)).abs() < 1.0, "{area}");
    }
}

#[test]
fn a_sliver_keeps_its_length_at_the_highest_zoom() {
    for [x, y] in [[5000.0, 100.0], [100.0, 5000.0], [-4800.0, 100.0], [100.0, -4800.0]] {
        let sliver = vec![[100.0, 100.0], [x, y], [x + 0.1, y + 0.1], [100.1, 100.1]];
        let [area, _] = build_unlimited(&[make_polygon(&[sliver])], 10..=10).measure_areas(10);
        assert!((area - 4900.0).abs() < 2.0, "{area}");
    }
}

#[test]
fn a_multi_line_feature_is_thinned_part_by_part() {
    let mut random = Rng::with_seed(5);
    let mut road = || [(); 2].map(|()| to_degrees([(); 2].map(|()| 4000.0 * random.f64())));
    let roads: Vec<_> = (0..5000).map(|_| road()).collect();
    let network = json!({ "type": "MultiLineString", "coordinates": roads });
    let limits = TileLimits { tile_bytes: Some(5000), features: None };
    assert_eq!(
        build_archive(&[network], 10..=11, limits, AMPLE_MEMORY_BYTES)
            .0
            .read_features(REFERENCE_TILE)
            .len(),
        1
    );
}
