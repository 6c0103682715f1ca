//! Groups the input files of `tochi ingest` into units, each of which is admitted as a whole, and applies
//! the command's options to them. An edition is the publisher's date of a file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use tochi_formats::{FileEntry, TextEncoding};
use tochi_model::{Diagnostics, Edition};
use tochi_query::layers::FileList;
use tochi_sources::layers::grid;
use tochi_sources::{
    AddedCodes, DataSource, DetectedInput, DetectionError, DetectionResult, Recipe, RecipeCatalog,
    Violation, detect_inputs, get_registry_source,
};

use crate::db::runs::RunOptions;

/// The options of `tochi ingest`.
#[derive(Default)]
pub struct IngestOptions {
    /// The only source to ingest, or `None` for all that are detected.
    pub only_source: Option<DataSource>,
    /// The edition that overrides those in the file names.
    pub edition: Option<Edition>,
    /// The text encoding that overrides what the files declare.
    pub encoding: Option<TextEncoding>,
    /// Whether the files contain every record in their extent, even if their names do not say so.
    pub is_complete: bool,
    pub run_options: RunOptions,
}

/// A planned ingest of local files. Planning writes nothing; [`Run`](super::Run) executes it.
pub struct Ingest {
    pub(super) units: Vec<PlannedUnit>,
    /// With `--complete`, the files that together cover a layer file's region, by that file's path.
    pub(super) required_files: BTreeMap<String, FileList>,
    /// The errors of files that are too damaged to become a unit.
    pub(super) errors: Vec<String>,
    pub(super) diagnostics: Diagnostics,
    pub(super) run_options: RunOptions,
}

/// The documents of one source and edition that are admitted together.
#[derive(Default)]
pub(super) struct PlannedUnit {
    pub documents: Vec<DetectedInput>,
    /// Whether the documents are complete only because of `--complete`.
    pub is_declared_complete: bool,
    /// With `--edition`, the latest edition in the file names, which may be undated.
    pub named_edition: Option<Edition>,
}

impl Ingest {
    /// Detects the files under `paths` and groups them into units. Fails if none can be ingested.
    pub fn plan(
        paths: &[PathBuf],
        options: &IngestOptions,
        data_directory: &Path,
        recipes: &RecipeCatalog,
    ) -> Result<Self> {
        let DetectionResult { mut inputs, errors: detection_errors, mut diagnostics } =
            detect_inputs(
                paths,
                options.only_source.clone(),
                options.encoding,
                data_directory,
                recipes,
            )?;
        let rejections = reject_damaged_archives(&mut inputs, &detection_errors);
        let mut errors: Vec<_> =
            detection_errors.into_iter().map(|failure| failure.error).chain(rejections).collect();
        let layer_editions = resolve_layer_editions(
            &inputs,
            options.edition.as_ref(),
            &mut errors,
            &mut diagnostics,
        )?;
        if options.run_options.is_staged
            && let Some(input) = inputs.iter().find(|input| input.source.source().is_some())
        {
            bail!(input.document.main_file().error(
                "--stage is for layers, and this goes into the registry; try it with --dry-run"
            ));
        }

        let units = group_into_units(inputs, options, &layer_editions);
        let errors: Vec<_> = errors.iter().map(|error| format!("{error:#}")).collect();
        ensure!(!units.is_empty(), "{}", errors.join("\n"));
        let required_files =
            if options.is_complete { list_required_files(&units) } else { BTreeMap::new() };
        ensure!(
            required_files.is_empty() || errors.is_empty(),
            "--complete needs every file of a layer to be readable:\n{}",
            errors.join("\n")
        );
        let run_options = options.run_options.clone();
        Ok(Self { units, required_files, errors, diagnostics, run_options })
    }
}

