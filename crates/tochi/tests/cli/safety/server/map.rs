//! Browser tests of the map: load failures, and changes of the selected location.

use tochi_sample::abr::Town;

use super::failed_archive::ingest_tsunami;
use super::page_values::ingest_courtyard;
use crate::query::web_pages::run_node_script;
use crate::registry::addresses::{build_town, ingest_towns};
use crate::support::harness::{Sandbox, build_rectangle};

#[test]
#[ignore = "needs a browser: Chromium, and `npm ci` in crates/web"]
fn in_a_browser_a_layer_that_fails_to_load_is_named_and_hatched() {
    let sandbox = Sandbox::new();
    let archive = ingest_tsunami(&sandbox).display().to_string();
    std::fs::rename(&archive, format!("{archive}.moved")).unwrap();
    run_node_script("map-failures.js", &[&sandbox.start_server("serve").url, &archive], &sandbox);
}

#[test]
#[ignore = "needs a browser: Chromium, and `npm ci` in crates/web"]
fn in_a_browser_the_panel_and_its_links_match_the_selected_location() {
    let sandbox = Sandbox::new();
    ingest_courtyard(&sandbox);
    let position = build_rectangle(400.0, 400.0, 0.0, 0.0)[0];
    let town = build_town("11999", "/架空市", 1, "本町/１丁目");
    ingest_towns(
        &sandbox,
        &[Town { point: Some(position), houses: vec![([2, 3], position)], ..town }],
    );
    run_node_script("map-panel.js", &[&sandbox.start_server("serve").url], &sandbox);
}
