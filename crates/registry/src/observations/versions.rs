//! Looks up all stored versions of records by key, including those from files that failed validation.

use anyhow::Result;
use rustc_hash::FxHashMap;
use tochi_model::{Record, RecordId};
use tochi_store::Tx;

use crate::db::records::{self, VersionRow};

/// The ID of one record, and the content of each of its versions.
pub struct StoredRecord<T> {
    pub id: RecordId,
    /// The version numbers with their contents, in no particular order.
    pub versions: Vec<(i64, T)>,
}

/// Stored records by key. `T` is the form in which the content of a version is loaded.
pub struct StoredVersions<T = Record>(FxHashMap<String, StoredRecord<T>>);

impl StoredVersions {
    /// Loads and deserializes all versions of the records with these `keys`.
    pub fn load(tx: &dyn Tx, keys: &[&str]) -> Result<Self> {
        Self::load_with(tx, keys, |row| row.parse_record())
    }
}

impl<T> StoredVersions<T> {
    /// Loads all versions of the records with these `keys`, and converts each with `read_content`.
    pub fn load_with(
        tx: &dyn Tx,
        keys: &[&str],
        read_content: impl Fn(VersionRow<'_>) -> Result<T>,
    ) -> Result<Self> {
        let mut by_key = FxHashMap::default();
        records::for_each_version_by_key(tx, keys, |row| {
            let record = by_key
                .entry(row.key.to_owned())
                .or_insert(StoredRecord { id: row.record_id, versions: Vec::new() });
            record.versions.push((row.number, read_content(row)?));
            Ok(())
        })?;
        Ok(Self(by_key))
    }

    /// Returns how many of the requested keys belong to a stored record.
    pub fn record_count(&self) -> usize {
        self.0.len()
    }

    /// Returns the record with this `key`, if it is stored.
    pub fn get_record(&self, key: &str) -> Option<&StoredRecord<T>> {
        self.0.get(key)
    }

    /// Returns the ID of the record with this `key`, and the content of its `version`.
    pub fn get_version(&self, key: &str, version: i64) -> Option<(RecordId, &T)> {
        let record = self.get_record(key)?;
        let (_, content) = record.versions.iter().find(|&&(number, _)| number == version)?;
        Some((record.id, content))
    }
}
