//! The groups of layers in `gather --source`.

use serde_json::json;
use tochi_sample::ksj::{self, OPEN_TERMS};

use crate::layers::zones::{build_a09_zip, build_a55_zip};
use crate::support::harness::{Sandbox, build_rectangle};
use crate::support::mirror::Mirror;

fn list_live_layers(sandbox: &Sandbox) -> Vec<String> {
    let releases = sandbox.run_json(&["layer", "list"])["releases"].take();
    let names = releases.as_array().unwrap().iter().map(|release| release["name"].as_str());
    let mut names: Vec<_> = names.map(|name| name.unwrap().to_owned()).collect();
    names.sort();
    names
}

#[test]
fn a_group_gathers_its_layers_and_no_registry_source() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    mirror.put_layer("A55-2024", OPEN_TERMS, &[(2024, &build_a55_zip("11201", &["市街化区域"]))]);
    mirror.put_layer("A09-2018", OPEN_TERMS, &[(2018, &build_a09_zip(18, &[["11202", "4"]]))]);
    mirror.put_layer("A29-2019", OPEN_TERMS, &[]);
    sandbox.run_ok(&["gather", "11", "--source", "Planning", "--check"]);
    sandbox.run_ok(&["gather", "11", "--source", "Planning"]);
    assert_eq!(list_live_layers(&sandbox), ["area-division", "zoning"]);
    assert!(mirror.take_requests("").iter().all(|request| request.target.starts_with("/ksj/")));
    sandbox.assert_exit_code(2, &["gather", "11", "--source", "hazard"], &["groups", "hazards"]);
}

#[test]
fn a_group_skips_the_layers_that_lack_a_key_a_file_or_open_terms() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    // These datasets have a file only for another region.
    for (page, name) in [
        ("A31b-2024", "A31b-24_10_3927_SHP.zip"),
        ("A51-2024", "A51-24_47_GML.zip"),
        ("A40-2024", "A40-24_47_GML.zip"),
        ("A49-2024", "A49-24_47_GML.zip"),
        ("A33-2024", "A33-24_47_SHP.zip"),
    ] {
        mirror.put_layer(page, OPEN_TERMS, &[(2024, &(name.into(), Vec::new()))]);
    }
    let zones = [(build_rectangle(0.0, 100.0, 100.0, 100.0), 1)];
    let fills = ksj::build_large_fills("11999", &zones).unwrap();
    mirror.put_layer("A54-2023", OPEN_TERMS, &[(2023, &fills)]);
    let restricted = ksj::build_disaster_zones("11999", &zones).unwrap();
    mirror.put_layer("A48-2021", "一部制限", &[(2021, &restricted)]);

    let report = sandbox.run_ok(&["gather", "11999", "--source", "hazards"]);
    for (note, layer) in [
        ("lack of the setting reinfolib_key", "flood-history"),
        ("restricted terms", "disaster-zones"),
        ("has no file", "flood"),
    ] {
        assert!(report.lines().any(|line| line.contains(note) && line.contains(layer)), "{report}");
    }
    assert_eq!(list_live_layers(&sandbox), ["large-fills"]);
    assert_eq!(mirror.count_requests("A48-21_11"), 0);
    sandbox.assert_partial_failure(
        &["gather", "11999", "--source", "hazards,disaster-zones"],
        &["the terms of disaster-zones"],
    );
    sandbox.accept_holds();
    let report = sandbox.run_ok(&["gather", "11999", "--source", "hazards"]);
    let is_skipped = |line: &str| line.contains("restricted") && line.contains("disaster-zones");
    assert!(!report.lines().any(is_skipped), "{report}");
}

#[test]
fn a_user_layer_takes_precedence_over_the_group_of_its_name() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    sandbox.write(
        "tochi-data/recipes/planning.toml",
        r"name = 'planning'
        zooms = [9, 10]
        dataset = 'X01'
        names = ['^X01-(?<year>\d\d)_(?<prefecture>\d\d)']
        features = { newest_only = true, fields = [{ name = 'a', name_ja = 'a', columns = 'A' }] }
        about = { title = 't', title_ja = 't', credit = 'c', licence = 'l', caveat = '' }",
    );
    let zone = (build_rectangle(0.0, 0.0, 100.0, 100.0), vec!["own".into()]);
    let member = ksj::build_zone_shapefile("X01-24_11", "A", [zone]);
    let download = ksj::build_zip_archive("X01-24_11", [member]).unwrap();
    mirror.put_layer("X01-2024", OPEN_TERMS, &[(2024, &download)]);
    sandbox.run_ok(&["gather", "11", "--source", "planning"]);
    assert_eq!(list_live_layers(&sandbox), ["planning"]);
    assert_eq!(sandbox.export_table("planning", "a"), json!([["own"]]));
}
