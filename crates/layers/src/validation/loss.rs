//! Decides when a drop in a record count is large enough to hold an ingested input (a unit) for an
//! operator's review.

use std::fmt;

use tochi_model::layer::Partition;
use tochi_model::{Check, Diagnostic};
use tochi_sources::Violation;

/// A limit on a drop in a record count. A loss must be large both in number and as a fraction.
#[derive(Debug, Clone, Copy)]
pub struct LossThreshold {
    min_count: u64,
    max_fraction: f64,
}

impl LossThreshold {
    /// The limit for a whole unit, file or partition.
    pub const PER_UNIT: Self = Self { min_count: 20, max_fraction: 0.1 };
    /// The limit for one 1 km mesh of a building registry source.
    pub const PER_MESH: Self = Self { min_count: 100, max_fraction: 0.5 };

    /// Returns whether a count that goes from `before` to `after` exceeds the limit. Only the net
    /// loss is considered, so a publisher that renumbers its records does not exceed it.
    pub fn is_exceeded(self, before: u64, after: u64) -> bool {
        let lost_count = before.saturating_sub(after);
        lost_count >= self.min_count && lost_count as f64 > self.max_fraction * before as f64
    }
}

impl fmt::Display for LossThreshold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}% and {} records", self.max_fraction * 100.0, self.min_count)
    }
}

/// Returns a violation if `new` has far fewer records than the `previous_count` that it replaces in
/// the edition `edition_name`.
pub fn check_partition_loss(
    edition_name: &str,
    previous_count: u64,
    new: &Partition,
) -> Option<Violation> {
    let key = &new.key;
    let new_count = new.record_count();
    if !LossThreshold::PER_UNIT.is_exceeded(previous_count, new_count) {
        return None;
    }
    let cause =
        format!("{edition_name} has {previous_count} records in {key}, and this has {new_count}");
    let cases = Diagnostic {
        count: previous_count - new_count,
        examples: vec![format!("partition {key}")],
    };
    Some(Violation::new(Check::Loss, cause, cases))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_must_reach_the_minimum_count() {
        assert!(!LossThreshold::PER_UNIT.is_exceeded(19, 0));
        assert!(LossThreshold::PER_UNIT.is_exceeded(20, 0));
        assert!(!LossThreshold::PER_MESH.is_exceeded(99, 0));
    }

    #[test]
    fn a_loss_must_exceed_the_fraction() {
        assert!(!LossThreshold::PER_UNIT.is_exceeded(1000, 900));
        assert!(LossThreshold::PER_UNIT.is_exceeded(1000, 899));
        assert!(!LossThreshold::PER_MESH.is_exceeded(1000, 500));
        assert!(LossThreshold::PER_MESH.is_exceeded(1000, 499));
    }

    #[test]
    fn a_threshold_displays_both_limits() {
        assert_eq!(LossThreshold::PER_UNIT.to_string(), "10% and 20 records");
    }

    #[test]
    fn growth_is_not_a_loss() {
        assert!(!LossThreshold::PER_UNIT.is_exceeded(100, 1000));
    }
}
