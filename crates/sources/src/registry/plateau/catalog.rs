//! Finds the datasets of a municipality. PLATEAU's data catalog lists only the latest, and the CKAN
//! portal has the earlier ones.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::RangeInclusive;

use anyhow::Result;
use serde::Deserialize;
use tochi_geo::Municipality;
use tochi_model::Source;
use unicode_normalization::UnicodeNormalization;

use crate::http::ckan::{Package, search_packages};
use crate::http::{Client, Request};

const URL_SETTING: &str = "plateau_url";
/// The last major version of PLATEAU's product specification that is known to use CityGML 2.0.
const LAST_KNOWN_SPECIFICATION: u32 = 5;
/// The code under which Tokyo's 23 wards share a dataset.
const TOKYO_WARDS_CODE: &str = "13100";

#[derive(Deserialize)]
struct CatalogResponse {
    cities: Option<Vec<Dataset>>,
}

/// One edition of one municipality.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Dataset {
    city_code: String,
    pub year: u16,
    #[serde(default)]
    registration_year: u16,
    /// The version of PLATEAU's product specification, such as `4.1`.
    #[serde(default)]
    pub spec: String,
    /// The URL of the ZIP.
    pub url: String,
}

impl Dataset {
    pub fn parse_municipality(&self) -> Option<Municipality> {
        self.city_code.parse().ok()
    }

    fn parse_major_version(&self) -> Option<u32> {
        self.spec.split('.').next()?.parse().ok()
    }

    /// Returns whether the files may be in a later version of CityGML.
    pub fn has_later_specification(&self) -> bool {
        self.parse_major_version().is_some_and(|major| major > LAST_KNOWN_SPECIFICATION)
    }

    fn covers(&self, municipality: Municipality) -> bool {
        self.parse_municipality().is_some_and(|surveyed| surveyed.includes(municipality))
    }
}

/// The result of [`Catalog::find_newest_dataset`].
pub enum DatasetSearch {
    Found(Dataset),
    Unsurveyed,
    /// There are datasets only of these years, which were not requested.
    OtherYears(BTreeSet<u16>),
    /// This municipality or city has a dataset, which the data catalog failed to list.
    Unlisted(Municipality),
}

/// Queries the data catalog and CKAN, and caches their responses, since wards share their city's.
pub struct Catalog<'a> {
    client: &'a Client<'a>,
    /// The results of [`Self::list_latest_datasets`].
    latest_by_code: BTreeMap<Municipality, Option<Vec<Dataset>>>,
    /// All datasets on CKAN, once they are needed.
    archived: Option<Vec<Dataset>>,
}

impl<'a> Catalog<'a> {
    pub fn new(client: &'a Client<'a>) -> Self {
        Self { client, latest_by_code: BTreeMap::new(), archived: None }
    }

    /// Finds the newest dataset within `years` that covers `municipality`. A ward can have a dataset of
    /// its own or be a part of its city's. On a tie, its own is preferred.
    pub fn find_newest_dataset(
        &mut self,
        municipality: Municipality,
        years: Option<&RangeInclusive<u16>>,
    ) -> Result<DatasetSearch> {
        let mut datasets = Vec::new();
        for code in [municipality].into_iter().chain(municipality.designated_city()) {
            let Some(latest) = self.list_latest_datasets(code)? else {
                return Ok(DatasetSearch::Unlisted(code));
            };
            datasets.extend(latest.iter().filter(|dataset| dataset.covers(municipality)).cloned());
        }
        if let Some(years) = years
            && datasets
                .iter()
                .any(|latest| latest.year > *years.end() || latest.has_later_specification())
        {
            let archived = self.list_archived_datasets()?;
            datasets
                .extend(archived.iter().filter(|dataset| dataset.covers(municipality)).cloned());
        }
        let newest = datasets
            .iter()
            .filter(|dataset| years.is_none_or(|years| years.contains(&dataset.year)))
            .max_by_key(|dataset| {
                (
                    dataset.year,
                    !dataset.has_later_specification(),
                    dataset.registration_year,
                    dataset.parse_municipality() == Some(municipality),
                    dataset.parse_major_version(),
                )
            });
        Ok(match newest {
            Some(dataset) => DatasetSearch::Found(dataset.clone()),
            None if datasets.is_empty() => DatasetSearch::Unsurveyed,
            None => DatasetSearch::OtherYears(datasets.iter().map(|other| other.year).collect()),
        })
    }

