//! Stores the records of each retrieved source file, and derives the history of each record from them.
//!
//! An observation is the occurrence of one record version in one retrieved file. Observations are
//! append-only. Which version is current depends only on the set of files that passed validation, and not
//! on the order in which they were stored.

pub mod change_preview;
pub mod collisions;
pub mod coverage;
pub(crate) mod history;
pub(crate) mod index_keys;
pub mod outdated;
pub(crate) mod spatial_index;
pub(crate) mod versions;
pub mod write;
