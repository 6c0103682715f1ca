//! Parses and formats numbers in ASCII digits or kanji numerals.

const DIGITS: [char; 10] = ['〇', '一', '二', '三', '四', '五', '六', '七', '八', '九'];
const POWERS: [(char, u32); 3] = [('千', 1000), ('百', 100), ('十', 10)];
/// The maximum length of a number, so that its value fits in a `u32`.
pub const MAX_DIGITS: usize = 9;

/// Returns the value of a kanji digit, including the formal forms such as 壱.
pub fn parse_kanji_digit(character: char) -> Option<u32> {
    let common_form = match character {
        '壱' => '一',
        '弐' => '二',
        '参' => '三',
        '零' => '〇',
        other => other,
    };
    DIGITS.iter().position(|&digit| digit == common_form).map(|value| value as u32)
}

/// Returns the value of 十 (or 拾), 百 or 千.
fn parse_kanji_power(character: char) -> Option<u32> {
    POWERS
        .iter()
        .find(|&&(kanji, _)| kanji == character || (kanji, character) == ('十', '拾'))
        .map(|&(_, power)| power)
}

/// Returns the length of the run of ASCII digits, or else of kanji numerals, that starts `text`.
pub fn count_leading_numerals(text: &[char]) -> usize {
    match text.first() {
        Some('0'..='9') => text.iter().take_while(|character| character.is_ascii_digit()).count(),
        _ => text
            .iter()
            .take_while(|&&character| {
                parse_kanji_digit(character).or(parse_kanji_power(character)).is_some()
            })
            .count(),
    }
}

/// Returns the value of a run of numerals, or `None` if it is malformed, as 三五十 is.
pub fn parse_number(run: &[char]) -> Option<u32> {
    if run.is_empty() || run.len() > MAX_DIGITS {
        return None;
    }
    // Without 十, 百 or 千, the notation is positional, as in 一〇五.
    if run.iter().all(|&character| parse_kanji_power(character).is_none()) {
        return run.iter().try_fold(0, |sum, &character| {
            Some(sum * 10 + character.to_digit(10).or(parse_kanji_digit(character))?)
        });
    }
    // Otherwise each power has an optional digit as its factor, and the powers must decrease.
    let mut sum = 0;
    let mut factor = None;
    let mut last_power = u32::MAX;
    for &character in run {
        match parse_kanji_power(character) {
            Some(power) if power < last_power => {
                sum += factor.take().unwrap_or(1) * power;
                last_power = power;
            }
            None if factor.is_none() => {
                factor = Some(parse_kanji_digit(character).filter(|&digit| digit > 0)?)
            }
            _ => return None,
        }
    }
    Some(sum + factor.unwrap_or(0))
}

/// Returns the number at the start of `text`, and its length in characters.
pub fn parse_leading_number(text: &[char]) -> Option<(u32, usize)> {
    let length = count_leading_numerals(text);
    Some((parse_number(&text[..length])?, length))
}

/// Formats a `number` from 1 to 9,999 in kanji.
pub fn format_kanji(number: u32) -> String {
    let mut text = String::new();
    for (character, power) in POWERS {
        let factor = (number / power % 10) as usize;
        if factor > 1 {
            text.push(DIGITS[factor]);
        }
        if factor > 0 {
            text.push(character);
        }
    }
    if !number.is_multiple_of(10) {
        text.push(DIGITS[number as usize % 10]);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kanji_numerals_round_trip_and_malformed_ones_are_rejected() {
        let parse_text = |text: &str| parse_number(&text.chars().collect::<Vec<_>>());
        assert!((1..10_000).all(|number| parse_text(&format_kanji(number)) == Some(number)));
        assert_eq!(
            ["一〇五", "弐拾参", "三五十", "十百", "1234567890"].map(parse_text),
            [Some(105), Some(23), None, None, None]
        );
    }
}
