//! The `landuse` layer, built with `tochi tiles` and with `tochi ingest`.

use std::assert_matches;

use serde_json::json;
use tochi_geo::{Cell, CellSize, Datum};
use tochi_sample::landuse::{self, YEARS};
use tochi_sample::pack::{self, File};

use crate::support::archive::{Archive, decode_tile, locate_tile};
use crate::support::harness::{Sandbox, gunzip};

/// Builds 40 × 40 classified cells of `mesh`, starting at `column` and row 400.
pub fn build_cell_block(year: u16, mesh: &str, column: u16) -> Vec<(Cell, &'static str)> {
    landuse::assign_classes(
        year.into(),
        year,
        landuse::list_cells(mesh.parse().unwrap(), column..column + 40, 400..440),
    )
}

/// Packs `cells` as the publisher's ZIP file for `year`.
pub fn build_landuse_zip(year: u16, cells: &[(Cell, &str)]) -> File {
    landuse::build_zip_archive(year, cells[0].0.mesh, cells).unwrap()
}

/// Returns the longitude and latitude of the centre of a 100 m cell.
pub fn get_cell_center(cell: Cell) -> [f64; 2] {
    cell.position(CellSize::HundredMetres, 0.5, 0.5)
}

#[test]
fn each_year_has_exact_codes_and_positions_from_zoom_10() {
    let sandbox = Sandbox::new();
    for year in YEARS {
        let cells = build_cell_block(year, "5339", 590);
        let (name, bytes) = build_landuse_zip(year, &cells);
        sandbox.write(&name, bytes);
        sandbox.run_ok(&["tiles", &name, "-fo", "out.pmtiles"]);
        let archive = Archive::open(&sandbox.path("out.pmtiles"));
        assert_eq!(archive.zoom_range(), [4, 14]);
        // Editions before 2006 use the Tokyo datum. This is the official shift in central Tokyo.
        let [east, north] = if year < 2006 { [-0.003_233, 0.003_237] } else { [0.0; 2] };
        for (&(cell, code), zoom) in cells.iter().step_by(13).zip((10..=14).cycle()) {
            let [lon, lat] = get_cell_center(cell);
            let [properties] = &archive.query_point(zoom, [lon + east, lat + north])[..] else {
                panic!("{year}")
            };
            assert_eq!(properties["code"], code, "{year} z{zoom}");
            assert_eq!(
                properties["class"] == "forest",
                code.trim_matches('0') == "5" && code != "1500"
            );
        }
    }
}

#[test]
fn the_cells_flag_adds_mesh_codes_and_omits_unsurveyed_cells() {
    let sandbox = Sandbox::new();
    let mut cells = build_cell_block(2021, "5339", 0);
    (cells[50].1, cells[51].1) = ("0000", "0901");
    sandbox.write_all(landuse::build_members(2021, cells[0].0.mesh, &cells).unwrap());
    sandbox.run_ok(&[
        "tiles",
        "L03-b-21_5339.shp",
        "--cells",
        "-l",
        "mine",
        "-z",
        "12",
        "-o",
        "out.pmtiles",
    ]);
    let archive = Archive::open(&sandbox.path("out.pmtiles"));
    assert_matches!(archive.query_point(12, get_cell_center(cells[50].0))[..], []);
    assert_eq!(
        archive.query_point(12, get_cell_center(cells[51].0)),
        [json!({ "code": "0901", "class": "transport", "mesh": "5339400051" })]
    );
    let min_zoom_features = archive.read_tile(4, locate_tile(4, get_cell_center(cells[0].0)).0);
    assert_eq!((min_zoom_features.len(), min_zoom_features[0].layer.as_str()), (1599, "mine"));
    assert_eq!(sandbox.run_json(&["inspect", "out.pmtiles"])["zooms"][0]["tiles"], 1);
}

