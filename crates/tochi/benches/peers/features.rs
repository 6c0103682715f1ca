//! Benchmarks `tochi tiles` on points, lines and polygons, beside third-party tilers.

use std::fs::File;
use std::io::BufWriter;
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result};
use tochi_sample::features;

use crate::measure::{
    Measurement, is_installed_by, is_on_path, measure, measure_once, print_table_header,
};
use crate::{Args, landuse};

const NO_LIMITS: &str = "--no-feature-limit --no-tile-size-limit";

fn create_file(directory: &Path, name: &str) -> Result<BufWriter<File>> {
    Ok(BufWriter::new(File::create(directory.join(name))?))
}

/// Returns the flags that tochi and tippecanoe share. The short ones mean `--quiet --force
/// --read-parallel --layer=l`, and the minimum and maximum zoom.
fn format_flags(zooms: &RangeInclusive<u8>) -> String {
    format!("-qfP -l l -Z{} -z{} -o out.pmtiles", zooms.start(), zooms.end())
}

/// Measures tochi and, if it is installed, tippecanoe with the same flags. `-r1` keeps tippecanoe from
/// dropping points, and `--drop-densest-as-needed` keeps it from failing on an oversized tile.
fn compare_with_tippecanoe(
    directory: &Path,
    title: &str,
    input: &str,
    zooms: &RangeInclusive<u8>,
    has_limits: bool,
) -> Result<(Measurement, Option<Measurement>)> {
    let (limits, tippecanoe_flags) =
        if has_limits { ("", "--drop-densest-as-needed") } else { (NO_LIMITS, "-r1") };
    let flags = format_flags(zooms);
    print_table_header(format_args!("{title}, zooms {} to {}", zooms.start(), zooms.end()));
    let baseline = measure(directory, &format!("$TOCHI tiles {flags} {limits} {input}"))?
        .print_as_baseline("`tochi tiles`");
    if !is_on_path("tippecanoe") {
        return Ok((baseline, None));
    }
    let script = format!("tippecanoe {flags} {limits} {tippecanoe_flags} {input}");
    Ok((baseline, Some(measure(directory, &script)?.print("tippecanoe", baseline))))
}

/// Measures tiling grid cells, buildings and large zones, without tile limits.
pub fn measure_polygons(args: &Args, directory: &Path) -> Result<()> {
    if let Some(workloads) = &args.workloads {
        for name in ["cells.geojsonl", "buildings.geojsonl", "zones.geojsonl"] {
            std::fs::copy(workloads.join(name), directory.join(name))
                .with_context(|| workloads.join(name).display().to_string())?;
        }
    } else {
        landuse::write_geojson_lines(
            &directory.join("cells.geojsonl"),
            &landuse::generate_mesh(args.seed, landuse::LATEST_YEAR, landuse::TOKYO_MESH_CODE)?,
        )?;
        features::write_buildings(
            args.seed,
            300_000,
            create_file(directory, "buildings.geojsonl")?,
        )?;
        features::write_zones(args.seed, 3000, create_file(directory, "zones.geojsonl")?)?;
    }
    for (title, name, zooms) in [
        ("640,000 cells", "cells", 8..=14),
        ("300,000 buildings", "buildings", 10..=16),
        ("3,000 zones", "zones", 4..=14),
    ] {
        let (baseline, _) =
            compare_with_tippecanoe(directory, title, &format!("{name}.geojsonl"), &zooms, false)?;
        // The next two peers read GeoParquet. The conversion is not timed.
        measure_once(directory, &format!("$TOCHI convert {name}.geojsonl -fo in.parquet"))?;
        let (min_zoom, max_zoom) = zooms.into_inner();
        for (peer, python_call) in [
            (
                "freestiler",
                format!(
                    "freestile_file('in.parquet', 'out.pmtiles', min_zoom={min_zoom}, max_zoom={max_zoom}, quiet=True)"
                ),
            ),
            (
                "tylertoo",
                format!(
                    "overview('in.parquet', 'out.parquet', min_zoom={min_zoom}, max_zoom={max_zoom}, density_drop=False, \
                     polygon_thinning=0.001, polygon_visibility=0.001); export_pmtiles('out.parquet', 'out.pmtiles', tile_size_limit=None); \
                     import os; os.remove('out.parquet')"
                ),
            ),
        ] {
            if is_installed_by(&format!("python3 -c 'import {peer}'"), peer) {
                measure(directory, &format!("python3 -c \"from {peer} import *; {python_call}\""))?
                    .print(&format!("{peer}, from GeoParquet"), baseline);
            }
        }
    }
    Ok(())
}

