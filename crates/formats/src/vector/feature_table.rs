//! The input of every writer: the feature sources of one layer, read with progress reporting.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use tochi_model::Diagnostics;

use crate::feature::CellValue;
use crate::{Feature, FeatureSource, Progress, Schema, ValueType};

/// The feature sources that make up one layer of an export.
pub struct FeatureTable<'a> {
    /// The layer name.
    pub name: String,
    /// The sources, in output order.
    pub sources: Vec<FeatureSource<'a>>,
    /// A fixed list of all columns, for a schema that must not depend on the data. It may be empty.
    pub declared_columns: Vec<(&'static str, ValueType)>,
}

/// Reports progress over all passes through the sources, and collects the readers' diagnostics.
pub(crate) struct ProgressTracker<'a> {
    report: Progress<'a>,
    done_bytes: AtomicU64,
    total_bytes: u64,
    /// The number of features in the current pass.
    feature_count: AtomicU64,
    diagnostics: parking_lot::Mutex<Diagnostics>,
}

impl<'a> ProgressTracker<'a> {
    pub(super) fn new(tables: &[FeatureTable<'_>], pass_count: u64, report: Progress<'a>) -> Self {
        let sources = tables.iter().flat_map(|table| &table.sources);
        let total_bytes = pass_count * sources.map(|source| source.size_bytes).sum::<u64>();
        report(0, total_bytes);
        Self {
            report,
            done_bytes: AtomicU64::new(0),
            total_bytes,
            feature_count: AtomicU64::new(0),
            diagnostics: parking_lot::Mutex::default(),
        }
    }

    /// Resets the feature count and the diagnostics, which the next pass would otherwise double.
    pub(super) fn end_pass(&self) {
        self.feature_count.store(0, Ordering::Relaxed);
        std::mem::take(&mut *self.diagnostics.lock());
    }

    /// Reports completion, and returns the feature count and the diagnostics.
    pub(super) fn finish(self) -> (u64, Diagnostics) {
        (self.report)(self.total_bytes, self.total_bytes);
        (self.feature_count.into_inner(), self.diagnostics.into_inner())
    }
}

impl<'a> FeatureTable<'a> {
    /// Groups `sources` into one table for each layer, in order of first appearance.
    pub fn group_by_layer(sources: Vec<FeatureSource<'a>>) -> Vec<Self> {
        let mut tables = Vec::<Self>::new();
        for source in sources {
            match tables.iter_mut().find(|table| table.name == source.layer) {
                Some(table) => table.sources.push(source),
                None => tables.push(Self {
                    name: source.layer.clone(),
                    sources: vec![source],
                    declared_columns: Vec::new(),
                }),
            }
        }
        tables
    }

    /// Removes the tables without a geometry column from `sources`, and names them in `diagnostics`.
    /// If all sources are such tables, none is removed.
    pub fn drop_attribute_tables(
        sources: &mut Vec<FeatureSource<'_>>,
        diagnostics: &mut Diagnostics,
    ) {
        if sources.iter().all(|source| source.is_attribute_table) {
            return;
        }
        for source in sources.extract_if(.., |source| source.is_attribute_table) {
            let message = "tables passed over: no geometry column (`convert --layer` reads one)";
            diagnostics.add(message, &source.origin);
        }
    }

    /// Returns the distinct [`FeatureSource::notice`] texts (attribution and terms), one per line.
    pub fn join_notices(&self) -> Option<String> {
        let notices: BTreeSet<_> =
            self.sources.iter().filter_map(|source| source.notice.as_deref()).collect();
        (!notices.is_empty()).then(|| Vec::from_iter(notices).join("\n"))
    }

    /// Runs `work` on each batch of each source in parallel, and calls `consume` in order.
    pub(crate) fn map_batches<R: Send>(
        &self,
        progress: &ProgressTracker<'_>,
        work: impl Fn(Vec<Feature>) -> Result<R> + Sync,
        mut consume: impl FnMut(R) -> Result<()> + Send,
    ) -> Result<()> {
        for source in &self.sources {
            let diagnostics = source.map_batches(
                |(): &mut (), features| {
                    progress.feature_count.fetch_add(features.len() as u64, Ordering::Relaxed);
                    work(features)
                },
                |result, bytes| {
                    let done_bytes =
                        progress.done_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
                    // Sizes are estimates, so stay below the total until `ProgressTracker::finish`.
                    (progress.report)(
                        done_bytes.min(progress.total_bytes.saturating_sub(1)),
                        progress.total_bytes,
                    );
                    consume(result)
                },
            )?;
            progress.diagnostics.lock().merge(diagnostics);
        }
        Ok(())
    }

    /// Calls `write` with each row on the current thread, for a writer that is not `Send`.
    pub(crate) fn for_each_row(
        &self,
        schema: &Schema,
        progress: &ProgressTracker<'_>,
        mut write: impl FnMut(Vec<u8>, Vec<CellValue>) -> Result<()>,
    ) -> Result<()> {
        let (sender, batches) = std::sync::mpsc::sync_channel::<Vec<_>>(2);
        std::thread::scope(|scope| {
            let build_rows = |features: Vec<Feature>| {
                features
                    .into_iter()
                    .map(|feature| schema.build_row(feature))
                    .collect::<Result<Vec<_>>>()
            };
            let reader = scope.spawn(move || {
                self.map_batches(progress, build_rows, move |rows| {
                    sender.send(rows).ok().context("row receiver closed before the table ended")
                })
            });
            let write_result =
                batches.into_iter().flatten().try_for_each(|(geometry, row)| write(geometry, row));
            write_result
                .and(reader.join().ok().context("internal error: the reader thread panicked")?)
        })
    }

    /// Reads all sources to infer the schema. Declared column types override inferred ones.
    pub(super) fn infer_schema(&self, progress: &ProgressTracker<'_>) -> Result<Schema> {
        let mut schema = Schema::default();
        self.map_batches(
            progress,
            |features| Ok(Schema::from_features(&features)),
            |batch_schema| {
                schema.merge(batch_schema);
                Ok(())
            },
        )?;
        for column in &mut schema.columns {
            column.kind = self
                .declared_columns
                .iter()
                .find(|(name, _)| column.name == name)
                .map_or(column.kind, |&(_, kind)| kind);
        }
        Ok(schema)
    }

    /// Reads all sources, and returns their schema and diagnostics.
    pub fn describe(&self, progress: Progress<'_>) -> Result<(Schema, Diagnostics)> {
        let progress = ProgressTracker::new(std::slice::from_ref(self), 1, progress);
        Ok((self.infer_schema(&progress)?, progress.finish().1))
    }
}
