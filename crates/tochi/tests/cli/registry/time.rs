//! Bitemporal queries (`--known-at` and `--as-of`), and the withdrawal of records.

use serde_json::{Value, json};
use tochi_sample::citygml::{self, Building};
use tochi_sample::osm;

use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_house, build_rectangle, build_way};

const FIRST_RECORD: &str = "plateau:11999-bldg-1";

fn build_with_height(height: f64) -> [Building; 1] {
    [Building { height_m: Some(height), floors: Some(2), ..build_house(1, 20.0, 20.0) }]
}

/// Returns the first record of each building that has not been withdrawn.
fn list_active_records(sandbox: &Sandbox) -> Vec<Value> {
    sandbox
        .export_buildings()
        .iter()
        .map(|feature| feature["properties"]["records"][0].clone())
        .collect()
}

fn known_at_selects_the_page_version_and_as_of_selects_the_valid_time(sandbox: &Sandbox) {
    let recorded = [(2020, 5.0), (2024, 9.0), (2022, 7.0), (2024, 9.5)].map(|(year, height)| {
        sandbox.ingest_dataset(year, &build_with_height(height));
        sandbox.show_building(FIRST_RECORD)["recorded_at"].as_str().unwrap().to_owned()
    });
    let get_height = |time_args: &[&str]| {
        sandbox.run_json(&[&["show", FIRST_RECORD], time_args].concat())["fields"]["height_m"]["value"].clone()
    };
    assert_eq!(
        ["2020", "2021-12-31", "令和4年", "2030"].map(|time| get_height(&["--as-of", time])),
        [5.0, 5.0, 7.0, 9.5]
    );
    // The 2022 edition was ingested after 2024, so it added history without becoming current.
    assert_eq!(
        recorded.each_ref().map(|time| get_height(&["--known-at", time])),
        [5.0, 9.0, 9.0, 9.5]
    );
    assert_eq!(
        recorded.each_ref().map(|time| get_height(&["--known-at", time, "--as-of", "2023"])),
        [5.0, 5.0, 7.0, 7.0]
    );
    sandbox.assert_failure(
        &["show", FIRST_RECORD, "--as-of", "2019"],
        &["as of 2019-12-31", "only since 2020"],
    );
    sandbox.assert_failure(&["show", FIRST_RECORD, "--known-at", "2019"], &["had no building"]);

    let history = sandbox.run_json(&["show", FIRST_RECORD, "--history"]);
    let list_spans = |field: &str| -> Vec<_> {
        history["fields"][field]
            .as_array()
            .unwrap()
            .iter()
            .map(|value| json!([value["value"], value["since"], value["until"]]))
            .collect()
    };
    assert_eq!(
        list_spans("height_m"),
        [json!([5.0, "2020", "2022"]), json!([7.0, "2022", "2024"]), json!([9.5, "2024", null])]
    );
    assert_eq!(list_spans("floors_above"), [json!([2, "2020", null])]);
    assert_eq!(sandbox.show_building(FIRST_RECORD)["fields"]["floors_above"]["since"], "2020");
    let changed: Vec<_> =
        history["versions"].as_array().unwrap().iter().map(|entry| &entry["fields"]).collect();
    assert_eq!(json!(changed), json!([[], ["height_m"], ["history"], ["height_m"]]));

    let server = sandbox.start_server("serve");
    let id = sandbox.get_asset_id(FIRST_RECORD);
    assert_eq!(server.get_json(&format!("/assets/{id}/history.json")), history);
    assert!(server.get_text(&format!("/assets/{id}/history")).contains("9.5 m"));
    let past_page =
        server.get_json(&format!("/assets/{id}.json?as_of=2023&known_at={}", recorded[1]));
    assert_eq!(past_page["fields"]["height_m"]["value"], 5.0);
    assert_eq!(server.get(&format!("/assets/{id}?as_of=soon"), &[]).status(), 400);
}

fn a_merge_is_not_known_before_it_was_recorded(sandbox: &Sandbox) {
    sandbox.ingest_plateau("2020", &[build_house(1, 0.0, 0.0)]);
    sandbox.ingest_osm(&[build_way(7, build_rectangle(50.0, 0.0, 10.0, 10.0), &[])]);
    let mut before_merge = sandbox.show_building("osm:way/7");
    // Layers have no history, so a past version has no site report.
    before_merge["site"].take();
    sandbox.ingest_osm(&[build_way(7, build_rectangle(0.0, 0.0, 10.0, 10.0), &[])]);
    for reference in ["osm:way/7", before_merge["id"].as_str().unwrap()] {
        assert_eq!(
            sandbox.run_json(&[
                "show",
                reference,
                "--known-at",
                before_merge["recorded_at"].as_str().unwrap()
            ]),
            before_merge
        );
        assert_eq!(sandbox.get_asset_id(reference), sandbox.get_asset_id(FIRST_RECORD));
    }
}

