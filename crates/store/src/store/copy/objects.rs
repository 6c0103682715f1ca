//! Copies the objects of all three object stores (payloads, photos and layers), and verifies each one.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use rayon::prelude::*;

use super::{CopySummary, RequiredObjects};
use crate::{DamagedObject, Objects, Store, StoreKind};

enum Outcome {
    Copied { bytes: u64 },
    AlreadyPresent,
    Damaged(DamagedObject),
}

/// Copies objects in parallel, and remembers the outcome for each.
pub struct ObjectCopier<'a> {
    source: &'a Store,
    target: &'a Store,
    outcomes: BTreeMap<(StoreKind, String), Outcome>,
}

impl<'a> ObjectCopier<'a> {
    pub fn new(source: &'a Store, target: &'a Store) -> Self {
        Self { source, target, outcomes: BTreeMap::new() }
    }

    /// Copies the source's objects that no earlier call has seen.
    pub fn copy_new_objects(&mut self) -> Result<()> {
        for &kind in StoreKind::ALL {
            let source = self.source.objects(kind);
            let target = self.target.objects(kind);
            let target_sizes = HashMap::<_, _>::from_iter(target.list_objects()?);
            let mut pending = source.list_objects()?;
            pending.retain(|(key, _)| !self.outcomes.contains_key(&(kind, key.clone())));
            let outcomes = pending.into_par_iter().map(|(key, size)| {
                // The target's object can be verified only if its key contains a content hash.
                let is_intact_in_target = target_sizes.contains_key(&key)
                    && target.get_content_hash(&key).is_some()
                    && target.is_intact(&key)?;
                let outcome = if is_intact_in_target {
                    Outcome::AlreadyPresent
                } else {
                    copy_object(source, target, &key, size)?
                };
                Ok(((kind, key), outcome))
            });
            self.outcomes.extend(outcomes.collect::<Result<Vec<_>>>()?);
        }
        Ok(())
    }

    /// Returns the totals, with a message for each object that is damaged, or `required` and missing.
    pub fn finish(self, required: &RequiredObjects) -> CopySummary {
        let mut summary = CopySummary::default();
        for (object, outcome) in &self.outcomes {
            match outcome {
                Outcome::Copied { bytes } => {
                    summary.objects += 1;
                    summary.object_bytes += bytes;
                }
                Outcome::AlreadyPresent => {}
                Outcome::Damaged(damage) => summary.skipped.push(match required.get(object) {
                    Some(description) => format!("{description}: {damage}"),
                    None => damage.to_string(),
                }),
            }
        }
        for (object @ (kind, key), description) in required {
            if !self.outcomes.contains_key(object) {
                let damage = self.source.objects(*kind).report_missing(key);
                summary.skipped.push(format!("{description}: {damage}"));
            }
        }
        summary
    }
}

/// Verifies and copies the object `key` of `size` bytes. Damage is an outcome, and not an error.
fn copy_object(source: &Objects, target: &Objects, key: &str, size: u64) -> Result<Outcome> {
    match source.open_rehashed(key) {
        Ok(file) => target.put(key, file).map(|()| Outcome::Copied { bytes: size }),
        // `open_rehashed` fails with `DamagedObject` if the SHA-256 differs. Other errors are returned.
        Err(error) => error.downcast::<DamagedObject>().map(Outcome::Damaged),
    }
}
