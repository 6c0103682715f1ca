//! Traces the borders between classes (distinct non-zero cell values) into valid polygons.
//!
//! Each 4-connected component of one class is one polygon. Its first ring in scan order is its outer
//! ring, and its other rings are holes. Where two cells of a class meet only at a corner, the border
//! passes between them if they are in different components, and around them if not. So no ring
//! touches itself, as the OGC rules require.

use std::ops::Range;

use super::window::Corner;

/// Traces the cells of one tile at a time, with reusable buffers.
#[derive(Default)]
pub(super) struct Tracer {
    /// The window's cells with an empty border, so that every cell has eight neighbours.
    cells: Vec<u8>,
    /// The length of one row of `cells`, including the border.
    stride: usize,
    /// For each cell, the horizontal run of one class that it is in.
    run_of: Vec<u32>,
    /// A union-find forest over the runs. After `label_components`, the first run of each component.
    component_of: Vec<u32>,
    /// The indexes of the cells that `select_cells` accepted.
    selected: Vec<u32>,
    /// Whether a ring has passed along the cell's top.
    traced: Vec<bool>,
    corners: Vec<Corner>,
    rings: Vec<Ring>,
}

struct Ring {
    /// The sort key: class, component and discovery order, from the highest bits down.
    order: u64,
    corners: Range<u32>,
}

impl Tracer {
    /// Starts a window of `width` × `height` cells, all without data.
    pub fn reset(&mut self, width: usize, height: usize) {
        self.stride = width + 2;
        self.cells.clear();
        self.cells.resize(self.stride * (height + 2), 0);
    }

    /// Copies `cells` into one row of the window, starting at `column`.
    pub fn set_cells(&mut self, [column, row]: Corner, cells: &[u8]) {
        let start = (row as usize + 1) * self.stride + column as usize + 1;
        self.cells[start..start + cells.len()].copy_from_slice(cells);
    }

    /// Returns the rings by class, each outer ring followed by its holes. With `keeps_collinear`, a
    /// ring has each lattice point that it passes, not only those where it turns.
    pub fn trace(&mut self, keeps_collinear: bool) -> impl Iterator<Item = (u8, &[Corner])> {
        self.label_components();
        self.corners.clear();
        self.rings.clear();
        self.traced.clear();
        self.traced.resize(self.cells.len(), false);

        // Every ring has a section along the tops of its cells, and starts at that section's left end.
        let start_count = self.select_cells(|cell, left, above, above_left| {
            (cell != above) & ((cell != left) | (cell == above_left))
        });
        for selected_index in 0..start_count {
            let start = self.selected[selected_index] as usize;
            if !self.traced[start] {
                self.follow_ring(start, keeps_collinear);
            }
        }
        self.rings.sort_unstable_by_key(|ring| ring.order);
        let corners = &self.corners;
        (self.rings.iter()).map(|ring| {
            (
                (ring.order >> 56) as u8,
                &corners[ring.corners.start as usize..ring.corners.end as usize],
            )
        })
    }

    /// Stores in `selected` the cells with data that `test` accepts, and returns their count. `test`
    /// gets the cell and its neighbours to the left, above, and above left. The loop has no branch,
    /// since land use is too irregular to predict.
    fn select_cells(&mut self, test: impl Fn(u8, u8, u8, u8) -> bool) -> usize {
        let first = self.stride + 1;
        self.selected.resize(self.cells.len().max(self.selected.len()), 0);
        let (here, above) = (self.cells[first - 1..].windows(2), self.cells.windows(2));
        let mut count = 0;
        for (index, (here, above)) in here.zip(above).enumerate() {
            self.selected[count] = (first + index) as u32;
            count += usize::from((here[1] != 0) & test(here[1], here[0], above[1], above[0]));
        }
        count
    }

    /// Finds the connected components, by joining runs to those of the same class above them.
    fn label_components(&mut self) {
        let mut run = 0;
        self.run_of.clear();
        self.run_of.push(run);
        self.run_of.extend(self.cells.windows(2).map(|pair| {
            run += u32::from(pair[0] != pair[1]);
            run
        }));
        self.component_of.clear();
        self.component_of.extend(0..=run);

        // One join is enough for each pair of overlapping runs, at the left end of their overlap.
        let join_count = self.select_cells(|cell, left, above, above_left| {
            (cell == above) & ((cell != left) | (cell != above_left))
        });
        for &cell in &self.selected[..join_count] {
            let [a, b] = [cell as usize, cell as usize - self.stride]
                .map(|cell| find_root(&mut self.component_of, self.run_of[cell]));
            self.component_of[a.max(b) as usize] = a.min(b);
        }
        // A parent always precedes its child, so one forward pass links every run to its root.
        for run in 0..self.component_of.len() {
            self.component_of[run] = self.component_of[self.component_of[run] as usize];
        }
    }

    /// Follows one ring with its component on the right, starting eastward along the top of `start`.
    fn follow_ring(&mut self, start: usize, keeps_collinear: bool) {
        const EAST: usize = 0;
        // The offset of one step for each heading, clockwise: east, south, west and north.
        const MOVES: [[i32; 2]; 4] = [[1, 0], [0, 1], [-1, 0], [0, -1]];
        let steps = MOVES.map(|[dx, dy]| dx as isize + dy as isize * self.stride as isize);
        let component_at = |cell: usize| self.component_of[self.run_of[cell] as usize];
        let class = self.cells[start];
        let component = component_at(start);
        let first = self.corners.len();

        let mut corner = [(start % self.stride - 1) as u32, (start / self.stride - 1) as u32];
        let (mut cell, mut heading) = (start, EAST);
        loop {
            self.traced[cell] |= heading == EAST;
            corner = [0, 1].map(|axis| corner[axis].wrapping_add_signed(MOVES[heading][axis]));
            let left = (heading + 3) % 4;
            let ahead = cell.wrapping_add_signed(steps[heading]);
            let diagonal = ahead.wrapping_add_signed(steps[left]);
            let continues_straight = self.cells[ahead] == class;
            // Turn left if the diagonal cell is connected, else go straight if possible, else turn right.
            if self.cells[diagonal] == class
                && (continues_straight || component_at(diagonal) == component)
            {
                (cell, heading) = (diagonal, left);
            } else if continues_straight {
                cell = ahead;
                if !keeps_collinear {
                    continue;
                }
            } else {
                heading = (heading + 1) % 4;
            }
            self.corners.push(corner);
            if cell == start && heading == EAST {
                break;
            }
        }
        let order = u64::from(class) << 56 | u64::from(component) << 28 | self.rings.len() as u64;
        self.rings.push(Ring { order, corners: first as u32..self.corners.len() as u32 });
    }
}

/// Returns the root of `run` in a union-find forest, with path halving.
fn find_root(parents: &mut [u32], mut run: u32) -> u32 {
    while parents[run as usize] != run {
        parents[run as usize] = parents[parents[run as usize] as usize];
        run = parents[run as usize];
    }
    run
}
