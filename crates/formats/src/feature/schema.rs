//! Infers the columns, geometry types and bounds of a stream of features.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, anyhow};
use serde::Serialize;

use super::wkb::GeometryHeader;
use super::{CellValue, wkb};
use crate::{Feature, InputLocation, Text, Value};

/// The magnitude up to which an `f64` represents every integer exactly.
const MAX_EXACT_INTEGER: u64 = 1 << f64::MANTISSA_DIGITS;

/// The type of a [`Column`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ValueType {
    Bool,
    Int,
    Float,
    Text,
    Json,
}

impl ValueType {
    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Null => None,
            Value::Bool(_) => Some(Self::Bool),
            Value::Int(_) => Some(Self::Int),
            Value::Float(_) => Some(Self::Float),
            // The output formats have no common type that represents a large `u64` exactly.
            Value::Unsigned(_) | Value::Text(_) => Some(Self::Text),
            Value::Json(_) => Some(Self::Json),
        }
    }

    /// Returns the narrowest type that can represent values of both types.
    pub(crate) fn widen(self, other: Option<Self>) -> Self {
        match (self, other.unwrap_or(self)) {
            (Self::Int, Self::Float) | (Self::Float, Self::Int) => Self::Float,
            (first, other) if first == other => first,
            _ => Self::Text,
        }
    }

    /// Converts `value` for a column of this type, or returns it as the error if the type cannot
    /// represent it.
    fn cast(self, value: Value) -> Result<CellValue, Value> {
        Ok(match (self, value) {
            (_, Value::Null) => CellValue::Null,
            (Self::Bool, Value::Bool(boolean)) => CellValue::Bool(boolean),
            (Self::Int, Value::Int(number)) => CellValue::Int(number),
            (Self::Float, value) => CellValue::Float(value.as_f64().ok_or(value)?),
            (Self::Text | Self::Json, Value::Text(text) | Value::Json(text)) => {
                CellValue::Text(text)
            }
            (Self::Text | Self::Json, value) => CellValue::Text(value.to_string().into()),
            (Self::Bool | Self::Int, value) => return Err(value),
        })
    }
}

/// A column of a [`Schema`].
#[derive(Debug, Clone, Serialize)]
pub struct Column {
    /// The property name.
    pub name: Text,
    /// The narrowest type that represents all values.
    #[serde(rename = "type")]
    pub kind: ValueType,
    /// The number of features with a non-null value.
    #[serde(rename = "values")]
    pub value_count: u64,
}

/// The constraints of an output format on the columns of a table.
#[derive(Clone, Copy)]
pub(crate) struct ColumnRules {
    /// A lowercase name that the format uses for a column of its own.
    pub reserved_name: Option<&'static str>,
    /// Whether names that differ only in ASCII case collide.
    pub is_case_insensitive: bool,
    /// Whether rows stay in input order, so that a row number can represent an ID.
    pub preserves_row_order: bool,
}

/// A summary of a stream of features, with all that a writer must know before the first row.
#[derive(Debug, Default)]
pub struct Schema {
    /// The number of features.
    pub feature_count: u64,
    /// The number of features whose geometry is present and not empty.
    pub non_empty_geometry_count: u64,
    /// The columns, in order of first appearance.
    pub columns: Vec<Column>,
    /// The number of features of each geometry type.
    pub geometry_counts: BTreeMap<GeometryHeader, u64>,
    /// The bounding box as `[west, south, east, north]`.
    pub bounds: Option<[f64; 4]>,
    column_indexes: HashMap<Text, usize>,
    /// The narrowest type that represents all IDs, or `None` if no feature has an ID.
    id_type: Option<ValueType>,
    /// Whether some ID is not also the value of an `id` property.
    id_differs_from_property: bool,
    /// Whether some ID differs from its feature's 1-based number in the file.
    id_differs_from_row_number: bool,
    /// The columns with an integer that an `f64` cannot represent exactly.
    large_integer_columns: BTreeSet<Text>,
    /// The index of the column that is added for IDs, if any.
    id_column: Option<usize>,
}

