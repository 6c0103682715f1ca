//! Opens a database together with its three object stores, and checks that they belong together.

pub mod copy;
mod location;
mod pairing;

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

pub use self::location::Location;
use crate::db::Database;
use crate::db::migrate::{check_schema, migrate_database, read_schema_version};
use crate::db::settings::SiteSetting;
use crate::objects::{Objects, StoreKind, StoreUrl};
use crate::schema::SCHEMA_VERSION;
use crate::tx::Tx;

/// All persistent state of one tochi installation: its database and its object stores.
pub struct Store {
    pub db: Database,
    /// The source files, as they were downloaded or given.
    pub payloads: Objects,
    /// The partitions and tile archives of layers.
    pub layers: Objects,
    /// The photos of buildings, each under its SHA-256.
    pub photos: Objects,
    location: Location,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    ReadOnly,
    ReadWrite,
}

impl Store {
    /// Opens a store for writing. An embedded database is created and migrated as needed.
    pub fn create(location: &Location) -> Result<Self> {
        let db = Self::connect_to_current_schema(location)?;
        Self::from_paired_database(db, location, Access::ReadWrite)
    }

    /// Like [`Store::create`], but fails if there is no database, as in a mistyped directory.
    pub fn open_writable(location: &Location) -> Result<Self> {
        location.check_exists()?;
        Self::create(location)
    }

    /// Opens an existing store for reading, which works on a full or read-only disk too.
    pub fn open(location: &Location) -> Result<Self> {
        location.check_exists()?;
        let db = match &location.database_url {
            Some(url) => connect_to_postgres(url),
            None => open_sqlite_for_reading(&location.database_file()),
        };
        let db = db.with_context(|| location.describe_open_failure())?;
        Self::from_paired_database(db, location, Access::ReadOnly)
    }

    /// Like [`Store::open`], but also checks that the object stores in their default directories
    /// belong to this database. It fails if a separate store's directory is missing.
    pub fn open_paired(location: &Location) -> Result<Self> {
        for &kind in location.store_kinds {
            let url = location.get_store_url(kind);
            let is_missing_directory = matches!(&url, StoreUrl::Directory(path) if !path.exists());
            ensure!(
                location.is_colocated(kind) || !is_missing_directory,
                "{url} does not exist; name the store with {}",
                kind.environment_variable()
            );
        }
        let store = Self::open(location)?;
        for &kind in location.store_kinds {
            pairing::check_pairing(&store, kind)?;
        }
        Ok(store)
    }

    /// Creates the tables or brings them up to date, without opening any object store.
    pub fn migrate(location: &Location) -> Result<Database> {
        let db = Self::connect_for_writing(location)?;
        migrate_database(&db).with_context(|| location.describe_open_failure())?;
        Ok(db)
    }

    /// Makes this database the owner of its object stores, and rewrites their missing or damaged
    /// marker files. If `check` returns an error, no marker changes. Asset IDs and feed cursors then
    /// skip ahead, as they do after a restore.
    pub fn adopt(location: &Location, check: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        location.check_exists()?;
        let db = Self::connect_to_current_schema(location)?;
        let store = Self::from_database(db, location, Access::ReadWrite)?;
        store.check_is_not_unfinished_copy()?;
        check(&store)?;
        store.db.write(|tx| {
            tx.delete_setting(SiteSetting::Instance)?;
            StoreKind::ALL.iter().try_for_each(|&kind| pairing::adopt_store(tx, &store, kind))
        })
    }

    /// Creates an empty store in `temporary_directory` that falls back to the payloads and layers of
    /// `base`, and to `extra_payloads`. It never writes to those.
    pub fn create_overlay(
        base: &Self,
        extra_payloads: Objects,
        temporary_directory: &Path,
    ) -> Result<Self> {
        let overlay = Self::create_temporary(base.data_directory(), temporary_directory)?;
        Ok(Self {
            payloads: overlay
                .payloads
                .with_fallback(extra_payloads.with_fallback(base.payloads.clone())),
            layers: overlay.layers.with_fallback(base.layers.clone()),
            ..overlay
        })
    }

    /// Creates an empty store in `temporary_directory`. [`Store::data_directory`] returns
    /// `data_directory`, which is not created.
    pub fn create_temporary(data_directory: &Path, temporary_directory: &Path) -> Result<Self> {
        Ok(Self {
            location: Location::embedded(data_directory),
            ..Self::create(&Location::embedded(temporary_directory))?
        })
    }

    /// Fails unless this database may delete objects from the store of `kind`. A cloned database
    /// shares the stores of its original, and does not know which objects the original needs.
    pub fn check_ownership(&self, tx: &dyn Tx, kind: StoreKind) -> Result<()> {
        pairing::check_owner(tx, self, kind)
    }

