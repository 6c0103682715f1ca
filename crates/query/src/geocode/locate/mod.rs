//! Resolves an ID, coordinates, an address or a name to one building or position. An input that
//! matches several locations returns all of them as candidates, and never an arbitrary one.

mod areas;
mod by_point;
mod by_text;
mod ids;
mod locator;
mod names;

use std::fmt;

use anyhow::Result;
use strum::IntoStaticStr;
use tochi_address::NumberKind;
use tochi_geo::{Municipality, Point};
use tochi_model::{AssetId, Building, Lang, RealEstateId, Source};
use unicode_normalization::UnicodeNormalization;

pub use self::locator::Locator;
use super::gazetteer::{self, AddressMatch};
use super::subject::{BuildingSummary, Subject};

/// Everything that a user knows about a property. A text that is not known is empty.
#[derive(Default)]
pub struct LocationQuery {
    /// An asset ID, a real estate ID or a record key.
    pub id: String,
    pub point: Option<Point>,
    pub address: String,
    /// The name of the building.
    pub name: String,
    /// The kind of number that the address ends in, if a column heading states it.
    pub number_kind: Option<NumberKind>,
    /// The seven digits of the postcode.
    pub postcode: String,
    /// Other cells of the same row that may name a municipality.
    pub other_cities: Vec<String>,
}

/// How well a query was resolved. A lower value is better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Certainty {
    /// The building was found by its ID.
    Exact,
    /// The building was found by a position in its footprint, or by its stated address.
    High,
    /// The building was found by an estimated or a lot address, or by its name within an area.
    Medium,
    /// The building was found by a name alone, or by an address that is incomplete or contradicted.
    Low,
    /// The position is known, but no building is.
    Position,
    /// Several buildings or addresses match.
    Ambiguous,
    /// Only a block, a town or a municipality is known.
    Area,
    /// Nothing matches.
    None,
}

impl Certainty {
    /// Returns the name that `tochi match` writes.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The outcome of resolving a [`LocationQuery`].
pub struct LocationResult {
    pub certainty: Certainty,
    /// The building or position that a report can be made for.
    pub subject: Option<Subject>,
    /// The part of the address that the Address Base Registry has.
    pub address: Option<AddressMatch>,
    /// The candidate buildings of an ambiguous query.
    pub buildings: Vec<BuildingSummary>,
    /// The candidate addresses of an ambiguous query.
    pub addresses: Vec<AddressMatch>,
    /// Why there is no building or the match is uncertain, in English and in Japanese.
    pub reason: Option<[String; 2]>,
}

/// A building with its latest values.
type Candidate = (AssetId, Building);

/// Parses coordinates such as `35.68,139.76`, and returns `None` unless `text` is two numbers. Either
/// order is accepted, because every longitude in Japan exceeds every latitude.
pub fn parse_position(text: &str) -> Option<Result<Point, OutsideJapan>> {
    let normalized: String = text.nfkc().collect();
    let numbers = normalized
        .split([',', '、', ' ', '\t'])
        .filter(|part| !part.is_empty())
        .map(|part| part.parse::<f64>().ok());
    let [first, second] = numbers.collect::<Option<Vec<_>>>()?[..] else { return None };
    Some(
        Point::from_degrees(first.max(second), first.min(second))
            .filter(|point| point.is_near_japan())
            .ok_or(OutsideJapan),
    )
}

/// The error for two numbers that are not a position in Japan.
#[derive(Debug, thiserror::Error)]
#[error("that is not a latitude and a longitude in Japan")]
pub struct OutsideJapan;

/// Returns whether `text` is intended as an asset ID or a record key, even if it is mistyped.
fn is_reference(text: &str) -> bool {
    let normalized = text.trim().nfkc().collect::<String>().to_lowercase();
    normalized.starts_with("dnk")
        || Source::from_record_key(&normalized).is_some()
        // An asset ID may have punctuation anywhere. The first test avoids building most errors.
        || normalized.contains('k') && normalized.parse::<AssetId>().is_ok()
}

/// Returns the first prefecture, in the order of codes, whose name `text` contains.
pub(crate) fn find_prefecture(text: &str) -> Option<Municipality> {
    Municipality::prefectures().find(|prefecture| text.contains(prefecture.prefecture_name()))
}

impl LocationQuery {
    /// Returns whether the query has a position, an address or a name.
    fn has_description(&self) -> bool {
        self.point.is_some() || !self.address.is_empty() || !self.name.is_empty()
    }

