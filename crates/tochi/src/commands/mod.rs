//! Dispatches each command to its module.

mod admin;
mod audit;
mod db;
mod demo;
mod files;
mod ingest;
mod publisher_check;
mod query;
mod queue;
mod serve;
mod setup;
mod worker;

use std::process::ExitCode;

use anyhow::Result;

use crate::cli::{Cli, Command};

/// Sets up the process, runs the command, and returns its exit code.
pub fn run(Cli { command, global }: Cli) -> Result<ExitCode> {
    let memory_limit = global.memory;
    let app = &setup::initialize(&command, global)?;
    let succeed = |()| ExitCode::SUCCESS;
    match command {
        Command::Demo(args) => demo::run(args, app).map(succeed),
        Command::Ingest(args) => ingest::run_ingest(args, app),
        Command::Gather(args) => ingest::run_gather(args, app),
        Command::Reparse(args) => ingest::run_reparse(args, app),
        Command::Worker(args) => worker::run(&args, memory_limit, app),
        Command::Status => admin::status::run(app).map(succeed),
        Command::Review(command) => admin::review::run(command, app),
        Command::Hold(command) => admin::hold::run(command, app),
        Command::Layer(command) => admin::layer::run(command, app),
        Command::Watch(command) => admin::watch::run(command, app),
        Command::Job(command) => admin::job::run(command, app),
        Command::Db(command) => db::run(command, app),
        Command::Serve(args) => serve::run(args, app).map(succeed),
        Command::Mcp => tochi_web::serve_mcp(app.open_store()?).map(succeed),
        Command::Changes(args) => query::changes::run(&args, app).map(succeed),
        Command::Show(args) => query::show::run(&args, app).map(succeed),
        Command::Search(args) => query::search::run(&args, app).map(succeed),
        Command::Address(args) => query::address::run(&args, app),
        Command::At(args) => query::site_report::run(&args, app).map(succeed),
        Command::Match(args) => query::batch_match::run(args, app),
        Command::Export(args) => query::export::run(&args, app).map(succeed),
        Command::Tiles(args) => files::tiles::run(&args, memory_limit, app).map(succeed),
        Command::Convert(args) => files::convert::run(&args, app).map(succeed),
        Command::Inspect(args) => files::inspect::run(&args, app).map(succeed),
        Command::Audit(args) => audit::run(&args, app),
        Command::Completions { shell } => Cli::print_completions(shell).map(succeed),
    }
}
