//! Writes everything that queries read: the building documents (pages), the change feed, search indexes,
//! counts, the gazetteer of addresses, and the list of missing sources.

mod area_counts;
mod backlog;
mod diff;
pub mod gazetteer;
pub mod missing_sources;
pub mod pages;
mod search_index;
