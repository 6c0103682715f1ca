//! Decides why a layer has no feature at a location: there is none, or the data may be incomplete.
//!
//! Each partition (stored file) of a layer lists the regions that it covers. A region is a prefecture, a
//! municipality or a mesh (grid square).

use std::collections::BTreeSet;

use anyhow::Result;
use tochi_geo::{Bounds, Municipality, Point, Region, Shape};
use tochi_model::layer::MatchMode;

use super::finder::Finder;
use super::selector::Selector;
use super::types::FindingStatus;
use crate::layers::get_area_code;
use crate::layers::reader::{PartitionRef, Release};

/// Returns the regions that contain `city`: itself, its prefecture, and the city that a ward belongs to.
pub(super) fn list_regions(city: Municipality) -> [Region; 3] {
    [city, city.prefecture(), city.designated_city().unwrap_or(city)].map(Region::Code)
}

impl Finder<'_> {
    /// Returns the status of a location where `release` has no selected feature, and the partitions
    /// that have data for that location.
    pub(super) fn explain_absence<'r>(
        &self,
        release: &'r Release,
        selector: Selector<'_>,
    ) -> Result<(FindingStatus, Vec<PartitionRef<'r>>)> {
        let (mut status, mut partitions) =
            self.check_coverage(release, selector.kind_name(), selector.mode())?;
        if selector.checks_radius() {
            let radius_m = selector.get_nearest_search().radius_m;
            if !self.has_gap_within(release, selector, radius_m)? {
                status = FindingStatus::Outside;
                // Nationwide data is complete even where the municipality is not known.
                if partitions.is_empty() {
                    let all_partitions = release.partitions();
                    partitions
                        .extend(all_partitions.filter(|&other| selector.includes_partition(other)));
                }
            } else if status == FindingStatus::Outside {
                status = FindingStatus::CoverageUnknown;
            }
        }
        if (status == FindingStatus::Outside || !partitions.is_empty())
            && selector.layer.placement().is_some_and(|placement| placement.is_never_outside)
        {
            status = FindingStatus::NotCovered;
        }
        Ok((status, partitions))
    }

    /// Returns `Outside` if `release` has every feature of `kind` for the footprint or the point, or else
    /// why it may not. The partitions that have data for that location follow.
    fn check_coverage<'r>(
        &self,
        release: &'r Release,
        kind: Option<&str>,
        mode: MatchMode,
    ) -> Result<(FindingStatus, Vec<PartitionRef<'r>>)> {
        let manifest = &release.manifest;
        let footprint = self.get_footprint(mode);
        let Bounds { west, south, east, north } = self.get_window(mode);
        let meshes: BTreeSet<_> = [[west, south], [east, south], [west, north], [east, north]]
            .map(|[x, y]| Region::from_point(Point { x, y }))
            .into();
        let codes: Vec<_> = self.city.into_iter().flat_map(list_regions).collect();
        // Grids are excluded, because a cell without a class means that there is no data.
        let mut partitions_of_kind = release.partitions().filter(|partition_ref| {
            partition_ref.partition().has_kind(kind) && partition_ref.partition().raster.is_none()
        });
        let covers = |partition_ref: &PartitionRef<'_>, region| {
            partition_ref.partition().coverage.contains(region)
        };
        let partitions: Vec<_> = partitions_of_kind
            .clone()
            .filter(|partition_ref| {
                meshes.iter().chain(&codes).any(|region| covers(partition_ref, region))
            })
            .collect();
        if partitions.is_empty() {
            let needs_city = self.city.is_none()
                && partitions_of_kind.any(|partition_ref| {
                    matches!(partition_ref.partition().coverage.first(), Some(Region::Code(_)))
                });
            let status =
                if needs_city { FindingStatus::CoverageUnknown } else { FindingStatus::NotCovered };
            return Ok((status, partitions));
        }
        if mode == MatchMode::Worst && !self.has_main_zones(&partitions)? {
            return Ok((FindingStatus::NotCovered, Vec::new()));
        }

        let is_complete =
            |region: &Region| manifest.is_complete(&manifest.find_partitions_in(*region), kind);
        let has_data =
            |region| partitions.iter().any(|partition_ref| covers(partition_ref, region));
        if meshes.iter().all(|mesh| has_data(mesh) && is_complete(mesh)) {
            return Ok((FindingStatus::Outside, partitions));
        }
        let Some(complete_region) = codes.iter().find(|code| has_data(code) && is_complete(code))
        else {
            return Ok((FindingStatus::CoverageUnknown, partitions));
        };
        // The footprint may extend into a neighbouring municipality, whose data must be complete too.
        let is_covered = |city| {
            let regions = list_regions(city);
            regions.contains(complete_region) || regions.iter().any(is_complete)
        };
        if let Some(footprint) = footprint
            && self.reaches_uncovered_city(footprint, is_covered)?
        {
            return Ok((FindingStatus::CoverageUnknown, partitions));
        }
        Ok((FindingStatus::Outside, partitions))
    }

    /// Returns whether any of `partitions` has a hazard's main zones. A file of lines, or of the small
    /// rivers, is only a supplement.
    fn has_main_zones(&self, partitions: &[PartitionRef<'_>]) -> Result<bool> {
        for &partition_ref in partitions {
            if !partition_ref.release.manifest.spec.about.is_supplement(partition_ref.partition())
                && self.layers.reader.open_file(partition_ref)?.may_have_polygons()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns whether the loaded boundaries put a part of `footprint` into a municipality for which
    /// `is_covered` is false.
    fn reaches_uncovered_city(
        &self,
        footprint: &Shape,
        is_covered: impl Fn(Municipality) -> bool,
    ) -> Result<bool> {
        let Some(boundaries) = &self.layers.boundaries else {
            return Ok(false);
        };
        let window = footprint.bounds();
        for partition_ref in boundaries.find_partitions_near(window) {
            for boundary in self.layers.reader.find_features(partition_ref, window)? {
                // The geometry is slow to compare, so the code is tested first.
                if get_area_code(&boundary.feature).is_some_and(|city| !is_covered(city))
                    && boundary
                        .clip_shapes(window)
                        .any(|shape| footprint.measure_overlap(&shape) > 0.0)
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
