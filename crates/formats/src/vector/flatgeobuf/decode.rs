//! Decodes a feature's geometry and properties with bounds checks. The `flatgeobuf` crate trusts the
//! lengths in the file, and panics on an invalid one.

use flatgeobuf::{ColumnType, Geometry, GeometryType};
use geozero::CoordDimensions;
use geozero::wkb::{WkbDialect, WkbWriter};

use crate::Value;

/// Returns the geometry as WKB. `kind` and `dimensions` come from the file header.
pub(crate) fn decode_geometry(
    feature: flatgeobuf::Feature<'_>,
    kind: GeometryType,
    dimensions: CoordDimensions,
) -> Result<Vec<u8>, String> {
    let mut wkb = Vec::new();
    let Some(geometry) = feature.geometry() else { return Ok(wkb) };
    if !is_well_formed(geometry, kind) {
        return Err("the geometry is damaged".into());
    }
    let mut writer = WkbWriter::with_opts(&mut wkb, WkbDialect::Wkb, dimensions, None, Vec::new());
    geometry.process(&mut writer, kind).map_err(|error| error.to_string())?;
    Ok(wkb)
}

/// Returns whether the coordinate arrays and ring ends are consistent with each other.
fn is_well_formed(geometry: Geometry<'_>, kind: GeometryType) -> bool {
    let coordinate_count = geometry.xy().map_or(0, |xy| xy.len());
    let point_count = coordinate_count / 2;
    let ends = geometry.ends().into_iter().flatten();
    coordinate_count.is_multiple_of(2)
        && (point_count > 0 || ![kind, geometry.type_()].contains(&GeometryType::Point))
        && geometry.z().is_none_or(|z| z.len() >= point_count)
        && geometry.m().is_none_or(|m| m.len() >= point_count)
        && ends.map(|end| end as usize).chain([point_count]).is_sorted()
        && geometry.parts().into_iter().flatten().all(|part| is_well_formed(part, part.type_()))
}

/// Calls `visit` with the column index and value of each property. `parse_json` converts JSON text.
pub(crate) fn decode_properties(
    feature: flatgeobuf::Feature<'_>,
    get_column_type: impl Fn(usize) -> Option<ColumnType>,
    parse_json: fn(&str) -> Value,
    mut visit: impl FnMut(usize, Value),
) -> Result<(), String> {
    let mut rest = feature.properties().map_or(&[][..], |properties| properties.bytes());
    // Each property is a u16 column index and a value. Some writers leave one stray byte at the end.
    while let Some(index) = read_array(&mut rest) {
        let column = usize::from(u16::from_le_bytes(index));
        let value =
            get_column_type(column).and_then(|kind| decode_value(&mut rest, kind, parse_json));
        visit(
            column,
            value.ok_or_else(|| format!("the value in column {} is damaged", column + 1))?,
        );
    }
    Ok(())
}

fn read_array<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

fn decode_value(
    rest: &mut &[u8],
    kind: ColumnType,
    parse_json: fn(&str) -> Value,
) -> Option<Value> {
    Some(match kind {
        ColumnType::Bool => Value::Bool(read_array(rest)? != [0]),
        ColumnType::Byte => Value::Int(i8::from_le_bytes(read_array(rest)?).into()),
        ColumnType::UByte => Value::Int(u8::from_le_bytes(read_array(rest)?).into()),
        ColumnType::Short => Value::Int(i16::from_le_bytes(read_array(rest)?).into()),
        ColumnType::UShort => Value::Int(u16::from_le_bytes(read_array(rest)?).into()),
        ColumnType::Int => Value::Int(i32::from_le_bytes(read_array(rest)?).into()),
        ColumnType::UInt => Value::Int(u32::from_le_bytes(read_array(rest)?).into()),
        ColumnType::Long => i64::from_le_bytes(read_array(rest)?).into(),
        ColumnType::ULong => u64::from_le_bytes(read_array(rest)?).into(),
        ColumnType::Float => f32::from_le_bytes(read_array(rest)?).into(),
        ColumnType::Double => f64::from_le_bytes(read_array(rest)?).into(),
        _ => {
            // All other types have a u32 length prefix.
            let length = u32::from_le_bytes(read_array(rest)?) as usize;
            let bytes = rest.split_off(..length)?;
            match kind {
                ColumnType::String | ColumnType::DateTime => str::from_utf8(bytes).ok()?.into(),
                ColumnType::Json => parse_json(str::from_utf8(bytes).ok()?),
                ColumnType::Binary => Value::from_binary(bytes),
                _ => return None,
            }
        }
    })
}
