//! Shapefiles as GIS programs write them: cut text, repeated names, edited records and any winding.

use serde_json::{Value, json};

use crate::support::harness::Sandbox;

const POINT_TYPE: u32 = 1;
const POLYGON_TYPE: u32 = 5;
const HEADER_BYTES: usize = 100;

/// A column's undecoded name, type letter and width.
type Column<'a> = (&'a [u8], u8, u8);

fn encode_point([x, y]: [f64; 2]) -> Vec<u8> {
    [&POINT_TYPE.to_le_bytes()[..], &x.to_le_bytes(), &y.to_le_bytes()].concat()
}

fn encode_polygon(rings: &[Vec<[f64; 2]>]) -> Vec<u8> {
    // Readers do not need the bounding box that follows the type.
    let mut bytes = [&POLYGON_TYPE.to_le_bytes()[..], &[0; 32]].concat();
    let point_count = rings.iter().map(Vec::len).sum();
    let ring_starts = (0..rings.len()).map(|index| rings[..index].iter().map(Vec::len).sum());
    for number in [rings.len(), point_count].into_iter().chain(ring_starts) {
        bytes.extend((number as u32).to_le_bytes());
    }
    bytes.extend(rings.iter().flatten().flatten().flat_map(|number| number.to_le_bytes()));
    bytes
}

fn encode_word_count(byte_count: usize) -> [u8; 4] {
    (byte_count as u32 / 2).to_be_bytes()
}

/// Writes `in.shp` and `in.shx`. The `shapes` are stored in the `order` of their indexes, each followed
/// by `gap` spare bytes.
fn write_shapes(sandbox: &Sandbox, shapes: &[Vec<u8>], order: &[usize], gap: usize) {
    let mut records = Vec::new();
    let mut entries = vec![[[0; 4]; 2]; shapes.len()];
    for &index in order {
        let length = encode_word_count(shapes[index].len());
        entries[index] = [encode_word_count(HEADER_BYTES + records.len()), length];
        records.extend([(index as u32 + 1).to_be_bytes(), length].concat());
        records.extend(&shapes[index]);
        records.resize(records.len() + gap, 0xee);
    }
    for (name, body) in [("in.shp", records), ("in.shx", entries.concat().concat())] {
        let mut header = [
            &9994u32.to_be_bytes()[..],
            &[0; 20],
            &encode_word_count(HEADER_BYTES + body.len()),
            &1000u32.to_le_bytes(),
            &shapes[0][..4],
        ]
        .concat();
        header.resize(HEADER_BYTES, 0);
        sandbox.write(name, [header, body].concat());
    }
}

