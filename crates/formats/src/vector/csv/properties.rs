//! Determines the names and the types of the columns of a table that become properties.

use anyhow::{Result, ensure};
use compact_str::ToCompactString;

use super::geometry_columns::GeometryColumns;
use crate::feature::make_names_unique;
use crate::table::formula::unescape_formula;
use crate::{FileEntry, Text, Value, ValueType};

const MAX_CSVT_BYTES: u64 = 1 << 20;
/// The number of digits that an `f64` always preserves. Spreadsheets and web maps round longer integers.
const MAX_EXACT_DIGITS: usize = f64::DIGITS as usize;

/// A column that becomes a property.
#[derive(Clone)]
pub(crate) struct PropertyColumn {
    pub index: usize,
    pub name: Text,
    /// `None` if the type is unknown, in which case cells are read as text.
    pub kind: Option<ValueType>,
}

/// Lists the columns other than `geometry`. An empty or repeated name gets its column number as a suffix.
pub(crate) fn list_property_columns(
    names: &[Text],
    geometry: GeometryColumns,
) -> Vec<PropertyColumn> {
    let labels: Vec<_> = (1..)
        .zip(names)
        .map(|(number, name)| match unescape_formula(name) {
            "" => format!("_{number}"),
            name => name.to_owned(),
        })
        .collect();
    let unique_names = make_names_unique(labels.iter().map(String::as_str)).into_iter().enumerate();
    unique_names
        .filter(|&(index, _)| !geometry.contains(index))
        .map(|(index, name)| PropertyColumn { index, name, kind: None })
        .collect()
}

/// Removes the columns with neither a name nor a value, which spreadsheet applications add.
pub(crate) fn remove_empty_columns(columns: &mut Vec<PropertyColumn>, names: &[Text]) {
    columns.retain(|column| column.kind.is_some() || !names[column.index].is_empty());
}

/// Reads column types from a `.csvt` file, which has GDAL's names such as `Real(10.7)`.
pub(super) fn read_declared_types(csvt: &FileEntry, column_count: usize) -> Result<Vec<ValueType>> {
    let text = csvt.read_head_text(MAX_CSVT_BYTES)?.to_lowercase();
    // The first match applies, since a name can have two keywords: `Integer(Boolean)`, `IntegerList`.
    let keywords = [
        ("boolean", ValueType::Bool),
        ("json", ValueType::Json),
        ("list", ValueType::Text),
        ("integer", ValueType::Int),
        ("real", ValueType::Float),
    ];
    let parse_type = |name: &str| {
        keywords
            .iter()
            .find(|(word, _)| name.contains(word))
            .map_or(ValueType::Text, |&(_, kind)| kind)
    };
    let types: Vec<_> = text.split(',').map(parse_type).collect();
    ensure!(
        types.len() == column_count,
        csvt.error(format!(
            "the file declares {} types, expected {column_count} (one for each column); fix or remove it",
            types.len()
        ))
    );
    Ok(types)
}

/// Parses the non-empty `text` of a cell, or returns `None` if it is not of the type `kind`.
pub(super) fn parse_value(text: &str, kind: ValueType) -> Option<Value> {
    match kind {
        ValueType::Bool => match text.to_lowercase().as_str() {
            "1" | "true" => Some(Value::Bool(true)),
            "0" | "false" => Some(Value::Bool(false)),
            _ => None,
        },
        ValueType::Int => text.parse().ok().map(Value::Int),
        ValueType::Float => fast_float2::parse::<f64, _>(text).ok().map(Value::from),
        ValueType::Json => Some(Value::from_json_text(unescape_formula(text))),
        ValueType::Text => Some(unescape_formula(text).into()),
    }
}

/// Infers the type of a cell. It is a number only if that preserves every digit, so codes such as
/// `01101`, `+81`, `1.10` and `1E5` are text.
pub(super) fn infer_type(cell: &[u8]) -> ValueType {
    let unsigned = cell.strip_prefix(b"-").unwrap_or(cell);
    let (integer, rest) = split_digits(unsigned);
    if matches!(integer, [] | [b'0', _, ..]) {
        return ValueType::Text;
    }
    if rest.is_empty() {
        let is_exact = integer.len() <= MAX_EXACT_DIGITS && cell != b"-0";
        return if is_exact { ValueType::Int } else { ValueType::Text };
    }
    let (fraction, exponent) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
    let is_decimal = !matches!(fraction, [] | [.., _, b'0']) && exponent.is_empty();
    if is_decimal && integer.len() + fraction.len() <= MAX_EXACT_DIGITS {
        return ValueType::Float;
    }
    // Programs write an exponent after a fraction, or with a sign and two digits.
    let is_scientific = match exponent {
        [b'e' | b'E', b'+' | b'-', _, _, ..] => true,
        [b'e' | b'E', ..] => !fraction.is_empty(),
        _ => false,
    };
    let preserves_digits = |number: f64| {
        extract_significant_digits(number.to_compact_string().as_bytes())
            == extract_significant_digits(cell)
    };
    if (is_decimal || is_scientific) && fast_float2::parse(cell).is_ok_and(preserves_digits) {
        ValueType::Float
    } else {
        ValueType::Text
    }
}

/// Splits `bytes` after its leading digits.
fn split_digits(bytes: &[u8]) -> (&[u8], &[u8]) {
    bytes.split_at(bytes.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// Returns the digits of the mantissa of `number`, without leading and trailing zeros.
fn extract_significant_digits(number: &[u8]) -> Text {
    let mantissa = number.iter().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
    let digits: Text =
        mantissa.filter(|byte| byte.is_ascii_digit()).map(|&byte| char::from(byte)).collect();
    digits.trim_matches('0').into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_a_number_only_if_that_preserves_its_digits() {
        for (expected, cells) in [
            (ValueType::Int, "0 -7 1200 999999999999999"),
            (ValueType::Float, "1.1 12.0 -0.05 0.30000000000000004 1.50E+03 1e-07 2.5e3"),
            (ValueType::Text, "1.10 1.00 01 00.5 +81 -0 1. .5 1.2.3 1E5 1E-5 1,200 NaN inf -"),
            (ValueType::Text, "1234567890123456 0.12345678901234567891 1.5e999 1.5e-999 1.5e"),
        ] {
            for cell in cells.split(' ') {
                assert_eq!(infer_type(cell.as_bytes()), expected, "{cell}");
            }
        }
    }
}
