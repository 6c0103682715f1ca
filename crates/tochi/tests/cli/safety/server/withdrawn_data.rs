//! Data that an operator has withdrawn cannot be read through any past version.

use serde_json::{Value, json};
use tochi_sample::citygml::Building;

use crate::layers::landuse::{build_cell_block, build_landuse_zip};
use crate::registry::enrichers::ingest_town;
use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, Server, build_house};

on_both_engines! {
    a_column_made_private_is_removed_from_every_past_page,
    a_release_that_is_rolled_back_is_no_longer_served,
}

const RECORD: &str = "plateau:11999-bldg-1";

fn ingest_sheet(sandbox: &Sandbox, public_fields: &str) {
    sandbox.write("book.csv", "名称,住所,高さ,竣工\n甲ビル,架空市本町1-77-88,43.21,1991\n");
    let columns = "name = '名称'\naddress = '住所'\nheight_m = '高さ'\nbuilt = '竣工'";
    sandbox.write(
        "book.toml",
        format!("label = 'book'\npublic = [{public_fields}]\n[columns]\n{columns}"),
    );
    sandbox.run_ok(&["ingest", "book.csv"]);
}

/// Returns the immutable URL path of the live archive of `layer`.
fn get_pinned_path(server: &Server, layer: &str) -> String {
    let tile_json = server.get_json(&format!("/tiles/{layer}"));
    tile_json["pmtiles"].as_str().unwrap().replace(&server.url, "")
}

fn a_column_made_private_is_removed_from_every_past_page(sandbox: &Sandbox) {
    ingest_town(sandbox);
    let surveyed = Building {
        name: Some("甲ビル".into()),
        height_m: Some(12.0),
        ..build_house(1, 100.0, 100.0)
    };
    sandbox.ingest_plateau("2024", &[surveyed]);
    ingest_sheet(sandbox, "'height_m', 'built', 'address'");
    let server = sandbox.start_server("serve");
    let pinned_path = get_pinned_path(&server, "buildings");
    let page = sandbox.show_building(RECORD);
    let id = page["id"].as_str().unwrap();
    let known_at = sandbox.read_feed(0).last().unwrap()["recorded_at"].as_str().unwrap().to_owned();
    let row_key = page["records"]
        .as_array()
        .unwrap()
        .iter()
        .find_map(|record| record["record"].as_str().filter(|key| key.starts_with("own:")));
    let get_past_value = |field: &str| -> Value {
        sandbox.run_json(&["show", id, "--known-at", &known_at])["fields"][field]["value"].take()
    };
    let read_all = || {
        let commands = [&[][..], &["--history"], &["--as-of", "2025"], &["--json"]]
            .map(|flags| sandbox.run_ok(&[&["show", id, "--known-at", &known_at], flags].concat()));
        let routes = ["", ".json", ".md"]
            .map(|suffix| server.get_text(&format!("/assets/{id}{suffix}?known_at={known_at}")));
        [commands.concat(), routes.concat(), server.get_text("/changes")].concat()
    };
    assert_eq!(get_past_value("height_m"), 43.21);
    assert!(read_all().contains("77-88"));

    ingest_sheet(sandbox, "'built'");
    assert_eq!([get_past_value("height_m"), get_past_value("built")], [json!(12.0), json!(1991)]);
    let text = read_all();
    assert!(
        !text.contains("43.21 m") && !text.contains(":43.21,") && !text.contains("77-88"),
        "{text}"
    );
    assert_ne!(get_pinned_path(&server, "buildings"), pinned_path);
    assert_eq!(server.get(&pinned_path, &[]).status(), 404);
    sandbox.assert_failure(&["layer", "rollback", "buildings"], &["no longer publishes"]);

    ingest_sheet(sandbox, "");
    assert!(!read_all().contains("own:"));
    for flags in [&[][..], &["--known-at", &known_at]] {
        sandbox.assert_failure(&[&["show", row_key.unwrap()], flags].concat(), &[]);
    }
    sandbox.run_ok(&["audit"]);
}

fn a_release_that_is_rolled_back_is_no_longer_served(sandbox: &Sandbox) {
    let ingest_mesh = |mesh| {
        let file = build_landuse_zip(2021, &build_cell_block(2021, mesh, 0));
        sandbox.write_all([file.clone()]);
        sandbox.run_ok(&["ingest", &file.0]);
    };
    ingest_mesh("5339");
    let server = sandbox.start_server("serve");
    let first_path = get_pinned_path(&server, "landuse");
    ingest_mesh("5340");
    let second_path = get_pinned_path(&server, "landuse");
    let get_statuses =
        || [&first_path, &second_path].map(|path| server.get(path, &[]).status().as_u16());
    assert_eq!(get_statuses(), [200, 200]);
    sandbox.run_ok(&["layer", "rollback", "landuse"]);
    assert_eq!(get_statuses(), [200, 404]);
    sandbox.run_ok(&["layer", "rollback", "landuse"]);
    assert_eq!(get_statuses(), [404, 404]);

    ingest_mesh("5439");
    let pruned_path = get_pinned_path(&server, "landuse");
    ingest_mesh("5440");
    assert_eq!(server.get(&pruned_path, &[]).status(), 200);
    sandbox.run_ok(&["layer", "prune", "--keep", "0"]);
    let is_closed = (0..600).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(100));
        server.get(&pruned_path, &[]).status() == 404
    });
    assert!(is_closed, "a pruned release is still served");
}

#[test]
fn an_undated_sheet_replaces_a_dated_one_with_its_label() {
    let sandbox = Sandbox::new();
    ingest_town(&sandbox);
    ingest_sheet(&sandbox, "'built'");
    sandbox.run_ok(&["ingest", "book.csv", "--edition", "2025"]);
    assert_eq!(sandbox.show_building(RECORD)["fields"]["built"]["value"], 1991);
    ingest_sheet(&sandbox, "");
    assert!(!sandbox.run_ok(&["show", RECORD, "--history"]).contains("1991"));
}
