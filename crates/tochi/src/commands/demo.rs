//! The command `demo`: generates a synthetic town, ingests it, and serves it.

use anyhow::{Result, ensure};
use serde_json::json;
use tochi_pipeline::report::RunReport;
use tochi_pipeline::{Context, Ingest, IngestOptions, Progress, Run, mark_synthetic};
use tochi_query::buildings::current;
use tochi_query::{layers, site};
use tochi_sample::town::Town;
use tochi_store::Store;

use super::serve;
use crate::app::App;
use crate::cli::Demo;
use crate::output::run_report::print_failures;
use crate::output::text::format_count;
use crate::shutdown::ShutdownSignal;

/// Builds the demo and, without `--no-serve`, serves it until a termination signal arrives.
pub fn run(args: Demo, app: &App) -> Result<()> {
    // A real basemap under a fictional town would be misleading.
    let options = app.settings.resolve_server_options("off")?;
    let listeners = if args.no_serve {
        None
    } else {
        Some(serve::bind_listeners(app.settings.resolve_addresses(args.serve))?)
    };
    let store = Store::create(&app.location)?;
    ensure!(
        mark_synthetic(&store)?,
        "{} holds real data, and the demo's must not mix with it; name another directory with --data",
        app.location.data_directory.display()
    );

    let report = ingest_town(&store, app)?;
    print_failures(&report);
    ensure!(report.count_failures() == 0, "the demo could not be built");
    let url = listeners.as_ref().map(|listeners| serve::format_url(&listeners.site)).transpose()?;
    print_summary(&store, &report, url.as_deref(), app)?;
    drop(store);

    let shutdown = ShutdownSignal::register()?;
    let Some(listeners) = listeners else { return Ok(()) };
    tochi_web::serve(app.open_store()?, listeners, options, || shutdown.is_requested())
}

fn ingest_town(store: &Store, app: &App) -> Result<RunReport> {
    let progress = app.console.create_progress();
    progress.print_message("making a synthetic town");
    let input_directory = tempfile::tempdir()?;
    let paths = Town::write_demo(input_directory.path())?;
    let ingest = Ingest::plan(
        &paths,
        &IngestOptions::default(),
        &app.location.data_directory,
        &app.recipes,
    )?;
    // The default fetch settings keep the demo away from the user's webhook and server.
    ingest.run(&Context::new(store, &progress).with_recipes(app.recipes.clone()))
}

fn print_summary(store: &Store, report: &RunReport, url: Option<&str>, app: &App) -> Result<()> {
    let directory = app.location.data_directory.display().to_string();
    let (building_count, layer_count) = store
        .db
        .read(|tx| Ok((current::count_buildings(tx)?, layers::list_live_releases(tx)?.len())))?;
    let next_step = match url {
        Some(url) => format!("The map is at {url}"),
        None => format!("To see it: tochi serve --data {directory}"),
    };
    app.console.print_result(
        &json!({ "synthetic": true, "data": directory, "url": url, "ingest": report }),
        format_args!(
            "The town has {} and {}.\n{}\n\
             It is stored in {directory}, so try: tochi at 架空タワー --data {directory}\n{next_step}",
            format_count(building_count, "building"),
            format_count(layer_count as u64, "layer"),
            site::SYNTHETIC_NOTICE
        ),
    )
}
