//! The publisher's date for a version of a dataset.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, anyhow};
use compact_str::{CompactString, format_compact};
use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::dates::parse_date_numbers;

const MIN_YEAR: i16 = 1900;

/// A year, a month, a day or an instant in ISO 8601, so that text order is time order. The default
/// is undated, which sorts before every date.
#[derive(
    Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(transparent)]
#[schema(value_type = String, example = "2021")]
pub struct Edition(CompactString);

impl Edition {
    /// The edition of data that has no date.
    pub const UNDATED: Self = Self(CompactString::const_new(""));

    /// Creates an edition that has only a year.
    pub fn from_year(year: u16) -> Self {
        Self(format_compact!("{year}"))
    }

    /// Creates an edition from `instant`, to the second.
    pub fn from_timestamp(instant: Timestamp) -> Self {
        Self(format_compact!("{instant:.0}"))
    }

    /// Restores an edition from the text of [`Edition::as_str`], without validating it.
    pub fn from_stored(text: &str) -> Self {
        Self(text.into())
    }

    /// Returns the stored text, which is empty for an undated edition.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns whether the edition has a date.
    pub fn is_dated(&self) -> bool {
        !self.0.is_empty()
    }

    /// Returns the date without the time of day, or `undated`.
    pub fn day(&self) -> &str {
        if self.is_dated() { self.0.split('T').next().unwrap_or_default() } else { "undated" }
    }

    /// Returns the year of a dated edition.
    pub fn year(&self) -> Option<u16> {
        self.0.get(..4)?.parse().ok()
    }
}

impl FromStr for Edition {
    type Err = anyhow::Error;

    /// Parses a year, a month or a day that starts with the year: `2021`, `2021-3`, `2021/03/01`, `令和3年度`.
    fn from_str(text: &str) -> Result<Self> {
        let numbers = parse_date_numbers(text);
        // An edition permanently supersedes all older ones, so a mistyped future year is rejected.
        let next_year =
            Self::from_timestamp(Timestamp::now()).year().map_or(0, |year| year as i16 + 1);
        let make_date = |year, month: i16, day: i16| {
            Date::new(year, month.try_into().ok()?, day.try_into().ok()?)
                .ok()
                .filter(|_| (MIN_YEAR..=next_year).contains(&year))
        };
        let edition = match numbers.as_deref() {
            Some(&[year]) => make_date(year, 1, 1).map(|date| date.strftime("%Y").to_string()),
            Some(&[year, month]) => {
                make_date(year, month, 1).map(|date| date.strftime("%Y-%m").to_string())
            }
            Some(&[year, month, day]) => make_date(year, month, day).map(|date| date.to_string()),
            _ => None,
        };
        edition.as_deref().map(Self::from_stored).ok_or_else(|| {
            anyhow!("{text:?} is not a past date such as 2021, 2021-03 or 2021-03-01")
        })
    }
}

impl fmt::Display for Edition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_dated() { &self.0 } else { "undated" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn date_spellings_are_normalized_and_ambiguous_ones_are_rejected() {
        for (input, expected) in
            [("２０２１年度", "2021"), ("2021/3", "2021-03"), ("2021年3月1日", "2021-03-01")]
        {
            assert_eq!(input.parse::<Edition>().unwrap().as_str(), expected);
        }
        for input in ["21", "01/02/2021", "2021-13", "2201", "latest", ""] {
            assert!(input.parse::<Edition>().is_err(), "{input}");
        }
    }
}
