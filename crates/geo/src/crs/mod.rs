//! Coordinate reference systems. Japan's own (degrees and the 19 plane rectangular zones, in the Japanese
//! Geodetic Datum (JGD) or the older Tokyo datum) are implemented here, and need no look-up in the EPSG
//! registry. [`definition`] reads any other system, and [`reprojection`] converts its coordinates.

mod definition;
mod projjson;
mod reprojection;
mod wkt;

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::{Mutex, PoisonError};

use jprect::JPRZone;
use jprect::etmerc::ExtendedTransverseMercatorProjection as Projection;

use crate::Datum;
use reprojection::Reprojection;

/// A coordinate reference system.
///
/// ```
/// use tochi_geo::Crs;
///
/// assert_eq!("EPSG:6677".parse::<Crs>().ok(), Crs::from_plane_zone(9));
///
/// let to_degrees = "EPSG:32654".parse::<Crs>().unwrap().build_degree_converter();
/// let [lon, lat] = to_degrees([500_000.0, 0.0]).unwrap();
/// assert!((lon - 141.0).abs() < 1e-9 && lat.abs() < 1e-9);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Crs {
    /// The geodetic datum. A datum that is not Japan's is shifted to WGS 84, and so counts as JGD.
    pub datum: Datum,
    /// The plane rectangular zone (1 to 19) if coordinates are metres in one.
    zone: Option<usize>,
    /// Whether longitude and latitude are in arc-seconds instead of degrees.
    is_in_seconds: bool,
    /// The conversion to degrees in `datum`, for a system that is not one of Japan's own.
    reprojection: Option<&'static Reprojection>,
}

/// The error for an unsupported coordinate reference system.
#[derive(Debug, thiserror::Error)]
#[error("the coordinate system {name} is not supported: {cause}")]
pub struct UnknownCrs {
    name: String,
    cause: String,
}

const ZONE_NUMERALS: [&str; 19] = [
    "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII", "XIII", "XIV", "XV",
    "XVI", "XVII", "XVIII", "XIX",
];

impl Crs {
    /// Longitude and latitude in degrees, in JGD or WGS 84.
    pub const DEGREES: Self =
        Self { datum: Datum::Jgd, zone: None, is_in_seconds: false, reprojection: None };

    /// Returns the JGD plane rectangular system of `zone`, or `None` unless it is from 1 to 19.
    pub fn from_plane_zone(zone: usize) -> Option<Self> {
        (1..=ZONE_NUMERALS.len())
            .contains(&zone)
            .then_some(Self { zone: Some(zone), ..Self::DEGREES })
    }

    /// Returns whether coordinates are metres in a plane rectangular zone.
    pub fn is_plane(self) -> bool {
        self.zone.is_some()
    }

    /// Returns whether coordinates are lengths, such as metres or feet, and not angles.
    pub fn is_projected(self) -> bool {
        self.is_plane() || self.reprojection.is_some_and(Reprojection::is_projected)
    }

    /// Returns the system of Japan that has the EPSG `code`.
    fn from_epsg(code: usize) -> Option<Self> {
        let (datum, zone) = match code {
            // WGS 84, JGD2000 and JGD2011, in two or three dimensions.
            4326 | 4979 | 4612 | 4947 | 6667 | 6668 | 6696 | 6697 => (Datum::Jgd, None),
            4301 | 7414 => (Datum::Tokyo, None),
            // Consecutive codes for the zones of JGD2000, JGD2011, JGD2011 with heights, and the Tokyo datum.
            2443..=2461 => (Datum::Jgd, Some(code - 2442)),
            6669..=6687 => (Datum::Jgd, Some(code - 6668)),
            10162..=10174 => (Datum::Jgd, Some(code - 10161)),
            30161..=30179 => (Datum::Tokyo, Some(code - 30160)),
            _ => return None,
        };
        Some(Self { datum, zone, ..Self::DEGREES })
    }

