//! Reads the definition of a coordinate system that is not one of Japan's own.
//!
//! `proj-core` has the EPSG registry, and `proj-wkt` looks up codes and reads PROJ strings. WKT goes
//! through `proj4wkt`, because `proj-wkt` lacks many of Esri's names and ignores unknown parameters.

use std::collections::BTreeMap;

use proj_core::{AxisOrder, CrsDef, Datum, DatumToWgs84, Ellipsoid, ProjectionMethod};
use proj4wkt::Formatter;
use proj4wkt::builder::Node;

use super::wkt::{convert_angular_unit, parse_horizontal};

const UNSUPPORTED_AXES: &str = "its axes point west and south, expected east and north";
const GEOCENTRIC: &str = "it is geocentric, expected a geographic or projected system";

const TOKYO_DATUM_CODE: u32 = 6301;
const JGD2011_DATUM_CODE: u32 = 1128;
const WEB_MERCATOR_CODE: u32 = 3857;
/// Unofficial and deprecated codes of Web Mercator.
const WEB_MERCATOR_ALIASES: [u32; 4] = [3785, 102_100, 102_113, 900_913];
/// The EPSG codes of spherical projections that Esri's notation and WKT 1 can give as ellipsoidal ones.
const CODES_BY_NAME: [(&str, u32); 6] = [
    ("WGS_84_Pseudo_Mercator", WEB_MERCATOR_CODE),
    ("WGS 84 / Pseudo-Mercator", WEB_MERCATOR_CODE),
    ("WGS_1984_Web_Mercator", WEB_MERCATOR_CODE),
    ("Google Maps Global Mercator", WEB_MERCATOR_CODE),
    ("NAD27_US_National_Atlas_Equal_Area", 9311),
    ("NAD27 / US National Atlas Equal Area", 9311),
];

/// A geographic or projected system, with the easting or longitude first.
pub(super) struct Definition {
    pub crs: CrsDef,
    /// The size of a geographic system's unit.
    pub degrees_per_unit: f64,
}

impl Definition {
    fn new(crs: &CrsDef, degrees_per_unit: f64) -> Result<Self, String> {
        let crs = crs.horizontal_crs().filter(|crs| !crs.is_geocentric()).ok_or(GEOCENTRIC)?;
        if crs.epsg() != 0 && proj_core::lookup_authority_axis_order(crs.epsg()).is_none() {
            return Err(UNSUPPORTED_AXES.to_owned());
        }
        if let Some(projected) = crs.as_projected()
            && matches!(projected.method(), ProjectionMethod::EquidistantCylindrical { .. })
            && crs.datum().ellipsoid().flattening() > 0.0
        {
            // PROJ used the spherical formulas before version 9.8.
            return Err("programs compute an ellipsoid's equidistant cylindrical projection in two ways that differ by kilometres".to_owned());
        }
        // Files have the easting first, whatever order their system gives its axes.
        Ok(Self { crs: crs.with_axis_order(AxisOrder::EastNorth), degrees_per_unit })
    }

    pub fn is_tokyo_datum(&self) -> bool {
        self.crs.datum().epsg() == TOKYO_DATUM_CODE
    }
}

/// Parses an EPSG code in any notation, WKT, or a PROJ string.
pub(super) fn parse_definition(text: &str) -> Result<Definition, String> {
    if text.contains('[') {
        return parse_wkt(text);
    }
    if text.starts_with('+') {
        return Definition::new(&parse_proj_string(text)?, 1.0);
    }
    let (authority, code) = text.rsplit_once([':', '/', '#']).unwrap_or(("EPSG", text));
    let is_epsg = authority.to_uppercase().contains("EPSG") && !authority.contains(',');
    match code.parse() {
        Ok(code) if is_epsg || WEB_MERCATOR_ALIASES.contains(&code) => look_up_code(code),
        // This covers compound codes, and those of the OGC.
        _ => match proj_wkt::parse_crs(text) {
            Ok(crs) => Definition::new(&crs, 1.0),
            Err(_) => Err("expected an EPSG code, WKT, PROJJSON or a PROJ string".to_owned()),
        },
    }
}

fn look_up_code(code: u32) -> Result<Definition, String> {
    let code = if WEB_MERCATOR_ALIASES.contains(&code) { WEB_MERCATOR_CODE } else { code };
    let crs = proj_core::lookup_epsg(code).ok_or(
        "the code is not in the built-in EPSG registry, which omits deprecated systems and rare projections",
    )?;
    Definition::new(&crs, 1.0)
}

/// Reads the system that `text` spells out. If that fails, the system's EPSG code is used.
fn parse_wkt(text: &str) -> Result<Definition, String> {
    let horizontal = parse_horizontal(text)?;
    let definition = convert_wkt_node(&horizontal.node, text);
    let is_usable =
        definition.as_ref().is_ok_and(|definition| has_known_datum(definition.crs.datum()));
    match horizontal.epsg_code {
        Some(code) if !is_usable => look_up_code(code).or(definition),
        _ => definition,
    }
}

