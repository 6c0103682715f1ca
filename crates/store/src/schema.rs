//! The migrations, and the list of tables from which grants, triggers and `db copy` are derived.
//!
//! A released migration is never edited.

use self::Mutability::{AppendOnly, Mutable, View};
use self::Visibility::{Private, Published};

/// One step from a schema version to the next.
pub struct Migration {
    /// The script for both engines, in SQLite's dialect.
    pub shared_sql: &'static str,
    /// The script that only SQLite runs, after `shared_sql`.
    pub sqlite_sql: &'static str,
    /// The script that only PostgreSQL runs, after `shared_sql`.
    pub postgres_sql: &'static str,
    /// PostgreSQL grants beyond those that follow from `tables`.
    pub extra_grants: &'static str,
    /// The tables and views that the migration creates, each after those that it refers to.
    pub tables: &'static [(&'static str, Visibility, Mutability)],
}

/// Which roles may read a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Visibility {
    /// Only workers may read it.
    Private,
    /// The web server may read it too.
    Published,
}

/// How the rows of a table may change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mutability {
    /// Rows may be inserted, updated and deleted.
    Mutable,
    /// Triggers reject updates and deletions.
    AppendOnly,
    /// A view, which has no rows of its own.
    View,
}

/// All migrations in order. The schema version is the number of those that have been applied.
pub const MIGRATIONS: &[Migration] = &[Migration {
    shared_sql: include_str!("../migrations/0001_start.sql"),
    sqlite_sql: include_str!("../migrations/0001_start.sqlite.sql"),
    postgres_sql: concat!(
        include_str!("../migrations/0001_start.postgres.sql"),
        include_str!("../migrations/rate_counts.sql")
    ),
    extra_grants: "
        GRANT SELECT, INSERT, UPDATE, DELETE ON rate_counts TO tochi_web;
        GRANT SELECT, USAGE ON record_numbers, building_numbers TO tochi_worker;",
    tables: &[
        ("jobs", Private, Mutable),
        ("runs", Private, Mutable),
        ("units", Private, Mutable),
        ("unit_jobs", Private, Mutable),
        ("objections", Private, Mutable),
        ("holds", Private, Mutable),
        ("acceptances", Private, AppendOnly),
        ("codes", Private, AppendOnly),
        ("diffs", Private, AppendOnly),
        ("totals", Private, Mutable),
        ("watches", Private, Mutable),
        ("findings", Private, Mutable),
        ("finding_parts", Private, Mutable),
        ("announcements", Private, Mutable),
        ("buckets", Private, Mutable),
        ("downloads", Private, Mutable),
        ("unpacked_hashes", Private, AppendOnly),
        ("readings", Private, AppendOnly),
        ("retrievals", Private, AppendOnly),
        ("records", Private, AppendOnly),
        ("record_versions", Private, AppendOnly),
        ("sightings", Private, AppendOnly),
        ("covers", Private, AppendOnly),
        ("unread_records", Private, AppendOnly),
        ("revisions", Private, Mutable),
        ("dirty_meshes", Private, Mutable),
        ("buildings", Private, Mutable),
        ("members", Private, Mutable),
        ("building_versions", Private, AppendOnly),
        ("venues", Private, AppendOnly),
        ("photos", Private, AppendOnly),
        ("decisions", Private, AppendOnly),
        ("doubts", Private, Mutable),
        ("register_rows", Private, Mutable),
        ("partitions", Private, Mutable),
        ("merged_partitions", Private, Mutable),
        ("layer_readings", Private, Mutable),
        ("staged_releases", Private, Mutable),
        ("recipes", Private, Mutable),
        ("site", Published, Mutable),
        ("citations", Published, AppendOnly),
        ("feed", Published, AppendOnly),
        ("current_pages", Published, Mutable),
        ("area_counts", Published, Mutable),
        ("page_records", Published, AppendOnly),
        ("search_names", Published, Mutable),
        ("search_addresses", Published, Mutable),
        ("search_places", Published, Mutable),
        ("address_cities", Published, Mutable),
        ("address_towns", Published, Mutable),
        ("address_town_keys", Published, Mutable),
        ("address_numbers", Published, Mutable),
        ("address_meshes", Published, Mutable),
        ("missing_sources", Published, Mutable),
        ("releases", Published, AppendOnly),
        ("live_releases", Published, Mutable),
        ("observations", Private, View),
        ("pages", Published, View),
        ("schema_version", Published, View),
    ],
}];

/// The schema version that this program reads and writes.
pub const SCHEMA_VERSION: usize = MIGRATIONS.len();

/// The counters from which [`Tx::allocate_numbers`](crate::Tx::allocate_numbers) allocates.
pub const COUNTERS: [&str; 2] = ["record_numbers", "building_numbers"];

impl Migration {
    /// Returns the names of the append-only tables that this migration creates.
    pub fn list_append_only_tables(&self) -> impl Iterator<Item = &'static str> {
        let tables = self.tables.iter();
        tables.filter(|(.., mutability)| *mutability == AppendOnly).map(|&(name, ..)| name)
    }
}

/// Returns the tables that `db copy` copies, in an order that satisfies their foreign keys.
pub fn list_copied_tables() -> impl Iterator<Item = &'static str> {
    let tables = MIGRATIONS.iter().flat_map(|migration| migration.tables);
    tables.filter(|(.., mutability)| *mutability != View).map(|&(name, ..)| name)
}