    /// Parses an EPSG or Esri name. Every word must be recognized, so that `JGD2011 / UTM zone 54N`
    /// is not mistaken for JGD2011.
    fn from_name(name: &str) -> Option<Self> {
        let name = name.to_uppercase();
        // A compound name has the form `horizontal system + vertical system`.
        let horizontal = name.split('+').next()?;
        let mut words = horizontal.split([' ', '_', '/', '-']).filter(|word| !word.is_empty());
        let mut datum_name = String::new();
        let mut zone = None;
        while let Some(word) = words.next() {
            match word {
                "GCS" | "JAPAN" | "PLANE" | "RECTANGULAR" | "(CRS84)" => {}
                "ZONE" | "CS" => {
                    let number = words.next()?;
                    zone = Some((1..=19).find(|&zone| {
                        number == ZONE_NUMERALS[zone - 1] || number.parse() == Ok(zone)
                    })?);
                }
                _ => datum_name += word,
            }
        }
        let datum = match datum_name.as_str() {
            "TOKYO" => Datum::Tokyo,
            "WGS84" | "WGS1984" | "CRS84" | "CRS84H" if zone.is_none() => Datum::Jgd,
            other => {
                let year =
                    other.strip_prefix("JGD").or(other.strip_prefix("JAPANESEGEODETICDATUM"))?;
                ["2000", "2011", "2024"].contains(&year).then_some(Datum::Jgd)?
            }
        };
        Some(Self { datum, zone, ..Self::DEGREES })
    }

    /// Recognizes one of Japan's systems by a code or a name that is not WKT.
    fn from_identifier(text: &str) -> Option<Self> {
        // A URN or URL ends in the code or the name.
        let last_segment = text.rsplit([':', '/']).next().unwrap_or(text);
        let by_code = last_segment.parse().ok().and_then(Self::from_epsg);
        by_code.or_else(|| Self::from_name(text)).or_else(|| Self::from_name(last_segment))
    }

    /// Recognizes one of Japan's systems by the `name` that it has in `wkt`.
    fn from_wkt_name(name: &str, wkt: &str) -> Option<Self> {
        // Esri's names for the zones of the Tokyo datum omit the datum.
        let is_implicitly_tokyo = name.starts_with("Japan_Zone_") && wkt.contains("GCS_Tokyo");
        let prefix = if is_implicitly_tokyo { "Tokyo " } else { "" };
        Self::from_name(&format!("{prefix}{name}"))
            .filter(|crs| !wkt::contradicts_standard_unit(wkt, crs.is_plane()))
    }

    /// Reads PROJJSON by its code, or by its definition if the code is missing or unknown.
    fn from_projjson(text: &str) -> Result<Self, UnknownCrs> {
        let projjson::Translation { name, code, wkt } =
            projjson::translate(text).map_err(|error| UnknownCrs {
                name: "in PROJJSON".to_owned(),
                cause: error.to_string(),
            })?;
        let mut cause = "expected a geographic or projected system".to_owned();
        for notation in [code, wkt].into_iter().flatten() {
            match notation.parse::<Self>() {
                Ok(crs) => return Ok(crs),
                Err(error) => cause = error.cause,
            }
        }
        Err(UnknownCrs { name, cause })
    }

