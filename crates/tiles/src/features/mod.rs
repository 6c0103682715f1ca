//! Tiles features of any geometry.
//!
//! Each feature is projected once into a [`record`]. The records are [`sort`]ed along a Hilbert
//! curve, on disk if they exceed the memory budget. Each zoom is then [`plan`]ned as squares of about
//! equal work, and the features of each square are [`clip`]ped down the quadtree and [`draw`]n.

mod attributes;
mod clip;
mod draw;
mod plan;
mod quantize;
mod record;
mod render;
mod repair;
mod simplify;
mod sort;
mod thinning;

use std::collections::BTreeMap;
use std::io::{Seek, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use tochi_formats::{FeatureSource, Progress, check_disk_space, parallel};
use tochi_model::Diagnostics;

use crate::archive::{ArchiveDescription, ArchiveSummary, ArchiveWriter, Patch, VectorLayer};
pub use attributes::AttributeFilter;
use attributes::KeyInterner;
use draw::DrawOptions;
use record::InputStats;
pub use record::RecordEncoder;
use render::TileRenderer;
use sort::{RecordSorter, SortedRecords};
pub use thinning::{ThinningCounts, TileLimits};

/// The highest supported zoom. There, one world unit (about a centimetre) is four tile units.
pub const MAX_ZOOM: u8 = 22;

/// The zoom that [`FeatureTiler::guess_zoom`] returns if the input has no edge or gap to measure.
const DEFAULT_GUESSED_ZOOM: u8 = 14;
const MAX_GUESSED_ZOOM: f64 = 18.0;
/// At this zoom, one tile unit is one world unit of a [`record`].
const WORLD_UNIT_ZOOM: f64 = 20.0;
/// The tiles of one zoom take about the size of the sorted records divided by this.
const RECORD_BYTES_PER_TILE_BYTE: u64 = 7;
/// Only this many of the highest zooms are of significant size.
const SIGNIFICANT_ZOOM_COUNT: usize = 7;

/// Features that have been read, projected and sorted, and are ready to be tiled.
pub struct FeatureTiler {
    sorted: SortedRecords,
    keys: KeyInterner,
    layers: Vec<String>,
    stats: InputStats,
    /// The memory budget, in bytes.
    memory: u64,
    /// Features that were skipped or repaired.
    pub diagnostics: Diagnostics,
}

impl FeatureTiler {
    /// Reads and sorts `sources`. Reading and tiling use about `memory` bytes, and spill the rest to
    /// the temporary directory.
    pub fn read(
        sources: &[FeatureSource<'_>],
        filter: &AttributeFilter,
        memory: u64,
        progress: Progress<'_>,
    ) -> Result<Self> {
        let input_bytes: u64 = sources.iter().map(|source| source.size_bytes).sum();
        let mut read_bytes = 0;
        let mut sorter = RecordSorter::new(memory);
        let check_temp_space =
            |bytes| check_disk_space(&tempfile::env::temp_dir(), bytes, "sorting the features");
        if sorter.would_spill(input_bytes) {
            check_temp_space(input_bytes)?;
        }
        let mut record_bytes = 0;
        progress(0, input_bytes);

        let keys = KeyInterner::new(filter);
        let mut layers = Vec::new();
        let mut stats = InputStats::default();
        let mut diagnostics = Diagnostics::default();
        for source in sources {
            let layer =
                layers.iter().position(|name| *name == source.layer).unwrap_or(layers.len());
            if layer == layers.len() {
                layers.push(source.layer.clone());
            }
            let encode_batch = |encoder: &mut RecordEncoder, features| {
                encoder.encode(features, layer as u32, &source.origin, &keys)
            };
            diagnostics.merge(source.map_batches(
                encode_batch,
                |(records, batch_stats), bytes| {
                    stats.merge(batch_stats);
                    read_bytes = (read_bytes + bytes).min(input_bytes.saturating_sub(1));
                    progress(read_bytes, input_bytes);
                    let new_record_bytes = record_bytes + records.bytes.len() as u64;
                    let starts_spilling =
                        !sorter.would_spill(record_bytes) && sorter.would_spill(new_record_bytes);
                    if starts_spilling && read_bytes > 0 {
                        // Extrapolate the final size, and double it: the sorted runs and their merge coexist.
                        let required_bytes =
                            2.0 * new_record_bytes as f64 * input_bytes as f64 / read_bytes as f64;
                        check_temp_space(required_bytes as u64)?;
                    }
                    record_bytes = new_record_bytes;
                    sorter.add(records)
                },
            )?);
        }
        diagnostics.merge(std::mem::take(&mut stats.diagnostics));
        ensure!(
            stats.features > 0,
            "there is no feature with a geometry to tile{}",
            diagnostics.format_lines().flat_map(|line| ["\n  ".into(), line]).collect::<String>()
        );
        let sorted = sorter.finish()?;
        progress(input_bytes, input_bytes);
        Ok(Self { sorted, keys, layers, stats, memory, diagnostics })
    }

    /// Returns the number of features that have something to draw.
    pub fn feature_count(&self) -> u64 {
        self.stats.features
    }

    /// Returns the lowest zoom that resolves a typical edge, or the gap between neighbouring points.
    pub fn guess_zoom(&self) -> u8 {
        // An edge should be about two pixels (2⁴ tile units) long, and points four pixels (2⁵) apart.
        // Each candidate is the base-2 logarithm of the world units in one tile unit.
        let candidates = [
            self.stats.edges.mean_log2().map(|length_log2| length_log2 - 4.0),
            self.sorted.gaps.mean_log2().map(|length_log2| length_log2 - 5.0),
        ];
        candidates
            .into_iter()
            .flatten()
            .reduce(f64::min)
            .map_or(DEFAULT_GUESSED_ZOOM, |unit_log2| {
                (WORLD_UNIT_ZOOM - unit_log2).round().clamp(0.0, MAX_GUESSED_ZOOM) as u8
            })
    }

    /// Fails unless `directory` has space for the estimated archive of `zoom_count` zooms.
    pub fn check_disk_space(&self, directory: &Path, zoom_count: usize) -> Result<()> {
        let bytes_per_zoom = self.sorted.bytes() / RECORD_BYTES_PER_TILE_BYTE;
        let estimate = bytes_per_zoom * zoom_count.min(SIGNIFICANT_ZOOM_COUNT) as u64;
        Ok(check_disk_space(directory, estimate, "the archive")?)
    }

    /// Writes the tiles of `zooms` to `out`. Returns the summary, and what was thinned at each zoom.
    pub fn write_archive(
        &self,
        zooms: std::ops::RangeInclusive<u8>,
        limits: TileLimits,
        description: &ArchiveDescription,
        patch: Option<&Patch<'_>>,
        out: impl Write + Seek + Send,
        progress: Progress<'_>,
    ) -> Result<(ArchiveSummary, BTreeMap<u8, ThinningCounts>)> {
        let (min_zoom, max_zoom) = (*zooms.start(), *zooms.end());
        ensure!(
            min_zoom <= max_zoom && max_zoom <= MAX_ZOOM,
            "zooms {min_zoom} to {max_zoom} are not a range within 0 to {MAX_ZOOM}"
        );
        let keys = self.keys.list_names();
        let options = DrawOptions { layers: &self.layers, keys: &keys, limits, max_zoom };
        let renderer = TileRenderer::new(&self.sorted, &options, self.memory);
        let iter_squares = || {
            let squares =
                zooms.clone().flat_map(|zoom| plan::plan_squares(self.sorted.blocks(), zoom));
            squares.filter(|square| {
                patch.is_none_or(|patch| patch.should_redraw_within(square.node, square.zoom))
            })
        };
        let total_work = iter_squares().map(|square| square.work).sum();
        let mut completed_work = 0;
        progress(0, total_work);

        let mut writer = ArchiveWriter::new(out, patch)?;
        let mut thinned = BTreeMap::<u8, ThinningCounts>::new();
        parallel::map_in_order(
            iter_squares(),
            |scratch, square| Ok((renderer.render_square(scratch, &square)?, square)),
            |(rendered, square)| {
                rendered.tiles.iter().try_for_each(|(tile, content)| writer.add(*tile, content))?;
                if rendered.thinned != ThinningCounts::default() {
                    *thinned.entry(square.zoom).or_default() += rendered.thinned;
                }
                completed_work += square.work;
                progress(completed_work, total_work);
                Ok(())
            },
        )?;

        let describe_layer = |(index, name): (usize, &String)| VectorLayer {
            id: name.clone(),
            fields: self.stats.fields(index as u32, &keys),
        };
        let layers: Vec<_> = self.layers.iter().enumerate().map(describe_layer).collect();
        Ok((writer.finish(description, layers, self.stats.bounds_in_degrees())?, thinned))
    }
}
