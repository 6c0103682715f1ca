//! Converts the physical values of a leaf column by its logical type.

use compact_str::{ToCompactString, format_compact};
use jiff::SignedDuration;
use jiff::civil::DateTime;
use num_bigint::BigInt;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as PhysicalType};
use parquet::schema::types::Type as SchemaNode;

use super::arrow_schema::ArrowField;
use super::leaf::PhysicalValue;
use crate::feature::wkb;
use crate::{Text, Value};

const NS_PER_MILLISECOND: i64 = 1_000_000;
const NS_PER_MICROSECOND: i64 = 1_000;
const NS_PER_SECOND: i64 = 1_000_000_000;
const NS_PER_DAY: i64 = 86_400 * NS_PER_SECOND;
const UNIX_EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
/// The Julian day number of [`UNIX_EPOCH`].
const UNIX_EPOCH_JULIAN_DAY: i128 = 2_440_588;

/// The logical type of a leaf column. `unit_ns` is the number of nanoseconds in one unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ScalarType {
    /// A boolean, a signed integer or a floating-point number.
    Plain,
    /// A boolean that is stored as an integer.
    Bool8,
    Unsigned,
    Float16,
    Decimal {
        scale: i32,
    },
    Date,
    Time {
        unit_ns: i64,
    },
    Timestamp {
        unit_ns: i64,
        is_utc: bool,
    },
    Duration {
        unit_ns: i64,
    },
    Interval,
    Text,
    Json,
    Uuid,
    Binary,
    Wkb,
}

