//! The metadata of a [`Field`](super::Field): how it is labelled, compared between sources and exported.

use super::classes::Class;
use super::columns::DerivedColumn;
use crate::source::FieldGroup;

/// The metadata of one field.
#[derive(Clone, Copy)]
pub struct FieldSpec {
    /// The label in English and in Japanese.
    pub labels: [&'static str; 2],
    /// The text that is appended to a numeric value, such as `" m"`.
    pub unit_suffix: &'static str,
    /// The normalized categories that a source's codes map to, such as [`USES`](super::USES). It is
    /// empty if the field has no such categories.
    pub classes: &'static [Class],
    /// Selects the order of sources that decides between conflicting values. It is `None` if the field
    /// is not published.
    pub precedence_group: Option<FieldGroup>,
    /// The rule that decides whether two sources' values agree.
    pub tolerance: Tolerance,
    /// The name and the type of the value's column in `tochi export`.
    pub export_column: Option<(&'static str, ExportType)>,
    /// The name of the `tochi export` column for the value's code, such as `municipality_code`.
    pub code_column: Option<&'static str>,
    /// The `tochi export` columns that are computed from a value that is a list.
    pub derived_columns: &'static [DerivedColumn],
    /// The name of the value's column in `tochi match`.
    pub match_column: Option<&'static str>,
}

/// The condition under which another source's value agrees with the chosen value, which is the one
/// with the highest precedence.
#[derive(Debug, Clone, Copy)]
pub enum Tolerance {
    /// The values are equal.
    Exact,
    /// The difference is at most `absolute`, or at most `relative` times the chosen value.
    Numeric { relative: f64, absolute: f64 },
    /// The intersection over union of the shapes is at least this.
    MinIou(f64),
    /// The codes map to the same class.
    SameClass,
    /// The names are equal after normalization.
    SameName,
    /// The addresses are equal after normalization.
    SameAddress,
    /// The addresses differ at most in how specific they are.
    CompatibleAddress,
    /// One municipality includes the other, as a government-designated city (政令指定都市) includes
    /// its wards.
    NestedMunicipality,
}

/// The type of an exported column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExportType {
    Text,
    Integer,
    Float,
}

impl FieldSpec {
    /// Creates the spec of a field that is not copied from source records to buildings.
    pub(super) const fn internal(label: &'static str, label_ja: &'static str) -> Self {
        Self {
            labels: [label, label_ja],
            unit_suffix: "",
            classes: &[],
            precedence_group: None,
            tolerance: Tolerance::Exact,
            export_column: None,
            code_column: None,
            derived_columns: &[],
            match_column: None,
        }
    }

    /// Creates the spec of a building's field, whose sources have the precedence of `group`.
    pub(super) const fn published(
        label: &'static str,
        label_ja: &'static str,
        group: FieldGroup,
    ) -> Self {
        Self { precedence_group: Some(group), ..Self::internal(label, label_ja) }
    }

    pub(super) const fn with_unit(self, unit_suffix: &'static str) -> Self {
        Self { unit_suffix, ..self }
    }

    pub(super) const fn with_classes(self, classes: &'static [Class]) -> Self {
        Self { classes, ..self }
    }

    pub(super) const fn with_tolerance(self, tolerance: Tolerance) -> Self {
        Self { tolerance, ..self }
    }

    pub(super) const fn with_export_column(
        self,
        name: &'static str,
        export_type: ExportType,
    ) -> Self {
        Self { export_column: Some((name, export_type)), ..self }
    }

    pub(super) const fn with_code_column(self, name: &'static str) -> Self {
        Self { code_column: Some(name), ..self }
    }

    pub(super) const fn with_derived_columns(
        self,
        derived_columns: &'static [DerivedColumn],
    ) -> Self {
        Self { derived_columns, ..self }
    }

    pub(super) const fn with_match_column(self, name: &'static str) -> Self {
        Self { match_column: Some(name), ..self }
    }
}