    /// Returns the object store of `kind`.
    pub fn objects(&self, kind: StoreKind) -> &Objects {
        match kind {
            StoreKind::Payloads => &self.payloads,
            StoreKind::Photos => &self.photos,
            StoreKind::Layers => &self.layers,
        }
    }

    pub fn data_directory(&self) -> &Path {
        &self.location.data_directory
    }

    /// Returns a name for messages, which never includes the database URL.
    pub fn display_name(&self) -> String {
        if self.db.is_embedded() {
            self.data_directory().display().to_string()
        } else {
            "the database".into()
        }
    }

    /// Returns whether PostgreSQL or a bucket is unreachable now. This writes to each bucket.
    pub fn is_down(&self) -> bool {
        let started = Instant::now();
        // The probes record any outage as a side effect. Their other errors are irrelevant here.
        drop(self.probe_services());
        self.was_down_since(started)
    }

    /// Returns whether PostgreSQL or a bucket was found to be unreachable at or after `start`.
    pub fn was_down_since(&self, start: Instant) -> bool {
        self.db.was_down_since(start)
            || StoreKind::ALL.iter().any(|&kind| self.objects(kind).outages.was_down_since(start))
    }

    fn probe_services(&self) -> Result<()> {
        self.db.read(|_| Ok(()))?;
        for &kind in StoreKind::ALL {
            let objects = self.objects(kind);
            if objects.local_directory().is_none() {
                objects.probe_write_and_read()?;
            }
        }
        Ok(())
    }

    /// Connects for writing, and migrates an embedded database if necessary.
    fn connect_to_current_schema(location: &Location) -> Result<Database> {
        match &location.database_url {
            Some(url) => connect_to_postgres(url).with_context(|| location.describe_open_failure()),
            None => Self::migrate(location),
        }
    }

    /// Connects for writing. A missing embedded database is created, with no tables.
    fn connect_for_writing(location: &Location) -> Result<Database> {
        location.check_database_is_not_lost()?;
        let connect = || {
            if let Some(url) = &location.database_url {
                return Database::open_postgres(url);
            }
            fs::create_dir_all(&location.data_directory)?;
            let is_writable = true;
            Database::open_sqlite(&location.database_file(), is_writable)
        };
        connect().with_context(|| location.describe_open_failure())
    }

    /// Opens the object stores of `location`, and checks that they belong to `db`.
    fn from_paired_database(db: Database, location: &Location, access: Access) -> Result<Self> {
        let store = Self::from_database(db, location, access)?;
        store.check_is_not_unfinished_copy()?;
        for &kind in location.store_kinds {
            if access == Access::ReadWrite {
                pairing::ensure_paired(&store, kind)?;
            } else if location.object_store_urls.contains_key(&kind) {
                // Many queries need no object, so a reader's default directories are not checked.
                pairing::check_pairing(&store, kind)?;
            }
        }
        Ok(store)
    }

    /// Opens the object stores of `location`, without checking their markers.
    fn from_database(db: Database, location: &Location, access: Access) -> Result<Self> {
        location.check_stores_are_disjoint()?;
        let open_objects = |kind| {
            let url = location.get_store_url(kind);
            // A reader's disk may be read-only, so a directory that cannot be created counts as empty.
            let is_unavailable = || {
                matches!(&url, StoreUrl::Directory(directory)
                    if !directory.exists() && fs::create_dir_all(directory).is_err())
            };
            let is_requested = location.store_kinds.contains(&kind);
            if !is_requested || (access == Access::ReadOnly && is_unavailable()) {
                Ok(Objects::create_empty(url, kind))
            } else {
                Objects::open_store(url, kind)
            }
        };
        Ok(Self {
            db,
            payloads: open_objects(StoreKind::Payloads)?,
            layers: open_objects(StoreKind::Layers)?,
            photos: open_objects(StoreKind::Photos)?,
            location: location.clone(),
        })
    }

    fn check_is_not_unfinished_copy(&self) -> Result<()> {
        ensure!(
            self.db.read(|tx| tx.get_setting(SiteSetting::UnfinishedCopy))?.is_none(),
            "{} is an unfinished copy, and holds no registry; run the same `tochi db copy` again to finish it",
            self.display_name()
        );
        Ok(())
    }
}

/// Connects, and fails unless the schema is current. Other processes may be using that schema, so
/// only `db migrate` changes it.
fn connect_to_postgres(url: &str) -> Result<Database> {
    let db = Database::open_postgres(url)?;
    db.read(check_schema)?;
    Ok(db)
}

/// Opens an embedded database read-only. If its schema is old, a second connection migrates it.
fn open_sqlite_for_reading(path: &Path) -> Result<Database> {
    let db = Database::open_sqlite(path, false)?;
    let version = db.read(read_schema_version)?;
    ensure!(
        version > 0,
        "the database has no tables; the command that was creating it is unfinished"
    );
    if version != SCHEMA_VERSION {
        migrate_database(&Database::open_sqlite(path, true)?)?;
    }
    Ok(db)
}
