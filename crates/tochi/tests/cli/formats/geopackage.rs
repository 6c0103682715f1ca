//! GeoPackage: the spatial index that tochi writes, and the tables, views and types that GDAL writes.

use rusqlite::Connection;
use serde_json::{Value, json};

use super::convert::to_geojson_lines;
use crate::support::harness::{Sandbox, run_tool};

fn read_features(sandbox: &Sandbox, args: &[&str]) -> Vec<Value> {
    let lines = sandbox.run_ok(&[&["convert", "-o", "-"], args].concat());
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn execute_with_gdal(sandbox: &Sandbox, file: &str, sql: &str) {
    run_tool("ogrinfo", &["-q", file, "-sql", sql], sandbox);
}

/// Writes `grid.gpkg` with 60 by 60 points, one null geometry and one empty geometry.
fn write_grid(sandbox: &Sandbox) {
    let points = (0..3600).map(|index| {
        let [lon, lat] = [index % 60, index / 60].map(|step| f64::from(step) / 100.0);
        json!({ "type": "Point", "coordinates": [139.0 + lon, 35.0 + lat] })
    });
    let geometries =
        points.chain([Value::Null, json!({ "type": "MultiPoint", "coordinates": [] })]);
    let features: Vec<_> = geometries
        .zip(0..)
        .map(|(geometry, index)| json!({ "type": "Feature", "properties": { "n": index }, "geometry": geometry }))
        .collect();
    sandbox.write("grid.geojsonl", to_geojson_lines(&features));
    sandbox.run_ok(&["convert", "grid.geojsonl", "-o", "grid.gpkg"]);
}

#[test]
#[ignore = "needs GDAL"]
fn gdal_searches_and_maintains_the_spatial_index() {
    let sandbox = Sandbox::new();
    write_grid(&sandbox);
    let search = || {
        let args = [
            "-f",
            "CSV",
            "/vsistdout/",
            "grid.gpkg",
            "-spat",
            "139.095",
            "35.095",
            "139.115",
            "35.105",
        ];
        let text = run_tool("ogr2ogr", &args, &sandbox);
        let mut numbers: Vec<i32> = text
            .lines()
            .skip(1)
            .map(|line| line.trim_matches(['"', ',']).parse().unwrap())
            .collect();
        numbers.sort_unstable();
        numbers
    };
    assert_eq!(search(), [610, 611]);

    // The primary key is `n + 1`. Each statement runs another trigger.
    for sql in [
        "INSERT INTO grid (geom, n) SELECT geom, -1 FROM grid WHERE n = 610",
        "UPDATE grid SET geom = (SELECT geom FROM grid WHERE n = 610) WHERE n = 0",
        "UPDATE grid SET geom = NULL WHERE n = 610",
        "UPDATE grid SET fid = 9000 WHERE n = 611",
        "DELETE FROM grid WHERE n = 1",
    ] {
        execute_with_gdal(&sandbox, "grid.gpkg", sql);
    }
    assert_eq!(search(), [-1, 0, 611]);

    let connection = Connection::open(sandbox.path("grid.gpkg")).unwrap();
    let sql = "SELECT rtreecheck('rtree_grid_geom'), COUNT(*) FROM rtree_grid_geom";
    let report: (String, i64) = connection.query_row(sql, [], |row| row.try_into()).unwrap();
    assert_eq!(report, ("ok".into(), 3599));
    // A search that used no index would still find this feature.
    connection.execute("DELETE FROM rtree_grid_geom WHERE id = 9000", []).unwrap();
    assert_eq!(search(), [-1, 0]);
}

#[test]
#[ignore = "needs GDAL"]
fn each_column_type_is_read_from_tables_and_views() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "sites.csv",
        "WKT,flag,short,float,date,time,json\nPOINT (139.5 35.5),1,-7,3.1,2024-01-02,2024-01-02T03:04:05.678+09:00,[1]\n",
    );
    sandbox.write(
        "sites.csvt",
        "WKT,Integer(Boolean),Integer(Int16),Real(Float32),Date,DateTime,JSonIntegerList\n",
    );
    let args = [
        "a.gpkg",
        "sites.csv",
        "-a_srs",
        "EPSG:4326",
        "-oo",
        "KEEP_GEOM_COLUMNS=NO",
        "-lco",
        "GEOMETRY_NAME=geom",
    ];
    run_tool("ogr2ogr", &args, &sandbox);
    let sql = "ALTER TABLE sites ADD COLUMN data BLOB DEFAULT x'00ff';
        ALTER TABLE sites ADD COLUMN twice INTEGER AS (short * 2);
        CREATE VIEW flags AS SELECT fid, geom, flag FROM sites;
        INSERT INTO gpkg_contents (table_name, data_type, srs_id) VALUES ('flags', 'features', 4326);
        INSERT INTO gpkg_geometry_columns VALUES ('flags', 'geom', 'POINT', 4326, 0, 0);
        PRAGMA journal_mode = WAL;";
    Connection::open(sandbox.path("a.gpkg")).unwrap().execute_batch(sql).unwrap();

    let site_properties = json!({
        "flag": true, "short": -7, "float": 3.1, "date": "2024-01-02", "time": "2024-01-02T03:04:05.678+09:00",
        "json": [1], "data": "00ff", "twice": -14,
    });
    for (layer, properties) in [("sites", site_properties), ("flags", json!({ "flag": true }))] {
        let geometry = json!({ "type": "Point", "coordinates": [139.5, 35.5] });
        let expected =
            json!({ "type": "Feature", "id": 1, "properties": properties, "geometry": geometry });
        assert_eq!(read_features(&sandbox, &["a.gpkg", "--layer", layer]), [expected]);
    }
    assert!(!sandbox.path("a.gpkg-shm").exists());
}

