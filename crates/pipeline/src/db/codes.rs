//! The table `codes`: the codes that operators have added to the built-in code lists.

use anyhow::Result;
use tochi_sources::AddedCodes;
use tochi_store::{Tx, define_row, params};

define_row! {
    struct CodeRow {
        list: String = "list",
        code: String = "code",
        class: Option<String> = "class",
    }
}

/// Returns all added codes.
pub fn load_codes(tx: &dyn Tx) -> Result<AddedCodes> {
    let mut codes = AddedCodes::default();
    for row in tx.select_all::<CodeRow>("FROM codes", &[])? {
        codes.add(&row.list, &row.code, row.class);
    }
    Ok(codes)
}

/// Stores `codes`. A known code keeps its first meaning, because cached parser output depends on it.
pub fn insert_codes(tx: &dyn Tx, codes: &AddedCodes) -> Result<()> {
    let rows = codes.iter().map(|(list, code, class)| params![list, code, class.as_ref()]);
    tx.insert("codes (list, code, class)", "ON CONFLICT DO NOTHING", rows)
}
