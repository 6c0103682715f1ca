//! Reads, validates and writes well-known binary (WKB), the geometry representation of all formats.
//! WKB stores any geometry type, with Z and M coordinates, in a single allocation.

mod wkt;
mod wkt_parser;

use tochi_geo::Shape;
pub(crate) use wkt::format_wkt;
pub(crate) use wkt_parser::parse_wkt;

/// The maximum nesting depth of geometry collections. Real data does not nest them.
const MAX_DEPTH: usize = 16;

/// The values of the byte-order marker that starts each geometry.
const BIG_ENDIAN: u8 = 0;
const LITTLE_ENDIAN: u8 = 1;
/// The difference between the code of a multi-geometry and the code of its member type.
const MULTI_CODE_OFFSET: usize = 3;

/// The flags that extended WKB (EWKB), which PostGIS and Shapely write, sets in a type code.
const EWKB_Z_FLAG: u32 = 1 << 31;
const EWKB_M_FLAG: u32 = 1 << 30;
const EWKB_SRID_FLAG: u32 = 1 << 29;

/// The description of a defect in WKB.
pub type WkbError = &'static str;
const TRUNCATED_ERROR: WkbError = "the geometry is truncated";
const CURVE_ERROR: WkbError = "the geometry has a curve type, which is not supported; convert it with `ogr2ogr -nlt CONVERT_TO_LINEAR`";
const SURFACE_ERROR: WkbError = "the geometry is a triangle, a TIN or a polyhedral surface, which is not supported; convert it with `ogr2ogr -nlt MULTIPOLYGON25D`";
const UNKNOWN_TYPE_ERROR: WkbError =
    "the geometry type is not supported, expected a point, line, polygon or a collection of them";

/// A geometry type. Each discriminant is the type's WKB code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum GeometryKind {
    Point = 1,
    LineString,
    Polygon,
    MultiPoint,
    MultiLineString,
    MultiPolygon,
    GeometryCollection,
}

impl GeometryKind {
    pub(crate) const ALL: [Self; 7] = [
        Self::Point,
        Self::LineString,
        Self::Polygon,
        Self::MultiPoint,
        Self::MultiLineString,
        Self::MultiPolygon,
        Self::GeometryCollection,
    ];

    /// Returns the name that GeoJSON uses for the type.
    pub fn name(self) -> &'static str {
        [
            "Point",
            "LineString",
            "Polygon",
            "MultiPoint",
            "MultiLineString",
            "MultiPolygon",
            "GeometryCollection",
        ][self as usize - 1]
    }

    /// Returns the member type of a multi-geometry.
    pub(crate) fn member_kind(self) -> Option<Self> {
        matches!(self, Self::MultiPoint | Self::MultiLineString | Self::MultiPolygon)
            .then(|| Self::ALL[self as usize - MULTI_CODE_OFFSET - 1])
    }
}

/// The type and dimensions of a geometry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct GeometryHeader {
    /// The geometry type.
    pub kind: GeometryKind,
    /// Whether positions have a Z coordinate.
    pub has_z: bool,
    /// Whether positions have an M coordinate.
    pub has_m: bool,
}

impl GeometryHeader {
    /// Parses an ISO type code: the [`GeometryKind`] plus 1000 for Z, 2000 for M, or 3000 for both.
    fn from_code(code: u32) -> Result<Self, WkbError> {
        let kind = match (code / 1000, code % 1000) {
            (0..=3, kind @ 1..=7) => GeometryKind::ALL[kind as usize - 1],
            (0..=3, 8..=14) => return Err(CURVE_ERROR),
            (0..=3, 15..=17) => return Err(SURFACE_ERROR),
            _ => return Err(UNKNOWN_TYPE_ERROR),
        };
        Ok(Self { kind, has_z: (code / 1000) % 2 == 1, has_m: code >= 2000 })
    }

    /// Parses an ISO type code, or one with the EWKB flags for Z and M.
    fn from_extended_code(code: u32) -> Result<Self, WkbError> {
        let mut header = Self::from_code(code & !(EWKB_Z_FLAG | EWKB_M_FLAG))?;
        header.has_z |= code & EWKB_Z_FLAG != 0;
        header.has_m |= code & EWKB_M_FLAG != 0;
        Ok(header)
    }

    /// Returns the ISO type code.
    fn to_code(self) -> u32 {
        self.kind as u32 + 1000 * u32::from(self.has_z) + 2000 * u32::from(self.has_m)
    }

