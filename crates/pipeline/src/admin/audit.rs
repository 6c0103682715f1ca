//! Audits a store: traces each published value and each live layer back to the payloads (the stored
//! input files). The published values are on pages, of which each building has one.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rayon::prelude::*;
use serde::{Serialize, Serializer};
use tochi_layers::release::audit::{AuditSummary, ReleaseAuditor};
use tochi_layers::release::remote_audit::{RemoteAuditSummary, audit_served_release};
use tochi_model::{Citation, FeedCursor, Payload, Source};
use tochi_query::buildings::{feed, pages};
use tochi_query::layers::boundaries::BoundaryIndex;
use tochi_query::layers::{self, Manifest, Partition};
use tochi_registry::audit::{self, AuditResult, ReadingMismatch};
use tochi_registry::db::retrievals::{self, CitedRetrieval};
use tochi_sources::{RecipeCatalog, get_reader_version, get_registry_source, read_records};
use tochi_store::{Objects, Store, StoreKind, Tx, copy};

use crate::db::{codes, objects};
use crate::payloads::layer_parser::reparse_partitions;
use crate::payloads::{self, UnreadablePayload};
use crate::progress::{Progress, ProgressCounter, Stage};

/// The number of pages that one read transaction checks.
const PAGE_BATCH_SIZE: i64 = 4096;

/// The result of `tochi audit`.
#[derive(Debug, Default, Serialize)]
pub struct AuditReport {
    /// The number of cited files that were checked.
    #[serde(rename = "files")]
    pub file_count: u64,
    /// The number of records in those that were proved.
    #[serde(rename = "records")]
    pub record_count: u64,
    /// The counts of checked pages and values, and every error that is not about a live release.
    #[serde(flatten)]
    pub registry: AuditResult,
    /// The registry's files that an earlier version read, and that are now read differently or refused. They
    /// are not proved, and are not faults.
    pub outdated: Vec<String>,
    /// The number of such files that have been parsed again since. Their earlier result stays unproved.
    #[serde(rename = "superseded")]
    pub superseded_count: u64,
    /// The live releases that have no fault.
    pub layers: Vec<LayerAuditReport>,
    /// The live releases that failed.
    #[serde(rename = "layer_faults")]
    pub layer_errors: Vec<LayerAuditError>,
}

impl AuditReport {
    /// Returns the message of every error, those of the layers first.
    pub fn list_errors(&self) -> Vec<String> {
        let layer_errors = self.layer_errors.iter().map(ToString::to_string);
        layer_errors.chain(self.registry.errors.iter().cloned()).collect()
    }

    /// Returns the message of every outdated file, those of the layers first.
    pub fn list_outdated(&self) -> impl Iterator<Item = &String> {
        self.layers.iter().flat_map(|layer| &layer.outdated).chain(&self.outdated)
    }
}

/// A live release in which the audit found no fault.
#[derive(Debug, Serialize)]
pub struct LayerAuditReport {
    pub name: String,
    /// What was checked in the object store.
    #[serde(flatten)]
    pub stored: AuditSummary,
    /// What was checked through a running server, if a URL was given.
    pub served: Option<RemoteAuditSummary>,
    /// The release's files of the kind that [`AuditReport::outdated`] lists.
    pub outdated: Vec<String>,
}

/// A live release that failed the audit. It is displayed and serialized as `{name}: {message}`.
#[derive(Debug)]
pub struct LayerAuditError {
    pub name: String,
    pub message: String,
}

impl Display for LayerAuditError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.message)
    }
}

impl Serialize for LayerAuditError {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Audits the registry, the live releases and every other required object. With the `server_url` of a
/// running server, the releases are also checked through it.
pub fn audit_store(
    store: &Store,
    recipes: &RecipeCatalog,
    server_url: Option<&str>,
    progress: &dyn Progress,
) -> Result<AuditReport> {
    copy::check_has_rows(store)?;
    let auditor = StoreAuditor {
        store,
        recipes,
        progress,
        verified_payloads: Mutex::default(),
        failed_payloads: Mutex::default(),
    };
    let mut report = AuditReport::default();
    auditor.audit_registry(&mut report)?;
    auditor.audit_layers(server_url, &mut report)?;
    auditor.verify_uncited_objects(&mut report)?;
    Ok(report)
}

/// The result for a file of the registry that has no fault.
enum FileOutcome {
    Proved {
        record_count: u64,
    },
    /// An earlier parser's result does not follow from the file, for this reason.
    Outdated(anyhow::Error),
    /// The same, but the current parser has replaced that result.
    Superseded,
}

struct StoreAuditor<'a> {
    store: &'a Store,
    recipes: &'a RecipeCatalog,
    progress: &'a dyn Progress,
    /// The keys of the payloads that this audit has hashed. Many retrievals can cite one large file.
    verified_payloads: Mutex<HashSet<String>>,
    /// The keys of the damaged or missing payloads that the report already has an error for.
    failed_payloads: Mutex<HashSet<String>>,
}

