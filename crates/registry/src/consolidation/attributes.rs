//! Computes a building's [`Claim`]s at one time: the values in the records that describe it (its members),
//! its municipality, town and address, and the values that are derived from these.

use anyhow::Result;
use rustc_hash::FxHashMap;
use tochi_address::AddressKey;
use tochi_geo::MeshCode;
use tochi_model::census::iter_with_successors;
use tochi_model::precedence::{parse_municipality, resolve_claims};
use tochi_model::{Claim, ClaimStatus, Confidence, Field, Method, Value};

use crate::enrichment::addresses::{
    AddressIndex, AddressPoint, classify_point, make_address_value, make_municipality_value,
    make_town_value,
};
use crate::enrichment::small_areas::{SmallArea, locate_area};
use crate::observations::history::Period;
use crate::observations::index_keys::get_municipality;

/// The initial capacity of a building's list of claims.
const TYPICAL_CLAIM_COUNT: usize = 24;

/// The data from which a building gets its municipality, town and address.
#[derive(Clone, Copy)]
pub struct AddressContext<'a> {
    /// For each mesh, the census small areas to which a building in that mesh can be assigned.
    pub areas_by_mesh: &'a FxHashMap<MeshCode, Vec<SmallArea<'a>>>,
    pub address_index: &'a AddressIndex<'a>,
    /// The address point that is assigned to the building's current footprint.
    pub address_point: Option<&'a AddressPoint<'a>>,
}

/// The resolved claims of a building at one time.
pub struct Attributes<'a> {
    /// The cited records: first the members, starting with the one that gives the footprint (the
    /// anchor), and then the small area and the address tables.
    pub periods: Vec<&'a Period>,
    /// The claims, whose `record_index` is an index into `periods`.
    pub claims: Vec<Claim>,
}

impl<'a> Attributes<'a> {
    /// Collects and resolves the claims. The first of `members` must give the footprint.
    pub fn compute(members: Vec<&'a Period>, context: AddressContext<'a>) -> Result<Self> {
        let mut claims = Vec::with_capacity(TYPICAL_CLAIM_COUNT);
        for (record_index, period) in members.iter().enumerate() {
            let facts = period.record.facts.iter().filter(|fact| fact.field.is_published());
            claims.extend(facts.map(|fact| {
                make_claim(
                    fact.field,
                    fact.value.clone(),
                    fact.method,
                    fact.confidence,
                    record_index,
                )
            }));
        }
        let mut attributes = Self { periods: members, claims };
        attributes.add_location_claims(context)?;
        attributes.resolve_claims();
        attributes.claims.extend(derive_claims(&attributes.claims));
        attributes.resolve_claims();
        Ok(attributes)
    }

    /// Sorts the claims by field and source precedence, and sets their statuses.
    fn resolve_claims(&mut self) {
        resolve_claims(&mut self.claims, |claim| {
            Some(self.periods[claim.record_index].rank.source)
        });
    }

    /// Adds the claims from the census small area that contains the footprint, and from the building's
    /// address point.
    fn add_location_claims(&mut self, context: AddressContext<'a>) -> Result<()> {
        let anchor = self.periods[0];
        let footprint = anchor.shape()?;
        let areas = context.areas_by_mesh.get(&anchor.location.centroid_mesh);
        let areas = areas.map_or(&[][..], Vec::as_slice);
        let stated_municipality = get_municipality(&anchor.record);

        // The town of the Address Base Registry, and the method by which it was found.
        let mut town = None;
        if let Some((area, method)) = locate_area(areas, footprint.centroid(), stated_municipality)
        {
            for field in [Field::Municipality, Field::MachiAza] {
                if let Some(value) = area.record.get(field) {
                    self.add_location_claim(field, value.clone(), method, area);
                }
            }
            if let Some(municipality) = get_municipality(&area.record)
                && let Some(name) = area.record.get_text(Field::MachiAza)
            {
                let area_town = iter_with_successors(municipality).find_map(|code| {
                    context.address_index.find_town_of_area(code, name, area.bounds())
                });
                town = area_town.map(|area_town| (area_town, method));
            }
        }
        if let Some(point) = context.address_point
            && let Some(method) = classify_point(point.kind, point.point, footprint)
        {
            let point_town = &context.address_index.towns[point.town_index];
            // An estimate does not override a boundary that puts the building in another town.
            let is_in_same_town =
                town.is_none_or(|(area_town, _)| std::ptr::eq(area_town, point_town));
            if !method.is_estimate() || is_in_same_town {
                let address = make_address_value(&point_town.city, &point_town.town, &point.number);
                self.add_location_claim(Field::Address, address, method, point.number_table);
                for table in [point.position_table, point_town.town_table, point_town.city_table] {
                    self.cite_period(table);
                }
                if !method.is_estimate() || town.is_none() {
                    town = Some((point_town, method));
                }
            }
        }
        if let Some((town, method)) = town {
            let municipality = make_municipality_value(&town.city);
            self.add_location_claim(Field::Municipality, municipality, method, town.city_table);
            let machi_aza = make_town_value(town.city.code, &town.town);
            self.add_location_claim(Field::MachiAza, machi_aza, method, town.town_table);
        }
        Ok(())
    }