fn a_dataset_withdraws_only_its_own_municipality_in_its_own_meshes(sandbox: &Sandbox) {
    let neighbour = Building { id: "11998-bldg-4".into(), ..build_house(0, 80.0, 20.0) };
    sandbox.ingest_dataset(
        2020,
        &[
            build_house(1, 20.0, 20.0),
            build_house(2, 50.0, 20.0),
            build_house(3, -50.0, 20.0),
            neighbour,
            build_house(5, 110.0, 20.0),
        ],
    );
    let id = sandbox.get_asset_id(FIRST_RECORD);
    let zero_area =
        Building { footprint: build_rectangle(110.0, 20.0, 0.0, 0.0), ..build_house(5, 0.0, 0.0) };
    let newer = sandbox.write_dataset(2022, &[build_house(2, 50.0, 20.0), zero_area]);
    std::fs::remove_file(sandbox.path(&format!("{newer}/udx/bldg/54390309_bldg_6697_op.gml")))
        .unwrap();
    assert_eq!(sandbox.run_json(&["ingest", &newer])["buildings"]["gone"], 1);
    assert_eq!(
        list_active_records(sandbox),
        [
            "plateau:11998-bldg-4",
            "plateau:11999-bldg-2",
            "plateau:11999-bldg-3",
            "plateau:11999-bldg-5"
        ]
    );

    let page = sandbox.show_building(FIRST_RECORD);
    assert_eq!(json!([page["id"], page["gone"], page["gone_since"]]), json!([id, true, "2022"]));
    assert!(
        sandbox
            .start_server("serve")
            .get_text(&format!("/assets/{id}"))
            .contains("Gone: no source")
    );
    assert_eq!(sandbox.run_json(&["show", FIRST_RECORD, "--as-of", "2021"])["gone"], false);
    sandbox.assert_failure(&["show", FIRST_RECORD, "--as-of", "2022"], &["only 2020 until 2022"]);

    sandbox.ingest_dataset(2024, &[build_house(1, 20.0, 20.0)]);
    assert_eq!(
        json!([sandbox.get_asset_id(FIRST_RECORD), sandbox.show_building(FIRST_RECORD)["gone"]]),
        json!([id, false])
    );
    sandbox.ingest_empty_dataset(2025);
    assert_eq!(list_active_records(sandbox), ["plateau:11998-bldg-4"]);
}

fn a_failed_or_held_unit_or_a_late_older_edition_withdraws_nothing(sandbox: &Sandbox) {
    sandbox.ingest_dataset(2022, &[build_house(1, 20.0, 20.0)]);
    sandbox.ingest_empty_dataset(2020);
    let failing = sandbox.write_dataset(2024, &[]);
    sandbox.write(&format!("{failing}/udx/bldg/54390309_bldg_6697_op.gml"), "<broken");
    assert_eq!(sandbox.run(&["ingest", &failing]).code, 1);
    let with_unknown_code = Building { structure: Some(607), ..build_house(3, -50.0, 20.0) };
    sandbox.assert_partial_failure(
        &["ingest", &sandbox.write_dataset(2025, &[build_house(2, 50.0, 20.0), with_unknown_code])],
        &["607"],
    );
    // This reconsolidates the mesh while the failed, held and older units are in the database.
    sandbox.ingest_osm(&[build_way(7, build_rectangle(90.0, 20.0, 10.0, 10.0), &[])]);
    assert_eq!(list_active_records(sandbox), ["osm:way/7", FIRST_RECORD]);
}

