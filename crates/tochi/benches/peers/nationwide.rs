//! Benchmarks at national scale: every edition of the land-use grid, and the buildings of 23 wards.
//!
//! A mesh is a JIS X 0410 grid square: about 80 km wide at the first order, 10 km at the second and 1 km
//! at the third.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::HumanCount;
use rayon::prelude::*;
use serde_json::Value;
use tochi_geo::{MeshCode, Point};
use tochi_sample::citygml::{self, Building};
use tochi_sample::town::Town;
use tochi_sample::{estat, landuse, osm, pack};

use crate::Args;
use crate::landuse::{TIPPECANOE_COMMAND, generate_mesh, write_geojson_lines};
use crate::measure::{is_on_path, measure_once, print_table_header};

const CELLS_PER_FIRST_MESH: usize = 640_000;
/// A land-use file contains only whole second-order meshes.
const CELLS_PER_SECOND_MESH: usize = 10_000;
/// This many of a year's largest files are assumed to have no sea, and so to contain every cell.
const FULL_FILE_COUNT: usize = 30;

const WARD_COUNT: u8 = 23;
/// The radius of a town with one twenty-third of 3 million buildings.
const WARD_RADIUS_M: f64 = 4460.0;
/// The radius of a town with about a tenth as many buildings.
const TENTH_RADIUS_M: f64 = 1490.0;

/// Creates `directory` with `write`, unless an earlier run has completed it.
fn create_once(directory: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if directory.exists() {
        return Ok(());
    }
    let partial = directory.with_extension("partial");
    fs::create_dir_all(&partial)?;
    write(&partial).and_then(|()| Ok(fs::rename(partial, directory)?))
}

/// Reads the meshes of each year, each with a cell count estimated from its listed file size.
fn read_mesh_list(list: &Path) -> Result<BTreeMap<u16, Vec<(String, usize)>>> {
    let mut sizes = BTreeMap::<u16, BTreeMap<String, f64>>::new();
    for row in csv::Reader::from_path(list)?.records() {
        let row = row?;
        let year = row[0].parse()?;
        // Some years are listed in both datums. Keep the one that the generator writes.
        if (&row[2] == "Tokyo") == (landuse::get_datum(year) == tochi_geo::Datum::Tokyo) {
            let megabytes = row[3].trim_end_matches("MB").parse()?;
            sizes.entry(year).or_default().insert(row[1].into(), megabytes);
        }
    }
    let estimate_cell_counts = |(year, meshes): (u16, BTreeMap<String, f64>)| {
        let mut sorted: Vec<_> = meshes.values().copied().collect();
        sorted.sort_by(|a, b| b.total_cmp(a));
        let full_file_size = sorted[FULL_FILE_COUNT.min(sorted.len()) - 1];
        let estimate_cell_count =
            |size: f64| (CELLS_PER_FIRST_MESH as f64 * (size / full_file_size).min(1.0)) as usize;
        let with_cell_count = |(mesh, size)| {
            (mesh, estimate_cell_count(size).next_multiple_of(CELLS_PER_SECOND_MESH))
        };
        (year, meshes.into_iter().map(with_cell_count).collect())
    };
    Ok(sizes.into_iter().map(estimate_cell_counts).collect())
}

