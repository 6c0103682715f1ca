//! Assigns building numbers to [`BuildingCandidate`]s, and stores those that have changed. The
//! [parent module](super) describes the rules.

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use tochi_model::{BuildingNumber, RecordVersionId};
use tochi_store::Tx;

use super::{BuildingChange, numbering, photos};
use crate::consolidation::BuildingCandidate;
use crate::db;
use crate::db::buildings::{BuildingRow, Membership, VersionRow};

/// Stores `candidates`, and returns the changes. The caller must queue their publication in the same
/// transaction.
pub fn commit_candidates(
    tx: &dyn Tx,
    candidates: &[&BuildingCandidate],
) -> Result<Vec<BuildingChange>> {
    let stored = StoredIdentities::load_and_lock(tx, candidates)?;
    let mut assignments = Vec::with_capacity(candidates.len());
    for &candidate in candidates {
        let buildings = stored.find_buildings(&candidate.members.all);
        // Skip a demolished candidate that has no building number, if its record already belongs to
        // another building.
        let is_redundant = candidate.is_gone
            && buildings.is_empty()
            && stored.memberships.contains_key(&candidate.identity_record);
        if !is_redundant {
            assignments.push((candidate, buildings));
        }
    }
    let new_building_count =
        assignments.iter().filter(|(_, buildings)| buildings.is_empty()).count();
    let mut new_numbers = numbering::allocate_building_numbers(tx, new_building_count)?.into_iter();

    // A building's recorded times must increase, even if the clock has gone back.
    let last_recorded_at = stored.buildings.values().map(|row| row.recorded_at).max().unwrap_or(0);
    let recorded_at = tx.now()?.max(last_recorded_at + 1);
    let mut batch = WriteBatch { recorded_at, ..WriteBatch::default() };
    for (candidate, buildings) in assignments {
        let number = match buildings.first() {
            Some(survivor) => survivor.number,
            None => new_numbers.next().with_context(|| {
                format!("fewer than {new_building_count} building numbers were allocated")
            })?,
        };
        batch.add_candidate(candidate, number, &buildings, &stored);
    }
    batch.save(tx)
}

/// The stored buildings and memberships of the records in some candidates.
struct StoredIdentities {
    /// The buildings, by their identity record.
    buildings: FxHashMap<RecordVersionId, BuildingRow>,
    memberships: FxHashMap<RecordVersionId, Membership>,
}

impl StoredIdentities {
    fn load_and_lock(tx: &dyn Tx, candidates: &[&BuildingCandidate]) -> Result<Self> {
        let records: Vec<_> = candidates
            .iter()
            .flat_map(|candidate| candidate.members.all.iter().chain(&candidate.related.all))
            .copied()
            .collect();
        let buildings = db::buildings::lock_by_identity_record(tx, &records)?;
        let memberships = db::buildings::list_memberships(tx, &records)?;
        Ok(Self {
            buildings: buildings
                .into_iter()
                .filter_map(|row| Some((row.identity_record?, row)))
                .collect(),
            memberships: memberships.into_iter().map(|row| (row.record, row)).collect(),
        })
    }

    /// Returns the buildings whose identity record is among `records`, the oldest first.
    fn find_buildings(&self, records: &[RecordVersionId]) -> Vec<BuildingRow> {
        let mut buildings: Vec<_> =
            records.iter().filter_map(|record| self.buildings.get(record)).copied().collect();
        buildings.sort_unstable_by_key(|building| building.number);
        buildings.dedup_by_key(|building| building.number);
        buildings
    }

    /// Returns the building that `record` is a member of, or `None` if it has none or only overlaps one.
    fn find_parent(&self, record: RecordVersionId) -> Option<BuildingNumber> {
        let membership = self.memberships.get(&record)?;
        (!membership.is_related).then_some(membership.building)
    }
}

/// A permanent merge of one building into another.
struct Merge {
    retired: BuildingNumber,
    survivor: BuildingNumber,
}

/// How long a building redirects to another.
#[derive(Clone, Copy, PartialEq)]
enum Redirect {
    /// The building is retired: it loses its identity record, and can never be separate again.
    Permanent,
    /// The redirect ends if the building's identity record no longer overlaps the other building.
    Temporary,
}

/// The rows that one commit writes.
#[derive(Default)]
struct WriteBatch<'a> {
    recorded_at: i64,
    buildings: Vec<BuildingRow>,
    memberships: Vec<Membership>,
    versions: Vec<VersionRow<'a>>,
    venue_lists: Vec<(BuildingNumber, &'a str)>,
    merges: Vec<Merge>,
}

