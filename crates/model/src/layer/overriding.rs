//! Distinguishes a built-in layer from a user's layer of the same name, which overrides it.
//!
//! The recipe text of an overridable built-in layer ends with an empty `[built_in]` table, which a
//! user's recipe cannot have. Each release stores its recipe text, so the distinction holds for every
//! version of a recipe.

use super::built_in::{BuiltInLayer, PLACEMENT_HEADER};

/// The names that a user's recipe cannot have. Their stored recipe texts lack the `[built_in]` table.
/// Do not extend this list: a user may already have a layer of any other name.
const RESERVED_NAMES: [&str; 15] = [
    "borings",
    "boundaries",
    "cadastre",
    "flood",
    "inland-flood",
    "land-price",
    "landslide",
    "landuse",
    "landuse-1km",
    "liquefaction",
    "population",
    "storm-surge",
    "transactions",
    "tsunami",
    "zoning",
];

impl BuiltInLayer {
    /// Returns whether `name` always refers to a built-in layer.
    pub fn is_reserved_name(name: &str) -> bool {
        RESERVED_NAMES.contains(&name)
    }

    /// Returns whether `recipe_text` is a version of the built-in recipe `name`.
    pub fn is_built_in_recipe(name: &str, recipe_text: &str) -> bool {
        Self::is_reserved_name(name) || recipe_text.ends_with(PLACEMENT_HEADER)
    }

    /// Returns the built-in layer `name`, unless `recipe_text` is a user's recipe.
    ///
    /// ```
    /// use tochi_model::layer::BuiltInLayer;
    ///
    /// let built_in_text = BuiltInLayer::from_name("stations").unwrap().recipe_text;
    /// assert!(BuiltInLayer::from_recipe("stations", built_in_text).is_some());
    /// assert!(BuiltInLayer::from_recipe("stations", "name = \"stations\"\n").is_none());
    /// ```
    pub fn from_recipe(name: &str, recipe_text: &str) -> Option<&'static Self> {
        Self::from_name(name).filter(|_| Self::is_built_in_recipe(name, recipe_text))
    }
}
