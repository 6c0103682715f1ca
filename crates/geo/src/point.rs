//! Points and bounding boxes in fixed-point units of 10⁻⁷ degree, which is about a centimetre.

use serde::{Deserialize, Serialize};

pub(crate) const UNITS_PER_DEGREE: f64 = 1e7;

/// A position in the Japanese Geodetic Datum 2011 (JGD2011). JGD2000 and WGS 84 are treated as equal to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Point {
    /// The longitude in units of 10⁻⁷ degree.
    pub x: i32,
    /// The latitude in units of 10⁻⁷ degree.
    pub y: i32,
}

impl Point {
    /// Rounds degrees to the nearest unit, or returns `None` if either is out of range.
    pub fn from_degrees(lon: f64, lat: f64) -> Option<Self> {
        let to_units = |degrees: f64| (degrees * UNITS_PER_DEGREE).round() as i32;
        (lon.abs() <= 180.0 && lat.abs() <= 90.0)
            .then(|| Self { x: to_units(lon), y: to_units(lat) })
    }

    /// Returns the longitude in degrees.
    pub fn lon(self) -> f64 {
        f64::from(self.x) / UNITS_PER_DEGREE
    }

    /// Returns the latitude in degrees.
    pub fn lat(self) -> f64 {
        f64::from(self.y) / UNITS_PER_DEGREE
    }

    /// Returns whether the point is within [`Bounds::JAPAN`].
    pub fn is_near_japan(self) -> bool {
        Bounds::JAPAN.contains(self)
    }

    /// Returns the distance in metres to a `segment` that is short enough to treat as planar.
    pub fn distance_to_segment_m(self, segment: [Self; 2]) -> f64 {
        self.squared_distance_to_segment(segment, self.metres_per_unit()).sqrt()
    }

    /// Returns the squared distance to a segment in square metres. The last argument is the result of
    /// [`Point::metres_per_unit`], which a caller can reuse for many segments.
    pub(crate) fn squared_distance_to_segment(
        self,
        [from, to]: [Self; 2],
        [east, north]: [f64; 2],
    ) -> f64 {
        // Convert both ends to metres from `self`.
        let [[x, y], [end_x, end_y]] = [from, to].map(|end| {
            [
                (f64::from(end.x) - f64::from(self.x)) * east,
                (f64::from(end.y) - f64::from(self.y)) * north,
            ]
        });
        let (dx, dy) = (end_x - x, end_y - y);
        // The nearest point is this fraction of the way along the segment.
        let fraction = if from == to {
            0.0
        } else {
            (-(x * dx + y * dy) / (dx * dx + dy * dy)).clamp(0.0, 1.0)
        };
        (x + fraction * dx).powi(2) + (y + fraction * dy).powi(2)
    }

    /// Returns the metres per unit eastward and northward at this point, on the GRS80 ellipsoid.
    pub fn metres_per_unit(self) -> [f64; 2] {
        const RADIUS: f64 = 6_378_137.0;
        const ECCENTRICITY_SQUARED: f64 = 0.006_694_380_022_9;
        let (sin, cos) = self.lat().to_radians().sin_cos();
        // The radii of curvature are a / W in the prime vertical, and a (1 - e²) / W³ in the meridian.
        let w_squared = 1.0 - ECCENTRICITY_SQUARED * sin * sin;
        let prime_vertical_arc = RADIUS / w_squared.sqrt() * UNITS_PER_DEGREE.recip().to_radians();
        [prime_vertical_arc * cos, prime_vertical_arc * (1.0 - ECCENTRICITY_SQUARED) / w_squared]
    }
}

/// A bounding box in the units of [`Point`]. It includes its edges.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    pub west: i32,
    pub south: i32,
    pub east: i32,
    pub north: i32,
}

impl Bounds {
    /// The extent of Japan, from Yonaguni to Minamitorishima and from Okinotorishima to Etorofu.
    pub const JAPAN: Self =
        Self { west: 1_220_000_000, south: 200_000_000, east: 1_550_000_000, north: 470_000_000 };

    /// The box that contains no point. It is the identity of [`Bounds::union`].
    pub const EMPTY: Self =
        Self { west: i32::MAX, south: i32::MAX, east: i32::MIN, north: i32::MIN };

    /// Returns the smallest box that contains `points`.
    pub fn from_points(points: impl IntoIterator<Item = Point>) -> Self {
        points.into_iter().fold(Self::EMPTY, |bounds, Point { x, y }| {
            bounds.union(Self { west: x, south: y, east: x, north: y })
        })
    }

    /// Converts `[west, south, east, north]` in degrees. A corner that is out of range is ignored.
    pub fn from_degrees([west, south, east, north]: [f64; 4]) -> Self {
        Self::from_points(
            [Point::from_degrees(west, south), Point::from_degrees(east, north)]
                .into_iter()
                .flatten(),
        )
    }

    /// Returns the box moved by an offset in units.
    pub fn translate(self, [east, north]: [i32; 2]) -> Self {
        Self {
            west: self.west + east,
            south: self.south + north,
            east: self.east + east,
            north: self.north + north,
        }
    }

    /// Returns the smallest box that contains both boxes.
    pub fn union(self, other: Self) -> Self {
        Self {
            west: self.west.min(other.west),
            south: self.south.min(other.south),
            east: self.east.max(other.east),
            north: self.north.max(other.north),
        }
    }

    /// Returns the common part of both boxes, or `None` if they are disjoint.
    pub fn intersection(self, other: Self) -> Option<Self> {
        let shared = Self {
            west: self.west.max(other.west),
            south: self.south.max(other.south),
            east: self.east.min(other.east),
            north: self.north.min(other.north),
        };
        (shared.west <= shared.east && shared.south <= shared.north).then_some(shared)
    }

    /// Returns whether the boxes have a point in common.
    pub fn intersects(self, other: Self) -> bool {
        self.intersection(other).is_some()
    }

    /// Returns whether `point` is inside the box or on an edge.
    pub fn contains(self, point: Point) -> bool {
        (self.west..=self.east).contains(&point.x) && (self.south..=self.north).contains(&point.y)
    }

    /// Returns the midpoint of the box.
    pub fn center(self) -> Point {
        Point { x: self.west.midpoint(self.east), y: self.south.midpoint(self.north) }
    }

    /// Returns the width and height in metres.
    pub fn size_m(self) -> [f64; 2] {
        let [east, north] = self.center().metres_per_unit();
        let span = |low: i32, high: i32| f64::from(high) - f64::from(low);
        [span(self.west, self.east) * east, span(self.south, self.north) * north]
    }

    /// Returns the box expanded by at least `metres` on every side.
    pub fn buffer(self, metres: f64) -> Self {
        /// The factor that covers the variation of the scale between the box and its buffer.
        const SAFETY_FACTOR: f64 = 1.01;
        // A unit of longitude is shortest at the northern edge, so that edge needs the most units.
        let [east, north] = Point { x: self.west, y: self.north }.metres_per_unit();
        let [dx, dy] = [east, north].map(|scale| (metres * SAFETY_FACTOR / scale).ceil() as i32);
        Self {
            west: self.west.saturating_sub(dx),
            south: self.south.saturating_sub(dy),
            east: self.east.saturating_add(dx),
            north: self.north.saturating_add(dy),
        }
    }

    /// Returns `[west, south, east, north]` in degrees.
    pub fn to_degrees(self) -> [f64; 4] {
        [self.west, self.south, self.east, self.north]
            .map(|units| f64::from(units) / UNITS_PER_DEGREE)
    }
}
