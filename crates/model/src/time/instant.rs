//! Points in time, such as when tochi retrieved a file or published a version of a building.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;
use utoipa::ToSchema;

use super::dates::parse_date_numbers;
use super::edition::Edition;

const JST_OFFSET_HOURS: i8 = 9;

/// A point in time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
#[schema(value_type = String, format = DateTime)]
pub struct Instant(Timestamp);

impl Instant {
    /// Returns the current time of the system clock.
    pub fn now() -> Self {
        Self(Timestamp::now())
    }

    /// Converts microseconds since the Unix epoch, which is how the database stores an instant.
    pub fn from_micros(micros: i64) -> Result<Self> {
        Ok(Self(Timestamp::from_microsecond(micros)?))
    }

    /// Returns the microseconds since the Unix epoch.
    pub fn as_micros(self) -> i64 {
        self.0.as_microsecond()
    }

    /// Returns an edition that is not less than any edition dated up to this instant.
    pub fn as_edition(self) -> Edition {
        Edition::from_timestamp(self.0)
    }

    /// Formats the instant to the microsecond, which identifies one version of a building.
    pub fn format_exact(self) -> String {
        format!("{:.6}", self.0)
    }
}

impl fmt::Display for Instant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.strftime("%Y-%m-%d %H:%M UTC").fmt(f)
    }
}

impl FromStr for Instant {
    type Err = anyhow::Error;

    /// Parses a timestamp with an offset, `now`, or a period, which stands for its last instant.
    fn from_str(text: &str) -> Result<Self> {
        let normalized: String = text.nfkc().collect();
        let normalized = normalized.trim();
        if normalized.eq_ignore_ascii_case("now") {
            return Ok(Self::now());
        }
        normalized
            .parse::<Timestamp>()
            // URL decoding turns the plus sign of an offset into a space.
            .or_else(|_| normalized.replace(' ', "+").parse::<Timestamp>())
            .ok()
            .or_else(|| parse_period_end(normalized))
            .map(Self)
            .with_context(|| {
                format!(
                    "{text:?} is not a time such as 2021, 2021-03-01 or 2021-03-01T09:00:00+09:00"
                )
            })
    }
}

/// Returns the last instant of a year, month, day, hour, minute or second. `text` is in UTC unless it
/// ends in `JST`.
fn parse_period_end(text: &str) -> Option<Timestamp> {
    let (period, offset_hours) = match text.strip_suffix("JST") {
        Some(period) => (period, JST_OFFSET_HOURS),
        None => (text.trim_end_matches("UTC"), 0),
    };
    let mut numbers = parse_date_numbers(period)?;
    // A fiscal year ends with March of the next year.
    if let [year] = numbers[..]
        && period.contains("年度")
    {
        numbers = vec![year.checked_add(1)?, 3];
    }
    let get_part = |index: usize, default: i8| match numbers.get(index) {
        Some(&number) => i8::try_from(number).ok(),
        None => Some(default),
    };
    let year = numbers.first().copied().filter(|year| (1000..9000).contains(year))?;
    let month = get_part(1, 1)?;
    let day = get_part(2, 1)?;
    let hour = get_part(3, 0)?;
    let minute = get_part(4, 0)?;
    let second = get_part(5, 0)?;
    let start = DateTime::new(year, month, day, hour, minute, second, 0).ok()?;
    // The last number that is given determines the length of the period.
    let period_lengths = [1.year(), 1.month(), 1.day(), 1.hour(), 1.minute(), 1.second()];
    let end = start.checked_add(*period_lengths.get(numbers.len() - 1)?).ok()?;
    Offset::constant(offset_hours).to_timestamp(end).ok()?.checked_sub(1.microsecond()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_parses_as_its_last_instant() {
        for (input, expected) in [
            ("2021", "2021-12-31T23:59:59.999999Z"),
            ("令和3年2月", "2021-02-28T23:59:59.999999Z"),
            ("2021年度", "2022-03-31T23:59:59.999999Z"),
            ("2021/3/1 9:30 JST", "2021-03-01T00:30:59.999999Z"),
            ("2021-03-01T09:00:00 09:00", "2021-03-01T00:00:00.000000Z"),
            ("20210301", "2021-03-01T23:59:59.999999Z"),
            ("2021-03-01 09:30 UTC", "2021-03-01T09:30:59.999999Z"),
            ("2021-03-01T09:00:00+09:00", "2021-03-01T00:00:00.000000Z"),
        ] {
            assert_eq!(input.parse::<Instant>().unwrap().format_exact(), expected);
        }
        for input in ["21", "01/02/2021", "2021-13", "yesterday", "", "2021-03-01T09:00+9"] {
            assert!(input.parse::<Instant>().is_err(), "{input}");
        }
    }
}