fn a_standalone_file_withdraws_only_with_the_complete_flag(sandbox: &Sandbox) {
    let ways =
        [20.0, 50.0, 300.0].map(|x| build_way(x as i64, build_rectangle(x, 60.0, 10.0, 10.0), &[]));
    sandbox.ingest_osm(&ways);
    sandbox.ingest_dataset(2020, &[build_house(1, 20.0, 20.0), build_house(2, 50.0, 20.0)]);
    let mesh_file = format!(
        "{}/udx/bldg/54390400_bldg_6697_op.gml",
        sandbox.write_dataset(2022, &[build_house(2, 50.0, 20.0)])
    );
    let [[west, south], _, [east, north], _] = build_rectangle(0.0, 0.0, 100.0, 100.0)[..] else {
        panic!()
    };
    let bounds =
        format!(r#"<bounds minlon="{west}" minlat="{south}" maxlon="{east}" maxlat="{north}"/>"#);
    sandbox.write("map.osm", osm::encode_xml(&ways[1..2], &bounds).unwrap());
    sandbox.run_ok(&["ingest", &mesh_file, "map.osm"]);
    assert_eq!(list_active_records(sandbox).len(), 5);
    sandbox.run_ok(&["ingest", &mesh_file, "map.osm", "--complete"]);
    assert_eq!(list_active_records(sandbox), ["osm:way/300", "osm:way/50", "plateau:11999-bldg-2"]);
    sandbox.run_ok(&["audit"]);
}

fn correcting_one_file_of_a_mesh_does_not_withdraw_its_siblings(sandbox: &Sandbox) {
    let name =
        sandbox.write_dataset(2020, &[build_house(1, 20.0, 20.0), build_house(2, 50.0, 20.0)]);
    sandbox.write(
        &format!("{name}/udx/bldg/54390400_bldg_6697_01_op.gml"),
        citygml::build_document([build_house(3, 80.0, 20.0)]),
    );
    sandbox.run_ok(&["ingest", &name]);
    sandbox.ingest_dataset(2020, &[build_house(1, 20.0, 20.0)]);
    assert_eq!(list_active_records(sandbox), [FIRST_RECORD, "plateau:11999-bldg-3"]);
    assert_eq!(sandbox.show_building("plateau:11999-bldg-2")["gone"], true);
}

fn a_file_withdraws_only_records_that_were_filed_under_its_mesh(sandbox: &Sandbox) {
    let name = sandbox.write_dataset(2020, &[build_house(1, 20.0, 20.0)]);
    // Building 2 is just outside the mesh that it is filed under.
    let western_file = format!("{name}/udx/bldg/54390309_bldg_6697_op.gml");
    sandbox.write(&western_file, citygml::build_document([build_house(2, 1.0, 50.0)]));
    sandbox.run_ok(&["ingest", &name]);
    sandbox.write(
        &format!("{name}/udx/bldg/54390400_bldg_6697_op.gml"),
        citygml::build_document([build_house(3, 50.0, 20.0)]),
    );
    sandbox.run_ok(&["ingest", &name]);
    assert_eq!(list_active_records(sandbox), ["plateau:11999-bldg-2", "plateau:11999-bldg-3"]);
    sandbox.ingest_dataset(2020, &[build_house(3, 50.0, 20.0)]);
    assert_eq!(list_active_records(sandbox), ["plateau:11999-bldg-3"]);
}

fn complete_files_withdraw_atomically_and_reingesting_restores_the_id(sandbox: &Sandbox) {
    let ways =
        [1, 2].map(|id| build_way(id, build_rectangle(id as f64 * 30.0, 20.0, 10.0, 10.0), &[]));
    let encode_with_bounds = |ways| {
        osm::encode_xml(
            ways,
            r#"<bounds minlon="139.4" minlat="35.9" maxlon="139.6" maxlat="36.1"/>"#,
        )
        .unwrap()
    };
    sandbox.write_all(
        [
            ("whole.osm", encode_with_bounds(&ways)),
            ("part.osm", encode_with_bounds(&ways[..1])),
            ("cut.osm", "<osm>".into()),
        ]
        .map(|(name, xml)| (name.into(), xml.into())),
    );
    sandbox.run_ok(&["ingest", "whole.osm", "--complete"]);
    sandbox.ingest_dataset(2020, &[build_house(1, 200.0, 20.0)]);
    let id = sandbox.get_asset_id("osm:way/2");
    assert_eq!(sandbox.run(&["ingest", "part.osm", "cut.osm", "--complete"]).code, 1);
    // This file names no municipality, so it covers none and withdraws nothing.
    sandbox.write("54390400_bldg_6697_op.gml", citygml::build_document([""; 0]));
    sandbox.assert_partial_failure(
        &["ingest", "54390400_bldg_6697_op.gml", "--complete", "--edition", "2024"],
        &["no row"],
    );
    sandbox.accept_holds();
    assert_eq!(list_active_records(sandbox).len(), 3);
    for (file, exit_code, expected_count) in [("part.osm", 3, 2), ("whole.osm", 0, 3)] {
        sandbox.assert_exit_code(exit_code, &["ingest", file, "--complete"], &[]);
        sandbox.accept_holds();
        assert_eq!(
            (list_active_records(sandbox).len(), sandbox.get_asset_id("osm:way/2")),
            (expected_count, id.clone())
        );
    }
}

fn the_last_building_can_be_withdrawn(sandbox: &Sandbox) {
    sandbox.ingest_dataset(2020, &[build_house(1, 20.0, 20.0)]);
    sandbox.ingest_empty_dataset(2022);
    assert_eq!(sandbox.run_json(&["status"])["buildings"], 0);
    assert_eq!(sandbox.start_server("serve").get("/tiles/buildings", &[]).status(), 404);
}

on_both_engines! {
    known_at_selects_the_page_version_and_as_of_selects_the_valid_time,
    a_merge_is_not_known_before_it_was_recorded,
    a_dataset_withdraws_only_its_own_municipality_in_its_own_meshes,
    a_failed_or_held_unit_or_a_late_older_edition_withdraws_nothing,
    a_standalone_file_withdraws_only_with_the_complete_flag,
    correcting_one_file_of_a_mesh_does_not_withdraw_its_siblings,
    a_file_withdraws_only_records_that_were_filed_under_its_mesh,
    complete_files_withdraw_atomically_and_reingesting_restores_the_id,
    the_last_building_can_be_withdrawn,
}
