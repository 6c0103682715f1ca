//! The directory layout of a PLATEAU dataset, and what its file and directory names encode.

use tochi_formats::FileEntry;
use tochi_geo::{MeshCode, Municipality};
use tochi_model::Edition;

/// The top-level directories of a dataset. Of their contents, only `udx/bldg/*.gml` is parsed.
const DATASET_DIRECTORIES: [&str; 5] = ["udx", "codelists", "schemas", "metadata", "specification"];

/// The directory above `udx`, or the ZIP, that contains a dataset.
pub struct DatasetRoot<'a> {
    pub path: &'a str,
    /// The last segment of `path`.
    pub name: &'a str,
}

/// Returns whether the parent directory of `file` is `bldg`.
pub fn is_in_buildings_directory(file: &FileEntry) -> bool {
    file.ancestors().next().is_some_and(|parent| parent.eq_ignore_ascii_case("bldg"))
}

pub fn has_buildings_file_name(file: &FileEntry) -> bool {
    file.has_extension("gml")
        && (is_in_buildings_directory(file) || file.name().to_lowercase().contains("_bldg_"))
}

/// Returns whether `file` is a part of a dataset that is not parsed, such as roads or textures.
pub fn is_companion(file: &FileEntry) -> bool {
    let mut ancestors = file.ancestors().map(str::to_lowercase).enumerate();
    !is_in_buildings_directory(file)
        && ancestors.any(|(level, directory)| {
            directory == "udx" || (level == 0 && DATASET_DIRECTORIES.contains(&directory.as_str()))
        })
}

pub fn find_dataset_root(file: &FileEntry) -> Option<DatasetRoot<'_>> {
    let udx_level = file.ancestors().position(|directory| directory.eq_ignore_ascii_case("udx"));
    // The root is what remains without the file's name, the directories below `udx`, and `udx` itself.
    let path = udx_level
        .and_then(|level| file.path().rsplitn(level + 3, '/').last())
        .or(file.zip().map(FileEntry::path))?;
    Some(DatasetRoot { path, name: path.rsplit('/').next()? })
}

/// Splits names such as `13101_chiyoda-ku_pref_2023_citygml_1_op` into the municipality and the other
/// words. It parses the name of the dataset root (or else of the parent directory) and that of the ZIP.
/// Directories further up are ignored, since they can have any name.
fn parse_dataset_names(file: &FileEntry) -> Vec<(Municipality, Vec<&str>)> {
    let directory = find_dataset_root(file).map(|root| root.name).or(file.ancestors().next());
    [directory, file.zip().map(FileEntry::name)]
        .into_iter()
        .flatten()
        .filter_map(|name| {
            let mut words = name.trim_start_matches("plateau-").split(['_', '-', '.', ' ']);
            Some((words.next()?.parse().ok()?, words.collect()))
        })
        .collect()
}

pub fn parse_edition_from_name(file: &FileEntry) -> Option<Edition> {
    let words = parse_dataset_names(file).into_iter().flat_map(|(_, words)| words);
    words
        .filter_map(|word| word.parse().ok())
        .find(|year| (2000..2100).contains(year))
        .map(Edition::from_year)
}

pub fn parse_municipality_from_name(file: &FileEntry) -> Option<Municipality> {
    parse_dataset_names(file).first().map(|&(municipality, _)| municipality)
}

/// Parses the mesh (grid square) in a name such as `53394517_bldg_6697_op.gml`. A large file is split
/// into meshes of 9 or 10 digits, which count as their parent mesh of 8.
pub fn parse_mesh_from_name(file_name: &str) -> Option<MeshCode> {
    let file_name = file_name.to_lowercase();
    let (code, _) = file_name.split_once("_bldg_").filter(|(code, _)| code.len() <= 10)?;
    code.get(..8)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn split_mesh_counts_as_its_parent() {
        let expected = Some("53394517".parse().unwrap());
        assert_eq!(parse_mesh_from_name("53394517_bldg_6697_op.gml"), expected);
        assert_eq!(parse_mesh_from_name("5339451712_BLDG_6697.gml"), expected);
        assert_eq!(parse_mesh_from_name("53394517_tran_6697.gml"), None);
    }
}
