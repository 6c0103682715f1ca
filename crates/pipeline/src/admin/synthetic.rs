//! Marks a store as holding the demo's synthetic data, which must not mix with real data.

use anyhow::Result;
use tochi_query::site;
use tochi_store::{SiteSetting, Store};

use super::holds::accept_all_terms;
use crate::db::runs;

/// Marks `store` as synthetic if nothing has been ingested into it yet, so that every page shows a
/// notice. Returns whether it is synthetic; a store with real data is left unchanged.
pub fn mark_synthetic(store: &Store) -> Result<bool> {
    store.db.write(|tx| {
        if runs::find_last_run_id(tx)?.is_none() {
            tx.set_setting(SiteSetting::Synthetic, "true")?;
            accept_all_terms(tx, "tochi demo", "no publisher supplied this data")?;
        }
        site::is_synthetic(tx)
    })
}
