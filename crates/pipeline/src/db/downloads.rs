//! The caches that avoid downloading or decompressing a payload (a stored input file) twice.
//!
//! - `downloads` has the latest payload and HTTP validators for each cache key. A key can contain a
//!   secret part of an endpoint's URL, so no message may show one.
//! - `unpacked_hashes` has the hash of a ZIP member's content, by the hash of its compressed bytes.

use anyhow::Result;
use tochi_model::Payload;
use tochi_sources::{CachedDownload, DownloadBatch, DownloadSpec, FetchSettings, Validators};
use tochi_store::{Json, Tx, define_row, params};

define_row! {
    struct DownloadRow {
        validators: Json<Validators> = "validators",
        payload: Json<Payload> = "payload",
    }
}

/// Returns the latest download for `cache_key`.
pub fn find_download(tx: &dyn Tx, cache_key: &str) -> Result<Option<CachedDownload>> {
    let row =
        tx.select_optional::<DownloadRow>("FROM downloads WHERE url = ?1", &params![cache_key])?;
    Ok(row.map(|row| CachedDownload { validators: row.validators.0, payload: row.payload.0 }))
}

/// Inserts or replaces the download for `cache_key`.
pub fn save_download(tx: &dyn Tx, cache_key: &str, download: &CachedDownload) -> Result<()> {
    let validators = serde_json::to_string(&download.validators)?;
    let payload = serde_json::to_string(&download.payload)?;
    tx.insert(
        "downloads (url, validators, payload)",
        "ON CONFLICT (url) DO UPDATE SET validators = excluded.validators, payload = excluded.payload",
        [params![cache_key, &validators, &payload]],
    )
}

/// Returns the files of `batch` that have never been downloaded in their listed version, each with
/// its cache key.
pub fn list_uncached_specs<'a>(
    tx: &dyn Tx,
    settings: &FetchSettings,
    batch: &'a DownloadBatch,
) -> Result<Vec<(String, &'a DownloadSpec)>> {
    let mut uncached = Vec::new();
    for spec in &batch.specs {
        let cache_key = spec.cache_key(settings)?;
        if find_download(tx, &cache_key)?.is_none() {
            uncached.push((cache_key, spec));
        }
    }
    Ok(uncached)
}

/// Returns the payload of every download.
pub fn list_downloaded_payloads(tx: &dyn Tx) -> Result<Vec<Payload>> {
    let payloads = tx.query_values::<Json<Payload>>("SELECT payload FROM downloads", &[])?;
    Ok(payloads.into_iter().map(|payload| payload.0).collect())
}

/// The SHA-256 of one ZIP member before and after decompression.
pub struct MemberHashes {
    pub compressed: String,
    pub content: String,
}

/// Returns the content hash of the member whose compressed bytes have `compressed_hash`.
pub fn find_content_hash(tx: &dyn Tx, compressed_hash: &str) -> Result<Option<String>> {
    let sql = "SELECT sha256 FROM unpacked_hashes WHERE packed = ?1";
    tx.query_optional_value(sql, &params![compressed_hash])
}

/// Stores the hashes of `members`, skipping those that are known.
pub fn insert_member_hashes(tx: &dyn Tx, members: &[MemberHashes]) -> Result<()> {
    let rows = members.iter().map(|member| params![&member.compressed, &member.content]);
    tx.insert("unpacked_hashes (packed, sha256)", "ON CONFLICT DO NOTHING", rows)
}
