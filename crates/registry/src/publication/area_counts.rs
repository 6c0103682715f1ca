//! Maintains the number of buildings in each prefecture, municipality and town by source, so that queries
//! need not count them.

use std::collections::BTreeMap;

use anyhow::Result;
use tochi_model::{Building, BuildingNumber, CitationRef, Field, Role, Value};
use tochi_query::coverage::list_ancestry;
use tochi_store::Tx;

use crate::db;
use crate::db::pages::{AreaCountDelta, AreaCountKey, CitationSummary, EncodedRetrievalIds};

/// What one active building adds to the counts.
#[derive(Default, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct AreaContribution {
    /// The code of the machi-aza, or else of the municipality, or an empty string.
    pub area_code: String,
    /// One retrieval for each current source of the building.
    pub retrievals: EncodedRetrievalIds,
    municipality_name: Option<String>,
    town_name: Option<String>,
}

impl AreaContribution {
    /// `citations` has one reference for each record of `building`.
    pub fn new(building: &Building, citations: &[CitationRef]) -> Self {
        let municipality = building.get_current_value(Field::Municipality);
        let town = building.get_current_value(Field::MachiAza);
        let municipality_code = municipality.and_then(Value::code).unwrap_or_default();
        let town_code =
            town.and_then(Value::code).filter(|code| code.starts_with(municipality_code));

        let mut retrieval_by_source = BTreeMap::new();
        for (record, citation) in building.records.iter().zip(citations) {
            if record.span.is_open()
                && (record.role.is_member() || record.role == Role::LocatingArea)
            {
                retrieval_by_source.entry(record.source()).or_insert(citation.retrieval_id);
            }
        }
        Self {
            area_code: town_code.unwrap_or(municipality_code).into(),
            retrievals: EncodedRetrievalIds::new(retrieval_by_source.into_values()),
            municipality_name: municipality.and_then(Value::as_text).map(str::to_owned),
            town_name: town.and_then(Value::as_text).map(str::to_owned),
        }
    }
}

/// Subtracts the contributions of the current pages of `replaced`, and adds those of `added`.
pub fn update_area_counts<'a>(
    tx: &dyn Tx,
    replaced: &[BuildingNumber],
    added: impl Iterator<Item = &'a AreaContribution>,
) -> Result<()> {
    let removed: Vec<_> = db::pages::list_counted_pages(tx, replaced)?
        .into_iter()
        .map(|page| AreaContribution {
            area_code: page.area_code,
            retrievals: page.retrievals,
            ..AreaContribution::default()
        })
        .collect();
    // Many buildings have equal contributions, so they are counted together.
    let mut net_counts = BTreeMap::<&AreaContribution, i64>::new();
    for contribution in &removed {
        *net_counts.entry(contribution).or_default() -= 1;
    }
    for contribution in added {
        *net_counts.entry(contribution).or_default() += 1;
    }
    let retrieval_lists = net_counts
        .keys()
        .map(|contribution| contribution.retrievals.decode())
        .collect::<Result<Vec<_>>>()?;
    let citations: BTreeMap<_, _> =
        db::pages::list_citation_summaries(tx, &retrieval_lists.concat())?
            .into_iter()
            .map(|citation| (citation.id, citation))
            .collect();

    // An empty source and edition select the row that counts the buildings of all sources.
    let all_sources = CitationSummary::default();
    let mut deltas = BTreeMap::<_, AreaCountDelta<'_>>::new();
    for ((contribution, count), retrievals) in net_counts.into_iter().zip(retrieval_lists) {
        // The levels are the prefecture, whose name is not stored, the municipality and the town.
        let names =
            [None, contribution.municipality_name.as_deref(), contribution.town_name.as_deref()];
        for citation in retrievals.iter().filter_map(|id| citations.get(id)).chain([&all_sources]) {
            let CitationSummary { source, edition, retrieved_at, .. } = citation;
            for ((parent_code, area_code), name) in
                list_ancestry(&contribution.area_code).zip(names)
            {
                let delta = deltas
                    .entry(AreaCountKey { parent_code, area_code, source, edition })
                    .or_default();
                delta.name = name.or(delta.name);
                delta.building_count += count;
                delta.retrieved_at = delta.retrieved_at.max(*retrieved_at);
            }
        }
    }
    db::pages::apply_area_count_deltas(tx, deltas)
}
