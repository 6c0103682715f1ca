//! Selects the PLATEAU dataset of each area, and the building files in its ZIP.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use anyhow::{Context, Result, anyhow, ensure};
use tochi_geo::{Bounds, MeshCode, Municipality};
use tochi_model::{Edition, Source};

use super::catalog::{Catalog, Dataset, DatasetSearch};
use super::citygml::open_city_model;
use super::code_lists::select_code_list_members;
use super::paths::parse_mesh_from_name;
use crate::area::{Area, AreaExtents, AreaPart};
use crate::http::{Client, DownloadBatch, DownloadSpec, Request};

/// The year of the first datasets.
const FIRST_YEAR: u16 = 2020;

/// The result of [`select_datasets`].
#[derive(Default)]
pub struct DatasetSelection {
    /// One batch for each dataset, with the municipalities that share it.
    pub batches: Vec<(DownloadBatch, Vec<Municipality>)>,
    /// The municipalities that have no dataset.
    pub unsurveyed: Vec<Municipality>,
    /// The municipalities that have datasets, but none of the requested years, with the years they have.
    pub other_years: BTreeMap<Municipality, BTreeSet<u16>>,
    pub errors: Vec<anyhow::Error>,
}

/// Selects the files that cover each area, from its newest dataset within `years`.
pub fn select_datasets(
    client: &Client<'_>,
    extents: &AreaExtents,
    years: Option<&RangeInclusive<u16>>,
) -> DatasetSelection {
    let mut catalog = Catalog::new(client);
    let mut selection = DatasetSelection::default();
    let mut datasets_by_url = BTreeMap::new();
    let mut unlisted_codes = BTreeSet::new();
    for (area, extent) in extents {
        match catalog.find_newest_dataset(area.municipality, years) {
            Ok(DatasetSearch::Found(dataset)) => {
                let (_, areas) =
                    datasets_by_url.entry(dataset.url.clone()).or_insert((dataset, Vec::new()));
                areas.push((area, extent));
            }
            Ok(DatasetSearch::Unsurveyed) => selection.unsurveyed.push(area.municipality),
            Ok(DatasetSearch::OtherYears(years)) => {
                selection.other_years.insert(area.municipality, years);
            }
            Ok(DatasetSearch::Unlisted(code)) => {
                unlisted_codes.insert(code);
            }
            // The catalog would fail for each remaining area too, after all its retries.
            Err(error) => {
                selection.errors.push(error);
                break;
            }
        }
    }
    selection.errors.extend(unlisted_codes.iter().map(|code| {
        anyhow!(
            "PLATEAU has a dataset of {code}, but its catalogue failed to list it; run gather again later"
        )
    }));
    for (dataset, areas) in datasets_by_url.into_values() {
        match dataset.list_building_files(client) {
            Ok(mut specs) => {
                specs.retain(|spec| {
                    areas
                        .iter()
                        .any(|(area, extent)| dataset.is_file_needed(spec.mesh, area, extent))
                });
                let batch = DownloadBatch { name: dataset.file_name().into(), specs };
                let municipalities = areas.iter().map(|(area, _)| area.municipality).collect();
                selection.batches.push((batch, municipalities));
            }
            Err(error) => selection.errors.push(error),
        }
    }
    selection
}

impl Dataset {
    fn file_name(&self) -> &str {
        self.url.split('?').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
    }

    /// Returns whether this dataset's file for `file_mesh` can have buildings of `area`.
    fn is_file_needed(&self, file_mesh: Option<MeshCode>, area: &Area, extent: &[Bounds]) -> bool {
        match area.part {
            AreaPart::Whole if self.parse_municipality() == Some(area.municipality) => true,
            AreaPart::Mesh(mesh) => file_mesh == Some(mesh),
            _ => file_mesh
                .is_none_or(|mesh| extent.iter().any(|bounds| bounds.intersects(mesh.bounds()))),
        }
    }

    /// Returns a download for each `udx/bldg/*.gml`. Only the ZIP's central directory is transferred.
    fn list_building_files(&self, client: &Client<'_>) -> Result<Vec<DownloadSpec>> {
        let request = Request::from_url(Source::Plateau, &self.url, self.file_name());
        let members = client.list_zip_members(&request)?;
        let code_lists = select_code_list_members(&members);
        let mut specs = Vec::new();
        for member in members {
            let path = format!("/{}", member.name.to_lowercase());
            let (directory, name) = path.rsplit_once('/').unwrap_or_default();
            if !directory.ends_with("/udx/bldg") || name.rsplit('.').next() != Some("gml") {
                continue;
            }
            let mesh = parse_mesh_from_name(name);
            specs.push(DownloadSpec {
                edition: Edition::from_year(self.year),
                member: Some(member),
                companions: code_lists.clone(),
                mesh,
                municipality: self.parse_municipality(),
                is_complete: mesh.is_some(),
                // The member's checksum is a part of the cache key, so a changed file is a new one.
                is_immutable: true,
                ..request.clone().into()
            });
        }
        ensure!(!specs.is_empty(), "{}: the ZIP has no file in udx/bldg", self.file_name());
        self.validate_citygml_version(client, &specs)?;
        Ok(specs)
    }

    /// Fails for a dataset of a later specification whose smallest file is in an unsupported version of
    /// CityGML, before the others are downloaded.
    fn validate_citygml_version(&self, client: &Client<'_>, specs: &[DownloadSpec]) -> Result<()> {
        if self.has_later_specification()
            && let Some(smallest) = specs.iter().min_by_key(|spec| spec.download_size())
        {
            let file = client.get_zip_member(smallest, None)?;
            open_city_model(&file).with_context(|| {
                format!(
                    "the dataset of {} follows PLATEAU's specification {}, and cannot be read; \
                     with --edition {FIRST_YEAR}..{}, gather takes an earlier one if there is any",
                    self.year,
                    self.spec,
                    self.year.saturating_sub(1),
                )
            })?;
        }
        Ok(())
    }
}
