//! Prints messages to standard error, as text or as JSON log entries.

use std::fmt::Display;
use std::io::{self, Write};

use super::log;
use super::text::sanitize_text;

/// Prints `message` on a line of its own.
pub fn print_message(message: impl Display) {
    if log::is_json() {
        return log::log_line(&message.to_string());
    }
    // A failure to write to standard error cannot be reported anywhere.
    drop(writeln!(io::stderr(), "{}", sanitize_text(&message)));
}

/// Prints `message` as an error.
pub fn print_error(message: impl Display) {
    print_message(format_args!("error: {message}"));
}
