//! Counted warnings from file parsers, including the count of skipped rows by reason.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MAX_EXAMPLES: usize = 3;
/// Follows the first word and a space in the message of a [`SkipReason`]. Messages are stored in
/// `readings.ledger`, so this is part of the storage format.
const SKIP_MARKER: &str = "left out: ";

/// The number of occurrences of one warning, and the first few examples.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Diagnostic {
    /// The number of occurrences.
    pub count: u64,
    /// Up to three occurrences, such as record keys or line numbers.
    pub examples: Vec<String>,
}

impl Diagnostic {
    /// Creates a diagnostic with one occurrence.
    pub fn from_example(example: impl Display) -> Self {
        Self { count: 1, examples: vec![example.to_string()] }
    }

    /// Counts one occurrence. `example` is formatted only if it is retained.
    pub fn add(&mut self, example: impl Display) {
        self.count += 1;
        if self.examples.len() < MAX_EXAMPLES {
            self.examples.push(example.to_string());
        }
    }

    /// Adds the occurrences of `other`.
    pub fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.examples.extend(other.examples);
        self.examples.truncate(MAX_EXAMPLES);
    }
}

impl Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ellipsis = if self.count > self.examples.len() as u64 { ", …" } else { "" };
        write!(f, "{} ({}{ellipsis})", self.count, self.examples.join(", "))
    }
}

/// The reason why a parser skips an input row. It displays as `{row_noun} left out: {cause}`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SkipReason<'a> {
    row_noun: &'a str,
    cause: &'a str,
}

impl<'a> SkipReason<'a> {
    /// Creates a reason. `row_noun` must be a single plural word, such as `rows` or `buildings`.
    pub const fn new(row_noun: &'a str, cause: &'a str) -> Self {
        Self { row_noun, cause }
    }

    fn format_message(self) -> String {
        debug_assert!(!self.row_noun.contains(' '), "row_noun {:?} has a space", self.row_noun);
        [self.row_noun, " ", SKIP_MARKER, self.cause].concat()
    }
}

impl Display for SkipReason<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.format_message())
    }
}

/// Diagnostics in order of message. They serialize as a map from message to [`Diagnostic`].
///
/// ```
/// use tochi_model::{Diagnostics, SkipReason};
///
/// let mut diagnostics = Diagnostics::default();
/// diagnostics.add_skipped(SkipReason::new("rows", "no position"), "line 2");
/// diagnostics.add("values that are not numbers", "line 5");
/// assert_eq!(diagnostics.count_skipped(), 1);
/// assert_eq!(diagnostics.format_lines().next().unwrap(), "rows left out: no position: 1 (line 2)");
/// ```
#[derive(Debug, Clone, Default)]
pub struct Diagnostics(BTreeMap<String, Entry>);

#[derive(Debug, Clone, Default)]
struct Entry {
    diagnostic: Diagnostic,
    /// Whether each occurrence is a skipped input row.
    is_skip: bool,
}

impl Diagnostics {
    /// Counts one occurrence of a warning that does not skip a row.
    pub fn add(&mut self, message: &str, example: impl Display) {
        self.get_or_insert(message.to_owned(), false).add(example);
    }

    /// Adds all `occurrences` of a warning that does not skip a row.
    pub fn extend(&mut self, message: &str, occurrences: Diagnostic) {
        self.merge_entry(message.to_owned(), false, occurrences);
    }

    /// Counts one row that is skipped for `reason`.
    pub fn add_skipped(&mut self, reason: SkipReason<'_>, example: impl Display) {
        self.get_or_insert(reason.format_message(), true).add(example);
    }

    /// Adds all `occurrences` as rows that are skipped for `reason`.
    pub fn extend_skipped(&mut self, reason: SkipReason<'_>, occurrences: Diagnostic) {
        self.merge_entry(reason.format_message(), true, occurrences);
    }

    /// Adds all diagnostics of `other`.
    pub fn merge(&mut self, other: Self) {
        for (message, entry) in other.0 {
            self.merge_entry(message, entry.is_skip, entry.diagnostic);
        }
    }

    /// Returns the total number of skipped rows.
    pub fn count_skipped(&self) -> u64 {
        self.iter_skipped().map(|(_, row_count)| row_count).sum()
    }

    /// Returns the number of skipped rows for the message of each [`SkipReason`].
    pub fn count_skipped_by_reason(&self) -> BTreeMap<String, u64> {
        self.iter_skipped().map(|(message, row_count)| (message.to_owned(), row_count)).collect()
    }

    /// Returns one `{message}: {count} ({examples})` line for each diagnostic.
    pub fn format_lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(message, entry)| format!("{message}: {}", entry.diagnostic))
    }

    fn iter_skipped(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0
            .iter()
            .filter(|(_, entry)| entry.is_skip)
            .map(|(message, entry)| (message.as_str(), entry.diagnostic.count))
    }

    fn merge_entry(&mut self, message: String, is_skip: bool, occurrences: Diagnostic) {
        if occurrences.count > 0 {
            self.get_or_insert(message, is_skip).merge(occurrences);
        }
    }

    fn get_or_insert(&mut self, message: String, is_skip: bool) -> &mut Diagnostic {
        let entry = self.0.entry(message).or_default();
        entry.is_skip |= is_skip;
        &mut entry.diagnostic
    }
}

impl Serialize for Diagnostics {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(message, entry)| (message, &entry.diagnostic)))
    }
}

impl<'de> Deserialize<'de> for Diagnostics {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = BTreeMap::<String, Diagnostic>::deserialize(deserializer)?;
        let entries = stored.into_iter().map(|(message, diagnostic)| {
            let is_skip = is_stored_skip_message(&message);
            (message, Entry { diagnostic, is_skip })
        });
        Ok(Self(entries.collect()))
    }
}

/// Returns whether a stored `message` encodes a [`SkipReason`]. The storage format has no separate
/// flag for this.
fn is_stored_skip_message(message: &str) -> bool {
    message.split_once(' ').is_some_and(|(_, rest)| rest.starts_with(SKIP_MARKER))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ABOLISHED: SkipReason<'static> = SkipReason::new("rows", "abolished");

    #[test]
    fn stored_json_round_trips_with_its_skipped_row_count() {
        let mut diagnostics = Diagnostics::default();
        diagnostics.add_skipped(ABOLISHED, "line 2");
        diagnostics.add("rows whose values are left out: only a plan", "line 3");
        let expected = concat!(
            r#"{"rows left out: abolished":{"count":1,"examples":["line 2"]},"#,
            r#""rows whose values are left out: only a plan":{"count":1,"examples":["line 3"]}}"#,
        );
        assert_eq!(serde_json::to_string(&diagnostics).unwrap(), expected);
        assert_eq!(serde_json::from_str::<Diagnostics>(expected).unwrap().count_skipped(), 1);
    }

    #[test]
    fn merge_sums_counts_and_retains_three_examples() {
        let mut diagnostics = Diagnostics::default();
        diagnostics.add_skipped(ABOLISHED, "a");
        diagnostics.add_skipped(ABOLISHED, "b");
        diagnostics.merge(diagnostics.clone());
        assert_eq!(diagnostics.count_skipped(), 4);
        let lines: Vec<_> = diagnostics.format_lines().collect();
        assert_eq!(lines, ["rows left out: abolished: 4 (a, b, a, …)"]);
    }
}
