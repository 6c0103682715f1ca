//! Reads Shapefiles: a `.shp` with shapes, a `.dbf` with attributes, and optionally a `.prj`, a `.shx`
//! and a `.cpg`.

mod features;
mod records;
mod rings;

use std::collections::BTreeMap;

use shapefile::header::Header;
use tochi_geo::Crs;

use self::records::HEADER_BYTES;
use crate::table::dbf::DbfReader;
use crate::{FileEntry, Result};

pub use crate::io::listing::is_shapefile_part;

const MAX_PRJ_BYTES: u64 = 8 << 10;

/// The files that make up one Shapefile.
#[derive(Debug, Clone)]
pub struct Shapefile {
    /// The geometry file.
    pub shp: FileEntry,
    /// The attribute table.
    pub dbf: FileEntry,
    /// The coordinate system file.
    pub prj: Option<FileEntry>,
    /// The index of the records in the geometry file.
    pub shx: Option<FileEntry>,
    /// The file that names the encoding of the attribute table.
    pub cpg: Option<FileEntry>,
}

impl Shapefile {
    /// Groups `parts` by path stem. A `.shp` without its `.dbf`, or the reverse, is an error.
    pub fn group_parts(parts: impl IntoIterator<Item = FileEntry>) -> Vec<Result<Self>> {
        let mut by_stem = BTreeMap::<String, Vec<FileEntry>>::new();
        for part in parts {
            by_stem.entry(part.path_stem()).or_default().push(part);
        }
        let build_shapefile = |parts: Vec<FileEntry>| {
            let find_part =
                |extension| parts.iter().find(|part| part.has_extension(extension)).cloned();
            let mut shp_files = parts.iter().filter(|part| part.has_extension("shp"));
            if let Some(first) = shp_files.next()
                && let Some(other) = shp_files.find(|other| other.path() != first.path())
            {
                let cause =
                    format!("the file name differs only in case from {}; rename one", other.name());
                return Some(Err(first.error(cause)));
            }
            match (find_part("shp"), find_part("dbf")) {
                (Some(shp), Some(dbf)) => {
                    let [prj, shx, cpg] = ["prj", "shx", "cpg"].map(find_part);
                    Some(Ok(Self { shp, dbf, prj, shx, cpg }))
                }
                (Some(shp), None) => Some(Err(shp.error("the matching .dbf is missing"))),
                (None, Some(dbf)) => Some(Err(dbf.error("the matching .shp is missing"))),
                (None, None) => None,
            }
        };
        by_stem.into_values().filter_map(build_shapefile).collect()
    }

    /// Iterates over the `.dbf`, the `.shp`, and those of the other parts that exist.
    pub fn parts(&self) -> impl Iterator<Item = &FileEntry> {
        [&self.dbf, &self.shp].into_iter().chain(&self.prj).chain(&self.shx).chain(&self.cpg)
    }

    /// Opens the attribute table.
    pub fn open_table(&self) -> Result<DbfReader<'_>> {
        DbfReader::open(&self.dbf, self.cpg.as_ref())
    }

    fn read_prj_text(&self) -> Result<Option<String>> {
        let Some(prj) = &self.prj else { return Ok(None) };
        let wkt = String::from_utf8_lossy(&prj.read_head(MAX_PRJ_BYTES)?).into_owned();
        Ok(if wkt.trim().is_empty() { None } else { Some(wkt) })
    }

    /// Returns the coordinate system that the `.prj` declares, if there is one.
    pub fn read_crs(&self) -> Result<Option<Crs>> {
        self.read_prj_text()?
            .map(|wkt| wkt.parse().map_err(|error| self.shp.error(error)))
            .transpose()
    }

    /// Reads `[west, south, east, north]` from the `.shp` header, and checks the file length.
    pub fn read_bounds(&self) -> Result<[f64; 4]> {
        let header = Header::read_from(&mut self.shp.read_head(HEADER_BYTES)?.as_slice())
            .map_err(|error| self.shp.error(format!("the file is not a Shapefile ({error})")))?;
        // The header gives the file length in 16-bit words.
        let expected_size = u64::from(header.file_length.cast_unsigned()) * 2;
        if expected_size > self.shp.size() {
            let size = self.shp.size();
            return Err(self
                .shp
                .error(format!("the file is truncated: {size} bytes, expected {expected_size}")));
        }
        Ok([header.bbox.min.x, header.bbox.min.y, header.bbox.max.x, header.bbox.max.y])
    }
}
