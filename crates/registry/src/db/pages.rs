//! Writes to the published tables `feed`, `current_pages`, `page_records`, `citations` and
//! `area_counts`, and the reads of them that only the registry needs.
//!
//! A page is one published version of a building's document, and is identified by its feed cursor. Times
//! are microseconds since the Unix epoch.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use anyhow::Result;
use tochi_geo::{Bounds, MeshCode};
use tochi_model::{
    Building, BuildingNumber, CitationRef, FeedCursor, Photo, RetrievalId, Source, Venue,
};
use tochi_query::buildings::feed::ChangeKind;
use tochi_query::buildings::spatial::compute_cell_key;
use tochi_store::{
    FromColumn, FromRow, Json, Param, Row, SiteSetting, Tx, define_row, params, to_raw_ids,
};

/// The times at which the parts of a page were recorded. Each selects one row of the part's table.
#[derive(Default, Clone, Copy)]
pub struct PartTimes {
    pub version: Option<i64>,
    pub venues: Option<i64>,
    pub photos: Option<i64>,
}

/// A list of retrieval IDs in its stored form, a JSON array. Many pages have equal lists, so callers
/// compare them in this form and decode each distinct list once.
#[derive(Default, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct EncodedRetrievalIds(String);

impl EncodedRetrievalIds {
    pub fn new(ids: impl Iterator<Item = RetrievalId>) -> Self {
        Self(ids.map(|id| id.0).collect::<serde_json::Value>().to_string())
    }

    pub fn decode(&self) -> Result<Vec<RetrievalId>> {
        Ok(serde_json::from_str(&self.0)?)
    }
}

impl<'r> FromColumn<'r> for EncodedRetrievalIds {
    fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>> {
        Ok(String::from_column(row, index)?.map(Self))
    }
}

/// A row to insert into `feed`.
pub struct NewFeedEntry<'a> {
    pub cursor: FeedCursor,
    pub building: BuildingNumber,
    pub recorded_at: i64,
    pub kind: ChangeKind,
    pub changed_fields_json: Option<&'a str>,
    pub parts: PartTimes,
}

/// A row to write to `current_pages`.
pub struct NewCurrentPage<'a> {
    pub building: BuildingNumber,
    pub cursor: FeedCursor,
    /// This and `bounds` are `None` if the building is gone or redirects to another.
    pub mesh: Option<MeshCode>,
    pub bounds: Option<Bounds>,
    pub area_code: &'a str,
    pub retrievals: &'a EncodedRetrievalIds,
}

/// The primary key of `area_counts`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct AreaCountKey<'a> {
    pub parent_code: &'a str,
    pub area_code: &'a str,
    /// This and `edition` are empty in the row that counts the buildings of all sources.
    pub source: &'a str,
    pub edition: &'a str,
}

/// A change to one row of `area_counts`.
#[derive(Default)]
pub struct AreaCountDelta<'a> {
    /// The area's name, or `None` to keep the stored one.
    pub name: Option<&'a str>,
    /// The number of buildings to add, which may be negative.
    pub building_count: i64,
    /// Replaces the stored time if it is later.
    pub retrieved_at: i64,
}

define_row! {
    /// The feed entry of a building's current page.
    pub struct CurrentEntry {
        pub building: BuildingNumber = "feed.building",
        pub recorded_at: i64 = "recorded_at",
        version_at: Option<i64> = "version_at",
        venues_at: Option<i64> = "venues_at",
        photos_at: Option<i64> = "photos_at",
    }

    /// What a current page contributes to `area_counts`.
    pub struct CountedPage {
        pub area_code: String = "area",
        pub retrievals: EncodedRetrievalIds = "retrievals",
    }

    /// The columns of a citation that `area_counts` groups by.
    #[derive(Default)]
    pub struct CitationSummary {
        pub id: RetrievalId = "id",
        pub source: String = "source",
        pub edition: String = "edition",
        pub retrieved_at: i64 = "retrieved_at",
    }

    /// The current document of an active building: one that is neither gone nor a redirect.
    pub struct ActiveBuilding {
        pub mesh_key: i64 = "current.mesh",
        pub body: Json<Building> = "body",
    }

    /// The current page of an active building, with its photos.
    pub struct PhotoPage {
        pub building: BuildingNumber = "current.building",
        pub body: Json<Building> = "body",
        pub citations: Json<Vec<CitationRef>> = "citations",
        pub photos: Option<Json<Vec<Photo>>> = "photos",
    }

    /// The content of a page that is not a redirect.
    pub struct PageContent {
        pub mesh_key: i64 = "mesh",
        pub body: Json<Building> = "body",
        pub citations: Json<Vec<CitationRef>> = "citations",
        pub venues: Option<Json<Vec<Venue>>> = "venues",
    }
}

