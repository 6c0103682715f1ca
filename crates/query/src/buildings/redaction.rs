//! Hides, in past versions of a building (pages), the values that the operator has since withdrawn.
//!
//! This applies to a [redactable](Source::is_redactable) source, which is the operator's own
//! spreadsheet, called the sheet here. Stored pages never change, so a past page is filtered when it is
//! read: it shows a field of a sheet row only while that row publishes the field on a current page.

use std::collections::BTreeSet;

use anyhow::Result;
use tochi_model::{
    Building, Claim, ClaimStatus, FeedCursor, Field, Source, SourceRecordRef, Span, precedence,
};
use tochi_store::{SiteSetting, Tx};

/// A row's record key, a field, and whether the value is an estimate. An estimate reveals the field
/// that it is derived from, so it does not count as the stated value of the same field.
type SheetField = (String, Field, bool);

/// The set of fields that the sheet's rows publish on a given set of pages.
#[derive(Default)]
pub struct PublicFields(BTreeSet<SheetField>);

fn is_sheet_row(record: &SourceRecordRef) -> bool {
    record.source().is_some_and(Source::is_redactable)
}

/// Returns the sheet's field that `claim` comes from, or `None` for a claim of any other source.
fn get_sheet_field(building: &Building, claim: &Claim) -> Option<SheetField> {
    let row = building.records.get(claim.record_index).filter(|record| is_sheet_row(record))?;
    Some((row.key.clone(), claim.field, claim.method.is_estimate()))
}

/// Returns the record keys of the sheet rows that `building` cites.
pub fn list_sheet_rows(building: &Building) -> Vec<&str> {
    let rows = building.records.iter().filter(|record| is_sheet_row(record));
    rows.map(|row| row.key.as_str()).collect()
}

impl PublicFields {
    /// Collects the fields of the sheet that `buildings` have claims for.
    pub fn from_pages<'a>(buildings: impl IntoIterator<Item = &'a Building>) -> Self {
        let fields = buildings.into_iter().flat_map(|building| {
            building.claims.iter().filter_map(|claim| get_sheet_field(building, claim))
        });
        Self(fields.collect())
    }

    /// Returns whether every field of `other` is also in this set.
    pub fn includes(&self, other: &Self) -> bool {
        self.0.is_superset(&other.0)
    }

    /// Removes from `building` each sheet value that is not in this set, and each sheet row that has no
    /// value left. Returns, for each original record of `building`, whether it is kept.
    pub fn redact(&self, building: &mut Building) -> Vec<bool> {
        let is_hidden = |building: &Building, claim: &Claim| {
            get_sheet_field(building, claim).is_some_and(|field| !self.0.contains(&field))
        };
        let (hidden, visible): (Vec<_>, Vec<_>) = std::mem::take(&mut building.claims)
            .into_iter()
            .partition(|claim| is_hidden(building, claim));
        building.claims = visible;
        for field in BTreeSet::from_iter(hidden.iter().map(|claim| claim.field)) {
            rerank_claims(building, field);
        }

        let has_claim = |index| building.claims.iter().any(|claim| claim.record_index == index);
        let records = building.records.iter().enumerate();
        let is_kept: Vec<_> =
            records.map(|(index, record)| !is_sheet_row(record) || has_claim(index)).collect();
        for claim in &mut building.claims {
            claim.record_index =
                is_kept.iter().take(claim.record_index).filter(|&&kept| kept).count();
        }
        let mut flags = is_kept.iter();
        building.records.retain(|_| flags.next() == Some(&true));
        is_kept
    }
}

