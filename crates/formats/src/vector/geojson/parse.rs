//! Parses a chunk of complete GeoJSON objects into features.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail};
use memchr::memchr_iter;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tochi_geo::Crs;
use tochi_model::{Check, Diagnostic, Diagnostics, InputError};

use super::coordinates;
use super::properties::{Properties, rename_repeated_properties};
use super::syntax::{explain_stray_backslash, replace_non_finite_numbers};
use crate::feature::wkb::{GeometryKind, WkbBuilder};
use crate::io::encoding::decode_utf8;
use crate::{Feature, InputLocation, Text, Value};

/// This text is stored as the key of a diagnostic, so it must not change.
const NON_FINITE_NUMBERS: &str = "numbers that are NaN or infinite, read as null";

/// A part of a GeoJSON file that can be parsed independently of the rest.
pub(crate) struct Chunk {
    /// The name of the file in messages.
    pub origin: Arc<str>,
    pub bytes: Vec<u8>,
    /// The line on which the chunk starts.
    pub first_line: u64,
    pub diagnostics: Arc<Mutex<Diagnostics>>,
}

/// Any GeoJSON object. `coordinates` stays unparsed, because `type` may come after it.
#[derive(Deserialize)]
struct Object<'a> {
    #[serde(rename = "type")]
    kind: Text,
    #[serde(default)]
    id: Value,
    properties: Option<Properties>,
    #[serde(borrow)]
    geometry: Option<Box<Object<'a>>>,
    #[serde(borrow)]
    coordinates: Option<&'a RawValue>,
    geometries: Option<Vec<Object<'a>>>,
    features: Option<Vec<Object<'a>>>,
    crs: Option<Box<serde_json::Value>>,
    /// Per-feature options of the tippecanoe tiler, which are rejected instead of being ignored.
    tippecanoe: Option<IgnoredAny>,
}

/// Returns the `name` or else the `code` property of a `crs` member, or else the member's JSON text.
fn get_crs_name(crs: &serde_json::Value) -> String {
    let properties = &crs["properties"];
    properties["name"]
        .as_str()
        .map_or_else(|| properties.get("code").unwrap_or(crs).to_string(), Into::into)
}

/// Returns the `crs` member of a collection. `chunk` is the text before or after the features, and
/// `prefix` and `suffix` complete it to a JSON object.
pub(crate) fn parse_declared_crs(
    mut chunk: Chunk,
    prefix: &[u8],
    suffix: &[u8],
) -> Result<Option<String>> {
    chunk.bytes = [prefix, &chunk.bytes, suffix].concat();
    // The `bbox` of a collection without geometries may be NaN.
    if let Some((text, _)) = replace_non_finite_numbers(chunk.decode_text()?) {
        chunk.bytes = text.into_bytes();
    }
    let text = chunk.decode_text()?;
    let members: serde_json::Value =
        serde_json::from_str(text).map_err(|error| chunk.json_error(0, text, &error))?;
    Ok(members.get("crs").filter(|crs| !crs.is_null()).map(get_crs_name))
}

/// Returns whether `byte` is JSON whitespace or the record separator of RFC 8142.
pub(super) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n' | 0x1e)
}

/// Returns the offset of the first byte of `text` that is not whitespace.
pub(super) fn find_next_token(text: &[u8]) -> Option<usize> {
    text.iter().position(|&byte| !is_space(byte))
}

impl Chunk {
    /// Creates an error at the line that is `extra_lines` below the byte at `offset`.
    fn error(&self, offset: usize, extra_lines: u64, cause: impl Display) -> InputError {
        let line = self.first_line
            + memchr_iter(b'\n', &self.bytes[..offset]).count() as u64
            + extra_lines;
        InputError::new(&self.origin, cause).with_location(InputLocation::Line(line))
    }

