//! The `address_*` tables, which hold the municipalities, towns, house numbers and lot numbers of the
//! Address Base Registry, joined to their coordinates.

use std::collections::BTreeSet;

use anyhow::Result;
use tochi_address::{City, NumberIndex, NumberKind, Town};
use tochi_geo::{MeshCode, Municipality};
use tochi_model::RetrievalId;
use tochi_store::{FromRow, Json, Param, Tx, define_row, params};

use super::{parse_municipality_number, query_meshes, to_mesh_keys};

define_row! {
    struct TownKey {
        municipality_number: i64 = "city",
        town_id: String = "town",
    }
}

/// Inserts or replaces the names of `municipality`. `retrieval` is the download that they come from.
pub fn upsert_city(
    tx: &dyn Tx,
    municipality: Municipality,
    city: &City,
    retrieval: RetrievalId,
) -> Result<()> {
    tx.insert(
        "address_cities (code, city, retrieval)",
        "ON CONFLICT (code) DO UPDATE SET city = excluded.city, retrieval = excluded.retrieval",
        [params![municipality.number(), &serde_json::to_string(city)?, retrieval]],
    )
}

/// Inserts or replaces the towns of `municipality`, each with the retrieval that it comes from, and adds
/// their lookup keys.
pub fn upsert_towns(
    tx: &dyn Tx,
    municipality: Municipality,
    towns: &[(&Town, RetrievalId)],
) -> Result<()> {
    tx.insert(
        "address_towns (city, towns)",
        "ON CONFLICT (city) DO UPDATE SET towns = excluded.towns",
        [params![municipality.number(), &serde_json::to_string(towns)?]],
    )?;
    let keys: BTreeSet<_> = towns.iter().map(|(town, _)| town.first_part_key()).collect();
    tx.insert(
        "address_town_keys (key, city)",
        "ON CONFLICT DO NOTHING",
        keys.iter().map(|key| params![key, municipality.number()]),
    )
}

/// Returns the towns of `municipality`.
pub fn list_towns(tx: &dyn Tx, municipality: Municipality) -> Result<Vec<Town>> {
    let towns = tx.query_optional_value::<Json<Vec<(Town, RetrievalId)>>>(
        "SELECT towns FROM address_towns WHERE city = ?1",
        &params![municipality.number()],
    )?;
    Ok(towns.unwrap_or_default().0.into_iter().map(|(town, _)| town).collect())
}

/// Inserts or replaces a town's `numbers` of one `kind`, and adds the meshes of their points.
pub fn upsert_numbers(
    tx: &dyn Tx,
    municipality: Municipality,
    town_id: &str,
    kind: NumberKind,
    retrieval: RetrievalId,
    numbers: &NumberIndex,
) -> Result<()> {
    tx.insert(
        "address_numbers (city, town, kind, retrieval, numbers)",
        "ON CONFLICT (city, town, kind) DO UPDATE SET retrieval = excluded.retrieval, numbers = excluded.numbers",
        [params![municipality.number(), town_id, kind as i64, retrieval, numbers.as_str()]],
    )?;
    let meshes: BTreeSet<_> =
        numbers.iter().filter_map(|(_, point)| point).map(MeshCode::containing).collect();
    tx.insert(
        "address_meshes (mesh, city, town)",
        "ON CONFLICT DO NOTHING",
        meshes.iter().map(|mesh| params![mesh.key(), municipality.number(), town_id]),
    )
}

/// Returns the meshes in which a town has, or ever had, a numbered point.
pub fn list_town_meshes(
    tx: &dyn Tx,
    municipality: Municipality,
    town_id: &str,
) -> Result<Vec<MeshCode>> {
    let sql = "SELECT mesh FROM address_meshes WHERE city = ?1 AND town = ?2";
    query_meshes(tx, sql, &params![municipality.number(), town_id])
}

/// Returns the meshes in which `municipality` has, or ever had, a numbered point.
pub fn list_municipality_meshes(tx: &dyn Tx, municipality: Municipality) -> Result<Vec<MeshCode>> {
    let sql = "SELECT DISTINCT mesh FROM address_meshes WHERE city = ?1";
    query_meshes(tx, sql, &params![municipality.number()])
}

/// Returns the municipality and the ID of each town that may have a numbered point in `meshes`.
pub fn list_towns_in_meshes(
    tx: &dyn Tx,
    meshes: &[MeshCode],
) -> Result<Vec<(Municipality, String)>> {
    let sql =
        format!("SELECT DISTINCT {} FROM address_meshes WHERE mesh = ANY(?1)", TownKey::COLUMNS);
    let rows = tx.query_rows::<TownKey>(&sql, &[Param::Ints(&to_mesh_keys(meshes))])?;
    rows.into_iter()
        .map(|row| Ok((parse_municipality_number(row.municipality_number)?, row.town_id)))
        .collect()
}
