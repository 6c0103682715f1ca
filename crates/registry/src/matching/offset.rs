//! Estimates the local offset between the outlines of the primary footprint source and the others, which
//! are called secondary.
//!
//! Each secondary outline votes for the offset to the primary outline that it most resembles. The
//! offset in a grid cell is the median of the votes around it, which makes it robust to wrong votes.

use tochi_geo::Point;

use super::grid::{self, CELL_SIZE_M, Cell, CellMap, GridIndex};
use super::outline::{Offset, Outline, OutlineMetrics};

/// The largest offset that is corrected.
pub const MAX_OFFSET_M: f64 = 6.0;
/// The number of rings of cells around a cell whose votes can count for it.
const MAX_RING_COUNT: i32 = 2;
/// The largest distance at which a record can change the offset of an outline.
pub const OFFSET_INFLUENCE_M: f64 = (MAX_RING_COUNT + 1) as f64 * CELL_SIZE_M + MAX_OFFSET_M;
/// With fewer votes in the nearest cells, the next ring of cells is added.
const SUFFICIENT_VOTE_COUNT: usize = 7;
/// With fewer votes no offset is applied, because they could all be for a neighboring building.
const MIN_VOTE_COUNT: usize = 3;
/// An outline votes only for a primary outline whose area differs by less than this factor.
const MAX_AREA_RATIO: f64 = 1.8;
/// The weight of a difference in width and height in a vote's cost, relative to distance and area.
const SIDE_DIFFERENCE_WEIGHT: f64 = 2.0;
/// The initial capacity of the list of votes around one cell.
const TYPICAL_VOTE_COUNT: usize = 128;

/// The offset votes, from which the offset at any point is estimated.
pub struct OffsetField(CellMap<Offset>);

impl OffsetField {
    pub(super) fn new(votes: &[Option<(Cell, Offset)>]) -> Self {
        Self(CellMap::new(&votes.iter().flatten().copied()))
    }

    /// Returns the offset that moves a secondary outline at `point` onto the primary source.
    pub fn estimate_offset(&self, point: Point) -> Offset {
        let (row, column) = grid::get_cell(point);
        let mut votes = Vec::with_capacity(TYPICAL_VOTE_COUNT);
        for ring in 0..=MAX_RING_COUNT {
            for row_delta in -ring..=ring {
                for column_delta in -ring..=ring {
                    if row_delta.abs().max(column_delta.abs()) == ring {
                        votes.extend_from_slice(
                            self.0.get((row + row_delta, column + column_delta)),
                        );
                    }
                }
            }
            if ring > 0 && votes.len() >= SUFFICIENT_VOTE_COUNT {
                break;
            }
        }
        if votes.len() < MIN_VOTE_COUNT {
            return [0, 0];
        }
        let median_index = votes.len() / 2;
        [0, 1].map(|axis| {
            let (_, median, _) = votes.select_nth_unstable_by_key(median_index, |vote| vote[axis]);
            median[axis]
        })
    }
}

/// Returns the cell and the vote of the outline `secondary`, or `None` if no primary outline nearby
/// has a similar area.
pub(super) fn compute_vote(
    outlines: &[Outline<'_>],
    metrics: &[OutlineMetrics],
    primaries: &GridIndex,
    secondary: usize,
) -> Option<(Cell, Offset)> {
    let measure_sides = |index: usize| {
        let bounds = outlines[index].bounds;
        [bounds.east - bounds.west, bounds.north - bounds.south].map(f64::from)
    };
    let voter = &metrics[secondary];
    let window = voter.buffer_bounds(outlines[secondary].bounds, MAX_OFFSET_M / 2.0);
    let mut best = None;
    primaries.for_each_intersecting(window, |primary| {
        let target = &metrics[primary];
        let offset = voter.offset_to(target);
        let distance_m = voter.measure_length_m(offset);
        let area_ratio = voter.area.max(target.area) / voter.area.min(target.area);
        if distance_m <= MAX_OFFSET_M && area_ratio < MAX_AREA_RATIO {
            let side_difference: f64 = measure_sides(secondary)
                .into_iter()
                .zip(measure_sides(primary))
                .map(|(a, b)| (a - b).abs() / a.max(b))
                .sum();
            let cost = distance_m / MAX_OFFSET_M
                + (area_ratio - 1.0)
                + SIDE_DIFFERENCE_WEIGHT * side_difference;
            let keeps_best = best.is_some_and(|best| best < (cost, offset));
            if !keeps_best {
                best = Some((cost, offset));
            }
        }
    });
    best.map(|(_, offset)| (grid::get_cell(voter.centroid), offset))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORIGIN: Point = Point { x: 0, y: 0 };

    fn estimate_from(votes: &[Offset]) -> Offset {
        let votes: Vec<_> =
            votes.iter().map(|&vote| Some((grid::get_cell(ORIGIN), vote))).collect();
        OffsetField::new(&votes).estimate_offset(ORIGIN)
    }

    #[test]
    fn the_offset_is_the_median_on_each_axis() {
        assert_eq!(estimate_from(&[[10, 22], [11, 20], [500, 21]]), [11, 21]);
    }

    #[test]
    fn too_few_votes_give_no_offset() {
        assert_eq!(estimate_from(&[[10, 20], [10, 20]]), [0, 0]);
    }
}
