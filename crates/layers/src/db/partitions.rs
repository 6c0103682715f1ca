//! The table `partitions`, which lists the [`Partition`]s that each unit (one input of an ingest)
//! produced, and the table `merged_partitions`, which caches those that are merged from several files.

use anyhow::Result;
use tochi_model::layer::Partition;
use tochi_model::{Payload, UnitId};
use tochi_store::{FromRow, Json, Param, Tx, define_row, params, to_raw_ids};

define_row! {
    struct PartitionRow {
        unit: UnitId = "unit",
        partition: Json<Partition> = "description",
    }
}

/// Records that `unit` produced `partition`.
pub fn insert_partition(tx: &dyn Tx, unit: UnitId, partition: &Partition) -> Result<()> {
    let json = serde_json::to_string(partition)?;
    tx.insert("partitions (unit, description)", "", [params![unit, &json]])
}

/// Returns whether `unit` produced any partition.
pub fn has_partitions(tx: &dyn Tx, unit: UnitId) -> Result<bool> {
    tx.has_rows("SELECT 1 FROM partitions WHERE unit = ?1 LIMIT 1", &params![unit])
}

/// Returns the partitions of `units`, the oldest unit first.
pub fn list_unit_partitions(tx: &dyn Tx, units: &[UnitId]) -> Result<Vec<Partition>> {
    let partitions = list_partitions_with_units(tx, units)?;
    Ok(partitions.into_iter().map(|(_, partition)| partition).collect())
}

/// Returns the same as [`list_unit_partitions`], each with its unit.
pub(crate) fn list_partitions_with_units(
    tx: &dyn Tx,
    units: &[UnitId],
) -> Result<Vec<(UnitId, Partition)>> {
    let rows = tx.select_all::<PartitionRow>(
        "FROM partitions WHERE unit = ANY(?1) ORDER BY unit, description",
        &[Param::Ints(&to_raw_ids(units))],
    )?;
    Ok(rows.into_iter().map(|row| (row.unit, row.partition.0)).collect())
}

/// Returns the payloads that any unit's partitions cite. A payload can occur more than once.
pub fn list_partition_payloads(tx: &dyn Tx) -> Result<Vec<Payload>> {
    let mut payloads = Vec::new();
    tx.for_each(&PartitionRow::select("FROM partitions"), &[], &mut |row| {
        if let Some(citation) = PartitionRow::from_row(row)?.partition.citation() {
            payloads.extend_from_slice(&citation.payloads);
        }
        Ok(())
    })?;
    Ok(payloads)
}

/// Returns the cached result of the merge `cache_key`. Its objects may since have been pruned.
pub(crate) fn find_merged_partition(tx: &dyn Tx, cache_key: &str) -> Result<Option<Partition>> {
    let partition = tx.query_optional_value::<Json<Partition>>(
        "SELECT description FROM merged_partitions WHERE key = ?1",
        &params![cache_key],
    )?;
    Ok(partition.map(|Json(partition)| partition))
}

/// Caches `partition` as the result of the merge `cache_key`.
pub(crate) fn upsert_merged_partition(
    tx: &dyn Tx,
    cache_key: &str,
    partition: &Partition,
) -> Result<()> {
    let json = serde_json::to_string(partition)?;
    tx.insert(
        "merged_partitions (key, description)",
        "ON CONFLICT (key) DO UPDATE SET description = excluded.description",
        [params![cache_key, &json]],
    )
}
