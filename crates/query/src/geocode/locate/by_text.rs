//! Locates a building by its address and its name.

use anyhow::Result;
use tochi_address::{AddressKey, MatchLevel, NumberKind, detect_number_kind};
use tochi_geo::Point;
use tochi_model::{AssetId, Building, Field, Method};

use super::areas::{is_in_city, is_within_address};
use super::names::strip_floor_and_room;
use super::{Candidate, Certainty, LocationQuery, LocationResult, Locator};
use crate::geocode::gazetteer::{AddressLookup, AddressMatch};
use crate::geocode::{Subject, search};

/// The maximum distance between the point of an address and a building that is matched by name.
const MAX_NAME_MATCH_DISTANCE_M: f64 = 100.0;

impl Locator<'_> {
    /// Locates the query's address and name. `lookup` is the gazetteer's result for the address.
    pub(super) fn locate_by_text(
        &self,
        query: &LocationQuery,
        lookup: Option<&AddressLookup>,
    ) -> Result<LocationResult> {
        let address = lookup.map(|lookup| &lookup.resolved);
        let input_key = AddressKey::from_address(&query.address);
        // An address that matches no area, in a query without a name, may itself be a name.
        let has_area = !query.address.is_empty()
            && (!query.name.is_empty()
                || address.is_some_and(|address| address.level > MatchLevel::None));

        let mut name_matches = self.find_name_matches(&query.name, address)?;
        let is_name_in_town = name_matches
            .iter()
            .any(|(_, building)| is_within_address(building, address, &input_key));
        if has_area && is_name_in_town {
            name_matches.retain(|(_, building)| is_within_address(building, address, &input_key));
        } else if has_area {
            // A building with this name elsewhere in the municipality is evidence against the address.
            name_matches
                .retain(|(_, building)| is_in_city(building, address, &input_key) == Some(true));
        }

        let official_key = self
            .gazetteer
            .as_ref()
            .zip(address)
            .and_then(|(gazetteer, address)| gazetteer.to_address_key(address));
        let key = official_key.unwrap_or(input_key);
        let is_ambiguous = lookup.is_some_and(|lookup| !lookup.candidates.is_empty());
        let address_point = match address {
            Some(address) if address.is_exact() && !is_ambiguous => {
                address.lon.zip(address.lat).and_then(|(lon, lat)| Point::from_degrees(lon, lat))
            }
            _ => None,
        };
        let number_kind = query.number_kind.or_else(|| detect_number_kind(&query.address));
        let mut address_matches = if is_ambiguous {
            Vec::new()
        } else {
            self.find_by_address(address, &key, number_kind)?
        };
        if address_matches.is_empty()
            && let Some(point) = address_point
        {
            let is_house = address.is_some_and(|address| address.level == MatchLevel::House);
            let certainty = if is_house { Certainty::High } else { Certainty::Medium };
            address_matches = self
                .find_buildings_at(point)?
                .into_iter()
                .map(|candidate| (certainty, candidate))
                .collect();
        }

        // Buildings that match both the address and the name exclude all others.
        let has_name = |id: AssetId| name_matches.iter().any(|(other_id, _)| *other_id == id);
        if address_matches.iter().any(|(_, (id, _))| has_name(*id)) {
            address_matches.retain(|(_, (id, _))| has_name(*id));
            for (certainty, _) in &mut address_matches {
                *certainty = Certainty::High;
            }
            name_matches.clear();
        }

        let agrees_with_address = |building: &Building| {
            let is_far =
                address_point.zip(building.footprint()).is_some_and(|(point, footprint)| {
                    footprint.border_distance_m(point) > MAX_NAME_MATCH_DISTANCE_M
                });
            !is_far && (!has_area || is_name_in_town && has_compatible_address(building, &key))
        };
        Ok(match (address_matches.len(), name_matches.len()) {
            (1, 0) => {
                let (certainty, candidate) = address_matches.remove(0);
                LocationResult::from_building(certainty, candidate)
            }
            (0, 1) if agrees_with_address(&name_matches[0].1) => {
                let certainty = if has_area { Certainty::Medium } else { Certainty::Low };
                LocationResult::from_building(certainty, name_matches.remove(0))
            }
            (0, 0) if address_point.is_some() => LocationResult {
                subject: address_point.map(Subject::at_point),
                ..LocationResult::unresolved(
                    Certainty::Position,
                    [
                        "no building is known at this address",
                        "この住所に登録された建物はありません",
                    ],
                )
            },
            (0, 0) => explain_unresolved_address(lookup),
            _ => list_conflicting_matches(address_matches, name_matches, address_point),
        })
    }

    /// Returns the buildings called `name`. If there are none, the text after the `address` is tried,
    /// which is often the building's name followed by a floor.
    fn find_name_matches(
        &self,
        name: &str,
        address: Option<&AddressMatch>,
    ) -> Result<Vec<Candidate>> {
        let rest = address.map_or("", |address| address.rest.as_str());
        for name in [name, rest, strip_floor_and_room(rest)] {
            let candidates = self.find_by_name(name)?;
            if !candidates.is_empty() {
                return Ok(candidates);
            }
        }
        Ok(Vec::new())
    }

    /// Returns the buildings to which a source gives the address `key`, down to a house or a lot.
    fn find_by_address(
        &self,
        address: Option<&AddressMatch>,
        key: &AddressKey,
        number_kind: Option<NumberKind>,
    ) -> Result<Vec<(Certainty, Candidate)>> {
        let in_known_town = address.filter(|address| address.level >= MatchLevel::Town);
        if key.numbers.is_empty() || in_known_town.is_some_and(|address| address.number.is_none()) {
            return Ok(Vec::new());
        }
        // An address such as 白山一丁目2 is a whole block, as is a number that the gazetteer lists as one.
        let is_single_property = |stated_address: &str| match in_known_town {
            Some(address) if address.level >= MatchLevel::Lot => true,
            Some(address) if address.level == MatchLevel::Block => {
                address.number.as_ref().is_some_and(|number| number.contains('-'))
            }
            _ => key.numbers.matches('-').count() > 2 || !stated_address.contains('丁'),
        };
        let search_text = key.to_search_text();
        let rate_building =
            |building: &Building| {
                let matching_claims = building.claims.iter().filter(|claim| {
                    let stated_address = claim.value.as_text().unwrap_or_default();
                    claim.field == Field::Address
                        && !matches!(claim.method, Method::AreaNames | Method::ReverseGeocoded)
                        && search::can_be_of_kind(claim, number_kind)
                        && AddressKey::from_address(stated_address)
                            .to_search_text()
                            .ends_with(&search_text)
                        && is_single_property(stated_address)
                });
                matching_claims
                    .map(|claim| {
                        if claim.method.is_estimate() { Certainty::Medium } else { Certainty::High }
                    })
                    .min()
            };
        // A building without a municipality matches only an address that names one.
        let has_city_name = key.locality.contains(['市', '区', '郡']);
        Ok(self
            .load_candidates(&search::find_by_address_key(self.tx, key)?)?
            .into_iter()
            .filter(|(_, building)| is_in_city(building, address, key).unwrap_or(has_city_name))
            .filter_map(|candidate| Some((rate_building(&candidate.1)?, candidate)))
            .collect())
    }
}

