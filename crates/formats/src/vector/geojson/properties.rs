//! Deserializes the properties of a GeoJSON feature.

use std::collections::HashMap;
use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, IgnoredAny, MapAccess, SeqAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

use crate::feature::make_names_unique;
use crate::{Text, Value};

/// The number of properties up to which comparing all pairs of names is faster than hashing them.
const MAX_PAIRWISE_COUNT: usize = 24;

/// Makes the names of `properties` unique. Other JSON readers keep only the last value of a repeated
/// name, so the name has that value here too, and the earlier values are kept under numbered names.
/// `previous` are the properties of the preceding feature, which usually have the same names.
pub(super) fn rename_repeated_properties(
    properties: &mut [(Text, Value)],
    previous: &[(Text, Value)],
) {
    let has_repeat =
        |index: usize| properties[..index].iter().any(|(name, _)| *name == properties[index].0);
    if properties.iter().map(|(name, _)| name).eq(previous.iter().map(|(name, _)| name))
        || (properties.len() <= MAX_PAIRWISE_COUNT && !(0..properties.len()).any(has_repeat))
    {
        return;
    }
    let mut first_indexes = HashMap::with_capacity(properties.len());
    for index in 0..properties.len() {
        let first_index = *first_indexes.entry(properties[index].0.clone()).or_insert(index);
        properties.swap(first_index, index);
    }
    if first_indexes.len() < properties.len() {
        let names = make_names_unique(properties.iter().map(|(name, _)| name.as_str()));
        for (property, name) in properties.iter_mut().zip(names) {
            property.0 = name;
        }
    }
}

/// A feature's properties in file order.
pub(super) struct Properties(pub Vec<(Text, Value)>);

impl<'de> Deserialize<'de> for Properties {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct PropertiesVisitor;

        impl<'de> Visitor<'de> for PropertiesVisitor {
            type Value = Properties;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object of properties")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Properties, A::Error> {
                let mut properties = Vec::<(Text, Value)>::with_capacity(8);
                while let Some((name, value)) = map.next_entry()? {
                    properties.push((name, value));
                }
                Ok(Properties(properties))
            }

            /// PHP writes an empty object as an empty array.
            fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Properties, A::Error> {
                match seq.next_element::<IgnoredAny>()? {
                    None => Ok(Properties(Vec::new())),
                    Some(_) => Err(A::Error::invalid_type(Unexpected::Seq, &self)),
                }
            }
        }

        deserializer.deserialize_any(PropertiesVisitor)
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ValueVisitor;

        impl<'de> Visitor<'de> for ValueVisitor {
            type Value = Value;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a JSON value")
            }

            fn visit_unit<E>(self) -> Result<Value, E> {
                Ok(Value::Null)
            }

            fn visit_bool<E>(self, boolean: bool) -> Result<Value, E> {
                Ok(Value::Bool(boolean))
            }

            fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
                Ok(Value::Int(number))
            }

            fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
                Ok(number.into())
            }

            fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
                Ok(number.into())
            }

            fn visit_str<E>(self, text: &str) -> Result<Value, E> {
                Ok(text.into())
            }

            fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<Value, A::Error> {
                serde_json::Value::deserialize(SeqAccessDeserializer::new(seq)).map(Value::from)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Value, A::Error> {
                serde_json::Value::deserialize(MapAccessDeserializer::new(map)).map(Value::from)
            }
        }

        deserializer.deserialize_any(ValueVisitor)
    }
}
