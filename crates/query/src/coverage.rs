//! Builds the web page of an area: its buildings by source, its child areas, and each layer's features.
//!
//! An area is a prefecture, a municipality, or a machi-aza (町字, a section of a municipality).

use std::ops::RangeInclusive;

use anyhow::Result;
use serde::Serialize;
use tochi_geo::{Municipality, Region};
use tochi_model::layer::{BUILDINGS, Partition};
use tochi_model::{Edition, Instant};
use tochi_store::Tx;
use utoipa::ToSchema;

use crate::buildings::area_counts::load_area_count;
pub use crate::buildings::area_counts::{
    AreaCount, MunicipalityCounts, SourceCount, list_child_areas, list_municipality_counts,
};
use crate::layers::reader::{LayerReader, Release};

const PREFECTURE_CODE_LENGTH: usize = 2;
const MUNICIPALITY_CODE_LENGTH: usize = 5;
const MACHI_AZA_CODE_LENGTHS: RangeInclusive<usize> = 7..=12;

/// What the registry and the layers have in one area.
#[derive(Debug, Serialize, ToSchema)]
pub struct AreaPage {
    #[serde(flatten)]
    pub area: AreaCount,
    /// The areas that contain this one, starting with the prefecture.
    pub parents: Vec<AreaCount>,
    /// The areas directly within this one.
    pub parts: Vec<AreaCount>,
    pub layers: Vec<LayerCount>,
}

/// What a layer has in a prefecture or a municipality.
#[derive(Debug, Serialize, ToSchema)]
pub struct LayerCount {
    pub layer: String,
    pub title: String,
    pub title_ja: String,
    /// The number of features that are known to be in the area.
    pub features: u64,
    pub edition: Option<Edition>,
    pub retrieved_at: Option<Instant>,
}

/// Returns `(parent code, code)` for the area `code` and each area that contains it, starting with the
/// prefecture, whose parent code is empty.
pub fn list_ancestry(code: &str) -> impl Iterator<Item = (&str, &str)> {
    // The codes of Japan and of each level below it, or `None` below the level of `code`. The empty
    // code is also the prefecture code of the buildings that have no area.
    let codes = [
        Some(""),
        code.get(..PREFECTURE_CODE_LENGTH).or(Some("")),
        code.get(..MUNICIPALITY_CODE_LENGTH),
        (code.len() > MUNICIPALITY_CODE_LENGTH).then_some(code),
    ];
    (1..codes.len()).map_while(move |level| codes[level - 1].zip(codes[level]))
}

/// Returns the stored form of an area code, which `text` may give with a check digit or without its
/// leading zero. Returns `None` if `text` is not an area code.
pub fn normalize_area_code(text: &str) -> Option<String> {
    if let Ok(code) = Municipality::parse_or_prefecture(text) {
        return Some(Region::Code(code).to_string());
    }
    let is_machi_aza_code = MACHI_AZA_CODE_LENGTHS.contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_digit());
    is_machi_aza_code.then(|| text.into())
}

/// Returns the page of the area `code`, or of all Japan for the empty code. Returns `None` for a
/// municipality or a machi-aza that has no data.
pub fn load_area_page(
    tx: &dyn Tx,
    layer_reader: &LayerReader,
    code: &str,
) -> Result<Option<AreaPage>> {
    let mut parents = Vec::new();
    if !code.is_empty() {
        for (parent_code, area_code) in list_ancestry(code) {
            parents.push(load_area_count(tx, parent_code, area_code)?);
        }
    }
    let parts = list_child_areas(tx, code)?;
    let area = parents.pop().unwrap_or_else(|| AreaCount {
        buildings: parts.iter().map(|part| part.buildings).sum(),
        ..AreaCount::default()
    });

    let mut layers = Vec::<LayerCount>::new();
    // Layers do not count their features by machi-aza.
    if code.len() <= MUNICIPALITY_CODE_LENGTH {
        let municipality = Municipality::parse_or_prefecture(code).ok();
        for release in layer_reader.list_live_releases(tx)? {
            let layer = &release.manifest.spec.layer;
            // Only the newest edition that has data in the area is listed.
            if layer != BUILDINGS && layers.last().is_none_or(|listed| listed.layer != *layer) {
                layers.extend(count_layer_features(layer_reader, &release, municipality));
            }
        }
    }
    let has_data = area.buildings > 0 || layers.iter().any(|layer| layer.features > 0);
    let exists = code.len() <= PREFECTURE_CODE_LENGTH || has_data;
    Ok(exists.then_some(AreaPage { area, parents, parts, layers }))
}

/// Summarizes a release within `area`, or within all Japan for `None`. Returns `None` if the release
/// neither has features in the area nor covers it.
fn count_layer_features(
    layer_reader: &LayerReader,
    release: &Release,
    area: Option<Municipality>,
) -> Option<LayerCount> {
    let spec = &release.manifest.spec;
    let is_in_area = |region: &Region| {
        area.is_none_or(|area| matches!(*region, Region::Code(code) if area.contains(code)))
    };
    let contains_area = |region: &Region| {
        area.is_some_and(|area| matches!(*region, Region::Code(code) if code.contains(area)))
    };
    let count_features = |partition: &Partition| -> u64 {
        partition
            .counts
            .iter()
            .filter(|(region, _)| is_in_area(region))
            .map(|(_, count)| count)
            .sum()
    };
    let relevant: Vec<_> = release
        .partitions()
        .filter(|partition_ref| {
            let partition = partition_ref.partition();
            count_features(partition) > 0 || partition.coverage.iter().any(contains_area)
        })
        .collect();
    if relevant.is_empty() {
        return None;
    }
    let partitions = relevant.iter().map(|partition_ref| partition_ref.partition());
    let citations = partitions.clone().filter_map(Partition::citation);
    let mut newest_edition = spec.edition.clone();
    for &partition_ref in &relevant {
        // A member is no newer than its download, so most partitions need not be opened.
        if let Some(citation) = partition_ref.partition().citation()
            && citation.edition > newest_edition
        {
            // A damaged partition, which `tochi audit` reports, must not fail the page.
            let member_edition = layer_reader.find_member_edition(partition_ref).ok().flatten();
            newest_edition =
                newest_edition.max(member_edition.unwrap_or_else(|| citation.edition.clone()));
        }
    }
    Some(LayerCount {
        layer: spec.layer.clone(),
        title: spec.about.title.clone(),
        title_ja: spec.about.title_ja.clone(),
        features: partitions.map(count_features).sum(),
        edition: newest_edition.is_dated().then_some(newest_edition),
        retrieved_at: citations.map(|citation| citation.retrieved_at).max(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ancestry_of_an_area_starts_at_its_prefecture() {
        let ancestry: Vec<_> = list_ancestry("102070010").collect();
        assert_eq!(ancestry, [("", "10"), ("10", "10207"), ("10207", "102070010")]);
        assert_eq!(list_ancestry("").collect::<Vec<_>>(), [("", "")]);
    }
}
