//! A cell of a user's table, with the type and the number format that a workbook gives it.

use std::sync::Arc;

use calamine::{Data, ExcelDateTime};

use super::number_format::NumberFormat;

const SECONDS_PER_DAY: f64 = 86_400.0;

#[derive(Clone, Default)]
pub(crate) struct Cell {
    pub value: Data,
    /// The format of a number. It is `None` for other values.
    pub format: Option<Arc<NumberFormat>>,
}

impl From<Data> for Cell {
    fn from(value: Data) -> Self {
        Self { value, format: None }
    }
}

impl Cell {
    /// Returns the displayed text of a number whose format is part of its meaning, such as `060-0001`.
    pub fn display_number(&self) -> Option<String> {
        let Data::Float(number) = self.value else { return None };
        self.format.as_ref()?.display_number(number)
    }

    /// Returns the text that the user sees, except that dates, times and quantities have one notation.
    pub fn format_text(&self) -> String {
        self.display_number().unwrap_or_else(|| self.format_value())
    }

    /// Returns the value as text, regardless of its number format.
    pub fn format_value(&self) -> String {
        match &self.value {
            Data::DateTime(time) => format_time(time),
            other => other.to_string(),
        }
    }

    pub fn is_blank(&self) -> bool {
        match &self.value {
            Data::Empty => true,
            Data::String(text) => text.trim().is_empty(),
            _ => false,
        }
    }
}

/// Returns whether `time` is a duration or a time of day. Excel counts days, so a value below 1 has no date.
pub(super) fn has_no_date(time: &ExcelDateTime) -> bool {
    time.is_duration() || time.as_f64() < 1.0
}

/// Returns the date of `time` as `YYYY-MM-DD`.
pub(super) fn format_date(time: &ExcelDateTime) -> String {
    let (year, month, day, ..) = time.to_ymd_hms_milli();
    format!("{year}-{month:02}-{day:02}")
}

/// Returns `YYYY-MM-DD`, `hh:mm:ss` or both.
fn format_time(time: &ExcelDateTime) -> String {
    if has_no_date(time) {
        let sign = if time.as_f64() < 0.0 { "-" } else { "" };
        let seconds = (time.as_f64().abs() * SECONDS_PER_DAY).round() as u64;
        return format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    }
    match time.to_ymd_hms_milli() {
        (.., 0, 0, 0, _) => format_date(time),
        (.., hour, minute, second, _) => {
            format!("{} {hour:02}:{minute:02}:{second:02}", format_date(time))
        }
    }
}
