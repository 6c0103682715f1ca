//! A feature whose geometry is decoded, so that distances and overlaps can be measured repeatedly.

use tochi_formats::Feature;
use tochi_formats::feature::wkb;
use tochi_formats::feature::wkb::PartKind;
use tochi_geo::{Bounds, Point, Ring, Shape};

/// A point or a line within this distance of a location is considered to touch it.
const TOUCH_DISTANCE_M: f64 = 1.0;

/// A feature with its geometry in integer coordinates.
pub struct DecodedFeature {
    /// The ID and the properties. Its geometry is empty.
    pub feature: Feature,
    polygons: Vec<Vec<Ring>>,
    /// The lines and the points. A point is a line with one vertex.
    lines: Vec<Vec<Point>>,
}

impl DecodedFeature {
    pub(super) fn new(mut feature: Feature) -> Self {
        let mut polygons = Vec::<Vec<_>>::new();
        let mut lines = Vec::new();
        wkb::for_each_part(&std::mem::take(&mut feature.geometry), |part, positions| {
            let points =
                positions.xy().filter_map(|[lon, lat]| Point::from_degrees(lon, lat)).collect();
            match (part, polygons.last_mut()) {
                (PartKind::Point | PartKind::Line, _) => lines.push(points),
                (PartKind::Hole, Some(polygon)) => polygon.push(points),
                _ => polygons.push(vec![points]),
            }
        });
        Self { feature, polygons, lines }
    }

    /// Returns the feature's polygons, which are accurate only within `window`.
    pub fn clip_shapes(&self, window: Bounds) -> impl Iterator<Item = Shape> {
        self.polygons.iter().filter_map(move |rings| Shape::from_rings_in_window(rings, window))
    }

    /// Returns whether one of the feature's points or lines is inside `footprint` or touches its border.
    pub fn touches_footprint(&self, footprint: &Shape) -> bool {
        if self.lines.is_empty() {
            return false;
        }
        let edges = footprint.rings().flat_map(|ring| ring.iter().zip(ring.iter().cycle().skip(1)));
        self.lines.iter().flatten().any(|&vertex| footprint.contains(vertex))
            || edges
                .flat_map(|(&start, &end)| sample_segment(start, end))
                .any(|point| self.touches_point(point))
    }

    /// Returns whether one of the feature's points or lines touches `point`.
    pub fn touches_point(&self, point: Point) -> bool {
        self.measure_distance_m(point).is_some_and(|distance_m| distance_m <= TOUCH_DISTANCE_M)
    }

    /// Returns the distance from `point` to the nearest of the feature's points and lines, if it has any.
    pub fn measure_distance_m(&self, point: Point) -> Option<f64> {
        let segments = self
            .lines
            .iter()
            .flat_map(|line| line.iter().zip(line.iter().skip(1).chain(line.last())));
        segments
            .map(|(&start, &end)| point.distance_to_segment_m([start, end]))
            .min_by(f64::total_cmp)
    }
}

/// Returns points from `start` to `end` that are less than a metre apart.
fn sample_segment(start: Point, end: Point) -> impl Iterator<Item = Point> {
    let step_count = start.distance_to_segment_m([end; 2]) as i64 + 1;
    let interpolate = move |from: i32, to: i32, step: i64| {
        from + (i64::from(to - from) * step / step_count) as i32
    };
    (0..=step_count).map(move |step| Point {
        x: interpolate(start.x, end.x, step),
        y: interpolate(start.y, end.y, step),
    })
}
