//! Finds the files beside a CSV file that describe it, as GDAL and QGIS write them.

use std::collections::BTreeMap;

use super::write::EXPORT_PREFIX;
use crate::FileEntry;

/// The files that describe a CSV file.
pub struct Sidecars {
    /// The column types.
    pub csvt: Option<FileEntry>,
    /// The coordinate system.
    pub prj: Option<FileEntry>,
}

/// Returns whether `entry` has the extension of one of the [`Sidecars`].
pub fn is_sidecar(entry: &FileEntry) -> bool {
    entry.has_extension("csvt") || entry.has_extension("prj")
}

/// The listed sidecars and `.shp` files, by their path stem. A ZIP's members are found only through it.
pub struct SidecarIndex(BTreeMap<String, Vec<FileEntry>>);

impl SidecarIndex {
    pub fn new(entries: &[FileEntry]) -> Self {
        let mut by_stem = BTreeMap::<_, Vec<_>>::new();
        for entry in entries.iter().filter(|entry| is_sidecar(entry) || entry.has_extension("shp"))
        {
            // The encoding that the user requests for a table is not that of its sidecars.
            by_stem.entry(entry.path_stem()).or_default().push(entry.clone().with_encoding(None));
        }
        Self(by_stem)
    }

    /// Finds the sidecars of `csv` in the index, or else on disk.
    pub fn find_sidecars(&self, csv: &FileEntry) -> Sidecars {
        let siblings = self.0.get(&csv.path_stem()).map_or_default(Vec::as_slice);
        let find_sibling = |extension: &str| {
            let listed = siblings.iter().find(|sibling| sibling.has_extension(extension));
            listed.cloned().or_else(|| csv.find_sibling(extension))
        };
        let csvt = find_sibling("csvt");
        let is_export = || {
            let head = csv.read_head(EXPORT_PREFIX.len() as u64);
            head.is_ok_and(|head| head == EXPORT_PREFIX.as_bytes())
        };
        // The `.prj` of a Shapefile of the same name applies only to a copy that GDAL has made.
        let prj = find_sibling("prj")
            .filter(|_| find_sibling("shp").is_none() || csvt.is_some() && !is_export());
        Sidecars { csvt, prj }
    }
}
