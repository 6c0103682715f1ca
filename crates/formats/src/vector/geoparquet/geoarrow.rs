//! Converts the native encodings of GeoArrow, which are nested lists of coordinates, to WKB.

use super::arrow_schema::ArrowField;
use super::leaf::{LeafCursor, PhysicalValue};
use super::node::{Node, NodeKind};
use crate::feature::wkb::{GeometryHeader, GeometryKind};

/// Returns the number of lists around the positions of a geometry of `kind`.
fn get_list_depth(kind: GeometryKind) -> usize {
    match kind {
        GeometryKind::Point => 0,
        GeometryKind::LineString => 1,
        GeometryKind::Polygon => 2,
        multi => 1 + multi.member_kind().map_or(0, get_list_depth),
    }
}

/// Returns the WKB header of the geometries in `column`, or `None` if it has not the layout of `kind`.
/// A position is a struct with a member for each dimension, or a list of interleaved coordinates.
pub(super) fn match_layout(
    column: &Node,
    mut arrow: Option<ArrowField<'_>>,
    kind: GeometryKind,
) -> Option<GeometryHeader> {
    let mut position = column;
    for _ in 0..get_list_depth(kind) {
        let NodeKind::List { element, .. } = &position.kind else { return None };
        position = element;
        arrow = arrow.and_then(|arrow| arrow.get_child(0));
    }
    let dimensions: String = match &position.kind {
        NodeKind::Struct(members)
            if members.iter().all(|member| member.scalar_type().is_some()) =>
        {
            members.iter().map(|member| member.name.as_str()).collect()
        }
        // Only the Arrow schema has the element's name, which lists the dimensions.
        NodeKind::List { element, .. } if element.scalar_type().is_some() => {
            let name = arrow.and_then(|arrow| arrow.get_child(0)?.name());
            name.filter(|name| name.starts_with("xy")).unwrap_or("xy").into()
        }
        _ => return None,
    };
    ["xy", "xyz", "xym", "xyzm"].contains(&dimensions.as_str()).then(|| GeometryHeader {
        kind,
        has_z: dimensions.contains('z'),
        has_m: dimensions.contains('m'),
    })
}

/// Reads the next geometry of `column` as WKB, or as no bytes if it is null.
pub(super) fn read_geometry(
    column: &Node,
    header: GeometryHeader,
    cursors: &mut [LeafCursor<'_>],
) -> Result<Vec<u8>, String> {
    let mut wkb = Vec::new();
    if !column.skip_if_null(cursors) {
        write_geometry(column, header, cursors, &mut wkb)?;
    }
    Ok(wkb)
}

fn write_geometry(
    node: &Node,
    header: GeometryHeader,
    cursors: &mut [LeafCursor<'_>],
    wkb: &mut Vec<u8>,
) -> Result<(), String> {
    header.write_to(wkb);
    write_lists(node, header, get_list_depth(header.kind), cursors, wkb)
}

/// Appends the next value of `node`, which has `depth` lists around its positions.
fn write_lists(
    node: &Node,
    header: GeometryHeader,
    depth: usize,
    cursors: &mut [LeafCursor<'_>],
    wkb: &mut Vec<u8>,
) -> Result<(), String> {
    if depth == 0 {
        return write_position(node, header, cursors, wkb);
    }
    let count_offset = wkb.len();
    wkb.extend([0; 4]);
    let count =
        node.read_elements(cursors, |element, cursors| match header.kind.member_kind() {
            Some(kind) => write_geometry(element, GeometryHeader { kind, ..header }, cursors, wkb),
            None => write_lists(element, header, depth - 1, cursors, wkb),
        })?;
    wkb[count_offset..][..4].copy_from_slice(&(count as u32).to_le_bytes());
    Ok(())
}

fn write_position(
    node: &Node,
    header: GeometryHeader,
    cursors: &mut [LeafCursor<'_>],
    wkb: &mut Vec<u8>,
) -> Result<(), String> {
    let mut write_coordinate = |leaf: &Node, cursors: &mut [LeafCursor<'_>]| {
        let number = match leaf.read_physical_value(cursors)? {
            Some(PhysicalValue::Double(number)) => number,
            Some(PhysicalValue::Float(number)) => number.into(),
            Some(_) => return Err("a coordinate is not a floating-point number".to_owned()),
            None => f64::NAN,
        };
        wkb.extend(number.to_le_bytes());
        Ok(())
    };
    let count = if let NodeKind::Struct(members) = &node.kind {
        members.iter().try_for_each(|member| write_coordinate(member, cursors))?;
        members.len()
    } else {
        node.read_elements(cursors, write_coordinate)?
    };
    let expected_count = 2 + usize::from(header.has_z) + usize::from(header.has_m);
    if count == expected_count {
        Ok(())
    } else {
        Err(format!("a position has {count} coordinates, expected {expected_count}"))
    }
}
