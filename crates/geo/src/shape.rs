//! Multipolygons that are valid by construction, for building footprints and area boundaries. A unit is
//! the fixed-point unit of [`Point`], 10⁻⁷ degree.

use i_overlay::core::fill_rule::FillRule;
use i_overlay::core::overlay::{IntOverlayOptions, Overlay, ShapeType};
use i_overlay::core::overlay_rule::OverlayRule;
use i_overlay::core::solver::Solver;
use i_overlay::i_float::int::point::IntPoint;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use smallvec::SmallVec;

use crate::{Bounds, Point};

/// The vertices of a ring in order, without a repeat of the first.
pub type Ring = Vec<Point>;

/// A counter-clockwise outer ring, followed by its clockwise holes.
pub type Polygon = Vec<Ring>;

/// One or more polygons with a positive area, which neither self-intersect nor overlap.
///
/// ```
/// use tochi_geo::{Point, Shape};
///
/// let ring = [[139.0, 35.0], [139.002, 35.0], [139.002, 35.002], [139.0, 35.002]]
///     .map(|[lon, lat]| Point::from_degrees(lon, lat).unwrap());
/// let square = Shape::from_rings(vec![ring.to_vec()]).unwrap();
/// assert!(square.contains(square.centroid()));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shape(Vec<Polygon>);

/// The ring size up to which testing all pairs of edges is faster than a sweep line.
const MAX_SMALL_RING_VERTICES: usize = 48;

impl Shape {
    /// Builds a shape from `rings` by the even-odd rule, or returns `None` if they enclose no area.
    /// The rings must be near Japan. They may be closed or open, wind either way, and intersect.
    pub fn from_rings(mut rings: Vec<Ring>) -> Option<Self> {
        for ring in &mut rings {
            ring.dedup();
            if ring.first() == ring.last() {
                ring.pop();
            }
        }
        rings.retain(|ring| ring.len() >= 3);
        // Most footprints are one small, simple ring, which needs only to be made counter-clockwise.
        if let [ring] = rings.as_mut_slice()
            && ring.len() <= MAX_SMALL_RING_VERTICES
            && is_simple(ring)
        {
            if compute_doubled_area(ring) < 0.0 {
                ring[1..].reverse();
            }
            rings.shrink_to_fit();
            return Some(Self(vec![rings]));
        }
        overlay_rings(rings.iter(), &[], FillRule::EvenOdd)
    }

    /// Builds a shape that equals `rings` inside `window` and has few vertices outside it. This makes
    /// a large zone fast to compare with a footprint.
    pub fn from_rings_in_window(rings: &[Ring], window: Bounds) -> Option<Self> {
        // A Cohen–Sutherland outcode has one bit for each side of the window that the point is beyond.
        let outcode = |Point { x, y }: Point| {
            u8::from(x < window.west)
                | u8::from(x > window.east) << 1
                | u8::from(y < window.south) << 2
                | u8::from(y > window.north) << 3
        };
        let simplified = rings.iter().map(|ring| {
            let mut kept = Ring::new();
            for &next in ring {
                // Of three consecutive vertices beyond one side, the middle one does not affect the window.
                while let [.., before, last] = kept[..]
                    && outcode(before) & outcode(last) & outcode(next) != 0
                {
                    kept.pop();
                }
                kept.push(next);
            }
            kept
        });
        Self::from_rings(simplified.collect())
    }

    /// Returns the union of `shapes`, or `None` if there are none.
    pub fn union(mut shapes: Vec<Self>) -> Option<Self> {
        if shapes.len() <= 1 {
            return shapes.pop();
        }
        overlay_rings(shapes.iter().flat_map(Self::rings), &[], FillRule::NonZero)
    }

    /// Returns the union of `shapes` minus `others`, or `None` if nothing remains.
    pub fn difference(shapes: &[Self], others: &[Self]) -> Option<Self> {
        overlay_rings(shapes.iter().flat_map(Self::rings), others, FillRule::NonZero)
    }

    /// Returns the polygons.
    pub fn polygons(&self) -> &[Polygon] {
        &self.0
    }

    /// Iterates over the outer rings and holes of all polygons.
    pub fn rings(&self) -> impl Iterator<Item = &Ring> + Clone {
        self.0.iter().flatten()
    }

