//! Parses the postcode and country name that may precede an address.

use crate::normalize::{NormalizedText, is_dash};

const COUNTRY_NAMES: [[char; 3]; 3] = [['日', '本', '国'], ['日', '本', '、'], ['日', '本', ' ']];
const POSTCODE_DIGITS: usize = 7;

/// Returns the position after any postcode and country name, and the digits of the postcode, which
/// are empty if there is none.
pub(crate) fn parse_postcode_prefix(text: &NormalizedText) -> (usize, String) {
    let text = &text.plain;
    let start = skip_country(text, 0);
    let postcode = text[start..]
        .iter()
        .take_while(|&&character| character.is_ascii_digit() || is_dash(character));
    let digits: String = postcode.clone().filter(|character| character.is_ascii_digit()).collect();
    if digits.len() == POSTCODE_DIGITS {
        (skip_country(text, start + postcode.count()), digits)
    } else {
        (start, String::new())
    }
}

/// Returns the position after any country name at `start` and the punctuation around it.
fn skip_country(text: &[char], start: usize) -> usize {
    let start = skip_punctuation(text, start);
    match COUNTRY_NAMES.iter().find(|name| text[start..].starts_with(name.as_slice())) {
        Some(name) => skip_punctuation(text, start + name.len()),
        None => start,
    }
}

fn skip_punctuation(text: &[char], start: usize) -> usize {
    let is_punctuation = |character: &&char| matches!(character, ' ' | '〒' | ',' | '、');
    start + text[start..].iter().take_while(is_punctuation).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_seven_digits_are_a_postcode() {
        let parse_prefix = |address| parse_postcode_prefix(&NormalizedText::new(address));
        assert_eq!(parse_prefix("日本、〒113-0022 千駄木"), (13, "1130022".to_owned()));
        assert_eq!(parse_prefix("113-002 千駄木"), (0, String::new()));
    }
}