    /// Appends the little-endian byte-order marker and the type code to `wkb`.
    pub(crate) fn write_to(self, wkb: &mut Vec<u8>) {
        wkb.push(LITTLE_ENDIAN);
        wkb.extend_from_slice(&self.to_code().to_le_bytes());
    }

    /// Reads the header of little-endian `wkb`, or returns `None` if it is empty or invalid.
    pub fn from_wkb(wkb: &[u8]) -> Option<Self> {
        WkbReader(wkb).read_header().ok()
    }

    /// Returns the size of one position in bytes.
    fn stride(self) -> usize {
        8 * (2 + usize::from(self.has_z) + usize::from(self.has_m))
    }
}

/// The role of a point, line or ring within a geometry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PartKind {
    Point,
    Line,
    /// The outer ring of a polygon.
    Outer,
    /// An inner ring of a polygon.
    Hole,
}

/// The positions of one part.
#[derive(Clone, Copy)]
pub struct Positions<'a> {
    bytes: &'a [u8],
    header: GeometryHeader,
}

impl<'a> Positions<'a> {
    /// Iterates over the coordinates of each position: x, y, and z if present. GEOS writes NaN for a
    /// missing z.
    pub(crate) fn coordinates(self) -> impl Iterator<Item = impl Iterator<Item = f64> + 'a> {
        self.bytes.chunks_exact(self.header.stride()).map(move |position| {
            position
                .as_chunks()
                .0
                .iter()
                .take(2 + usize::from(self.header.has_z))
                .map(|&bytes| f64::from_le_bytes(bytes))
                .filter(|number| number.is_finite())
        })
    }

    /// Iterates over the `[x, y, z, m]` of each position. A missing Z or M coordinate is 0.
    pub(crate) fn xyzm(self) -> impl ExactSizeIterator<Item = [f64; 4]> + 'a {
        let GeometryHeader { has_z, has_m, .. } = self.header;
        self.bytes.chunks_exact(self.header.stride()).map(move |position| {
            let numbers = position.as_chunks().0;
            let read_optional = |is_present: bool, index: usize| {
                if is_present { f64::from_le_bytes(numbers[index]) } else { 0.0 }
            };
            let [x, y] = read_xy(position);
            [x, y, read_optional(has_z, 2), read_optional(has_m, numbers.len() - 1)]
        })
    }

    /// Iterates over the `[x, y]` of each position.
    pub fn xy(self) -> impl ExactSizeIterator<Item = [f64; 2]> + 'a {
        self.bytes.chunks_exact(self.header.stride()).map(read_xy)
    }
}

fn read_xy(position: &[u8]) -> [f64; 2] {
    let numbers = position.as_chunks().0;
    [f64::from_le_bytes(numbers[0]), f64::from_le_bytes(numbers[1])]
}

/// A cursor over little-endian WKB.
pub(crate) struct WkbReader<'a>(pub &'a [u8]);

impl<'a> WkbReader<'a> {
    fn read_bytes(&mut self, length: usize) -> Result<&'a [u8], WkbError> {
        self.0.split_off(..length).ok_or(TRUNCATED_ERROR)
    }

    pub(crate) fn read_count(&mut self) -> Result<usize, WkbError> {
        Ok(u32::from_le_bytes(self.read_bytes(4)?.as_chunks().0[0]) as usize)
    }

    pub(crate) fn read_header(&mut self) -> Result<GeometryHeader, WkbError> {
        // Skip the byte-order marker.
        self.read_bytes(1)?;
        GeometryHeader::from_code(self.read_count()? as u32)
    }

    /// Reads a point's position (none if the point is empty), or a length-prefixed list of positions.
    pub(crate) fn read_positions(
        &mut self,
        header: GeometryHeader,
    ) -> Result<Positions<'a>, WkbError> {
        let count = if header.kind == GeometryKind::Point { 1 } else { self.read_count()? };
        let bytes = self.read_bytes(count * header.stride())?;
        // WKB encodes an empty point with NaN coordinates.
        let is_empty = header.kind == GeometryKind::Point && read_xy(bytes)[0].is_nan();
        Ok(Positions { bytes: if is_empty { &[] } else { bytes }, header })
    }

    fn visit_parts(
        &mut self,
        visit: &mut impl FnMut(PartKind, Positions<'a>),
    ) -> Result<(), WkbError> {
        let header = self.read_header()?;
        match header.kind {
            GeometryKind::Point => visit(PartKind::Point, self.read_positions(header)?),
            GeometryKind::LineString => visit(PartKind::Line, self.read_positions(header)?),
            GeometryKind::Polygon => {
                for ring in 0..self.read_count()? {
                    visit(
                        if ring == 0 { PartKind::Outer } else { PartKind::Hole },
                        self.read_positions(header)?,
                    );
                }
            }
            _ => (0..self.read_count()?).try_for_each(|_| self.visit_parts(visit))?,
        }
        Ok(())
    }
}

