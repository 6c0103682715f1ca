//! Downloading from publishers, and parsing the registry sources.

mod area_names;
mod download_errors;
mod enrichers;
mod exit_codes;
pub mod gather;
mod osm;
mod plateau;
mod plateau_attributes;
mod plateau_catalog;
mod proxies;
mod publisher_check;
mod resuming;
mod run_order;
mod watch;
