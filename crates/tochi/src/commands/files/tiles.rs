//! The command `tiles`: builds a PMTiles archive from vector features or from the land-use mesh (a raster
//! of land-use codes).

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::{DecimalBytes, HumanCount};
use serde::Serialize;
use tochi_formats::{FeatureSource, FeatureTable, OutputFile};
use tochi_model::{Diagnostics, Edition};
use tochi_pipeline::Stage;
use tochi_query::layers::describe_archive;
use tochi_tiles::archive::{ArchiveDescription, ArchiveSummary};
use tochi_tiles::features::{AttributeFilter, FeatureTiler, ThinningCounts, TileLimits};
use tochi_tiles::grid::{GridTileOptions, Raster};

use super::has_pmtiles_extension;
use super::inputs::{GridInput, InputPath, LoadedGrid, OpenedInputs};
use crate::app::App;
use crate::cli::{TileLimit, Tiles, Zoom};
use crate::output::progress::ProgressDisplay;
use crate::output::text::format_count;

const DEFAULT_ZOOMS: RangeInclusive<u8> = 0..=14;
const DEFAULT_MEMORY_BYTES: u64 = 2_000_000_000;

/// The result of the command.
#[derive(Serialize)]
struct TilingReport {
    output: String,
    /// The number of features or, for the land-use mesh, of cells with data.
    #[serde(rename = "features")]
    feature_count: u64,
    archive: ArchiveSummary,
    /// What was omitted at each zoom.
    thinned: BTreeMap<u8, ThinningCounts>,
    notes: Vec<String>,
}

/// Builds the archive. The tiler uses about `memory_limit` bytes, and scratch space beyond that.
pub fn run(args: &Tiles, memory_limit: Option<u64>, app: &App) -> Result<()> {
    ensure!(
        has_pmtiles_extension(&args.output),
        "{}: tiles are written as PMTiles, so the name must end in .pmtiles",
        args.output.display()
    );
    let output = OutputFile::create(&args.output, args.force)?;
    let progress = app.console.create_progress();
    let mut diagnostics = Diagnostics::default();
    let inputs = OpenedInputs::open(
        &list_input_paths(args),
        &args.input_options,
        &app.recipes,
        &mut diagnostics,
    )?;

    let builder = ArchiveBuilder { args, output: &output, progress: &progress };
    let report = if let ([], [grid]) = (inputs.features.as_slice(), inputs.grids.as_slice()) {
        builder.build_from_grid(grid, diagnostics)?
    } else {
        let mut sources = inputs.into_features(&args.input_options, &progress, &mut diagnostics)?;
        FeatureTable::drop_attribute_tables(&mut sources, &mut diagnostics);
        builder.build_from_features(
            &sources,
            memory_limit.unwrap_or(DEFAULT_MEMORY_BYTES),
            diagnostics,
        )?
    };
    output.commit()?;
    drop(progress);
    app.console.print_result(&report, &report)
}

/// Returns the positional inputs and those of `-L`, or else standard input. `--layer` overrides every name.
fn list_input_paths(args: &Tiles) -> Vec<InputPath<'_>> {
    let layer = args.layer.as_deref();
    let mut paths: Vec<_> = args.inputs.iter().map(|path| InputPath { path, layer }).collect();
    for (name, path) in &args.named_layers {
        paths.push(InputPath { path, layer: layer.or(Some(name)) });
    }
    if paths.is_empty() {
        paths.push(InputPath { path: Path::new("-"), layer });
    }
    paths
}

/// Returns the zoom range. If only one end is given, the default of the other moves as far as needed to keep
/// the range non-empty.
fn resolve_zooms(
    minimum: Option<u8>,
    maximum: Option<Zoom>,
    defaults: &RangeInclusive<u8>,
    guessed_maximum: u8,
) -> RangeInclusive<u8> {
    let maximum = match maximum {
        Some(Zoom::Level(zoom)) => zoom,
        Some(Zoom::Guess) => guessed_maximum.max(minimum.unwrap_or(0)),
        None => (*defaults.end()).max(minimum.unwrap_or(0)),
    };
    minimum.unwrap_or((*defaults.start()).min(maximum))..=maximum
}

struct ArchiveBuilder<'a> {
    args: &'a Tiles,
    output: &'a OutputFile,
    progress: &'a ProgressDisplay,
}

