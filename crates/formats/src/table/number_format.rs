//! Displays the numbers of a workbook whose format is part of their meaning.

use ssfmt::ast::{DigitPlaceholder, FormatPart};
use ssfmt::{FormatOptions, Section};

/// The number of decimal places up to which `ssfmt` is exact.
const MAX_DECIMALS: usize = 10;
/// Excel keeps 15 significant digits.
const MAX_EXACT_NUMBER: f64 = 1e15;
const REQUIRED_DIGIT: FormatPart = FormatPart::Digit(DigitPlaceholder::Zero);

/// The number format of a cell.
pub(crate) struct NumberFormat {
    /// The format code, such as `000-0000`.
    pub code: String,
    /// The parsed code, if it displays anything that the bare number lacks.
    significant: Option<ssfmt::NumberFormat>,
}

impl NumberFormat {
    pub fn new(code: &str) -> Self {
        // `ssfmt` drops a prefix of `General`, and `display_number` adds the decimal places that it shows.
        let digits_code = code.replace("General", "0");
        // It can panic on any other spelling of `General` after a bracket.
        let is_general = digits_code.to_lowercase().contains("general");
        let parsed = if is_general { None } else { ssfmt::NumberFormat::parse(&digits_code).ok() };
        let significant = parsed.filter(|format| {
            !format.is_date_format() && format.sections().first().is_some_and(is_significant)
        });
        Self { code: code.to_owned(), significant }
    }

    /// Returns `number` as displayed, with more decimal places if the format would round it. Returns
    /// `None` if the format only groups or rounds digits, or adds a currency symbol, or if the text would
    /// lose the number's digits or sign.
    pub fn display_number(&self, number: f64) -> Option<String> {
        let sections = self.significant.as_ref()?.sections();
        let sections = sections.iter().map(|section| extend_decimals(section, number)).collect();
        let format = ssfmt::NumberFormat::from_sections(sections);
        let text = format.try_format(number, &FormatOptions::default()).ok()?;
        let has_digits = number.abs() < MAX_EXACT_NUMBER
            && text.contains(|character: char| character.is_ascii_digit());
        // A format can show the sign by color alone.
        let has_sign = number >= 0.0 || text.contains(['-', '−', '▲', '△', '(']);
        (has_digits && has_sign).then(|| text.trim().to_owned())
    }
}

fn is_digit(part: &FormatPart) -> bool {
    matches!(part, FormatPart::Digit(_))
}

/// Returns whether `section` displays a percentage, leading zeros, a separator between digits as in
/// a postcode, or a word such as a unit.
fn is_significant(section: &Section) -> bool {
    let parts = &section.parts;
    let (Some(first), Some(last)) =
        (parts.iter().position(is_digit), parts.iter().rposition(is_digit))
    else {
        return false;
    };
    // A separator after the digits divides by 1,000.
    let is_scaled = parts[last..].contains(&FormatPart::ThousandsSeparator)
        || parts.iter().any(|part| matches!(part, FormatPart::Scientific { .. }));
    let integer_parts = parts.iter().take_while(|&part| *part != FormatPart::DecimalPoint);
    let has_leading_zeros = integer_parts.filter(|&part| *part == REQUIRED_DIGIT).count() > 1;
    let has_text = parts.iter().enumerate().any(|(index, part)| {
        matches!(part, FormatPart::Literal(text) | FormatPart::EscapedLiteral(text)
            if (first..last).contains(&index) || text.contains(char::is_alphanumeric))
    });
    !is_scaled && (section.has_percent() || has_leading_zeros || has_text)
}

/// Returns `section` with as many decimal places as `number` needs.
fn extend_decimals(section: &Section, number: f64) -> Section {
    let mut section = section.clone();
    let Some(last) = section.parts.iter().rposition(is_digit) else { return section };
    // Excel shows 15 significant digits, which hides the error of a calculation such as 0.1 + 0.2.
    let rounded = format!("{number:.14e}").parse().unwrap_or(number);
    let number_decimals = rounded.to_string().split_once('.').map_or(0, |(_, digits)| digits.len());
    let percent_shift = if section.has_percent() { 2 } else { 0 };
    let expected = number_decimals.saturating_sub(percent_shift).min(MAX_DECIMALS);
    let point = section.parts[..last].iter().position(|part| *part == FormatPart::DecimalPoint);
    let actual = point
        .map_or(0, |point| section.parts[point..].iter().filter(|part| is_digit(part)).count());
    if expected > actual {
        let mut added = Vec::from_iter(point.is_none().then_some(FormatPart::DecimalPoint));
        added.extend(std::iter::repeat_n(REQUIRED_DIGIT, expected - actual));
        let end = last + 1;
        section.parts.splice(end..end, added);
    }
    section
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_significant_format_is_displayed_without_rounding() {
        for (code, number, expected) in [
            ("000000", 123.0, "000123"),
            ("000-0000", 600_001.0, "060-0001"),
            (r"[<=999]000;[<=9999]000\-00;000\-0000", 600_001.0, "060-0001"),
            (r#""〒"000\-0000"#, 1_000_001.0, "〒100-0001"),
            (r#""No."General"#, 7.0, "No.7"),
            ("0.0%", 0.045, "4.5%"),
            ("0.00%", -0.05, "-5.00%"),
            ("0%", 0.1 + 0.2, "30%"),
            ("0%", 0.04567, "4.567%"),
            (r#"#,##0"坪""#, 1200.0, "1,200坪"),
            (r#"#,##0"坪""#, 1200.25, "1,200.25坪"),
            (r#"0.0"m2"_ "#, 12.34, "12.34m2"),
        ] {
            let actual = NumberFormat::new(code).display_number(number);
            assert_eq!(actual.as_deref(), Some(expected), "{code}");
        }
    }

    #[test]
    fn a_format_that_would_hide_the_value_leaves_a_number() {
        for (code, number) in
            [(r#"#,##0"円";[Red]#,##0"円""#, -500.0), (r#"#,###"円""#, 0.0), (r#"0"円""#, 1e20)]
        {
            assert_eq!(NumberFormat::new(code).display_number(number), None, "{code}");
        }
    }

    #[test]
    fn a_format_that_only_decorates_a_quantity_leaves_a_number() {
        for code in [
            "General",
            "[Red]General",
            "@",
            "0.00",
            "0_ ",
            "#,##0;[Red]-#,##0",
            "\"¥\"#,##0",
            r#"#,##0,"千円""#,
            r#"_ * #,##0_ ;_ * \-#,##0_ ;_ * "-"_ ;_ @_ "#,
            "0.00E+00",
            "# ?/?",
        ] {
            assert_eq!(NumberFormat::new(code).display_number(1234.5), None, "{code}");
        }
    }
}
