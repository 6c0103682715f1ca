//! Maps the columns of a file to the fields of a layer's [`Recipe`](crate::Recipe), and converts their
//! values.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use tochi_formats::{Feature, FileEntry, Text, Value};
use tochi_model::layer::KIND;
use tochi_model::{Check, Diagnostic, Diagnostics, InputError};
use unicode_normalization::UnicodeNormalization;

use super::{ReadContext, numbers};
use crate::parse::{UnlistedCodes, is_same_heading};
use crate::recipe::{
    FeatureLayout, FieldLayout, FieldType, FileLayout, advance_column_number, list_column_spellings,
};

/// A series that differs from its `ends_in` field in more than one row of this many has moved. Fewer
/// differences are the publisher's own errors.
const ROWS_PER_HISTORY_MISMATCH: usize = 20;

/// Converts the rows of one file.
pub struct FieldMapper<'a> {
    context: ReadContext<'a>,
    layout: &'a FeatureLayout,
    file_layout: &'a FileLayout,
    file: &'a FileEntry,
    /// The value of an `edition` field: the year in the name of a ZIP member, or else the edition's.
    year: Option<u16>,
    /// The column names, indexed by field, then by year, then by alternative name. A field has no
    /// column if the edition lacks it, and several if it is a series by year or has `flag_columns`.
    expected_columns: Vec<Vec<Vec<String>>>,
}

/// What the conversion of rows found wrong with their values.
#[derive(Default)]
pub struct ValueProblems {
    pub unknown_codes: UnlistedCodes,
    /// The rows whose series does not end in the value of its `ends_in` field.
    pub history_mismatches: Diagnostic,
}

/// A column's index among the file's columns, and its name in the file. `None` if the file lacks it.
/// A row that omits columns can have it at another index.
type ColumnRef<'a> = Option<(usize, &'a Text)>;

/// Returns the error for a `file` whose structure differs from what its reader expects.
pub fn build_layout_error(file: &FileEntry, cause: impl std::fmt::Display) -> InputError {
    file.error(format!("unknown layout: {cause}")).with_check(Check::Column)
}

impl<'a> FieldMapper<'a> {
    /// Resolves the column names for the edition. Fails if the recipe has none for a field.
    pub fn new(
        context: ReadContext<'a>,
        file_layout: &'a FileLayout,
        file: &'a FileEntry,
    ) -> Result<Self> {
        let layout = context.get_feature_layout()?;
        // An undated file is read with the newest columns.
        let year = context.edition.year().unwrap_or(u16::MAX);
        let list_columns = |field: &FieldLayout| {
            if !field.flag_columns.is_empty() {
                let columns = field.flag_columns.iter().filter(|_| year >= field.since);
                return Ok(columns.map(|[column, _]| vec![column.clone()]).collect());
            }
            // The file layout's columns override the field's. A field has no column before its first
            // edition (`since`), or if it is derived from the file's year or the class.
            let names = match file_layout.get_column_names(&field.name, year) {
                Some(names) => names,
                None if year < field.since || layout.is_derived(field) => &[],
                None => match layout.get_column_names(field, year) {
                    [] => bail!(build_layout_error(
                        file,
                        format!("the recipe of {} has no columns for {year}", context.recipe.name)
                    )),
                    names => names,
                },
            };
            if names.is_empty() {
                return Ok(Vec::new());
            }
            if let Some(step) = field.columns_per_year {
                ensure!(
                    context.edition.is_dated(),
                    file.error(format!(
                        "the column of {} depends on the year; give --edition",
                        field.name
                    ))
                );
                let offset = year.saturating_sub(field.since).saturating_mul(step);
                let names = names.iter().map(|name| advance_column_number(name, offset));
                return Ok(vec![names.collect()]);
            }
            let first_year = field.history_from.unwrap_or(year);
            let list_names = |column_year| {
                names
                    .iter()
                    .flat_map(|name| list_column_spellings(name, first_year, column_year))
                    .collect()
            };
            Ok((first_year..=year).map(list_names).collect())
        };
        let expected_columns = layout.fields.iter().map(list_columns).collect::<Result<_>>()?;
        let member_year = file.zip().and_then(|_| context.recipe.parse_file_name(file).year);
        let file_year = member_year.or(context.edition.year());
        Ok(Self { context, layout, file_layout, file, year: file_year, expected_columns })
    }

