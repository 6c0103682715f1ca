//! Writes feature tables to a GeoPackage in WGS 84, each with a spatial index.

use std::path::Path;

use anyhow::{Context, Result};
use rusqlite::types::Value as SqlValue;
use rusqlite::{Connection, params, params_from_iter};

use super::quote_identifier;
use super::spatial_index::SpatialIndex;
use crate::feature::CellValue;
use crate::feature::wkb::{GeometryKind, compute_bounds};
use crate::vector::feature_table::ProgressTracker;
use crate::{FeatureTable, Schema, ValueType};

/// The header of each geometry: `GP`, version 0, little-endian without an envelope, and SRS 4326.
const GEOMETRY_HEADER: [u8; 8] = [b'G', b'P', 0, 1, 0xe6, 0x10, 0, 0];
/// The same header with the flag of an empty geometry.
const EMPTY_GEOMETRY_HEADER: [u8; 8] = [b'G', b'P', 0, 0b1_0001, 0xe6, 0x10, 0, 0];

/// Marks the file as GeoPackage 1.3, begins the transaction, and creates the metadata tables and the
/// three coordinate systems that the standard requires. The file is temporary, so it needs no journal.
const SCHEMA_SQL: &str = r#"
    PRAGMA application_id = 0x47504B47; PRAGMA user_version = 10300; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
    BEGIN;
    CREATE TABLE gpkg_spatial_ref_sys (srs_name TEXT NOT NULL, srs_id INTEGER NOT NULL PRIMARY KEY, organization TEXT NOT NULL,
        organization_coordsys_id INTEGER NOT NULL, definition TEXT NOT NULL, description TEXT);
    INSERT INTO gpkg_spatial_ref_sys VALUES
        ('Undefined Cartesian SRS', -1, 'NONE', -1, 'undefined', NULL), ('Undefined geographic SRS', 0, 'NONE', 0, 'undefined', NULL),
        ('WGS 84', 4326, 'EPSG', 4326, 'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],'
            || 'PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433],AUTHORITY["EPSG","4326"]]', NULL);
    CREATE TABLE gpkg_contents (table_name TEXT NOT NULL PRIMARY KEY, data_type TEXT NOT NULL, identifier TEXT UNIQUE,
        description TEXT DEFAULT '', last_change DATETIME NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ','now')),
        min_x DOUBLE, min_y DOUBLE, max_x DOUBLE, max_y DOUBLE, srs_id INTEGER REFERENCES gpkg_spatial_ref_sys (srs_id));
    CREATE TABLE gpkg_geometry_columns (table_name TEXT NOT NULL UNIQUE REFERENCES gpkg_contents (table_name),
        column_name TEXT NOT NULL, geometry_type_name TEXT NOT NULL, srs_id INTEGER NOT NULL REFERENCES gpkg_spatial_ref_sys (srs_id),
        z TINYINT NOT NULL, m TINYINT NOT NULL, PRIMARY KEY (table_name, column_name));
    CREATE TABLE gpkg_data_columns (table_name TEXT NOT NULL, column_name TEXT NOT NULL, name TEXT, title TEXT, description TEXT,
        mime_type TEXT, constraint_name TEXT, PRIMARY KEY (table_name, column_name), UNIQUE (table_name, name));
    CREATE TABLE gpkg_data_column_constraints (constraint_name TEXT NOT NULL, constraint_type TEXT NOT NULL, value TEXT, min NUMERIC,
        min_is_inclusive BOOLEAN, max NUMERIC, max_is_inclusive BOOLEAN, description TEXT, UNIQUE (constraint_name, constraint_type, value));
    CREATE TABLE gpkg_extensions (table_name TEXT, column_name TEXT, extension_name TEXT NOT NULL, definition TEXT NOT NULL,
        scope TEXT NOT NULL, UNIQUE (table_name, column_name, extension_name));
    INSERT INTO gpkg_extensions VALUES ('gpkg_data_columns', NULL, 'gpkg_schema', 'http://www.geopackage.org/spec/#extension_schema', 'read-write'),
        ('gpkg_data_column_constraints', NULL, 'gpkg_schema', 'http://www.geopackage.org/spec/#extension_schema', 'read-write');
"#;

