//! Finds buildings by name, venue, address, asset ID, real estate ID or record.
//!
//! Japanese has no spaces between words, so every suffix of each name is indexed, and a substring
//! search becomes a prefix scan. That needs only a B-tree, which both database engines have.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::Serialize;
use tochi_address::{AddressKey, NumberKind, build_name_key, detect_number_kind};
use tochi_model::{
    AssetId, Building, BuildingNumber, Claim, Field, IdKey, Method, Source, Value, Venue,
};
use tochi_store::Tx;
use utoipa::ToSchema;

use super::gazetteer::{Gazetteer, MAX_INPUT_LENGTH};
use crate::buildings::pages::{self, BuildingRef};
use crate::{db, site};

/// The minimum number of characters in a query, and so in an indexed suffix.
const MIN_QUERY_LENGTH: usize = 2;
/// An index term is truncated to this many characters. A longer query is verified against the building.
const MAX_TERM_LENGTH: usize = 16;
/// The maximum number of index entries that one search reads.
const MAX_INDEX_ENTRIES: i64 = 15_000;
/// The maximum number of index entries that one of a search's scans reads.
const MAX_ENTRIES_PER_SCAN: i64 = MAX_INDEX_ENTRIES / 3;
/// The highest limit that a request may set.
pub const MAX_RESULTS: u32 = 1000;

/// Returns the index term of each searchable suffix of `key`, with its offset in characters.
pub fn list_suffixes(key: &str) -> impl Iterator<Item = (String, usize)> {
    let suffixes = key.char_indices().filter_map(|(byte_index, _)| key.get(byte_index..)).zip(0..);
    suffixes
        .filter(|(suffix, _)| suffix.chars().count() >= MIN_QUERY_LENGTH)
        .map(|(suffix, offset)| (truncate_to_term(suffix), offset))
}

fn truncate_to_term(key: &str) -> String {
    key.chars().take(MAX_TERM_LENGTH).collect()
}

/// Returns the buildings that may have a name with the normalized form `key`. Terms are truncated, so
/// the caller must verify each.
pub fn find_by_name_key(tx: &dyn Tx, key: &str) -> Result<Vec<BuildingNumber>> {
    db::search::find_by_whole_name(tx, &truncate_to_term(key))
}

/// Returns the buildings with an address that has exactly the numbers of `key`, in a locality that
/// ends with that of `key`.
pub(super) fn find_by_address_key(tx: &dyn Tx, key: &AddressKey) -> Result<Vec<BuildingNumber>> {
    let addresses: Vec<_> = db::search::find_localities(tx, &truncate_to_term(&key.locality))?
        .into_iter()
        .filter(|locality| locality.ends_with(&key.locality))
        .map(|locality| AddressKey { locality, numbers: key.numbers.clone() }.to_search_text())
        .collect();
    db::search::find_by_addresses(tx, &addresses.iter().map(String::as_str).collect::<Vec<_>>())
}

/// Returns the current names of a building, of its related outlines and of its `venues`.
pub fn list_names<'a>(
    building: &'a Building,
    venues: &'a [Venue],
) -> impl Iterator<Item = &'a str> {
    let building_names =
        list_current_texts(building, |field| matches!(field, Field::Name | Field::NameEn));
    let related_names = building
        .records
        .iter()
        .filter(|record| record.span.is_open())
        .flat_map(|record| [&record.name, &record.name_en]);
    let venue_names =
        venues.iter().flat_map(|venue| [Some(&venue.name), venue.name_en.as_ref()]).flatten();
    building_names.chain(related_names.flatten().chain(venue_names).map(String::as_str))
}

/// Returns each address that any source currently gives the building.
pub fn list_addresses(building: &Building) -> impl Iterator<Item = &str> {
    list_current_texts(building, |field| field == Field::Address)
}

/// Returns whether the address `claim` can be the number of `kind` that has the same digits.
///
/// An address such as `千駄木2-1-3` may be a house number, so it counts as a lot only with evidence.
pub(super) fn can_be_of_kind(claim: &Claim, kind: Option<NumberKind>) -> bool {
    let Some(kind) = kind else { return true };
    let text = claim.value.as_text().unwrap_or_default();
    let is_lot = match claim.method {
        Method::LotPoint => true,
        Method::AddressPoint | Method::NearbyPoint => false,
        _ => detect_number_kind(text) == Some(NumberKind::Lot),
    };
    if kind == NumberKind::Lot {
        // A house number always follows a block number, so an address with one number is a lot. Each
        // number of a key ends in a hyphen.
        is_lot || AddressKey::from_address(text).numbers.matches('-').count() == 1
    } else {
        !is_lot
    }
}

