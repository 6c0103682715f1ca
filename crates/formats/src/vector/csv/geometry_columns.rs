//! Recognizes the geometry columns of a table by their names, and determines their coordinate system.

use anyhow::{Result, ensure};
use tochi_geo::{Crs, Datum};
use tochi_model::InputError;
use unicode_normalization::UnicodeNormalization;

use super::position::TableCrs;
use crate::table::csv::mentions_tokyo_datum;
use crate::table::datum::{TOKYO_DEGREES, find_datum_column, parse_heading_datum};
use crate::{FeatureSink, Text};

/// The error for columns X and Y in a plane zone.
pub(super) const AMBIGUOUS_AXES_ERROR: &str = "the columns X and Y are ambiguous in a plane zone (X is north in \
    surveying and east in GIS); rename the columns to easting and northing";
/// The suffixes that a column name may have. A later list applies only if an earlier one finds no columns.
const NAME_SUFFIXES: [&[&str]; 3] = [
    &["(度)", "(10進)", "(世界測地系)", "(wgs84)"],
    &[
        "(10進法)",
        "(十進)",
        "(deg)",
        "(degrees)",
        "(m)",
        "(jgd2000)",
        "(jgd2011)",
        "(jgd2024)",
        "(日本測地系2000)",
        "(日本測地系2011)",
        "_世界測地系",
    ],
    &["(日本測地系)", "(旧日本測地系)", "(旧測地系)", "_日本測地系"],
];
/// The names that show that the columns of degrees have only the whole degrees.
const MINUTE_COLUMNS: [&str; 2] = ["緯度(分)", "経度(分)"];
/// The accepted names of a column of well-known text (WKT). The first takes precedence over coordinates.
const WKT_COLUMNS: &[&str] = &["wkt", "geometry", "geom", "the_geom", "wkt_geom", "wkt_geometry"];
/// The maximum number of column names that an error message lists.
const MAX_LISTED_COLUMNS: usize = 12;
/// The accepted names of the east and north columns, in order of precedence. `rep_lon` and `rep_lat`
/// denote a representative point.
const COORDINATE_COLUMNS: [[&[&str]; 2]; 3] = [
    [
        &["longitude", "lon", "lng", "long", "経度", "rep_lon"],
        &["latitude", "lat", "緯度", "rep_lat"],
    ],
    [&["easting"], &["northing"]],
    [&["x", "x座標"], &["y", "y座標"]],
];

/// The indexes of the columns that contain a row's geometry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum GeometryColumns {
    Wkt(usize),
    Pair {
        /// The east and north columns.
        indexes: [usize; 2],
        /// Whether the columns are named X and Y, which is ambiguous in a plane zone.
        is_x_and_y: bool,
    },
}

impl GeometryColumns {
    /// Returns whether the column at `index` is a geometry column.
    pub(crate) fn contains(self, index: usize) -> bool {
        match self {
            Self::Wkt(wkt_index) => index == wkt_index,
            Self::Pair { indexes, .. } => indexes.contains(&index),
        }
    }
}

/// Returns the error message for a table with the column `names`, of which none is a geometry column.
pub(crate) fn describe_missing_columns(names: &[Text]) -> String {
    let expected = "lon and lat, 経度 and 緯度, easting and northing, or WKT";
    let actual = names[..names.len().min(MAX_LISTED_COLUMNS)].join(", ");
    format!("the file has no columns {expected}; found {actual}")
}

/// Declares the coordinate system of a table to `sink`, unless a column states one for each row.
/// `preamble` is the text above the header.
pub(crate) fn declare_row_crs(
    sink: &mut FeatureSink,
    origin: &str,
    columns: GeometryColumns,
    names: &[Text],
    preamble: &[String],
) -> Result<TableCrs> {
    let is_open =
        sink.crs_unless_overridden().is_some() && find_heading_datum(columns, names).is_none();
    match find_datum_column(names).filter(|_| is_open) {
        Some(index) => Ok(TableCrs::ByColumn {
            index,
            name: names[index].clone(),
            is_in_degrees: has_degree_names(columns, names),
        }),
        None => declare_table_crs(sink, origin, columns, names, preamble).map(TableCrs::Fixed),
    }
}

/// Declares one coordinate system for a whole table to `sink`: the datum in the headings of `columns`, or
/// else degrees in JGD. If anything else in the table suggests another datum, it declares none.
pub(crate) fn declare_table_crs(
    sink: &mut FeatureSink,
    origin: &str,
    columns: GeometryColumns,
    names: &[Text],
    preamble: &[String],
) -> Result<Crs> {
    let suggests_other_datum = find_datum_column(names).is_some()
        || names.iter().any(|name| mentions_tokyo_datum(name))
        || preamble.iter().any(|text| mentions_tokyo_datum(text));
    let crs = match find_heading_datum(columns, names) {
        Some(Datum::Tokyo) => sink.declare_crs(Some(TOKYO_DEGREES)),
        Some(Datum::Jgd) => sink.declare_crs(Some("EPSG:4326")),
        None if suggests_other_datum => sink.declare_crs(None),
        None => sink.declare_conventional_crs(),
    }?;
    let has_x_and_y = matches!(columns, GeometryColumns::Pair { is_x_and_y: true, .. });
    ensure!(!(has_x_and_y && crs.is_plane()), InputError::new(origin, AMBIGUOUS_AXES_ERROR));
    Ok(crs)
}

