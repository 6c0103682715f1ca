//! A canonical form of an address for search and comparison, which needs no Address Base Registry data.

use crate::normalize::{NormalizedText, is_separator};
use crate::numerals;
use crate::trie::AZA_PREFIXES;

/// An address split into its normalized locality and numbers.
///
/// ```
/// use tochi_address::AddressKey;
///
/// let key = AddressKey::from_address("白山1丁目2番3号");
/// assert_eq!(key.to_search_text(), "白山 1-2-3-");
/// assert!(key.is_compatible_with(&AddressKey::from_address("文京区白山一丁目2")));
/// ```
#[derive(Debug, PartialEq, Eq)]
pub struct AddressKey {
    /// The text before the numbers, such as `東京都文京区白山`.
    pub locality: String,
    /// The numbers, each followed by a hyphen so that `1-2-` is not a prefix of `1-23-`.
    pub numbers: String,
}

const CHOME_UNIT: &[char] = &['丁', '目'];
/// The units that may follow a number. A longer unit precedes any unit that is its prefix.
const NUMBER_UNITS: [&[char]; 5] = [CHOME_UNIT, &['番', '地'], &['丁'], &['番'], &['号']];

impl AddressKey {
    /// Builds the key of `address`, ignoring any text after the numbers.
    pub fn from_address(address: &str) -> Self {
        let mut folded = NormalizedText::new(address).folded;
        folded.retain(|&character| character != ' ');
        let mut key = Self { locality: String::new(), numbers: String::new() };
        let mut rest = folded.as_slice();
        while let [first, others @ ..] = rest {
            let Some((number, length)) = numerals::parse_leading_number(rest) else {
                if !key.numbers.is_empty() {
                    // 南郷通7丁目北 and 南郷通7丁目南 are different towns.
                    let is_direction = key.numbers.matches('-').count() == 1
                        && "東西南北中上下".contains(*first)
                        && others
                            .first()
                            .is_none_or(|&next| numerals::count_leading_numerals(&[next]) > 0);
                    if !is_direction {
                        break;
                    }
                    key.numbers.extend([first, &'-']);
                    rest = others;
                    continue;
                }
                // Before the numbers, each character is a part of the locality, except 大字, 小字 and 字.
                let after_prefix =
                    AZA_PREFIXES.iter().find_map(|&prefix| rest.strip_prefix(prefix));
                if after_prefix.is_none() {
                    key.locality.push(*first);
                }
                rest = after_prefix.unwrap_or(others);
                continue;
            };
            let after = &rest[length..];
            let unit_length = NUMBER_UNITS
                .into_iter()
                .find(|unit| after.starts_with(unit))
                .map_or(0, <[char]>::len);
            let separator_length =
                usize::from(after.get(unit_length).copied().is_some_and(is_separator));
            let next = &after[unit_length + separator_length..];
            let precedes_number =
                unit_length + separator_length > 0 && numerals::count_leading_numerals(next) > 0;
            let is_final_number = next.is_empty() && (unit_length > 0 || first.is_ascii_digit());
            // In any other case the number is part of the locality, as in 三田, 北16条 and 一番町.
            let ends_locality = after.starts_with(CHOME_UNIT) || precedes_number || is_final_number;
            if ends_locality || !key.numbers.is_empty() {
                key.numbers += &(number.to_string() + "-");
                rest = next;
            } else {
                key.locality += &number.to_string();
                rest = after;
            }
        }
        key
    }

    /// Returns whether both keys can denote the same address. Either may omit the prefecture, or end at
    /// the town or the block.
    pub fn is_compatible_with(&self, other: &Self) -> bool {
        let is_within = |partial: &Self, full: &Self| {
            partial.numbers.is_empty() && full.locality.contains(&partial.locality)
        };
        let has_same_locality =
            self.locality.ends_with(&other.locality) || other.locality.ends_with(&self.locality);
        let has_compatible_numbers =
            self.numbers.starts_with(&other.numbers) || other.numbers.starts_with(&self.numbers);
        is_within(self, other)
            || is_within(other, self)
            || (has_same_locality && has_compatible_numbers)
    }

    /// Returns the locality and the numbers, separated by a space.
    pub fn to_search_text(&self) -> String {
        format!("{} {}", self.locality, self.numbers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_an_address_share_a_key() {
        for (spellings, expected) in [
            (["白山一丁目2-3", "白山１ー２ー３ 白山ビル", "白山1丁目2番3号"], "白山 1-2-3-"),
            (["大字三田字霞ヶ関12番地", "三田霞が関12", "三田 霞ケ関十二番"], "3田霞ケ関 12-"),
            (
                ["南郷通七丁目北1-2", "南郷通7丁目北一番二号", "南郷通７丁目 北１ー２"],
                "南郷通 7-北-1-2-",
            ),
            (["北十六条西二丁目", "北16条西2丁目", "北１６条西２"], "北16条西 2-"),
        ] {
            assert_eq!(
                spellings.map(|address| AddressKey::from_address(address).to_search_text()),
                [expected; 3]
            );
        }
    }
}
