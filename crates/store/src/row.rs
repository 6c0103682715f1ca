//! Reads query results into typed values and into structs with named fields.
//!
//! [`define_row!`](crate::define_row) declares each field beside the SQL expression that fills it,
//! so the column list of a query cannot disagree with the code that reads it.

use std::any::type_name;
use std::ops::Deref;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use tochi_model::{
    BuildingNumber, DiffId, Edition, FeedCursor, HoldId, Id, Instant, JobId, NoticeId, ReadingId,
    RecordId, RecordKind, RecordVersionId, ReleaseId, RetrievalId, RevisionId, RunId, Source,
    SourceName, UnitId, WatchId, WebhookMessageId, WorkerId,
};

use crate::tx::{Param, Row, Tx};

/// A type that can be read from one column. It may borrow from the row for `'r`.
pub trait FromColumn<'r>: Sized {
    /// Reads the column at `index`, and returns `None` if it is NULL.
    fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>>;
}

/// A struct that can be read from one row. [`define_row!`](crate::define_row) implements it.
pub trait FromRow<'r>: Sized {
    /// The SQL expressions of the fields, in order and separated by commas.
    const COLUMNS: &'static str;

    /// Reads a row whose first columns are [`Self::COLUMNS`].
    fn from_row(row: &'r dyn Row) -> Result<Self>;

    /// Returns a `SELECT` of [`Self::COLUMNS`], followed by `clauses` (`FROM …` onwards).
    fn select(clauses: &str) -> String {
        ["SELECT ", Self::COLUMNS, " ", clauses].concat()
    }
}

