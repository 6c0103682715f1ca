//! The errors of a recipe's validation, and the assertions that return them.

use std::fmt::Display;

use tochi_model::InputError;
use toml::de::{DeTable, DeValue};

use crate::recipe::FeatureLayout;

/// A rule that a recipe violates.
pub(in crate::recipe) struct RecipeError {
    /// The keys and indexes of the invalid value, as in `features/fields/2/name`.
    path: String,
    message: String,
}

pub(in crate::recipe) type ValidationResult = Result<(), RecipeError>;

pub(in crate::recipe) fn require(
    condition: bool,
    path: impl Display,
    message: impl Display,
) -> ValidationResult {
    if condition {
        Ok(())
    } else {
        Err(RecipeError { path: path.to_string(), message: message.to_string() })
    }
}

pub(super) fn require_parsable<T: std::str::FromStr<Err: Display>>(
    text: &str,
    path: String,
) -> ValidationResult {
    text.parse::<T>().map(drop).map_err(|error| RecipeError { path, message: error.to_string() })
}

impl RecipeError {
    /// Locates the error in the recipe `text`, at the longest prefix of its path that exists.
    pub fn into_input_error(self, text: &str, file: &str) -> InputError {
        let root = DeValue::Table(DeTable::parse(text).map_or_default(toml::Spanned::into_inner));
        let mut value = &root;
        let mut offset = 0;
        for step in self.path.split('/') {
            let Some(next) = value.get(step).or_else(|| value.get(step.parse::<usize>().ok()?))
            else {
                break;
            };
            (value, offset) = (next.get_ref(), next.span().start);
        }
        build_line_error(text, offset, file, &self.message)
    }
}

pub(in crate::recipe) fn require_field(
    layout: &FeatureLayout,
    name: &str,
    path: String,
) -> ValidationResult {
    require(
        layout.fields.iter().any(|field| field.name == name),
        path,
        format!("there is no field {name}"),
    )
}

pub(super) fn require_table(layout: &FeatureLayout, name: &str, path: String) -> ValidationResult {
    require(layout.tables.contains_key(name), path, format!("there is no table {name}"))
}

pub(super) fn build_line_error(text: &str, offset: usize, file: &str, message: &str) -> InputError {
    let line_index = text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    let line = text.lines().nth(line_index).unwrap_or_default().trim();
    InputError::new(file, format!("{message}\n    {line}"))
        .with_location(format!("line {}", line_index + 1))
}
