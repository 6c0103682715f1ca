//! The table `recipes`: each version of a user's recipe (the TOML configuration of a layer), or of a
//! built-in one that a user's can override, that a job has referred to.
//!
//! A job contains only the hash of its recipe, so a worker on another machine loads the text from here.

use anyhow::Result;
use tochi_layers::db::releases::list_staged_releases;
use tochi_model::Instant;
use tochi_query::layers::list_live_manifests;
use tochi_sources::{Recipe, RecipeCatalog};
use tochi_store::{FromRow, Tx, define_row, params};

define_row! {
    struct RecipeRow<'r> {
        text: &'r str = "recipe",
        used_at: i64 = "used_at",
    }
}

/// Adds all stored recipes to `recipes`.
pub fn load_stored_recipes(tx: &dyn Tx, recipes: &RecipeCatalog) -> Result<()> {
    tx.for_each(&RecipeRow::select("FROM recipes"), &[], &mut |row| {
        let row = RecipeRow::from_row(row)?;
        recipes.register_stored(row.text, row.used_at)
    })
}

/// Decides for each built-in layer whose overriding recipe file has been deleted which of the two recipes
/// applies. The user's does while its layer is live or staged, and nothing changes while a unit is pending.
pub fn resolve_retired_overrides(tx: &dyn Tx, recipes: &RecipeCatalog) -> Result<()> {
    for name in recipes.list_retired_overrides() {
        let sql = "SELECT 1 FROM units WHERE source = ?1 AND state IN ('open', 'held') LIMIT 1";
        if tx.has_rows(sql, &params![name])? {
            continue;
        }
        let staged = list_staged_releases(tx)?.into_iter().map(|staged| staged.manifest);
        let has_user_release = list_live_manifests(tx)?
            .into_iter()
            .chain(staged)
            .any(|manifest| manifest.spec.layer == name && manifest.spec.find_built_in().is_none());
        recipes.select_recipe(name, !has_user_release)?;
    }
    Ok(())
}

/// Stores `recipe` as the latest version of its layer, unless its name is reserved for a built-in one.
/// Call it in the transaction that enqueues jobs for the recipe.
pub fn save_recipe(tx: &dyn Tx, recipe: &Recipe) -> Result<()> {
    if recipe.is_built_in() && !recipe.is_overridable() {
        return Ok(());
    }
    tx.insert(
        "recipes (hash, recipe, used_at)",
        "ON CONFLICT (hash) DO UPDATE SET used_at = excluded.used_at",
        [params![recipe.hash(), &recipe.text, Instant::now()]],
    )
}