/// Defines a struct and implements [`FromRow`] for it. Each field is followed by the SQL expression
/// that it is read from. A struct with a lifetime parameter can borrow text and blobs from the row.
///
/// ```
/// use tochi_store::{FromRow, define_row};
///
/// define_row! {
///     struct StateCount {
///         state: String = "state",
///         job_count: u64 = "COUNT(*)",
///     }
/// }
/// assert_eq!(
///     StateCount::select("FROM jobs GROUP BY state"),
///     "SELECT state, COUNT(*) FROM jobs GROUP BY state"
/// );
/// ```
#[macro_export]
macro_rules! define_row {
    (@impl $name:ident [] $($fields:tt)+) => {
        impl<'r> $crate::FromRow<'r> for $name {
            $crate::define_row!(@items 'r $($fields)+);
        }
    };
    (@impl $name:ident [$lifetime:lifetime] $($fields:tt)+) => {
        impl<$lifetime> $crate::FromRow<$lifetime> for $name<$lifetime> {
            $crate::define_row!(@items $lifetime $($fields)+);
        }
    };
    (@items $lifetime:lifetime $($field:ident = $column:expr,)+) => {
        // Each column is preceded by a separator, and `split_at` removes the first separator.
        const COLUMNS: &'static str = concat!($(", ", $column),+).split_at(2).1;

        fn from_row(row: &$lifetime dyn $crate::Row) -> ::anyhow::Result<Self> {
            let mut column_count = 0;
            $(
                column_count += 1;
                let $field = row.read_column(column_count - 1, $column)?;
            )+
            Ok(Self { $($field),+ })
        }
    };
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident $(<$lifetime:lifetime>)? {$(
            $(#[$field_attribute:meta])*
            $field_visibility:vis $field:ident: $field_type:ty = $column:expr
        ),+ $(,)?}
    )+) => {$(
        $(#[$attribute])*
        $visibility struct $name $(<$lifetime>)? {$(
            $(#[$field_attribute])*
            $field_visibility $field: $field_type,
        )+}

        $crate::define_row!(@impl $name [$($lifetime)?] $($field = $column,)+);
    )+};
}

/// Makes an enum usable as a text column and as a parameter. The enum must derive `Copy`,
/// `strum::EnumString` and `strum::IntoStaticStr`.
#[macro_export]
macro_rules! text_column {
    ($($name:ty),+ $(,)?) => {$(
        impl<'r> $crate::FromColumn<'r> for $name {
            fn from_column(row: &'r dyn $crate::Row, index: usize) -> ::anyhow::Result<Option<Self>> {
                let Some(text) = row.get_optional_text(index)? else { return Ok(None) };
                match text.parse() {
                    Ok(value) => Ok(Some(value)),
                    Err(_) => Err(::anyhow::anyhow!("unknown variant {text:?}")),
                }
            }
        }

        impl From<$name> for $crate::Param<'_> {
            fn from(value: $name) -> Self {
                Self::Text(<&'static str>::from(value))
            }
        }
    )+};
}

/// A value that is stored as JSON in a text column.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Json<T>(pub T);

impl<T> Deref for Json<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// Returns the integers of `ids`, for a [`Param::Ints`].
pub fn to_raw_ids(ids: impl IntoIterator<Item = impl Id>) -> Vec<i64> {
    ids.into_iter().map(Id::to_raw).collect()
}

impl dyn Row + '_ {
    /// Reads the column at `index`. An error refers to the column as `name`.
    #[inline]
    pub fn read_column<'r, T: FromColumn<'r>>(&'r self, index: usize, name: &str) -> Result<T> {
        match T::from_column(self, index) {
            Ok(Some(value)) => Ok(value),
            Ok(None) => Err(make_column_error(name, type_name::<T>(), None)),
            Err(cause) => Err(make_column_error(name, type_name::<T>(), Some(cause))),
        }
    }
}

/// Describes a column that cannot be read because of `cause`, or that is NULL if there is no cause.
#[cold]
fn make_column_error(name: &str, expected: &str, cause: Option<anyhow::Error>) -> anyhow::Error {
    match cause {
        Some(cause) => cause.context(format!("column `{name}` is damaged, expected {expected}")),
        None => anyhow!("column `{name}` is NULL, expected {expected}"),
    }
}

impl dyn Tx + '_ {
    /// Selects the columns of `R`, and returns all rows. `clauses` is the query from `FROM` onwards.
    pub fn select_all<R: for<'r> FromRow<'r>>(
        &self,
        clauses: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<R>> {
        self.query_rows(&R::select(clauses), params)
    }

    /// Like `select_all`, for a query that returns at most one row.
    pub fn select_optional<R: for<'r> FromRow<'r>>(
        &self,
        clauses: &str,
        params: &[Param<'_>],
    ) -> Result<Option<R>> {
        Ok(self.select_all(clauses, params)?.pop())
    }

    /// Like `select_all`, for a query that returns exactly one row.
    pub fn select_one<R: for<'r> FromRow<'r>>(
        &self,
        clauses: &str,
        params: &[Param<'_>],
    ) -> Result<R> {
        self.select_optional(clauses, params)?.with_context(|| {
            format!("query `{}` returned no row, expected one", R::select(clauses))
        })
    }

    /// Runs a whole statement that returns [`FromRow::COLUMNS`], such as one with `RETURNING`,
    /// `WITH` or `DISTINCT`.
    pub fn query_rows<R: for<'r> FromRow<'r>>(
        &self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<R>> {
        let mut rows = Vec::new();
        self.for_each(sql, params, &mut |row| {
            rows.push(R::from_row(row)?);
            Ok(())
        })?;
        Ok(rows)
    }

    /// Runs a statement that returns one column, and returns its value in each row.
    pub fn query_values<T: for<'r> FromColumn<'r>>(
        &self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<T>> {
        let mut values = Vec::new();
        self.for_each(sql, params, &mut |row| {
            values.push(row.read_column(0, sql)?);
            Ok(())
        })?;
        Ok(values)
    }

    /// Like `query_values`, for a statement that returns at most one row.
    pub fn query_optional_value<T: for<'r> FromColumn<'r>>(
        &self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<Option<T>> {
        Ok(self.query_values(sql, params)?.pop())
    }

    /// Like `query_values`, for a statement that returns exactly one row.
    pub fn query_value<T: for<'r> FromColumn<'r>>(
        &self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<T> {
        self.query_optional_value(sql, params)?
            .with_context(|| format!("query `{sql}` returned no row, expected one"))
    }

    /// Returns whether the query `sql` returns any row.
    pub fn has_rows(&self, sql: &str, params: &[Param<'_>]) -> Result<bool> {
        let mut has_rows = false;
        self.for_each(sql, params, &mut |_| {
            has_rows = true;
            Ok(())
        })?;
        Ok(has_rows)
    }
}

impl<'r, T: FromColumn<'r>> FromColumn<'r> for Option<T> {
    fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>> {
        T::from_column(row, index).map(Some)
    }
}

impl<'r> FromColumn<'r> for i64 {
    #[inline]
    fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>> {
        row.get_optional_int(index)
    }
}

/// SQL has no unsigned integers, so a `u64` is stored as the `i64` with the same bits.
impl<'r> FromColumn<'r> for u64 {
    #[inline]
    fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>> {
        Ok(row.get_optional_int(index)?.map(i64::cast_unsigned))
    }
}

/// Makes integer types that are narrower than `i64` readable, with a range check.
macro_rules! narrow_integer_columns {
    ($($name:ty),+) => {$(
        impl<'r> FromColumn<'r> for $name {
            #[inline]
            fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>> {
                let Some(value) = row.get_optional_int(index)? else { return Ok(None) };
                Self::try_from(value).map(Some).map_err(|_| anyhow!("{value} is out of range"))
            }
        }
    )+};
}

narrow_integer_columns!(usize, u32, i32, u16, u8);

impl<'r> FromColumn<'r> for bool {
    #[inline]
    fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>> {
        Ok(row.get_optional_int(index)?.map(|value| value != 0))
    }
}

impl<'r> FromColumn<'r> for &'r str {
    #[inline]
    fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>> {
        row.get_optional_text(index)
    }
}

impl<'r> FromColumn<'r> for String {
    fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>> {
        Ok(row.get_optional_text(index)?.map(str::to_owned))
    }
}

impl<'r> FromColumn<'r> for &'r [u8] {
    #[inline]
    fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>> {
        row.get_blob(index).map(Some)
    }
}

impl<'r> FromColumn<'r> for Vec<u8> {
    fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>> {
        Ok(Some(row.get_blob(index)?.to_vec()))
    }
}

impl<'r, T: Deserialize<'r>> FromColumn<'r> for Json<T> {
    fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>> {
        let Some(text) = row.get_optional_text(index)? else { return Ok(None) };
        Ok(Some(Self(serde_json::from_str(text)?)))
    }
}

/// An instant is stored as microseconds since the Unix epoch.
impl<'r> FromColumn<'r> for Instant {
    fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>> {
        row.get_optional_int(index)?.map(Self::from_micros).transpose()
    }
}

impl From<Instant> for Param<'_> {
    fn from(instant: Instant) -> Self {
        Self::Int(instant.as_micros())
    }
}

impl<'r> FromColumn<'r> for Edition {
    fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>> {
        Ok(row.get_optional_text(index)?.map(Self::from_stored))
    }
}

impl<'a> From<&'a Edition> for Param<'a> {
    fn from(edition: &'a Edition) -> Self {
        Self::Text(edition.as_str())
    }
}

impl<'r> FromColumn<'r> for Source {
    fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>> {
        let Some(name) = row.get_optional_text(index)? else { return Ok(None) };
        Self::from_name(name).map(Some).with_context(|| format!("unknown source {name:?}"))
    }
}

impl From<Source> for Param<'_> {
    fn from(source: Source) -> Self {
        Self::Text(source.name())
    }
}

impl<'r> FromColumn<'r> for SourceName {
    fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>> {
        Ok(row.get_optional_text(index)?.map(Self::from))
    }
}

impl<'a> From<&'a SourceName> for Param<'a> {
    fn from(source: &'a SourceName) -> Self {
        Self::Text(source.name())
    }
}

text_column!(RecordKind);

/// Makes each typed ID usable as an integer column and as a parameter.
macro_rules! id_columns {
    ($($name:ident),+) => {$(
        impl<'r> FromColumn<'r> for $name {
            #[inline]
            fn from_column(row: &'r dyn Row, index: usize) -> Result<Option<Self>> {
                Ok(row.get_optional_int(index)?.map(Self))
            }
        }

        impl From<$name> for Param<'_> {
            #[inline]
            fn from(id: $name) -> Self {
                Self::Int(id.0)
            }
        }
    )+};
}

id_columns!(
    BuildingNumber,
    DiffId,
    FeedCursor,
    HoldId,
    JobId,
    NoticeId,
    ReadingId,
    RecordId,
    RecordVersionId,
    ReleaseId,
    RetrievalId,
    RevisionId,
    RunId,
    UnitId,
    WatchId,
    WebhookMessageId,
    WorkerId
);
