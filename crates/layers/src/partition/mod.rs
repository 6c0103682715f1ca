//! Partitions: the immutable parts of a layer's data for one date, such as one for each prefecture.
//! Each is replaced as a whole.

pub(crate) mod contents;
pub(crate) mod conversion;
pub mod diff;
pub mod merge;
pub mod precedence;
mod recovery;
