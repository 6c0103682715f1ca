//! Detects which source each local file belongs to.

mod classify;
mod describe;
mod inputs;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use tochi_formats::TextEncoding;
use tochi_model::Diagnostics;
use tochi_model::layer::BuiltInLayer;

pub use self::classify::DetectionError;
use self::classify::{ClassifiedFiles, create_no_input_error, report_unrecognized_files};
pub use self::describe::{DatasetSummary, describe_datasets};
pub use self::inputs::Inputs;
use crate::recipe::{DataSource, RecipeCatalog};
use crate::source::DetectedInput;

/// What `tochi ingest` reads, for the error about a path that has none of it.
const SUPPORTED_INPUTS: &str = "PLATEAU buildings, OpenStreetMap as PBF or XML, e-Stat small areas, \
    the Address Base Registry, a layer or another source that `tochi ingest --help` lists, and no \
    recipe's `names` fit it";

/// Returns [`SUPPORTED_INPUTS`], with the built-in layers that a user's recipe overrides.
fn describe_supported_inputs(recipes: &RecipeCatalog) -> Result<String> {
    let mut hints = vec!["--as LAYER takes a file of any name".to_owned()];
    for recipe in recipes.list_all()? {
        if !recipe.is_built_in() && BuiltInLayer::from_name(&recipe.name).is_some() {
            hints.push(format!(
                "your recipe {} overrides the built-in layer of that name",
                recipe.name
            ));
        }
    }
    Ok(format!("{SUPPORTED_INPUTS} ({})", hints.join("; ")))
}

/// The result of [`detect_inputs`].
#[derive(Debug, Default)]
pub struct DetectionResult {
    pub inputs: Vec<DetectedInput>,
    pub errors: Vec<DetectionError>,
    pub diagnostics: Diagnostics,
}

/// Returns the documents under `paths`, without duplicates. Fails if a path has none. Unrecognized files
/// are reported in the diagnostics, unless they are in `data_directory`.
///
/// `requested` is the source that `--as` names. Documents of other sources are then skipped, and
/// unrecognized files that could belong to that source are assigned to it. `encoding` overrides what the
/// files declare.
#[expect(clippy::needless_pass_by_value, reason = "a `DataSource` is a cheap handle")]
pub fn detect_inputs(
    paths: &[PathBuf],
    requested: Option<DataSource>,
    encoding: Option<TextEncoding>,
    data_directory: &Path,
    recipes: &RecipeCatalog,
) -> Result<DetectionResult> {
    let requested = requested.as_ref();
    let data_directory = data_directory.canonicalize().ok();
    let mut result = DetectionResult::default();
    let mut seen_paths = BTreeSet::new();
    for path in paths {
        let mut files = ClassifiedFiles::from_path(path, requested, encoding, recipes)?;
        files.detect_ingest_only_sources(requested.and_then(DataSource::source));
        let ClassifiedFiles { detected, mut unrecognized, errors } = files;
        let (included, excluded): (Vec<_>, Vec<_>) = detected.into_iter().partition(|input| {
            requested.is_none_or(|requested| requested.name() == input.source.name())
        });
        if included.is_empty() && errors.is_empty() {
            unrecognized.extend(excluded.iter().map(|input| input.document.main_file().clone()));
            let expected = match requested {
                Some(source) => source.name().to_owned(),
                None => describe_supported_inputs(recipes)?,
            };
            bail!(create_no_input_error(path, &unrecognized, &expected));
        }
        for input in excluded {
            let reason = "files passed over: --as names another source";
            result.diagnostics.add(reason, input.document.main_file());
        }
        if let Some(data_directory) = &data_directory {
            unrecognized.retain(|file| !Path::new(file.path()).starts_with(data_directory));
        }
        let used_zips = included
            .iter()
            .filter_map(|input| Some(input.document.main_file().zip()?.path()))
            .collect();
        report_unrecognized_files(&unrecognized, &used_zips, &mut result.diagnostics);
        for input in included {
            if seen_paths.insert(input.document.main_file().path().to_owned()) {
                result.inputs.push(input);
            }
        }
        result.errors.extend(errors);
    }
    Ok(result)
}
