//! The squares of Japan's national grid (JIS X 0410), called meshes: first order (80 km), second order
//! (10 km), third order (1 km) and the finer grid cells.
//!
//! A code has two digits each for the row and the column of the first-order mesh. Each further order
//! appends one digit for the row and one for the column within the enclosing mesh.
//! [`MeshCode`] uses integer arithmetic, so each point is in exactly one mesh.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::code::{ParseCodeError, parse_digits};
use crate::{Bounds, Point, point};

const UNITS_PER_DEGREE: i64 = point::UNITS_PER_DEGREE as i64;
/// The longitude in degrees of the western edge of column 0.
const ORIGIN_LON: u16 = 100;
const FIRST_MESH_ROWS_PER_DEGREE: f64 = 1.5;
/// The number of third-order meshes along each side of a first-order mesh.
const THIRD_MESHES_PER_SIDE: u16 = 80;
const THIRD_MESH_COLUMNS_PER_DEGREE: u16 = 80;
const THIRD_MESH_ROWS_PER_DEGREE: u16 = 120;
/// The largest row or column of a third-order mesh, since a first-order index has two digits.
const MAX_THIRD_MESH_INDEX: u16 = 100 * THIRD_MESHES_PER_SIDE - 1;
const SECOND_MESH_DESCRIPTION: &str = "a second-order mesh code of 6 digits";
const THIRD_MESH_DESCRIPTION: &str = "a third-order mesh code of 8 digits";

/// A first-order mesh, such as `5339`: one degree wide and 40 minutes high.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FirstMesh(u16);

impl FirstMesh {
    /// Returns the mesh `column` degrees east of 100°E and `row` meshes north of the equator, or
    /// `None` unless both are in `0..100`.
    pub fn new(column: i32, row: i32) -> Option<Self> {
        let is_valid = (0..100).contains(&column) && (0..100).contains(&row);
        is_valid.then(|| Self((row * 100 + column) as u16))
    }

    /// Returns the mesh that contains a position in degrees, or `None` if no code covers it.
    pub fn containing([lon, lat]: [f64; 2]) -> Option<Self> {
        Self::new(
            (lon - f64::from(ORIGIN_LON)).floor() as i32,
            (lat * FIRST_MESH_ROWS_PER_DEGREE).floor() as i32,
        )
    }

    /// Returns the number of degrees east of 100°E.
    pub fn column(self) -> i32 {
        i32::from(self.0 % 100)
    }

    /// Returns the number of meshes north of the equator.
    pub fn row(self) -> i32 {
        i32::from(self.0 / 100)
    }

    /// Returns `[west, south, east, north]` in degrees. A mesh code does not specify a datum.
    pub fn to_degrees(self) -> [f64; 4] {
        let west = f64::from(ORIGIN_LON) + f64::from(self.column());
        let row = f64::from(self.row());
        [
            west,
            row / FIRST_MESH_ROWS_PER_DEGREE,
            west + 1.0,
            (row + 1.0) / FIRST_MESH_ROWS_PER_DEGREE,
        ]
    }
}

impl FromStr for FirstMesh {
    type Err = ParseCodeError;

    fn from_str(text: &str) -> Result<Self, ParseCodeError> {
        parse_digits::<4>(text.as_bytes())
            .map(|[a, b, c, d]| Self(a * 1000 + b * 100 + c * 10 + d))
            .ok_or_else(|| ParseCodeError::new(text, "a first-order mesh code of 4 digits"))
    }
}

impl fmt::Display for FirstMesh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04}", self.0)
    }
}

/// The cell size of a grid. A source must declare it, because the code length is ambiguous: 100 m
/// codes and 250 m census codes both have ten digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum CellSize {
    #[serde(rename = "1km")]
    Kilometre,
    /// The code appends one digit for each halving of the 1 km cell: 1 to 4 for the south-west, south-east,
    /// north-west and north-east quarter.
    #[serde(rename = "500m")]
    HalfKilometre,
    #[serde(rename = "250m")]
    QuarterKilometre,
    #[serde(rename = "100m")]
    HundredMetres,
}

