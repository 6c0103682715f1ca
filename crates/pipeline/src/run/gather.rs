//! Executes `tochi gather`: resolves area names, and enqueues the downloads for those areas.
//!
//! Each phase waits for the previous one: first the table of municipalities, then their boundaries and
//! addresses, then the buildings within those boundaries, and last every other source and layer.
//! The [glossary](crate#terms) defines run, unit, mesh, edition, recipe, filing and watch.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};

use anyhow::{Result, bail};
use indicatif::HumanCount;
use tochi_geo::{Bounds, FirstMesh, Region};
use tochi_model::precedence::is_primary_source;
use tochi_model::{Diagnostics, RunId, Source, SourceName, UnitId};
use tochi_query::buildings::current;
use tochi_registry::db::units;
use tochi_sources::layers::fetch::{DatasetCatalog, Selection, SelectionAxis, group_by_edition};
use tochi_sources::{
    Area, AreaExtents, DataSource, DownloadPlan, PlanContext, Recipe, get_registry_source,
};

use super::Run;
use super::gather_planner::{GatherPlanner, RunKind};
use super::gather_request::{GatherRequest, Prerequisites};
use crate::context::{Baseline, Context};
use crate::job::{DrainScope, Job};
use crate::notices::Watch;
use crate::progress::Stage;
use crate::report::{RunReport, RunWatermark};
use crate::schedule;

/// An upper bound of the shift between the Tokyo datum and JGD on the main islands.
const MAX_DATUM_SHIFT_M: f64 = 500.0;

impl Run for GatherRequest {
    fn enqueue_and_report(
        &self,
        context: &Context<'_>,
        watermark: RunWatermark,
        process_jobs: impl Fn(DrainScope) -> Result<()> + Sync,
    ) -> Result<RunReport> {
        let mut planner = GatherPlanner {
            request: self,
            context,
            client: context.http_client(),
            sources: Vec::new(),
            runs: Vec::new(),
            errors: Vec::new(),
            diagnostics: Diagnostics::default(),
        };
        planner.run_phases(process_jobs)?;
        RunReport::from_runs(
            context,
            &planner.runs,
            watermark,
            planner.errors,
            &planner.diagnostics,
        )
    }

    /// The last phase finishes the earlier downloads, before any that could conflict with them.
    fn can_precede_downloads(&self, _source: &SourceName) -> bool {
        true
    }
}

