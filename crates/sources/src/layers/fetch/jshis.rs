//! Lists the hazard maps and the surface ground data of J-SHIS. The site has no listing: a file's path
//! follows from its name, and each file has one first-order mesh (a grid square of about 80 km).

use std::ops::RangeInclusive;

use anyhow::Result;
use tochi_geo::FirstMesh;
use tochi_model::{Edition, Instant};

use super::Selection;
use crate::http::{Client, DownloadSpec, Probe, Request};
use crate::probes;
use crate::recipe::Recipe;

/// The setting that holds the base URL of the files.
pub(super) const URL_SETTING: &str = "jshis_url";
/// The year of the oldest map that the recipe reads.
const FIRST_MAP_YEAR: u16 = 2017;
/// The year of the newest map that is known to exist. Other years are tested with a request.
const KNOWN_MAP_YEAR: u16 = 2024;
/// The name of the surface ground data, and the year of the first map that is based on it.
const GROUND_DATASET: &str = "Z-V4-JAPAN-AMP-VS400_M250";
const GROUND_YEAR: u16 = 2020;
/// The mesh of Tokyo, which every dataset has.
const SAMPLE_MESH: &str = "5339";

/// The codes of the first-order meshes that contain land of Japan.
#[rustfmt::skip]
const LAND_MESHES: &[RangeInclusive<i32>] = &[
    3036..=3036, 3622..=3624, 3631..=3631, 3641..=3641, 3653..=3653, 3724..=3725, 3741..=3741,
    3823..=3824, 3831..=3831, 3841..=3841, 3926..=3928, 3942..=3942, 4027..=4028, 4040..=4040,
    4042..=4042, 4128..=4129, 4142..=4142, 4229..=4230, 4328..=4329, 4429..=4429, 4440..=4440,
    4529..=4531, 4540..=4540, 4629..=4631, 4728..=4731, 4739..=4740, 4828..=4831, 4839..=4839,
    4928..=4934, 4939..=4939, 5029..=5036, 5038..=5039, 5129..=5139, 5229..=5229, 5231..=5240,
    5332..=5340, 5432..=5433, 5435..=5440, 5531..=5531, 5536..=5541, 5636..=5641, 5738..=5741,
    5839..=5841, 5939..=5942, 6039..=6041, 6139..=6141, 6239..=6241, 6243..=6243, 6339..=6343,
    6439..=6445, 6540..=6546, 6641..=6647, 6740..=6742, 6747..=6748, 6840..=6842, 6847..=6848,
];

/// Returns the downloads of each selected mesh: the newest selected hazard map, and the surface ground.
pub(in crate::layers) fn list_tables(
    client: &Client<'_>,
    recipe: &Recipe,
    selection: &Selection,
) -> Result<Vec<DownloadSpec>> {
    let Some(map_year) = find_map_year(client, recipe, selection)? else { return Ok(Vec::new()) };
    let datasets = [(format_map_dataset(map_year), map_year), (GROUND_DATASET.into(), GROUND_YEAR)];
    let meshes = LAND_MESHES
        .iter()
        .cloned()
        .flatten()
        .filter_map(|code| FirstMesh::new(code % 100, code / 100))
        .filter(|&mesh| selection.has_mesh(mesh));
    let mut specs = Vec::new();
    for mesh in meshes {
        for (dataset, year) in &datasets {
            let edition = Edition::from_year(*year);
            specs.push(DownloadSpec {
                restriction: recipe.find_restricted_terms(&edition, None).map(Into::into),
                edition,
                // The models omit some remote islands.
                is_optional: true,
                ..build_request(recipe, dataset, &mesh.to_string()).into()
            });
        }
    }
    Ok(specs)
}

/// Returns the requests by which `tochi gather --check` tests both datasets.
pub(in crate::layers) fn plan_probes(recipe: &Recipe) -> Vec<Probe> {
    let plan_probe = |publisher, dataset: &str| {
        probes::expect_signature(publisher, build_request(recipe, dataset, SAMPLE_MESH), "PK")
    };
    vec![
        plan_probe("J-SHIS hazard maps", &format_map_dataset(KNOWN_MAP_YEAR)),
        plan_probe("J-SHIS surface ground", GROUND_DATASET),
    ]
}

/// Returns the newest year of `selection` for which a map is published.
fn find_map_year(
    client: &Client<'_>,
    recipe: &Recipe,
    selection: &Selection,
) -> Result<Option<u16>> {
    let current_year = Instant::now().as_edition().year().unwrap_or(KNOWN_MAP_YEAR);
    for year in (FIRST_MAP_YEAR..=current_year).rev().filter(|&year| selection.has_year(year)) {
        if year == KNOWN_MAP_YEAR
            || client.exists(&build_request(recipe, &format_map_dataset(year), SAMPLE_MESH))?
        {
            return Ok(Some(year));
        }
    }
    Ok(None)
}

/// Returns the name of the map of `year` for the average case and all earthquakes.
fn format_map_dataset(year: u16) -> String {
    format!("P-Y{year}-MAP-AVR-TTL_MTTL")
}

/// Returns the request for one `mesh` of `dataset`, each part of whose name is a directory.
fn build_request(recipe: &Recipe, dataset: &str, mesh: &str) -> Request {
    let name = format!("{dataset}-{mesh}.zip");
    Request::new(recipe, URL_SETTING, format!("{}/{name}", dataset.replace('-', "/")), name)
}
