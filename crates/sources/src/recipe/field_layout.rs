//! The entries of `fields` in a [`Recipe`](super::Recipe), which define the properties of the features.

use std::collections::BTreeMap;

use serde::Deserialize;
use tochi_formats::{Text, Value};

/// One attribute of the features.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FieldLayout {
    pub name: String,
    pub name_ja: String,
    /// `None` keeps the type that the file has.
    #[serde(rename = "type")]
    pub kind: Option<FieldType>,
    #[serde(default)]
    pub columns: ColumnNames,
    /// The first edition that has the field.
    #[serde(default)]
    pub since: u16,
    /// The number by which the field's numbered column advances with each edition after `since`.
    pub columns_per_year: Option<u16>,
    /// Whether a file may lack the column.
    #[serde(default)]
    pub optional: bool,
    /// Pairs of a column and a name. The value lists the names whose column has 1.
    #[serde(default)]
    pub flag_columns: Vec<[String; 2]>,
    /// The first and the last character of the column's text to keep, counted from 1.
    pub characters: Option<[usize; 2]>,
    /// The values of this field or of earlier ones for which this field is null.
    #[serde(default)]
    pub null_if: FieldConditions,
    /// Makes the field a series by year. Its column is of this year, and the columns that are
    /// numbered after it are of the following years, up to the edition.
    pub history_from: Option<u16>,
    /// The earlier field that the last year of a series must equal.
    pub ends_in: Option<String>,
    /// The symbol that may follow a number, such as `%`.
    pub unit: Option<String>,
    /// The width to which a code is padded with zeros.
    pub digits: Option<u8>,
    /// The code table that translates the value.
    pub table: Option<String>,
    /// Whether the tiles include the field. By default they include all but a series by year.
    pub drawn: Option<bool>,
}

/// The type that a column's values are converted to.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FieldType {
    Text,
    Integer,
    Number,
    /// The lower bound of a range such as `0.5m以上3m未満`, in metres.
    MetresFrom,
    /// The upper bound of such a range.
    MetresTo,
    /// A date, which becomes ISO 8601 text if it is written as `YYYYMMDD`.
    Date,
    /// The year of the file. The field has no column.
    Edition,
}

/// The possible names of a field's column. The first that a file has is used.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(from = "OneOrMany")]
pub(crate) struct ColumnNames(pub Vec<String>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "a string, or a list of strings")]
enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl From<OneOrMany> for ColumnNames {
    fn from(names: OneOrMany) -> Self {
        Self(match names {
            OneOrMany::One(name) => vec![name],
            OneOrMany::Many(names) => names,
        })
    }
}

/// Maps fields or columns to values. A row matches if any of them has one of its values.
#[derive(Debug, Default, PartialEq, Deserialize)]
pub(crate) struct FieldConditions(BTreeMap<String, ExpectedValues>);

#[derive(Debug, PartialEq, Deserialize)]
#[serde(from = "OneOrMany")]
struct ExpectedValues(Vec<String>);

impl From<OneOrMany> for ExpectedValues {
    fn from(values: OneOrMany) -> Self {
        Self(ColumnNames::from(values).0)
    }
}

impl FieldConditions {
    /// Iterates over the names of the tested fields.
    pub fn iter_fields(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// Returns the first field among `properties` that has one of its values, and that value.
    pub fn find_match(&self, properties: &[(Text, Value)]) -> Option<(&String, &String)> {
        self.0.iter().find_map(|(field, ExpectedValues(expected))| {
            let (_, value) = properties.iter().find(|(name, _)| name == field)?;
            Some((field, expected.iter().find(|text| is_value_equal(value, text))?))
        })
    }
}

/// Returns whether `value` is written as `text`. Null equals no text.
fn is_value_equal(value: &Value, text: &str) -> bool {
    match value {
        Value::Null => false,
        Value::Text(value) => value.trim() == text,
        other => other.to_string() == text,
    }
}
