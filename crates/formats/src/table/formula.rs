//! Escapes the text of CSV cells that a spreadsheet application would evaluate as a formula.

/// Returns whether `text` is a formula after any leading apostrophes. Those count, so that an
/// apostrophe of the text's own is never mistaken for the escape.
fn needs_escape(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    text.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠', '\t', '\r', '\n'])
        && text.chars().nth(1).is_some()
        && !text.parse::<f64>().is_ok_and(f64::is_finite)
}

/// Prefixes an apostrophe to `text` if it would be evaluated as a formula.
pub(crate) fn escape_formula(text: &str) -> String {
    if needs_escape(text) { format!("'{text}") } else { text.to_owned() }
}

/// Inverts [`escape_formula`].
pub(crate) fn unescape_formula(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| needs_escape(rest)).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_is_reversible() {
        for (text, expected) in [
            ("=1+1", "'=1+1"),
            ("-inf", "'-inf"),
            ("'=1+1", "''=1+1"),
            ("'quoted'", "'quoted'"),
            ("'-5", "'-5"),
            ("-5", "-5"),
            ("-", "-"),
        ] {
            assert_eq!(escape_formula(text), expected);
            assert_eq!(unescape_formula(expected), text);
        }
    }
}
