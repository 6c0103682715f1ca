//! Determines which publishers `tochi gather --check` tests.

use anyhow::Result;
use tochi_model::Source;
use tochi_sources::{AreaQuery, CheckPlan, DataSource, RecipeCatalog};

use super::gather_request::{AreaQueries, GatherRequest, Prerequisites};

impl GatherRequest {
    /// Returns what the run would request from the publishers.
    pub fn plan_check(&self, recipes: &RecipeCatalog) -> Result<CheckPlan> {
        let layers = self.list_requested_layers(recipes)?;
        let Prerequisites { needs_areas, needs_extents } = self.find_prerequisites(&layers)?;
        let queries = self.parse_areas()?;
        let needs_municipality_table = needs_areas && queries.needs_municipality_table();
        let AreaQueries { included, .. } = queries;
        let requested = self.list_requested_sources();
        let is_used = |source: Source| {
            requested.contains(&source)
                || (source.has_address_tables() && needs_municipality_table)
                || (source.has_small_areas() && needs_extents)
                || (source.has_photos() && requested.iter().copied().any(Source::has_linked_items))
        };
        let sources = Source::ALL.into_iter().filter(|&source| is_used(source));
        Ok(CheckPlan {
            sources: sources
                .map(DataSource::from)
                .chain(layers.into_iter().map(DataSource::Layer))
                .collect(),
            named: self.sources.clone(),
            municipality: included.iter().find_map(|query| match query {
                AreaQuery::Code(code) if !query.needs_municipality_table() => Some(*code),
                _ => None,
            }),
            needs_municipality_table,
            is_table_source_selected: requested.iter().copied().any(Source::has_address_tables),
            needs_mesh_list: needs_areas
                && included.iter().any(|query| matches!(query, AreaQuery::Mesh(_))),
        })
    }
}
