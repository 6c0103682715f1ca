//! Loads the unpublished changes of a building, and turns them into new pages.
//!
//! A page is one published version of a building's document. It has three parts that change
//! independently: the building's values (a [`Version`]), the venue list and the photo list.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use tochi_geo::{Bounds, MeshCode};
use tochi_model::{Building, BuildingNumber, CitationRef, Field, RetrievalId, Venue};
use tochi_query::buildings::feed::ChangeKind;
use tochi_query::buildings::real_estate_ids::list_real_estate_ids;
use tochi_query::buildings::redaction::PublicFields;
use tochi_store::Tx;

use super::area_counts::AreaContribution;
use super::diff::list_changed_fields;
use super::search_index::SearchEntries;
use crate::db;
use crate::db::buildings::VersionRow;
use crate::db::pages::PartTimes;
use crate::identity::BuildingChange;

/// The last field, in the order of [`Field::ALL`], that the indexes and the counts of a page depend on.
const LAST_INDEXED_FIELD: Field = Field::RealEstateId;

/// A page to publish, with everything that is derived from it.
pub struct NewPage {
    pub change: BuildingChange,
    pub kind: ChangeKind,
    /// The names of what has changed, if `kind` is [`ChangeKind::Changed`].
    pub changed_fields_json: Option<String>,
    pub parts: PartTimes,
    /// The building that this page starts to redirect to.
    pub new_redirect_target: Option<BuildingNumber>,
    /// This and `bounds` are `None` if the building is gone or redirects to another.
    pub mesh: Option<MeshCode>,
    pub bounds: Option<Bounds>,
    pub area: AreaContribution,
    /// The keys of the records, and the real estate IDs, that resolve to the building from this page on.
    pub record_keys: Vec<String>,
    /// The retrievals that the page cites.
    pub retrievals: Vec<RetrievalId>,
    pub search_entries: SearchEntries,
    /// Whether the page omits a field for which the previous page had a value from the operator's own
    /// spreadsheet. That value must then be hidden on past pages too.
    pub is_redaction: bool,
}

/// The current page of one building, and the recorded parts of that building by their recorded time.
#[derive(Default)]
pub struct Backlog {
    /// The recorded time of the current page, or 0 if there is none.
    published_at: i64,
    published_parts: PartTimes,
    versions: BTreeMap<i64, Version>,
    venue_lists: BTreeMap<i64, Vec<Venue>>,
    photo_times: BTreeSet<i64>,
}

/// One recorded version of a building.
struct Version {
    /// The target of a redirect, or the building that this one was split from.
    other_building: Option<BuildingNumber>,
    mesh: Option<MeshCode>,
    /// `None` for a redirect. If there is no other version to compare it with, it may lack the claims
    /// after [`LAST_INDEXED_FIELD`].
    body: Option<Building>,
    citations: Vec<CitationRef>,
}

/// Loads the backlog of each of `buildings`.
pub fn load_backlogs(
    tx: &dyn Tx,
    buildings: &[BuildingNumber],
) -> Result<FxHashMap<BuildingNumber, Backlog>> {
    let mut backlogs = FxHashMap::<BuildingNumber, Backlog>::default();
    for entry in db::pages::list_current_entries(tx, buildings)? {
        let backlog = backlogs.entry(entry.building).or_default();
        backlog.published_at = entry.recorded_at;
        backlog.published_parts = entry.get_parts();
    }
    let mut bodies = Vec::with_capacity(buildings.len());
    db::buildings::for_each_version(tx, buildings, |row| {
        let backlog = backlogs.entry(row.building).or_default();
        // Versions before the published one are not needed, so they are not deserialized.
        if Some(row.recorded_at) >= backlog.published_parts.version {
            backlog.versions.insert(row.recorded_at, Version::from_row(&row)?);
            bodies
                .extend(row.body_json.map(|json| (row.building, row.recorded_at, json.to_owned())));
        }
        Ok(())
    })?;
    for (building, recorded_at, json) in bodies {
        let versions = &mut backlogs.entry(building).or_default().versions;
        let body = if versions.len() == 1 {
            Building::from_json_prefix(&json, LAST_INDEXED_FIELD)
        } else {
            serde_json::from_str(&json)
        };
        if let Some(version) = versions.get_mut(&recorded_at) {
            version.body = Some(body.with_context(|| describe_damaged_version(building))?);
        }
    }
    for list in db::buildings::list_venue_lists(tx, buildings)? {
        backlogs
            .entry(list.building)
            .or_default()
            .venue_lists
            .insert(list.recorded_at, list.venues.0);
    }
    for key in db::buildings::list_photo_list_keys(tx, buildings)? {
        backlogs.entry(key.building).or_default().photo_times.insert(key.recorded_at);
    }
    Ok(backlogs)
}

impl Backlog {
    /// Returns one page for each time after the current page, up to and including `last_time`.
    pub fn build_pages(&self, building: BuildingNumber, last_time: i64) -> Result<Vec<NewPage>> {
        let all_times =
            self.versions.keys().chain(self.venue_lists.keys()).chain(&self.photo_times);
        let times: BTreeSet<_> = all_times
            .copied()
            .filter(|&time| self.published_at < time && time <= last_time)
            .collect();
        let mut pages = Vec::new();
        let mut old_parts = self.published_parts;
        for recorded_at in times {
            let select_time =
                |is_new: bool, old_time| if is_new { Some(recorded_at) } else { old_time };
            let parts = PartTimes {
                version: select_time(self.versions.contains_key(&recorded_at), old_parts.version),
                venues: select_time(self.venue_lists.contains_key(&recorded_at), old_parts.venues),
                photos: select_time(self.photo_times.contains(&recorded_at), old_parts.photos),
            };
            pages.push(self.build_page(
                BuildingChange { building, recorded_at },
                old_parts,
                parts,
            )?);
            old_parts = parts;
        }
        Ok(pages)
    }