    /// Returns the bounding box.
    pub fn bounds(&self) -> Bounds {
        Bounds::from_points(self.rings().flatten().copied())
    }

    /// Returns the area in square metres.
    pub fn area_m2(&self) -> f64 {
        let [east, north] = self.bounds().center().metres_per_unit();
        self.rings().map(|ring| compute_doubled_area(ring)).sum::<f64>() / 2.0 * east * north
    }

    /// Returns the area in square units of the intersection with `other` translated by `offset`.
    ///
    /// A shape's area is the signed sum of the areas below its edges, so the intersection is the signed
    /// sum of the area below both edges of each pair. This needs no clipping, and no special case for
    /// edges that touch.
    pub fn intersection_area(&self, other: &Self, offset: [i32; 2]) -> f64 {
        /// The area in square units below which a result is a rounding error of shapes that only touch.
        const MIN_AREA: f64 = 0.01;
        let Some(&origin) = self.rings().flatten().next() else { return 0.0 };
        let mut edges = SmallVec::<Edge, 16>::new();
        self.for_each_edge(origin, |edge| edges.push(edge));
        let mut sum = 0.0;
        other.for_each_edge(
            Point { x: origin.x - offset[0], y: origin.y - offset[1] },
            |other_edge| {
                sum += other_edge.sign
                    * edges
                        .iter()
                        .map(|edge| edge.sign * edge.area_below_both(&other_edge))
                        .sum::<f64>();
            },
        );
        if sum < MIN_AREA { 0.0 } else { sum }
    }

    /// Returns the area in square units of the intersection with `other`, or 0 if it consists only of
    /// slivers that rounding the vertices to integer units can cause.
    pub fn measure_overlap(&self, other: &Self) -> f64 {
        /// Rounding moves each of two edges by up to √2/2 units.
        const MAX_SLIVER_WIDTH: f64 = std::f64::consts::SQRT_2;
        let area = self.intersection_area(other, [0, 0]);
        // Slivers along the whole perimeter could not add up to a larger area, so it needs no clipping.
        if area == 0.0 || area > MAX_SLIVER_WIDTH * measure_perimeter(self.rings()) {
            return area;
        }
        let subject = std::slice::from_ref(self);
        let uncovered = Self::difference(subject, std::slice::from_ref(other));
        let Some(intersection) = Self::difference(subject, uncovered.as_slice()) else {
            return 0.0;
        };
        // A thin polygon's mean width is twice its area over its perimeter.
        let is_wide = |rings: &Polygon| {
            let doubled_area: f64 = rings.iter().map(|ring| compute_doubled_area(ring)).sum();
            doubled_area > MAX_SLIVER_WIDTH * measure_perimeter(rings.iter())
        };
        if intersection.polygons().iter().any(is_wide) { area } else { 0.0 }
    }

    /// Visits each edge that is not vertical, in coordinates relative to `origin`.
    fn for_each_edge(&self, origin: Point, mut visit: impl FnMut(Edge)) {
        for ring in self.rings() {
            let Some(mut from) = ring.last() else { continue };
            for to in ring {
                if from.x != to.x {
                    let (sign, left, right) =
                        if from.x < to.x { (-1.0, from, to) } else { (1.0, to, from) };
                    let [west, east, y] =
                        [left.x - origin.x, right.x - origin.x, left.y - origin.y].map(f64::from);
                    visit(Edge {
                        west,
                        east,
                        y,
                        slope: f64::from(right.y - left.y) / (east - west),
                        sign,
                    });
                }
                from = to;
            }
        }
    }

    /// Returns the intersection over union, from 0 to 1.
    pub fn iou(&self, other: &Self) -> f64 {
        let intersection = self.intersection_area(other, [0, 0]);
        intersection / (self.centroid_and_area().1 + other.centroid_and_area().1 - intersection)
    }

    /// Returns the centre of mass, which may be outside the shape.
    pub fn centroid(&self) -> Point {
        self.centroid_and_area().0
    }

