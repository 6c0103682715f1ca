//! Checks PLATEAU for new datasets in two steps. A few requests to the CKAN portal show which areas may
//! have changed, and only the datasets of those areas are then listed from PLATEAU's data catalog.

use std::collections::BTreeMap;

use anyhow::Result;
use tochi_geo::Municipality;
use tochi_model::{Instant, Source, sha256};

use super::catalog::search_plateau_packages;
use super::datasets::select_datasets;
use crate::http::Client;
use crate::http::ckan::Package;
use crate::source::{SourceUpdate, SourceWatch, UpdateState};

/// What CKAN says about the datasets of one area.
struct AreaMetadata {
    hash: String,
    newest_year: Option<u16>,
}

impl AreaMetadata {
    fn from_packages(packages: &[Package], municipality: Municipality) -> Result<Self> {
        // A package whose name has no municipality could be for any area.
        let relevant: Vec<_> = packages
            .iter()
            .filter(|package| {
                parse_municipality(package).is_none_or(|code| code.includes(municipality))
            })
            .collect();
        let newest_year = relevant
            .iter()
            .filter(|package| parse_municipality(package).is_some())
            .filter_map(|package| package.name.rsplit('-').next()?.parse().ok())
            .max();
        Ok(Self { hash: sha256(serde_json::to_string(&relevant)?), newest_year })
    }
}

/// Parses the code in a package name such as `plateau-10207-tatebayashi-shi-2020`.
fn parse_municipality(package: &Package) -> Option<Municipality> {
    package.name.split('-').nth(1)?.parse().ok()
}

/// Returns one update for each dataset with new files, and saves the watches of unchanged areas.
pub fn check_datasets(
    client: &Client<'_>,
    state: &dyn UpdateState,
    watches: Vec<(SourceWatch, Instant)>,
) -> Result<Vec<SourceUpdate>> {
    let packages = search_plateau_packages(client)?;
    let mut candidates = BTreeMap::new();
    for (watch, _) in watches {
        let SourceWatch::Plateau { area, seen } = watch else { continue };
        let metadata = AreaMetadata::from_packages(&packages, area.municipality)?;
        if seen.as_ref() != Some(&metadata.hash) {
            candidates.insert(area, metadata);
        }
    }
    let extents = state.load_extents(candidates.keys().cloned().collect())?;
    let selection = select_datasets(client, &extents, None);

    let mut updates = Vec::new();
    if let Some(error) = selection.errors.first() {
        updates.push(SourceUpdate::alert(Source::Plateau.name(), error));
    }
    // The year in the data catalog of each municipality that has no new file.
    let mut unchanged_years: BTreeMap<_, _> =
        selection.unsurveyed.into_iter().map(|municipality| (municipality, None)).collect();
    for (batch, municipalities) in selection.batches {
        let year = batch.specs.first().and_then(|first| first.edition.year());
        match state.find_new_files(&format!("plateau {}", batch.name), vec![batch])? {
            Some(update) => updates.push(update),
            None => unchanged_years.extend(municipalities.into_iter().map(|code| (code, year))),
        }
    }
    // The data catalog can lag behind CKAN. Such an area keeps its old hash, and is listed again.
    let up_to_date: Vec<_> = candidates
        .into_iter()
        .filter(|(area, metadata)| {
            unchanged_years
                .get(&area.municipality)
                .is_some_and(|year| *year >= metadata.newest_year)
        })
        .map(|(area, metadata)| SourceWatch::Plateau { area, seen: Some(metadata.hash) })
        .collect();
    state.save_watches(&up_to_date)?;
    Ok(updates)
}
