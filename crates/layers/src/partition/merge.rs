//! Builds the [`Partition`]s that are merged from several source files.
//!
//! Parsing such a file records only an *input* for each partition that it contributes to: a
//! [`Partition`] with no stored object. Whenever an input changes, the partition is rebuilt from the
//! stored source files (payloads) of all its inputs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use rayon::prelude::*;
use tochi_formats::Feature;
use tochi_geo::{Bounds, Datum, Municipality, Point, Region};
use tochi_model::layer::{
    Drawing, MergeInputs, Partition, PartitionKey, PartitionOrigin, TownCentroids,
};
use tochi_model::{Citation, Diagnostics};
use tochi_query::layers::boundaries::BoundaryIndex;
use tochi_query::layers::sales;
use tochi_sources::{Recipe, layers};
use tochi_store::{Durability, Store, sha256};
use tochi_tiles::grid;

use super::contents::PartitionContents;
use crate::BUILDER_VERSION;
use crate::db::partitions;

/// Supplies the data that a merge needs from outside this crate. It is called from several threads.
pub trait MergeSource: Sync {
    /// Re-reads the file of `citation`, and returns its features for the partition `key`.
    fn read_features(&self, citation: &Citation, key: &str) -> Result<Vec<Feature>>;

    /// Returns the centroid of each town in `municipality`, by the town's address key.
    fn load_town_centroids(&self, municipality: Municipality) -> Result<BTreeMap<String, Point>>;
}

/// Merges the partitions of one layer, and writes their objects to `store`.
#[derive(Clone, Copy)]
pub struct PartitionMerger<'a> {
    pub store: &'a Store,
    pub boundaries: &'a BoundaryIndex<'a>,
    pub recipe: &'a Recipe,
    pub source: &'a dyn MergeSource,
}

/// Returns the input that a file contributes to the merged partition `key`. `file` identifies the
/// file, and must be equal for its corrected versions. `terms` are its licence terms.
pub fn describe_input(
    key: &str,
    file: &str,
    record_count: u64,
    terms: &str,
    origin: PartitionOrigin,
) -> Partition {
    Partition {
        key: PartitionKey::new(key).format_input_key(file),
        counts: [(Region::Unknown, record_count)].into(),
        unlocated_count: 0,
        coverage: BTreeSet::new(),
        required_files: None,
        kinds: BTreeSet::new(),
        bounds: Bounds::EMPTY.to_degrees(),
        object: String::new(),
        bytes: 0,
        terms: terms.into(),
        origin,
        raster: None,
    }
}

/// Returns the `file` of [`describe_input`] for `citation`. Unrelated local files can have the same name,
/// so outside a series the content is the ID.
pub fn format_file_id(citation: &Citation, has_series: bool) -> String {
    if has_series {
        return citation.location().to_lowercase();
    }
    // A Shapefile's index or encoding declaration can be added without making it another file.
    let is_auxiliary = |name: &str| {
        let extension = name.rsplit_once('.').map(|(_, extension)| extension.to_lowercase());
        matches!(extension.as_deref(), Some("shx" | "cpg"))
    };
    let payloads = citation.payloads.iter().filter(|payload| !is_auxiliary(&payload.name));
    payloads.map(|payload| payload.sha256.as_str()).collect()
}

/// Returns the key of the partition that `input` is merged into.
pub fn get_target_key(input: &Partition) -> &str {
    PartitionKey::new(&input.key).merge_target()
}

/// Adds to `diagnostics` the rows that `inputs` have and the `merged` partitions lack, under
/// `message`. Only the partitions that one of `new_inputs` contributes to are considered.
pub fn report_superseded_rows(
    new_inputs: &[Partition],
    inputs: &[Partition],
    merged: &[Partition],
    message: &str,
    diagnostics: &mut Diagnostics,
) {
    let affected_keys: BTreeSet<_> = new_inputs.iter().map(get_target_key).collect();
    let inputs_by_key = group_by_target(inputs);
    for partition in merged {
        if partition.merge_inputs_key().is_none() || !affected_keys.contains(&*partition.key) {
            continue;
        }
        let inputs = inputs_by_key.get(&*partition.key).into_iter().flatten();
        let input_row_count: u64 = inputs.map(|input| input.record_count()).sum();
        // Add one diagnostic for each superseded row.
        for _ in partition.record_count()..input_row_count {
            diagnostics.add(message, format_args!("partition {}", partition.key));
        }
    }
}

