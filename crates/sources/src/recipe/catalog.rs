//! The set of loaded [`Recipe`]s: the built-in ones and every known version of the users' recipes.
//!
//! A job refers to its recipe by hash. The pipeline therefore stores a user's recipe with the first
//! job that needs it, and each worker registers the stored texts in its catalog.
//!
//! A user's recipe can have the name of an [overridable](Recipe::is_overridable) built-in one. Those are
//! stored too, and the name refers to whichever of the two was used last.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tochi_formats::table::text_table;
use tochi_model::layer::{BUILT_IN_LAYERS, BuiltInLayer};
use tochi_model::{Instant, SourceName};

use super::{DataSource, LayerFormat, Recipe};

const MAX_RECIPE_BYTES: u64 = 1 << 20;

/// Looks up recipes by name, hash or text.
///
/// A new catalog has only the built-in recipes, which it parses on first use. Clones share their
/// contents, so a recipe that one thread registers is visible to all.
#[derive(Debug, Clone, Default)]
pub struct RecipeCatalog(Arc<CatalogState>);

#[derive(Debug, Default)]
struct CatalogState {
    built_in: OnceLock<Result<Vec<Arc<Recipe>>>>,
    /// One entry for each distinct text, the most recently used first.
    versions: Mutex<Vec<RecipeVersion>>,
    /// The names of the recipes in the data directory.
    directory_names: OnceLock<Vec<String>>,
}

#[derive(Debug)]
struct RecipeVersion {
    recipe: Arc<Recipe>,
    /// When this was last the current version, in microseconds since the Unix epoch.
    used_at: i64,
}

impl RecipeCatalog {
    /// Registers a recipe from the database. `used_at` is in microseconds since the Unix epoch, and
    /// the most recently used version of a recipe is its current one.
    pub fn register_stored(&self, text: &str, used_at: i64) -> Result<()> {
        self.register(text, "a stored recipe", used_at).map(drop)
    }

    /// Loads the files in `recipes/` of `data_directory`. They supersede their stored versions.
    pub fn load_directory(&self, data_directory: &Path) -> Result<()> {
        let directory = data_directory.join("recipes");
        if !directory.exists() {
            return Ok(());
        }
        let files = tochi_formats::list_files(&directory)?.entries;
        if let Some(misnamed) =
            files.iter().find(|file| file.name().to_lowercase().ends_with(".toml.txt"))
        {
            bail!(misnamed.error("a recipe's name must end in .toml"));
        }
        let mut names = Vec::new();
        for file in files.iter().filter(|file| file.has_extension("toml")) {
            ensure!(
                file.size() <= MAX_RECIPE_BYTES,
                file.error(format!("the recipe has {} bytes, expected at most 1 MiB", file.size()))
            );
            let text = text_table::read_text(file)?;
            let file_name = file.to_string();
            let recipe = self.register(&text, &file_name, Instant::now().as_micros())?;
            recipe
                .validate_user_recipe(&names)
                .map_err(|error| error.into_input_error(&text, &file_name))?;
            names.push(recipe.name.clone());
        }
        self.0.directory_names.get_or_init(|| names);
        Ok(())
    }

