//! A file does not remove another file's records unless an operator accepts the hold.

use serde_json::json;
use tochi_sample::ksj::build_zone_shapefile;
use tochi_sample::osm;

use crate::layers::hazards::build_zone;
use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_rectangle, build_way};

on_both_engines! {
    a_file_that_would_replace_another_in_a_user_layer_is_held,
    a_clipped_extract_marked_complete_is_held_and_its_withdrawals_are_reversible,
}

/// Writes an extract of `day` with a building called `name` for each of `ids`, in a row from west to east.
pub fn write_extract(sandbox: &Sandbox, file_name: &str, day: &str, ids: &[i64], name: &str) {
    let ways: Vec<_> = ids
        .iter()
        .map(|&id| {
            build_way(id, build_rectangle(id as f64 * 30.0, 20.0, 10.0, 10.0), &[("name", name)])
        })
        .collect();
    let xml = osm::encode_xml(&ways, "").unwrap();
    sandbox.write(file_name, xml.replace(osm::EXTRACTED.0, &format!("{day}T09:30:00Z")));
}

fn a_file_that_would_replace_another_in_a_user_layer_is_held(sandbox: &Sandbox) {
    sandbox.write(
        "tochi-data/recipes/sites.toml",
        r#"name = "sites"
           zooms = [8, 10]
           names = ['^sites_.*(?<year>\d{4})\.']
           features = { newest_only = true, fields = [{ name = "n", name_ja = "名", columns = ["n"] }] }
           about = { title = "Sites", title_ja = "地点", credit = "ours", licence = "ours", caveat = "none" }"#,
    );
    for stem in ["sites_east_2023", "sites_east_2024", "sites_west_2024"] {
        sandbox
            .write_all(build_zone_shapefile(stem, "n", [build_zone(0.0, 100.0, &[stem])]).unwrap());
    }
    sandbox.run_ok(&["ingest", "sites_east_2023.shp"]);
    sandbox.run_ok(&["ingest", "sites_east_2024.shp"]);
    sandbox.assert_partial_failure(
        &["ingest", "sites_west_2024.shp"],
        &["sites_west_2024.shp", "sites_east_2024.shp", "`part`"],
    );
    assert_eq!(sandbox.export_table("sites", "n"), json!([["sites_east_2024"]]));
    sandbox.accept_holds();
    assert_eq!(sandbox.export_table("sites", "n"), json!([["sites_west_2024"]]));

    // A file with the same name in another directory, which covers a different area.
    sandbox.write_all(
        build_zone_shapefile("other/sites_west_2024", "n", [build_zone(9000.0, 100.0, &["far"])])
            .unwrap(),
    );
    sandbox.assert_partial_failure(&["ingest", "other/sites_west_2024.shp"], &["would replace"]);
}

fn a_clipped_extract_marked_complete_is_held_and_its_withdrawals_are_reversible(sandbox: &Sandbox) {
    write_extract(sandbox, "a.osm", "2022-01-01", &[1, 2, 4], "A");
    write_extract(sandbox, "b.osm", "2022-01-01", &[3], "B");
    sandbox.run_ok(&["ingest", "a.osm", "b.osm"]);
    let id = sandbox.get_asset_id("osm:way/3");

    write_extract(sandbox, "a.osm", "2023-01-01", &[1, 4], "A");
    sandbox.assert_partial_failure(
        &["ingest", "a.osm", "--complete"],
        &["a.osm would withdraw records from b.osm", "1 (osm:way/3)"],
    );
    assert_eq!(sandbox.list_holds().len(), 1);
    assert_eq!(sandbox.run_json(&["status"])["buildings"], 4);

    sandbox.accept_holds();
    assert!(sandbox.run_ok(&["show", "osm:way/3"]).contains("2023-01-01"));
    assert_eq!(sandbox.run_json(&["status"])["buildings"], 2);
    sandbox.run_ok(&["ingest", "b.osm", "--edition", "2023-01-01"]);
    let page = sandbox.show_building("osm:way/3");
    assert_eq!(json!([page["id"], page["gone"]]), json!([id, false]));
    assert!(sandbox.run_ok(&["ingest", "b.osm", "--edition", "2023-01-01"]).contains("unchanged"));
    sandbox.run_ok(&["audit"]);
}
