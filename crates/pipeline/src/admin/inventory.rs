//! Compares the object stores with the objects that the database refers to.

use anyhow::{Result, ensure};
use serde::Serialize;
use tochi_query::layers::Manifest;
use tochi_store::{Objects, Store, StoreKind};

use crate::db::objects::list_current_manifests;
pub use crate::db::objects::list_required_objects;

/// A live or staged release with a file that is missing or has the wrong size.
#[derive(Debug, Serialize)]
pub struct DamagedLayer {
    pub name: String,
    /// The first such file, and the command that repairs it.
    pub cause: String,
}

/// Returns the live and staged releases with a file that is missing or has the wrong size. It reads no
/// contents, so it is much faster than an audit.
pub fn find_damaged_layers(store: &Store) -> Result<Vec<DamagedLayer>> {
    let mut damaged = Vec::new();
    for manifest in store.db.read(list_current_manifests)? {
        if let Some(cause) = find_size_mismatch(&store.layers, &manifest)? {
            damaged.push(DamagedLayer { name: manifest.name(), cause });
        }
    }
    Ok(damaged)
}

/// Returns the error message for the first file of `manifest` that is missing or has the wrong size.
fn find_size_mismatch(objects: &Objects, manifest: &Manifest) -> Result<Option<String>> {
    let expected_sizes = manifest.list_object_sizes();
    let actual_sizes = objects.get_sizes(expected_sizes.iter().map(|&(key, _)| key))?;
    for ((key, expected_size), actual_size) in expected_sizes.into_iter().zip(actual_sizes) {
        if let Err(error) = objects.check_size(key, actual_size, expected_size) {
            return Ok(Some(error.to_string()));
        }
    }
    Ok(None)
}

/// Fails if an object store has none of the objects that the database expects in it, which indicates
/// that its setting names the wrong store.
pub fn check_stores_match(store: &Store) -> Result<()> {
    let required = store.db.read(list_required_objects)?;
    for &kind in StoreKind::ALL {
        let keys = required.keys().filter(|object| object.0 == kind).map(|(_, key)| key.as_str());
        let sizes = store.objects(kind).get_sizes(keys)?;
        ensure!(
            sizes.is_empty() || sizes.iter().any(Option::is_some),
            "the store has none of this database's {}; check {} and --data",
            kind.name(),
            kind.environment_variable()
        );
    }
    Ok(())
}
