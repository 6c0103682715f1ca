//! Combines newly ingested [`Partition`]s with those that are currently served, into the plan of the next
//! release of one [`Edition`] of a layer.

use anyhow::Result;
use tochi_model::Edition;
use tochi_model::layer::{Partition, PartitionOrigin};
use tochi_query::layers::{LayerSpec, Manifest};
use tochi_sources::{AddedCodes, RecipeCatalog};

use super::plan::ReleasePlan;
use crate::BUILDER_VERSION;
use crate::partition::conversion::convert_to_inputs;
use crate::partition::merge::PartitionMerger;
use crate::partition::precedence;
use crate::validation::check_uniform_layout;

/// Plans a release of one edition of the layer that [`PartitionMerger::recipe`] defines.
pub struct ReleasePlanner<'a> {
    pub merger: PartitionMerger<'a>,
    pub recipes: &'a RecipeCatalog,
    pub codes: &'a AddedCodes,
    pub edition: &'a Edition,
    /// The edition's live release.
    pub live: Option<&'a Manifest>,
}

impl ReleasePlanner<'_> {
    /// Returns the plan that adds `new` to the live release, and the partitions that nothing supersedes.
    /// For a merged layer those are the merge inputs, and the merged partitions are written to the store.
    ///
    /// If `new` is empty, every merged partition is recomputed with the current town centroids.
    pub fn plan_release(&self, new: Vec<Partition>) -> Result<(ReleasePlan, Vec<Partition>)> {
        let recipe = self.merger.recipe;
        let spec = self.build_spec()?;
        let live_inputs = match self.live {
            Some(live) => live.load_inputs(&self.merger.store.layers)?,
            None => Vec::new(),
        };
        let has_new_inputs = !new.is_empty();
        let mut candidates: Vec<_> = live_inputs.iter().cloned().chain(new).collect();
        if recipe.is_merged() {
            convert_to_inputs(recipe, candidates.iter_mut());
        }
        let inputs = precedence::select_effective_partitions(candidates, &spec.name())?;
        if recipe.is_merged() {
            let reusable =
                if has_new_inputs { self.list_reusable_partitions() } else { Vec::new() };
            let partitions = self.merger.merge_partitions(&inputs, &reusable, &live_inputs)?;
            return Ok((ReleasePlan::new(spec, partitions)?, inputs));
        }
        if !recipe.is_grid() {
            if let Some(live) = self.live {
                // An earlier version of a built-in recipe exists only in the manifest. This call adds
                // it to the catalog, where `check_uniform_layout` looks it up.
                self.recipes.get_by_text(&live.spec.recipe)?;
            }
            check_uniform_layout(recipe, self.recipes, &inputs)?;
        }
        Ok((ReleasePlan::new(spec, inputs.clone())?, inputs))
    }

    fn build_spec(&self) -> Result<LayerSpec> {
        let recipe = self.merger.recipe;
        // Keep the live text if the recipes are equivalent, so that editing a comment causes no release.
        let recipe_text = match self.live {
            Some(live) if recipe.is_equivalent_to(&live.spec.recipe) => &live.spec.recipe,
            _ => &recipe.text,
        };
        Ok(LayerSpec {
            layer: recipe.name.clone(),
            edition: self.edition.clone(),
            about: recipe.about.clone(),
            zooms: recipe.zooms,
            drawing: recipe.drawing(),
            categories: recipe.list_categories(self.edition, self.codes)?,
            fields: recipe.list_field_labels(),
            recipe: recipe_text.clone(),
            builder_version: BUILDER_VERSION,
        })
    }

    /// Returns the live partitions that were merged with the current recipe and [`BUILDER_VERSION`].
    fn list_reusable_partitions(&self) -> Vec<&Partition> {
        let is_current = |live: &&Manifest| {
            live.spec.builder_version == BUILDER_VERSION
                && self.merger.recipe.is_equivalent_to(&live.spec.recipe)
        };
        let Some(live) = self.live.filter(is_current) else {
            return Vec::new();
        };
        let is_reusable = |partition: &&Partition| match &partition.origin {
            PartitionOrigin::Files { recipe: hash, .. } => {
                self.recipes.is_hash_of(hash, self.merger.recipe)
            }
            _ => false,
        };
        live.partitions.iter().filter(is_reusable).collect()
    }
}
