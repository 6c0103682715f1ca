//! Pairs a database with its object stores, through a marker file in each store.
//!
//! With the markers, a misconfigured command cannot publish objects to the wrong store, and no
//! database prunes another's objects. A marker holds the hash of the database's store key. A clone of
//! a database has the same key as its original, so a marker also names the one database instance
//! that may delete objects: the owner.

use std::fmt::{self, Display};

use anyhow::{Result, bail, ensure};

use super::Store;
use crate::db::copy::is_database_empty;
use crate::db::settings::SiteSetting;
use crate::hash::sha256;
use crate::lock_name::LockName;
use crate::objects::{MARKER_KEY, Objects, StoreKind};
use crate::tx::Tx;

const SHA256_BYTES: usize = 32;

/// The contents of a store's object [`MARKER_KEY`].
struct Marker {
    kind: StoreKind,
    /// The SHA-256 of the database's [`SiteSetting::StoreKey`].
    key_hash: String,
    /// The SHA-256 of the owner's instance ID. Format version 1 has none.
    owner_hash: Option<String>,
}

enum MarkerState {
    Missing,
    Unreadable,
    Valid(Marker),
}

impl Marker {
    fn for_database(tx: &dyn Tx, kind: StoreKind) -> Result<Self> {
        let owner_hash = Some(sha256(tx.get_instance_id()?));
        Ok(Self { kind, key_hash: read_key_hash(tx)?, owner_hash })
    }

    /// Parses `{kind} {key_hash}`, which may be followed by ` {owner_hash}`.
    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(bytes).ok()?.split(' ');
        let name = words.next()?;
        let kind = *StoreKind::ALL.iter().find(|kind| kind.name() == name)?;
        let key_hash = words
            .next()
            .filter(|hash| hex::decode_to_slice(hash, &mut [0; SHA256_BYTES]).is_ok())?;
        Some(Self { kind, key_hash: key_hash.into(), owner_hash: words.next().map(Into::into) })
    }

    /// Fails unless this marker has `expected_kind`, and the store key of the database of `tx`.
    fn check_database(
        &self,
        tx: &dyn Tx,
        expected_kind: StoreKind,
        objects: &Objects,
    ) -> Result<()> {
        let url = &objects.url;
        let variable = expected_kind.environment_variable();
        let contents = self.kind.name();
        ensure!(
            self.kind == expected_kind,
            "{url}: this store has {contents}, and {variable} must name the {}",
            expected_kind.name()
        );
        ensure!(
            self.key_hash == read_key_hash(tx)?,
            "{url}: this store has the {contents} of another database; name another location with \
             {variable}, or delete its file `{MARKER_KEY}` if that database is gone"
        );
        Ok(())
    }
}

impl Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.key_hash)?;
        if let Some(owner_hash) = &self.owner_hash {
            write!(f, " {owner_hash}")?;
        }
        Ok(())
    }
}

fn read_key_hash(tx: &dyn Tx) -> Result<String> {
    Ok(sha256(tx.get_setting(SiteSetting::StoreKey)?.unwrap_or_default()))
}

fn read_marker(objects: &Objects) -> Result<MarkerState> {
    let Some(bytes) = objects.read_if_exists(MARKER_KEY)? else {
        objects.check_bucket_exists()?;
        return Ok(MarkerState::Missing);
    };
    Ok(Marker::parse(&bytes).map_or(MarkerState::Unreadable, MarkerState::Valid))
}

/// Returns whether the store has a marker. Fails if the marker is damaged, or is for another
/// database or kind of store.
pub fn check_marker(tx: &dyn Tx, store: &Store, kind: StoreKind) -> Result<bool> {
    let objects = store.objects(kind);
    match read_marker(objects)? {
        MarkerState::Missing => Ok(false),
        MarkerState::Unreadable => bail!(
            "{}/{MARKER_KEY} is damaged; if this store has the {} of this database, run `tochi db adopt`",
            objects.url,
            kind.name()
        ),
        MarkerState::Valid(marker) => marker.check_database(tx, kind, objects).map(|()| true),
    }
}

