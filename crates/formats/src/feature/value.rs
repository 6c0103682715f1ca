//! Property values, and their conversions to and from other types.

use std::fmt::{self, Display};

/// A string that is stored inline up to 24 bytes, which is enough for nearly all names and values.
pub type Text = compact_str::CompactString;

/// The approximate memory that a property uses for its name and value, excluding the value's text.
const PROPERTY_OVERHEAD_BYTES: usize = 64;

/// The value of a property or an ID.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    /// An integer that is too large for [`Value::Int`].
    Unsigned(u64),
    /// A finite number.
    Float(f64),
    Text(Text),
    /// An array or an object, as JSON text.
    Json(Text),
}

/// A [`Value`] that has been cast to the type of its column, for a format with typed columns.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum CellValue {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// The value of a text column or a JSON column.
    Text(Text),
}

impl CellValue {
    /// Returns the same estimate as [`Value::estimate_memory_bytes`].
    pub fn estimate_memory_bytes(&self) -> usize {
        PROPERTY_OVERHEAD_BYTES + if let Self::Text(text) = self { text.len() } else { 0 }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        i64::try_from(number).map_or(Self::Unsigned(number), Self::Int)
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        if number.is_finite() { Self::Float(number) } else { Self::Null }
    }
}

/// Converts through the shortest decimal form, so that 3.1 does not become 3.0999999046.
impl From<f32> for Value {
    fn from(number: f32) -> Self {
        number.to_string().parse::<f64>().map_or(Self::Null, Self::from)
    }
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl From<serde_json::Value> for Value {
    fn from(json: serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Null,
            Json::Bool(boolean) => Self::Bool(boolean),
            Json::Number(number) => match (number.as_i64(), number.as_u64()) {
                (Some(number), _) => Self::Int(number),
                (_, Some(number)) => Self::Unsigned(number),
                _ => number.as_f64().into(),
            },
            Json::String(text) => Self::Text(text.into()),
            nested => Self::Json(nested.to_string().into()),
        }
    }
}

impl Value {
    /// Returns the text of a [`Value::Text`].
    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Returns any numeric value as an `f64`.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Int(number) => Some(number as f64),
            Self::Unsigned(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }

    /// Estimates the memory that a property with this value uses, including its name.
    pub(crate) fn estimate_memory_bytes(&self) -> usize {
        let text_bytes =
            if let Self::Text(text) | Self::Json(text) = self { text.len() } else { 0 };
        PROPERTY_OVERHEAD_BYTES + text_bytes
    }

    /// Parses a cell of a JSON column. Invalid JSON becomes [`Value::Text`].
    pub(crate) fn from_json_text(text: &str) -> Self {
        serde_json::from_str::<serde_json::Value>(text).map_or_else(|_| text.into(), Self::from)
    }

    /// Converts binary data to hexadecimal text.
    pub(crate) fn from_binary(bytes: &[u8]) -> Self {
        Self::Text(hex::encode(bytes).into())
    }
}

impl serde::Serialize for Value {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_none(),
            Self::Bool(boolean) => boolean.serialize(serializer),
            Self::Int(number) => number.serialize(serializer),
            Self::Unsigned(number) => number.serialize(serializer),
            Self::Float(number) => number.serialize(serializer),
            Self::Text(text) => text.serialize(serializer),
            Self::Json(json) => serde_json::from_str::<serde_json::Value>(json)
                .map_err(serde::ser::Error::custom)?
                .serialize(serializer),
        }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Bool(boolean) => boolean.fmt(f),
            Self::Int(number) => number.fmt(f),
            Self::Unsigned(number) => number.fmt(f),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Text(text) | Self::Json(text) => f.write_str(text),
        }
    }
}
