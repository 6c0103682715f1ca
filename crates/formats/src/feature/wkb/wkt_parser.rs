//! Converts well-known text (WKT), as the `wkt` crate parses it, to WKB.

use ::wkt::Wkt;
use ::wkt::types::{Coord, Dimension, LineString, Point, Polygon};

use super::{GeometryHeader, GeometryKind};

/// Converts WKT to little-endian WKB. Empty `text` gives no bytes.
pub(crate) fn parse_wkt(text: &str) -> Result<Vec<u8>, String> {
    if text.is_empty() {
        return Ok(Vec::new());
    }
    let geometry = text
        .parse::<Wkt>()
        // A missing height is NaN, which the library takes for a number only if it has a sign.
        .or_else(|error| text.replace("NaN", "+NaN").parse().map_err(|_| error))
        .map_err(|error| format!("the geometry is not valid WKT ({error})"))?;
    let mut wkb = Vec::with_capacity(text.len());
    write_geometry(&geometry, &mut wkb);
    Ok(wkb)
}

fn write_geometry(geometry: &Wkt, wkb: &mut Vec<u8>) {
    match geometry {
        Wkt::Point(point) => write_point(point, wkb),
        Wkt::LineString(line) => write_line(line, wkb),
        Wkt::Polygon(polygon) => write_polygon(polygon, wkb),
        Wkt::MultiPoint(points) => {
            write_header(GeometryKind::MultiPoint, points.dimension(), wkb);
            write_list(points.points(), wkb, write_point);
        }
        Wkt::MultiLineString(lines) => {
            write_header(GeometryKind::MultiLineString, lines.dimension(), wkb);
            write_list(lines.line_strings(), wkb, write_line);
        }
        Wkt::MultiPolygon(polygons) => {
            write_header(GeometryKind::MultiPolygon, polygons.dimension(), wkb);
            write_list(polygons.polygons(), wkb, write_polygon);
        }
        Wkt::GeometryCollection(collection) => {
            // Some writers tag only the members of a collection with Z or M.
            let dimension = match (collection.dimension(), collection.geometries()) {
                (Dimension::XY, [first, ..]) => first.dimension(),
                (dimension, _) => dimension,
            };
            write_header(GeometryKind::GeometryCollection, dimension, wkb);
            write_list(collection.geometries(), wkb, write_geometry);
        }
    }
}

fn write_point(point: &Point, wkb: &mut Vec<u8>) {
    let header = write_header(GeometryKind::Point, point.dimension(), wkb);
    match point.coord() {
        Some(position) => write_position(position, wkb),
        // WKB encodes an empty point with NaN coordinates.
        None => wkb.extend(f64::NAN.to_le_bytes().into_iter().cycle().take(header.stride())),
    }
}

fn write_line(line: &LineString, wkb: &mut Vec<u8>) {
    write_header(GeometryKind::LineString, line.dimension(), wkb);
    write_list(line.coords(), wkb, write_position);
}

fn write_polygon(polygon: &Polygon, wkb: &mut Vec<u8>) {
    write_header(GeometryKind::Polygon, polygon.dimension(), wkb);
    write_list(polygon.rings(), wkb, |ring, wkb| write_list(ring.coords(), wkb, write_position));
}

fn write_header(kind: GeometryKind, dimension: Dimension, wkb: &mut Vec<u8>) -> GeometryHeader {
    let has_z = matches!(dimension, Dimension::XYZ | Dimension::XYZM);
    let has_m = matches!(dimension, Dimension::XYM | Dimension::XYZM);
    let header = GeometryHeader { kind, has_z, has_m };
    header.write_to(wkb);
    header
}

fn write_list<T>(items: &[T], wkb: &mut Vec<u8>, write_item: impl Fn(&T, &mut Vec<u8>)) {
    wkb.extend((items.len() as u32).to_le_bytes());
    for item in items {
        write_item(item, wkb);
    }
}

fn write_position(&Coord { x, y, z, m }: &Coord, wkb: &mut Vec<u8>) {
    for number in [Some(x), Some(y), z, m].into_iter().flatten() {
        wkb.extend(number.to_le_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::super::format_wkt;
    use super::*;

    fn reformat(text: &str) -> String {
        format_wkt(&parse_wkt(text).unwrap()).unwrap()
    }

    #[test]
    fn formatted_geometries_are_parsed_unchanged() {
        for text in [
            "POINT EMPTY",
            "POINT Z EMPTY",
            "POINT ZM(1 2 3 4)",
            "LINESTRING M(1 2 3,4 5 6)",
            "LINESTRING Z(1 2 NaN,4 5 6)",
            "POLYGON((0 0,1 0,-0.5 1,0 0),EMPTY)",
            "MULTIPOINT(EMPTY,(1 2))",
            "MULTILINESTRING((1 2,3 4),EMPTY)",
            "MULTIPOLYGON Z(((0 0 1,1 0 1,0 1 1,0 0 1)),EMPTY)",
            "GEOMETRYCOLLECTION(POINT EMPTY,GEOMETRYCOLLECTION(MULTIPOINT((1 2),EMPTY)))",
        ] {
            assert_eq!(reformat(text), text);
        }
    }

    #[test]
    fn an_untagged_collection_has_the_dimensions_of_its_members() {
        let actual = reformat("GEOMETRYCOLLECTION(POINT Z(1 2 3))");
        assert_eq!(actual, "GEOMETRYCOLLECTION Z(POINT Z(1 2 3))");
    }

    #[test]
    fn deeply_nested_collections_are_an_error() {
        assert!(parse_wkt(&"GEOMETRYCOLLECTION(".repeat(100_000)).is_err());
    }
}
