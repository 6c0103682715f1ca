//! The input and output types of matching. Outlines are referred to by their index in the input.

use tochi_geo::{Bounds, Municipality, Point, Shape};
use tochi_model::Role;

use crate::db::review::ReviewKind;

/// An eastward and a northward displacement, in coordinate units (1e-7 degrees).
pub type Offset = [i32; 2];

/// The length of a coordinate unit along a meridian. A sphere is accurate enough for a few metres.
const METRES_PER_UNIT_NORTH: f32 = 0.0111;

/// A building outline, with the attributes that are evidence for a match.
pub struct Outline<'a> {
    pub shape: &'a Shape,
    pub bounds: Bounds,
    /// Whether it is from the primary footprint source. Each primary outline is its own building.
    pub is_primary: bool,
    /// An ID that two sources can share. A secondary outline that has one is a copy of a primary one.
    pub key: Option<&'a str>,
    /// The name, normalized by [`tochi_address::build_name_key`].
    pub name: Option<String>,
    /// The municipality that surveyed the outline.
    pub surveyor: Option<Municipality>,
}

impl<'a> Outline<'a> {
    /// Creates an outline that has no evidence other than its shape.
    pub fn from_shape(shape: &'a Shape, is_primary: bool) -> Self {
        Self { shape, bounds: shape.bounds(), is_primary, key: None, name: None, surveyor: None }
    }
}

/// The outlines of one building.
#[derive(Debug, PartialEq)]
pub struct Cluster {
    /// The outline that gives the footprint.
    pub anchor: usize,
    /// The other outlines that describe or overlap the building.
    pub links: Vec<Link>,
}

impl Cluster {
    /// Returns all outlines as links, starting with the anchor.
    pub fn all_links(&self) -> impl Iterator<Item = Link> {
        let anchor = Link { outline: self.anchor, role: Role::Anchor, score: None };
        std::iter::once(anchor).chain(self.links.iter().copied())
    }

    /// Returns the outlines whose role satisfies `is_selected`, starting with the anchor.
    pub fn filter_outlines(&self, is_selected: fn(Role) -> bool) -> impl Iterator<Item = usize> {
        self.all_links().filter(move |link| is_selected(link.role)).map(|link| link.outline)
    }
}

/// An outline with its role in a cluster.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Link {
    pub outline: usize,
    pub role: Role,
    /// The intersection over union of a member, or the overlap ratio of a related outline. It is
    /// `None` for a manual decision.
    pub score: Option<f64>,
}

/// Two outlines whose match is uncertain enough for a manual review.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ReviewCandidate {
    pub outlines: [usize; 2],
    pub kind: ReviewKind,
    pub iou: f64,
}

/// The measurements of an outline, computed once.
pub struct OutlineMetrics {
    pub centroid: Point,
    /// The area in square coordinate units, which suffices because only ratios are used.
    pub area: f64,
    metres_per_unit: [f32; 2],
}

impl OutlineMetrics {
    pub fn from_outline(outline: &Outline<'_>) -> Self {
        let (centroid, area) = outline.shape.centroid_and_area();
        let metres_per_unit_east =
            METRES_PER_UNIT_NORTH * (centroid.lat() as f32).to_radians().cos();
        Self { centroid, area, metres_per_unit: [metres_per_unit_east, METRES_PER_UNIT_NORTH] }
    }

    /// Returns the offset that moves this outline's centroid onto that of `target`.
    pub fn offset_to(&self, target: &Self) -> Offset {
        [target.centroid.x - self.centroid.x, target.centroid.y - self.centroid.y]
    }

    /// Returns the length of `offset` at this outline's latitude.
    pub fn measure_length_m(&self, offset: Offset) -> f64 {
        let [east, north] = [0, 1].map(|axis| offset[axis] as f32 * self.metres_per_unit[axis]);
        (east * east + north * north).sqrt().into()
    }

    /// Expands `bounds` by `distance_m` on each side, at this outline's latitude.
    pub fn buffer_bounds(&self, bounds: Bounds, distance_m: f64) -> Bounds {
        let [east, north] = self.metres_per_unit.map(|unit_m| (distance_m as f32 / unit_m) as i32);
        bounds.translate([-east, -north]).union(bounds.translate([east, north]))
    }
}
