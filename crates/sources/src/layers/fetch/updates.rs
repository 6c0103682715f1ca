//! Checks a layer's publisher for new or changed files, by repeating the listings of earlier gathers.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use anyhow::{Result, ensure};
use tochi_model::Edition;
use tochi_model::layer::format_edition_name;

use super::{DatasetCatalog, Selection, ksj};
use crate::http::{Client, DownloadBatch, DownloadSpec, FetchResponse};
use crate::recipe::Recipe;
use crate::source::{SourceUpdate, UpdateState, format_names, list_prefectures};

/// What one `tochi gather` requested from one dataset of a layer.
pub struct LayerWatch {
    /// The value of [`DatasetCatalog::dataset`].
    pub dataset: Option<String>,
    pub selection: Selection,
    /// The newest year that the publisher offered then. Files of later years are reported as new, even
    /// if `selection` excludes those years.
    pub newest_year: Option<u16>,
    /// The publisher's terms of use at that time.
    pub terms: String,
}

/// Returns the updates that the publisher of `recipe` has for `watches`, the newest being last. Fails if
/// its terms of use have changed.
pub fn check_layer_updates(
    client: &Client<'_>,
    state: &dyn UpdateState,
    recipe: &Arc<Recipe>,
    watches: Vec<LayerWatch>,
) -> Result<Vec<SourceUpdate>> {
    let offered = list_offered_files(client, recipe, watches)?;
    recipe.reader().check_updates(client, state, recipe, offered)
}

/// Lists the files that `watches` select today, and those of later years, sorted by path. Fails if the
/// publisher's terms differ from those in the newest watch of a dataset.
fn list_offered_files(
    client: &Client<'_>,
    recipe: &Arc<Recipe>,
    watches: Vec<LayerWatch>,
) -> Result<Vec<DownloadSpec>> {
    let mut catalogs_by_dataset = BTreeMap::new();
    let mut specs_by_path = BTreeMap::new();
    for LayerWatch { dataset, selection, newest_year, terms } in watches {
        let (catalog, accepted_terms) = match catalogs_by_dataset.entry(dataset.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let catalog = DatasetCatalog::open(client, recipe, dataset.as_deref())?;
                entry.insert((catalog, String::new()))
            }
        };
        let later_years = newest_year
            .map(|year| Selection { years: Some(year + 1..=u16::MAX), ..selection.clone() });
        for selection in later_years.into_iter().chain([selection]) {
            for spec in catalog.select_downloads(client, &selection)? {
                specs_by_path.insert(spec.request.path.clone(), spec);
            }
        }
        *accepted_terms = terms;
    }
    for (catalog, accepted_terms) in catalogs_by_dataset.values() {
        ensure!(
            catalog.terms() == accepted_terms,
            "the publisher's terms have changed; read them, and gather the layer again to resume \
             watching: {}",
            catalog.terms()
        );
    }
    Ok(specs_by_path.into_values().collect())
}

/// Returns the updates for each edition of the layer: its new files among `offered`, and its files that
/// were replaced without a change in the listing.
pub(crate) fn find_updates_by_edition(
    client: &Client<'_>,
    state: &dyn UpdateState,
    recipe: &Recipe,
    offered: Vec<DownloadSpec>,
) -> Result<Vec<SourceUpdate>> {
    let mut updates = Vec::new();
    let offered = if recipe.reader().has_listing(recipe) {
        offered
    } else {
        remove_absent_files(client, state, offered)?
    };
    for (edition, batches) in group_by_edition(recipe, offered) {
        let subject = format_edition_name(&recipe.name, &edition);
        let replaced = find_replaced_files(client, state, recipe, &subject, &batches)?;
        updates.extend(state.find_new_files(&subject, batches)?);
        updates.extend(replaced);
    }
    Ok(updates)
}

/// Returns `specs` without the files that do not exist. If the publisher has no listing, such a file
/// would otherwise be new at every check.
fn remove_absent_files(
    client: &Client<'_>,
    state: &dyn UpdateState,
    specs: Vec<DownloadSpec>,
) -> Result<Vec<DownloadSpec>> {
    let mut existing = Vec::new();
    for spec in specs {
        if state.find_download(&spec.cache_key(client.settings)?)?.is_some()
            || client.exists(&spec.request)?
        {
            existing.push(spec);
        }
    }
    Ok(existing)
}

/// Returns an update, named `subject`, with the downloaded files among `batches` whose headers have
/// changed. 国土数値情報 can replace a file and leave its listed size as it was, and a fixed URL has no listing.
fn find_replaced_files(
    client: &Client<'_>,
    state: &dyn UpdateState,
    recipe: &Recipe,
    subject: &str,
    batches: &[DownloadBatch],
) -> Result<Option<SourceUpdate>> {
    let has_listing = recipe.reader().has_listing(recipe);
    let mut parts = Vec::new();
    let mut replaced = Vec::<DownloadBatch>::new();
    let mut total_bytes = Some(0);
    for spec in batches.iter().flat_map(|batch| &batch.specs) {
        if has_listing && spec.request.endpoint.as_deref() != Some(ksj::URL_SETTING) {
            continue;
        }
        let cache_key = spec.cache_key(client.settings)?;
        let Some(cached) = state.find_download(&cache_key)? else { continue };
        let FetchResponse::Body { validators, whole_bytes, .. } =
            client.probe(&spec.request, Some(&cached.validators))?
        else {
            continue;
        };
        let is_replaced = validators != cached.validators
            || whole_bytes.is_some_and(|bytes| bytes != cached.payload.bytes);
        let version = validators.format_stored_key();
        let part = format!("{cache_key} {version} {}", whole_bytes.unwrap_or_default());
        if is_replaced && !state.is_rejected(&part)? {
            parts.push(part);
            replaced.push(spec.clone().into());
            total_bytes = total_bytes.zip(whole_bytes).map(|(total, bytes)| total + bytes);
        }
    }
    if parts.is_empty() {
        return Ok(None);
    }
    let names: Vec<_> = replaced.iter().map(|batch| &batch.name).collect();
    let summary = format!("{subject}: replaced files: {}", format_names(&names));
    Ok(Some(SourceUpdate {
        bytes: total_bytes,
        scope: list_prefectures(&replaced),
        batches: replaced,
        ..SourceUpdate::new(parts, summary)
    }))
}

/// Groups `specs` by the edition of the layer that they are released in, as one batch for each file.
pub fn group_by_edition(
    recipe: &Recipe,
    specs: impl IntoIterator<Item = DownloadSpec>,
) -> BTreeMap<Edition, Vec<DownloadBatch>> {
    let mut batches_by_edition = BTreeMap::<_, Vec<_>>::new();
    for spec in specs {
        let edition = recipe.get_release_edition(&spec.edition);
        batches_by_edition.entry(edition).or_default().push(spec.into());
    }
    batches_by_edition
}