impl StoreAuditor<'_> {
    fn audit_registry(&self, report: &mut AuditReport) -> Result<()> {
        // One transaction, so that the retrievals and the pages come from the same snapshot.
        let (mut retrievals, citations, cursor_ranges) = self.store.db.read(|tx| {
            let retrievals = retrievals::list_cited_retrievals(tx)?;
            let citations =
                pages::load_citations(tx, retrievals.iter().map(|cited| cited.id).collect())?;
            Ok((retrievals, citations, feed::split_into_ranges(tx, PAGE_BATCH_SIZE)?))
        })?;
        for CitedRetrieval { id, citation, .. } in &retrievals {
            if citations.get(id) != Some(citation) {
                report.registry.errors.push(format!("{}: pages cite it wrongly", citation.url));
            }
        }
        // Retrievals of the same bytes share their stored parser output, so one check covers them all.
        retrievals.dedup_by(|later, earlier| {
            later.reading == earlier.reading
                && later.citation.list_hashes() == earlier.citation.list_hashes()
        });
        self.audit_files(&retrievals, report);
        self.audit_pages(&cursor_ranges, report)
    }

    fn audit_files(&self, retrievals: &[CitedRetrieval], report: &mut AuditReport) {
        let get_bytes = |retrieval: &CitedRetrieval| {
            retrieval.citation.payloads.iter().map(|payload| payload.bytes).sum::<u64>()
        };
        let total_bytes = retrievals.iter().map(get_bytes).sum();
        let counter = ProgressCounter::start(self.progress, Stage::Parse, total_bytes);
        let results = retrievals.par_iter().with_max_len(1).map(|retrieval| {
            let result = self
                .audit_file(retrieval)
                .inspect_err(|error| self.record_unreadable_payload(error))
                .with_context(|| retrieval.citation.url.clone());
            counter.add(get_bytes(retrieval));
            result
        });
        for (result, retrieval) in results.collect::<Vec<_>>().into_iter().zip(retrievals) {
            report.file_count += 1;
            match result {
                Ok(FileOutcome::Proved { record_count }) => report.record_count += record_count,
                Ok(FileOutcome::Outdated(cause)) => report.outdated.push(format_outdated(
                    format_args!("{}: {cause:#}", retrieval.citation.url),
                    "run `tochi reparse`",
                )),
                Ok(FileOutcome::Superseded) => report.superseded_count += 1,
                Err(error) => report.registry.errors.push(format!("{error:#}")),
            }
        }
    }

    /// Parses the file of `retrieval` again, and compares its records with the stored ones.
    fn audit_file(&self, retrieval: &CitedRetrieval) -> Result<FileOutcome> {
        let CitedRetrieval { source, reading, parser_version, citation, .. } = retrieval;
        let Store { db, payloads: payload_store, .. } = self.store;
        for payload in &citation.payloads {
            self.verify_payload(payload)?;
        }
        let document =
            payloads::open_document(payload_store, &citation.payloads, citation.location())?;
        let codes = db.read(codes::load_codes)?;
        let current_version = i64::from(get_reader_version(*source));
        let check = if *parser_version < current_version {
            audit::check_earlier_reading
        } else {
            audit::check_reading
        };
        let cause = match read_records(*source, &document, citation.parse_window(), &codes) {
            Ok(parsed) => match db.read(|tx| check(tx, *reading, &parsed.records)) {
                Ok(()) => {
                    return Ok(FileOutcome::Proved { record_count: parsed.records.len() as u64 });
                }
                Err(error) if error.is::<ReadingMismatch>() => error,
                Err(error) => return Err(error),
            },
            Err(error) => error,
        };
        if *parser_version
            >= i64::from(get_registry_source(*source).first_compatible_reader_version())
        {
            return Err(cause);
        }
        // Past pages keep the output of the earlier parser, so parsing the file again is the only repair.
        let is_replaced =
            db.read(|tx| is_parsed_by_version(tx, *source, citation, current_version))?;
        Ok(if is_replaced { FileOutcome::Superseded } else { FileOutcome::Outdated(cause) })
    }

    /// If a payload that cannot be opened has caused `error`, adds its key to `failed_payloads`.
    fn record_unreadable_payload(&self, error: &anyhow::Error) {
        if let Some(UnreadablePayload(payload)) = error.downcast_ref() {
            self.failed_payloads.lock().insert(payload.object.clone());
        }
    }

    /// Fails unless the stored object of `payload` is intact and has the cited SHA-256.
    fn verify_payload(&self, payload: &Payload) -> Result<()> {
        if !self.verified_payloads.lock().contains(&payload.object) {
            self.store.payloads.verify(&payload.object).inspect_err(|_| {
                self.failed_payloads.lock().insert(payload.object.clone());
            })?;
            self.verified_payloads.lock().insert(payload.object.clone());
        }
        ensure!(
            Objects::parse_key_hash(&payload.object) == payload.sha256,
            "the stored payload {} does not have the cited SHA-256 {}",
            payload.object,
            payload.sha256
        );
        Ok(())
    }

    /// Compares the values on the pages in `cursor_ranges` with the stored records.
    fn audit_pages(
        &self,
        cursor_ranges: &[RangeInclusive<FeedCursor>],
        report: &mut AuditReport,
    ) -> Result<()> {
        let get_length =
            |cursors: &RangeInclusive<FeedCursor>| (cursors.end().0 - cursors.start().0 + 1) as u64;
        let total_length = cursor_ranges.iter().map(get_length).sum();
        let counter = ProgressCounter::start(self.progress, Stage::Check, total_length);
        let results = cursor_ranges.par_iter().with_max_len(1).map(|cursors| {
            let result = self.store.db.read(|tx| audit::check_pages(tx, cursors.clone()))?;
            counter.add(get_length(cursors));
            Ok(result)
        });
        for result in results.collect::<Result<Vec<_>>>()? {
            report.registry.page_count += result.page_count;
            report.registry.value_count += result.value_count;
            report.registry.errors.extend(result.errors);
        }
        Ok(())
    }

    fn audit_layers(&self, server_url: Option<&str>, report: &mut AuditReport) -> Result<()> {
        let (manifests, boundaries) = self.store.db.read(|tx| {
            Ok((layers::list_live_manifests(tx)?, BoundaryIndex::open(tx, &self.store.layers)?))
        })?;
        for manifest in manifests {
            match self.audit_layer(&manifest, &boundaries, server_url) {
                Ok(layer) => report.layers.push(layer),
                Err(error) => {
                    self.record_unreadable_payload(&error);
                    let message = format!("{error:#}");
                    report.layer_errors.push(LayerAuditError { name: manifest.name(), message });
                }
            }
        }
        Ok(())
    }

    fn audit_layer(
        &self,
        manifest: &Manifest,
        boundaries: &BoundaryIndex<'_>,
        server_url: Option<&str>,
    ) -> Result<LayerAuditReport> {
        let objects = &self.store.layers;
        let reread = |partitions: &[&Partition]| {
            reparse_partitions(self.store, self.recipes, boundaries, &manifest.spec, partitions)
        };
        let stored = ReleaseAuditor { objects, boundaries, reread: &reread }
            .audit_release(manifest, &|done, total| {
                self.progress.update(Stage::Audit, done, total)
            })?;
        let served =
            server_url.map(|url| audit_served_release(objects, manifest, url)).transpose()?;
        let name = manifest.name();
        let outdated = stored.outdated_files.iter().map(|cause| {
            format_outdated(format_args!("{name}: {cause:#}"), "ingest or gather the file again")
        });
        Ok(LayerAuditReport { outdated: outdated.collect(), name, stored, served })
    }

    /// Verifies the objects that no page and no live release cites: photos, the files of staged releases,
    /// and the payloads of older editions and of held units.
    fn verify_uncited_objects(&self, report: &mut AuditReport) -> Result<()> {
        let mut required = self.store.db.read(objects::list_required_objects)?;
        for manifest in self.store.db.read(layers::list_live_manifests)? {
            for key in manifest.list_objects() {
                required.remove(&(StoreKind::Layers, key.into()));
            }
        }
        for key in self.verified_payloads.lock().drain() {
            required.remove(&(StoreKind::Payloads, key));
        }
        // These payloads have already failed the file or the layer that cites them.
        for key in self.failed_payloads.lock().drain() {
            required.remove(&(StoreKind::Payloads, key));
        }
        let errors = required.par_iter().filter_map(|((kind, key), description)| {
            // `open` verifies an object, unless this process has already done so in the audit of a layer.
            let error = self.store.objects(*kind).open(key).err()?;
            Some(format!("{description}: {error:#}"))
        });
        report.registry.errors.extend(errors.collect::<Vec<_>>());
        Ok(())
    }
}

/// Returns the message for an outdated file, from its name with the `difference`, and the user's `remedy`.
fn format_outdated(difference: fmt::Arguments<'_>, remedy: &str) -> String {
    format!(
        "{difference}. An earlier version of tochi read it by other rules; to renew it, {remedy}"
    )
}

/// Returns whether the parser of `version` has parsed the cited file, or a successor of it, in an admitted
/// unit.
fn is_parsed_by_version(
    tx: &dyn Tx,
    source: Source,
    citation: &Citation,
    version: i64,
) -> Result<bool> {
    let admitted = retrievals::list_admitted_citations(tx, source, version)?;
    Ok(admitted.iter().any(|other| get_registry_source(source).is_same_file(other, citation)))
}