fn list_current_texts(
    building: &Building,
    is_selected: fn(Field) -> bool,
) -> impl Iterator<Item = &str> {
    list_current_claims(building, is_selected).filter_map(|claim| claim.value.as_text())
}

fn list_current_claims(
    building: &Building,
    is_selected: fn(Field) -> bool,
) -> impl Iterator<Item = &Claim> {
    building
        .claims
        .iter()
        .filter(move |claim| is_selected(claim.field) && building.get_claim_span(claim).is_open())
}

/// One building that a search found.
#[derive(Debug, Serialize, ToSchema)]
pub struct Hit {
    pub id: AssetId,
    pub name: Option<String>,
    pub address: Option<String>,
    /// The name, address, ID or record that was found.
    pub matched: String,
    pub lat: Option<f64>,
    pub lon: Option<f64>,
    pub gone: bool,
}

/// The result of a search.
#[derive(Debug, Default, Serialize, ToSchema)]
#[schema(as = Results)]
pub struct SearchResults {
    pub results: Vec<Hit>,
    /// Whether there may be more matches than are listed.
    pub more: bool,
}

/// Fails if `query` is too long, too short, or a mistyped asset ID.
pub fn validate_query(query: &str) -> Result<()> {
    ensure!(
        query.chars().nth(MAX_INPUT_LENGTH).is_none(),
        "a search can have at most {MAX_INPUT_LENGTH} characters"
    );
    ensure!(
        build_name_key(&query.replace(char::is_control, " ")).chars().count() >= MIN_QUERY_LENGTH,
        "a search needs at least {MIN_QUERY_LENGTH} letters or digits"
    );
    if query.trim_start().get(..4).is_some_and(|start| start.eq_ignore_ascii_case("DNK-")) {
        query.parse::<AssetId>()?;
    }
    Ok(())
}

/// Returns up to `limit` buildings that match `query`. An ID or a record key gives only its buildings.
/// Otherwise, matches at the start of a name come first, then those within a name, then addresses.
pub fn search_buildings(tx: &dyn Tx, query: &str, limit: u32) -> Result<SearchResults> {
    validate_query(query)?;
    let query = query.replace(char::is_control, " ");
    let mut search = Search {
        tx,
        id_key: site::load_id_key(tx)?,
        found: SearchResults::default(),
        limit: limit as usize,
        remaining_entries: MAX_INDEX_ENTRIES,
        is_truncated: false,
    };
    for reference in list_possible_refs(&query) {
        if let BuildingRef::RealEstate(id) = &reference {
            let numbers = pages::find_real_estate_owners(tx, id, None)?;
            search.add_matching(numbers, |_, _| Some(id.to_string()))?;
            return Ok(search.found);
        }
        if let Some(page) = pages::find_page(tx, &reference, None)? {
            search.add_hit(page.id, page.building, reference.to_string());
            return Ok(search.found);
        }
    }
    search.search_names(&[build_name_key(&query)])?;
    search.search_addresses(&query)?;
    let words: Vec<_> =
        query.split_whitespace().map(build_name_key).filter(|word| !word.is_empty()).collect();
    if words.len() > 1 && search.found.results.is_empty() {
        search.search_names(&words)?;
    }
    search.found.more |= search.is_truncated;
    Ok(search.found)
}

/// Returns the references that `query` can stand for. A record may be given without its source.
fn list_possible_refs(query: &str) -> Vec<BuildingRef> {
    let with_source = Source::filter(Source::accepts_bare_ids).map(|source| {
        BuildingRef::Record(format!("{}:{}", source.name(), query.trim().to_lowercase()))
    });
    query.parse().into_iter().chain(with_source).collect()
}

/// The state of one search.
struct Search<'a> {
    tx: &'a dyn Tx,
    id_key: IdKey,
    found: SearchResults,
    limit: usize,
    /// The number of index entries that the search may still read.
    remaining_entries: i64,
    /// Whether a scan of an index stopped at its limit, so that matches may be missing.
    is_truncated: bool,
}

