//! Writes GeoJSON. Numbers have the shortest decimal form that round-trips.

use std::io::Write;

use anyhow::{Error, Result};
use serde_json::to_writer;
use tochi_model::Diagnostics;

use crate::feature::wkb::{GeometryHeader, GeometryKind, WkbReader};
use crate::vector::feature_table::{FeatureTable, ProgressTracker};
use crate::{Feature, Progress, Value};

impl FeatureTable<'_> {
    /// Writes one feature per line, and returns the feature count and the diagnostics.
    pub fn write_geojson_lines(
        &self,
        out: impl Write + Send,
        progress: Progress<'_>,
    ) -> Result<(u64, Diagnostics)> {
        let progress = ProgressTracker::new(std::slice::from_ref(self), 1, progress);
        let is_collection = false;
        write_table(self, out, is_collection, &progress)?;
        Ok(progress.finish())
    }
}

/// Writes `table` with one feature per line, inside a `FeatureCollection` if `is_collection`.
pub(crate) fn write_table(
    table: &FeatureTable<'_>,
    mut out: impl Write + Send,
    is_collection: bool,
    progress: &ProgressTracker<'_>,
) -> Result<()> {
    if is_collection {
        let name = serde_json::to_string(&table.name)?;
        write!(out, r#"{{"type":"FeatureCollection","name":{name},"#)?;
        if let Some(notice) = table.join_notices() {
            write!(out, r#""description":{},"#, serde_json::to_string(&notice)?)?;
        }
        out.write_all(br#""features":["#)?;
    }
    let encode_batch = |features: Vec<Feature>| {
        let mut text = Vec::new();
        for feature in &features {
            if is_collection {
                text.extend_from_slice(b",\n");
            }
            write_feature(feature, &mut text)?;
            if !is_collection {
                text.push(b'\n');
            }
        }
        Ok(text)
    };
    let mut has_written_feature = false;
    table.map_batches(progress, encode_batch, |text| {
        // Every member of a collection is encoded with a leading comma, which the first must not have.
        let start = usize::from(is_collection && !has_written_feature && !text.is_empty());
        has_written_feature |= !text.is_empty();
        Ok(out.write_all(&text[start..])?)
    })?;
    if is_collection {
        out.write_all(b"\n]}\n")?;
    }
    Ok(out.flush()?)
}

/// Appends `feature` to `out` as one line, without a line break.
pub fn write_feature(feature: &Feature, out: &mut Vec<u8>) -> Result<()> {
    out.extend(br#"{"type":"Feature","#);
    if feature.id != Value::Null {
        out.extend(br#""id":"#);
        write_value(&feature.id, out)?;
        out.push(b',');
    }
    out.extend(br#""properties":"#);
    write_list(*b"{}", &feature.properties, out, |(name, value), out| {
        to_writer(&mut *out, name)?;
        out.push(b':');
        write_value(value, out)
    })?;
    out.extend(br#","geometry":"#);
    write_geometry(&feature.geometry, out)?;
    out.push(b'}');
    Ok(())
}

/// Appends `wkb` to `out` as a GeoJSON geometry, or `null` if it is empty.
///
/// ```
/// use tochi_formats::feature::wkb::WkbBuilder;
/// use tochi_formats::vector::geojson::write_geometry;
///
/// let mut json = Vec::new();
/// write_geometry(&WkbBuilder::encode_point([139.5, 35.5]), &mut json).unwrap();
/// assert_eq!(json, br#"{"type":"Point","coordinates":[139.5,35.5]}"#);
/// ```
pub fn write_geometry(wkb: &[u8], out: &mut Vec<u8>) -> Result<()> {
    if wkb.is_empty() {
        out.extend(b"null");
        Ok(())
    } else {
        write_geometry_object(&mut WkbReader(wkb), out)
    }
}

fn write_value(value: &Value, out: &mut Vec<u8>) -> Result<()> {
    match value {
        Value::Json(json) => out.extend(json.as_bytes()),
        other => to_writer(out, other)?,
    }
    Ok(())
}

/// Calls `write` with each of `items`, adding commas between them and the brackets around them.
fn write_list<T>(
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out)?;
    }
    out.push(close);
    Ok(())
}

fn write_geometry_object(wkb: &mut WkbReader<'_>, out: &mut Vec<u8>) -> Result<()> {
    let header = wkb.read_header().map_err(Error::msg)?;
    let member =
        if header.kind == GeometryKind::GeometryCollection { "geometries" } else { "coordinates" };
    for part in [r#"{"type":""#, header.kind.name(), r#"",""#, member, r#"":"#] {
        out.extend(part.as_bytes());
    }
    write_coordinates(header, wkb, out)?;
    out.push(b'}');
    Ok(())
}

fn write_coordinates(
    header: GeometryHeader,
    wkb: &mut WkbReader<'_>,
    out: &mut Vec<u8>,
) -> Result<()> {
    fn write_position(numbers: impl Iterator<Item = f64>, out: &mut Vec<u8>) -> Result<()> {
        write_list(*b"[]", numbers, out, |number, out| Ok(to_writer(out, &number)?))
    }
    match header.kind {
        GeometryKind::Point => write_position(
            wkb.read_positions(header).map_err(Error::msg)?.coordinates().flatten(),
            out,
        ),
        GeometryKind::LineString => write_list(
            *b"[]",
            wkb.read_positions(header).map_err(Error::msg)?.coordinates(),
            out,
            write_position,
        ),
        kind => {
            write_list(*b"[]", 0..wkb.read_count().map_err(Error::msg)?, out, |_, out| match kind {
                GeometryKind::Polygon => write_coordinates(
                    GeometryHeader { kind: GeometryKind::LineString, ..header },
                    wkb,
                    out,
                ),
                GeometryKind::GeometryCollection => write_geometry_object(wkb, out),
                _ => write_coordinates(wkb.read_header().map_err(Error::msg)?, wkb, out),
            })
        }
    }
}
