//! Lists the files under one path, and determines the layer or the registry source of each.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use tochi_formats::table::csv::has_csv_extension;
use tochi_formats::table::text_table;
use tochi_formats::vector::csv::{SidecarIndex, is_sidecar};
use tochi_formats::vector::shapefile::{self, Shapefile};
use tochi_formats::{FileEntry, FileListing, TextEncoding, list_files_keeping_zips};
use tochi_model::{Check, Diagnostics, Edition, InputError, Source};

use crate::layers::{detect as layer_detection, grid as layer_grid};
use crate::parse::{Document, SNIFFED_BYTES};
use crate::recipe::{DataSource, Recipe, RecipeCatalog};
use crate::registry::{get_registry_source, iter_registry_sources, plateau};
use crate::source::{DetectedInput, FileProbe, RegistrySource};
use crate::tables::has_table_extension;

/// The number of files that an error message names.
const MAX_LISTED_FILES: usize = 20;

/// A file that could not be inspected, such as a truncated ZIP.
#[derive(Debug)]
pub struct DetectionError {
    /// The displayed path of the file, if it is known.
    file: Option<String>,
    pub error: anyhow::Error,
}

impl DetectionError {
    fn new(file: &FileEntry, error: anyhow::Error) -> Self {
        Self { file: Some(file.to_string()), error }
    }

    /// Takes the file from `error`, if that is an [`InputError`].
    fn from_error(error: impl Into<anyhow::Error>) -> Self {
        let error = error.into();
        let file = error.downcast_ref::<InputError>().map(|error| error.file().to_owned());
        Self { file, error }
    }

    /// Returns whether the file is a member of `zip`, or of a ZIP inside it.
    pub fn is_in_zip(&self, zip: &FileEntry) -> bool {
        self.file.as_ref().is_some_and(|file| file.starts_with(&format!("{zip}/")))
    }
}

/// The files under one path, by the outcome of detection.
pub struct ClassifiedFiles {
    pub detected: Vec<DetectedInput>,
    pub unrecognized: Vec<FileEntry>,
    pub errors: Vec<DetectionError>,
}

impl ClassifiedFiles {
    /// Classifies the files under `path`, except those that only `tochi ingest` reads. `requested` is the
    /// source that `--as` names, and `encoding` is the value of `--encoding`.
    pub fn from_path(
        path: &Path,
        requested: Option<&DataSource>,
        encoding: Option<TextEncoding>,
        recipes: &RecipeCatalog,
    ) -> Result<Self> {
        let FileListing { entries, errors } =
            list_files_keeping_zips(path, &layer_detection::is_package)?;
        let is_only_file = entries.iter().filter(|file| !is_sidecar(file)).count() == 1;
        let detector = Detector { recipes, requested, is_only_file };
        let sidecar_index = SidecarIndex::new(&entries);
        let is_named_directly = path.is_file() && entries.iter().all(|file| file.zip().is_none());
        let mut files = Self {
            detected: Vec::new(),
            unrecognized: Vec::new(),
            errors: errors.into_iter().map(DetectionError::from_error).collect(),
        };
        let entries = entries.into_iter().map(|entry| entry.with_encoding(encoding));
        let (shapefile_parts, single_files): (Vec<_>, Vec<_>) =
            entries.partition(shapefile::is_shapefile_part);
        let mut documents: Vec<_> =
            single_files.into_iter().map(|file| Ok(Document::File(file))).collect();
        for shapefile in Shapefile::group_parts(shapefile_parts) {
            documents.push(shapefile.map(|shapefile| Document::Shapefile(Box::new(shapefile))));
        }
        for document in documents {
            let document = match document {
                Ok(document) => document,
                Err(error) => {
                    files.errors.push(DetectionError::from_error(error));
                    continue;
                }
            };
            let main_file = document.main_file();
            let prj = has_csv_extension(main_file)
                .then(|| sidecar_index.find_sidecars(main_file).prj)
                .flatten();
            match detector.assign_source(&document) {
                Ok(Some(source)) => {
                    let document = match prj.filter(|_| reads_generic_features(&source)) {
                        Some(prj) => Document::Group([main_file.clone(), prj].into()),
                        None => document,
                    };
                    files.detected.push(build_input(&source, document, is_named_directly));
                }
                Ok(None) => {
                    // A `.prj` on disk is found again when its table is opened.
                    let zipped_prj = prj.filter(|prj| prj.zip().is_some());
                    files.unrecognized.extend(document.files().cloned().chain(zipped_prj));
                }
                Err(error) => files.errors.push(DetectionError::new(document.main_file(), error)),
            }
        }
        plateau::attach_code_lists(&mut files.detected, &files.unrecognized);
        files.remove_duplicate_layer_files();
        Ok(files)
    }

