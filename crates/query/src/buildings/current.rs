//! Bulk queries of the buildings that currently exist, for exports, tiles and sitemaps.

use anyhow::{Context, Result};
use tochi_formats::{Feature, FeatureSource};
use tochi_geo::{MeshCode, Point, SecondMesh};
use tochi_model::layer::BUILDINGS;
use tochi_model::{AssetId, Building, BuildingNumber, Field, IdKey, Instant, Source};
use tochi_store::{Database, Tx};

use super::pages::format_damaged_page_error;
pub use crate::db::area_counts::count_buildings;
pub use crate::db::current_pages::{BuildingFilter, MeshSummary};
use crate::{db, site};

/// The typical size of one building's stored JSON (its page), which scales progress reports.
const BYTES_PER_PAGE: u64 = 700;
/// The number of pages that one thread decodes at a time.
const DECODE_BATCH_SIZE: usize = 1024;

/// A building whose JSON is not decoded yet, so that callers can decode many in parallel.
pub struct EncodedBuilding {
    pub id: AssetId,
    body: String,
}

impl EncodedBuilding {
    /// `id_key` is the cipher key that converts `number` to an asset ID. `body` is the building's JSON.
    pub(super) fn new(id_key: IdKey, number: BuildingNumber, body: String) -> Self {
        Self { id: id_key.encode(number), body }
    }

    /// Decodes the building, and keeps only its latest values.
    pub fn decode(&self) -> Result<Building> {
        self.decode_prefix(None)
    }

    /// Like [`Self::decode`], but may omit the values of the fields after `last_field`.
    fn decode_prefix(&self, last_field: Option<Field>) -> Result<Building> {
        let building = match last_field {
            Some(last_field) => Building::from_json_prefix(&self.body, last_field),
            None => serde_json::from_str(&self.body),
        };
        building.map(Building::into_latest).with_context(|| format_damaged_page_error(self.id))
    }
}

/// Returns the buildings that `filter` selects as features, the oldest first. `convert` runs in parallel.
/// If it reads no field after some `last_field`, those are not decoded.
pub fn stream_features<'a>(
    database: &'a Database,
    filter: BuildingFilter<'a>,
    last_field: Option<Field>,
    convert: impl Fn(&Building, AssetId) -> Feature + Clone + Send + Sync + 'static,
) -> Result<FeatureSource<'a>> {
    let building_count = database.read(|tx| db::current_pages::count_selected(tx, filter))?;
    let (layer, origin) = (BUILDINGS, BUILDINGS);
    Ok(FeatureSource::new(layer, origin, building_count * BYTES_PER_PAGE, move |sink| {
        // The stored positions are already longitude and latitude.
        sink.assume_degrees();
        let mut flush = |batch: Vec<EncodedBuilding>| {
            let convert = convert.clone();
            sink.push_deferred(batch.len() as u64 * BYTES_PER_PAGE, move || {
                let to_feature = |encoded: &EncodedBuilding| {
                    Ok(convert(&encoded.decode_prefix(last_field)?, encoded.id))
                };
                batch.iter().map(to_feature).collect()
            })
        };
        database.read(|tx| {
            let id_key = site::load_id_key(tx)?;
            let mut batch = Vec::new();
            db::current_pages::for_each_selected(tx, filter, |row| {
                batch.push(EncodedBuilding::new(id_key, row.number, row.body));
                if batch.len() < DECODE_BATCH_SIZE {
                    Ok(())
                } else {
                    flush(std::mem::take(&mut batch))
                }
            })?;
            flush(batch)
        })
    }))
}

/// Summarizes each third-order mesh (1 km grid square) within `second_mesh` (a second-order
/// mesh, 10 km square), or within Japan for `None`, in the order of mesh codes.
pub fn list_mesh_summaries(
    tx: &dyn Tx,
    second_mesh: Option<SecondMesh>,
) -> Result<Vec<MeshSummary>> {
    db::current_pages::summarize_meshes(
        tx,
        second_mesh.map_or(0..=i64::MAX, SecondMesh::mesh_key_range),
    )
}

/// Returns the buildings whose centroid is in `mesh`.
pub fn list_buildings_in_mesh(tx: &dyn Tx, mesh: MeshCode) -> Result<Vec<EncodedBuilding>> {
    let id_key = site::load_id_key(tx)?;
    let rows = db::current_pages::list_in_mesh(tx, mesh)?;
    Ok(rows.into_iter().map(|row| EncodedBuilding::new(id_key, row.number, row.body)).collect())
}

/// Returns the index of each block of `block_size` building numbers that has a building. Blocks can
/// be empty, because each run skips some numbers.
pub fn list_number_blocks(tx: &dyn Tx, block_size: i64) -> Result<Vec<i64>> {
    let mut blocks = Vec::new();
    let mut next_number = BuildingNumber(0);
    while let Some(number) = db::current_pages::find_next_number(tx, next_number)? {
        let block = number.0 / block_size;
        blocks.push(block);
        next_number = BuildingNumber((block + 1) * block_size);
    }
    Ok(blocks)
}

/// Returns the existing buildings with numbers from `first` to `last`, each with the time at which
/// its current page was recorded.
pub fn list_ids_in_range(tx: &dyn Tx, first: i64, last: i64) -> Result<Vec<(AssetId, Instant)>> {
    let id_key = site::load_id_key(tx)?;
    let rows = db::current_pages::list_page_times(tx, BuildingNumber(first), BuildingNumber(last))?;
    Ok(rows.into_iter().map(|row| (id_key.encode(row.number), row.recorded_at)).collect())
}

/// Returns where a map should open: the center of the mesh with the most buildings. Only the
/// oldest buildings are counted, which limits the cost of the query.
pub fn find_initial_map_center(tx: &dyn Tx) -> Result<Option<Point>> {
    let Some(mesh_key) = db::current_pages::find_densest_mesh_key(tx)? else { return Ok(None) };
    Ok(Some(MeshCode::from_key(mesh_key)?.bounds().center()))
}

/// Returns the sources that any page has ever cited.
pub fn list_cited_sources(tx: &dyn Tx) -> Result<Vec<Source>> {
    let names = db::citations::list_source_names(tx)?;
    Ok(Source::ALL
        .into_iter()
        .filter(|source| names.iter().any(|name| name == source.name()))
        .collect())
}

/// Returns one line with the credit and the licence of each source that an existing building cites.
pub fn format_credits(tx: &dyn Tx) -> Result<String> {
    if site::is_synthetic(tx)? {
        return Ok(site::SYNTHETIC_CREDIT.into());
    }
    let lines: Vec<_> = db::area_counts::list_source_names(tx)?
        .iter()
        .filter_map(|name| Source::from_name(name))
        .map(|source| format!("{} ({})", source.terms().credit, source.terms().licence))
        .collect();
    Ok(lines.join("\n"))
}
