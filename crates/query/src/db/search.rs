//! Reads the search index: `search_names` has the suffixes of names, `search_places` those of
//! localities, and `search_addresses` has whole addresses.

use anyhow::Result;
use tochi_model::BuildingNumber;
use tochi_store::{Param, Tx, define_row, params};

/// Bit 32 of a rank is set unless the term starts its name. The lower bits are the name's length.
const FIRST_SUFFIX_RANK: i64 = 1 << 32;
/// The maximum number of rows that a lookup by a whole term or address returns.
const MAX_LOOKUP_ROWS: i64 = 100;

define_row! {
    /// An entry of the name index. The lowest rank is the best match.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    pub struct NameRow {
        pub rank: i64 = "rank",
        pub number: BuildingNumber = "building",
    }
}

/// Returns the inclusive upper bound of the texts that start with `prefix`.
fn format_prefix_end(prefix: &str) -> String {
    format!("{prefix}{}", char::MAX)
}

/// Returns the buildings that have a name whose first index term, not a later suffix, equals `term`.
pub fn find_by_whole_name(tx: &dyn Tx, term: &str) -> Result<Vec<BuildingNumber>> {
    let sql = "SELECT building FROM search_names WHERE term = ?1 AND rank < ?2";
    tx.query_values(sql, &params![term, FIRST_SUFFIX_RANK])
}

/// Returns up to [`MAX_LOOKUP_ROWS`] localities that have a suffix with the index term `term`.
pub fn find_localities(tx: &dyn Tx, term: &str) -> Result<Vec<String>> {
    let sql = format!("SELECT place FROM search_places WHERE term = ?1 LIMIT {MAX_LOOKUP_ROWS}");
    tx.query_values(&sql, &params![term])
}

/// Returns the first [`MAX_LOOKUP_ROWS`] buildings that have one of `addresses`.
pub fn find_by_addresses(tx: &dyn Tx, addresses: &[&str]) -> Result<Vec<BuildingNumber>> {
    let sql = format!(
        "SELECT DISTINCT building FROM search_addresses WHERE address = ANY(?1)
         ORDER BY 1 LIMIT {MAX_LOOKUP_ROWS}"
    );
    tx.query_values(&sql, &[Param::Texts(addresses)])
}

/// Returns the first `limit` entries of the name index whose term starts with `prefix`.
pub fn scan_names(tx: &dyn Tx, prefix: &str, limit: i64) -> Result<Vec<NameRow>> {
    tx.select_all(
        "FROM search_names WHERE term BETWEEN ?1 AND ?2 ORDER BY term, rank LIMIT ?3",
        &params![prefix, &format_prefix_end(prefix), limit],
    )
}

/// Returns the first `limit` localities that have a suffix that starts with `prefix`.
pub fn scan_localities(tx: &dyn Tx, prefix: &str, limit: i64) -> Result<Vec<String>> {
    let sql = "SELECT place FROM search_places WHERE term BETWEEN ?1 AND ?2 ORDER BY term, place LIMIT ?3";
    tx.query_values(sql, &params![prefix, &format_prefix_end(prefix), limit])
}

/// Returns the first `limit` buildings that have an address that starts with `prefix`.
pub fn scan_addresses(tx: &dyn Tx, prefix: &str, limit: i64) -> Result<Vec<BuildingNumber>> {
    let sql = "SELECT building FROM search_addresses WHERE address BETWEEN ?1 AND ?2
               ORDER BY address, building LIMIT ?3";
    tx.query_values(sql, &params![prefix, &format_prefix_end(prefix), limit])
}
