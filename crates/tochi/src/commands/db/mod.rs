//! The command `db`: sets up, migrates, copies and adopts a store.

mod configuration;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use indicatif::DecimalBytes;
use serde_json::json;
use tochi_pipeline::Progress;
use tochi_pipeline::admin::inventory;
use tochi_store::copy::{self, CopyOptions};
use tochi_store::{Location, Role, Store, StoreUrl};

use crate::app::App;
use crate::cli::Db;
use crate::output::console::Console;
use crate::output::exit_code;
use crate::output::stderr::print_message;
use crate::output::text::format_count;
use crate::settings::{self, Settings};

/// Runs a subcommand of `db`.
pub fn run(command: Db, app: &App) -> Result<ExitCode> {
    let App { location, console, .. } = app;
    match command {
        Db::Bootstrap => bootstrap_roles(location, *console)?,
        Db::Migrate => {
            Store::migrate(location)?;
            console.print_result(&json!({ "migrated": true }), "The database is up to date.")?;
        }
        Db::Adopt => {
            Store::adopt(location, inventory::check_stores_match)?;
            console.print_result(
                &json!({ "adopted": true }),
                "This database now owns its object stores.",
            )?;
        }
        Db::Copy { from, to, skip_damaged } => {
            let source = resolve_location(from.as_deref(), location)?;
            let target = resolve_location(to.as_deref(), location)?;
            if to.is_some() {
                check_target_directory(&target)?;
            }
            return copy_store(&source, &target, skip_damaged, *console);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn bootstrap_roles(location: &Location, console: Console) -> Result<()> {
    let url = location
        .database_url
        .as_deref()
        .context("only PostgreSQL has logins; set TOCHI_DATABASE_URL")?;
    let get_password = |role: Role| {
        let role_name = role.login().trim_start_matches("tochi_");
        settings::get_variable(&format!("{role_name}_password"))
    };
    tochi_store::bootstrap_roles(url, get_password)?;
    let logins = Role::ALL.map(Role::login);
    let text = format!(
        "The logins {} are ready. Next, as tochi_migrator, run `tochi db migrate` or restore a dump.",
        logins.join(", ")
    );
    console.print_result(&json!({ "logins": logins }), text)
}

/// Returns the location that the settings file in `directory` specifies, or `default` if
/// `directory` is `None`.
fn resolve_location(directory: Option<&Path>, default: &Location) -> Result<Location> {
    let Some(directory) = directory else { return Ok(default.clone()) };
    StoreUrl::check_is_not_url(directory).context(
        "--from and --to take a data directory; name a database or a bucket in its tochi.toml",
    )?;
    Settings::load_file_only(directory)?.resolve_location(directory)
}

/// Fails if the target directory contains files but is not a data directory.
fn check_target_directory(target: &Location) -> Result<()> {
    let directory = &target.data_directory;
    // An interrupted copy may have left only its lock file.
    let has_files = directory
        .read_dir()
        .is_ok_and(|entries| entries.flatten().any(|entry| entry.file_name() != "tochi.lock"));
    ensure!(
        !has_files || target.exists() || directory.join(settings::FILE_NAME).exists(),
        "{}: the directory has other files; expected an empty or new directory, or a data directory",
        directory.display()
    );
    Ok(())
}

fn copy_store(
    source: &Location,
    target: &Location,
    skip_damaged: bool,
    console: Console,
) -> Result<ExitCode> {
    let progress = console.create_progress();
    let options = CopyOptions {
        list_required_objects: &inventory::list_required_objects,
        copy_files: &|| {
            configuration::copy_configuration(&source.data_directory, &target.data_directory)
        },
        skip_damaged,
        report_step: &|step| progress.print_message(step),
    };
    let summary = copy::copy_store(source, target, &options)?;
    for message in &summary.skipped {
        print_message(format_args!("not copied: {message}"));
    }
    let rows = format_count(summary.rows, "row");
    let objects = format_count(summary.objects, "object");
    let bytes = DecimalBytes(summary.object_bytes);
    console.print_result(&summary, format_args!("Copied {rows}, and {objects} of {bytes}."))?;
    Ok(exit_code::from_failures(!summary.skipped.is_empty()))
}
