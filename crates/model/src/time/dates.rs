//! Parses dates as Japanese publishers and users write them.

use jiff::civil::Date;
use unicode_normalization::UnicodeNormalization;

/// Each era's name or initial, with the offset from its years to Gregorian years.
const ERAS: [(&str, i16); 8] = [
    ("明治", 1867),
    ("大正", 1911),
    ("昭和", 1925),
    ("平成", 1988),
    ("令和", 2018),
    ("S", 1925),
    ("H", 1988),
    ("R", 2018),
];

/// Returns the numbers of a date that starts with its year, which is converted from an era if it has one.
///
/// ```
/// use tochi_model::parse_date_numbers;
///
/// assert_eq!(parse_date_numbers("令和3年3月1日"), Some(vec![2021, 3, 1]));
/// assert_eq!(parse_date_numbers("20210301"), Some(vec![2021, 3, 1]));
/// assert_eq!(parse_date_numbers("2021年度"), Some(vec![2021]));
/// ```
pub fn parse_date_numbers(text: &str) -> Option<Vec<i16>> {
    // 元年 is the first year of an era.
    let normalized = text.nfkc().collect::<String>().trim().to_uppercase().replace('元', "1");
    if normalized.len() == "YYYYMMDD".len()
        && let Ok(date) = Date::strptime("%Y%m%d", &normalized)
    {
        return Some(vec![date.year(), date.month().into(), date.day().into()]);
    }
    let in_era =
        ERAS.iter().find_map(|&(era, offset)| Some((normalized.strip_prefix(era)?, offset)));
    let (date_text, year_offset) = in_era.unwrap_or((&normalized, 0));
    let parts = date_text.split(['-', '/', '.', '年', '度', '月', '日', ' ', 'T', ':']);
    let mut numbers: Vec<i16> = parts
        .filter(|part| !part.is_empty())
        .map(|part| part.parse::<u16>().ok()?.try_into().ok())
        .collect::<Option<_>>()?;
    let year = numbers.first_mut()?;
    *year = year.checked_add(year_offset)?;
    Some(numbers)
}
