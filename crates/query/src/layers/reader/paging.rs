//! Lists the features of a [`Release`] in their stored order, with cursor pagination.

use std::fmt;
use std::num::ParseIntError;
use std::ops::ControlFlow;
use std::str::FromStr;

use anyhow::Result;
use tochi_formats::Feature;
use tochi_geo::Bounds;
use tochi_model::ReleaseId;

use super::{LayerReader, PartitionRef, Release};

/// This margin exceeds the size of any grid cell plus the shift between its datum and JGD, the current
/// Japanese geodetic datum.
const CELL_MARGIN_M: f64 = 2000.0;

/// The position of a feature in a release. Its text form is the feature's public ID.
#[derive(Clone, Copy, Default)]
pub struct FeatureCursor {
    pub release: ReleaseId,
    partition: usize,
    offset: u64,
}

impl fmt::Display for FeatureCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.release, self.partition, self.offset)
    }
}

impl FromStr for FeatureCursor {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let mut parts = text.splitn(3, '.');
        Ok(Self {
            release: parts.next().unwrap_or_default().parse()?,
            partition: parts.next().unwrap_or_default().parse()?,
            offset: parts.next().unwrap_or_default().parse()?,
        })
    }
}

impl LayerReader {
    /// Visits the features whose bounding boxes intersect `window`, in their stored order from
    /// `first_offset` on. An offset is a byte position in a FlatGeobuf file, or a cell index in a grid.
    pub(super) fn scan_features(
        &self,
        partition_ref: PartitionRef<'_>,
        window: Option<Bounds>,
        first_offset: u64,
        mut visit: impl FnMut(u64, Feature) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut visit_in_window = |offset, feature: Feature| {
            if window.is_none_or(|window| window.intersects(feature.bounds())) {
                visit(offset, feature)
            } else {
                Ok(ControlFlow::Continue(()))
            }
        };
        if let Some(layout) = &partition_ref.partition().raster {
            let raster = self.load_raster(partition_ref)?;
            let categories = &partition_ref.release.manifest.spec.categories;
            let [west, south, east, north] =
                window.unwrap_or(Bounds::JAPAN).buffer(CELL_MARGIN_M).to_degrees();
            for index in first_offset as usize..raster.cells.len() {
                let cell = raster.cell_at(layout.mesh, index);
                let [center_lon, center_lat] = cell.position(layout.size, 0.5, 0.5);
                if (west..east).contains(&center_lon)
                    && (south..north).contains(&center_lat)
                    && let Some(feature) = raster.build_feature(cell, layout.datum, categories)
                    && visit_in_window(index as u64, feature)?.is_break()
                {
                    break;
                }
            }
            return Ok(());
        }
        let file = self.open_file(partition_ref)?;
        // Without a window or a spatial index, the file is read sequentially.
        let indexed_offsets =
            window.map(|window| file.search(window.to_degrees())).transpose()?.flatten();
        let mut indexed_offsets = indexed_offsets
            .map(|offsets| offsets.into_iter().filter(|&offset| offset >= first_offset));
        let mut next_offset = first_offset;
        while let Some(offset) = indexed_offsets.as_mut().map_or(Some(next_offset), Iterator::next)
            && let Some((feature, end_offset)) = file.read_feature(offset)?
            && visit_in_window(offset, feature)?.is_continue()
        {
            next_offset = end_offset;
        }
        Ok(())
    }

    /// Returns up to `limit` features of `release` from `start` on, each with its cursor as its ID, and
    /// the cursor of the next feature if there is one.
    pub fn list_features(
        &self,
        release: &Release,
        window: Option<Bounds>,
        start: FeatureCursor,
        limit: usize,
    ) -> Result<(Vec<Feature>, Option<FeatureCursor>)> {
        let mut features = Vec::new();
        let mut next_cursor = None;
        for partition_ref in release.partitions().skip(start.partition) {
            let index = partition_ref.index;
            if window.is_some_and(|window| !release.partition_bounds[index].intersects(window)) {
                continue;
            }
            let first_offset = if index == start.partition { start.offset } else { 0 };
            self.scan_features(partition_ref, window, first_offset, |offset, mut feature| {
                let cursor = FeatureCursor { release: release.id, partition: index, offset };
                if features.len() == limit {
                    next_cursor = Some(cursor);
                    return Ok(ControlFlow::Break(()));
                }
                // Clients infer a layer's columns from its first features, so absent values are explicit.
                if partition_ref.partition().raster.is_none() {
                    feature = self.open_file(partition_ref)?.fill_missing_properties(feature);
                }
                features.push(Feature { id: cursor.to_string().as_str().into(), ..feature });
                Ok(ControlFlow::Continue(()))
            })?;
            if next_cursor.is_some() {
                break;
            }
        }
        Ok((features, next_cursor))
    }

    /// Returns whether a feature of `release` starts at `cursor`, which is untrusted input of a client.
    pub fn is_valid_cursor(&self, release: &Release, cursor: FeatureCursor) -> Result<bool> {
        if cursor.release != release.id {
            return Ok(false);
        }
        let Some(partition_ref) = release.partitions().nth(cursor.partition) else {
            return Ok(false);
        };
        if let Some(layout) = &partition_ref.partition().raster {
            return Ok(cursor.offset < layout.size.cells_per_side().pow(2) as u64);
        }
        match self.open_file(partition_ref)?.read_feature(cursor.offset) {
            // The bytes could not be read or verified, which says nothing about the offset.
            Err(error) if error.is::<std::io::Error>() => Err(error),
            result => Ok(matches!(result, Ok(Some(_)))),
        }
    }
}
