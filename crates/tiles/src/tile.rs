//! Map tiles in Web Mercator, and their order along the Hilbert curve.

use std::f64::consts::PI;
use std::fmt;

/// The address of a map tile: its zoom, and its column and row from the north-west corner.
///
/// ```
/// use tochi_tiles::Tile;
///
/// let tile = Tile::containing(10, [139.767, 35.681]);
/// assert_eq!(tile.to_string(), "10/909/403");
/// assert_eq!(Tile::from_id(tile.id()), Some(tile));
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tile {
    pub z: u8,
    pub x: u32,
    pub y: u32,
}

impl Tile {
    /// The highest zoom that PMTiles can number.
    const MAX_ZOOM: u8 = 31;

    /// Returns `None` if `z` is above 31, or if `x` or `y` is outside that zoom.
    pub fn new(z: u8, x: u32, y: u32) -> Option<Self> {
        (z <= Self::MAX_ZOOM && x >> z == 0 && y >> z == 0).then_some(Self { z, x, y })
    }

    /// Returns the tile of zoom `z` that contains a longitude and latitude.
    pub fn containing(z: u8, [lon, lat]: [f64; 2]) -> Self {
        let to_index = |fraction: f64| ((fraction * f64::from(1u32 << z)) as u32).min((1 << z) - 1);
        Self { z, x: to_index(project_lon(lon)), y: to_index(project_lat(lat)) }
    }

    /// Returns the tile's ID in a PMTiles archive: its position along the Hilbert curve, after all
    /// tiles of lower zooms.
    pub fn id(self) -> u64 {
        let (mut x, mut y) = (self.x, self.y);
        let mut id = get_first_id(self.z);
        for bit in (0..self.z).rev() {
            let (right, down) = (x >> bit & 1, y >> bit & 1);
            id += u64::from((3 * right) ^ down) << (2 * bit);
            // In the upper half the curve is reflected, about one diagonal on the left and the other on the right.
            let rotation_mask = down.wrapping_sub(1);
            let swap_bits = (x ^ y ^ right.wrapping_neg()) & rotation_mask;
            (x, y) = (x ^ swap_bits, y ^ swap_bits);
        }
        id
    }

    /// The inverse of [`Tile::id`]. Returns `None` if `id` is beyond the highest zoom.
    pub fn from_id(id: u64) -> Option<Self> {
        let z = (0..=Self::MAX_ZOOM).find(|&z| id - get_first_id(z) < 1 << (2 * z))?;
        let position = id - get_first_id(z);
        let (mut x, mut y) = (0, 0);
        for bit in 0..z {
            let side = 1u32 << bit;
            let quadrant = position >> (2 * bit) & 3;
            (x, y) = match quadrant {
                0 => (y, x),
                1 => (x, y + side),
                2 => (x + side, y + side),
                _ => (2 * side - 1 - y, side - 1 - x),
            };
        }
        Some(Self { z, x, y })
    }

    /// Like [`Tile::from_id`], with an error that names an `id` that is out of range.
    pub(crate) fn try_from_id(id: u64) -> anyhow::Result<Self> {
        Self::from_id(id).ok_or_else(|| {
            anyhow::anyhow!("tile ID {id} is beyond the highest zoom, {}", Self::MAX_ZOOM)
        })
    }

    /// Returns the highest tile ID at this tile's zoom.
    pub(crate) fn last_id_of_zoom(self) -> u64 {
        get_first_id(self.z) + (1 << (2 * self.z)) - 1
    }

    /// Converts a longitude to a fraction of the tile's width, from 0 (west) to 1 (east).
    pub(crate) fn lon_to_fraction(self, lon: f64) -> f64 {
        project_lon(lon) * self.tiles_per_side() - f64::from(self.x)
    }

    /// Converts a latitude to a fraction of the tile's height, from 0 (north) to 1 (south).
    pub(crate) fn lat_to_fraction(self, lat: f64) -> f64 {
        project_lat(lat) * self.tiles_per_side() - f64::from(self.y)
    }

    /// Returns `[west, south, east, north]`, expanded by `margin` as a fraction of the tile's side.
    pub(crate) fn to_degrees(self, margin: f64) -> [f64; 4] {
        [
            self.fraction_to_lon(-margin),
            self.fraction_to_lat(1.0 + margin),
            self.fraction_to_lon(1.0 + margin),
            self.fraction_to_lat(-margin),
        ]
    }

    /// The inverse of [`Tile::lon_to_fraction`].
    pub(crate) fn fraction_to_lon(self, fraction: f64) -> f64 {
        (f64::from(self.x) + fraction) / self.tiles_per_side() * 360.0 - 180.0
    }

    /// The inverse of [`Tile::lat_to_fraction`].
    pub(crate) fn fraction_to_lat(self, fraction: f64) -> f64 {
        (PI * (1.0 - 2.0 * (f64::from(self.y) + fraction) / self.tiles_per_side()))
            .sinh()
            .atan()
            .to_degrees()
    }

    /// Returns the four tiles of the next zoom, in order of ID.
    pub(crate) fn children(self) -> [Self; 4] {
        let child = |[x, y]: [u32; 2]| Self { z: self.z + 1, x: 2 * self.x + x, y: 2 * self.y + y };
        let mut children =
            [[0, 0], [0, 1], [1, 1], [1, 0]].map(child).map(|child| (child.id(), child));
        children.sort_unstable_by_key(|&(id, _)| id);
        children.map(|(_, child)| child)
    }

    /// Returns the tile of zoom `z` that contains this one. `z` must not be above `self.z`.
    pub(crate) fn ancestor(self, z: u8) -> Self {
        Self { z, x: self.x >> (self.z - z), y: self.y >> (self.z - z) }
    }

    fn tiles_per_side(self) -> f64 {
        f64::from(1u32 << self.z)
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.z, self.x, self.y)
    }
}

/// Returns the lowest tile ID of zoom `z`, which is the number of tiles in all lower zooms.
fn get_first_id(z: u8) -> u64 {
    ((1 << (2 * z)) - 1) / 3
}

/// Projects a longitude to Web Mercator, as a fraction of the world's width.
pub(crate) fn project_lon(lon: f64) -> f64 {
    lon / 360.0 + 0.5
}

/// Projects a latitude to Web Mercator, as a fraction of the world's height from the north.
pub(crate) fn project_lat(lat: f64) -> f64 {
    let sine = lat.to_radians().sin();
    0.5 - ((1.0 + sine) / (1.0 - sine)).ln() / (4.0 * PI)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_agree_with_an_independent_library() {
        let mut random = fastrand::Rng::with_seed(1);
        for z in (0..=31).cycle().take(2000) {
            let tile = Tile { z, x: random.u32(..1 << z), y: random.u32(..1 << z) };
            let expected =
                pmtiles::TileId::from(pmtiles::TileCoord::new(z, tile.x, tile.y).unwrap());
            assert_eq!(tile.id(), expected.value());
            assert_eq!(Tile::from_id(tile.id()), Some(tile));
        }
        assert_eq!(Tile::from_id(u64::MAX), None);
    }
}
