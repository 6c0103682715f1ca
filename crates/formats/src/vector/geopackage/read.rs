//! Reads each table or view of features or attributes in a GeoPackage as a layer.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use tochi_model::InputError;

use super::quote_identifier;
use crate::{Feature, FeatureSink, FeatureSource, FileEntry, InputLocation, Text, Value};

/// The conventional names of a primary key that is only a row number.
const ROW_NUMBER_COLUMNS: [&str; 3] = ["fid", "ogc_fid", "objectid"];

/// A table or view that the GeoPackage's metadata lists.
struct TableInfo {
    name: String,
    /// `None` for an attribute table.
    geometry_column: Option<String>,
    /// An EPSG code or a definition, or `None` if the coordinate system is undefined.
    crs: Option<String>,
}

/// The interpretation of a column's values, which SQLite types only as numbers, text and blobs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ColumnKind {
    Geometry,
    /// An integer primary key, which is the feature's ID.
    Key {
        is_property: bool,
    },
    Boolean,
    Float32,
    Json,
    Other,
}

/// Opens the database at `path` read-only, without trusting the views and triggers in its schema.
fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = if is_closed_wal_database(path) {
        // SQLite would otherwise leave two files beside it, or fail in a read-only directory.
        let path = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
        let uri = format!("file:{path}?immutable=1");
        Connection::open_with_flags(uri, flags | OpenFlags::SQLITE_OPEN_URI)?
    } else {
        Connection::open_with_flags(path, flags)?
    };
    connection.execute_batch("PRAGMA trusted_schema = OFF")?;
    Ok(connection)
}

/// Returns whether the database is in write-ahead log (WAL) mode, as QGIS can leave it, and has no log.
fn is_closed_wal_database(path: &Path) -> bool {
    const WAL_FORMAT_VERSION: u8 = 2;
    // The format version is the byte at offset 18.
    let mut header = [0; 19];
    let is_read =
        std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok();
    let mut log_path = path.canonicalize().unwrap_or_else(|_| path.into()).into_os_string();
    log_path.push("-wal");
    is_read && header[18] == WAL_FORMAT_VERSION && !Path::new(&log_path).exists()
}

/// Returns whether the optional metadata table or view `table` exists and has `column`.
fn has_column(connection: &Connection, table: &str, column: &str) -> rusqlite::Result<bool> {
    connection
        .prepare("SELECT 1 FROM pragma_table_info(?1) WHERE name = ?2")?
        .exists([table, column])
}

/// Returns the tables in order of name, and the database's page size.
fn list_tables(path: &Path) -> rusqlite::Result<(Vec<TableInfo>, u32)> {
    let connection = connect(path)?;
    let mut queries = vec![
        "SELECT table_name, NULL, NULL FROM gpkg_contents
         WHERE lower(data_type) IN ('attributes', 'aspatial')"
            .to_owned(),
    ];
    if has_column(&connection, "gpkg_geometry_columns", "column_name")? {
        // An extension adds a column for systems that only WKT 2 can define.
        let has_wkt2 = has_column(&connection, "gpkg_spatial_ref_sys", "definition_12_063")?;
        let wkt2 = if has_wkt2 { "definition_12_063" } else { "NULL" };
        queries.push(format!(
            "SELECT table_name, column_name, CASE
                 WHEN organization_coordsys_id > 0 AND upper(organization) = 'EPSG'
                     THEN 'EPSG:' || organization_coordsys_id
                 WHEN srs_id NOT IN (0, -1) AND srs_name NOT LIKE 'Undefined%'
                     THEN coalesce(nullif(definition, 'undefined'), nullif({wkt2}, 'undefined'))
             END
             FROM gpkg_geometry_columns LEFT JOIN gpkg_spatial_ref_sys USING (srs_id)"
        ));
    }
    let mut tables = connection.prepare(&(queries.join(" UNION ALL ") + " ORDER BY 1"))?;
    let tables = tables.query_map([], |row| {
        Ok(TableInfo { name: row.get(0)?, geometry_column: row.get(1)?, crs: row.get(2)? })
    })?;
    let tables = tables.collect::<rusqlite::Result<_>>()?;
    Ok((tables, connection.query_row("PRAGMA page_size", [], |row| row.get(0))?))
}

