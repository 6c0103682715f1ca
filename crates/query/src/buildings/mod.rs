//! Queries of the registry's published buildings: by ID, by location, and in the order of changes.

pub mod area_counts;
pub mod current;
pub mod features;
pub mod feed;
pub mod missing_sources;
pub mod pages;
pub mod real_estate_ids;
pub mod redaction;
pub mod spatial;
