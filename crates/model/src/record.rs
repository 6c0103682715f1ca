//! A [`Record`] is one entity as parsed from one source, and a [`Fact`] is one of its field values.
//!
//! These types are stored as JSON, so their serde names must not change.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};
use strum::{EnumString, IntoStaticStr};
use tochi_address::abr_table::AbrTableId;
use tochi_geo::{Point, Shape};
use utoipa::ToSchema;

use crate::field::Field;
pub use crate::field::Value;
use crate::source::Source;

/// One source's description of one building, area, venue or table.
///
/// ```
/// use tochi_model::{Confidence, Field, Method, Record, Source};
///
/// let mut record = Record::new(Source::Osm, "way/123");
/// record.add_fact(Field::Name, Some("Town hall"), Method::Stated, Confidence::Medium);
/// assert_eq!(record.key, "osm:way/123");
/// assert_eq!(record.get_text(Field::Name), Some("Town hall"));
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Record {
    /// The source's name and the source's ID for the record, as in `osm:way/123`.
    pub key: String,
    pub facts: Vec<Fact>,
}

/// The type of entity that a record describes. Its stored name must not change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum RecordKind {
    /// A building with a footprint.
    Building,
    /// A census small area (小地域) with a boundary.
    Area,
    /// A venue, such as a shop, or another record that has only a position.
    #[strum(serialize = "venue")]
    Point,
    /// A table of the Address Base Registry.
    #[strum(serialize = "sheet")]
    AbrTable,
    /// A record without coordinates: a row of a [register](Source::is_register), or a photo's metadata.
    #[strum(serialize = "row")]
    NonSpatial,
}

impl Record {
    /// Creates a record without facts. `id` is the source's own ID for it.
    pub fn new(source: Source, id: impl fmt::Display) -> Self {
        Self { key: format!("{}:{id}", source.name()), facts: Vec::new() }
    }

    /// Adds a fact, unless `value` is `None`.
    pub fn add_fact(
        &mut self,
        field: Field,
        value: Option<impl Into<Value>>,
        method: Method,
        confidence: Confidence,
    ) {
        if let Some(value) = value {
            self.facts.push(Fact { field, value: value.into(), method, confidence });
        }
    }

    /// Returns the value of the first fact of `field`.
    pub fn get(&self, field: Field) -> Option<&Value> {
        self.facts.iter().find(|fact| fact.field == field).map(|fact| &fact.value)
    }

    /// Returns the value of `field` if it is a text, or a code with a known name.
    pub fn get_text(&self, field: Field) -> Option<&str> {
        self.get(field)?.as_text()
    }

    /// Returns the coordinates of a record that has no footprint.
    pub fn position(&self) -> Option<Point> {
        match self.get(Field::Position)? {
            &Value::Point { at: [x, y] } => Some(Point { x, y }),
            _ => None,
        }
    }

    /// Returns the footprint of a building, or the boundary of an area.
    pub fn shape(&self) -> Option<&Shape> {
        self.facts.iter().find_map(|fact| fact.value.as_shape())
    }

    /// Classifies the record by its key and its fields. The first condition that holds decides, so a
    /// record with both a position and a footprint is a [`RecordKind::Point`].
    pub fn kind(&self) -> RecordKind {
        if self.get(Field::MatchName).is_some() || self.get(Field::Photo).is_some() {
            RecordKind::NonSpatial
        } else if self.abr_table_id().is_some() {
            RecordKind::AbrTable
        } else if self.position().is_some() {
            RecordKind::Point
        } else if self.get(Field::Boundary).is_some() {
            RecordKind::Area
        } else {
            RecordKind::Building
        }
    }

    /// Returns the ID of the Address Base Registry table that the record contains, if any.
    pub fn abr_table_id(&self) -> Option<AbrTableId> {
        Self::parse_abr_table_id(&self.key)
    }

    /// Parses a record `key` of the form `abr:<table ID>`. Returns `None` for any other key.
    pub fn parse_abr_table_id(key: &str) -> Option<AbrTableId> {
        let table_id = Source::filter(Source::has_address_tables)
            .find_map(|source| key.strip_prefix(source.name())?.strip_prefix(':'))?;
        AbrTableId::parse(table_id)
    }

    /// Parses the JSON text in [`Field::Photo`]. Returns `None` if the record does not have that field.
    pub fn photo(&self) -> serde_json::Result<Option<Photo>> {
        self.get_text(Field::Photo).map(serde_json::from_str).transpose()
    }
}

