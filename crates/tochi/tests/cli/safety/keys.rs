//! Two buildings with the same source key are not merged silently.

use tochi_sample::osm;

use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_house, build_rectangle, build_way};

on_both_engines! {
    different_buildings_with_one_id_are_held,
    a_reused_draft_id_does_not_move_an_asset_id,
}

fn different_buildings_with_one_id_are_held(sandbox: &Sandbox) {
    let dataset =
        sandbox.write_dataset(2020, &[build_house(1, 100.0, 100.0), build_house(1, -100.0, 100.0)]);
    sandbox.assert_partial_failure(&["ingest", &dataset], &["have the same ID", "11999-bldg-1"]);
    sandbox.accept_holds();
    assert_eq!(sandbox.export_buildings().len(), 1);
}

fn a_reused_draft_id_does_not_move_an_asset_id(sandbox: &Sandbox) {
    let write_draft = |x, day: &str| {
        let xml = osm::encode_xml(&[build_way(-1, build_rectangle(x, 100.0, 10.0, 10.0), &[])], "")
            .unwrap();
        sandbox.write("edits.osm", xml.replace(osm::EXTRACTED.0, &format!("{day}T09:30:00Z")));
    };
    write_draft(100.0, "2023-01-01");
    sandbox.run_ok(&["ingest", "edits.osm"]);
    let first_id = sandbox.get_asset_id("osm:way/-1@edits.osm");
    write_draft(5000.0, "2024-01-01");
    sandbox.assert_partial_failure(&["ingest", "edits.osm"], &["have the same ID"]);
    sandbox.accept_holds();
    assert_ne!(sandbox.get_asset_id("osm:way/-1@edits.osm"), first_id);
    sandbox.run_ok(&["audit"]);
}
