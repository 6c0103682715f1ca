//! Client for the CKAN catalog of the G-Spatial Information Center, which lists PLATEAU's datasets
//! and the cadastral maps.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tochi_model::SourceName;

use super::{Client, Request, encode_query};

const PAGE_SIZE: usize = 100;

#[derive(Deserialize)]
struct ActionResponse<T> {
    result: T,
}

#[derive(Deserialize)]
struct SearchResults {
    /// The number of matches on all pages.
    count: usize,
    results: Vec<Package>,
}

/// A dataset. Its JSON is hashed into stored watches, so the fields and their order must not change.
#[derive(Serialize, Deserialize)]
pub struct Package {
    pub name: String,
    metadata_modified: String,
    pub resources: Vec<Resource>,
}

/// A file of a dataset.
#[derive(Serialize, Deserialize)]
pub struct Resource {
    pub url: String,
    pub last_modified: Option<String>,
    /// The title on the dataset's page. It is not a part of the hash.
    #[serde(default, skip_serializing)]
    pub name: Option<String>,
}

/// Returns a search for no dataset, whose response shows that the catalog works.
pub fn build_status_request(source: impl Into<SourceName>) -> Request {
    Request::new(source, "ckan_url", "package_search?rows=0", "packages.json")
}

/// Returns the names of all organizations. The request is attributed to `source`.
pub fn list_organizations(
    client: &Client<'_>,
    source: impl Into<SourceName>,
) -> Result<Vec<String>> {
    let request = Request::new(source, "ckan_url", "organization_list", "organizations.json");
    let response: Option<ActionResponse<_>> = client.get_json(&request)?;
    Ok(response.context("CKAN has no organization_list")?.result)
}

/// Returns all datasets that match the Solr `filter`, ordered by name. Fails if there is none.
pub fn search_packages(
    client: &Client<'_>,
    source: impl Into<SourceName>,
    filter: &str,
) -> Result<Vec<Package>> {
    let source = source.into();
    let page_size = PAGE_SIZE.to_string();
    let mut packages = Vec::new();
    loop {
        let start = packages.len().to_string();
        // This catalog cannot sort by name.
        let pairs = [("fq", filter), ("sort", "id asc"), ("rows", &page_size), ("start", &start)];
        let path = format!("package_search{}", encode_query(&pairs));
        let request = Request::new(source.clone(), "ckan_url", path, "packages.json");
        let response: Option<ActionResponse<_>> = client.get_json(&request)?;
        let SearchResults { count, results } =
            response.context("CKAN has no package_search")?.result;
        ensure!(
            !results.is_empty(),
            "CKAN lists {} datasets for {filter}, and counts {count}",
            packages.len()
        );
        packages.extend(results);
        if packages.len() >= count {
            packages.sort_by(|first: &Package, second| first.name.cmp(&second.name));
            return Ok(packages);
        }
    }
}
