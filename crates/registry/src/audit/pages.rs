//! Checks that each [`Claim`] on a page (a published version of a building) follows from a stored source
//! record that the page cites.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use tochi_geo::{MeshCode, Point, Shape};
use tochi_model::precedence::resolve_claims;
use tochi_model::{
    AssetId, Building, CitationRef, Claim, ClaimStatus, Edition, FeedCursor, Field, Method, Record,
    Role, Venue,
};
use tochi_query::site;
use tochi_store::Tx;

use super::addresses::AbrChecker;
use crate::consolidation::attributes::derive_claims;
use crate::db;
use crate::db::pages::PageContent;
use crate::db::spatial_index::UnitFilter;
use crate::observations::index_keys::{IndexKeys, MAX_AREA_DISTANCE_M};
use crate::observations::spatial_index::{ObservationReader, find_version_entries};
use crate::observations::versions::StoredVersions;

/// The result of auditing some pages.
#[derive(Debug, Default, Serialize)]
pub struct AuditResult {
    #[serde(rename = "pages")]
    pub page_count: u64,
    /// The number of claims and venues on the pages.
    #[serde(rename = "values")]
    pub value_count: u64,
    /// One `{asset ID}: {error}` entry for each page that failed.
    #[serde(rename = "faults")]
    pub errors: Vec<String>,
}

/// Checks the pages with these feed `cursors`, whether they are current or not.
pub fn check_pages(tx: &dyn Tx, cursors: RangeInclusive<FeedCursor>) -> Result<AuditResult> {
    let id_key = site::load_id_key(tx)?;
    let mut result = AuditResult::default();
    let mut pages = Vec::new();
    db::pages::for_each_page_content(tx, cursors, |number, content| {
        let id = id_key.encode(number);
        match content.and_then(|content| Page::new(id, content)) {
            Ok(page) => pages.push(page),
            Err(error) => result.errors.push(format!("{id}: {error:#}")),
        }
    })?;
    // Sorting by mesh lets consecutive pages reuse the cached index cells.
    pages.sort_by_key(|page| page.mesh);

    let mut keys: Vec<_> = pages.iter().flat_map(Page::record_keys).collect();
    keys.sort_unstable();
    keys.dedup();
    let versions = StoredVersions::load(tx, &keys)?;
    // A past page may cite a file that its publisher has since withdrawn.
    let mut reader = ObservationReader::with_units(tx, UnitFilter::AdmittedOrWithdrawn);
    let mut abr_checker = AbrChecker::default();
    for page in &pages {
        result.page_count += 1;
        result.value_count += (page.building.claims.len() + page.venues.len()) as u64;
        if let Err(error) = page.check_content(&versions, &mut reader, &mut abr_checker) {
            result.errors.push(format!("{}: {error:#}", page.id));
        }
    }
    Ok(result)
}

/// Returns the cited version of the record `key`, and the edition of the cited retrieval. Fails unless
/// that retrieval contains the version.
fn resolve_citation<'a>(
    versions: &'a StoredVersions,
    reader: &mut ObservationReader<'_>,
    key: &str,
    CitationRef { retrieval_id, version }: CitationRef,
) -> Result<(&'a Record, Edition)> {
    let (record_id, record) = versions
        .get_version(key, version)
        .with_context(|| format!("version {version} of {key} was never observed"))?;
    let IndexKeys { kind, cells, .. } = IndexKeys::from_record(record)?;
    let entries = reader.load_cell(cells[0], kind)?;
    let entry = find_version_entries(&entries, record_id, version)
        .iter()
        .find(|entry| entry.rank.retrieval == retrieval_id)
        .with_context(|| format!("{key} is not in the file that is cited for it"))?;
    Ok((record, entry.rank.edition.clone()))
}

/// A page under audit.
struct Page {
    id: AssetId,
    mesh: MeshCode,
    building: Building,
    /// One reference for each record of `building`.
    citations: Vec<CitationRef>,
    venues: Vec<Venue>,
}

impl Page {
    fn new(id: AssetId, content: PageContent) -> Result<Self> {
        Ok(Self {
            id,
            mesh: MeshCode::from_key(content.mesh_key)?,
            building: content.body.0,
            citations: content.citations.0,
            venues: content.venues.unwrap_or_default().0,
        })
    }

    /// Returns the keys of all records that the page cites.
    fn record_keys(&self) -> impl Iterator<Item = &str> {
        let keys = self.building.records.iter().map(|record| record.key.as_str());
        keys.chain(self.venues.iter().map(|venue| venue.record.as_str()))
    }

    /// Checks the citations and the venues, and then the claims at each edition in which a claim starts
    /// or ends.
    fn check_content(
        &self,
        versions: &StoredVersions,
        reader: &mut ObservationReader<'_>,
        abr_checker: &mut AbrChecker,
    ) -> Result<()> {
        let records = self.resolve_records(versions, reader)?;
        for venue in &self.venues {
            let (record, _) = resolve_citation(versions, reader, &venue.record, venue.cited)?;
            let published = [Some(&*venue.name), venue.name_en.as_deref(), Some(&venue.kind)];
            let observed =
                [Field::Name, Field::NameEn, Field::VenueKind].map(|field| record.get_text(field));
            ensure!(published == observed, "the venue {} is not as it was observed", venue.record);
        }

        let building = &self.building;
        let spans = building.claims.iter().map(|claim| building.get_claim_span(claim));
        let mut editions: Vec<_> =
            spans.flat_map(|span| [&span.since].into_iter().chain(&span.until)).collect();
        editions.sort_unstable();
        editions.dedup();
        for edition in editions {
            let is_valid = |claim: &&Claim| building.get_claim_span(claim).contains(edition);
            let claims: Vec<_> = building.claims.iter().filter(is_valid).collect();
            self.check_values(&claims, &records, abr_checker)?;
            self.check_completeness(&claims, &records, edition)?;
        }
        Ok(())
    }

