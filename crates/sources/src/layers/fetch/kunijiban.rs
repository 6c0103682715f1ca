//! Lists the boring logs of 国土地盤情報検索サイト, the national ground survey database.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tochi_geo::Bounds;

use super::Selection;
use crate::http::{Client, DownloadSpec, Probe, Request, encode_query};
use crate::probes;
use crate::recipe::Recipe;

#[derive(Deserialize)]
struct SearchResponse {
    data: SearchPage,
}

#[derive(Deserialize)]
struct SearchPage {
    values: Vec<Boring>,
    meta: PageMetadata,
}

#[derive(Deserialize)]
struct PageMetadata {
    pages: u32,
}

#[derive(Deserialize)]
struct Boring {
    id: u64,
    /// A positive value means that the boring has an XML log.
    boring_xml_url: Option<u64>,
}

fn build_search_request(recipe: &Recipe, bounds: Bounds, page: u32) -> Request {
    let [west, south, east, north] = bounds.to_degrees();
    let query = encode_query(&[
        ("bbox", &format!("{north},{west},{south},{east}")),
        ("page", &page.to_string()),
    ]);
    Request::new(recipe, "kunijiban_url", format!("server/search.php{query}"), "borings.json")
}

/// Returns the probe of the search endpoint.
pub fn plan_probe(recipe: &Recipe) -> Probe {
    let request = build_search_request(recipe, probes::get_sample_bounds(), 1);
    probes::expect_json_members("KuniJiban", request, &["/data/values", "/data/meta/pages"])
}

/// Returns one download for each log within the selected boxes.
pub fn list_boring_logs(
    client: &Client<'_>,
    recipe: &Recipe,
    selection: &Selection,
) -> Result<Vec<DownloadSpec>> {
    let mut ids = BTreeSet::new();
    for bounds in selection.boxes.as_deref().unwrap_or(&[Bounds::JAPAN]) {
        for page in 1u32.. {
            let request = build_search_request(recipe, *bounds, page);
            let SearchPage { values, meta } = client
                .get_json::<SearchResponse>(&request)?
                .context("the search endpoint of KuniJiban was not found")?
                .data;
            ensure!(
                !values.is_empty() || meta.pages <= 1,
                "KuniJiban counts {} pages, and page {page} is empty",
                meta.pages
            );
            ids.extend(
                values
                    .iter()
                    .filter(|boring| boring.boring_xml_url > Some(0))
                    .map(|boring| boring.id),
            );
            if page >= meta.pages {
                break;
            }
        }
    }
    let build_spec = |id: u64| {
        let query = encode_query(&[("data", "boring"), ("type", "xml"), ("id", &id.to_string())]);
        DownloadSpec {
            is_immutable: true,
            ..Request::new(
                recipe,
                "kunijiban_url",
                format!("refer/{query}"),
                format!("kunijiban-{id}.xml"),
            )
            .into()
        }
    };
    Ok(ids.into_iter().map(build_spec).collect())
}
