//! The results of locating a property: the subject of a report, and the summary of a building.

use serde::Serialize;
use tochi_geo::Point;
use tochi_model::{AssetId, Building, Edition, Field, Value};
use utoipa::ToSchema;

use super::gazetteer::AddressMatch;

/// The location that a site report is about.
pub struct Subject {
    pub point: Point,
    pub building: Option<(AssetId, Building)>,
    pub address: Option<AddressMatch>,
    /// Why this may not be the requested location, in English and in Japanese.
    pub match_note: Option<[String; 2]>,
}

impl Subject {
    /// Creates a subject that is only a position.
    pub fn at_point(point: Point) -> Self {
        Self { point, building: None, address: None, match_note: None }
    }

    /// Creates a subject at the centroid of `building`, which must have been filtered to one time.
    /// Returns `None` if it has no footprint.
    pub fn from_building(id: AssetId, building: Building) -> Option<Self> {
        let at_centroid = Self::at_point(building.footprint()?.centroid());
        Some(Self { building: Some((id, building)), ..at_centroid })
    }
}

/// A building's main values. Its page has their sources.
#[derive(Debug, Clone, Serialize, ToSchema)]
#[schema(as = Brief)]
pub struct BuildingSummary {
    pub id: AssetId,
    pub name: Option<String>,
    pub address: Option<String>,
    pub height_m: Option<f64>,
    pub floors_above: Option<i64>,
    pub built: Option<i64>,
    /// The fields of this summary whose values are estimates.
    pub estimated: Vec<Field>,
    /// Whether no source has the building any more. The values are then its last ones.
    pub gone: bool,
    /// The first edition that lacked the building, if it is dated.
    pub gone_since: Option<Edition>,
    /// The distance from the report's position, for a building that does not contain it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub distance_m: Option<f64>,
}

impl BuildingSummary {
    /// Summarizes `building`, which must have been filtered to one time.
    pub fn new(id: AssetId, building: &Building) -> Self {
        let get_text = |field| building.get_value(field).and_then(Value::as_text).map(String::from);
        let get_number = |field| building.get_value(field).and_then(Value::as_number);
        let is_estimated = |&field: &Field| {
            building.get_chosen_claim(field).is_some_and(|claim| claim.method.is_estimate())
        };
        let fields =
            [Field::Name, Field::Address, Field::HeightM, Field::FloorsAbove, Field::Built];
        Self {
            id,
            name: get_text(Field::Name),
            address: get_text(Field::Address),
            height_m: get_number(Field::HeightM),
            floors_above: get_number(Field::FloorsAbove).map(|floors| floors as i64),
            built: get_number(Field::Built).map(|year| year as i64),
            estimated: fields.into_iter().filter(is_estimated).collect(),
            gone: building.gone.is_some(),
            gone_since: building
                .gone
                .as_ref()
                .and_then(|last_span| last_span.until.clone())
                .filter(Edition::is_dated),
            distance_m: None,
        }
    }
}
