//! The transaction interface through which all SQL runs, so that each statement is written once for
//! both SQLite and PostgreSQL.
//!
//! Statements use this dialect:
//! - Parameters are `?1`, `?2` and so on. A list is one parameter, used as `= ANY(?1)`.
//! - A query may end in `FOR UPDATE` or `FOR UPDATE SKIP LOCKED`. SQLite has a single writer, so
//!   the clause is removed there.
//! - No statement can start while the rows of another are being visited.

use anyhow::Result;

use crate::lock_name::LockName;
use crate::schema::Migration;

/// The value of one parameter of a statement.
#[derive(Debug, Clone, Copy)]
pub enum Param<'a> {
    Null,
    Int(i64),
    Text(&'a str),
    Blob(&'a [u8]),
    /// A list of integers, for `= ANY(?n)`.
    Ints(&'a [i64]),
    /// A list of strings, for `= ANY(?n)`.
    Texts(&'a [&'a str]),
}

impl From<i64> for Param<'_> {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

impl From<bool> for Param<'_> {
    fn from(value: bool) -> Self {
        Self::Int(value.into())
    }
}

impl<'a> From<&'a str> for Param<'a> {
    fn from(value: &'a str) -> Self {
        Self::Text(value)
    }
}

impl<'a> From<&'a String> for Param<'a> {
    fn from(value: &'a String) -> Self {
        Self::Text(value)
    }
}

impl<T: Into<Self>> From<Option<T>> for Param<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// Builds an array of [`Param`]s from values that convert into one.
#[macro_export]
macro_rules! params {
    ($($value:expr),* $(,)?) => { [$($crate::Param::from($value)),*] };
}

/// The storage type of a column.
#[derive(Clone, Copy)]
pub enum ColumnType {
    Int,
    Text,
    Blob,
}

impl ColumnType {
    /// Converts a type name of either engine. The schema has no types but text, blobs and integers.
    pub(crate) fn from_sql_name(name: &str) -> Self {
        match &*name.to_lowercase() {
            "text" => Self::Text,
            "blob" | "bytea" => Self::Blob,
            _ => Self::Int,
        }
    }
}

/// One result row, as an engine provides it. Read it through [`FromRow`](crate::FromRow).
pub trait Row {
    /// Returns the integer in the column at `index`, or `None` for NULL.
    fn get_optional_int(&self, index: usize) -> Result<Option<i64>>;

    /// Returns the text in the column at `index`, or `None` for NULL.
    fn get_optional_text(&self, index: usize) -> Result<Option<&str>>;

    /// Returns the blob in the column at `index`. The schema has no nullable blob.
    fn get_blob(&self, index: usize) -> Result<&[u8]>;
}

/// An open transaction. Each engine implements these methods, and `dyn Tx` adds typed queries.
pub trait Tx {
    /// Runs a statement, and returns the number of rows that it changed.
    fn execute(&self, sql: &str, params: &[Param<'_>]) -> Result<usize>;

    /// Runs a statement, and calls `visit` with each row that it returns.
    fn for_each(
        &self,
        sql: &str,
        params: &[Param<'_>],
        visit: &mut dyn FnMut(&dyn Row) -> Result<()>,
    ) -> Result<()>;

    /// Implements [`insert`](#method.insert). `values` holds consecutive rows of `column_count` values.
    fn insert_values(
        &self,
        target: &str,
        on_conflict: &str,
        column_count: usize,
        values: &[Param<'_>],
    ) -> Result<()>;

    /// Acquires the exclusive lock `name` until this transaction ends. Later statements see all
    /// that its previous holder committed.
    fn lock(&self, name: LockName<'_>) -> Result<()>;

    /// Returns `count` ascending numbers that `counter` has given to no committed transaction.
    fn allocate_numbers(&self, counter: &str, count: usize) -> Result<Vec<i64>>;

    /// Returns microseconds since the Unix epoch by the database's clock, which all workers share.
    fn now(&self) -> Result<i64>;

    /// Identifies this physical database. A copy, a clone or a restored backup has another ID.
    fn get_instance_id(&self) -> Result<String>;

    /// Returns the last number that the counter `name` has allocated, or 0.
    fn get_counter(&self, name: &str) -> Result<i64>;

    /// Makes the counter `name` continue after `last_number`.
    fn set_counter(&self, name: &str, last_number: i64) -> Result<()>;

    /// Updates the planner statistics of a `table` that was filled by a copy. If `has_id_column`,
    /// also makes generated IDs continue after the largest copied ID.
    fn finish_table_copy(&self, table: &str, has_id_column: bool) -> Result<()>;

    /// Returns whether the table `name` exists.
    fn has_table(&self, name: &str) -> Result<bool>;

    /// Returns the name and the type of each column of `table`, in order.
    fn list_columns(&self, table: &str) -> Result<Vec<(String, ColumnType)>>;

    /// Switches to the role that owns the schema, so that it owns what this transaction creates.
    fn act_as_owner(&self) -> Result<()>;

    /// Runs the scripts of `migration`, and creates its append-only triggers and its grants.
    fn apply_migration(&self, migration: &Migration) -> Result<()>;
}

impl dyn Tx + '_ {
    /// Runs `INSERT INTO {target} VALUES … {on_conflict}` for all `rows`, in bulk. `target` is a
    /// table with its columns, such as `site (name, value)`, and `on_conflict` may be empty.
    pub fn insert<'a, const N: usize>(
        &self,
        target: &str,
        on_conflict: &str,
        rows: impl IntoIterator<Item = [Param<'a>; N]>,
    ) -> Result<()> {
        let rows: Vec<_> = rows.into_iter().collect();
        if rows.is_empty() {
            return Ok(());
        }
        self.insert_values(target, on_conflict, N, rows.as_flattened())
    }
}
