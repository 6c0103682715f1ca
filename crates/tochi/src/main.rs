//! The `tochi` program: argument parsing, settings and output. The logic is in the other crates.

mod app;
mod cli;
mod commands;
mod output;
mod settings;
mod shutdown;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use crate::cli::Cli;
use crate::output::stderr::print_error;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match commands::run(Cli::from_arguments()) {
        Ok(exit_code) => exit_code,
        // The reader of the output, such as `head`, has closed it on purpose.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            print_error(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