impl CurrentEntry {
    /// Returns the times of the page's parts.
    pub fn get_parts(&self) -> PartTimes {
        PartTimes { version: self.version_at, venues: self.venues_at, photos: self.photos_at }
    }
}

/// Copies `retrievals` to `citations`, unless they are there already.
pub fn publish_citations(tx: &dyn Tx, retrievals: &BTreeSet<RetrievalId>) -> Result<()> {
    tx.execute(
        "INSERT INTO citations (id, source, url, edition, retrieved_at, payloads)
         SELECT id, source, url, edition, retrieved_at, payloads FROM retrievals
         WHERE id = ANY(?1) ON CONFLICT DO NOTHING",
        &[Param::Ints(&to_raw_ids(retrievals))],
    )?;
    Ok(())
}

/// Returns the published citations of `retrievals`.
pub fn list_citation_summaries(
    tx: &dyn Tx,
    retrievals: &[RetrievalId],
) -> Result<Vec<CitationSummary>> {
    tx.select_all("FROM citations WHERE id = ANY(?1)", &[Param::Ints(&to_raw_ids(retrievals))])
}

/// Stores `cursor` as that of the latest page that drops a value of the operator's own spreadsheet.
pub fn record_redaction(tx: &dyn Tx, cursor: FeedCursor) -> Result<()> {
    tx.set_setting(SiteSetting::LastRedactionCursor, &cursor.to_string())
}

/// Appends `entries` to the feed.
pub fn insert_feed_entries<'a>(
    tx: &dyn Tx,
    entries: impl Iterator<Item = NewFeedEntry<'a>>,
) -> Result<()> {
    tx.insert(
        "feed (id, building, recorded_at, kind, fields, version_at, venues_at, photos_at)",
        "",
        entries.map(|entry| {
            params![
                entry.cursor,
                entry.building,
                entry.recorded_at,
                entry.kind.name(),
                entry.changed_fields_json,
                entry.parts.version,
                entry.parts.venues,
                entry.parts.photos
            ]
        }),
    )
}

/// Returns the feed entry of the current page of each of `buildings` that has one.
pub fn list_current_entries(
    tx: &dyn Tx,
    buildings: &[BuildingNumber],
) -> Result<Vec<CurrentEntry>> {
    tx.select_all(
        "FROM current_pages JOIN feed ON feed.id = page WHERE current_pages.building = ANY(?1)",
        &[Param::Ints(&to_raw_ids(buildings))],
    )
}

/// Makes each of `pages` the current page of its building.
pub fn upsert_current_pages<'a>(
    tx: &dyn Tx,
    pages: impl Iterator<Item = NewCurrentPage<'a>>,
) -> Result<()> {
    tx.insert(
        "current_pages (building, page, mesh, area, retrievals, cell, west, south, east, north)",
        "ON CONFLICT (building) DO UPDATE SET page = excluded.page, mesh = excluded.mesh, area = excluded.area,
         retrievals = excluded.retrievals, cell = excluded.cell,
         west = excluded.west, south = excluded.south, east = excluded.east, north = excluded.north",
        pages.map(|page| {
            params![
                page.building,
                page.cursor,
                page.mesh.map(MeshCode::key),
                page.area_code,
                &page.retrievals.0,
                page.bounds.map(compute_cell_key),
                page.bounds.map(|bounds| i64::from(bounds.west)),
                page.bounds.map(|bounds| i64::from(bounds.south)),
                page.bounds.map(|bounds| i64::from(bounds.east)),
                page.bounds.map(|bounds| i64::from(bounds.north))
            ]
        }),
    )
}