/// Measures ingesting, auditing and tiling generated files for the meshes that `--meshes` lists.
pub fn measure_land_use(args: &Args, directory: &Path) -> Result<()> {
    let Some(list) = &args.meshes else {
        eprintln!("skipped, since --meshes is not given");
        return Ok(());
    };
    let years = read_mesh_list(list)?;
    let inputs = args.keep.as_deref().unwrap_or(directory).join("landuse");
    for (&year, meshes) in &years {
        create_once(&inputs.join(year.to_string()), |output_directory| {
            meshes.par_iter().zip(0..meshes.len()).try_for_each(|((mesh, cell_count), index)| {
                let mut cells = landuse::list_cells(mesh.parse()?, 0..800, 0..800);
                cells.truncate(*cell_count);
                let cells = landuse::assign_classes(args.seed + index as u64, year, cells);
                let (name, bytes) = landuse::build_zip_archive(year, mesh.parse()?, &cells)?;
                anyhow::Ok(fs::write(output_directory.join(name), bytes)?)
            })
        })?;
    }
    let count_cells =
        |meshes: &Vec<(String, usize)>| meshes.iter().map(|mesh| mesh.1).sum::<usize>();
    let cell_count: usize = years.values().map(count_cells).sum();
    let file_count: usize = years.values().map(Vec::len).sum();
    let (last_year, last_year_meshes) = years.last_key_value().context("the list is empty")?;

    print_table_header(format_args!(
        "{} cells in {file_count} files, zooms 4 to 14",
        HumanCount(cell_count as u64)
    ));
    let inputs = inputs.display();
    let baseline = measure_once(directory, &format!("$TOCHI ingest {inputs} --data out"))?
        .print_as_baseline("`tochi ingest`, to audited, live releases");
    measure_once(directory, &format!("$TOCHI ingest {inputs} --data out"))?
        .print("Again, with nothing new", baseline);
    measure_once(directory, "$TOCHI audit --data out")?
        .print("`tochi audit`, from the payloads", baseline);
    measure_once(directory, "rm -r out")?;
    measure_once(
        directory,
        &format!("$TOCHI tiles {inputs}/{last_year} --cells -Z8 -o out.pmtiles"),
    )?
    .print(
        &format!(
            "`tochi tiles --cells -Z8`, the {} cells of {last_year}",
            HumanCount(count_cells(last_year_meshes) as u64)
        ),
        baseline,
    );
    if is_on_path("tippecanoe") {
        let sampled_meshes = ["5339", "5439"];
        let mut seconds = 0.0;
        for (mesh, seed) in sampled_meshes.into_iter().zip(args.seed..) {
            write_geojson_lines(
                &directory.join("cells.geojsonl"),
                &generate_mesh(seed, *last_year, mesh)?,
            )?;
            seconds += measure_once(directory, TIPPECANOE_COMMAND)?
                .print(
                    &format!("tippecanoe, zooms 8 to 14 of the whole mesh {mesh} alone"),
                    baseline,
                )
                .seconds;
        }
        let extrapolated =
            seconds * cell_count as f64 / (sampled_meshes.len() * CELLS_PER_FIRST_MESH) as f64;
        println!(
            "| tippecanoe, extrapolated to all cells | {extrapolated:.0} | {:.2} | | |",
            extrapolated / baseline.seconds
        );
    }
    Ok(())
}

/// How a version of the input differs from the first.
#[derive(Clone, Copy, PartialEq)]
enum Edit {
    None,
    /// In one of every 100 files (each a third-order mesh), every building grows by a floor.
    Files,
    /// As `Files`, and a random 1% of all buildings also grow.
    Scattered,
    /// No building grows, and OpenStreetMap has every building, as it nearly does in Tokyo.
    Mapped,
}

/// Applies `edit` to the ward with this `number`.
fn apply_edit(ward: &mut Town, number: u8, edit: Edit) {
    if edit == Edit::Mapped {
        let trace_way = |(building, id): (&Building, i64)| osm::Way {
            id,
            outline: building.footprint.iter().map(|&[lon, lat]| [lon + 1e-5, lat]).collect(),
            tags: vec![("building", "yes".into()), ("source", "synthetic survey".into())],
        };
        ward.ways =
            ward.buildings.iter().zip(i64::from(number) * 100_000_000..).map(trace_way).collect();
        return;
    }
    if edit == Edit::None {
        return;
    }
    let get_mesh = |building: &Building| {
        let [lon, lat] = building.footprint[0];
        Point::from_degrees(lon, lat).map(MeshCode::containing)
    };
    let meshes = Vec::from_iter(ward.buildings.iter().map(get_mesh).collect::<BTreeSet<_>>());
    let is_chosen = |mesh| {
        meshes
            .binary_search(&mesh)
            .is_ok_and(|index| (index + usize::from(number) * meshes.len()) % 100 == 0)
    };
    let mut random = fastrand::Rng::with_seed(number.into());
    for building in &mut ward.buildings {
        let is_scattered = edit == Edit::Scattered && random.u8(..100) == 0;
        let added_floors = u8::from(is_chosen(get_mesh(building))) + u8::from(is_scattered);
        building.height_m = building.height_m.map(|height| height + 3.0 * f64::from(added_floors));
    }
}

