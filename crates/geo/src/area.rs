//! Codes of prefectures, municipalities and census small areas.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::code::{ParseCodeError, parse_digits};

#[rustfmt::skip]
const PREFECTURES: [&str; 47] = [
    "北海道", "青森県", "岩手県", "宮城県", "秋田県", "山形県", "福島県", "茨城県", "栃木県", "群馬県",
    "埼玉県", "千葉県", "東京都", "神奈川県", "新潟県", "富山県", "石川県", "福井県", "山梨県", "長野県",
    "岐阜県", "静岡県", "愛知県", "三重県", "滋賀県", "京都府", "大阪府", "兵庫県", "奈良県", "和歌山県",
    "鳥取県", "島根県", "岡山県", "広島県", "山口県", "徳島県", "香川県", "愛媛県", "高知県", "福岡県",
    "佐賀県", "長崎県", "熊本県", "大分県", "宮崎県", "鹿児島県", "沖縄県",
];

/// The codes of the designated cities (政令指定都市) that are not the first in their prefecture, and so do
/// not end in 100. Codes of one prefecture are in descending order, since the first match is used.
const LATER_DESIGNATED_CITIES: [u32; 5] = [14150, 14130, 22130, 27140, 40130];

/// The number of digits in a municipality code, without the check digit.
const CODE_DIGITS: usize = 5;

/// The five-digit JIS X 0402 code of a city, ward, town or village. A code that ends in 000 is a
/// prefecture.
///
/// ```
/// use tochi_geo::Municipality;
///
/// let chiyoda: Municipality = "13101".parse().unwrap();
/// assert_eq!(chiyoda.prefecture_name(), "東京都");
/// assert!(Municipality::parse_or_prefecture("13").unwrap().contains(chiyoda));
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Municipality(u32);

impl Municipality {
    /// Iterates over the 47 prefectures in order of code.
    pub fn prefectures() -> impl Iterator<Item = Self> {
        (1..=47).map(|number| Self(number * 1000))
    }

    /// Returns the prefecture that contains this municipality.
    pub fn prefecture(self) -> Self {
        Self(self.0 / 1000 * 1000)
    }

    /// Returns whether the code denotes a whole prefecture.
    pub fn is_prefecture(self) -> bool {
        self == self.prefecture()
    }

    /// Parses a municipality code (5 digits, or 6 with the check digit) or a prefecture code (1 or 2).
    pub fn parse_or_prefecture(text: &str) -> Result<Self, ParseCodeError> {
        let code = match text.len() {
            ..=2 => format!("{text:0>2}000").parse().ok(),
            6 => text
                .get(..CODE_DIGITS)
                .and_then(|code| code.parse::<Self>().ok())
                .filter(|code| code.with_check_digit() == text),
            _ => text.parse().ok(),
        };
        code.ok_or_else(|| {
            ParseCodeError::new(
                text,
                "a prefecture's code of 2 digits, or a municipality's of 5 or 6",
            )
        })
    }

    /// Returns the prefecture's number, from 1 to 47.
    pub fn prefecture_number(self) -> usize {
        self.0 as usize / 1000
    }

    /// Returns the five-digit code as a number.
    pub fn number(self) -> i64 {
        self.0.into()
    }

    /// Returns the prefecture's two-digit code.
    pub fn prefecture_code(self) -> String {
        format!("{:02}", self.0 / 1000)
    }

    /// Returns the prefecture's name in Japanese.
    pub fn prefecture_name(self) -> &'static str {
        PREFECTURES[self.0 as usize / 1000 - 1]
    }

    /// Returns whether `other` is this municipality or one of its wards.
    pub fn includes(self, other: Self) -> bool {
        self == other || other.designated_city() == Some(self)
    }

    /// Returns whether either area contains the other.
    pub fn overlaps(self, other: Self) -> bool {
        self.contains(other) || other.contains(self)
    }

    /// Returns whether `other` is this area, one of its wards, or within this prefecture.
    pub fn contains(self, other: Self) -> bool {
        self == other.prefecture() || self.includes(other)
    }

    /// Returns the six-digit code, whose last digit is the check digit.
    pub fn with_check_digit(self) -> String {
        // The digits have the weights 2 to 6 from right to left, and the modulus is 11.
        let weighted_sum: u32 =
            (0..5).map(|index| self.0 / 10u32.pow(index) % 10 * (index + 2)).sum();
        format!("{self}{}", (11 - weighted_sum % 11) % 10)
    }

    /// Returns the designated city (政令指定都市) that this code is, or is a ward of.
    pub fn designated_city(self) -> Option<Self> {
        // The codes 100 to 199 of each prefecture are reserved for designated cities, each followed by its
        // wards. Tokyo's special wards use the same range.
        let first_city = self.0 / 1000 * 1000 + 100;
        let later_city =
            LATER_DESIGNATED_CITIES.into_iter().find(|city| (first_city..=self.0).contains(city));
        (first_city..first_city + 100)
            .contains(&self.0)
            .then(|| Self(later_city.unwrap_or(first_city)))
    }
}

impl FromStr for Municipality {
    type Err = ParseCodeError;

    fn from_str(text: &str) -> Result<Self, ParseCodeError> {
        parse_digits::<CODE_DIGITS>(text.as_bytes())
            .map(|digits| digits.iter().fold(0, |code, &digit| code * 10 + u32::from(digit)))
            .filter(|code| (1..=47).contains(&(code / 1000)))
            .map(Self)
            .ok_or_else(|| ParseCodeError::new(text, "a municipality code of 5 digits"))
    }
}

impl fmt::Display for Municipality {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:05}", self.0)
    }
}

/// The code of a census small area (小地域): a municipality code, four digits for the town, and optionally
/// two for the chome (a numbered subdivision of a town).
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct AreaCode {
    municipality: Municipality,
    /// The four or six digits after the municipality code.
    town: String,
}

impl AreaCode {
    /// Returns the municipality that contains the small area.
    pub fn municipality(&self) -> Municipality {
        self.municipality
    }
}

impl FromStr for AreaCode {
    type Err = ParseCodeError;

    fn from_str(text: &str) -> Result<Self, ParseCodeError> {
        let parse = || {
            let (municipality, town) = text.split_at_checked(CODE_DIGITS)?;
            if !matches!(town.len(), 4 | 6) || !town.bytes().all(|byte| byte.is_ascii_digit()) {
                return None;
            }
            Some(Self { municipality: municipality.parse().ok()?, town: town.into() })
        };
        parse().ok_or_else(|| ParseCodeError::new(text, "a small-area code of 9 or 11 digits"))
    }
}

impl fmt::Display for AreaCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.municipality, self.town)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn designated_city_includes_only_its_wards() {
        let includes =
            |a: &str, b: &str| a.parse::<Municipality>().unwrap().includes(b.parse().unwrap());
        assert!(
            includes("27100", "27120") && includes("27140", "27141") && includes("14150", "14153")
        );
        assert!(
            !includes("27100", "27141")
                && !includes("14130", "14153")
                && !includes("27100", "27203")
        );
        assert!(!includes("13101", "13102"));
    }

    #[test]
    fn area_code_preserves_leading_zeros_and_rejects_invalid_codes() {
        let area: AreaCode = "01101001002".parse().unwrap();
        assert_eq!(
            (area.to_string().as_str(), area.municipality().prefecture_name()),
            ("01101001002", "北海道")
        );
        for code in ["48101001002", "0110100100", "01101", "0110１0010"] {
            assert!(code.parse::<AreaCode>().is_err(), "{code}");
        }
    }
}
