//! The input and output types of every parser, and the helpers that several parsers share.

mod codes;
mod document;
mod result;
mod row_counts;
mod values;
mod violation;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use tochi_formats::FileEntry;

pub(crate) use self::codes::parse_gml_dictionary;
pub use self::codes::{AddedCodes, CodeMeaning, UnlistedCodes};
pub use self::document::Document;
pub use self::result::ParseResult;
pub use self::row_counts::RowCounts;
pub(crate) use self::values::{
    MAX_FOOTPRINT_M, UNKNOWN_MARKERS, is_same_heading, parse_decimal, parse_number,
    validate_footprint,
};
pub use self::violation::{Violation, Violations};

/// The maximum distance, in metres, between a record and the area that is declared for its file.
pub const MAX_OUT_OF_BOUNDS_M: f64 = 1000.0;

/// The size limit of a JSON document, which is parsed in memory.
pub(crate) const MAX_JSON_BYTES: u64 = 256 << 20;

/// The number of leading bytes that detection reads: enough to reach a header below a title, or a
/// root element after a comment.
pub(crate) const SNIFFED_BYTES: u64 = 8192;

/// Parses all of `file` as JSON.
pub(crate) fn read_json<T: DeserializeOwned>(file: &FileEntry) -> Result<T> {
    ensure!(
        file.size() <= MAX_JSON_BYTES,
        file.error(format!("{} bytes is over the limit of 256 MiB for JSON", file.size()))
    );
    Ok(serde_json::from_str(&file.read_to_string()?).map_err(|error| file.error(error))?)
}