#[test]
fn an_unknown_layout_or_code_is_rejected_without_replacing_the_output() {
    let cell = build_cell_block(2021, "5339", 0)[0].0;
    let wrong_outline = landuse::get_outline(Cell { column: 9, ..cell });
    let build_shapefile = |stem: &str, datum, column, rows: &[(&str, &str)]| {
        let rows = rows
            .iter()
            .map(|&(mesh, code)| (landuse::get_outline(cell), vec![mesh.into(), code.into()]));
        pack::build_shapefile(stem, datum, &[("L03b_001", 10), (column, 4)], rows).unwrap()
    };
    let jgd = Some(Datum::Jgd);
    let name = "L03-b-21_5339";
    let valid_row = ("5339400000", "0100");
    let mut truncated_files = build_shapefile(name, jgd, "L03b_002", &[valid_row, valid_row]);
    truncated_files[2].1.truncate(120);
    for (files, expected_messages) in [
        (
            build_shapefile(name, jgd, "L03b_002", &[valid_row, ("5339400001", "0300")]),
            &["row 2", "\"0300\"", "2021"][..],
        ),
        (
            build_shapefile("L03-b-87_5339", None, "L03b_002", &[(valid_row.0, "G")]),
            &["row 1", "\"G\"", "1987"],
        ),
        (
            build_shapefile(name, jgd, "L03b_002", &[valid_row, (valid_row.0, "0200")]),
            &["row 2", "already has another code"],
        ),
        (
            build_shapefile(name, jgd, "L03b_002", &[("5340400000", "0100")]),
            &["row 1", "5340400000"],
        ),
        (build_shapefile(name, jgd, "CLASS", &[valid_row]), &["no column L03b_002", "CLASS"]),
        (build_shapefile("L03-b-26_5339", jgd, "L03b_002", &[valid_row]), &["no edition 2026"]),
        (
            build_shapefile("L03-b-u-21_5339", jgd, "L03b_002", &[valid_row]),
            &["L03-b-u-21_5339.shp", "unknown layout"],
        ),
        (build_shapefile(name, None, "L03b_002", &[valid_row]), &["datum is unknown"]),
        (build_shapefile("L03-b-21_5339-tky", jgd, "L03b_002", &[valid_row]), &["disagree"]),
        (build_shapefile("renamed", jgd, "L03b_002", &[valid_row]), &["--edition"]),
        (truncated_files, &[".dbf", "declares 2 rows"]),
        (
            pack::build_shapefile(
                name,
                jgd,
                &[("L03b_001", 10), ("L03b_002", 4)],
                [(wrong_outline, vec![valid_row.0.into(), valid_row.1.into()])],
            )
            .unwrap(),
            &["the shapes span"],
        ),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("in.zip", pack::build_zip(files).unwrap());
        sandbox.write("out.pmtiles", "earlier");
        sandbox.assert_failure(&["tiles", "in.zip", "-o", "out.pmtiles"], &["add -f"]);
        sandbox.assert_failure(&["tiles", "in.zip", "-fo", "out.pmtiles"], expected_messages);
        assert_eq!(
            (sandbox.read("out.pmtiles"), sandbox.path("").read_dir().unwrap().count()),
            (b"earlier".to_vec(), 2)
        );
        let is_held = !["already has", "L03-b-u", "datum is", "disagree", "--edition"]
            .iter()
            .any(|cause| expected_messages.concat().contains(cause));
        sandbox.assert_exit_code(
            if is_held { 3 } else { 1 },
            &["ingest", "in.zip"],
            expected_messages,
        );
    }
}

#[test]
fn a_kilometre_cell_has_the_class_with_the_largest_area() {
    let names = [
        "メッシュ",
        "田",
        "他農用地",
        "森林",
        "荒地",
        "建物用地",
        "道路",
        "鉄道",
        "他用地",
        "河川湖沼",
        "海浜",
        "海水域",
        "ゴルフ場",
    ];
    let areas =
        ["66420000", "300000", "0", "450000", "0", "0", "90000", "0", "0", "0", "0", "0", "0"];
    let square = [[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]]
        .map(|[x, y]| [142.0 + x / 80.0, 44.0 + y / 120.0]);
    let sandbox = Sandbox::new();
    let row = (square.to_vec(), areas.map(String::from).to_vec());
    sandbox.write_all(
        pack::build_shapefile("L03-a_6642", Some(Datum::Jgd), &names.map(|name| (name, 10)), [row])
            .unwrap(),
    );
    sandbox.run_ok(&["tiles", "L03-a_6642.shp", "--edition", "2021", "-o", "out.pmtiles"]);
    assert_eq!(
        Archive::open(&sandbox.path("out.pmtiles")).query_point(9, [142.006, 44.004]),
        [json!({ "code": "0500", "class": "forest" })]
    );
}

