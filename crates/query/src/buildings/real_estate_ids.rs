//! The lookup of buildings by their [`RealEstateId`].
//!
//! PLATEAU assigns these by probabilistic matching, so several buildings can have the same one. They
//! are indexed with the record keys, from which they differ by having no colon.

use tochi_model::{AssetId, Building, Field, RealEstateId};

/// The error for a real estate ID that does not identify one building.
#[derive(Debug, thiserror::Error)]
#[error(
    "several buildings have the real estate ID {id}: {}",
    .candidates.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
)]
pub struct AmbiguousIdError {
    pub id: RealEstateId,
    pub candidates: Vec<AssetId>,
}

/// Returns the real estate IDs that the members of `building` give it now, or last gave it if it is gone.
pub fn list_real_estate_ids(building: &Building) -> impl Iterator<Item = &str> {
    let claims = building.claims.iter().filter(|claim| {
        claim.field == Field::RealEstateId && building.is_latest(building.get_claim_span(claim))
    });
    claims.filter_map(|claim| claim.value.as_text())
}
