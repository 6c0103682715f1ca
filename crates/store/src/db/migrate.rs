//! Checks the schema version of a database, and applies the migrations that it lacks.

use anyhow::{Result, ensure};

use super::Database;
use super::settings::SiteSetting;
use crate::lock_name::LockName;
use crate::params;
use crate::random::generate_random_u64;
use crate::schema::{MIGRATIONS, SCHEMA_VERSION};
use crate::tx::Tx;

/// The schema version of the database differs from this program's. Each variant holds the version
/// of the database.
#[derive(Debug, thiserror::Error)]
pub enum SchemaMismatch {
    #[error(
        "a newer tochi wrote the database (schema {0}; this version supports up to {supported})",
        supported = SCHEMA_VERSION
    )]
    Newer(usize),
    #[error(
        "the database has schema {0}, and this tochi needs {expected}; run `tochi db migrate`",
        expected = SCHEMA_VERSION
    )]
    Older(usize),
}

/// Fails with [`SchemaMismatch`] unless the database has this program's schema version.
pub fn check_schema(tx: &dyn Tx) -> Result<()> {
    let version = read_schema_version(tx)?;
    ensure!(version == SCHEMA_VERSION, SchemaMismatch::Older(version));
    Ok(())
}

/// Returns the schema version, which is 0 for a database with no tables. Fails with
/// [`SchemaMismatch::Newer`] for a version that this program does not know.
pub fn read_schema_version(tx: &dyn Tx) -> Result<usize> {
    if !tx.has_table("migrations")? {
        return Ok(0);
    }
    let version: usize = tx.query_value("SELECT version FROM schema_version", &[])?;
    ensure!(version <= SCHEMA_VERSION, SchemaMismatch::Newer(version));
    Ok(version)
}

/// Brings `db` up to date. It starts a write transaction only if a migration is pending.
pub fn migrate_database(db: &Database) -> Result<()> {
    if db.read(read_schema_version)? == SCHEMA_VERSION {
        return Ok(());
    }
    db.write(apply_pending_migrations)
}

/// Applies the migrations that the database lacks, as the owner of the schema.
pub fn apply_pending_migrations(tx: &dyn Tx) -> Result<()> {
    tx.lock(LockName::Migration)?;
    tx.act_as_owner()?;
    let start_version = read_schema_version(tx)?;
    for (migration, version) in MIGRATIONS.iter().zip(1_i64..).skip(start_version) {
        tx.apply_migration(migration)?;
        tx.insert("migrations (version)", "", [params![version]])?;
    }
    if start_version == 0 {
        tx.set_setting(SiteSetting::IdKey, &generate_random_u64()?.to_string())?;
        tx.set_setting(SiteSetting::StoreKey, &generate_random_u64()?.to_string())?;
        tx.set_setting(SiteSetting::Instance, &tx.get_instance_id()?)?;
    }
    Ok(())
}
