//! Verifies the stored tile archive and [`Partition`]s of a layer's release, independently of the code
//! that built them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use rayon::prelude::*;
use serde::Serialize;
use tochi_formats::Progress;
use tochi_geo::{Cell, FirstMesh};
use tochi_model::InputError;
use tochi_query::layers::boundaries::BoundaryIndex;
use tochi_query::layers::{Manifest, Partition, PartitionOrigin, RasterLayout};
use tochi_sources::Violation;
use tochi_store::Objects;
use tochi_tiles::archive::{Archive, ArchiveSummary};
use tochi_tiles::grid::Raster;
use tochi_tiles::{MAX_TILE_BYTES, audit};

use super::plan::ReleasePlan;
use crate::BUILDER_VERSION;
use crate::partition::contents::PartitionContents;
use crate::partition::diff;

/// The approximate number of a grid partition's cells that are looked up in the tiles.
const SAMPLES_PER_PARTITION: usize = 32;
/// The number of changed files that are re-read from their payloads before a release goes live.
const PAYLOADS_PER_RELEASE: usize = 2;

/// Compares archives with their partitions, and partitions with their payloads (stored source files).
#[derive(Clone, Copy)]
pub struct ReleaseAuditor<'a> {
    pub objects: &'a Objects,
    pub boundaries: &'a BoundaryIndex<'a>,
    /// Re-reads the partitions of one file, in the given order. Returns an empty list if the data that
    /// they were built from is no longer available.
    pub reread: &'a (dyn Fn(&[&Partition]) -> Result<Vec<PartitionContents>> + Sync),
}

/// The amount of data that an audit checked.
#[derive(Debug, Default, Serialize)]
pub struct AuditSummary {
    #[serde(rename = "tiles")]
    pub tile_count: u64,
    #[serde(rename = "partitions")]
    pub partition_count: usize,
    #[serde(rename = "records")]
    pub record_count: u64,
    /// The number of partitions that were compared with their payloads.
    #[serde(rename = "reread")]
    pub reread_count: usize,
    /// The number of features and positions at which the tiles were compared with the partitions.
    #[serde(rename = "samples")]
    pub sample_count: usize,
    /// One error for each file that an earlier version read, and that is now read differently or refused.
    /// Its partitions are not proved, so `reread_count` excludes them.
    #[serde(skip)]
    pub outdated_files: Vec<anyhow::Error>,
}

/// The result for the partitions of one file.
struct FileAudit {
    reread_count: usize,
    /// The number of grid cells that were looked up in the tiles.
    sample_count: usize,
    /// The first difference between the partitions and their payloads, or the parser's error.
    mismatch: Option<anyhow::Error>,
}

