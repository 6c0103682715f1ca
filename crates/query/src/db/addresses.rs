//! Reads the published Address Base Registry: `address_cities`, `address_towns`, `address_town_keys`
//! and `address_numbers`.

use anyhow::Result;
use tochi_geo::Municipality;
use tochi_model::RetrievalId;
use tochi_store::{FromRow, Param, Tx, define_row, params};

define_row! {
    /// A prefecture or a municipality, with its names as JSON.
    pub struct CityRow<'r> {
        pub code: i64 = "code",
        pub json: &'r str = "city",
        pub retrieval_id: RetrievalId = "retrieval",
    }

    /// All block, house or lot numbers of one town.
    pub struct NumbersRow {
        /// The discriminant of a `NumberKind`.
        pub kind: usize = "kind",
        pub retrieval_id: RetrievalId = "retrieval",
        pub numbers: String = "numbers",
    }
}

/// Visits every prefecture and municipality, in the order of their codes.
pub fn for_each_city(tx: &dyn Tx, mut visit: impl FnMut(CityRow<'_>)) -> Result<()> {
    tx.for_each(&CityRow::select("FROM address_cities ORDER BY code"), &[], &mut |row| {
        visit(CityRow::from_row(row)?);
        Ok(())
    })
}

/// Passes the JSON of the towns of `city` to `decode`, without copying it. Returns `None` if the
/// database has no towns for `city`.
pub fn read_towns<T>(
    tx: &dyn Tx,
    city: Municipality,
    decode: impl Fn(&str) -> Result<T>,
) -> Result<Option<T>> {
    let mut towns = None;
    tx.for_each(
        "SELECT towns FROM address_towns WHERE city = ?1",
        &params![city.number()],
        &mut |row| {
            towns = Some(decode(row.read_column(0, "towns")?)?);
            Ok(())
        },
    )?;
    Ok(towns)
}

/// Returns the municipalities that have a town with one of `town_keys`, in the order of their codes.
pub fn find_cities_by_town_keys(tx: &dyn Tx, town_keys: &[&str]) -> Result<Vec<Municipality>> {
    let sql = "SELECT DISTINCT city FROM address_town_keys WHERE key = ANY(?1) ORDER BY city";
    let codes = tx.query_values::<i64>(sql, &[Param::Texts(town_keys)])?;
    codes.into_iter().map(|code| Ok(format!("{code:05}").parse()?)).collect()
}

/// Returns the numbers of one town, with a row for each kind that is loaded.
pub fn list_numbers(tx: &dyn Tx, city: Municipality, town_id: &str) -> Result<Vec<NumbersRow>> {
    tx.select_all(
        "FROM address_numbers WHERE city = ?1 AND town = ?2",
        &params![city.number(), town_id],
    )
}
