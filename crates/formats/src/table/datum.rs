//! Reads the column in which a table states the datum or the coordinate system of each row.

use tochi_geo::{Crs, Datum};
use unicode_normalization::UnicodeNormalization;

use super::csv::mentions_tokyo_datum;

/// The accepted column names. A whole coordinate system takes precedence over a datum.
const COLUMN_NAMES: [&str; 5] = ["epsg", "srid", "crs", "測地系", "datum"];
/// The EPSG code of longitude and latitude in the Tokyo datum.
pub(crate) const TOKYO_DEGREES: &str = "EPSG:4301";

/// Returns the index of the column among `names` that states each row's coordinate system.
pub fn find_datum_column(names: &[impl AsRef<str>]) -> Option<usize> {
    let keys: Vec<_> = names.iter().map(|name| normalize(name.as_ref()).to_lowercase()).collect();
    COLUMN_NAMES.iter().find_map(|expected| keys.iter().position(|key| key == expected))
}

/// Parses a cell of a datum column: a Japanese name of a datum, or anything that `--crs` accepts.
///
/// ```
/// use tochi_formats::table::datum::parse_datum_cell;
/// use tochi_geo::Crs;
///
/// assert_eq!(parse_datum_cell("日本測地系"), "EPSG:4301".parse().ok());
/// assert_eq!(parse_datum_cell("日本測地系2011"), Some(Crs::DEGREES));
/// assert_eq!(parse_datum_cell("不明"), None);
/// ```
pub fn parse_datum_cell(cell: &str) -> Option<Crs> {
    let text = normalize(cell);
    let is_jgd = ["世界測地系", "新測地系", "日本測地系20"].iter().any(|name| text.contains(name));
    match (text.as_str(), mentions_tokyo_datum(&text), is_jgd) {
        // A cell such as 日本測地系→世界測地系 does not say which of the two applies.
        (_, true, true) => None,
        ("旧" | "日本", ..) | (_, true, _) => TOKYO_DEGREES.parse().ok(),
        ("新" | "世界" | "JGD", ..) | (_, _, true) => Some(Crs::DEGREES),
        _ => text.parse().ok(),
    }
}

/// Returns the datum that the headings of all coordinate columns name, as `緯度(日本測地系)` does.
pub fn parse_heading_datum<'a>(headings: impl IntoIterator<Item = &'a str>) -> Option<Datum> {
    let mut datums = headings.into_iter().map(|heading| {
        let heading = normalize(heading);
        let (_, suffix) = heading.split_once(['(', '_'])?;
        // In a heading, an abbreviation such as 旧 (former) need not refer to a datum.
        let name = Some(suffix.trim_end_matches(')')).filter(|name| name.chars().count() > 2)?;
        parse_datum_cell(name).map(|crs| crs.datum)
    });
    let first = datums.next()??;
    datums.all(|datum| datum == Some(first)).then_some(first)
}

fn normalize(text: &str) -> String {
    text.trim().nfkc().collect()
}