    /// Adds a claim that cites the small area or address table `cited`.
    fn add_location_claim(
        &mut self,
        field: Field,
        value: Value,
        method: Method,
        cited: &'a Period,
    ) {
        // If the anchor states the same municipality code, the claim only adds its name.
        let is_stated = field == Field::Municipality
            && get_municipality(&self.periods[0].record)
                .is_some_and(|stated| Some(stated) == parse_municipality(&value));
        let method = if is_stated { Method::Stated } else { method };
        let confidence = if method.is_estimate() { Confidence::Medium } else { Confidence::High };
        let record_index = self.cite_period(cited);
        self.claims.push(make_claim(field, value, method, confidence, record_index));
    }

    /// Returns the index of `period` in `periods`, and appends it if it is not there.
    fn cite_period(&mut self, period: &'a Period) -> usize {
        self.periods.iter().position(|&cited| std::ptr::eq(cited, period)).unwrap_or_else(|| {
            self.periods.push(period);
            self.periods.len() - 1
        })
    }
}

fn make_claim(
    field: Field,
    value: Value,
    method: Method,
    confidence: Confidence,
    record_index: usize,
) -> Claim {
    Claim {
        field,
        value,
        method,
        confidence,
        record_index,
        status: ClaimStatus::Chosen,
        span: None,
    }
}

/// Returns the claims that follow from the chosen values in `resolved`, for fields that have no value.
///
/// A field whose chosen value is reverse-geocoded also gets the derived claim, unless the chosen value
/// starts with the derived one.
pub fn derive_claims(resolved: &[Claim]) -> Vec<Claim> {
    let prefecture = derive_prefecture(resolved);
    let address = derive_address(resolved, prefecture.as_ref());
    let is_needed = |derived: &Claim| {
        find_chosen(resolved, derived.field).is_none_or(|chosen| {
            chosen.method == Method::ReverseGeocoded && !extends_address(chosen, derived)
        })
    };
    [prefecture, address, derive_floor_area(resolved)]
        .into_iter()
        .flatten()
        .filter(is_needed)
        .collect()
}

/// Returns the highest-precedence claim of `field`, which is the first of that field in `resolved`.
fn find_chosen(resolved: &[Claim], field: Field) -> Option<&Claim> {
    resolved.iter().find(|claim| claim.field == field)
}

/// Derives the prefecture from the municipality code.
fn derive_prefecture(resolved: &[Claim]) -> Option<Claim> {
    let input = find_chosen(resolved, Field::Municipality)?;
    let code = parse_municipality(&input.value)?;
    let value = Value::coded(code.prefecture_code(), Some(code.prefecture_name()));
    let method = if input.method.is_estimate() { input.method } else { Method::MunicipalityCode };
    Some(make_claim(Field::Prefecture, value, method, input.confidence, input.record_index))
}

/// Derives an address without numbers from the names of the prefecture, municipality and machi-aza.
fn derive_address(resolved: &[Claim], derived_prefecture: Option<&Claim>) -> Option<Claim> {
    let town = find_chosen(resolved, Field::MachiAza)?;
    let prefecture = find_chosen(resolved, Field::Prefecture).or(derived_prefecture)?;
    let municipality = find_chosen(resolved, Field::Municipality)?;
    let names = [prefecture.value.as_text()?, municipality.value.as_text()?, town.value.as_text()?];
    let value = Value::Text(names.concat());
    Some(make_claim(
        Field::Address,
        value,
        Method::AreaNames,
        Confidence::Medium,
        town.record_index,
    ))
}

/// Estimates the floor area as the footprint's area times the number of floors, rounded to 0.1 m².
fn derive_floor_area(resolved: &[Claim]) -> Option<Claim> {
    let floors = find_chosen(resolved, Field::FloorsAbove)?;
    let footprint = find_chosen(resolved, Field::Footprint)?.value.as_shape()?;
    let area_m2 = footprint.area_m2() * floors.value.as_number()?;
    let value = ((area_m2 * 10.0).round() / 10.0).into();
    let method = Method::FootprintTimesFloors;
    Some(make_claim(Field::FloorAreaM2, value, method, Confidence::Low, floors.record_index))
}

/// Returns whether the address of `claim` equals that of `prefix`, or adds more numbers to it.
fn extends_address(claim: &Claim, prefix: &Claim) -> bool {
    let [address, prefix] = [claim, prefix].map(|claim| {
        AddressKey::from_address(claim.value.as_text().unwrap_or_default()).to_search_text()
    });
    address.starts_with(&prefix)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_location_claims() -> Vec<Claim> {
        let values = [
            (Field::Municipality, Value::coded("10207", Some("館林市"))),
            (Field::MachiAza, Value::coded("102070010", Some("城町"))),
        ];
        let to_claim =
            |(field, value)| make_claim(field, value, Method::Stated, Confidence::High, 0);
        values.map(to_claim).into()
    }

    #[test]
    fn an_address_is_derived_from_the_names_of_areas() {
        let derived = derive_claims(&make_location_claims());
        let texts: Vec<_> = derived.iter().filter_map(|claim| claim.value.as_text()).collect();
        assert_eq!(texts, ["群馬県", "群馬県館林市城町"]);
    }

    #[test]
    fn a_stated_address_suppresses_the_derived_one() {
        let mut claims = make_location_claims();
        claims.push(make_claim(
            Field::Address,
            "城町1-1".into(),
            Method::Stated,
            Confidence::High,
            0,
        ));
        assert!(derive_claims(&claims).iter().all(|claim| claim.field != Field::Address));
    }
}
