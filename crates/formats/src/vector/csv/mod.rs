//! Reads and writes CSV whose geometry is a WKT column or a pair of coordinate columns. Workbooks and
//! plain Parquet files follow the same rules for those columns.

pub(crate) mod geometry_columns;
pub(crate) mod position;
pub(crate) mod properties;
mod read;
mod sidecars;
mod write;

pub(crate) use read::read_features;
pub use read::read_untyped_features;
pub use sidecars::{SidecarIndex, Sidecars, is_sidecar};
pub(crate) use write::{format_csvt, write_table};
