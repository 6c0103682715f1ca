//! Deserializes only the leading claims of a stored [`Building`].
//!
//! Claims are stored in the order of their fields, and the hazards come last. They are over half of a
//! page, and neither the map nor the search index needs them.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::{Building, Claim};
use crate::field::Field;

/// The end of a stored building whose last key is `claims`. A building that is gone has one more key.
const CLAIMS_END: &str = "]]}";

impl Building {
    /// Deserializes a stored building, and may omit the claims of the fields after `last_field`.
    pub fn from_json_prefix(json: &str, last_field: Field) -> serde_json::Result<Self> {
        if !json.ends_with(CLAIMS_END) {
            return serde_json::from_str(json);
        }
        let mut reader = PrefixReader { building: Self::default(), last_field, has_stopped: false };
        let result = serde_json::Deserializer::from_str(json).deserialize_map(&mut reader);
        if !reader.has_stopped {
            result?;
        }
        Ok(reader.building)
    }
}

/// Visits the building's map, and then the sequence of its claims.
struct PrefixReader {
    building: Building,
    last_field: Field,
    /// Whether the visitor has returned an error only to end the deserialization.
    has_stopped: bool,
}

impl<'de> Visitor<'de> for &mut PrefixReader {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a building or its claims")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<&str>()? {
            match key {
                "records" => self.building.records = map.next_value()?,
                "claims" => map.next_value_seed(&mut *self)?,
                _ => map.next_value::<IgnoredAny>().map(drop)?,
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<(), A::Error> {
        self.building.claims.reserve(self.last_field as usize + 1);
        while let Some(claim) = seq.next_element::<Claim>()? {
            if claim.field > self.last_field {
                self.has_stopped = true;
                return Err(A::Error::custom(""));
            }
            self.building.claims.push(claim);
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut PrefixReader {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const JSON: &str = concat!(
        r#"{"records":[{"key":"plateau:1","role":"anchor","span":["2020"]}],"claims":["#,
        r#"["height_m",7.5,"stated","high",0,"chosen"],["built",1990,"stated","high",0,"chosen"]]}"#
    );

    #[test]
    fn only_the_claims_after_the_last_field_are_omitted() {
        let mut expected: Building = serde_json::from_str(JSON).unwrap();
        assert_eq!(Building::from_json_prefix(JSON, Field::Built).unwrap(), expected);
        expected.claims.pop();
        assert_eq!(Building::from_json_prefix(JSON, Field::HeightM).unwrap(), expected);
    }

    #[test]
    fn a_building_that_is_gone_keeps_its_last_span() {
        let json = JSON.replace("]]}", r#"]],"gone":["2020","2022"]}"#);
        assert!(Building::from_json_prefix(&json, Field::HeightM).unwrap().gone.is_some());
    }

    #[test]
    fn a_damaged_prefix_is_an_error() {
        assert!(Building::from_json_prefix(&JSON.replace("7.5", "7."), Field::Built).is_err());
    }
}
