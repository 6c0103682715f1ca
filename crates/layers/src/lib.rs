//! Turns the partitions of a map layer into a live release. This crate does not parse a publisher's
//! file: it re-reads payloads through callbacks.
//!
//! The modules follow the data:
//! 1. [`partition`] stores, compares, selects and merges partitions.
//! 2. [`validation`] checks new partitions against the live ones.
//! 3. [`release`] plans a release, then builds, uploads and audits its tile archive.
//! 4. [`db`] records releases, and which of them are live or staged.
//!
//! [`builtin`] plans the `buildings` layer, which comes from the registry and has no recipe.
//!
//! # Terms
//!
//! | Term | Meaning |
//! |---|---|
//! | recipe | The TOML configuration that imports a dataset as a layer |
//! | payload | A source file, stored as it was downloaded |
//! | edition | The date that a layer's data describes, as in `landuse@2021` |
//! | partition | An immutable part of an edition, such as one prefecture, that is replaced as a whole |
//! | series | The successive versions of one source file |
//! | release | The partitions of one edition with their tile archive. A manifest describes it |
//! | live, staged | The release that is served, and one that awaits `tochi layer promote` |
//! | run, unit | One ingest, and one of its inputs, which is admitted or held for review as a whole |
//! | mesh | A JIS X 0410 grid square: about 80 km (first-order), 10 km (second) or 1 km (third) |

pub mod builtin;
pub mod db;
pub mod partition;
pub mod release;
#[cfg(test)]
mod test_support;
pub mod validation;

pub use partition::contents::PartitionContents;
pub use release::plan::ReleasePlan;

/// The version of the code that builds partitions and tiles. Increment it whenever the same files
/// would give different output, so that their next ingest builds a new release.
pub const BUILDER_VERSION: u32 = 3;
