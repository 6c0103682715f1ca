//! Reads FlatGeobuf sequentially or through its spatial index, and writes it.

mod decode;
mod indexed;
mod read;
mod write;

pub use indexed::FlatGeobufReader;
pub use read::read_features;
pub(crate) use write::write_table;
