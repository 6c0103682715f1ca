//! Draws the footprints of a building as SVG paths, to scale and with north up.

use tochi_geo::{Bounds, Point, Shape};
use tochi_model::{Building, Field};

/// The side of the square SVG view box.
const VIEW_BOX_SIZE: f64 = 200.0;
/// The width or height to which the footprints are scaled.
const MAX_FOOTPRINT_SIZE: f64 = 150.0;
const MAX_SCALE_BAR_LENGTH: f64 = VIEW_BOX_SIZE / 3.0;
/// The lengths that the scale bar can represent, in descending order.
const SCALE_BAR_LENGTHS_M: [f64; 9] = [500.0, 200.0, 100.0, 50.0, 20.0, 10.0, 5.0, 2.0, 1.0];
/// The length that the scale bar represents if none of [`SCALE_BAR_LENGTHS_M`] fits.
const FALLBACK_SCALE_BAR_LENGTH_M: f64 = 0.5;

/// The data for the diagram on a building's page.
pub struct FootprintDiagram {
    /// The SVG path of each footprint with the title of its source, starting with the footprint of
    /// the highest precedence.
    pub outlines: Vec<(String, &'static str)>,
    /// The length that the scale bar represents.
    pub scale_m: f64,
    /// The length of the scale bar in SVG units.
    pub scale_length: f64,
    pub center: Point,
}

impl FootprintDiagram {
    /// Returns `None` if the building has no footprint.
    pub fn from_building(building: &Building) -> Option<Self> {
        let claims = building.claims.iter().filter(|claim| claim.field == Field::Footprint);
        let shapes = claims.filter_map(|claim| {
            Some((claim.value.as_shape()?, building.records.get(claim.record_index)?.source()?))
        });
        let bounds = shapes.clone().map(|(shape, _)| shape.bounds()).reduce(Bounds::union)?;
        let center = bounds.center();
        let [width, height] = bounds.size_m();
        let svg_units_per_metre = MAX_FOOTPRINT_SIZE / width.max(height);
        let [x_scale, y_scale] =
            center.metres_per_unit().map(|metres| metres * svg_units_per_metre);

        let format_path = |shape: &Shape| {
            let format_vertex = |vertex: &Point| {
                format!(
                    "{:.1} {:.1}",
                    VIEW_BOX_SIZE / 2.0 + f64::from(vertex.x - center.x) * x_scale,
                    VIEW_BOX_SIZE / 2.0 - f64::from(vertex.y - center.y) * y_scale
                )
            };
            let rings = shape.rings().map(|ring| {
                format!("M{}Z", ring.iter().map(format_vertex).collect::<Vec<_>>().join("L"))
            });
            rings.collect::<Vec<_>>().concat()
        };
        let scale_m = SCALE_BAR_LENGTHS_M
            .into_iter()
            .find(|metres| metres * svg_units_per_metre <= MAX_SCALE_BAR_LENGTH)
            .unwrap_or(FALLBACK_SCALE_BAR_LENGTH_M);
        let outlines =
            shapes.map(|(shape, source)| (format_path(shape), source.terms().title)).collect();
        Some(Self {
            outlines,
            scale_m,
            scale_length: (scale_m * svg_units_per_metre).round(),
            center,
        })
    }
}
