//! Benchmarks tochi on generated inputs, beside the comparable third-party tools (peers) that are
//! installed, and prints Markdown tables.
//!
//! `cargo bench --bench peers -- [CASE…] [OPTION…]`. Paths must be absolute.

mod addresses;
mod backfill;
mod features;
mod interfaces;
mod landuse;
mod layers;
mod matching;
mod measure;
mod mirror;
mod nationwide;
mod overload;
mod queries;
mod registry;
mod serving;
mod workers;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
struct Args {
    /// Run only the cases whose names start with one of these
    cases: Vec<String>,
    /// The seed of the generated inputs
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Real files for the cases `registry`, `matching` and `serve-overload`, by absolute path, the PLATEAU ZIP first
    #[arg(long, num_args = 1..)]
    city: Vec<PathBuf>,
    /// The URL of a PostgreSQL server's database `postgres`, where `registry` and `workers` may create `tochi_bench`
    #[arg(long, env = "TOCHI_TEST_POSTGRES")]
    postgres: Option<String>,
    /// A directory with cells.geojsonl, buildings.geojsonl and zones.geojsonl for the case `tiles-polygons`
    #[arg(long)]
    workloads: Option<PathBuf>,
    /// Real files to add to the case `tiles-defaults`
    #[arg(long, num_args = 1..)]
    files: Vec<PathBuf>,
    /// A real package to add to the case `cadastre`
    #[arg(long)]
    cadastre: Option<PathBuf>,
    /// The list of land-use files for the case `japan-landuse`: a CSV of year, mesh, datum and size
    #[arg(long)]
    meshes: Option<PathBuf>,
    /// A directory that keeps the inputs of the `japan` cases for the next run, and their registry
    #[arg(long)]
    keep: Option<PathBuf>,
    /// Time one shell command, as a child of the benchmark
    #[arg(long, hide = true)]
    time: Option<String>,
    /// Ignored; Cargo passes it
    #[arg(long, hide = true)]
    bench: bool,
}

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A benchmark case, which takes the arguments and an empty working directory.
type Case = fn(&Args, &Path) -> Result<()>;

const CASES: &[(&str, Case)] = &[
    ("tiles-polygons", features::measure_polygons),
    ("tiles-lines-points", features::measure_lines_and_points),
    ("tiles-defaults", features::measure_default_limits),
    ("tiles-formats", features::measure_formats),
    ("tiles-scale", features::measure_scaling),
    ("landuse", landuse::measure_one_mesh),
    ("landuse-replace", landuse::measure_mesh_replacement),
    ("cadastre", layers::measure_cadastre),
    ("flood", layers::measure_flood),
    ("backfill", backfill::measure_backfill),
    ("serve-tiles", serving::measure_tile_serving),
    ("serve-overload", overload::measure_loads),
    ("answers", queries::measure_queries),
    ("addresses", addresses::measure_geocoding),
    ("matching-quality", matching::measure_quality),
    ("matching-speed", matching::measure_speed),
    ("registry", registry::measure_city),
    ("everything", interfaces::measure_all_interfaces),
    ("workers", workers::measure_worker_scaling),
    ("background", workers::measure_server_beside_worker),
    ("japan-landuse", nationwide::measure_land_use),
    ("japan-wards", nationwide::measure_wards),
];

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(script) = &args.time {
        return measure::time_script(script);
    }
    println!("{} cores, seed {}", rayon::current_num_threads(), args.seed);
    for (name, case) in CASES {
        if args.cases.is_empty() || args.cases.iter().any(|prefix| name.starts_with(prefix)) {
            println!("\n## {name}");
            case(&args, tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?.path())?;
        }
    }
    Ok(())
}
