//! All SQL of this crate. It only reads; the registry and the layers crates write these tables.

pub mod addresses;
pub mod area_counts;
pub mod citations;
pub mod current_pages;
pub mod feed;
pub mod missing_sources;
pub mod pages;
pub mod releases;
pub mod search;

use tochi_model::Instant;

/// Returns the inclusive upper bound on `recorded_at`, in microseconds. `None` selects the latest state.
fn to_time_bound(known_at: Option<Instant>) -> i64 {
    known_at.map_or(i64::MAX, Instant::as_micros)
}
