//! Lists e-Stat's census tables of 250 m cells. Each file has one first-order mesh (a grid square of
//! about 80 km).

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use serde::Deserialize;
use tochi_geo::FirstMesh;
use tochi_model::Edition;

use super::Selection;
use crate::http::{Client, DownloadSpec, Probe, Request, encode_query};
use crate::probes;
use crate::recipe::Recipe;

/// The year, table ID and datum of each census's table of people and households, the newest last.
const TABLES: [(u16, &str, &str); 2] = [(2015, "T000876", "2000"), (2020, "T001142", "2011")];

#[derive(Deserialize)]
struct Listing {
    /// The rows of one page, as HTML.
    detail: String,
}

/// Returns one download for each selected mesh and census. By default only the newest census is used.
pub fn list_tables(
    client: &Client<'_>,
    recipe: &Recipe,
    selection: &Selection,
) -> Result<Vec<DownloadSpec>> {
    let mut specs = Vec::new();
    let censuses = TABLES.into_iter().rev().filter(|&(year, ..)| selection.has_year(year));
    let census_count = if selection.years.is_some() { TABLES.len() } else { 1 };
    for (year, table, datum) in censuses.take(census_count) {
        let link_pattern = Regex::new(&format!("statsId={table}&(?:amp;)?code=([0-9]{{4}})&"))?;
        let mut meshes = BTreeSet::<FirstMesh>::new();
        for page in 1.. {
            let request = build_listing_request(recipe, (year, table, datum), page);
            let Listing { detail } =
                client.get_json(&request)?.context("e-Stat has no list of its tables")?;
            let previous_count = meshes.len();
            meshes.extend(
                link_pattern
                    .captures_iter(&detail)
                    .filter_map(|groups| groups[1].parse::<FirstMesh>().ok()),
            );
            // The listing has no page count, so it ends at the first page without a new mesh.
            if meshes.len() == previous_count {
                break;
            }
        }
        ensure!(
            !meshes.is_empty(),
            "e-Stat lists no file of the table {table} in a way that tochi knows"
        );
        specs.extend(meshes.into_iter().filter(|&mesh| selection.has_mesh(mesh)).map(|mesh| {
            let path = encode_query(&[
                ("statsId", table),
                ("code", &mesh.to_string()),
                ("downloadType", "2"),
            ]);
            let request = Request::new(recipe, "estat_url", path, format!("tbl{table}Q{mesh}.zip"));
            // A census is final, and the publisher takes about ten seconds to generate each file.
            DownloadSpec { edition: Edition::from_year(year), is_immutable: true, ..request.into() }
        }));
    }
    Ok(specs)
}

/// Returns the request by which `tochi gather --check` tests the listing.
pub fn plan_probe(recipe: &Recipe) -> Probe {
    let [.., newest] = TABLES;
    probes::expect_json_members(
        "e-Stat tables",
        build_listing_request(recipe, newest, 1),
        &["/detail"],
    )
}

/// Returns the request for one `page` of the files of an element of [`TABLES`].
fn build_listing_request(
    recipe: &Recipe,
    (year, table, datum): (u16, &str, &str),
    page: u32,
) -> Request {
    let query = encode_query(&[
        ("page", &page.to_string()),
        ("type", "1"),
        ("toukeiCode", "00200521"),
        ("toukeiYear", &year.to_string()),
        ("aggregateUnit", "Q"),
        ("serveyId", &format!("Q00200511{year}")),
        ("statsId", table),
        ("datum", datum),
        ("mesh_data_flg", "1"),
        ("download_disp_flg", "1"),
    ]);
    Request::new(recipe, "estat_url", format!("../search_detail{query}"), "listing.json")
}
