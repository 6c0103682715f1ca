//! Detects files that are identical to the published data, so that they are not parsed again.
//!
//! A layer file is compared with the partitions (the stored features of each area) that it was parsed
//! into.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use anyhow::Result;
use tochi_layers::BUILDER_VERSION;
use tochi_layers::db::releases;
use tochi_model::layer::format_edition_name;
use tochi_model::{Citation, Edition};
use tochi_query::layers::{self, FileList, Partition, PartitionOrigin};
use tochi_registry::observations::write;
use tochi_sources::{Recipe, RecipeCatalog};
use tochi_store::{Tx, queue};

use crate::context::{CachedRelease, Context};
use crate::job::{Job, JobKind, ParseTarget};

/// Partitions, grouped by their key or by the URL of their file.
type PartitionGroups = BTreeMap<String, Vec<Partition>>;

/// Compares files with the published data of the baseline.
pub struct ChangeDetector<'a> {
    context: &'a Context<'a>,
    baseline_tx: &'a dyn Tx,
    /// Whether the run adds to the staged releases.
    is_staged: bool,
    /// The result of [`list_unreleased_partitions`], by edition name and then by partition key.
    unreleased_by_edition: BTreeMap<String, PartitionGroups>,
}

impl<'a> ChangeDetector<'a> {
    /// Creates a detector for a run. `is_staged` is that run's option.
    pub fn new(context: &'a Context<'a>, baseline_tx: &'a dyn Tx, is_staged: bool) -> Self {
        Self { context, baseline_tx, is_staged, unreleased_by_edition: BTreeMap::new() }
    }

    /// Returns whether parsing the cited file into `target` would change nothing.
    pub fn is_unchanged(&mut self, target: &ParseTarget, citation: &Citation) -> Result<bool> {
        match target {
            ParseTarget::Registry { reading_key, scope, .. } => {
                write::is_unchanged(self.baseline_tx, citation, reading_key, *scope)
            }
            ParseTarget::Layer { recipe_hash, restriction, required_files } => {
                let recipe = self.context.recipes.get_by_hash(recipe_hash)?;
                let terms = restriction.as_ref().unwrap_or(&recipe.about.licence);
                self.is_layer_file_unchanged(&recipe, citation, terms, required_files.as_ref())
            }
        }
    }

    /// Returns whether all partitions of the file are live, and no pending release replaces one.
    fn is_layer_file_unchanged(
        &mut self,
        recipe: &Recipe,
        citation: &Citation,
        terms: &str,
        required_files: Option<&FileList>,
    ) -> Result<bool> {
        let is_from_same_file = |partition: &&Partition| {
            let has_same_content = partition.citation().is_some_and(|live| {
                live.edition == citation.edition
                    && live.list_hashes() == citation.list_hashes()
                    && live.encoding() == citation.encoding()
            });
            let has_same_terms = partition.terms == terms || !citation.is_fetched();
            let has_same_required_files =
                required_files.is_none() || partition.required_files.as_ref() == required_files;
            has_same_content && has_same_terms && has_same_required_files
        };
        let edition = recipe.get_release_edition(&citation.edition);
        let inputs_by_url = self.load_live_inputs(recipe, &edition)?;
        let live: Vec<_> = inputs_by_url
            .get(&citation.url)
            .into_iter()
            .flatten()
            .filter(is_from_same_file)
            .collect();
        // Each partition records how many partitions its file was parsed into.
        let is_fully_live = matches!(
            live.first().map(|first| &first.origin),
            Some(PartitionOrigin::File { partitions, builder_version: Some(BUILDER_VERSION), .. }) if *partitions == live.len()
        );
        if !is_fully_live {
            return Ok(false);
        }
        let unreleased = self.load_unreleased(recipe, &edition)?;
        Ok(live.iter().all(|partition| {
            let mut replacements = unreleased.get(&partition.key).into_iter().flatten();
            replacements.all(|replacement| replacement.has_same_content(partition))
        }))
    }

    /// Returns the input partitions of the live release, by the URL of their file. The result is
    /// empty if that release was built with another recipe or builder version.
    fn load_live_inputs(&self, recipe: &Recipe, edition: &Edition) -> Result<Arc<PartitionGroups>> {
        let name = format!("{}@{}", recipe.name, edition.as_str());
        let Some(release) = layers::find_live_release(self.baseline_tx, &name)? else {
            return Ok(Arc::default());
        };
        let mut cache = self.context.cached_release.lock();
        if let Some(cached) = &*cache
            && cached.release == release
            && cached.recipe_hash == recipe.hash()
        {
            return Ok(Arc::clone(&cached.inputs_by_url));
        }
        let manifest = layers::load_manifest(self.baseline_tx, release)?;
        let is_current = manifest.spec.builder_version == BUILDER_VERSION
            && recipe.is_equivalent_to(&manifest.spec.recipe);
        let inputs =
            if is_current { manifest.load_inputs(&self.context.store.layers)? } else { Vec::new() };
        let inputs_by_url = Arc::new(group_partitions(inputs, |partition| {
            partition.citation().map_or_default(|citation| citation.url.clone())
        }));
        *cache = Some(CachedRelease {
            release,
            recipe_hash: recipe.hash().to_owned(),
            inputs_by_url: Arc::clone(&inputs_by_url),
        });
        Ok(inputs_by_url)
    }

    fn load_unreleased(&mut self, recipe: &Recipe, edition: &Edition) -> Result<&PartitionGroups> {
        match self.unreleased_by_edition.entry(format_edition_name(&recipe.name, edition)) {
            Entry::Occupied(entry) => Ok(entry.into_mut()),
            Entry::Vacant(entry) => {
                let partitions = list_unreleased_partitions(
                    self.baseline_tx,
                    &self.context.recipes,
                    recipe,
                    edition,
                    self.is_staged,
                )?;
                Ok(entry.insert(group_partitions(partitions, |partition| partition.key.clone())))
            }
        }
    }
}

/// Returns the admitted partitions of `edition` whose release job is pending or leased. With
/// `includes_staged`, it also returns those that are or will be staged.
pub fn list_unreleased_partitions(
    tx: &dyn Tx,
    recipes: &RecipeCatalog,
    recipe: &Recipe,
    edition: &Edition,
    includes_staged: bool,
) -> Result<Vec<Partition>> {
    let mut unit_ids = Vec::new();
    for body in queue::list_active_job_bodies(tx, JobKind::Release.name())? {
        if let Job::Release(job) = Job::from_json(&body)?
            && job.edition == *edition
            && recipes.is_hash_of(&job.recipe_hash, recipe)
            && (includes_staged || !job.is_staged)
        {
            unit_ids.extend(job.units);
        }
    }
    if includes_staged
        && let Some(staged) = releases::find_staged_release(tx, &recipe.name, edition)?
    {
        unit_ids.extend(staged.units);
    }
    releases::list_unit_partitions(tx, &unit_ids)
}

fn group_partitions(
    partitions: Vec<Partition>,
    get_key: impl Fn(&Partition) -> String,
) -> PartitionGroups {
    let mut groups = PartitionGroups::new();
    for partition in partitions {
        groups.entry(get_key(&partition)).or_default().push(partition);
    }
    groups
}
