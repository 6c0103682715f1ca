//! Opens the inputs of `tiles`, `convert` and `audit --against`.
//!
//! An input has either vector features or a grid: the land-use mesh, a raster of 100 m or 1 km cells that
//! is published as one Shapefile for each first-order mesh (grid square).

use std::io::IsTerminal;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use tochi_formats::FeatureSource;
use tochi_model::Diagnostics;
use tochi_pipeline::{ProgressCounter, Stage};
use tochi_sources::layers::grid::{self, GridFile};
use tochi_sources::{AddedCodes, DetectedInput, Inputs, Recipe, RecipeCatalog};
use tochi_tiles::grid::Grid;

use crate::cli::InputOptions;
use crate::output::progress::ProgressDisplay;

/// Without a data directory, only the built-in codes are known.
static NO_ADDED_CODES: LazyLock<AddedCodes> = LazyLock::new(AddedCodes::default);

/// A file, directory or ZIP from the command line, or `-` for standard input.
pub struct InputPath<'a> {
    pub path: &'a Path,
    /// The layer to put its features in, instead of the one that is named after each file.
    pub layer: Option<&'a str>,
}

/// The files of the land-use mesh that make up one layer.
pub struct GridInput {
    /// The layer's name, if the command line gives one.
    pub layer: Option<String>,
    pub files: Vec<DetectedInput>,
}

/// A grid that has been read into memory.
pub struct LoadedGrid<'a> {
    pub grid: Grid,
    pub recipe: &'a Recipe,
    /// The configuration of the grid's layer.
    pub year: u16,
}

/// All inputs of a command, of which only the headers have been read.
pub struct OpenedInputs {
    pub features: Vec<FeatureSource<'static>>,
    pub grids: Vec<GridInput>,
}

impl OpenedInputs {
    /// Opens each of `paths`, and adds a diagnostic for each file that is skipped.
    pub fn open(
        paths: &[InputPath<'_>],
        options: &InputOptions,
        recipes: &RecipeCatalog,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self> {
        let mut opened = Self { features: Vec::new(), grids: Vec::new() };
        for &InputPath { path, layer } in paths {
            ensure!(
                path != Path::new("-") || !std::io::stdin().is_terminal(),
                "name an input file, or pipe GeoJSON in"
            );
            let Inputs { detected, features } =
                Inputs::open(path, options.encoding.encoding, recipes, diagnostics)?
                    .with_records_as_features()?;
            for mut source in features {
                source.crs = options.crs;
                if let Some(layer) = layer {
                    source.layer = layer.into();
                }
                opened.add_feature_source(source);
            }
            opened.add_grid_files(layer, detected);
        }
        Ok(opened)
    }

    /// Ignores a repeated source, since a shell's wildcard names each component file of a Shapefile.
    fn add_feature_source(&mut self, source: FeatureSource<'static>) {
        let is_repeated = self
            .features
            .iter()
            .any(|other| other.origin == source.origin && other.layer == source.layer);
        if !is_repeated {
            self.features.push(source);
        }
    }

    fn add_grid_files(&mut self, layer: Option<&str>, files: Vec<DetectedInput>) {
        if let Some(input) = self.grids.iter_mut().find(|input| input.layer.as_deref() == layer) {
            input.files.extend(files);
        } else if !files.is_empty() {
            self.grids.push(GridInput { layer: layer.map(Into::into), files });
        }
    }

    /// Returns all inputs as feature sources. Each cell of a grid becomes a feature.
    pub fn into_features(
        self,
        options: &InputOptions,
        progress: &ProgressDisplay,
        diagnostics: &mut Diagnostics,
    ) -> Result<Vec<FeatureSource<'static>>> {
        let mut sources = self.features;
        for input in &self.grids {
            let LoadedGrid { grid, recipe, .. } = input.load(options, progress, diagnostics)?;
            let mut source = grid.into_features(input.layer.as_deref().unwrap_or(&recipe.name));
            source.credit = Some(recipe.about.credit.clone());
            source.notice = Some(recipe.about.notice().into());
            sources.push(source);
        }
        Ok(sources)
    }
}

impl GridInput {
    /// Reads the cells of one file for each mesh.
    pub fn load(
        &self,
        options: &InputOptions,
        progress: &ProgressDisplay,
        diagnostics: &mut Diagnostics,
    ) -> Result<LoadedGrid<'_>> {
        let all_files =
            grid::open_grid_files(&self.files, options.edition.as_ref(), &NO_ADDED_CODES)
                .into_iter()
                .map(|(_, file)| file)
                .collect::<Result<Vec<_>>>()?;
        let files = grid::select_one_per_mesh(&all_files, diagnostics)?;
        let first = files.first().context("there is no grid to read")?;
        let GridFile { recipe, year, .. } = *first;
        ensure!(
            options.crs.is_none(),
            first.main_file().error(
                "the land-use mesh is placed by its codes and its edition, so --crs does not apply"
            )
        );
        let total_bytes = files.iter().map(GridFile::table_bytes).sum();
        let counter = ProgressCounter::start(progress, Stage::Parse, total_bytes);
        let grid = grid::read_grid(&files, |file| counter.add(file.table_bytes()))?;
        Ok(LoadedGrid { grid, recipe, year })
    }
}