    /// Classifies one `text` as coordinates, an ID, or else an address, which may also be a name.
    pub fn from_text(text: &str) -> Result<Self> {
        gazetteer::validate_length(text)?;
        let text = text.replace(char::is_control, " ");
        Ok(match parse_position(&text) {
            Some(point) => Self { point: Some(point?), ..Self::default() },
            None if is_reference(&text) || text.parse::<RealEstateId>().is_ok() => {
                Self { id: text, ..Self::default() }
            }
            None => Self { address: text, ..Self::default() },
        })
    }
}

impl LocationResult {
    /// Creates a result without a subject.
    pub(crate) fn unresolved(certainty: Certainty, reason: [impl Into<String>; 2]) -> Self {
        Self {
            certainty,
            subject: None,
            address: None,
            buildings: Vec::new(),
            addresses: Vec::new(),
            reason: Some(reason.map(Into::into)),
        }
    }

    fn from_building(certainty: Certainty, (id, building): Candidate) -> Self {
        Self {
            certainty,
            subject: Subject::from_building(id, building),
            address: None,
            buildings: Vec::new(),
            addresses: Vec::new(),
            reason: None,
        }
    }

    /// Lowers the certainty of a building to `Low`, and records `reason` for a building or a position.
    fn lower_certainty(&mut self, reason: [&str; 2]) {
        if self.certainty <= Certainty::Position {
            self.certainty = self.certainty.max(Certainty::Low);
            self.reason = Some(reason.map(Into::into));
            if let Some(subject) = &mut self.subject {
                subject.match_note.clone_from(&self.reason);
            }
        }
    }

    fn ambiguous(candidates: &[Candidate], reason: [&str; 2]) -> Self {
        Self {
            buildings: candidates
                .iter()
                .map(|(id, building)| BuildingSummary::new(*id, building))
                .collect(),
            ..Self::unresolved(Certainty::Ambiguous, reason)
        }
    }

    /// Returns the reason in `lang`.
    pub fn reason_in(&self, lang: Lang) -> Option<&str> {
        self.reason.as_ref().map(|reason| lang.select(reason.each_ref()).as_str())
    }

    /// Returns one line for each candidate building and address.
    pub fn list_candidates(&self) -> impl Iterator<Item = String> {
        let describe_building = |summary: &BuildingSummary| {
            [Some(summary.id.to_string()), summary.name.clone(), summary.address.clone()]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(" ")
        };
        self.buildings
            .iter()
            .map(describe_building)
            .chain(self.addresses.iter().map(AddressMatch::address))
    }
}

/// Displays the reason in English, followed by the candidates.
impl fmt::Display for LocationResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.reason_in(Lang::En).unwrap_or_default())?;
        for (index, candidate) in self.list_candidates().enumerate() {
            write!(f, "{}{candidate}", if index == 0 { ": " } else { "; " })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_classified_as_coordinates_an_id_or_an_address() {
        let point = LocationQuery::from_text("35.68,139.76").unwrap().point;
        assert!(point.is_some());
        assert_eq!(LocationQuery::from_text("139.76 35.68").unwrap().point, point);
        assert_eq!(LocationQuery::from_text("osm:way/1").unwrap().id, "osm:way/1");
        assert_eq!(LocationQuery::from_text("館林市城町1-1").unwrap().address, "館林市城町1-1");
        assert!(LocationQuery::from_text("48.85,2.35").is_err());
    }
}
