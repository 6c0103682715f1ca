//! Parquet files from pyarrow, DuckDB, GeoPandas and GDAL: their value types and geometry encodings.

use serde_json::{Value, json};

use super::convert::{build_sample_features, to_geojson_lines};
use crate::support::harness::{Sandbox, run_tool};

/// The imports and helpers of each Python script.
const PRELUDE: &str = r#"
import datetime, decimal, json, struct, uuid
import pyarrow as pa, pyarrow.parquet as pq
POINT = struct.pack("<BIdd", 1, 1, 139.5, 35.5)
def write(name, columns, geo=None, **options):
    table = columns if isinstance(columns, pa.Table) else pa.table(columns)
    if geo:
        metadata = {"version": "1.1.0", "primary_column": next(iter(geo)), "columns": geo}
        table = table.replace_schema_metadata({"geo": json.dumps(metadata)})
    pq.write_table(table, name + ".parquet", **options)
"#;

fn run_python(script: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    run_tool("python3", &["-c", &format!("{PRELUDE}{script}")], &sandbox);
    sandbox
}

fn read_features(sandbox: &Sandbox, path: &str) -> Vec<Value> {
    let lines = sandbox.run_ok(&["convert", path, "-o", "-"]);
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Returns `member` of each feature of `{stem}.parquet`.
fn read_members(sandbox: &Sandbox, stem: &str, member: &str) -> Value {
    let features = read_features(sandbox, &format!("{stem}.parquet"));
    features.iter().map(|feature| feature[member].clone()).collect()
}

fn build_point(coordinates: &[f64]) -> Value {
    json!({ "type": "Point", "coordinates": coordinates })
}

#[test]
#[ignore = "needs pyarrow"]
fn timestamps_of_each_unit_are_text_with_a_zone_only_if_they_have_one() {
    let sandbox = run_python(
        r#"
time = datetime.datetime(2024, 1, 2, 3, 4, 5)
units = ["s", "ms", "us", "ns"]
for name, zone in [("local", None), ("zoned", "Asia/Tokyo")]:
    write(name, {"geometry": [POINT]} | {unit: pa.array([time], pa.timestamp(unit, zone)) for unit in units})
edges = {
    "geometry": [POINT],
    "ns": pa.array([1704164645123456789], pa.timestamp("ns")),
    "negative": pa.array([-1], pa.timestamp("us")),
    "last": pa.array([datetime.datetime(9999, 12, 31, 23, 59, 59)], pa.timestamp("ms")),
}
write("edges", edges)
write("int96", edges, use_deprecated_int96_timestamps=True)
"#,
    );
    for (stem, text) in [("local", "2024-01-02T03:04:05"), ("zoned", "2024-01-02T03:04:05Z")] {
        let expected = json!([{ "s": text, "ms": text, "us": text, "ns": text }]);
        assert_eq!(read_members(&sandbox, stem, "properties"), expected);
    }
    let expected = json!([{
        "ns": "2024-01-02T03:04:05.123456789", "negative": "1969-12-31T23:59:59.999999", "last": "9999-12-31T23:59:59",
    }]);
    for stem in ["edges", "int96"] {
        assert_eq!(read_members(&sandbox, stem, "properties"), expected, "{stem}");
    }
}

#[test]
#[ignore = "needs pyarrow"]
fn each_arrow_type_has_its_value() {
    let sandbox = run_python(
        r#"
columns = {
    "date": (datetime.date(1923, 9, 1), pa.date32()),
    "time_ms": (datetime.time(3, 4, 5, 6000), pa.time32("ms")),
    "time_ns": (1, pa.time64("ns")),
    "duration": (90500, pa.duration("ms")),
    "decimal": (decimal.Decimal("-12.340"), pa.decimal128(7, 3)),
    "wide": (decimal.Decimal("1234567890123456789012345678901234567890.5"), pa.decimal256(50, 1)),
    "uint8": (255, pa.uint8()),
    "uint32": (2**32 - 1, pa.uint32()),
    "uint64": (2**64 - 1, pa.uint64()),
    "half": (1.5, pa.float16()),
    "float": (3.1, pa.float32()),
    "nan": (float("nan"), pa.float64()),
    "uuid": (uuid.UUID(int=255).bytes, pa.uuid()),
    "json": ('{"a": [1]}', pa.json_()),
    "bool8": (1, pa.bool8()),
    "binary": (b"\x00\xff", pa.binary()),
    "category": ("館林", pa.dictionary(pa.int8(), pa.string())),
}
write("types", {"geometry": [POINT, None]} | {name: pa.array([value, None], kind) for name, (value, kind) in columns.items()})
"#,
    );
    let expected = json!({
        "date": "1923-09-01", "time_ms": "03:04:05.006", "time_ns": "00:00:00.000000001", "duration": "PT1M30.5S",
        "decimal": -12.34, "wide": "1234567890123456789012345678901234567890.5",
        "uint8": 255, "uint32": u32::MAX, "uint64": u64::MAX, "half": 1.5, "float": 3.1, "nan": null,
        "uuid": "00000000-0000-0000-0000-0000000000ff", "json": { "a": [1] }, "bool8": true, "binary": "00ff",
        "category": "館林",
    });
    let actual = read_members(&sandbox, "types", "properties");
    assert_eq!(actual[0], expected);
    assert!(actual[1].as_object().unwrap().values().all(Value::is_null), "{actual}");
}

#[test]
#[ignore = "needs pyarrow"]
fn nested_values_and_repeated_names_survive_across_pages_and_row_groups() {
    let sandbox = run_python(
        r#"
lists = [None, [], [None], [[], [1, None]], [[2], None, [3, 4]]]
structs = [None, {"a": None, "b": None}, {"a": 1, "b": []}, {"a": 2, "b": [{"c": "x\""}, None, {"c": None}]}]
maps = [None, {}, {"k": None}, {"k": [1], "l": []}, {"m": [2, 3]}, {"館": [4]}, {"n": []}]
rows = [
    {"list": lists[n % 5], "struct": structs[n % 4], "map": maps[n % 7], "n": n, "n_5": -n}
    for n in range(5000)
]
kinds = {"map": pa.map_(pa.string(), pa.list_(pa.int32()))}
arrays = [pa.array([row[name] for row in rows], kinds.get(name)) for name in rows[0]]
table = pa.table(arrays + [pa.array([POINT] * len(rows))], ["list", "struct", "map", "n", "n", "geometry"])
for version in ["1.0", "2.0"]:
    write(version, table, row_group_size=3000, data_page_size=256, write_batch_size=100, data_page_version=version)
json.dump(rows, open("expected.json", "w"))
"#,
    );
    let expected: Value = serde_json::from_slice(&sandbox.read("expected.json")).unwrap();
    for stem in ["1.0", "2.0"] {
        assert!(read_members(&sandbox, stem, "properties") == expected, "data page version {stem}");
    }
}

#[test]
#[ignore = "needs DuckDB"]
fn duckdb_types_geometries_and_partitions_are_read() {
    let sandbox = run_python(
        r#"
import duckdb
for version in ["V1", "V2", "BOTH", "NONE"]:
    duckdb.sql(f"""COPY (SELECT 'POINT Z (139.5 35.5 7)'::GEOMETRY AS shape, INTERVAL '14 months 3 days 1.5 seconds' AS span,
        'infinity'::TIMESTAMP AS until, '24:00:00'::TIME AS closes, 1.10::DECIMAL(4, 2) AS ratio, MAP {{1: DATE '2024-01-02'}} AS dates)
        TO '{version}.parquet' (GEOPARQUET_VERSION '{version}')""")
duckdb.sql("""COPY (FROM (VALUES (139.5, 35.5, '館 林', 2023), (139.5, 35.5, NULL, 2024)) AS t(lon, lat, city, year))
    TO 'sites' (FORMAT parquet, PARTITION_BY (year, city))""")
duckdb.sql("COPY (SELECT 1::VARIANT AS anything) TO 'variant.parquet'")
"#,
    );
    let expected = json!([{
        "span": "P14M3DT1.5S", "until": "infinity", "closes": "24:00:00", "ratio": 1.1, "dates": { "1": "2024-01-02" },
    }]);
    for stem in ["V1", "V2", "BOTH", "NONE"] {
        assert_eq!(read_members(&sandbox, stem, "properties"), expected, "{stem}");
        assert_eq!(
            read_members(&sandbox, stem, "geometry"),
            json!([build_point(&[139.5, 35.5, 7.0])])
        );
    }
    sandbox.run_ok(&["convert", "sites", "--layer", "sites", "-o", "sites.parquet"]);
    let expected = json!([{ "year": 2023, "city": "館 林" }, { "year": 2024, "city": null }]);
    assert_eq!(read_members(&sandbox, "sites", "properties"), expected);
    sandbox.assert_failure(&["convert", "variant.parquet", "-o", "-"], &["anything", "VARIANT"]);
}

#[test]
#[ignore = "needs GeoPandas"]
fn geopandas_encodings_of_each_geometry_type_match_shapely() {
    let sandbox = run_python(
        r#"
import geopandas, shapely
ring, hole = "(139.25 35.25, 139.75 35.25, 139.75 35.75, 139.25 35.25)", "(139.5 35.3, 139.7 35.5, 139.7 35.3, 139.5 35.3)"
bodies = {"Point": "(139.5 35.5)", "LineString": ring, "Polygon": f"({ring}, {hole})", "MultiPoint": ring,
    "MultiLineString": f"({ring}, {hole})", "MultiPolygon": f"(({ring}, {hole}), ({ring}))"}
expected = {}
for kind, body in bodies.items():
    flat = shapely.from_wkt(f"{kind} {body}")
    geometry = shapely.force_3d(flat, 7.5) if "Multi" in kind else flat
    frame = geopandas.GeoDataFrame({"n": [0, 1, 2]}, geometry=[geometry, None, geometry], crs=6668)
    frame.to_parquet(f"{kind}-wkb.parquet", schema_version="1.1.0", write_covering_bbox=True)
    frame.to_parquet(f"{kind}-native.parquet", schema_version="1.1.0", geometry_encoding="geoarrow")
    write(f"{kind}-extension", pa.table(frame.to_arrow(geometry_encoding="geoarrow", interleaved=True)))
    for suffix in ["wkb", "native", "extension"]:
        expected[f"{kind}-{suffix}"] = [geometry.__geo_interface__, None, geometry.__geo_interface__]
json.dump(expected, open("expected.json", "w"))

frame = geopandas.GeoDataFrame({"first": geopandas.points_from_xy([1], [2], [3]), "second": geopandas.points_from_xy([139.5], [35.5])},
    geometry="second", crs=4326)
frame.to_parquet("two.parquet", schema_version="1.0.0")
frame = frame[["second"]]
frame.to_crs(6677).to_parquet("projjson.parquet")
write("extension", pa.table(frame.to_crs(32654).to_arrow()))
frame.set_crs(None, allow_override=True).to_parquet("unknown.parquet")
"#,
    );
    let expected: Value = serde_json::from_slice(&sandbox.read("expected.json")).unwrap();
    for (stem, geometries) in expected.as_object().unwrap() {
        let features = read_features(&sandbox, &format!("{stem}.parquet"));
        let actual: Value = features.iter().map(|feature| feature["geometry"].clone()).collect();
        assert_eq!(
            (&actual, &features[2]["properties"]),
            (geometries, &json!({ "n": 2 })),
            "{stem}"
        );
    }
    assert_eq!(read_members(&sandbox, "two", "properties"), json!([{ "first": "POINT Z(1 2 3)" }]));
    for stem in ["two", "projjson", "extension"] {
        assert_is_sample_point(&sandbox, stem);
    }
    sandbox.assert_failure(
        &["convert", "unknown.parquet", "-o", "-"],
        &["names no coordinate system"],
    );
}

/// Asserts that the first geometry of `{stem}.parquet` is within a centimetre of 139.5° E, 35.5° N.
fn assert_is_sample_point(sandbox: &Sandbox, stem: &str) {
    let actual = read_members(sandbox, stem, "geometry")[0]["coordinates"].clone();
    let is_near =
        |index: usize, expected: f64| (actual[index].as_f64().unwrap() - expected).abs() < 1e-7;
    assert!(is_near(0, 139.5) && is_near(1, 35.5), "{stem}: {actual}");
}

#[test]
#[ignore = "needs pyarrow and pyproj"]
fn each_spelling_of_a_logical_types_crs_is_applied() {
    let sandbox = run_python(
        r#"
import pyproj
class Wkb(pa.ExtensionType):
    def __init__(self, metadata):
        self.metadata = metadata
        super().__init__(pa.binary(), "geoarrow.wkb")
    def __arrow_ext_serialize__(self):
        return json.dumps(self.metadata).encode()
    @classmethod
    def __arrow_ext_deserialize__(cls, storage, serialized):
        return cls(json.loads(serialized))
crs = pyproj.CRS(6677)
projected = struct.pack("<BIdd", 1, 1, *pyproj.Transformer.from_crs(6668, crs, always_xy=True).transform(139.5, 35.5))
for name, metadata, point in [
    ("code", {"crs": "EPSG:6677"}, projected), ("srid", {"crs": "srid:6677"}, projected), ("key", {"crs": "projjson:zone"}, projected),
    ("inline", {"crs": crs.to_json_dict()}, projected), ("wkt", {"crs": crs.to_wkt()}, projected),
    ("geography", {"crs": "OGC:CRS84", "edges": "spherical"}, POINT), ("unknown", {"crs": "srid:0"}, POINT),
]:
    table = pa.table({"shape": pa.ExtensionArray.from_storage(Wkb(metadata), pa.array([point]))})
    with pq.ParquetWriter(name + ".parquet", table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"zone": crs.to_json()})
"#,
    );
    for stem in ["code", "srid", "key", "inline", "wkt", "geography"] {
        assert_is_sample_point(&sandbox, stem);
    }
    sandbox.assert_exit_code(0, &["convert", "geography.parquet", "-o", "-"], &["geodesic edges"]);
    sandbox.assert_failure(
        &["convert", "unknown.parquet", "-o", "-"],
        &["names no coordinate system"],
    );
}

