//! The state of one `tochi gather`, and its preparatory phases: resolving the areas, and loading their
//! boundaries and addresses.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, ensure};
use indicatif::DecimalBytes;
use tochi_geo::{MeshCode, Municipality};
use tochi_model::{Diagnostics, RunId, Source};
use tochi_query::geocode::gazetteer::Gazetteer;
use tochi_registry::db::units::{self, UnitState};
use tochi_sources::{
    Area, AreaExtents, AreaPart, AreaQuery, Client, DownloadBatch, DownloadPlan, SourceWatch,
};

use super::drain_scope;
use super::gather_areas::{self, MunicipalityList};
use super::gather_request::{AreaQueries, GatherRequest};
use crate::context::Context;
use crate::db::{ReadOnlyDatabase, areas, downloads, runs};
use crate::job::DrainScope;
use crate::notices::{self, Watch};
use crate::schedule::{self, dead_letters};

/// How a run relates to the others of its command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RunKind {
    Ordinary,
    /// The buildings wait for it, so its downloads precede all others.
    Urgent,
    /// It adds to the buildings of this parent run.
    FollowUp(RunId),
}

/// The state of one `tochi gather`.
pub(super) struct GatherPlanner<'a> {
    pub request: &'a GatherRequest,
    pub context: &'a Context<'a>,
    pub client: Client<'a>,
    /// The selected registry sources.
    pub sources: Vec<Source>,
    /// The runs to report on.
    pub runs: Vec<RunId>,
    /// The errors of single sources, which do not stop the others.
    pub errors: Vec<String>,
    pub diagnostics: Diagnostics,
}