/// Returns whether `columns` are named longitude and latitude, to which no projected system applies.
pub(super) fn has_degree_names(columns: GeometryColumns, names: &[Text]) -> bool {
    let GeometryColumns::Pair { indexes: [east, _], .. } = columns else { return false };
    let [[longitude_names, _], ..] = COORDINATE_COLUMNS;
    let name = normalize_name(&names[east]);
    longitude_names.iter().any(|alias| name.starts_with(alias))
}

fn normalize_name(name: &Text) -> String {
    name.nfkc().collect::<String>().to_lowercase()
}

fn find_heading_datum(columns: GeometryColumns, names: &[Text]) -> Option<Datum> {
    let indexes = (0..names.len()).filter(|&index| columns.contains(index));
    parse_heading_datum(indexes.map(|index| names[index].as_str()))
}

/// Finds the geometry columns among `names`. Two columns with the same role are an error.
pub(crate) fn find_geometry_columns(names: &[Text]) -> Result<Option<GeometryColumns>, String> {
    let normalized: Vec<_> = names.iter().map(normalize_name).collect();
    let mut stems: Vec<_> = normalized.iter().map(String::as_str).collect();
    for suffixes in NAME_SUFFIXES {
        for stem in &mut stems {
            *stem =
                suffixes.iter().fold(*stem, |stem, suffix| stem.trim_end_matches(suffix).trim());
        }
        let Some(columns) = match_stems(names, &stems)? else { continue };
        if let GeometryColumns::Pair { indexes: [east, _], .. } = columns
            && normalized[east] == "経度(度)"
            && let Some(index) = stems.iter().position(|stem| MINUTE_COLUMNS.contains(stem))
        {
            let name = &names[index];
            return Err(format!(
                "the column {name} has minutes; expected decimal degrees in one column"
            ));
        }
        return Ok(Some(columns));
    }
    Ok(None)
}

/// Finds the geometry columns by `stems`, which are `names` in lower case and without suffixes.
fn match_stems(names: &[Text], stems: &[&str]) -> Result<Option<GeometryColumns>, String> {
    let find_column = |aliases: &[&str]| {
        let mut indexes = (0..names.len()).filter(|&index| aliases.contains(&stems[index]));
        match (indexes.next(), indexes.next()) {
            (Some(first), Some(second)) => Err(format!(
                "both {} and {} are geometry columns; rename one",
                names[first], names[second]
            )),
            (first, _) => Ok(first),
        }
    };
    // GDAL and tochi write a column named exactly WKT, so that name takes precedence.
    if let Some(index) = find_column(&WKT_COLUMNS[..1])? {
        return Ok(Some(GeometryColumns::Wkt(index)));
    }
    for [east, north] in COORDINATE_COLUMNS {
        if let Some(indexes) = find_column(east)?.zip(find_column(north)?) {
            let is_x_and_y = east[0] == "x";
            return Ok(Some(GeometryColumns::Pair { indexes: indexes.into(), is_x_and_y }));
        }
    }
    let index = match find_column(WKT_COLUMNS)? {
        Some(index) => Some(index),
        // An attribute can have this name too.
        None => find_column(&["geography"])?,
    };
    Ok(index.map(GeometryColumns::Wkt))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_header(header: &str) -> Result<Option<GeometryColumns>, String> {
        find_geometry_columns(&header.split(',').map(Text::from).collect::<Vec<_>>())
    }

    #[test]
    fn coordinates_take_precedence_over_all_wkt_names_except_wkt() {
        let pair = GeometryColumns::Pair { indexes: [2, 1], is_x_and_y: false };
        assert_eq!(parse_header("geom,緯度（度）,LON"), Ok(Some(pair)));
        assert_eq!(parse_header("WKT,lat,lon"), Ok(Some(GeometryColumns::Wkt(0))));
        assert_eq!(parse_header("name,lat"), Ok(None));
    }

    #[test]
    fn two_longitude_columns_are_rejected() {
        assert!(parse_header("lon,lng,lat").is_err());
    }

    #[test]
    fn columns_in_jgd_take_precedence_over_those_in_the_tokyo_datum() {
        let header = "緯度(日本測地系),経度(日本測地系),緯度 (JGD2011),経度 (JGD2011)";
        let pair = GeometryColumns::Pair { indexes: [3, 2], is_x_and_y: false };
        assert_eq!(parse_header(header), Ok(Some(pair)));
    }

    #[test]
    fn degrees_and_minutes_in_separate_columns_are_rejected() {
        assert!(parse_header("緯度（度）,緯度（分）,経度（度）,経度（分）").is_err());
    }
}
