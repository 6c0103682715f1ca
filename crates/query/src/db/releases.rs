//! Reads `releases`, which has the manifest of each release (immutable version) of a layer, and
//! `live_releases`, which points to the release that is served for each edition of each layer.

use anyhow::Result;
use serde::de::DeserializeOwned;
use tochi_model::ReleaseId;
use tochi_store::{Json, Tx, params};

/// Returns the live release of an edition of `layer`. `None` selects the newest edition.
pub fn find_live(tx: &dyn Tx, layer: &str, edition: Option<&str>) -> Result<Option<ReleaseId>> {
    let sql =
        "SELECT release FROM live_releases WHERE layer = ?1 AND edition = COALESCE(?2, edition)
               ORDER BY edition DESC LIMIT 1";
    tx.query_optional_value(sql, &params![layer, edition])
}

/// Returns all live releases, sorted by layer and then from the newest edition to the oldest.
pub fn list_live(tx: &dyn Tx) -> Result<Vec<ReleaseId>> {
    tx.query_values("SELECT release FROM live_releases ORDER BY layer, edition DESC", &[])
}

/// Returns whether `release_id` is the live release of its edition, or one that the live release
/// replaced, directly or indirectly.
pub fn is_in_live_history(tx: &dyn Tx, release_id: ReleaseId) -> Result<bool> {
    // A release replaces only one with a lower ID, so the recursion can stop below `release_id`.
    let sql = "WITH RECURSIVE history (id) AS (
                   SELECT release FROM live_releases JOIN releases USING (layer, edition) WHERE releases.id = ?1
                   UNION SELECT replaces FROM releases JOIN history ON releases.id = history.id WHERE replaces >= ?1
               ) SELECT COUNT(*) FROM history WHERE id = ?1";
    Ok(tx.query_value::<i64>(sql, &params![release_id])? > 0)
}

/// Returns the decoded manifest of a release, if the release exists.
pub fn find_manifest<T: DeserializeOwned>(tx: &dyn Tx, release_id: ReleaseId) -> Result<Option<T>> {
    let sql = "SELECT manifest FROM releases WHERE id = ?1";
    Ok(tx.query_optional_value::<Json<T>>(sql, &params![release_id])?.map(|manifest| manifest.0))
}