    /// Builds the page that has `parts`, and follows the page that has `old_parts`.
    fn build_page(
        &self,
        change: BuildingChange,
        old_parts: PartTimes,
        parts: PartTimes,
    ) -> Result<NewPage> {
        let find_version = |parts: PartTimes| self.versions.get(&parts.version?);
        let old_version = find_version(old_parts);
        let version = find_version(parts).with_context(|| {
            format!(
                "building {} has no version at the time {}",
                change.building, change.recorded_at
            )
        })?;
        let has_new_version = parts.version != old_parts.version;
        let has_new_venues = parts.venues != old_parts.venues;
        let kind = version.classify_change(old_version, has_new_version);
        let changed_fields_json = (kind == ChangeKind::Changed).then(|| {
            let old_body = old_version.and_then(|old| old.body.as_ref());
            let mut names = match (old_body, &version.body) {
                (Some(old_body), Some(body)) if has_new_version => {
                    list_changed_fields(old_body, body)
                }
                _ => Vec::new(),
            };
            if has_new_venues {
                names.push("venues");
            }
            if parts.photos != old_parts.photos {
                names.push("photos");
            }
            serde_json::Value::from(names).to_string()
        });

        let venues = match parts.venues.and_then(|time| self.venue_lists.get(&time)) {
            Some(venues) if version.body.is_some() => venues.as_slice(),
            _ => &[],
        };
        let active_body = version.body.as_ref().filter(|_| !version.is_gone());
        let footprint =
            active_body.and_then(|body| body.get_current_value(Field::Footprint)?.as_shape());
        let citations = version.citations.iter().chain(venues.iter().map(|venue| &venue.cited));
        let is_new_redirect = has_new_version && version.body.is_none();
        // A page that changes only photos does not index its record keys again, because a record may
        // have moved to another building in the meantime.
        let indexes_records = has_new_version || has_new_venues;
        Ok(NewPage {
            change,
            kind,
            changed_fields_json,
            parts,
            new_redirect_target: if is_new_redirect { version.other_building } else { None },
            mesh: if version.is_gone() { None } else { version.mesh },
            bounds: footprint.map(tochi_geo::Shape::bounds),
            area: active_body
                .map_or_default(|body| AreaContribution::new(body, &version.citations)),
            record_keys: if indexes_records {
                version.list_record_keys(venues)
            } else {
                Vec::new()
            },
            retrievals: citations.map(|citation| citation.retrieval_id).collect(),
            search_entries: version
                .body
                .as_ref()
                .map_or_default(|body| SearchEntries::from_building(body, venues)),
            is_redaction: old_version
                .is_some_and(|old| !version.get_public_fields().includes(&old.get_public_fields())),
        })
    }
}

impl Version {
    /// Reads `row` without its body.
    fn from_row(row: &VersionRow<'_>) -> Result<Self> {
        let citations = row.citations_json.map(serde_json::from_str).transpose();
        Ok(Self {
            other_building: row.other_building,
            mesh: row.parse_mesh()?,
            body: None,
            citations: citations
                .with_context(|| describe_damaged_version(row.building))?
                .unwrap_or_default(),
        })
    }

    fn is_gone(&self) -> bool {
        self.body.as_ref().is_some_and(|body| body.gone.is_some())
    }

    fn get_public_fields(&self) -> PublicFields {
        PublicFields::from_pages(&self.body)
    }

    /// Returns the feed's kind for a page with this version. `is_new` is false if the previous page
    /// has this version too.
    fn classify_change(&self, previous: Option<&Self>, is_new: bool) -> ChangeKind {
        if self.body.is_none() {
            ChangeKind::Merged
        } else if self.is_gone() && !previous.is_some_and(Self::is_gone) {
            ChangeKind::Gone
        } else if is_new && self.other_building.is_some() {
            ChangeKind::Split
        } else if previous.is_none() {
            ChangeKind::Created
        } else {
            ChangeKind::Changed
        }
    }

    /// Returns the sorted keys of the records and `venues` that resolve to this building, and its real
    /// estate IDs.
    fn list_record_keys(&self, venues: &[Venue]) -> Vec<String> {
        let keys: BTreeSet<_> = self
            .body
            .iter()
            .flat_map(|body| &body.records)
            .filter(|record| record.role.resolves_to_building() && !record.is_key_reassigned)
            .map(|record| record.key.as_str())
            .chain(venues.iter().map(|venue| venue.record.as_str()))
            .chain(self.body.iter().flat_map(list_real_estate_ids))
            .collect();
        keys.into_iter().map(str::to_owned).collect()
    }
}

fn describe_damaged_version(building: BuildingNumber) -> String {
    format!("a stored version of building {building} is damaged")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_version(body: Option<Building>, other_building: Option<BuildingNumber>) -> Version {
        Version { other_building, mesh: None, body, citations: Vec::new() }
    }

    #[test]
    fn a_first_version_is_created_and_a_later_one_is_changed() {
        let version = make_version(Some(Building::default()), None);
        assert_eq!(version.classify_change(None, true), ChangeKind::Created);
        assert_eq!(version.classify_change(Some(&version), true), ChangeKind::Changed);
    }

    #[test]
    fn another_building_makes_a_redirect_a_merge_and_a_new_body_a_split() {
        let other = Some(BuildingNumber(1));
        assert_eq!(make_version(None, other).classify_change(None, true), ChangeKind::Merged);
        let split = make_version(Some(Building::default()), other);
        assert_eq!(split.classify_change(None, true), ChangeKind::Split);
        assert_eq!(split.classify_change(Some(&split), false), ChangeKind::Changed);
    }
}
