//! Finds the census small area (小地域) of a building. The published boundaries have gaps and overlaps.

use std::cmp::Reverse;

use anyhow::{Context, Result};
use tochi_geo::{AreaCode, Bounds, Municipality, Point, Shape};
use tochi_model::census::iter_with_successors;
use tochi_model::{Field, Method, Record, RecordId, Source, Value};
use tochi_store::Tx;

use crate::db;
use crate::observations::history::{History, Period};
use crate::observations::index_keys::MAX_AREA_DISTANCE_M;

/// The latest version of a small area, prepared for lookups.
pub struct SmallArea<'a> {
    pub period: &'a Period,
    code: AreaCode,
    boundary: &'a Shape,
    /// The bounds of the points that can be assigned to this area.
    search_bounds: Bounds,
}

/// Loads every version of each small area of `municipality`, from any census, with its record's ID.
pub fn load_area_versions(
    tx: &dyn Tx,
    municipality: Municipality,
) -> Result<Vec<(RecordId, Record)>> {
    let mut versions = Vec::new();
    for source in Source::filter(Source::has_small_areas) {
        // A small area's code starts with the code of its municipality.
        let key_prefix = Record::new(source, municipality).key;
        db::records::for_each_version_by_prefix(tx, &key_prefix, |row| {
            versions.push((row.record_id, row.parse_record()?));
            Ok(())
        })?;
    }
    Ok(versions)
}

/// Prepares the areas in `histories`, in the order that breaks ties: the newest census first, then
/// the lowest code.
pub fn prepare_areas(histories: &[History]) -> Result<Vec<SmallArea<'_>>> {
    let mut areas = Vec::with_capacity(histories.len());
    for period in histories.iter().map(History::latest) {
        let code = period.record.get(Field::MachiAza).and_then(Value::code);
        let code = code.with_context(|| format!("small area {} has no code", period.record.key))?;
        areas.push(SmallArea {
            period,
            code: code.parse()?,
            boundary: period.shape()?,
            search_bounds: period.bounds().buffer(MAX_AREA_DISTANCE_M),
        });
    }
    areas.sort_by(|a, b| {
        (Reverse(&a.period.rank.edition), &a.code).cmp(&(Reverse(&b.period.rank.edition), &b.code))
    });
    Ok(areas)
}

/// Returns the first of `areas` that contains `point`, or else the nearest within
/// [`MAX_AREA_DISTANCE_M`]. If `municipality` is given, only its areas are considered.
pub fn locate_area<'a>(
    areas: &'a [SmallArea<'a>],
    point: Point,
    municipality: Option<Municipality>,
) -> Option<(&'a Period, Method)> {
    let candidates = areas.iter().filter(|area| {
        area.search_bounds.contains(point)
            && municipality.is_none_or(|municipality| {
                iter_with_successors(area.code.municipality())
                    .any(|code| municipality.includes(code))
            })
    });
    let containing = candidates
        .clone()
        .find(|area| area.period.bounds().contains(point) && area.boundary.contains(point));
    if let Some(area) = containing {
        return Some((area.period, Method::ContainingArea));
    }
    let (nearest, _) = candidates
        .map(|area| (area, area.boundary.border_distance_m(point)))
        .filter(|&(_, distance_m)| distance_m <= MAX_AREA_DISTANCE_M)
        .min_by(|a, b| a.1.total_cmp(&b.1))?;
    Some((nearest.period, Method::NearestArea))
}
