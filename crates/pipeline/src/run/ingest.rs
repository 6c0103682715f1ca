//! Executes `tochi ingest`: stores the local files, and enqueues parse jobs for those that changed.
//!
//! The files are grouped into units, each of which is admitted as a whole. The [glossary](crate#terms)
//! defines document, payload, edition and baseline.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rayon::prelude::*;
use tochi_geo::MeshCode;
use tochi_model::{
    Citation, Edition, InputError, Instant, Payload, RunId, Source, SourceName, UnitId,
};
use tochi_registry::db::retrievals;
use tochi_registry::db::units::{self, UnitExtent};
use tochi_registry::observations::coverage::FileScope;
use tochi_registry::publication::missing_sources;
use tochi_sources::{DetectedInput, EditionPolicy, get_registry_source};
use tochi_store::Tx;

use super::Run;
use super::ingest_plan::{Ingest, PlannedUnit};
use crate::context::Context;
use crate::db::{holds, runs};
use crate::job::{DrainScope, FileMetadata, Job, ParseJob, ParseTarget};
use crate::payloads::{PayloadWriter, list_payload_files};
use crate::progress::phases::Phase;
use crate::progress::{ProgressCounter, Stage};
use crate::report::{RunReport, RunWatermark};
use crate::schedule::change_detection::ChangeDetector;
use crate::schedule::{self, dead_letters};
use crate::validation::editions::EditionOverride;

/// A run ID above all real ones, used in comparisons before this run has been inserted.
const FUTURE_RUN: RunId = RunId(i64::MAX);

/// The payload of each input file, or the message of its read error, by the file's path.
type StoredFiles<'a> = BTreeMap<&'a str, Result<Payload, String>>;

/// A planned unit whose files have been stored.
struct StoredUnit<'a> {
    plan: &'a PlannedUnit,
    /// The first document, which has the source and name of the unit.
    first: &'a DetectedInput,
    /// The edition after [`resolve_edition`].
    edition: Edition,
    /// The readable documents, with their citations.
    documents: Vec<(&'a DetectedInput, Citation)>,
    /// The error messages of the unreadable documents.
    errors: Vec<String>,
}

impl Run for Ingest {
    fn enqueue_and_report(
        &self,
        context: &Context<'_>,
        watermark: RunWatermark,
        process_jobs: impl Fn(DrainScope) -> Result<()>,
    ) -> Result<RunReport> {
        let stored_files = self.store_files(context)?;
        let unit_ids =
            context.store.db.write(|tx| self.enqueue_units(context, tx, &stored_files))?;
        process_jobs(DrainScope::All)?;
        let units = self.units.iter().map(|unit| &unit.documents).zip(unit_ids);
        RunReport::from_files(context, units, watermark, self.errors.clone(), &self.diagnostics)
    }
}