    /// Returns the names of the built-in layers that a stored recipe of the user also has, and that no
    /// file in the data directory has.
    pub fn list_retired_overrides(&self) -> Vec<&'static str> {
        let versions = self.lock_versions();
        let user_names = versions
            .iter()
            .filter(|version| !version.recipe.is_built_in())
            .map(|version| &version.recipe.name)
            .filter(|name| !self.get_directory_names().contains(name));
        let names: BTreeSet<_> =
            user_names.filter_map(|name| Some(BuiltInLayer::from_name(name)?.name)).collect();
        Vec::from_iter(names)
    }

    /// Makes `name` refer to the built-in recipe if `is_built_in`, and otherwise to the user's.
    pub fn select_recipe(&self, name: &str, is_built_in: bool) -> Result<()> {
        let selected =
            self.find_recipe(|recipe| recipe.name == name && recipe.is_built_in() == is_built_in)?;
        let recipe = selected.with_context(|| format!("the layer {name} has no recipe"))?;
        self.register(&recipe.text, name, Instant::now().as_micros()).map(drop)
    }

    /// Returns the current version of each recipe. Those with the name of a built-in layer come first.
    pub fn list_all(&self) -> Result<Vec<Arc<Recipe>>> {
        let mut recipes = self.load_built_in()?.to_vec();
        let versions = self.lock_versions();
        for recipe in &mut recipes {
            let latest = versions.iter().find(|version| version.recipe.name == recipe.name);
            if let Some(version) = latest.filter(|version| !version.recipe.is_built_in()) {
                *recipe = Arc::clone(&version.recipe);
            }
        }
        for version in versions.iter() {
            if recipes.iter().all(|recipe| recipe.name != version.recipe.name) {
                recipes.push(Arc::clone(&version.recipe));
            }
        }
        Ok(recipes)
    }

    /// Returns the recipes that input files are matched against. A user retires a recipe by deleting
    /// its file from the data directory.
    pub fn list_in_use(&self) -> Result<Vec<Arc<Recipe>>> {
        let directory_names = self.get_directory_names();
        let mut recipes = self.list_all()?;
        recipes.retain(|recipe| recipe.is_built_in() || directory_names.contains(&recipe.name));
        Ok(recipes)
    }

    /// Returns the current version of the recipe of the layer `name`.
    pub fn get_by_name(&self, name: &str) -> Result<Arc<Recipe>> {
        self.list_all()?
            .into_iter()
            .find(|recipe| recipe.name == name)
            .with_context(|| format!("the layer {name} has no recipe"))
    }

    /// Returns the built-in recipe whose files have `format`.
    pub(crate) fn get_by_format(&self, format: LayerFormat) -> Result<Arc<Recipe>> {
        self.find_recipe(|recipe| recipe.layer_format() == Some(format))?
            .with_context(|| format!("no built-in recipe has the reader {format:?}"))
    }

    /// Returns the recipe of the layer whose rows have no coordinates, and are positioned at the centroids
    /// of the registry's towns.
    pub fn get_geocoded_recipe(&self) -> Result<Arc<Recipe>> {
        self.get_by_format(LayerFormat::Transactions)
    }

    /// Returns the source called `name`. Fails if it is a layer that has no recipe.
    pub fn resolve_source(&self, name: &SourceName) -> Result<DataSource> {
        match name.source() {
            Some(source) => Ok(DataSource::Registry(source)),
            None => DataSource::parse(name.name(), self),
        }
    }

    /// Returns the version that a job or stored layer data refers to. `hash` can be of format version 1.
    pub fn get_by_hash(&self, hash: &str) -> Result<Arc<Recipe>> {
        self.find_recipe(|recipe| recipe.has_hash(hash))?.with_context(|| {
            format!(
                "the layer's recipe has changed since this work was queued; ingest the files again \
                 (no recipe has the hash {hash})"
            )
        })
    }

    /// Returns the version with `text`, from a release's manifest, and registers it if it is unknown.
    pub fn get_by_text(&self, text: &str) -> Result<Arc<Recipe>> {
        match self.find_recipe(|recipe| recipe.text == text)? {
            Some(recipe) => Ok(recipe),
            // The earliest time of use keeps this version from superseding the current one.
            None => self.register(text, "the release's recipe", 0),
        }
    }

    /// Returns whether a stored `hash` refers to `recipe`, or to a version that differs from it only
    /// in comments and layout.
    pub fn is_hash_of(&self, hash: &str, recipe: &Recipe) -> bool {
        if recipe.has_hash(hash) {
            return true;
        }
        let stored = self.find_recipe(|other| other.name == recipe.name && other.has_hash(hash));
        stored.is_ok_and(|stored| stored.is_some_and(|stored| stored.hash() == recipe.hash()))
    }

    /// Returns the first match among the built-in recipes, or else the most recently used one.
    fn find_recipe(&self, is_match: impl Fn(&Recipe) -> bool) -> Result<Option<Arc<Recipe>>> {
        let built_in = self.load_built_in()?;
        let versions = self.lock_versions();
        let mut recipes = built_in.iter().chain(versions.iter().map(|version| &version.recipe));
        Ok(recipes.find(|recipe| is_match(recipe)).cloned())
    }

    fn load_built_in(&self) -> Result<&[Arc<Recipe>]> {
        let recipes = self.0.built_in.get_or_init(|| {
            BUILT_IN_LAYERS
                .iter()
                .map(|layer| Ok(Arc::new(Recipe::parse(layer.recipe_text, "a built-in recipe")?)))
                .collect()
        });
        recipes.as_deref().map_err(|error| anyhow!("{error:#}"))
    }

    /// Parses `text` unless it is known, and records its use. Errors refer to it as `file_name`.
    fn register(&self, text: &str, file_name: &str, used_at: i64) -> Result<Arc<Recipe>> {
        let mut versions = self.lock_versions();
        let mut version = match versions.iter().position(|version| version.recipe.text == text) {
            Some(index) => versions.remove(index),
            None => RecipeVersion { recipe: Arc::new(Recipe::parse(text, file_name)?), used_at },
        };
        version.used_at = version.used_at.max(used_at);
        let recipe = Arc::clone(&version.recipe);
        versions.push(version);
        versions.sort_by_key(|version| Reverse(version.used_at));
        Ok(recipe)
    }

    fn get_directory_names(&self) -> &[String] {
        self.0.directory_names.get().map_or(&[], Vec::as_slice)
    }

    fn lock_versions(&self) -> MutexGuard<'_, Vec<RecipeVersion>> {
        self.0.versions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use tochi_model::sha256;

    use super::*;

    const TEXT: &str = "name = 'stations'
        zooms = [5, 9]
        features = { fields = [] }
        about = { title = 't', title_ja = 't', credit = 'c', licence = 'l', caveat = '' }";

    #[test]
    fn the_most_recently_used_version_is_current() {
        let recipes = RecipeCatalog::default();
        recipes.register_stored(&TEXT.replace('9', "12"), 2).unwrap();
        recipes.register_stored(TEXT, 1).unwrap();
        assert_eq!(recipes.get_by_name("stations").unwrap().zooms, [5, 12]);
    }

    #[test]
    fn a_name_refers_to_the_user_recipe_until_the_built_in_one_is_selected() {
        let recipes = RecipeCatalog::default();
        let is_built_in = || recipes.get_by_name("stations").unwrap().is_built_in();
        assert!(is_built_in());
        recipes.register_stored(TEXT, 1).unwrap();
        assert!(!is_built_in());
        assert_eq!(recipes.list_retired_overrides(), ["stations"]);
        recipes.select_recipe("stations", true).unwrap();
        assert!(is_built_in());
    }

    #[test]
    fn each_built_in_recipe_has_valid_patterns() {
        for recipe in RecipeCatalog::default().list_all().unwrap() {
            let result = recipe.validate_file_names();
            result.map_err(|error| error.into_input_error(&recipe.text, &recipe.name)).unwrap();
        }
    }

    #[test]
    fn only_a_loaded_layer_resolves() {
        let recipes = RecipeCatalog::default();
        assert_eq!(recipes.resolve_source(&"flood".into()).unwrap().name(), "flood");
        assert!(recipes.resolve_source(&"shops".into()).is_err());
    }

    #[test]
    fn a_version_1_hash_survives_a_comment_but_not_a_changed_value() {
        let recipes = RecipeCatalog::default();
        recipes.register_stored(TEXT, 1).unwrap();
        let stored_hash = sha256(TEXT);
        assert_eq!(recipes.get_by_hash(&stored_hash).unwrap().text, TEXT);

        let commented = recipes.get_by_text(&format!("# A comment.\n{TEXT}")).unwrap();
        let changed = recipes.get_by_text(&TEXT.replace('9', "12")).unwrap();
        assert!(recipes.is_hash_of(&stored_hash, &commented));
        assert!(!recipes.is_hash_of(&stored_hash, &changed));
    }
}