/// Groups `inputs` by the key of the partition that they are merged into.
fn group_by_target(inputs: &[Partition]) -> BTreeMap<&str, Vec<&Partition>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for input in inputs {
        groups.entry(get_target_key(input)).or_default().push(input);
    }
    groups
}

/// Returns `inputs`, which belong to one partition, with the `centroids` of the regions that they cover.
pub(super) fn build_merge_inputs(inputs: Vec<Partition>, centroids: &TownCentroids) -> MergeInputs {
    let regions: BTreeSet<_> = inputs.iter().flat_map(|input| &input.coverage).collect();
    let town_centroids = regions
        .into_iter()
        .filter_map(|region| Some((*region, centroids.get(region)?.clone())))
        .collect();
    MergeInputs { inputs, town_centroids }
}

impl PartitionMerger<'_> {
    /// Returns the merged partitions of `inputs`, ordered by key. A partition in `reusable` is not merged
    /// again if it has the same inputs in `inputs` and in `previous_inputs`.
    pub(crate) fn merge_partitions(
        &self,
        inputs: &[Partition],
        reusable: &[&Partition],
        previous_inputs: &[Partition],
    ) -> Result<Vec<Partition>> {
        let previous_inputs = group_by_target(previous_inputs);
        let reusable: BTreeMap<_, _> =
            reusable.iter().map(|&partition| (&*partition.key, partition)).collect();
        let (unchanged, changed): (Vec<_>, Vec<_>) =
            group_by_target(inputs).into_iter().partition(|(key, inputs)| {
                reusable.contains_key(key) && previous_inputs.get(key) == Some(inputs)
            });

        let changed_inputs = changed.iter().flat_map(|(_, inputs)| inputs).copied();
        let centroids = self.load_centroids(changed_inputs)?;
        // `with_max_len(1)` makes each partition a separate task, which any idle thread can take.
        let merged = changed.into_par_iter().with_max_len(1).map(|(key, inputs)| {
            let merge_inputs =
                build_merge_inputs(inputs.into_iter().cloned().collect(), &centroids);
            self.merge_cached(key, &merge_inputs).with_context(|| format!("partition {key}"))
        });
        let mut partitions = merged.collect::<Result<Vec<_>>>()?;
        partitions.extend(unchanged.into_iter().map(|(key, _)| reusable[key].clone()));
        partitions.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(partitions)
    }

    /// Returns the town centroids of the municipalities that `inputs` cover. Only a layer of property
    /// sales needs them, because its rows have a town name and no coordinates.
    pub(super) fn load_centroids<'p>(
        &self,
        inputs: impl Iterator<Item = &'p Partition>,
    ) -> Result<TownCentroids> {
        if !matches!(self.recipe.drawing(), Drawing::Sales(_)) {
            return Ok(TownCentroids::new());
        }
        let regions: BTreeSet<_> = inputs.flat_map(|input| &input.coverage).collect();
        let centroids = regions.into_par_iter().filter_map(|&region| {
            let Region::Code(municipality) = region else { return None };
            Some(self.source.load_town_centroids(municipality).map(|towns| (region, towns)))
        });
        centroids.collect()
    }

    /// Merges and stores the partition `key`. The result is cached in the database, because both the
    /// validation and the release of an ingest need it.
    pub(super) fn merge_cached(&self, key: &str, merge_inputs: &MergeInputs) -> Result<Partition> {
        let Store { db, layers: objects, .. } = self.store;
        let json = serde_json::to_vec(merge_inputs)?;
        // `makings` is the stored name for merge inputs.
        let inputs_key = format!("{}/makings/{}.json", self.recipe.name, sha256(&json));
        let cache_key = sha256(format!("{inputs_key} {} {BUILDER_VERSION}", self.recipe.hash()));
        if let Some(cached) = db.read(|tx| partitions::find_merged_partition(tx, &cache_key))?
            && objects.is_intact(&cached.object)?
            && objects.is_intact(&inputs_key)?
            && cached.digest_key().map_or(Ok(true), |digest| objects.is_intact(digest))?
        {
            return Ok(cached);
        }
        objects.put(&inputs_key, &*json)?;
        let partition = self.write_merged_partition(key, merge_inputs, inputs_key)?;
        // The commit need not be synced, since a lost cache entry only causes another merge.
        db.write_with_durability(Durability::Deferred, |tx| {
            partitions::upsert_merged_partition(tx, &cache_key, &partition)
        })?;
        Ok(partition)
    }

    /// Merges and stores the partition `key`. `inputs_key` is the object key of the stored `merge_inputs`.
    fn write_merged_partition(
        &self,
        key: &str,
        merge_inputs: &MergeInputs,
        inputs_key: String,
    ) -> Result<Partition> {
        let recipe = self.recipe;
        let objects = &self.store.layers;
        // These are the inputs that are merged. Some recipes use only those of the newest year.
        let inputs = layers::select_effective_inputs(recipe, &merge_inputs.inputs);
        let mut terms: BTreeSet<_> = inputs.iter().map(|input| &*input.terms).collect();
        // If the inputs have different licence terms, omit the layer's default terms.
        if terms.len() > 1 {
            terms.remove(&*recipe.about.licence);
        }
        let terms = Vec::from_iter(terms).join(" ");
        let contents = self.merge_contents(key, merge_inputs)?;
        // The digest of a sales partition is its summary by municipality, stored as a separate object.
        let digest = match (&contents, recipe.drawing()) {
            (PartitionContents::Features(rows), Drawing::Sales(_)) => {
                let citations = inputs.iter().filter_map(|input| input.citation());
                let json = serde_json::to_vec(&sales::compute_digests(rows, citations))?;
                let digest_key = format!("{}/digests/{}.json", recipe.name, sha256(&json));
                objects.put(&digest_key, &*json)?;
                Some(digest_key)
            }
            _ => None,
        };
        let origin = PartitionOrigin::Files {
            merge_inputs_key: inputs_key,
            recipe: recipe.hash().into(),
            digest,
        };
        let mut partition = Partition {
            coverage: inputs.iter().flat_map(|input| &input.coverage).copied().collect(),
            // An empty set means that no file is missing, and `None` that completeness is unknown.
            required_files: layers::has_all_inputs(recipe, &merge_inputs.inputs)
                .then(BTreeSet::new),
            kinds: inputs.iter().flat_map(|input| &input.kinds).cloned().collect(),
            ..contents.write_partition(
                objects,
                self.boundaries,
                [&recipe.name, key, &terms],
                origin,
            )?
        };
        if recipe.drawing() == Drawing::Cells {
            // Low zoom levels draw blocks of cells, which extend beyond the outermost cell.
            let mesh = PartitionKey::new(key).first_mesh()?;
            partition.bounds = grid::compute_jgd_bounds(mesh, Datum::Jgd);
        }
        Ok(partition)
    }

    /// Re-reads the payloads of `merge_inputs`, and returns the merged features of the partition
    /// `key`. Nothing is stored.
    pub fn merge_contents(
        &self,
        key: &str,
        merge_inputs: &MergeInputs,
    ) -> Result<PartitionContents> {
        let files = layers::select_effective_inputs(self.recipe, &merge_inputs.inputs)
            .into_iter()
            .filter_map(Partition::citation)
            .map(|citation| Ok((citation, self.source.read_features(citation, key)?)))
            .collect::<Result<_>>()?;
        let features = layers::merge_features(self.recipe, files, &merge_inputs.town_centroids);
        Ok(PartitionContents::Features(features))
    }
}