impl GatherPlanner<'_> {
    fn run_phases(&mut self, process_jobs: impl Fn(DrainScope) -> Result<()> + Sync) -> Result<()> {
        let request = self.request;
        let earlier_sources = self.context.store.db.read(schedule::list_queued_download_sources)?;
        self.select_sources();
        let mut layers = request.list_requested_layers(&self.context.recipes)?;
        layers.retain(|recipe| self.check_configured(&DataSource::Layer(Arc::clone(recipe))));

        let Prerequisites { needs_areas, needs_extents } = request.find_prerequisites(&layers)?;
        let areas = if needs_areas { self.resolve_areas()? } else { BTreeSet::new() };
        let extents = if needs_extents { self.load_extents(&areas)? } else { Vec::new() };
        if needs_extents {
            self.gather_registry_sources(&extents, &layers, &process_jobs)?;
            // The buildings precede an earlier command's downloads, even if this one has no other source.
            if !earlier_sources.is_empty() {
                process_jobs(DrainScope::Urgent)?;
            }
        }
        if earlier_sources.iter().any(|source| self.depends_on_run_order(source, &layers)) {
            process_jobs(DrainScope::All)?;
        }
        let resolved_selection = build_selection(&areas, &extents);
        let mut layer_runs = Vec::new();
        process_jobs_during(&process_jobs, |notify_worker| {
            if needs_extents {
                self.enqueue_separate_sources(&extents)?;
                notify_worker();
            }
            for recipe in &layers {
                let direct_selection = request.find_layer_selection(recipe)?;
                let selection = direct_selection.as_ref().unwrap_or(&resolved_selection);
                let selection = selection
                    .restrict_to(SelectionAxis::from_recipe(recipe), request.years.clone());
                if let Some(runs) = self.enqueue_layer(recipe, &selection)? {
                    layer_runs.push((recipe, runs));
                }
                notify_worker();
            }
            Ok(())
        })?;
        layer_runs.iter().try_for_each(|(recipe, runs)| self.check_layer_has_files(recipe, runs))
    }

    /// Returns whether an earlier run of `source` would undo a part of this command if it ended later: by
    /// replacing a file of one of `layers`, or by admitting a filing that has been withdrawn since.
    fn depends_on_run_order(&self, source: &SourceName, layers: &[Arc<Recipe>]) -> bool {
        match source.source() {
            Some(source) => {
                self.sources.contains(&source) && get_registry_source(source).can_withdraw_units()
            }
            None => layers.iter().any(|recipe| recipe.name == source.name()),
        }
    }

    fn select_sources(&mut self) {
        for source in self.request.list_requested_sources() {
            if !self.check_configured(&source.into()) {
                continue;
            }
            if let Baseline::ReadOnly(_) = self.context.baseline
                && get_registry_source(source).follows_buildings()
            {
                let message = "sources that a dry run skips, since they follow the buildings";
                self.diagnostics.add(message, source.name());
                continue;
            }
            self.sources.push(source);
        }
    }

    /// Returns whether `source` has its required settings. A missing one is reported, as an error if
    /// the source was named.
    fn check_configured(&mut self, source: &DataSource) -> bool {
        let settings = &self.context.fetch_settings;
        let Some(setting) = tochi_sources::find_missing_setting(settings, source.clone()) else {
            return true;
        };
        let name = source.name();
        if self.request.names_source(source) {
            self.errors.push(format!("{name} needs the setting {setting}, under [publishers]"));
        } else {
            self.diagnostics
                .add(&format!("sources skipped for lack of the setting {setting}"), name);
        }
        false
    }

    /// Enqueues the buildings, and every other registry source in a run of its own, so that a slow or
    /// failing publisher delays no other. Publishes the buildings before any other request is made.
    fn gather_registry_sources(
        &mut self,
        extents: &AreaExtents,
        layers: &[Arc<Recipe>],
        process_jobs: impl Fn(DrainScope) -> Result<()>,
    ) -> Result<()> {
        let mut building_plan = self.plan_downloads(extents, tochi_sources::plan_area_downloads)?;
        let later_runs = tochi_sources::split_off_later_runs(&mut building_plan.batches);
        let remaining = self.list_remaining_names(&building_plan, layers).join(", ");
        let has_buildings = !building_plan.batches.is_empty();
        let building_run = self.start_plan(RunKind::Urgent, building_plan)?;
        for batches in &later_runs {
            self.start_run(RunKind::FollowUp(building_run), batches)?;
        }
        if self.sources.iter().any(|&source| get_registry_source(source).follows_buildings()) {
            let bounds = iter_boxes(extents).collect();
            let job = Job::ReverseGeocode { run: building_run, bounds, round: 0 };
            self.context.store.db.write(|tx| job.enqueue(tx, 0))?;
        }
        if has_buildings && !remaining.is_empty() {
            let progress = self.context.progress;
            progress.print_message(&format!("the buildings come first, and then {remaining}"));
            process_jobs(DrainScope::Urgent)?;
            if let Some(count) = self.count_live_buildings()? {
                progress.print_message(&format!(
                    "buildings that are live, for `tochi serve`: {}; still to come: {remaining}",
                    HumanCount(count)
                ));
            }
        }
        Ok(())
    }

    /// Lists and enqueues the registry sources whose listing is slow.
    fn enqueue_separate_sources(&mut self, extents: &AreaExtents) -> Result<()> {
        let mut plan = self.plan_downloads(extents, tochi_sources::plan_separate_downloads)?;
        // There is no watch if no such source is selected, or if the listing has failed.
        if plan.watches.is_empty() {
            return Ok(());
        }
        let withdrawn_units = std::mem::take(&mut plan.withdrawn_units);
        let run = self.start_plan(RunKind::Ordinary, plan)?;
        self.withdraw_filings(run, &withdrawn_units)
    }

    /// Returns the names of the sources and `layers` that are gathered after `building_plan`.
    fn list_remaining_names<'n>(
        &self,
        building_plan: &DownloadPlan,
        layers: &'n [Arc<Recipe>],
    ) -> Vec<&'n str> {
        let is_remaining = |source: &&Source| {
            let mut specs = building_plan.batches.iter().flat_map(|batch| &batch.specs);
            !source.is_area_source()
                && !is_primary_source(**source)
                && specs.all(|spec| spec.request.source != **source)
        };
        let sources = self.sources.iter().filter(is_remaining).map(|source| source.name());
        sources.chain(layers.iter().map(|recipe| recipe.name.as_str())).collect()
    }

    /// Counts the published buildings. Returns `None` in a dry run, or if workers have yet to publish them.
    fn count_live_buildings(&self) -> Result<Option<u64>> {
        if let Baseline::ReadOnly(_) = self.context.baseline {
            return Ok(None);
        }
        self.context.store.db.read(|tx| {
            if DrainScope::Urgent.has_unfinished_jobs(tx)? {
                Ok(None)
            } else {
                current::count_buildings(tx).map(Some)
            }
        })
    }

    /// Calls `build_plan` for the selected sources, and takes the errors and diagnostics from its
    /// result.
    fn plan_downloads(
        &mut self,
        extents: &AreaExtents,
        build_plan: fn(&PlanContext<'_>) -> Result<DownloadPlan>,
    ) -> Result<DownloadPlan> {
        let mut plan = build_plan(&PlanContext {
            client: &self.client,
            selected: &self.sources,
            extents,
            years: self.request.years.as_ref(),
            on_listed: &|done, total| self.context.progress.update(Stage::List, done, total),
        })?;
        self.errors.append(&mut plan.errors);
        self.diagnostics.merge(std::mem::take(&mut plan.diagnostics));
        Ok(plan)
    }

    /// Withdraws the admitted filings with these `names`. Fails if the run has an area restriction,
    /// because the location of their rows is unknown.
    fn withdraw_filings(&mut self, run: RunId, names: &[String]) -> Result<()> {
        let restriction = &self.request.run_options.area_restriction;
        let baseline = self.context.baseline_db();
        for unit in baseline.read(|tx| schedule::list_admitted_filings(tx, names))? {
            if let Some(reason) = restriction.find_violation(Region::Unknown, |_| false) {
                bail!("the filing {} is withdrawn, and its rows are {reason}", unit.name);
            }
            self.diagnostics.add("withdrawn filings, whose rows are removed", &unit.name);
        }
        self.context.store.db.write(|tx| schedule::withdraw_filings(tx, run, names))
    }

    /// Starts one run for each edition of a layer, so that one is tiled while the next downloads.
    /// Returns those runs, or `None` if the listing has failed or all files are skipped.
    fn enqueue_layer(
        &mut self,
        recipe: &Arc<Recipe>,
        selection: &Selection,
    ) -> Result<Option<Vec<RunId>>> {
        let mut offers = match DatasetCatalog::list_offers(&self.client, recipe, selection) {
            Ok(offers) => offers,
            Err(error) => {
                self.errors.push(format!("skipped {}: {error:#}", recipe.name));
                return Ok(None);
            }
        };
        let db = self.context.baseline_db();
        let mut has_skipped_files = false;
        for (_, _, specs) in &mut offers {
            has_skipped_files |= self.request.remove_restricted_files(db, recipe, specs)?;
        }
        if has_skipped_files {
            let message = "layers with restricted terms that are skipped; name one in --source to review its terms";
            self.diagnostics.add(message, &recipe.name);
            if offers.iter().all(|(_, _, specs)| specs.is_empty()) {
                return Ok(None);
            }
        }
        let specs = offers.iter().flat_map(|(_, _, specs)| specs.clone());
        let mut runs = Vec::new();
        for batches in group_by_edition(recipe, specs).values() {
            runs.push(self.start_run(RunKind::Ordinary, batches)?);
        }
        let watches: Vec<_> = offers
            .into_iter()
            .map(|(catalog, selection, _)| Watch::from_catalog(recipe, selection, &catalog))
            .collect();
        self.save_watches(&watches)?;
        Ok(Some(runs))
    }

    /// Reports a layer for which `runs` have no file, because none was listed or each was answered
    /// with status 404. That is an error if the layer was named.
    fn check_layer_has_files(&mut self, recipe: &Arc<Recipe>, runs: &[RunId]) -> Result<()> {
        let db = &self.context.store.db;
        if !db.read(|tx| units::list_units_after(tx, runs, UnitId(0)))?.is_empty() {
            return Ok(());
        }
        let name = &recipe.name;
        if self.request.names_source(&DataSource::Layer(Arc::clone(recipe))) {
            self.errors
                .push(format!("{name}: its publisher has no file for that area and edition"));
        } else {
            self.diagnostics
                .add("layers whose publisher has no file for that area and edition", name);
        }
        Ok(())
    }
}