/// Calls `visit` with each point, line and ring of a geometry from a [`crate::FeatureSource`].
pub fn for_each_part<'a>(wkb: &'a [u8], mut visit: impl FnMut(PartKind, Positions<'a>)) {
    // The source has validated the geometry, so an error only means that `wkb` is empty.
    let _empty = WkbReader(wkb).visit_parts(&mut visit);
}

/// Returns the `[west, south, east, north]` of validated `wkb`, or `None` if it has no position.
pub(crate) fn compute_bounds(wkb: &[u8]) -> Option<[f64; 4]> {
    let mut bounds = [f64::INFINITY, f64::INFINITY, f64::NEG_INFINITY, f64::NEG_INFINITY];
    for_each_part(wkb, |_, positions| {
        for [x, y] in positions.xy() {
            bounds = [bounds[0].min(x), bounds[1].min(y), bounds[2].max(x), bounds[3].max(y)];
        }
    });
    (bounds[0] <= bounds[2]).then_some(bounds)
}

/// Splits EWKB into a copy without its spatial reference ID (SRID), and that ID. Other WKB is only copied.
pub(crate) fn split_srid(wkb: &[u8]) -> (Vec<u8>, Option<u32>) {
    if let Some((&byte_order, rest)) = wkb.split_first()
        && let Some((&code, rest)) = rest.split_first_chunk()
        && let Some((&srid, body)) = rest.split_first_chunk()
    {
        let is_big_endian = byte_order == BIG_ENDIAN;
        let [code, srid] =
            [code, srid].map(if is_big_endian { u32::from_be_bytes } else { u32::from_le_bytes });
        if code & EWKB_SRID_FLAG != 0 {
            let code = code & !EWKB_SRID_FLAG;
            let code = if is_big_endian { code.to_be_bytes() } else { code.to_le_bytes() };
            return ([&[byte_order][..], &code, body].concat(), Some(srid));
        }
    }
    (wkb.to_vec(), None)
}

/// Validates `wkb`, converts it to little-endian ISO WKB, and applies `convert` to each `[x, y]`.
pub(crate) fn transform_in_place(
    mut wkb: &mut [u8],
    convert: &impl Fn([f64; 2]) -> Result<[f64; 2], String>,
) -> Result<(), String> {
    transform_next_geometry(&mut wkb, None, 0, convert)
}

/// Transforms the geometry at the start of `wkb`, and advances `wkb` past it. `expected` is the member
/// type of the enclosing multi-geometry, and `depth` is the number of enclosing geometries.
#[expect(clippy::mut_mut, reason = "the slice advances as it is rewritten")]
fn transform_next_geometry(
    wkb: &mut &mut [u8],
    expected: Option<GeometryKind>,
    depth: usize,
    convert: &impl Fn([f64; 2]) -> Result<[f64; 2], String>,
) -> Result<(), String> {
    if depth > MAX_DEPTH {
        return Err(format!("the geometry is nested more than {MAX_DEPTH} deep"));
    }
    let byte_order = wkb.split_off_first_mut().ok_or(TRUNCATED_ERROR)?;
    let is_big_endian = std::mem::replace(byte_order, LITTLE_ENDIAN) == BIG_ENDIAN;
    let read_count = |wkb: &mut &mut [u8]| {
        let bytes = &mut wkb.split_off_mut(..4).ok_or(TRUNCATED_ERROR)?.as_chunks_mut().0[0];
        if is_big_endian {
            bytes.reverse();
        }
        Ok::<_, WkbError>(u32::from_le_bytes(*bytes))
    };
    let code = &mut wkb.split_off_mut(..4).ok_or(TRUNCATED_ERROR)?.as_chunks_mut().0[0];
    if is_big_endian {
        code.reverse();
    }
    let header = GeometryHeader::from_extended_code(u32::from_le_bytes(*code))?;
    *code = header.to_code().to_le_bytes();
    if expected.is_some_and(|kind| kind != header.kind) {
        return Err(format!(
            "a multi-geometry has an unexpected member of type {}",
            header.kind.name()
        ));
    }
    let convert_positions = |wkb: &mut &mut [u8], count: u32| {
        let bytes = wkb.split_off_mut(..count as usize * header.stride()).ok_or(TRUNCATED_ERROR)?;
        if is_big_endian {
            bytes.as_chunks_mut::<8>().0.iter_mut().for_each(|number| number.reverse());
        }
        for position in bytes.chunks_exact_mut(header.stride()) {
            let is_empty_point = header.kind == GeometryKind::Point
                && read_xy(position).iter().all(|number| number.is_nan());
            if !is_empty_point {
                let converted = convert(read_xy(position))?.map(f64::to_le_bytes);
                position[..16].copy_from_slice(converted.as_flattened());
            }
        }
        Ok::<_, String>(())
    };
    let convert_list = |wkb: &mut &mut [u8]| {
        let count = read_count(wkb)?;
        convert_positions(wkb, count)
    };
    match header.kind {
        GeometryKind::Point => convert_positions(wkb, 1),
        GeometryKind::LineString => convert_list(wkb),
        GeometryKind::Polygon => (0..read_count(wkb)?).try_for_each(|_| convert_list(wkb)),
        kind => (0..read_count(wkb)?)
            .try_for_each(|_| transform_next_geometry(wkb, kind.member_kind(), depth + 1, convert)),
    }
}