    /// Converts an `error` from parsing `text`, which starts at `offset`. The parser's line number is
    /// relative to that text, so it is replaced with the line in the file.
    fn json_error(&self, offset: usize, text: &str, error: &serde_json::Error) -> InputError {
        // A line break in a string is reported at column 0 of the next line.
        let extra_lines = error.line().saturating_sub(1);
        let line_start: usize = text.split_inclusive('\n').take(extra_lines).map(str::len).sum();
        let prefix = text.get(..text.floor_char_boundary(line_start + error.column()));
        let message = error.to_string();
        let cause = match prefix.filter(|_| error.is_syntax()).and_then(explain_stray_backslash) {
            Some(cause) => cause,
            None if error.is_eof() => "the file is truncated".to_owned(),
            None => message.split(" at line ").next().unwrap_or_default().to_owned(),
        };
        let extra_lines = extra_lines.saturating_sub(usize::from(error.column() == 0));
        self.error(offset, extra_lines as u64, format!("the text is not GeoJSON: {cause}"))
    }

    /// Returns the first syntax error of a chunk that starts inside an array and may end anywhere.
    pub fn find_syntax_error(&self) -> Option<InputError> {
        let mut text = format!("[{}", String::from_utf8_lossy(&self.bytes));
        if let Some((replaced, _)) = replace_non_finite_numbers(&text) {
            text = replaced;
        }
        let error =
            IgnoredAny::deserialize(&mut serde_json::Deserializer::from_str(&text)).err()?;
        error.is_syntax().then(|| self.json_error(0, &text, &error))
    }

    fn decode_text(&self) -> Result<&str, InputError> {
        decode_utf8(&self.bytes).map_err(|cause| {
            let offset =
                str::from_utf8(&self.bytes).map_or_else(|error| error.valid_up_to(), str::len);
            self.error(offset, 0, cause).with_check(Check::Text)
        })
    }

    /// Returns `text` with null for its non-finite numbers, and counts them. Returns `None` if it has none.
    /// This is called only after a syntax error, so valid JSON does not pay for it.
    fn repair_text(&self, text: &str) -> Option<String> {
        let (repaired, count) = replace_non_finite_numbers(text)?;
        let mut diagnostics = self.diagnostics.lock();
        diagnostics.extend(
            NON_FINITE_NUMBERS,
            Diagnostic { count, ..Diagnostic::from_example(&self.origin) },
        );
        Some(repaired)
    }

    /// Parses the collection members at `ranges`, numbering them from `first_number`. If `crs` is given, a
    /// member that declares a different coordinate system is an error.
    pub fn parse_members(
        &self,
        ranges: &[Range<usize>],
        first_number: u64,
        crs: Option<Crs>,
    ) -> Result<Vec<Feature>> {
        let text = self.decode_text()?;
        let mut features = Vec::with_capacity(ranges.len());
        for (range, number) in ranges.iter().zip(first_number..) {
            let mut member = text.get(range.clone()).unwrap_or_default();
            let repaired;
            let mut object = serde_json::from_str(member);
            if object.is_err() {
                repaired = self.repair_text(member);
                member = repaired.as_deref().unwrap_or(member);
                object = serde_json::from_str(member);
            }
            self.append_features(
                object.map_err(|error| self.json_error(range.start, member, &error))?,
                InputLocation::Feature(number),
                crs,
                &mut features,
            )?;
        }
        Ok(features)
    }

    /// Parses consecutive top-level objects. `crs` is checked as in [`Chunk::parse_members`].
    pub fn parse_sequence(&self, crs: Option<Crs>) -> Result<Vec<Feature>> {
        let text = self.decode_text()?;
        let mut features = Vec::new();
        let mut offset = 0;
        let mut previous_start = 0;
        let mut line = self.first_line;
        while let Some(start) =
            find_next_token(&self.bytes[offset..]).map(|skipped| offset + skipped)
        {
            line += memchr_iter(b'\n', &self.bytes[previous_start..start]).count() as u64;
            previous_start = start;
            if self.bytes[start] != b'{' {
                bail!(self.error(start, 0, "the text is not GeoJSON: expected an object"));
            }
            let rest = text.get(start..).unwrap_or_default();
            let mut objects = serde_json::Deserializer::from_str(rest).into_iter();
            let object = match objects.next() {
                None => break,
                Some(Ok(object)) => object,
                Some(Err(error)) => {
                    let repaired = self
                        .repair_text(text)
                        .ok_or_else(|| self.json_error(start, rest, &error))?;
                    let chunk = Self {
                        origin: Arc::clone(&self.origin),
                        bytes: repaired.into_bytes(),
                        first_line: self.first_line,
                        diagnostics: Arc::clone(&self.diagnostics),
                    };
                    return chunk.parse_sequence(crs);
                }
            };
            self.append_features(object, InputLocation::Line(line), crs, &mut features)?;
            offset = start + objects.byte_offset();
        }
        Ok(features)
    }