    /// Returns the centroid and the area in square units.
    pub fn centroid_and_area(&self) -> (Point, f64) {
        let origin = self.rings().flatten().next().copied().unwrap_or(Point { x: 0, y: 0 });
        // Sum the area-weighted centroids of the triangles that each edge forms with `origin`.
        let (mut x, mut y, mut doubled_area) = (0.0, 0.0, 0.0);
        for ring in self.rings() {
            iter_edges(ring).for_each(|(a, b)| {
                let area = cross_product(origin, a, b) as f64;
                x += area * (f64::from(a.x - origin.x) + f64::from(b.x - origin.x));
                y += area * (f64::from(a.y - origin.y) + f64::from(b.y - origin.y));
                doubled_area += area;
            });
        }
        let [x, y] = [x, y].map(|moment| (moment / (3.0 * doubled_area) + 0.5).floor() as i32);
        (Point { x: origin.x + x, y: origin.y + y }, doubled_area / 2.0)
    }

    /// Returns whether `point` is inside. A point on a shared border is in exactly one of two shapes.
    pub fn contains(&self, point: Point) -> bool {
        // Count the edges that cross a ray from `point` to the east.
        let crossings = self.rings().flat_map(|ring| iter_edges(ring)).filter(|&(a, b)| {
            (a.y > point.y) != (b.y > point.y)
                && cross_product(a, b, point) * i64::from((b.y - a.y).signum()) > 0
        });
        crossings.count() % 2 == 1
    }

    /// Returns the distance in metres from `point` to the nearest edge.
    pub fn border_distance_m(&self, point: Point) -> f64 {
        let scale = point.metres_per_unit();
        let squared = self
            .rings()
            .flat_map(|ring| iter_edges(ring))
            .map(|ends| point.squared_distance_to_segment(ends.into(), scale));
        squared.fold(f64::INFINITY, f64::min).sqrt()
    }
}

/// An edge from west to east, with `y` at its western end.
struct Edge {
    west: f64,
    east: f64,
    y: f64,
    slope: f64,
    /// 1 on a shape's northern side, and -1 on its southern.
    sign: f64,
}

impl Edge {
    /// Returns the area between the x axis and the lower of two edges, over their common x range.
    fn area_below_both(&self, other: &Self) -> f64 {
        let max = |a: f64, b: f64| if a > b { a } else { b };
        let (west, east) = (max(self.west, other.west), -max(-self.east, -other.east));
        if west >= east {
            return 0.0;
        }
        let get_end_heights =
            |edge: &Self| [west, east].map(|x| edge.y + edge.slope * (x - edge.west));
        let [self_west_y, self_east_y] = get_end_heights(self);
        let [other_west_y, other_east_y] = get_end_heights(other);
        // min(p, q) = (p + q - |p - q|) / 2, and |p - q| forms two triangles if the edges cross.
        let (west_gap, east_gap) = (self_west_y - other_west_y, self_east_y - other_east_y);
        let doubled_mean_gap = if west_gap * east_gap >= 0.0 {
            (west_gap + east_gap).abs()
        } else {
            (west_gap * west_gap + east_gap * east_gap) / (west_gap - east_gap).abs()
        };
        (east - west) * (self_west_y + self_east_y + other_west_y + other_east_y - doubled_mean_gap)
            / 4.0
    }
}

/// Iterates over the edges of `ring`, starting with the one from its last vertex to its first.
fn iter_edges(ring: &[Point]) -> impl Iterator<Item = (Point, Point)> {
    ring.last()
        .zip(ring.first())
        .map(|(&a, &b)| (a, b))
        .into_iter()
        .chain(ring.windows(2).map(|pair| (pair[0], pair[1])))
}

/// Returns a value that is positive if `c` is to the left of the line from `a` to `b`.
fn cross_product(a: Point, b: Point, c: Point) -> i64 {
    i64::from(b.x - a.x) * i64::from(c.y - a.y) - i64::from(b.y - a.y) * i64::from(c.x - a.x)
}

/// Returns twice the signed area in square units, which is positive for a counter-clockwise ring.
fn compute_doubled_area(ring: &[Point]) -> f64 {
    iter_edges(ring).map(|(a, b)| cross_product(ring[0], a, b) as f64).sum()
}

/// Returns the total length of `rings` in units.
fn measure_perimeter<'a>(rings: impl Iterator<Item = &'a Ring>) -> f64 {
    let length = |(a, b): (Point, Point)| f64::from(b.x - a.x).hypot(f64::from(b.y - a.y));
    rings.flat_map(|ring| iter_edges(ring)).map(length).sum()
}

