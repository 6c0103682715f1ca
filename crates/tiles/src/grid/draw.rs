//! Draws one tile of a [`Grid`], with one feature for each category or for each cell.

use std::fmt::Write;

use anyhow::Result;
use tochi_geo::Cell;

use super::level::ZoomLevel;
use super::trace::Tracer;
use super::window::Window;
use super::{Category, Grid, GridTileOptions};
use crate::Tile;
use crate::archive::{CompressedTile, TileCompressor};
use crate::mvt::{GeometryType, LayerEncoder};

/// The attribute names of a grid feature. `mesh`, the cell's JIS X 0410 grid square code, is present
/// only with one feature for each cell.
pub(super) const KEYS: [&str; 3] = ["code", "class", "mesh"];
/// The index of `mesh` in [`KEYS`].
const MESH_KEY_INDEX: usize = 2;

/// Encodes the tiles of one grid. All threads share one.
pub(super) struct GridTileEncoder<'a> {
    grid: &'a Grid,
    options: &'a GridTileOptions,
    /// The indexes in [`KEYS`] of the attributes that are kept.
    kept_keys: Vec<usize>,
}

/// One thread's reusable buffers.
#[derive(Default)]
pub(super) struct Scratch {
    tracer: Tracer,
    encoder: LayerEncoder,
    /// For each category: the indexes of its code and its class in the tile's value table.
    tags: Vec<Option<[u32; 2]>>,
    bytes: Vec<u8>,
    compressor: TileCompressor,
}

impl<'a> GridTileEncoder<'a> {
    pub fn new(grid: &'a Grid, options: &'a GridTileOptions) -> Self {
        let kept = (0..MESH_KEY_INDEX + usize::from(options.is_per_cell))
            .filter(|&key| options.attributes.includes(KEYS[key]));
        Self { grid, options, kept_keys: kept.collect() }
    }

    /// Returns the names of the attributes that are kept.
    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.kept_keys.iter().map(|&key| KEYS[key])
    }

    /// Returns the compressed `tile`, or `None` if it has no cell with data.
    pub fn draw(
        &self,
        scratch: &mut Scratch,
        level: &ZoomLevel<'_>,
        tile: Tile,
    ) -> Result<Option<CompressedTile>> {
        let Some(window) = Window::new(level, self.grid.datum, tile) else { return Ok(None) };
        scratch.tags.clear();
        scratch.tags.resize(self.grid.categories.len(), None);
        if self.options.is_per_cell {
            self.draw_cells(scratch, level, &window);
        } else {
            self.draw_classes(scratch, level, &window);
        }
        scratch.bytes.clear();
        scratch.encoder.finish(&self.options.layer, self.keys(), level.extent, &mut scratch.bytes);
        scratch.compressor.compress_tile(tile, &scratch.bytes)
    }

    /// Completes a polygon. `values` has a value index for each of [`KEYS`].
    fn end_feature(&self, encoder: &mut LayerEncoder, values: [u32; 3]) {
        let tags: [_; 3] = std::array::from_fn(|index| {
            [index as u32, self.kept_keys.get(index).map_or(0, |&key| values[key])]
        });
        encoder.end_feature(GeometryType::Polygon, None, &tags[..self.kept_keys.len()]);
    }

    /// Encodes one multipolygon for each category in `window`.
    fn draw_classes(
        &self,
        Scratch { tracer, encoder, tags, .. }: &mut Scratch,
        level: &ZoomLevel<'_>,
        window: &Window,
    ) {
        tracer.reset(window.width, window.height);
        for overlap in window.list_overlaps(level) {
            for (row, y) in overlap.rows.zip(overlap.corner[1]..) {
                tracer.set_cells(
                    [overlap.corner[0], y],
                    &overlap.cells[row * level.side..][overlap.columns.clone()],
                );
            }
        }
        // If the datum shift bends the grid lines, adjacent polygons share a border only if both have all
        // its vertices.
        let mut rings = tracer.trace(!window.is_straight()).peekable();
        while let Some((value, vertices)) = rings.next() {
            encoder.add_path(
                vertices.iter().map(|&corner| window.project_corner(corner)),
                GeometryType::Polygon,
            );
            if rings.peek().is_none_or(|&(next, _)| next != value) {
                let [code, class] = self.intern_category(value, tags, encoder);
                self.end_feature(encoder, [code, class, 0]);
            }
        }
    }

    /// Encodes one square for each cell in `window`.
    fn draw_cells(
        &self,
        Scratch { encoder, tags, .. }: &mut Scratch,
        level: &ZoomLevel<'_>,
        window: &Window,
    ) {
        let mut mesh_code = String::new();
        for overlap in window.list_overlaps(level) {
            for (row, y) in overlap.rows.zip(overlap.corner[1]..) {
                for (column, x) in overlap.columns.clone().zip(overlap.corner[0]..) {
                    let value = overlap.cells[row * level.side + column];
                    if value == 0 {
                        continue;
                    }
                    let cell = Cell {
                        mesh: overlap.mesh,
                        column: column as u16,
                        row: (level.side - 1 - row) as u16,
                    };
                    mesh_code.clear();
                    let _infallible = write!(mesh_code, "{}", cell.code(self.grid.size));
                    let [code, class] = self.intern_category(value, tags, encoder);
                    let mesh = if self.kept_keys.contains(&MESH_KEY_INDEX) {
                        encoder.add_text(&mesh_code)
                    } else {
                        0
                    };
                    let vertices = [[x, y], [x + 1, y], [x + 1, y + 1], [x, y + 1]];
                    encoder.add_path(
                        vertices.into_iter().map(|corner| window.project_corner(corner)),
                        GeometryType::Polygon,
                    );
                    self.end_feature(encoder, [code, class, mesh]);
                }
            }
        }
    }

    /// Returns the value indexes of the category of cell `value`, and adds its values on first use.
    /// Several codes can have one class, which the value table must contain only once.
    fn intern_category(
        &self,
        value: u8,
        tags: &mut [Option<[u32; 2]>],
        encoder: &mut LayerEncoder,
    ) -> [u32; 2] {
        let index = usize::from(value - 1);
        if let Some(indexes) = tags[index] {
            return indexes;
        }
        let Category { code, class } = &self.grid.categories[index];
        let mut interned_categories = self
            .grid
            .categories
            .iter()
            .zip(&*tags)
            .filter_map(|(other, tags)| Some((other, (*tags)?)));
        let existing_class_index = interned_categories
            .find(|(other, _)| other.class == *class)
            .map(|(_, [_, class])| class);
        *tags[index].insert([
            encoder.add_text(code),
            existing_class_index.unwrap_or_else(|| encoder.add_text(class)),
        ])
    }
}
