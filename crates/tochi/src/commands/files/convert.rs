//! The command `convert`, and the writing of features that `export` shares with it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tochi_formats::{FeatureTable, Format};
use tochi_model::Diagnostics;
use tochi_pipeline::Stage;

use super::inputs::{InputPath, OpenedInputs};
use crate::app::App;
use crate::cli::Convert;
use crate::output::console::Console;
use crate::output::stderr::print_message;
use crate::output::text::format_count;

/// Converts the input to the format that the extension of `--output` names.
pub fn run(args: &Convert, app: &App) -> Result<()> {
    let progress = app.console.create_progress();
    let mut diagnostics = Diagnostics::default();
    let paths = [InputPath { path: &args.input, layer: None }];
    let inputs = OpenedInputs::open(&paths, &args.input_options, &app.recipes, &mut diagnostics)?;
    let mut sources = inputs.into_features(&args.input_options, &progress, &mut diagnostics)?;
    if args.layer.is_none() && Format::from_path(&args.output) != Some(Format::GeoPackage) {
        FeatureTable::drop_attribute_tables(&mut sources, &mut diagnostics);
    }
    let mut tables = FeatureTable::group_by_layer(sources);
    if let Some(layer) = &args.layer {
        let names = tables.iter().map(|table| table.name.clone()).collect::<Vec<_>>().join(", ");
        tables.retain(|table| table.name == *layer);
        ensure!(!tables.is_empty(), "{} has no layer {layer}, only {names}", args.input.display());
    }
    drop(progress);
    write_tables(&tables, &args.output, args.force, diagnostics, &[], app.console)
}

/// Writes `tables` to the file `output`, and prints a summary with `diagnostics` and `credits`. If `output`
/// is `-`, the features go to standard output as GeoJSON lines, and there is no summary.
pub fn write_tables(
    tables: &[FeatureTable<'_>],
    output: &Path,
    overwrite: bool,
    mut diagnostics: Diagnostics,
    credits: &[String],
    console: Console,
) -> Result<()> {
    let progress = console.create_progress();
    if output.as_os_str() == "-" {
        for table in tables {
            let (_, write_diagnostics) = table
                .write_geojson_lines(std::io::stdout(), &progress.create_callback(Stage::Write))?;
            diagnostics.merge(write_diagnostics);
        }
        diagnostics.format_lines().for_each(print_message);
        tables.iter().filter_map(FeatureTable::join_notices).for_each(print_message);
        return Ok(());
    }
    let output_name = output.display().to_string();
    let format = Format::from_path(output)
        .with_context(|| format!("{output_name}: the name must end in {}", Format::EXTENSIONS))?;
    let (feature_count, write_diagnostics) =
        format.write(tables, output, overwrite, &progress.create_callback(Stage::Write))?;
    drop(progress);
    diagnostics.merge(write_diagnostics);
    let notes: Vec<_> = diagnostics.format_lines().collect();
    console.print_result(
        &json!({ "output": output_name, "features": feature_count, "notes": notes, "credits": credits }),
        format_args!(
            "Wrote {} to {output_name}.\n{}",
            format_count(feature_count, "feature"),
            [&notes, credits].concat().join("\n")
        ),
    )
}
