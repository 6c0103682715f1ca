//! Lists the stored objects that the database refers to, across the tables of all crates.

use anyhow::Result;
use tochi_layers::db::{partitions, releases};
use tochi_model::Payload;
use tochi_query::layers::{self, Manifest};
use tochi_registry::db::{buildings, retrievals};
use tochi_store::copy::RequiredObjects;
use tochi_store::{StoreKind, Tx};

use super::unit_jobs;

/// Returns every payload and photo, and the files of the live and staged releases.
pub fn list_required_objects(tx: &dyn Tx) -> Result<RequiredObjects> {
    let mut required = RequiredObjects::new();
    for payload in list_payloads(tx)? {
        required.insert((StoreKind::Payloads, payload.object), format!("payload {}", payload.name));
    }
    for photo in buildings::list_all_photos(tx)? {
        required.insert((StoreKind::Photos, photo.sha256), format!("photo {}", photo.url));
    }
    for manifest in list_current_manifests(tx)? {
        for key in manifest.list_objects() {
            required.insert((StoreKind::Layers, key.into()), format!("layer {}", manifest.name()));
        }
    }
    Ok(required)
}

/// Returns the payloads of the registry, of the layers, and of the units that are not admitted yet.
pub(crate) fn list_payloads(tx: &dyn Tx) -> Result<Vec<Payload>> {
    let mut payloads = retrievals::list_payloads(tx)?;
    payloads.extend(partitions::list_partition_payloads(tx)?);
    for job in unit_jobs::list_all_parse_jobs(tx)? {
        for parse_job in job.parse_jobs() {
            payloads.extend_from_slice(&parse_job.citation.payloads);
        }
    }
    Ok(payloads)
}

/// Returns the manifests of the live and the staged releases.
pub(crate) fn list_current_manifests(tx: &dyn Tx) -> Result<Vec<Manifest>> {
    let mut manifests = layers::list_live_manifests(tx)?;
    manifests.extend(releases::list_staged_releases(tx)?.into_iter().map(|staged| staged.manifest));
    Ok(manifests)
}
