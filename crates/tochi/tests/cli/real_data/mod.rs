//! Tests on the publishers' real files, which are read from `../shared`.

mod addresses;
mod counts;
pub mod files;
mod ksj_layers;
mod ksj_pages;
mod plateau_attributes;