    /// Fails unless `file_columns` includes every expected column that is not optional.
    pub fn require_columns(&self, file_columns: &[Text]) -> Result<()> {
        let fields = self.layout.fields.iter().zip(&self.expected_columns);
        if let Some(names) = fields
            .filter(|(field, _)| !field.optional)
            .flat_map(|(_, columns)| columns)
            .find(|names| find_column(file_columns, names).is_none())
        {
            bail!(build_layout_error(
                self.file,
                format!("no column {} among {}", names.join(" or "), file_columns.join(", "))
            ));
        }
        Ok(())
    }

    /// Returns whether the recipe reads the file's column `name`.
    pub fn uses_column(&self, name: &str) -> bool {
        let field_columns = self.expected_columns.iter().flatten().flatten();
        let mut names = field_columns.chain(self.layout.leave_out.iter_fields());
        names.any(|expected| is_same_heading(expected, name))
    }

    /// Returns the index of the column of the field `name` among `file_columns`.
    pub fn find_field_column(&self, name: &str, file_columns: &[Text]) -> Option<usize> {
        let field_index = self.layout.fields.iter().position(|field| field.name == name)?;
        Some(find_column(file_columns, self.expected_columns[field_index].first()?)?.0)
    }

    /// Replaces the properties of `rows` with the recipe's fields. `file_columns` is the union of the
    /// rows' columns.
    pub fn convert_rows(
        &self,
        rows: &mut [Feature],
        file_columns: &[Text],
        problems: &mut ValueProblems,
    ) -> Result<()> {
        let columns: Vec<Vec<_>> = self
            .expected_columns
            .iter()
            .map(|names_by_year| {
                names_by_year.iter().map(|names| find_column(file_columns, names)).collect()
            })
            .collect();
        let converted = rows.iter_mut().try_for_each(|row| {
            row.properties = self.map_row(row, &columns, problems)?;
            row.id = Value::Null;
            self.context.classify_feature(
                row,
                self.file_layout.class_table(),
                &mut problems.unknown_codes,
            );
            self.check_year(row)
        });
        // If a column is missing, the others have probably moved, so report that instead of the value.
        converted.or_else(|error| self.require_columns(file_columns).and(Err(error)))
    }

    /// Fails if the recipe's `year` field differs from the edition.
    fn check_year(&self, feature: &Feature) -> Result<()> {
        let (Some(field), Some(year)) = (&self.layout.year, self.context.edition.year()) else {
            return Ok(());
        };
        let value = feature.get(field).unwrap_or(&Value::Null).to_string();
        let cause = || {
            format!(
                "{field} is {value:?}, expected the edition {year}; either the edition is wrong, or the columns have moved"
            )
        };
        ensure!(
            value.parse() == Ok(year),
            self.file.error(cause()).with_location(feature.location).with_check(Check::Column)
        );
        Ok(())
    }

    /// Fails if so many of `row_count` rows are `mismatches` that the columns of a series have moved.
    /// Otherwise reports them in `diagnostics`.
    pub fn check_history(
        &self,
        mismatches: Diagnostic,
        row_count: usize,
        diagnostics: &mut Diagnostics,
    ) -> Result<()> {
        ensure!(
            mismatches.count as usize * ROWS_PER_HISTORY_MISMATCH <= row_count,
            build_layout_error(
                self.file,
                format!(
                    "the history does not end in the current value, so the columns have moved; of {row_count} rows, that affects {mismatches}"
                )
            )
        );
        diagnostics
            .extend("features whose history does not end in their current value", mismatches);
        Ok(())
    }

    /// Records `row` as a mismatch unless the last year of `history` equals the `ends_in` field of
    /// `field` among `values`. A history has 0 for a missing value.
    fn compare_last_year(
        &self,
        field: &FieldLayout,
        history: &[Value],
        values: &[(Text, Value)],
        row: &Feature,
        problems: &mut ValueProblems,
    ) {
        let Some(ends_in) = &field.ends_in else { return };
        let current_value = values.iter().find(|(name, _)| name == ends_in).map(|(_, value)| value);
        let [last, current] = [history.last(), current_value]
            .map(|value| value.and_then(Value::as_f64).unwrap_or(0.0));
        if last.total_cmp(&current).is_ne() {
            problems.history_mismatches.add(format_args!(
                "{}, {}: {} ends in {last}, and {ends_in} is {current}",
                self.file.name(),
                row.location,
                field.name
            ));
        }
    }

