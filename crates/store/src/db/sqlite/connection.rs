//! Implements [`Tx`] on one SQLite connection.

use std::borrow::Cow;
use std::fmt::Write;
use std::fs;
use std::rc::Rc;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};
use rusqlite::types::Value;
use rusqlite::{CachedStatement, Connection};

use crate::lock_name::LockName;
use crate::schema::Migration;
use crate::tx::{ColumnType, Param, Row, Tx};
use crate::{define_row, params};

/// The number of rows in each statement of a bulk insert.
const INSERT_BATCH_SIZE: usize = 64;

define_row! {
    struct ColumnDefinition {
        name: String = "name",
        type_name: String = "type",
    }
}

/// Translates the shared dialect: removes `FOR UPDATE`, and rewrites `= ANY(?n)` to use `rarray`.
fn translate_sql(sql: &str) -> Cow<'_, str> {
    let mut sql = Cow::Borrowed(sql.split_once("FOR UPDATE").map_or(sql, |(query, _)| query));
    while let Some((before, rest)) = sql.split_once("= ANY(")
        && let Some((list, after)) = rest.split_once(')')
    {
        sql = format!("{before}IN (SELECT value FROM rarray({list})){after}").into();
    }
    sql
}

/// Returns the cached statement for `sql`, with `params` bound.
fn prepare_statement<'c>(
    connection: &'c Connection,
    sql: &str,
    params: &[Param<'_>],
) -> Result<CachedStatement<'c>> {
    let mut statement = connection.prepare_cached(&translate_sql(sql))?;
    for (param, number) in params.iter().zip(1..) {
        match *param {
            Param::Null => statement.raw_bind_parameter(number, Value::Null),
            Param::Int(value) => statement.raw_bind_parameter(number, value),
            Param::Text(value) => statement.raw_bind_parameter(number, value),
            Param::Blob(value) => statement.raw_bind_parameter(number, value),
            Param::Ints(values) => {
                let values: Vec<_> = values.iter().copied().map(Value::Integer).collect();
                statement.raw_bind_parameter(number, Rc::new(values))
            }
            Param::Texts(values) => {
                let values: Vec<_> = values.iter().map(|&text| Value::Text(text.into())).collect();
                statement.raw_bind_parameter(number, Rc::new(values))
            }
        }?;
    }
    Ok(statement)
}

