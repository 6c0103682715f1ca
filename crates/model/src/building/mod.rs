//! One stored version of a building, which is called a page.
//!
//! A [`Building`] lists the source records that describe it, and a [`Claim`] for each value that one
//! of those records gives for a field. The records that describe the building itself are its members,
//! and the member that supplies the footprint is its anchor. See [`Role`].

mod prefix;

use std::borrow::Cow;

use serde::ser::SerializeSeq;
use serde::{Deserialize, Serialize, Serializer};
use tochi_geo::{Municipality, Shape};
use utoipa::ToSchema;

use crate::field::Field;
use crate::ids::RetrievalId;
use crate::record::{Confidence, Method, Value};
use crate::source::Source;
use crate::time::{Edition, Span};

/// A building with every value that was ever valid. [`Building::filter_as_of`] selects one time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Building {
    /// One entry for each version of each record. At any one time, the anchor comes first.
    pub records: Vec<SourceRecordRef>,
    /// The claims, sorted by field. At any one time, a field's chosen claim comes first.
    pub claims: Vec<Claim>,
    /// The span of the building's last values, if no source has the building any more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gone: Option<Span>,
}

/// Refers to the retrieval that delivered one version of a record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct CitationRef {
    pub retrieval_id: RetrievalId,
    pub version: i64,
}

/// A reference is stored as the array `[retrieval_id, version]`.
impl Serialize for CitationRef {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.retrieval_id, self.version).serialize(serializer)
    }
}

/// A tenant of a building, such as a shop or an office.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Venue {
    /// The key of the venue's record.
    pub record: String,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name_en: Option<String>,
    pub kind: String,
    pub cited: CitationRef,
}

/// One version of a source record that contributes to a building.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SourceRecordRef {
    pub key: String,
    pub role: Role,
    pub span: Span,
    /// For a member, its intersection over union with the anchor. For a related record, the fraction
    /// of the smaller outline that both cover.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
    /// The name of a related record, which is not a name of the building.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name_en: Option<String>,
    /// The year in which the source last surveyed the building.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub surveyed: Option<u16>,
    /// Whether the record states that it was copied from PLATEAU.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub copied: bool,
    /// Whether the source has since assigned the key to another building.
    #[serde(rename = "has_lost_key", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_key_reassigned: bool,
}

/// The reason why a record belongs to a building's page.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The member whose footprint has the highest precedence.
    Anchor,
    /// A member that refers to the anchor's ID.
    SameKey,
    /// A member that has the anchor's name and overlaps its outline.
    SameName,
    /// A member whose outline matches the anchor's.
    SameOutline,
    /// A member whose outline matches the anchor's after a translation of a few metres.
    #[serde(rename = "same_shape")]
    SameOutlineAfterOffset,
    /// A member with the same footprint in a neighbouring municipality's survey.
    #[serde(rename = "same_survey")]
    NeighbourSurvey,
    /// A member by a reviewer's decision.
    #[serde(rename = "decided")]
    ManualMatch,
    /// A different outline that overlaps this building more than any other building. Its record key
    /// resolves to this building.
    Related,
    /// A different outline that overlaps this building, but overlaps another one more.
    #[serde(rename = "also_related")]
    SecondaryRelated,
    /// A member until its source withdrew it, or replaced it with a new record.
    #[serde(rename = "former")]
    FormerMember,
    /// A census area, or a table of the Address Base Registry, that locates the building.
    #[serde(rename = "area")]
    LocatingArea,
    /// A member that is only a point inside the footprint.
    #[serde(rename = "point")]
    PointInFootprint,
    /// A row of a [register](Source::is_register) whose name matches this building and no other.
    #[serde(rename = "listed")]
    UniqueNameMatch,
}

/// One record's value for a field of a building.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Claim {
    pub field: Field,
    pub value: Value,
    pub method: Method,
    pub confidence: Confidence,
    /// An index into [`Building::records`].
    pub record_index: usize,
    pub status: ClaimStatus,
    /// When the claim was valid, if that differs from the span of its record.
    #[serde(default)]
    pub span: Option<Box<Span>>,
}

impl Claim {
    /// Extends this claim's own span if `next` makes the same claim for the period that follows it.
    /// Returns whether it did.
    pub fn extend_with(&mut self, next: &Self) -> bool {
        let is_same = (self.field, self.record_index, self.method, self.confidence, self.status)
            == (next.field, next.record_index, next.method, next.confidence, next.status)
            && self.value == next.value;
        match (&mut self.span, &next.span) {
            (Some(span), Some(next_span)) => is_same && span.extend(next_span),
            _ => false,
        }
    }
}

