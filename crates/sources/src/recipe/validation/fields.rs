//! Validates the entries of `fields` in a [`Recipe`].

use tochi_model::layer::{AREA_CODE, CLASS, KIND, PAYLOAD};

use super::error::{ValidationResult, require, require_table};
use crate::recipe::{FeatureLayout, FieldLayout, Recipe};

impl Recipe {
    pub(super) fn validate_fields(&self, layout: &FeatureLayout) -> ValidationResult {
        for (index, field) in layout.fields.iter().enumerate() {
            let path = format!("features/fields/{index}");
            let name = field.name.as_str();
            // Some export formats compare field names case-insensitively.
            let mut reserved_names = layout.fields[..index]
                .iter()
                .map(|field| &*field.name)
                .chain([AREA_CODE, CLASS, PAYLOAD, ""])
                .chain(self.about.kinds.first().map(|_| KIND));
            require(
                !reserved_names.any(|other| other.eq_ignore_ascii_case(name)),
                &path,
                format!("{name:?} cannot name this field: it is taken"),
            )?;
            let has_column_in_file_layout = self
                .files
                .iter()
                .flat_map(|file| file.columns.iter().chain(file.columns_from.values()))
                .any(|columns| columns.contains_key(name));
            require(
                layout.reader.is_some()
                    || layout.is_derived(field)
                    || has_column_in_file_layout
                    || !field.flag_columns.is_empty()
                    || !layout.get_column_names(field, u16::MAX).is_empty(),
                &path,
                format!("{name} has no column"),
            )?;
            field.table.iter().try_for_each(|table| require_table(layout, table, path.clone()))?;
            let is_earlier_field =
                |name: &String| layout.fields[..index].iter().any(|other| other.name == *name);
            require(
                field
                    .ends_in
                    .as_ref()
                    .is_none_or(|name| field.history_from.is_some() && is_earlier_field(name)),
                &path,
                "`ends_in` requires `history_from`, and must name an earlier field",
            )?;
            require(
                field.null_if.iter_fields().all(|other| other == name || is_earlier_field(other)),
                &path,
                "`null_if` must name this field or an earlier one",
            )?;
            validate_column_options(field, &path)?;
        }
        Ok(())
    }
}

/// Validates the keys that select the columns of `field`, or a part of their text.
fn validate_column_options(field: &FieldLayout, path: &str) -> ValidationResult {
    let has_one_column = field.history_from.is_none();
    require(
        field.columns_per_year.is_none() || field.since > 0 && has_one_column,
        path,
        "`columns_per_year` requires `since`, and excludes `history_from`",
    )?;
    require(
        field.flag_columns.is_empty() || field.columns.0.is_empty() && has_one_column,
        path,
        "`flag_columns` excludes `columns` and `history_from`",
    )?;
    require(
        field.characters.is_none_or(|[first, last]| (1..=last).contains(&first)),
        path,
        "`characters` is the first and the last character, counted from 1",
    )
}
