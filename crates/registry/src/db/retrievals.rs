//! The tables `readings`, `retrievals` and `unread_records`. All three are append-only.
//!
//! A reading is the stored result of parsing some payloads (source files) with one parser version. A
//! retrieval links a [unit](super::units) and a URL to a reading, so identical bytes are parsed only once.

use anyhow::Result;
use serde::de::DeserializeOwned;
use tochi_geo::MeshCode;
use tochi_model::{
    Citation, Edition, Instant, Payload, ReadingId, RetrievalId, RunId, Source, SourceName, UnitId,
};
use tochi_store::{Json, Param, Tx, define_row, params, to_raw_ids};

use super::coverage::Extent;
use super::query_meshes;

/// A row to insert into `readings`.
pub(crate) struct NewReading {
    pub parser_version: u32,
    /// The edition by the file's own timestamp.
    pub edition: Edition,
    pub record_count: usize,
    pub venue_count: usize,
    pub extent: Extent,
    pub row_counts_json: String,
}

/// A row to insert into `retrievals`.
pub(crate) struct NewRetrieval<'a> {
    pub unit: UnitId,
    pub reading: ReadingId,
    pub source: Source,
    pub citation: &'a Citation,
    /// Replaces the edition of `citation`, which may be undated.
    pub edition: &'a Edition,
    /// The mesh that the file is named after.
    pub mesh: Option<MeshCode>,
    /// Whether the file has every record of its extent.
    pub is_complete: bool,
}

define_row! {
    /// What a new retrieval needs from an existing reading.
    pub(crate) struct StoredReading {
        pub id: ReadingId = "id",
        pub edition: Edition = "edition",
        pub extent: Json<Extent> = "extent",
    }

    /// An admitted retrieval of some URL.
    pub(crate) struct UrlRetrieval {
        pub id: RetrievalId = "retrievals.id",
        pub run: RunId = "run",
        pub reading_key: String = "key",
        pub is_complete: bool = "complete",
    }

    /// One retrieval of a unit, with the counts of its reading.
    pub struct UnitReading {
        pub url: String = "url",
        pub edition: Edition = "retrievals.edition",
        /// The number of buildings, areas or rows.
        pub record_count: u64 = "records",
        pub venue_count: u64 = "venues",
        /// The numbers of rows that were read, stored and skipped, as JSON.
        row_counts_json: String = "ledger",
    }

    struct AdmittedFileRow {
        unit: UnitId = "unit",
        unit_edition: Edition = "units.edition",
        content_edition: Edition = "readings.edition",
        payloads: Json<Vec<Payload>> = "payloads",
    }

    /// The oldest parser version among the files of a unit.
    pub(crate) struct UnitParserVersion {
        pub unit: UnitId = "unit",
        pub source: Source = "retrievals.source",
        pub parser_version: i64 = "MIN(reader)",
    }

    /// A retrieval with what was known about its extent.
    pub(crate) struct ScopedRetrieval {
        pub id: RetrievalId = "id",
        pub url: String = "url",
        pub edition: Edition = "edition",
        pub retrieved_at: Instant = "retrieved_at",
        pub payloads: Json<Vec<Payload>> = "payloads",
        /// The key of the mesh that the file is named after.
        pub mesh_key: Option<i64> = "mesh",
    }

    struct CitationRow {
        id: RetrievalId = "retrievals.id",
        source: Source = "retrievals.source",
        reading: ReadingId = "reading",
        parser_version: i64 = "reader",
        url: String = "retrievals.url",
        edition: Edition = "retrievals.edition",
        retrieved_at: Instant = "retrievals.retrieved_at",
        payloads: Json<Vec<Payload>> = "retrievals.payloads",
    }
}

impl UnitReading {
    /// Deserializes the numbers of rows that were read, stored and skipped. The parser defines `T`.
    pub fn parse_row_counts<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.row_counts_json)
    }
}

impl CitationRow {
    fn into_citation(self) -> Citation {
        Citation {
            url: self.url,
            edition: self.edition,
            retrieved_at: self.retrieved_at,
            payloads: self.payloads.0,
        }
    }
}

/// One file of an admitted unit.
pub struct AdmittedFile {
    pub unit: UnitId,
    /// The edition that the unit was given.
    pub unit_edition: Edition,
    /// The edition by the file's own timestamp.
    pub content_edition: Edition,
    pub payloads: Vec<Payload>,
}

/// A retrieval that a published page cites.
pub struct CitedRetrieval {
    pub id: RetrievalId,
    pub source: Source,
    pub reading: ReadingId,
    pub parser_version: i64,
    pub citation: Citation,
}

