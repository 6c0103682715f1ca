//! The tables `buildings` and `members`, which hold the current identity of each building, and the
//! append-only `building_versions`, `venues` and `photos`. All times are microseconds since the Unix epoch.

use anyhow::Result;
use tochi_geo::MeshCode;
use tochi_model::{BuildingNumber, Photo, RecordVersionId, Venue};
use tochi_store::{FromRow, Json, Param, Tx, define_row, params, to_raw_ids};

define_row! {
    /// A row of `buildings`.
    #[derive(Clone, Copy)]
    pub(crate) struct BuildingRow {
        pub number: BuildingNumber = "number",
        /// The record that the building's ID follows, or `None` after a permanent merge.
        pub identity_record: Option<RecordVersionId> = "keeper",
        /// The building that this one redirects to, because it has become a part of it.
        pub redirect_to: Option<BuildingNumber> = "leads_to",
        /// The digest of the latest version.
        pub digest: i64 = "digest",
        /// The digest of the latest venue list, or 0 if there are no venues.
        pub venues_digest: i64 = "venues",
        /// The latest time at which a version, a venue list or a photo list was recorded.
        pub recorded_at: i64 = "recorded_at",
    }

    /// A row of `members`: the building that a record resolves to.
    #[derive(Clone, Copy, PartialEq)]
    pub(crate) struct Membership {
        pub record: RecordVersionId = "record",
        pub building: BuildingNumber = "building",
        /// Whether the record only overlaps the building, without being a member of it.
        pub is_related: bool = "related",
    }

    /// A row of `building_versions`, with its JSON still serialized. A redirect has no body.
    pub(crate) struct VersionRow<'r> {
        pub building: BuildingNumber = "building",
        pub recorded_at: i64 = "recorded_at",
        /// The target of a redirect, or the building that this one was split from.
        pub other_building: Option<BuildingNumber> = "other",
        /// Whether this is a permanent redirect.
        pub is_retired: bool = "retired",
        pub mesh_key: Option<i64> = "mesh",
        pub body_json: Option<&'r str> = "body",
        pub citations_json: Option<&'r str> = "citations",
    }

    /// A row of `venues`: all venues (shops, offices) in a building from `recorded_at` on.
    pub(crate) struct VenueList {
        pub building: BuildingNumber = "building",
        pub recorded_at: i64 = "recorded_at",
        pub venues: Json<Vec<Venue>> = "list",
    }

    /// The primary key of a row of `photos`.
    pub(crate) struct PhotoListKey {
        pub building: BuildingNumber = "building",
        pub recorded_at: i64 = "recorded_at",
    }
}

impl VersionRow<'_> {
    /// Returns the mesh of the building, or `None` for a redirect.
    pub fn parse_mesh(&self) -> Result<Option<MeshCode>> {
        Ok(self.mesh_key.map(MeshCode::from_key).transpose()?)
    }
}

/// Locks and returns the buildings whose identity record is among `records`.
pub(crate) fn lock_by_identity_record(
    tx: &dyn Tx,
    records: &[RecordVersionId],
) -> Result<Vec<BuildingRow>> {
    // A fixed lock order prevents deadlocks. `+ 0` makes the planner use `buildings_by_keeper` and
    // sort, instead of scanning the primary key.
    tx.select_all(
        "FROM buildings WHERE keeper = ANY(?1) ORDER BY number + 0 FOR UPDATE",
        &[Param::Ints(&to_raw_ids(records))],
    )
}

/// Locks and returns the building with this `number`, if there is one.
pub(crate) fn lock_building(tx: &dyn Tx, number: BuildingNumber) -> Result<Option<BuildingRow>> {
    tx.select_optional("FROM buildings WHERE number = ?1 FOR UPDATE", &params![number])
}

/// Inserts or replaces `buildings`.
pub(crate) fn upsert_buildings(tx: &dyn Tx, buildings: &[BuildingRow]) -> Result<()> {
    tx.insert(
        "buildings (number, keeper, leads_to, digest, venues, recorded_at)",
        "ON CONFLICT (number) DO UPDATE SET keeper = excluded.keeper, leads_to = excluded.leads_to,
         digest = excluded.digest, venues = excluded.venues, recorded_at = excluded.recorded_at",
        buildings.iter().map(|row| {
            params![
                row.number,
                row.identity_record,
                row.redirect_to,
                row.digest,
                row.venues_digest,
                row.recorded_at
            ]
        }),
    )
}

