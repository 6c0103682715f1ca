//! Converts a batch of leaf columns to features.

use tochi_geo::Crs;
use tochi_model::InputError;

use super::geoarrow;
use super::geometry_metadata::Encoding;
use super::leaf::{LeafBatch, LeafCursor, PhysicalValue};
use super::node::Node;
use super::scalar::{convert_wkb_to_text, decode_text};
use crate::feature::wkb;
use crate::vector::csv::position::{BatchNumber, PositionReader};
use crate::{Feature, InputLocation, Text, Value};

/// The part of a feature that a top-level column becomes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ColumnRole {
    Property,
    /// The feature's geometry.
    PrimaryGeometry(Encoding),
    /// A further geometry, which becomes a property with its WKT.
    SecondaryGeometry(Encoding),
    /// A coordinate or WKT for [`RowDecoder::positions`].
    Position,
    /// The column is not read.
    Covering,
}

pub(super) struct RowDecoder {
    pub origin: String,
    pub columns: Vec<(Node, ColumnRole)>,
    /// The properties that all rows share.
    pub partition_columns: Vec<(Text, Value)>,
    /// The reader of a geometry that is in ordinary columns, as in CSV.
    pub positions: Option<PositionReader>,
    /// The system that the SRID of extended WKB must denote, or `None` if the user has given one.
    pub expected_crs: Option<Crs>,
}

/// Consecutive rows of a file.
pub(super) struct RowBatch {
    pub number: BatchNumber,
    /// The number of rows in the file before these.
    pub row_offset: u64,
    pub row_count: usize,
    /// One entry for each leaf column of the file.
    pub leaves: Vec<LeafBatch>,
}

impl RowDecoder {
    pub(super) fn decode_batch(&self, batch: &RowBatch) -> Result<Vec<Feature>, InputError> {
        let mut cursors: Vec<_> = batch.leaves.iter().map(LeafBatch::create_cursor).collect();
        let mut positions = self.positions.as_ref().map(PositionReader::start_batch);
        let mut features = Vec::with_capacity(batch.row_count);
        let mut values = vec![Value::Null; self.columns.len()];
        let mut checked_srid = 0;
        for row_number in (batch.row_offset + 1..).take(batch.row_count) {
            let location = InputLocation::Feature(row_number);
            let mut geometry = Vec::new();
            for ((column, role), value) in self.columns.iter().zip(&mut values) {
                let column_error = |cause: String| {
                    InputError::new(&self.origin, format!("column {}: {cause}", column.name))
                        .with_location(location)
                };
                match *role {
                    ColumnRole::Covering => {}
                    ColumnRole::PrimaryGeometry(encoding) => {
                        let srid;
                        (geometry, srid) =
                            read_geometry(column, encoding, &mut cursors).map_err(column_error)?;
                        if let Some(srid) = srid.filter(|&srid| srid != checked_srid) {
                            self.check_srid(srid).map_err(column_error)?;
                            checked_srid = srid;
                        }
                    }
                    ColumnRole::SecondaryGeometry(encoding) => {
                        *value =
                            read_as_wkt(column, encoding, &mut cursors).map_err(column_error)?
                    }
                    ColumnRole::Property | ColumnRole::Position => {
                        *value = column.read_value(&mut cursors).map_err(column_error)?
                    }
                }
            }
            if let Some(positions) = &mut positions {
                let get_text = |index: usize| Ok(Text::from(values[index].to_string().trim()));
                geometry = positions.read_geometry(location, get_text)?;
            }
            let properties = self.take_properties(&mut values);
            features.push(Feature { geometry, properties, location, ..Feature::default() });
        }
        if let Some(positions) = positions {
            positions.finish(batch.number)?;
        }
        Ok(features)
    }

    /// Moves the properties out of `values`, which has one entry for each column.
    fn take_properties(&self, values: &mut [Value]) -> Vec<(Text, Value)> {
        let mut properties = Vec::with_capacity(values.len() + self.partition_columns.len());
        for ((column, role), value) in self.columns.iter().zip(values) {
            if matches!(role, ColumnRole::Property | ColumnRole::SecondaryGeometry(_)) {
                properties.push((column.name.clone(), std::mem::take(value)));
            }
        }
        properties.extend_from_slice(&self.partition_columns);
        properties
    }

    fn check_srid(&self, srid: u32) -> Result<(), String> {
        match self.expected_crs {
            Some(crs) if format!("EPSG:{srid}").parse().ok() != Some(crs) => Err(format!(
                "the geometry has the SRID {srid}, which differs from the file's coordinate system"
            )),
            _ => Ok(()),
        }
    }
}

/// Reads the next geometry of `column` as WKB, or as no bytes if it is null, and its SRID if it has one.
pub(super) fn read_geometry(
    column: &Node,
    encoding: Encoding,
    cursors: &mut [LeafCursor<'_>],
) -> Result<(Vec<u8>, Option<u32>), String> {
    const NOT_WKB_ERROR: &str = "the geometry is not WKB";
    if let Encoding::Native(header) = encoding {
        return Ok((geoarrow::read_geometry(column, header, cursors)?, None));
    }
    let (geometry, srid) = match (encoding, column.read_physical_value(cursors)?) {
        (_, None | Some(PhysicalValue::Bytes([]))) => (Vec::new(), None),
        (Encoding::Wkb, Some(PhysicalValue::Bytes(bytes @ [0 | 1, ..]))) => wkb::split_srid(bytes),
        (Encoding::HexWkb, Some(PhysicalValue::Bytes(text @ [b'0', b'0' | b'1', ..]))) => {
            wkb::split_srid(&hex::decode(text).map_err(|_| NOT_WKB_ERROR)?)
        }
        (Encoding::Wkt, Some(PhysicalValue::Bytes(text))) => {
            (wkb::parse_wkt(decode_text(text)?)?, None)
        }
        (Encoding::Wkt, _) => return Err("the geometry is not WKT".into()),
        _ => return Err(NOT_WKB_ERROR.into()),
    };
    // The SRID 0 means that the system is unknown.
    Ok((geometry, srid.filter(|&srid| srid != 0)))
}

/// Reads the next geometry of `column` as WKT, with its coordinates as they are stored.
fn read_as_wkt(
    column: &Node,
    encoding: Encoding,
    cursors: &mut [LeafCursor<'_>],
) -> Result<Value, String> {
    if encoding == Encoding::Wkt {
        return column.read_value(cursors);
    }
    let (geometry, _srid) = read_geometry(column, encoding, cursors)?;
    Ok(if geometry.is_empty() { Value::Null } else { convert_wkb_to_text(&geometry) })
}
