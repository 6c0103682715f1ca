//! Finds the horizontal system in well-known text (WKT), for `proj4wkt` to parse.

use proj4wkt::Builder;
use proj4wkt::builder::Node;

/// The maximum nesting depth, which bounds the parser's recursion. Real definitions stay below 8.
const MAX_DEPTH: usize = 16;
const HORIZONTAL_KEYWORDS: [&str; 8] = [
    "PROJCS[",
    "PROJCRS[",
    "PROJECTEDCRS[",
    "GEOGCS[",
    "GEOGCRS[",
    "GEOGRAPHICCRS[",
    "GEODCRS[",
    "GEODETICCRS[",
];

/// A geographic or projected system in WKT.
pub(super) struct HorizontalWkt<'a> {
    pub node: Node<'a>,
    /// The EPSG code that the system claims.
    pub epsg_code: Option<u32>,
}

/// Parses the first geographic or projected system in `wkt`. It may be part of a compound or bound
/// system, or be followed by a vertical system as in Esri's notation.
pub(super) fn parse_horizontal(wkt: &str) -> Result<HorizontalWkt<'_>, String> {
    let start = HORIZONTAL_KEYWORDS.iter().filter_map(|keyword| wkt.find(keyword)).min();
    let text = start
        .and_then(|start| wkt.get(start..))
        .ok_or("the WKT has no geographic or projected system")?;
    let mut depth = 0;
    let mut is_quoted = false;
    let mut child_start = 0;
    let mut epsg_code = None;
    for (offset, byte) in text.bytes().enumerate() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b',' if depth == 1 => child_start = offset + 1,
            b'[' if depth == MAX_DEPTH => {
                return Err(format!("the WKT is nested more than {MAX_DEPTH} deep"));
            }
            b'[' => depth += 1,
            b']' if depth == 1 => {
                let node = Builder::new()
                    .parse(text.get(..=offset).unwrap_or_default())
                    .map_err(|error| error.to_string())?;
                return Ok(HorizontalWkt { node, epsg_code });
            }
            b']' => {
                depth -= 1;
                if depth == 1 {
                    epsg_code =
                        epsg_code.or_else(|| parse_epsg_id(text.get(child_start..=offset)?));
                }
            }
            _ => {}
        }
    }
    Err("the WKT is truncated".to_owned())
}

/// Returns the code of `element` if it is an `AUTHORITY` or an `ID` of EPSG.
fn parse_epsg_id(element: &str) -> Option<u32> {
    match Builder::new().parse(element) {
        Ok(Node::AUTHORITY(id)) if id.name.eq_ignore_ascii_case("EPSG") => id.code.parse().ok(),
        _ => None,
    }
}

/// Returns the size in degrees of a unit of `radians`. WKT rounds the size of the degree itself.
pub(super) fn convert_angular_unit(radians: Option<f64>) -> f64 {
    radians.map(f64::to_degrees).filter(|degrees| (degrees - 1.0).abs() > 1e-4).unwrap_or(1.0)
}

/// Returns whether `wkt` defines coordinates other than metres (if `expects_metres`) or degrees (if not).
pub(super) fn contradicts_standard_unit(wkt: &str, expects_metres: bool) -> bool {
    let is_one = |size: f64| (size - 1.0).abs() < 1e-9;
    match parse_horizontal(wkt).map(|horizontal| horizontal.node) {
        Ok(Node::PROJCRS(crs)) => {
            !expects_metres || crs.unit.is_some_and(|unit| !is_one(unit.factor))
        }
        Ok(Node::GEOGCRS(crs)) => {
            expects_metres || !is_one(convert_angular_unit(crs.unit.map(|unit| unit.factor)))
        }
        Ok(_) => true,
        Err(_) => ["GEOCCS", "LOCAL_CS"].iter().any(|keyword| wkt.starts_with(keyword)),
    }
}
