//! The areas that `tochi gather` takes: as the user types them, and resolved to municipalities.
//!
//! A mesh is a square of Japan's standard grid: about 10 km at the second order, and 1 km at the third.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tochi_address::build_name_key;
use tochi_geo::{Bounds, MeshCode, Municipality};

/// Each area with the bounding boxes of its polygons. An area whose boundary is not loaded has none.
pub type AreaExtents = Vec<(Area, Vec<Bounds>)>;

/// An area as typed on the command line, before any lookup.
#[derive(Debug, PartialEq, Eq)]
pub enum AreaQuery<'a> {
    Japan,
    /// A municipality, or a prefecture if the code ends in 000.
    Code(Municipality),
    Mesh(MeshCode),
    /// The name of a prefecture, a municipality or a town.
    Name(&'a str),
}

/// A municipality, or a part of one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Area {
    #[serde(rename = "city")]
    pub municipality: Municipality,
    pub part: AreaPart,
}

/// The part of its municipality that an [`Area`] covers.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AreaPart {
    Whole,
    Town(String),
    Mesh(MeshCode),
}

impl<'a> AreaQuery<'a> {
    /// Parses `text` as a code if it has only digits, and otherwise as a name.
    pub fn parse(text: &'a str) -> Result<Self> {
        let key = build_name_key(text);
        ensure!(!key.is_empty(), "an area cannot be empty");
        if ["japan", "日本", "全国"].map(build_name_key).contains(&key) {
            return Ok(Self::Japan);
        }
        if !key.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(Self::Name(text));
        }
        let query = match key.len() {
            2 | 5 | 6 => Municipality::parse_or_prefecture(&key).ok().map(Self::Code),
            8 => key.parse().ok().map(Self::Mesh),
            _ => None,
        };
        query.with_context(|| {
            format!(
                "invalid area code {text:?}: expected 2 digits (prefecture), 5 or 6 (municipality) or 8 (mesh)"
            )
        })
    }

    /// Returns whether resolving this query needs a table of municipalities.
    pub fn needs_municipality_table(&self) -> bool {
        match *self {
            Self::Code(code) => code == code.prefecture() || code.designated_city() == Some(code),
            Self::Mesh(_) => false,
            Self::Japan | Self::Name(_) => true,
        }
    }
}

/// The text is a part of stored keys: the names of units and the subjects of watches.
impl Display for Area {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.part {
            AreaPart::Whole => write!(f, "{}", self.municipality),
            AreaPart::Town(town) => write!(f, "{} {town}", self.municipality),
            AreaPart::Mesh(mesh) => write!(f, "mesh {mesh}"),
        }
    }
}

/// Groups the third-order meshes that `boxes` intersect by their second-order mesh, and returns the
/// bounding box of each group.
pub fn group_by_second_mesh(boxes: impl Iterator<Item = Bounds>) -> Vec<Bounds> {
    let mut groups = BTreeMap::new();
    for mesh in boxes.flat_map(MeshCode::iter_intersecting) {
        let group = groups.entry(mesh.second_mesh()).or_insert(Bounds::EMPTY);
        *group = group.union(mesh.bounds());
    }
    groups.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_classifies_codes_by_digit_count() {
        assert_eq!(AreaQuery::parse("全国").unwrap(), AreaQuery::Japan);
        assert_eq!(AreaQuery::parse("館林市").unwrap(), AreaQuery::Name("館林市"));
        assert!(matches!(AreaQuery::parse("13101"), Ok(AreaQuery::Code(_))));
        assert!(matches!(AreaQuery::parse("53394517"), Ok(AreaQuery::Mesh(_))));
        assert!(AreaQuery::parse("131").is_err());
    }

    #[test]
    fn prefecture_code_needs_municipality_table() {
        assert!(AreaQuery::parse("13").unwrap().needs_municipality_table());
        assert!(!AreaQuery::parse("10207").unwrap().needs_municipality_table());
    }
}