/// Returns whether `ring` has an area and each edge touches only its two neighbours.
fn is_simple(ring: &[Point]) -> bool {
    let edge = |index: usize| (ring[index], ring[(index + 1) % ring.len()]);
    let straddles =
        |(a, b), (c, d)| cross_product(a, b, c).signum() * cross_product(a, b, d).signum() <= 0;
    let intersects = |first: (Point, Point), second: (Point, Point)| {
        Bounds::from_points([first.0, first.1])
            .intersects(Bounds::from_points([second.0, second.1]))
            && straddles(first, second)
            && straddles(second, first)
    };
    // The first and the last edge are also neighbours.
    let non_adjacent_indexes = |i: usize| i + 2..ring.len() - usize::from(i == 0);
    compute_doubled_area(ring) != 0.0
        && (0..ring.len()).all(|i| non_adjacent_indexes(i).all(|j| !intersects(edge(i), edge(j))))
}

/// Returns the area that `rings` enclose under `fill_rule`, minus `subtracted`.
fn overlay_rings<'a>(
    rings: impl Iterator<Item = &'a Ring> + Clone,
    subtracted: &'a [Shape],
    fill_rule: FillRule,
) -> Option<Shape> {
    // `i_overlay` would overflow on coordinates as large as Japan's, so make them relative to one vertex.
    let origin = *rings.clone().flatten().next()?;
    let vertex_count = rings.clone().map(Vec::len).sum();
    let mut overlay =
        Overlay::<i32>::new_custom(vertex_count, IntOverlayOptions::ogc(), Solver::default());
    let clips = subtracted.iter().flat_map(Shape::rings).map(|ring| (ring, ShapeType::Clip));
    for (ring, role) in rings.map(|ring| (ring, ShapeType::Subject)).chain(clips) {
        overlay.add_path_iter(
            ring.iter().map(|point| IntPoint::new(point.x - origin.x, point.y - origin.y)),
            role,
        );
    }
    let restore = |ring: Vec<IntPoint>| {
        ring.iter().map(|point| Point { x: point.x + origin.x, y: point.y + origin.y }).collect()
    };
    let polygons: Vec<Polygon> = overlay
        .overlay(OverlayRule::Difference, fill_rule)
        .into_iter()
        .map(|rings| rings.into_iter().map(restore).collect())
        .collect();
    (!polygons.is_empty()).then_some(Shape(polygons))
}

