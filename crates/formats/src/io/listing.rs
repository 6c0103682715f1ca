//! Lists the files under a path, descending into directories and ZIP archives.

use std::path::Path;
use std::sync::Arc;

use tochi_model::InputError;
use walkdir::WalkDir;

use super::zip::{MemberNaming, is_ignored_file, read_directory_with};
use crate::{FileEntry, Result};

/// The maximum nesting depth of ZIP archives. Known inputs have a depth of 2.
const MAX_ZIP_DEPTH: usize = 3;

/// The result of [`list_files`].
#[derive(Default)]
pub struct FileListing {
    /// The files, in order of name.
    pub entries: Vec<FileEntry>,
    /// One error for each ZIP archive that cannot be opened.
    pub errors: Vec<InputError>,
}

/// Returns whether `entry` has the extension of one of the files that make up a Shapefile.
pub fn is_shapefile_part(entry: &FileEntry) -> bool {
    ["shp", "dbf", "prj", "shx", "cpg"].iter().any(|extension| entry.has_extension(extension))
}

/// Lists every file at or under `path`, replacing each ZIP archive with its members. If `path` is
/// one part of a Shapefile, this lists all of its parts.
pub fn list_files(path: &Path) -> Result<FileListing> {
    list_files_keeping_zips(path, &|_| false)
}

/// Works like [`list_files`], but does not expand the archives for which `should_keep` is true.
pub fn list_files_keeping_zips(
    path: &Path,
    should_keep: &dyn Fn(&FileEntry) -> bool,
) -> Result<FileListing> {
    let is_shapefile = path.is_file() && is_shapefile_part(&FileEntry::from_path(path)?);
    // The other parts of a Shapefile are in the same directory, so list that directory.
    let walk = if is_shapefile {
        let directory = path.parent().filter(|directory| *directory != Path::new(""));
        WalkDir::new(directory.unwrap_or(Path::new("."))).max_depth(1)
    } else {
        WalkDir::new(path)
    };
    let has_same_stem = |other: &Path| {
        other.file_stem().zip(path.file_stem()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
    };
    let walk = walk.follow_links(true).sort_by_file_name().into_iter();

    let mut entries = Vec::new();
    let mut errors = Vec::new();
    for item in walk.filter_entry(|item| {
        item.depth() == 0 || !is_ignored_file(&item.file_name().to_string_lossy())
    }) {
        let item = match item {
            // An unreadable file that is not a part of the Shapefile is irrelevant.
            Err(error) if is_shapefile && !error.path().is_some_and(has_same_stem) => continue,
            Err(error) => {
                let cause = error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
                return Err(InputError::new(error.path().unwrap_or(path).display(), cause));
            }
            Ok(item) => item,
        };
        if !item.file_type().is_file() {
            continue;
        }
        if !is_shapefile {
            match FileEntry::from_path(item.path())?
                .expand_zips_with(should_keep, MemberNaming::Declared)
            {
                Ok(members) => entries.extend(members),
                Err(error) => errors.push(error),
            }
        } else if has_same_stem(item.path()) {
            let entry = FileEntry::from_path(item.path())?;
            if is_shapefile_part(&entry) {
                entries.push(entry);
            }
        }
    }
    Ok(FileListing { entries, errors })
}

impl FileEntry {
    /// Returns the members of a ZIP archive, recursively. For any other file, returns only that file.
    pub fn expand_zips(self) -> Result<Vec<Self>> {
        self.expand_zips_with(&|_| false, MemberNaming::Declared)
    }

    /// Works like [`FileEntry::expand_zips`], except for the archives for which `should_keep` is true.
    pub fn expand_zips_with(
        self,
        should_keep: &dyn Fn(&Self) -> bool,
        naming: MemberNaming,
    ) -> Result<Vec<Self>> {
        if !self.has_extension("zip") || should_keep(&self) {
            return Ok(vec![self]);
        }
        let members = self.list_members_with(naming)?.into_iter();
        let members = members.map(|member| member.expand_zips_with(should_keep, naming));
        Ok(members.collect::<Result<Vec<_>>>()?.concat())
    }

    /// Returns the direct members of this ZIP archive.
    pub fn list_members(self) -> Result<Vec<Self>> {
        self.list_members_with(MemberNaming::Declared)
    }

    fn list_members_with(self, naming: MemberNaming) -> Result<Vec<Self>> {
        let enclosing_zip_count = std::iter::successors(self.zip(), |zip| zip.zip()).count();
        if enclosing_zip_count == MAX_ZIP_DEPTH {
            return Err(
                self.error(format!("ZIP archives are nested more than {MAX_ZIP_DEPTH} deep"))
            );
        }
        let file = self.open_shared()?;
        let zip = Arc::new(self);
        let members = read_directory_with(&file, zip.size(), naming)
            .map_err(|error| zip.error(format!("the file is not a valid ZIP archive ({error})")))?;
        members
            .iter()
            .map(|member| Self::from_zip_member(&zip, member, &file, member.span.start))
            .collect()
    }
}