/// Writes each of `tables` with its entry in `schemas` to the empty file at `path`.
pub(crate) fn write_tables(
    tables: &[FeatureTable<'_>],
    schemas: &[Schema],
    path: &Path,
    progress: &ProgressTracker<'_>,
) -> Result<()> {
    let connection = Connection::open(path)?;
    connection.execute_batch(SCHEMA_SQL)?;
    for (table, schema) in tables.iter().zip(schemas) {
        let key_column = schema.make_unique_name("fid");
        let is_attribute_table = !table.sources.is_empty()
            && table.sources.iter().all(|source| source.is_attribute_table);
        let geometry_column = (!is_attribute_table).then(|| schema.make_unique_name("geom"));
        create_table(&connection, table, schema, &key_column, geometry_column.as_deref())
            .with_context(|| format!("cannot create the table {}", table.name))?;
        // NULL generates the primary key. The geometry and each column have a placeholder.
        let placeholders = ", ?".repeat(schema.columns.len() + usize::from(!is_attribute_table));
        let mut insert = connection.prepare(&format!(
            "INSERT INTO {} VALUES (NULL{placeholders})",
            quote_identifier(&table.name)
        ))?;
        let mut index = SpatialIndex::default();
        table.for_each_row(schema, progress, |wkb, row| {
            let bounds = compute_bounds(&wkb);
            let geometry = match bounds {
                Some(_) => SqlValue::Blob([&GEOMETRY_HEADER[..], &wkb].concat()),
                None if wkb.is_empty() => SqlValue::Null,
                None => SqlValue::Blob([&EMPTY_GEOMETRY_HEADER[..], &wkb].concat()),
            };
            let row = row.into_iter().map(|value| match value {
                CellValue::Null => SqlValue::Null,
                CellValue::Bool(boolean) => boolean.into(),
                CellValue::Int(number) => number.into(),
                CellValue::Float(number) => number.into(),
                CellValue::Text(text) => SqlValue::Text(text.into()),
            });
            let geometry = (!is_attribute_table).then_some(geometry);
            insert.execute(params_from_iter(geometry.into_iter().chain(row)))?;
            if let Some(bounds) = bounds {
                index.add_feature(connection.last_insert_rowid(), bounds);
            }
            Ok(())
        })?;
        if let Some(geometry_column) = geometry_column {
            index
                .write(&connection, &table.name, &key_column, &geometry_column)
                .with_context(|| format!("cannot create the spatial index of {}", table.name))?;
        }
    }
    Ok(connection.execute_batch("COMMIT")?)
}

/// Creates a table, and registers it in the metadata tables. An attribute table has no `geometry_column`.
fn create_table(
    connection: &Connection,
    table: &FeatureTable<'_>,
    schema: &Schema,
    key_column: &str,
    geometry_column: Option<&str>,
) -> Result<()> {
    let name = table.name.as_str();
    let geometry_type =
        schema.common_geometry_kind().map_or("Geometry", GeometryKind::name).to_uppercase();
    let mut columns = vec![format!("{key_column} INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL")];
    columns.extend(geometry_column.map(|column| format!("{column} {geometry_type}")));
    for column in &schema.columns {
        let sql_type = match column.kind {
            ValueType::Bool => "BOOLEAN",
            ValueType::Int => "INTEGER",
            ValueType::Float => "REAL",
            ValueType::Text | ValueType::Json => "TEXT",
        };
        columns.push(format!("{} {sql_type}", quote_identifier(&column.name)));
        if column.kind == ValueType::Json {
            connection.execute(
                "INSERT INTO gpkg_data_columns (table_name, column_name, mime_type)
                 VALUES (?1, ?2, 'application/json')",
                [name, &column.name],
            )?;
        }
    }
    connection.execute(
        &format!("CREATE TABLE {} ({})", quote_identifier(name), columns.join(", ")),
        [],
    )?;

    let Some(geometry_column) = geometry_column else {
        connection.execute(
            "INSERT INTO gpkg_contents (table_name, data_type, identifier)
             VALUES (?1, 'attributes', ?1)",
            [name],
        )?;
        return Ok(());
    };
    let [west, south, east, north] =
        std::array::from_fn(|side| schema.bounds.map(|bounds| bounds[side]));
    connection.execute(
        "INSERT INTO gpkg_contents
             (table_name, data_type, identifier, min_x, min_y, max_x, max_y, srs_id, description)
         VALUES (?1, 'features', ?1, ?2, ?3, ?4, ?5, 4326, ?6)",
        params![name, west, south, east, north, table.join_notices().unwrap_or_default()],
    )?;
    // In the z and m columns, 0 means prohibited and 2 means optional.
    let [z, m] = [schema.has_z(), schema.has_m()].map(|is_present| 2 * i64::from(is_present));
    connection.execute(
        "INSERT INTO gpkg_geometry_columns VALUES (?1, ?2, ?3, 4326, ?4, ?5)",
        params![name, geometry_column, geometry_type, z, m],
    )?;
    Ok(())
}