#[test]
#[ignore = "needs GDAL"]
fn an_attribute_table_is_copied_or_selected_but_does_not_block_a_conversion() {
    let sandbox = Sandbox::new();
    sandbox.write("sites.csv", "lon,lat,code\n139.5,35.5,a\n");
    sandbox.write("codes.csv", "code,label\na,館林\n");
    sandbox.run_ok(&["convert", "sites.csv", "-o", "a.gpkg"]);
    run_tool("ogr2ogr", &["-update", "a.gpkg", "codes.csv"], &sandbox);

    let summary = sandbox.run_json(&["convert", "a.gpkg", "-o", "a.fgb"]);
    assert_eq!(summary["features"], 1);
    assert!(summary["notes"].to_string().contains("table codes"), "{summary}");

    sandbox.run_ok(&["convert", "a.gpkg", "-o", "copy.gpkg"]);
    assert!(run_tool("ogrinfo", &["copy.gpkg"], &sandbox).contains("codes (None)"));
    let features = read_features(&sandbox, &["copy.gpkg", "--layer", "codes"]);
    assert_eq!(features[0]["properties"], json!({ "code": "a", "label": "館林" }));
}

#[test]
#[ignore = "needs GDAL"]
fn z_and_m_coordinates_survive_each_binary_format() {
    let sandbox = Sandbox::new();
    for (wkt, stem) in
        [("LINESTRING M (1 2 3,4 5 6)", "m"), ("LINESTRING ZM (1 2 3 4,5 6 7 8)", "zm")]
    {
        let [csv, first, second, third, last] = ["csv", "gpkg", "fgb", "parquet", "last.gpkg"]
            .map(|extension| format!("{stem}.{extension}"));
        sandbox.write(&csv, format!("WKT,n\n\"{wkt}\",1\n"));
        run_tool("ogr2ogr", &[&first, &csv, "-a_srs", "EPSG:4326", "-select", "n"], &sandbox);
        for (input, output) in [(&first, &second), (&second, &third), (&third, &last)] {
            sandbox.run_ok(&["convert", input, "-o", output]);
            let report = run_tool("ogrinfo", &["-q", "-al", output], &sandbox);
            assert!(report.contains(wkt), "{output}: {report}");
        }
    }
}
