//! Periods in which a value was true. They are bounded by [`Edition`]s, the publishers' dataset dates.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

use super::edition::Edition;

/// The period in which something was valid: from one edition, up to but not including another.
///
/// ```
/// use tochi_model::{Edition, Span};
///
/// let span = Span { since: Edition::from_year(2020), until: Some(Edition::from_year(2022)) };
/// assert!(span.contains(&Edition::from_year(2020)));
/// assert!(!span.contains(&Edition::from_year(2022)));
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct Span {
    pub since: Edition,
    /// `None` while the span is open. It equals `since` if a correction of that edition withdrew the value.
    #[serde(default)]
    pub until: Option<Edition>,
}

impl Span {
    /// Returns whether the span has no end.
    pub fn is_open(&self) -> bool {
        self.until.is_none()
    }

    /// Returns whether the span ends at the edition at which it starts.
    pub fn is_empty(&self) -> bool {
        self.until.as_ref() == Some(&self.since)
    }

    /// Returns whether `edition` is within the span. An empty span contains its start.
    pub fn contains(&self, edition: &Edition) -> bool {
        self.since == *edition
            || self.since < *edition && self.until.as_ref().is_none_or(|until| edition < until)
    }

    /// Returns whether the two spans have an edition in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.contains(&other.since) || other.contains(&self.since)
    }

    /// Merges overlapping and adjacent `spans`, and returns them in chronological order.
    pub fn merge_all(mut spans: Vec<Self>) -> Vec<Self> {
        spans.sort_by(|left, right| left.since.cmp(&right.since));
        spans.dedup_by(|next, previous| {
            let overlaps = previous.contains(&next.since);
            if overlaps {
                // The merged span is open if either span is.
                previous.until = previous
                    .until
                    .take()
                    .zip(next.until.take())
                    .map(|(end, next_end)| end.max(next_end));
            }
            overlaps || previous.extend(next)
        });
        spans
    }

    /// Returns the consecutive periods, from the earliest start on, within which none of `spans` starts
    /// or ends. The last period is open.
    pub fn split_at_boundaries<'a>(spans: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        let boundaries =
            spans.into_iter().flat_map(|span| std::iter::once(&span.since).chain(&span.until));
        let mut boundaries: Vec<_> = boundaries.collect();
        boundaries.sort_unstable();
        boundaries.dedup();
        let ends = boundaries.iter().skip(1).map(|&end| Some(end.clone())).chain([None]);
        boundaries
            .iter()
            .zip(ends)
            .map(|(&start, until)| Self { since: start.clone(), until })
            .collect()
    }

    /// Appends `next` if it starts where this span ends, and returns whether it did.
    pub fn extend(&mut self, next: &Self) -> bool {
        let is_adjacent = self.until.as_ref() == Some(&next.since);
        if is_adjacent {
            self.until.clone_from(&next.until);
        }
        is_adjacent
    }
}

/// A span is stored as `[since]` or `[since, until]`.
impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(std::iter::once(&self.since).chain(&self.until))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.until {
            Some(until) => write!(f, "{} until {}", self.since.day(), until.day()),
            None => write!(f, "since {}", self.since.day()),
        }
    }
}