    /// Returns the properties of `row`. `columns` is indexed by field and then by year.
    fn map_row(
        &self,
        row: &Feature,
        columns: &[Vec<ColumnRef<'_>>],
        problems: &mut ValueProblems,
    ) -> Result<Vec<(Text, Value)>> {
        // The spare capacity is for the kind, the class and the area code.
        let mut values = Vec::<(Text, Value)>::with_capacity(columns.len() + 3);
        values.extend(
            self.file_layout.kind.as_deref().map(|kind| (Text::const_new(KIND), kind.into())),
        );
        for (field, columns) in self.layout.fields.iter().zip(columns) {
            // A unit conversion, which applies if an earlier field of this row has a given value.
            let division = self.file_layout.divide.as_ref().filter(|division| {
                let [condition_field, condition_value] = &division.when;
                division.fields.contains(&field.name)
                    && values.iter().any(|(name, value)| {
                        name == condition_field && value.to_string() == *condition_value
                    })
            });
            let read_column = |column, field_type| {
                let value = self.parse_value(row, column, field, field_type)?;
                anyhow::Ok(division.zip(value.as_f64()).map_or(value, |(division, number)| {
                    numbers::to_number_value(number / division.by)
                }))
            };
            let value = match (field.history_from, columns.first()) {
                _ if field.kind == Some(FieldType::Edition) => self.year.map(i64::from).into(),
                (_, None) => Value::Null,
                _ if !field.flag_columns.is_empty() => self.read_flags(row, columns, field)?,
                (None, Some(&column)) => read_column(column, field.kind)?,
                (Some(first_year), _) => {
                    let field_type = field.kind.or(Some(FieldType::Number));
                    let read_year = |&column| read_column(column, field_type);
                    let history: Vec<_> = columns.iter().map(read_year).collect::<Result<_>>()?;
                    self.compare_last_year(field, &history, &values, row, problems);
                    build_history(first_year, history)?
                }
            };
            // A spreadsheet drops a code's leading zeros, and can append `.0`. NFKC normalization
            // converts full-width digits to ASCII.
            let value = match (field.digits.map(usize::from), &value) {
                (Some(digits), Value::Text(code)) => {
                    let code: String = code.nfkc().collect();
                    format!("{:0>digits$}", code.strip_suffix(".0").unwrap_or(&code))
                        .as_str()
                        .into()
                }
                _ => value,
            };
            let value = match &field.table {
                Some(table) if value != Value::Null => self
                    .context
                    .decode_code(
                        table,
                        &value.to_string(),
                        row.location,
                        &mut problems.unknown_codes,
                    )
                    .into(),
                _ => value,
            };
            values.push((field.name.as_str().into(), value));
            if field.null_if.find_match(&values).is_some()
                && let Some((_, value)) = values.last_mut()
            {
                *value = Value::Null;
            }
        }
        Ok(values)
    }

    /// Returns the names of those `flag_columns` of `field` that have 1, separated by commas.
    fn read_flags(
        &self,
        row: &Feature,
        columns: &[ColumnRef<'_>],
        field: &FieldLayout,
    ) -> Result<Value> {
        let mut set_names = Vec::new();
        for (&column, [column_name, name]) in columns.iter().zip(&field.flag_columns) {
            match self.parse_value(row, column, field, Some(FieldType::Integer))? {
                Value::Null | Value::Int(0) => {}
                Value::Int(1) => set_names.push(name.as_str()),
                other => {
                    bail!(self.build_value_error(row, column_name, &other.to_string(), "0 or 1"))
                }
            }
        }
        Ok(super::to_text_value(&set_names.join(",")))
    }

    fn build_value_error(
        &self,
        row: &Feature,
        column: &str,
        text: &str,
        expected: &str,
    ) -> InputError {
        self.file
            .error(format!("{column} has {text:?}, which is not {expected}"))
            .with_location(row.location)
            .with_check(Check::Column)
    }

    /// Parses the cell of `row` in `column` as `field_type`. A missing or blank cell is null.
    fn parse_value(
        &self,
        row: &Feature,
        column: ColumnRef<'_>,
        field: &FieldLayout,
        field_type: Option<FieldType>,
    ) -> Result<Value> {
        let Some((index, column)) = column else { return Ok(Value::Null) };
        let value_at_index =
            row.properties.get(index).filter(|(name, _)| name == column).map(|(_, value)| value);
        let Some(value) = value_at_index.or_else(|| row.get(column)) else {
            return Ok(Value::Null);
        };
        let text = compact_str::ToCompactString::to_compact_string(value);
        let text = text.trim();
        if text.is_empty() || self.layout.empty.iter().any(|empty| empty == text) {
            return Ok(Value::Null);
        }
        let text = match field.characters {
            Some(range) => slice_characters(text, range).ok_or_else(|| {
                let expected = format!("at least {} characters long", range[1]);
                self.build_value_error(row, column, text, &expected)
            })?,
            None => text,
        };
        let number = field.unit.as_deref().and_then(|unit| text.strip_suffix(unit)).unwrap_or(text);
        let (parsed, expected) = match field_type {
            None if !matches!(value, Value::Text(_)) && field.characters.is_none() => {
                return Ok(value.clone());
            }
            None | Some(FieldType::Text | FieldType::Edition) => {
                let Some(names) = self.layout.flags.get(column.as_str()) else {
                    return Ok(text.into());
                };
                (decode_flags(text, names), "a digit 0 or 1 for each flag")
            }
            Some(FieldType::Date) => return Ok(numbers::normalize_date(text)),
            Some(FieldType::Number) => {
                (numbers::parse_number(number).map(Value::Float), "a number")
            }
            Some(FieldType::Integer) => {
                let parse_integral_float = || {
                    numbers::parse_number(number)
                        .map(numbers::to_number_value)
                        .filter(|value| matches!(value, Value::Int(_)))
                };
                (
                    number.parse().ok().map(Value::Int).or_else(parse_integral_float),
                    "a whole number",
                )
            }
            // A range is `[lower, upper]`: `MetresFrom` selects index 0, and `MetresTo` index 1.
            Some(bound @ (FieldType::MetresFrom | FieldType::MetresTo)) => (
                numbers::parse_depth_range(text)
                    .map(|range| range[usize::from(bound == FieldType::MetresTo)].into()),
                "a range in metres",
            ),
        };
        Ok(parsed.ok_or_else(|| self.build_value_error(row, column, text, expected))?)
    }
}

/// Returns the characters `first` to `last` of `text`, counted from 1, or `None` if it is shorter.
fn slice_characters(text: &str, [first, last]: [usize; 2]) -> Option<&str> {
    let mut offsets = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
    let start = offsets.nth(first.checked_sub(1)?)?;
    text.get(start..offsets.nth(last.checked_sub(first)?)?)
}

/// Finds the first of `names` in `file_columns`, and prefers an exact spelling to an equivalent one.
fn find_column<'a>(file_columns: &'a [Text], names: &[String]) -> ColumnRef<'a> {
    names.iter().find_map(|name| {
        let mut columns = file_columns.iter().enumerate();
        let exact = columns.clone().find(|(_, column)| column.as_str() == name);
        exact.or_else(|| columns.find(|(_, column)| is_same_heading(name, column)))
    })
}