impl Schema {
    /// Infers the schema of one batch.
    pub(crate) fn from_features(features: &[Feature]) -> Self {
        let mut schema = Self { feature_count: features.len() as u64, ..Self::default() };
        for Feature { id, geometry, properties, location } in features {
            for (index, (name, value)) in properties.iter().enumerate() {
                schema.add_column_values(index, name, ValueType::from_value(value), 1);
                if matches!(value, Value::Int(number) if number.unsigned_abs() > MAX_EXACT_INTEGER)
                {
                    schema.large_integer_columns.insert(name.clone());
                }
            }
            if let Some(kind) = ValueType::from_value(id) {
                schema.id_type = Some(kind.widen(schema.id_type));
                let is_row_number =
                    matches!(id, &Value::Int(id) if *location == InputLocation::Feature(id as u64));
                schema.id_differs_from_property |=
                    !properties.iter().any(|(name, value)| name == "id" && value == id);
                schema.id_differs_from_row_number |= !is_row_number;
            }
            schema.add_geometry(geometry);
        }
        schema
    }

    /// Creates a schema with declared `columns` and no features.
    pub(crate) fn with_columns(columns: &[(&str, ValueType)]) -> Self {
        let mut schema = Self::default();
        for (index, &(name, kind)) in columns.iter().enumerate() {
            schema.add_column_values(index, &name.into(), Some(kind), 0);
        }
        schema
    }

    /// Counts `geometry`, and extends the bounds to include it.
    pub(crate) fn add_geometry(&mut self, geometry: &[u8]) {
        if let Some(header) = GeometryHeader::from_wkb(geometry) {
            *self.geometry_counts.entry(header).or_default() += 1;
        }
        if let Some(bounds) = wkb::compute_bounds(geometry) {
            self.extend_bounds(bounds);
            self.non_empty_geometry_count += 1;
        }
    }

    /// Finds a column by `name`. Property order rarely varies, so `index_hint` usually avoids hashing.
    fn find_column(&self, index_hint: usize, name: &Text) -> Option<usize> {
        if self.columns.get(index_hint).is_some_and(|column| column.name == *name) {
            Some(index_hint)
        } else {
            self.column_indexes.get(name).copied()
        }
    }

    /// Records `value_count` values of `kind` in the column `name`, which is created if it is new. A
    /// `kind` of `None` denotes null values, which are not counted.
    fn add_column_values(
        &mut self,
        index_hint: usize,
        name: &Text,
        kind: Option<ValueType>,
        value_count: u64,
    ) {
        let index = self.find_column(index_hint, name).unwrap_or_else(|| {
            self.column_indexes.insert(name.clone(), self.columns.len());
            self.columns.push(Column { name: name.clone(), kind: ValueType::Text, value_count: 0 });
            self.columns.len() - 1
        });
        let column = &mut self.columns[index];
        if let Some(kind) = kind {
            column.kind = kind.widen((column.value_count > 0).then_some(column.kind));
            column.value_count += value_count;
        }
    }

    fn extend_bounds(&mut self, other: [f64; 4]) {
        let [west, south, east, north] = self.bounds.unwrap_or(other);
        self.bounds = Some([
            west.min(other[0]),
            south.min(other[1]),
            east.max(other[2]),
            north.max(other[3]),
        ]);
    }

    /// Adds the schema of a later batch.
    pub(crate) fn merge(&mut self, other: Self) {
        self.feature_count += other.feature_count;
        self.non_empty_geometry_count += other.non_empty_geometry_count;
        for (index, column) in other.columns.iter().enumerate() {
            self.add_column_values(
                index,
                &column.name,
                (column.value_count > 0).then_some(column.kind),
                column.value_count,
            );
        }
        for (header, count) in other.geometry_counts {
            *self.geometry_counts.entry(header).or_default() += count;
        }
        if let Some(bounds) = other.bounds {
            self.extend_bounds(bounds);
        }
        self.id_type = other.id_type.map(|kind| kind.widen(self.id_type)).or(self.id_type);
        self.id_differs_from_property |= other.id_differs_from_property;
        self.id_differs_from_row_number |= other.id_differs_from_row_number;
        self.large_integer_columns.extend(other.large_integer_columns);
    }

