//! An index of the towns of one municipality by name.

use serde::{Deserialize, Serialize};
use tochi_geo::Point;

use crate::normalize::NormalizedText;
use crate::numbers::{ParsedNumber, TOWN_UNITS};
use crate::numerals;
use crate::trie::{self, AZA_PREFIXES, NameMatch, Token, Trie};

/// The length from which a word after a town name and a space is taken as a building name.
const MIN_BUILDING_NAME_CHARS: usize = 4;

/// A town (町字), which is the level of an address below the municipality.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Town {
    /// The seven-digit ID in the Address Base Registry (ABR).
    pub id: String,
    /// The oaza (main name), chome (numbered subdivision) and koaza (named subdivision). Any may be empty.
    pub parts: [String; 3],
    /// The seven-digit postcode, or an empty string.
    pub postcode: String,
    /// The representative point.
    pub point: Option<Point>,
}

impl Town {
    /// Returns the full name with the chome in kanji. The ABR uses both kanji and digits for it.
    pub fn name(&self) -> String {
        let [oaza, chome, koaza] = &self.parts;
        let plain = NormalizedText::new(chome).plain;
        match numerals::parse_leading_number(&plain)
            .filter(|(number, _)| (1..10_000).contains(number))
        {
            Some((number, length)) => format!(
                "{oaza}{}{}{koaza}",
                numerals::format_kanji(number),
                String::from_iter(&plain[length..])
            ),
            None => self.parts.concat(),
        }
    }

    /// Returns a key that all spellings of the first non-empty part share.
    pub fn first_part_key(&self) -> String {
        self.parts
            .iter()
            .find(|part| !part.is_empty())
            .map_or_default(|part| trie::format_tokens(&tokenize_part(part)))
    }
}

/// Removes a leading 大字, 小字 or 字, unless nothing would remain.
pub(crate) fn strip_aza_prefix(name: &[char]) -> &[char] {
    AZA_PREFIXES
        .iter()
        .find_map(|&prefix| name.strip_prefix(prefix).filter(|rest| !rest.is_empty()))
        .unwrap_or(name)
}

fn tokenize_part(part: &str) -> Vec<Token> {
    trie::tokenize(strip_aza_prefix(&NormalizedText::new(part).folded))
}

/// The towns of one municipality, searchable by name.
pub struct TownIndex {
    pub(crate) towns: Vec<Town>,
    names: Trie,
}

impl TownIndex {
    /// Builds the index of `towns`.
    pub fn new(towns: Vec<Town>) -> Self {
        let mut names = Trie::default();
        for (index, town) in towns.iter().enumerate() {
            names.insert(
                town.parts.each_ref().map(|part| tokenize_part(part)).iter().map(Vec::as_slice),
                index,
            );
        }
        Self { towns, names }
    }

    /// Returns the towns whose name is at `start`. If `has_streets`, as in Kyoto, the name may also follow
    /// a street description such as 烏丸通三条上ル. `has_city_name` is whether the text names the municipality.
    pub(crate) fn match_towns(
        &self,
        text: &NormalizedText,
        start: usize,
        has_city_name: bool,
        has_streets: bool,
    ) -> Vec<NameMatch> {
        let after_streets = (start + 1..text.folded.len()).filter(|&index| {
            let street = &text.folded[start..index];
            has_streets
                && (matches!(
                    street,
                    [.., '上' | '下' | '入', 'ル']
                        | [.., '入' | '通']
                        | [.., '通', 'リ']
                        | [.., '丁', '目']
                        | [.., '上' | '下', 'ケ', 'ル']
                ))
        });
        let mut matches = Vec::new();
        for index in [start].into_iter().chain(after_streets) {
            matches.extend(
                self.names
                    .find_prefixes(text, index)
                    .into_iter()
                    .filter(|name_match| self.is_complete_name(text, name_match, has_city_name)),
            );
            // Stop once a number or a space follows a town, since the building name after it may contain
            // a street name.
            let ends_address = |name_match: &NameMatch| {
                text.folded.get(name_match.end) == Some(&' ')
                    || !ParsedNumber::parse(text, name_match.end).part_ends.is_empty()
            };
            if has_streets && matches.iter().any(ends_address) {
                break;
            }
        }
        matches
    }

    /// Returns whether the town name in `text` ends where `name_match` does. If more letters follow,
    /// the text may name an unknown town, such as 六浦町 where only 六浦 is listed.
    fn is_complete_name(
        &self,
        text: &NormalizedText,
        name_match: &NameMatch,
        has_city_name: bool,
    ) -> bool {
        let [oaza, chome, _] = &self.towns[name_match.name_index].parts;
        if !chome.is_empty() || text.folded[..name_match.end].ends_with(&['丁', '目']) {
            return true;
        }
        let space_count =
            text.folded[name_match.end..].iter().take_while(|&&character| character == ' ').count();
        let rest = &text.folded[name_match.end + space_count..];
        let numeral_count = numerals::count_leading_numerals(rest);
        // A number with a unit such as 丁目 continues the town name.
        if numeral_count > 0
            && TOWN_UNITS.iter().any(|unit| rest[numeral_count..].starts_with(unit))
        {
            return false;
        }
        let letter_count = rest
            .iter()
            .take_while(|character| character.is_alphabetic() && !character.is_ascii())
            .count();
        let letters = &rest[..letter_count];
        let is_number =
            numeral_count > 0 && !ParsedNumber::parse(text, name_match.end).part_ends.is_empty();
        // 甲12, イ5 and ハの74 are lot numbers with a letter prefix, and 番外地 and 無番地 denote unnumbered land.
        let is_lot_prefix = matches!(letters, ['甲' | '乙' | '丙' | 'ァ'..='ー'])
            || letters.ends_with(&['番', '外', '地'])
            || letters.starts_with(&['無', '番', '地']);
        // A long word after a space is a building, and a word after 町 is a koaza, unless the word could
        // continue the town name.
        let could_continue_name = letters.starts_with(&['ノ'])
            || letters.iter().any(|letter| "町丁条".contains(*letter))
            || letters.first().is_some_and(|first| "東西南北上下中新".contains(*first));
        let starts_next_component = has_city_name
            && !could_continue_name
            && (oaza.ends_with('町')
                || (space_count > 0 && letters.len() >= MIN_BUILDING_NAME_CHARS));
        let has_aza_prefix = strip_aza_prefix(rest).len() < rest.len();
        letters.is_empty() || is_number || is_lot_prefix || starts_next_component || has_aza_prefix
    }
}
