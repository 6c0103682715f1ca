//! Finds the data of a building that comes from other records than its outlines: its census small area,
//! address, venues, rows in registers (building lists without coordinates) and photos.

pub(crate) mod abr_tables;
pub(crate) mod addresses;
pub mod area_bounds;
pub mod photos;
pub(crate) mod points;
pub mod registers;
pub(crate) mod small_areas;
pub mod town_centroids;
pub(crate) mod venues;
