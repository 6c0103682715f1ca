//! Copies a database with its objects into an empty store, from and to either engine. The source
//! stays writable, since the copy reads one snapshot of it.
//!
//! The target is marked as unfinished in the transaction that creates its tables, and the mark is
//! removed in the transaction that inserts its rows. Until then, only another copy can open it.

mod objects;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use self::objects::ObjectCopier;
use super::{Access, Location, Store, pairing};
use crate::db::LockMode;
use crate::db::copy::{copy_rows, is_database_empty};
use crate::db::migrate::apply_pending_migrations;
use crate::db::settings::SiteSetting;
use crate::lock_name::LockName;
use crate::objects::StoreKind;
use crate::tx::Tx;

/// The objects that a database refers to by store and key, each with a description for messages.
pub type RequiredObjects = BTreeMap<(StoreKind, String), String>;

/// The options of [`copy_store`], and callbacks for the steps that need knowledge of the domain.
pub struct CopyOptions<'a> {
    /// Lists the objects that a snapshot of the source refers to.
    pub list_required_objects: &'a dyn Fn(&dyn Tx) -> Result<RequiredObjects>,
    /// Copies the files that are in no object store. It runs before the target is marked as finished.
    pub copy_files: &'a dyn Fn() -> Result<()>,
    /// Whether to finish although objects of the source are damaged or missing.
    pub skip_damaged: bool,
    /// Receives the description of each step as it starts.
    pub report_step: &'a dyn Fn(&str),
}

/// What [`copy_store`] has copied.
#[derive(Default, Serialize)]
pub struct CopySummary {
    pub rows: u64,
    /// The number of objects, without those that the target already had.
    pub objects: u64,
    pub object_bytes: u64,
    /// One message for each damaged or missing object that was skipped.
    pub skipped: Vec<String>,
}

/// Fails if the store has payloads (source files) and its database has no run. An interrupted copy of
/// format version 1 leaves this state, and so does a first run that was killed before it was queued.
pub fn check_has_rows(store: &Store) -> Result<()> {
    ensure!(
        !store.db.read(is_database_empty)? || store.payloads.list_objects()?.is_empty(),
        "{} has payloads but no registry; the `tochi db copy` or `tochi ingest` that was filling it is unfinished, so run that again",
        store.display_name()
    );
    Ok(())
}

/// Copies a store into an empty one. The target gets all rows or none. After a failure, a second
/// call skips the objects that arrived intact.
pub fn copy_store(
    source_location: &Location,
    target_location: &Location,
    options: &CopyOptions<'_>,
) -> Result<CopySummary> {
    let source = Store::open_paired(source_location)?;
    check_has_rows(&source)?;
    let _deletion_lock = source.db.lock_deletion(LockMode::Shared)?;

    let target = Store::from_database(
        Store::connect_for_writing(target_location)?,
        target_location,
        Access::ReadWrite,
    )?;
    target.db.write(|tx| {
        apply_pending_migrations(tx).with_context(|| target_location.describe_open_failure())?;
        check_is_empty(tx, &target)?;
        tx.set_setting(SiteSetting::UnfinishedCopy, "true")
    })?;
    (options.copy_files)()?;

    // Most objects are copied before the snapshot is taken, so that its transaction stays short.
    (options.report_step)("copying the objects");
    let mut copier = ObjectCopier::new(&source, &target);
    copier.copy_new_objects()?;
    (options.report_step)("copying the database");
    source.db.read(|snapshot| {
        // An object is stored before any row names it, so this finds all that the snapshot needs.
        let required = (options.list_required_objects)(snapshot)?;
        copier.copy_new_objects()?;
        let summary = copier.finish(&required);
        ensure!(
            options.skip_damaged || summary.skipped.is_empty(),
            "the copy is unfinished, since objects of the source are damaged or missing:\n{}\nRepair these and run the copy again, or add --skip-damaged to copy the rest",
            summary.skipped.join("\n")
        );
        let rows = target.db.write(|tx| {
            tx.lock(LockName::Pairing)?;
            check_is_empty(tx, &target)?;
            let row_count = copy_rows(snapshot, tx)?;
            StoreKind::ALL.iter().try_for_each(|&kind| pairing::write_marker(tx, &target, kind))?;
            Ok(row_count)
        })?;
        Ok(CopySummary { rows, ..summary })
    })
}

/// Fails if the target has a registry, or another database has marked one of its object stores.
fn check_is_empty(tx: &dyn Tx, target: &Store) -> Result<()> {
    tx.act_as_owner()?;
    ensure!(is_database_empty(tx)?, "the target has a registry already, and must be empty");
    StoreKind::ALL.iter().try_for_each(|&kind| pairing::check_marker(tx, target, kind).map(drop))
}
