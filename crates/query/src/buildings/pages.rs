//! Loads a page, which is one published version of a building: the latest one, or the one that was
//! current at an earlier time.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use tochi_geo::MeshCode;
use tochi_model::{
    AssetId, Building, BuildingNumber, Citation, CitationRef, FeedCursor, Instant, Photo,
    RealEstateId, RetrievalId, Source, Span, Venue,
};
use tochi_store::{Json, Tx};

use super::missing_sources::{MissingSource, list_missing_sources};
use super::real_estate_ids::{AmbiguousIdError, list_real_estate_ids};
use super::redaction::{PublicFields, list_sheet_rows};
use crate::db::citations::CitationRow;
use crate::db::pages::PageRow;
use crate::{db, site};

/// One published version of a building, with the citations of its values.
#[derive(Debug)]
pub struct Page {
    pub id: AssetId,
    pub recorded_at: Instant,
    pub building: Building,
    /// One reference for each of the building's records, in the same order.
    pub citation_refs: Vec<CitationRef>,
    pub citations: BTreeMap<RetrievalId, Citation>,
    pub venues: Vec<Venue>,
    pub photos: Vec<Photo>,
    pub missing_sources: Vec<MissingSource>,
    /// The time that was passed to [`Page::filter_as_of`].
    pub as_of: Option<Instant>,
    /// Whether the data directory has the demo's synthetic data.
    pub synthetic: bool,
    /// Whether the requested reference resolves to this building permanently. A record key or a real
    /// estate ID does not, nor does the ID of an outline that is only related to this building.
    pub is_final: bool,
}

impl Page {
    /// Keeps the values that were valid at `as_of`, or the latest values for `None`. Fails if no
    /// source has the building at that time.
    pub fn filter_as_of(mut self, as_of: Option<Instant>) -> Result<Self> {
        let members = self.building.records.iter().filter(|record| record.role.is_member());
        let member_spans = Span::merge_all(members.map(|record| record.span.clone()).collect());
        let is_kept = self.building.filter_as_of(as_of.map(Instant::as_edition).as_ref());
        retain_flagged(&mut self.citation_refs, &is_kept);
        if let Some(as_of) = as_of {
            ensure!(
                self.building.footprint().is_some(),
                "no source has {} as of {as_of}, only {}",
                self.id,
                member_spans.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
            );
            // These have no history, so their current values must not appear as those of `as_of`.
            self.venues.clear();
            self.photos.clear();
            self.missing_sources.clear();
        }
        Ok(Self { as_of, ..self })
    }
}

/// Keeps each of `citation_refs` whose element of `is_kept` is true.
fn retain_flagged(citation_refs: &mut Vec<CitationRef>, is_kept: &[bool]) {
    let mut flags = is_kept.iter();
    citation_refs.retain(|_| flags.next() == Some(&true));
}

/// Returns the error message for a stored page that is inconsistent or cannot be decoded.
pub(crate) fn format_damaged_page_error(id: AssetId) -> String {
    format!("the page of {id} is damaged")
}

/// An identifier by which a user can request a building.
#[derive(Debug)]
pub enum BuildingRef {
    Id(AssetId),
    /// The key of a source record, such as `osm:way/123`.
    Record(String),
    RealEstate(RealEstateId),
}

impl fmt::Display for BuildingRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Record(key) => key.fmt(f),
            Self::RealEstate(id) => id.fmt(f),
        }
    }
}

impl FromStr for BuildingRef {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(
            !text.contains(char::is_control),
            "invalid ID {text:?}: expected no control characters"
        );
        if let Some((source, id)) = text.trim().split_once(':') {
            return Ok(Self::Record(format!("{}:{id}", source.to_lowercase())));
        }
        if let Ok(id) = text.parse() {
            return Ok(Self::RealEstate(id));
        }
        if let Some(source) = Source::from_bare_id(text) {
            bail!("a record starts with its source, as in {}:{}", source.name(), text.trim());
        }
        text.parse().map(Self::Id)
    }
}

/// Returns the page that was current at `known_at`, or the latest one for `None`. Redirects are followed.
///
/// Fails with an [`AmbiguousIdError`] for a real estate ID that several buildings have.
pub fn find_page(
    tx: &dyn Tx,
    reference: &BuildingRef,
    known_at: Option<Instant>,
) -> Result<Option<Page>> {
    let id_key = site::load_id_key(tx)?;
    let requested_number = match reference {
        BuildingRef::Id(id) => Some(id_key.decode(*id)),
        BuildingRef::Record(record_key) => {
            find_record_owners(tx, &[record_key], known_at)?.remove(record_key)
        }
        BuildingRef::RealEstate(id) => match find_real_estate_owners(tx, id, known_at)?[..] {
            [] => None,
            [only] => Some(only),
            ref numbers => {
                let candidates = numbers.iter().map(|&number| id_key.encode(number)).collect();
                bail!(AmbiguousIdError { id: id.clone(), candidates })
            }
        },
    };
    let Some(mut number) = requested_number else { return Ok(None) };
    let mut is_final = matches!(reference, BuildingRef::Id(_));
    // A redirect is published together with a page of its target, so times increase along a chain of
    // redirects, and the loop terminates.
    let (row, mesh_key) = loop {
        let Some(row) = db::pages::find_version(tx, number, known_at)? else { return Ok(None) };
        if let Some(mesh_key) = row.mesh_key {
            break (row, mesh_key);
        }
        is_final &= row.is_retired;
        number = row.other.with_context(|| format_damaged_page_error(id_key.encode(number)))?;
    };

    let id = id_key.encode(number);
    let PageRow { recorded_at, body, citation_refs, venues, photos, .. } = row;
    let (Some(Json(mut building)), Some(Json(mut citation_refs))) = (body, citation_refs) else {
        bail!(format_damaged_page_error(id));
    };
    if known_at.is_some() {
        retain_flagged(&mut citation_refs, &redact_past_page(tx, &mut building)?);
    }
    // A row of the operator's sheet that publishes no field must not reveal that it lists the building.
    if let BuildingRef::Record(record_key) = reference
        && Source::from_record_key(record_key).is_some_and(Source::is_redactable)
        && !list_sheet_rows(&building).contains(&record_key.as_str())
    {
        return Ok(None);
    }
    let venues = venues.unwrap_or_default().0;
    let all_refs = citation_refs.iter().chain(venues.iter().map(|venue| &venue.cited));
    let citations =
        load_citations(tx, all_refs.map(|citation_ref| citation_ref.retrieval_id).collect())?;
    let missing_sources = match known_at {
        Some(_) => Vec::new(),
        None => list_missing_sources(tx, Some(MeshCode::from_key(mesh_key)?))?,
    };
    Ok(Some(Page {
        id,
        recorded_at,
        building,
        citation_refs,
        citations,
        venues,
        photos: photos.unwrap_or_default().0,
        missing_sources,
        as_of: None,
        synthetic: site::is_synthetic(tx)?,
        is_final,
    }))
}

