//! Benchmarks ingesting one city into the building registry, and the commands that read it.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use indicatif::HumanCount;
use tochi_sample::town::Town;
use tochi_store::{Location, Store};

use crate::Args;
use crate::measure::{is_on_path, measure, measure_once, measure_with_setup, print_table_header};
use crate::workers::Database;

/// A town of this radius has about as many buildings as Tatebayashi, the real city that is measured.
pub const CITY_RADIUS_M: f64 = 3200.0;

/// Writes a synthetic town's registry files, and returns its building count.
pub fn write_town(directory: &Path, seed: u64, radius: f64) -> Result<HumanCount> {
    let town = Town::new(seed, radius)?;
    fs::create_dir(directory)?;
    town.write_registry_files(directory)?;
    Ok(HumanCount(town.buildings.len() as u64))
}

/// Measures the files of `--city`, or else a synthetic town, and prints the database size per building.
pub fn measure_city(args: &Args, directory: &Path) -> Result<()> {
    let inputs = directory.join("in");
    let title = if args.city.is_empty() {
        format!("A synthetic city of {} buildings", write_town(&inputs, args.seed, CITY_RADIUS_M)?)
    } else {
        fs::create_dir(&inputs)?;
        for file in &args.city {
            let name = file.file_name().context("--city takes files")?;
            fs::copy(file, inputs.join(name)).with_context(|| file.display().to_string())?;
        }
        "The city given".to_owned()
    };

    print_table_header(title);
    let baseline =
        measure(directory, "$TOCHI ingest in --data out")?.print_as_baseline("`tochi ingest`");
    let mut postgres_bytes = None;
    if let Some(url) = &args.postgres {
        let mut database = Database::connect(url)?;
        let script = format!("{} ingest in --data out", database.tochi);
        measure_with_setup(directory, &script, || database.recreate(directory))?
            .print("`tochi ingest` into PostgreSQL, on the same cores", baseline);
        postgres_bytes = Some(database.query_number("pg_database_size('tochi_bench')")?);
    }
    if is_on_path("ogr2ogr") {
        // GDAL reads unzipped files. Unzipping is not timed.
        fs::create_dir(directory.join("gml"))?;
        for entry in tochi_formats::list_files(&inputs)?
            .entries
            .iter()
            .filter(|entry| entry.has_extension("gml"))
        {
            std::io::copy(
                &mut entry.open()?,
                &mut File::create(directory.join("gml").join(entry.name()))?,
            )?;
        }
        let convert = "ogr2ogr -oo DOWNLOAD_SCHEMA=NO -oo WRITE_GFS=NO -nlt MULTIPOLYGON -f GeoJSONSeq out-{}.geojsonl gml/{}";
        let processes = rayon::current_num_threads();
        measure(directory, &format!("ls gml | xargs -P{processes} -I{{}} {convert}"))?.print(
            &format!("GDAL, only converting the CityGML, on {processes} processes"),
            baseline,
        );
    }
    measure(directory, "$TOCHI inspect in")?.print("`tochi inspect`, which only reads", baseline);
    measure_once(directory, "$TOCHI ingest in --data kept")?;
    measure(directory, "$TOCHI ingest in --data kept")?.print("`tochi ingest` again", baseline);
    measure(directory, "$TOCHI export buildings --data kept -o out.geojsonl")?
        .print("`tochi export buildings`", baseline);
    // Save the asset ID of the last exported building, for `show`.
    measure_once(
        directory,
        "$TOCHI export buildings --data kept -o - | tail -n 1 | grep -o 'DNK-[-0-9A-Z]*' | tail -n 1 > id",
    )?;
    measure(directory, "$TOCHI show --data kept $(cat id)")?.print("`tochi show`", baseline);
    measure(directory, "$TOCHI status --data kept")?.print("`tochi status`", baseline);
    measure(directory, "$TOCHI audit --data kept")?.print("`tochi audit`", baseline);

    let store = Store::open(&Location::embedded(directory.join("kept")))?;
    let building_count = store.db.read(tochi_query::buildings::current::count_buildings)?;
    let sqlite_bytes = fs::metadata(directory.join("kept/tochi.sqlite"))?.len();
    println!(
        "\nBytes of SQLite for each of {} buildings: {}",
        HumanCount(building_count),
        sqlite_bytes / building_count
    );
    if let Some(bytes) = postgres_bytes {
        println!("Of PostgreSQL: {}", bytes as u64 / building_count);
    }
    Ok(())
}
