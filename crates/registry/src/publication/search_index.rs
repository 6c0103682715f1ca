//! Keeps the search indexes for names and addresses consistent with the published buildings.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tochi_address::{AddressKey, build_name_key};
use tochi_model::{Building, BuildingNumber, Venue};
use tochi_query::geocode::search;
use tochi_store::Tx;

use crate::db;
use crate::db::search::NameTerm;

/// The terms and addresses by which one building can be found.
#[derive(Default)]
pub struct SearchEntries {
    /// Each suffix of each name, with its best rank. A lower rank is a better match.
    name_terms: BTreeMap<String, i64>,
    addresses: Vec<AddressKey>,
}

impl SearchEntries {
    pub fn from_building(building: &Building, venues: &[Venue]) -> Self {
        let mut entries = Self::default();
        for name_key in search::list_names(building, venues).map(build_name_key) {
            let name_length = name_key.chars().count() as i64;
            for (term, start) in search::list_suffixes(&name_key) {
                // A match at the start of a name ranks before any other, and then a shorter name.
                let is_inner_match = start > 0;
                let rank = i64::from(is_inner_match) << 32 | name_length;
                let best_rank = entries.name_terms.entry(term).or_insert(rank);
                *best_rank = rank.min(*best_rank);
            }
        }
        for address in search::list_addresses(building).map(AddressKey::from_address) {
            if !entries.addresses.contains(&address) {
                entries.addresses.push(address);
            }
        }
        entries
    }
}

/// Stores the entries of `pages`. `replaced` are the buildings among them that already have entries.
pub fn save_entries(
    tx: &dyn Tx,
    pages: &[(BuildingNumber, &SearchEntries)],
    replaced: &[BuildingNumber],
) -> Result<()> {
    db::search::delete_entries(tx, replaced)?;
    let name_terms = pages.iter().flat_map(|&(building, entries)| {
        entries.name_terms.iter().map(move |(term, &rank)| NameTerm { term, building, rank })
    });
    db::search::insert_names(tx, name_terms)?;

    let mut addresses = Vec::new();
    let mut localities = BTreeSet::new();
    for &(building, entries) in pages {
        for address in &entries.addresses {
            addresses.push((address.to_search_text(), building));
            localities.insert(address.locality.as_str());
        }
    }
    addresses.sort_unstable();
    db::search::insert_addresses(tx, &addresses)?;

    // A locality (an address without its numbers) is shared by buildings, and is never deleted. One that
    // has no building left yields no result.
    let locality_terms: Vec<_> = localities
        .into_iter()
        .flat_map(|locality| search::list_suffixes(locality).map(move |(term, _)| (term, locality)))
        .collect();
    db::search::insert_locality_terms(tx, &locality_terms)
}
