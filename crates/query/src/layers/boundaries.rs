//! Finds the municipality that contains a position, by ray casting against the `boundaries` layer.

use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use rustc_hash::FxHashMap;
use tochi_formats::Feature;
use tochi_formats::feature::wkb;
use tochi_geo::{Bounds, Municipality, Point, Region};
use tochi_model::Edition;
use tochi_model::layer::{BOUNDARIES, Partition};
use tochi_store::{Objects, Tx};

use super::partition::{PartitionExt, get_area_code};
use super::releases::find_live_manifest;

/// Edges are indexed by bands of latitude that are this many coordinate units high, about 100 m.
const BAND_HEIGHT: i32 = 10_000;

/// The edges that reach into each band, with their municipalities. An edge's southern end comes first.
type EdgesByBand = FxHashMap<i32, Vec<([Point; 2], Municipality)>>;

/// A spatial index of the live municipal boundaries. Each prefecture is loaded on first use.
pub struct BoundaryIndex<'a> {
    objects: &'a Objects,
    prefectures: Vec<Prefecture>,
    /// A text that changes whenever the boundaries do. It is empty while none are loaded.
    pub version: String,
}

struct Prefecture {
    partition: Partition,
    bounds: Bounds,
    edges: OnceLock<Result<EdgesByBand>>,
}

impl<'a> BoundaryIndex<'a> {
    /// Opens the live release of the boundaries. Without one, the index is empty.
    pub fn open(tx: &dyn Tx, objects: &'a Objects) -> Result<Self> {
        let Some(manifest) = find_live_manifest(tx, BOUNDARIES, &Edition::UNDATED)? else {
            return Ok(Self { objects, prefectures: Vec::new(), version: String::new() });
        };
        let prefectures = manifest.partitions.into_iter().map(|partition| Prefecture {
            bounds: Bounds::from_degrees(partition.bounds),
            partition,
            edges: OnceLock::new(),
        });
        Ok(Self {
            objects,
            prefectures: prefectures.collect(),
            version: manifest.archive.unwrap_or_default(),
        })
    }

    /// Returns the bounding box of the prefecture of `area`, if its boundaries are loaded.
    pub fn get_prefecture_bounds(&self, area: Municipality) -> Option<Bounds> {
        self.find_prefecture(area).map(|prefecture| prefecture.bounds)
    }

    /// Returns whether the boundaries of the prefecture of `area` are loaded, and lack that municipality.
    pub fn is_unknown_municipality(&self, area: Municipality) -> Result<bool> {
        if area.is_prefecture() {
            return Ok(false);
        }
        let Some(prefecture) = self.find_prefecture(area) else { return Ok(false) };
        Ok(!self.get_edges(prefecture)?.values().flatten().any(|&(_, code)| area.includes(code)))
    }

    fn find_prefecture(&self, area: Municipality) -> Option<&Prefecture> {
        let code = area.prefecture_code();
        self.prefectures.iter().find(|prefecture| prefecture.partition.key == code)
    }

    fn find_prefectures_near(&self, bounds: Bounds) -> impl Iterator<Item = &Prefecture> {
        self.prefectures.iter().filter(move |prefecture| prefecture.bounds.intersects(bounds))
    }

