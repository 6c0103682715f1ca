//! Applies `--json` and `--quiet` to the output of a command.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

use super::progress::ProgressDisplay;
use super::text::sanitize_text;

/// The output flags of the current command.
#[derive(Clone, Copy)]
pub struct Console {
    /// Whether results are printed as JSON.
    pub json: bool,
    /// Whether progress is hidden.
    pub quiet: bool,
}

impl Console {
    /// Prints a command's result to standard output: `value` as one line of JSON, or else `text`.
    pub fn print_result(self, value: &impl Serialize, text: impl Display) -> Result<()> {
        let text = if self.json { serde_json::to_string(value)? } else { sanitize_text(&text) };
        Ok(writeln!(io::stdout(), "{}", text.trim_end())?)
    }

    /// Creates a progress display, which prints its final figures when it is dropped.
    pub fn create_progress(self) -> ProgressDisplay {
        ProgressDisplay::new(self.quiet)
    }
}
