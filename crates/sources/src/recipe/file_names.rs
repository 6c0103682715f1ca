//! Matches file names against a [`Recipe`]'s patterns, and extracts their year, region and parts.
//!
//! A part distinguishes several files of one region, such as those of two rivers. A series identifies a
//! file across editions.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::Result;
use tochi_formats::FileEntry;
use tochi_geo::{Crs, Datum, FirstMesh, Municipality};
use tochi_model::layer::FileList;

use super::name_pattern::{FileNamePattern, PART_GROUPS, YEAR_GROUPS};
use super::{DatasetLayout, FileLayout, Recipe};

/// The format suffixes by which the downloads of one dataset differ from year to year.
const FORMAT_SUFFIXES: [&str; 4] = ["_gml.", ".gml.", "_shp.", "_geojson."];

/// The values that a pattern captures from a file name.
#[derive(Debug, Default)]
pub(crate) struct FileNameInfo {
    pub year: Option<u16>,
    /// A prefecture or a municipality.
    pub area: Option<Municipality>,
    pub mesh: Option<FirstMesh>,
    /// The lowercase suffix of the partition key. Each segment starts with `/`, and a set with `/+`.
    pub parts: String,
    /// The index of the pattern that matched.
    pub pattern_index: usize,
    /// The lowercase name without the year and the format suffix, which all editions share.
    pub series: String,
}

/// Parses a year of four digits, or of two digits in 1970 to 2069.
pub(crate) fn parse_year(digits: &str) -> Option<u16> {
    match digits.parse().ok()? {
        short @ 0..70 => Some(2000 + short),
        short @ 70..100 => Some(1900 + short),
        year => Some(year),
    }
}

/// Parses a year of an era whose name is omitted: Heisei up to 31, and Showa from 32.
fn parse_era_year(digits: &str) -> Option<u16> {
    match digits.parse().ok()? {
        heisei @ 1..=31 => Some(1988 + heisei),
        showa @ 32..=64 => Some(1925 + showa),
        _ => None,
    }
}

/// Turns `a (1).zip`, which is how a browser saves a second download, back into `a.zip`.
fn strip_copy_number(name: &str) -> Cow<'_, str> {
    if let Some((prefix, extension)) = name.rsplit_once(").")
        && let Some((stem, number)) = prefix.rsplit_once('(')
        && number.parse::<u8>().is_ok()
    {
        return format!("{}.{extension}", stem.trim_end()).into();
    }
    name.into()
}

impl FileNameInfo {
    /// Applies the first of `patterns` that matches `name`. Returns `None` if none does.
    pub fn parse(patterns: &[FileNamePattern], name: &str) -> Option<Self> {
        let name = &*strip_copy_number(name);
        let (pattern_index, groups) = patterns
            .iter()
            .enumerate()
            .find_map(|(index, pattern)| Some((index, pattern.capture_groups(name)?)))?;
        let group = |name: &str| Some(groups.name(name)?.as_str()).filter(|text| !text.is_empty());
        let mut series = name.to_owned();
        let year_group = YEAR_GROUPS.iter().find_map(|name| groups.name(name));
        series.replace_range(year_group.map_or(0..0, |year| year.range()), "");
        let mut parts = String::new();
        for group_name in PART_GROUPS {
            if let Some(segment) = group(group_name) {
                parts += if group_name.starts_with("set") { "/+" } else { "/" };
                parts += segment;
            }
        }
        Some(Self {
            year: group("year")
                .and_then(parse_year)
                .or_else(|| parse_era_year(group("era_year")?))
                .or_else(|| parse_year(group("next_year")?)?.checked_sub(1)),
            area: group("municipality")
                .or(group("prefecture"))
                .and_then(|code| Municipality::parse_or_prefecture(code).ok()),
            mesh: group("mesh").and_then(|code| code.parse().ok()),
            parts: parts.to_lowercase(),
            pattern_index,
            series: FORMAT_SUFFIXES
                .iter()
                .fold(series.to_lowercase(), |series, format| series.replace(format, ".")),
        })
    }
}