#[test]
#[ignore = "needs pyarrow and pyproj"]
fn geometry_without_metadata_is_found_by_its_column_name() {
    let sandbox = run_python(
        r#"
import pyproj, shapely
position = pyproj.Transformer.from_crs(6668, 6677, always_xy=True).transform(139.5, 35.5)
extended = shapely.to_wkb(shapely.set_srid(shapely.Point(*position, 7), 6677), include_srid=True, byte_order=0)
write("wkb", {"geom": [POINT], "lon": [1.5], "lat": [2.5]})
write("extended", {"geometry": [extended]})
write("hex", {"geom": [extended.hex()]})
write("wkt", {"WKT": ["POINT (139.5 35.5)"]})
write("empty", {"geometry": ["POINT EMPTY"]}, {"geometry": {"encoding": "WKT"}})
write("no_height", {"geometry": [struct.pack("<BIddd", 1, 1001, 139.5, 35.5, float("nan"))]})
write("struct", {"geometry": [{"x": 139.5, "y": 35.5}]})
write("degrees", {"緯度": [35.5, float("nan")], "経度": [decimal.Decimal("139.5"), None], "n": [0, 1]})
write("attributes", {"n": [0]})
write("mixed", {"geometry": [None, extended, struct.pack("<BIIdd", 1, 0x20000001, 4301, 139.5, 35.5)]})
write("ambiguous", {"geometry": [[{"x": 139.5, "y": 35.5}]]})
write("curve", {"geometry": [struct.pack("<BII", 1, 8, 0)]})
write("encoding", {"geometry": [POINT]}, {"geometry": {"encoding": "TWKB"}})
write("layout", {"geometry": [POINT]}, {"geometry": {"encoding": "point"}})
"#,
    );
    for stem in ["wkb", "extended", "hex", "wkt", "struct", "degrees"] {
        assert_is_sample_point(&sandbox, stem);
    }
    assert_eq!(read_members(&sandbox, "empty", "geometry"), json!([build_point(&[])]));
    assert_eq!(
        read_members(&sandbox, "no_height", "geometry"),
        json!([build_point(&[139.5, 35.5])])
    );
    assert_eq!(read_members(&sandbox, "wkb", "properties"), json!([{ "lon": 1.5, "lat": 2.5 }]));
    assert_eq!(read_members(&sandbox, "degrees", "properties"), json!([{ "n": 0 }, { "n": 1 }]));
    for (stem, expected_code, expected_texts) in [
        ("degrees", 0, ["no usable position", "feature 2"]),
        ("attributes", 0, ["no geometry column", "found n"]),
        ("mixed", 1, ["feature 3", "SRID 4301"]),
        ("ambiguous", 1, ["LineString", "MultiPoint"]),
        ("curve", 1, ["feature 1", "curve type"]),
        ("encoding", 1, ["column geometry", "TWKB"]),
        ("layout", 1, ["column geometry", "does not match"]),
    ] {
        let args = ["convert", &format!("{stem}.parquet"), "-o", "-"];
        sandbox.assert_exit_code(expected_code, &args, &expected_texts);
    }
}

