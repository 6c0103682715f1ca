//! Oversized, truncated and malformed input is rejected within fixed memory and CPU limits.

use std::process::Command;

use tochi_sample::town::Town;
use tochi_sample::{citygml, osm, pack};

use crate::support::harness::{Sandbox, build_house, build_rectangle, build_way};

/// Disables core dumps, and limits the data segment to 700,000 KiB and CPU time to 30 seconds.
const RESOURCE_LIMITS: &str = "ulimit -c 0; ulimit -d 700000; ulimit -t 30";

/// Runs `tochi` under [`RESOURCE_LIMITS`], and returns its exit code and stderr.
fn run_with_limits(sandbox: &Sandbox, args: &[&str]) -> (Option<i32>, String) {
    let mut shell = Command::new("sh");
    shell
        .args([
            "-c",
            &format!(r#"{RESOURCE_LIMITS}; exec "$0" --threads 2 "$@""#),
            env!("CARGO_BIN_EXE_tochi"),
        ])
        .args(args);
    let output = shell.env_clear().current_dir(sandbox.path("")).output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

/// Asserts exit code 1 without a panic, and that stderr names the file `args[1]` and `cause`.
fn assert_rejected(sandbox: &Sandbox, args: &[&str], cause: &str) {
    let (code, stderr) = run_with_limits(sandbox, args);
    let has_expected_message =
        stderr.contains(args[1]) && stderr.contains(cause) && !stderr.contains("panicked");
    assert!(code == Some(1) && has_expected_message, "{args:?} gave {code:?}: {stderr:.2000}");
}

/// Overwrites the 32-bit field at `offset` in the last central directory entry of `zip`.
fn with_field(mut zip: Vec<u8>, offset: usize, value: u32) -> Vec<u8> {
    let entry = zip.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap();
    zip[entry + offset..][..4].copy_from_slice(&value.to_le_bytes());
    zip
}

#[test]
fn oversized_or_deeply_nested_input_is_rejected() {
    const UNPACKED_SIZE: usize = 24;
    const HEADER_OFFSET: usize = 42;
    let sandbox = Sandbox::new();
    let build_member = |name: &str| {
        (name.to_owned(), citygml::build_document([build_house(1, 0.0, 0.0)]).into_bytes())
    };
    let build_archive =
        |names: &[&str]| pack::build_zip(names.iter().copied().map(build_member)).unwrap();
    let nested = (0..4).fold(build_archive(&["a.gml"]), |inner, _| {
        pack::build_zip([("inner.zip".into(), inner)]).unwrap()
    });
    let collection = r#"{"type":"GeometryCollection","geometries":["#.repeat(100_000);
    let cases: [(&str, Vec<u8>, &str); 11] = [
        ("nested.zip", nested, "nested more than 3"),
        ("bomb.zip", with_field(build_archive(&["a.gml"]), UNPACKED_SIZE, 3 << 30), "300 times"),
        (
            "lying.zip",
            with_field(build_archive(&["a.gml"]), UNPACKED_SIZE, 2000),
            "longer than its stated size",
        ),
        (
            "shared.zip",
            with_field(build_archive(&["a.gml", "b.gml"]), HEADER_OFFSET, 0),
            "overlaps",
        ),
        (
            "long.osm",
            format!(r#"<osm><node id="{}"#, "1".repeat(70 << 20)).into(),
            "limit of 64 MiB",
        ),
        (
            "deep.gml",
            citygml::build_document(["<core:cityObjectMember>".repeat(100_000)]).into(),
            "deep",
        ),
        ("deep.geojson", format!(r#"{{"type":"Feature","geometry":{collection}"#).into(), "line 1"),
        ("wide.csv", ",".repeat(1 << 20).into(), "16384 columns"),
        (
            "quote.csv",
            format!("lon,lat\n\"{}", "139.5,36.0\n".repeat(13 << 20)).into(),
            "limit of 128 MiB",
        ),
        (
            "wkt.csv",
            format!("wkt\n{}", "GEOMETRYCOLLECTION(".repeat(100_000)).into(),
            "GeometryCollection nesting depth",
        ),
        (
            "entity.osm",
            br#"<!DOCTYPE osm [<!ENTITY a SYSTEM "secret">]><osm><remark>&a;</remark></osm>"#
                .into(),
            "&a; is not",
        ),
    ];
    sandbox.write("secret", "hunter2");
    for (name, bytes, cause) in cases {
        sandbox.write(name, bytes);
        assert_rejected(&sandbox, &["convert", name, "-o", "out.fgb"], cause);
    }
    sandbox.write("deep.html", "<div>".repeat(1_000_000));
    assert_rejected(&sandbox, &["ingest", "deep.html", "--as", "mankan"], "open at once");
}

#[test]
fn a_workbook_with_a_huge_merged_range_or_unpacked_size_is_rejected() {
    let sandbox = Sandbox::new();
    let mut workbook = rust_xlsxwriter::Workbook::new();
    sandbox.run_ok(&["db", "migrate"]);
    workbook
        .add_worksheet()
        .merge_range(0, 0, 1000, 200, &"あ".repeat(30_000), &rust_xlsxwriter::Format::new())
        .unwrap();
    sandbox.write("merged.xlsx", workbook.save_to_buffer().unwrap());
    assert_rejected(&sandbox, &["match", "merged.xlsx", "-o", "out.csv"], "cells");
    sandbox.write("bomb.xlsx", with_field(sandbox.read("merged.xlsx"), 24, 3 << 30));
    assert_rejected(&sandbox, &["match", "bomb.xlsx", "-o", "out.csv"], "limit of 1 GiB");
}

#[test]
fn a_flatgeobuf_feature_that_declares_gigabytes_is_rejected() {
    let sandbox = Sandbox::new();
    // A feature with no geometry leaves the file without an index, so features follow the header.
    sandbox.write("a.csv", "lon,lat,name\n139.5,36,a\n,,b\n");
    sandbox.run_ok(&["convert", "a.csv", "-o", "a.fgb"]);
    let mut bytes = sandbox.read("a.fgb");
    let feature_offset = 12 + u32::from_le_bytes(bytes[8..12].try_into().unwrap()) as usize;
    bytes[feature_offset + 3] = 0xf0;
    sandbox.write("a.fgb", bytes);
    assert_rejected(&sandbox, &["convert", "a.fgb", "-o", "out.csv"], "not a valid FlatGeobuf");
}

#[test]
fn an_invalid_length_within_a_flatgeobuf_file_is_reported() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.csv", "name,wkt\nhello,\"MULTILINESTRING((1 1,2 2,3 3),(4 4,5 5,6 6,7 7))\"\n");
    sandbox.run_ok(&["convert", "a.csv", "-o", "whole.fgb"]);
    // Corrupt the length prefix of a string, then the end index of a line.
    for (pattern, cause) in [
        (&b"\x05\0\0\0hello"[..], "column 1 is damaged"),
        (b"\x03\0\0\0\x07\0\0\0", "geometry is damaged"),
    ] {
        let mut bytes = sandbox.read("whole.fgb");
        let offset = bytes.windows(pattern.len()).rposition(|window| window == pattern).unwrap();
        bytes[offset] = 99;
        sandbox.write("a.fgb", bytes);
        assert_rejected(&sandbox, &["convert", "a.fgb", "-o", "out.csv"], cause);
    }

    sandbox.write("b.csv", format!("lon,lat\n{}", "139.5,36\n".repeat(777)));
    sandbox.run_ok(&["convert", "b.csv", "-o", "b.fgb"]);
    let mut bytes = sandbox.read("b.fgb");
    let count_offset = bytes.windows(8).position(|window| window == 777u64.to_le_bytes()).unwrap();
    bytes[count_offset + 7] = 0xf0;
    sandbox.write("b.fgb", bytes);
    assert_rejected(&sandbox, &["convert", "b.fgb", "-o", "out.csv"], "header is damaged");
}

#[test]
fn zip_member_paths_are_never_written_to_disk() {
    let sandbox = Sandbox::new();
    let names = ["../../up.gml", "a/../../beside.gml"].map(String::from);
    let members = names.into_iter().zip(1..).map(|(name, number)| {
        (name, citygml::build_document([build_house(number, 30.0 * f64::from(number), 0.0)]).into())
    });
    sandbox.write("a/b/city.zip", pack::build_zip(members).unwrap());
    sandbox.run_ok(&["ingest", "a/b/city.zip", "--edition", "2020"]);
    let mut files = walkdir::WalkDir::new(sandbox.path("")).into_iter().flatten();
    assert!(
        sandbox.export_buildings().len() == 2
            && !files
                .any(|file| file.path().extension().is_some_and(|extension| extension == "gml"))
    );
}

#[test]
fn a_file_truncated_at_any_offset_is_rejected() {
    let sandbox = Sandbox::new();
    let ways: Vec<_> = (1..40)
        .map(|id| build_way(id, build_rectangle(20.0 * id as f64, 0.0, 10.0, 10.0), &[]))
        .collect();
    sandbox.write("a.osm", osm::encode_xml(&ways, "").unwrap().trim_end());
    sandbox.write(
        "a.gml",
        citygml::build_document(
            (1..40).map(|number| build_house(number, 20.0 * f64::from(number), 0.0)),
        )
        .trim_end(),
    );
    sandbox
        .write("a.zip", citygml::build_dataset(&Town::new(1, 200.0).unwrap().buildings).unwrap());
    sandbox.write("a.pbf", osm::encode_pbf(&ways).unwrap());
    for extension in ["geojson", "fgb", "gpkg", "parquet", "osm", "gml", "zip", "pbf"] {
        let complete_file = format!("a.{extension}");
        if !sandbox.path(&complete_file).exists() {
            sandbox.run_ok(&["convert", "a.osm", "-o", &complete_file]);
        }
        let bytes = sandbox.read(&complete_file);
        let truncated_file = format!("cut.{extension}");
        for length in (1..8).map(|eighth| bytes.len() * eighth / 8 + 1).chain([bytes.len() - 3]) {
            sandbox.write(&truncated_file, &bytes[..length]);
            assert_rejected(&sandbox, &["convert", &truncated_file, "-o", "out.csv"], "");
            assert!(!sandbox.path("out.csv").exists());
        }
    }
}

#[test]
fn an_out_of_range_lease_interval_is_rejected() {
    for interval in ["1ns", "100000000h"] {
        Sandbox::new().assert_exit_code(
            2,
            &["worker", "--lease", interval],
            &["from 100ms to a year"],
        );
    }
}
