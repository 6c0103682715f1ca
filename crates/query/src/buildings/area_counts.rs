//! Counts the existing buildings of each prefecture, municipality and machi-aza (町字, a section of a
//! municipality), by source.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use tochi_geo::Municipality;
use tochi_model::{Edition, Instant, Source};
use tochi_store::Tx;
use utoipa::ToSchema;

use crate::db;
use crate::db::area_counts::AreaSelector;

/// The building counts of one municipality, as `tochi status` shows them.
#[derive(Debug, Default, Serialize)]
pub struct MunicipalityCounts {
    /// The code, or `None` for the buildings that have no municipality.
    pub municipality: Option<String>,
    pub name: Option<String>,
    pub buildings: u64,
    /// The number of buildings that have a member from each source.
    pub sources: BTreeMap<String, u64>,
}

/// The building counts of a prefecture, a municipality or a machi-aza.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct AreaCount {
    /// The area's code. It is empty for the buildings that have no area.
    pub code: String,
    pub name: Option<String>,
    pub buildings: u64,
    pub sources: Vec<SourceCount>,
}

/// What one source contributes to the buildings of an area.
#[derive(Debug, Serialize, ToSchema)]
pub struct SourceCount {
    pub source: Source,
    /// The number of buildings that cite the source.
    pub buildings: u64,
    /// The oldest of the editions that they cite.
    pub oldest_edition: Option<Edition>,
    pub newest_edition: Option<Edition>,
    pub retrieved_at: Instant,
}

impl AreaCount {
    /// Returns the area's name, or its code if it has none.
    pub fn title(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.code)
    }
}

/// Returns the counts of each municipality in the order of codes, after the buildings that have none.
pub fn list_municipality_counts(tx: &dyn Tx) -> Result<Vec<MunicipalityCounts>> {
    let to_municipality_counts = |area: AreaCount| MunicipalityCounts {
        municipality: Some(area.code).filter(|code| !code.is_empty()),
        name: area.name,
        buildings: area.buildings,
        sources: area
            .sources
            .into_iter()
            .filter(|count| !count.source.is_area_source())
            .map(|count| (count.source.name().into(), count.buildings))
            .collect(),
    };
    Ok(load_area_counts(tx, AreaSelector::Municipalities)?
        .into_iter()
        .map(to_municipality_counts)
        .collect())
}

/// Returns the counts of the areas directly within the area `code`. The empty code is all of Japan.
pub fn list_child_areas(tx: &dyn Tx, code: &str) -> Result<Vec<AreaCount>> {
    load_area_counts(tx, AreaSelector::ChildrenOf(code))
}

/// Returns the counts of the area `code` within `parent`, which are zero if it has no building.
pub(crate) fn load_area_count(tx: &dyn Tx, parent: &str, code: &str) -> Result<AreaCount> {
    let stored = load_area_counts(tx, AreaSelector::One { parent, code })?.pop();
    Ok(stored.unwrap_or_else(|| AreaCount {
        code: code.into(),
        name: find_prefecture_name(code),
        ..AreaCount::default()
    }))
}

fn find_prefecture_name(code: &str) -> Option<String> {
    let area = Municipality::parse_or_prefecture(code).ok()?;
    area.is_prefecture().then(|| area.prefecture_name().into())
}

/// Combines the rows of each selected area, which come in the order of source and edition.
fn load_area_counts(tx: &dyn Tx, selector: AreaSelector<'_>) -> Result<Vec<AreaCount>> {
    let mut areas = BTreeMap::<String, AreaCount>::new();
    for row in db::area_counts::list_counts(tx, selector)? {
        let area = areas.entry(row.code.clone()).or_default();
        let Some(source) = Source::from_name(&row.source_name) else {
            // The row without a source has the area's total.
            area.name = find_prefecture_name(&row.code).or(row.name);
            area.code = row.code;
            area.buildings = row.building_count;
            continue;
        };
        let edition = Some(row.edition).filter(Edition::is_dated);
        let mut count = SourceCount {
            source,
            buildings: row.building_count,
            oldest_edition: edition.clone(),
            newest_edition: edition,
            retrieved_at: row.retrieved_at,
        };
        if let Some(older) = area.sources.pop_if(|last| last.source == source) {
            count.buildings += older.buildings;
            count.oldest_edition = older.oldest_edition.or(count.oldest_edition);
            count.retrieved_at = older.retrieved_at.max(count.retrieved_at);
        }
        area.sources.push(count);
    }
    Ok(areas.into_values().collect())
}
