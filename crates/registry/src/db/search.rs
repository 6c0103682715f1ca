//! Writes to the search indexes `search_names`, `search_addresses` and `search_places`.

use anyhow::Result;
use tochi_model::BuildingNumber;
use tochi_store::{Param, Tx, params, to_raw_ids};

/// A row of `search_names`.
pub struct NameTerm<'a> {
    /// A suffix of one of the building's names.
    pub term: &'a str,
    pub building: BuildingNumber,
    /// A lower rank is a better match.
    pub rank: i64,
}

/// Deletes the names and addresses of `buildings`.
pub fn delete_entries(tx: &dyn Tx, buildings: &[BuildingNumber]) -> Result<()> {
    if buildings.is_empty() {
        return Ok(());
    }
    let numbers = to_raw_ids(buildings);
    tx.execute("DELETE FROM search_names WHERE building = ANY(?1)", &[Param::Ints(&numbers)])?;
    tx.execute("DELETE FROM search_addresses WHERE building = ANY(?1)", &[Param::Ints(&numbers)])?;
    Ok(())
}

/// Inserts name terms.
pub fn insert_names<'a>(tx: &dyn Tx, terms: impl Iterator<Item = NameTerm<'a>>) -> Result<()> {
    let rows = terms.map(|name| params![name.term, name.building, name.rank]);
    tx.insert("search_names (term, building, rank)", "", rows)
}

/// Inserts normalized addresses, each with its building.
pub fn insert_addresses(tx: &dyn Tx, addresses: &[(String, BuildingNumber)]) -> Result<()> {
    let rows = addresses.iter().map(|(address, building)| params![address, *building]);
    tx.insert("search_addresses (address, building)", "", rows)
}

/// Inserts the `(term, locality)` pairs that do not exist yet. A locality is an address without its
/// numbers, and a term is one of its suffixes.
pub fn insert_locality_terms(tx: &dyn Tx, terms: &[(String, &str)]) -> Result<()> {
    let rows = terms.iter().map(|(term, locality)| params![term, *locality]);
    tx.insert("search_places (term, place)", "ON CONFLICT DO NOTHING", rows)
}