impl Tx for Connection {
    fn execute(&self, sql: &str, params: &[Param<'_>]) -> Result<usize> {
        Ok(prepare_statement(self, sql, params)?.raw_execute()?)
    }

    fn for_each(
        &self,
        sql: &str,
        params: &[Param<'_>],
        visit: &mut dyn FnMut(&dyn Row) -> Result<()>,
    ) -> Result<()> {
        let mut statement = prepare_statement(self, sql, params)?;
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
        Ok(())
    }

    fn insert_values(
        &self,
        target: &str,
        on_conflict: &str,
        column_count: usize,
        values: &[Param<'_>],
    ) -> Result<()> {
        // Each statement inserts a full batch or one row, so a target adds only two to the statement cache.
        let full_batches = values.chunks_exact(INSERT_BATCH_SIZE * column_count);
        let single_rows = full_batches.remainder().chunks_exact(column_count);
        for (mut chunks, row_count) in [(full_batches, INSERT_BATCH_SIZE), (single_rows, 1)] {
            let row_placeholders = format!("({})", vec!["?"; column_count].join(","));
            let placeholders = vec![row_placeholders; row_count].join(",");
            let sql = format!("INSERT INTO {target} VALUES {placeholders} {on_conflict}");
            chunks.try_for_each(|chunk| Tx::execute(self, &sql, chunk).map(drop))?;
        }
        Ok(())
    }

    /// Does nothing, since SQLite has one writer at a time.
    fn lock(&self, _: LockName<'_>) -> Result<()> {
        Ok(())
    }

    fn allocate_numbers(&self, counter: &str, count: usize) -> Result<Vec<i64>> {
        let last_number: i64 = (self as &dyn Tx).query_value(
            "INSERT INTO counters (name, value) VALUES (?1, ?2)
             ON CONFLICT (name) DO UPDATE SET value = value + ?2 RETURNING value",
            &params![counter, count as i64],
        )?;
        Ok((last_number - count as i64 + 1..=last_number).collect())
    }

    fn now(&self) -> Result<i64> {
        Ok(UNIX_EPOCH.elapsed()?.as_micros() as i64)
    }

    /// A copied file has another inode number or creation time.
    fn get_instance_id(&self) -> Result<String> {
        let metadata = fs::metadata(self.path().context("the database has no file")?)?;
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
        #[cfg(not(unix))]
        let inode = 0;
        // Some file systems record no creation time.
        let created_at = metadata.created().unwrap_or(UNIX_EPOCH).duration_since(UNIX_EPOCH)?;
        Ok(format!("{inode} {}", created_at.as_nanos()))
    }

    fn get_counter(&self, name: &str) -> Result<i64> {
        let sql = "SELECT COALESCE(MAX(value), 0) FROM counters WHERE name = ?1";
        (self as &dyn Tx).query_value(sql, &params![name])
    }

    fn set_counter(&self, name: &str, last_number: i64) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO counters (name, value) VALUES (?1, ?2)";
        Tx::execute(self, sql, &params![name, last_number]).map(drop)
    }

    /// Does nothing: SQLite continues after the largest ID, and the queries need no statistics.
    fn finish_table_copy(&self, _: &str, _: bool) -> Result<()> {
        Ok(())
    }

    fn has_table(&self, name: &str) -> Result<bool> {
        // This queries `sqlite_schema`, since the connection's cached schema may predate another
        // process's migration.
        let sql = "SELECT COUNT(*) FROM sqlite_schema WHERE type = 'table' AND name = ?1";
        (self as &dyn Tx).query_value(sql, &params![name])
    }

    fn list_columns(&self, table: &str) -> Result<Vec<(String, ColumnType)>> {
        let columns = (self as &dyn Tx)
            .select_all::<ColumnDefinition>("FROM pragma_table_info(?1)", &params![table])?;
        Ok(columns
            .into_iter()
            .map(|column| (column.name, ColumnType::from_sql_name(&column.type_name)))
            .collect())
    }

    /// Does nothing, since SQLite has no roles.
    fn act_as_owner(&self) -> Result<()> {
        Ok(())
    }

    fn apply_migration(&self, migration: &Migration) -> Result<()> {
        let mut script = [migration.shared_sql, migration.sqlite_sql].concat();
        for table in migration.list_append_only_tables() {
            for change in ["update", "delete"] {
                writeln!(
                    script,
                    "CREATE TRIGGER {table}_no_{change} BEFORE {change} ON {table}
                     BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END;"
                )?;
            }
        }
        Ok(self.execute_batch(&script)?)
    }
}

impl Row for rusqlite::Row<'_> {
    fn get_optional_int(&self, index: usize) -> Result<Option<i64>> {
        Ok(self.get_ref(index)?.as_i64_or_null()?)
    }

    fn get_optional_text(&self, index: usize) -> Result<Option<&str>> {
        Ok(self.get_ref(index)?.as_str_or_null()?)
    }

    fn get_blob(&self, index: usize) -> Result<&[u8]> {
        Ok(self.get_ref(index)?.as_blob()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::row::{FromRow, Json};

    define_row! {
        struct OwnedRow {
            number: Option<i64> = "NULL",
            list: Json<Vec<u8>> = "'[1, 2]'",
        }

        struct BorrowedRow<'r> {
            text: &'r str = "'abc'",
        }
    }

    #[test]
    fn lists_are_translated_and_row_locks_removed() {
        assert_eq!(
            translate_sql("SELECT 1 WHERE a = ANY(?1) FOR UPDATE SKIP LOCKED"),
            "SELECT 1 WHERE a IN (SELECT value FROM rarray(?1)) "
        );
    }

    #[test]
    fn rows_are_read_into_named_fields() {
        let connection = Connection::open_in_memory().unwrap();
        let tx: &dyn Tx = &connection;
        let owned = tx.select_one::<OwnedRow>("", &[]).unwrap();
        assert_eq!(owned.number, None);
        assert_eq!(owned.list.0, [1, 2]);

        let mut text = String::new();
        tx.for_each(&BorrowedRow::select(""), &[], &mut |row| {
            text += BorrowedRow::from_row(row)?.text;
            Ok(())
        })
        .unwrap();
        assert_eq!(text, "abc");
    }

    #[test]
    fn an_error_names_the_column_and_the_expected_type() {
        let connection = Connection::open_in_memory().unwrap();
        let tx: &dyn Tx = &connection;
        let error = tx.query_value::<i64>("SELECT NULL", &[]).unwrap_err();
        assert_eq!(error.to_string(), "column `SELECT NULL` is NULL, expected i64");
        assert!(tx.query_value::<u32>("SELECT -1", &[]).is_err());
    }
}
