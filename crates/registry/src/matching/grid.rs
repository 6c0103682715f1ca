//! A uniform grid for finding nearby items.
//!
//! The grid is fixed over Japan, so the cell of an item does not depend on which others are loaded.

use rustc_hash::FxHashMap;
use tochi_geo::{Bounds, Point};

/// A cell's side is 2¹² units of 1e-7 degrees: 46 m from south to north, and 32 to 43 m from west to east.
const CELL_BITS: u32 = 12;
/// The length of the longer side of a cell.
pub const CELL_SIZE_M: f64 = 46.0;

/// The row and the column of a cell.
pub type Cell = (i32, i32);

/// Returns the cell that contains `point`.
pub fn get_cell(point: Point) -> Cell {
    (point.y >> CELL_BITS, point.x >> CELL_BITS)
}

/// Returns the cells that intersect `bounds`.
fn iterate_cells(bounds: Bounds) -> impl Iterator<Item = Cell> + Clone {
    let (first_row, first_column) = get_cell(Point { x: bounds.west, y: bounds.south });
    let (last_row, last_column) = get_cell(Point { x: bounds.east, y: bounds.north });
    (first_row..=last_row)
        .flat_map(move |row| (first_column..=last_column).map(move |column| (row, column)))
}

/// An immutable multimap from cells to items, stored in one vector.
pub struct CellMap<T> {
    items: Vec<T>,
    /// The start and the end of each cell's items.
    ranges: FxHashMap<Cell, (u32, u32)>,
}

impl<T: Copy> CellMap<T> {
    /// Builds the map with a counting sort, which keeps the order of `entries` within each cell.
    pub fn new(entries: &(impl Iterator<Item = (Cell, T)> + Clone)) -> Self {
        // The end of each range first holds the number of the cell's items.
        let mut ranges = FxHashMap::<Cell, (u32, u32)>::default();
        entries.clone().for_each(|(cell, _)| ranges.entry(cell).or_default().1 += 1);

        // The ranges are laid out in cell order, so that adjacent cells are close in memory.
        let mut sorted_ranges: Vec<_> = ranges.iter_mut().collect();
        sorted_ranges.sort_unstable_by_key(|&(&cell, _)| cell);
        let mut item_count = 0;
        for (_, range) in sorted_ranges {
            let cell_item_count = range.1;
            *range = (item_count, item_count);
            item_count += cell_item_count;
        }

        let mut items = match entries.clone().next() {
            Some((_, placeholder)) => vec![placeholder; item_count as usize],
            None => Vec::new(),
        };
        entries.clone().for_each(|(cell, item)| {
            let (_, end) = ranges.entry(cell).or_default();
            items[*end as usize] = item;
            *end += 1;
        });
        Self { items, ranges }
    }

    /// Returns the items of `cell`.
    pub fn get(&self, cell: Cell) -> &[T] {
        self.ranges
            .get(&cell)
            .map_or(&[], |&(start, end)| &self.items[start as usize..end as usize])
    }
}

/// A spatial index of bounding boxes.
pub struct GridIndex(CellMap<(Bounds, u32)>);

impl GridIndex {
    /// Indexes `boxes`, each of which is given with the index that queries report for it.
    pub fn new(boxes: impl Iterator<Item = (usize, Bounds)> + Clone) -> Self {
        let entries = boxes.flat_map(|(index, bounds)| {
            iterate_cells(bounds).map(move |cell| (cell, (bounds, index as u32)))
        });
        Self(CellMap::new(&entries))
    }

    /// Visits the index of each box that intersects `window`, once for each box.
    pub fn for_each_intersecting(&self, window: Bounds, mut visit: impl FnMut(usize)) {
        for cell in iterate_cells(window) {
            for &(bounds, index) in self.0.get(cell) {
                // A box can be in several cells. Only the cell that contains the south-west vertex
                // of its intersection with `window` reports it.
                let south_west =
                    Point { x: bounds.west.max(window.west), y: bounds.south.max(window.south) };
                if bounds.intersects(window) && get_cell(south_west) == cell {
                    visit(index as usize);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_box_that_spans_several_cells_is_visited_once() {
        let make_square = |min, max| Bounds { west: min, south: min, east: max, north: max };
        let boxes = [make_square(0, 10_000), make_square(20_000, 21_000)];
        let index = GridIndex::new(boxes.into_iter().enumerate());
        let mut visited = Vec::new();
        index.for_each_intersecting(make_square(1000, 15_000), |box_index| visited.push(box_index));
        assert_eq!(visited, [0]);
    }
}
