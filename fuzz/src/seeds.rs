//! Generates small seed files of every format that tochi reads.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tochi_formats::{FeatureTable, Format};
use tochi_model::Diagnostics;
use tochi_sample::town::Town;
use tochi_sample::{citygml, features, landuse, osm, reinfolib};
use tochi_sources::Inputs;
use tochi_tiles::archive::ArchiveDescription;
use tochi_tiles::features::{AttributeFilter, FeatureTiler, TileLimits};

const MAX_SEED_BYTES: u64 = 128 << 10;
const TILER_MEMORY_BYTES: u64 = 16 << 20;

/// Writes the seeds with `extension`, each in its own subdirectory with its companion files.
pub fn write_seeds(extension: &str, directory: &Path) -> Result<Vec<PathBuf>> {
    let source_directory = directory.join("all");
    fs::create_dir(&source_directory)?;
    write_sources(&source_directory)?;
    write_general_formats(&source_directory)?;
    let entries =
        tochi_formats::list_files_keeping_zips(&source_directory, &|_| extension == "zip")?.entries;
    let seeds = entries
        .iter()
        .filter(|entry| entry.has_extension(extension) && entry.size() < MAX_SEED_BYTES);
    let copy_seed = |(seed_index, seed): (usize, &tochi_formats::FileEntry)| {
        let seed_directory = directory.join(seed_index.to_string());
        fs::create_dir(&seed_directory)?;
        // A seed needs the files that share its stem, such as the other parts of a Shapefile.
        let is_part = tochi_formats::vector::shapefile::is_shapefile_part;
        let is_companion = |other: &&tochi_formats::FileEntry| {
            other.path_stem() == seed.path_stem() && (is_part(other) == is_part(seed))
        };
        for entry in entries.iter().filter(is_companion) {
            io::copy(&mut entry.open()?, &mut File::create(seed_directory.join(entry.name()))?)?;
        }
        Ok(seed_directory.join(seed.name()))
    };
    seeds.enumerate().map(copy_seed).collect()
}

/// Writes a small file of each publisher's dataset.
fn write_sources(directory: &Path) -> Result<()> {
    let mut town = Town::new(3, 200.0)?;
    town.write_enrichment_files(directory)?;
    town.buildings.truncate(2);
    town.ways.truncate(3);
    town.write_registry_files(directory)?;
    town.write_addresses(directory)?;
    town.write_layers(directory)?;
    fs::write(directory.join("map.osm"), osm::encode_xml(&town.ways, "")?)?;
    fs::write(directory.join("city.gml"), citygml::build_document(&town.buildings[..1]))?;
    let sale = reinfolib::Sale {
        city: "11999".into(),
        district: "本町".into(),
        kind: "宅地(土地)",
        category: "不動産取引価格情報",
        year: 2024,
        quarter: 1,
        price: 9_000_000,
        area: "2,000㎡以上".into(),
    };
    fs::write(directory.join("sales.json"), reinfolib::build_sales_response(&[sale]))?;
    let cells = landuse::assign_classes(1, 2021, landuse::list_cells("5339".parse()?, 0..3, 0..3));
    let (name, bytes) = landuse::build_zip_archive(2021, "5339".parse()?, &cells)?;
    fs::write(directory.join(name), bytes)?;

    let mut workbook = rust_xlsxwriter::Workbook::new();
    workbook.add_worksheet().write_row_matrix(
        0,
        0,
        [["認定日", "マンション名", "所在地"], ["令和5年4月3日", "架空荘", "埼玉県架空市本町1-1"]],
    )?;
    Ok(workbook.save(directory.join("mankan.xlsx"))?)
}

/// Writes the same few features in each general geospatial format, and as a PMTiles archive.
fn write_general_formats(directory: &Path) -> Result<()> {
    let geojsonl_path = directory.join("shapes.geojsonl");
    let no_progress = &|_, _| ();
    let mut file = File::create(&geojsonl_path)?;
    features::write_buildings(1, 2, &mut file)?;
    features::write_lines(1, 1, &mut file)?;
    features::write_points(1, 1, &mut file)?;
    let open_features = || {
        anyhow::Ok(
            Inputs::open(
                &geojsonl_path,
                None,
                &tochi_sources::RecipeCatalog::default(),
                &mut Diagnostics::default(),
            )?
            .features,
        )
    };
    let replace_existing = false;
    for (format, name) in [
        (Format::GeoJson, "a.geojson"),
        (Format::FlatGeobuf, "b.fgb"),
        (Format::GeoPackage, "c.gpkg"),
        (Format::GeoParquet, "d.parquet"),
        (Format::Csv, "e.csv"),
    ] {
        format.write(
            &FeatureTable::group_by_layer(open_features()?),
            &directory.join(name),
            replace_existing,
            no_progress,
        )?;
    }
    fs::copy(&geojsonl_path, directory.join("lines.geojson"))?;
    let archive = File::create(directory.join("map.pmtiles"))?;
    FeatureTiler::read(
        &open_features()?,
        &AttributeFilter::default(),
        TILER_MEMORY_BYTES,
        no_progress,
    )?
    .write_archive(
        13..=14,
        TileLimits::default(),
        &ArchiveDescription::default(),
        None,
        archive,
        no_progress,
    )
    .map(drop)
}
