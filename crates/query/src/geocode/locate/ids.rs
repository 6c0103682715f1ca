//! Locates a building by its asset ID, record key or real estate ID, and checks the result against the
//! other inputs and the building's merges and splits.

use std::fmt::Display;

use anyhow::Result;
use tochi_model::{AssetId, FeedCursor, RealEstateId};
use unicode_normalization::UnicodeNormalization;

use super::locator::parse_city_code;
use super::names::{has_name, strip_floor_and_room};
use super::{Candidate, Certainty, LocationResult, Locator};
use crate::buildings::feed::ChangeKind;
use crate::buildings::pages::BuildingRef;
use crate::buildings::{feed, pages};
use crate::geocode::search;

/// How far a row's position may lie from the building that has its real estate ID. A geocoder can give
/// the centre of the block.
const MAX_POSITION_DISTANCE_M: f64 = 100.0;

impl Locator<'_> {
    /// Locates the building that the ID or record key `text` resolves to. `name` may be empty.
    pub(super) fn locate_by_id(&self, text: &str, name: &str) -> Result<LocationResult> {
        let reference = match text.nfkc().collect::<String>().parse() {
            Ok(reference) => reference,
            Err(error) => {
                return Ok(LocationResult::unresolved(
                    Certainty::None,
                    [format!("{error}"), "資産IDの形式が正しくありません".into()],
                ));
            }
        };
        let Some(page) = pages::find_page(self.tx, &reference, None)? else {
            return Ok(describe_unknown_id(&reference));
        };
        let target = (page.id, page.building.into_latest());
        let short_name = strip_floor_and_room(name);
        let is_named =
            |(_, building): &Candidate| has_name(building, name) || has_name(building, short_name);
        let is_confirmed = !name.is_empty() && is_named(&target);

        if !is_confirmed && let BuildingRef::Id(id) = reference {
            let mut parts = self.find_split_parts(id, target.0)?;
            if !name.is_empty() && parts.iter().filter(|part| is_named(part)).count() == 1 {
                parts.retain(is_named);
                let reason = [
                    "the ID leads to another building, from which the one with this name was split",
                    "資産IDは別の建物を指しており、この名称の建物はそこから分割されたものです",
                ];
                return Ok(LocationResult {
                    reason: Some(reason.map(Into::into)),
                    ..LocationResult::from_building(Certainty::Medium, parts.remove(0))
                });
            }
            if id != target.0 && !parts.is_empty() {
                parts.insert(0, target);
                return Ok(LocationResult::ambiguous(
                    &parts,
                    [
                        "the ID was merged into a building that has since been split",
                        "資産IDの統合先の建物は、その後分割されています",
                    ],
                ));
            }
        }
        let is_contradicted = !name.is_empty()
            && !is_confirmed
            && search::list_names(&target.1, &[]).next().is_some();
        if is_contradicted {
            let reason =
                ["the building with this ID has another name", "資産IDの建物と名称が一致しません"];
            let mut name_matches = self.find_by_name(short_name)?;
            if !name_matches.is_empty() {
                name_matches.insert(0, target);
                return Ok(LocationResult::ambiguous(&name_matches, reason));
            }
            let mut result = LocationResult::from_building(Certainty::Exact, target);
            result.lower_certainty(reason);
            return Ok(result);
        }
        Ok(describe_exact_match(target))
    }

    /// Locates the building that has the real estate ID `id`. `described` is the result of the query's
    /// other inputs, if it has any.
    ///
    /// Most buildings have no such ID, and a source can misplace one. So `described` decides if no
    /// building or several have the ID, and makes the result ambiguous if it lies elsewhere.
    pub(super) fn locate_by_real_estate_id(
        &self,
        id: &RealEstateId,
        described: Option<LocationResult>,
    ) -> Result<LocationResult> {
        let mut owners =
            self.load_candidates(&pages::find_real_estate_owners(self.tx, id, None)?)?;
        if owners.is_empty() {
            return Ok(described.unwrap_or_else(|| describe_unknown_id(id)));
        }
        if let Some(described) = described {
            let found = described.subject.as_ref().and_then(|subject| subject.building.as_ref());
            if found.is_some_and(|found| owners.iter().any(|owner| owner.0 == found.0)) {
                if owners.len() > 1 {
                    return Ok(described);
                }
            } else if owners.iter().all(|owner| is_contradicted(owner, &described)) {
                owners.extend(found.cloned());
                let reason = [
                    "the real estate ID and the other columns lead to different places",
                    "不動産IDと他の列が、別の場所を指しています",
                ];
                let mut result = LocationResult::ambiguous(&owners, reason);
                result.buildings.extend(described.buildings);
                result.addresses = described.addresses;
                return Ok(result);
            }
        }
        Ok(match <[Candidate; 1]>::try_from(owners) {
            Ok([only]) => describe_exact_match(only),
            Err(owners) => LocationResult::ambiguous(
                &owners,
                ["several buildings have this real estate ID", "この不動産IDの建物が複数あります"],
            ),
        })
    }

    /// Returns the buildings that were split from `target`, which `id` resolves to. If `id` was merged,
    /// these are only the splits since then.
    fn find_split_parts(&self, id: AssetId, target: AssetId) -> Result<Vec<Candidate>> {
        let merged_at = if id == target {
            FeedCursor::START
        } else {
            let entries = feed::list_building_entries(self.tx, id, None)?;
            entries.last().map_or(FeedCursor::START, |entry| entry.cursor)
        };
        let splits = feed::list_lineage(self.tx, target, None)?.into_iter().filter(|entry| {
            entry.kind == ChangeKind::Split
                && entry.other == Some(target)
                && entry.cursor > merged_at
        });
        self.load_candidates(&splits.map(|entry| self.id_key.decode(entry.id)).collect::<Vec<_>>())
    }
}

fn describe_unknown_id(id: &impl Display) -> LocationResult {
    let reason =
        [format!("the registry has no building {id}"), format!("{id}は登録されていません")];
    LocationResult::unresolved(Certainty::None, reason)
}

fn describe_exact_match(candidate: Candidate) -> LocationResult {
    let reason = candidate.1.gone.is_some().then(|| {
        ["no source has this building any more", "この建物は現在どの出典にもありません"]
            .map(Into::into)
    });
    LocationResult { reason, ..LocationResult::from_building(Certainty::Exact, candidate) }
}

/// Returns whether `described`, whose building is not `owner`, rules out that the row means `owner`.
fn is_contradicted((id, building): &Candidate, described: &LocationResult) -> bool {
    let is_confident_match = described.certainty <= Certainty::Medium;
    let is_far =
        described.subject.as_ref().zip(building.footprint()).is_some_and(|(subject, footprint)| {
            !footprint.contains(subject.point)
                && footprint.border_distance_m(subject.point) > MAX_POSITION_DISTANCE_M
        });
    let described_city = described.address.as_ref().and_then(parse_city_code);
    let is_in_other_city =
        described_city.zip(building.municipality()).is_some_and(|(city, own)| !city.overlaps(own));
    let candidates = &described.buildings;
    let is_no_candidate = !candidates.is_empty() && candidates.iter().all(|other| other.id != *id);
    is_confident_match || is_far || is_in_other_city || is_no_candidate
}