/// Hides the values that the operator's sheet no longer publishes. Returns whether each record is kept.
fn redact_past_page(tx: &dyn Tx, building: &mut Building) -> Result<Vec<bool>> {
    let row_keys = list_sheet_rows(building);
    if row_keys.is_empty() {
        return Ok(vec![true; building.records.len()]);
    }
    let numbers: Vec<_> = find_record_owners(tx, &row_keys, None)?.into_values().collect();
    let current_pages = load_current_pages(tx, &numbers)?;
    Ok(PublicFields::from_pages(current_pages.values().map(|(page, _)| page)).redact(building))
}

/// Returns the building that each of `record_keys` resolved to at `known_at`, or resolves to now.
pub fn find_record_owners(
    tx: &dyn Tx,
    record_keys: &[&str],
    known_at: Option<Instant>,
) -> Result<BTreeMap<String, BuildingNumber>> {
    // A record's latest owner comes last, and so replaces the earlier ones in the map.
    let rows = db::pages::list_record_owners(tx, record_keys, known_at)?;
    Ok(rows.into_iter().map(|row| (row.record_key, row.number)).collect())
}

/// Returns the buildings that had the real estate ID `id` at `known_at`, or have it now, the oldest
/// first. Those that are gone count only if no existing building has it.
pub fn find_real_estate_owners(
    tx: &dyn Tx,
    id: &RealEstateId,
    known_at: Option<Instant>,
) -> Result<Vec<BuildingNumber>> {
    // The index has every building that has ever had the ID.
    let rows = db::pages::list_record_owners(tx, &[id.as_str()], known_at)?;
    let mut existing = Vec::new();
    let mut gone = Vec::new();
    for number in rows.iter().map(|row| row.number).collect::<BTreeSet<_>>() {
        if let Some(PageRow { body: Some(Json(building)), .. }) =
            db::pages::find_version(tx, number, known_at)?
            && list_real_estate_ids(&building).any(|other| other == id.as_str())
        {
            let owners = if building.gone.is_some() { &mut gone } else { &mut existing };
            owners.push(number);
        }
    }
    Ok(if existing.is_empty() { gone } else { existing })
}

/// Loads the current building and venues of each of `numbers` in one query. Redirects are omitted.
pub fn load_current_pages(
    tx: &dyn Tx,
    numbers: &[BuildingNumber],
) -> Result<BTreeMap<BuildingNumber, (Building, Vec<Venue>)>> {
    if numbers.is_empty() {
        return Ok(BTreeMap::new());
    }
    let rows = db::current_pages::load_pages(tx, numbers)?;
    Ok(rows
        .into_iter()
        .map(|row| (row.number, (row.body.0, row.venues.unwrap_or_default().0)))
        .collect())
}

/// Loads the building of the feed entry at each of `cursors`. Redirects are omitted.
pub fn load_buildings_at_cursors(
    tx: &dyn Tx,
    cursors: &[FeedCursor],
) -> Result<BTreeMap<FeedCursor, Building>> {
    let mut buildings = BTreeMap::new();
    for row in db::pages::load_bodies(tx, cursors)? {
        let mut building = serde_json::from_str(&row.body)
            .with_context(|| format!("the page at cursor {} is damaged", row.cursor))?;
        redact_past_page(tx, &mut building)?;
        buildings.insert(row.cursor, building);
    }
    Ok(buildings)
}

/// Loads the citation of each of `retrieval_ids`. Fails if any of them is not published.
pub fn load_citations(
    tx: &dyn Tx,
    retrieval_ids: BTreeSet<RetrievalId>,
) -> Result<BTreeMap<RetrievalId, Citation>> {
    let expected_count = retrieval_ids.len();
    let rows = db::citations::load_citations(tx, retrieval_ids)?;
    ensure!(
        rows.len() == expected_count,
        "a page cites a retrieval that is not published: expected {expected_count} citations, found {}",
        rows.len()
    );
    let to_entry = |CitationRow { retrieval_id, url, edition, retrieved_at, payloads }| {
        (retrieval_id, Citation { url, edition, retrieved_at, payloads: payloads.0 })
    };
    Ok(rows.into_iter().map(to_entry).collect())
}