/// Writes little-endian WKB.
#[derive(Default)]
pub struct WkbBuilder {
    pub(crate) bytes: Vec<u8>,
    pub(crate) has_z: bool,
}

impl WkbBuilder {
    pub(crate) fn write_header(&mut self, kind: GeometryKind) {
        GeometryHeader { kind, has_z: self.has_z, has_m: false }.write_to(&mut self.bytes);
    }

    pub(crate) fn write_count(&mut self, count: usize) {
        self.bytes.extend_from_slice(&(count as u32).to_le_bytes());
    }

    #[inline]
    pub(crate) fn write_position(&mut self, position: [f64; 3]) {
        let bytes = position.map(f64::to_le_bytes);
        self.bytes.extend_from_slice(bytes[..2].as_flattened());
        if self.has_z {
            self.bytes.extend_from_slice(&bytes[2]);
        }
    }

    pub(crate) fn write_positions(&mut self, positions: impl ExactSizeIterator<Item = [f64; 3]>) {
        self.write_count(positions.len());
        positions.for_each(|position| self.write_position(position));
    }

    /// Encodes `members` as one geometry of `kind` if there is exactly one, or else as its multi-geometry.
    pub(crate) fn encode_members<T>(
        mut self,
        kind: GeometryKind,
        members: &[T],
        mut write: impl FnMut(&mut Self, &T),
    ) -> Vec<u8> {
        if members.len() != 1 {
            self.write_header(GeometryKind::ALL[kind as usize + MULTI_CODE_OFFSET - 1]);
            self.write_count(members.len());
        }
        for member in members {
            self.write_header(kind);
            write(&mut self, member);
        }
        self.bytes
    }

    /// Encodes `polygons`, whose rings do not repeat their first vertex. `xy` returns the coordinates of
    /// a vertex.
    pub fn encode_polygons<P: Copy>(
        polygons: &[Vec<Vec<P>>],
        xy: impl Fn(P) -> [f64; 2],
    ) -> Vec<u8> {
        Self::default().encode_members(GeometryKind::Polygon, polygons, |wkb, rings| {
            wkb.write_count(rings.len());
            for ring in rings {
                wkb.write_count(ring.len() + 1);
                for [x, y] in ring.iter().chain(ring.first()).copied().map(&xy) {
                    wkb.write_position([x, y, 0.0]);
                }
            }
        })
    }

    /// Encodes `shape` in degrees, as a `Polygon` or a `MultiPolygon`.
    pub fn encode_shape(shape: &Shape) -> Vec<u8> {
        Self::encode_polygons(shape.polygons(), |point| [point.lon(), point.lat()])
    }

    /// Encodes a `Point`.
    pub fn encode_point([x, y]: [f64; 2]) -> Vec<u8> {
        Self::default().encode_members(GeometryKind::Point, &[[x, y, 0.0]], |wkb, &position| {
            wkb.write_position(position)
        })
    }
}
