//! Selects a feature reader for each input file by its extension.

use std::collections::BTreeSet;
use std::io;

use anyhow::Result;
use tochi_model::{Diagnostics, InputError};

use super::csv::SidecarIndex;
use super::shapefile::Shapefile;
use super::{csv, flatgeobuf, geojson, geopackage, geoparquet, shapefile, workbook};
use crate::{FeatureSink, FeatureSource, FileEntry, Format, TextEncoding, table};

/// The result of [`open_files`].
pub struct OpenedFiles {
    pub sources: Vec<FeatureSource<'static>>,
    /// The files in no known vector format.
    pub unrecognized: Vec<FileEntry>,
    /// The empty files, and the CSV files and workbooks without geometry columns, such as the code lists
    /// and notes beside a dataset. Each has the error that says why.
    pub skipped_tables: Vec<(FileEntry, InputError)>,
}

/// Returns the sources and the unrecognized files of [`open_files`]. A skipped table becomes a source that
/// fails when it is read.
pub fn open_feature_sources(
    entries: Vec<FileEntry>,
    diagnostics: &mut Diagnostics,
) -> Result<(Vec<FeatureSource<'static>>, Vec<FileEntry>)> {
    let OpenedFiles { mut sources, unrecognized, skipped_tables } =
        open_files(entries, diagnostics)?;
    sources.extend(skipped_tables.into_iter().map(|(entry, error)| {
        let read = move |_: &mut FeatureSink| Err(error.clone().into());
        FeatureSource::new(get_file_stem(&entry), entry.to_string(), entry.size(), read)
    }));
    Ok((sources, unrecognized))
}

/// Opens a source for each file or table in `entries`.
///
/// Each source's layer is named after its file or table. A dataset that is present in several formats
/// or encodings is read once.
pub fn open_files(
    mut entries: Vec<FileEntry>,
    diagnostics: &mut Diagnostics,
) -> Result<OpenedFiles> {
    let is_empty_table = |entry: &mut FileEntry| {
        entry.size() == 0
            && ["csv", "xlsx", "geojson"].iter().any(|extension| entry.has_extension(extension))
    };
    let empty_files = entries.extract_if(.., is_empty_table);
    let mut skipped_tables: Vec<_> =
        empty_files.map(|entry| (entry.clone(), entry.error("the file is empty"))).collect();
    let sidecar_index = SidecarIndex::new(&entries);
    entries.retain(|entry| !entry.has_extension("csvt"));
    let (parts, files): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(shapefile::is_shapefile_part);
    let mut sources = Vec::new();
    let mut unrecognized = Vec::new();
    // This text is stored as the key of a diagnostic, so it must not change.
    let mut report_duplicate = |entry: &FileEntry| {
        diagnostics.add("files passed over: a copy of a Shapefile of the same name", entry)
    };

    let mut shapefile_keys = BTreeSet::new();
    let mut fingerprints = BTreeSet::new();
    for shapefile in Shapefile::group_parts(parts) {
        let shapefile = shapefile?;
        let key = build_dataset_key(&shapefile.shp);
        shapefile_keys.insert(key.clone());
        if fingerprints.insert((key, shapefile.shp.size(), shapefile.shp.checksum())) {
            let layer = get_file_stem(&shapefile.shp).to_owned();
            sources.push(shapefile.into_features(&layer));
        } else {
            report_duplicate(&shapefile.shp);
        }
    }
    let (workbooks, files): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|entry| entry.has_extension("xlsx"));
    let mut dataset_keys = shapefile_keys.clone();
    for entry in files {
        let name = entry.name().to_lowercase();
        let layer = get_file_stem(&entry).to_owned();
        let extension = name.trim_end_matches(".gz").rsplit('.').next().unwrap_or_default();
        // `Format` has no TSV, which is read like CSV but never written.
        let is_csv = table::csv::EXTENSIONS.contains(&extension);
        let source_count = sources.len();
        let key = build_dataset_key(&entry);
        match Format::from_extension(if is_csv { "csv" } else { extension }) {
            Some(Format::GeoJson | Format::GeoJsonLines) => {
                if shapefile_keys.contains(&key) {
                    report_duplicate(&entry);
                } else {
                    sources.push(geojson::read_features(&layer, entry)?);
                }
            }
            // Only GeoJSON can be read from a gzip-compressed file.
            _ if entry.has_extension("gz") => unrecognized.push(entry),
            Some(Format::Csv) => {
                let sidecars = sidecar_index.find_sidecars(&entry);
                match csv::read_features(&layer, entry.clone(), sidecars) {
                    Ok(source) => sources.push(source),
                    Err(error) => skipped_tables.push((entry, error)),
                }
            }
            Some(Format::FlatGeobuf) => sources.push(flatgeobuf::read_features(&layer, entry)),
            Some(Format::GeoPackage) => sources.extend(geopackage::read_features(&entry)?),
            Some(Format::GeoParquet) => sources.push(geoparquet::read_features(&layer, entry)),
            None => unrecognized.push(entry),
        }
        if sources.len() > source_count {
            dataset_keys.insert(key);
        }
    }
    for entry in workbooks {
        if dataset_keys.contains(&build_dataset_key(&entry)) {
            diagnostics
                .add("files passed over: a workbook beside a dataset of the same name", entry);
            continue;
        }
        match workbook::read_features(get_file_stem(&entry), &entry, diagnostics)? {
            Ok(sheets) => sources.extend(sheets),
            Err(error) => skipped_tables.push((entry, error)),
        }
    }
    Ok(OpenedFiles { sources, unrecognized, skipped_tables })
}

/// Opens standard input as GeoJSON. It is copied to a temporary file, so that it can be read twice.
pub fn read_stdin_features(encoding: Option<TextEncoding>) -> Result<FeatureSource<'static>> {
    const NAME: &str = "standard input";
    let spool = || {
        let mut copy = tempfile::tempfile()?;
        let size = io::copy(&mut io::stdin().lock(), &mut copy)?;
        FileEntry::from_file(NAME, size, copy, false)
    };
    let entry = spool().map_err(|error| InputError::new(NAME, error))?;
    geojson::read_features("features", entry.with_encoding(encoding))
}

/// Returns a key that the variants of one dataset share: the path without its extension and, inside
/// a ZIP archive, without the directories that are named after an encoding or a format.
pub fn build_dataset_key(entry: &FileEntry) -> String {
    const VARIANT_NAMES: [&str; 9] =
        ["utf8", "shiftjis", "sjis", "cp932", "shp", "shpfile", "shape", "shapefile", "geojson"];
    let is_variant_directory = |directory: &str| {
        entry.zip().is_some()
            && VARIANT_NAMES.contains(&directory.to_lowercase().replace(['-', '_'], "").as_str())
    };
    let path = entry.path_stem();
    let (directories, name) = path.rsplit_once('/').unwrap_or(("", &path));
    directories
        .split('/')
        .filter(|directory| !is_variant_directory(directory))
        .chain([name])
        .collect::<Vec<_>>()
        .join("/")
}

/// Returns the file name without its extension, and without any `.gz` after that extension.
fn get_file_stem(entry: &FileEntry) -> &str {
    let strip_extension = |name| str::rsplit_once(name, '.').map_or(name, |(stem, _)| stem);
    let stem = strip_extension(entry.name());
    if entry.has_extension("gz") { strip_extension(stem) } else { stem }
}
