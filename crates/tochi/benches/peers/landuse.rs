//! Benchmarks tiling and ingesting the land-use grid. It is published as one ZIP for each first-order
//! mesh, a JIS X 0410 grid square of about 80 km.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;
use serde_json::json;
use tochi_geo::{Cell, CellSize};
use tochi_sample::{features, landuse};

use crate::Args;
use crate::measure::{is_on_path, measure, measure_once, measure_with_setup, print_table_header};

pub const LATEST_YEAR: u16 = 2021;
/// An edition in the old Tokyo datum, whose cells must be shifted when they are tiled.
const TOKYO_DATUM_YEAR: u16 = 1976;
/// The mesh that contains Tokyo.
pub const TOKYO_MESH_CODE: &str = "5339";
/// The first and the last two digits of the codes of a block of 50 meshes.
const MESH_ROWS: Range<u8> = 51..56;
const MESH_COLUMNS: Range<u8> = 31..41;
/// A mesh of that block with a neighbour on every side.
const REPLACED_MESH_CODE: &str = "5335";
/// Tiles `cells.geojsonl`, and merges the cells of each code into one feature, as tochi does.
pub const TIPPECANOE_COMMAND: &str = "tippecanoe --quiet --force --read-parallel --layer=l \
    --no-feature-limit --no-tile-size-limit -Z8 -z14 --include=code --coalesce --reorder \
    -o out.pmtiles cells.geojsonl";

/// Each cell with its land-use code.
type ClassifiedCells = Vec<(Cell, &'static str)>;

/// Generates the 800 × 800 cells of 100 m in the mesh `mesh_code`.
pub fn generate_mesh(seed: u64, year: u16, mesh_code: &str) -> Result<ClassifiedCells> {
    Ok(landuse::assign_classes(seed, year, landuse::list_cells(mesh_code.parse()?, 0..800, 0..800)))
}

/// Writes the ZIP of a whole mesh into `directory`, and returns its cells.
fn write_mesh(directory: &Path, seed: u64, year: u16, mesh_code: &str) -> Result<ClassifiedCells> {
    let cells = generate_mesh(seed, year, mesh_code)?;
    let (name, bytes) = landuse::build_zip_archive(year, mesh_code.parse()?, &cells)?;
    fs::create_dir_all(directory)?;
    fs::write(directory.join(name), bytes)?;
    Ok(cells)
}

fn round_to_7_decimals(degrees: f64) -> f64 {
    (degrees * 1e7).round() / 1e7
}

/// Writes `cells` as newline-delimited GeoJSON, for third-party tools that cannot read the ZIP.
pub fn write_geojson_lines(path: &Path, cells: &ClassifiedCells) -> Result<()> {
    let mut writer = BufWriter::new(File::create(path)?);
    for &(cell, code) in cells {
        let vertices = landuse::get_outline(cell);
        // GeoJSON repeats the first vertex to close a ring.
        let closed_ring = vertices.iter().chain(&vertices[..1]);
        let ring: Vec<_> = closed_ring.map(|vertex| vertex.map(round_to_7_decimals)).collect();
        let properties =
            json!({ "mesh": cell.code(CellSize::HundredMetres).to_string(), "code": code });
        features::write_feature(&mut writer, &properties, "Polygon", &json!([ring]))?;
    }
    Ok(writer.flush()?)
}

/// Measures tiling and ingesting one mesh.
pub fn measure_one_mesh(args: &Args, directory: &Path) -> Result<()> {
    write_mesh(&directory.join("tokyo_datum"), args.seed, TOKYO_DATUM_YEAR, TOKYO_MESH_CODE)?;
    let cells = write_mesh(&directory.join("latest"), args.seed, LATEST_YEAR, TOKYO_MESH_CODE)?;
    write_geojson_lines(&directory.join("cells.geojsonl"), &cells)?;

    print_table_header("One mesh of 640,000 cells, zooms 8 to 14");
    let measure_tiling = |arguments: &str| {
        measure(directory, &format!("$TOCHI tiles -Z8 -z14 -o out.pmtiles {arguments}"))
    };
    let baseline = measure_tiling("latest")?.print_as_baseline("`tochi tiles`");
    if is_on_path("tippecanoe") {
        measure(directory, TIPPECANOE_COMMAND)?
            .print("tippecanoe `--coalesce --reorder`", baseline);
    }
    measure_tiling("tokyo_datum")?.print("`tochi tiles`, Tokyo datum", baseline);
    measure_tiling("latest --cells")?.print("`tochi tiles --cells`", baseline);
    measure(directory, "$TOCHI ingest latest --data out")?
        .print("`tochi ingest`, zooms 4 to 14", baseline);
    Ok(())
}

/// Measures ingesting 50 meshes, then replacing one.
pub fn measure_mesh_replacement(args: &Args, directory: &Path) -> Result<()> {
    let mesh_codes: Vec<_> = MESH_ROWS
        .flat_map(|row| MESH_COLUMNS.map(move |column| format!("{row}{column}")))
        .collect();
    mesh_codes.par_iter().enumerate().try_for_each(|(index, mesh_code)| {
        let seed = args.seed + index as u64;
        write_mesh(&directory.join("all_meshes"), seed, LATEST_YEAR, mesh_code).map(drop)
    })?;
    let unused_seed = args.seed + mesh_codes.len() as u64;
    write_mesh(&directory.join("replacement_mesh"), unused_seed, LATEST_YEAR, REPLACED_MESH_CODE)?;

    print_table_header("50 meshes, zooms 4 to 14");
    let full_build = measure(directory, "$TOCHI ingest all_meshes --data out")?
        .print_as_baseline("`tochi ingest`, all");
    let restore =
        || measure_once(directory, "$TOCHI ingest all_meshes --data out && sync").map(drop);
    measure_with_setup(directory, "$TOCHI ingest replacement_mesh --data out", restore)?
        .print("`tochi ingest`, one replaced", full_build);
    measure(directory, "$TOCHI ingest all_meshes --data out --dry-run")?
        .print("`tochi ingest --dry-run`, all", full_build);
    Ok(())
}
