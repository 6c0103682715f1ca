//! Asset IDs: a building's number, scrambled with its registry's key, in Crockford's base 32.
//!
//! Users store asset IDs in their own databases, so no constant here may ever change.

use std::fmt::{self, Write};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde::{Serialize, Serializer};
use unicode_normalization::UnicodeNormalization;
use utoipa::ToSchema;

use crate::ids::BuildingNumber;

const PREFIX: &str = "DNK";
const ALPHABET: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";
/// The number of base 32 digits before the check character. They encode 55 bits.
const DIGIT_COUNT: usize = 11;
const BITS_PER_DIGIT: usize = 5;
/// The widths of the two halves of the Feistel network.
const LOW_BITS: u32 = 28;
const HIGH_BITS: u32 = 27;
const ROUND_COUNT: u64 = 6;
/// The irreducible polynomial x⁵ + x² + 1, which defines multiplication in GF(32).
const GF32_POLYNOMIAL: u8 = 0b10_0101;

/// The public, permanent ID of a building, of the form `DNK-XXXX-XXXX-XXXX`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ToSchema)]
#[schema(value_type = String)]
pub struct AssetId(u64);

/// A registry's key for converting between building numbers and asset IDs, with a Feistel network.
/// It makes IDs opaque, not secret.
///
/// ```
/// use tochi_model::{BuildingNumber, IdKey};
///
/// let key = IdKey(0x0123_4567_89ab_cdef);
/// let id = key.encode(BuildingNumber(1));
/// assert_eq!(id.to_string(), "DNK-6XJD-4N47-NP0P");
/// assert_eq!(key.decode(id), BuildingNumber(1));
/// ```
#[derive(Debug, Clone, Copy)]
pub struct IdKey(pub u64);

impl IdKey {
    /// Returns the asset ID of the building `number`.
    pub fn encode(self, number: BuildingNumber) -> AssetId {
        AssetId(
            (0..ROUND_COUNT)
                .fold(number.0 as u64, |bits, round| self.apply_feistel_round(bits, round)),
        )
    }

    /// Returns the building number that `id` encodes. The registry may have no such building.
    pub fn decode(self, id: AssetId) -> BuildingNumber {
        let bits =
            (0..ROUND_COUNT).rev().fold(id.0, |bits, round| self.apply_feistel_round(bits, round));
        BuildingNumber(bits as i64)
    }

    /// XORs one half of `bits` with a hash of the other half, so each round is its own inverse.
    fn apply_feistel_round(self, bits: u64, round: u64) -> u64 {
        // The multipliers are those of SplitMix64's finalizer.
        let hash = |half: u64, width: u32| {
            let mixed = (self.0 ^ (half << 8 | round)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            (mixed ^ mixed >> 31).wrapping_mul(0x94d0_49bb_1331_11eb) >> (64 - width)
        };
        if round.is_multiple_of(2) {
            bits ^ hash(bits >> LOW_BITS, LOW_BITS)
        } else {
            bits ^ hash(bits & ((1 << LOW_BITS) - 1), HIGH_BITS) << LOW_BITS
        }
    }
}

impl AssetId {
    /// Returns the base 32 digits, the most significant first.
    fn digits(self) -> impl Iterator<Item = u8> {
        (0..DIGIT_COUNT).rev().map(move |index| (self.0 >> (BITS_PER_DIGIT * index) & 31) as u8)
    }

    /// Evaluates a polynomial over GF(32), which detects any one wrong digit and any transposition.
    fn compute_check_digit(self) -> u8 {
        let multiply_by_x = |value: u8| {
            let overflows = value & 0b1_0000 != 0;
            value << 1 ^ if overflows { GF32_POLYNOMIAL } else { 0 }
        };
        self.digits().fold(0, |sum, digit| multiply_by_x(sum ^ digit))
    }
}

impl fmt::Display for AssetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(PREFIX)?;
        for (index, digit) in self.digits().chain([self.compute_check_digit()]).enumerate() {
            if index % 4 == 0 {
                f.write_char('-')?;
            }
            f.write_char(char::from(ALPHABET[usize::from(digit)]))?;
        }
        Ok(())
    }
}

impl FromStr for AssetId {
    type Err = anyhow::Error;

    /// Ignores case, hyphens, spaces and character width, and reads O as 0, and I and L as 1.
    fn from_str(text: &str) -> Result<Self> {
        // The katakana long vowel mark counts as a letter, but users type it as a hyphen.
        let normalized: String = text
            .nfkc()
            .filter(|character| character.is_alphanumeric() && *character != 'ー')
            .collect();
        let parse_digit = |character: char| match character {
            'O' => Some(0),
            'I' | 'L' => Some(1),
            other => ALPHABET
                .iter()
                .position(|&letter| char::from(letter) == other)
                .map(|index| index as u64),
        };
        let digits = (normalized.to_uppercase().strip_prefix(PREFIX))
            .and_then(|rest| rest.chars().map(parse_digit).collect::<Option<Vec<_>>>())
            .filter(|digits| digits.len() == DIGIT_COUNT + 1)
            .with_context(|| {
                format!("{text:?} is not an asset ID, which reads {PREFIX}-XXXX-XXXX-XXXX")
            })?;
        let bits =
            digits[..DIGIT_COUNT].iter().fold(0, |bits, digit| bits << BITS_PER_DIGIT | digit);
        let id = Self(bits);
        ensure!(
            u64::from(id.compute_check_digit()) == digits[DIGIT_COUNT],
            "{text:?} is mistyped: its check character does not fit"
        );
        Ok(id)
    }
}

impl Serialize for AssetId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: IdKey = IdKey(0x0123_4567_89ab_cdef);

    #[test]
    fn ids_never_change() {
        assert_eq!(
            [1, 2].map(|number| KEY.encode(BuildingNumber(number)).to_string()),
            ["DNK-6XJD-4N47-NP0P", "DNK-8898-6XC1-VPKQ"]
        );
    }

    #[test]
    fn every_spelling_of_an_id_decodes_to_its_number() {
        for number in (1..60_000_000).step_by(99_991).map(BuildingNumber) {
            let id = KEY.encode(number).to_string();
            let full_width = id
                .chars()
                .map(|character| char::from_u32(character as u32 + 0xfee0).unwrap())
                .collect();
            for input in [
                id.to_lowercase(),
                id.replace('-', ""),
                id.replace('0', "O").replace('1', "l"),
                full_width,
            ] {
                assert_eq!(KEY.decode(input.parse().unwrap()), number, "{input}");
            }
            assert!(
                IdKey(KEY.0 + 1).decode(KEY.encode(number)).0 > 1 << 30,
                "another registry has no such building"
            );
        }
    }

    #[test]
    fn one_wrong_or_two_swapped_characters_are_rejected() {
        let id = KEY.encode(BuildingNumber(12_345)).to_string().replace('-', "").into_bytes();
        let is_valid =
            |bytes: Vec<u8>| String::from_utf8(bytes).unwrap().parse::<AssetId>().is_ok();
        for index in PREFIX.len()..id.len() {
            for &letter in ALPHABET {
                let mut wrong = id.clone();
                wrong[index] = letter;
                assert_eq!(is_valid(wrong), letter == id[index]);
            }
            for other in PREFIX.len()..index {
                let mut swapped = id.clone();
                swapped.swap(index, other);
                assert_eq!(is_valid(swapped), id[index] == id[other]);
            }
        }
    }
}
