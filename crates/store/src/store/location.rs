//! Describes where a database and its object stores are, and detects misconfigured locations.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::objects::{MARKER_KEY, StoreKind, StoreUrl};

/// The configured location of a [`Store`](crate::Store).
#[derive(Clone)]
pub struct Location {
    /// Holds the embedded database, and each object store that is not in `object_store_urls`.
    pub data_directory: PathBuf,
    /// The URL of a PostgreSQL database, which replaces the embedded one. It may hold a password,
    /// so no message shows it.
    pub database_url: Option<String>,
    /// The object stores that are outside the data directory.
    pub object_store_urls: BTreeMap<StoreKind, StoreUrl>,
    /// The object stores to open. The others appear empty.
    pub store_kinds: &'static [StoreKind],
}

impl Location {
    /// Returns a location with the database and all object stores in `data_directory`.
    pub fn embedded(data_directory: impl Into<PathBuf>) -> Self {
        Self {
            data_directory: data_directory.into(),
            database_url: None,
            object_store_urls: BTreeMap::new(),
            store_kinds: StoreKind::ALL,
        }
    }

    /// Returns whether data may be stored here. A PostgreSQL database is assumed to have some.
    pub fn exists(&self) -> bool {
        self.has_database() || self.has_marker()
    }

    pub(super) fn database_file(&self) -> PathBuf {
        self.data_directory.join("tochi.sqlite")
    }

    /// Returns the configured URL of an object store, or else its default directory.
    pub(super) fn get_store_url(&self, kind: StoreKind) -> StoreUrl {
        match self.object_store_urls.get(&kind) {
            Some(url) => url.clone(),
            None => StoreUrl::Directory(self.get_default_directory(kind)),
        }
    }

    /// Returns whether an object store shares the data directory with an embedded database.
    pub(super) fn is_colocated(&self, kind: StoreKind) -> bool {
        self.database_url.is_none() && !self.object_store_urls.contains_key(&kind)
    }

    fn get_default_directory(&self, kind: StoreKind) -> PathBuf {
        self.data_directory.join(kind.name())
    }

    fn has_database(&self) -> bool {
        self.database_url.is_some() || self.database_file().exists()
    }

    /// Returns whether an object store in the data directory has a marker file, which pairs it with
    /// a database elsewhere.
    fn has_marker(&self) -> bool {
        StoreKind::ALL
            .iter()
            .any(|&kind| self.get_default_directory(kind).join(MARKER_KEY).is_file())
    }

    /// Fails if the embedded database is absent although the directory has objects of an existing
    /// registry. A new database there would give every building a new asset ID.
    pub(super) fn check_database_is_not_lost(&self) -> Result<()> {
        ensure!(
            self.has_database() || !self.has_marker(),
            "{}: this directory's database is on PostgreSQL; set TOCHI_DATABASE_URL",
            self.data_directory.display()
        );
        let has_nonempty_file = self.database_file().metadata().is_ok_and(|file| file.len() > 0);
        let has_layers = || {
            let entries = self.get_default_directory(StoreKind::Layers).read_dir();
            entries.is_ok_and(|mut entries| entries.next().is_some())
        };
        ensure!(
            self.database_url.is_some() || has_nonempty_file || !has_layers(),
            "{} is missing or empty, although layers are stored beside it; \
             restore a backup into a new directory with `tochi db copy --from BACKUP --data DIRECTORY`",
            self.database_file().display()
        );
        Ok(())
    }

    /// Fails unless a PostgreSQL database is configured or the embedded database exists.
    pub(super) fn check_exists(&self) -> Result<()> {
        self.check_database_is_not_lost()?;
        ensure!(
            self.database_url.is_some() || self.database_file().is_file(),
            "{}: there is no data here; fill it with `tochi ingest`, \
             or name another directory, such as tochi-demo, with --data",
            self.data_directory.display()
        );
        Ok(())
    }

    /// Fails if one object store lies inside another, whose pruning would delete its objects.
    pub(super) fn check_stores_are_disjoint(&self) -> Result<()> {
        for &outer in self.store_kinds {
            for &inner in self.store_kinds {
                let is_nested = outer != inner
                    && self.get_store_url(outer).contains(&self.get_store_url(inner));
                ensure!(
                    !is_nested,
                    "{} lies within {}; give each store a separate location",
                    inner.environment_variable(),
                    outer.environment_variable()
                );
            }
        }
        Ok(())
    }

    /// Returns the context for an error in opening the database.
    pub(super) fn describe_open_failure(&self) -> String {
        match self.database_url {
            Some(_) => "the PostgreSQL database cannot be opened".into(),
            None => {
                format!("{}: the data directory cannot be opened", self.data_directory.display())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_inside_another_is_rejected() {
        let mut location = Location::embedded("data");
        location.object_store_urls.insert(StoreKind::Layers, "s3://bucket/a".parse().unwrap());
        assert!(location.check_stores_are_disjoint().is_ok());

        location.object_store_urls.insert(StoreKind::Photos, "s3://bucket/a/b".parse().unwrap());
        let message = location.check_stores_are_disjoint().unwrap_err().to_string();
        assert!(message.starts_with("TOCHI_PHOTOS lies within TOCHI_LAYERS"), "{message}");
    }
}