/// Inserts `reading` under `key`, and returns its ID.
pub(crate) fn insert_reading(tx: &dyn Tx, key: &str, reading: &NewReading) -> Result<ReadingId> {
    tx.query_value(
        "INSERT INTO readings (key, reader, edition, records, venues, extent, ledger)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) RETURNING id",
        &params![
            key,
            i64::from(reading.parser_version),
            &reading.edition,
            reading.record_count as i64,
            reading.venue_count as i64,
            &serde_json::to_string(&reading.extent)?,
            &reading.row_counts_json
        ],
    )
}

/// Inserts `retrieval`, and returns its ID.
pub(crate) fn insert_retrieval(tx: &dyn Tx, retrieval: &NewRetrieval<'_>) -> Result<RetrievalId> {
    tx.query_value(
        "INSERT INTO retrievals (unit, reading, source, url, edition, retrieved_at, payloads, mesh, complete)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) RETURNING id",
        &params![
            retrieval.unit,
            retrieval.reading,
            retrieval.source,
            &retrieval.citation.url,
            retrieval.edition,
            retrieval.citation.retrieved_at,
            &serde_json::to_string(&retrieval.citation.payloads)?,
            retrieval.mesh.map(MeshCode::key),
            retrieval.is_complete
        ],
    )
}

/// Stores the keys of the records that the file of `reading` contains but that could not be parsed.
pub(crate) fn insert_unparsed_keys(tx: &dyn Tx, reading: ReadingId, keys: &[String]) -> Result<()> {
    tx.insert("unread_records (record, reading)", "", keys.iter().map(|key| params![key, reading]))
}

/// Returns the keys that [`insert_unparsed_keys`] stored for `reading`.
pub(crate) fn list_unparsed_keys(tx: &dyn Tx, reading: ReadingId) -> Result<Vec<String>> {
    tx.query_values("SELECT record FROM unread_records WHERE reading = ?1", &params![reading])
}

/// Returns whether a reading with this `key` is stored.
pub fn has_reading(tx: &dyn Tx, key: &str) -> Result<bool> {
    tx.has_rows("SELECT 1 FROM readings WHERE key = ?1", &params![key])
}

/// Returns the reading with this `key`, if there is one.
pub(crate) fn find_reading(tx: &dyn Tx, key: &str) -> Result<Option<StoredReading>> {
    tx.select_optional("FROM readings WHERE key = ?1", &params![key])
}

/// Returns the retrievals of `url` by admitted units that have this `edition`.
pub(crate) fn list_url_retrievals(
    tx: &dyn Tx,
    url: &str,
    edition: &Edition,
) -> Result<Vec<UrlRetrieval>> {
    tx.select_all(
        "FROM retrievals JOIN units ON units.id = unit JOIN readings ON readings.id = reading
         WHERE url = ?1 AND units.edition = ?2 AND state = 'admitted'",
        &params![url, edition],
    )
}

/// Returns the URL of each retrieval of `units`.
pub(crate) fn list_urls(tx: &dyn Tx, units: &[UnitId]) -> Result<Vec<String>> {
    let sql = "SELECT url FROM retrievals WHERE unit = ANY(?1)";
    tx.query_values(sql, &[Param::Ints(&to_raw_ids(units))])
}

/// Returns the meshes that the complete files of `units` are named after.
pub(crate) fn list_named_meshes(tx: &dyn Tx, units: &[UnitId]) -> Result<Vec<MeshCode>> {
    // `+ 0 > 0` excludes NULL without making the planner prefer `retrievals_by_mesh`.
    let sql = "SELECT DISTINCT mesh FROM retrievals
               WHERE unit = ANY(?1) AND complete = 1 AND mesh + 0 > 0";
    query_meshes(tx, sql, &[Param::Ints(&to_raw_ids(units))])
}

/// Returns the payloads of all retrievals. A payload appears once for each retrieval of it.
pub fn list_payloads(tx: &dyn Tx) -> Result<Vec<Payload>> {
    let lists = tx.query_values::<Json<Vec<Payload>>>("SELECT payloads FROM retrievals", &[])?;
    Ok(lists.into_iter().flat_map(|list| list.0).collect())
}

/// Returns whether any of `units` has a retrieval from one of `sources`.
pub fn has_retrieval_of_sources(tx: &dyn Tx, units: &[UnitId], sources: &[Source]) -> Result<bool> {
    let sources: Vec<_> = sources.iter().map(|source| source.name()).collect();
    tx.has_rows(
        "SELECT 1 FROM retrievals WHERE unit = ANY(?1) AND source = ANY(?2) LIMIT 1",
        &[Param::Ints(&to_raw_ids(units)), Param::Texts(&sources)],
    )
}

/// Returns the retrievals of `unit`, ordered by URL.
pub fn list_unit_readings(tx: &dyn Tx, unit: UnitId) -> Result<Vec<UnitReading>> {
    tx.select_all(
        "FROM retrievals JOIN readings ON readings.id = reading WHERE unit = ?1 ORDER BY url",
        &params![unit],
    )
}

