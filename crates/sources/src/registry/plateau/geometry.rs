//! Reads a building's footprint and its ground elevation from GML polygons.

use tochi_formats::Result;
use tochi_formats::xml::XmlReader;
use tochi_geo::{Point, Ring, Shape};
use tochi_model::Method;

/// The maximum difference in height, in metres, between faces that count as level.
const HEIGHT_TOLERANCE_M: f64 = 0.005;

/// A polygon projected onto the ground, with the minimum and maximum height of its vertices.
pub struct Face {
    rings: Vec<Ring>,
    height_range: [f64; 2],
}

pub fn union_faces(faces: Vec<Face>, method: Method) -> Option<(Shape, Method)> {
    let shapes = faces.into_iter().filter_map(|face| Shape::from_rings(face.rings));
    Shape::union(shapes.collect()).map(|shape| (shape, method))
}

fn find_min_height(faces: &[Face]) -> f64 {
    faces.iter().map(|face| face.height_range[0]).fold(f64::INFINITY, f64::min)
}

/// Returns the elevation of the base of a solid with these `faces`, unless they are all level, as in a
/// model without heights.
pub fn find_base_elevation(faces: &[Face]) -> Option<f64> {
    let min_height = find_min_height(faces);
    faces.iter().any(|face| face.height_range[1] > min_height).then_some(min_height)
}

/// Works like [`find_base_elevation`] on the LOD1 solid that `xml` has just entered, without building
/// its faces. The solid is a prism, so its first two distinct heights are those of the base and the roof.
pub fn read_base_elevation(xml: &mut XmlReader<'_>) -> Result<Option<f64>> {
    let depth = xml.depth();
    let mut first_height = None;
    while xml.depth() >= depth {
        if !xml.enter_child()? || !matches!(xml.name(), "posList" | "pos") {
            continue;
        }
        if read_dimension(xml)? == 2 {
            continue;
        }
        let words = xml.read_borrowed_text()?.split_ascii_whitespace().skip(2).step_by(3);
        let other_height =
            words.filter_map(|word| fast_float2::parse::<f64, _>(word).ok()).find(|&height| {
                (height - *first_height.get_or_insert(height)).abs() > HEIGHT_TOLERANCE_M
            });
        if let Some((first, other)) = first_height.zip(other_height) {
            xml.skip_to_depth(depth - 1)?;
            return Ok(Some(f64::min(first, other)));
        }
    }
    Ok(None)
}

/// Keeps the horizontal faces at the lowest height, which form the base of a solid.
pub fn keep_lowest_faces(mut faces: Vec<Face>) -> Vec<Face> {
    let min_height = find_min_height(&faces);
    faces.retain(|face| face.height_range[1] <= min_height + HEIGHT_TOLERANCE_M);
    faces
}

/// Reads all polygons in the element that `xml` has just entered.
pub fn read_faces(xml: &mut XmlReader<'_>) -> Result<Vec<Face>> {
    let depth = xml.depth();
    let mut faces = Vec::<Face>::new();
    while xml.depth() >= depth {
        if !xml.enter_child()? {
            continue;
        }
        match (xml.name(), faces.last_mut()) {
            ("Polygon" | "Triangle" | "PolygonPatch", _) => {
                faces.push(Face {
                    rings: Vec::new(),
                    height_range: [f64::INFINITY, f64::NEG_INFINITY],
                });
            }
            ("LinearRing", Some(face)) => face.rings.push(Vec::new()),
            ("posList" | "pos", Some(face)) => read_positions(xml, face)?,
            _ => {}
        }
    }
    Ok(faces)
}

/// Returns the number of coordinates of each position in the element that `xml` has just entered.
fn read_dimension(xml: &XmlReader<'_>) -> Result<usize> {
    Ok(if xml.find_attribute("srsDimension")?.as_deref() == Some("2") { 2 } else { 3 })
}

/// Appends the positions in a `posList` or `pos` element to the last ring of `face`.
fn read_positions(xml: &mut XmlReader<'_>, face: &mut Face) -> Result<()> {
    let dimension = read_dimension(xml)?;
    let parse_coordinate = |word: &str| {
        fast_float2::parse(word).map_err(|_| format!("the coordinate {word:?} is not a number"))
    };
    let words = xml.read_borrowed_text()?.split_ascii_whitespace();
    let numbers: std::result::Result<Vec<f64>, _> = words.map(parse_coordinate).collect();
    let numbers = numbers.map_err(|cause| xml.error(cause))?;
    if numbers.len() % dimension != 0 {
        return Err(
            xml.error(format!("{} numbers cannot be positions of {dimension} each", numbers.len()))
        );
    }
    let Some(ring) = face.rings.last_mut() else { return Ok(()) };
    for position in numbers.chunks(dimension) {
        let (lat, lon) = (position[0], position[1]);
        let height = position.get(2).copied().unwrap_or(0.0);
        let point = Point::from_degrees(lon, lat).filter(|point| point.is_near_japan());
        ring.push(point.ok_or_else(|| {
            xml.error(format!("{lat} {lon} is not a latitude and longitude in Japan"))
        })?);
        face.height_range = [face.height_range[0].min(height), face.height_range[1].max(height)];
    }
    Ok(())
}
