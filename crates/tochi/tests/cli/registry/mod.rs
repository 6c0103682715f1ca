//! The building registry: ingestion, matching, identity, history and publication.

mod address_tables;
pub mod addresses;
mod attributes;
pub mod enrichers;
mod identity;
pub mod ingest;
mod matching;
mod observations;
pub mod publishing;
mod reparse;
mod simulation;
mod time;