#[test]
#[ignore = "needs GDAL"]
fn gdal_encodings_have_the_geometries_of_their_input() {
    let sandbox = Sandbox::new();
    let multi_polygon = build_sample_features()[5].clone();
    let with_geometry = |geometry: Value| json!({ "type": "Feature", "properties": { "n": 1 }, "geometry": geometry });
    let geometries = [
        multi_polygon["geometry"].clone(),
        Value::Null,
        json!({ "type": "MultiPolygon", "coordinates": [] }),
    ];
    sandbox.write("in.geojsonl", to_geojson_lines(&geometries.map(with_geometry)));
    sandbox.run_ok(&["convert", "in.geojsonl", "-o", "expected.parquet"]);
    let expected = read_features(&sandbox, "expected.parquet");
    for (option, index) in [
        "GEOMETRY_ENCODING=WKT",
        "GEOMETRY_ENCODING=GEOARROW",
        "GEOMETRY_ENCODING=GEOARROW_INTERLEAVED",
        "USE_PARQUET_GEO_TYPES=YES",
    ]
    .into_iter()
    .zip(0..)
    {
        let file = format!("{index}.parquet");
        run_tool("ogr2ogr", &[&file, "expected.parquet", "-lco", option], &sandbox);
        assert_eq!(read_features(&sandbox, &file), expected, "{option}");
    }
}