/// Marks a store as this database's. A store beside an embedded database needs no marker.
pub fn write_marker(tx: &dyn Tx, store: &Store, kind: StoreKind) -> Result<()> {
    if store.location.is_colocated(kind) {
        return tx.delete_setting(SiteSetting::StoreMarked(kind));
    }
    store.objects(kind).put(MARKER_KEY, Marker::for_database(tx, kind)?.to_string().as_bytes())?;
    tx.set_setting(SiteSetting::StoreMarked(kind), "true")
}

/// Makes this database instance the owner of a store, unless an unrelated database has marked it.
pub fn adopt_store(tx: &dyn Tx, store: &Store, kind: StoreKind) -> Result<()> {
    tx.lock(LockName::Pairing)?;
    let objects = store.objects(kind);
    if let MarkerState::Valid(existing) = read_marker(objects)? {
        existing.check_database(tx, kind, objects)?;
    }
    write_marker(tx, store, kind)
}

/// Fails unless this database instance marked the store, or both share one data directory.
pub fn check_owner(tx: &dyn Tx, store: &Store, kind: StoreKind) -> Result<()> {
    if store.location.is_colocated(kind) {
        return Ok(());
    }
    let objects = store.objects(kind);
    let expected_owner = Marker::for_database(tx, kind)?.owner_hash;
    ensure!(
        matches!(read_marker(objects)?, MarkerState::Valid(marker) if marker.owner_hash == expected_owner),
        "{}: this database is not recorded as the owner of these {}, so it may be a clone and must \
         not delete files; if no other database uses them, run `tochi db adopt`",
        objects.url,
        kind.name()
    );
    Ok(())
}

/// Fails if the store belongs to another database, or this database is paired with another store.
pub fn check_pairing(store: &Store, kind: StoreKind) -> Result<()> {
    store.db.read(|tx| needs_marker(tx, store, kind)).map(drop)
}

/// Like [`check_pairing`], and pairs the database with the store if both are still unpaired.
pub fn ensure_paired(store: &Store, kind: StoreKind) -> Result<()> {
    // Another process may be writing the marker now, so a failure is checked again under the lock.
    if matches!(store.db.read(|tx| needs_marker(tx, store, kind)), Ok(false)) {
        return Ok(());
    }
    store.db.write(|tx| {
        tx.lock(LockName::Pairing)?;
        if needs_marker(tx, store, kind)? { write_marker(tx, store, kind) } else { Ok(()) }
    })
}

/// Returns whether the store and the database are both unpaired, and fails if they do not match.
fn needs_marker(tx: &dyn Tx, store: &Store, kind: StoreKind) -> Result<bool> {
    let was_marked = tx.get_setting(SiteSetting::StoreMarked(kind))?.is_some();
    let has_marker = check_marker(tx, store, kind)?;
    if has_marker || (store.location.is_colocated(kind) && !was_marked) {
        return Ok(false);
    }
    // The objects are elsewhere: in the store that was marked or, for an embedded database that has
    // data and has marked no store, in its data directory.
    if was_marked || (store.db.is_embedded() && !is_database_empty(tx)?) {
        bail!(
            "{}: this database keeps its {} in another location; name that with {} or --data, or move them \
             with `tochi db copy`. If only the file `{MARKER_KEY}` is lost here, run `tochi db adopt`",
            store.objects(kind).url,
            kind.name(),
            kind.environment_variable()
        );
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_round_trips_with_and_without_an_owner() {
        let hash = sha256("key");
        for text in [format!("layers {hash}"), format!("photos {hash} {hash}")] {
            assert_eq!(Marker::parse(text.as_bytes()).unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_truncated_marker_is_unreadable() {
        for text in ["", "layers", "layers 9f86d0"] {
            assert!(Marker::parse(text.as_bytes()).is_none(), "{text}");
        }
    }
}
