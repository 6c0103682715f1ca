//! Prepares the process for a command: logging, settings, threads, scratch space and recipes (layer
//! configurations).

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tochi_pipeline::admin::{load_stored_recipes, resolve_retired_overrides};
use tochi_sources::RecipeCatalog;
use tochi_store::{Location, Store, StoreKind, StoreUrl};

use crate::app::App;
use crate::cli::{Audit, Command, Db, Global, Hold, Match, Worker};
use crate::output::console::Console;
use crate::output::log::{self, LogFormat};
use crate::settings::{self, Settings};

/// Applies the global flags and the settings to the process, and loads what `command` needs.
pub fn initialize(command: &Command, global: Global) -> Result<App> {
    let is_production = settings::is_production()?;
    init_logging(command, global.log, is_production);

    // The demo ignores the directory and the database in the environment, which may hold real data.
    let is_demo = matches!(command, Command::Demo(_));
    let data_directory = if is_demo {
        global.data.unwrap_or_else(|| PathBuf::from("tochi-demo"))
    } else {
        settings::resolve_data_directory(global.data)
    };
    StoreUrl::check_is_not_url(&data_directory).context("the data directory")?;

    let store_kinds = get_store_kinds(command);
    let mut settings = if store_kinds.is_some() || is_demo {
        Settings::load(&data_directory)?
    } else {
        Settings::default()
    };
    settings.threads = global.threads.or(settings.threads);
    settings.scratch = global.scratch.or(settings.scratch);

    let mut location = Location::embedded(&data_directory);
    if let Some(store_kinds) = store_kinds {
        location = Location { store_kinds, ..settings.resolve_location(&data_directory)? };
        if is_production {
            settings::validate_production_location(&location)?;
        }
    }

    if global.background {
        lower_priority()?;
    }
    if let Some(threads) = settings.threads {
        rayon::ThreadPoolBuilder::new().num_threads(threads.get()).build_global()?;
    }
    if let Some(directory) = &settings.scratch {
        set_scratch_directory(directory)?;
    }
    let recipes = load_recipes(command, &location)?;
    Ok(App {
        location,
        settings,
        recipes,
        console: Console { json: global.json, quiet: global.quiet },
    })
}

fn init_logging(command: &Command, format: Option<LogFormat>, is_production: bool) {
    let is_service = matches!(command, Command::Serve(_) | Command::Worker(_));
    let default_format =
        if is_production && is_service { LogFormat::Json } else { LogFormat::Text };
    let is_long_running =
        matches!(command, Command::Serve(_) | Command::Worker(Worker { until_idle: false, .. }));
    log::init_logging(format.unwrap_or(default_format), is_long_running);
}

/// Returns the object stores that `command` opens, or `None` if it does not open the user's store at all.
fn get_store_kinds(command: &Command) -> Option<&'static [StoreKind]> {
    match command {
        Command::Demo(_)
        | Command::Tiles(_)
        | Command::Convert(_)
        | Command::Inspect(_)
        | Command::Completions { .. }
        | Command::Audit(Audit { archive: Some(_), .. }) => None,
        Command::Db(Db::Bootstrap | Db::Migrate)
        | Command::Status
        | Command::Changes(_)
        | Command::Search(_)
        | Command::Address(_) => Some(&[]),
        Command::Serve(_) | Command::Mcp => Some(StoreKind::PUBLISHED),
        Command::Show(_)
        | Command::At(_)
        | Command::Export(_)
        | Command::Match(Match { gather: false, .. }) => Some(&[StoreKind::Layers]),
        _ => Some(StoreKind::ALL),
    }
}

/// Lowers the CPU priority of this thread, and of all that it starts later. Linux derives the disk priority
/// from it.
fn lower_priority() -> Result<()> {
    #[cfg(unix)]
    {
        const LOWEST_PRIORITY: i32 = 19;
        rustix::process::setpriority_process(None, LOWEST_PRIORITY)
            .context("--background: the process priority cannot be lowered")
    }
    #[cfg(not(unix))]
    anyhow::bail!("--background is not supported on this system")
}

fn set_scratch_directory(directory: &Path) -> Result<()> {
    std::fs::create_dir_all(directory).with_context(|| {
        format!("{}: the scratch directory cannot be created", directory.display())
    })?;
    // This also affects the libraries that create temporary files. It fails only if called twice.
    drop(tempfile::env::override_temp_dir(directory));
    Ok(())
}

/// Loads the user's recipes that `command` needs. Only the commands that parse files read `recipes/`, so
/// that an error in that directory stops no other command.
fn load_recipes(command: &Command, location: &Location) -> Result<RecipeCatalog> {
    let parses_files = matches!(
        command,
        Command::Ingest(_) | Command::Gather(_) | Command::Hold(Hold::Recheck { .. })
    );
    let resolves_source_names = matches!(
        command,
        Command::Worker(_)
            | Command::Reparse(_)
            | Command::Hold(_)
            | Command::Layer(_)
            | Command::Watch(_)
            | Command::Job(_)
            | Command::Status
    );
    let recipes = RecipeCatalog::default();
    // If the store cannot be opened, the command itself reports the error.
    let store = ((parses_files || resolves_source_names) && location.exists())
        .then(|| Store::open(&Location { store_kinds: &[], ..location.clone() }).ok())
        .flatten();
    if let Some(store) = &store {
        store.db.read(|tx| load_stored_recipes(tx, &recipes))?;
    }
    if parses_files {
        recipes.load_directory(&location.data_directory)?;
        if let Some(store) = &store {
            store.db.read(|tx| resolve_retired_overrides(tx, &recipes))?;
        }
    }
    Ok(recipes)
}