impl GatherPlanner<'_> {
    /// Resolves the requested areas to municipalities or parts of them, after loading the table of
    /// municipalities if that is needed.
    pub fn resolve_areas(&mut self) -> Result<BTreeSet<Area>> {
        let queries = self.request.parse_areas()?;
        let needs_table = queries.needs_municipality_table();
        let mut fallback_list = None;
        if let Some(plan) = tochi_sources::plan_municipality_table(&self.sources, needs_table) {
            fallback_list = self.load_municipality_table(plan, needs_table)?;
        }
        let AreaQueries { included, excluded } = queries;
        let meshes = included.iter().chain(&excluded).filter_map(|query| match query {
            AreaQuery::Mesh(mesh) => Some(*mesh),
            _ => None,
        });
        let by_mesh = tochi_sources::fetch_mesh_municipalities(&self.client, meshes)?;
        let [included, excluded] = [included, excluded].map(|queries| {
            let areas = queries
                .iter()
                .map(|query| self.resolve_query(query, &by_mesh, fallback_list.as_mut()));
            areas.collect::<Result<Vec<_>>>()
        });
        gather_areas::select_areas(included?, &excluded?.concat(), &mut self.diagnostics)
    }

    /// Ingests the table of municipalities. If that fails and the table `is_required` to resolve the
    /// areas, returns the list of another publisher to use instead.
    fn load_municipality_table(
        &mut self,
        plan: DownloadPlan,
        is_required: bool,
    ) -> Result<Option<MunicipalityList>> {
        let db = &self.context.store.db;
        let run = self.start_run(RunKind::Urgent, &plan.batches)?;
        drain_scope(self.context, DrainScope::Urgent)?;
        let (failed_units, cause) = db.read(|tx| {
            let failed_units = units::list_run_units(tx, run, &[UnitState::Failed])?;
            Ok((failed_units, units::find_first_failure_cause(tx, &[run])?))
        })?;
        let source = failed_units.first().and_then(|unit| unit.source.source());
        let (Some(source), Some(cause)) = (source, cause) else {
            self.save_source_watches(plan.watches)?;
            return Ok(None);
        };
        let list = if is_required { self.fetch_fallback_list(&cause)? } else { None };
        if list.is_some() && !self.sources.contains(&source) {
            // The table was requested only for the names, so no selected source is missing.
            let unit_ids: Vec<_> = failed_units.iter().map(|unit| unit.id).collect();
            db.write(|tx| dead_letters::discard_unit_dead_letters(tx, &unit_ids))?;
            self.runs.pop();
            self.context.progress.print_message(&format!("{} is not used: {cause}", source.name()));
            return Ok(list);
        }
        self.save_source_watches(plan.watches)?;
        // Each further request would fail too, and its retries would delay the buildings.
        if failed_units.len() == plan.batches.len() && self.sources.contains(&source) {
            self.sources.retain(|&selected| selected != source);
            let message =
                "sources whose other files are skipped, since their first requests failed";
            self.diagnostics.add(message, source.name());
        }
        Ok(list)
    }

    /// Downloads the list that replaces the table, which has failed with `table_error`. If the list
    /// fails too, returns `None` if an earlier table is stored, and otherwise an error.
    fn fetch_fallback_list(&mut self, table_error: &str) -> Result<Option<MunicipalityList>> {
        const LIST_NAME: &str = "the list of municipalities of 国土数値情報";
        match tochi_sources::fetch_municipalities(&self.client) {
            Ok(cities) => {
                self.diagnostics.add("tables that resolved the areas instead", LIST_NAME);
                Ok(Some(MunicipalityList::new(cities)))
            }
            Err(error) if has_gazetteer(self.select_gazetteer_db()?)? => {
                self.errors.push(format!("skipped {LIST_NAME}: {error:#}"));
                Ok(None)
            }
            Err(error) => Err(anyhow!(
                "no table of municipalities is available, so an area must be a municipality's code, \
                 such as 13101 ({table_error}; {error:#})"
            )),
        }
    }

    /// Returns the database that has the table of municipalities. The temporary store of a dry run has
    /// it only if it differs from the real store's.
    fn select_gazetteer_db(&self) -> Result<ReadOnlyDatabase<'_>> {
        let target = ReadOnlyDatabase::new(&self.context.store.db);
        Ok(if has_gazetteer(target)? { target } else { self.context.baseline_db() })
    }

    fn resolve_query(
        &self,
        query: &AreaQuery<'_>,
        municipalities_by_mesh: &BTreeMap<MeshCode, BTreeSet<Municipality>>,
        fallback_list: Option<&mut MunicipalityList>,
    ) -> Result<Vec<Area>> {
        if let AreaQuery::Mesh(mesh) = *query {
            let to_area = |&municipality| Area { municipality, part: AreaPart::Mesh(mesh) };
            return Ok(municipalities_by_mesh[&mesh].iter().map(to_area).collect());
        }
        if let Some(list) = fallback_list {
            return list.resolve_query(query);
        }
        self.select_gazetteer_db()?.read(|tx| {
            let mut gazetteer = Gazetteer::open(tx)?;
            ensure!(
                !query.needs_municipality_table() || !gazetteer.is_empty(),
                "the table of municipalities is held, as `tochi hold list` explains; until it is \
                 loaded, an area must be a municipality's code, such as 13101"
            );
            gather_areas::resolve_query(&mut gazetteer, query)
        })
    }

    /// Ingests the boundaries and addresses of `requested_areas`, and returns the bounding boxes of each.
    pub fn load_extents(&mut self, requested_areas: &BTreeSet<Area>) -> Result<AreaExtents> {
        let plan = tochi_sources::plan_boundaries(&self.client, &self.sources, requested_areas);
        self.start_plan(RunKind::Urgent, plan)?;
        drain_scope(self.context, DrainScope::Urgent)?;
        self.context.read_all_stores(|transactions| {
            let mut extents = Vec::new();
            for area in requested_areas {
                extents.push((area.clone(), areas::load_area_bounds(transactions, area)?));
            }
            Ok(extents)
        })
    }

    /// Starts a run with the batches of `plan`, and saves its watches.
    pub fn start_plan(&mut self, kind: RunKind, plan: DownloadPlan) -> Result<RunId> {
        let run = self.start_run(kind, &plan.batches)?;
        self.save_source_watches(plan.watches)?;
        Ok(run)
    }

    /// Prints the download size of `batches`, and enqueues them as a new run.
    pub fn start_run(&mut self, kind: RunKind, batches: &[DownloadBatch]) -> Result<RunId> {
        let context = self.context;
        print_download_size(context, batches)?;
        let run = context.store.db.write(|tx| {
            let run = match kind {
                RunKind::FollowUp(parent) => runs::insert_follow_up_run(tx, parent)?,
                RunKind::Ordinary | RunKind::Urgent => {
                    runs::insert_run(tx, &self.request.run_options)?
                }
            };
            schedule::enqueue_downloads(
                tx,
                &context.recipes,
                run,
                batches,
                kind == RunKind::Urgent,
            )?;
            Ok(run)
        })?;
        self.runs.push(run);
        Ok(run)
    }

    fn save_source_watches(&self, watches: Vec<SourceWatch>) -> Result<()> {
        self.save_watches(&watches.into_iter().map(Watch::Source).collect::<Vec<_>>())
    }

    /// Records what has been requested, so that `tochi watch check` can look for updates to it.
    pub fn save_watches(&self, watches: &[Watch]) -> Result<()> {
        let db = &self.context.store.db;
        db.write(|tx| watches.iter().try_for_each(|watch| notices::save_watch(tx, watch)))
    }
}

fn has_gazetteer(db: ReadOnlyDatabase<'_>) -> Result<bool> {
    db.read(|tx| Ok(!Gazetteer::open(tx)?.is_empty()))
}

/// Prints the total size of the files in `batches` that are not cached, if any size is known.
fn print_download_size(context: &Context<'_>, batches: &[DownloadBatch]) -> Result<()> {
    let sizes = context.baseline_db().read(|tx| {
        let mut sizes = Vec::new();
        for batch in batches {
            let uncached = downloads::list_uncached_specs(tx, &context.fetch_settings, batch)?;
            sizes.extend(uncached.iter().map(|(_, spec)| spec.download_size()));
        }
        Ok(sizes)
    })?;
    let known_bytes: u64 = sizes.iter().flatten().sum();
    if known_bytes > 0 {
        let suffix = if sizes.contains(&None) { ", and files whose size is not told" } else { "" };
        let message = format!("to download: about {}{suffix}", DecimalBytes(known_bytes));
        context.progress.print_message(&message);
    }
    Ok(())
}