/// Returns one source for each table or view of `entry`.
pub(crate) fn read_features(entry: &FileEntry) -> Result<Vec<FeatureSource<'static>>> {
    let file = Arc::new(entry.materialize()?);
    let (tables, page_size) = list_tables(file.path()).map_err(|error| {
        entry.error(format!("the file is not a GeoPackage of features ({error})"))
    })?;
    ensure!(
        !tables.is_empty(),
        entry.error("the GeoPackage has no feature table or attribute table; rasters are not read")
    );
    // SQLite pads a partial last page with zeros instead of failing.
    ensure!(entry.size().is_multiple_of(page_size.into()), entry.error("the file is truncated"));
    let size_bytes = entry.size() / tables.len() as u64;
    let create_source = |table: TableInfo| {
        let file = Arc::clone(&file);
        let origin = format!("{entry}, table {}", table.name);
        let is_attribute_table = table.geometry_column.is_none();
        let layer = table.name.clone();
        let mut source = FeatureSource::new(&layer, origin.clone(), size_bytes, move |sink| {
            if !is_attribute_table {
                sink.declare_crs(table.crs.as_deref())?;
            }
            read_table(file.path(), &table, &origin, sink).map_err(|error| {
                match error.downcast::<rusqlite::Error>() {
                    Ok(error) => InputError::new(&origin, error).into(),
                    Err(other) => other,
                }
            })
        });
        source.is_attribute_table = is_attribute_table;
        source
    };
    Ok(tables.into_iter().map(create_source).collect())
}