impl ReleaseAuditor<'_> {
    /// Audits every tile, partition and payload of a release.
    pub fn audit_release(
        &self,
        manifest: &Manifest,
        progress: Progress<'_>,
    ) -> Result<AuditSummary> {
        if let Some(key) = &manifest.archive {
            let file = self.objects.open_rehashed(key)?;
            self.objects.check_size(
                key,
                Some(file.metadata()?.len()),
                Some(manifest.summary.bytes),
            )?;
            audit::check_archive(&Archive::open(file)?, progress)?;
        }
        let plan = ReleasePlan::from(manifest.clone());
        let max_reread_files = usize::MAX;
        self.audit_plan(
            &plan,
            manifest.archive.as_deref(),
            &manifest.summary,
            None,
            max_reread_files,
        )
    }

    /// Audits the parts of the archive `archive_key` that differ from the `live` release. The archive's
    /// checksum must already have been verified.
    pub(crate) fn audit_changes(
        &self,
        plan: &ReleasePlan,
        archive_key: Option<&str>,
        summary: &ArchiveSummary,
        live: Option<&Manifest>,
    ) -> Result<AuditSummary> {
        self.audit_plan(plan, archive_key, summary, live, PAYLOADS_PER_RELEASE)
    }

    /// Audits the partitions and tiles of `plan` that differ from `live`, or all of them if it is `None`.
    /// At most `max_reread_files` evenly spaced source files are parsed again.
    fn audit_plan(
        &self,
        plan: &ReleasePlan,
        archive_key: Option<&str>,
        summary: &ArchiveSummary,
        live: Option<&Manifest>,
        max_reread_files: usize,
    ) -> Result<AuditSummary> {
        let archive = archive_key
            .map(|archive_key| self.open_verified_archive(plan, archive_key, summary))
            .transpose()?;
        let archive = archive.as_ref();
        ensure!(
            archive.is_some() || plan.list_drawn_partitions().next().is_none(),
            "the release has features to draw, but no archive"
        );
        // A patch redraws only the tiles of changed partitions. Without one, every partition is audited.
        let patch = live.zip(archive).and_then(|(live, archive)| plan.plan_patch(live, archive));
        let changed = plan.list_changed_partitions(live.filter(|_| patch.is_some()));
        // One file can produce many partitions, and is re-read once for all of them. The map key is
        // `Ok(file)`, or `Err(partition key)` for a partition that does not come from a single file.
        let mut partitions_by_file = BTreeMap::<_, Vec<_>>::new();
        for &partition in &changed {
            let file = partition
                .citation()
                .map(|citation| (&citation.url, &citation.edition, citation.list_hashes()));
            partitions_by_file.entry(file.ok_or(&partition.key)).or_default().push(partition);
        }
        let reread_step = partitions_by_file.len().div_ceil(max_reread_files).max(1);
        let files: Vec<_> = partitions_by_file.into_values().collect();
        let audits = files.par_iter().enumerate().map(|(file_index, partitions)| {
            self.audit_file(plan, archive, partitions, file_index % reread_step == 0)
        });
        let mut total = AuditSummary::default();
        for (audit, partitions) in audits.collect::<Result<Vec<_>>>()?.into_iter().zip(&files) {
            total.sample_count += audit.sample_count;
            match audit.mismatch {
                None => total.reread_count += audit.reread_count,
                Some(error) if is_built_by_earlier_version(plan, partitions[0]) => {
                    total.outdated_files.push(match partitions[0].citation() {
                        Some(citation) => error.context(citation.location().to_owned()),
                        None => error,
                    });
                }
                Some(error) => return Err(error),
            }
        }
        let feature_sample_count =
            if let Some(archive) = archive.filter(|_| !plan.spec.is_drawn_as_grid()) {
                let (feature_sources, _feature_count) =
                    plan.open_features_to_draw(self.objects, patch.as_ref(), summary.max_zoom);
                let ignore_progress: Progress<'_> = &|_, _| ();
                let comparison = audit::compare_with_sources(
                    archive,
                    &feature_sources,
                    patch.as_ref(),
                    ignore_progress,
                )?;
                comparison.features_sampled + comparison.positions_sampled
            } else {
                ensure!(
                    summary.largest_tile_bytes <= MAX_TILE_BYTES,
                    "a tile has {} bytes, expected at most {MAX_TILE_BYTES}",
                    summary.largest_tile_bytes
                );
                0
            };
        Ok(AuditSummary {
            tile_count: summary.tiles,
            partition_count: changed.len(),
            record_count: changed.iter().map(|partition| partition.record_count()).sum(),
            sample_count: feature_sample_count + total.sample_count,
            ..total
        })
    }

    /// Audits the `partitions` of one file. If `should_reread`, it also compares them with their payloads.
    fn audit_file(
        &self,
        plan: &ReleasePlan,
        archive: Option<&Archive>,
        partitions: &[&Partition],
        should_reread: bool,
    ) -> Result<FileAudit> {
        let name_partition = |partition: &Partition| format!("partition {}", partition.key);
        let reread = if should_reread { (self.reread)(partitions) } else { Ok(Vec::new()) };
        let reread = match reread.with_context(|| name_partition(partitions[0])) {
            // A damaged payload or a failed query says nothing about the reader.
            Err(error) if !is_parser_error(&error) => return Err(error),
            result => result,
        };
        let reread_contents = reread.as_deref().unwrap_or_default();
        let audit_partition = |(index, &partition): (usize, &&Partition)| {
            let audit = || {
                let stored = self.load_verified_contents(partition)?;
                let example = match reread_contents.get(index) {
                    Some(reread) => {
                        diff::diff_contents(reread, &stored, self.boundaries)?.sum().example
                    }
                    None => None,
                };
                let mismatch = example.map(|example| {
                    anyhow!("{example} is not as in the payload").context(name_partition(partition))
                });
                anyhow::Ok((self.audit_drawn_cells(plan, archive, partition, stored)?, mismatch))
            };
            audit().with_context(|| name_partition(partition))
        };
        let results = partitions.par_iter().enumerate().map(audit_partition);
        let (sample_counts, mismatches): (Vec<_>, Vec<_>) =
            results.collect::<Result<Vec<_>>>()?.into_iter().unzip();
        Ok(FileAudit {
            reread_count: reread_contents.len(),
            sample_count: sample_counts.into_iter().sum(),
            mismatch: reread.err().or_else(|| mismatches.into_iter().flatten().next()),
        })
    }

    /// Opens the archive `key`. Checks its layout, its header, and that it has no tile outside the
    /// partitions.
    fn open_verified_archive(
        &self,
        plan: &ReleasePlan,
        key: &str,
        summary: &ArchiveSummary,
    ) -> Result<Archive> {
        let archive = Archive::open(self.objects.open(key)?)?;
        audit::check_layout(&archive)?;
        let header = archive.header();
        ensure!(
            (header.tile_count, &header.zooms)
                == (summary.tiles, &(summary.min_zoom..=summary.max_zoom)),
            "the archive's header counts {} tiles at zooms {:?}, which is not what its manifest says",
            header.tile_count,
            header.zooms
        );
        let partition_bounds: Vec<_> =
            plan.list_drawn_partitions().map(|partition| partition.bounds).collect();
        audit::check_empty_outside(&archive, &partition_bounds, plan.get_margin_degrees())
            .map(|()| archive)
    }

    /// Checks one partition's objects, and returns its contents.
    fn load_verified_contents(&self, partition: &Partition) -> Result<PartitionContents> {
        partition.list_objects().try_for_each(|key| self.objects.verify(key))?;
        let size = self.objects.get_size(&partition.object)?;
        self.objects.check_size(&partition.object, size, Some(partition.bytes))?;
        let stored = PartitionContents::load(self.objects, partition)?;
        ensure!(
            stored.count_records() == partition.record_count(),
            "the object has {} records, and its manifest says {}",
            stored.count_records(),
            partition.record_count()
        );
        Ok(stored)
    }

    /// Looks up the `stored` cells of a partition that is drawn as a grid in `archive`, and returns the
    /// number of samples.
    fn audit_drawn_cells(
        &self,
        plan: &ReleasePlan,
        archive: Option<&Archive>,
        partition: &Partition,
        stored: PartitionContents,
    ) -> Result<usize> {
        let Some(archive) = archive.filter(|_| plan.spec.is_drawn_as_grid()) else {
            return Ok(0);
        };
        let (layout, raster) = match stored {
            PartitionContents::Cells(layout, cells) => {
                (layout.clone(), Raster { size: layout.size, cells })
            }
            // A `Drawing::Cells` layer stores features, which are converted to a raster for drawing.
            PartitionContents::Features(_) => plan.spec.load_raster(self.objects, partition)?,
        };
        audit_cells(plan, archive, &layout, &raster)
    }
}