impl ArchiveBuilder<'_> {
    fn build_from_grid(
        &self,
        input: &GridInput,
        mut diagnostics: Diagnostics,
    ) -> Result<TilingReport> {
        let Self { args, output, progress } = *self;
        let LoadedGrid { grid, recipe, year } =
            input.load(&args.input_options, progress, &mut diagnostics)?;
        let description =
            self.override_description(describe_archive(&recipe.about, &Edition::from_year(year)));
        let default_zooms = recipe.zooms();
        let options = GridTileOptions {
            layer: input.layer.as_deref().unwrap_or(&recipe.name).into(),
            attributes: self.create_attribute_filter(),
            zooms: resolve_zooms(
                args.minimum_zoom,
                args.maximum_zoom,
                &default_zooms,
                *default_zooms.end(),
            ),
            is_per_cell: args.cells,
        };
        let archive = grid
            .write_archive(
                &options,
                &description,
                None,
                output.file(),
                &progress.create_callback(Stage::Tile),
            )
            .map_err(|error| output.add_error_context(error))?;
        Ok(TilingReport {
            output: args.output.display().to_string(),
            feature_count: grid.rasters.values().map(Raster::count_cells_with_data).sum(),
            archive,
            thinned: BTreeMap::new(),
            notes: diagnostics.format_lines().collect(),
        })
    }

    fn build_from_features(
        &self,
        sources: &[FeatureSource<'_>],
        memory_bytes: u64,
        mut diagnostics: Diagnostics,
    ) -> Result<TilingReport> {
        let Self { args, output, progress } = *self;
        let filter = self.create_attribute_filter();
        let mut tiler = FeatureTiler::read(
            sources,
            &filter,
            memory_bytes,
            &progress.create_callback(Stage::Parse),
        )?;
        diagnostics.merge(std::mem::take(&mut tiler.diagnostics));
        let zooms =
            resolve_zooms(args.minimum_zoom, args.maximum_zoom, &DEFAULT_ZOOMS, tiler.guess_zoom());
        tiler.check_disk_space(output.directory(), zooms.len())?;

        let mut limits = TileLimits::default();
        if args.is_limit_disabled(TileLimit::Size) {
            limits.tile_bytes = None;
        }
        if args.is_limit_disabled(TileLimit::FeatureCount) {
            limits.features = None;
        }
        let description = self.override_description(describe_sources(sources)?);
        let (archive, thinned) = tiler
            .write_archive(
                zooms,
                limits,
                &description,
                None,
                output.file(),
                &progress.create_callback(Stage::Draw),
            )
            .map_err(|error| output.add_error_context(error))?;
        if limits.tile_bytes.is_some_and(|limit| archive.largest_tile_bytes > limit) {
            let reason = "zooms with a tile over 500 kB, since the highest holds every feature \
                          (a higher -z divides it)";
            diagnostics.add(reason, archive.max_zoom);
        }
        Ok(TilingReport {
            output: args.output.display().to_string(),
            feature_count: tiler.feature_count(),
            archive,
            thinned,
            notes: diagnostics.format_lines().collect(),
        })
    }

    fn create_attribute_filter(&self) -> AttributeFilter {
        AttributeFilter { include: self.args.include.clone(), exclude: self.args.exclude.clone() }
    }

    /// Applies `--name`, `--description` and `--attribution` to `defaults`.
    fn override_description(&self, defaults: ArchiveDescription) -> ArchiveDescription {
        let Tiles { name, description, attribution, .. } = self.args;
        ArchiveDescription {
            name: name.clone().unwrap_or(defaults.name),
            description: description.clone().unwrap_or(defaults.description),
            attribution: attribution.clone().unwrap_or(defaults.attribution),
        }
    }
}

/// Names the archive after its first layer, and not after the output file, so that its bytes do not depend on
/// where it is written.
fn describe_sources(sources: &[FeatureSource<'_>]) -> Result<ArchiveDescription> {
    let credits: BTreeSet<_> =
        sources.iter().filter_map(|source| source.credit.as_deref()).collect();
    Ok(ArchiveDescription {
        name: sources.first().context("there is nothing to tile")?.layer.clone(),
        attribution: Vec::from_iter(credits).join(" | "),
        ..ArchiveDescription::default()
    })
}

impl Display for TilingReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ArchiveSummary { tiles, bytes, largest_tile_bytes, min_zoom, max_zoom, .. } =
            self.archive;
        writeln!(
            f,
            "Wrote {}: {} in {} at zooms {min_zoom} to {max_zoom}, {}. The largest tile has {}.",
            self.output,
            format_count(self.feature_count, "feature"),
            format_count(tiles, "tile"),
            DecimalBytes(bytes),
            DecimalBytes(largest_tile_bytes.into())
        )?;
        for (zoom, counts) in &self.thinned {
            writeln!(f, "  zoom {zoom}: {}", format_thinning(counts))?;
        }
        f.write_str(&self.notes.join("\n"))
    }
}

fn format_thinning(counts: &ThinningCounts) -> String {
    let mut clauses = Vec::new();
    if counts.tiles > 0 {
        let omitted: Vec<_> =
            [(counts.points, "point"), (counts.lines, "line"), (counts.polygons, "polygon")]
                .into_iter()
                .filter(|&(count, _)| count > 0)
                .map(|(count, noun)| format_count(count, noun))
                .collect();
        let omitted =
            if omitted.is_empty() { "only detail".to_owned() } else { omitted.join(" and ") };
        clauses.push(format!("{} thinned by {omitted}", format_count(counts.tiles, "tile")));
    }
    if counts.too_small > 0 {
        clauses.push(format!("{} too small to draw", HumanCount(counts.too_small)));
    }
    clauses.join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_zoom_moves_to_keep_the_range_non_empty() {
        assert_eq!(resolve_zooms(None, None, &(4..=14), 9), 4..=14);
        assert_eq!(resolve_zooms(Some(16), None, &(4..=14), 9), 16..=16);
        assert_eq!(resolve_zooms(None, Some(Zoom::Level(2)), &(4..=14), 9), 2..=2);
        assert_eq!(resolve_zooms(Some(10), Some(Zoom::Guess), &(4..=14), 9), 10..=10);
    }
}