    /// Returns the cited version of each of the building's records, and checks the span and the name
    /// that the page stores for it.
    fn resolve_records<'a>(
        &self,
        versions: &'a StoredVersions,
        reader: &mut ObservationReader<'_>,
    ) -> Result<Vec<&'a Record>> {
        let record_count = self.building.records.len();
        ensure!(
            self.citations.len() == record_count,
            "the page has {} citations, expected one for each of its {record_count} records",
            self.citations.len()
        );
        ensure!(
            self.building.claims.iter().all(|claim| claim.record_index < record_count),
            "a claim's record index is out of range for the page's {record_count} records"
        );
        let mut records = Vec::with_capacity(record_count);
        for (published, &citation) in self.building.records.iter().zip(&self.citations) {
            let key = &published.key;
            let (record, edition) = resolve_citation(versions, reader, key, citation)?;
            ensure!(
                published.role.follows_building() || published.span.contains(&edition),
                "the page dates {key} outside the edition that it cites"
            );
            let expected_name =
                if published.role.is_related() { record.get_text(Field::Name) } else { None };
            ensure!(
                published.name.as_deref() == expected_name,
                "the published name for {key} is not the observed one"
            );
            records.push(record);
        }
        Ok(records)
    }

    /// Checks that `claims`, which are those valid at `edition`, include every publishable field of each
    /// record that describes the building at that time.
    fn check_completeness(
        &self,
        claims: &[&Claim],
        records: &[&Record],
        edition: &Edition,
    ) -> Result<()> {
        for (index, (published, record)) in self.building.records.iter().zip(records).enumerate() {
            if !published.role.is_member() || !published.span.contains(edition) {
                continue;
            }
            for field in
                record.facts.iter().map(|fact| fact.field).filter(|field| field.is_published())
            {
                ensure!(
                    claims.iter().any(|claim| claim.record_index == index && claim.field == field),
                    "the page lacks the {} that {} gives",
                    field.name(),
                    record.key
                );
            }
        }
        Ok(())
    }

    /// Checks that `claims`, which are all valid at the same time, are observed or correctly derived, and
    /// that each chosen value comes from the source with the highest precedence.
    fn check_values(
        &self,
        claims: &[&Claim],
        records: &[&Record],
        abr_checker: &mut AbrChecker,
    ) -> Result<()> {
        let (derived, mut observed): (Vec<_>, Vec<_>) = claims
            .iter()
            .map(|&claim| Claim { value: claim.value.clone(), span: None, ..*claim })
            .partition(is_derived);
        let footprint = claims.iter().find(|claim| claim.field == Field::Footprint);
        let footprint = footprint.and_then(|claim| claim.value.as_shape());
        let centroid = footprint.map(Shape::centroid);
        for claim in &observed {
            let record = records[claim.record_index];
            let is_supported = if let Some(table_id) = record.abr_table_id() {
                abr_checker.supports_claim(claim, &table_id, records, footprint)
            } else {
                supports_claim(
                    record,
                    self.building.records[claim.record_index].role,
                    claim,
                    centroid,
                )
            };
            ensure!(
                is_supported,
                "the published {} is not what {} says",
                claim.field.name(),
                record.key
            );
        }

        let published_choices = list_choices(&observed);
        resolve_claims(&mut observed, |claim| self.building.records[claim.record_index].source());
        ensure!(
            published_choices == list_choices(&observed),
            "a value was chosen against the precedence"
        );
        let expected = derive_claims(&observed);
        if let Some(claim) = derived.iter().find(|claim| !expected.contains(claim)) {
            bail!("the published {} does not follow from its inputs", claim.field.name());
        }
        Ok(())
    }
}

/// Returns whether `claim` is computed from other claims, as opposed to taken from a record.
fn is_derived(claim: &Claim) -> bool {
    matches!(claim.method, Method::FootprintTimesFloors | Method::AreaNames)
        || claim.field == Field::Prefecture
}

/// Returns whether `record`, which has this `role`, states the value of `claim`. If `record` is a census
/// small area, it must also contain the building's `centroid`, or be near it if the method allows that.
fn supports_claim(record: &Record, role: Role, claim: &Claim, centroid: Option<Point>) -> bool {
    let Some(fact) =
        record.facts.iter().find(|fact| fact.field == claim.field && fact.value == claim.value)
    else {
        return false;
    };
    if role == Role::LocatingArea
        && let Some((boundary, centroid)) = record.shape().zip(centroid)
    {
        let allows_nearby = claim.method != Method::ContainingArea;
        return boundary.contains(centroid)
            || (allows_nearby && boundary.border_distance_m(centroid) <= MAX_AREA_DISTANCE_M);
    }
    role.is_member() && fact.method == claim.method && fact.confidence == claim.confidence
}

/// Returns the field and the record index of each chosen claim. Reverse-geocoded claims are omitted,
/// because a derived claim can outrank them.
fn list_choices(claims: &[Claim]) -> Vec<(Field, usize)> {
    claims
        .iter()
        .filter(|claim| {
            claim.status == ClaimStatus::Chosen && claim.method != Method::ReverseGeocoded
        })
        .map(|claim| (claim.field, claim.record_index))
        .collect()
}
