//! Selects the part of a layer, or of the registry, that is within some prefectures or municipalities.

use anyhow::{Result, bail};
use tochi_formats::{Feature, FeatureSource};
use tochi_geo::{Bounds, Municipality, Region};
use tochi_model::layer::Partition;
use tochi_store::Tx;

use super::boundaries::BoundaryIndex;
use super::manifest::LayerSpec;
use super::partition::get_area_code;
use crate::buildings::area_counts::list_municipality_counts;

/// The filter of `tochi export --area`.
pub struct AreaFilter<'a> {
    pub areas: &'a [Municipality],
    pub boundaries: BoundaryIndex<'a>,
}

impl<'a> AreaFilter<'a> {
    fn contains_municipality(&self, municipality: Municipality) -> bool {
        self.areas.iter().any(|area| area.contains(municipality))
    }

    /// Returns the codes of the selected municipalities that have buildings.
    pub fn list_municipalities(&self, tx: &dyn Tx) -> Result<Vec<String>> {
        let codes = list_municipality_counts(tx)?.into_iter().filter_map(|area| area.municipality);
        Ok(codes
            .filter(|code| {
                code.parse().is_ok_and(|municipality| self.contains_municipality(municipality))
            })
            .collect())
    }

    /// Returns whether a feature counted under `region` needs a boundary test, because `region` is only
    /// partly selected or is a grid square.
    fn needs_boundaries(&self, region: Region) -> bool {
        match region {
            Region::Code(municipality) => {
                !self.contains_municipality(municipality)
                    && self.areas.iter().any(|&area| municipality.contains(area))
            }
            Region::Mesh(_) => true,
            Region::Unknown => false,
        }
    }

    /// Returns whether `partition` has to be read.
    pub fn may_intersect(&self, partition: &Partition) -> Result<bool> {
        if partition.counts.keys().any(|&region| self.needs_boundaries(region)) {
            for &area in self.areas {
                let Some(prefecture_bounds) = self.boundaries.get_prefecture_bounds(area) else {
                    bail!(
                        "filtering this layer by --area requires the municipal boundaries; load them with `tochi gather {} --source boundaries`",
                        area.prefecture_code()
                    );
                };
                if prefecture_bounds.intersects(Bounds::from_degrees(partition.bounds)) {
                    return Ok(true);
                }
            }
        }
        let is_selected = |region: &Region| match *region {
            Region::Code(code) => self.contains_municipality(code),
            Region::Mesh(_) | Region::Unknown => false,
        };
        // A feature is counted in the region of its center, but can extend across a border.
        Ok(partition.counts.keys().any(is_selected)
            || partition.is_drawn() && self.intersects(Bounds::from_degrees(partition.bounds))?)
    }

    fn intersects(&self, bounds: Bounds) -> Result<bool> {
        self.boundaries.intersects(bounds, |code| self.contains_municipality(code))
    }

    /// Returns whether `feature` is selected. Its area code decides, if that is specific enough.
    /// Otherwise a cell is tested by its center, so that sums over areas add up, and any other feature
    /// by its bounding box.
    fn contains_feature(&self, feature: &Feature, is_cell: bool) -> Result<bool> {
        if let Some(code) =
            get_area_code(feature).filter(|&code| !self.needs_boundaries(Region::Code(code)))
        {
            return Ok(self.contains_municipality(code));
        }
        if feature.geometry.is_empty() {
            return Ok(false);
        }
        if is_cell {
            let region = self.boundaries.locate_point(feature.bounds().center())?;
            return Ok(matches!(region, Region::Code(code) if self.contains_municipality(code)));
        }
        self.intersects(feature.bounds())
    }

    /// Returns the selected features of `source`, which must be features of the layer `spec`.
    pub fn filter_features(
        &'a self,
        spec: &LayerSpec,
        source: FeatureSource<'a>,
    ) -> FeatureSource<'a> {
        let is_cell = spec.is_drawn_as_grid();
        let layer = source.layer.clone();
        let notice = source.notice.clone();
        let mut filtered =
            FeatureSource::new(&layer, source.origin.clone(), source.size_bytes, move |sink| {
                sink.assume_degrees();
                source.for_each(|feature| {
                    if self.contains_feature(&feature, is_cell)? {
                        sink.push(feature)
                    } else {
                        Ok(())
                    }
                })?;
                Ok(())
            });
        filtered.notice = notice;
        filtered
    }
}
