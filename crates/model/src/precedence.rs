//! Chooses each field's value among the sources, and marks the others as agreeing or conflicting.
//!
//! A [`Claim`] is one source's value of a field. The sources' ranks are in `source.rs`, and the fields'
//! tolerances in `field/mod.rs`.

use std::cmp::Ordering;

use tochi_address::{AddressKey, build_name_key};
use tochi_geo::Municipality;

use crate::building::{Claim, ClaimStatus};
use crate::field::{Field, Inundation, Rainfall, Tolerance};
use crate::record::{Method, Value};
use crate::source::{FieldGroup, Source, UNRANKED};

/// The source with the best rank for footprints.
const PRIMARY_SOURCE: Source = {
    let mut best = Source::ALL[0];
    let mut index = 1;
    while index < Source::ALL.len() {
        let source = Source::ALL[index];
        if source.get_rank(FieldGroup::Footprint) < best.get_rank(FieldGroup::Footprint) {
            best = source;
        }
        index += 1;
    }
    best
};

/// Returns the sources that have a rank for `field`, the best first.
///
/// ```
/// use tochi_model::{Field, Source, precedence};
///
/// assert_eq!(precedence::get_ranked_sources(Field::Footprint), [Source::Plateau, Source::Osm]);
/// ```
pub fn get_ranked_sources(field: Field) -> Vec<Source> {
    let mut sources = Source::ALL.to_vec();
    sources.retain(|&source| get_rank(field, Some(source)) < UNRANKED);
    sources.sort_by_key(|&source| get_rank(field, Some(source)));
    sources
}

/// Returns whether `source` has the best rank for footprints. Each footprint of the primary source
/// is a separate building.
pub fn is_primary_source(source: Source) -> bool {
    source == PRIMARY_SOURCE
}

/// Sorts `claims` by field and precedence, and sets their status.
///
/// An estimate ranks below any other value, and a reverse geocoder's below any other estimate.
/// Of a hazard's claims, the most severe comes first whatever its source. `get_source` returns the
/// source of a claim. Claims of equal rank keep their order.
pub fn resolve_claims(claims: &mut [Claim], get_source: impl Fn(&Claim) -> Option<Source>) {
    claims.sort_by_key(|claim| claim.field);
    for field_claims in claims.chunk_by_mut(|left, right| left.field == right.field) {
        // Most fields have one claim, for which no key is computed.
        field_claims.sort_by_key(|claim| {
            (
                claim.method.is_estimate(),
                claim.method == Method::ReverseGeocoded,
                get_rank(claim.field, get_source(claim)),
            )
        });
        field_claims.sort_by(|left, right| compare_severity(&right.value, &left.value));
        let [chosen, others @ ..] = field_claims else { continue };
        chosen.status = ClaimStatus::Chosen;
        for other in others {
            other.status = if values_agree(chosen.field, &chosen.value, &other.value) {
                ClaimStatus::Agrees
            } else {
                ClaimStatus::Conflicts
            };
        }
    }
}

/// Orders two values of a hazard by their worst entries: for depths, first at the largest rainfall and
/// then at the planned one. Any other two values are equal.
fn compare_severity(left: &Value, right: &Value) -> Ordering {
    let get_depths = |entry: &Inundation| {
        (entry.depth_min_m, entry.depth_max_m.unwrap_or(f64::INFINITY), entry.duration_h)
    };
    let get_severity = |value: &Value| {
        let depths = [Rainfall::Largest, Rainfall::Planned]
            .map(|rainfall| value.as_inundations()?.find_deepest(rainfall).map(get_depths));
        (depths, value.as_landslide_zones().and_then(|zones| zones.first()?.class))
    };
    get_severity(left).partial_cmp(&get_severity(right)).unwrap_or(Ordering::Equal)
}

/// Parses the code of a coded `value` as a municipality code.
pub fn parse_municipality(value: &Value) -> Option<Municipality> {
    value.code()?.parse().ok()
}

/// Returns the rank of `source` for `field`, or [`UNRANKED`] if it has none.
fn get_rank(field: Field, source: Option<Source>) -> u8 {
    match (source, field.spec().precedence_group) {
        (Some(source), Some(group)) => source.get_rank(group),
        _ => UNRANKED,
    }
}