/// Returns the names and kinds of the columns of `table`, including generated columns.
fn list_columns(
    connection: &Connection,
    table: &TableInfo,
) -> rusqlite::Result<Vec<(Text, ColumnKind)>> {
    let mut json_columns: Vec<String> = Vec::new();
    if has_column(connection, "gpkg_data_columns", "mime_type")? {
        let mut query = connection.prepare(
            "SELECT column_name FROM gpkg_data_columns
             WHERE table_name = ?1 COLLATE NOCASE AND mime_type = 'application/json'",
        )?;
        json_columns =
            query.query_map([&table.name], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?;
    }
    // The column `hidden` is 1 for the hidden columns of a virtual table.
    let mut query = connection.prepare(
        "SELECT name, upper(type), pk > 0 AND max(pk) OVER () = 1, max(pk) OVER () = 0 AND cid = 0
         FROM pragma_table_xinfo(?1) WHERE hidden != 1 ORDER BY cid",
    )?;
    let columns = query.query_map([&table.name], |row| {
        let (name, sql_type, is_primary_key, is_first_without_key): (String, String, bool, bool) =
            row.try_into()?;
        let is_name = |other: &String| other.eq_ignore_ascii_case(&name);
        let is_row_number = ROW_NUMBER_COLUMNS.contains(&name.to_lowercase().trim_end_matches('_'));
        let kind = match sql_type.as_str() {
            _ if table.geometry_column.as_ref().is_some_and(is_name) => ColumnKind::Geometry,
            "INTEGER" if is_primary_key => ColumnKind::Key { is_property: !is_row_number },
            // A view has no primary key, and the standard uses its first column instead.
            "INTEGER" if is_first_without_key && is_row_number => {
                ColumnKind::Key { is_property: false }
            }
            "BOOLEAN" => ColumnKind::Boolean,
            "FLOAT" => ColumnKind::Float32,
            _ if json_columns.iter().any(is_name) => ColumnKind::Json,
            _ => ColumnKind::Other,
        };
        Ok((name.into(), kind))
    })?;
    columns.collect()
}

fn read_table(path: &Path, table: &TableInfo, origin: &str, sink: &mut FeatureSink) -> Result<()> {
    let connection = connect(path)?;
    let quoted_table = quote_identifier(&table.name);
    let count_sql = format!("SELECT COUNT(*) FROM {quoted_table}");
    let row_count: i64 = connection.query_row(&count_sql, [], |row| row.get(0))?;
    sink.set_expected_count(row_count as u64);

    let columns = list_columns(&connection, table)?;
    if let Some(name) = &table.geometry_column {
        ensure!(
            columns.iter().any(|&(_, kind)| kind == ColumnKind::Geometry),
            InputError::new(origin, format!("the geometry column {name} is missing"))
        );
    }
    let names: Vec<_> = columns.iter().map(|(name, _)| quote_identifier(name)).collect();
    let mut statement =
        connection.prepare(&format!("SELECT {} FROM {quoted_table}", names.join(", ")))?;
    let mut rows = statement.query([])?;
    let mut feature_count = 0;
    while let Some(row) = rows.next()? {
        feature_count += 1;
        let location = InputLocation::Feature(feature_count);
        let properties = Vec::with_capacity(columns.len());
        let mut feature = Feature { properties, location, ..Feature::default() };
        let feature_error = |cause: &str| InputError::new(origin, cause).with_location(location);
        for (index, (name, kind)) in columns.iter().enumerate() {
            let cell = row.get_ref(index)?;
            if *kind == ColumnKind::Geometry {
                feature.geometry = strip_geometry_header(cell).map_err(feature_error)?.to_vec();
                continue;
            }
            let value = convert_cell(cell, *kind)
                .ok_or_else(|| feature_error(&format!("{name} is not valid UTF-8")))?;
            if let ColumnKind::Key { is_property } = *kind {
                feature.id = value.clone();
                if !is_property {
                    continue;
                }
            }
            feature.properties.push((name.clone(), value));
        }
        sink.push(feature)?;
    }
    Ok(())
}

/// Converts `cell`, or returns `None` if it is text that is not valid UTF-8.
#[expect(clippy::float_cmp, reason = "the comparison tests for an exact conversion")]
fn convert_cell(cell: ValueRef<'_>, kind: ColumnKind) -> Option<Value> {
    Some(match (cell, kind) {
        (ValueRef::Null, _) => Value::Null,
        (ValueRef::Integer(number), ColumnKind::Boolean) => Value::Bool(number != 0),
        (ValueRef::Integer(number), _) => Value::Int(number),
        // SQLite stores 64 bits even in a FLOAT column, and some writers use all of them.
        (ValueRef::Real(number), ColumnKind::Float32) if f64::from(number as f32) == number => {
            (number as f32).into()
        }
        (ValueRef::Real(number), _) => number.into(),
        (ValueRef::Text(text), ColumnKind::Json) => {
            Value::from_json_text(str::from_utf8(text).ok()?)
        }
        (ValueRef::Text(text), _) => str::from_utf8(text).ok()?.into(),
        (ValueRef::Blob(bytes), _) => Value::from_binary(bytes),
    })
}

/// Returns the WKB after a GeoPackage geometry header, whose flags give the size of its envelope. A
/// null `cell` gives no bytes.
fn strip_geometry_header(cell: ValueRef<'_>) -> Result<&[u8], &'static str> {
    const FIXED_HEADER_BYTES: usize = 8;
    /// The size of each envelope type: none, XY, XYZ, XYM and XYZM.
    const ENVELOPE_BYTES: [usize; 5] = [0, 32, 48, 48, 64];
    const EXTENDED_TYPE_FLAG: u8 = 1 << 5;
    const DAMAGED_ERROR: &str = "the geometry is damaged";
    match cell {
        ValueRef::Null => Ok(&[]),
        ValueRef::Blob([b'G', b'P', _, flags, ..]) if flags & EXTENDED_TYPE_FLAG != 0 => {
            Err("the geometry has a vendor's extended type, which is not supported")
        }
        ValueRef::Blob(blob @ [b'G', b'P', _version, flags, ..]) => {
            let envelope_type = usize::from(flags >> 1 & 0b111);
            let envelope_bytes = ENVELOPE_BYTES.get(envelope_type).ok_or(DAMAGED_ERROR)?;
            let wkb = blob.get(FIXED_HEADER_BYTES + envelope_bytes..);
            wkb.filter(|wkb| !wkb.is_empty()).ok_or(DAMAGED_ERROR)
        }
        _ => Err(DAMAGED_ERROR),
    }
}