/// A photo of a building, with its attribution.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Photo {
    /// The URL of the photo's page on the publisher's site.
    pub url: String,
    pub author: String,
    pub licence: String,
    pub sha256: String,
}

impl Photo {
    /// Returns the media type of a JPEG or PNG image. Any other format gives `None`, because it could
    /// contain a script, or a browser might not display it.
    pub fn detect_media_type(bytes: &[u8]) -> Option<&'static str> {
        match bytes {
            [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
            [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
            _ => None,
        }
    }
}

/// One value of a record, and how the source obtained it.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Fact {
    pub field: Field,
    pub value: Value,
    pub method: Method,
    pub confidence: Confidence,
}

/// A fact is stored as an array without keys, because all of Japan has billions of them.
impl Serialize for Fact {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.field, &self.value, self.method, self.confidence).serialize(serializer)
    }
}

/// How a value was obtained.
// `labels.rs` describes each variant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Stated,
    RoofEdge,
    SolidBase,
    FromParts,
    IdPrefix,
    MunicipalityCode,
    ContainingArea,
    #[serde(rename = "blanket_height")]
    DefaultHeight,
    HeightFromFloors,
    NearestArea,
    FootprintTimesFloors,
    #[serde(rename = "centre_of_footprint")]
    FootprintCentroid,
    AreaNames,
    AddressPoint,
    NearbyPoint,
    LotPoint,
    ReverseGeocoded,
}

impl Method {
    /// Returns whether the value is a default or an inference, and not a measurement or a statement.
    pub fn is_estimate(self) -> bool {
        !matches!(
            self,
            Self::Stated
                | Self::RoofEdge
                | Self::SolidBase
                | Self::FromParts
                | Self::IdPrefix
                | Self::MunicipalityCode
                | Self::ContainingArea
                | Self::AddressPoint
        )
    }

    /// Returns the fields from which tochi computed the value.
    pub fn input_fields(self) -> &'static [Field] {
        match self {
            Self::FootprintTimesFloors => &[Field::Footprint, Field::FloorsAbove],
            Self::MunicipalityCode => &[Field::Municipality],
            Self::FootprintCentroid | Self::AddressPoint | Self::NearbyPoint | Self::LotPoint => {
                &[Field::Footprint]
            }
            Self::ContainingArea | Self::NearestArea => &[Field::Centroid],
            Self::AreaNames => &[Field::Prefecture, Field::Municipality, Field::MachiAza],
            _ => &[],
        }
    }
}

/// A rank, not a probability: high for a survey, medium for a volunteer's value or an inference,
/// and low for a default or a rough estimate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    High,
    Medium,
    Low,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_record(facts: &[(Field, Value)]) -> Record {
        let mut record = Record::new(Source::Osm, "node/1");
        for (field, value) in facts {
            record.add_fact(*field, Some(value.clone()), Method::Stated, Confidence::High);
        }
        record
    }

    #[test]
    fn the_kind_follows_from_the_fields_in_order_of_priority() {
        let position = (Field::Position, Value::from(Point { x: 1, y: 2 }));
        let match_name = (Field::MatchName, Value::from("Tower"));
        assert_eq!(create_record(&[]).kind(), RecordKind::Building);
        assert_eq!(create_record(std::slice::from_ref(&position)).kind(), RecordKind::Point);
        assert_eq!(create_record(&[position, match_name]).kind(), RecordKind::NonSpatial);
    }

    #[test]
    fn kinds_keep_their_stored_names() {
        use RecordKind::{AbrTable, Area, Building, NonSpatial, Point};
        let names = [Building, Area, Point, AbrTable, NonSpatial].map(<&str>::from);
        assert_eq!(names, ["building", "area", "venue", "sheet", "row"]);
    }

    #[test]
    fn a_photo_is_parsed_from_its_json_field() {
        let json = r#"{"url": "u", "author": "a", "licence": "l", "sha256": "s"}"#;
        let photo = create_record(&[(Field::Photo, json.into())]).photo().unwrap().unwrap();
        assert_eq!(photo.author, "a");
        assert_eq!(create_record(&[]).photo().unwrap(), None);
        assert!(create_record(&[(Field::Photo, "{".into())]).photo().is_err());
    }
}
