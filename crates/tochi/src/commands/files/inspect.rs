//! The command `inspect`: describes an input or a tile archive, or generates a template for a recipe (the
//! TOML configuration that imports a dataset as a layer).

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail};
use indicatif::{DecimalBytes, HumanCount};
use serde::Serialize;
use serde_json::json;
use tochi_formats::{Column, FeatureTable, Schema, UndeclaredCrs};
use tochi_model::Diagnostics;
use tochi_pipeline::report::get_record_noun;
use tochi_pipeline::{ProgressCounter, Stage};
use tochi_sources::{
    DataSource, DatasetSummary, DetectedInput, Inputs, RecipeCatalog, describe_datasets,
    generate_recipe_template,
};
use tochi_tiles::archive::Archive;
use tochi_tiles::statistics::Statistics;

use super::has_pmtiles_extension;
use crate::app::App;
use crate::cli::Inspect;
use crate::output::text::format_count;

/// The features of an input in a general format, such as GeoJSON, as opposed to a known dataset.
#[derive(Serialize)]
struct LayerSummary {
    name: String,
    #[serde(rename = "features")]
    feature_count: u64,
    /// The number of features of each geometry type.
    geometries: BTreeMap<&'static str, u64>,
    bounds: Option<[f64; 4]>,
    columns: Vec<Column>,
}

impl LayerSummary {
    fn new(name: String, schema: Schema) -> Self {
        let mut geometries = BTreeMap::new();
        for (header, count) in schema.geometry_counts {
            *geometries.entry(header.kind.name()).or_default() += count;
        }
        Self {
            name,
            feature_count: schema.feature_count,
            geometries,
            bounds: schema.bounds,
            columns: schema.columns,
        }
    }
}

/// Reads the whole input, and prints what it contains.
pub fn run(args: &Inspect, app: &App) -> Result<()> {
    if has_pmtiles_extension(&args.path) {
        let statistics =
            read_statistics(&args.path).with_context(|| args.path.display().to_string())?;
        return app.console.print_result(&statistics, format_statistics(&statistics)?);
    }

    let progress = app.console.create_progress();
    let mut diagnostics = Diagnostics::default();
    let Inputs { detected, mut features } = Inputs::open(
        &args.path,
        args.input_options.encoding.encoding,
        &app.recipes,
        &mut diagnostics,
    )?;
    let get_size = |input: &DetectedInput| input.document.main_file().size();
    let counter =
        ProgressCounter::start(&progress, Stage::Parse, detected.iter().map(get_size).sum());
    let edition = args.input_options.edition.as_ref();
    let datasets = describe_datasets(&detected, edition, |input| counter.add(get_size(input)))?;
    for source in &mut features {
        source.crs = args.input_options.crs;
        source.undeclared_crs = UndeclaredCrs::AssumeJgd;
    }
    let mut layers = Vec::new();
    for table in FeatureTable::group_by_layer(features) {
        let (schema, table_diagnostics) =
            table.describe(&progress.create_callback(Stage::Parse))?;
        diagnostics.merge(table_diagnostics);
        layers.push(LayerSummary::new(table.name, schema));
    }
    drop(progress);

    if args.recipe {
        let recipe = draft_layer_recipe(&args.path, &layers)?;
        return app.console.print_result(&json!({ "recipe": recipe }), &recipe);
    }
    let mut text = String::new();
    for dataset in &datasets {
        write_dataset(&mut text, dataset, &app.recipes)?;
    }
    for layer in &layers {
        write_layer(&mut text, layer)?;
    }
    let notes: Vec<_> = diagnostics.format_lines().collect();
    text += &notes.join("\n");
    app.console
        .print_result(&json!({ "datasets": datasets, "layers": layers, "notes": notes }), text)
}

/// Drafts the recipe of the input at `path`, which must have exactly one layer.
fn draft_layer_recipe(path: &Path, layers: &[LayerSummary]) -> Result<String> {
    let [layer] = layers else {
        let names: Vec<_> = layers.iter().map(|layer| &*layer.name).collect();
        bail!(
            "{}: a recipe is drafted from one table of features, and this has {}; give it one file alone",
            path.display(),
            if names.is_empty() { "none".into() } else { names.join(", ") }
        );
    };
    let name = match path.file_name() {
        Some(file_name) if path.is_file() => file_name.to_string_lossy(),
        _ => (&layer.name).into(),
    };
    generate_recipe_template(&name, &layer.columns)
}

fn write_dataset(
    text: &mut String,
    dataset: &DatasetSummary,
    recipes: &RecipeCatalog,
) -> fmt::Result {
    let edition = dataset.edition.clone().unwrap_or_default();
    writeln!(text, "{}\n  source   {}\n  edition  {edition}", dataset.name, dataset.source)?;
    let noun = DataSource::parse(&dataset.source, recipes)
        .map_or("feature", |source| get_record_noun(&source));
    let records = format_count(dataset.records, noun);
    writeln!(text, "  holds    {records} in {}", format_count(dataset.files, "file"))?;
    if let Some(datum) = &dataset.datum {
        writeln!(text, "  datum    {datum}")?;
    }
    write_bounds(text, dataset.bounds)?;
    for (name, &count) in &dataset.counts {
        writeln!(text, "  {:>11}  {name}", HumanCount(count).to_string())?;
    }
    dataset.notes.iter().try_for_each(|note| writeln!(text, "  {note}"))
}

fn write_layer(text: &mut String, layer: &LayerSummary) -> fmt::Result {
    let geometry_counts: Vec<_> =
        layer.geometries.iter().map(|(kind, &count)| format_count(count, kind)).collect();
    let features = format_count(layer.feature_count, "feature");
    writeln!(text, "{}\n  holds    {features}: {}", layer.name, geometry_counts.join(", "))?;
    write_bounds(text, layer.bounds)?;
    for Column { name, kind, value_count } in &layer.columns {
        writeln!(text, "  {:>11}  {name} ({kind:?})", HumanCount(*value_count).to_string())?;
    }
    Ok(())
}

fn write_bounds(text: &mut String, bounds: Option<[f64; 4]>) -> fmt::Result {
    match bounds {
        Some(bounds) => writeln!(text, "  bounds   {bounds:.5?}"),
        None => Ok(()),
    }
}

fn read_statistics(path: &Path) -> Result<Statistics> {
    Statistics::from_archive(&Archive::open(File::open(path)?)?)
}

fn format_statistics(statistics: &Statistics) -> Result<String> {
    let mut text = format!("PMTiles archive of {}", format_count(statistics.tiles, "tile"));
    writeln!(text, ", {} of them distinct", HumanCount(statistics.distinct_tiles))?;
    writeln!(
        text,
        "  layers   {}\n  bounds   {:.5?}",
        statistics.layers.join(", "),
        statistics.bounds
    )?;
    writeln!(text, "  zoom      tiles       bytes  largest tile")?;
    for level in &statistics.zooms {
        writeln!(
            text,
            "  {:>4} {:>10} {:>11}  {} ({})",
            level.zoom,
            HumanCount(level.tiles).to_string(),
            DecimalBytes(level.bytes).to_string(),
            DecimalBytes(level.largest_tile_bytes.into()),
            level.largest_tile
        )?;
    }
    Ok(text)
}
