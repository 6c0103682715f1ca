//! Stores and lists the matches that need a manual review, and the decisions about them.

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tochi_geo::{Bounds, MeshCode};
use tochi_model::{AssetId, Field, Instant, RecordVersionId, Role, Value};
use tochi_query::buildings::pages::{self, BuildingRef};
use tochi_query::site;
use tochi_store::{Json, Tx};

use super::decisions::{MAX_GAP_M, are_near};
use super::outline::ReviewCandidate;
use crate::db;
use crate::db::review::{CaseRow, DecisionRow, ReviewKind};
use crate::observations::history::{History, Period, pack_version_id};
use crate::observations::index_keys::require_shape;
use crate::observations::versions::StoredVersions;

/// A review case that is ready to be stored.
pub struct NewReviewCase {
    /// The mesh that contains the centroid of the first record.
    pub mesh: MeshCode,
    row: CaseRow,
}

impl NewReviewCase {
    /// Describes `candidate`, whose outlines are indexes into `records`.
    pub(crate) fn new(candidate: &ReviewCandidate, records: &[History]) -> Result<Self> {
        let [first, second] = candidate.outlines.map(|index| records[index].latest());
        let row = CaseRow {
            first_key: first.record.key.clone(),
            second_key: second.record.key.clone(),
            kind: Json(candidate.kind),
            iou_percent: (candidate.iou * 100.0).round() as i64,
            priority_m2: compute_priority_m2([first, second])?,
        };
        Ok(Self { mesh: first.location.centroid_mesh, row })
    }
}

/// Returns the larger floor area of `periods`, doubled if either has a name. A missing floor area is
/// estimated as the footprint's area times the number of floors.
fn compute_priority_m2(periods: [&Period; 2]) -> Result<i64> {
    let mut max_area_m2 = 0f64;
    for period in periods {
        let get_number = |field| period.record.get(field).and_then(Value::as_number);
        let estimate_m2 = period.shape()?.area_m2() * get_number(Field::FloorsAbove).unwrap_or(1.0);
        max_area_m2 = max_area_m2.max(get_number(Field::FloorAreaM2).unwrap_or(estimate_m2));
    }
    let has_name = periods.iter().any(|period| period.record.get(Field::Name).is_some());
    Ok(max_area_m2.round() as i64 * if has_name { 2 } else { 1 })
}

/// Replaces the review cases of `meshes`. Those of `cases` that lie in other meshes are ignored.
pub fn save_review_cases(tx: &dyn Tx, meshes: &[MeshCode], cases: &[NewReviewCase]) -> Result<()> {
    let cases = cases.iter().filter(|case| meshes.contains(&case.mesh));
    db::review::replace_cases(tx, meshes, cases.map(|case| (case.mesh, &case.row)))
}

/// Two records whose match needs a manual review.
#[derive(Serialize)]
pub struct ReviewCase {
    pub kind: ReviewKind,
    /// The intersection over union of the two outlines.
    pub score: f64,
    /// The priority of the case: the larger floor area, doubled if either record has a name.
    pub at_stake_m2: i64,
    /// The keys of the records.
    pub records: [String; 2],
    /// The building that each record currently resolves to.
    pub ids: [Option<AssetId>; 2],
    /// The name, or else the address, of the first of these buildings that has one.
    pub label: Option<String>,
}

/// Returns the `limit` cases with the highest priority, and the total number of cases.
pub fn list_review_cases(tx: &dyn Tx, limit: u32) -> Result<(Vec<ReviewCase>, u64)> {
    let rows = db::review::list_cases(tx, limit)?;
    let keys: Vec<_> =
        rows.iter().flat_map(|row| [row.first_key.as_str(), row.second_key.as_str()]).collect();
    let id_key = site::load_id_key(tx)?;
    let owners = pages::find_record_owners(tx, &keys, None)?;
    let buildings = pages::load_current_pages(tx, &owners.values().copied().collect::<Vec<_>>())?;

    let mut cases = Vec::with_capacity(rows.len());
    for row in rows {
        let records = [row.first_key, row.second_key];
        let numbers = records.each_ref().map(|key| owners.get(key).copied());
        let label = numbers.into_iter().find_map(|number| {
            let (building, _) = buildings.get(&number?)?;
            let name = building.get_current_value(Field::Name);
            name.or(building.get_current_value(Field::Address))?.as_text().map(str::to_owned)
        });
        cases.push(ReviewCase {
            kind: row.kind.0,
            score: row.iou_percent as f64 / 100.0,
            at_stake_m2: row.priority_m2,
            records,
            ids: numbers.map(|number| number.map(|number| id_key.encode(number))),
            label,
        });
    }
    Ok((cases, db::review::count_cases(tx)?))
}

