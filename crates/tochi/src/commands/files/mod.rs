//! The commands that work on files and need no data directory.

pub mod convert;
pub mod inputs;
pub mod inspect;
pub mod tiles;

use std::path::Path;

/// Returns whether `path` ends in `.pmtiles`, in any case.
pub fn has_pmtiles_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("pmtiles"))
}
