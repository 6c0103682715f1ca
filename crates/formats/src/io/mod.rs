//! File access: entries on disk or in ZIP archives, text encodings, size limits and atomic output.

pub(crate) mod charset;
pub(crate) mod encoding;
pub(crate) mod entry;
pub(crate) mod limited_reader;
pub(crate) mod lines;
pub(crate) mod listing;
pub(crate) mod output;
pub(crate) mod random_access;
pub mod zip;
