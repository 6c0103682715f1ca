//! Reads the features of a FlatGeobuf file sequentially.

use std::io::{self, BufRead, Read};

use anyhow::ensure;
use flatgeobuf::{FallibleStreamingIterator, FgbReader};
use geozero::CoordDimensions;
use tochi_model::Check;

use super::decode;
use crate::feature::make_names_unique;
use crate::{Feature, FeatureSource, FileEntry, InputLocation, Value};

/// Opens `entry` as a source of features in `layer`.
pub fn read_features(layer: &str, entry: FileEntry) -> FeatureSource<'static> {
    FeatureSource::new(layer, entry.to_string(), entry.size(), move |sink| {
        let format_error = |error: &dyn std::fmt::Display| {
            entry.error(format!("the file is not a valid FlatGeobuf file ({error})"))
        };
        let mut file = entry.open()?;
        let reader = FgbReader::open(LengthClampingReader { file: &mut file, size: entry.size() })
            .map_err(|error| format_error(&error))?;
        let header = reader.header();
        sink.declare_crs(header.crs().and_then(format_crs).as_deref())?;
        sink.set_expected_count(header.features_count());
        let kind = header.geometry_type();
        let dimensions =
            CoordDimensions { z: header.has_z(), m: header.has_m(), ..CoordDimensions::xy() };
        let columns = header.columns().into_iter().flatten();
        let (names, types): (Vec<_>, Vec<_>) =
            columns.map(|column| (column.name(), column.type_())).unzip();
        let null_properties: Vec<_> =
            make_names_unique(names).into_iter().map(|name| (name, Value::Null)).collect();
        // A count of 0 means that the count is unknown.
        let expected_count = header.features_count();
        let mut feature_count = 0;

        // The library would overflow or panic on an impossible count, or on an index node size of 1.
        ensure!(
            expected_count <= entry.size() && header.index_node_size() != 1,
            format_error(&"the header is damaged")
        );
        let mut features = reader.select_all_seq().map_err(|error| format_error(&error))?;
        while let Some(feature) = features.next().map_err(|error| {
            format_error(&error).with_location(InputLocation::Feature(feature_count + 1))
        })? {
            feature_count += 1;
            let stored = feature.fbs_feature();
            let location = InputLocation::Feature(feature_count);
            let feature_error = |cause| entry.error(cause).with_location(location);
            let mut properties = null_properties.clone();
            let geometry =
                decode::decode_geometry(stored, kind, dimensions).map_err(feature_error)?;
            let set_property = |index: usize, value| properties[index].1 = value;
            decode::decode_properties(
                stored,
                |index| types.get(index).copied(),
                Value::from_json_text,
                set_property,
            )
            .map_err(feature_error)?;
            sink.push(Feature { geometry, properties, location, ..Feature::default() })?;
        }
        ensure!(
            expected_count == 0 || feature_count == expected_count,
            format_error(&format!("{feature_count} features, expected {expected_count}"))
                .with_check(Check::Count)
        );
        // A ZIP member's checksum is verified only when it is read to the end.
        file.fill_buf().map_err(|error| entry.error(error))?;
        Ok(())
    })
}

/// Returns the EPSG code of `crs`, or else its definition, or else another authority's code.
fn format_crs(crs: flatgeobuf::Crs<'_>) -> Option<String> {
    let authority = crs.org().unwrap_or("EPSG");
    let identifier = match crs.code() {
        0 => crs.code_string().map(|code| format!("{authority}:{code}")),
        code => Some(format!("{authority}:{code}")),
    };
    let definition = crs.wkt().map(str::to_owned);
    if authority.eq_ignore_ascii_case("EPSG") {
        identifier.or(definition)
    } else {
        definition.or(identifier)
    }
}

/// Clamps each length prefix to the file size plus one. The `flatgeobuf` crate reads a prefix with
/// one four-byte `read_exact`, and allocates that many bytes without a check.
struct LengthClampingReader<R> {
    file: R,
    size: u64,
}

impl<R: Read> Read for LengthClampingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_exact(buffer)?;
        // The caller would treat an error here as the end of the file. The clamped length fails later.
        if let Ok(length) = <&mut [u8; 4]>::try_from(buffer) {
            *length =
                (u64::from(u32::from_le_bytes(*length)).min(self.size + 1) as u32).to_le_bytes();
        }
        Ok(())
    }
}
