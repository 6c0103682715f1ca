//! Vector formats: readers that produce features, and writers that export them.

pub mod csv;
pub(crate) mod feature_table;
pub mod flatgeobuf;
pub(crate) mod format;
pub mod geojson;
mod geopackage;
mod geoparquet;
pub(crate) mod open;
pub mod shapefile;
mod workbook;