/// A claim is stored as an array in the order of its fields. An absent span is omitted.
impl Serialize for Claim {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut array = serializer.serialize_seq(None)?;
        array.serialize_element(&self.field)?;
        array.serialize_element(&self.value)?;
        array.serialize_element(&self.method)?;
        array.serialize_element(&self.confidence)?;
        array.serialize_element(&self.record_index)?;
        array.serialize_element(&self.status)?;
        if let Some(span) = &self.span {
            array.serialize_element(span)?;
        }
        array.end()
    }
}

/// How a claim compares with the chosen value of its field.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ClaimStatus {
    Chosen,
    Agrees,
    Conflicts,
}

impl Building {
    /// Returns when `claim` was valid: its own span, or else that of its record.
    pub fn get_claim_span<'a>(&'a self, claim: &'a Claim) -> &'a Span {
        const UNBOUNDED_SPAN: &Span = &Span { since: Edition::UNDATED, until: None };
        let record_span = self.records.get(claim.record_index).map(|record| &record.span);
        claim.span.as_deref().or(record_span).unwrap_or(UNBOUNDED_SPAN)
    }

    /// Returns whether `span` includes the present, or the last values of a building that is gone.
    pub fn is_latest(&self, span: &Span) -> bool {
        self.gone.as_ref().map_or(span.is_open(), |last_span| span.contains(&last_span.since))
    }

    /// Keeps the records and claims that were valid at `as_of`. For `None`, it keeps the current ones,
    /// or the last ones of a building that is gone. Returns whether each record was kept.
    pub fn filter_as_of(&mut self, as_of: Option<&Edition>) -> Vec<bool> {
        let as_of = as_of.or(self.gone.as_ref().map(|last_span| &last_span.since)).cloned();
        let is_valid = |span: &Span| match &as_of {
            Some(edition) => span.contains(edition),
            None => span.is_open(),
        };
        let is_kept: Vec<_> = self.records.iter().map(|record| is_valid(&record.span)).collect();
        if self.claims.iter().all(|claim| claim.span.is_none()) && !is_kept.contains(&false) {
            return is_kept;
        }
        let valid_claims = self.claims.iter().filter(|claim| is_valid(self.get_claim_span(claim)));
        self.claims = valid_claims
            .map(|claim| Claim {
                span: Some(Box::new(self.compute_value_span(claim))),
                record_index: is_kept.iter().take(claim.record_index).filter(|&&kept| kept).count(),
                ..claim.clone()
            })
            .collect();
        self.records.retain(|record| is_valid(&record.span));
        is_kept
    }

    /// Returns the building with only its current values, or its last ones if it is gone.
    pub fn into_latest(mut self) -> Self {
        self.filter_as_of(None);
        self
    }

    /// Returns the period in which the value of `claim` had the same status, across record versions.
    fn compute_value_span(&self, claim: &Claim) -> Span {
        let equal_claims = self.claims.iter().filter(|other| {
            (other.field, other.status, &other.value) == (claim.field, claim.status, &claim.value)
        });
        let spans =
            Span::merge_all(equal_claims.map(|other| self.get_claim_span(other).clone()).collect());
        let claim_span = self.get_claim_span(claim);
        spans
            .into_iter()
            .rfind(|span| span.contains(&claim_span.since))
            .unwrap_or_else(|| claim_span.clone())
    }

    /// Returns the currently chosen value of `field`, for a building that has not been filtered.
    pub fn get_current_value(&self, field: Field) -> Option<&Value> {
        self.claims
            .iter()
            .find(|claim| claim.field == field && self.get_claim_span(claim).is_open())
            .map(|claim| &claim.value)
    }