impl CellSize {
    /// Returns the number of cells along each side of a first-order mesh.
    pub const fn cells_per_side(self) -> usize {
        match self {
            Self::Kilometre => 80,
            Self::HalfKilometre => 160,
            Self::QuarterKilometre => 320,
            Self::HundredMetres => 800,
        }
    }

    /// Returns the number of times that the 1 km cell is halved to get this size.
    const fn halving_count(self) -> usize {
        match self {
            Self::HalfKilometre => 1,
            Self::QuarterKilometre => 2,
            Self::Kilometre | Self::HundredMetres => 0,
        }
    }
}

impl fmt::Display for CellSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kilometre => "1 km",
            Self::HalfKilometre => "500 m",
            Self::QuarterKilometre => "250 m",
            Self::HundredMetres => "100 m",
        })
    }
}

/// A grid cell. `column` and `row` count from the south-west corner of `mesh`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cell {
    pub mesh: FirstMesh,
    pub column: u16,
    pub row: u16,
}

impl Cell {
    /// Parses the ASCII digits of a cell code, or returns `None` if they are invalid for `size`.
    #[inline]
    pub fn parse(code: &[u8], size: CellSize) -> Option<Self> {
        let (kilometre_digits, rest) = code.split_at_checked(8)?;
        // The suffix of each name is the order of the mesh. A first-order mesh has 8 by 8 second-order ones.
        let [m0, m1, m2, m3, row2, column2, row3, column3] = parse_digits(kilometre_digits)?;
        if row2 > 7 || column2 > 7 {
            return None;
        }
        let mesh = FirstMesh(m0 * 1000 + m1 * 100 + m2 * 10 + m3);
        let (column, row) = (column2 * 10 + column3, row2 * 10 + row3);
        match size {
            CellSize::HundredMetres => {
                let [row4, column4] = parse_digits(rest)?;
                Some(Self { mesh, column: column * 10 + column4, row: row * 10 + row4 })
            }
            _ if rest.len() != size.halving_count() => None,
            _ => rest.iter().try_fold(Self { mesh, column, row }, |cell, digit| {
                let quarter = u16::from(digit.checked_sub(b'1').filter(|&quarter| quarter < 4)?);
                Some(Self {
                    mesh,
                    column: cell.column * 2 + quarter % 2,
                    row: cell.row * 2 + quarter / 2,
                })
            }),
        }
    }

    /// Returns the cell's numeric code. This is the inverse of [`Cell::parse`].
    pub fn code(self, size: CellSize) -> u64 {
        let (column, row) = (u64::from(self.column), u64::from(self.row));
        let halvings = size.halving_count();
        // Append a row digit and a column digit for each decimal subdivision, and then a digit per halving.
        let scales: &[u64] = if size == CellSize::HundredMetres { &[100, 10, 1] } else { &[10, 1] };
        let decimal_code = scales.iter().fold(u64::from(self.mesh.0), |code, scale| {
            code * 100 + (row >> halvings) / scale % 10 * 10 + (column >> halvings) / scale % 10
        });
        (0..halvings).rev().fold(decimal_code, |code, bit| {
            code * 10 + 1 + (row >> bit & 1) * 2 + (column >> bit & 1)
        })
    }

    /// Returns the cell that contains `[lon, lat]`, or `None` if no code covers it.
    pub fn containing(position: [f64; 2], size: CellSize) -> Option<Self> {
        let mesh = FirstMesh::containing(position)?;
        let edges = mesh.to_degrees();
        let side = size.cells_per_side() as f64;
        let [column, row] = [0, 1].map(|axis| {
            let fraction = (position[axis] - edges[axis]) / (edges[axis + 2] - edges[axis]);
            (fraction * side).min(side - 1.0) as u16
        });
        Some(Self { mesh, column, row })
    }

