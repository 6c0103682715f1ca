//! Settings that apply to a whole data directory.

use anyhow::{Context, Result};
use tochi_model::IdKey;
use tochi_store::{SiteSetting, Tx};

/// The warning that every page and report of synthetic data shows.
pub const SYNTHETIC_NOTICE: &str = "Synthetic data: this town does not exist, and no publisher supplied its values. 架空のデータです。";

/// The credit that replaces the publishers' credits for synthetic data.
pub const SYNTHETIC_CREDIT: &str = "Synthetic data";

/// Returns the registry's key for converting between building numbers and asset IDs.
pub fn load_id_key(tx: &dyn Tx) -> Result<IdKey> {
    let key = tx
        .get_setting(SiteSetting::IdKey)?
        .with_context(|| format!("the table `site` has no setting `{}`", SiteSetting::IdKey))?;
    Ok(IdKey(key.parse()?))
}

/// Returns whether the data directory has the demo's synthetic data.
pub fn is_synthetic(tx: &dyn Tx) -> Result<bool> {
    Ok(tx.get_setting(SiteSetting::Synthetic)?.is_some())
}
