//! The commands `ingest`, `gather` and `reparse`.

use std::process::ExitCode;

use anyhow::Result;
use tochi_geo::AreaList;
use tochi_model::AreaRestriction;
use tochi_pipeline::run::SourceSelection;
use tochi_pipeline::run::launch::LaunchMode;
use tochi_pipeline::run::reparse::Reparse;
use tochi_pipeline::{GatherRequest, Ingest, IngestOptions, Run, RunOptions};

use crate::app::App;
use crate::cli::{self, RunFlags, parse_source_or_exit};
use crate::output::run_report::print_report;
use crate::output::stderr::print_message;

/// Ingests local files, and prints the report.
pub fn run_ingest(args: cli::Ingest, app: &App) -> Result<ExitCode> {
    let options = IngestOptions {
        only_source: args.source.map(|name| parse_source_or_exit(&name, &app.recipes)),
        edition: args.edition,
        encoding: args.encoding.encoding,
        is_complete: args.complete,
        run_options: create_run_options(&args.run_flags),
    };
    let ingest = Ingest::plan(&args.paths, &options, &app.location.data_directory, &app.recipes)?;
    launch_run(&ingest, &args.run_flags, args.enqueue_only, app)
}

/// Downloads and ingests the sources of some areas, and prints the report.
pub fn run_gather(args: cli::Gather, app: &App) -> Result<ExitCode> {
    let SourceSelection { sources, groups, includes_all } =
        SourceSelection::parse(&args.source, &app.recipes)
            .unwrap_or_else(|error| cli::exit_with_usage_error(&error));
    let request = GatherRequest {
        areas: args.areas,
        excluded_areas: args.except,
        sources,
        groups,
        includes_all,
        years: args.edition,
        run_options: create_run_options(&args.run_flags),
    };
    request.validate()?;
    if args.check {
        return super::publisher_check::run(&request, app);
    }
    launch_run(&request, &args.run_flags, args.enqueue_only, app)
}

/// Parses the stored files that an earlier parser version has parsed, and prints the report.
pub fn run_reparse(args: cli::Reparse, app: &App) -> Result<ExitCode> {
    // The launcher would create a missing store, which is an error for this command.
    app.open_store()?;
    let mode = select_launch_mode(args.dry_run, args.enqueue_only);
    let request = Reparse { sources: args.source };
    let report = app.create_launcher()?.launch(&request, &RunOptions::default(), mode)?;
    if report.units.is_empty() {
        print_message("No file is left to parse again.");
    }
    print_report(&report, app.console)
}

fn select_launch_mode(is_dry_run: bool, is_enqueue_only: bool) -> LaunchMode {
    if is_dry_run {
        LaunchMode::DryRun
    } else if is_enqueue_only {
        LaunchMode::EnqueueOnly
    } else {
        LaunchMode::Execute
    }
}

fn create_run_options(flags: &RunFlags) -> RunOptions {
    let concatenate =
        |lists: &[AreaList]| AreaList(lists.iter().flat_map(|list| list.0.clone()).collect());
    let scope = concatenate(&flags.scope);
    RunOptions {
        area_restriction: AreaRestriction {
            scope: (!scope.0.is_empty()).then_some(scope),
            protect: concatenate(&flags.protect),
        },
        is_staged: flags.stage,
    }
}

fn launch_run(run: &impl Run, flags: &RunFlags, enqueue_only: bool, app: &App) -> Result<ExitCode> {
    let mode = select_launch_mode(flags.dry_run, enqueue_only);
    let report = app.create_launcher()?.launch(run, &create_run_options(flags), mode)?;
    print_report(&report, app.console)
}
