//! Formats WKB as well-known text (WKT). The `geozero` crate's writer omits the `Z` and `M` tags.

use std::fmt::Write;

use super::{GeometryHeader, GeometryKind, WkbError, WkbReader};

/// Formats validated, little-endian `wkb` as ISO WKT.
pub(crate) fn format_wkt(wkb: &[u8]) -> Result<String, WkbError> {
    let mut text = String::with_capacity(wkb.len() * 2);
    write_geometry(&mut WkbReader(wkb), true, &mut text)?;
    Ok(text)
}

/// Writes the next geometry of `wkb`. The members of a multi-geometry have no type name.
fn write_geometry(
    wkb: &mut WkbReader<'_>,
    has_type_name: bool,
    text: &mut String,
) -> Result<(), WkbError> {
    let header = wkb.read_header()?;
    if has_type_name {
        text.extend(header.kind.name().chars().map(|letter| letter.to_ascii_uppercase()));
        text.push_str(match (header.has_z, header.has_m) {
            (false, false) => "",
            (true, false) => " Z",
            (false, true) => " M",
            (true, true) => " ZM",
        });
    }
    match header.kind {
        GeometryKind::Point | GeometryKind::LineString => write_part(wkb, header, text),
        GeometryKind::Polygon => {
            write_list(0..wkb.read_count()?, text, |_, text| write_part(wkb, header, text))
        }
        kind => write_list(0..wkb.read_count()?, text, |_, text| {
            write_geometry(wkb, kind == GeometryKind::GeometryCollection, text)
        }),
    }
}

/// Writes the positions of the next point, line or ring.
fn write_part(
    wkb: &mut WkbReader<'_>,
    header: GeometryHeader,
    text: &mut String,
) -> Result<(), WkbError> {
    let positions = wkb.read_positions(header)?;
    write_list(positions.xyzm(), text, |[x, y, z, m], text| {
        // Writing to a `String` cannot fail.
        let _ = write!(text, "{x} {y}");
        for number in [header.has_z.then_some(z), header.has_m.then_some(m)].into_iter().flatten() {
            let _ = write!(text, " {number}");
        }
        Ok(())
    })
}

/// Writes `items` in parentheses, or `EMPTY` if there is none.
fn write_list<T>(
    items: impl ExactSizeIterator<Item = T>,
    text: &mut String,
    mut write_item: impl FnMut(T, &mut String) -> Result<(), WkbError>,
) -> Result<(), WkbError> {
    if items.len() == 0 {
        text.push_str(if text.ends_with(['(', ',']) { "EMPTY" } else { " EMPTY" });
        return Ok(());
    }
    for (index, item) in items.enumerate() {
        text.push(if index == 0 { '(' } else { ',' });
        write_item(item, text)?;
    }
    text.push(')');
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::{split_srid, transform_in_place};
    use super::*;

    #[test]
    fn iso_and_extended_wkb_of_both_byte_orders_are_formatted() {
        let [one, two, three] = ["000000000000f03f", "0000000000000040", "0000000000000840"];
        let nan = "000000000000f87f";
        for (parts, expected_text, expected_srid) in [
            (&["01d1070000", one, two, three][..], "POINT M(1 2 3)", None),
            (&["01010000a0", "e6100000", one, two, three], "POINT Z(1 2 3)", Some(4326)),
            (
                &["0020000001", "00001a0c", "3ff0000000000000", "4000000000000000"],
                "POINT(1 2)",
                Some(6668),
            ),
            (&["0103000000", "00000000"], "POLYGON EMPTY", None),
            (
                &["0104000000", "02000000", "0101000000", nan, nan, "0101000000", one, two],
                "MULTIPOINT(EMPTY,(1 2))",
                None,
            ),
        ] {
            let (mut wkb, srid) = split_srid(&hex::decode(parts.concat()).unwrap());
            transform_in_place(&mut wkb, &Ok).unwrap();
            assert_eq!((format_wkt(&wkb).unwrap().as_str(), srid), (expected_text, expected_srid));
        }
    }
}
