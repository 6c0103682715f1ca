//! Reads CSV and TSV files, detecting the separator and the header row.

pub(crate) mod layout;
mod reader;

use unicode_normalization::UnicodeNormalization;

use crate::FileEntry;

pub use layout::MAX_HEADER_SEARCH_ROWS;
pub use reader::{CsvReader, CsvRow};

pub(crate) const EXTENSIONS: [&str; 2] = ["csv", "tsv"];

/// Returns whether `entry` has the extension `.csv` or `.tsv`.
pub fn has_csv_extension(entry: &FileEntry) -> bool {
    EXTENSIONS.iter().any(|extension| entry.has_extension(extension))
}

/// Returns whether a title or column name mentions the Tokyo datum, which the Japanese Geodetic Datum
/// (JGD) replaced in 2002.
///
/// ```
/// use tochi_formats::table::csv::mentions_tokyo_datum;
///
/// assert!(mentions_tokyo_datum("緯度(日本測地系)"));
/// // 日本測地系2000 and 日本測地系2011 are names of JGD.
/// assert!(!mentions_tokyo_datum("緯度(日本測地系2011)"));
/// ```
pub fn mentions_tokyo_datum(text: &str) -> bool {
    let normalized = text.nfkc().collect::<String>().to_lowercase().replace([' ', '_'], "");
    ["日本測地系", "旧測地系", "tokyodatum"].iter().any(|name| normalized.contains(name))
        && !normalized.contains("系20")
}
