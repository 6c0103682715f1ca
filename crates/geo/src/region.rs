//! The regions by which validation and reports count source records, and lists of administrative areas.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{FirstMesh, Municipality, ParseCodeError, Point};

/// The text of [`Region::Unknown`]. It is stored, so it must not change.
const UNKNOWN_REGION_TEXT: &str = "no place";

/// The most specific known region of a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Region {
    /// A municipality, or a prefecture.
    Code(Municipality),
    /// The first-order mesh (80 km grid square) of a record that is in no loaded municipal boundary.
    Mesh(FirstMesh),
    /// The record has no position.
    Unknown,
}

impl Region {
    /// Returns the first-order mesh that contains `point`, or [`Region::Unknown`].
    pub fn from_point(point: Point) -> Self {
        FirstMesh::containing([point.lon(), point.lat()]).map_or(Self::Unknown, Self::Mesh)
    }

    /// Replaces a municipality with its prefecture, and returns any other region unchanged.
    pub fn to_prefecture_level(self) -> Self {
        if let Self::Code(code) = self { Self::Code(code.prefecture()) } else { self }
    }

    /// Returns the text for reports, such as `13 東京都`, `13101` or `mesh 5339`.
    pub fn label(self) -> String {
        match self {
            Self::Code(code) if code.is_prefecture() => {
                format!("{self} {}", code.prefecture_name())
            }
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) if code.is_prefecture() => f.write_str(&code.prefecture_code()),
            Self::Code(code) => code.fmt(f),
            Self::Mesh(mesh) => write!(f, "mesh {mesh}"),
            Self::Unknown => f.write_str(UNKNOWN_REGION_TEXT),
        }
    }
}

impl From<Region> for String {
    fn from(region: Region) -> Self {
        region.to_string()
    }
}

impl TryFrom<String> for Region {
    type Error = ParseCodeError;

    fn try_from(text: String) -> Result<Self, ParseCodeError> {
        match text.strip_prefix("mesh ") {
            Some(mesh) => mesh.parse().map(Self::Mesh),
            None if text == UNKNOWN_REGION_TEXT => Ok(Self::Unknown),
            None => Municipality::parse_or_prefecture(&text).map(Self::Code),
        }
    }
}

/// A list of prefectures and municipalities, parsed from text such as `13,14`, `40-46` or `13101`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AreaList(pub Vec<Municipality>);

impl FromStr for AreaList {
    type Err = ParseCodeError;

    fn from_str(text: &str) -> Result<Self, ParseCodeError> {
        let mut codes = Vec::new();
        for item in text.split([',', '、', ' ']).filter(|item| !item.is_empty()) {
            let Some((first, last)) = item.split_once(['-', '~']) else {
                codes.push(Municipality::parse_or_prefecture(item)?);
                continue;
            };
            let first = Municipality::parse_or_prefecture(first)?;
            let last = Municipality::parse_or_prefecture(last)?;
            if !(first.is_prefecture() && last.is_prefecture() && first <= last) {
                return Err(ParseCodeError::new(
                    item,
                    "an ascending range of prefectures, such as 40-46",
                ));
            }
            codes.extend(Municipality::prefectures().filter(|code| (first..=last).contains(code)));
        }
        if codes.is_empty() {
            Err(ParseCodeError::new(text, "a list of codes, such as 13,14"))
        } else {
            Ok(Self(codes))
        }
    }
}
