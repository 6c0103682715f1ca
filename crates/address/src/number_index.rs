//! A sorted list of a town's block, house or lot numbers, which is searched directly in its stored text form.

use std::fmt::Write;

use tochi_geo::Point;

/// The length of a typical line with a position, for preallocation.
const TYPICAL_LINE_BYTES: usize = 28;

/// The numbers of one kind in one town, with their positions.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct NumberIndex {
    /// One line for each number, sorted as text: `1-2`, and then optionally `x` and `y` after tabs.
    lines: String,
}

impl NumberIndex {
    /// Builds the index from numbers such as `1-2` and their positions.
    pub fn new(mut entries: Vec<(String, Option<Point>)>) -> Self {
        // Among duplicates of a number, an entry with a position sorts first and is retained.
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
        entries.dedup_by(|a, b| a.0 == b.0);
        let mut lines = String::with_capacity(entries.len() * TYPICAL_LINE_BYTES);
        for (number, point) in entries {
            lines += &number;
            if let Some(Point { x, y }) = point {
                // Writing to a `String` cannot fail.
                write!(lines, "\t{x}\t{y}").unwrap_or_default();
            }
            lines.push('\n');
        }
        Self { lines }
    }

    /// Wraps the result of [`NumberIndex::as_str`]. It is searched in place, so this does no parsing.
    pub fn from_stored(lines: String) -> Self {
        Self { lines }
    }

    /// Returns whether the index has no numbers.
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Returns the form in which the index is stored.
    pub fn as_str(&self) -> &str {
        &self.lines
    }

    /// Iterates over the numbers and their positions.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<Point>)> {
        self.lines.lines().map(parse_line)
    }

    /// Returns `None` if `number` is not listed, and otherwise its position if it has one.
    pub fn get(&self, number: &str) -> Option<Option<Point>> {
        self.find_lower_bound(number).filter(|&(found, _)| found == number).map(|(_, point)| point)
    }

    /// Returns whether any house number is in `block`.
    pub(crate) fn has_block(&self, block: &str) -> bool {
        let prefix = format!("{block}-");
        self.find_lower_bound(&prefix).is_some_and(|(found, _)| found.starts_with(&prefix))
    }

    /// Returns the first entry that is not less than `number`, by binary search over byte offsets.
    fn find_lower_bound(&self, number: &str) -> Option<(&str, Option<Point>)> {
        let bytes = self.lines.as_bytes();
        let (mut low, mut high) = (0, bytes.len());
        while low < high {
            let middle = usize::midpoint(low, high);
            let line_start = bytes[low..middle]
                .iter()
                .rposition(|&byte| byte == b'\n')
                .map_or(low, |index| low + index + 1);
            let rest = &bytes[line_start..];
            // The number ends at a tab or a line break, and one comparison tests for both.
            let number_length = rest.iter().position(|&byte| byte <= b'\n')?;
            if &rest[..number_length] < number.as_bytes() {
                low = line_start + rest.iter().position(|&byte| byte == b'\n')? + 1;
            } else {
                high = line_start;
            }
        }
        self.lines.get(low..)?.lines().next().map(parse_line)
    }
}

fn parse_line(line: &str) -> (&str, Option<Point>) {
    let (number, position) = line.split_once('\t').unwrap_or((line, ""));
    (number, parse_point(position))
}

/// Parses `x` and `y` separated by a tab.
pub(crate) fn parse_point(cells: &str) -> Option<Point> {
    let (x, y) = cells.split_once('\t')?;
    Some(Point { x: x.parse().ok()?, y: y.parse().ok()? })
}