/// Serializes polygons of rings. A ring is its first `x, y`, then a delta `dx, dy` for each vertex.
impl Serialize for Shape {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fn encode_deltas(ring: &Ring) -> Vec<i32> {
            let previous = std::iter::once(&Point { x: 0, y: 0 }).chain(ring);
            ring.iter()
                .zip(previous)
                .flat_map(|(to, from)| [to.x - from.x, to.y - from.y])
                .collect()
        }
        serializer.collect_seq(
            self.0.iter().map(|rings| rings.iter().map(encode_deltas).collect::<Vec<_>>()),
        )
    }
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let decode_deltas = |deltas: Vec<i32>| {
            let mut vertex = Point { x: 0, y: 0 };
            let vertices = deltas.as_chunks().0.iter().map(|&[dx, dy]| {
                vertex = Point { x: vertex.x.wrapping_add(dx), y: vertex.y.wrapping_add(dy) };
                vertex
            });
            vertices.collect()
        };
        let polygons = Vec::<Vec<Vec<i32>>>::deserialize(deserializer)?;
        Ok(Self(
            polygons
                .into_iter()
                .map(|rings| rings.into_iter().map(decode_deltas).collect())
                .collect(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use geo::Validation;

    use super::*;

    const ORIGIN: Point = Point { x: 1_395_000_000, y: 360_000_000 };

    #[test]
    fn overlap_of_one_unit_is_ignored_and_a_wider_one_is_measured() {
        let rectangle = |[west, south, east, north]: [i32; 4]| {
            let vertices = [[west, south], [east, south], [east, north], [west, north]];
            let ring = vertices.map(|[x, y]| Point { x: ORIGIN.x + x, y: ORIGIN.y + y });
            Shape::from_rings(vec![ring.into()]).unwrap()
        };
        let footprint = rectangle([0, 0, 1000, 1000]);
        for (zone, expected) in [
            ([999, -500, 3000, 3000], 0.0),
            ([997, -500, 3000, 3000], 3000.0),
            ([990, 990, 3000, 3000], 100.0),
            ([-500, -500, 3000, 3000], 1e6),
        ] {
            assert_eq!(footprint.measure_overlap(&rectangle(zone)), expected, "{zone:?}");
        }
    }

    fn grid_point(x: i32, y: i32) -> Point {
        Point { x: ORIGIN.x + x * 1000, y: ORIGIN.y + y * 1000 }
    }

    fn build_square(x: i32, y: i32, side: i32) -> Ring {
        vec![
            grid_point(x, y),
            grid_point(x, y + side),
            grid_point(x + side, y + side),
            grid_point(x + side, y),
            grid_point(x, y),
        ]
    }

    #[test]
    fn hole_is_excluded_from_area_and_containment() {
        let shape = Shape::from_rings(vec![build_square(1, 1, 2), build_square(0, 0, 4)]).unwrap();
        // At 36°N a ten-thousandth of a degree is 9.0164 m eastward and 11.0959 m northward.
        assert!((shape.area_m2() - 12.0 * 9.0164 * 11.0959).abs() < 0.1);
        assert_eq!(shape.centroid(), grid_point(2, 2));
        assert!(!shape.contains(grid_point(2, 2)));
        assert!((shape.border_distance_m(grid_point(2, 2)) - 9.0164).abs() < 0.001);
    }

    #[test]
    fn ring_without_area_is_rejected() {
        assert_eq!(
            Shape::from_rings(vec![vec![grid_point(0, 0), grid_point(1, 1), grid_point(0, 0)]]),
            None
        );
        assert_eq!(
            Shape::from_rings(vec![vec![grid_point(0, 0), grid_point(1, 1), grid_point(2, 2)]]),
            None
        );
        assert_eq!(Shape::from_rings(vec![vec![]]), None);
    }

    #[test]
    fn union_merges_touching_polygons() {
        let part = |x| Shape::from_rings(vec![build_square(x, 0, 2)]).unwrap();
        let union = Shape::union(vec![part(0), part(2)]).unwrap();
        assert_eq!(union.polygons().len(), 1);
        assert!((union.iou(&part(3)) - 0.2).abs() < 1e-9);
    }

    #[test]
    fn intersection_area_matches_the_geo_crate() {
        use geo::{Area, BooleanOps};
        let mut random = fastrand::Rng::with_seed(2);
        let mut random_shape = || {
            Shape::from_rings(vec![
                (0..random.usize(3..12))
                    .map(|_| grid_point(random.i32(0..6), random.i32(0..6)))
                    .collect(),
            ])
        };
        for (a, b) in (0..2000).filter_map(|_| random_shape().zip(random_shape())) {
            let expected = to_reference_geometry(&a, [0, 0])
                .intersection(&to_reference_geometry(&b, [1000, -500]))
                .unsigned_area();
            assert!((a.intersection_area(&b, [1000, -500]) - expected).abs() < 1.0, "{a:?} {b:?}");
        }
    }

    fn to_reference_geometry(shape: &Shape, [east, north]: [i32; 2]) -> geo::MultiPolygon {
        let line = |ring: &Ring| {
            ring.iter()
                .map(|point| {
                    (f64::from(point.x - ORIGIN.x + east), f64::from(point.y - ORIGIN.y + north))
                })
                .collect()
        };
        shape
            .polygons()
            .iter()
            .map(|rings| geo::Polygon::new(line(&rings[0]), rings[1..].iter().map(line).collect()))
            .collect()
    }

    #[test]
    fn random_rings_become_valid_shapes_that_round_trip_through_json() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let ring = (0..random.usize(3..9))
                .map(|_| grid_point(random.i32(0..5), random.i32(0..5)))
                .collect();
            let Some(shape) = Shape::from_rings(vec![ring]) else { continue };
            assert!(
                to_reference_geometry(&shape, [0, 0]).is_valid() && shape.area_m2() > 0.0,
                "{shape:?}"
            );
            assert_eq!(
                serde_json::from_str::<Shape>(&serde_json::to_string(&shape).unwrap()).unwrap(),
                shape
            );
        }
    }
}