    /// Appends `object` as a feature, or each of its members if it is a collection.
    fn append_features(
        &self,
        object: Object<'_>,
        location: InputLocation,
        crs: Option<Crs>,
        features: &mut Vec<Feature>,
    ) -> Result<()> {
        let feature_error =
            |cause: &dyn Display| InputError::new(&self.origin, cause).with_location(location);
        // PostGIS writes `crs` inside the geometry.
        let geometry_crs = object.geometry.as_ref().and_then(|geometry| geometry.crs.as_deref());
        if let Some(crs) = crs
            && let Some(declared) = geometry_crs.or(object.crs.as_deref())
            && !declared.is_null()
            && let name = get_crs_name(declared)
            && name.parse::<Crs>().map_err(|error| feature_error(&error))? != crs
        {
            bail!(feature_error(&format!(
                "the feature declares a different coordinate system, {name}; specify it with --crs"
            )));
        }
        if object.tippecanoe.is_some() {
            bail!(feature_error(
                &"the \"tippecanoe\" member is not supported; use -L for layers, and one archive for each range of zooms"
            ));
        }
        let geometry =
            match object.kind.as_str() {
                "FeatureCollection" => {
                    return object.features.into_iter().flatten().try_for_each(|member| {
                        self.append_features(member, location, crs, features)
                    });
                }
                "Feature" => object.geometry.as_deref(),
                _ => Some(&object),
            };
        let geometry = geometry
            .map(to_wkb)
            .transpose()
            .map_err(|cause| feature_error(&cause))?
            .unwrap_or_default();
        let mut properties = object.properties.map_or_default(|list| list.0);
        let previous = features.last().map_or(&[][..], |feature| &feature.properties);
        rename_repeated_properties(&mut properties, previous);
        features.push(Feature { id: object.id, geometry, properties, location });
        Ok(())
    }
}

fn to_wkb(geometry: &Object<'_>) -> Result<Vec<u8>, String> {
    // The text length plus room for a header approximates the WKB length, which avoids most reallocation.
    let capacity = geometry.coordinates.map_or(0, |text| text.get().len()) + 32;
    let mut wkb = WkbBuilder { bytes: Vec::with_capacity(capacity), has_z: false };
    if append_geometry(geometry, &mut wkb)? {
        // Z coordinates are rare, so encode again with them only after finding one.
        wkb = WkbBuilder { bytes: Vec::new(), has_z: true };
        append_geometry(geometry, &mut wkb)?;
    }
    Ok(wkb.bytes)
}

/// Appends `geometry` to `wkb`, and returns whether any position has a Z coordinate.
fn append_geometry(geometry: &Object<'_>, wkb: &mut WkbBuilder) -> Result<bool, String> {
    let kind = GeometryKind::ALL.into_iter().find(|kind| kind.name() == geometry.kind);
    match (kind, &geometry.geometries, geometry.coordinates) {
        (Some(kind @ GeometryKind::GeometryCollection), Some(members), _) => {
            wkb.write_header(kind);
            wkb.write_count(members.len());
            members
                .iter()
                .try_fold(false, |has_z, member| Ok(append_geometry(member, wkb)? | has_z))
        }
        (Some(kind), _, Some(text)) if kind != GeometryKind::GeometryCollection => {
            coordinates::append_coordinates(kind, text.get().as_bytes(), wkb)
                .ok_or_else(|| format!("the coordinates are not those of a {}", kind.name()))
        }
        (Some(kind), ..) => Err(format!("the {} has no coordinates", kind.name())),
        (None, ..) => Err(format!("{:?} is not a GeoJSON type", geometry.kind)),
    }
}