    /// Parses a census mesh code, whose length determines the cell size.
    pub fn from_census_code(code: &str) -> Option<(Self, CellSize)> {
        let sizes = [CellSize::Kilometre, CellSize::HalfKilometre, CellSize::QuarterKilometre];
        let size = *sizes.get(code.len().checked_sub(8)?)?;
        Some((Self::parse(code.as_bytes(), size)?, size))
    }

    /// Returns the `[lon, lat]` of each vertex, counter-clockwise from the south-west.
    pub fn vertices(self, size: CellSize) -> [[f64; 2]; 4] {
        [[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]]
            .map(|[east, north]| self.position(size, east, north))
    }

    /// Returns the `[lon, lat]` that is `east` and `north` cells from the south-west corner.
    pub fn position(self, size: CellSize, east: f64, north: f64) -> [f64; 2] {
        let [west, south, ..] = self.mesh.to_degrees();
        let side = size.cells_per_side() as f64;
        [
            west + (f64::from(self.column) + east) / side,
            south + (f64::from(self.row) + north) / side / FIRST_MESH_ROWS_PER_DEGREE,
        ]
    }
}

/// A second-order mesh, such as `533935`: 10 by 10 third-order meshes. Values sort by code.
///
/// ```
/// use tochi_geo::MeshCode;
///
/// let second_mesh = "53393599".parse::<MeshCode>().unwrap().second_mesh();
/// assert_eq!(second_mesh.to_string(), "533935");
/// assert_eq!(second_mesh.mesh_key_range(), 53_393_500..=53_393_599);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "i64", try_from = "i64")]
pub struct SecondMesh(u32);

impl SecondMesh {
    /// Converts a database key. This is the inverse of [`SecondMesh::key`].
    pub fn from_key(key: i64) -> Result<Self, ParseCodeError> {
        if is_second_mesh_key(key) {
            Ok(Self(key as u32))
        } else {
            Err(ParseCodeError::new(&format!("{key:06}"), SECOND_MESH_DESCRIPTION))
        }
    }

    /// Returns the code as a number, which is the key in the database.
    pub fn key(self) -> i64 {
        self.0.into()
    }

    /// Returns the range of [`MeshCode::key`] over the third-order meshes in this mesh.
    pub fn mesh_key_range(self) -> RangeInclusive<i64> {
        let first_key = self.key() * 100;
        first_key..=first_key + 99
    }
}

/// Returns whether `key` has at most six digits, of which the last two (row and column) are below 8.
fn is_second_mesh_key(key: i64) -> bool {
    (0..1_000_000).contains(&key) && key / 10 % 10 < 8 && key % 10 < 8
}

impl From<SecondMesh> for i64 {
    fn from(mesh: SecondMesh) -> Self {
        mesh.key()
    }
}

impl TryFrom<i64> for SecondMesh {
    type Error = ParseCodeError;

    fn try_from(key: i64) -> Result<Self, ParseCodeError> {
        Self::from_key(key)
    }
}

impl FromStr for SecondMesh {
    type Err = ParseCodeError;

    fn from_str(text: &str) -> Result<Self, ParseCodeError> {
        let digits = parse_digits::<6>(text.as_bytes())
            .ok_or_else(|| ParseCodeError::new(text, SECOND_MESH_DESCRIPTION))?;
        Self::from_key(digits.iter().fold(0, |key, &digit| key * 10 + i64::from(digit)))
    }
}

impl fmt::Display for SecondMesh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:06}", self.0)
    }
}

/// A third-order mesh, such as `53393599`: about 1 km square. It is the key of the spatial index.
/// Values sort by row and then column, which differs from the order of their codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "i64", try_from = "i64")]
pub struct MeshCode {
    /// The number of third-order meshes north of the equator.
    row: u16,
    /// The number of third-order meshes east of 100°E.
    column: u16,
}

