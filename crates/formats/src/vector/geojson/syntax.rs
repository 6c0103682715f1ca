//! Deviations from JSON syntax that real GeoJSON files have.

/// The characters whose second byte in cp932 is 0x5C, the backslash of ASCII.
const BACKSLASH_TRAIL_CHARS: &str =
    "―ソЫⅨ噂浬欺圭構蚕十申曾箪貼能表暴予禄兔喀媾彌拿杤歃濬畚秉綵臀藹觸軆鐔饅鷭偆砡纊犾";

/// Replaces each `NaN`, `Infinity` and `-Infinity` outside strings with `null`. Python's `json` module
/// and GDAL write them. Returns the new text and the number of replacements, or `None` if there is none.
pub(super) fn replace_non_finite_numbers(text: &str) -> Option<(String, u64)> {
    let mut output = String::with_capacity(text.len());
    let mut count = 0;
    let mut is_in_string = false;
    let mut rest = text;
    loop {
        if !is_in_string
            && let Some(after) =
                ["NaN", "Infinity", "-Infinity"].iter().find_map(|word| rest.strip_prefix(word))
        {
            output.push_str("null");
            count += 1;
            rest = after;
            continue;
        }
        let mut characters = rest.chars();
        let Some(character) = characters.next() else { break };
        output.push(character);
        match character {
            '"' => is_in_string = !is_in_string,
            '\\' => output.extend(characters.next()),
            _ => {}
        }
        rest = characters.as_str();
    }
    (count > 0).then_some((output, count))
}

/// Returns the cause of a syntax error at the end of `prefix`, if it is that a program escaped cp932 text
/// byte by byte. That doubles the second byte of characters such as 能, which leaves a stray backslash
/// after decoding. The backslash starts an invalid escape, or escapes the string's closing quote.
pub(super) fn explain_stray_backslash(prefix: &str) -> Option<String> {
    let (before, after) = prefix.rsplit_once('\\')?;
    let character =
        before.chars().next_back().filter(|&last| BACKSLASH_TRAIL_CHARS.contains(last))?;
    let is_invalid_escape = !after.starts_with(['"', '/', 'b', 'f', 'n', 'r', 't', 'u']);
    // After an escaped closing quote, the string runs on to the next quote or line break.
    let is_runaway_string = after.starts_with('"') && after.matches('"').count() <= 2;
    (is_invalid_escape || is_runaway_string).then(|| {
        format!(
            "a stray backslash follows {character}, because the file was escaped byte by byte in cp932; \
             use the Shapefile or the UTF-8 copy of the same download"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn non_finite_numbers_are_replaced_only_outside_strings() {
        assert_eq!(
            replace_non_finite_numbers(r#"{"NaN":NaN,"a\"NaN\\":[Infinity,-Infinity,-1]}"#),
            Some((r#"{"NaN":null,"a\"NaN\\":[null,null,-1]}"#.to_owned(), 3))
        );
        assert_eq!(replace_non_finite_numbers(r#"{"a":"NaN"}"#), None);
    }
}