/// Returns the distinct editions that the files of `unit` have by their own timestamps, in order.
pub fn list_content_editions(tx: &dyn Tx, unit: UnitId) -> Result<Vec<Edition>> {
    tx.query_values(
        "SELECT DISTINCT readings.edition FROM retrievals
         JOIN readings ON readings.id = reading WHERE unit = ?1 ORDER BY 1",
        &params![unit],
    )
}

/// Returns the latest admitted edition of `source` that is a timestamp within `day`.
pub fn find_latest_edition_of_day(
    tx: &dyn Tx,
    source: Source,
    day: &Edition,
) -> Result<Option<Edition>> {
    tx.query_value(
        "SELECT MAX(retrievals.edition) FROM retrievals JOIN units ON units.id = unit
         WHERE retrievals.source = ?1 AND retrievals.edition LIKE ?2 AND state = 'admitted'",
        &params![source, &format!("{day}T%")],
    )
}

/// Returns the latest admitted edition of `source` among the URLs in `first_url..=last_url`.
pub fn find_latest_edition_in_url_range(
    tx: &dyn Tx,
    source: Source,
    first_url: &str,
    last_url: &str,
) -> Result<Option<Edition>> {
    tx.query_value(
        "SELECT MAX(retrievals.edition) FROM retrievals JOIN units ON units.id = unit
         WHERE url BETWEEN ?1 AND ?2 AND retrievals.source = ?3 AND state = 'admitted'",
        &params![first_url, last_url, source],
    )
}

/// Returns whether `source` has an admitted file of this `edition` that is complete for its extent.
pub fn has_complete_retrieval(tx: &dyn Tx, source: &SourceName, edition: &Edition) -> Result<bool> {
    let sql = "SELECT COUNT(*) FROM retrievals JOIN units ON units.id = unit
               WHERE retrievals.source = ?1 AND retrievals.edition = ?2
                 AND complete = 1 AND state = 'admitted'";
    Ok(tx.query_value::<i64>(sql, &params![source, edition])? > 0)
}

/// Returns the files of the admitted units with this `source` and name in runs earlier than `before`.
pub fn list_earlier_admitted_files(
    tx: &dyn Tx,
    before: RunId,
    source: &SourceName,
    unit_name: &str,
) -> Result<Vec<AdmittedFile>> {
    let rows = tx.select_all::<AdmittedFileRow>(
        "FROM units JOIN retrievals ON unit = units.id JOIN readings ON readings.id = reading
         WHERE units.source = ?1 AND name = ?2 AND run < ?3 AND state = 'admitted'",
        &params![source, unit_name, before],
    )?;
    let files = rows.into_iter().map(|row| AdmittedFile {
        unit: row.unit,
        unit_edition: row.unit_edition,
        content_edition: row.content_edition,
        payloads: row.payloads.0,
    });
    Ok(files.collect())
}

/// Returns the retrievals that have a published citation, ordered by reading.
pub fn list_cited_retrievals(tx: &dyn Tx) -> Result<Vec<CitedRetrieval>> {
    let rows = tx.select_all::<CitationRow>(
        "FROM citations JOIN retrievals USING (id) JOIN readings ON readings.id = reading
         ORDER BY reading",
        &[],
    )?;
    let retrievals = rows.into_iter().map(|row| CitedRetrieval {
        id: row.id,
        source: row.source,
        reading: row.reading,
        parser_version: row.parser_version,
        citation: row.into_citation(),
    });
    Ok(retrievals.collect())
}

/// Returns the citations of the admitted files of `source` that `parser_version` has parsed.
pub fn list_admitted_citations(
    tx: &dyn Tx,
    source: Source,
    parser_version: i64,
) -> Result<Vec<Citation>> {
    let rows = tx.select_all::<CitationRow>(
        "FROM retrievals JOIN readings ON readings.id = reading JOIN units ON units.id = unit
         WHERE retrievals.source = ?1 AND reader = ?2 AND state = 'admitted'",
        &params![source, parser_version],
    )?;
    Ok(rows.into_iter().map(CitationRow::into_citation).collect())
}

/// Returns the oldest parser version of each admitted unit that has not been
/// [replaced](super::units::mark_replaced), ordered by unit.
pub(crate) fn list_unit_parser_versions(tx: &dyn Tx) -> Result<Vec<UnitParserVersion>> {
    tx.select_all(
        "FROM retrievals JOIN readings ON readings.id = reading JOIN units ON units.id = unit
         WHERE state = 'admitted' AND cause IS NULL GROUP BY 1, 2 ORDER BY 1",
        &[],
    )
}

/// Returns the retrievals of `unit`, in the order in which they were stored.
pub(crate) fn list_scoped_retrievals(tx: &dyn Tx, unit: UnitId) -> Result<Vec<ScopedRetrieval>> {
    tx.select_all("FROM retrievals WHERE unit = ?1 ORDER BY id", &params![unit])
}
