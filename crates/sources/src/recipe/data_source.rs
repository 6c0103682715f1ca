//! Identifies where data comes from: a registry source or a map layer.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use tochi_model::{Source, SourceName};

use super::{Recipe, RecipeCatalog};

/// A registry source, or a layer with its recipe. [`SourceName`] is the form that is stored.
#[derive(Debug, Clone)]
pub enum DataSource {
    Registry(Source),
    Layer(Arc<Recipe>),
}

impl DataSource {
    /// Finds the registry source or the layer of `recipes` called `name`, ignoring ASCII case.
    pub fn parse(name: &str, recipes: &RecipeCatalog) -> Result<Self> {
        let layers = recipes.list_all()?.into_iter().map(Self::Layer);
        let known: Vec<_> = Source::ALL.into_iter().map(Self::Registry).chain(layers).collect();
        let found = known.iter().find(|source| source.name().eq_ignore_ascii_case(name.trim()));
        found.cloned().ok_or_else(|| {
            let names: Vec<_> = known.iter().map(Self::name).collect();
            anyhow!("there is no source {name:?}; there are {}", names.join(", "))
        })
    }

    /// Returns the name that commands and the database use.
    pub fn name(&self) -> &str {
        match self {
            Self::Registry(source) => source.name(),
            Self::Layer(recipe) => &recipe.name,
        }
    }

    /// Returns the registry source, or `None` for a layer.
    pub fn source(&self) -> Option<Source> {
        if let Self::Registry(source) = self { Some(*source) } else { None }
    }

    /// Returns the layer's recipe, or `None` for a registry source.
    pub fn recipe(&self) -> Option<&Arc<Recipe>> {
        if let Self::Layer(recipe) = self { Some(recipe) } else { None }
    }
}

impl From<Source> for DataSource {
    fn from(source: Source) -> Self {
        Self::Registry(source)
    }
}

impl PartialEq<Source> for DataSource {
    fn eq(&self, other: &Source) -> bool {
        self.source() == Some(*other)
    }
}

impl From<&Recipe> for SourceName {
    fn from(recipe: &Recipe) -> Self {
        Self::Layer(recipe.name.as_str().into())
    }
}

impl From<&DataSource> for SourceName {
    fn from(source: &DataSource) -> Self {
        match source {
            DataSource::Registry(source) => Self::Registry(*source),
            DataSource::Layer(recipe) => recipe.as_ref().into(),
        }
    }
}
