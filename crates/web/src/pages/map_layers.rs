//! The layers that the map offers. Each layer has a toggle, which has a view for each edition (dated
//! version of the dataset) and each kind of feature, such as a flood's depth or duration.

use std::collections::BTreeSet;
use std::sync::Arc;

use tochi_geo::{Municipality, Region};
use tochi_model::Lang;
use tochi_model::layer::ReportSection;
use tochi_query::layers::{BUILDINGS, Drawing, KindLabel, LegendEntry, Manifest};

use crate::state::tilesets::Tileset;

const MAX_LISTED_AREAS: usize = 12;

/// The headings of the map's panel. The last one also has the layers of every other section.
const HEADINGS: [(ReportSection, [&str; 2]); 4] = [
    (ReportSection::Hazards, ["Hazards", "災害リスク"]),
    (ReportSection::Zoning, ["Zoning", "都市計画"]),
    (ReportSection::Neighbourhood, ["Neighbourhood", "周辺環境"]),
    (ReportSection::Others, ["Other layers", "その他のレイヤー"]),
];

/// One layer's entry in the map's panel.
pub struct LayerToggle<'a> {
    /// The views from the oldest edition to the newest. There is at least one.
    pub views: Vec<LayerView<'a>>,
    /// The heading above the entry, in English and in Japanese, if it is the first of its group.
    pub heading: Option<[&'static str; 2]>,
}

/// One edition of a layer, restricted to one kind of feature if the layer has kinds.
pub struct LayerView<'a> {
    manifest: &'a Manifest,
    kind: Option<&'a KindLabel>,
}

impl<'a> LayerToggle<'a> {
    /// Returns a toggle for each layer except the buildings, in the order of the panel.
    pub fn from_tilesets(tilesets: &'a [Arc<Tileset>]) -> Vec<Self> {
        let layers = tilesets
            .chunk_by(|a, b| a.manifest().spec.layer == b.manifest().spec.layer)
            .filter(|editions| editions[0].name != BUILDINGS);
        let mut toggles: Vec<_> = layers
            .map(|editions| Self {
                views: editions
                    .iter()
                    .rev()
                    .flat_map(|tileset| LayerView::from_manifest(tileset.manifest()))
                    .collect(),
                heading: None,
            })
            .collect();
        toggles.retain(|toggle| !toggle.views.is_empty());
        toggles.sort_by_key(Self::get_position);
        let mut previous_index = None;
        for toggle in &mut toggles {
            let (heading_index, _) = toggle.get_position();
            if heading_index != previous_index {
                toggle.heading = heading_index.map(|index| HEADINGS[index].1);
                previous_index = heading_index;
            }
        }
        toggles
    }

    /// Returns the index of the layer's entry in [`HEADINGS`], and its order under that heading. Land
    /// use and other grids have no heading.
    fn get_position(&self) -> (Option<usize>, u32) {
        let spec = &self.views[0].manifest.spec;
        let section = spec.get_report_section();
        if section == ReportSection::LandUse || spec.drawing == Drawing::Grid {
            return (None, u32::from(section != ReportSection::LandUse));
        }
        let index = HEADINGS.iter().position(|(other, _)| *other == section);
        let order = spec.find_built_in().map_or(u32::MAX, |layer| {
            let placement = &layer.placement;
            if index.is_some() { placement.section_order } else { placement.list_order }
        });
        (index.or(Some(HEADINGS.len() - 1)), order)
    }

    /// Returns the first view of the newest edition.
    pub fn default_view(&self) -> &LayerView<'a> {
        let newest = self.views.iter().map(|view| &view.manifest.spec.edition).max();
        self.views
            .iter()
            .find(|view| Some(&view.manifest.spec.edition) == newest)
            .unwrap_or(&self.views[0])
    }

    /// Returns whether there are several views that differ only by edition.
    pub fn is_series(&self) -> bool {
        self.views.len() > 1 && self.views.iter().all(|view| view.kind.is_none())
    }
}

impl<'a> LayerView<'a> {
    /// Returns a view for each kind that the release contains, or a single view if it has no kinds.
    fn from_manifest(manifest: &'a Manifest) -> impl Iterator<Item = Self> {
        let kinds = &manifest.spec.about.kinds;
        let present_kinds = kinds.iter().filter(|kind| {
            manifest.partitions.iter().any(|partition| partition.kinds.contains(&kind.kind))
        });
        let unrestricted_view = kinds.is_empty().then_some(None);
        present_kinds.map(Some).chain(unrestricted_view).map(move |kind| Self { manifest, kind })
    }

    pub fn manifest(&self) -> &'a Manifest {
        self.manifest
    }

    /// Returns the kind of feature that the view shows, or `None` if the layer has no kinds.
    pub fn kind(&self) -> Option<&'a KindLabel> {
        self.kind
    }

    /// Returns the ID that URLs and the style use, such as `landuse@2021` or `flood/duration`.
    pub fn id(&self) -> String {
        self.manifest.name() + &self.kind.map_or_default(|kind| format!("/{}", kind.kind))
    }

    /// Returns the text that distinguishes the view from the others of its layer.
    pub fn label(&self, lang: Lang) -> String {
        let mut parts = Vec::new();
        if let Some(kind) = self.kind {
            parts.push(lang.pick(&*kind.label, &kind.label_ja));
        }
        let edition = &self.manifest.spec.edition;
        if edition.is_dated() {
            parts.push(edition.day());
        }
        parts.join(" · ")
    }

    /// Returns the legend entries that apply to this view.
    pub fn legend(&self) -> impl Iterator<Item = &'a LegendEntry> {
        let applies_to_view = |entry: &&LegendEntry| {
            entry.kinds.is_empty() || self.kind.is_some_and(|kind| entry.kinds.contains(&kind.kind))
        };
        self.manifest.spec.about.legend.iter().filter(applies_to_view)
    }

    /// Returns a sentence that lists the areas with data, and explains what a blank area means.
    pub fn describe_coverage(&self, lang: Lang) -> String {
        let view_kind = self.kind.map(|kind| &kind.kind);
        let areas: BTreeSet<_> = self
            .manifest
            .compute_coverage()
            .into_iter()
            .filter(|coverage| coverage.kind.is_none() || coverage.kind.as_ref() == view_kind)
            .flat_map(|coverage| coverage.areas)
            .collect();
        if Municipality::prefectures().all(|code| areas.contains(&Region::Code(code))) {
            return lang.pick("Covers all of Japan.", "整備範囲：全国。").into();
        }
        let area_list = areas
            .iter()
            .take(MAX_LISTED_AREAS)
            .map(|area| area.label())
            .collect::<Vec<_>>()
            .join(", ");
        let unlisted_count = areas.len().saturating_sub(MAX_LISTED_AREAS);
        lang.select(match (areas.len(), unlisted_count) {
            (0, _) => {
                ["Blank ground has no data.".into(), "色のない場所はデータがありません。".into()]
            }
            (_, 0) => [
                format!("Covers {area_list}. Elsewhere, blank ground has no data."),
                format!("整備範囲：{area_list}。範囲外の色のない場所はデータがありません。"),
            ],
            _ => [
                format!("Covers {area_list} and {unlisted_count} more. Elsewhere, blank ground has no data."),
                format!(
                    "整備範囲：{area_list}ほか{unlisted_count}件。範囲外の色のない場所はデータがありません。"
                ),
            ],
        })
    }
}
