//! The arguments of `tochi gather`, and what follows from them without any download.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use tochi_geo::{Bounds, FirstMesh};
use tochi_model::Source;
use tochi_model::layer::{BuiltInLayer, LayerGroup};
use tochi_sources::layers::fetch::{Selection, SelectionAxis};
use tochi_sources::{
    AreaQuery, DataSource, DownloadSpec, Recipe, RecipeCatalog, validate_source_selection,
};

use crate::db::runs::RunOptions;
use crate::db::{ReadOnlyDatabase, holds};
use crate::validation::acceptance::build_terms_violation;

/// A request to download and ingest the data of some areas. [`Run`](super::Run) executes it.
pub struct GatherRequest {
    /// The names or codes of the areas to download.
    pub areas: Vec<String>,
    /// The prefectures and municipalities to omit (`--except`).
    pub excluded_areas: Vec<String>,
    /// The named sources. If it and `groups` are empty, every configured registry source is selected.
    pub sources: Vec<DataSource>,
    /// The named groups. Their layers are selected as by `includes_all`, and do not count as named.
    pub groups: Vec<LayerGroup>,
    /// Whether every configured registry source and every layer is selected (`--source all`).
    pub includes_all: bool,
    /// The years of the layers and of PLATEAU to download, or `None` for the newest.
    pub years: Option<RangeInclusive<u16>>,
    pub run_options: RunOptions,
}

/// The resolved values of `--source`, for the fields of the same names in [`GatherRequest`].
#[derive(Default)]
pub struct SourceSelection {
    pub sources: Vec<DataSource>,
    pub groups: Vec<LayerGroup>,
    pub includes_all: bool,
}

impl SourceSelection {
    /// Resolves each of `names`, ignoring ASCII case. A user's layer takes precedence over a group of
    /// the same name.
    pub fn parse(names: &[String], recipes: &RecipeCatalog) -> Result<Self> {
        let mut selection = Self::default();
        for name in names {
            if name.trim().eq_ignore_ascii_case("all") {
                selection.includes_all = true;
                continue;
            }
            match DataSource::parse(name, recipes) {
                Ok(source) => selection.sources.push(source),
                Err(error) => {
                    selection.groups.push(LayerGroup::from_name(name).ok_or_else(|| {
                        let groups: Vec<_> =
                            LayerGroup::list_all().into_iter().map(|group| group.name).collect();
                        anyhow!("{error:#}; the groups of layers are {}", groups.join(", "))
                    })?)
                }
            }
        }
        Ok(selection)
    }
}

/// The parsed areas of a request.
#[derive(Default)]
pub(super) struct AreaQueries<'a> {
    pub included: Vec<AreaQuery<'a>>,
    pub excluded: Vec<AreaQuery<'a>>,
}

impl AreaQueries<'_> {
    /// Returns whether any area needs a table of municipalities to be resolved.
    pub fn needs_municipality_table(&self) -> bool {
        self.included.iter().chain(&self.excluded).any(AreaQuery::needs_municipality_table)
    }
}

/// The preparatory steps that a request needs.
pub(super) struct Prerequisites {
    /// Whether the areas must be resolved to municipalities.
    pub needs_areas: bool,
    /// Whether the boundaries of those municipalities must be loaded.
    pub needs_extents: bool,
}

impl GatherRequest {
    /// Fails if an area is malformed or the options conflict. It needs no store and no network.
    pub fn validate(&self) -> Result<()> {
        self.parse_areas()?;
        let named: Vec<_> = self.sources.iter().filter_map(DataSource::source).collect();
        validate_source_selection(&named)?;
        ensure!(
            !self.run_options.is_staged || !self.includes_registry_source(),
            "--stage is for layers; name only layers in --source"
        );
        Ok(())
    }

    /// Returns the requested registry sources, even if they lack a setting.
    pub(super) fn list_requested_sources(&self) -> Vec<Source> {
        let is_requested =
            |&source: &Source| self.includes_default_sources() || self.names_source(&source.into());
        Source::ALL.into_iter().filter(is_requested).collect()
    }

    /// Returns the requested layers, even if they lack a setting.
    pub(super) fn list_requested_layers(
        &self,
        recipes: &RecipeCatalog,
    ) -> Result<Vec<Arc<Recipe>>> {
        let recipes_in_use = recipes.list_in_use()?;
        let mut layers = recipes.list_all()?;
        layers.retain(|recipe| {
            let is_in_group = |group: &LayerGroup| group.layer_names.contains(&&*recipe.name);
            let is_implied = (self.includes_all || self.groups.iter().any(is_in_group))
                && recipe.has_publisher()
                && recipes_in_use.iter().any(|in_use| in_use.name == recipe.name);
            is_implied || self.names_source(&DataSource::Layer(Arc::clone(recipe)))
        });
        Ok(layers)
    }

