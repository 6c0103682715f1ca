//! Parses the numeric cells of a sale, which hold an exact value or a range in words.

use tochi_formats::Value;
use tochi_model::parse_date_numbers;

use crate::layers::numbers::{self, NumberRange};

/// The latest construction year of a building that is listed as pre-war.
const END_OF_WAR: f64 = 1945.0;

/// The unit of a numeric column, which determines the accepted spellings.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MeasureUnit {
    Plain,
    SquareMetres,
    Metres,
    Minutes,
    Year,
}

impl MeasureUnit {
    pub(super) fn description(self) -> &'static str {
        match self {
            Self::Plain => "a number",
            Self::SquareMetres => "an area",
            Self::Metres => "a length",
            Self::Minutes => "a time in minutes",
            Self::Year => "a year",
        }
    }

    /// Returns `[exact, minimum, maximum]`: either an exact value, or the bounds of a range. Returns
    /// `None` if `text` is invalid.
    pub(super) fn parse_measure(self, text: &str) -> Option<[Value; 3]> {
        let parse_plain = |text: &str| {
            numbers::parse_number(if self == Self::Year {
                text.trim_end_matches('年')
            } else {
                text
            })
        };
        let [exact, minimum, maximum] =
            match (self, text, text.parse::<f64>().ok().filter(|number| number.is_finite())) {
                (_, "", _) => [None; 3],
                // These placeholders stand for areas from 2,000 m² and frontages from 50 m.
                (Self::SquareMetres, _, Some(9999.0 | 8888.0)) => [None, Some(2000.0), None],
                (Self::Metres, _, Some(9999.0..)) => [None, Some(50.0), None],
                (_, _, Some(number)) => [Some(number), None, None],
                (Self::Year, "戦前" | "before the war", _) => [None, None, Some(END_OF_WAR)],
                (Self::Year, ..) => [
                    Some(
                        parse_plain(text)
                            .or_else(|| Some((*parse_date_numbers(text)?.first()?).into()))?,
                    ),
                    None,
                    None,
                ],
                _ => match self.parse_range(text) {
                    Some([minimum, maximum]) => [None, minimum, maximum],
                    None => [Some(parse_plain(text)?), None, None],
                },
            };
        // A short year is rejected, because it could be the year of an era.
        let min_valid = if self == Self::Year { 1000.0 } else { 0.0 };
        exact.is_none_or(|number| number >= min_valid).then(|| {
            [exact, minimum, maximum].map(|number| number.map_or_default(numbers::to_number_value))
        })
    }

    fn parse_range(self, text: &str) -> Option<NumberRange> {
        let parse_bound = |bound: &str| match (self, bound.split_once('h')) {
            (Self::SquareMetres, _) => {
                numbers::parse_number(bound.trim_end_matches("m2").trim_end_matches("m^2"))
            }
            (Self::Metres, _) => numbers::parse_number(bound.trim_end_matches('m')),
            (Self::Minutes, Some((hours, minutes))) => Some(
                60.0 * numbers::parse_number(hours)?
                    + if minutes.is_empty() { 0.0 } else { numbers::parse_number(minutes)? },
            ),
            (Self::Minutes, None) => {
                numbers::parse_number(bound.trim_end_matches('分').trim_end_matches("minutes"))
            }
            _ => None,
        };
        numbers::parse_range(text, parse_bound)
            .filter(|[_, maximum]| self != Self::Metres || maximum.is_none())
    }
}
