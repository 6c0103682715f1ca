//! Chooses how to resolve a query, and checks the result against the query's other inputs.

use anyhow::Result;
use tochi_address::{MatchLevel, ParseHints, build_name_key};
use tochi_geo::{Municipality, Point};
use tochi_model::{BuildingNumber, IdKey};
use tochi_store::Tx;

use super::names::has_name;
use super::{Candidate, Certainty, LocationQuery, LocationResult, is_reference};
use crate::buildings::{pages, spatial};
use crate::geocode::gazetteer::{AddressLookup, AddressMatch, Gazetteer};
use crate::geocode::search;
use crate::site;

/// A name that more buildings than this share is too common to identify one, and is ignored.
const MAX_NAME_MATCHES: usize = 50;

/// Resolves any number of queries within one transaction.
pub struct Locator<'a> {
    pub(super) tx: &'a dyn Tx,
    pub(super) id_key: IdKey,
    /// The gazetteer, which is opened for the first query that has an address.
    pub(super) gazetteer: Option<Gazetteer<'a>>,
}

impl<'a> Locator<'a> {
    /// Creates a locator that reads from `tx`.
    pub fn new(tx: &'a dyn Tx) -> Result<Self> {
        Ok(Self { tx, id_key: site::load_id_key(tx)?, gazetteer: None })
    }

    /// Resolves `query`. An ID takes precedence over coordinates, and those over an address and a name.
    pub fn locate(&mut self, query: &LocationQuery) -> Result<LocationResult> {
        let mut result = self.resolve_query(query)?;
        if let Some(subject) = &mut result.subject
            && result.certainty == Certainty::Low
        {
            let by_name_alone = ["found by its name alone", "名称のみで照合しました"];
            subject.match_note =
                Some(result.reason.clone().unwrap_or(by_name_alone.map(Into::into)));
        }
        Ok(result)
    }

    fn resolve_query(&mut self, query: &LocationQuery) -> Result<LocationResult> {
        if !query.id.is_empty()
            && let Ok(id) = query.id.parse()
        {
            let described =
                query.has_description().then(|| self.locate_by_description(query)).transpose()?;
            return self.locate_by_real_estate_id(&id, described);
        }
        // An ID column may have the user's own numbers. Those are ignored if there is any other input.
        if is_reference(&query.id) || !query.id.is_empty() && !query.has_description() {
            return self.locate_by_id(&query.id, &query.name);
        }
        self.locate_by_description(query)
    }

    /// Resolves the position, the address and the name of `query`, and ignores its ID.
    fn locate_by_description(&mut self, query: &LocationQuery) -> Result<LocationResult> {
        let hints = ParseHints { postcode: &query.postcode, number_kind: query.number_kind };
        let lookup = self.look_up_address(&query.address, hints)?;
        // A name such as 館林市役所 starts like an address, but has no number.
        let may_be_name = query.name.is_empty()
            && lookup.as_ref().is_some_and(|lookup| {
                lookup.resolved.number.is_none() && !lookup.resolved.rest.is_empty()
            });
        if may_be_name && !self.find_by_name(&query.address)?.is_empty() {
            return self.locate(&LocationQuery {
                name: query.address.clone(),
                point: query.point,
                ..LocationQuery::default()
            });
        }

        let mut result = match query.point {
            Some(point) => self.locate_by_point(point, query, lookup.as_ref())?,
            None => self.locate_by_text(query, lookup.as_ref())?,
        };
        if let Some(lookup) = &lookup
            && query.point.is_none()
        {
            self.check_municipality(&mut result, query, lookup)?;
        }
        result.address =
            lookup.map(|lookup| lookup.resolved).filter(|address| address.level > MatchLevel::None);
        if result.address.as_ref().is_some_and(|address| has_further_numbers(&address.rest)) {
            result.lower_certainty([
                "the address names more than one place, and this is the first",
                "住所に複数の地番・番号があり、最初のものだけを照合しました",
            ]);
        }
        if let Some(subject) = &mut result.subject {
            match query.point {
                Some(point) => subject.point = point,
                None => {
                    subject.address =
                        result.address.clone().filter(|address| address.level >= MatchLevel::Lot)
                }
            }
        }
        Ok(result)
    }