/// Writes `in.dbf`. Each of `rows` starts with its deletion flag, and is padded to the row length.
fn write_table(sandbox: &Sandbox, columns: &[Column<'_>], rows: &[&[u8]]) {
    let row_length = 1 + columns.iter().map(|&(_, _, width)| u16::from(width)).sum::<u16>();
    let mut bytes = [
        &[3, 126, 1, 1][..],
        &(rows.len() as u32).to_le_bytes(),
        &(33 + 32 * columns.len() as u16).to_le_bytes(),
        &row_length.to_le_bytes(),
        &[0; 20],
    ]
    .concat();
    for &(name, type_code, width) in columns {
        let mut descriptor = [0; 32];
        descriptor[..name.len()].copy_from_slice(name);
        descriptor[11] = type_code;
        descriptor[16] = width;
        bytes.extend(descriptor);
    }
    bytes.push(b'\r');
    for row in rows {
        bytes.extend(*row);
        bytes.resize(bytes.len() + usize::from(row_length) - row.len(), b' ');
    }
    bytes.push(0x1a);
    sandbox.write("in.dbf", bytes);
}

/// Writes a Shapefile of one point, whose row is the concatenation of `cells`.
fn write_one_row(sandbox: &Sandbox, columns: &[Column<'_>], cells: &[u8]) {
    write_shapes(sandbox, &[encode_point([2.0, 48.0])], &[0], 0);
    write_table(sandbox, columns, &[&[b" ", cells].concat()]);
}

fn read_features(sandbox: &Sandbox, file: &str) -> Vec<Value> {
    let lines = sandbox.run_ok(&["convert", file, "-o", "-"]);
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn read_properties(sandbox: &Sandbox) -> Value {
    read_features(sandbox, "in.shp")[0]["properties"].take()
}

#[test]
fn columns_with_the_same_name_keep_all_their_values() {
    let sandbox = Sandbox::new();
    write_one_row(&sandbox, &[("population".as_bytes(), b'N', 1); 3], b"123");
    let expected = json!({ "population": 1, "population_2": 2, "population_3": 3 });
    assert_eq!(read_properties(&sandbox), expected);
    sandbox.run_ok(&["convert", "in.shp", "-o", "out.gpkg"]);
    assert_eq!(read_features(&sandbox, "out.gpkg")[0]["properties"], expected);
    sandbox.run_ok(&["tiles", "-z0", "-o", "out.pmtiles", "in.shp"]);
    sandbox.run_ok(&["audit", "out.pmtiles", "--against", "in.shp"]);
}

#[test]
fn a_column_name_cut_inside_a_character_loses_only_that_character() {
    let sandbox = Sandbox::new();
    let columns =
        [(&"市区町村名".as_bytes()[..10], b'C', 12), (&"市区町丁目".as_bytes()[..10], b'C', 12)];
    write_one_row(&sandbox, &columns, "館林市   城町".as_bytes());
    let expected = json!({ "市区町": "館林市", "市区町_2": "城町" });
    assert_eq!(read_properties(&sandbox), expected);
    sandbox.write("in.cpg", "UTF-8");
    assert_eq!(read_properties(&sandbox), expected);
}

#[test]
fn a_value_cut_inside_a_character_is_read_and_counted_only_if_it_fills_its_column() {
    let sandbox = Sandbox::new();
    let text = "A館林市役所";
    for (code_page, bytes, width) in
        [("CP932", tochi_sample::pack::encode_cp932(text), 8), ("UTF-8", text.into(), 12)]
    {
        sandbox.write("in.cpg", code_page);
        let cell = &bytes[..usize::from(width)];
        write_one_row(&sandbox, &[(b"note", b'C', width)], cell);
        assert_eq!(read_properties(&sandbox), json!({ "note": "A館林市" }));
        let stderr = sandbox.run(&["convert", "in.shp", "-o", "-"]).stderr;
        assert!(
            stderr.contains("part of a character") && stderr.contains("row 1, note"),
            "{stderr}"
        );

        write_one_row(&sandbox, &[(b"note", b'C', width + 5)], cell);
        sandbox.assert_failure(&["convert", "in.shp", "-o", "-"], &["in.dbf, row 1", "not valid"]);
    }
}

#[test]
fn cells_are_read_as_their_types() {
    let sandbox = Sandbox::new();
    let columns: [Column<'_>; 5] = [
        (b"text", b'C', 4),
        (b"comma", b'N', 3),
        (b"nan", b'N', 3),
        (b"date", b'D', 8),
        (b"no_date", b'D', 8),
    ];
    write_one_row(&sandbox, &columns, b"a\0bc1,5nan20240229       0");
    assert_eq!(
        read_properties(&sandbox),
        json!({ "text": "a", "comma": 1.5, "nan": null, "date": "2024-02-29", "no_date": null })
    );
    write_one_row(&sandbox, &[(b"date", b'D', 10)], b"04/25/1989");
    assert_eq!(read_properties(&sandbox), json!({ "date": "1989-04-25" }));
    write_one_row(&sandbox, &[], b"");
    assert_eq!(read_properties(&sandbox), json!({}));
    write_one_row(&sandbox, &[(b"count", b'I', 4)], &7u32.to_le_bytes());
    sandbox
        .assert_failure(&["convert", "in.shp", "-o", "-"], &["in.dbf", "count", "binary type I"]);
}

#[test]
fn records_are_found_through_the_index() {
    let sandbox = Sandbox::new();
    let shapes = [1.0, 2.0, 3.0, 4.0].map(|lon| encode_point([lon, 48.0]));
    write_table(&sandbox, &[(b"n", b'N', 1)], &[b" 1", b"*2", b" 3", b" 4"]);
    let assert_read = || {
        let actual: Vec<_> = read_features(&sandbox, "in.shp")
            .iter()
            .map(|feature| {
                json!([feature["properties"]["n"], feature["geometry"]["coordinates"][0]])
            })
            .collect();
        assert_eq!(actual, [json!([1, 1.0]), json!([3, 3.0]), json!([4, 4.0])]);
    };
    // An editor appends a record that has grown, and leaves its old version in place.
    for (order, gap) in [(&[0, 1, 2, 3, 0][..], 0), (&[3, 2, 1, 0], 0), (&[0, 1, 2, 3], 16)] {
        write_shapes(&sandbox, &shapes, order, gap);
        assert_read();
    }
    std::fs::remove_file(sandbox.path("in.shx")).unwrap();
    sandbox.assert_failure(
        &["convert", "in.shp", "-o", "-"],
        &["in.shp, feature 2", ".shx is needed"],
    );

    write_shapes(&sandbox, &shapes, &[0, 1, 2, 3], 0);
    let mut index = sandbox.read("in.shx");
    index[HEADER_BYTES] = 1;
    sandbox.write("in.shx", index);
    sandbox.assert_failure(&["convert", "in.shp", "-o", "-"], &["in.shp, feature 1", "offset"]);
    sandbox.write("in.shx", "");
    assert_read();

    for shape_count in [3, 5] {
        write_shapes(
            &sandbox,
            &vec![shapes[0].clone(); shape_count],
            &[0, 1, 2, 3, 4][..shape_count],
            0,
        );
        sandbox.assert_failure(&["convert", "in.shp", "-o", "-"], &["shape count", "4 rows"]);
    }
}

#[test]
fn a_ring_inside_another_is_a_hole_whatever_their_winding() {
    let sandbox = Sandbox::new();
    let build_square = |low: f64, high: f64, is_reversed: bool| {
        let mut ring = vec![[low, low], [low, high], [high, high], [high, low], [low, low]];
        if is_reversed {
            ring.reverse();
        }
        ring
    };
    write_table(&sandbox, &[(b"n", b'N', 1)], &[b" 1"]);
    for [is_outer_reversed, is_hole_reversed] in
        [[false, true], [true, false], [true, true], [false, false]]
    {
        let outer = build_square(1.0, 4.0, is_outer_reversed);
        let hole = build_square(2.0, 3.0, is_hole_reversed);
        write_shapes(&sandbox, &[encode_polygon(&[hole.clone(), outer.clone()])], &[0], 0);
        assert_eq!(
            read_features(&sandbox, "in.shp")[0]["geometry"],
            json!({ "type": "Polygon", "coordinates": [outer, hole] })
        );
    }
}
