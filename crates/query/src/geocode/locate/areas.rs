//! Tests whether a building is within the area that an address names.

use tochi_address::{AddressKey, MatchLevel};
use tochi_model::{Building, Field, Value};

use super::find_prefecture;
use crate::geocode::gazetteer::AddressMatch;

/// Returns whether `building` is in the address's municipality, or `None` if the building has none.
///
/// If the gazetteer matched the address, the municipality codes are compared. Otherwise `input_key`
/// must start with the name of the building's municipality.
pub fn is_in_city(
    building: &Building,
    address_match: Option<&AddressMatch>,
    input_key: &AddressKey,
) -> Option<bool> {
    let city = building.get_value(Field::Municipality)?;
    let matched_code = address_match.and_then(|address| address.city_code.as_deref());
    if let Some((matched_code, building_code)) = matched_code.zip(city.code()) {
        return Some(matched_code == building_code);
    }
    let prefecture =
        building.get_value(Field::Prefecture).and_then(Value::as_text).unwrap_or_default();
    let [prefecture_key, city_key] =
        [prefecture, city.as_text()?].map(|name| AddressKey::from_address(name).locality);
    let Some((prefix, _)) = input_key.locality.split_once(&city_key) else { return Some(false) };
    // Only the building's prefecture and a county may precede the name of its municipality.
    let county = prefix.strip_prefix(&prefecture_key).unwrap_or(prefix);
    Some(county.is_empty() || county.ends_with('郡') && find_prefecture(county).is_none())
}

/// Returns whether `building` agrees with the address at every level that both of them have.
pub fn is_within_address(
    building: &Building,
    address_match: Option<&AddressMatch>,
    input_key: &AddressKey,
) -> bool {
    let get_text = |field| building.get_value(field).and_then(Value::as_text);
    if let Some(AddressMatch { level: MatchLevel::Prefecture, prefecture, rest, .. }) =
        address_match
        && rest.is_empty()
    {
        return get_text(Field::Prefecture) == *prefecture;
    }
    let is_same_city = is_in_city(building, address_match, input_key).unwrap_or_else(|| {
        get_text(Field::Address)
            .is_some_and(|address| AddressKey::from_address(address).is_compatible_with(input_key))
    });
    let towns =
        address_match.and_then(|address| address.town.as_deref()).zip(get_text(Field::MachiAza));
    is_same_city
        && towns.is_none_or(|(matched_town, building_town)| {
            AddressKey::from_address(building_town).locality
                == AddressKey::from_address(matched_town).locality
        })
}

/// Returns whether `address` is known to be in another municipality or prefecture than `building`.
pub fn is_in_other_area(
    building: &Building,
    address_match: Option<&AddressMatch>,
    address: &str,
) -> bool {
    let address_area = address_match
        .and_then(|address_match| address_match.city_code.as_ref()?.parse().ok())
        .or_else(|| find_prefecture(address));
    building
        .municipality()
        .zip(address_area)
        .is_some_and(|(city, address_area)| !city.overlaps(address_area))
}
