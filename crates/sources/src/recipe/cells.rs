//! The `[features.cells]` table of a [`Recipe`], which makes each row a cell of the standard grid
//! (mesh, JIS X 0410).

use serde::Deserialize;
use tochi_model::layer::MESH_CODE;

use super::validation::{ValidationResult, require, require_field};
use super::{FeatureLayout, FieldType, Recipe};

/// The rules for rows that are identified by the field [`MESH_CODE`].
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CellLayout {
    /// The fields that cannot be negative, and that are summed if several prefectures' files have a cell.
    #[serde(default)]
    pub counts: Vec<String>,
    #[serde(default)]
    pub masks: Vec<Mask>,
    #[serde(default)]
    pub ranges: Vec<ValueRange>,
    #[serde(default)]
    pub percentages: Vec<Percentage>,
    /// The class of a cell to which `[features.class]` gives none.
    pub default_class: Option<String>,
}

/// Sets `fields` to null in the rows that match `when`, because their values are placeholders.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Mask {
    /// The name of a field, and the value that it must have.
    pub when: [String; 2],
    pub fields: Vec<String>,
}

/// The inclusive bounds of the valid values of `fields`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ValueRange {
    pub min: f64,
    pub max: f64,
    pub fields: Vec<String>,
}

/// Derives `field` as `part` in percent of the sum of `whole`, plus `offset`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Percentage {
    pub field: String,
    pub part: String,
    pub whole: Vec<String>,
    #[serde(default)]
    pub offset: f64,
}

impl CellLayout {
    /// The field that has the nominal side of the cell in metres, if the recipe declares it.
    pub const SIZE_FIELD: &str = "cell_m";

    /// Returns whether the field `name` is computed, and so has no column.
    pub fn provides_field(&self, name: &str) -> bool {
        name == Self::SIZE_FIELD
            || self.percentages.iter().any(|percentage| percentage.field == name)
    }
}

impl Recipe {
    /// Validates `[features.cells]`, if `layout` has that table.
    pub(super) fn validate_cells(&self, layout: &FeatureLayout) -> ValidationResult {
        let Some(cells) = &layout.cells else { return Ok(()) };
        let require_type = |name: &str, types: &[FieldType], expected: &str, key: &str| {
            let has_type = layout.fields.iter().any(|field| {
                field.name == name && field.kind.is_some_and(|kind| types.contains(&kind))
            });
            let message = format!("expected a field {name} of type {expected}");
            require(has_type, format!("features/cells/{key}"), message)
        };
        let require_number = |name: &str, key: &str| {
            require_type(name, &[FieldType::Integer, FieldType::Number], "integer or number", key)
        };
        require_type(MESH_CODE, &[FieldType::Text], "text", "")?;
        require(
            self.about.kinds.is_empty()
                && layout.area.is_empty()
                && layout.whole_from.is_none()
                && !layout.by_municipality
                && self.tile_api.is_none(),
            "features/cells",
            "cells are partitioned by mesh, so `kinds`, `area`, `whole_from`, `by_municipality` and `tile_api` do not apply",
        )?;
        require(
            layout.class.is_some() || cells.default_class.is_some(),
            "features/cells",
            "cells are drawn by their class; add [features.class] or `default_class`",
        )?;
        require(
            u8::try_from(self.about.legend.len()).is_ok(),
            "about/legend",
            "a layer of cells can have at most 255 classes",
        )?;
        if let Some(class) = &cells.default_class {
            self.require_class(class, "features/cells/default_class".into())?;
        }
        cells.counts.iter().try_for_each(|name| require_number(name, "counts"))?;
        for (index, mask) in cells.masks.iter().enumerate() {
            for name in mask.fields.iter().chain(&mask.when[..1]) {
                require_field(layout, name, format!("features/cells/masks/{index}"))?;
            }
        }
        for (index, range) in cells.ranges.iter().enumerate() {
            let key = format!("ranges/{index}");
            range.fields.iter().try_for_each(|name| require_number(name, &key))?;
        }
        for (index, percentage) in cells.percentages.iter().enumerate() {
            let key = format!("percentages/{index}");
            for name in percentage.whole.iter().chain([&percentage.field, &percentage.part]) {
                require_number(name, &key)?;
            }
        }
        Ok(())
    }
}
