//! The real estate ID (不動産ID), by which the land registry identifies a building.

use std::fmt;
use std::str::FromStr;

use unicode_normalization::UnicodeNormalization;

/// The number of digits of the property number (不動産番号), with which an ID starts.
const NUMBER_LENGTH: usize = 13;
/// The number of digits or letters of the code that follows the property number.
const CODE_LENGTH: usize = 4;

/// A real estate ID in its stored form, such as `0123456789012-0000`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RealEstateId(String);

/// The error for any other text. It allocates nothing, because every row of a spreadsheet is tried.
#[derive(Debug, thiserror::Error)]
#[error("expected a real estate ID such as 0123456789012-0000")]
pub struct InvalidRealEstateId;

impl RealEstateId {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RealEstateId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for RealEstateId {
    type Err = InvalidRealEstateId;

    /// Ignores case, character width and surrounding whitespace. The hyphen is optional.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let normalized: String = text.trim().nfkc().collect();
        let (number, rest) = normalized.split_at_checked(NUMBER_LENGTH).unwrap_or_default();
        let code = rest.strip_prefix(['-', '‐', '−', 'ー']).unwrap_or(rest);
        let is_valid = number.bytes().all(|byte| byte.is_ascii_digit())
            && code.len() == CODE_LENGTH
            && code.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if !is_valid {
            return Err(InvalidRealEstateId);
        }
        Ok(Self(format!("{number}-{}", code.to_ascii_uppercase())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_normalized_to_its_stored_form() {
        for text in
            ["0123456789012-000B", " 0123456789012000b ", "０１２３４５６７８９０１２ー０００Ｂ"]
        {
            assert_eq!(text.parse::<RealEstateId>().unwrap().as_str(), "0123456789012-000B");
        }
    }

    #[test]
    fn a_property_number_alone_and_other_texts_are_rejected() {
        for text in ["", "0123456789012", "012345678901-00000", "0123456789012-00", "館林市城町1-1"]
        {
            assert!(text.parse::<RealEstateId>().is_err(), "{text}");
        }
    }
}
