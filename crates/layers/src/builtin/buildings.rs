//! Plans a release of the `buildings` layer from the pages, which are the published building documents.
//!
//! The buildings are divided into [`Partition`]s by mesh (JIS X 0410 grid square).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;

use anyhow::Result;
use rayon::prelude::*;
use tochi_model::layer::PartitionKey;
use tochi_model::{Building, Edition, FeedCursor, Field, Source};
use tochi_query::buildings::current::{self, BuildingFilter, MeshSummary};
use tochi_query::buildings::features::{LAST_MAP_FIELD, to_map_feature};
use tochi_query::layers::boundaries::BoundaryIndex;
use tochi_query::layers::{
    BUILDINGS, Drawing, LayerMetadata, LayerSpec, Manifest, Partition, PartitionOrigin,
};
use tochi_store::{Database, Store};

use crate::{BUILDER_VERSION, PartitionContents, ReleasePlan};

/// A second-order mesh (10 km) with more buildings is split into blocks of two by two third-order
/// meshes (1 km), so that a change in a dense city redraws a small area.
const MAX_BUILDINGS_PER_MESH: u64 = 32_000;

/// The minimum and maximum zoom level of the tiles.
const ZOOMS: [u8; 2] = [13, 16];

/// The fields of [`to_map_feature`] that are written to the tiles.
const DRAWN_FIELDS: [Field; 3] = [Field::Footprint, Field::Name, Field::HeightM];

/// The third-order meshes of one partition, and the state of their pages.
#[derive(Default)]
struct Block {
    mesh_keys: Vec<i64>,
    building_count: u64,
    /// The feed cursor of the latest change.
    changed_at: FeedCursor,
}

/// Groups `summaries`, which must be ordered by mesh key, by partition key. The key is the code of the
/// second-order mesh, followed by a block's row and column if it is split, as in `533945/04`.
fn group_into_blocks(summaries: &[MeshSummary]) -> BTreeMap<String, Block> {
    let mut blocks = BTreeMap::<_, Block>::new();
    for group in summaries.chunk_by(|a, b| a.mesh.second_mesh() == b.mesh.second_mesh()) {
        let building_count: u64 = group.iter().map(|summary| summary.building_count).sum();
        for summary in group {
            let code = summary.mesh.second_mesh().key();
            let [column, row] = summary.mesh.position_in_second_mesh();
            let key = if building_count > MAX_BUILDINGS_PER_MESH {
                format!("{code}/{}{}", row / 2, column / 2)
            } else {
                code.to_string()
            };
            let block = blocks.entry(key).or_default();
            block.mesh_keys.push(summary.mesh.key());
            block.building_count += summary.building_count;
            block.changed_at = block.changed_at.max(summary.changed_at);
        }
    }
    blocks
}

/// Returns the plan for the current pages, and stores its new partitions. A partition of `live` is
/// reused if its pages have not changed. The plan has no partition if no building exists.
pub fn plan_release(
    store: &Store,
    boundaries: &BoundaryIndex<'_>,
    live: Option<&Manifest>,
) -> Result<ReleasePlan> {
    let blocks = group_into_blocks(&store.db.read(|tx| current::list_mesh_summaries(tx, None))?);
    let reusable: BTreeMap<_, _> = live
        .filter(|live| live.spec.builder_version == BUILDER_VERSION)
        .into_iter()
        .flat_map(|live| &live.partitions)
        .map(|partition| (&partition.key, partition))
        .collect();
    let build_partition = |(key, block): &(String, Block)| {
        if let Some(&partition) = reusable.get(key)
            && block.matches_partition(partition)
        {
            return Ok(partition.clone());
        }
        let (contents, sources) = block.read_pages(&store.db)?;
        let origin = PartitionOrigin::Pages { changed_at: block.changed_at, sources };
        // The licence terms depend on the sources of all partitions, so they are set below.
        let terms = "";
        contents.write_partition(&store.layers, boundaries, [BUILDINGS, key, terms], origin)
    };
    let mut partitions: Vec<_> = Vec::from_iter(blocks)
        .par_iter()
        .with_max_len(1)
        .map(build_partition)
        .collect::<Result<_>>()?;
    let about = build_metadata(&partitions.iter().flat_map(get_sources).collect());
    for partition in &mut partitions {
        partition.terms.clone_from(&about.licence);
    }
    Ok(ReleasePlan {
        spec: LayerSpec {
            layer: BUILDINGS.into(),
            edition: Edition::UNDATED,
            about,
            zooms: ZOOMS,
            drawing: Drawing::Features,
            categories: Vec::new(),
            fields: Vec::new(),
            recipe: String::new(),
            builder_version: BUILDER_VERSION,
        },
        partitions,
    })
}