    /// Reads `text` with the EPSG registry. Each distinct text is resolved once, and its conversion is
    /// kept until the process ends, so that a `Crs` is `Copy`.
    fn from_definition(text: &str) -> Result<Self, String> {
        static RESOLVED: Mutex<BTreeMap<String, Crs>> = Mutex::new(BTreeMap::new());
        let mut resolved = RESOLVED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&crs) = resolved.get(text) {
            return Ok(crs);
        }
        let definition = definition::parse_definition(text)?;
        let crs = if let Some(crs) = Self::from_epsg(definition.crs.epsg() as usize) {
            crs
        } else {
            let reprojection = Reprojection::new(&definition)?;
            Self {
                datum: if definition.is_tokyo_datum() { Datum::Tokyo } else { Datum::Jgd },
                reprojection: (!reprojection.is_identity())
                    .then(|| &*Box::leak(Box::new(reprojection))),
                ..Self::DEGREES
            }
        };
        resolved.insert(text.to_owned(), crs);
        Ok(crs)
    }

    /// Returns the likely reason why [`Crs::build_degree_converter`] rejects `position`, as the end of a
    /// sentence that starts with the position.
    pub fn explain_invalid_position(self, position: [f64; 2]) -> String {
        let is_unshifted = |reprojection: &Reprojection| reprojection.unproject(position).is_some();
        let explanation = match position.map(f64::abs) {
            [x, y] if x.is_nan() || y.is_nan() => {
                "is not a position: a coordinate is null, NaN or infinite"
            }
            _ if self.reprojection.is_some_and(is_unshifted) => {
                "is outside the area in which its datum has a known shift to WGS 84"
            }
            _ if self.is_plane() => "cannot be metres in a plane zone",
            _ if self.is_projected() => "is outside the range of its projected coordinate system",
            [..=90.0, ..=180.0] => "cannot be a longitude and a latitude; are the two swapped?",
            [..=360.0, ..=90.0] => "exceeds 180° of longitude; split the shape at the antimeridian",
            _ => {
                "cannot be degrees; if they are metres, name their coordinate system with --crs or a recipe's crs"
            }
        };
        explanation.to_owned()
    }

    /// Returns a function that converts `[x, y]`, easting first, to `[lon, lat]` in JGD. The function
    /// returns `None` for coordinates that are out of range for this system.
    pub fn build_degree_converter(self) -> impl Fn([f64; 2]) -> Option<[f64; 2]> {
        // Real plane coordinates stay within a few hundred kilometres of their origin.
        const MAX_PLANE_COORDINATE_M: f64 = 2e6;
        /// The scale factor on the central meridian of every zone.
        const SCALE_FACTOR: f64 = 0.9999;
        const SECONDS_PER_DEGREE: f64 = 3600.0;
        let projection = self.zone.and_then(JPRZone::from_number).map(|zone| {
            // JGD uses the GRS80 ellipsoid, and the Tokyo datum uses Bessel 1841.
            let (radius, inverse_flattening) = match self.datum {
                Datum::Jgd => (6_378_137.0, 298.257_222_101),
                Datum::Tokyo => (6_377_397.155, 299.152_812_8),
            };
            Projection::new(
                zone.params().lng0(),
                zone.params().lat0(),
                SCALE_FACTOR,
                radius,
                1.0 / inverse_flattening,
            )
        });
        move |[x, y]| {
            let [lon, lat] = match &projection {
                Some(projection)
                    if x.abs() < MAX_PLANE_COORDINATE_M && y.abs() < MAX_PLANE_COORDINATE_M =>
                {
                    projection.project_inverse(x, y, 0.0).ok().map(|(lon, lat, _)| [lon, lat])?
                }
                Some(_) => return None,
                None if self.is_in_seconds => [x / SECONDS_PER_DEGREE, y / SECONDS_PER_DEGREE],
                None => match self.reprojection {
                    Some(reprojection) => reprojection.convert([x, y])?,
                    None => [x, y],
                },
            };
            // World datasets often overshoot the antimeridian and the poles by a rounding error.
            (lon.abs() <= 180.000_001 && lat.abs() <= 90.000_001)
                .then(|| self.datum.to_jgd([lon, lat]))
        }
    }
}

impl FromStr for Crs {
    type Err = UnknownCrs;

