//! Lists a layer's files, either from a dataset page of the National Land Numerical Information
//! (国土数値情報) that its [`Recipe`] names, or from the publisher of its format.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tochi_geo::Municipality;

use super::Selection;
use super::ksj::DatasetPage;
use crate::http::{Client, DownloadSpec};
use crate::recipe::Recipe;

/// The current listing of one dataset of a layer.
pub struct DatasetCatalog {
    recipe: Arc<Recipe>,
    /// For a dataset of 国土数値情報, its index in the recipe's `downloads` and its page. Other
    /// publishers are queried for each selection.
    page: Option<(usize, DatasetPage)>,
}

impl DatasetCatalog {
    /// Fetches the page of `dataset`, which is `None` unless the publisher is 国土数値情報.
    pub fn open(client: &Client<'_>, recipe: &Arc<Recipe>, dataset: Option<&str>) -> Result<Self> {
        let recipe = Arc::clone(recipe);
        let Some(dataset) = dataset else { return Ok(Self { recipe, page: None }) };
        let index = recipe.downloads.iter().position(|download| download.dataset == dataset);
        let index =
            index.with_context(|| format!("the recipe no longer has the dataset {dataset}"))?;
        let page = DatasetPage::fetch_current(client, &recipe, dataset)?;
        Ok(Self { recipe, page: Some((index, page)) })
    }

    /// Returns each dataset of the layer, with the selection that was applied to it and the
    /// resulting downloads. Unless `selection` names years, a fallback dataset is used only for the
    /// prefectures that the earlier datasets lack.
    pub fn list_offers(
        client: &Client<'_>,
        recipe: &Arc<Recipe>,
        selection: &Selection,
    ) -> Result<Vec<(Self, Selection, Vec<DownloadSpec>)>> {
        ensure!(
            recipe.has_publisher(),
            "the recipe names no dataset of 国土数値情報; load its files with `tochi ingest`"
        );
        let mut offers = Vec::new();
        let mut covered_areas = BTreeSet::new();
        // `None` stands for the publisher of the layer's dedicated format, fixed URLs or map tiles.
        let format_publisher =
            (recipe.has_own_publisher() || recipe.tile_api.is_some()).then_some(None);
        for download in recipe.downloads.iter().map(Some).chain(format_publisher) {
            let mut selection = selection.clone();
            if download.is_some_and(|download| download.fallback) && selection.years.is_none() {
                let missing: BTreeSet<_> = selection
                    .list_prefectures()
                    .filter(|prefecture| !covered_areas.contains(prefecture))
                    .collect();
                if missing.is_empty() {
                    continue;
                }
                selection.areas = Some(missing);
            }
            let catalog = Self::open(client, recipe, download.map(|download| &*download.dataset))?;
            let specs = catalog.select_downloads(client, &selection)?;
            covered_areas.extend(specs.iter().filter_map(|spec| spec.municipality));
            if specs.iter().any(|spec| recipe.is_nationwide_file(&spec.request.name)) {
                covered_areas.extend(Municipality::prefectures());
            }
            offers.push((catalog, selection, specs));
        }
        Ok(offers)
    }

    /// Returns the downloads that the dataset has for `selection`.
    pub fn select_downloads(
        &self,
        client: &Client<'_>,
        selection: &Selection,
    ) -> Result<Vec<DownloadSpec>> {
        let recipe = &*self.recipe;
        if let Some((index, page)) = &self.page {
            return page.select_downloads(recipe, &recipe.downloads[*index], selection);
        }
        recipe.reader().list_downloads(client, recipe, selection)
    }

    /// Returns the dataset's ID at 国土数値情報, such as `A31b`.
    pub fn dataset(&self) -> Option<&str> {
        self.page.as_ref().map(|(index, _)| &*self.recipe.downloads[*index].dataset)
    }

    /// Returns the terms of use on the dataset's page, or an empty string if there is no page.
    pub fn terms(&self) -> &str {
        self.page.as_ref().map_or("", |(_, page)| &page.terms)
    }

    /// Returns the newest year on the dataset's page.
    pub fn find_newest_year(&self) -> Option<u16> {
        let (_, page) = self.page.as_ref()?;
        page.find_newest_year()
    }
}
