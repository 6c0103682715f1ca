//! Generates the tile archive of a [`ReleasePlan`]. Unchanged tiles are copied from the archive that is
//! currently served.

use std::fs::File;
use std::io::Seek;

use anyhow::{Result, ensure};
use tochi_formats::Progress;
use tochi_query::layers::{AREA_CODE, Manifest, PAYLOAD, describe_archive};
use tochi_store::Objects;
use tochi_tiles::archive::{Archive, ArchiveSummary, Patch};
use tochi_tiles::features::{AttributeFilter, FeatureTiler, TileLimits};
use tochi_tiles::grid::GridTileOptions;

use super::plan::ReleasePlan;

/// The memory that the tiler may use before it spills features to disk.
const MEMORY_LIMIT_BYTES: u64 = 1 << 30;

/// Writes the PMTiles archive of `plan` to `output`, incrementally if `live` allows it.
pub fn write_archive(
    objects: &Objects,
    plan: &ReleasePlan,
    live: Option<&Manifest>,
    mut output: &File,
    progress: Progress<'_>,
) -> Result<ArchiveSummary> {
    // If the incremental build fails, as on a damaged live archive, a full build replaces it.
    if let Some(Ok(Some(summary))) =
        live.map(|live| write_patched_archive(objects, plan, live, output, progress))
    {
        return Ok(summary);
    }
    output.set_len(0).and_then(|()| output.rewind())?;
    draw_tiles(objects, plan, None, output, progress)
}

/// Redraws the changed tiles, and copies the others from the archive of `live`. Returns `None` if no
/// tile can be reused.
fn write_patched_archive(
    objects: &Objects,
    plan: &ReleasePlan,
    live: &Manifest,
    output: &File,
    progress: Progress<'_>,
) -> Result<Option<ArchiveSummary>> {
    let base = Archive::open(objects.open(live.archive()?)?)?;
    let Some(patch) = plan.plan_patch(live, &base) else { return Ok(None) };
    draw_tiles(objects, plan, Some(&patch), output, progress).map(Some)
}

/// Draws the tiles that `patch` selects, or all tiles if it is `None`.
fn draw_tiles(
    objects: &Objects,
    plan: &ReleasePlan,
    patch: Option<&Patch<'_>>,
    output: &File,
    progress: Progress<'_>,
) -> Result<ArchiveSummary> {
    let spec = &plan.spec;
    let zooms = spec.zooms[0]..=spec.zooms[1];
    let description = describe_archive(&spec.about, &spec.edition);

    let hidden_fields =
        spec.fields.iter().filter(|field| !field.is_drawn).map(|field| field.name.as_str());
    let attributes = AttributeFilter {
        exclude: hidden_fields.chain([AREA_CODE, PAYLOAD]).map(Into::into).collect(),
        ..AttributeFilter::default()
    };
    if spec.is_drawn_as_grid() {
        return spec
            .load_grid(objects, &plan.list_partitions_to_draw(patch, *zooms.start()))?
            .write_archive(
                &GridTileOptions {
                    layer: spec.layer.clone(),
                    attributes,
                    zooms,
                    is_per_cell: false,
                },
                &description,
                patch,
                output,
                progress,
            );
    }
    let (sources, expected_count) = plan.open_features_to_draw(objects, patch, *zooms.start());
    let tiler = FeatureTiler::read(&sources, &attributes, MEMORY_LIMIT_BYTES, &|_, _| ())?;
    let expected_count = expected_count.unwrap_or(tiler.feature_count());
    ensure!(
        tiler.feature_count() == expected_count,
        "only {} of {expected_count} features could be drawn",
        tiler.feature_count()
    );
    Ok(tiler.write_archive(zooms, TileLimits::default(), &description, patch, output, progress)?.0)
}
