//! The download job, which stores the files of a unit (a group of files that is admitted as a whole)
//! and enqueues parse jobs if any has changed.

use std::collections::{BTreeSet, VecDeque};

use anyhow::{Context as _, Result};
use parking_lot::Mutex;
use tochi_formats::FileEntry;
use tochi_model::{Citation, Instant, Payload};
use tochi_registry::db::units::UnitState;
use tochi_registry::observations::coverage::FileScope;
use tochi_sources::{
    Attachment, Client, DownloadBatch, DownloadSpec, FailureKind, FollowUpState, RequestError,
    get_registry_source, list_documents, plan_follow_up,
};
use tochi_store::Tx;
use tochi_store::queue::Lease;

use super::complete_job;
use super::download_cache::{download_payload, remove_stale_partial_files};
use crate::context::Context;
use crate::db::runs;
use crate::db::units::set_unit_state;
use crate::job::{DownloadJob, FileMetadata, ParseJob, ParseTarget};
use crate::schedule::change_detection::ChangeDetector;
use crate::{payloads, schedule};

/// Downloads the files of `job`, and the further pages and attachments that they refer to.
pub fn download_files(context: &Context<'_>, job: &DownloadJob, lease: &Lease) -> Result<()> {
    let result = download_and_enqueue(context, job, lease);
    remove_stale_partial_files(context)?;
    result
}

fn download_and_enqueue(context: &Context<'_>, job: &DownloadJob, lease: &Lease) -> Result<()> {
    let client = context.http_client();
    let mut pending_specs = VecDeque::from(job.specs.clone());
    let mut follow_up_state = FollowUpState::default();
    let mut parse_jobs = Vec::new();
    while let Some(spec) = pending_specs.pop_front() {
        if let Some(warning) = client.find_warning(&spec.request) {
            print_once(context, warning);
        }
        let Some((spec, payload)) = download_or_fall_back(context, &client, &spec)? else {
            continue;
        };
        let url = context.fetch_settings.get_public_url(&spec.request)?;
        let response = payloads::open_payload(&context.store.payloads, &payload)?;
        let mut payloads = vec![payload];
        for companion in spec.list_companion_specs() {
            payloads.push(download_required_payload(context, &client, &companion)?);
        }

        let follow_up = plan_follow_up(spec, &response, &mut follow_up_state)?;
        if follow_up.are_earlier_pages_partial {
            mark_incomplete(&mut parse_jobs);
        }
        pending_specs.extend(follow_up.next_page);
        match follow_up.attachment {
            Attachment::None => {}
            Attachment::Missing => continue,
            Attachment::Required(attachment) => {
                payloads.push(download_required_payload(context, &client, &attachment)?);
            }
        }
        parse_jobs.extend(build_parse_jobs(context, job, spec, &url, &response, &payloads)?);
    }

    let follow_up_batches = follow_up_state.into_batches();
    complete_job(context, lease, |tx| {
        if parse_jobs.is_empty() {
            set_unit_state(tx, &[job.unit], UnitState::Absent)?;
        }
        let is_staged = runs::get_run_options(tx, job.run)?.is_staged;
        if has_changed_document(context, tx, &parse_jobs, is_staged)? {
            schedule::enqueue_parse_jobs(tx, &parse_jobs)?;
        }
        if !follow_up_batches.is_empty() {
            schedule::enqueue_follow_up_batches(tx, &context.recipes, job.run, &follow_up_batches)?;
        }
        schedule::enqueue_admission_if_complete(tx, job.run)
    })?;
    print_follow_up_count(context, &follow_up_batches);
    Ok(())
}

/// Prints how many downloads of another source have been enqueued, if any have.
fn print_follow_up_count(context: &Context<'_>, batches: &[DownloadBatch]) {
    let first_spec = batches.first().and_then(|batch| batch.specs.first());
    let Some(source) = first_spec.and_then(|spec| spec.request.source.source()) else { return };
    let count = batches.len();
    let noun = get_registry_source(source).record_noun();
    let suffix = if count == 1 { "" } else { "s" };
    context.progress.print_message(&format!(
        "still to come, in a run of their own: {count} {noun}{suffix} from {}",
        source.name()
    ));
}

/// Prints `warning`, unless this process has done so before.
fn print_once(context: &Context<'_>, warning: &'static str) {
    static PRINTED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    if PRINTED.lock().insert(warning) {
        context.progress.print_message(warning);
    }
}

