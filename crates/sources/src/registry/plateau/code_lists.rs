//! The code lists that a dataset ships in `codelists/`. They name its rivers, its own depth ranks, its
//! detailed uses and its zones, whose codes differ between municipalities.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::Path;

use compact_str::CompactString;
use tochi_formats::FileEntry;
use tochi_formats::io::zip::ZipMember;
use tochi_formats::xml::XmlReader;
use tochi_model::{Diagnostics, Source};

use crate::parse::{Document, parse_gml_dictionary};
use crate::source::DetectedInput;

const DIRECTORY_NAME: &str = "codelists";

/// The label of a code that stands for an unknown value.
const UNKNOWN_LABEL: &str = "不明";

/// The size limit of a municipality's own key-value list. Only that of the fire zones is needed, which
/// has a few entries, whereas others have thousands.
const MAX_LOCAL_KEY_LIST_BYTES: u64 = 8 << 10;

/// Returns whether the parser can need the code list `file_name`, which has `size` bytes.
fn is_needed(file_name: &str, size: u64) -> bool {
    let file_name = file_name.to_ascii_lowercase();
    let Some((owner, property)) =
        file_name.strip_suffix(".xml").and_then(|stem| stem.split_once('_'))
    else {
        return false;
    };
    if owner.ends_with("riskattribute") {
        return !owner.contains("landslide")
            && matches!(property, "description" | "rank" | "rankorg");
    }
    if let Some(key) = property.strip_prefix("key") {
        return key.is_empty()
            || key.parse().is_ok_and(|key: u32| {
                (3..=9).contains(&key) || key >= 100 && size <= MAX_LOCAL_KEY_LIST_BYTES
            });
    }
    ["districtsandzonestype", "majorusage", "orgusage", "detailedusage"]
        .iter()
        .any(|prefix| property.starts_with(prefix))
}

/// Returns the dataset root of `path` with its trailing slash, if the file is directly in `directory`
/// below that root.
fn find_root<'a>(path: &'a str, directory: &str) -> Option<&'a str> {
    let (parent, _) = path.rsplit_once('/')?;
    let (root, suffix) = parent.split_at_checked(parent.len().checked_sub(directory.len())?)?;
    let is_whole_name = root.is_empty() || root.ends_with('/');
    (is_whole_name && suffix.eq_ignore_ascii_case(directory)).then_some(root)
}

/// Returns the needed code lists among the `members` of a dataset's ZIP, in order of name.
pub fn select_code_list_members(members: &[ZipMember]) -> Vec<ZipMember> {
    let is_selected = |member: &&ZipMember| {
        find_root(&member.name, DIRECTORY_NAME).is_some()
            && is_needed(member.name.rsplit('/').next().unwrap_or_default(), member.size)
    };
    let mut selected: Vec<_> = members.iter().filter(is_selected).cloned().collect();
    selected.sort_by(|left, right| left.name.cmp(&right.name));
    selected
}

/// Adds its dataset's code lists to each PLATEAU document in `inputs`. `other_files` are the remaining
/// files under the same input path.
pub fn attach_code_lists(inputs: &mut [DetectedInput], other_files: &[FileEntry]) {
    let mut lists_by_root = BTreeMap::new();
    for input in inputs.iter_mut().filter(|input| input.source == Source::Plateau) {
        let file = input.document.main_file();
        let Some(root) = find_root(file.path(), "udx/bldg") else { continue };
        let lists =
            lists_by_root.entry(root.to_owned()).or_insert_with(|| list_files(root, other_files));
        if !lists.is_empty() {
            input.document =
                Document::Group(std::iter::once(file).chain(&*lists).cloned().collect());
        }
    }
}