/// Returns whether the chosen address of `building`, if it has one, is compatible with `key`.
fn has_compatible_address(building: &Building, key: &AddressKey) -> bool {
    search::list_addresses(building)
        .next()
        .is_none_or(|address| AddressKey::from_address(address).is_compatible_with(key))
}

/// Returns the ambiguous result for several matches. If no name contradicts the address, its point is
/// still the subject.
fn list_conflicting_matches(
    address_matches: Vec<(Certainty, Candidate)>,
    name_matches: Vec<Candidate>,
    address_point: Option<Point>,
) -> LocationResult {
    let mut candidates: Vec<_> =
        address_matches.into_iter().map(|(_, candidate)| candidate).collect();
    if name_matches.is_empty() {
        let reason = ["several buildings have this address", "この住所の建物が複数あります"];
        return LocationResult {
            subject: address_point.map(Subject::at_point),
            ..LocationResult::ambiguous(&candidates, reason)
        };
    }
    candidates.extend(name_matches);
    LocationResult::ambiguous(
        &candidates,
        [
            "the name and the address do not pick out one building",
            "名称と住所から建物を一つに絞れません",
        ],
    )
}

/// Returns the result for an address that matches neither a building nor an exact position.
fn explain_unresolved_address(lookup: Option<&AddressLookup>) -> LocationResult {
    match lookup {
        Some(AddressLookup { candidates, .. }) if !candidates.is_empty() => LocationResult {
            addresses: candidates.clone(),
            ..LocationResult::unresolved(
                Certainty::Ambiguous,
                ["the address fits several places", "該当する住所が複数あります"],
            )
        },
        Some(AddressLookup { resolved: place, .. }) if place.level > MatchLevel::None => {
            // The input has no exact position, so at most its block is known.
            let level =
                place.position_level.unwrap_or(place.level).min(place.level).min(MatchLevel::Block);
            let japanese_level_names = ["", "都道府県", "市区町村", "町字", "街区"];
            let japanese = japanese_level_names[level as usize];
            LocationResult::unresolved(
                Certainty::Area,
                [
                    format!(
                        "the address resolves only to the {}; a report needs a house, a lot or coordinates",
                        level.name()
                    ),
                    format!("{japanese}までしか特定できません。住居番号、地番または座標が必要です"),
                ],
            )
        }
        _ => LocationResult::unresolved(
            Certainty::None,
            [
                "no loaded address or building fits it",
                "読込済みの住所・建物に該当するものがありません",
            ],
        ),
    }
}