/// Returns whether `other` is within the tolerance of `field` around `chosen`.
fn values_agree(field: Field, chosen: &Value, other: &Value) -> bool {
    match field.spec().tolerance {
        Tolerance::Exact => chosen == other,
        Tolerance::Numeric { relative, absolute } => {
            chosen.as_number().zip(other.as_number()).is_some_and(|(chosen, other)| {
                (chosen - other).abs() <= absolute.max(chosen * relative)
            })
        }
        Tolerance::MinIou(min_iou) => chosen
            .as_shape()
            .zip(other.as_shape())
            .is_some_and(|(chosen, other)| chosen.iou(other) >= min_iou),
        Tolerance::SameClass => chosen.as_text() == other.as_text(),
        Tolerance::SameName => {
            chosen.as_text().map(build_name_key) == other.as_text().map(build_name_key)
        }
        Tolerance::SameAddress => {
            chosen.as_text().map(AddressKey::from_address)
                == other.as_text().map(AddressKey::from_address)
        }
        Tolerance::CompatibleAddress => {
            chosen.as_text().zip(other.as_text()).is_some_and(|(chosen, other)| {
                AddressKey::from_address(chosen)
                    .is_compatible_with(&AddressKey::from_address(other))
            })
        }
        Tolerance::NestedMunicipality => parse_municipality(chosen)
            .zip(parse_municipality(other))
            .is_some_and(|(chosen, other)| chosen.includes(other) || other.includes(chosen)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::building::ClaimStatus::{Agrees, Chosen, Conflicts};
    use crate::record::Confidence;
    use crate::source::Source::{
        Abr, Edinet, Estat, Green, Jreit, Mankan, Nominatim, Osm, Own, Plateau, Wikidata,
    };

    /// Resolves one claim of `field` for each input, and returns their sources and statuses in order.
    fn resolve(field: Field, inputs: &[(Source, Method, Value)]) -> Vec<(Source, ClaimStatus)> {
        let mut claims: Vec<_> = inputs
            .iter()
            .enumerate()
            .map(|(record_index, (_, method, value))| Claim {
                field,
                value: value.clone(),
                method: *method,
                confidence: Confidence::High,
                record_index,
                status: Chosen,
                span: None,
            })
            .collect();
        resolve_claims(&mut claims, |claim| Some(inputs[claim.record_index].0));
        claims.iter().map(|claim| (inputs[claim.record_index].0, claim.status)).collect()
    }

    #[test]
    fn the_existing_sources_keep_their_relative_order() {
        let cases: [(Field, &[Source]); 8] = [
            (Field::Footprint, &[Plateau, Osm]),
            (Field::HeightM, &[Own, Plateau, Green, Wikidata, Osm]),
            (Field::Built, &[Own, Jreit, Edinet, Green, Plateau, Wikidata, Osm]),
            (Field::Name, &[Own, Jreit, Edinet, Mankan, Wikidata, Osm, Green, Plateau]),
            (Field::Address, &[Own, Abr, Jreit, Edinet, Mankan, Osm, Plateau, Nominatim]),
            (Field::MachiAza, &[Abr, Estat, Plateau, Osm, Nominatim]),
            (Field::Certified, &[Mankan]),
            (Field::ReportedBy, &[Jreit, Edinet]),
        ];
        for (field, expected) in cases {
            let mut sources = get_ranked_sources(field);
            sources.retain(|source| expected.contains(source));
            assert_eq!(sources, expected, "{field:?}");
        }
        assert!(is_primary_source(Plateau));
    }

    #[test]
    fn a_field_is_published_exactly_if_a_source_has_a_rank_for_it() {
        for field in Field::ALL {
            assert_eq!(field.is_published(), !get_ranked_sources(field).is_empty(), "{field:?}");
        }
    }

    #[test]
    fn the_best_ranked_source_is_chosen_and_the_others_are_compared_with_it() {
        let inputs = [
            (Osm, Method::Stated, Value::from(23.0)),
            (Wikidata, Method::Stated, Value::from(21.5)),
            (Plateau, Method::Stated, Value::from(20.0)),
        ];
        assert_eq!(
            resolve(Field::HeightM, &inputs),
            [(Plateau, Chosen), (Wikidata, Agrees), (Osm, Conflicts)]
        );
    }

    #[test]
    fn the_most_severe_hazard_is_chosen_whatever_its_source() {
        for (field, milder, worse) in [
            (
                Field::Flood,
                r#"{"depths": [[null, null, "L1", 9.0, 9.0, null, null], [null, null, "L2", 1.0, 1.0, null, null]]}"#,
                r#"{"depths": [[null, null, "L2", 3.0, 5.0, "3", null]]}"#,
            ),
            (
                Field::Landslide,
                r#"{"zones": [["warning", null]]}"#,
                r#"{"zones": [["special_warning", null]]}"#,
            ),
        ] {
            let inputs = [(Plateau, milder), (Osm, worse)].map(|(source, json)| {
                (source, Method::Stated, serde_json::from_str(json).unwrap())
            });
            assert_eq!(resolve(field, &inputs), [(Osm, Chosen), (Plateau, Conflicts)]);
        }
    }

    #[test]
    fn an_estimate_ranks_below_a_stated_value() {
        let inputs = [
            (Plateau, Method::DefaultHeight, Value::from(3.0)),
            (Osm, Method::Stated, Value::from(9.0)),
        ];
        assert_eq!(resolve(Field::HeightM, &inputs), [(Osm, Chosen), (Plateau, Conflicts)]);
    }

    #[test]
    fn a_reverse_geocoded_address_ranks_below_an_estimate_of_an_unranked_source() {
        let address = Value::from("館林市城町");
        let inputs = [
            (Nominatim, Method::ReverseGeocoded, address.clone()),
            (Estat, Method::AreaNames, address),
        ];
        assert_eq!(resolve(Field::Address, &inputs)[0], (Estat, Chosen));
    }

    #[test]
    fn only_a_height_has_an_absolute_tolerance() {
        assert!(values_agree(Field::HeightM, &Value::from(3.0), &Value::from(4.0)));
        assert!(!values_agree(Field::FloorAreaM2, &Value::from(3.0), &Value::from(4.0)));
    }

    #[test]
    fn different_codes_of_one_class_agree() {
        let plateau_use = Value::coded("411", Some("house"));
        assert!(values_agree(Field::Use, &plateau_use, &Value::coded("detached", Some("house"))));
    }
}
