//! Counts the records that a change adds, modifies and removes, by region.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::{Deserialize, Serialize};
use tochi_geo::Region;

/// The record counts before and after a change, and the differences between the two states.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeCounts {
    pub before: u64,
    pub after: u64,
    pub added: u64,
    pub changed: u64,
    pub removed: u64,
    /// A description of the first record that differs.
    #[serde(skip)]
    pub example: Option<String>,
}

impl ChangeCounts {
    /// Returns the number of added, changed and removed records.
    pub fn difference_count(&self) -> u64 {
        self.added + self.changed + self.removed
    }

    /// Counts `count` records that the change leaves as they are.
    pub fn add_unchanged(&mut self, count: u64) {
        self.before += count;
        self.after += count;
    }

    /// Counts a record that differs. It represented `before` rows, and now represents `after` rows.
    pub fn add_difference(&mut self, before: u64, after: u64, example: impl Display) {
        self.before += before;
        self.after += after;
        self.added += after.saturating_sub(before);
        self.removed += before.saturating_sub(after);
        self.changed += u64::from(before > 0 && after > 0);
        self.example.get_or_insert_with(|| example.to_string());
    }

    /// Adds the counts of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.before += other.before;
        self.after += other.after;
        self.added += other.added;
        self.changed += other.changed;
        self.removed += other.removed;
        if self.example.is_none() {
            self.example.clone_from(&other.example);
        }
    }

    /// Sets the number of records before the change, and derives the number after it.
    pub fn set_baseline_count(&mut self, before: u64) {
        self.before = before;
        self.after = (before + self.added).saturating_sub(self.removed);
    }
}

/// The [`ChangeCounts`] of each region.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegionChangeCounts(pub BTreeMap<Region, ChangeCounts>);

impl RegionChangeCounts {
    /// Returns the counts of `region`, which start at zero.
    pub fn get_or_insert(&mut self, region: Region) -> &mut ChangeCounts {
        self.0.entry(region).or_default()
    }

    /// Adds the counts of `other`, region by region.
    pub fn merge(&mut self, other: &Self) {
        for (&region, counts) in &other.0 {
            self.get_or_insert(region).merge(counts);
        }
    }

    /// Returns the counts with each municipality merged into its prefecture.
    pub fn group_by_prefecture(&self) -> Self {
        let mut grouped = Self::default();
        for (region, counts) in &self.0 {
            grouped.get_or_insert(region.to_prefecture_level()).merge(counts);
        }
        grouped
    }

    /// Returns the total over all regions.
    pub fn sum(&self) -> ChangeCounts {
        self.0.values().sum()
    }
}

impl<'a> std::iter::Sum<&'a Self> for ChangeCounts {
    fn sum<I: Iterator<Item = &'a Self>>(addends: I) -> Self {
        let mut total = Self::default();
        for counts in addends {
            total.merge(counts);
        }
        total
    }
}
