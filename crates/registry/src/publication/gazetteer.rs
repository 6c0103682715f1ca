//! Joins the names and numbers of the Address Base Registry (ABR) to their coordinates, and publishes them
//! as the gazetteer that geocoding uses.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tochi_address::abr_table::AbrTableKind;
use tochi_address::{NumberKind, Town};
use tochi_geo::{MeshCode, Municipality};
use tochi_model::census::list_census_municipalities;
use tochi_model::{Record, RecordKind, RetrievalId, UnitId};
use tochi_store::Tx;

use crate::db;
use crate::db::spatial_index::CellKey;
use crate::enrichment::abr_tables::{AbrTables, NO_TOWN};
use crate::enrichment::small_areas::load_area_versions;
use crate::observations::index_keys::IndexKeys;
use crate::observations::spatial_index::ObservationReader;

/// Publishes the ABR tables that `units` contain, and returns the meshes whose addresses can change.
///
/// Call this in the transaction that admits `units`.
pub fn update_gazetteer(tx: &dyn Tx, units: &[UnitId]) -> Result<BTreeSet<MeshCode>> {
    let record_ids = db::spatial_index::list_record_ids(tx, units, RecordKind::AbrTable)?;
    let mut changed_tables = BTreeMap::<_, BTreeSet<_>>::new();
    for key in db::records::list_keys(tx, &record_ids)? {
        if let Some(id) = Record::parse_abr_table_id(&key) {
            changed_tables.entry(id.city).or_default().insert((id.kind, id.town));
        }
    }

    let mut reader = ObservationReader::new(tx);
    let mut meshes = BTreeSet::new();
    let mut cited = BTreeSet::new();
    for (municipality, changed) in changed_tables {
        let tables = AbrTables::load(&mut reader, municipality, None)?;
        publish_names(tx, &tables, &mut cited)?;
        // A town's position decides which positions of its numbers are plausible.
        let has_changed_towns = changed.contains(&(AbrTableKind::Town, NO_TOWN.into()));
        for (town, _) in tables.parse_towns() {
            for kind in AbrTableKind::ALL {
                if let AbrTableKind::Numbers(number_kind) = kind
                    && (has_changed_towns || changed.contains(&(kind, town.id.clone())))
                {
                    meshes.extend(publish_numbers(tx, &tables, number_kind, &town, &mut cited)?);
                }
            }
        }
        if changed.iter().any(|(kind, _)| matches!(kind, AbrTableKind::Town | AbrTableKind::City)) {
            meshes.extend(list_municipality_meshes(tx, municipality)?);
        }
    }
    db::pages::publish_citations(tx, &cited)?;
    Ok(meshes)
}

/// Publishes the names of a municipality and of its towns, and adds their retrievals to `cited`.
fn publish_names(tx: &dyn Tx, tables: &AbrTables, cited: &mut BTreeSet<RetrievalId>) -> Result<()> {
    let Some((city, city_table)) = tables.parse_city() else { return Ok(()) };
    for kind in [AbrTableKind::Prefecture, AbrTableKind::City, AbrTableKind::Town] {
        cited.extend(tables.get_pair(kind, NO_TOWN).positions.map(|table| table.rank.retrieval));
    }
    cited.insert(city_table.rank.retrieval);
    db::addresses::upsert_city(tx, tables.municipality, &city, city_table.rank.retrieval)?;

    let towns = tables.parse_towns();
    if towns.is_empty() {
        return Ok(());
    }
    let towns: Vec<_> = towns.iter().map(|(town, table)| (town, table.rank.retrieval)).collect();
    cited.extend(towns.iter().map(|&(_, retrieval)| retrieval));
    db::addresses::upsert_towns(tx, tables.municipality, &towns)
}

/// Publishes a town's numbers of one `kind`, and adds their retrievals to `cited`. Returns the meshes
/// in which the town has, or ever had, a number.
fn publish_numbers(
    tx: &dyn Tx,
    tables: &AbrTables,
    kind: NumberKind,
    town: &Town,
    cited: &mut BTreeSet<RetrievalId>,
) -> Result<Vec<MeshCode>> {
    let pair = tables.get_pair(AbrTableKind::Numbers(kind), &town.id);
    let Some(number_table) = pair.rows else { return Ok(Vec::new()) };
    cited.extend(pair.rows.into_iter().chain(pair.positions).map(|table| table.rank.retrieval));
    let numbers = tables.parse_numbers(kind, town);
    let retrieval = number_table.rank.retrieval;
    db::addresses::upsert_numbers(tx, tables.municipality, &town.id, kind, retrieval, &numbers)?;
    db::addresses::list_town_meshes(tx, tables.municipality, &town.id)
}

/// Returns the meshes in which `municipality` has census small areas or numbers. A mesh can repeat.
fn list_municipality_meshes(tx: &dyn Tx, municipality: Municipality) -> Result<Vec<MeshCode>> {
    let mut meshes = db::addresses::list_municipality_meshes(tx, municipality)?;
    let mut census_codes = BTreeSet::from([municipality]);
    census_codes.extend(list_census_municipalities(municipality));
    for census_code in census_codes {
        for (_, area) in load_area_versions(tx, census_code)? {
            let cells = IndexKeys::from_record(&area)?.cells;
            meshes.extend(cells.into_iter().filter_map(CellKey::as_mesh));
        }
    }
    Ok(meshes)
}
