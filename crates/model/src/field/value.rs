//! The [`Value`] of a field. It is stored as JSON, so its serde names must not change.

use std::cmp::Reverse;
use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use tochi_geo::{Point, Shape};

use super::hazards::{Inundations, LandslideZone};

/// The value of a field. The variant is inferred from the JSON type when it is deserialized.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Value {
    Integer(i64),
    Float(f64),
    Text(String),
    Coded(Coded),
    Shape(Shape),
    /// `at` has the `x` and the `y` of a [`Point`].
    Point {
        at: [i32; 2],
    },
    Inundations {
        depths: Inundations,
    },
    /// `zones` is not empty, and the most severe zone is first.
    LandslideZones {
        zones: Box<[LandslideZone]>,
    },
}

/// A source's own code, with the name of its class or area if that is known.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Coded {
    pub code: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl Value {
    /// Creates a coded value.
    pub fn coded(code: impl fmt::Display, name: Option<&str>) -> Self {
        Self::Coded(Coded { code: code.to_string(), name: name.map(Into::into) })
    }

    /// Sorts `zones` and removes duplicates. Returns `None` if there are no zones.
    pub fn from_landslide_zones(mut zones: Vec<LandslideZone>) -> Option<Self> {
        zones.sort_by_key(|zone| (Reverse(zone.class), zone.phenomenon));
        zones.dedup();
        (!zones.is_empty()).then(|| Self::LandslideZones { zones: zones.into() })
    }

    /// Returns the union of `values`, which are of one field. Returns `None` unless that is a hazard.
    pub fn merge_hazards<'a>(values: impl Iterator<Item = &'a Self> + Clone) -> Option<Self> {
        let zones = values.clone().filter_map(Self::as_landslide_zones).flatten();
        let entries = values.filter_map(Self::as_inundations).flat_map(Inundations::entries);
        Inundations::new(entries.cloned().collect())
            .map(Self::from)
            .or_else(|| Self::from_landslide_zones(zones.copied().collect()))
    }

    /// Returns an integer or a float as a float.
    pub fn as_number(&self) -> Option<f64> {
        match *self {
            Self::Integer(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }

    /// Returns a text, or the name of a coded value.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Coded(coded) => coded.name.as_deref(),
            _ => None,
        }
    }

    /// Returns the code of a coded value.
    pub fn code(&self) -> Option<&str> {
        if let Self::Coded(coded) = self { Some(&coded.code) } else { None }
    }

    /// Returns the shape of a footprint or a boundary.
    pub fn as_shape(&self) -> Option<&Shape> {
        if let Self::Shape(shape) = self { Some(shape) } else { None }
    }

    /// Returns the entries of a flood, a tsunami or a storm surge.
    pub fn as_inundations(&self) -> Option<&Inundations> {
        if let Self::Inundations { depths } = self { Some(depths) } else { None }
    }

    /// Returns the zones of [`Field::Landslide`], the most severe first.
    pub fn as_landslide_zones(&self) -> Option<&[LandslideZone]> {
        if let Self::LandslideZones { zones } = self { Some(zones) } else { None }
    }
}

impl From<Inundations> for Value {
    fn from(depths: Inundations) -> Self {
        Self::Inundations { depths }
    }
}

impl From<Point> for Value {
    fn from(Point { x, y }: Point) -> Self {
        Self::Point { at: [x, y] }
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Float(number)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Shape> for Value {
    fn from(shape: Shape) -> Self {
        Self::Shape(shape)
    }
}

/// Selects the variant by the JSON type. The derived implementation would buffer each value and try
/// every variant in turn.
impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ValueVisitor;

        #[derive(Deserialize)]
        struct ObjectValue {
            #[serde(default)]
            code: String,
            name: Option<String>,
            at: Option<[i32; 2]>,
            depths: Option<Inundations>,
            zones: Option<Box<[LandslideZone]>>,
        }

        impl<'de> Visitor<'de> for ValueVisitor {
            type Value = Value;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a number, a text, a code, a shape, a point or a list of hazards")
            }

            fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
                Ok(number.into())
            }

            fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
                Ok(number.cast_signed().into())
            }

            fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
                Ok(number.into())
            }

            fn visit_str<E>(self, text: &str) -> Result<Value, E> {
                Ok(text.into())
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Value, A::Error> {
                match ObjectValue::deserialize(MapAccessDeserializer::new(map))? {
                    ObjectValue { at: Some(at), .. } => Ok(Value::Point { at }),
                    ObjectValue { depths: Some(depths), .. } => Ok(depths.into()),
                    ObjectValue { zones: Some(zones), .. } => Ok(Value::LandslideZones { zones }),
                    ObjectValue { code, name, .. } => Ok(Value::Coded(Coded { code, name })),
                }
            }

            fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<Value, A::Error> {
                Shape::deserialize(SeqAccessDeserializer::new(seq)).map(Value::Shape)
            }
        }

        deserializer.deserialize_any(ValueVisitor)
    }
}