/// Calls `enqueue` while another thread processes the queue, so that slow listings delay no download.
/// `enqueue` must call its argument after it has added jobs. Returns when the queue is empty.
fn process_jobs_during(
    process_jobs: &(impl Fn(DrainScope) -> Result<()> + Sync),
    enqueue: impl FnOnce(&dyn Fn()) -> Result<()>,
) -> Result<()> {
    std::thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        let worker =
            scope.spawn(move || receiver.iter().try_for_each(|()| process_jobs(DrainScope::All)));
        // Sending fails only if the thread has failed, which `join` reports.
        let notify_worker = move || sender.send(()).unwrap_or_default();
        notify_worker();
        let result = enqueue(&notify_worker);
        drop(notify_worker);
        result.and(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// Builds the layer selection for resolved `areas`, in each form that a publisher lists files by.
fn build_selection(areas: &BTreeSet<Area>, extents: &AreaExtents) -> Selection {
    // The margin includes the meshes of older editions, which are in the Tokyo datum.
    let meshes = iter_boxes(extents)
        .flat_map(|bounds| list_vertices(bounds.buffer(MAX_DATUM_SHIFT_M)))
        .filter_map(FirstMesh::containing);
    Selection {
        areas: Some(areas.iter().map(|area| area.municipality).collect()),
        meshes: Some(meshes.collect()),
        boxes: Some(tochi_sources::group_by_second_mesh(iter_boxes(extents))),
        years: None,
    }
}

fn iter_boxes(extents: &AreaExtents) -> impl Iterator<Item = Bounds> {
    extents.iter().flat_map(|(_, boxes)| boxes).copied()
}

fn list_vertices(bounds: Bounds) -> [[f64; 2]; 4] {
    let [west, south, east, north] = bounds.to_degrees();
    [[west, south], [east, south], [east, north], [west, north]]
}
