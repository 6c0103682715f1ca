//! A snapshot of the live [`Release`] of each layer edition, from which any number of reports can be built.

use std::sync::Arc;

use anyhow::{Context, Result};
use tochi_model::layer::{
    BOUNDARIES, BUILDING_ONLY_HAZARDS, BUILT_IN_LAYERS, BuiltInLayer, Placement, ReportSection,
};
use tochi_store::Tx;

use crate::layers::reader::{LayerReader, Release};
use crate::site;

/// A layer that a report can mention: a built-in one, or a loaded layer of the user's.
pub(crate) struct ReportLayer {
    pub built_in: Option<&'static BuiltInLayer>,
    pub section: ReportSection,
    /// The live releases, the newest edition first.
    pub editions: Vec<Arc<Release>>,
    /// Whether the layer is not loaded, but `tochi gather` could load it under its name. It could not
    /// if a user's layer has that name, or if only buildings have the hazard.
    pub is_missing: bool,
}

impl ReportLayer {
    pub(crate) fn placement(&self) -> Option<&'static Placement> {
        self.built_in.map(|layer| &layer.placement)
    }
}

/// The releases that were live when the snapshot was taken.
pub(super) struct LiveLayers<'a> {
    pub reader: &'a LayerReader,
    /// All layers. Those of each section are in the order of the report.
    pub layers: Vec<ReportLayer>,
    pub boundaries: Option<Arc<Release>>,
    pub is_synthetic: bool,
}

impl<'a> LiveLayers<'a> {
    pub(super) fn load(tx: &dyn Tx, reader: &'a LayerReader) -> Result<Self> {
        let releases = reader.list_live_releases(tx)?;
        let mut layers: Vec<_> = releases
            .chunk_by(|left, right| left.manifest.spec.layer == right.manifest.spec.layer)
            .map(|editions| ReportLayer {
                built_in: editions[0].manifest.spec.find_built_in(),
                section: editions[0].manifest.spec.get_report_section(),
                editions: editions.to_vec(),
                is_missing: false,
            })
            .collect();
        let find_release =
            |name: &str| releases.iter().find(|release| release.manifest.spec.layer == name);
        let create_unloaded = |built_in: &'static BuiltInLayer, is_missing| ReportLayer {
            built_in: Some(built_in),
            section: built_in.placement.section,
            editions: Vec::new(),
            is_missing,
        };
        for built_in in BUILT_IN_LAYERS.iter() {
            let release = find_release(built_in.name);
            let is_listed = !matches!(
                built_in.placement.section,
                ReportSection::Others | ReportSection::Hidden
            );
            if is_listed
                && release.is_none_or(|release| release.manifest.spec.find_built_in().is_none())
            {
                layers.push(create_unloaded(built_in, release.is_none()));
            }
        }
        layers.extend(BUILDING_ONLY_HAZARDS.iter().map(|hazard| create_unloaded(hazard, false)));
        // The other layers stay in the order of their names.
        layers.sort_by_key(|layer| {
            let placement = layer.placement().filter(|_| layer.section != ReportSection::Others);
            placement.map(|placement| (placement.section_order, placement.list_order))
        });
        Ok(Self {
            reader,
            layers,
            boundaries: find_release(BOUNDARIES).cloned(),
            is_synthetic: site::is_synthetic(tx)?,
        })
    }

    /// Returns the layers of `section`, in the order of the report.
    pub(super) fn list_section(
        &self,
        section: ReportSection,
    ) -> impl Iterator<Item = &ReportLayer> {
        self.layers.iter().filter(move |layer| layer.section == section)
    }

    /// Returns the layer of a section that has exactly one.
    pub(super) fn get_single_layer(&self, section: ReportSection) -> Result<&ReportLayer> {
        self.list_section(section)
            .next()
            .with_context(|| format!("no built-in recipe has the report section {section:?}"))
    }
}
