//! Converts coordinates to degrees in WGS 84: an inverse projection, and then a datum shift.

use proj_core::{
    AreaOfUse, CoordinateOperation, CrsDef, Datum, DatumToWgs84, GeographicCrsDef,
    ProjectionMethod, SelectionOptions, Transform, ellipsoid,
};

use super::definition::{Definition, is_same_ellipsoid};

/// The worst stated accuracy of a datum shift that is used.
const MAX_SHIFT_ERROR_M: f64 = 10.0;
/// The distance by which a position may be outside the area of a datum shift, such as at sea.
const AREA_MARGIN_DEGREES: f64 = 3.0;
/// An upper bound on projected coordinates. An easting with a zone number in front reaches 65,000 km.
const MAX_COORDINATE_M: f64 = 1e8;

/// The conversion from one coordinate system to degrees. The Tokyo datum is not shifted here.
#[derive(Debug)]
pub(super) struct Reprojection {
    /// The projection, unit and datum as text, which is equal for equal systems.
    identity: String,
    inverse_projection: Option<Transform>,
    degrees_per_unit: f64,
    /// The datum's shifts, most accurate first. There are none if it coincides with WGS 84.
    shifts: Vec<DatumShift>,
}

#[derive(Debug)]
struct DatumShift {
    /// The area in which the shift is valid, or `None` for a shift that the definition declares.
    area: Option<AreaOfUse>,
    transform: Transform,
}

impl PartialEq for Reprojection {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl Eq for Reprojection {}

impl Reprojection {
    pub fn new(definition: &Definition) -> Result<Self, String> {
        let Definition { crs, degrees_per_unit } = definition;
        let projection = crs.as_projected().map(|crs| (crs.method(), crs.linear_unit_to_meter()));
        let inverse_projection = projection.map(|_| build_inverse_projection(crs)).transpose();
        Ok(Self {
            identity: format!("{projection:?} {degrees_per_unit} {:?}", crs.datum()),
            inverse_projection: inverse_projection.map_err(|error| error.to_string())?,
            degrees_per_unit: *degrees_per_unit,
            shifts: if definition.is_tokyo_datum() {
                Vec::new()
            } else {
                list_shifts(crs.datum())?
            },
        })
    }

    pub fn is_projected(&self) -> bool {
        self.inverse_projection.is_some()
    }

    /// Returns whether coordinates are already degrees that need no shift.
    pub fn is_identity(&self) -> bool {
        !self.is_projected() && self.shifts.is_empty() && (self.degrees_per_unit - 1.0).abs() < 1e-9
    }

    /// Converts `[x, y]` to degrees in the system's own datum.
    pub fn unproject(&self, [x, y]: [f64; 2]) -> Option<[f64; 2]> {
        let Some(transform) = &self.inverse_projection else {
            let [lon, lat] = [x, y].map(|angle| angle * self.degrees_per_unit);
            return (lon.abs() <= 180.000_001 && lat.abs() <= 90.000_001).then_some([lon, lat]);
        };
        let crs = transform.source_crs().as_projected()?;
        if x.abs().max(y.abs()) * crs.linear_unit_to_meter() > MAX_COORDINATE_M {
            return None;
        }
        let (lon, lat) = transform.convert((x, y)).ok()?;
        // The edge of a world map overshoots by a rounding error, and must not wrap to the other side.
        let is_edge = lon.abs() > 179.999_999 && crs.method() == ProjectionMethod::WebMercator;
        Some([if is_edge { lon.copysign(x) } else { lon }, lat])
    }

