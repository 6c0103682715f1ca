//! Groups the rings of a shape into polygons by containment. The format specifies clockwise outer rings
//! and counterclockwise holes, but many writers ignore that.

/// The number of edges of a ring that are tested for being inside another.
const MAX_SAMPLES: usize = 16;

struct Ring<'a, P> {
    /// The index in the shape.
    index: usize,
    points: &'a [P],
    /// West, south, east and north.
    bounds: [f64; 4],
    /// Twice the area, positive if the ring is counterclockwise.
    signed_area: f64,
}

/// Returns the indexes of the rings of each polygon, outer ring first and otherwise in their given order.
/// A ring directly inside an outer ring is its hole, and a ring inside a hole is an outer ring again.
pub(super) fn group_rings<'a, P: 'a>(
    rings: impl Iterator<Item = &'a [P]>,
    get_xy: impl Fn(&P) -> [f64; 2] + Copy,
) -> Vec<Vec<usize>> {
    let mut rings: Vec<_> =
        rings.enumerate().map(|(index, points)| Ring::new(index, points, get_xy)).collect();
    // Sweep from west to east, so that a ring follows all those that enclose it.
    rings.sort_by(|first, second| {
        let by_area = second.signed_area.abs().total_cmp(&first.signed_area.abs());
        first.bounds[0].total_cmp(&second.bounds[0]).then(by_area)
    });
    let mut outer_indexes = vec![None; rings.len()];
    let mut active_rings = Vec::<&Ring<'_, P>>::new();
    for ring in &rings {
        active_rings.retain(|active| active.bounds[2] >= ring.bounds[0]);
        let innermost = active_rings.iter().rfind(|active| active.encloses(ring, get_xy));
        outer_indexes[ring.index] =
            innermost.map(|outer| outer.index).filter(|&index| outer_indexes[index].is_none());
        active_rings.push(ring);
    }
    let mut polygons: Vec<_> = (0..rings.len())
        .map(|index| if outer_indexes[index].is_none() { vec![index] } else { Vec::new() })
        .collect();
    for (index, outer_index) in outer_indexes.into_iter().enumerate() {
        if let Some(outer_index) = outer_index {
            polygons[outer_index].push(index);
        }
    }
    polygons.retain(|polygon| !polygon.is_empty());
    polygons
}

impl<'a, P> Ring<'a, P> {
    fn new(index: usize, points: &'a [P], get_xy: impl Fn(&P) -> [f64; 2] + Copy) -> Self {
        let mut bounds = [f64::MAX, f64::MAX, f64::MIN, f64::MIN];
        let mut signed_area = 0.0;
        // Coordinates are relative to the first point, so that a small area is not lost to rounding.
        let origin = points.first().map_or([0.0; 2], get_xy);
        let mut previous = [0.0; 2];
        for [x, y] in points.iter().map(get_xy) {
            bounds = [bounds[0].min(x), bounds[1].min(y), bounds[2].max(x), bounds[3].max(y)];
            let current = [x - origin[0], y - origin[1]];
            signed_area += previous[0] * current[1] - current[0] * previous[1];
            previous = current;
        }
        Self { index, points, bounds, signed_area }
    }

    /// Returns whether `inner` is inside this ring, by the midpoints of its edges. A vertex would be
    /// unreliable, because it may touch this ring. Rings of the same winding may be overlapping
    /// polygons, so they need all samples to agree, and others only one.
    fn encloses(&self, inner: &Self, get_xy: impl Fn(&P) -> [f64; 2] + Copy) -> bool {
        let is_within_bounds = (0..2).all(|axis| {
            self.bounds[axis] <= inner.bounds[axis]
                && inner.bounds[axis + 2] <= self.bounds[axis + 2]
        });
        if !is_within_bounds || inner.signed_area.abs() >= self.signed_area.abs() {
            return false;
        }
        let edges =
            inner.points.windows(2).step_by(inner.points.len().div_ceil(MAX_SAMPLES).max(1));
        let mut samples = edges.filter_map(|edge| {
            let midpoint =
                [0, 1].map(|axis| get_xy(&edge[0])[axis].midpoint(get_xy(&edge[1])[axis]));
            self.contains(midpoint, get_xy)
        });
        let has_opposite_winding = (self.signed_area > 0.0) != (inner.signed_area > 0.0);
        samples.next() == Some(true) && (has_opposite_winding || samples.all(|is_inside| is_inside))
    }

    /// Returns whether `[x, y]` is inside, by casting a ray, or `None` if it is on the boundary.
    fn contains(&self, [x, y]: [f64; 2], get_xy: impl Fn(&P) -> [f64; 2] + Copy) -> Option<bool> {
        let mut is_inside = false;
        let mut previous = get_xy(self.points.last()?);
        for [bx, by] in self.points.iter().map(get_xy) {
            let [ax, ay] = std::mem::replace(&mut previous, [bx, by]);
            if (ay < y && by < y) || (ay > y && by > y) {
                continue;
            }
            let side = (bx - ax) * (y - ay) - (x - ax) * (by - ay);
            if side == 0.0 && ax.min(bx) <= x && x <= ax.max(bx) {
                return None;
            }
            is_inside ^= (ay > y) != (by > y) && (side > 0.0) == (by > ay);
        }
        Some(is_inside)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_square(west: f64, south: f64, side: f64) -> Vec<[f64; 2]> {
        let [east, north] = [west + side, south + side];
        vec![[west, south], [west, north], [east, north], [east, south], [west, south]]
    }

    fn group(rings: &[Vec<[f64; 2]>]) -> Vec<Vec<usize>> {
        group_rings(rings.iter().map(Vec::as_slice), |&point| point)
    }

    #[test]
    fn nesting_is_independent_of_winding() {
        // A pond on an island in a lake, the lake's shore, and a separate polygon, out of order.
        let squares = [(3.0, 1.0), (1.0, 7.0), (20.0, 1.0), (0.0, 9.0), (2.0, 5.0)];
        for reversed_mask in 0..1 << squares.len() {
            let mut rings = squares.map(|(corner, side)| build_square(corner, corner, side));
            for (index, ring) in rings.iter_mut().enumerate() {
                if (reversed_mask >> index) & 1 == 1 {
                    ring.reverse();
                }
            }
            assert_eq!(group(&rings), [vec![2], vec![3, 1], vec![4, 0]], "{reversed_mask:b}");
        }
    }

    #[test]
    fn a_ring_that_shares_edges_with_another_is_a_hole_only_if_it_is_inside() {
        let l_shape = vec![
            [0.0, 0.0],
            [0.0, 4.0],
            [2.0, 4.0],
            [2.0, 2.0],
            [4.0, 2.0],
            [4.0, 0.0],
            [0.0, 0.0],
        ];
        let group_with = |ring| group(&[l_shape.clone(), ring]);
        assert_eq!(group_with(build_square(0.0, 0.0, 1.0)), [[0, 1]]);
        assert_eq!(group_with(build_square(2.0, 2.0, 2.0)), [[0], [1]]);
        // An overlapping ring and a duplicate are polygons of their own.
        assert_eq!(group_with(build_square(1.5, 1.5, 2.0)), [[0], [1]]);
        assert_eq!(group_with(l_shape.clone()), [[0], [1]]);
    }
}
