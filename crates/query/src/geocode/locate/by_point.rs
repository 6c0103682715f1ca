//! Locates a building by coordinates. Geocoded coordinates often fall on a neighbouring building, so
//! the result must not contradict the query's address or name.

use anyhow::Result;
use tochi_geo::Point;
use tochi_model::{AssetId, Field};

use super::areas::is_in_other_area;
use super::{Candidate, Certainty, LocationQuery, LocationResult, Locator};
use crate::geocode::Subject;
use crate::geocode::gazetteer::AddressLookup;

/// The maximum distance between the coordinates and the address or name of one property.
const MAX_DISCREPANCY_M: f64 = 50.0;

const CONTRADICTION: [&str; 2] = [
    "the position is not that of the address or the name",
    "座標と、住所または名称が別の場所を指しています",
];

impl Locator<'_> {
    /// Locates the building at `point`. `lookup` is the gazetteer's result for the query's address.
    pub(super) fn locate_by_point(
        &self,
        point: Point,
        query: &LocationQuery,
        lookup: Option<&AddressLookup>,
    ) -> Result<LocationResult> {
        let mut at_point = self.find_buildings_at(point)?;
        let text_result = self.locate_by_text(query, lookup)?;
        let is_at_point = |id: AssetId| at_point.iter().any(|(other_id, _)| *other_id == id);

        let is_address_of_other_buildings = !text_result.buildings.is_empty()
            && !query.address.is_empty()
            && !at_point.is_empty()
            && !text_result.buildings.iter().any(|building| is_at_point(building.id));
        let is_address_far_away = text_result.subject.as_ref().is_some_and(|subject| {
            subject.building.is_none()
                && point.distance_to_segment_m([subject.point; 2]) > MAX_DISCREPANCY_M
        });
        let is_address_in_other_area = at_point.iter().any(|(_, building)| {
            is_in_other_area(building, lookup.map(|lookup| &lookup.resolved), &query.address)
        });
        if is_address_of_other_buildings || is_address_far_away || is_address_in_other_area {
            let mut result = LocationResult::ambiguous(&at_point, CONTRADICTION);
            result.buildings.extend(text_result.buildings);
            return Ok(result);
        }

        // A match by name alone is relevant only if it is in the same municipality as the point.
        let text_match =
            text_result.subject.and_then(|subject| subject.building).filter(|(_, building)| {
                text_result.certainty <= Certainty::Medium
                    || at_point.iter().any(|(_, other)| {
                        other.get_value(Field::Municipality)
                            == building.get_value(Field::Municipality)
                    })
            });
        let Some(text_match) = text_match else { return Ok(choose_at_point(point, at_point)) };
        let (id, building) = &text_match;
        if is_at_point(*id) {
            return Ok(LocationResult::from_building(Certainty::High, text_match));
        }
        if at_point.is_empty()
            && building
                .footprint()
                .is_some_and(|footprint| footprint.border_distance_m(point) < MAX_DISCREPANCY_M)
        {
            return Ok(LocationResult::from_building(Certainty::Medium, text_match));
        }
        at_point.push(text_match);
        Ok(LocationResult::ambiguous(&at_point, CONTRADICTION))
    }
}

/// Returns the result for the buildings that contain `point`, when the query identifies no other.
fn choose_at_point(point: Point, mut buildings: Vec<Candidate>) -> LocationResult {
    let result = match buildings.len() {
        1 => return LocationResult::from_building(Certainty::High, buildings.remove(0)),
        0 => LocationResult::unresolved(
            Certainty::Position,
            ["no building is known at this position", "この位置に登録された建物はありません"],
        ),
        _ => LocationResult::ambiguous(
            &buildings,
            ["several footprints have this position", "この位置に複数の建物が重なっています"],
        ),
    };
    LocationResult { subject: Some(Subject::at_point(point)), ..result }
}