/// Measures tiling lines and points, without tile limits.
pub fn measure_lines_and_points(args: &Args, directory: &Path) -> Result<()> {
    features::write_lines(args.seed, 100_000, create_file(directory, "lines.geojsonl")?)?;
    features::write_points(args.seed, 1_000_000, create_file(directory, "points.geojsonl")?)?;
    compare_with_tippecanoe(directory, "100,000 lines", "lines.geojsonl", &(6..=14), false)?;
    compare_with_tippecanoe(directory, "A million points", "points.geojsonl", &(6..=14), false)
        .map(drop)
}

/// Measures tiling from zoom 0 with the default tile limits, including the files of `--files`.
pub fn measure_default_limits(args: &Args, directory: &Path) -> Result<()> {
    features::write_buildings(args.seed, 300_000, create_file(directory, "buildings.geojsonl")?)?;
    features::write_points(args.seed, 1_000_000, create_file(directory, "points.geojsonl")?)?;
    compare_with_tippecanoe(directory, "300,000 buildings", "buildings.geojsonl", &(0..=14), true)?;
    compare_with_tippecanoe(directory, "A million points", "points.geojsonl", &(0..=14), true)?;
    for file in &args.files {
        let name = file.file_name().context("--files takes files")?.to_string_lossy();
        std::fs::copy(
            file,
            directory.join("given").with_extension(file.extension().unwrap_or_default()),
        )?;
        measure_once(directory, "$TOCHI convert given.* -fo in.geojsonl && rm given.*")?;
        compare_with_tippecanoe(directory, &name, "in.geojsonl", &(0..=14), true)?;
    }
    Ok(())
}

/// Measures converting to each file format, tiling from each, and auditing the result.
pub fn measure_formats(args: &Args, directory: &Path) -> Result<()> {
    features::write_buildings(args.seed, 300_000, create_file(directory, "in.geojsonl")?)?;
    let zooms = 10..=16;
    let (baseline, tippecanoe) =
        compare_with_tippecanoe(directory, "300,000 buildings", "in.geojsonl", &zooms, false)?;
    let mut inputs = Vec::new();
    for extension in ["geojson", "fgb", "gpkg", "parquet", "csv"] {
        measure(directory, &format!("$TOCHI convert in.geojsonl -o out.{extension}"))?
            .print(&format!("`tochi convert` to `.{extension}`"), baseline);
        inputs.push((extension, format!("$TOCHI convert in.geojsonl -o in.{extension}")));
    }
    inputs.push(("geojson.gz", "gzip -k in.geojson".into()));
    if is_on_path("ogr2ogr") {
        inputs.push(("shp", "ogr2ogr in.shp in.fgb".into()));
    }
    for (extension, convert) in inputs {
        measure_once(directory, &convert)?;
        let measured = measure(
            directory,
            &format!("$TOCHI tiles {} {NO_LIMITS} in.{extension}", format_flags(&zooms)),
        )?;
        let ratio = tippecanoe.map(|tippecanoe| {
            format!(", {:.0} times tippecanoe's speed", tippecanoe.seconds / measured.seconds)
        });
        measured.print(
            &format!("`tochi tiles` from `.{extension}`{}", ratio.unwrap_or_default()),
            baseline,
        );
    }
    measure_once(
        directory,
        &format!(
            "$TOCHI tiles {} {NO_LIMITS} in.fgb && mv out.pmtiles kept.pmtiles",
            format_flags(&zooms)
        ),
    )?;
    measure(directory, "$TOCHI audit kept.pmtiles --against in.fgb")?
        .print("`tochi audit --against`", baseline);
    Ok(())
}

/// Measures how tiling scales from 300,000 buildings to 3 million, with and without a memory limit.
pub fn measure_scaling(args: &Args, directory: &Path) -> Result<()> {
    features::write_buildings(args.seed, 300_000, create_file(directory, "small.geojsonl")?)?;
    features::write_buildings(args.seed, 3_000_000, create_file(directory, "large.geojsonl")?)?;
    let measure_tiling = |arguments: &str| {
        measure(directory, &format!("$TOCHI tiles {} {arguments}", format_flags(&(10..=16))))
    };
    print_table_header("`tochi tiles`, zooms 10 to 16");
    let baseline = measure_tiling(&format!("{NO_LIMITS} small.geojsonl"))?
        .print_as_baseline("300,000 buildings");
    measure_tiling(&format!("{NO_LIMITS} large.geojsonl"))?.print("3 million", baseline);
    measure_tiling(&format!("{NO_LIMITS} --memory 500MB large.geojsonl"))?
        .print("3 million, `--memory 500MB`", baseline);
    measure_tiling("--memory 500MB large.geojsonl")?.print("The same with the limits on", baseline);
    Ok(())
}