    /// Converts `position` to degrees in WGS 84. Returns `None` if it is out of range for the
    /// projection, or far from the areas of all shifts.
    pub fn convert(&self, position: [f64; 2]) -> Option<[f64; 2]> {
        let degrees = self.unproject(position)?;
        if self.shifts.is_empty() {
            return Some(degrees);
        }
        let shift = [0.0, AREA_MARGIN_DEGREES]
            .into_iter()
            .find_map(|margin| self.shifts.iter().find(|shift| shift.covers(degrees, margin)))?;
        shift.transform.convert(<(f64, f64)>::from(degrees)).ok().map(Into::into)
    }
}

impl DatumShift {
    fn covers(&self, [lon, lat]: [f64; 2], margin_degrees: f64) -> bool {
        self.area.as_ref().is_none_or(|area| {
            (area.south - margin_degrees..=area.north + margin_degrees).contains(&lat)
                && (lon - area.west + margin_degrees).rem_euclid(360.0)
                    <= compute_width(area) + 2.0 * margin_degrees
        })
    }
}

/// Returns the degrees of longitude that `area` spans. It may cross the antimeridian.
fn compute_width(area: &AreaOfUse) -> f64 {
    area.east - area.west + if area.east < area.west { 360.0 } else { 0.0 }
}

fn build_geographic(datum: Datum) -> CrsDef {
    CrsDef::Geographic(GeographicCrsDef::new(0, datum, ""))
}

/// Returns the transform from the projected `crs` to degrees on the same ellipsoid.
fn build_inverse_projection(crs: &CrsDef) -> proj_core::Result<Transform> {
    let datum = Datum::new(crs.datum().ellipsoid(), DatumToWgs84::Identity)?;
    Transform::from_crs_defs(&crs.clone().with_datum(datum.clone()), &build_geographic(datum))
}

/// Returns the shifts from `datum` to WGS 84, most accurate first.
fn list_shifts(datum: &Datum) -> Result<Vec<DatumShift>, String> {
    if datum.is_wgs84_compatible() {
        return Ok(Vec::new());
    }
    if datum.epsg() == 0 {
        return build_declared_shift(datum).map(|shift| vec![shift]);
    }
    let source = build_geographic(datum.clone());
    let target = build_geographic(proj_core::datum::WGS84);
    let candidates = proj_core::operation_candidates_between(&source, &target)
        .map_err(|error| error.to_string())?;
    let mut operations: Vec<_> = candidates
        .iter()
        .filter_map(|candidate| proj_core::lookup_operation(candidate.id?))
        .collect();
    // EPSG lists no shift for many modern geocentric datums, such as CGCS2000 and those of the ITRF.
    if operations.is_empty() && is_same_ellipsoid(datum.ellipsoid(), ellipsoid::WGS84) {
        return Ok(Vec::new());
    }
    let get_error_m = |operation: &CoordinateOperation| {
        operation.accuracy.map_or(f64::INFINITY, |accuracy| accuracy.meters)
    };
    operations.retain(|operation| {
        !operation.deprecated
            && !operation.uses_grids()
            && get_error_m(operation) <= MAX_SHIFT_ERROR_M
    });
    let mut ranked_shifts = Vec::new();
    for operation in &operations {
        let Some(id) = operation.id else { continue };
        let options = SelectionOptions::new().with_operation(id);
        // The library cannot compile a shift that includes a change of the prime meridian.
        let Ok(transform) =
            Transform::from_crs_defs_with_selection_options(&source, &target, options)
        else {
            continue;
        };
        for area in &operation.areas_of_use {
            // As in PROJ, the smaller area wins among equally accurate shifts.
            let size = compute_width(area) * (area.north - area.south);
            let rank = (operation.superseded, get_error_m(operation).to_bits(), size.to_bits());
            let shift = DatumShift { area: Some(area.clone()), transform: transform.clone() };
            ranked_shifts.push((rank, shift));
        }
    }
    if ranked_shifts.is_empty() {
        return Err(format!(
            "its datum (EPSG:{}) has no shift to WGS 84 that is accurate to {MAX_SHIFT_ERROR_M} m and needs neither a grid file nor another prime meridian",
            datum.epsg()
        ));
    }
    ranked_shifts.sort_by_key(|(rank, _)| *rank);
    Ok(ranked_shifts.into_iter().map(|(_, shift)| shift).collect())
}

/// Returns the Helmert shift that a definition declares for a `datum` that is not in the registry.
fn build_declared_shift(datum: &Datum) -> Result<DatumShift, String> {
    let shift = datum.helmert_to_wgs84().ok_or(
        "its datum is not in the EPSG registry, and it declares no parameters for a shift to WGS 84",
    )?;
    let parameters =
        [shift.dx(), shift.dy(), shift.dz(), shift.rx(), shift.ry(), shift.rz(), shift.ds()];
    let source = format!(
        "+proj=longlat +a={} +b={} +towgs84={}",
        datum.ellipsoid().semi_major_axis(),
        datum.ellipsoid().b(),
        parameters.map(|value| value.to_string()).join(",")
    );
    let transform = proj_wkt::transform_from_crs_strings(&source, "EPSG:4326")
        .map_err(|error| error.to_string())?;
    Ok(DatumShift { area: None, transform })
}
