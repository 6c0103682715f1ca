//! Formats and prints results, messages and progress. Results go to standard output, and everything else
//! to standard error.

pub mod console;
pub mod exit_code;
pub mod lines;
pub mod log;
pub mod progress;
pub mod run_report;
pub mod stderr;
pub mod text;
