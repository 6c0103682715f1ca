//! The outlines of the synthetic town's zones, in metres east and north of the station.

use std::f64::consts::TAU;

use super::to_degrees_ring;
use crate::ksj::Zone;
use crate::noise::noise;

/// Returns a zone with `outline` converted to degrees, and `texts` as its column values.
pub(super) fn make_zone(outline: &[[f64; 2]], texts: &[&str]) -> Zone {
    (to_degrees_ring(outline), texts.iter().map(|&text| text.into()).collect())
}

/// Returns an irregular polygon of about `radius` around a position.
pub(super) fn build_blob([east, north]: [f64; 2], radius: f64) -> Vec<[f64; 2]> {
    let vertex = |step: i32| {
        let (sin, cos) = (f64::from(step) / 40.0 * TAU).sin_cos();
        let distance = radius * (1.0 + 0.4 * noise(9, east + cos, north + sin));
        [east + distance * cos, north + distance * sin]
    };
    (0..40).map(vertex).collect()
}
