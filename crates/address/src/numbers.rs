//! Parses the block, house or lot number that follows a town name.

use crate::normalize::{NormalizedText, fold_char, is_separator};
use crate::numerals;
use crate::postcode::parse_postcode_prefix;

/// The maximum number of spaces and separators between two parts of a number.
const MAX_GAP_CHARS: usize = 3;
/// The number of characters after a number that are searched for a suffix that indicates a lot.
const MAX_LOT_SUFFIX_CHARS: usize = 6;

/// The kind of a number in an address. The discriminants are stored in the database.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NumberKind {
    /// A block number (街区符号).
    Block = 0,
    /// A block and house number (住居表示).
    House = 1,
    /// A lot number (地番).
    Lot = 2,
}

/// Joins the `parts` of a number from the Address Base Registry in the form of [`ParsedNumber::number`],
/// such as `636-乙6`.
pub(crate) fn format_number<'a>(parts: impl Iterator<Item = &'a str>) -> String {
    let mut number = String::new();
    for part in parts.filter(|part| !part.is_empty()) {
        if !number.is_empty() {
            number.push('-');
        }
        if part.bytes().all(|byte| byte.is_ascii_digit()) {
            number += part;
        } else {
            number.extend(NormalizedText::new(part).plain.into_iter().map(fold_char));
        }
    }
    number
}

/// A number with zero or more parts, parsed from an address.
pub(crate) struct ParsedNumber {
    /// The parts, joined by hyphens.
    pub number: String,
    /// For each part, its end as a byte offset in `number` and as a position in the text.
    pub part_ends: Vec<(usize, usize)>,
    /// The kind that the notation implies: `1番2号` is a house, and `1番地2` and `1番2` are lots.
    pub kind: Option<NumberKind>,
    /// Whether the number ends in 号, which is rare for a lot.
    pub ends_like_house: bool,
}

/// Returns the kind of number that the notation of `address` implies, or `None` if it is ambiguous.
///
/// ```
/// use tochi_address::{NumberKind, detect_number_kind};
///
/// assert_eq!(detect_number_kind("千駄木2丁目1番3号"), Some(NumberKind::House));
/// assert_eq!(detect_number_kind("城町123番地"), Some(NumberKind::Lot));
/// assert_eq!(detect_number_kind("三番町5-1"), None);
/// ```
pub fn detect_number_kind(address: &str) -> Option<NumberKind> {
    let text = NormalizedText::new(address);
    let is_numeral = |index: usize| numerals::count_leading_numerals(&text.folded[index..]) > 0;
    let (address_start, _) = parse_postcode_prefix(&text);
    let number_starts = (address_start..text.folded.len())
        .filter(|&index| is_numeral(index) && (index == 0 || !is_numeral(index - 1)));
    let mut numbers = number_starts.map(|index| ParsedNumber::parse(&text, index));
    // In 麻布十番1丁目2番3号 and 10番1-2-3, the first number is a part of the town's name.
    numbers.find(|parsed| parsed.part_ends.len() > 1 || parsed.kind.is_some())?.kind
}

/// The suffixes that make a number a floor, a room or a building.
const BUILDING_UNITS: [&[char]; 7] =
    [&['階'], &['棟'], &['号', '室'], &['号', '館'], &['号', '棟'], &['番', '館'], &['番', '街']];

/// The suffixes that make a number part of a town name.
pub(crate) const TOWN_UNITS: [&[char]; 6] =
    [&['丁'], &['条'], &['線'], &['番', '町'], &['番', '丁'], &['地', '割']];

impl ParsedNumber {
    /// Parses the number at position `index` of `text`.
    pub fn parse(text: &NormalizedText, mut index: usize) -> Self {
        let text = &text.folded;
        let mut parsed = Self {
            number: String::new(),
            part_ends: Vec::new(),
            kind: None,
            ends_like_house: false,
        };
        let mut first_unit: &[char] = &[];
        index += text[index..]
            .iter()
            .take_while(|&&character| character == ' ' || is_separator(character))
            .count();
        loop {
            let is_first = parsed.part_ends.is_empty();
            let is_after_space = text[..index].ends_with(&[' ']);
            let Some((part, length)) = parse_number_part(&text[index..], is_first, is_after_space)
            else {
                break;
            };
            index += length;
            let unit = [&['番', '地'][..], &['番'], &['号']]
                .into_iter()
                .find(|unit| text[index..].starts_with(unit))
                .unwrap_or_default();
            index += unit.len();
            if is_first {
                first_unit = unit;
            } else {
                parsed.number.push('-');
            }
            parsed.number += &part;
            parsed.part_ends.push((parsed.number.len(), index));
            if unit == ['号'] {
                let kind = (first_unit == ['番']).then_some(NumberKind::House);
                return Self { kind, ends_like_house: true, ..parsed };
            }
            let gap = text[index..]
                .iter()
                .take(MAX_GAP_CHARS)
                .take_while(|&&character| character == ' ' || is_separator(character));
            // Another part can follow only after a unit or a separator.
            if unit.is_empty() && gap.clone().all(|&character| character == ' ') {
                break;
            }
            index += gap.count();
        }
        // A suffix can indicate a lot, as in `1-2(地番)` and `1-2外3筆`.
        let suffix = String::from_iter(
            text[index..].iter().take(MAX_LOT_SUFFIX_CHARS).filter(|&&character| character != ' '),
        );
        let has_lot_suffix = suffix.trim_start_matches('(').starts_with("地番")
            || (suffix.starts_with(['外', '他', 'ホ']) && suffix.contains('筆'));
        let has_lot_notation =
            first_unit == ['番', '地'] || (first_unit == ['番'] && parsed.part_ends.len() == 2);
        if has_lot_notation || (has_lot_suffix && !parsed.part_ends.is_empty()) {
            parsed.kind = Some(NumberKind::Lot);
        }
        parsed
    }