impl<'a> WriteBatch<'a> {
    /// Adds the rows that store `candidate` as the building `number`, unless nothing has changed.
    /// `taken_over` are the stored buildings that it takes over, starting with the survivor.
    fn add_candidate(
        &mut self,
        candidate: &'a BuildingCandidate,
        number: BuildingNumber,
        taken_over: &[BuildingRow],
        stored: &StoredIdentities,
    ) {
        let survivor = taken_over.first();
        let retired = taken_over.get(1..).unwrap_or_default();
        let mut newly_related = stored.find_buildings(&candidate.related.all);
        newly_related.retain(|building| building.redirect_to != Some(number));
        let has_new_memberships = self.add_memberships(candidate, number, stored);

        let has_same_version = survivor
            .is_some_and(|old| old.digest == candidate.digest && old.redirect_to.is_none())
            && retired.is_empty()
            && newly_related.is_empty()
            && !has_new_memberships;
        let has_same_venues =
            survivor.map_or(0, |old| old.venues_digest) == candidate.venues_digest;
        if has_same_version && has_same_venues {
            return;
        }
        self.buildings.push(BuildingRow {
            number,
            identity_record: Some(candidate.identity_record),
            redirect_to: None,
            digest: candidate.digest,
            venues_digest: candidate.venues_digest,
            recorded_at: self.recorded_at,
        });
        if !has_same_version {
            let split_from = match survivor {
                Some(old) => old.redirect_to,
                None => stored.find_parent(candidate.identity_record),
            };
            self.versions.push(VersionRow {
                building: number,
                recorded_at: self.recorded_at,
                other_building: split_from,
                is_retired: false,
                mesh_key: Some(candidate.mesh.key()),
                body_json: Some(&candidate.body_json),
                citations_json: Some(&candidate.citations_json),
            });
        }
        if !has_same_venues {
            self.venue_lists.push((number, &candidate.venues_json));
        }
        for &building in retired {
            self.add_redirect(building, number, Redirect::Permanent);
            self.merges.push(Merge { retired: building.number, survivor: number });
        }
        for building in newly_related {
            self.add_redirect(building, number, Redirect::Temporary);
        }
    }

    /// Adds the memberships of `candidate` that are not stored yet, and returns whether there are any.
    fn add_memberships(
        &mut self,
        candidate: &BuildingCandidate,
        building: BuildingNumber,
        stored: &StoredIdentities,
    ) -> bool {
        let previous_count = self.memberships.len();
        for (records, is_related) in [(&candidate.members, false), (&candidate.related, true)] {
            for &record in &records.first {
                let membership = Membership { record, building, is_related };
                if stored.memberships.get(&record) != Some(&membership) {
                    self.memberships.push(membership);
                }
            }
        }
        self.memberships.len() > previous_count
    }

    /// Adds the rows that redirect `building` to `target`.
    fn add_redirect(&mut self, building: BuildingRow, target: BuildingNumber, redirect: Redirect) {
        let is_retired = redirect == Redirect::Permanent;
        self.buildings.push(BuildingRow {
            identity_record: if is_retired { None } else { building.identity_record },
            redirect_to: Some(target),
            recorded_at: self.recorded_at,
            ..building
        });
        self.versions.push(VersionRow {
            building: building.number,
            recorded_at: self.recorded_at,
            other_building: Some(target),
            is_retired,
            mesh_key: None,
            body_json: None,
            citations_json: None,
        });
    }

    /// Writes all rows, and returns one change for each building row.
    fn save(self, tx: &dyn Tx) -> Result<Vec<BuildingChange>> {
        let recorded_at = self.recorded_at;
        db::buildings::upsert_buildings(tx, &self.buildings)?;
        db::buildings::upsert_memberships(tx, &self.memberships)?;
        db::buildings::insert_versions(tx, &self.versions)?;
        db::buildings::insert_venue_lists(tx, recorded_at, &self.venue_lists)?;
        for merges in self.merges.chunk_by(|a, b| a.survivor == b.survivor) {
            let retired = merges.iter().map(|merge| merge.retired);
            photos::inherit_photos(tx, merges[0].survivor, retired, recorded_at)?;
        }
        let changes =
            self.buildings.iter().map(|row| BuildingChange { building: row.number, recorded_at });
        Ok(changes.collect())
    }
}
