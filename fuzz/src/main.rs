//! The libFuzzer entry point. `TOCHI_FUZZ` selects the target: a file extension for the readers of such
//! files, `text` for the parsers of user input, or `recipe` for the parser of recipes (the TOML that
//! configures a layer). The first byte of an input selects the seed file that the remaining bytes replace.
#![no_main]

mod seeds;
mod text;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::Result;
use tochi_formats::FeatureTable;
use tochi_model::Diagnostics;
use tochi_sources::{Inputs, RecipeCatalog, describe_datasets, detect_inputs, layers};
use tochi_tiles::archive::Archive;
use tochi_tiles::statistics::Statistics;

/// The paths of the target's seed files. Empty for the targets `text` and `recipe`.
static SEED_FILES: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Writes the seed files of the target, and the initial corpus.
fn initialize() -> Result<()> {
    rayon::ThreadPoolBuilder::new().num_threads(1).build_global()?;
    let target = std::env::var("TOCHI_FUZZ")?;
    let corpus = PathBuf::from(std::env::var("TOCHI_FUZZ_CORPUS")?);
    let files = seeds::write_seeds(&target, &tempfile::tempdir()?.keep())?;

    let mut seeds = files.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?;
    match &*target {
        "text" => seeds.extend(text::SEEDS.map(Into::into)),
        "recipe" => seeds.extend(
            RecipeCatalog::default().list_all()?.iter().map(|recipe| recipe.text.clone().into()),
        ),
        _ => anyhow::ensure!(
            !files.is_empty(),
            "unknown TOCHI_FUZZ target {target:?}: expected text, recipe or a file extension"
        ),
    }
    for (seed, seed_index) in seeds.into_iter().zip(0..) {
        fs::write(corpus.join(format!("seed-{seed_index}")), [vec![seed_index], seed].concat())?;
    }
    SEED_FILES.get_or_init(|| files);
    Ok(())
}

/// Reads `file` as `ingest`, `inspect` and `audit` do. An error is acceptable, and a panic is not.
fn read_file(file: &Path) -> Result<()> {
    if file.extension().is_some_and(|extension| extension == "pmtiles") {
        let archive = Archive::open(File::open(file)?)?;
        drop(Statistics::from_archive(&archive));
        return tochi_tiles::audit::check_archive(&archive, &|_, _| ()).map(drop);
    }
    let directory = file.with_file_name("");
    let recipes = RecipeCatalog::default();
    let inputs =
        detect_inputs(std::slice::from_ref(&directory), None, None, "none".as_ref(), &recipes)
            .map_or_default(|detected| detected.inputs);
    for input in &inputs {
        match input.source.recipe().filter(|recipe| !recipe.is_grid()) {
            Some(recipe) => drop(layers::read_standalone(recipe, input)?),
            None => drop(describe_datasets(std::slice::from_ref(input), None, |_| ())?),
        }
    }
    // A file of no known dataset is read as a general feature file.
    if inputs.is_empty() {
        for table in FeatureTable::group_by_layer(
            Inputs::open(&directory, None, &recipes, &mut Diagnostics::default())?.features,
        ) {
            table.describe(&|_, _| ())?;
        }
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(
    init: {
        if let Err(error) = initialize() {
            eprintln!("{error:#}");
            std::process::exit(2);
        }
    },
    |input: &[u8]| {
        let (Some((&seed_index, bytes)), Some(files)) = (input.split_first(), SEED_FILES.get()) else { return };
        match files.get(usize::from(seed_index) % files.len().max(1)) {
            Some(file) => drop(fs::write(file, bytes).map(|()| read_file(file))),
            None => text::fuzz_parsers(&String::from_utf8_lossy(bytes)),
        }
    }
);
