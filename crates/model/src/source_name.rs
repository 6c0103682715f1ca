//! The stored name of a data source, which is either a registry [`Source`] or a map layer.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

use crate::source::Source;

/// The name of a registry source or of a layer. It is serialized as a string, and deserializing it
/// does not depend on which layers are defined.
///
/// ```
/// use tochi_model::{Source, SourceName};
///
/// assert_eq!(SourceName::from("osm").source(), Some(Source::Osm));
/// assert_eq!(SourceName::from("flood").source(), None);
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "String")]
pub enum SourceName {
    Registry(Source),
    /// The name of a layer, which never equals the name of a registry source.
    Layer(Arc<str>),
}

impl SourceName {
    /// Returns the name that commands and the database use.
    pub fn name(&self) -> &str {
        match self {
            Self::Registry(source) => source.name(),
            Self::Layer(name) => name,
        }
    }

    /// Returns the registry source, or `None` for a layer.
    pub fn source(&self) -> Option<Source> {
        if let Self::Registry(source) = self { Some(*source) } else { None }
    }
}

impl fmt::Display for SourceName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// Names are ordered as text, regardless of the variant.
impl Ord for SourceName {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.name(), self.source()).cmp(&(other.name(), other.source()))
    }
}

impl PartialOrd for SourceName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Serialize for SourceName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl From<&str> for SourceName {
    fn from(name: &str) -> Self {
        Source::from_name(name).map_or_else(|| Self::Layer(name.into()), Self::Registry)
    }
}

impl From<String> for SourceName {
    fn from(name: String) -> Self {
        name.as_str().into()
    }
}

impl From<Source> for SourceName {
    fn from(source: Source) -> Self {
        Self::Registry(source)
    }
}

impl From<&Self> for SourceName {
    fn from(name: &Self) -> Self {
        name.clone()
    }
}

impl PartialEq<Source> for SourceName {
    fn eq(&self, other: &Source) -> bool {
        self.source() == Some(*other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_round_trips_as_a_json_string() {
        for (json, expected) in [
            (r#""plateau""#, SourceName::Registry(Source::Plateau)),
            (r#""stations""#, SourceName::Layer("stations".into())),
        ] {
            assert_eq!(serde_json::from_str::<SourceName>(json).unwrap(), expected);
            assert_eq!(serde_json::to_string(&expected).unwrap(), json);
        }
    }

    #[test]
    fn names_are_ordered_as_text() {
        let names = ["abr", "flood", "osm", "plateau"].map(SourceName::from);
        assert!(names.is_sorted());
    }
}