/// Applies `--complete` and `--edition` to `inputs`, and groups them by source, dataset and edition.
/// A layer file that is not in `layer_editions` is skipped.
fn group_into_units(
    inputs: Vec<DetectedInput>,
    options: &IngestOptions,
    layer_editions: &BTreeMap<String, Edition>,
) -> Vec<PlannedUnit> {
    let mut units = BTreeMap::<_, PlannedUnit>::new();
    for mut input in inputs {
        let accepts_flag = |source| get_registry_source(source).accepts_complete_flag();
        let is_declared_complete = options.is_complete
            && !input.is_complete
            && input.source.source().is_some_and(accepts_flag);
        if is_declared_complete {
            input.is_complete = true;
            // Files outside a ZIP are complete only together, so they share one unit.
            if input.unit_path == input.document.main_file().path() {
                input.unit_path.clear();
            }
        }
        let named_edition = input.edition.clone();
        if input.source.recipe().is_some() {
            let Some(edition) = layer_editions.get(input.document.main_file().path()) else {
                continue;
            };
            input.edition = edition.clone();
        } else if let Some(edition) = &options.edition {
            input.edition = edition.clone();
        }
        let key = (input.source.name().to_owned(), input.unit_path.clone(), input.edition.clone());
        let unit = units.entry(key).or_default();
        unit.is_declared_complete |= is_declared_complete;
        if options.edition.is_some() {
            unit.named_edition = unit.named_edition.take().max(Some(named_edition));
        }
        unit.documents.push(input);
    }
    units.into_values().collect()
}

/// Removes from `inputs` all members of a layer's ZIP that has an unreadable member, because a ZIP
/// replaces the data of its whole region. Returns an error for each removed member.
fn reject_damaged_archives(
    inputs: &mut Vec<DetectedInput>,
    detection_errors: &[DetectionError],
) -> Vec<anyhow::Error> {
    let mut errors = Vec::new();
    inputs.retain(|input| {
        let main_file = input.document.main_file();
        let Some(zip) = main_file.zip() else { return true };
        if input.source.recipe().is_none() || input.unit_path != zip.path() {
            return true;
        }
        let is_damaged = detection_errors.iter().any(|error| error.is_in_zip(zip));
        if is_damaged {
            let cause = "not ingested, since another member of its ZIP cannot be read";
            errors.push(main_file.error(cause).into());
        }
        !is_damaged
    });
    errors
}

/// Returns, by the path of each layer file, the files that `--complete` declares to cover its
/// region. Grids and layers with a dedicated parser have their own coverage rules.
fn list_required_files(units: &[PlannedUnit]) -> BTreeMap<String, FileList> {
    let mut files_by_release = BTreeMap::<_, (&Recipe, Vec<&FileEntry>)>::new();
    for input in units.iter().flat_map(|unit| &unit.documents) {
        if let Some(recipe) = input.source.recipe()
            && !recipe.is_grid()
            && !recipe.has_dedicated_reader()
        {
            let release = (&recipe.name, recipe.get_release_edition(&input.edition));
            let (_, files) = files_by_release.entry(release).or_insert((recipe, Vec::new()));
            files.push(input.document.main_file());
        }
    }
    let releases = files_by_release.into_values();
    releases.flat_map(|(recipe, files)| recipe.list_sibling_files(&files)).collect()
}

/// Returns the edition of each layer file that is to be ingested, by its path. A file that is left
/// out is reported in `errors` or `diagnostics`.
fn resolve_layer_editions(
    inputs: &[DetectedInput],
    requested_edition: Option<&Edition>,
    errors: &mut Vec<anyhow::Error>,
    diagnostics: &mut Diagnostics,
) -> Result<BTreeMap<String, Edition>> {
    let codes = AddedCodes::default();
    let mut grid_files = Vec::new();
    let mut other_inputs: Vec<_> = inputs
        .iter()
        .filter(|input| input.source.recipe().is_some_and(|recipe| !recipe.is_grid()))
        .collect();
    for (input, opened) in grid::open_grid_files(inputs, requested_edition, &codes) {
        match opened {
            Ok(file) => grid_files.push(file),
            // The parse job repeats the check with the accepted codes, and can hold the unit.
            Err(error) if !Violation::from_error(&error).is_empty() => other_inputs.push(input),
            Err(error) => errors.push(error),
        }
    }
    let mut editions: BTreeMap<_, _> = grid::select_one_per_mesh(&grid_files, diagnostics)?
        .iter()
        .map(|file| (file.main_file().path().to_owned(), Edition::from_year(file.year)))
        .collect();
    for input in other_inputs {
        let main_file = input.document.main_file();
        let year = requested_edition.and_then(Edition::year).or(input.edition.year());
        let edition =
            if input.source.recipe().is_some_and(|recipe| recipe.accepts_undated_file(main_file)) {
                requested_edition.unwrap_or(&input.edition).clone()
            } else if let Some(year) = year {
                Edition::from_year(year)
            } else {
                errors.push(main_file.error("the file records no year; give --edition").into());
                continue;
            };
        editions.insert(main_file.path().to_owned(), edition);
    }
    Ok(editions)
}