impl MeshCode {
    /// Returns the mesh that contains `point`, or the nearest mesh if no code covers it.
    pub fn containing(point: Point) -> Self {
        let to_index = |units: i64, meshes_per_degree: u16| {
            (units * i64::from(meshes_per_degree) / UNITS_PER_DEGREE)
                .clamp(0, MAX_THIRD_MESH_INDEX.into()) as u16
        };
        let units_from_origin = i64::from(point.x) - i64::from(ORIGIN_LON) * UNITS_PER_DEGREE;
        Self {
            row: to_index(point.y.into(), THIRD_MESH_ROWS_PER_DEGREE),
            column: to_index(units_from_origin, THIRD_MESH_COLUMNS_PER_DEGREE),
        }
    }

    /// Iterates over the meshes that intersect `bounds`, row by row from the south-west.
    pub fn iter_intersecting(bounds: Bounds) -> impl Iterator<Item = Self> {
        let first = Self::containing(Point { x: bounds.west, y: bounds.south });
        let last = Self::containing(Point { x: bounds.east, y: bounds.north });
        (first.row..=last.row).flat_map(move |row| {
            (first.column..=last.column).map(move |column| Self { row, column })
        })
    }

    /// Returns the bounds of exactly the points that this mesh contains.
    pub fn bounds(self) -> Bounds {
        let to_units = |index: u16, meshes_per_degree: u16| {
            (u64::from(index) * UNITS_PER_DEGREE as u64).div_ceil(meshes_per_degree.into()) as i32
        };
        let column_from_greenwich = self.column + ORIGIN_LON * THIRD_MESH_COLUMNS_PER_DEGREE;
        // `Bounds` includes its edges, so it ends one unit before the next mesh.
        Bounds {
            west: to_units(column_from_greenwich, THIRD_MESH_COLUMNS_PER_DEGREE),
            south: to_units(self.row, THIRD_MESH_ROWS_PER_DEGREE),
            east: to_units(column_from_greenwich + 1, THIRD_MESH_COLUMNS_PER_DEGREE) - 1,
            north: to_units(self.row + 1, THIRD_MESH_ROWS_PER_DEGREE) - 1,
        }
    }

    /// Returns the code as a number, which is the key in the database.
    pub fn key(self) -> i64 {
        let cell = Cell {
            mesh: FirstMesh(
                self.row / THIRD_MESHES_PER_SIDE * 100 + self.column / THIRD_MESHES_PER_SIDE,
            ),
            column: self.column % THIRD_MESHES_PER_SIDE,
            row: self.row % THIRD_MESHES_PER_SIDE,
        };
        cell.code(CellSize::Kilometre) as i64
    }

    /// Returns the second-order mesh that contains this mesh.
    pub fn second_mesh(self) -> SecondMesh {
        SecondMesh((self.key() / 100) as u32)
    }

    /// Returns `[column, row]` within the second-order mesh, each from 0 to 9.
    pub fn position_in_second_mesh(self) -> [u16; 2] {
        [self.column % 10, self.row % 10]
    }

    /// Returns `row << 16 | column`, counted from the equator and 100°E. It is faster to compute and to
    /// decode than [`MeshCode::key`].
    pub fn to_bits(self) -> u32 {
        u32::from(self.row) << 16 | u32::from(self.column)
    }

    /// Converts the result of [`MeshCode::to_bits`].
    pub fn from_bits(bits: u32) -> Self {
        Self { row: (bits >> 16) as u16, column: bits as u16 }
    }

    /// Converts a database key. This is the inverse of [`MeshCode::key`].
    pub fn from_key(key: i64) -> Result<Self, ParseCodeError> {
        if key < 0 || !is_second_mesh_key(key / 100) {
            return Err(ParseCodeError::new(&format!("{key:08}"), THIRD_MESH_DESCRIPTION));
        }
        // The digits are RRCCrcrc: the row and the column of the first, second and third order.
        let side = i64::from(THIRD_MESHES_PER_SIDE);
        Ok(Self {
            row: (key / 1_000_000 * side + key / 1000 % 10 * 10 + key / 10 % 10) as u16,
            column: (key / 10_000 % 100 * side + key / 100 % 10 * 10 + key % 10) as u16,
        })
    }
}