impl ScalarType {
    /// Returns the type of the primitive `field`, whose counterpart in the Arrow schema is `arrow`.
    pub(super) fn from_field(field: &SchemaNode, arrow: Option<ArrowField<'_>>) -> Self {
        let get_unit_ns = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => NS_PER_MILLISECOND,
            TimeUnit::MICROS => NS_PER_MICROSECOND,
            TimeUnit::NANOS => 1,
        };
        if let Some(unit_ns) = arrow.and_then(ArrowField::get_duration_unit_ns) {
            return Self::Duration { unit_ns };
        }
        match (
            arrow.and_then(ArrowField::get_extension_name),
            field.get_basic_info().logical_type_ref(),
        ) {
            (Some("arrow.bool8"), _) => Self::Bool8,
            (Some("arrow.json"), _) => Self::Json,
            (Some("arrow.uuid"), _) | (_, Some(LogicalType::Uuid)) => Self::Uuid,
            (_, Some(LogicalType::Float16)) => Self::Float16,
            (_, Some(LogicalType::Geometry(_) | LogicalType::Geography(_))) => Self::Wkb,
            (_, Some(LogicalType::Time(time))) => Self::Time { unit_ns: get_unit_ns(&time.unit) },
            (_, Some(LogicalType::Timestamp(timestamp))) => Self::Timestamp {
                unit_ns: get_unit_ns(&timestamp.unit),
                is_utc: timestamp.is_adjusted_to_u_t_c,
            },
            _ => Self::from_converted_type(field, arrow),
        }
    }

    /// Interprets the legacy annotation, which the `parquet` crate also derives from a logical type.
    fn from_converted_type(field: &SchemaNode, arrow: Option<ArrowField<'_>>) -> Self {
        use ConvertedType as Converted;
        match (field.get_basic_info().converted_type(), field.get_physical_type()) {
            (Converted::UTF8 | Converted::ENUM, _) => Self::Text,
            (Converted::JSON, _) => Self::Json,
            (Converted::DECIMAL, _) => Self::Decimal { scale: field.get_scale() },
            (Converted::DATE, _) => Self::Date,
            (Converted::TIME_MILLIS, _) => Self::Time { unit_ns: NS_PER_MILLISECOND },
            (Converted::TIME_MICROS, _) => Self::Time { unit_ns: NS_PER_MICROSECOND },
            (Converted::TIMESTAMP_MILLIS, _) => {
                Self::Timestamp { unit_ns: NS_PER_MILLISECOND, is_utc: true }
            }
            (Converted::TIMESTAMP_MICROS, _) => {
                Self::Timestamp { unit_ns: NS_PER_MICROSECOND, is_utc: true }
            }
            (Converted::UINT_32 | Converted::UINT_64, _) => Self::Unsigned,
            (Converted::INTERVAL, _) => Self::Interval,
            (_, PhysicalType::INT96) => {
                Self::Timestamp { unit_ns: 1, is_utc: arrow.is_some_and(ArrowField::has_time_zone) }
            }
            (_, PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY) => Self::Binary,
            _ => Self::Plain,
        }
    }

    /// Converts `value`, or returns the reason why it is invalid.
    pub(super) fn convert_value(self, value: PhysicalValue<'_>) -> Result<Value, String> {
        Ok(match (self, value) {
            (_, PhysicalValue::Bool(boolean)) => Value::Bool(boolean),
            (_, PhysicalValue::Float(number)) => number.into(),
            (_, PhysicalValue::Double(number)) => number.into(),
            (_, PhysicalValue::Bytes(bytes)) => self.convert_bytes(bytes)?,
            (Self::Unsigned, PhysicalValue::Int32(number)) => {
                Value::Int(number.cast_unsigned().into())
            }
            (_, PhysicalValue::Int32(number)) => self.convert_integer(number.into())?,
            (_, PhysicalValue::Int64(number)) => self.convert_integer(number)?,
            (_, PhysicalValue::Int96(timestamp)) => {
                let words = timestamp.data();
                let day = i128::from(words[2].cast_signed()) - UNIX_EPOCH_JULIAN_DAY;
                let time_ns = ((u64::from(words[1]) << 32) + u64::from(words[0])).cast_signed();
                let is_utc = matches!(self, Self::Timestamp { is_utc: true, .. });
                format_timestamp(day * i128::from(NS_PER_DAY) + i128::from(time_ns), is_utc)?
            }
        })
    }

    fn convert_integer(self, number: i64) -> Result<Value, String> {
        let to_ns = |unit_ns: i64| i128::from(number) * i128::from(unit_ns);
        // DuckDB stores an infinite date or timestamp as the largest number of its type.
        let is_infinite = match self {
            Self::Date => number.unsigned_abs() == u64::from(i32::MAX.cast_unsigned()),
            Self::Timestamp { .. } => number.unsigned_abs() == i64::MAX.cast_unsigned(),
            _ => false,
        };
        Ok(match self {
            _ if is_infinite => Value::from(if number < 0 { "-infinity" } else { "infinity" }),
            Self::Bool8 => Value::Bool(number != 0),
            Self::Unsigned => number.cast_unsigned().into(),
            Self::Decimal { scale } => convert_decimal(&number.to_compact_string(), scale),
            Self::Date => Value::Text(add_to_epoch(to_ns(NS_PER_DAY))?.date().to_compact_string()),
            Self::Timestamp { unit_ns, is_utc } => format_timestamp(to_ns(unit_ns), is_utc)?,
            // DuckDB allows the end of the day.
            Self::Time { unit_ns } if to_ns(unit_ns) == i128::from(NS_PER_DAY) => "24:00:00".into(),
            Self::Time { unit_ns } if (0..i128::from(NS_PER_DAY)).contains(&to_ns(unit_ns)) => {
                Value::Text(add_to_epoch(to_ns(unit_ns))?.time().to_compact_string())
            }
            Self::Time { .. } => return Err(format!("the time of day {number} is out of range")),
            Self::Duration { unit_ns } => SignedDuration::try_from_nanos_i128(to_ns(unit_ns))
                .map_or(Value::Int(number), |duration| Value::Text(duration.to_compact_string())),
            _ => Value::Int(number),
        })
    }

    fn convert_bytes(self, bytes: &[u8]) -> Result<Value, String> {
        Ok(match (self, bytes) {
            (Self::Text, _) => decode_text(bytes)?.into(),
            (Self::Json, _) => Value::from_json_text(decode_text(bytes)?),
            (Self::Float16, &[low, high]) => half::f16::from_le_bytes([low, high]).to_f32().into(),
            (Self::Decimal { scale }, _) => {
                convert_decimal(&BigInt::from_signed_bytes_be(bytes).to_string(), scale)
            }
            (Self::Uuid, _) if bytes.len() == 16 => {
                let groups =
                    [0..4, 4..6, 6..8, 8..10, 10..16].map(|range| hex::encode(&bytes[range]));
                Value::Text(groups.join("-").into())
            }
            (Self::Interval, _) if bytes.len() == 12 => {
                let [months, days, milliseconds] =
                    std::array::from_fn(|index| i32::from_le_bytes(bytes.as_chunks().0[index]));
                let seconds = f64::from(milliseconds.cast_unsigned()) / 1000.0;
                Value::Text(format_compact!("P{months}M{days}DT{seconds}S"))
            }
            (Self::Wkb, _) => convert_wkb_to_text(bytes),
            _ => Value::from_binary(bytes),
        })
    }
}