    /// Parses an EPSG code in any notation, the name of one of Japan's systems, WKT, PROJJSON, a PROJ
    /// string, or `arc-seconds` (which implies JGD).
    fn from_str(text: &str) -> Result<Self, UnknownCrs> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.eq_ignore_ascii_case("arc-seconds") {
            return Ok(Self { is_in_seconds: true, ..Self::DEGREES });
        }
        if text.starts_with('{') {
            return Self::from_projjson(text);
        }
        // In WKT, the first quoted string is the name of the system.
        let (name, crs) = match text.split('"').nth(1) {
            Some(name) => (name, Self::from_wkt_name(name, text)),
            None => (text, Self::from_identifier(text)),
        };
        crs.map_or_else(|| Self::from_definition(text), Ok)
            .map_err(|cause| UnknownCrs { name: name.to_owned(), cause })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_notations_of_a_crs_parse_to_the_same_value() {
        for (code, names) in [
            (
                4326,
                &[
                    "EPSG:6668",
                    "urn:ogc:def:crs:OGC:1.3:CRS84",
                    "wgs84",
                    "JGD2024",
                    "+proj=longlat +datum=WGS84 +no_defs",
                    r#"{"name":"WGS 84 (CRS84)","id":{"authority":"OGC","code":"CRS84"}}"#,
                    r#"GEOGCS["GCS_JGD_2011",DATUM["#,
                ][..],
            ),
            (4301, &["tokyo", "urn:ogc:def:crs:EPSG::4301", r#"GEOGCRS["Tokyo",DATUM["#]),
            (
                6677,
                &[
                    "2451",
                    "EPSG:6677+6695",
                    r#"{"id":{"authority":"EPSG","code":6677}}"#,
                    "JGD2011 / Japan Plane Rectangular CS IX",
                    r#"PROJCS["JGD_2000_Japan_Zone_9",GEOGCS["#,
                ],
            ),
            (
                30169,
                &[
                    r#"PROJCS["Tokyo / Japan Plane Rectangular CS IX",GEOGCS["#,
                    r#"PROJCS["Japan_Zone_9",GEOGCS["GCS_Tokyo""#,
                ],
            ),
        ] {
            for name in names {
                assert_eq!(name.parse().ok(), Crs::from_epsg(code), "{name}");
            }
        }
    }

    #[test]
    fn unsupported_crs_is_rejected_with_its_name_and_the_cause() {
        let build_wkt = |datum: &str| {
            format!(r#"GEOGCS["Ours",DATUM["{datum}",SPHEROID["Bessel",6377397.155,299.1528128]]]"#)
        };
        let deeply_nested = format!(r#"GEOGCS["Ours",{}1{}"#, "A[".repeat(9000), "]".repeat(9001));
        for (text, name, cause) in [
            ("EPSG:999999", "EPSG:999999", "EPSG registry"),
            ("EPSG:4978", "EPSG:4978", "geocentric"),
            ("+proj=moll +datum=WGS84", "+proj=moll", "projection: moll"),
            ("EPSG:4087", "EPSG:4087", "two ways"),
            ("EPSG:27572", "EPSG:27572", "prime meridian"),
            ("mercator", "mercator", "expected an EPSG code"),
            (r#"PROJCS["JGD2011 / UTM zone 54N",GEOGCS["JGD2011""#, "UTM zone 54N", "WKT"),
            (r#"LOCAL_CS["Site",UNIT["metre",1]]"#, "Site", "geographic or projected"),
            (&build_wkt("Our datum"), "Ours", "shift to WGS 84"),
            // The datum's name and its ellipsoid contradict each other.
            (&build_wkt("D_WGS_1984"), "Ours", "shift to WGS 84"),
            (&deeply_nested, "Ours", "nested"),
        ] {
            let message = text.parse::<Crs>().unwrap_err().to_string();
            assert!(message.contains(name) && message.contains(cause), "{message}");
        }
    }

    #[test]
    fn the_unit_of_a_definition_takes_precedence_over_its_name() {
        let build_geographic = |unit: &str| {
            format!(
                r#"GEOGCS["GCS_JGD_2011",DATUM["D_JGD_2011",SPHEROID["GRS_1980",6378137,298.257222101]],UNIT[{unit}]]"#
            )
        };
        let assert_converts = |wkt: &str, position: [f64; 2], expected: [f64; 2]| {
            let actual = wkt.parse::<Crs>().unwrap().build_degree_converter()(position).unwrap();
            assert!((0..2).all(|axis| (actual[axis] - expected[axis]).abs() < 1e-9), "{actual:?}");
        };
        let in_seconds = build_geographic(r#""Second",0.00000484813681109536"#);
        assert_converts(&in_seconds, [139.5 * 3600.0, 36.0 * 3600.0], [139.5, 36.0]);

        let in_feet = format!(
            r#"PROJCS["JGD_2011_Japan_Zone_9",{},PROJECTION["Transverse_Mercator"],
            PARAMETER["Central_Meridian",139.833333333333],PARAMETER["Scale_Factor",0.9999],
            PARAMETER["Latitude_Of_Origin",36],UNIT["Foot",0.3048]]"#,
            build_geographic(r#""Degree",0.0174532925199433"#)
        );
        let from_metres = Crs::from_plane_zone(9).unwrap().build_degree_converter();
        assert_converts(&in_feet, [1e4, -1e5], from_metres([3048.0, -30480.0]).unwrap());
    }

    #[test]
    fn a_position_outside_the_area_of_its_datum_is_rejected() {
        let osgb36 = "EPSG:4277".parse::<Crs>().unwrap();
        assert!(osgb36.build_degree_converter()([-1.0, 52.0]).is_some());
        assert_eq!(osgb36.build_degree_converter()([139.0, 35.0]), None);
        assert!(osgb36.explain_invalid_position([139.0, 35.0]).contains("outside the area"));
    }

    #[test]
    fn the_rounded_edge_of_web_mercator_stays_on_its_side_of_the_antimeridian() {
        let to_degrees = "EPSG:3857".parse::<Crs>().unwrap().build_degree_converter();
        for sign in [1.0, -1.0] {
            let [lon, _] = to_degrees([sign * 20_037_508.343, 0.0]).unwrap();
            assert!((lon - sign * 180.0).abs() < 1e-6, "{lon}");
        }
    }
}
