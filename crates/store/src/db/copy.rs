//! Copies the rows of every table from one database to another, on the same engine or across engines.

use std::ops::Range;

use anyhow::{Context, Result};

use super::queue;
use super::settings::{SiteSetting, delete_all_settings};
use crate::schema::{self, COUNTERS};
use crate::tx::{ColumnType, Param, Row, Tx};

/// Buffered rows are inserted once they use this much memory.
const BATCH_BYTES: usize = 8 << 20;

/// Returns whether no run (an invocation of `ingest` or `gather`) has been started in the database.
pub fn is_database_empty(tx: &dyn Tx) -> Result<bool> {
    Ok(!tx.has_rows("SELECT 1 FROM runs LIMIT 1", &[])?)
}

/// Copies all tables and counters, and returns the row count. `target` keeps its
/// [`SiteSetting::StoreKey`], so that the source's object stores are not paired with it.
pub fn copy_rows(source: &dyn Tx, target: &dyn Tx) -> Result<u64> {
    let store_key = target
        .get_setting(SiteSetting::StoreKey)?
        .with_context(|| format!("the target database has no setting {}", SiteSetting::StoreKey))?;
    delete_all_settings(target)?;
    let mut row_count = 0;
    for table in schema::list_copied_tables() {
        row_count += copy_table(source, target, table)
            .with_context(|| format!("cannot copy the table {table}"))?;
    }
    target.set_setting(SiteSetting::StoreKey, &store_key)?;
    // Without this setting, asset IDs and feed cursors skip ahead as they do after a restore.
    target.delete_setting(SiteSetting::Instance)?;
    for counter in COUNTERS {
        target.set_counter(counter, source.get_counter(counter)?)?;
    }
    // The workers that hold leases stay connected to the source, and cannot complete them here.
    queue::release_all_leases(target)?;
    Ok(row_count)
}

fn copy_table(source: &dyn Tx, target: &dyn Tx, table: &str) -> Result<u64> {
    let (column_names, column_types): (Vec<_>, Vec<_>) =
        source.list_columns(table)?.into_iter().unzip();
    let column_list = column_names.join(", ");
    let insert_target = format!("{table} ({column_list})");
    let mut batch = RowBatch::default();
    let mut row_count = 0;
    source.for_each(&format!("SELECT {column_list} FROM {table}"), &[], &mut |row| {
        for (index, &column_type) in column_types.iter().enumerate() {
            batch.push_cell(row, index, column_type)?;
        }
        row_count += 1;
        if batch.memory_bytes() >= BATCH_BYTES {
            std::mem::take(&mut batch).insert_into(target, &insert_target, column_types.len())?;
        }
        Ok(())
    })?;
    batch.insert_into(target, &insert_target, column_types.len())?;
    let has_id_column = column_names.iter().any(|name| name == "id");
    target.finish_table_copy(table, has_id_column)?;
    Ok(row_count)
}

/// Buffered rows. All text shares one buffer and all blobs another, so no cell allocates.
#[derive(Default)]
struct RowBatch {
    cells: Vec<Cell>,
    text: String,
    blobs: Vec<u8>,
}

/// A value, or its range in a buffer of the [`RowBatch`].
enum Cell {
    Null,
    Int(i64),
    Text(Range<usize>),
    Blob(Range<usize>),
}

impl RowBatch {
    fn push_cell(&mut self, row: &dyn Row, index: usize, column_type: ColumnType) -> Result<()> {
        let cell = match column_type {
            ColumnType::Int => row.get_optional_int(index)?.map_or(Cell::Null, Cell::Int),
            ColumnType::Text => row.get_optional_text(index)?.map_or(Cell::Null, |text| {
                let start = self.text.len();
                self.text += text;
                Cell::Text(start..self.text.len())
            }),
            ColumnType::Blob => {
                let start = self.blobs.len();
                self.blobs.extend(row.get_blob(index)?);
                Cell::Blob(start..self.blobs.len())
            }
        };
        self.cells.push(cell);
        Ok(())
    }

    fn memory_bytes(&self) -> usize {
        self.cells.len() * size_of::<Cell>() + self.text.len() + self.blobs.len()
    }

    fn insert_into(self, tx: &dyn Tx, target: &str, column_count: usize) -> Result<()> {
        let values = self.cells.into_iter().map(|cell| match cell {
            Cell::Null => Param::Null,
            Cell::Int(value) => Param::Int(value),
            Cell::Text(range) => self.text.get(range).into(),
            Cell::Blob(range) => Param::Blob(&self.blobs[range]),
        });
        let on_conflict = "";
        tx.insert_values(target, on_conflict, column_count, &values.collect::<Vec<_>>())
    }
}
