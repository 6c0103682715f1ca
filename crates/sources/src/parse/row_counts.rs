//! Row accounting: every row that a parser reads is either stored, or skipped for a reason.

use std::fmt::Display;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tochi_model::{Check, Diagnostics, InputError};

/// How many rows were read and stored. The diagnostics count the skipped ones.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RowCounts {
    pub read: u64,
    pub stored: u64,
    #[serde(rename = "notes")]
    pub diagnostics: Diagnostics,
}

impl RowCounts {
    /// Returns the counts of `file`. Fails [`Check::Count`] unless `read` equals `stored` plus the
    /// rows that `diagnostics` counts as skipped, since the parser has then lost or repeated a row.
    pub fn validate_counts(
        file: impl Display,
        read: usize,
        stored: usize,
        diagnostics: Diagnostics,
    ) -> Result<Self> {
        let counts = Self { read: read as u64, stored: stored as u64, diagnostics };
        let skipped = counts.diagnostics.count_skipped();
        let cause = format!(
            "{read} rows were read, but {stored} are stored and {skipped} left out; please report this"
        );
        ensure!(
            counts.read == counts.stored + skipped,
            InputError::new(file, cause).with_check(Check::Count)
        );
        Ok(counts)
    }

    /// Adds the counts and diagnostics of `other`.
    pub fn merge(&mut self, other: Self) {
        self.read += other.read;
        self.stored += other.stored;
        self.diagnostics.merge(other.diagnostics);
    }
}

#[cfg(test)]
mod tests {
    use tochi_model::SkipReason;

    use super::*;

    #[test]
    fn only_skip_reasons_account_for_missing_rows() {
        let mut diagnostics = Diagnostics::default();
        diagnostics.add_skipped(SkipReason::new("rows", "abolished"), "row 2");
        diagnostics.add("values left unknown: not a number", "row 3");
        assert!(RowCounts::validate_counts("a.csv", 3, 2, diagnostics.clone()).is_ok());
        assert!(RowCounts::validate_counts("a.csv", 3, 1, diagnostics).is_err());
    }
}