impl Ingest {
    /// Copies all input files into the payload store, in parallel.
    fn store_files(&self, context: &Context<'_>) -> Result<StoredFiles<'_>> {
        let _phase = context.phases.enter(Phase::Storing);
        let files: BTreeMap<_, _> = self
            .units
            .iter()
            .flat_map(|unit| &unit.documents)
            .flat_map(|input| list_payload_files(&input.document))
            .map(|file| (file.path(), file))
            .collect();
        let total_bytes = files.values().map(|file| file.size()).sum();
        let counter = ProgressCounter::start(context.progress, Stage::Store, total_bytes);
        let writer = PayloadWriter::new(&context.store.payloads, context.baseline_db());
        let stored_files = files.into_iter().par_bridge().map(|(path, file)| {
            let payload = match writer.store_payload(file) {
                Ok(payload) => Ok(payload),
                Err(error) if error.is::<InputError>() => Err(error.to_string()),
                Err(error) => return Err(error),
            };
            counter.add(file.size());
            Ok((path, payload))
        });
        let stored_files = stored_files.collect::<Result<_>>()?;
        writer.save_new_hashes(&context.store.db)?;
        Ok(stored_files)
    }

    /// Opens each unit that has changed, with a parse job for each changed document. Returns the ID
    /// of each planned unit, or `None` for an unchanged one. If none has changed, it starts no run.
    fn enqueue_units(
        &self,
        context: &Context<'_>,
        tx: &dyn Tx,
        stored_files: &StoredFiles<'_>,
    ) -> Result<Vec<Option<UnitId>>> {
        let stored_units =
            context.read_baseline(tx, |baseline_tx| self.cite_units(baseline_tx, stored_files))?;
        // This comes first, because a requeued release job affects which files are unchanged.
        let unit_keys = stored_units.iter().map(|StoredUnit { first, .. }| {
            (SourceName::from(&first.source), &*first.unit_name, &first.edition)
        });
        dead_letters::supersede_dead_letters(tx, &unit_keys.collect())?;
        let changed_keys = context.read_baseline(tx, |baseline_tx| {
            self.find_changed_keys(context, tx, baseline_tx, &stored_units)
        })?;

        let mut started_run = None;
        let mut unit_ids = Vec::new();
        for stored_unit in stored_units {
            let extent = stored_unit.build_extent();
            let StoredUnit { first, edition, mut documents, errors, .. } = stored_unit;
            let DetectedInput { source, unit_name, .. } = first;
            documents.retain(|(input, _)| {
                list_invalidation_keys(input).any(|key| changed_keys.contains(&key))
            });
            if documents.is_empty() && errors.is_empty() {
                // The published data equals these files, so an earlier failure of this unit is obsolete.
                let source = SourceName::from(source);
                holds::supersede_holds(tx, FUTURE_RUN, &source, unit_name, &edition, &extent)?;
                missing_sources::clear_missing_unit(tx, &source, unit_name)?;
                unit_ids.push(None);
                continue;
            }
            let run = match started_run {
                Some(run) => run,
                None => *started_run.insert(runs::insert_run(tx, &self.run_options)?),
            };
            let unit = schedule::open_unit(tx, run, source, unit_name, &edition, &extent)?;
            unit_ids.push(Some(unit));
            if !errors.is_empty() {
                units::fail_units(tx, &[unit], &errors.join("\n"))?;
                continue;
            }
            for (input, citation) in documents {
                let target = self.build_target(input, &citation);
                let location = input.document.main_file().location().to_owned();
                let job = ParseJob { run, unit, target, location, citation };
                schedule::enqueue_parse_job(tx, &Job::Parse(Box::new(job)))?;
            }
        }
        if let Some(run) = started_run {
            schedule::enqueue_admission_if_complete(tx, run)?;
        }
        Ok(unit_ids)
    }

    /// Builds the citation of each document from its stored files.
    fn cite_units(
        &self,
        baseline_tx: &dyn Tx,
        stored_files: &StoredFiles<'_>,
    ) -> Result<Vec<StoredUnit<'_>>> {
        let retrieved_at = Instant::now();
        let mut stored_units = Vec::new();
        for plan in &self.units {
            let Some(first) = plan.documents.first() else { continue };
            let mut unit = StoredUnit {
                plan,
                first,
                edition: resolve_edition(baseline_tx, plan, first)?,
                documents: Vec::new(),
                errors: Vec::new(),
            };
            for input in &plan.documents {
                let files = list_payload_files(&input.document);
                let payloads = files.iter().map(|file| stored_files[file.path()].clone());
                match payloads.collect::<Result<Vec<_>, _>>() {
                    Ok(mut payloads) => {
                        let main_file = input.document.main_file();
                        // The first payload has the text. A companion, such as a mapping, is read as usual.
                        payloads[0].encoding = main_file.encoding().map(|name| name.to_string());
                        let url = Citation::format_local_url(main_file.location());
                        let edition = resolve_edition(baseline_tx, plan, input)?;
                        let citation = Citation { url, edition, retrieved_at, payloads };
                        unit.documents.push((input, citation));
                    }
                    Err(message) => unit.errors.push(message),
                }
            }
            stored_units.push(unit);
        }
        Ok(stored_units)
    }

    /// Returns the invalidation keys of the documents that differ from the baseline.
    fn find_changed_keys<'a>(
        &self,
        context: &Context<'_>,
        tx: &dyn Tx,
        baseline_tx: &dyn Tx,
        stored_units: &[StoredUnit<'a>],
    ) -> Result<BTreeSet<(InvalidationKey<'a>, &'a Edition)>> {
        let mut detector = ChangeDetector::new(context, baseline_tx, self.run_options.is_staged);
        let mut changed_keys = BTreeSet::new();
        for unit in stored_units {
            // If an older unit of this name is still open, it would become current after an ingest
            // that was skipped as unchanged.
            let is_forced = units::has_open_unit(
                tx,
                &SourceName::from(&unit.first.source),
                &unit.first.unit_name,
            )? || unit.corrects_edition(baseline_tx)?;
            for (input, citation) in &unit.documents {
                if is_forced
                    || !detector.is_unchanged(&self.build_target(input, citation), citation)?
                {
                    changed_keys.extend(list_invalidation_keys(input));
                }
            }
        }
        Ok(changed_keys)
    }