/// Sets the latest recorded time of `building`.
pub(crate) fn set_recorded_at(
    tx: &dyn Tx,
    building: BuildingNumber,
    recorded_at: i64,
) -> Result<()> {
    let sql = "UPDATE buildings SET recorded_at = ?2 WHERE number = ?1";
    tx.execute(sql, &params![building, recorded_at])?;
    Ok(())
}

/// Returns the membership of each of `records` that has one.
pub(crate) fn list_memberships(
    tx: &dyn Tx,
    records: &[RecordVersionId],
) -> Result<Vec<Membership>> {
    tx.select_all("FROM members WHERE record = ANY(?1)", &[Param::Ints(&to_raw_ids(records))])
}

/// Inserts or replaces `memberships`.
pub(crate) fn upsert_memberships(tx: &dyn Tx, memberships: &[Membership]) -> Result<()> {
    tx.insert(
        "members (record, building, related)",
        "ON CONFLICT (record) DO UPDATE SET building = excluded.building, related = excluded.related",
        memberships.iter().map(|row| params![row.record, row.building, row.is_related]),
    )
}

/// Appends `versions`.
pub(crate) fn insert_versions(tx: &dyn Tx, versions: &[VersionRow<'_>]) -> Result<()> {
    tx.insert(
        "building_versions (building, recorded_at, other, retired, mesh, body, citations)",
        "",
        versions.iter().map(|row| {
            params![
                row.building,
                row.recorded_at,
                row.other_building,
                row.is_retired,
                row.mesh_key,
                row.body_json,
                row.citations_json
            ]
        }),
    )
}

/// Visits every version of `buildings`, in no particular order.
pub(crate) fn for_each_version(
    tx: &dyn Tx,
    buildings: &[BuildingNumber],
    mut visit: impl FnMut(VersionRow<'_>) -> Result<()>,
) -> Result<()> {
    tx.for_each(
        &VersionRow::select("FROM building_versions WHERE building = ANY(?1)"),
        &[Param::Ints(&to_raw_ids(buildings))],
        &mut |row| visit(VersionRow::from_row(row)?),
    )
}

/// Appends venue lists, each given by its building and its JSON.
pub(crate) fn insert_venue_lists(
    tx: &dyn Tx,
    recorded_at: i64,
    lists: &[(BuildingNumber, &str)],
) -> Result<()> {
    let rows = lists.iter().map(|&(building, list)| params![building, recorded_at, list]);
    tx.insert("venues (building, recorded_at, list)", "", rows)
}

/// Returns every venue list of `buildings`.
pub(crate) fn list_venue_lists(
    tx: &dyn Tx,
    buildings: &[BuildingNumber],
) -> Result<Vec<VenueList>> {
    tx.select_all("FROM venues WHERE building = ANY(?1)", &[Param::Ints(&to_raw_ids(buildings))])
}

/// Appends a photo list for `building`.
pub(crate) fn insert_photo_list(
    tx: &dyn Tx,
    building: BuildingNumber,
    recorded_at: i64,
    photos: &[Photo],
) -> Result<()> {
    let list = serde_json::to_string(photos)?;
    tx.insert("photos (building, recorded_at, list)", "", [params![building, recorded_at, &list]])
}

/// Returns the key of every photo list of `buildings`.
pub(crate) fn list_photo_list_keys(
    tx: &dyn Tx,
    buildings: &[BuildingNumber],
) -> Result<Vec<PhotoListKey>> {
    tx.select_all("FROM photos WHERE building = ANY(?1)", &[Param::Ints(&to_raw_ids(buildings))])
}

/// Returns the latest photo list of `building`, which is empty if none was recorded.
pub(crate) fn list_current_photos(tx: &dyn Tx, building: BuildingNumber) -> Result<Vec<Photo>> {
    let sql = "SELECT list FROM photos WHERE building = ?1 ORDER BY recorded_at DESC LIMIT 1";
    let list = tx.query_optional_value::<Json<Vec<Photo>>>(sql, &params![building])?;
    Ok(list.unwrap_or_default().0)
}

/// Returns the photos of all lists that were ever recorded. A photo may appear more than once.
pub fn list_all_photos(tx: &dyn Tx) -> Result<Vec<Photo>> {
    let lists = tx.query_values::<Json<Vec<Photo>>>("SELECT list FROM photos", &[])?;
    Ok(lists.into_iter().flat_map(|list| list.0).collect())
}
