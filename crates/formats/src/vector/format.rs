//! The output formats, and the atomic export of feature tables to a file.

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use tochi_model::Diagnostics;

use super::feature_table::{FeatureTable, ProgressTracker};
use super::{csv, flatgeobuf, geojson, geopackage, geoparquet};
use crate::feature::schema::ColumnRules;
use crate::{OutputFile, Progress, Schema};

const WRITE_BUFFER_BYTES: usize = 256 << 10;

/// A vector format that can be read and written.
///
/// ```
/// use std::path::Path;
///
/// use tochi_formats::Format;
///
/// assert_eq!(Format::from_path(Path::new("buildings.fgb")), Some(Format::FlatGeobuf));
/// assert_eq!(Format::from_path(Path::new("buildings.txt")), None);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    GeoJson,
    GeoJsonLines,
    FlatGeobuf,
    GeoPackage,
    GeoParquet,
    Csv,
}

impl Format {
    /// The output extensions as text for messages.
    pub const EXTENSIONS: &str = ".geojson, .geojsonl, .fgb, .gpkg, .parquet or .csv";

    /// Returns the format that the extension of `path` denotes.
    pub fn from_path(path: &Path) -> Option<Self> {
        Self::from_extension(&path.extension()?.to_str()?.to_lowercase())
    }

    pub(crate) fn from_extension(extension: &str) -> Option<Self> {
        Some(match extension {
            "geojson" | "json" => Self::GeoJson,
            _ if geojson::EXTENSIONS.contains(&extension) => Self::GeoJsonLines,
            "fgb" => Self::FlatGeobuf,
            "gpkg" => Self::GeoPackage,
            "parquet" | "geoparquet" => Self::GeoParquet,
            "csv" => Self::Csv,
            _ => return None,
        })
    }

    fn column_rules(self) -> ColumnRules {
        ColumnRules {
            reserved_name: (self == Self::Csv).then_some("wkt"),
            is_case_insensitive: matches!(self, Self::Csv | Self::GeoPackage),
            // FlatGeobuf sorts features for its spatial index.
            preserves_row_order: self != Self::FlatGeobuf,
        }
    }

    /// Writes `tables` to `path` atomically, and returns the feature count and the diagnostics.
    ///
    /// An existing file is an error unless `replace` is true. CSV also gets a `.csvt` file of column types.
    /// CSV and GeoJSON lines cannot embed attribution, so it is written to a `.notice.txt` file.
    pub fn write(
        self,
        tables: &[FeatureTable<'_>],
        path: &Path,
        replace: bool,
        progress: Progress<'_>,
    ) -> Result<(u64, Diagnostics)> {
        let format_names =
            || tables.iter().map(|table| table.name.as_str()).collect::<Vec<_>>().join(", ");
        let [first_table, other_tables @ ..] = tables else { bail!("there is no layer to write") };
        ensure!(
            other_tables.is_empty() || self == Self::GeoPackage,
            "{}: only a GeoPackage can have several layers; pick one of {} with --layer",
            path.display(),
            format_names()
        );
        let output = OutputFile::create(path, replace)?;
        let csvt = if self == Self::Csv {
            let prj = path.with_extension("prj");
            ensure!(
                !prj.exists() || path.with_extension("shp").exists(),
                "{}: {} would be read as its coordinate system; remove it, or choose another name",
                path.display(),
                prj.display()
            );
            Some(OutputFile::create(&path.with_extension("csvt"), replace)?)
        } else {
            None
        };
        let notice = match first_table.join_notices() {
            Some(text) if matches!(self, Self::Csv | Self::GeoJsonLines) => {
                Some(output.create_notice_file(&text)?)
            }
            _ => None,
        };
        let is_geojson = matches!(self, Self::GeoJson | Self::GeoJsonLines);
        // Inferring a schema takes an extra pass. FlatGeobuf and GeoPackage need that pass even with declared
        // columns, because they store the bounds and the geometry type before the rows.
        let uses_declared_schema = !first_table.declared_columns.is_empty()
            && matches!(self, Self::GeoParquet | Self::Csv);
        let pass_count = if is_geojson || uses_declared_schema { 1 } else { 2 };
        let progress = ProgressTracker::new(tables, pass_count, progress);

        let write = || {
            let mut out = BufWriter::with_capacity(WRITE_BUFFER_BYTES, output.file());
            if is_geojson {
                let is_collection = self == Self::GeoJson;
                return geojson::write_table(first_table, out, is_collection, &progress);
            }
            let build_schema = |table: &FeatureTable<'_>| {
                let schema = if uses_declared_schema {
                    Schema::with_columns(&table.declared_columns)
                } else {
                    table.infer_schema(&progress)?
                };
                Ok(schema.adapt_to_format(self.column_rules()))
            };
            let schemas = tables.iter().map(build_schema).collect::<Result<Vec<_>>>()?;
            progress.end_pass();
            match self {
                Self::GeoPackage => {
                    geopackage::write_tables(tables, &schemas, output.path(), &progress)
                }
                Self::FlatGeobuf => {
                    flatgeobuf::write_table(first_table, &schemas[0], &mut out, &progress)
                }
                Self::GeoParquet => {
                    geoparquet::write_table(first_table, &schemas[0], &mut out, &progress)
                }
                _ => csv::write_table(first_table, &schemas[0], &mut out, &progress),
            }?;
            out.flush()?;
            if let Some(csvt) = &csvt {
                csvt.file().write_all(csv::format_csvt(&schemas[0]).as_bytes())?;
            }
            Ok(())
        };
        write().map_err(|error| output.add_error_context(error))?;
        csvt.into_iter().chain(notice).chain([output]).try_for_each(OutputFile::commit)?;
        Ok(progress.finish())
    }
}
