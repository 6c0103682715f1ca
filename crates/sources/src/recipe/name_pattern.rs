//! The regular expressions by which a [`Recipe`](super::Recipe) recognizes the names of its files.

use std::sync::OnceLock;

use regex::{Captures, Regex, RegexBuilder};
use serde::Deserialize;

/// The capture groups that give a file's year.
pub(super) const YEAR_GROUPS: [&str; 3] = ["year", "era_year", "next_year"];
/// The capture groups that give a file's region.
const REGION_GROUPS: [&str; 3] = ["prefecture", "municipality", "mesh"];
/// The capture groups that become segments of the partition key, in this order.
pub(super) const PART_GROUPS: [&str; 6] = ["set", "part", "part1", "part2", "part3", "set1"];

/// A case-insensitive regular expression for file names.
///
/// It is compiled on first use, because compiling those of all built-in recipes would dominate the run
/// time of a short command.
#[derive(Debug, Clone, Deserialize)]
#[serde(from = "String")]
pub(crate) struct FileNamePattern {
    text: String,
    regex: OnceLock<Result<Regex, String>>,
}

impl From<String> for FileNamePattern {
    fn from(text: String) -> Self {
        Self { text, regex: OnceLock::new() }
    }
}

impl PartialEq for FileNamePattern {
    fn eq(&self, other: &Self) -> bool {
        expand_digit_class(&self.text) == expand_digit_class(&other.text)
    }
}

impl FileNamePattern {
    /// Returns the compiled pattern, or the reason why it is invalid.
    pub(super) fn get_regex(&self) -> Result<&Regex, &String> {
        self.regex.get_or_init(|| compile_pattern(&self.text)).as_ref()
    }

    /// Returns whether the pattern has the capture group `group`.
    pub fn has_group(&self, group: &str) -> bool {
        self.get_regex()
            .is_ok_and(|regex| regex.capture_names().flatten().any(|name| name == group))
    }

    /// Matches `name`. The pattern is not compiled for a name that lacks its literal prefix.
    pub(super) fn capture_groups<'a>(&self, name: &'a str) -> Option<Captures<'a>> {
        if self.regex.get().is_none() {
            let prefix = find_literal_prefix(&self.text);
            name.get(..prefix.len()).filter(|start| start.eq_ignore_ascii_case(prefix))?;
        }
        self.get_regex().ok()?.captures(name)
    }
}

/// Replaces the Unicode class `\d`, which is slow to compile.
fn expand_digit_class(text: &str) -> String {
    text.replace(r"\d", "[0-9]")
}

fn compile_pattern(text: &str) -> Result<Regex, String> {
    let regex = RegexBuilder::new(&expand_digit_class(text))
        .case_insensitive(true)
        .build()
        .map_err(|error| error.to_string())?;
    let known_groups = [&YEAR_GROUPS[..], &REGION_GROUPS[..], &PART_GROUPS[..]].concat();
    if let Some(group) = regex.capture_names().flatten().find(|group| !known_groups.contains(group))
    {
        return Err(format!("the group {group} is not one of {}", known_groups.join(", ")));
    }
    if regex.is_match("") {
        return Err(format!("the pattern {text:?} matches every file"));
    }
    Ok(regex)
}

/// Returns ASCII text that every match of `pattern` starts with. It can be empty.
fn find_literal_prefix(pattern: &str) -> &str {
    let Some(body) = pattern.strip_prefix('^') else { return "" };
    let mut depth = 0;
    for character in body.chars() {
        match character {
            '(' => depth += 1,
            ')' => depth -= 1,
            '|' if depth <= 0 => return "",
            _ => {}
        }
    }
    let is_literal =
        |character: char| character.is_ascii_alphanumeric() || "-_".contains(character);
    let rest = body.trim_start_matches(is_literal);
    // These quantifiers make the last literal optional.
    let excluded_length = rest.len() + usize::from(rest.starts_with(['?', '*', '{']));
    body.get(..body.len().saturating_sub(excluded_length)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_literal_prefix_excludes_optional_characters_and_alternatives() {
        for (pattern, expected) in [
            (r"^A51-(?<year>\d\d)_(a|b)\.", "A51-"),
            (r"^A31b?-", "A31"),
            (r"^A31(a)|^A33", ""),
            (r"A31", ""),
            (r"^\d{5}_youto", ""),
        ] {
            assert_eq!(find_literal_prefix(pattern), expected, "{pattern}");
        }
    }

    #[test]
    fn a_pattern_is_compiled_only_for_a_name_with_its_prefix() {
        let pattern = FileNamePattern::from(r"^A51-\d\d".to_owned());
        assert!(pattern.capture_groups("浸水.zip").is_none() && pattern.regex.get().is_none());
        assert!(pattern.capture_groups("a51-24.zip").is_some());
    }
}