/// A manual decision that two records are, or are not, the same building.
#[derive(Serialize)]
pub struct Decision {
    /// The keys of the records.
    pub records: [String; 2],
    #[serde(rename = "same")]
    pub is_same: bool,
    #[serde(rename = "by")]
    pub decided_by: String,
    #[serde(rename = "at")]
    pub decided_at: Instant,
    #[serde(rename = "why")]
    pub reason: String,
}

impl Decision {
    fn from_row(row: DecisionRow) -> Self {
        let DecisionRow { first_key, second_key, is_same, decided_by, decided_at, reason } = row;
        Self { records: [first_key, second_key], is_same, decided_by, decided_at, reason }
    }
}

/// Stores a decision about two records. An asset ID in `references` selects the record that gives that
/// building's footprint (its anchor).
///
/// Returns the decision, and the bounds in which buildings must be consolidated again.
pub fn record_decision(
    tx: &dyn Tx,
    references: [&BuildingRef; 2],
    is_same: bool,
    decided_by: &str,
    reason: &str,
) -> Result<(Decision, Bounds)> {
    ensure!(
        !decided_by.trim().is_empty() && !reason.trim().is_empty(),
        "a decision needs an author and a reason: --by and --why must not be empty"
    );
    let first = DecidedRecord::resolve(tx, references[0])?;
    let second = DecidedRecord::resolve(tx, references[1])?;
    ensure!(
        first.key != second.key,
        "both arguments refer to the record {}; expected two different records, as `tochi show` lists them",
        first.key
    );
    let is_near = are_near([first.bounds, second.bounds]);
    ensure!(
        !is_same || is_near,
        "{} and {} are over {MAX_GAP_M} m apart, so they cannot be one building",
        first.key,
        second.key
    );
    if let (Some(first_id), Some(second_id)) = (first.member_of, second.member_of) {
        ensure!(
            !is_same || first_id == second_id,
            "these are outlines of {first_id} and {second_id}; name those two to merge them, \
             or one of them and an outline to move it"
        );
    }
    let bounds = if is_near { first.bounds.union(second.bounds) } else { first.bounds };
    let row = DecisionRow {
        first_key: first.key,
        second_key: second.key,
        is_same,
        decided_by: decided_by.into(),
        decided_at: Instant::from_micros(tx.now()?)?,
        reason: reason.into(),
    };
    db::review::insert_decision(tx, &row, [first.version_id, second.version_id], bounds)?;
    Ok((Decision::from_row(row), bounds))
}

/// Returns the `limit` newest decisions, the newest first.
pub fn list_decisions(tx: &dyn Tx, limit: u32) -> Result<Vec<Decision>> {
    Ok(db::review::list_decisions(tx, limit)?.into_iter().map(Decision::from_row).collect())
}

/// A record that a decision is about, in the version that its building's page shows.
struct DecidedRecord {
    key: String,
    version_id: RecordVersionId,
    bounds: Bounds,
    /// The building that the record is a member of. It is `None` for an anchor or a related record.
    member_of: Option<AssetId>,
}

impl DecidedRecord {
    fn resolve(tx: &dyn Tx, reference: &BuildingRef) -> Result<Self> {
        let page = pages::find_page(tx, reference, None)?
            .with_context(|| format!("the registry has no building {reference}"))?
            .filter_as_of(None)?;
        let index = page.building.records.iter().position(|record| match reference {
            BuildingRef::Id(_) | BuildingRef::RealEstate(_) => record.role == Role::Anchor,
            BuildingRef::Record(key) => record.key == *key,
        });
        let index = index
            .filter(|_| page.building.gone.is_none())
            .with_context(|| format!("{reference} is not the outline of an existing building"))?;
        let key = &page.building.records[index].key;
        let role = page.building.records[index].role;
        let version = page.citation_refs[index].version;
        let versions = StoredVersions::load(tx, &[key])?;
        let (record_id, record) = versions.get_version(key, version).with_context(|| {
            format!("page {} cites version {version} of {key}, which was never observed", page.id)
        })?;
        Ok(Self {
            key: key.clone(),
            version_id: pack_version_id(record_id, version),
            bounds: require_shape(record)?.bounds(),
            member_of: (role.is_member() && role != Role::Anchor).then_some(page.id),
        })
    }
}
