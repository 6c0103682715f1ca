//! The export columns of the hazard fields, whose values are lists and do not fit in one column.

use super::hazards::{Inundation, Rainfall};
use super::spec::ExportType::{self, Float, Text};
use super::value::Value;

/// The export column that lists a building's hazard fields, including those without a depth.
pub const HAZARDS_COLUMN: &str = "hazards";

/// An export column that is computed from a field's value.
#[derive(Clone, Copy)]
pub struct DerivedColumn {
    pub name: &'static str,
    pub export_type: ExportType,
    /// Returns a [`Value::Float`] or a [`Value::Text`], as `export_type` says.
    pub compute: fn(&Value) -> Option<Value>,
}

impl DerivedColumn {
    const fn new(
        name: &'static str,
        export_type: ExportType,
        compute: fn(&Value) -> Option<Value>,
    ) -> Self {
        Self { name, export_type, compute }
    }
}

pub(super) const FLOOD_COLUMNS: &[DerivedColumn] = &[
    DerivedColumn::new("flood_depth_min_m", Float, compute_depth_min),
    DerivedColumn::new("flood_depth_max_m", Float, |value| {
        // A depth for an unknown rainfall is only a lower bound for the largest one.
        let entries = value.as_inundations()?.entries();
        compute_depth_max(value).filter(|_| entries.iter().all(|entry| entry.rainfall.is_some()))
    }),
    DerivedColumn::new("flood_planned_depth_min_m", Float, |value| {
        find_deepest(value, Rainfall::Planned)?.depth_min_m.map(Value::Float)
    }),
    DerivedColumn::new("flood_planned_depth_max_m", Float, |value| {
        value.as_inundations()?.find_depth_max_m(Rainfall::Planned).map(Value::Float)
    }),
    DerivedColumn::new("flood_duration_min_h", Float, |value| {
        value.as_inundations()?.find_longest_duration_h(Rainfall::Largest).map(Value::Float)
    }),
    DerivedColumn::new("flood_river", Text, |value| {
        find_deepest(value, Rainfall::Largest)?.name.as_deref().map(Value::from)
    }),
];

pub(super) const TSUNAMI_COLUMNS: &[DerivedColumn] =
    &create_depth_columns("tsunami_depth_min_m", "tsunami_depth_max_m");

pub(super) const STORM_SURGE_COLUMNS: &[DerivedColumn] =
    &create_depth_columns("storm_surge_depth_min_m", "storm_surge_depth_max_m");

pub(super) const INLAND_FLOOD_COLUMNS: &[DerivedColumn] =
    &create_depth_columns("inland_flood_depth_min_m", "inland_flood_depth_max_m");

pub(super) const RESERVOIR_FLOOD_COLUMNS: &[DerivedColumn] =
    &create_depth_columns("reservoir_flood_depth_min_m", "reservoir_flood_depth_max_m");

pub(super) const LANDSLIDE_COLUMNS: &[DerivedColumn] =
    &[DerivedColumn::new("landslide", Text, |value| {
        Some(value.as_landslide_zones()?.first()?.get_class_name().into())
    })];

const fn create_depth_columns(
    min_name: &'static str,
    max_name: &'static str,
) -> [DerivedColumn; 2] {
    [
        DerivedColumn::new(min_name, Float, compute_depth_min),
        DerivedColumn::new(max_name, Float, compute_depth_max),
    ]
}

fn find_deepest(value: &Value, rainfall: Rainfall) -> Option<&Inundation> {
    value.as_inundations()?.find_deepest(rainfall)
}

fn compute_depth_min(value: &Value) -> Option<Value> {
    find_deepest(value, Rainfall::Largest)?.depth_min_m.map(Value::Float)
}

fn compute_depth_max(value: &Value) -> Option<Value> {
    value.as_inundations()?.find_depth_max_m(Rainfall::Largest).map(Value::Float)
}
