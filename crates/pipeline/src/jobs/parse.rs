//! The parse jobs, which turn a stored input file into source records for the building registry, or
//! into partitions (the features of each area) for a layer.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, bail};
use tochi_formats::FileEntry;
use tochi_layers::db::releases;
use tochi_model::{Check, Diagnostic, Source};
use tochi_query::layers::FileList;
use tochi_registry::db::retrievals;
use tochi_registry::observations::write::{self, PackedReading, Retrieval};
use tochi_sources::{Document, ParseResult, Recipe, Violation, get_registry_source};
use tochi_store::Durability;
use tochi_store::queue::Lease;

use super::complete_job;
use crate::context::Context;
use crate::db::units::insert_violations;
use crate::db::{codes, layer_readings};
use crate::job::{Job, ParseJob, ParseTarget};
use crate::payloads;
use crate::payloads::layer_parser::{LayerFileParser, PartitionedFile};
use crate::schedule::enqueue_admission_if_complete;
use crate::validation::acceptance;

/// Handles [`Job::Parse`].
pub fn parse_document(context: &Context<'_>, job: &ParseJob, lease: &Lease) -> Result<()> {
    match &job.target {
        ParseTarget::Registry { .. } => parse_registry_document(context, job, lease),
        ParseTarget::Layer { recipe_hash, restriction, required_files } => {
            let recipe = context.recipes.get_by_hash(recipe_hash)?;
            let restriction = restriction.as_deref();
            parse_layer_document(context, job, &recipe, restriction, required_files.as_ref(), lease)
        }
    }
}

/// Handles [`Job::ParseWindows`]. Each of `jobs` is one window (bounding box) of the same extract.
///
/// Each window is saved in its own transaction. That is safe, because no record is visible before
/// the unit is admitted, and a window that a retry saves again has the same records.
pub fn parse_windows(context: &Context<'_>, jobs: &[ParseJob], lease: &Lease) -> Result<()> {
    let first = jobs.first().context("the job has no window, expected at least one")?;
    let source = get_retrieval(first)?.source;
    let document = open_document(context, first)?;
    let mut windows = Vec::new();
    for ParseJob { citation, location, .. } in jobs {
        let window = citation.parse_window();
        windows
            .push(window.with_context(|| format!("a window of {location} has no bounding box"))?);
    }
    get_registry_source(source).read_windows(&document, &windows, &mut |index, result| {
        let retrieval = get_retrieval(&jobs[index])?;
        let packed = pack_result(source, result, document.main_file())?;
        context.store.db.write_with_durability(Durability::Deferred, |tx| {
            write::save_retrieval(tx, &retrieval, Some(&packed))
        })
    })?;
    complete_job(context, lease, |tx| enqueue_admission_if_complete(tx, first.run))
}

/// Completes a parse job whose parser has rejected the file. Validation later quarantines its unit.
pub fn record_violations(
    context: &Context<'_>,
    lease: &Lease,
    parser_violations: &[Violation],
) -> Result<()> {
    let jobs = Job::from_lease(lease)?;
    complete_job(context, lease, |tx| {
        for job in jobs.iter().filter_map(|job| job.parse_jobs().first()) {
            insert_violations(tx, job.unit, parser_violations)?;
            enqueue_admission_if_complete(tx, job.run)?;
        }
        Ok(())
    })
}

fn parse_registry_document(context: &Context<'_>, job: &ParseJob, lease: &Lease) -> Result<()> {
    let retrieval = get_retrieval(job)?;
    let is_cached =
        context.store.db.read(|tx| retrievals::has_reading(tx, retrieval.reading_key))?;
    let packed = if is_cached { None } else { Some(read_records(context, job, retrieval.source)?) };
    complete_job(context, lease, |tx| {
        write::save_retrieval(tx, &retrieval, packed.as_ref())?;
        enqueue_admission_if_complete(tx, job.run)
    })
}

/// Parses the records of a document, and copies its photo, if it has one, to the photo store.
fn read_records(context: &Context<'_>, job: &ParseJob, source: Source) -> Result<PackedReading> {
    let store = context.store;
    let document = open_document(context, job)?;
    let codes = store.db.read(codes::load_codes)?;
    let result =
        tochi_sources::read_records(source, &document, job.citation.parse_window(), &codes)?;
    if get_registry_source(source).has_photo_payload()
        && !result.records.is_empty()
        && let [_, photo] = &job.citation.payloads[..]
    {
        let image = payloads::open_payload(&store.payloads, photo)?;
        store.photos.put(&photo.sha256, image.open()?)?;
    }
    pack_result(source, result, document.main_file())
}

fn parse_layer_document(
    context: &Context<'_>,
    job: &ParseJob,
    recipe: &Recipe,
    restriction: Option<&str>,
    required_files: Option<&FileList>,
    lease: &Lease,
) -> Result<()> {
    let boundaries = context.load_boundaries()?;
    let parser = LayerFileParser::new(context.store, &boundaries, recipe)?;
    let PartitionedFile { partitions, row_counts, out_of_bounds } =
        parser.partition_file(&job.citation, restriction, required_files)?;

    let mut file_violations = Vec::new();
    if let Some(violation) = out_of_bounds {
        let subject = acceptance::build_subject(Check::Area, &job.citation.list_hashes());
        file_violations.push(violation.with_subject(subject));
    }
    let mut restrictive_terms: BTreeSet<_> =
        partitions.iter().map(|partition| &partition.terms).collect();
    restrictive_terms.remove(&recipe.about.licence);
    file_violations.extend(restrictive_terms.into_iter().map(|terms| Violation {
        cases: Diagnostic::from_example(&job.location),
        ..acceptance::build_terms_violation(&recipe.name, terms)
    }));

    complete_job(context, lease, |tx| {
        for partition in &partitions {
            releases::insert_partition(tx, job.unit, partition)?;
        }
        layer_readings::insert_row_counts(tx, job.unit, &row_counts)?;
        insert_violations(tx, job.unit, &file_violations)?;
        enqueue_admission_if_complete(tx, job.run)
    })
}

fn open_document(context: &Context<'_>, job: &ParseJob) -> Result<Document> {
    payloads::open_document(&context.store.payloads, &job.citation.payloads, &job.location)
}

fn get_retrieval(job: &ParseJob) -> Result<Retrieval<'_>> {
    let ParseJob { unit, target, location, citation, .. } = job;
    let ParseTarget::Registry { source, reading_key, scope } = target else {
        bail!("{location} belongs to a layer, expected a registry source")
    };
    Ok(Retrieval { unit: *unit, source: *source, reading_key, citation, scope: *scope })
}

/// Converts a parser's result for `file` into the registry's stored form.
fn pack_result(source: Source, mut result: ParseResult, file: &FileEntry) -> Result<PackedReading> {
    let record_count = result.count_records();
    let row_counts_json = serde_json::to_string(&result.take_row_counts(file)?)?;
    // The result is cached permanently, so it must not depend on which codes are known now.
    result.unlisted_codes.ensure_empty()?;
    PackedReading::new(write::ParseResult {
        records: result.records,
        unparsed_keys: result.unreadable_keys,
        edition: result.edition,
        bounds: result.bounds,
        parser_version: get_registry_source(source).reader_version(),
        record_count,
        is_partial: result.is_partial,
        row_counts_json,
    })
}