    /// Returns the steps that the registry sources and `layers` need before their files can be listed.
    pub(super) fn find_prerequisites(&self, layers: &[Arc<Recipe>]) -> Result<Prerequisites> {
        let mut needs_areas = self.includes_registry_source();
        let mut needs_extents = needs_areas;
        for recipe in layers {
            if self.find_layer_selection(recipe)?.is_none() {
                needs_areas = true;
                needs_extents |= SelectionAxis::from_recipe(recipe) != SelectionAxis::Area;
            }
        }
        Ok(Prerequisites { needs_areas, needs_extents })
    }

    /// Returns the selection for `recipe` if its publisher lists files by the kind of code that was
    /// given. Any other layer needs the areas resolved first.
    pub(super) fn find_layer_selection(&self, recipe: &Recipe) -> Result<Option<Selection>> {
        let selection = self.find_direct_selection()?;
        Ok(selection.filter(|selection| is_selection_sufficient(selection, recipe)))
    }

    pub(super) fn parse_areas(&self) -> Result<AreaQueries<'_>> {
        let [included, excluded] = [&self.areas, &self.excluded_areas]
            .map(|texts| texts.iter().map(|text| AreaQuery::parse(text)).collect::<Result<_>>());
        Ok(AreaQueries { included: included?, excluded: excluded? })
    }

    /// Returns the layer selection that needs no gazetteer or boundary. There is one if no area is
    /// excluded, and the areas are all of Japan, only codes, or only meshes.
    fn find_direct_selection(&self) -> Result<Option<Selection>> {
        let AreaQueries { included, excluded } = self.parse_areas()?;
        let codes = included.iter().map(|query| match query {
            AreaQuery::Code(code) => Some(*code),
            _ => None,
        });
        let boxes = included.iter().map(|query| match query {
            AreaQuery::Mesh(mesh) => Some(mesh.bounds()),
            _ => None,
        });
        let areas: Option<_> = codes.collect();
        let boxes: Option<Vec<_>> = boxes.collect();
        let includes_japan = included.iter().any(|query| matches!(query, AreaQuery::Japan));
        if !excluded.is_empty() || !(areas.is_some() || boxes.is_some() || includes_japan) {
            return Ok(None);
        }
        let find_first_mesh =
            |bounds: &Bounds| FirstMesh::containing([bounds.center().lon(), bounds.center().lat()]);
        let meshes = boxes.as_ref().map(|boxes| boxes.iter().filter_map(find_first_mesh).collect());
        Ok(Some(Selection { areas, meshes, boxes, years: None }))
    }

    /// Returns whether `--source` names `source`.
    pub(super) fn names_source(&self, source: &DataSource) -> bool {
        self.sources.iter().any(|named| named.name() == source.name())
    }

    /// Removes those of `specs` whose restricted terms are not accepted in `db`, if `recipe` is a layer
    /// that skips such files and is not named. Returns whether any was removed.
    pub(super) fn remove_restricted_files(
        &self,
        db: ReadOnlyDatabase<'_>,
        recipe: &Recipe,
        specs: &mut Vec<DownloadSpec>,
    ) -> Result<bool> {
        let built_in = BuiltInLayer::from_name(&recipe.name).filter(|_| recipe.is_built_in());
        if built_in.is_none_or(|layer| !layer.placement.skips_restricted_files)
            || self.sources.iter().any(|named| named.name() == recipe.name)
        {
            return Ok(false);
        }
        let all_terms: BTreeSet<_> =
            specs.iter().filter_map(|spec| spec.restriction.clone()).collect();
        let mut has_removed = false;
        for terms in all_terms {
            let subject = build_terms_violation(&recipe.name, &terms).subject;
            if db.read(|tx| holds::find_acceptance(tx, subject.as_deref()))?.is_none() {
                specs.retain(|spec| spec.restriction.as_ref() != Some(&terms));
                has_removed = true;
            }
        }
        Ok(has_removed)
    }

    /// Returns whether every configured registry source is selected.
    fn includes_default_sources(&self) -> bool {
        self.includes_all || self.sources.is_empty() && self.groups.is_empty()
    }

    fn includes_registry_source(&self) -> bool {
        self.includes_default_sources()
            || self.sources.iter().any(|source| source.source().is_some())
    }
}

/// Returns whether the direct `selection` has the form by which the files of `recipe` are listed.
fn is_selection_sufficient(selection: &Selection, recipe: &Recipe) -> bool {
    match SelectionAxis::from_recipe(recipe) {
        SelectionAxis::Area => selection.meshes.is_none(),
        // One search covers all of Japan on the `Box` axis, but tile requests must be limited to land.
        SelectionAxis::Tile => selection.boxes.is_some(),
        SelectionAxis::Mesh | SelectionAxis::Box => selection.areas.is_none(),
    }
}