/// Ranks the remaining claims of `field` again, for each period. Their old status would reveal whether
/// they agreed with the hidden value.
fn rerank_claims(building: &mut Building, field: Field) {
    let claims: Vec<_> = building.claims.extract_if(.., |claim| claim.field == field).collect();
    let mut ranked = Vec::<Claim>::new();
    for period in
        Span::split_at_boundaries(claims.iter().map(|claim| building.get_claim_span(claim)))
    {
        let mut valid_claims: Vec<_> = claims
            .iter()
            .filter(|claim| building.get_claim_span(claim).contains(&period.since))
            .map(|claim| Claim { span: Some(period.clone().into()), ..claim.clone() })
            .collect();
        precedence::resolve_claims(&mut valid_claims, |claim| {
            building.records.get(claim.record_index)?.source()
        });
        for claim in valid_claims {
            if !ranked.iter_mut().any(|earlier| earlier.extend_with(&claim)) {
                ranked.push(claim);
            }
        }
    }
    building.claims.extend(ranked);
    building.claims.sort_by_key(|claim| (claim.field, claim.status != ClaimStatus::Chosen));
}

/// Returns the cursor of the last page that dropped a value of the operator's sheet, if any did.
pub(crate) fn find_last_redaction(tx: &dyn Tx) -> Result<Option<FeedCursor>> {
    let setting = tx.get_setting(SiteSetting::LastRedactionCursor)?;
    Ok(setting.map(|cursor| cursor.parse()).transpose()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sheet's floor area outranks PLATEAU's, which changes in 2022, and OpenStreetMap's.
    fn create_building(sheet_claims: &str) -> Building {
        serde_json::from_str(&format!(
            r#"{{"records": [
                {{"key": "own:book/a", "role": "listed", "span": ["2020"]}},
                {{"key": "plateau:1", "role": "anchor", "span": ["2020", "2022"]}},
                {{"key": "plateau:1", "role": "anchor", "span": ["2022"]}},
                {{"key": "osm:way/1", "role": "same_outline", "span": ["2020"]}}
            ], "claims": [
                {sheet_claims}
                ["floor_area_m2", 100, "stated", "high", 1, "conflicts"],
                ["floor_area_m2", 200, "stated", "high", 2, "conflicts"],
                ["floor_area_m2", 200, "stated", "high", 3, "conflicts"]
            ]}}"#
        ))
        .unwrap()
    }

    const FLOOR_AREA: &str = r#"["floor_area_m2", 4321, "stated", "high", 0, "chosen"],"#;
    const BUILT: &str = r#"["built", 1998, "stated", "high", 0, "chosen"],"#;

    fn list_floor_areas(mut building: Building, year: u16) -> Vec<(String, f64, ClaimStatus)> {
        building.filter_as_of(Some(&tochi_model::Edition::from_year(year)));
        let claims = building.claims.iter().filter(|claim| claim.field == Field::FloorAreaM2);
        claims
            .map(|claim| {
                let key = building.records[claim.record_index].key.clone();
                (key, claim.value.as_number().unwrap(), claim.status)
            })
            .collect()
    }

    #[test]
    fn the_remaining_claims_are_ranked_again_for_each_period() {
        let mut building = create_building(FLOOR_AREA);
        assert_eq!(PublicFields::default().redact(&mut building), [false, true, true, true]);
        assert_eq!(
            list_floor_areas(building.clone(), 2021),
            [
                ("plateau:1".into(), 100.0, ClaimStatus::Chosen),
                ("osm:way/1".into(), 200.0, ClaimStatus::Conflicts)
            ]
        );
        assert_eq!(
            list_floor_areas(building, 2023),
            [
                ("plateau:1".into(), 200.0, ClaimStatus::Chosen),
                ("osm:way/1".into(), 200.0, ClaimStatus::Agrees)
            ]
        );
    }

    #[test]
    fn a_field_that_is_still_public_keeps_its_row() {
        let mut building = create_building(&format!("{BUILT}{FLOOR_AREA}"));
        let public = PublicFields::from_pages([&create_building(BUILT)]);
        assert_eq!(public.redact(&mut building), [true; 4]);
        assert!(building.get_value(Field::Built).is_some());
        assert_eq!(list_floor_areas(building, 2021)[0].1, 100.0);
    }
}
