//! The Statistics Bureau's lists of the 1 km meshes of each municipality (市区町村別メッシュ・コード一覧).
//! They resolve a mesh to all municipalities that have land in it, as of the 2020 census.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tochi_formats::FileEntry;
use tochi_formats::table::text_table::{self, TextTable};
use tochi_geo::{Bounds, MeshCode, Municipality};
use tochi_model::{Source, census};

use crate::http::{Client, Probe, ProbeExtent, Request};
use crate::probes::build_probe;

/// Text that the headings of the code, the name and the mesh contain.
const HEADINGS: [&str; 3] = ["市区町村コード", "市区町村名", "メッシュ"];
/// The name under which land that belongs to no municipality is listed.
const UNASSIGNED_NAME: &str = "境界未定地域";
/// 香川県, whose list is the shortest.
const SAMPLE_PREFECTURE: &str = "37";

/// A box around each prefecture with its islands, in degrees and in order of code.
#[rustfmt::skip]
const PREFECTURE_BOXES: [[f64; 4]; 47] = [
    [139.3, 41.3, 148.9, 45.6], [139.4, 40.2, 141.7, 41.6], [140.6, 38.7, 142.1, 40.5],
    [140.2, 37.7, 141.7, 39.1], [139.6, 38.8, 141.0, 40.6], [139.5, 37.7, 140.7, 39.3],
    [139.1, 36.7, 141.1, 38.0], [139.6, 35.7, 140.9, 37.0], [139.3, 36.1, 140.3, 37.2],
    [138.3, 35.9, 139.7, 37.1], [138.7, 35.7, 140.0, 36.3], [139.7, 34.8, 140.9, 36.2],
    [136.0, 20.4, 154.0, 35.9], [138.9, 35.1, 139.9, 35.7], [137.6, 36.7, 139.9, 38.6],
    [136.7, 36.2, 137.8, 37.0], [136.2, 36.0, 137.4, 37.9], [135.4, 35.3, 136.9, 36.3],
    [138.1, 35.1, 139.2, 36.0], [137.3, 35.1, 138.8, 37.1], [136.2, 35.1, 137.7, 36.5],
    [137.4, 34.5, 139.2, 35.7], [136.6, 34.5, 137.9, 35.5], [135.8, 33.7, 137.0, 35.3],
    [135.7, 34.7, 136.5, 35.8], [134.8, 34.7, 136.1, 35.8], [135.0, 34.2, 135.8, 35.1],
    [134.2, 34.1, 135.5, 35.7], [135.5, 33.8, 136.3, 34.8], [134.9, 33.4, 136.1, 34.4],
    [133.1, 35.0, 134.6, 35.7], [131.6, 34.3, 133.4, 37.3], [133.2, 34.2, 134.5, 35.4],
    [132.0, 34.0, 133.5, 35.2], [130.7, 33.7, 132.5, 34.8], [133.6, 33.5, 134.9, 34.3],
    [133.4, 34.0, 134.5, 34.6], [132.0, 32.8, 133.7, 34.4], [132.4, 32.7, 134.4, 33.9],
    [129.9, 33.0, 131.2, 34.3], [129.7, 32.9, 130.6, 33.7], [128.1, 31.9, 130.4, 34.8],
    [129.9, 32.0, 131.4, 33.2], [130.8, 32.7, 132.2, 33.8], [130.7, 31.3, 131.9, 32.9],
    [128.3, 27.0, 131.3, 32.4], [122.9, 24.0, 131.4, 27.9],
];

/// Returns the present municipalities in each of `meshes`. Fails if a mesh has none.
pub fn fetch_mesh_municipalities(
    client: &Client<'_>,
    meshes: impl IntoIterator<Item = MeshCode>,
) -> Result<BTreeMap<MeshCode, BTreeSet<Municipality>>> {
    let mut by_mesh: BTreeMap<_, _> =
        meshes.into_iter().map(|mesh| (mesh, BTreeSet::new())).collect();
    for (prefecture, degrees) in Municipality::prefectures().zip(PREFECTURE_BOXES) {
        let bounds = Bounds::from_degrees(degrees);
        if !by_mesh.keys().any(|mesh| bounds.contains(mesh.bounds().center())) {
            continue;
        }
        let rows = client
            .get_entry(&build_list_request(&prefecture.prefecture_code()))
            .and_then(|file| read_list(&file))
            .context("the municipalities of a mesh are unknown, so name them instead")?;
        for (mesh, census_code) in rows {
            if let Some(municipalities) = by_mesh.get_mut(&mesh) {
                municipalities.extend(list_present_codes(census_code));
            }
        }
    }
    for (mesh, municipalities) in &by_mesh {
        ensure!(!municipalities.is_empty(), "no municipality has land in mesh {mesh}");
    }
    Ok(by_mesh)
}

/// Returns the probe of one list.
pub(super) fn plan_probe() -> Probe {
    let request = build_list_request(SAMPLE_PREFECTURE);
    build_probe(
        "Statistics Bureau, for the municipalities of meshes",
        request,
        ProbeExtent::Whole,
        |file| read_list(file).map(|_| None),
    )
}

fn build_list_request(prefecture_code: &str) -> Request {
    let name = format!("{prefecture_code}.csv");
    Request::new(Source::Estat, "mesh_list_url", &name, &name)
}

/// Returns the wards that have replaced `census_code`, or else that code.
fn list_present_codes(census_code: Municipality) -> Vec<Municipality> {
    let successors: Vec<_> = census::iter_with_successors(census_code).skip(1).collect();
    if successors.is_empty() { vec![census_code] } else { successors }
}

fn read_list(file: &FileEntry) -> Result<Vec<(MeshCode, Municipality)>> {
    let table = text_table::read_tables(file, |_| true)?.into_iter().next().unwrap_or_default();
    Ok(parse_list(&table).map_err(|error| file.error(error))?)
}

fn parse_list(table: &TextTable) -> Result<Vec<(MeshCode, Municipality)>> {
    let header = table.first().map_or(&[][..], |(_, cells)| cells);
    let columns = HEADINGS.map(|heading| header.iter().position(|cell| cell.contains(heading)));
    let [Some(code_column), Some(name_column), Some(mesh_column)] = columns else {
        bail!("the first row lacks one of the headings {}", HEADINGS.join(", "));
    };
    let mut rows = Vec::new();
    for (row_number, cells) in &table[1..] {
        let [code, name, mesh] = [code_column, name_column, mesh_column]
            .map(|column| cells.get(column).map_or("", |cell| cell.trim()));
        if name != UNASSIGNED_NAME {
            let describe = |error| anyhow!("row {row_number}: {error}");
            rows.push((
                mesh.parse().map_err(describe)?,
                format!("{code:0>5}").parse().map_err(describe)?,
            ));
        }
    }
    ensure!(!rows.is_empty(), "the list has no mesh");
    Ok(rows)
}