/// Rebuilds the contents of `partition` from the pages. Returns `None` if they have changed since the
/// partition was built.
pub fn reread_partition(db: &Database, partition: &Partition) -> Result<Option<PartitionContents>> {
    let second_mesh = PartitionKey::new(&partition.key).region_code().parse()?;
    let find_unchanged_block = || {
        let summaries = db.read(|tx| current::list_mesh_summaries(tx, Some(second_mesh)))?;
        let block = group_into_blocks(&summaries).remove(&partition.key);
        anyhow::Ok(block.filter(|block| block.matches_partition(partition)))
    };
    let Some(block) = find_unchanged_block()? else { return Ok(None) };
    let (contents, _) = block.read_pages(db)?;
    // The pages can change while they are being read.
    Ok(find_unchanged_block()?.is_some().then_some(contents))
}

/// Returns the sources of the values that `partition` draws.
fn get_sources(partition: &Partition) -> impl Iterator<Item = Source> {
    let sources = match &partition.origin {
        PartitionOrigin::Pages { sources, .. } => Some(sources),
        _ => None,
    };
    sources.into_iter().flatten().copied()
}

/// Returns the source of the highest-precedence value of each of [`DRAWN_FIELDS`].
fn get_drawn_sources(building: &Building) -> [Option<Source>; DRAWN_FIELDS.len()] {
    DRAWN_FIELDS
        .map(|field| building.records.get(building.get_chosen_claim(field)?.record_index)?.source())
}

impl Block {
    /// Returns whether `partition` was built from the pages as they are now.
    fn matches_partition(&self, partition: &Partition) -> bool {
        partition.record_count() == self.building_count
            && matches!(partition.origin, PartitionOrigin::Pages { changed_at, .. } if changed_at == self.changed_at)
    }

    /// Returns the features, and the sources of their drawn values.
    fn read_pages(&self, db: &Database) -> Result<(PartitionContents, BTreeSet<Source>)> {
        let (sender, receiver) = mpsc::channel();
        let convert = move |building: &Building, id| {
            // Sending cannot fail, because `receiver` outlives the read.
            sender.send(get_drawn_sources(building)).unwrap_or_default();
            to_map_feature(building, id)
        };
        let contents = PartitionContents::from_features(&current::stream_features(
            db,
            BuildingFilter::InMeshes(&self.mesh_keys),
            Some(LAST_MAP_FIELD),
            convert,
        )?)?;
        Ok((contents, receiver.try_iter().flatten().flatten().collect()))
    }
}

/// Returns the layer's metadata, which credits `sources`.
fn build_metadata(sources: &BTreeSet<Source>) -> LayerMetadata {
    let terms = || sources.iter().map(|source| source.terms());
    LayerMetadata {
        title: "Buildings".into(),
        title_ja: "建物".into(),
        credit: terms().map(|terms| terms.credit).collect::<Vec<_>>().join(" | "),
        licence: terms().map(|terms| terms.licence).collect::<Vec<_>>().join("; "),
        caveat: "Each building's page gives the source of its values.".into(),
        caveat_ja: "各値の出典は建物のページにあります。".into(),
        kinds: Vec::new(),
        legend: Vec::new(),
        supplements: Vec::new(),
    }
}