    /// Returns the data catalog's datasets for `code`, or `None` if it has one but fails to list it.
    ///
    /// The catalog answers 404 both for a city without a dataset and when it cannot read the city's list
    /// of files. Its redirect to the latest ZIP does not need that list, and so distinguishes the two.
    fn list_latest_datasets(&mut self, code: Municipality) -> Result<Option<&[Dataset]>> {
        let datasets = match self.latest_by_code.entry(code) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let datasets = query_catalog(self.client, code)?;
                let path = format!("{code}-latest/citygml.zip");
                let redirect = Request::new(Source::Plateau, URL_SETTING, path, "citygml.zip");
                let is_unlisted = datasets.is_empty() && self.client.exists(&redirect)?;
                entry.insert((!is_unlisted).then_some(datasets))
            }
        };
        Ok(datasets.as_deref())
    }

    fn list_archived_datasets(&mut self) -> Result<&[Dataset]> {
        let datasets = match self.archived.take() {
            Some(datasets) => datasets,
            None => search_plateau_packages(self.client)?.iter().flat_map(parse_package).collect(),
        };
        Ok(self.archived.insert(datasets))
    }
}

/// Returns all of PLATEAU's packages on CKAN.
pub fn search_plateau_packages(client: &Client<'_>) -> Result<Vec<Package>> {
    search_packages(client, Source::Plateau, "tags:PLATEAU")
}

/// Returns a dataset for each CityGML resource of `package`. There is one for each version of the
/// specification, named as in `CityGML（v4）`, and that of the first version has no suffix.
fn parse_package(package: &Package) -> Vec<Dataset> {
    let Some((city_code, year)) = parse_package_name(&package.name) else { return Vec::new() };
    let datasets = package.resources.iter().filter_map(|resource| {
        let name = resource.name.as_ref()?.nfkc().collect::<String>().to_lowercase();
        let spec = match name.trim().strip_prefix("citygml")?.trim_start() {
            "" => "1",
            suffix => suffix.strip_prefix("(v")?.strip_suffix(')')?,
        };
        Some(Dataset {
            city_code: city_code.into(),
            year,
            registration_year: 0,
            spec: spec.into(),
            url: resource.url.trim().into(),
        })
    });
    datasets.collect()
}

/// Returns the code and the year in a name such as `plateau-10207-tatebayashi-shi-2020`.
fn parse_package_name(name: &str) -> Option<(&str, u16)> {
    match name.strip_prefix("plateau-")?.split('-').collect::<Vec<_>>()[..] {
        // The first release has no year in its name.
        ["tokyo23ku"] => Some((TOKYO_WARDS_CODE, 2020)),
        ["tokyo23ku", .., year] => Some((TOKYO_WARDS_CODE, year.parse().ok()?)),
        [code, .., year] => Some((code, year.parse().ok()?)),
        _ => None,
    }
}

/// Returns the request for the latest datasets of `municipality`.
pub fn build_catalog_request(municipality: impl Display) -> Request {
    Request::new(
        Source::Plateau,
        URL_SETTING,
        format!("{municipality}?types=bldg"),
        "catalogue.json",
    )
}

fn query_catalog(client: &Client<'_>, municipality: Municipality) -> Result<Vec<Dataset>> {
    let response: Option<CatalogResponse> =
        client.get_json(&build_catalog_request(municipality))?;
    Ok(response.and_then(|response| response.cities).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn package_names_give_code_and_year() {
        for (name, expected) in [
            ("plateau-10207-tatebayashi-shi-2020", Some(("10207", 2020))),
            ("plateau-tokyo23ku", Some(("13100", 2020))),
            ("plateau-tokyo23ku-2022", Some(("13100", 2022))),
            ("plateau", None),
        ] {
            assert_eq!(parse_package_name(name), expected, "{name}");
        }
    }
}
