//! Tiles a categorical grid, such as land use, without converting its cells to polygons. The grid has
//! one raster for each first-order mesh, a JIS X 0410 grid square of about 80 km.
//!
//! A tile takes its [`window`] of cells, [`trace`]s the borders between categories, and emits one
//! feature per category. Borders lie on the grid lines, so nothing needs snapping or repair.

mod draw;
mod level;
mod trace;
mod window;

use std::collections::BTreeMap;
use std::io::{Seek, Write};
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tochi_formats::feature::wkb::WkbBuilder;
use tochi_formats::{Feature, FeatureSource, Progress, Text, Value, parallel};
use tochi_geo::{Cell, CellSize, Datum, FirstMesh, compute_tokyo_shift_range};

use crate::Tile;
use crate::archive::{ArchiveDescription, ArchiveSummary, ArchiveWriter, Patch, VectorLayer};
use crate::features::AttributeFilter;
use draw::GridTileEncoder;
use level::ZoomLevel;

/// The highest supported zoom. There a 100 m cell is about as large as a tile, and clients overzoom.
pub const MAX_ZOOM: u8 = 18;
/// From this zoom, tiles are cheap enough to be drawn in batches. Below it, each is one parallel task.
const MIN_BATCHED_ZOOM: u8 = 12;
const TILES_PER_BATCH: u64 = 16;

/// The cells of one first-order mesh, in rows from the north-west corner. A cell is 0 where there
/// is no data, and otherwise one more than its category's index.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Raster {
    pub size: CellSize,
    pub cells: Vec<u8>,
}

impl Raster {
    /// Returns a raster with no data in any cell.
    pub fn empty(size: CellSize) -> Self {
        Self { size, cells: vec![0; size.cells_per_side().pow(2)] }
    }

    /// Returns the index of `cell` in `cells`.
    #[inline]
    pub fn cell_index(&self, cell: Cell) -> usize {
        let side = self.size.cells_per_side();
        (side - 1 - usize::from(cell.row)) * side + usize::from(cell.column)
    }

    /// The inverse of [`Raster::cell_index`].
    pub fn cell_at(&self, mesh: FirstMesh, index: usize) -> Cell {
        let side = self.size.cells_per_side();
        Cell { mesh, column: (index % side) as u16, row: (side - 1 - index / side) as u16 }
    }

    /// Returns `cell` as a polygon with its attributes, converted from `datum` to the Japanese Geodetic
    /// Datum (JGD). Returns `None` if the cell has no data.
    pub fn build_feature(
        &self,
        cell: Cell,
        datum: Datum,
        categories: &[Category],
    ) -> Option<Feature> {
        let Category { code, class } =
            categories.get(usize::from(self.cells[self.cell_index(cell)].checked_sub(1)?))?;
        let geometry =
            WkbBuilder::encode_polygons(&[vec![cell.vertices(self.size).into()]], |vertex| {
                datum.to_jgd(vertex)
            });
        let values =
            [code, class, &cell.code(self.size).to_string()].map(|text| Value::from(text.as_str()));
        let properties = draw::KEYS.map(Text::const_new).into_iter().zip(values).collect();
        Some(Feature { geometry, properties, ..Feature::default() })
    }

    pub fn count_cells_with_data(&self) -> u64 {
        self.cells.iter().filter(|&&cell| cell != 0).count() as u64
    }
}

/// The attributes that all cells of one value share.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Category {
    /// The publisher's code for the category.
    pub code: String,
    /// The normalized class, which is the same in every edition of the dataset.
    pub class: String,
}

/// A categorical grid: one raster for each first-order mesh, with shared categories.
pub struct Grid {
    pub size: CellSize,
    pub datum: Datum,
    pub categories: Vec<Category>,
    pub rasters: BTreeMap<FirstMesh, Raster>,
}

/// How [`Grid::write_archive`] draws a grid.
pub struct GridTileOptions {
    pub layer: String,
    pub attributes: AttributeFilter,
    pub zooms: RangeInclusive<u8>,
    /// Whether to draw one feature per cell at every zoom, instead of one per category.
    pub is_per_cell: bool,
}