    fn get_edges<'p>(&self, prefecture: &'p Prefecture) -> Result<&'p EdgesByBand> {
        let edges = prefecture.edges.get_or_init(|| self.load_edges(&prefecture.partition));
        edges.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    /// Returns the municipality that contains `point`, or its grid square (mesh) if no loaded boundary
    /// does.
    pub fn locate_point(&self, point: Point) -> Result<Region> {
        let mut containing = Vec::new();
        self.for_each_crossing(Bounds::from_points([point]), |x, code| {
            if x <= point.x {
                toggle_membership(&mut containing, code);
            }
        })?;
        Ok(containing.into_iter().min().map_or_else(|| Region::from_point(point), Region::Code))
    }

    /// Returns the region of `feature` by its area code, or else by the center of its bounding box.
    pub fn locate_feature(&self, feature: &Feature) -> Result<Region> {
        match get_area_code(feature) {
            Some(code) => Ok(Region::Code(code)),
            None => self.locate_point(feature.bounds().center()),
        }
    }

    /// Returns whether `bounds` has any point in a municipality for which `is_selected` holds.
    pub fn intersects(
        &self,
        bounds: Bounds,
        is_selected: impl Fn(Municipality) -> bool,
    ) -> Result<bool> {
        let Bounds { west, south, east, north } = bounds;
        let corners = [[west, south], [east, south], [west, north], [east, north]]
            .map(|[x, y]| Point { x, y });
        for corner in corners {
            if matches!(self.locate_point(corner)?, Region::Code(code) if is_selected(code)) {
                return Ok(true);
            }
        }
        // An edge crosses the box if their bounding boxes intersect, and it has corners on both sides.
        let crosses_bounds = |[low, high]: [Point; 2]| {
            let is_left = |corner: &Point| {
                i64::from(high.x - low.x) * i64::from(corner.y - low.y)
                    > i64::from(high.y - low.y) * i64::from(corner.x - low.x)
            };
            Bounds::from_points([low, high]).intersects(bounds)
                && corners.iter().any(is_left)
                && !corners.iter().all(is_left)
        };
        for prefecture in self.find_prefectures_near(bounds) {
            let bands = self.get_edges(prefecture)?;
            let mut edges = (south / BAND_HEIGHT..=north / BAND_HEIGHT)
                .filter_map(|band| bands.get(&band))
                .flatten();
            if edges.any(|&(edge, code)| crosses_bounds(edge) && is_selected(code)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Follows `line`, which is a box without height, from west to east. Returns each `x` at which the
    /// municipality changes, with the municipality that begins there.
    pub fn list_transitions(&self, line: Bounds) -> Result<Vec<(i32, Option<Municipality>)>> {
        let mut crossings = Vec::new();
        self.for_each_crossing(line, |x, code| crossings.push((x, code)))?;
        crossings.sort_unstable();
        let mut containing = Vec::new();
        let cross_border = |(x, code)| {
            toggle_membership(&mut containing, code);
            (x, containing.iter().min().copied())
        };
        Ok(crossings.into_iter().map(cross_border).collect())
    }

    /// Visits each `x` at which a border of a prefecture near `line` crosses the latitude of `line`.
    fn for_each_crossing(
        &self,
        line: Bounds,
        mut visit: impl FnMut(i32, Municipality),
    ) -> Result<()> {
        let y = line.south;
        for prefecture in self.find_prefectures_near(line) {
            let Some(edges) = self.get_edges(prefecture)?.get(&(y / BAND_HEIGHT)) else { continue };
            for &([low, high], code) in edges {
                if (low.y..high.y).contains(&y) {
                    let x_offset = i64::from(high.x - low.x) * i64::from(y - low.y)
                        / i64::from(high.y - low.y);
                    visit(low.x + x_offset as i32, code);
                }
            }
        }
        Ok(())
    }

    fn load_edges(&self, partition: &Partition) -> Result<EdgesByBand> {
        let mut bands = EdgesByBand::default();
        partition.open_features(self.objects, BOUNDARIES).for_each(|feature| {
            let Some(code) = get_area_code(&feature) else { return Ok(()) };
            wkb::for_each_part(&feature.geometry, |_, positions| {
                let ring: Vec<_> =
                    positions.xy().filter_map(|[lon, lat]| Point::from_degrees(lon, lat)).collect();
                let edges = ring.iter().zip(ring.iter().cycle().skip(1));
                // A horizontal edge never crosses a horizontal ray.
                for (&start, &end) in edges.filter(|(start, end)| start.y != end.y) {
                    let [low, high] = if start.y < end.y { [start, end] } else { [end, start] };
                    for band in low.y / BAND_HEIGHT..=high.y / BAND_HEIGHT {
                        bands.entry(band).or_default().push(([low, high], code));
                    }
                }
            });
            Ok(())
        })?;
        Ok(bands)
    }
}

/// Records that a ray crosses the border of `code`, and so either enters or leaves that municipality.
fn toggle_membership(containing: &mut Vec<Municipality>, code: Municipality) {
    match containing.iter().position(|&member| member == code) {
        Some(index) => drop(containing.swap_remove(index)),
        None => containing.push(code),
    }
}