impl FileLayout {
    /// Returns the coordinate system that overrides the one that `file` declares.
    pub fn parse_crs(&self, file: &FileEntry) -> Result<Option<Crs>> {
        let Some(text) = &self.crs else { return Ok(None) };
        let mut crs: Crs = text.parse()?;
        // A member can be stored without its ZIP, whose name then remains only in its location.
        let is_tokyo_datum_zip = |name: &str| {
            let zip_name = format!("{}.zip", name.trim_end_matches(".zip"));
            FileNameInfo::parse(&self.tokyo_datum_zips, &zip_name).is_some()
        };
        if file.location().rsplit('/').skip(1).any(is_tokyo_datum_zip) {
            crs.datum = Datum::Tokyo;
        }
        Ok(Some(crs))
    }
}

impl DatasetLayout {
    /// Matches the name of any ZIP of the dataset, whether or not it is fetched.
    fn match_name(&self, name: &str) -> Option<FileNameInfo> {
        FileNameInfo::parse(&self.names, name)
            .or_else(|| FileNameInfo::parse(&self.other_names, name))
    }
}

impl Recipe {
    pub(crate) fn match_file_name(&self, name: &str) -> Option<(&FileLayout, FileNameInfo)> {
        self.files
            .iter()
            .find_map(|layout| Some((layout, FileNameInfo::parse(&layout.names, name)?)))
    }

    /// Matches the name of a download, or of the directory that it was extracted to.
    fn match_container_name(&self, name: &str) -> Option<FileNameInfo> {
        let download = self.downloads.iter().find_map(|download| download.match_name(name));
        download.or_else(|| Some(self.match_file_name(name)?.1))
    }

    /// Returns whether the name of `file` itself matches one of the recipe's file layouts.
    pub(crate) fn matches_file(&self, file: &FileEntry) -> bool {
        self.match_file_name(file.name()).is_some()
    }

    /// Returns whether a file or a download called `name` has the features of all of Japan.
    pub(crate) fn is_nationwide_file(&self, name: &str) -> bool {
        self.match_file_name(name).is_some_and(|(layout, _)| layout.nationwide)
    }

    /// Returns whether the download `zip_name` is valid without a file of the layer.
    pub(crate) fn may_lack_files(&self, zip_name: &str) -> bool {
        self.downloads
            .iter()
            .any(|download| download.may_lack_layer && download.match_name(zip_name).is_some())
    }

    /// Returns whether `file` is in a ZIP all of whose features belong to the layer.
    pub(crate) fn matches_parent_zip(&self, file: &FileEntry) -> bool {
        file.zip().is_some_and(|zip| {
            self.matches_file(zip)
                || self.downloads.iter().any(|download| {
                    !download.has_others && download.match_name(zip.name()).is_some()
                })
        })
    }

    /// Returns the values in the name of `file`. Missing ones are taken from the name of its ZIP.
    pub(crate) fn parse_file_name(&self, file: &FileEntry) -> FileNameInfo {
        let info = self.match_file_name(file.name()).map(|(_, info)| info);
        let Some(zip) = file.zip().and_then(|zip| self.match_container_name(zip.name())) else {
            return info.unwrap_or_default();
        };
        let Some(info) = info else { return zip };
        FileNameInfo {
            year: info.year.or(zip.year),
            area: info.area.or(zip.area),
            mesh: info.mesh.or(zip.mesh),
            parts: info.parts,
            ..zip
        }
    }

    /// Returns the layout that matches the name of `file` or of its ZIP, or else the first layout that
    /// does not override the columns.
    pub(crate) fn find_file_layout(&self, file: &FileEntry) -> Option<&FileLayout> {
        let matched = [file]
            .into_iter()
            .chain(file.zip())
            .find_map(|entry| self.match_file_name(entry.name()));
        matched
            .map(|(layout, _)| layout)
            .or_else(|| self.files.iter().find(|layout| layout.columns.is_none()))
    }

    /// Returns the year of `file`. The year of its ZIP takes precedence, because a download can repeat
    /// files of earlier years.
    pub(crate) fn find_file_year(&self, file: &FileEntry) -> Option<u16> {
        let zip_year = file.zip().and_then(|zip| self.match_container_name(zip.name())?.year);
        let find_directory_year = || {
            file.ancestors()
                .find_map(|directory| self.match_container_name(&format!("{directory}.zip"))?.year)
        };
        zip_year
            .or(self.parse_file_name(file).year)
            .or_else(|| self.find_file_layout(file)?.edition)
            .or_else(find_directory_year)
    }