impl Grid {
    /// Writes the tiles of the grid to `out`. With a `patch`, unchanged tiles are copied.
    pub fn write_archive(
        &self,
        options: &GridTileOptions,
        description: &ArchiveDescription,
        patch: Option<&Patch<'_>>,
        out: impl Write + Seek + Send,
        progress: Progress<'_>,
    ) -> Result<ArchiveSummary> {
        let (min_zoom, max_zoom) = (*options.zooms.start(), *options.zooms.end());
        ensure!(
            min_zoom <= max_zoom,
            "the lowest zoom, {min_zoom}, is above the highest, {max_zoom}"
        );
        ensure!(max_zoom <= MAX_ZOOM, "a grid is tiled up to zoom {MAX_ZOOM}, not {max_zoom}");
        let is_consistent = |raster: &Raster| {
            raster.size == self.size
                && usize::from(raster.cells.iter().fold(0, |a, &b| a.max(b)))
                    <= self.categories.len()
        };
        ensure!(
            self.rasters.values().all(is_consistent),
            "a raster has a cell size or a category that its grid does not define"
        );

        let boxes: Vec<_> = self
            .rasters
            .par_iter()
            .map(|(&mesh, _)| (mesh, compute_jgd_bounds(mesh, self.datum)))
            .collect();
        let levels: Vec<_> = options
            .zooms
            .clone()
            .into_par_iter()
            .map(|zoom| {
                let visible = boxes.iter().filter(|&&(_, bounds)| {
                    patch.is_none_or(|patch| patch.affects_redrawn_tiles(bounds, zoom))
                });
                ZoomLevel::new(
                    self,
                    &visible.map(|&(mesh, _)| mesh).collect::<Vec<_>>(),
                    zoom,
                    options.is_per_cell,
                )
            })
            .collect();
        let encoder = GridTileEncoder::new(self, options);
        let boxes: Vec<_> = boxes.into_iter().map(|(_, bounds)| bounds).collect();
        let mut writer = ArchiveWriter::new(out, patch)?;
        let tiles = list_tiles_over(&boxes, options.zooms.clone(), patch);
        let mut drawn_count = 0;
        let batches = tiles.chunk_by(|a, b| {
            a.z >= MIN_BATCHED_ZOOM && a.id() / TILES_PER_BATCH == b.id() / TILES_PER_BATCH
        });
        let draw_batch = |scratch: &mut _, tiles: &[Tile]| {
            let draw_tile = |&tile: &Tile| {
                Ok((tile, encoder.draw(scratch, &levels[usize::from(tile.z - min_zoom)], tile)?))
            };
            tiles.iter().map(draw_tile).collect::<Result<Vec<_>>>()
        };
        parallel::map_in_order(batches, draw_batch, |drawn| {
            drawn_count += drawn.len() as u64;
            progress(drawn_count, tiles.len() as u64);
            drawn.iter().try_for_each(|(tile, content)| {
                content.iter().try_for_each(|content| writer.add(*tile, content))
            })
        })?;

        let fields = encoder.keys().map(|key| (key.to_owned(), "String".into())).collect();
        writer.finish(
            description,
            vec![VectorLayer { id: options.layer.clone(), fields }],
            crate::union_bounds(boxes),
        )
    }

    /// Streams each cell with data as a polygon, with the attributes that `--cells` gives it.
    pub fn into_features(self, layer: &str) -> FeatureSource<'static> {
        // The nominal input size of a cell, for progress reports and disk space estimates.
        const BYTES_PER_CELL: u64 = 150;
        let count: u64 = self.rasters.values().map(Raster::count_cells_with_data).sum();
        FeatureSource::new(layer, layer, count * BYTES_PER_CELL, move |sink| {
            sink.assume_degrees();
            sink.set_expected_count(count);
            for (&mesh, raster) in &self.rasters {
                (0..raster.cells.len())
                    .filter_map(|index| {
                        raster.build_feature(
                            raster.cell_at(mesh, index),
                            self.datum,
                            &self.categories,
                        )
                    })
                    .try_for_each(|feature| sink.push(feature))?;
            }
            Ok(())
        })
    }
}

/// Returns the JGD bounds of `mesh`, whose own bounds are in `datum`.
pub fn compute_jgd_bounds(mesh: FirstMesh, datum: Datum) -> [f64; 4] {
    let [west, south, east, north] = mesh.to_degrees();
    let [min_shift, max_shift] = match datum {
        Datum::Tokyo => compute_tokyo_shift_range(mesh.to_degrees()),
        Datum::Jgd => [[0.0; 2]; 2],
    };
    [west + min_shift[0], south + min_shift[1], east + max_shift[0], north + max_shift[1]]
}

/// Returns the tiles to draw that intersect any of `boxes`, in order of ID.
fn list_tiles_over(
    boxes: &[[f64; 4]],
    zooms: RangeInclusive<u8>,
    patch: Option<&Patch<'_>>,
) -> Vec<Tile> {
    // Shrinking a box by this many degrees excludes the tiles that it only touches.
    const EPSILON: f64 = 1e-9;
    let mut tiles = Vec::new();
    for (z, [west, south, east, north]) in zooms
        .flat_map(|z| boxes.iter().map(move |bounds| (z, bounds)))
        .filter(|&(z, &bounds)| patch.is_none_or(|patch| patch.affects_redrawn_tiles(bounds, z)))
    {
        let first = Tile::containing(z, [west + EPSILON, north - EPSILON]);
        let last = Tile::containing(z, [east - EPSILON, south + EPSILON]);
        tiles.extend(
            (first.y..=last.y).flat_map(|y| (first.x..=last.x).map(move |x| Tile { z, x, y })),
        );
    }
    tiles.retain(|&tile| patch.is_none_or(|patch| patch.should_redraw(tile)));
    tiles.sort_by_cached_key(|tile| tile.id());
    tiles.dedup();
    tiles
}
