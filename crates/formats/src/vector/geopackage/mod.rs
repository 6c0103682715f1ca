//! Reads and writes GeoPackage, in which each table or view is a layer.

mod read;
mod spatial_index;
mod write;

pub(crate) use read::read_features;
pub(crate) use write::write_tables;

/// Quotes `name` as a SQL identifier.
fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
