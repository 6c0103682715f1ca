//! Names the differences between two versions of a building, for the change feed.

use std::collections::BTreeSet;

use tochi_model::{Building, ClaimStatus, Field, Role, Value};

/// Returns the names of the fields whose current values or conflicts differ, followed by `records`
/// and `gone` if those differ.
///
/// If nothing current differs, the result is `history` if a past value differs, or else `editions`, which
/// means that only the cited source editions have changed.
pub fn list_changed_fields(old: &Building, new: &Building) -> Vec<&'static str> {
    let has_same_history = old == new;
    let [old, new] = [old, new].map(|building| building.clone().into_latest());
    let fields: BTreeSet<_> =
        old.claims.iter().chain(&new.claims).map(|claim| claim.field).collect();
    let mut names: Vec<_> = fields
        .into_iter()
        .filter(|&field| !summarize_claims(&old, field).eq(summarize_claims(&new, field)))
        .map(Field::name)
        .collect();
    if !summarize_records(&old).eq(summarize_records(&new)) {
        names.push("records");
    }
    if old.gone.is_some() != new.gone.is_some() {
        names.push("gone");
    }
    if names.is_empty() {
        names.push(if has_same_history { "editions" } else { "history" });
    }
    names
}

/// Returns the value, whether it is an estimate, and the status of each claim of `field`.
fn summarize_claims(
    building: &Building,
    field: Field,
) -> impl Iterator<Item = (&Value, bool, ClaimStatus)> {
    let claims = building.claims.iter().filter(move |claim| claim.field == field);
    claims.map(|claim| (&claim.value, claim.method.is_estimate(), claim.status))
}

/// Returns the key, the role and the name of each record.
fn summarize_records(building: &Building) -> impl Iterator<Item = (&str, Role, Option<&str>)> {
    building.records.iter().map(|record| (record.key.as_str(), record.role, record.name.as_deref()))
}

#[cfg(test)]
mod tests {
    use tochi_model::{Claim, Confidence, Method};

    use super::*;

    fn make_named_building(name: &str) -> Building {
        let claim = Claim {
            field: Field::Name,
            value: name.into(),
            method: Method::Stated,
            confidence: Confidence::High,
            record_index: 0,
            status: ClaimStatus::Chosen,
            span: None,
        };
        Building { claims: vec![claim], ..Building::default() }
    }

    #[test]
    fn a_changed_value_is_reported_by_its_field_name() {
        assert_eq!(
            list_changed_fields(&make_named_building("A"), &make_named_building("B")),
            ["name"]
        );
    }

    #[test]
    fn equal_buildings_differ_only_in_their_editions() {
        let building = make_named_building("A");
        assert_eq!(list_changed_fields(&building, &building), ["editions"]);
    }
}
