//! The job that requests addresses for the published buildings that have none.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use tochi_geo::{Bounds, MeshCode};
use tochi_model::RunId;
use tochi_registry::enrichment::area_bounds;
use tochi_sources::{DownloadBatch, DownloadSpec, plan_reverse_lookup};
use tochi_store::Tx;
use tochi_store::queue::{self, Lease};

use super::complete_job;
use crate::context::Context;
use crate::job::{Job, JobKind};
use crate::schedule::enqueue_batches;

/// The delay before the job checks again whether all buildings are published.
const RETRY_DELAY: Duration = Duration::from_millis(500);

/// Enqueues a download for each building within `bounds` that has no address.
///
/// While any download, parse, admit, consolidate or publish job is unfinished, it enqueues itself with
/// the next `round` instead, so that it does not block a thread for long.
pub fn enqueue_lookups(
    context: &Context<'_>,
    run: RunId,
    bounds: &[Bounds],
    round: u64,
    lease: &Lease,
) -> Result<()> {
    let batches = context.store.db.read(|tx| {
        if queue::has_active_jobs(tx, JobKind::Download.priority())? {
            return Ok(None);
        }
        plan_lookups(tx, bounds).map(Some)
    })?;
    if let Some(batches) = batches {
        return complete_job(context, lease, |tx| {
            enqueue_batches(tx, &context.recipes, run, &batches)
        });
    }
    std::thread::sleep(RETRY_DELAY);
    let next_round = Job::ReverseGeocode { run, bounds: bounds.into(), round: round + 1 };
    complete_job(context, lease, |tx| next_round.enqueue(tx, 0))
}

/// Returns one batch of requests for each mesh (grid square) that intersects `bounds`.
fn plan_lookups(tx: &dyn Tx, bounds: &[Bounds]) -> Result<Vec<DownloadBatch>> {
    let meshes: BTreeSet<_> =
        bounds.iter().copied().flat_map(MeshCode::iter_intersecting).collect();
    let mut batches = Vec::new();
    for mesh in meshes {
        let specs = area_bounds::list_unaddressed_centroids(tx, mesh, bounds)?
            .into_iter()
            .map(|centroid| DownloadSpec { mesh: Some(mesh), ..plan_reverse_lookup(centroid) });
        batches.push(DownloadBatch { name: format!("mesh {mesh}"), specs: specs.collect() });
    }
    Ok(batches)
}
