//! Reads Parquet with any geometry encoding, and writes GeoParquet with WKB.
//!
//! The reader assembles rows from the `parquet` crate's column readers, on all cores. That crate's row
//! reader finds columns by name, truncates `INT96` timestamps and panics on intervals.

mod arrow_schema;
mod dataset;
mod geoarrow;
mod geometry_metadata;
mod leaf;
mod node;
mod read;
mod row_decoder;
mod scalar;
mod write;

pub(crate) use read::read_features;
pub(crate) use write::write_table;