    /// Finalizes the column names and types for an output format, and adds an ID column if needed.
    pub(crate) fn adapt_to_format(mut self, rules: ColumnRules) -> Self {
        let mut used_names = BTreeSet::from_iter(rules.reserved_name.map(str::to_owned));
        for index in 0..self.columns.len() {
            let name = self.columns[index].name.clone();
            // A float column would round these integers, and text preserves them.
            if self.columns[index].kind == ValueType::Float
                && self.large_integer_columns.contains(&name)
            {
                self.columns[index].kind = ValueType::Text;
            }
            if rules.is_case_insensitive && !used_names.insert(name.to_ascii_lowercase().into()) {
                self.columns[index].name = self.make_unique_name(&name).into();
            }
        }
        // IDs need a column unless an `id` property or the row numbers already represent them.
        let needs_ids = self.id_differs_from_property
            && (self.id_differs_from_row_number || !rules.preserves_row_order);
        if needs_ids && let Some(kind) = self.id_type {
            self.id_column = Some(self.columns.len());
            self.columns.push(Column {
                name: self.make_unique_name("id").into(),
                kind,
                value_count: self.feature_count,
            });
        }
        self
    }

    /// Appends underscores to `name` until it differs from all column names, ignoring ASCII case.
    pub(crate) fn make_unique_name(&self, name: &str) -> String {
        let mut name = name.to_owned();
        while self.columns.iter().any(|column| column.name.eq_ignore_ascii_case(&name)) {
            name.push('_');
        }
        name
    }

    /// Returns the geometry type if all geometries have the same one.
    pub(crate) fn common_geometry_kind(&self) -> Option<wkb::GeometryKind> {
        let first = self.geometry_counts.keys().next()?.kind;
        self.geometry_counts.keys().all(|header| header.kind == first).then_some(first)
    }

    /// Returns whether any geometry has Z coordinates.
    pub(crate) fn has_z(&self) -> bool {
        self.geometry_counts.keys().any(|header| header.has_z)
    }

    /// Returns whether any geometry has M coordinates.
    pub(crate) fn has_m(&self) -> bool {
        self.geometry_counts.keys().any(|header| header.has_m)
    }

    /// Splits `feature` into its geometry and one value for each column, cast to the column's type.
    ///
    /// Fails if a value does not fit its column. An inferred type fits all values, so this requires a
    /// declared type, or an input that has changed since the schema was inferred.
    pub(crate) fn build_row(&self, feature: Feature) -> Result<(Vec<u8>, Vec<CellValue>)> {
        let mut row = vec![CellValue::Null; self.columns.len()];
        let properties = feature
            .properties
            .into_iter()
            .enumerate()
            .map(|(index, (name, value))| (self.find_column(index, &name), value));
        for (index, value) in properties.chain([(self.id_column, feature.id)]) {
            let Some(index) = index else { continue };
            let Column { name, kind, .. } = &self.columns[index];
            row[index] = kind.cast(value).map_err(|value| {
                anyhow!("the column {name} has the type {kind:?}, which cannot represent {value:?}")
            })?;
        }
        Ok((feature.geometry, row))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_feature(value: Value) -> Feature {
        Feature { properties: vec![("count".into(), value)], ..Feature::default() }
    }

    #[test]
    fn inferred_column_stores_an_unsigned_integer_as_text() {
        let features = [Value::Int(1), Value::Unsigned(u64::MAX)].map(create_feature);
        let schema = Schema::from_features(&features);
        let rows = features.map(|feature| schema.build_row(feature).unwrap().1);
        let expected = ["1", "18446744073709551615"].map(|text| vec![CellValue::Text(text.into())]);
        assert_eq!(rows, expected);
    }

    #[test]
    fn value_that_does_not_fit_its_declared_column_is_rejected() {
        for (kind, value) in [
            (ValueType::Int, Value::Unsigned(u64::MAX)),
            (ValueType::Int, Value::Float(1.5)),
            (ValueType::Float, Value::from("high")),
            (ValueType::Bool, Value::Int(1)),
        ] {
            let schema = Schema::with_columns(&[("count", kind)]);
            let error = schema.build_row(create_feature(value)).unwrap_err();
            assert!(error.to_string().contains("the column count has the type"), "{error}");
        }
    }
}
