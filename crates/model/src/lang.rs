//! The two languages of web pages and reports.

use std::str::FromStr;

use serde::Deserialize;

/// The language of text that is shown to the user.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lang {
    #[default]
    En,
    Ja,
}

impl Lang {
    /// Returns the argument for this language.
    pub fn pick<T>(self, english: T, japanese: T) -> T {
        if self == Self::En { english } else { japanese }
    }

    /// Returns the element for this language from an `[english, japanese]` pair.
    pub fn select<T>(self, [english, japanese]: [T; 2]) -> T {
        self.pick(english, japanese)
    }

    /// Returns the ISO 639-1 code.
    pub fn code(self) -> &'static str {
        self.pick("en", "ja")
    }

    /// Formats an amount of yen.
    ///
    /// ```
    /// use tochi_model::Lang;
    ///
    /// assert_eq!(Lang::En.format_yen(1234), "¥1,234");
    /// assert_eq!(Lang::Ja.format_yen(1234), "1,234円");
    /// ```
    pub fn format_yen(self, amount: i64) -> String {
        format!("{}{}{}", self.pick("¥", ""), Self::format_thousands(amount), self.pick("", "円"))
    }

    /// Formats `number` with commas as thousands separators, which both languages use.
    pub fn format_thousands(number: i64) -> String {
        let digits = number.unsigned_abs().to_string();
        let mut text = String::from(if number < 0 { "-" } else { "" });
        for (index, digit) in digits.char_indices() {
            if index > 0 && (digits.len() - index).is_multiple_of(3) {
                text.push(',');
            }
            text.push(digit);
        }
        text
    }
}

impl FromStr for Lang {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::En, Self::Ja]
            .into_iter()
            .find(|lang| text.eq_ignore_ascii_case(lang.code()))
            .ok_or("expected en or ja")
    }
}