fn has_known_datum(datum: &Datum) -> bool {
    datum.epsg() != 0 || datum.has_known_wgs84_transform()
}

/// Converts `node`, which is the horizontal system of the WKT `text`.
fn convert_wkt_node(node: &Node<'_>, text: &str) -> Result<Definition, String> {
    let (geographic, degrees_per_unit) = match node {
        Node::PROJCRS(projected) => {
            if let Some(&(_, code)) = CODES_BY_NAME.iter().find(|(name, _)| *name == projected.name)
            {
                return look_up_code(code);
            } else if let Some(proj) =
                projected.proj4_extension.filter(|proj| proj.contains("@null"))
            {
                // WKT 1 cannot express a spherical projection of an ellipsoidal datum.
                return Definition::new(&parse_proj_string(proj)?, 1.0);
            } else if projected.axis_directions.iter().any(|axis| axis.eq_ignore_ascii_case("west"))
            {
                return Err(UNSUPPORTED_AXES.to_owned());
            }
            (&projected.geogcs, 1.0)
        }
        Node::GEOGCRS(geographic) => {
            (geographic, convert_angular_unit(geographic.unit.as_ref().map(|unit| unit.factor)))
        }
        _ => return Err(GEOCENTRIC.to_owned()),
    };
    let mut proj_string = Vec::new();
    Formatter::new(&mut proj_string).format(node).map_err(|error| error.to_string())?;
    let crs = parse_proj_string(&String::from_utf8_lossy(&proj_string))?;
    let ellipsoid = crs.datum().ellipsoid();
    // As in GDAL, the registry takes precedence over the single shift that a definition can declare.
    let datum = match find_datum(geographic.datum.name, ellipsoid) {
        Some(datum) => datum,
        None if !geographic.datum.to_wgs84.is_empty() => crs.datum().clone(),
        None if text.starts_with("BOUNDCRS") => {
            proj_wkt::parse_crs(text).map_err(|error| error.to_string())?.datum().clone()
        }
        None => Datum::new(ellipsoid, DatumToWgs84::Unknown).map_err(|error| error.to_string())?,
    };
    Definition::new(&crs.with_datum(datum), degrees_per_unit)
}

/// Returns the registry's datum with the EPSG or Esri `name`, if it has this `ellipsoid`.
fn find_datum(name: &str, ellipsoid: Ellipsoid) -> Option<Datum> {
    let key = name.replace([' ', '_'], "").to_uppercase();
    let code = if key.ends_with("JGD2024") || key == "JAPANESEGEODETICDATUM2024" {
        // JGD2024 is newer than the registry, and has the horizontal coordinates of JGD2011.
        JGD2011_DATUM_CODE
    } else {
        // WKT 1 has Esri's name for some datums without its prefix, such as `WGS_1984`.
        [name.to_owned(), format!("D_{name}"), format!("{name} ensemble")]
            .iter()
            .find_map(|alias| proj_core::lookup_datum_code_for_name(alias))?
    };
    proj_core::lookup_datum_epsg(code)
        .filter(|datum| is_same_ellipsoid(datum.ellipsoid(), ellipsoid))
}

/// Returns whether the axes of two ellipsoids agree to a decimetre, as those of GRS 80 and WGS 84 do.
pub(super) fn is_same_ellipsoid(first: Ellipsoid, second: Ellipsoid) -> bool {
    (first.semi_major_axis() - second.semi_major_axis()).abs() < 0.1
        && (first.b() - second.b()).abs() < 0.1
}

/// Parses a PROJ string, after spelling out what `proj-wkt` would reject or default differently from PROJ.
fn parse_proj_string(text: &str) -> Result<CrsDef, String> {
    let mut parameters: BTreeMap<_, _> =
        text.split_whitespace().map(|token| token.split_once('=').unwrap_or((token, ""))).collect();
    parameters.retain(|&name, value| name != "+lat_0" || value.parse::<f64>() != Ok(0.0));
    match parameters.get("+proj").copied() {
        // A cone with one standard parallel is tangent to it.
        Some("lcc") => {
            let first_parallel = parameters.get("+lat_1").copied().unwrap_or("0");
            parameters.entry("+lat_2").or_insert(first_parallel);
        }
        // The Swiss projection is an oblique Mercator whose centre line runs east.
        Some("somerc") => {
            parameters.extend([("+proj", "omerc"), ("+alpha", "90"), ("+gamma", "90")])
        }
        _ => {}
    }
    let tokens: Vec<_> = parameters.iter().map(|(name, value)| format!("{name}={value}")).collect();
    proj_wkt::parse_crs(&tokens.join(" ")).map_err(|error| error.to_string())
}
