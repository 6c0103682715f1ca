//! Japan's mesh codes, area codes and datums, coordinate systems, and fixed-point geometry. This crate does no I/O.
//!
//! A mesh is a square of the national grid (JIS X 0410), and is identified by a numeric code.
//!
//! ```
//! use tochi_geo::{MeshCode, Point};
//!
//! let tokyo_tower = Point::from_degrees(139.745_433, 35.658_581).unwrap();
//! let mesh = MeshCode::containing(tokyo_tower);
//! assert_eq!(mesh.to_string(), "53393599");
//! assert!(mesh.bounds().contains(tokyo_tower));
//! ```

mod area;
mod code;
mod crs;
mod datum;
mod mesh;
mod point;
mod region;
mod shape;

pub use area::{AreaCode, Municipality};
pub use code::ParseCodeError;
pub use crs::{Crs, UnknownCrs};
pub use datum::{Datum, MAX_TOKYO_SHIFT, Shift, compute_tokyo_shift, compute_tokyo_shift_range};
pub use mesh::{Cell, CellSize, FirstMesh, MeshCode, SecondMesh};
pub use point::{Bounds, Point};
pub use region::{AreaList, Region};
pub use shape::{Polygon, Ring, Shape};