    /// Moves the layer files that repeat another in a different format to `unrecognized`.
    fn remove_duplicate_layer_files(&mut self) {
        let layer_files = self.detected.iter().filter_map(|input| {
            let recipe = input.source.recipe()?;
            Some((&**recipe, input.document.main_file()))
        });
        let paths = layer_detection::find_duplicate_paths(layer_files);
        for duplicate in
            self.detected.extract_if(.., |input| paths.contains(input.document.main_file().path()))
        {
            self.unrecognized.extend(duplicate.document.files().cloned());
        }
    }

    /// Offers the unrecognized files to [`RegistrySource::detect_for_ingest`] of each source.
    pub fn detect_ingest_only_sources(&mut self, requested: Option<Source>) {
        let mut used_paths = BTreeSet::new();
        for file in self.unrecognized.iter().filter(|file| !plateau::is_companion(file)) {
            let probe = FileProbe::new(file, requested);
            let outcome = iter_registry_sources().find_map(|source| {
                Some((source.source(), source.detect_for_ingest(&probe).transpose()?))
            });
            match outcome {
                Some((source, Ok(document))) => {
                    used_paths.extend(document.files().map(|file| file.path().to_owned()));
                    self.detected.push(build_input(&source.into(), document, false));
                }
                Some((_, Err(error))) => self.errors.push(DetectionError::new(file, error)),
                None => {}
            }
        }
        self.unrecognized.retain(|file| !used_paths.contains(file.path()));
    }
}

/// The options of detection under one path.
struct Detector<'a> {
    recipes: &'a RecipeCatalog,
    /// The source that `--as` names.
    requested: Option<&'a DataSource>,
    /// Whether the path contains one file besides sidecars. It is then inspected whatever its extension.
    is_only_file: bool,
}

impl Detector<'_> {
    /// Returns the detected source of `document`, or else the requested one if that accepts it.
    fn assign_source(&self, document: &Document) -> Result<Option<DataSource>> {
        if is_sidecar(document.main_file()) {
            return Ok(None);
        }
        let detected = self.detect_source(document)?;
        Ok(detected.or_else(|| {
            self.requested.filter(|source| self.accepts_override(source, document)).cloned()
        }))
    }

    /// Detects by file name first, and then by contents. A corrupt file with a known name thus reaches its
    /// parser, whose error is more precise than "unrecognized".
    fn detect_source(&self, document: &Document) -> Result<Option<DataSource>> {
        let file = document.main_file();
        if let Some(recipe) = self.find_recipe_by_file_name(file)? {
            return Ok(Some(DataSource::Layer(recipe)));
        }
        if let Some(source) = find_registry_source(|source| source.matches_document(document)) {
            return Ok(Some(source));
        }
        if let Document::Shapefile(shapefile) = document {
            return self.detect_shapefile(shapefile);
        }
        if let Some(format) = layer_detection::detect_format(file, self.is_only_file)? {
            return Ok(Some(DataSource::Layer(self.recipes.get_by_format(format)?)));
        }
        let may_be_xml = self.is_only_file
            || (file.has_extension("gml") || file.has_extension("xml"))
                && !plateau::is_companion(file);
        if !may_be_xml {
            return Ok(None);
        }
        let head = file.read_head_text(SNIFFED_BYTES)?;
        let is_xml = head.trim_start().starts_with('<');
        Ok(find_registry_source(|source| is_xml && source.matches_xml_head(&head)))
    }

    /// Returns the recipe whose name patterns match `file`. Several are an error, unless one is requested.
    fn find_recipe_by_file_name(&self, file: &FileEntry) -> Result<Option<Arc<Recipe>>> {
        let requested = self.requested.and_then(DataSource::recipe);
        let mut matching = self.recipes.list_in_use()?;
        matching.extend(requested.cloned());
        matching.retain(|recipe| layer_detection::is_layer_file(recipe, file));
        if let Some(requested) = requested
            && matching.iter().any(|recipe| recipe.name == requested.name)
        {
            return Ok(Some(Arc::clone(requested)));
        }
        // A user's recipe, or another source that `--as` names, takes precedence over these.
        if self.requested.is_some() || matching.iter().any(|recipe| !recipe.is_overridable()) {
            matching.retain(|recipe| !recipe.is_overridable());
        }
        if let [first, second, ..] = &matching[..] {
            bail!(file.error(format!(
                "the file's name fits both {} and {}; choose with --as",
                first.name, second.name
            )));
        }
        Ok(matching.pop())
    }

    fn detect_shapefile(&self, shapefile: &Shapefile) -> Result<Option<DataSource>> {
        if let Some(recipe) = layer_grid::find_recipe_by_name(self.recipes, shapefile)? {
            return Ok(Some(DataSource::Layer(recipe)));
        }
        let table = shapefile.open_table()?;
        if let Some(source) = find_registry_source(|source| source.matches_dbf_columns(&table)) {
            return Ok(Some(source));
        }
        Ok(layer_grid::find_recipe_by_columns(self.recipes, &table)?.map(DataSource::Layer))
    }

    /// Returns whether `--as` can assign the unrecognized `document` to `source`.
    fn accepts_override(&self, source: &DataSource, document: &Document) -> bool {
        let file = document.main_file();
        match source {
            DataSource::Registry(source) => {
                get_registry_source(*source).accepts_override(document, self.is_only_file)
            }
            DataSource::Layer(recipe) if matches!(document, Document::Shapefile(_)) => {
                recipe.is_grid()
                    || !recipe.has_dedicated_reader() && recipe.get_file_series(file).is_none()
            }
            DataSource::Layer(recipe) => {
                self.is_only_file
                    && !recipe.is_grid()
                    && (layer_detection::has_feature_extension(file)
                        || recipe.has_dedicated_reader())
            }
        }
    }
}

