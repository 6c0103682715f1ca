//! Parses the numbers and ranges of published tables, such as `１,200`, `0.3m以上0.5m未満` and `1H30～2H`.

use std::sync::LazyLock;

use regex::Regex;
use tochi_formats::Value;
use unicode_normalization::UnicodeNormalization;

/// A lower and an upper bound. At most one of them is missing.
pub type NumberRange = [Option<f64>; 2];

/// Parses a finite number, which may have full-width digits and thousands separators.
pub fn parse_number(text: &str) -> Option<f64> {
    static GROUPED: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"^-?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?$").ok());
    let parse_normalized = || {
        let text: String = text.nfkc().collect();
        if text.contains(',') && GROUPED.as_ref()?.is_match(&text) {
            text.replace(',', "")
        } else {
            text
        }
        .parse()
        .ok()
    };
    text.parse().ok().or_else(parse_normalized).filter(|number: &f64| number.is_finite())
}

/// Converts `number` to an integer value if it is integral, and to a float otherwise.
pub fn to_number_value(number: f64) -> Value {
    if number.fract() == 0.0 && number.abs() < 1e15 {
        Value::Int(number as i64)
    } else {
        number.into()
    }
}

/// Converts `YYYYMMDD`, in which zeros stand for an unknown part, to ISO 8601 text with the known parts.
/// An unknown year gives null, and any other text is unchanged.
pub fn normalize_date(text: &str) -> Value {
    let Some(digits) = text.parse::<u32>().ok().filter(|_| text.len() == 8) else {
        return text.into();
    };
    let date = match (digits / 10_000, digits / 100 % 100, digits % 100) {
        (0, ..) => return Value::Null,
        (year, 0, 0..=31) => format!("{year:04}"),
        (year, month @ 1..=12, 0) => format!("{year:04}-{month:02}"),
        (year, month @ 1..=12, day @ 1..=31) => format!("{year:04}-{month:02}-{day:02}"),
        _ => return text.into(),
    };
    date.as_str().into()
}

/// Parses a range, or returns `None` for a single number. `parse_quantity` receives the lowercase
/// text of each bound, with its unit.
pub fn parse_range(
    text: &str,
    parse_quantity: impl Fn(&str) -> Option<f64>,
) -> Option<NumberRange> {
    const LOWER_BOUND_WORDS: [&str; 5] = ["以上", "超", "orgreater", "ormore", "orlonger"];
    let text = text
        .nfkc()
        .filter(|character| !character.is_whitespace())
        .collect::<String>()
        .to_lowercase();
    let text = text.trim_end_matches('.');
    let without_upper_word = text.strip_suffix("未満").or(text.strip_suffix("以下"));
    let rest = without_upper_word.unwrap_or(text);
    let (low, high) = rest
        .split_once(['~', '〜', '-'])
        .or_else(|| LOWER_BOUND_WORDS.iter().find_map(|word| rest.split_once(word)))
        .or(without_upper_word.map(|high| ("", high)))?;
    let low = LOWER_BOUND_WORDS.iter().find_map(|word| low.strip_suffix(word)).unwrap_or(low);
    let parse_bound =
        |text: &str| if text.is_empty() { Some(None) } else { parse_quantity(text).map(Some) };
    match [parse_bound(low)?, parse_bound(high)?] {
        [None, None] => None,
        [Some(low), Some(high)] if low >= high => None,
        // A negative number such as -1 is not a range.
        [None, _] if text.starts_with('-') => None,
        range => Some(range),
    }
}

/// Parses a range in metres or centimetres into metres. A missing lower bound becomes 0.
pub fn parse_depth_range(text: &str) -> Option<NumberRange> {
    let is_in_centimetres = text.nfkc().collect::<String>().to_lowercase().contains("cm");
    let [low, high] = parse_range(text, |bound| match bound.strip_suffix("cm") {
        Some(centimetres) => parse_number(centimetres).map(|number| number / 100.0),
        None => parse_number(bound.strip_suffix('m').or((!is_in_centimetres).then_some(bound))?),
    })?;
    Some([low.or(Some(0.0)), high])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_keeps_only_its_known_parts() {
        for (text, expected) in [
            ("19470915", "1947-09-15"),
            ("19470900", "1947-09"),
            ("19810000", "1981"),
            ("19811340", "19811340"),
            ("昭和22年", "昭和22年"),
        ] {
            assert_eq!(normalize_date(text), Value::from(expected), "{text}");
        }
        assert_eq!(normalize_date("00000000"), Value::Null);
    }

    #[test]
    fn depth_ranges_parse_in_every_spelling_and_other_text_is_rejected() {
        for (text, low, high) in [
            ("0.3m未満", 0.0, Some(0.3)),
            ("0.3m以上0.5m未満", 0.3, Some(0.5)),
            ("０．０１ｍ以上 ～ ０．３ｍ未満", 0.01, Some(0.3)),
            ("1.0～2.0m", 1.0, Some(2.0)),
            ("〜0.3m", 0.0, Some(0.3)),
            ("30cm以上1m未満", 0.3, Some(1.0)),
            ("5.0m～", 5.0, None),
            ("20m以上", 20.0, None),
        ] {
            assert_eq!(parse_depth_range(text), Some([Some(low), high]), "{text}");
        }
        for text in
            ["3", "3m", "-1", "浸水なし", "5m～1m", "30～50cm", "～", "1～2～3m", "12時間未満"]
        {
            assert_eq!(parse_depth_range(text), None, "{text}");
        }
    }
}