fn is_parser_error(error: &anyhow::Error) -> bool {
    error.is::<InputError>() || !Violation::from_error(error).is_empty()
}

/// Returns whether an earlier builder read the files of `partition`. A release keeps the partitions of single
/// files, and merges the others again if the builder has changed.
fn is_built_by_earlier_version(plan: &ReleasePlan, partition: &Partition) -> bool {
    match partition.origin {
        PartitionOrigin::File { builder_version, .. } => builder_version < Some(BUILDER_VERSION),
        PartitionOrigin::Files { .. } => plan.spec.builder_version < BUILDER_VERSION,
        PartitionOrigin::Pages { .. } => false,
    }
}

/// Looks up sampled cells in `archive`, and returns their number. Cells with no data must be absent
/// from the tiles, and so must the adjacent cell of each neighboring mesh (first-order
/// grid square) that the plan lacks.
fn audit_cells(
    plan: &ReleasePlan,
    archive: &Archive,
    layout: &RasterLayout,
    raster: &Raster,
) -> Result<usize> {
    let cells_per_side = layout.size.cells_per_side();
    let mesh = layout.mesh;
    // The offset of 3/8 of a row spreads the samples over the columns.
    let step = raster.cells.len() / SAMPLES_PER_PARTITION + cells_per_side * 3 / 8 + 1;
    let inner_samples = (step / 2..raster.cells.len()).step_by(step).map(|index| {
        // A cell value is 0 for no data, or else 1 plus the index of its code.
        let code_index = raster.cells[index].checked_sub(1);
        let expected_code = code_index.and_then(|index| layout.codes.get(usize::from(index)));
        (raster.cell_at(mesh, index), expected_code)
    });
    let last_index = cells_per_side as u16 - 1;
    let middle_index = cells_per_side as u16 / 2;
    // For the western, eastern, southern and northern neighbor: its offset in meshes, and its cell at
    // the middle of the shared edge.
    let neighbor_samples = [
        (-1, 0, last_index, middle_index),
        (1, 0, 0, middle_index),
        (0, -1, middle_index, last_index),
        (0, 1, middle_index, 0),
    ]
    .into_iter()
    .filter_map(|(east, north, column, row)| {
        let mesh = FirstMesh::new(mesh.column() + east, mesh.row() + north)?;
        let key = mesh.to_string();
        plan.partitions
            .iter()
            .all(|other| other.key != key)
            .then_some((Cell { mesh, column, row }, None))
    });
    let mut sample_count = 0;
    for (cell, expected) in inner_samples.chain(neighbor_samples) {
        // The cell's center (0.5 of its width and height), in JGD, the geodetic datum of the tiles.
        let center = layout.datum.to_jgd(cell.position(layout.size, 0.5, 0.5));
        let actual =
            audit::query_values_at(archive, *archive.header().zooms.end(), center, "code")?;
        ensure!(
            actual.iter().eq(expected),
            "cell {} is drawn as {actual:?}, not {expected:?}",
            cell.code(layout.size)
        );
        sample_count += 1;
    }
    Ok(sample_count)
}