/// Returns whether `source` is a layer that takes its positions from the columns of a CSV file.
fn reads_generic_features(source: &DataSource) -> bool {
    source.recipe().is_some_and(|recipe| !recipe.is_grid() && recipe.reader().has_generic_format())
}

fn find_registry_source(is_match: impl Fn(&dyn RegistrySource) -> bool) -> Option<DataSource> {
    iter_registry_sources().find(|&source| is_match(source)).map(|source| source.source().into())
}

/// Returns the input for `document`, with the unit and the edition that its path implies.
fn build_input(source: &DataSource, document: Document, is_named_directly: bool) -> DetectedInput {
    let mut input = DetectedInput::new(source.clone(), document);
    match source {
        DataSource::Registry(source) => {
            get_registry_source(*source).annotate_input(&mut input, is_named_directly);
        }
        DataSource::Layer(recipe) => {
            let file = input.document.main_file();
            let year = match &recipe.grid {
                Some(grid) => layer_grid::find_file_year(grid, file),
                None => recipe.reader().find_file_year(recipe, file),
            };
            input.edition = year.map_or_default(Edition::from_year);
            if let Some(zip) = recipe.find_download_zip(file) {
                input.unit_path = zip.path().into();
                input.unit_name = zip.location().into();
            }
        }
    }
    input
}

/// Reports each of `files` as skipped, except for what a publisher ships beside its data: the other
/// parts of a PLATEAU dataset, and the other members of `used_zips`.
pub fn report_unrecognized_files(
    files: &[FileEntry],
    used_zips: &BTreeSet<&str>,
    diagnostics: &mut Diagnostics,
) {
    let is_in_used_zip =
        |file: &FileEntry| file.zip().is_some_and(|zip| used_zips.contains(zip.path()));
    for file in files {
        if plateau::is_companion(file)
            || is_in_used_zip(file) && !plateau::is_in_buildings_directory(file)
        {
            continue;
        }
        let reason = match file.size() {
            0 => "files passed over: they are empty",
            _ => "files passed over: not of a kind that this command reads",
        };
        diagnostics.add(reason, file);
    }
}

/// Returns the error for a `path` that contains only `files`, none of which is of the `expected` kinds.
pub fn create_no_input_error(path: &Path, files: &[FileEntry], expected: &str) -> InputError {
    // Detection passes over a table that it cannot decode.
    if let [file] = files
        && has_table_extension(file)
        && !file.has_extension("xlsx")
        && let Err(error) = text_table::read_text(file)
        && let Ok(error @ InputError { check: Some(Check::Text), .. }) = error.downcast()
    {
        return error;
    }
    let cause = match files {
        [] => "the path holds no files".to_owned(),
        [file] if path.is_file() && file.size() == 0 => "the file is empty".to_owned(),
        [file] if path.is_file() && file.zip().is_none() => {
            let hint = if file.has_extension("gz") || file.has_extension("bz2") {
                "; unpack it first"
            } else if has_table_extension(file) {
                "; a sheet of your own needs its mapping, a .toml of the same name, beside it, and a \
                 register with other columns than its own needs --as green or --as mankan"
            } else {
                ""
            };
            format!("the input is not a file of {expected}{hint}")
        }
        _ => {
            let mut names: Vec<_> =
                files.iter().take(MAX_LISTED_FILES).map(|file| file.name().to_owned()).collect();
            if files.len() > MAX_LISTED_FILES {
                names.push(format!("{} more", files.len() - MAX_LISTED_FILES));
            }
            format!("the path holds no file of {expected}, only {}", names.join(", "))
        }
    };
    InputError::new(path.display(), cause)
}