    /// Lowers the certainty of a `result` that was found by its address, if the query contradicts the
    /// municipality or does not confirm it.
    fn check_municipality(
        &mut self,
        result: &mut LocationResult,
        query: &LocationQuery,
        lookup: &AddressLookup,
    ) -> Result<()> {
        let Some(city) = parse_city_code(&lookup.resolved) else { return Ok(()) };
        if result.subject.is_none() {
            return Ok(());
        }
        let mut is_contradicted = lookup.matches_postcode == Some(false);
        for cell in &query.other_cities {
            let Some(other) = self.look_up_address(cell, ParseHints::default())? else { continue };
            let codes: Vec<_> = std::iter::once(&other.resolved)
                .chain(&other.candidates)
                .filter(|address| address.level == MatchLevel::City && address.rest.is_empty())
                .filter_map(parse_city_code)
                .collect();
            is_contradicted |= !codes.is_empty() && !codes.iter().any(|code| code.overlaps(city));
        }
        let contradiction = [
            "the postcode or another column gives another municipality or district",
            "郵便番号または他の列が、別の市区町村・地域を指しています",
        ];
        if is_contradicted && !lookup.has_city_name {
            *result = LocationResult {
                addresses: vec![lookup.resolved.clone()],
                ..LocationResult::unresolved(Certainty::Ambiguous, contradiction)
            };
        } else if is_contradicted {
            result.lower_certainty(contradiction);
        } else if !lookup.has_city_name && lookup.matches_postcode.is_none() {
            result.lower_certainty([
                "the address names no municipality, and one that is not loaded may have the same town",
                "住所に市区町村がなく、未読込の市区町村に同名の町がある可能性があります",
            ]);
        }
        Ok(())
    }

    /// Looks up `address` in the gazetteer, unless it is empty.
    fn look_up_address(
        &mut self,
        address: &str,
        hints: ParseHints<'_>,
    ) -> Result<Option<AddressLookup>> {
        if address.is_empty() {
            return Ok(None);
        }
        let gazetteer = match &mut self.gazetteer {
            Some(gazetteer) => gazetteer,
            unopened => unopened.insert(Gazetteer::open(self.tx)?),
        };
        gazetteer.look_up_with_hints(address, hints).map(Some)
    }

    /// Returns the existing buildings whose footprints contain `point`.
    pub(super) fn find_buildings_at(&self, point: Point) -> Result<Vec<Candidate>> {
        let buildings = spatial::find_buildings_near(self.tx, point, 0.0)?;
        Ok(buildings.into_iter().map(|(id, building, _)| (id, building)).collect())
    }

    /// Loads the latest values of the buildings `numbers`, in the order of their numbers.
    pub(super) fn load_candidates(&self, numbers: &[BuildingNumber]) -> Result<Vec<Candidate>> {
        let pages = pages::load_current_pages(self.tx, numbers)?.into_iter();
        Ok(pages
            .map(|(number, (building, _))| (self.id_key.encode(number), building.into_latest()))
            .collect())
    }

    /// Returns the buildings that have `name` themselves, and not only through a tenant.
    pub(super) fn find_by_name(&self, name: &str) -> Result<Vec<Candidate>> {
        let name_key = build_name_key(name);
        if name_key.is_empty() {
            return Ok(Vec::new());
        }
        let mut numbers = search::find_by_name_key(self.tx, &name_key)?;
        numbers.sort_unstable();
        numbers.dedup();
        if numbers.len() > MAX_NAME_MATCHES {
            return Ok(Vec::new());
        }
        let mut candidates = self.load_candidates(&numbers)?;
        candidates.retain(|(_, building)| has_name(building, name));
        Ok(candidates)
    }
}

pub(super) fn parse_city_code(address: &AddressMatch) -> Option<Municipality> {
    address.city_code.as_ref()?.parse().ok()
}

/// Returns whether the text after an address lists further numbers, as `・2`, `~3` and `外2筆` do.
fn has_further_numbers(rest: &str) -> bool {
    rest.starts_with(['・', '、', ',', '~', '〜'])
        || rest.starts_with(['外', '他']) && (rest.contains('筆') || rest.chars().count() == 1)
        || rest.starts_with("ほか")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn further_lots_are_distinguished_from_a_building_name() {
        assert!(["・2", "外2筆", "他", "ほか"].into_iter().all(has_further_numbers));
        assert!(!["", "外苑ビル"].into_iter().any(has_further_numbers));
    }
}