    /// Returns the chosen claim of `field`, for a building that has been filtered to one time.
    pub fn get_chosen_claim(&self, field: Field) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.field == field)
    }

    /// Returns the chosen value of `field`, for a building that has been filtered to one time.
    pub fn get_value(&self, field: Field) -> Option<&Value> {
        self.get_chosen_claim(field).map(|claim| &claim.value)
    }

    /// Returns the entries that any member gives for the hazard `field`, the most severe first, for a
    /// building that has been filtered to one time. The chosen claim alone can lack another member's
    /// river, or its deeper flood at the planned rainfall.
    pub fn merge_hazard_claims(&self, field: Field) -> Option<Cow<'_, Value>> {
        let claims = self.claims.iter().filter(move |claim| claim.field == field);
        let values = claims.map(|claim| &claim.value);
        if values.clone().nth(1).is_none() {
            return self.get_value(field).map(Cow::Borrowed);
        }
        Value::merge_hazards(values).map(Cow::Owned)
    }

    /// Returns the chosen municipality.
    pub fn municipality(&self) -> Option<Municipality> {
        self.get_value(Field::Municipality)?.code()?.parse().ok()
    }

    /// Returns the chosen footprint.
    pub fn footprint(&self) -> Option<&Shape> {
        self.get_value(Field::Footprint)?.as_shape()
    }
}

impl SourceRecordRef {
    /// Returns the source that the record's key starts with.
    pub fn source(&self) -> Option<Source> {
        Source::from_record_key(&self.key)
    }
}

impl Role {
    /// Returns whether the record describes the building itself, not a neighbour or a containing area.
    pub fn is_member(self) -> bool {
        !self.is_related() && self != Self::LocatingArea
    }

    /// Returns whether the record is valid on the page only while the building has an outline.
    pub fn follows_building(self) -> bool {
        matches!(self, Self::LocatingArea | Self::PointInFootprint | Self::UniqueNameMatch)
    }

    /// Returns whether the record overlaps the building without matching it.
    pub fn is_related(self) -> bool {
        matches!(self, Self::Related | Self::SecondaryRelated)
    }

    /// Returns whether the record's key resolves to this building. A key resolves to exactly one building.
    pub fn resolves_to_building(self) -> bool {
        self.is_member() || self == Self::Related
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_citation_ref_is_stored_as_an_array() {
        let citation_ref = CitationRef { retrieval_id: RetrievalId(7), version: 2 };
        assert_eq!(serde_json::to_string(&citation_ref).unwrap(), "[7,2]");
        assert_eq!(serde_json::from_str::<CitationRef>("[7,2]").unwrap(), citation_ref);
    }

    #[test]
    fn the_hazards_of_all_members_are_merged() {
        let json = r#"{"records": [], "claims": [
            ["flood", {"depths": [["A", null, "L2", 3.0, 3.0, null, null]]}, "stated", "high", 0, "chosen"],
            ["flood", {"depths": [["B", null, "L1", 4.0, 4.0, null, null]]}, "stated", "high", 1, "conflicts"],
            ["landslide", {"zones": [["special_warning", null]]}, "stated", "high", 1, "chosen"],
            ["landslide", {"zones": [["warning", null]]}, "stated", "high", 0, "conflicts"]
        ]}"#;
        let building: Building = serde_json::from_str(json).unwrap();
        let flood = building.merge_hazard_claims(Field::Flood).unwrap();
        let entries = flood.as_inundations().unwrap().entries();
        let rivers: Vec<_> = entries.iter().map(|entry| entry.name.as_deref()).collect();
        assert_eq!(rivers, [Some("B"), Some("A")]);
        let landslide = building.merge_hazard_claims(Field::Landslide).unwrap();
        assert_eq!(landslide.as_landslide_zones().unwrap().len(), 2);
        assert_eq!(building.merge_hazard_claims(Field::Tsunami), None);
    }

    #[test]
    fn filtering_keeps_the_record_version_that_was_valid() {
        let json = r#"{
            "records": [
                {"key": "plateau:1", "role": "anchor", "span": ["2020", "2022"]},
                {"key": "plateau:1", "role": "anchor", "span": ["2022"]}
            ],
            "claims": [
                ["floors_above", 2, "stated", "high", 0, "chosen"],
                ["floors_above", 3, "stated", "high", 1, "chosen"]
            ]
        }"#;
        let mut building: Building = serde_json::from_str(json).unwrap();
        let latest = building.clone().into_latest();
        assert_eq!(latest.get_value(Field::FloorsAbove), Some(&Value::Integer(3)));
        assert_eq!(latest.claims[0].record_index, 0);
        assert_eq!(building.filter_as_of(Some(&Edition::from_year(2021))), [true, false]);
        assert_eq!(building.get_value(Field::FloorsAbove), Some(&Value::Integer(2)));
    }
}