/// Writes a PLATEAU dataset and census small areas for each ward, and one OpenStreetMap extract for all.
fn write_wards(output_directory: &Path, seed: u64, radius: f64, edit: Edit) -> Result<()> {
    let ways = (1..=WARD_COUNT).into_par_iter().map(|number| {
        // The wards lie on a grid of five columns, far enough apart not to overlap.
        let offset = [number % 5, number / 5].map(|step| f64::from(step) * 2.7 * radius);
        let mut ward = Town::new(seed + u64::from(number), radius)?.into_ward(number, offset);
        apply_edit(&mut ward, number, edit);
        let code = format!("119{number:02}");
        let area_file_stem = format!("r2ka{code}");
        let dataset = format!("{code}_synthetic-ku_city_2023_citygml_1_op.zip");
        fs::write(output_directory.join(dataset), citygml::build_dataset(&ward.buildings)?)?;
        fs::write(
            output_directory.join(format!("{area_file_stem}.zip")),
            pack::build_zip(estat::build_shapefile(&area_file_stem, &ward.areas)?)?,
        )?;
        Ok(ward.ways)
    });
    let ways = ways.collect::<Result<Vec<_>>>()?.concat();
    Ok(fs::write(output_directory.join("synthetic.osm.pbf"), osm::encode_pbf(&ways)?)?)
}

/// Measures ingesting about 3 million buildings, and ingesting them again after each kind of [`Edit`].
pub fn measure_wards(args: &Args, directory: &Path) -> Result<()> {
    let inputs = args.keep.as_deref().unwrap_or(directory);
    let versions = [
        ("tenth", TENTH_RADIUS_M, Edit::None),
        ("wards", WARD_RADIUS_M, Edit::None),
        ("files", WARD_RADIUS_M, Edit::Files),
        ("random", WARD_RADIUS_M, Edit::Scattered),
        ("mapped", WARD_RADIUS_M, Edit::Mapped),
    ];
    for (name, radius, edit) in versions {
        create_once(&inputs.join(name), |output_directory| {
            write_wards(output_directory, args.seed, radius, edit)
        })?;
    }
    let mut cursor = 0;
    // Returns the measurement and the number of building pages written, by which the feed cursor advances.
    let mut ingest = |version: &str| {
        // The same path each time, as when a download is replaced.
        let link = format!("rm -rf in && cp -rl {} in", inputs.join(version).display());
        measure_once(directory, &link)?;
        let measured = measure_once(directory, "$TOCHI ingest in --data out")?;
        measure_once(directory, "$TOCHI status --data out --json > status.json")?;
        let status: Value = serde_json::from_slice(&fs::read(directory.join("status.json"))?)?;
        let new_cursor = status["cursor"].as_u64().context("status has no cursor")?;
        let page_count = new_cursor - std::mem::replace(&mut cursor, new_cursor);
        // These versions are measured on their own, so the next one starts with an empty store.
        if matches!(version, "tenth" | "mapped") {
            cursor = 0;
            measure_once(directory, "rm -r out")?;
        }
        anyhow::Ok((measured, page_count))
    };

    print_table_header("`tochi ingest` of 23 wards");
    let (tenth, tenth_count) = ingest("tenth")?;
    let (mapped, _) = ingest("mapped")?;
    let (full, full_count) = ingest("wards")?;
    full.print_as_baseline(&format!("{} buildings", HumanCount(full_count)));
    tenth.print(&format!("{} buildings", HumanCount(tenth_count)), full);
    mapped.print("As the first row, with every building in OpenStreetMap too", full);
    for (version, label) in [
        ("wards", "nothing changed"),
        ("files", "every building changed in 1% of the mesh files"),
        ("random", "1% of the buildings changed at random"),
    ] {
        let (measurement, page_count) = ingest(version)?;
        ensure!((page_count == 0) == (version == "wards"), "{label} gave {page_count} pages");
        measurement
            .print(&format!("Again, with {label}: {} new pages", HumanCount(page_count)), full);
    }
    let ratio = (full.seconds / full_count as f64) / (tenth.seconds / tenth_count as f64);
    println!("\nTime for each building, the first row ÷ the second: {ratio:.2}");
    if let Some(keep) = &args.keep {
        measure_once(
            directory,
            &format!("rm -rf {0} && mv out {0}", keep.join("registry").display()),
        )?;
    }
    Ok(())
}