/// Inserts `(record key, recorded time, building)` rows: from that time on, the key resolves to the
/// building.
pub fn insert_page_records<'a>(
    tx: &dyn Tx,
    records: impl Iterator<Item = (&'a str, i64, BuildingNumber)>,
) -> Result<()> {
    let rows = records.map(|(key, recorded_at, building)| params![key, recorded_at, building]);
    tx.insert("page_records (record, recorded_at, building)", "", rows)
}

/// Returns what the active ones among `buildings` contribute to `area_counts`.
pub fn list_counted_pages(tx: &dyn Tx, buildings: &[BuildingNumber]) -> Result<Vec<CountedPage>> {
    tx.select_all(
        "FROM current_pages WHERE building = ANY(?1) AND mesh IS NOT NULL",
        &[Param::Ints(&to_raw_ids(buildings))],
    )
}

/// Applies `deltas` to `area_counts`, and creates the rows that do not exist.
pub fn apply_area_count_deltas<'a>(
    tx: &dyn Tx,
    deltas: impl IntoIterator<Item = (AreaCountKey<'a>, AreaCountDelta<'a>)>,
) -> Result<()> {
    tx.insert(
        "area_counts (parent, area, source, edition, name, buildings, retrieved_at)",
        "ON CONFLICT (parent, area, source, edition) DO UPDATE SET name = COALESCE(excluded.name, area_counts.name),
         buildings = area_counts.buildings + excluded.buildings,
         retrieved_at = CASE WHEN excluded.retrieved_at > area_counts.retrieved_at
                        THEN excluded.retrieved_at ELSE area_counts.retrieved_at END",
        deltas.into_iter().map(|(key, delta)| {
            params![
                key.parent_code,
                key.area_code,
                key.source,
                key.edition,
                delta.name,
                delta.building_count,
                delta.retrieved_at
            ]
        }),
    )
}

/// Returns the current bodies of the active ones among `buildings`.
pub fn list_active_buildings(
    tx: &dyn Tx,
    buildings: &[BuildingNumber],
) -> Result<Vec<ActiveBuilding>> {
    // `+ 0 > 0` excludes NULL without making the planner prefer `current_pages_by_mesh`.
    tx.select_all(
        "FROM current_pages AS current JOIN pages ON pages.id = page
         WHERE current.building = ANY(?1) AND current.mesh + 0 > 0",
        &[Param::Ints(&to_raw_ids(buildings))],
    )
}

/// Visits the current page of each active building that ever had a record of `source`, or a photo list.
pub fn for_each_photo_page(
    tx: &dyn Tx,
    source: Source,
    mut visit: impl FnMut(PhotoPage),
) -> Result<()> {
    // A key starts with the source's name and a colon, and the semicolon follows the colon in ASCII.
    let [first_key, last_key] = [':', ';'].map(|separator| format!("{}{separator}", source.name()));
    // `+ 0 > 0` excludes NULL without making the planner prefer `current_pages_by_mesh`.
    let sql = PhotoPage::select(
        "FROM current_pages AS current JOIN pages ON pages.id = page
         WHERE current.mesh + 0 > 0 AND current.building IN (
             SELECT building FROM page_records WHERE record BETWEEN ?1 AND ?2
             UNION SELECT building FROM photos)",
    );
    tx.for_each(&sql, &params![&first_key, &last_key], &mut |row| {
        visit(PhotoPage::from_row(row)?);
        Ok(())
    })
}

/// Visits the pages with these `cursors`, except redirects. A page that cannot be decoded is visited
/// with its error, and does not stop the scan.
pub fn for_each_page_content(
    tx: &dyn Tx,
    cursors: RangeInclusive<FeedCursor>,
    mut visit: impl FnMut(BuildingNumber, Result<PageContent>),
) -> Result<()> {
    let columns = PageContent::COLUMNS;
    let sql = format!(
        "SELECT {columns}, building FROM pages WHERE id BETWEEN ?1 AND ?2 AND body IS NOT NULL"
    );
    // `building` is read separately, so that an error in the other columns can be attributed to it.
    let building_index = columns.split(',').count();
    tx.for_each(&sql, &params![*cursors.start(), *cursors.end()], &mut |row| {
        visit(row.read_column(building_index, "building")?, PageContent::from_row(row));
        Ok(())
    })
}