/// Returns the needed code lists of the dataset at `root`, in order of name.
fn list_files(root: &str, other_files: &[FileEntry]) -> Vec<FileEntry> {
    let is_in_dataset = |file: &&FileEntry| find_root(file.path(), DIRECTORY_NAME) == Some(root);
    let mut files: Vec<_> = other_files.iter().filter(is_in_dataset).cloned().collect();
    if files.is_empty() {
        // The input path is below the root. If the directory cannot be listed, the parser counts each
        // code that it cannot resolve.
        let entries = std::fs::read_dir(Path::new(root).join(DIRECTORY_NAME)).into_iter().flatten();
        let paths = entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file());
        files.extend(paths.filter_map(|path| FileEntry::from_path(&path).ok()));
    }
    files.retain(|file| is_needed(file.name(), file.size()));
    files.sort_by(|left, right| left.name().cmp(right.name()));
    // `--encoding` is stored only for a document's main file.
    files.into_iter().map(|file| file.with_encoding(None)).collect()
}

/// A code, with its label if the dataset's code list has it.
pub struct Code {
    pub code: CompactString,
    pub label: Option<CompactString>,
}

/// The label of each code of one list, or the reason why the list cannot be parsed.
type ParsedList = Result<BTreeMap<String, String>, String>;

/// The code lists of one document. Each is parsed when a code first refers to it.
pub struct CodeLists<'a>(Vec<(&'a str, &'a FileEntry, OnceCell<ParsedList>)>);

impl<'a> CodeLists<'a> {
    pub fn new(document: &'a Document) -> Self {
        Self(document.files().skip(1).map(|file| (file.name(), file, OnceCell::new())).collect())
    }

    /// Reads the coded element that `xml` has just entered. Returns `None` for an unknown value.
    pub fn read_code(&self, xml: &mut XmlReader<'_>) -> tochi_formats::Result<Option<Code>> {
        let labels = xml.find_attribute("codeSpace")?.and_then(|path| self.find_labels(&path));
        let Some(code) = read_value(xml)? else { return Ok(None) };
        let label = labels.and_then(|labels| labels.get(code.as_str())).map(String::as_str);
        Ok((label != Some(UNKNOWN_LABEL)).then(|| Code { code, label: label.map(Into::into) }))
    }

    fn find_labels(&self, path: &str) -> Option<&BTreeMap<String, String>> {
        let file_name = path.rsplit(['/', '\\']).next()?;
        let (_, file, parsed) =
            self.0.iter().find(|(name, ..)| name.eq_ignore_ascii_case(file_name))?;
        let parse = || parse_gml_dictionary(file).map_err(|error| error.to_string());
        parsed.get_or_init(parse).as_ref().ok()
    }

    /// Reports each list that was needed but could not be parsed.
    pub fn report_errors(&self, diagnostics: &mut Diagnostics) {
        for error in self.0.iter().filter_map(|(.., parsed)| parsed.get()?.as_ref().err()) {
            diagnostics.add("code lists of the dataset that cannot be parsed", error);
        }
    }
}

/// Reads the text of the element that `xml` has just entered. Returns `None` if it is empty or `Null`.
pub fn read_value(xml: &mut XmlReader<'_>) -> tochi_formats::Result<Option<CompactString>> {
    let text = xml.read_borrowed_text()?;
    Ok((!text.is_empty() && !text.eq_ignore_ascii_case("null")).then(|| text.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lists_that_the_parser_resolves_are_needed() {
        for (file_name, size, expected) in [
            ("RiverFloodingRiskAttribute_description.xml", 900, true),
            ("BuildingTsunamiRiskAttribute_rankOrg.xml", 900, true),
            ("BuildingDetailAttribute_detailedUsage2.xml", 90_000, true),
            ("extendedAttribute_key.xml", 900, true),
            ("KeyValuePairAttribute_key106.xml", 900, true),
            ("KeyValuePairAttribute_key101.xml", 90_000, false),
            ("LandSlideRiskAttribute_description.xml", 900, false),
            ("Common_localPublicAuthorities.xml", 900, false),
        ] {
            assert_eq!(is_needed(file_name, size), expected, "{file_name}");
        }
    }

    #[test]
    fn the_root_ends_at_a_directory_boundary() {
        assert_eq!(find_root("a.zip/UDX/bldg/1.gml", "udx/bldg"), Some("a.zip/"));
        assert_eq!(find_root("codelists/a.xml", "codelists"), Some(""));
        assert_eq!(find_root("old_codelists/a.xml", "codelists"), None);
    }
}
