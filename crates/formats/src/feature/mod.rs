//! The feature model that all formats share: properties, schemas, streams, and geometry as well-known
//! binary (WKB).

pub(crate) mod schema;
pub(crate) mod stream;
mod value;
pub mod wkb;

use std::collections::HashSet;
use std::fmt::{self, Display};

use tochi_geo::{Bounds, Point, Shape};

pub(crate) use value::CellValue;
pub use value::{Text, Value};
use wkb::PartKind;

/// A geometry with properties.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Feature {
    /// The feature's ID, or null.
    pub id: Value,
    /// The geometry as little-endian ISO WKB, or no bytes if there is none.
    pub geometry: Vec<u8>,
    /// The names and values of the properties, in input order.
    pub properties: Vec<(Text, Value)>,
    /// The location in the input file, for messages.
    pub location: InputLocation,
}

/// The 1-based location of a feature or row in its input file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum InputLocation {
    #[default]
    Unknown,
    Line(u64),
    Feature(u64),
}

impl Display for InputLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("a feature"),
            Self::Line(number) => write!(f, "line {number}"),
            Self::Feature(number) => write!(f, "feature {number}"),
        }
    }
}

impl Feature {
    /// Returns the value of the property `name`.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.properties.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    /// Returns the property `name` if it is text.
    pub fn get_text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    /// Returns the property `name` if it is a number.
    pub fn get_number(&self, name: &str) -> Option<f64> {
        self.get(name)?.as_f64()
    }

    /// Converts the polygons to a shape, or returns `None` if they have no area or are not near Japan.
    pub fn to_shape(&self) -> Option<Shape> {
        let mut rings = Vec::new();
        wkb::for_each_part(&self.geometry, |part, positions| {
            if matches!(part, PartKind::Point | PartKind::Line) {
                return;
            }
            let points = positions.xy().map(|[lon, lat]| {
                Point::from_degrees(lon, lat).filter(|point| point.is_near_japan())
            });
            rings.push(points.collect());
        });
        Shape::from_rings(rings.into_iter().collect::<Option<_>>()?)
    }

    /// Returns the bounding box, which is [`Bounds::EMPTY`] without a geometry.
    pub fn bounds(&self) -> Bounds {
        let mut bounds = Bounds::EMPTY;
        wkb::for_each_part(&self.geometry, |_, positions| {
            bounds = bounds.union(Bounds::from_points(
                positions.xy().filter_map(|[lon, lat]| Point::from_degrees(lon, lat)),
            ));
        });
        bounds
    }
}

/// Appends its 1-based position to each column name that repeats an earlier one: `a, a` becomes
/// `a, a_2`. Underscores follow if another column has that name.
pub(crate) fn make_names_unique<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<Text> {
    let mut names: Vec<Text> = names.into_iter().map(Text::from).collect();
    let mut used_names: HashSet<Text> = names.iter().cloned().collect();
    let mut earlier_names = HashSet::new();
    for (name, position) in names.iter_mut().zip(1..) {
        if !earlier_names.insert(name.clone()) {
            *name = format!("{name}_{position}").into();
            while !used_names.insert(name.clone()) {
                name.push('_');
            }
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_name_does_not_take_the_name_of_a_later_column() {
        assert_eq!(make_names_unique(["a", "a", "a_2", "a"]), ["a", "a_2_", "a_2", "a_4"]);
    }
}