#[test]
fn a_tile_is_gzipped_only_if_the_client_accepts_gzip() {
    let sandbox = Sandbox::new();
    let cells = build_cell_block(2021, "5339", 760);
    let (name, bytes) = build_landuse_zip(2021, &cells);
    sandbox.write(&name, bytes);
    sandbox.run_ok(&["ingest", &name]);
    let server = sandbox.start_server("serve");
    let ([x, y], _) = locate_tile(10, get_cell_center(cells[0].0));
    let get_tile = |encodings| {
        let path = format!("/tiles/landuse/10/{x}/{y}");
        server.get(&path, &[("accept-encoding", encodings)]).into_body()
    };
    let uncompressed = gunzip(&get_tile("br;q=0, gzip;q=0.5"));
    assert_eq!(decode_tile(uncompressed.clone())[0].layer, "landuse");
    for encodings in ["identity", "gzip;q=0", "br, gzip; q=0.0, identity"] {
        assert!(get_tile(encodings) == uncompressed, "{encodings}");
    }
}

#[test]
fn a_running_server_switches_to_a_new_release_that_keeps_unchanged_meshes() {
    let sandbox = Sandbox::new();
    let ingest = |year, cells: &[(Cell, &str)]| {
        let (name, bytes) = build_landuse_zip(year, cells);
        sandbox.write(&name, bytes);
        sandbox.run(&["ingest", &name]).code
    };
    let west = build_cell_block(2021, "5339", 760);
    let mut east = build_cell_block(2021, "5340", 0);
    assert_eq!([ingest(2021, &west), ingest(1976, &build_cell_block(1976, "5339", 0))], [0, 0]);
    let server = sandbox.start_server("serve");
    let ([x, y], _) = locate_tile(10, get_cell_center(west[0].0));
    let get_etag = || {
        server.get(&format!("/tiles/landuse/10/{x}/{y}"), &[]).headers()["etag"]
            .to_str()
            .unwrap()
            .to_owned()
    };
    let first_etag = get_etag();

    assert_eq!(ingest(2021, &east), 0);
    assert_ne!(get_etag(), first_etag);
    let second_etag = get_etag();
    east[7].1 = "9999";
    assert_eq!(
        (ingest(2021, &east), get_etag()),
        (3, second_etag.clone()),
        "an invalid file must not change the live release"
    );
    east = build_cell_block(2021, "5340", 0);
    sandbox.write_all([build_landuse_zip(2021, &east)]);
    assert_eq!(sandbox.run_json(&["export", "landuse@2021", "-o", "cells.fgb"])["features"], 3200);

    let tile =
        server.get(&format!("/tiles/landuse@2021/10/{x}/{y}"), &[("accept-encoding", "gzip")]);
    assert_eq!(decode_tile(gunzip(tile.body()))[0].layer, "landuse");
    assert_eq!(
        server
            .get(&format!("/tiles/landuse/10/{x}/{y}"), &[("if-none-match", &second_etag)])
            .status(),
        304
    );
    assert_eq!(server.get("/tiles/landuse/10/0/0", &[]).status(), 204);
    assert_eq!(server.get("/tiles/landuse@1987", &[]).status(), 404);
    let template =
        server.get_json("/tiles/landuse")["tiles"][0].as_str().unwrap().replace(&server.url, "");
    let pinned = server.get(
        &template.replace("{z}/{x}/{y}", &format!("10/{x}/{y}")),
        &[("accept-encoding", "gzip")],
    );
    assert!(template.starts_with("/tiles/landuse@2021~") && pinned.body() == tile.body());

    sandbox.run_ok(&[
        "tiles",
        &build_landuse_zip(2021, &west).0,
        &build_landuse_zip(2021, &east).0,
        "-o",
        "both.pmtiles",
    ]);
    let archive_bytes = sandbox.read("both.pmtiles");
    assert!(*server.get("/tiles/landuse.pmtiles", &[]).body() == archive_bytes);
    let range_response = server.get("/tiles/landuse.pmtiles", &[("range", "bytes=16384-16483")]);
    assert_eq!(
        (range_response.status().as_u16(), range_response.body().as_slice()),
        (206, &archive_bytes[16_384..16_484])
    );
}