impl From<MeshCode> for i64 {
    fn from(mesh: MeshCode) -> Self {
        mesh.key()
    }
}

impl TryFrom<i64> for MeshCode {
    type Error = ParseCodeError;

    fn try_from(key: i64) -> Result<Self, ParseCodeError> {
        Self::from_key(key)
    }
}

impl FromStr for MeshCode {
    type Err = ParseCodeError;

    fn from_str(text: &str) -> Result<Self, ParseCodeError> {
        let cell = Cell::parse(text.as_bytes(), CellSize::Kilometre)
            .ok_or_else(|| ParseCodeError::new(text, THIRD_MESH_DESCRIPTION))?;
        Ok(Self {
            row: cell.mesh.0 / 100 * THIRD_MESHES_PER_SIDE + cell.row,
            column: cell.mesh.0 % 100 * THIRD_MESHES_PER_SIDE + cell.column,
        })
    }
}

impl fmt::Display for MeshCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08}", self.key())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn landmarks_are_in_their_published_meshes() {
        let mesh = |lon, lat| MeshCode::containing(Point::from_degrees(lon, lat).unwrap());
        assert_eq!(mesh(139.745_433, 35.658_581).to_string(), "53393599");
        assert_eq!(mesh(135.759_363, 34.987_574).to_string(), "52353680");
    }

    #[test]
    fn mesh_contains_the_corners_of_its_bounds() {
        // Row 4960 starts at 41°20′N, which has no exact binary or decimal form.
        for row in 2400..5600 {
            let mesh = MeshCode { row, column: row - 600 };
            let Bounds { west, south, east, north } = mesh.bounds();
            assert_eq!(MeshCode::containing(Point { x: west, y: south }), mesh);
            assert_eq!(MeshCode::containing(Point { x: east, y: north }), mesh);
            assert_eq!(MeshCode::iter_intersecting(mesh.bounds().buffer(0.001)).count(), 9);
            assert_eq!(MeshCode::from_key(mesh.key()).unwrap(), mesh);
        }
    }

    #[test]
    fn cell_code_is_parsed_at_the_declared_size() {
        let cell = Cell::parse(b"5339351972", CellSize::HundredMetres).unwrap();
        assert_eq!((cell.mesh.to_string(), cell.row, cell.column), ("5339".into(), 317, 592));
        assert_eq!(cell.code(CellSize::HundredMetres), 5_339_351_972);
        assert_eq!(Cell::parse(b"5339351972", CellSize::Kilometre), None);
        assert_eq!(Cell::parse(b"53393519", CellSize::HundredMetres), None);
        let (cell, size) = Cell::from_census_code("5339351932").unwrap();
        assert_eq!(
            (cell.row, cell.column, cell.code(size)),
            (31 * 4 + 2, 59 * 4 + 1, 5_339_351_932)
        );
        assert_eq!(Cell::from_census_code("5339351972"), None);
    }

    #[test]
    fn second_mesh_round_trips_through_key_and_text() {
        let mesh: MeshCode = "53393594".parse().unwrap();
        assert_eq!(mesh.position_in_second_mesh(), [4, 9]);
        assert_eq!(mesh.second_mesh().key(), 533_935);
        assert_eq!(SecondMesh::from_key(533_935).unwrap(), mesh.second_mesh());
        assert_eq!("533935".parse::<SecondMesh>().unwrap(), mesh.second_mesh());
        assert!("533985".parse::<SecondMesh>().is_err());
    }

    #[test]
    fn invalid_keys_are_rejected() {
        for key in [-1, 51_358_300, 51_353_800, 100_000_000] {
            assert!(MeshCode::from_key(key).is_err(), "{key}");
        }
    }

    #[test]
    fn invalid_codes_are_rejected() {
        for code in ["513583", "51358300", "51353800", "5135330x", ""] {
            assert!(code.parse::<MeshCode>().is_err(), "{code}");
        }
    }
}
