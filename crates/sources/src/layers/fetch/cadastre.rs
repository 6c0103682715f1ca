//! Lists the Ministry of Justice's cadastral packages in the CKAN catalog of the G-Spatial
//! Information Center.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use regex::Regex;
use tochi_geo::Municipality;
use tochi_model::Edition;

use super::Selection;
use crate::http::ckan::{self, Resource};
use crate::http::{Client, DownloadSpec, Probe, Request};
use crate::probes;
use crate::recipe::Recipe;

/// Returns the probe of the CKAN catalog.
pub fn plan_probe(recipe: &Recipe) -> Probe {
    let request = ckan::build_status_request(recipe);
    probes::expect_json_members("G空間情報センター", request, &["/result/count", "/result/results"])
}

/// Returns the newest selected package of each municipality and registry office.
pub fn list_packages(
    client: &Client<'_>,
    recipe: &Recipe,
    selection: &Selection,
) -> Result<Vec<DownloadSpec>> {
    let organizations = ckan::list_organizations(client, recipe)?;
    // One organization, such as `moj-13tokyo`, has each prefecture's packages. Those with a year in their
    // name hold copies, and do not match.
    let organization_pattern = Regex::new("^moj-([0-9]{2})[a-z]+$")?;
    let url_pattern = Regex::new(
        r"/(?<name>(?<municipality>[0-9]{5})-(?<office>[0-9]{4})(?:-(?<year>[0-9]{4}))?\.zip)$",
    )?;
    let mut specs_by_office = BTreeMap::<_, BTreeMap<_, _>>::new();
    for prefecture in selection.list_prefectures().map(Municipality::prefecture_code) {
        let organization = organizations
            .iter()
            .find(|name| {
                organization_pattern.captures(name).is_some_and(|groups| groups[1] == prefecture)
            })
            .with_context(|| format!("CKAN has no cadastral maps of prefecture {prefecture}"))?;
        let packages =
            ckan::search_packages(client, recipe, &format!("organization:{organization}"))?;
        for Resource { url, last_modified, .. } in
            packages.into_iter().flat_map(|package| package.resources)
        {
            let Some(groups) = url_pattern.captures(&url) else { continue };
            let municipality = groups["municipality"].parse()?;
            let year = groups.name("year").and_then(|year| year.as_str().parse().ok());
            if !selection.has_area(municipality) || !selection.has_year(year.unwrap_or_default()) {
                continue;
            }
            let request = Request::from_url(recipe, &url, &groups["name"]);
            let spec = DownloadSpec {
                edition: year.map_or_default(Edition::from_year),
                municipality: Some(municipality),
                version: last_modified,
                ..request.into()
            };
            let office = (municipality, groups["office"].to_owned());
            specs_by_office.entry(office).or_default().insert(year, spec);
        }
    }
    let specs_by_year = specs_by_office.into_values();
    Ok(specs_by_year.filter_map(|specs| specs.into_values().next_back()).collect())
}
