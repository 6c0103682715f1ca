//! Reduces a tile that exceeds its limits.
//!
//! Polygons and lines snap to a coarser grid. A polygon smaller than the grid collapses and its
//! neighbours expand over it, so no gap opens. Points are reduced to one for each grid cell. Features
//! are dropped only if the coarsest grid is not enough, as with thousands that coincide. They are then
//! selected by their rank, a stable hash, so that the result is deterministic.

use serde::Serialize;

use crate::mvt::GeometryType;

/// The limits on each tile below the highest zoom. `None` means no limit.
#[derive(Debug, Clone, Copy)]
pub struct TileLimits {
    /// The maximum compressed size.
    pub tile_bytes: Option<u32>,
    /// The maximum number of features.
    pub features: Option<usize>,
}

impl Default for TileLimits {
    fn default() -> Self {
        Self { tile_bytes: Some(crate::MAX_TILE_BYTES), features: Some(200_000) }
    }
}

/// What was removed from the tiles of one zoom. A feature counts in the tile of its first position.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct ThinningCounts {
    /// The number of tiles that exceeded a limit.
    pub tiles: u64,
    /// In those tiles: the points that were dropped, and the lines and polygons merged or dropped.
    pub points: u64,
    pub lines: u64,
    pub polygons: u64,
    /// In the other tiles: the lines and polygons that are too small to draw.
    pub too_small: u64,
}

impl std::ops::AddAssign for ThinningCounts {
    fn add_assign(&mut self, other: Self) {
        self.tiles += other.tiles;
        self.points += other.points;
        self.lines += other.lines;
        self.polygons += other.polygons;
        self.too_small += other.too_small;
    }
}

/// The thinning level of each geometry type. Level 0 means no thinning.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct ThinningLevels([u32; 3]);

impl ThinningLevels {
    /// Returns the level with the coarsest grid. Each level above it drops half of the features.
    fn get_max_grid_level(kind: GeometryType) -> u32 {
        match kind {
            GeometryType::Point | GeometryType::Polygon => 7,
            GeometryType::Line => 3,
        }
    }

    /// Doubles the grid size for polygons.
    pub fn coarsen_polygons(&mut self) {
        self.0[GeometryType::Polygon.index()] += 1;
    }

    /// Returns the base-2 logarithm of the grid size, in tile units.
    pub fn get_grid_shift(self, kind: GeometryType) -> u32 {
        if kind == GeometryType::Point {
            0
        } else {
            self.0[kind.index()].min(Self::get_max_grid_level(kind))
        }
    }

    /// Returns the base-2 logarithm of the cell size for points, if they are thinned. The smallest
    /// cell is two pixels wide.
    pub fn get_point_cell_shift(self) -> Option<u32> {
        let level = self.0[GeometryType::Point.index()];
        (level > 0).then(|| 3 + level.min(Self::get_max_grid_level(GeometryType::Point)))
    }

    /// Returns whether a feature of `rank` survives at this level.
    pub fn keeps(self, kind: GeometryType, rank: u32) -> bool {
        let halvings = self.0[kind.index()].saturating_sub(Self::get_max_grid_level(kind));
        halvings == 0 || (halvings < 32 && rank.leading_zeros() >= halvings)
    }

    /// Raises the level of the geometry type with the most `bytes`, in a tile that is `excess` times
    /// its limit.
    pub fn raise(&mut self, bytes: [usize; 3], excess: f64) {
        let kind = [GeometryType::Point, GeometryType::Line, GeometryType::Polygon]
            .into_iter()
            .max_by_key(|kind| bytes[kind.index()])
            .unwrap_or(GeometryType::Point);
        let level = &mut self.0[kind.index()];
        // Doubling the grid size leaves at least a quarter of the bytes.
        let steps = if *level < Self::get_max_grid_level(kind) {
            excess.log2() / 2.0
        } else {
            excess.log2()
        };
        // The first level for points can remove any fraction of them, so try it before a higher one.
        let steps = if kind == GeometryType::Point && *level == 0 {
            1
        } else {
            (steps.ceil() as u32).max(1)
        };
        *level += steps;
    }
}
