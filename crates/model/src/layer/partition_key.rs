//! The syntax of the keys of [`Partition`](super::Partition)s. Keys are stored, so it must not change.

use std::num::ParseIntError;
use std::str::FromStr;

use tochi_geo::{FirstMesh, Municipality};

/// The text of a partition's key, with accessors for its components.
///
/// A key is `[kind/]region[/part…]`. The kind is present if the layer has several. The region is a
/// prefecture or municipality code, the code of a first-order mesh (a JIS X 0410 grid square), or
/// `all`. The parts come from the file name, and a part that starts with `+` names a set of files.
///
/// One file's input to a merged partition has the key `{partition key} of {file}`.
///
/// ```
/// use tochi_model::layer::{PartitionKey, RegionLevel};
///
/// let key = PartitionKey::new("maximum/5339/+10");
/// assert_eq!(key.region_level(1), Some(RegionLevel::Mesh));
/// assert_eq!(key.last_set(), Some("10"));
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PartitionKey<'a>(&'a str);

/// The type of region by which a layer is partitioned.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RegionLevel {
    Prefecture,
    Nationwide,
    Mesh,
    Municipality,
}

impl<'a> PartitionKey<'a> {
    /// The region segment of a partition that has no region code.
    pub const NATIONWIDE: &'static str = "all";

    pub fn new(text: &'a str) -> Self {
        Self(text)
    }

    /// Returns the key of the input that `file` contributes to this merged partition.
    pub fn format_input_key(self, file: &str) -> String {
        // A slash would make the input look like a part of another partition.
        format!("{} of {}", self.0, file.replace('/', " "))
    }

    /// Returns the key of the merged partition that this input belongs to.
    pub fn merge_target(self) -> &'a str {
        self.0.split_once(' ').map_or(self.0, |(target, _)| target)
    }

    /// Returns the number of segments, including the kind and the region.
    pub fn segment_count(self) -> usize {
        self.0.split('/').count()
    }

    /// Returns the region code of a key that has no kind, such as the prefecture of `13/2024`.
    pub fn region_code(self) -> &'a str {
        self.0.split_once('/').map_or(self.0, |(region, _)| region)
    }

    /// Returns the type of the region that follows `kind_count` kind segments, or `None` if that
    /// segment is missing or is not a region.
    pub fn region_level(self, kind_count: usize) -> Option<RegionLevel> {
        let region = self.0.split('/').nth(kind_count)?;
        if region == Self::NATIONWIDE {
            return Some(RegionLevel::Nationwide);
        }
        if region.parse::<FirstMesh>().is_ok() {
            return Some(RegionLevel::Mesh);
        }
        let code = Municipality::parse_or_prefecture(region).ok()?;
        Some(if code.is_prefecture() { RegionLevel::Prefecture } else { RegionLevel::Municipality })
    }

    /// Parses the key of a partition that is one first-order mesh.
    pub fn first_mesh(self) -> Result<FirstMesh, <FirstMesh as FromStr>::Err> {
        self.0.parse()
    }

    /// Parses the year of a sales partition, whose key is `{prefecture}/{year}`.
    pub fn sales_year(self) -> Result<u16, ParseIntError> {
        self.0.rsplit_once('/').map_or(self.0, |(_, year)| year).parse()
    }

    /// Returns the names of the sets in the key, without their `+`.
    pub fn sets(self) -> impl Iterator<Item = &'a str> {
        self.0.split('/').filter_map(|segment| segment.strip_prefix('+'))
    }

    /// Returns the text after the last set marker.
    pub fn last_set(self) -> Option<&'a str> {
        self.0.rsplit_once("/+").map(|(_, set)| set)
    }

    /// Returns the keys that contain this one, shortest first: `14103` and `14103/0200` for
    /// `14103/0200/7`.
    pub fn ancestors(self) -> impl Iterator<Item = &'a str> {
        self.0.match_indices('/').filter_map(move |(index, _)| self.0.get(..index))
    }

    /// Returns the prefix of all keys that this one contains.
    pub fn format_descendant_prefix(self) -> String {
        format!("{}/", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_level_is_read_after_the_kind() {
        for (text, kind_count, expected) in [
            ("14/polygon", 0, Some(RegionLevel::Prefecture)),
            ("all", 0, Some(RegionLevel::Nationwide)),
            ("maximum/5339/+10", 1, Some(RegionLevel::Mesh)),
            ("use/14103", 1, Some(RegionLevel::Municipality)),
            ("use", 1, None),
        ] {
            assert_eq!(PartitionKey::new(text).region_level(kind_count), expected, "{text}");
        }
    }

    #[test]
    fn an_input_key_names_its_target_and_adds_no_segment() {
        let text = PartitionKey::new("13/2024").format_input_key("sales.zip/tokyo 1.csv");
        assert_eq!(text, "13/2024 of sales.zip tokyo 1.csv");
        assert_eq!(PartitionKey::new(&text).merge_target(), "13/2024");
        assert_eq!(PartitionKey::new(&text).segment_count(), 2);
    }

    #[test]
    fn ancestors_exclude_the_key_itself() {
        let ancestors: Vec<_> = PartitionKey::new("14103/0200/7").ancestors().collect();
        assert_eq!(ancestors, ["14103", "14103/0200"]);
    }
}