    /// Returns the ZIP of `file` if the recipe names it. The members of such a ZIP form one unit.
    pub(crate) fn find_download_zip<'a>(&self, file: &'a FileEntry) -> Option<&'a FileEntry> {
        file.zip().filter(|zip| {
            self.features.is_some() && self.match_container_name(zip.name()).is_some()
        })
    }

    /// Returns the ID that all editions and corrections of `file` share. Returns `None` for a grid, and
    /// for a name that matches no pattern.
    pub fn get_file_series(&self, file: &FileEntry) -> Option<String> {
        self.format_series(self.parse_file_name(file), self.find_file_year(file))
    }

    /// Returns the series of the members of the download `name`, whose listed year is `year`.
    pub(crate) fn get_download_series(&self, name: &str, year: u16) -> Option<String> {
        let info = self.match_container_name(name)?;
        let year = info.year.unwrap_or(year);
        self.format_series(info, Some(year))
    }

    fn format_series(&self, info: FileNameInfo, year: Option<u16>) -> Option<String> {
        (self.features.is_some() && !info.series.is_empty())
            .then(|| self.qualify_series(info.series, year))
    }

    /// Appends `year` to `series` if the layer's years add up, so that no year replaces another.
    pub fn qualify_series(&self, series: String, year: Option<u16>) -> String {
        match year {
            Some(year) if self.whole_from().is_some() => format!("{series} {year}"),
            _ => series,
        }
    }

    /// Returns whether the file name that ends `location` matches the recipe and names no part.
    pub(crate) fn is_named_as_whole(&self, location: &str) -> bool {
        let name = location.rsplit('/').next().unwrap_or_default();
        self.match_file_name(name).is_some_and(|(_, info)| info.parts.is_empty())
    }

    /// Returns, by the path of each of `files`, the series of those that may have data for its region.
    /// Fallback files are omitted, since a release can drop them.
    pub fn list_sibling_files(&self, files: &[&FileEntry]) -> BTreeMap<String, FileList> {
        let mut siblings = Vec::new();
        for file in files {
            if self.find_file_layout(file).is_none_or(|layout| !layout.fallback) {
                let id = self.get_file_series(file).unwrap_or_else(|| file.location().into());
                siblings.push((self.parse_file_name(file), id));
            }
        }
        let list_siblings = |info: FileNameInfo| {
            let in_region = siblings.iter().filter(|(other, _)| {
                info.mesh.zip(other.mesh).is_none_or(|(first, second)| first == second)
                    && info
                        .area
                        .zip(other.area)
                        .is_none_or(|(first, second)| first.overlaps(second))
            });
            in_region.map(|(_, id)| id.clone()).collect()
        };
        files
            .iter()
            .map(|file| (file.path().to_owned(), list_siblings(self.parse_file_name(file))))
            .collect()
    }

    /// Returns whether `file` has the name of a built-in dataset. All of those are published in JGD, unless
    /// the name has `-tky` for the Tokyo datum.
    pub(crate) fn is_published_in_jgd(&self, file: &FileEntry) -> bool {
        self.is_built_in()
            && self.get_file_series(file).is_some()
            && !file.location().to_lowercase().contains("-tky")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recipe::RecipeCatalog;

    #[test]
    fn a_name_gives_its_year_and_prefecture_only_if_they_are_unambiguous() {
        let boundaries = RecipeCatalog::default().get_by_name("boundaries").unwrap();
        for (name, year, prefecture) in [
            ("N03-20230101_08_GML.zip", Some(2023), Some(8)),
            ("n03-20240101.geojson", Some(2024), None),
            ("N03-20250101_52_GML.zip", Some(2025), None),
            ("N03-190101_47_GML.zip", Some(2019), Some(47)),
            ("N03-23_08_230101.shp", Some(2023), Some(8)),
            ("N03-200101_13_GML.zip", None, Some(13)),
        ] {
            let info = boundaries.match_file_name(name).unwrap().1;
            assert_eq!(
                (info.year, info.area.map(Municipality::prefecture_number)),
                (year, prefecture),
                "{name}"
            );
        }
    }
}
