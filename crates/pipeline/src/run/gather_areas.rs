//! Resolves the areas of `tochi gather` to municipalities, with any table of their names.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use tochi_address::{
    AddressMatch, City, CityIndex, Gazetteer, MatchLevel, NumberIndex, ParsedAddress, TownIndex,
};
use tochi_geo::Municipality;
use tochi_model::{Diagnostics, census};
use tochi_query::geocode::gazetteer::validate_length;
use tochi_sources::{Area, AreaPart, AreaQuery};

/// A gazetteer that has only municipalities, and no county (郡), town or number.
pub(super) struct MunicipalityList(Arc<CityIndex>);

impl MunicipalityList {
    /// `cities` must be sorted by code.
    pub fn new(cities: Vec<City>) -> Self {
        Self(Arc::new(CityIndex::new(cities)))
    }

    /// Like [`resolve_query`], but a name may also include its county.
    pub fn resolve_query(&mut self, query: &AreaQuery<'_>) -> Result<Vec<Area>> {
        resolve_query(self, query).or_else(|error| {
            let AreaQuery::Name(name) = query else { return Err(error) };
            let Some(name) = remove_county(name) else { return Err(error) };
            resolve_query(self, &AreaQuery::Name(&name)).or(Err(error))
        })
    }
}

impl Gazetteer for MunicipalityList {
    type Error = anyhow::Error;

    fn get_cities(&self) -> Arc<CityIndex> {
        Arc::clone(&self.0)
    }

    fn load_towns(&mut self, _city: Municipality) -> Result<Arc<TownIndex>> {
        Ok(Arc::new(TownIndex::new(Vec::new())))
    }

    fn find_cities_by_town_keys(&mut self, _keys: &[String]) -> Result<Vec<Municipality>> {
        Ok(Vec::new())
    }

    fn load_numbers(&mut self, _: Municipality, _: &str) -> Result<Rc<[NumberIndex; 3]>> {
        Ok(Rc::default())
    }
}

/// Removes the text between the prefecture, if `name` has one, and the end of the county.
fn remove_county(name: &str) -> Option<String> {
    let (before, municipality) = name.split_once('郡')?;
    let mut prefectures = Municipality::prefectures().map(Municipality::prefecture_name);
    let prefecture = prefectures.find(|prefecture| before.starts_with(prefecture));
    Some([prefecture.unwrap_or_default(), municipality].concat())
}

/// Returns the municipalities or the town that `query` selects. The result is empty for a mesh, which
/// the caller resolves through the Statistics Bureau's lists.
pub(super) fn resolve_query(
    gazetteer: &mut impl Gazetteer<Error = anyhow::Error>,
    query: &AreaQuery<'_>,
) -> Result<Vec<Area>> {
    let parent = match *query {
        AreaQuery::Mesh(_) => return Ok(Vec::new()),
        AreaQuery::Japan => None,
        AreaQuery::Code(municipality) if !query.needs_municipality_table() => {
            return Ok(vec![Area { municipality, part: AreaPart::Whole }]);
        }
        AreaQuery::Code(parent) => Some(parent),
        AreaQuery::Name(name) => {
            validate_length(name)?;
            let ParsedAddress { resolved, candidates, .. } = tochi_address::parse(name, gazetteer)?;
            if let Some(municipality) = resolved.city_code {
                let town = resolved.town.unwrap_or(resolved.remainder);
                let part = if town.is_empty() { AreaPart::Whole } else { AreaPart::Town(town) };
                return Ok(vec![Area { municipality, part }]);
            }
            find_parent(name, &resolved, &candidates)?
        }
    };
    // The towns of a designated city are listed under its wards, so the city itself is omitted.
    let areas: Vec<_> = gazetteer
        .get_cities()
        .codes()
        .filter(|&code| !code.is_prefecture() && code.designated_city() != Some(code))
        .filter(|&code| parent.is_none_or(|parent| parent.contains(code)))
        .map(|municipality| Area { municipality, part: AreaPart::Whole })
        .collect();
    if let Some(parent) = parent {
        ensure!(!areas.is_empty(), "the table of municipalities has none in the area {parent}");
    }
    Ok(areas)
}

/// Returns the government-designated city or the prefecture that `name` refers to, given that its
/// lookup matched no single municipality. The name of such a city matches each of its wards.
fn find_parent(
    name: &str,
    matched: &AddressMatch,
    candidates: &[AddressMatch],
) -> Result<Option<Municipality>> {
    if let Some(first) = candidates.first() {
        let get_city = |ward: &AddressMatch| ward.city_code?.designated_city();
        let city = get_city(first);
        if city.is_some()
            && candidates.iter().all(|ward| ward.remainder.is_empty() && get_city(ward) == city)
        {
            return Ok(city);
        }
        let addresses: Vec<_> = candidates.iter().map(format_address).collect();
        bail!("{name} can be {}", addresses.join(" or "));
    }
    ensure!(
        matched.level == MatchLevel::Prefecture && matched.remainder.is_empty(),
        "{name} is not the name of a prefecture or a municipality, nor does it start with one"
    );
    Ok(matched.prefecture)
}

fn format_address(address: &AddressMatch) -> String {
    let AddressMatch { prefecture, city, town, number, .. } = address;
    let prefecture = prefecture.map(Municipality::prefecture_name);
    [prefecture, city.as_deref(), town.as_deref(), number.as_deref()]
        .into_iter()
        .flatten()
        .collect()
}

/// Returns the `included` areas that are not `excluded`. Each of `included` has the areas of one
/// argument. An area without a census is omitted with a note, unless its argument has no other.
pub(super) fn select_areas(
    included: Vec<Vec<Area>>,
    excluded: &[Area],
    diagnostics: &mut Diagnostics,
) -> Result<BTreeSet<Area>> {
    ensure!(
        excluded.iter().all(|area| area.part == AreaPart::Whole),
        "--except takes prefectures and whole municipalities"
    );
    let mut selected = BTreeSet::new();
    for areas in included {
        let is_named_directly = areas.len() == 1;
        for area in areas {
            if excluded.iter().any(|excluded| excluded.municipality == area.municipality) {
                continue;
            }
            if census::is_covered(area.municipality) {
                selected.insert(area);
            } else if is_named_directly {
                bail!("the census does not cover {area}, so there is no boundary to gather it by");
            } else {
                diagnostics.add("villages skipped because the census does not cover them", area);
            }
        }
    }
    ensure!(!selected.is_empty(), "the selection of areas leaves no municipality to gather");
    Ok(selected)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_without_counties_resolves_a_name_that_has_one() {
        let build_city = |(code, name): (&str, &str)| City {
            code: code.parse().unwrap(),
            county: String::new(),
            city: name.into(),
            ward: String::new(),
            point: None,
        };
        let cities = [("07203", "郡山市"), ("28481", "上郡町")].map(build_city);
        let mut list = MunicipalityList::new(cities.into());
        let mut resolve = |name| {
            list.resolve_query(&AreaQuery::Name(name)).ok().map(|areas| areas[0].to_string())
        };
        assert_eq!(resolve("福島県郡山市").as_deref(), Some("07203"));
        assert_eq!(resolve("兵庫県赤穂郡上郡町").as_deref(), Some("28481"));
        assert_eq!(resolve("福島県赤穂郡上郡町"), None);
    }
}