    fn build_target(&self, input: &DetectedInput, citation: &Citation) -> ParseTarget {
        let main_file = input.document.main_file();
        let metadata = FileMetadata {
            scope: FileScope {
                mesh: input.mesh,
                municipality: input.municipality,
                bounds: None,
                is_complete: input.is_complete,
            },
            restriction: None,
            required_files: self.required_files.get(main_file.path()).cloned(),
        };
        ParseTarget::new(&input.source, main_file.location(), citation, metadata)
    }
}

impl StoredUnit<'_> {
    fn build_extent(&self) -> UnitExtent {
        let file_meshes = self.plan.documents.iter().map(|input| input.mesh);
        UnitExtent {
            is_declared_complete: self.plan.is_declared_complete,
            named_edition: self.plan.named_edition.clone(),
            ..schedule::build_extent(self.first.municipality, file_meshes)
        }
    }

    /// Returns whether `--edition` corrects the edition of an earlier ingest of the same files.
    fn corrects_edition(&self, baseline_tx: &dyn Tx) -> Result<bool> {
        if self.plan.named_edition.is_none() {
            return Ok(false);
        }
        let citations = self.documents.iter().map(|(_, citation)| citation);
        let edition_override = EditionOverride {
            source: &SourceName::from(&self.first.source),
            unit_name: &self.first.unit_name,
            edition: &self.first.edition,
            payload_hashes: citations.flat_map(Citation::list_hashes).collect(),
            run: FUTURE_RUN,
        };
        Ok(!edition_override.find_misdated_units(baseline_tx)?.is_empty())
    }
}

/// Returns the edition of `input`, which for some sources depends on the admitted editions.
fn resolve_edition(tx: &dyn Tx, unit: &PlannedUnit, input: &DetectedInput) -> Result<Edition> {
    let Some(source) = input.source.source() else { return Ok(input.edition.clone()) };
    let admitted_edition = match get_registry_source(source).edition_policy() {
        // `--edition` has no time of day, and a bare day ranks below every timestamp within it.
        EditionPolicy::ResolveTimestamp if unit.named_edition.is_some() => {
            retrievals::find_latest_edition_of_day(tx, source, &input.edition)?
        }
        // An undated file would rank below the dated one that it is meant to replace.
        EditionPolicy::InheritLatest if !input.edition.is_dated() => {
            find_latest_edition_of_file(tx, source, input.document.main_file().location())?
        }
        _ => None,
    };
    Ok(admitted_edition.unwrap_or_else(|| input.edition.clone()))
}

/// Returns the latest admitted edition of the local file `location`, with any extension.
fn find_latest_edition_of_file(
    tx: &dyn Tx,
    source: Source,
    location: &str,
) -> Result<Option<Edition>> {
    let stem = location.split('.').next().unwrap_or_default();
    // A URL is `file:STEM.EXTENSION`, and `/` is the character that sorts directly after `.`.
    let first_url = Citation::format_local_url(&format!("{stem}."));
    let last_url = Citation::format_local_url(&format!("{stem}/"));
    retrievals::find_latest_edition_in_url_range(tx, source, &first_url, &last_url)
}

/// A property of a document. If one document has changed, all of the same edition that share a key
/// with it are parsed again.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum InvalidationKey<'a> {
    /// Files in different directories can have the same URL, and change detection expects all of
    /// them in the latest run with that URL.
    Url(&'a str),
    /// A complete file withdraws the records of earlier runs in its extent, including those of the
    /// other files of that extent.
    Extent { source: SourceName, mesh: Option<MeshCode> },
    /// A layer's ZIP replaces everything that its previous version contained.
    Zip(&'a str),
}

fn list_invalidation_keys(
    input: &DetectedInput,
) -> impl Iterator<Item = (InvalidationKey<'_>, &Edition)> {
    let build_extent_key =
        || InvalidationKey::Extent { source: SourceName::from(&input.source), mesh: input.mesh };
    let keys = [
        Some(InvalidationKey::Url(input.document.main_file().location())),
        input.is_complete.then(build_extent_key),
        input.source.recipe().is_some().then_some(InvalidationKey::Zip(&input.unit_path)),
    ];
    keys.into_iter().flatten().map(|key| (key, &input.edition))
}