    /// Returns the first `count` parts, and the position in the text after them.
    pub fn get_prefix(&self, count: usize) -> Option<(&str, usize)> {
        let &(length, end) = self.part_ends.get(count.checked_sub(1)?)?;
        Some((self.number.get(..length)?, end))
    }
}

/// Parses one part of a number, and returns it with its length in `text`. A part of a lot number
/// may start with a letter or be only a letter: `12`, `十二`, `乙6`, `イ`, `A`.
fn parse_number_part(
    text: &[char],
    is_first: bool,
    is_after_space: bool,
) -> Option<(String, usize)> {
    let letter = text.first().copied().filter(
        |letter| matches!(letter, '甲' | '乙' | '丙' | '丁' | '戊' | 'ア'..='ン' | 'A'..='Z'),
    );
    let digits = &text[usize::from(letter.is_some())..];
    let (mut number, mut length) = numerals::parse_leading_number(digits).unzip();
    // The first part may have a thousands separator, as in 1,234.
    if let (true, Some(thousands), Some(index @ 1..=2)) = (is_first, number, length)
        && digits.get(index) == Some(&',')
        && let Some((rest, 3)) = numerals::parse_leading_number(&digits[index + 1..])
    {
        number = Some(thousands * 1000 + rest);
        length = Some(index + 4);
    }
    let after = &digits[length.unwrap_or(0)..];
    let can_start_part = |character: char| {
        numerals::count_leading_numerals(&[character]) > 0
            || matches!(character, '甲' | '乙' | '丙')
    };
    // Whether a unit, or a separator and another part, confirms that this is a number.
    let has_number_suffix = match *after {
        ['番' | '号', ..] => true,
        [next, second, ..] => is_separator(next) && can_start_part(second),
        _ => false,
    };
    let ends_word = after.first().is_none_or(|next| !next.is_alphanumeric());
    // In the guards, `next < '一'` excludes kanji, since 一 starts the CJK Unified Ideographs block.
    let is_part = match (letter, number) {
        _ if BUILDING_UNITS.iter().chain(&TOWN_UNITS).any(|unit| after.starts_with(unit)) => false,
        // 3F is a floor.
        _ if after.first() == Some(&'F')
            && !after.get(1).is_some_and(char::is_ascii_alphabetic) =>
        {
            false
        }
        (None, None) => false,
        // After a space, 109ビル is a building.
        (None, Some(_)) if digits[0].is_ascii_digit() => {
            is_first || !is_after_space || has_number_suffix || ends_word
        }
        // The kanji in 三田ビル and 三ツ木 is not a number, but the 三 in 一の三ガーデン is.
        (None, Some(_)) => {
            has_number_suffix
                || after
                    .first()
                    .is_none_or(|&next| next < '一' && !matches!(next, 'ツ' | 'ケ' | 'ノ'))
        }
        (Some('甲' | '乙' | '丙'), _)
            if !is_first && after.first().is_none_or(|&next| next < '一') =>
        {
            true
        }
        (Some(_), None) if is_first => has_number_suffix,
        (Some(_), _) => has_number_suffix || ends_word,
    };
    let part =
        letter.map_or_default(String::from) + &number.map_or_default(|number| number.to_string());
    is_part.then_some((part, text.len() - after.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notation_distinguishes_lots_from_house_numbers() {
        let (house, lot) = (Some(NumberKind::House), Some(NumberKind::Lot));
        for (address, expected) in [
            ("千駄木2丁目1番3号", house),
            ("〒113-0022 千駄木2丁目1番3", lot),
            ("千駄木二丁目一番地の二", lot),
            ("城町123番地", lot),
            ("千駄木2-1-3（地番）", lot),
            ("千駄木2-1-3外2筆", lot),
            ("麻布十番1丁目2番3号", house),
            ("麻布十番1-2-3", None),
            ("三番町5-1", None),
            ("千駄木2-1-3 5番地ビル", None),
        ] {
            assert_eq!(detect_number_kind(address), expected, "{address}");
        }
    }
}
