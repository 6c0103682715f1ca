//! The history of a building along both time axes: what was true when, and what was recorded when.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use tochi_model::{AssetId, ClaimStatus, Field};
use tochi_store::Tx;
use utoipa::ToSchema;

use super::view::{ValueView, build_record_views};
use crate::buildings::feed;
use crate::buildings::feed::FeedEntry;
use crate::buildings::pages::Page;

/// The values that a building has had, and the versions of its page.
#[derive(Serialize, ToSchema)]
pub struct History<'a> {
    pub id: AssetId,
    /// Each field's chosen values, the oldest first.
    pub fields: BTreeMap<Field, Vec<ValueView<'a>>>,
    /// Each version that was recorded, the oldest first.
    pub versions: &'a [FeedEntry],
}

/// Returns the feed entries of the building of `page`, up to and including that page's own.
pub fn list_versions(tx: &dyn Tx, page: &Page) -> Result<Vec<FeedEntry>> {
    feed::list_building_entries(tx, page.id, Some(page.recorded_at))
}

impl<'a> History<'a> {
    /// Builds the history of `page`, which must not have been filtered to one time.
    pub fn new(page: &'a Page, versions: &'a [FeedEntry]) -> Result<Self> {
        let building = &page.building;
        let records = build_record_views(page)?;
        let mut chosen: Vec<_> =
            building.claims.iter().filter(|claim| claim.status == ClaimStatus::Chosen).collect();
        chosen.sort_by_key(|claim| &building.get_claim_span(claim).since);
        let mut fields = BTreeMap::<_, Vec<ValueView<'a>>>::new();
        for claim in chosen {
            let mut value = ValueView::new(page, claim, &records)?;
            let values = fields.entry(claim.field).or_default();
            // Consecutive equal values become one row, which cites the latest edition.
            if let Some(previous) = values
                .pop_if(|previous| previous.value == value.value && previous.until == value.since)
            {
                value.since = previous.since;
            }
            values.push(value);
        }
        Ok(Self { id: page.id, fields, versions })
    }
}