impl Search<'_> {
    /// Adds the buildings that have each of `words` in a name or an address, and at least one in a name.
    fn search_names(&mut self, words: &[String]) -> Result<()> {
        for word in words.iter().filter(|word| word.chars().count() >= MIN_QUERY_LENGTH) {
            let mut entries = self.scan_prefix(db::search::scan_names, &truncate_to_term(word))?;
            entries.sort_unstable();
            let numbers = entries.into_iter().map(|entry| entry.number).collect();
            self.add_matching(numbers, |building, venues| {
                let texts: Vec<_> = list_names(building, venues)
                    .chain(list_addresses(building))
                    .map(|text| (text, build_name_key(text)))
                    .collect();
                if !words.iter().all(|word| texts.iter().any(|(_, key)| key.contains(word))) {
                    return None;
                }
                let shortest = texts
                    .iter()
                    .filter(|(_, key)| key.contains(word))
                    .min_by_key(|(_, key)| key.len());
                shortest.map(|&(text, _)| text.into())
            })?;
        }
        Ok(())
    }

    /// Adds the buildings with an address that starts like `query`. The gazetteer's spelling is tried
    /// first, since it resolves forms that an address key does not, such as a postcode.
    fn search_addresses(&mut self, query: &str) -> Result<()> {
        let mut gazetteer = Gazetteer::open(self.tx)?;
        let address_match = gazetteer.look_up(query)?.resolved;
        let number_kind = detect_number_kind(query);
        let keys = gazetteer
            .to_address_key(&address_match)
            .into_iter()
            .chain([AddressKey::from_address(query)]);
        for key in keys.filter(|key| key.locality.chars().count() >= MIN_QUERY_LENGTH) {
            for locality in
                self.scan_prefix(db::search::scan_localities, &truncate_to_term(&key.locality))?
            {
                if self.found.more || self.remaining_entries <= 0 {
                    break;
                }
                let is_match = if key.numbers.is_empty() {
                    locality.contains(&key.locality)
                } else {
                    locality.ends_with(&key.locality)
                };
                if !is_match {
                    continue;
                }
                let prefix = AddressKey { locality, numbers: key.numbers.clone() }.to_search_text();
                let numbers = self.scan_prefix(db::search::scan_addresses, &prefix)?;
                self.add_matching(numbers, |building, _| {
                    list_current_claims(building, |field| field == Field::Address)
                        .filter(|claim| can_be_of_kind(claim, number_kind))
                        .filter_map(|claim| claim.value.as_text())
                        .find(|text| {
                            AddressKey::from_address(text).to_search_text().starts_with(&prefix)
                        })
                        .map(Into::into)
                })?;
            }
        }
        Ok(())
    }

    /// Runs one `scan` of an index for `prefix`, and deducts its entries from the remaining ones.
    fn scan_prefix<T>(
        &mut self,
        scan: fn(&dyn Tx, &str, i64) -> Result<Vec<T>>,
        prefix: &str,
    ) -> Result<Vec<T>> {
        let max_entries = self.remaining_entries.clamp(0, MAX_ENTRIES_PER_SCAN);
        let entries = scan(self.tx, prefix, max_entries)?;
        self.is_truncated |= entries.len() as i64 == max_entries;
        // A scan costs one extra entry, which limits the number of scans that find nothing.
        self.remaining_entries -= entries.len() as i64 + 1;
        Ok(entries)
    }

    /// Adds, in order, the buildings of `numbers` for which `find_match` returns the matching text.
    /// The buildings are loaded in batches, until the results are full.
    fn add_matching(
        &mut self,
        mut numbers: Vec<BuildingNumber>,
        find_match: impl Fn(&Building, &[Venue]) -> Option<String>,
    ) -> Result<()> {
        let mut seen: BTreeSet<_> =
            self.found.results.iter().map(|hit| self.id_key.decode(hit.id)).collect();
        numbers.retain(|&number| seen.insert(number));
        for batch in numbers.chunks(self.limit + 1) {
            if self.found.more {
                break;
            }
            let mut pages = pages::load_current_pages(self.tx, batch)?;
            for &number in batch {
                if !self.found.more
                    && let Some((building, venues)) = pages.remove(&number)
                    && let Some(text) = find_match(&building, &venues)
                {
                    self.add_hit(self.id_key.encode(number), building, text);
                }
            }
        }
        Ok(())
    }

    /// Appends a hit, or only sets `more` if the results are full.
    fn add_hit(&mut self, id: AssetId, building: Building, matched: String) {
        self.found.more = self.found.results.len() == self.limit;
        if self.found.more {
            return;
        }
        let building = building.into_latest();
        let get_text = |field| building.get_value(field).and_then(Value::as_text).map(String::from);
        let centroid = building.footprint().map(tochi_geo::Shape::centroid);
        self.found.results.push(Hit {
            id,
            name: get_text(Field::Name),
            address: get_text(Field::Address),
            matched,
            lat: centroid.map(tochi_geo::Point::lat),
            lon: centroid.map(tochi_geo::Point::lon),
            gone: building.gone.is_some(),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_shorter_than_a_query_are_not_indexed() {
        let suffixes: Vec<_> = list_suffixes("市役所").collect();
        assert_eq!(suffixes, [("市役所".to_owned(), 0), ("役所".to_owned(), 1)]);
    }
}
