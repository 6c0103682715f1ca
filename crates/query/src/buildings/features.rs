//! Converts a building into one flat feature, for exports and for the map.

use std::sync::LazyLock;

use serde::Serialize;
use tochi_formats::feature::wkb::WkbBuilder;
use tochi_formats::{Feature, Text, Value as Cell, ValueType};
use tochi_model::layer::AREA_CODE;
use tochi_model::{AssetId, Building, ClaimStatus, ExportType, Field, HAZARDS_COLUMN, Role, Value};

const ID_COLUMN: &str = "id";
/// The columns that follow [`LEADING_FIELDS`]: the estimated fields, the member records and the related
/// records.
const LIST_COLUMNS: [&str; 3] = ["estimated", "records", "related"];
/// The fields before and after [`LIST_COLUMNS`]. Programs read columns by position, so new ones go last.
const LEADING_FIELDS: &[Field] = Field::ALL.split_at(Field::GroundElevationM as usize).0;
const TRAILING_FIELDS: &[Field] = Field::ALL.split_at(Field::GroundElevationM as usize).1;

/// The names and types of an exported building's properties.
pub static EXPORT_COLUMNS: LazyLock<Vec<(&'static str, ValueType)>> = LazyLock::new(|| {
    let mut columns = vec![(ID_COLUMN, ValueType::Text)];
    columns.extend(LEADING_FIELDS.iter().flat_map(|&field| list_columns(field)));
    columns.extend(LIST_COLUMNS.map(|name| (name, ValueType::Json)));
    columns.extend(TRAILING_FIELDS.iter().flat_map(|&field| list_columns(field)));
    columns.push((HAZARDS_COLUMN, ValueType::Json));
    columns
});

/// Returns the names and types of the columns that [`add_field_cells`] fills for `field`.
fn list_columns(field: Field) -> impl Iterator<Item = (&'static str, ValueType)> {
    let spec = field.spec();
    let code_column = spec.code_column.map(|name| (name, ExportType::Text));
    let derived = spec.derived_columns.iter().map(|column| (column.name, column.export_type));
    let columns = spec.export_column.into_iter().chain(code_column).chain(derived);
    columns.map(|(name, export_type)| match export_type {
        ExportType::Text => (name, ValueType::Text),
        ExportType::Integer => (name, ValueType::Int),
        ExportType::Float => (name, ValueType::Float),
    })
}

/// Appends the columns of `fields` to `properties`.
fn add_field_cells(properties: &mut Vec<(Text, Cell)>, building: &Building, fields: &[Field]) {
    for &field in fields {
        let spec = field.spec();
        if let Some((name, _)) = spec.export_column {
            properties.push((Text::const_new(name), get_value_cell(building, field)));
        }
        if let Some(name) = spec.code_column {
            properties.push((Text::const_new(name), get_code_cell(building, field)));
        }
        if field.is_hazard() {
            let hazard = building.merge_hazard_claims(field);
            properties.extend(spec.derived_columns.iter().map(|column| {
                let value = hazard.as_deref().and_then(column.compute);
                (Text::const_new(column.name), to_cell(value.as_ref()))
            }));
        }
    }
}

/// Returns a feature with the footprint and all [`EXPORT_COLUMNS`]. `building` must have been filtered
/// to one time.
pub fn to_feature(building: &Building, id: AssetId) -> Feature {
    to_feature_with_id(building, Some(id))
}

/// Like [`to_feature`], for a building that may have no asset ID.
pub fn to_feature_with_id(building: &Building, id: Option<AssetId>) -> Feature {
    let mut properties = Vec::with_capacity(EXPORT_COLUMNS.len());
    properties.push((Text::const_new(ID_COLUMN), id.map_or(Cell::Null, to_id_cell)));
    add_field_cells(&mut properties, building, LEADING_FIELDS);
    let chosen_claims = building.claims.iter().filter(|claim| claim.status == ClaimStatus::Chosen);
    let estimates = chosen_claims.clone().filter(|claim| claim.method.is_estimate());
    let list_keys = |has_role: fn(Role) -> bool| {
        to_json_array(
            building
                .records
                .iter()
                .filter(|record| has_role(record.role))
                .map(|record| &record.key),
        )
    };
    let lists = [
        to_json_array(estimates.map(|claim| claim.field)),
        list_keys(Role::is_member),
        list_keys(Role::is_related),
    ];
    properties.extend(LIST_COLUMNS.map(Text::const_new).into_iter().zip(lists));
    add_field_cells(&mut properties, building, TRAILING_FIELDS);
    let mut hazards =
        chosen_claims.map(|claim| claim.field).filter(|field| field.is_hazard()).peekable();
    // An empty list would read as "in no zone", which no source states.
    let hazards = if hazards.peek().is_some() { to_json_array(hazards) } else { Cell::Null };
    properties.push((Text::const_new(HAZARDS_COLUMN), hazards));
    create_feature(building, properties)
}

/// The last field, in the order of [`Field::ALL`], that [`to_map_feature`] reads.
pub const LAST_MAP_FIELD: Field = Field::Municipality;

/// Returns a feature with only the properties that the `buildings` map layer stores.
pub fn to_map_feature(building: &Building, id: AssetId) -> Feature {
    let properties = [
        (ID_COLUMN, to_id_cell(id)),
        (Field::Name.name(), get_value_cell(building, Field::Name)),
        (Field::HeightM.name(), get_value_cell(building, Field::HeightM)),
        (AREA_CODE, get_code_cell(building, Field::Municipality)),
    ];
    create_feature(building, properties.map(|(name, cell)| (Text::const_new(name), cell)).into())
}

fn create_feature(building: &Building, properties: Vec<(Text, Cell)>) -> Feature {
    let geometry = building.footprint().map_or_default(WkbBuilder::encode_shape);
    Feature { geometry, properties, ..Feature::default() }
}

fn to_id_cell(id: AssetId) -> Cell {
    Cell::Text(id.to_string().into())
}

fn get_value_cell(building: &Building, field: Field) -> Cell {
    to_cell(building.get_value(field))
}

/// Returns a number or a text, or the name of a coded value.
fn to_cell(value: Option<&Value>) -> Cell {
    match value {
        None => Cell::Null,
        Some(&Value::Integer(number)) => Cell::Int(number),
        Some(&Value::Float(number)) => number.into(),
        Some(value) => value.as_text().into(),
    }
}

fn get_code_cell(building: &Building, field: Field) -> Cell {
    building.get_value(field).and_then(Value::code).into()
}

fn to_json_array(items: impl Iterator<Item = impl Serialize>) -> Cell {
    let json = serde_json::to_string(&items.collect::<Vec<_>>());
    json.map_or(Cell::Null, |json| Cell::Json(json.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feature_has_the_export_columns_in_order() {
        let feature = to_feature_with_id(&Building::default(), None);
        let names: Vec<_> = feature.properties.iter().map(|(name, _)| name.as_str()).collect();
        let expected: Vec<_> = EXPORT_COLUMNS.iter().map(|&(name, _)| name).collect();
        assert_eq!(names, expected);
    }
}