/// Returns a JSON object that maps consecutive years to `values`. Null and 0 are omitted.
fn build_history(first_year: u16, values: Vec<Value>) -> Result<Value> {
    let mut years = BTreeMap::new();
    for (year, value) in (first_year..).zip(values) {
        match value {
            Value::Null | Value::Int(0) | Value::Float(0.0) => None,
            Value::Int(number) => years.insert(year, serde_json::Value::from(number)),
            Value::Float(number) => years.insert(year, number.into()),
            other => years.insert(year, other.to_string().into()),
        };
    }
    Ok(Value::Json(serde_json::to_string(&years)?.as_str().into()))
}

/// Returns the `names` whose digits in `text` are 1, separated by commas, or null if there is none.
/// Returns `None` if `text` has other characters than 0 and 1, or too few of them.
fn decode_flags(text: &str, names: &[String]) -> Option<Value> {
    if text.len() < names.len() || !text.bytes().all(|digit| matches!(digit, b'0' | b'1')) {
        return None;
    }
    let set_names: Vec<_> = names
        .iter()
        .zip(text.bytes())
        .filter(|(name, digit)| *digit == b'1' && !name.is_empty())
        .map(|(name, _)| name.as_str())
        .collect();
    Some(super::to_text_value(&set_names.join(",")))
}
