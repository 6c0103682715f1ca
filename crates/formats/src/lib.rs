//! Readers and writers of general file formats. Nothing in this crate is specific to a publisher.
//!
//! Each module imports only those above it in this list:
//! - [`parallel`]: an order-preserving parallel map.
//! - [`io`]: files on disk or in ZIP archives, text encodings, and atomic output.
//! - [`feature`]: the feature model and parallel feature streams.
//! - [`xml`] and [`table`]: XML, CSV, dBASE, xlsx and HTML, without geometry.
//! - [`vector`]: formats with geometry.
//!
//! This example converts CSV to GeoJSON lines:
//!
//! ```
//! use tochi_formats::{FeatureTable, Format, list_files, open_feature_sources};
//! use tochi_model::Diagnostics;
//!
//! # fn main() -> anyhow::Result<()> {
//! let directory = tempfile::tempdir()?;
//! let input_path = directory.path().join("towers.csv");
//! std::fs::write(&input_path, "name,lon,lat\nTokyo Tower,139.745,35.659\n")?;
//!
//! let entries = list_files(&input_path)?.entries;
//! let (sources, _unrecognized) = open_feature_sources(entries, &mut Diagnostics::default())?;
//! let tables = FeatureTable::group_by_layer(sources);
//! let output_path = directory.path().join("towers.geojsonl");
//! let (feature_count, _) = Format::GeoJsonLines.write(&tables, &output_path, false, &|_, _| ())?;
//! assert_eq!(feature_count, 1);
//! # Ok(())
//! # }
//! ```

pub mod feature;
pub mod io;
pub mod parallel;
pub mod table;
pub mod vector;
pub mod xml;

pub use feature::schema::{Column, Schema, ValueType};
pub use feature::stream::{FeatureSink, FeatureSource, Progress, UndeclaredCrs};
pub use feature::{Feature, InputLocation, Text, Value};
pub use io::charset::{DecodeError, TextEncoding, UnknownEncoding};
pub use io::entry::FileEntry;
pub use io::lines::LineReader;
pub use io::listing::{FileListing, list_files, list_files_keeping_zips};
pub use io::output::{OutputFile, check_disk_space};
pub use io::random_access::RandomAccess;
pub use vector::feature_table::FeatureTable;
pub use vector::flatgeobuf::{FlatGeobufReader, read_features as read_flatgeobuf};
pub use vector::format::Format;
pub use vector::open::{
    OpenedFiles, build_dataset_key, open_feature_sources, open_files, read_stdin_features,
};

/// The result of an operation whose error names an input file.
pub type Result<T> = std::result::Result<T, tochi_model::InputError>;
