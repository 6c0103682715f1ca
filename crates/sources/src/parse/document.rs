//! The input of a parser: one file, or several that are only meaningful together.

use anyhow::{Result, bail};
use tochi_formats::FileEntry;
use tochi_formats::vector::shapefile::Shapefile;

/// The files that one call of a parser reads.
#[derive(Debug, Clone)]
pub enum Document {
    File(FileEntry),
    Shapefile(Box<Shapefile>),
    /// A main file followed by its companions: a spreadsheet and its column mapping, a photo's metadata
    /// and the photo, or a city model and its code lists.
    Group(Box<[FileEntry]>),
}

impl Document {
    /// Returns the file that identifies the document in citations and errors.
    pub fn main_file(&self) -> &FileEntry {
        match self {
            Self::File(file) => file,
            Self::Group(files) => &files[0],
            Self::Shapefile(shapefile) => &shapefile.shp,
        }
    }

    /// Iterates over all files of the document.
    pub fn files(&self) -> impl Iterator<Item = &FileEntry> {
        let (files, shapefile) = match self {
            Self::File(file) => (std::slice::from_ref(file), None),
            Self::Group(files) => (&files[..], None),
            Self::Shapefile(shapefile) => (&[][..], Some(shapefile)),
        };
        files.iter().chain(shapefile.into_iter().flat_map(|shapefile| shapefile.parts()))
    }

    /// Returns the Shapefile, or an error for any other kind of document.
    pub fn as_shapefile(&self) -> Result<&Shapefile> {
        match self {
            Self::Shapefile(shapefile) => Ok(shapefile),
            _ => bail!(self.main_file().error("expected a Shapefile")),
        }
    }

    /// Returns the file if the document is a single one.
    pub(crate) fn as_single_file(&self) -> Option<&FileEntry> {
        if let Self::File(file) = self { Some(file) } else { None }
    }

    /// Returns the main file and its companion, or an error if the document is not a pair.
    pub(crate) fn as_pair(&self) -> Result<&[FileEntry; 2]> {
        match self {
            Self::Group(files) if let Some(pair) = files.as_array() => Ok(pair),
            _ => bail!(self.main_file().error("the companion file (mapping or photo) is missing")),
        }
    }
}
