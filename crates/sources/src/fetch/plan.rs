//! Plans the downloads of the registry sources for each step of `tochi gather`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tochi_model::Source;
use tochi_model::census::list_census_municipalities;

use crate::area::Area;
use crate::http::{Client, DownloadBatch, DownloadSpec};
use crate::registry::iter_registry_sources;
use crate::source::{DownloadPlan, PlanContext, RegistrySource};

/// Fails if the sources `named` in `--source` cannot be gathered together.
pub fn validate_source_selection(named: &[Source]) -> Result<()> {
    iter_selected(named).try_for_each(|source| source.validate_selection(named))
}

/// Plans the downloads that resolve the names of areas. Returns `None` if their source is not
/// `selected`, unless `is_required` is true.
pub fn plan_municipality_table(selected: &[Source], is_required: bool) -> Option<DownloadPlan> {
    let sources =
        iter_registry_sources().filter(|source| is_required || selected.contains(&source.source()));
    let plan = plan_distinct_files(sources.flat_map(RegistrySource::plan_municipality_table));
    (!plan.batches.is_empty()).then_some(plan)
}

/// Plans the downloads of the boundaries and addresses of `areas`.
pub fn plan_boundaries(
    client: &Client<'_>,
    selected: &[Source],
    areas: &BTreeSet<Area>,
) -> DownloadPlan {
    // A mesh code can resolve to a government-designated city (政令指定都市), but the publishers have
    // files only for its wards.
    let mut municipalities: Vec<_> = areas.iter().map(|area| area.municipality).collect();
    municipalities.retain(|&code| code.designated_city() != Some(code));
    municipalities.dedup();
    let boundaries =
        municipalities.iter().copied().flat_map(list_census_municipalities).flat_map(|code| {
            iter_registry_sources().flat_map(move |source| source.plan_boundaries(code))
        });
    let addresses =
        iter_selected(selected).flat_map(|source| source.plan_addresses(client, &municipalities));
    plan_distinct_files(boundaries.chain(addresses))
}

/// Plans the downloads of each selected source for the gathered areas.
pub fn plan_area_downloads(context: &PlanContext<'_>) -> Result<DownloadPlan> {
    let mut plan = DownloadPlan::default();
    for (area, _) in context.extents.iter().filter(|(_, extent)| extent.is_empty()) {
        plan.errors.push(format!(
            "{area}: its boundary is not loaded, so what is fetched by place is skipped there"
        ));
    }
    for source in iter_selected(context.selected) {
        source.plan_requests(context, &mut plan)?;
    }
    for batch in plan.batches.extract_if(.., |batch| batch.specs.is_empty()) {
        plan.diagnostics.add("datasets that have no file in the area", batch.name);
    }
    Ok(plan)
}

/// Removes the `batches` that the buildings do not wait for, and returns them grouped by source.
///
/// Files of footprints stay. A query for footprints stays only if there is no such file, because a busy
/// query service can take minutes, and its area is small enough to be consolidated twice.
pub fn split_off_later_runs(batches: &mut Vec<DownloadBatch>) -> Vec<Vec<DownloadBatch>> {
    let get_source = |batch: &DownloadBatch| batch.specs.first()?.request.source.source();
    let has_footprints =
        |batch: &DownloadBatch| get_source(batch).is_some_and(Source::has_footprints);
    let is_query = |batch: &DownloadBatch| batch.specs.iter().any(|spec| spec.bounds.is_some());
    let has_footprint_files = batches.iter().any(|batch| has_footprints(batch) && !is_query(batch));
    let is_later =
        |batch: &DownloadBatch| !has_footprints(batch) || (has_footprint_files && is_query(batch));

    let mut later_runs = BTreeMap::<_, Vec<_>>::new();
    for batch in batches.extract_if(.., |batch| is_later(batch)) {
        later_runs.entry(get_source(&batch)).or_default().push(batch);
    }
    later_runs.into_values().collect()
}

/// Plans the downloads whose listing is slow, and so is made only after the buildings are published.
/// It has watches only if a source's listing succeeded.
pub fn plan_separate_downloads(context: &PlanContext<'_>) -> Result<DownloadPlan> {
    let mut plan = DownloadPlan::default();
    for source in iter_selected(context.selected) {
        source.plan_separate_requests(context, &mut plan)?;
    }
    Ok(plan)
}

/// Iterates over the `selected` sources in catalog order.
fn iter_selected(selected: &[Source]) -> impl Iterator<Item = &'static dyn RegistrySource> {
    iter_registry_sources().filter(|source| selected.contains(&source.source()))
}

/// Plans one download for each distinct file name. Two wards can share a file.
fn plan_distinct_files(specs: impl Iterator<Item = DownloadSpec>) -> DownloadPlan {
    let by_name: BTreeMap<_, _> = specs.map(|spec| (spec.request.name.clone(), spec)).collect();
    let mut plan = DownloadPlan::default();
    for spec in by_name.into_values() {
        plan.add_watched(spec);
    }
    plan
}

#[cfg(test)]
mod tests {
    use tochi_geo::Bounds;

    use super::*;
    use crate::http::Request;

    #[test]
    fn commons_can_be_selected_only_with_wikidata() {
        assert!(validate_source_selection(&[Source::Commons]).is_err());
        assert!(validate_source_selection(&[Source::Commons, Source::Wikidata]).is_ok());
    }

    #[test]
    fn municipality_table_is_planned_if_selected_or_required() {
        assert!(plan_municipality_table(&[Source::Osm], false).is_none());
        assert!(plan_municipality_table(&[Source::Osm], true).is_some());
        assert!(plan_municipality_table(&[Source::Abr], false).is_some());
    }

    #[test]
    fn a_footprint_query_is_later_only_if_a_file_has_footprints() {
        let build_spec = |source: Source| DownloadSpec {
            bounds: (source != Source::Plateau).then_some(Bounds::EMPTY),
            ..Request::from_url(source, "https://m.example/", source.name()).into()
        };
        let list_names = |batches: &Vec<DownloadBatch>| {
            batches.iter().map(|batch| batch.name.as_str()).collect::<Vec<_>>().join(" ")
        };
        let split_into_runs = |sources: &[Source]| {
            let mut batches = sources.iter().map(|&source| build_spec(source).into()).collect();
            let later_runs = split_off_later_runs(&mut batches);
            std::iter::once(&batches).chain(&later_runs).map(list_names).collect::<Vec<_>>()
        };
        let [plateau, osm, wikidata] = [Source::Plateau, Source::Osm, Source::Wikidata];
        assert_eq!(split_into_runs(&[plateau, osm, wikidata]), ["plateau", "osm", "wikidata"]);
        assert_eq!(split_into_runs(&[osm, wikidata]), ["osm", "wikidata"]);
    }
}
