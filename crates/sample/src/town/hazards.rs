//! Builds the hazard layers of the synthetic town, and the hazards of its PLATEAU buildings.
//! Positions are in metres east and north of the station, unless they are converted to degrees.

use anyhow::Result;

use super::outlines::{build_blob, make_zone};
use super::{CITY, MUNICIPALITY, to_degrees_ring};
use crate::ksj::{self, build_zip_archive, build_zone_shapefile};
use crate::noise::noise;
use crate::pack::File;
use crate::{reinfolib, terrain};

/// The distance from the river within which PLATEAU gives a building a flood depth, in metres.
const MODELLED_FLOOD_WIDTH_M: f64 = 400.0;

/// Returns a polygon that extends about `width` metres to each side of the river.
fn build_river_band(width: f64) -> Vec<[f64; 2]> {
    let bank = |side: f64| {
        (-60..=60).map(move |step| {
            let north = f64::from(step) * 50.0;
            [
                terrain::get_river_easting(north)
                    + side * width * (1.0 + 0.35 * noise(7, side, north / 400.0)),
                north,
            ]
        })
    };
    bank(1.0).chain(bank(-1.0).rev()).collect()
}

/// Returns the flood depth that PLATEAU gives a building at a position, which is 4 m at the river.
pub(super) fn compute_flood_depth_m([east, north]: [f64; 2]) -> Option<f64> {
    let nearness = 1.0 - (east - terrain::get_river_easting(north)).abs() / MODELLED_FLOOD_WIDTH_M;
    let depth_m = (400.0 * nearness).round() / 100.0;
    (depth_m > 0.0).then_some(depth_m)
}

/// Returns the hazard downloads. The town has no coast, so the surge and tsunami zones follow its river.
pub(super) fn build_hazards() -> Result<[File; 6]> {
    // River floods (A31b). `kind` is the dataset's code for a flood scenario or measure. Narrower
    // bands get higher ranks.
    let build_flood_ranks = |kind: u8, widths: &[f64]| {
        let bands = widths.iter().zip(1..).map(|(&width, rank): (_, u8)| {
            make_zone(&build_river_band(width), &[&rank.to_string()])
        });
        build_zone_shapefile(
            &format!("A31b-{kind}-24_10_5339"),
            &format!("A31b_{}01", kind / 10),
            bands,
        )
    };
    let flood = [
        build_flood_ranks(10, &[260.0, 170.0]),
        build_flood_ranks(20, &[620.0, 450.0, 280.0, 150.0]),
        build_flood_ranks(30, &[520.0, 360.0, 200.0]),
        build_flood_ranks(41, &[140.0]),
    ];
    let small_river = make_zone(&build_blob([-1000.0, -900.0], 120.0), &["1"]);
    // Tsunami (A40) and storm surge (A49) zones.
    let build_coastal_download = |dataset: &str, scale: f64, depths: [&str; 3]| {
        let bands = [300.0, 200.0, 120.0]
            .into_iter()
            .zip(depths)
            .map(|(width, depth)| make_zone(&build_river_band(width * scale), &["11", depth]));
        build_zip_archive(
            &format!("{dataset}-24_11_GML"),
            [build_zone_shapefile(
                &format!("{dataset}-24_11"),
                &format!("{dataset}_002 {dataset}_003"),
                bands,
            )],
        )
    };
    let inland_floods =
        [[-350.0, 300.0], [150.0, -420.0], [-600.0, -350.0]].into_iter().flat_map(|center| {
            [(150.0, "0.3m未満"), (90.0, "0.3m以上0.5m未満"), (45.0, "1m以上3m未満")].map(
                |(radius, depth)| {
                    make_zone(&build_blob(center, radius), &[CITY, MUNICIPALITY, depth])
                },
            )
        });
    let landslide_zones = [[-1250.0, 500.0], [-1150.0, 850.0], [-1350.0, -200.0]]
        .into_iter()
        .zip(["1", "2", "3"])
        .flat_map(|(center, phenomenon)| {
            [(130.0, "1"), (55.0, "2")].map(|(radius, code)| {
                make_zone(
                    &build_blob(center, radius),
                    &[phenomenon, code, "11", phenomenon, "架空の斜面", CITY, "2020-04-01", "0"],
                )
            })
        });
    Ok([
        build_zip_archive("A31b-24_10_5339_SHP", flood)?,
        build_zip_archive(
            "A31b-24_20_5339_SHP",
            [build_zone_shapefile("A31b-20-24_20_5339", "A31b_201", [small_river])],
        )?,
        build_coastal_download("A40", 1.0, ["0.01～0.3m", "1.0～2.0m", "3.0～5.0m"])?,
        build_coastal_download("A49", 1.4, ["0.3m未満", "0.5m以上1m未満", "5m以上10m未満"])?,
        build_zip_archive(
            "A51-24_11_GML",
            [build_zone_shapefile(
                &format!("A51-24_{MUNICIPALITY}"),
                "A51_003 A51_004 A51_005",
                inland_floods,
            )],
        )?,
        build_zip_archive(
            "A33-24_11_SHP",
            [build_zone_shapefile(
                "A33-24_11Polygon",
                "A33_001 A33_002 A33_003 A33_004 A33_005 A33_006 A33_007 A33_008",
                landslide_zones,
            )],
        )?,
    ])
}

/// Returns three fills on the western slopes.
pub(super) fn build_large_fills() -> Result<File> {
    let fills = [([-820.0, 380.0], 1), ([-700.0, 720.0], 2), ([-880.0, -120.0], 1)]
        .map(|(center, code)| (to_degrees_ring(&build_blob(center, 70.0)), code));
    ksj::build_large_fills(MUNICIPALITY, &fills)
}

/// Returns a zone along the river, and one on a steep slope.
pub(super) fn build_disaster_zones() -> Result<File> {
    let zones = [(build_river_band(110.0), 1), (build_blob([-1250.0, 500.0], 60.0), 4)]
        .map(|(outline, reason)| (to_degrees_ring(&outline), reason));
    ksj::build_disaster_zones(MUNICIPALITY, &zones)
}

/// Returns two floods of the river, and one of a low district.
pub(super) fn build_flood_history() -> File {
    let floods = [
        (build_river_band(480.0), "19470900"),
        (build_river_band(220.0), "19820912"),
        (build_blob([150.0, -420.0], 130.0), "19990000"),
    ];
    let floods = floods.map(|(outline, date)| (to_degrees_ring(&outline), "11", date));
    let response = reinfolib::build_disaster_history_response(&floods);
    ("XST001_synthetic.geojson".into(), response.into_bytes())
}
