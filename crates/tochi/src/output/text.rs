//! Helper functions for text output.

use std::fmt::Display;

use indicatif::HumanCount;

/// Replaces each control character except the newline. Names in input files can contain escape sequences,
/// which must not reach the terminal.
pub fn sanitize_text(text: &dyn Display) -> String {
    text.to_string()
        .replace(|character: char| character.is_control() && character != '\n', "\u{fffd}")
}

/// Formats a count with its noun: `1 file`, `63,927 records`.
pub fn format_count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Puts each item on a line, or returns `fallback` if there are none.
pub fn join_lines(items: impl IntoIterator<Item = impl Display>, fallback: &str) -> String {
    let lines: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if lines.is_empty() { fallback.into() } else { lines.join("\n") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_characters_are_replaced_and_newlines_are_kept() {
        assert_eq!(sanitize_text(&"a\u{1b}[2J\nb"), "a\u{fffd}[2J\nb");
    }

    #[test]
    fn only_a_count_of_one_is_singular() {
        assert_eq!(format_count(0, "file"), "0 files");
        assert_eq!(format_count(1, "file"), "1 file");
        assert_eq!(format_count(63_927, "record"), "63,927 records");
    }
}
