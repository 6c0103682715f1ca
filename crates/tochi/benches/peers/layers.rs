//! Benchmarks converting and ingesting cadastral maps, and ingesting flood zones.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use tochi_formats::FileEntry;
use tochi_sample::{cadastre, ksj, pack};

use crate::Args;
use crate::measure::{is_on_path, measure, print_table_header};

const PARCELS_PER_SHEET: u32 = 2000;
const SHEET_COUNT: u32 = 50;
/// The length of the start of a sheet's XML that contains its coordinate system.
const SHEET_HEAD_BYTES: u64 = 4096;

/// Returns the square at `index` of a grid of 1,000 columns. `side` is in degrees.
fn make_square(index: u32, side: f64) -> tochi_sample::Ring {
    let [west, south] =
        [139.2 + f64::from(index % 1000) * side, 35.4 + f64::from(index / 1000) * side];
    [[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]]
        .map(|[east, north]| [west + east * side, south + north * side])
        .into()
}

/// Measures converting a ZIP package of cadastral map sheets, beside third-party converters. By default
/// they and tochi all skip filler parcels, and sheets that are not georeferenced.
pub fn measure_cadastre(args: &Args, directory: &Path) -> Result<()> {
    let build_sheet = |number: u32| {
        let parcels: Vec<_> = (number * PARCELS_PER_SHEET..(number + 1) * PARCELS_PER_SHEET)
            .map(|index| (index.to_string(), make_square(index, 0.0002)))
            .collect();
        cadastre::build_sheet("11999", cadastre::PUBLIC, &parcels)
    };
    let mut packages = vec![(
        "100,000 synthetic parcels",
        cadastre::build_package(
            "11999",
            2025,
            (0..SHEET_COUNT).map(build_sheet).collect::<Result<_>>()?,
        )?,
    )];
    if let Some(path) = &args.cadastre {
        let package = FileEntry::from_path(path)?;
        let mut public_sheets = Vec::new();
        for member in
            package.clone().list_members()?.into_iter().filter(|member| member.has_extension("zip"))
        {
            let head = member.clone().expand_zips()?[0].read_head_text(SHEET_HEAD_BYTES)?;
            if !head.contains(cadastre::ARBITRARY) {
                public_sheets.push((member.name().to_owned(), member.read_head(member.size())?));
            }
        }
        ensure!(!public_sheets.is_empty(), "{package} has no sheet in public coordinates");
        let name = package.name().to_owned();
        packages.splice(
            ..0,
            [
                ("The real package", (name.clone(), fs::read(path)?)),
                ("Its public sheets alone", (name, pack::build_zip(public_sheets)?)),
            ],
        );
    }
    for (title, (name, bytes)) in packages {
        fs::write(directory.join(&name), bytes)?;
        print_table_header(format!("{title}, to FlatGeobuf"));
        let baseline = measure(directory, &format!("$TOCHI convert {name} -o out.fgb"))?
            .print_as_baseline("`tochi convert`");
        if is_on_path("mojxml-rs") {
            measure(directory, &format!("mojxml-rs out.fgb {name}"))?.print("mojxml-rs", baseline);
        }
        if is_on_path("mojxml2ogr") {
            measure(directory, &format!("mojxml2ogr out.fgb {name}"))?.print("mojxml", baseline);
        }
        measure(directory, &format!("$TOCHI ingest {name} --data out"))?
            .print("`tochi ingest`, with tiles and audit", baseline);
    }
    Ok(())
}

/// Measures ingesting one file of 100,000 flood zones, and one of a million.
pub fn measure_flood(args: &Args, directory: &Path) -> Result<()> {
    print_table_header("One mesh of flood zones, zooms 7 to 15");
    let mut random = fastrand::Rng::with_seed(args.seed);
    let mut baseline = None;
    for zone_count in [100_000, 1_000_000] {
        let zones = (0..zone_count)
            .map(|index| (make_square(index, 0.0001), vec![random.u8(1..=6).to_string()]));
        let (name, bytes) = ksj::build_zip_archive(
            "A31b-24_10_5339_SHP",
            [ksj::build_zone_shapefile("A31b-20-24_10_5339", "A31b_201", zones)],
        )?;
        fs::write(directory.join(&name), bytes)?;
        let measurement = measure(directory, &format!("$TOCHI ingest {name} --data out"))?;
        measurement.print(
            &format!("`tochi ingest`, {zone_count} zones"),
            *baseline.get_or_insert(measurement),
        );
    }
    Ok(())
}