fn download_required_payload(
    context: &Context<'_>,
    client: &Client<'_>,
    spec: &DownloadSpec,
) -> Result<Payload> {
    download_payload(context, client, spec)?
        .ok_or_else(|| client.describe_missing_file(&spec.request))
}

/// Downloads `spec`, or its fallback if the publisher fails, and returns the one that was downloaded.
/// Returns `None` if an optional file does not exist.
fn download_or_fall_back<'s>(
    context: &Context<'_>,
    client: &Client<'_>,
    spec: &'s DownloadSpec,
) -> Result<Option<(&'s DownloadSpec, Payload)>> {
    let error = match download_payload(context, client, spec) {
        Ok(Some(payload)) => return Ok(Some((spec, payload))),
        Ok(None) if spec.is_optional => return Ok(None),
        Ok(None) => client.describe_missing_file(&spec.request),
        Err(error) => error,
    };
    if let Some(alternative) = spec.find_alternative_form() {
        if !RequestError::is_bad_request(&error) {
            return Err(error);
        }
        return download_or_fall_back(context, client, alternative);
    }
    let is_publisher_failure = !matches!(
        RequestError::find_kind(&error),
        None | Some(FailureKind::Certificate | FailureKind::Proxy | FailureKind::Local)
    );
    let Some(fallback) = spec.fallback.as_deref().filter(|_| is_publisher_failure) else {
        return Err(error);
    };
    let name = &fallback.request.name;
    context.progress.print_message(&format!("{error:#}; downloading {name} instead"));
    download_or_fall_back(context, client, fallback)
        .with_context(|| format!("{error:#}; its fallback has also failed"))
}

/// Keeps `parse_jobs` from withdrawing the records that their documents do not contain.
fn mark_incomplete(parse_jobs: &mut [ParseJob]) {
    for job in parse_jobs {
        if let ParseTarget::Registry { scope, .. } = &mut job.target {
            scope.is_complete = false;
        }
    }
}

/// Returns a parse job for each document in `response`. If `spec` has windows (bounding boxes to
/// extract), it returns one for each window of each document.
fn build_parse_jobs(
    context: &Context<'_>,
    job: &DownloadJob,
    spec: &DownloadSpec,
    url: &str,
    response: &FileEntry,
    payloads: &[Payload],
) -> Result<Vec<ParseJob>> {
    let source = context.recipes.resolve_source(&spec.request.source)?;
    // All members of a ZIP get the same time. Otherwise the latest one would supersede the others.
    let retrieved_at = Instant::now();
    let mut parse_jobs = Vec::new();
    for location in list_documents(response, &source)? {
        for fragment in list_url_fragments(spec, &location) {
            let citation = Citation {
                url: format!("{url}{fragment}"),
                edition: spec.edition.clone(),
                retrieved_at,
                payloads: payloads.to_vec(),
            };
            let target = ParseTarget::new(&source, &location, &citation, get_file_metadata(spec));
            let location = location.clone();
            parse_jobs.push(ParseJob { run: job.run, unit: job.unit, target, location, citation });
        }
    }
    Ok(parse_jobs)
}

/// Returns the URL fragments under which the document `location` of a download is cited.
fn list_url_fragments(spec: &DownloadSpec, location: &str) -> Vec<String> {
    if !spec.windows.is_empty() {
        spec.windows.iter().copied().map(Citation::format_window_fragment).collect()
    } else if location == spec.request.name {
        vec![String::new()]
    } else {
        vec![format!("#{location}")]
    }
}

fn get_file_metadata(spec: &DownloadSpec) -> FileMetadata {
    FileMetadata {
        scope: FileScope {
            mesh: spec.mesh,
            municipality: spec.municipality,
            bounds: spec.bounds,
            is_complete: spec.is_complete,
        },
        restriction: spec.restriction.clone(),
        required_files: spec.required_files.clone(),
    }
}

fn has_changed_document(
    context: &Context<'_>,
    tx: &dyn Tx,
    parse_jobs: &[ParseJob],
    is_staged: bool,
) -> Result<bool> {
    context.read_baseline(tx, |baseline_tx| {
        let mut detector = ChangeDetector::new(context, baseline_tx, is_staged);
        for job in parse_jobs {
            if !detector.is_unchanged(&job.target, &job.citation)? {
                return Ok(true);
            }
        }
        Ok(false)
    })
}
