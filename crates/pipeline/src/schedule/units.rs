//! Creates units, and enqueues their download and parse jobs. A unit is a group of input files that is
//! admitted as a whole. Its extent is the municipality and the meshes (grid squares) that it covers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tochi_geo::{MeshCode, Municipality};
use tochi_model::{Edition, RunId, Source, SourceName, UnitId};
use tochi_registry::db::units::{self, Unit, UnitExtent, UnitState};
use tochi_sources::{DataSource, DownloadBatch, RecipeCatalog, get_registry_source};
use tochi_store::{Tx, queue};

use super::dead_letters;
use crate::db::units::set_unit_state;
use crate::db::{recipes, runs, unit_jobs};
use crate::job::{DownloadJob, EnrichTrigger, Job, JobKind, ParseJob, ParseTarget};

/// Builds a unit's extent. `file_meshes` has one item for each file: the mesh in its name, if any.
pub fn build_extent(
    municipality: Option<Municipality>,
    file_meshes: impl ExactSizeIterator<Item = Option<MeshCode>>,
) -> UnitExtent {
    UnitExtent {
        municipality: municipality.map_or_default(|code| code.to_string()),
        file_count: file_meshes.len(),
        meshes: file_meshes.flatten().collect(),
        ..UnitExtent::default()
    }
}

/// Inserts an open unit, and stores its recipe for the workers that will process it.
pub fn open_unit(
    tx: &dyn Tx,
    run: RunId,
    source: &DataSource,
    name: &str,
    edition: &Edition,
    extent: &UnitExtent,
) -> Result<UnitId> {
    if let Some(recipe) = source.recipe() {
        recipes::save_recipe(tx, recipe)?;
    }
    units::insert_unit(tx, run, &source.into(), name, edition, extent)
}

/// Opens a unit for each non-empty batch, with one download job for each mesh of its files.
pub fn enqueue_batches(
    tx: &dyn Tx,
    recipes: &RecipeCatalog,
    run: RunId,
    batches: &[DownloadBatch],
) -> Result<()> {
    let is_urgent = false;
    enqueue_downloads(tx, recipes, run, batches, is_urgent)
}

/// Like [`enqueue_batches`], and sets [`DownloadJob::is_urgent`].
pub fn enqueue_downloads(
    tx: &dyn Tx,
    recipes: &RecipeCatalog,
    run: RunId,
    batches: &[DownloadBatch],
    is_urgent: bool,
) -> Result<()> {
    let unit_keys = batches.iter().filter_map(|batch| {
        let first = batch.specs.first()?;
        Some((first.request.source.clone(), &*batch.name, &first.edition))
    });
    dead_letters::supersede_dead_letters(tx, &unit_keys.collect())?;
    for DownloadBatch { name, specs } in batches {
        let Some(first) = specs.first() else { continue };
        let extent = UnitExtent {
            windows: specs.iter().flat_map(|spec| &spec.windows).copied().collect(),
            ..build_extent(first.municipality, specs.iter().map(|spec| spec.mesh))
        };
        let source = recipes.resolve_source(&first.request.source)?;
        let unit = open_unit(tx, run, &source, name, &first.edition, &extent)?;
        let mut specs_by_mesh = BTreeMap::<_, Vec<_>>::new();
        for spec in specs {
            specs_by_mesh.entry(spec.mesh).or_default().push(spec.clone());
        }
        for specs in specs_by_mesh.into_values() {
            let file_count = specs.len() as u64;
            Job::Download(DownloadJob { run, unit, specs, is_urgent }).enqueue(tx, file_count)?;
        }
    }
    Ok(())
}

/// Enqueues `batches`, which a response in `run` has named, in a follow-up run, so that the admission
/// of `run` does not wait for them. All jobs of `run` share one such run.
pub fn enqueue_follow_up_batches(
    tx: &dyn Tx,
    recipes: &RecipeCatalog,
    run: RunId,
    batches: &[DownloadBatch],
) -> Result<()> {
    let follow_up_run = match runs::list_follow_up_runs(tx, &[run])?.first() {
        Some(&existing) => existing,
        None => runs::insert_follow_up_run(tx, run)?,
    };
    enqueue_batches(tx, recipes, follow_up_run, batches)
}

/// Returns the sources and layers that have a pending or leased download job.
pub fn list_queued_download_sources(tx: &dyn Tx) -> Result<BTreeSet<SourceName>> {
    let mut sources = BTreeSet::new();
    for body in queue::list_active_job_bodies(tx, JobKind::Download.name())? {
        // A worker reports an invalid body.
        if let Ok(Job::Download(job)) = Job::from_json(&body) {
            sources.extend(job.specs.into_iter().map(|spec| spec.request.source));
        }
    }
    Ok(sources)
}

/// Enqueues the parse job `job`, and keeps a copy in case its unit is held.
pub fn enqueue_parse_job(tx: &dyn Tx, job: &Job) -> Result<()> {
    unit_jobs::insert_unit_job(tx, job)?;
    // All windows of a job share their payloads.
    let payloads = job.parse_jobs().first().map_or(&[][..], |first| &first.citation.payloads);
    job.enqueue(tx, payloads.iter().map(|payload| payload.bytes).sum())
}

/// Enqueues the documents of one download. The windows (bounding boxes) of an extract become a single
/// job if their source can parse them in one pass.
pub fn enqueue_parse_jobs(tx: &dyn Tx, jobs: &[ParseJob]) -> Result<()> {
    if let Some(first) = jobs.first()
        && let ParseTarget::Registry { source, .. } = first.target
        && get_registry_source(source).reads_windows_in_one_pass()
        && first.citation.parse_window().is_some()
    {
        return enqueue_parse_job(tx, &Job::ParseWindows(jobs.into()));
    }
    jobs.iter().try_for_each(|job| enqueue_parse_job(tx, &Job::Parse(Box::new(job.clone()))))
}

/// Returns the admitted filings (securities reports) with these `names`. A filing is a unit of a source
/// whose publisher can withdraw units.
pub fn list_admitted_filings(tx: &dyn Tx, names: &[String]) -> Result<Vec<Unit>> {
    let sources: Vec<_> = Source::ALL
        .into_iter()
        .filter(|&source| get_registry_source(source).can_withdraw_units())
        .collect();
    units::list_admitted_by_name(tx, &sources, names)
}

/// Withdraws the admitted filings with these `names`, and enqueues the removal of their rows.
pub fn withdraw_filings(tx: &dyn Tx, run: RunId, names: &[String]) -> Result<()> {
    let unit_ids: Vec<_> = list_admitted_filings(tx, names)?.iter().map(|unit| unit.id).collect();
    if unit_ids.is_empty() {
        return Ok(());
    }
    set_unit_state(tx, &unit_ids, UnitState::Withdrawn)?;
    Job::Enrich(EnrichTrigger::Withdrawal { run }).enqueue(tx, 0)
}
