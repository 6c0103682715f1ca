//! Opens any supported file as features or as a grid, for the commands that need no data directory.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use tochi_formats::{
    Feature, FeatureSource, FileEntry, OpenedFiles, TextEncoding, UndeclaredCrs, open_files,
    read_stdin_features,
};
use tochi_model::Diagnostics;

use super::classify::{ClassifiedFiles, create_no_input_error, report_unrecognized_files};
use crate::layers::{ParsedLayerFile, read_standalone};
use crate::parse::Document;
use crate::recipe::{Recipe, RecipeCatalog};
use crate::registry::{iter_registry_sources, plateau};
use crate::source::DetectedInput;

/// The number of features that are cached for a writer's second pass. Further files are parsed again.
const MAX_CACHED_FEATURES: i64 = 200_000;

const SUPPORTED_FORMATS: &str =
    "GeoJSON, Shapefile, FlatGeobuf, GeoPackage, GeoParquet, CSV, xlsx, PLATEAU or OpenStreetMap";

/// The readable files under one path.
pub struct Inputs {
    /// The files of registry sources and of grid (raster) layers.
    pub detected: Vec<DetectedInput>,
    /// The files in general-purpose formats, and those of feature layers.
    pub features: Vec<FeatureSource<'static>>,
}

impl Inputs {
    /// Opens the files at `path`, where `-` is standard input. Fails if none is readable. `encoding`
    /// overrides what the files declare.
    pub fn open(
        path: &Path,
        encoding: Option<TextEncoding>,
        recipes: &RecipeCatalog,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self {
                detected: Vec::new(),
                features: vec![read_stdin_features(encoding)?],
            });
        }
        let ClassifiedFiles { mut detected, unrecognized: mut generic_files, errors } =
            ClassifiedFiles::from_path(path, None, encoding, recipes)?;
        if let Some(first) = errors.into_iter().next() {
            return Err(first.error);
        }
        // A layer's file in a general-purpose format is opened like any other, with all its columns.
        let mut origins_in_jgd = BTreeSet::new();
        for DetectedInput { source, document, .. } in
            detected.extract_if(.., |input| has_generic_format(input))
        {
            let file = document.main_file();
            if source.recipe().is_some_and(|recipe| recipe.is_published_in_jgd(file)) {
                origins_in_jgd.insert(file.to_string());
            }
            generic_files.extend(document.files().cloned());
        }
        let zip_paths: Vec<_> =
            generic_files.iter().filter_map(get_zip_path).map(String::from).collect();
        if !detected.is_empty() {
            // A source's ZIP can contain the same data again in a general-purpose format.
            let source_zips: BTreeSet<_> = detected
                .iter()
                .filter_map(|input| get_zip_path(input.document.main_file()))
                .collect();
            generic_files.retain(|file| {
                !plateau::is_companion(file)
                    && get_zip_path(file).is_none_or(|zip| !source_zips.contains(zip))
            });
        }
        let OpenedFiles { sources: mut features, unrecognized, skipped_tables } =
            open_files(generic_files, diagnostics)?;
        for (_, error) in &skipped_tables {
            diagnostics.add("files passed over: no table with positions was read", error);
        }
        for source in features.iter_mut().filter(|source| origins_in_jgd.contains(&source.origin)) {
            source.undeclared_crs = UndeclaredCrs::AssumeJgd;
        }
        let cache_capacity = Arc::new(AtomicI64::new(MAX_CACHED_FEATURES));
        for input in std::mem::take(&mut detected) {
            match input.source.recipe().filter(|recipe| !recipe.is_grid()).cloned() {
                Some(recipe) => {
                    features.push(open_layer_features(&recipe, input, Arc::clone(&cache_capacity)));
                }
                None => detected.push(input),
            }
        }
        if detected.is_empty() && features.is_empty() {
            let error = skipped_tables.into_iter().next().map(|(_, error)| error);
            return Err(error
                .unwrap_or_else(|| create_no_input_error(path, &unrecognized, SUPPORTED_FORMATS))
                .into());
        }
        let used_zips = zip_paths.iter().map(String::as_str).collect();
        report_unrecognized_files(&unrecognized, &used_zips, diagnostics);
        Ok(Self { detected, features })
    }

    /// Moves the files of registry sources to `features`, which leaves only grids in `detected`.
    pub fn with_records_as_features(mut self) -> Result<Self> {
        for source in iter_registry_sources() {
            let inputs: Vec<_> =
                self.detected.extract_if(.., |input| input.source == source.source()).collect();
            if !inputs.is_empty() {
                self.features.extend(source.open_features(inputs)?);
            }
        }
        Ok(self)
    }
}

fn get_zip_path(file: &FileEntry) -> Option<&str> {
    file.zip().map(FileEntry::path)
}

/// Returns whether `input` is a layer's file that needs no parser of its own, such as a grid's GeoJSON.
fn has_generic_format(input: &DetectedInput) -> bool {
    input.source.recipe().is_some_and(|recipe| {
        if recipe.is_grid() {
            matches!(input.document, Document::File(_))
        } else {
            recipe.reader().has_generic_format()
        }
    })
}

/// Opens a file in a publisher's own format as features with the fields of `recipe`. The features are
/// cached if they fit into `cache_capacity`, which all files share.
fn open_layer_features(
    recipe: &Arc<Recipe>,
    input: DetectedInput,
    cache_capacity: Arc<AtomicI64>,
) -> FeatureSource<'static> {
    let file = input.document.main_file().clone();
    let cache = OnceLock::<(Vec<Feature>, Diagnostics)>::new();
    let parser_recipe = Arc::clone(recipe);
    let mut source = FeatureSource::new(&recipe.name, file.to_string(), file.size(), move |sink| {
        let (features, diagnostics) = if let Some(cached) = cache.get() {
            cached.clone()
        } else {
            let ParsedLayerFile { partitions, row_counts, .. } =
                read_standalone(&parser_recipe, &input)?;
            let features =
                partitions.into_values().flat_map(|partition| partition.features).collect();
            let parsed = (features, row_counts.diagnostics);
            let feature_count = row_counts.stored as i64;
            if cache_capacity.fetch_sub(feature_count, Ordering::Relaxed) >= feature_count {
                cache.get_or_init(|| parsed.clone());
            }
            parsed
        };
        sink.assume_degrees();
        sink.set_expected_count(features.len() as u64);
        sink.diagnostics.lock().merge(diagnostics);
        features.into_iter().try_for_each(|feature| sink.push(feature))
    });
    source.credit = Some(recipe.about.credit.clone());
    source.notice = Some(recipe.about.notice().into());
    source
}