pub(super) fn decode_text(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes).map_err(|_| "the text is not valid UTF-8".to_owned())
}

/// Converts a geometry that is only a property to WKT. A curve stays WKB, in hexadecimal.
pub(super) fn convert_wkb_to_text(bytes: &[u8]) -> Value {
    let (mut geometry, srid) = wkb::split_srid(bytes);
    let is_valid = wkb::transform_in_place(&mut geometry, &Ok).is_ok();
    match (is_valid.then(|| wkb::format_wkt(&geometry)), srid) {
        (Some(Ok(text)), None) => Value::Text(text.into()),
        (Some(Ok(text)), Some(srid)) => Value::Text(format_compact!("SRID={srid};{text}")),
        _ => Value::from_binary(bytes),
    }
}

fn add_to_epoch(nanoseconds: i128) -> Result<DateTime, String> {
    SignedDuration::try_from_nanos_i128(nanoseconds)
        .and_then(|duration| UNIX_EPOCH.checked_add(duration).ok())
        .ok_or_else(|| "the date is outside the years -9999 to 9999".to_owned())
}

/// Formats the time at `nanoseconds` after the Unix epoch as ISO 8601.
fn format_timestamp(nanoseconds: i128, is_utc: bool) -> Result<Value, String> {
    let suffix = if is_utc { "Z" } else { "" };
    Ok(Value::Text(format_compact!("{}{suffix}", add_to_epoch(nanoseconds)?)))
}

/// Converts the integer `unscaled`, divided by 10 to the power of `scale`. The result is text if a
/// number would lose digits.
fn convert_decimal(unscaled: &str, scale: i32) -> Value {
    let (sign, digits) = unscaled.strip_prefix('-').map_or(("", unscaled), |digits| ("-", digits));
    // The `parquet` crate rejects a negative scale.
    let scale = scale.unsigned_abs() as usize;
    if scale == 0 {
        return unscaled.parse().map_or_else(|_| unscaled.into(), Value::Int);
    }
    let mut text = Text::from(sign);
    text.extend(std::iter::repeat_n('0', (scale + 1).saturating_sub(digits.len())));
    text.push_str(digits);
    text.insert(text.len() - scale, '.');
    let shortest_text = text.trim_end_matches('0').trim_end_matches('.');
    match text.parse::<f64>() {
        Ok(number) if format_compact!("{number}") == shortest_text => Value::Float(number),
        _ => Value::Text(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimal_is_a_number_unless_that_loses_digits() {
        for (unscaled, scale, expected) in [
            ("-5", 3, Value::Float(-0.005)),
            ("0", 2, Value::Float(0.0)),
            ("100000", 2, Value::Float(1000.0)),
            ("9007199254740993", 0, Value::Int(9_007_199_254_740_993)),
            ("90071992547409930", 1, Value::from("9007199254740993.0")),
            ("-99999999999999999999", 0, Value::from("-99999999999999999999")),
        ] {
            assert_eq!(convert_decimal(unscaled, scale), expected, "{unscaled}");
        }
    }

    #[test]
    fn date_beyond_the_year_9999_is_rejected() {
        let error = ScalarType::Date.convert_value(PhysicalValue::Int32(3_000_000)).unwrap_err();
        assert!(error.contains("outside the years"), "{error}");
    }
}
